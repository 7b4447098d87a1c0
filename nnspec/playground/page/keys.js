// The keys, which do the same wherever the focus is. Only what a field needs for typing is left to it.

import { flush, travel } from "./draft.js";
import { announce, byId } from "./page.js";

const PLAIN = { p: "play", r: "reset", e: "step-epoch", n: "step-row" };
const WITH_CONTROL = { enter: "play", s: "save" };

const before = new WeakMap(); // the value of each field, while another is being typed in it
let browsed; // the menu in which a key has just been pressed, with the value that it had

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

/** Keys pass through a closed menu's options without taking them, until Enter or leaving it does. */
function browse(menu, event) {
  if (!["Enter", "Escape"].includes(event.key)) {
    browsed = { menu, value: menu.value };
    setTimeout(() => (browsed = null));
  } else if (isBeingTyped(menu)) {
    event.preventDefault();
    if (event.key === "Enter") commit(menu);
    else retrace("undo", menu);
  }
}

addEventListener("keydown", (event) => {
  const [key, field, hasControl] = [event.key?.toLowerCase(), event.target, event.ctrlKey || event.metaKey];
  const way = hasControl && { z: event.shiftKey ? "redo" : "undo", y: "redo" }[key];
  const button = hasControl ? WITH_CONTROL[key] : key === "enter" && field.id === "name" ? "save" : !isText(field, key) && PLAIN[key];
  if (field.matches("#controls select") && !way && !button) browse(field, event);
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

addEventListener("change", (event) => {
  const field = event.target;
  if (browsed?.menu !== field) return void before.delete(field);
  event.stopPropagation();
  if (isBeingTyped(field)) return;
  before.set(field, browsed.value);
  announce("notice", { text: "Press Enter to choose, or Escape to go back.", fault: false });
}, true);

addEventListener("blur", ({ target }) => {
  const isChosen = target instanceof HTMLSelectElement && isBeingTyped(target) && before.get(target) !== target.value;
  before.delete(target);
  if (!isChosen) return;
  browsed = null;
  target.dispatchEvent(new Event("change"));
}, true);
