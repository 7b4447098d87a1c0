// One row's arithmetic. The chosen line's weights are marked in the network.

import { alternating, announce, byId, element, on, reveal, send, setText } from "./page.js";

const panel = byId("arithmetic");
const maths = (pieces) => alternating(pieces, "sub");
let lines = []; // those that mark something
let chosen = 0;
let wantsUpdate = false;

on("arithmetic", (content) => {
  open(Boolean(content));
  if (!content) return;
  const [symbol, top] = [lines[chosen]?.symbol, panel.scrollTop];
  lines = [];
  setText(byId("row-title"), content.title);
  byId("step-batch").hidden = content.last;
  panel.replaceChildren(...content.blocks.flatMap(block));
  panel.scrollTop = top;
  const same = lines.findIndex((line) => line.symbol === symbol);
  choose(same >= 0 ? same : Math.max(0, lines.findIndex((line) => line.marks.places.length)));
  if (wantsUpdate && content.last) {
    reveal(panel.querySelector("h3"), panel, true);
    choose(Math.max(0, lines.findIndex((line) => line.marks.unit === undefined)));
  }
  wantsUpdate = false;
});

byId("step-batch").addEventListener("click", () => {
  wantsUpdate = true;
  byId("step-row").focus();
});

byId("close-arithmetic").onclick = () => send("close");

panel.onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !lines[chosen + step]) return;
  event.preventDefault();
  choose(chosen + step);
  reveal(lines[chosen].row, panel);
};

function open(isOpen) {
  if (!isOpen && byId("arithmetic-panel").contains(document.activeElement)) byId("step-row").focus();
  const isOpening = isOpen && byId("arithmetic-panel").hidden;
  byId("arithmetic-panel").hidden = !isOpen;
  document.querySelector("main").classList.toggle("stepping", isOpen);
  if (isOpening) scrollTo({ top: 0 }); // on a phone, where it stands first
  if (!isOpen) announce("marks", null);
}

function choose(number) {
  lines[chosen]?.row.removeAttribute("aria-current");
  chosen = number;
  lines[chosen]?.row.setAttribute("aria-current", "true");
  announce("marks", lines[chosen]?.marks ?? { places: [] });
}

function block({ heading, prose, caption, givens, grid, formulas, lines }) {
  if (heading) return element("h3", {}, heading);
  if (prose) return element("p", { className: "prose" }, prose);
  if (givens) return element("p", {}, element("b", {}, `${caption}: `), ...maths(givens));
  if (grid) {
    const rows = grid.map((row) => element("tr", {}, ...row.map((cell) => element("td", {}, ...maths(cell)))));
    return [element("h4", {}, caption), element("table", {}, ...rows)];
  }
  const written = formulas.map((each) => element("p", { className: "formula" }, ...maths(each)));
  return [element("h4", {}, caption), ...written, ...lines.map(line)];
}

function line({ cells: [symbol, working, value], marks }) {
  const steps = working.join("") ? [...maths(working), " = "] : [];
  const result = element("span", {}, "= ", ...steps, element("b", {}, ...maths(value)));
  const row = element("p", { className: marks ? "line marking" : "line" }, element("span", {}, ...maths(symbol)), result);
  if (marks) {
    const number = lines.push({ row, marks, symbol: symbol.join() }) - 1;
    row.onpointermove = row.onclick = () => number !== chosen && choose(number);
  }
  return row;
}
