// The keys, which do the same wherever the focus is. Only what a field needs for typing is left to it.

import { flush, travel } from "./draft.js";
import { byId } from "./page.js";

const PLAIN = { p: "play", r: "reset", e: "step-epoch", n: "step-row" };
const WITH_CONTROL = { enter: "play", s: "save" };

const before = new WeakMap(); // the value of each field, while another is being typed in it

export const isBeingTyped = (field) => before.has(field);

/** Has a field send the value that is being typed, and says whether that is valid. */
function commit(field) {
  flush();
  if (!isBeingTyped(field)) return true;
  if (!field.reportValidity()) return false;
  field.blur();
  field.focus();
  return true;
}

/** Takes back what is being typed in a field, or else the last change to the spec. */
function retrace(way, field) {
  if (!isBeingTyped(field)) return travel(way);
  if (way !== "undo") return;
  field.value = before.get(field);
  before.delete(field);
}

function isText(field, key) {
  if (field.matches("[type=number]")) return key === "e" && isBeingTyped(field); // as in 1e-3
  return field.matches("textarea, #name");
}

addEventListener("keydown", (event) => {
  const [key, field, hasControl] = [event.key?.toLowerCase(), event.target, event.ctrlKey || event.metaKey];
  const way = hasControl && { z: event.shiftKey ? "redo" : "undo", y: "redo" }[key];
  const button = hasControl ? WITH_CONTROL[key] : key === "enter" && field.id === "name" ? "save" : !isText(field, key) && PLAIN[key];
  if (event.altKey || event.isComposing || !(way || button)) return;
  event.preventDefault();
  if (way) retrace(way, field);
  else if (commit(field)) byId(button).click();
});

addEventListener("beforeinput", (event) => {
  const field = event.target;
  const way = { historyUndo: "undo", historyRedo: "redo" }[event.inputType]; // from the browser's menu
  if (way) {
    event.preventDefault();
    retrace(way, document.activeElement);
  } else if (field.matches("input") && !isBeingTyped(field)) before.set(field, field.value);
});

for (const type of ["change", "blur"]) addEventListener(type, ({ target }) => before.delete(target), true);
