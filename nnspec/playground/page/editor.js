// The spec: its colours, and the compiler's messages on it.

import { byId, element, on, prose, reveal, shown } from "./page.js";

const area = byId("spec");
let colours = new Map(); // each line's pieces, by its text, so that typing uncolours only one line
let drawn = []; // for each line, what its element was made from

// Typing announces the text with no content, and the server's answer with its colours.
on("text", (content) => {
  if (content) colours = coloursByLine(content.colours);
  paint(content?.earlier && content.earlier !== area.value ? new Set(content.earlier.split("\n")) : null);
});

on("check", ({ diagnostics }) => {
  byId("messages").replaceChildren(...diagnostics.map(messageItem));
  area.ariaInvalid = diagnostics.some(({ severity }) => severity === "error");
  paint();
});

byId("widen").onclick = ({ target }) => (target.ariaPressed = document.querySelector("main").classList.toggle("wide"));

/** Gives the editor another text, with the caret at the end of what changed. */
export function replaceText(text) {
  const earlier = area.value;
  if (text === earlier) return;
  const shorter = Math.min(text.length, earlier.length);
  let [head, tail] = [0, 0]; // the characters that the two share at each end
  while (head < shorter && text[head] === earlier[head]) head++;
  while (tail < shorter && text.at(-1 - tail) === earlier.at(-1 - tail)) tail++;
  // Where characters repeat, the change may have been at several places, such as the caret's.
  const afterCaret = earlier.length - area.selectionEnd;
  const caret = earlier ? text.length - (afterCaret <= tail && head + afterCaret >= shorter ? afterCaret : tail) : 0;
  area.value = text;
  area.setSelectionRange(caret, caret);
}

function messageItem({ severity, message, help, place, span }) {
  const where = span ? element("button", { onclick: () => select(...span) }, `${severity}, line ${span[0]}`) : element("b", {}, severity);
  const text = element("p", {}, where, ": ", ...prose(message), place ? ` (${place})` : "");
  return element("li", { className: severity }, text, help ? element("p", {}, ...prose(help)) : "");
}

function select(line, column, length) {
  const lines = area.value.split("\n");
  const above = lines.slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, 0);
  const upTo = (count) => above + [...(lines[line - 1] ?? "")].slice(0, count).join("").length;
  area.focus({ preventScroll: true });
  area.setSelectionRange(upTo(Math.max(0, column - 1)), upTo(Math.max(0, column - 1) + length));
  reveal(byId("coloured").children[line - 1], byId("editor"));
}

function coloursByLine(pieces) {
  const lines = [[]];
  for (const [kind, text] of pieces) {
    text.split("\n").forEach((part, at) => {
      if (at) lines.push([]);
      if (part) lines.at(-1).push([kind, part]);
    });
  }
  return new Map(lines.map((line) => [line.map(([, text]) => text).join(""), line]));
}

/** Remakes the lines that have changed. Those that are not among the `earlier` ones flash. */
function paint(earlier) {
  const [copy, lines] = [byId("coloured"), area.value.split("\n")];
  const faults = (shown.check?.diagnostics ?? []).filter(({ span, severity }) => span && severity !== "note");
  const elements = [...copy.children];
  let firstFresh;
  drawn = lines.map((text, at) => {
    const pieces = colours.get(text) ?? [["", text]];
    const fault = faults.find(({ span }) => span[0] === at + 1);
    const recipe = JSON.stringify([pieces, fault?.span, fault?.severity]);
    if (recipe === drawn[at]) return recipe;
    const line = element("div", {}, ...spans(pieces, fault));
    if (earlier && !earlier.has(text)) [line.className, firstFresh] = ["fresh", firstFresh ?? line];
    if (elements[at]) elements[at].replaceWith(line);
    else copy.append(line);
    return recipe;
  });
  for (const spare of elements.slice(lines.length)) spare.remove();
  const caretLine = () => copy.children[area.value.slice(0, area.selectionEnd).split("\n").length - 1];
  reveal(firstFresh ?? (earlier && caretLine()), byId("editor"));
}

function spans(pieces, fault) {
  let column = 1;
  // What is missing from a line's end has no text of its own to underline.
  const isAtEnd = fault && fault.span[1] > pieces.reduce((sum, [, text]) => sum + [...text].length, 0);
  const marked = pieces.map(([kind, text]) => {
    const [start, end] = [column, (column += [...text].length)];
    const isWrong = fault && start < fault.span[1] + Math.max(1, fault.span[2]) && fault.span[1] < end;
    return element("span", { className: isWrong ? `${kind} ${fault.severity}` : kind }, text);
  });
  return isAtEnd ? [...marked, element("span", { className: fault.severity }, "\u00a0\u00a0")] : marked;
}
