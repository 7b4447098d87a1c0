// Draws curves, bars and dots. A point has its place `at` or its `label`, a `value`, and maybe a `low` and a `high`.

import { make, makeShape, toPercent } from "./elements.js";
import { dropRoundingError } from "./wording.js";

export const MOST_BARS = 6;

export const LARGEST_DRAWN = 1e100;

export function findRoundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].find((factor) => factor * power >= least * (1 - 1e-9)) * power;
}

// Gives a round number of seconds, minutes, hours or days, in days.
export function findRoundDuration(least) {
  const seconds = [1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
  return least > 1 ? findRoundStep(least) : seconds.find((count) => count >= least * 86400) / 86400;
}

// Gives round limits and ticks that hold every point. That of a chance runs from 0 to at most 1.
export function fitScale(points, kind) {
  const isChance = kind === "chance",
    findStep = kind === "date" || kind === "time" ? findRoundDuration : findRoundStep;
  let low = isChance ? 0 : Infinity,
    high = isChance ? 0.05 : -Infinity;
  for (const point of points) {
    for (const value of [point.value, point.low, point.high].filter((x) => Math.abs(x) < LARGEST_DRAWN)) {
      low = Math.min(low, value);
      high = Math.max(high, value);
    }
  }
  if (!(low <= high)) [low, high] = [0, 1];
  if (high - low <= 1e-9 * Math.abs(high))
    [low, high] = [low - (Math.abs(low) / 10 || 1), high + (Math.abs(high) / 10 || 1)];
  const step = isChance && high > 0.6 ? 0.25 : findStep((high - low) / 4);
  const first = Math.floor(low / step + 1e-9),
    last = Math.ceil(high / step - 1e-9);
  const ticks = Array.from({ length: last - first + 1 }, (_, n) => dropRoundingError((first + n) * step));
  return { low: ticks[0], high: ticks.at(-1), ticks, step };
}

export function placeOn({ low, high, isLogarithmic }, value) {
  return isLogarithmic ? Math.log(value / low) / Math.log(high / low) : (value - low) / (high - low);
}

export function findValueAt({ low, high, isLogarithmic }, share) {
  return isLogarithmic ? low * (high / low) ** share : low + (high - low) * share;
}

export function splitAtGaps(points, key) {
  const runs = [[]];
  for (const point of points) {
    if (Math.abs(point[key]) < LARGEST_DRAWN) runs.at(-1).push(point);
    else runs.push([]);
  }
  return runs.filter((run) => run.length);
}

// The shapes stretch to fill the plot, so its text and its dots are elements that lie over them.
export function drawPlot({ axis, scale, lines, dots, show, shaded = [], cut = null }) {
  const x = (at) => (100 * placeOn(axis, at)).toFixed(2),
    y = (value) => (100 - 100 * placeOn(scale, value)).toFixed(2);
  const trace = (points, key) => points.map((point) => `${x(point.at)},${y(point[key])}`).join(" ");
  const rule = (value, kind) => makeShape("line", { class: kind, x1: 0, x2: 100, y1: y(value), y2: y(value) });
  const shapes = [
    shaded.map(([from, to]) => makeShape("rect", { class: "beyond", x: x(from), width: x(to) - x(from), height: 100 })),
    scale.ticks.map((tick) => rule(tick, "grid")),
    cut !== null && cut <= scale.high && rule(cut, "cut"),
    ...lines.flatMap(({ points, kind }) => [
      splitAtGaps(points, "low").map((run) =>
        makeShape("polygon", { class: "band", points: `${trace(run, "high")} ${trace(run.reverse(), "low")}` }),
      ),
      splitAtGaps(points, "value").map((run) => makeShape("polyline", { class: kind, points: trace(run, "value") })),
    ]),
  ];
  const ticks = scale.ticks.length > 5 ? scale.ticks.filter((_, n) => n % 2 === 0) : scale.ticks;
  return [
    makeShape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, ...shapes),
    ...ticks.map((tick) => make("span", { class: "tick", style: { top: `${y(tick)}%` } }, show(tick))),
    ...dots
      .filter(({ value }) => Number.isFinite(value))
      .map(({ at, value }) => make("span", { class: "dot", style: { left: `${x(at)}%`, top: `${y(value)}%` } })),
  ];
}

export function drawSpan(kind, scale, from, to) {
  if (!Number.isFinite(from + to)) return null;
  const [left, right] = [from, to]
    .map((value) => Math.min(1, Math.max(0, placeOn(scale, value))))
    .sort((a, b) => a - b);
  return make("span", { class: kind, style: { left: toPercent(left), width: toPercent(right - left) } });
}

export function drawBar(point, scale, text, attributes = {}) {
  return drawLabelledRow(point, [drawSpan("fill", scale, 0, point.value)], text, attributes);
}

export function drawDot(point, scale, text, attributes) {
  const marks = [drawSpan("reach", scale, point.low, point.high), drawSpan("spot", scale, point.value, point.value)];
  return drawLabelledRow(point, marks, text, attributes);
}

export function drawAxis({ low, high }, show) {
  return make(
    "div",
    { class: "ends", "aria-hidden": "true" },
    [low, high].map((end) => make("span", {}, show(end))),
  );
}

export function drawLabelledRow(point, marks, text, attributes) {
  return make(
    "div",
    { class: point.isChosen ? "bar chosen" : "bar", title: point.label, ...attributes },
    make("span", { class: "name" }, point.label),
    make("span", { class: "track" }, marks),
    make("span", { class: "figure" }, text),
  );
}

// Of many bars, keeps the chosen one with the highest and the lowest.
export function chooseBars(points) {
  if (points.length <= MOST_BARS) return points;
  const sorted = [...points].sort((a, b) => b.value - a.value),
    others = sorted.filter((point) => !point.isChosen);
  const kept = new Set([...others.slice(0, 2), ...others.slice(-2)]);
  return sorted.filter((point) => point.isChosen || kept.has(point));
}
