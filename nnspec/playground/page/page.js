// What every part of the page shares: commands, the latest of each message, and elements.
// Users' text only ever enters the page as text nodes.

import { tabName } from "./storage.js";
import { WHEN_CLOSED, connect, transmit } from "./transport.js";

export const shown = { pins: [] }; // the latest message of each kind
export const byId = (id) => document.getElementById(id);

export const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

const listeners = new Map();

/** Calls `listener` with each message of these kinds. */
export function on(kinds, listener) {
  for (const kind of kinds.split(" ")) listeners.set(kind, [...(listeners.get(kind) ?? []), listener]);
}

export function announce(kind, content) {
  shown[kind] = content;
  for (const listener of listeners.get(kind) ?? []) listener(content);
}

/** Sends a command, and says whether there was a connection. */
export const post = (name, details = {}) => transmit(JSON.stringify({ do: name, ...details }));

/** Posts a command of the user's, who is told if it could not be sent. */
export function send(name, details) {
  announce("sending");
  const isSent = post(name, details);
  if (!isSent) announce("notice", { text: WHEN_CLOSED.refusal, fault: true });
  return isSent;
}

function receive(text) {
  const { kind, content } = JSON.parse(text, unpacked);
  if (kind === "scene") shown.frame = null;
  announce(kind, content);
}

export const start = () => connect(tabName, receive, (state) => announce("connection", state));

export function download(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

function unpacked(_, value) {
  if (typeof value?.floats === "string") return new Float32Array(bytesOf(value.floats).buffer);
  if (typeof value?.shades !== "string") return value;
  const steps = new Int8Array(bytesOf(value.shades).buffer);
  const shades = new Float32Array(steps.length);
  for (let at = 0; at < steps.length; at++) shades[at] = steps[at] === -128 ? NaN : steps[at] / 127;
  return shades;
}

/** A new element. Its children are elements or text. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** Scrolls a box to show an element in it. Unlike `scrollIntoView`, it never moves the page. */
export function reveal(inner, box, toTop = false) {
  if (!inner) return;
  const [own, outer] = [inner.getBoundingClientRect(), box.getBoundingClientRect()];
  const [above, below] = [own.top - outer.top, own.bottom - outer.top - box.clientHeight];
  box.scrollTop += toTop || above < 0 ? above : Math.max(0, below);
}

/** Pieces of text, of which every second one goes in this tag. */
export const alternating = (pieces, tag) => pieces.map((piece, at) => (at % 2 ? element(tag, {}, piece) : piece));

/** A message, with its names in backticks set as code. */
export const prose = (text) => alternating(text.split("`"), "code");

export const option = (value, text = value) => element("option", { value }, String(text));

export function figure(value, digits = 3) {
  const size = Math.abs(value);
  const isExtreme = size && (size < 1e-3 || size >= 1e6);
  const text = isExtreme ? value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e") : String(+value.toPrecision(digits));
  return text.replaceAll("-", "−");
}
