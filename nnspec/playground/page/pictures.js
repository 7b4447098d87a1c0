// The main picture, of which a spec may have several, and the scores beneath it.

import { announce, byId, element, figure, isTouchScreen, on, send, setText, shown } from "./page.js";
import { ALARM, INK, MARK, Plot, SOFT, between, classColour, field, pinColour, rem, rgb, signed } from "./plot.js";
import { drawGalleries, drawGallery } from "./galleries.js";

const MOST_KEYED_CLASSES = 10;
const DIGIT_WIDTH = 0.62; // in ems, in a wide font
const LONGEST_UNBROKEN = 8; // characters of a score's heading
const CURSOR_STEPS = 40; // of the arrow keys, across the picture

const canvas = byId("picture");
const dots = element("canvas"); // the rows' markers, which change only with the scene
let pictures = {}; // those that suit the scene, by their titles; the first is the usual one
let title; // of the one in view
let wanted; // the title that was last chosen
let brush = 0; // the class of the next point
let cursor; // the keyboard's place on the picture, as shares of its width and height
let plot; // as it was last drawn
let dotsKey;
let scoreWidths; // in characters, which only grow during a run, so that the columns stay still

on("scene", (scene) => {
  const { fit, surface, images, layers, agreement, classes } = scene;
  const every = {
    "Error surface": surface && drawSurface,
    [classes.length ? "Decision regions" : "Fitted surface"]: fit?.axes.length === 2 && drawPlane,
    "Fitted curve": fit?.axes.length === 1 && drawCurve,
    Images: images && drawImages,
    Kernels: layers?.hasKernels && drawKernels,
    "Feature maps": layers && drawFeatureMaps,
    "Confusion matrix": classes.length && drawConfusion,
    "Predicted and actual": agreement && drawAgreement,
  };
  pictures = Object.fromEntries(Object.entries(every).filter(([, draw]) => draw));
  const tab = (name) => element("button", { onclick: () => view((wanted = name)) }, name);
  if (byId("tabs").textContent !== Object.keys(pictures).join("")) {
    byId("tabs").replaceChildren(...Object.keys(pictures).map(tab));
    wanted = null;
  }
  [dotsKey, scoreWidths, brush] = [null, [], brush < classes.length ? brush : 0];
  view(wanted ?? Object.keys(pictures)[0]);
});

function view(name) {
  title = name;
  for (const tab of byId("tabs").children) tab.ariaPressed = tab.textContent === name;
  const [draw, { takesPoints }] = [pictures[name], shown.scene];
  const showsRows = draw === drawPlane || draw === drawCurve;
  const action = draw === drawSurface ? "start there" : showsRows && takesPoints ? "add a point" : "";
  [canvas.hidden, byId("confusion-box").hidden] = [draw === drawConfusion, draw !== drawConfusion];
  canvas.ariaLabel = action ? `${name}. The arrows move a cursor; press Enter to ${action}.` : name;
  canvas.role = action ? "application" : "img";
  if (action) canvas.tabIndex = 0;
  else canvas.removeAttribute("tabindex");
  setText(byId("hint"), action ? `${isTouchScreen() ? "Tap" : "Click"} to ${action}.` : "");
  showKey(showsRows ? shown.scene : null);
  announce("pointed");
}

function showKey(scene) {
  const sample = (number, colour, isHollow) => {
    const icon = element("canvas");
    new Plot(icon, rem(), rem()).marker(rem() / 2, rem() / 2, 0.34 * rem(), number, colour, isHollow);
    return icon;
  };
  const classes = (scene?.classes ?? []).slice(0, MOST_KEYED_CLASSES).map((name, number) => {
    const parts = [sample(number, classColour(number)), name];
    if (!scene.takesPoints) return element("span", {}, ...parts);
    const onclick = () => {
      brush = number;
      classes.forEach((each, at) => (each.ariaPressed = at === number));
    };
    return element("button", { onclick, ariaPressed: number === brush, title: "Add points of this class" }, ...parts);
  });
  const heldOut = scene?.fit.heldOut.includes(1) ? element("span", {}, sample(0, SOFT, true), "held out") : "";
  byId("classes").replaceChildren(...classes, heldOut);
}

export function drawPicture(scene, frame) {
  fill(byId("scores"), frame.scores);
  shareWidth(byId("scores"), frame.scores);
  plot = new Plot(canvas);
  pictures[title](scene, frame);
  if (cursor && document.activeElement === canvas && plot.box) plot.ring(...cursorPlace(), 0.5);
}

/** Sizes a table's columns by their longest words and numbers, and its text so that all of them fit. */
function shareWidth(table, rows) {
  if (!rows.length) return;
  const words = (column) => rows.flatMap((row) => (row[column].length > LONGEST_UNBROKEN ? row[column].split(" ") : `${row[column]}`));
  scoreWidths = rows[0].map((_, column) => Math.max(scoreWidths[column] ?? 0, ...words(column).map((word) => 1 + word.length)));
  const total = scoreWidths.reduce((sum, need) => sum + need);
  scoreWidths.forEach((need, column) => (table.rows[0].cells[column].style.width = `${(100 * need) / total}%`));
  table.style.fontSize = `min(0.92rem, ${canvas.parentNode.clientWidth / total / DIGIT_WIDTH}px)`;
}

/** Gives a table these texts. Its first row and its first column are headings. */
function fill(table, rows) {
  if (!rows.length) return table.replaceChildren();
  if (table.rows.length !== rows.length || table.rows[0].cells.length !== rows[0].length) {
    const cells = (row, at) => row.map((_, column) => element(at && column ? "td" : "th"));
    table.replaceChildren(...rows.map((row, at) => element("tr", {}, ...cells(row, at))));
  }
  rows.forEach((row, at) => row.forEach((text, column) => setText(table.rows[at].cells[column], `${text}`)));
}

/** The pinned runs that have this picture, over axes of the same names. */
function pinsWith(picture, scene) {
  const names = (run) => run[picture]?.axes.map(({ name }) => name).join("\n");
  return shown.pins.filter((pin) => names(pin) === names(scene));
}

function drawPlane(scene, frame) {
  const { axes, count } = scene.fit;
  const { classes, confidence, values } = frame.fit;
  const colours = scene.classes.map((_, number) => rgb(classColour(number)));
  plot.axes(...axes, { square: true }).clipped(() => {
    plot.image(field(count, count, (at) => (values ? signed(0.8 * values[at]) : [colours[classes[at]], 0.05 + 0.27 * Math.min(1, confidence[at])])));
    for (const pin of pinsWith("fit", scene)) plot.stroke(borders(pin.fit, pin.frame.fit), pinColour(pin), 0.15);
    plot.stroke(borders(scene.fit, frame.fit), INK, 0.12);
  });
  drawRows(scene);
  ringRow();
}

/** Marks the row whose arithmetic is in view. */
function ringRow() {
  const row = shown.marks && shown.arithmetic?.place;
  if (row) plot.ring(plot.x(row[0]), plot.y(row[1]), 0.7, MARK);
}

/** The lines at which the class changes. */
function borders({ axes, count }, { classes = [], confidence }) {
  const path = new Path2D();
  for (const winner of [...new Set(classes)].filter((each) => each >= 0).slice(1, MOST_KEYED_CLASSES)) {
    plot.contour(confidence.map((lead, at) => (classes[at] === winner ? lead + 1e-9 : -lead)), count, axes, path);
  }
  return path;
}

function drawCurve(scene, frame) {
  const { axes, range } = scene.fit;
  const trace = (fit, { curves }, colour, width) => {
    const xs = Array.from({ length: fit.count }, (_, at) => between(fit.axes[0].ends, at / (fit.count - 1)));
    const own = (number) => colour ?? (fit.curves.length > 1 ? classColour(number) : INK);
    fit.curves.forEach((number, at) => plot.line(xs, curves.subarray(at * fit.count), own(number), width));
  };
  plot.axes(axes[0], { name: frame.fit.level, ends: range }, { grid: true });
  drawRows(scene);
  plot.clipped(() => {
    const pins = pinsWith("fit", scene).filter((pin) => pin.frame.fit.level === frame.fit.level);
    for (const pin of pins) trace(pin.fit, pin.frame.fit, pinColour(pin), 0.15);
    trace(scene.fit, frame.fit, null, 0.2);
  });
  ringRow();
}

function drawRows({ fit, classes }) {
  const key = [title, plot.width, plot.height, devicePixelRatio].join();
  if (key !== dotsKey) {
    const layer = new Plot(dots, plot.width, plot.height);
    const radius = Math.max(0.8 * plot.rem, plot.box[3] / 32) * Math.max(0.2, Math.min(0.7, 1.35 / fit.actual.length ** 0.25));
    // The training rows come first, and are drawn last, on top.
    for (let at = fit.actual.length - 1; at >= 0; at--) {
      const [x, y, actual] = [...fit.places, fit.actual].map((values) => values[at]);
      const [tint, share] = signed((2 * (actual - fit.range[0])) / (fit.range[1] - fit.range[0]) - 1);
      const ofNumber = fit.axes.length === 1 ? (fit.heldOut[at] ? "#98a0aa" : classColour(0)) : `rgb(${tint.map((each) => 235 - share * (235 - each))})`;
      layer.marker(plot.x(x), plot.y(y), radius * (fit.heldOut[at] ? 0.75 : 1), classes.length ? actual : 0, classes.length ? classColour(actual) : ofNumber, fit.heldOut[at]);
    }
    dotsKey = key;
  }
  plot.pen.drawImage(dots, 0, 0, plot.width, plot.height);
}

function drawSurface(scene, frame) {
  const { axes, count, losses, levels } = scene.surface;
  plot.axes(...axes, { square: true });
  const key = [title, plot.width, plot.height, devicePixelRatio].join();
  if (key !== dotsKey) {
    const sorted = losses.filter(isFinite).sort();
    const rank = new Map([...sorted].map((loss, at) => [loss, at / sorted.length]));
    const layer = new Plot(dots, plot.width, plot.height).axes(...axes, { square: true });
    layer.clipped(() => {
      layer.image(field(count, count, (at) => [rgb(SOFT), 0.5 * rank.get(losses[at])]));
      for (const level of levels.slice(1, -1)) layer.stroke(layer.contour(losses.map((each) => each - level), count, axes), "#1f263045", 0.06);
    });
    dotsKey = key;
  }
  plot.pen.clearRect(0, 0, plot.width, plot.height);
  plot.pen.drawImage(dots, 0, 0, plot.width, plot.height);
  plot.clipped(() => {
    for (const pin of [...pinsWith("surface", scene), null]) {
      const [path, colour] = pin ? [pin.frame.path, pinColour(pin)] : [frame.path, INK];
      const [xs, ys] = [0, 1].map((own) => path.filter((_, at) => at % 2 === own));
      xs.slice(1, 200).forEach((x, at) => plot.marker(plot.x(x), plot.y(ys[at + 1]), 0.2 * plot.rem, 0, colour));
      const end = plot.line(xs, ys, colour, 0.14);
      plot.marker(plot.x(xs[0]), plot.y(ys[0]), 0.36 * plot.rem, 0, colour, true);
      const edge = end && plot.pointOutside(end, pin ? colour : ALARM);
      const [left, top, width, height] = plot.box;
      const inwards = edge && [edge[0], edge[1] + (edge[1] < top + height / 2 ? 1.2 : -1.2) * plot.rem];
      if (end && pin) plot.text(`${pin.style + 1}`, ...(inwards ?? end), { colour: INK, bold: true, backed: true });
      else if (edge) {
        const where = `Off the picture, at ${figure(xs.at(-1))}, ${figure(ys.at(-1))}`;
        plot.text(where, left + width / 2, inwards[1], { colour: ALARM, size: 0.9, bold: true, backed: true });
      } else if (end && xs.length > 1) plot.marker(...end, 0.36 * plot.rem, 0, INK);
    }
  });
}

function drawAgreement({ agreement: { actual, ends }, target, judged }, { agreement: { predicted } }) {
  plot.axes({ name: `actual ${target}, ${judged} rows`, ends }, { name: "predicted", ends }, { square: true }).clipped(() => {
    plot.line(ends, ends, SOFT, 0.08, true);
    actual.forEach((x, at) => plot.marker(plot.x(x), plot.y(predicted[at]), 0.24 * plot.rem, 0, classColour(0)));
  });
}

function drawConfusion({ judged }, { confusion, curves }) {
  const table = byId("confusion");
  if (!confusion) return table.replaceChildren(element("caption", {}, curves.diverged ? "Training diverged." : "There are too many classes to show."));
  const [[corner, ...headings], ...rows] = confusion.rows;
  // Names that do not fit above their columns are given only beside the rows, with a number.
  const room = canvas.parentNode.clientWidth / DIGIT_WIDTH;
  const longest = Math.max(...rows.map(([name]) => name.length));
  const across = (names) => headings.reduce((sum, text, at) => sum + 1 + Math.max(2, (names[at] ?? text).length), 0);
  const numbers = rows.map((_, at) => `${at + 1}`);
  const isNumbered = longest > 2 && room / (longest + across([])) < 0.85 * plot.rem;
  const named = isNumbered ? rows.map(([name, ...cells], at) => [`${at + 1}\u00a0${name.replaceAll("_", "_\u200b")}`, ...cells]) : rows;
  fill(table, [["", ...(isNumbered ? [...numbers, ...headings.slice(rows.length)] : headings)], ...named]);
  setText(table.createCaption(), `The ${judged} rows: ${corner}`);
  table.classList.toggle("numbered", isNumbered);
  const fitting = Math.min(room / (isNumbered ? Math.min(longest, 14) + across(numbers) : longest + across([])), canvas.parentNode.clientHeight / 1.4 / (rows.length + 3));
  table.style.fontSize = `clamp(0.7rem, ${fitting}px, 1.25rem)`;
  const tint = (shade) => `rgb(${rgb(classColour(shade > 0 ? 0 : 1)).join(" ")} / ${0.55 * Math.abs(shade)})`;
  confusion.shades.forEach((row, actual) => row.forEach((shade, said) => (table.rows[actual + 1].cells[said + 1].style.background = tint(shade))));
}

function drawImages({ images, classes, judged }, { images: { predicted, filters } }) {
  const split = filters ? 0.48 * plot.height : plot.height;
  const heading = `Some ${judged} rows, with the network's answers`;
  drawGallery(plot, images.pixels, heading, [0, split], (at, box) => {
    const isWrong = classes.length && predicted[at] !== images.actual[at];
    const answer = classes.length ? (classes[predicted[at]] ?? "?") : predicted[at].toPrecision(3);
    const look = { colour: isWrong ? ALARM : INK, bold: isWrong, size: 0.9, most: box[2] };
    plot.text(isWrong ? `✕ ${answer}` : answer, box[0] + box[2] / 2, box[1] + box[3] + 0.6 * plot.rem, look);
  });
  if (filters) drawGallery(plot, filters, `The weights of ${images.layer}, unit by unit`, [split, plot.height - split]);
}

const drawKernels = (scene, { layers }) => drawGalleries(plot, layers.kernels);
const drawFeatureMaps = (scene, { layers }) => drawGalleries(plot, shown.arithmetic?.maps ?? layers.maps);

function act(x, y) {
  if (!canvas.hasAttribute("tabindex") || !plot?.box) return;
  const [left, top, width, height] = plot.box;
  if (x < left || x > left + width || y < top || y > top + height) return;
  const at = plot.valuesAt(x, y);
  if (pictures[title] !== drawSurface) return send("point", { at, class: brush });
  send("weights", { places: shown.scene.surface.places, values: at.map((each) => +each.toPrecision(3)), afresh: true });
}

const cursorPlace = () => [0, 1].map((axis) => plot.box[axis] + cursor[axis] * plot.box[axis + 2]);

canvas.onclick = ({ offsetX, offsetY }) => {
  cursor = null;
  act(offsetX, offsetY);
};

canvas.onkeydown = (event) => {
  const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1], Enter: [0, 0] }[event.key];
  if (!step || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  cursor = (cursor ?? [0.5, 0.5]).map((share, axis) => Math.max(0.01, Math.min(0.99, share + step[axis] / CURSOR_STEPS)));
  if (event.key === "Enter") act(...cursorPlace());
  announce("pointed");
};
