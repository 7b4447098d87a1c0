// The network: a thumbnail for each unit, and an edge for each weight, which can be read and dragged.

import { alternating, announce, byId, element, figure, isTouchScreen, on, send, shown } from "./page.js";
import { INK, MARK, NEGATIVE, POSITIVE, Plot, SOFT, classColour, field, signed } from "./plot.js";
import { drawImage } from "./galleries.js";

const TALLEST_COLUMN = 16; // units; a wider layer stands in several columns
const MOST_DRAWN = 700; // edges; of more, only the strongest are drawn
const MOST_WRITTEN = 10; // edges whose weights are written beside them
const WRITING_PLACES = [0.33, 0.25, 0.42, 0.17, 0.5, 0.6, 0.08, 0.7, 0.8]; // shares of an edge's length, the best first
const MOST_NAME_LINES = 3;
const NUDGE = 0.1;

const canvas = byId("network");
let layout; // each unit's square, by its number, and each edge's curve
let chosen = -1; // an edge's index
let hovered = -1;
let enlarged; // the unit under the pointer
let drag; // while a weight is dragged: where that began, and its value
let nudged; // the last value that the keys gave, while the spec catches up

on("scene", ({ diagram }) => {
  const shape = diagram.sources.join() + diagram.ends.join();
  if (shape !== layout?.shape) chosen = hovered = -1;
  [layout, enlarged] = [{ shape }, null];
  showChosen();
});

function lay({ diagram: { columns, sources, ends }, images, layers }, plot) {
  const { width, height, rem, pen } = plot;
  pen.font = plot.font(0.9);
  const mostRoom = Math.max(5 * rem, (columns.length > 4 ? 0.17 : 0.24) * width);
  const room = (names) => 0.6 * rem + Math.min(mostRoom, Math.max(0, ...names.map((each) => pen.measureText(each).width)));
  const [left, right, top] = [images ? 0.5 * rem : room(columns[0].names), room(columns.at(-1).names), (layers ? 3.3 : 2.3) * rem];
  const strands = columns.map(({ names }, at) => (at ? Math.ceil(names.length / TALLEST_COLUMN) : 1));
  const across = strands.reduce((sum, each) => sum + each);
  const widest = Math.min(3.8 * rem, (0.62 * (width - left - right)) / across);
  const sizes = columns.map(({ names }, at) => Math.min(widest, (0.9 * (height - top)) / Math.ceil(names.length / strands[at])));
  const gap = (width - left - right - sizes.reduce((sum, size, at) => sum + size * strands[at], 0)) / (columns.length - 1);
  const units = new Map();
  let x = left;
  const middles = columns.map(({ names, first }, column) => {
    const [size, tall] = [sizes[column], Math.ceil(names.length / strands[column])];
    const pitch = Math.min(1.6 * size, (height - top) / tall);
    const hasRoomBeneath = tall === 1 || pitch - size > 0.9 * rem; // for a unit's bias
    const isNamed = column === 0 || (column === columns.length - 1 && names.length <= TALLEST_COLUMN);
    const textSize = Math.min(0.9, pitch / rem / 1.15);
    const mostLines = Math.max(1, Math.min(MOST_NAME_LINES, Math.floor(pitch / rem / 1.1)));
    pen.font = plot.font(textSize);
    const labels = isNamed ? fitNames(names, (text) => pen.measureText(text).width <= mostRoom, mostLines) : [];
    names.forEach((name, index) => {
      const y = (top + height) / 2 + pitch * ((index % tall) - (tall - 1) / 2);
      units.set(first + index, { x: x + size * (Math.floor(index / tall) + 0.5), y, size, hasRoomBeneath, name, lines: labels[index] ?? [], textSize, column, index, order: units.size });
    });
    x += size * strands[column] + gap;
    return x - gap - (size * strands[column]) / 2;
  });
  const curves = sources.map((source, at) => curveOf(units.get(source), units.get(ends[at]), (top + height) / 2, rem));
  return { ...layout, units, curves, middles, mostRoom, gap, sizes, width, height, middle: (top + height) / 2 };
}

/** Breaks each name into lines. If some need too many, all lose the words that they start with alike. */
function fitNames(names, fits, mostLines) {
  const wrap = (words) => words.reduce((lines, word) => {
    const isAdded = lines.length && fits(lines.at(-1) + word);
    return isAdded ? [...lines.slice(0, -1), lines.at(-1) + word] : [...lines, word];
  }, []);
  let worded = names.map((name) => name.replace(", padded)", ")").match(/[^ _=(-]*[ _=(-]|[^ _=(-]+/g) ?? [""]);
  if (names.length > 1 && worded.some((words) => wrap(words).length > mostLines)) {
    const shared = worded[0].findIndex((word, at) => worded.some((words) => words[at] !== word || at === words.length - 1));
    if (shared > 0) worded = worded.map((words) => [`…${words[shared]}`, ...words.slice(shared + 1)]);
  }
  return worded.map(wrap).map((lines) => [...lines.slice(0, mostLines - 1), lines.slice(mostLines - 1).join("")].filter(Boolean));
}

/** A quadratic curve's three points. A bias is a dot, and an edge that skips a layer bends round it. */
function curveOf(from, to, middle, rem) {
  if (!from) return Array(3).fill([to.x - to.size / 2 - 0.3 * rem, to.y + 0.38 * to.size]);
  const [start, end] = [[from.x + from.size / 2, from.y], [to.x - to.size / 2, to.y]];
  const y = (from.y + to.y) / 2;
  const room = Math.max(0, middle - 2 * rem - Math.abs(y - middle));
  const bend = to.column - from.column > 1 ? (y > middle ? 1 : -1) * Math.min(1.6 * to.size, room) : 0;
  return [start, [(start[0] + end[0]) / 2, y + bend], end];
}

const along = ([a, b, c], t) => [0, 1].map((n) => (1 - t) ** 2 * a[n] + 2 * t * (1 - t) * b[n] + t * t * c[n]);

export function drawNetwork(scene, frame) {
  const plot = new Plot(canvas);
  if (layout.width !== plot.width || layout.height !== plot.height) layout = lay(scene, plot);
  // A line about a unit uses the weights from before the update.
  const { weights } = shown.marks?.unit && shown.arithmetic?.weights.length === layout.curves.length && !drag ? shown.arithmetic : frame.diagram;
  drawBlocks(plot, scene.diagram);
  drawEdges(plot, scene.diagram, weights);
  drawUnits(plot, scene, frame);
  writeWeights(plot, scene.diagram, weights);
  if (enlarged) {
    const size = 0.45 * plot.height;
    const within = (place, most) => Math.max(size / 2, Math.min(most - size / 2, place));
    const place = { x: within(enlarged.x, plot.width), y: within(enlarged.y, plot.height), size };
    drawThumbnail(plot, scene, frame, enlarged, square(place));
    plot.text(enlarged.name, place.x, place.y - size / 2 + 0.8 * plot.rem, { colour: INK, bold: true, backed: true });
  }
  if (chosen >= 0 && document.activeElement !== byId("weight")) byId("weight").value = isFinite(weights[chosen]) ? +weights[chosen].toPrecision(4) : "";
}

/** Writes the weights that are pointed at, and the marked ones or all if they are few and have room. */
function writeWeights(plot, { places, sources, ends }, weights) {
  const marked = places.flatMap((place, at) => (shown.marks?.places.includes(place) ? at : []));
  const wanted = marked.length ? marked : [...weights.keys()];
  const hasRoom = (at) => sources[at] || marked.length || layout.units.get(ends[at]).hasRoomBeneath;
  // A bias has only one place, so it is written before the edges, which have several.
  const few = wanted.length <= MOST_WRITTEN ? wanted.filter(hasRoom).sort((one, other) => Boolean(sources[one]) - Boolean(sources[other])) : [];
  const written = [];
  for (const at of new Set([chosen, hovered, ...few].filter((each) => each >= 0))) {
    const [text, bold, end] = [figure(weights[at], shown.marks ? 4 : 3), at === chosen || at === hovered, layout.units.get(ends[at])];
    plot.pen.font = plot.font(0.9, bold);
    const [width, height] = [plot.pen.measureText(text).width + 0.2 * plot.rem, 0.95 * plot.rem];
    const shares = WRITING_PLACES.map((share) => (shown.marks?.unit === sources[at] ? 1 - share : share));
    const [dotX, dotY] = layout.curves[at][0];
    const ofBias = end.hasRoomBeneath ? [end.x, end.y + end.size / 2 + 0.6 * plot.rem] : [dotX - width / 2 - 0.3 * plot.rem, dotY + 0.3 * plot.rem];
    const points = sources[at] ? shares.map((share) => along(layout.curves[at], share)) : [ofBias];
    const boxes = points.map(([x, y]) => ({ x: Math.max(width / 2, Math.min(x, plot.width - width / 2)), y: Math.min(y, plot.height - height / 2), width }));
    const isClear = (box) => written.every(({ x, y, width }) => Math.abs(x - box.x) >= (width + box.width) / 2 || Math.abs(y - box.y) >= height);
    const box = boxes.find(isClear) ?? (bold && boxes[0]);
    if (!box) continue;
    written.push(box);
    plot.text(text, box.x, box.y, { colour: INK, size: 0.9, bold, backed: true });
  }
}

/** A grey block behind each layer's feature maps, and a line for each layer that reads or feeds one. */
function drawBlocks(plot, { columns }) {
  const { middles, sizes, middle, units } = layout;
  const lines = new Path2D();
  columns.forEach(({ follows = [], shape, names, first }, column) => {
    const left = middles[column] - sizes[column] / 2;
    for (const source of follows) {
      const start = middles[source] + sizes[source] / 2;
      for (const y of shape ? [middle] : names.map((_, index) => units.get(first + index).y)) {
        lines.moveTo(start, middle);
        if (column - source > 1) lines.bezierCurveTo(start, 1.15 * plot.height, left, 1.15 * plot.height, left, y);
        else lines.lineTo(left, y);
      }
    }
  });
  plot.stroke(lines, "#aab2bc", 0.07);
  columns.forEach(({ shape, names, first }, column) => {
    if (!shape || !column) return;
    const [top, bottom] = [0, names.length - 1].map((index) => units.get(first + index).y);
    const reach = sizes[column] / 2 + 0.2 * plot.rem;
    Object.assign(plot.pen, { fillStyle: "#e8ebef" }).fillRect(middles[column] - reach, top - reach, 2 * reach, bottom - top + 2 * reach);
  });
}

function drawEdges(plot, { sources, places, frozen, columns }, weights) {
  const { pen, rem } = plot;
  const marks = new Set(shown.marks?.places);
  const least = weights.length > MOST_DRAWN ? weights.map(Math.abs).sort().at(-MOST_DRAWN) : 0;
  const thickest = Math.max(0.13, Math.min(0.5, 2.2 / Math.sqrt(weights.length)));
  const draw = (at, colour, width) => {
    const [[start, control, end], path] = [layout.curves[at], new Path2D()];
    if (sources[at]) {
      path.moveTo(...start);
      path.quadraticCurveTo(...control, ...end);
    } else path.arc(...start, (width * rem) / 2 + 0.03 * rem, 0, 2 * Math.PI);
    plot.stroke(path, colour, width, sources[at] && frozen[at]);
  };
  const edge = (at, isLit) => {
    const strength = isNaN(weights[at]) ? 0.3 : Math.tanh(Math.abs(weights[at]) / 2.5);
    const width = 0.05 + thickest * strength;
    if (isLit) draw(at, MARK, width + 0.4);
    pen.globalAlpha = isLit ? 1 : (marks.size ? 0.4 : 1) * (0.35 + 0.6 * strength);
    draw(at, isNaN(weights[at]) ? SOFT : weights[at] < 0 ? NEGATIVE : POSITIVE, width);
    pen.globalAlpha = 1;
  };
  const isLit = (at) => at === chosen || at === hovered || marks.has(places[at]);
  weights.forEach((weight, at) => isLit(at) || Math.abs(weight) < least || edge(at, false));
  weights.forEach((_, at) => isLit(at) && edge(at, true));
  // A plugin's layer has no edges of its own, so a line only shows what it reads.
  columns.forEach(({ reads = [] }, column) => {
    const path = new Path2D();
    for (const { x, y, size } of reads.map((number) => layout.units.get(number))) {
      path.moveTo(x + size / 2, y);
      path.lineTo(layout.middles[column] - layout.sizes[column] / 2, layout.middle);
    }
    plot.stroke(path, "#aab2bc", 0.07);
  });
}

const square = ({ x, y, size }) => [x - size / 2, y - size / 2, size, size];

/** A unit's outputs, or the weights by which it reads an image. */
function drawThumbnail(plot, scene, frame, unit, box) {
  const { diagram, images } = scene;
  const { name, shape } = diagram.columns[unit.column];
  const maps = shape && (shown.arithmetic?.maps ?? frame.layers?.maps)?.find((each) => each.name === name);
  if (maps) return drawImage(plot, maps, unit.index, box);
  const length = frame.diagram.thumbnails.length / layout.units.size;
  const outputs = frame.diagram.thumbnails.subarray(unit.order * length, (unit.order + 1) * length);
  if (images?.ofUnits && images.layer === name) {
    drawImage(plot, frame.images.filters, unit.index, box);
  } else if (diagram.thumbnails === "plane") {
    const side = Math.sqrt(length);
    plot.pen.drawImage(layout.sheet, 0, unit.order * side + 0.5, side, side - 1, ...box);
  } else drawOutputs(plot, outputs, box, diagram, scene.classes.length);
  Object.assign(plot.pen, { strokeStyle: SOFT, lineWidth: 1 }).strokeRect(...box);
}

function drawUnits(plot, scene, frame) {
  const { pen, rem } = plot;
  const { diagram, images } = scene;
  const { thumbnails } = frame.diagram;
  if (diagram.thumbnails === "plane") {
    // One image holds them all, since making an image costs more than drawing a part of it.
    const side = Math.sqrt(thumbnails.length / layout.units.size);
    const upright = (at) => at + side * (side - 1 - 2 * (Math.floor(at / side) % side));
    layout.sheet = field(side, side * layout.units.size, (at) => signed(0.85 * thumbnails[upright(at)]));
  }
  for (const [number, unit] of layout.units) {
    drawThumbnail(plot, scene, frame, unit, square(unit));
    if (shown.marks?.unit === number) Object.assign(pen, { strokeStyle: MARK, lineWidth: 0.35 * rem }).strokeRect(...square(unit));
    const size = Math.min(0.9, unit.size / rem / 1.15);
    if (shown.marks && (!scene.layers || shown.marks.unit === number)) plot.text(`${number}`, unit.x, unit.y, { colour: INK, size, bold: true, backed: true });
    const side = unit.column ? 1 : -1;
    const look = { align: side < 0 ? "right" : "left", colour: INK, size: unit.textSize, most: layout.mostRoom, keptEnd: 5 };
    unit.lines.forEach((line, at) => plot.text(line, unit.x + side * (unit.size / 2 + 0.3 * rem), unit.y + (at - (unit.lines.length - 1) / 2) * rem, look));
  }
  if (images) {
    const pixels = shown.arithmetic?.pixels ?? images.pixels;
    const box = square({ x: layout.middles[0], y: layout.middle, size: layout.sizes[0] });
    drawImage(plot, pixels, 0, box);
    const fan = new Path2D();
    for (const unit of layout.units.values()) {
      if (diagram.columns[unit.column].name !== images.layer || unit.index >= TALLEST_COLUMN) continue;
      fan.moveTo(box[0] + box[2], layout.middle);
      fan.lineTo(layout.units.get(diagram.columns[unit.column].first).x - unit.size / 2, unit.y);
    }
    plot.stroke(fan, "#aab2bc", 0.05);
  }
  diagram.columns.forEach(({ title, size, shape, names }, column) => {
    const most = layout.gap + layout.sizes[column];
    const count = names.length && names.length < size ? `${names.length} of ${size}` : `${size}`;
    // Between feature maps the columns are narrow, so a shape or a count takes two lines.
    const [, first, rest] = (shape ? shape.replaceAll(" ", "") : count).match(/(.*)((?:×|of ).*)/) ?? [count, count, ""];
    const lines = scene.layers ? [first, rest] : [count];
    lines.forEach((line, at) => plot.text(line, layout.middles[column], (0.55 + 0.95 * at) * rem, { colour: INK, bold: true, most }));
    plot.text(title, layout.middles[column], (0.55 + 0.95 * lines.length) * rem, { most });
  });
}

/** A unit's outputs: as a curve over the one input, or as a bar for each of some rows. */
function drawOutputs(plot, outputs, [left, top, size], diagram, hasClasses) {
  const { pen } = plot;
  const [zero, reach] = outputs.some((each) => each < 0) ? [0.5, 0.45] : [0.92, 0.84];
  const height = (output) => top + size * (zero - reach * output);
  Object.assign(pen, { fillStyle: "white" }).fillRect(left, top, size, size);
  const [path, step] = [new Path2D(), size / outputs.length];
  outputs.forEach((output, at) => {
    if (diagram.thumbnails === "curve") return path.lineTo(left + (size * at) / (outputs.length - 1), height(output));
    pen.fillStyle = hasClasses ? classColour(diagram.classes[at]) : SOFT;
    pen.fillRect(left + at * step, height(0), step, height(output) - height(0));
  });
  plot.stroke(path, INK, 0.11);
}

function showChosen() {
  const [label, { diagram }] = [byId("weight-name"), shown.scene];
  byId("weight").hidden = chosen < 0;
  if (chosen < 0) return label.replaceChildren(`Squares show outputs. ${isTouchScreen() ? "Tap an edge, then drag it." : "Click or drag an edge."}`);
  const name = (number) => {
    const column = diagram.columns.findLast(({ first }) => first <= number);
    return column.names[number - column.first];
  };
  const [source, end] = [diagram.sources[chosen], diagram.ends[chosen]];
  const joins = source ? `${name(source)} → ${name(end)}` : `bias of ${name(end)}`;
  label.replaceChildren(element("b", {}, ...alternating(diagram.symbols[chosen], "sub")), ` ${joins}${diagram.frozen[chosen] ? ", frozen" : ""}`);
}

function unitAt({ offsetX, offsetY }) {
  const isUnder = ({ x, y, size }) => Math.max(Math.abs(x - offsetX), Math.abs(y - offsetY)) < size / 2;
  return [...(layout?.units?.values() ?? [])].find(isUnder);
}

/** The nearest edge within reach of a pointer, or −1. Given `only`, no other edge counts. */
function edgeAt({ offsetX, offsetY, pointerType }, only) {
  let [nearest, least] = [-1, (pointerType === "touch" ? 1.3 : 0.6) * parseFloat(getComputedStyle(canvas).fontSize)];
  layout?.curves?.forEach((curve, at) => {
    if (only !== undefined && at !== only) return;
    const [[startX], , [endX]] = curve;
    const [x, y] = along(curve, Math.max(0, Math.min(1, (offsetX - startX) / (endX - startX) || 0)));
    const slope = (curve[2][1] - curve[0][1]) / (endX - startX) || 0;
    const distance = Math.hypot(x - offsetX, (y - offsetY) / Math.hypot(1, slope)) / (startX === endX ? 2 : 1);
    if (distance < least) [nearest, least] = [at, distance];
  });
  return nearest;
}

function choose(at) {
  [chosen, nudged] = [at, null];
  showChosen();
  announce("pointed");
}

const setChosen = (value) => send("weights", { places: [shown.scene.diagram.places[chosen]], values: [value] });

// A finger scrolls the page. It chooses by a tap, and drags only the edge that is chosen.
canvas.addEventListener("touchstart", (event) => drag && event.preventDefault(), { passive: false });

canvas.onpointerup = (event) => {
  if (event.pointerType !== "touch" || !shown.frame || drag?.value !== undefined) return;
  const wasEnlarged = enlarged;
  enlarged = wasEnlarged ? null : unitAt(event);
  choose(enlarged || wasEnlarged ? -1 : edgeAt(event));
};

canvas.onpointerdown = (event) => {
  if (!shown.frame) return;
  if (event.pointerType !== "touch") choose(enlarged ? -1 : edgeAt(event));
  else if (edgeAt(event, chosen) < 0) return;
  if (chosen < 0) return;
  canvas.setPointerCapture(event.pointerId);
  drag = { y: event.clientY, start: shown.frame.diagram.weights[chosen] || 0 };
};

canvas.onpointermove = (event) => {
  if (!drag) {
    if (event.pointerType === "touch") return;
    enlarged = unitAt(event);
    hovered = enlarged ? -1 : edgeAt(event);
    announce("pointed");
    canvas.style.cursor = hovered < 0 ? "" : "ns-resize";
  } else if (drag.value !== undefined || Math.abs(event.clientY - drag.y) > 4) {
    const change = ((drag.y - event.clientY) / canvas.clientHeight) * 5 * Math.max(1, Math.abs(drag.start));
    drag.value = +(drag.start + change).toFixed(2);
    send("drag", { place: shown.scene.diagram.places[chosen], value: drag.value });
  }
};

canvas.onlostpointercapture = () => {
  if (drag?.value !== undefined) setChosen(drag.value);
  drag = null;
};

canvas.onpointerleave = ({ pointerType }) => {
  if (pointerType === "touch") return;
  [hovered, enlarged] = [-1, null];
  announce("pointed");
};

canvas.onkeydown = (event) => {
  const count = shown.frame?.diagram.weights.length;
  const [next, change] = [{ ArrowRight: 1, ArrowLeft: -1 }[event.key], { ArrowUp: NUDGE, ArrowDown: -NUDGE }[event.key]];
  if (!count || !(next || change)) return;
  event.preventDefault();
  if (next || chosen < 0) return choose(chosen < 0 ? 0 : (chosen + next + count) % count);
  const from = performance.now() - nudged?.time < 1000 ? nudged.value : shown.frame.diagram.weights[chosen];
  nudged = { value: +(from + change).toPrecision(4), time: performance.now() };
  setChosen(nudged.value);
};

byId("weight").onchange = ({ target }) => target.reportValidity() && setChosen(target.valueAsNumber);
