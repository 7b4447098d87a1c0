// The spec: its colours, and the compiler's messages on it.

import { byId, element, on, pageName, prose, send, shown } from "./page.js";

const area = byId("spec");
let stroke = 0; // counts this page's changes to the text
let typing; // a timer
let colours = new Map(); // each line's pieces, by its text, so that typing uncolours only one line
let drawn = []; // for each line, what its element was made from

// A browser may insert many lines as an event for each, so only the last of a burst is answered.
area.oninput = () => {
  stroke++;
  clearTimeout(typing);
  typing = setTimeout(() => {
    send("type", { text: area.value, stroke });
    paint();
  });
};

on("document", (content) => {
  if ((content.strokes[pageName] ?? 0) !== stroke) return;
  const earlier = area.value;
  if (earlier !== content.text) {
    const caret = area.selectionStart;
    area.value = content.text;
    area.setSelectionRange(caret, caret);
  }
  colours = coloursByLine(content.colours);
  paint(earlier && earlier !== content.text ? new Set(earlier.split("\n")) : null);
  const name = byId("name");
  if (name.defaultValue !== content.name) name.value = name.defaultValue = content.name;
  byId("save").classList.toggle("needed", !content.saved);
  byId("undo").disabled = !content.undo;
  byId("redo").disabled = !content.redo;
  document.title = `${content.name} · nnspec play`;
});

on("check", ({ diagnostics }) => {
  byId("messages").replaceChildren(...diagnostics.map(messageItem));
  area.ariaInvalid = diagnostics.some(({ severity }) => severity === "error");
  paint();
});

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
  byId("coloured").children[line - 1]?.scrollIntoView({ block: "nearest" });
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
  firstFresh?.scrollIntoView({ block: "nearest" });
}

function spans(pieces, fault) {
  let column = 1;
  return pieces.map(([kind, text]) => {
    const [start, end] = [column, (column += [...text].length)];
    const isWrong = fault && start < fault.span[1] + fault.span[2] && fault.span[1] < end;
    return element("span", { className: isWrong ? `${kind} ${fault.severity}` : kind }, text);
  });
}
