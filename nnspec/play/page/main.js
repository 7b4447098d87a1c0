// The buttons, the keys and dropped files; and when the pictures are drawn.

import "./arithmetic.js";
import "./controls.js";
import "./editor.js";
import { drawCurves, drawGradients } from "./curves.js";
import { drawNetwork } from "./network.js";
import { announce, byId, bytesOf, element, on, prose, send, setText, shown } from "./page.js";
import { drawPicture } from "./pictures.js";

const NOTICE_SECONDS = 8;
const KEYS = { p: "play", r: "reset", e: "step-epoch", n: "step-row" };
const BUTTONS = {
  reset: "reset", "step-epoch": "epoch", "step-row": "row", "step-batch": "batch",
  pin: "pin", download: "model", stop: "stop", undo: "undo", redo: "redo", unset: "unset",
};

for (const [id, command] of Object.entries(BUTTONS)) byId(id).onclick = () => send(command);
byId("play").onclick = () => send(shown.state?.playing ? "pause" : "play");
byId("speed").onchange = ({ target }) => send("speed", { value: +target.value });
byId("save").onclick = () => send("save", { name: byId("name").value });
byId("name").addEventListener("keydown", ({ key }) => key === "Enter" && byId("save").click());

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isInField = event.target.matches("input:not([type=range])");
  let id = KEYS[key];
  if (event.ctrlKey || event.metaKey) {
    const history = isInField ? {} : { z: event.shiftKey ? "redo" : "undo", y: "redo" };
    id = { enter: "play", s: "save", ...history }[key];
  } else if (isInField || event.target.matches("textarea, select")) return;
  if (!id || event.altKey) return;
  event.preventDefault();
  byId(id).click();
});

on("state busy closed", () => {
  const { state, busy, closed } = shown;
  let status = state?.status ?? "Compiling…";
  if (busy) status = "This is taking a while.";
  if (closed) status = "The connection has ended. Reload, or start nnspec play again.";
  if (byId("status").textContent !== status.replaceAll("`", "")) byId("status").replaceChildren(...prose(status));
  byId("status").classList.toggle("fault", Boolean(closed || state?.fault));
  byId("stop").hidden = !busy || closed;
  setText(byId("play"), state?.playing ? "Pause" : "Play");
});
on("state", ({ speed }) => (byId("speed").value = speed));

let noticeTimer;
on("notice", ({ text, fault }) => {
  const notice = Object.assign(byId("notice"), { hidden: false, className: fault ? "fault" : "" });
  notice.replaceChildren(...prose(text));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.hidden = true), 1000 * NOTICE_SECONDS);
});

on("download", ({ name, bytes }) => {
  const href = URL.createObjectURL(new Blob([bytesOf(bytes)]));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
});

async function upload(file) {
  if (!file) return;
  let text;
  try {
    const answer = await fetch(`drop?name=${encodeURIComponent(file.name)}`, { method: "POST", body: file });
    text = await answer.text();
  } catch {
    text = "That could not be sent. Is it a folder, or very large?";
  }
  if (text) announce("notice", { text, fault: true });
}

byId("file").onchange = ({ target }) => upload(target.files[0]).then(() => (target.value = ""));
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop") upload(event.dataTransfer.files[0]);
  });
}

let isDue = false;
let owesAnswer = false; // the server sends the next frame only when this one is drawn

function redraw() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    if (owesAnswer) send("drawn");
    owesAnswer = false;
    const { scene, frame } = shown;
    if (!frame) return;
    for (const draw of [drawPicture, drawNetwork, drawCurves, drawGradients]) draw(scene, frame);
    setText(byId("epoch"), frame.epoch.toLocaleString("en"));
  });
}

on("frame", () => (owesAnswer = true));
on("frame pins marks arithmetic pointed", redraw);
const resizing = new ResizeObserver(redraw);
for (const each of document.querySelectorAll(".drawing")) resizing.observe(each);
