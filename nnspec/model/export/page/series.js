// The recent values of a series, and the forecast that follows them.

import { MILLISECONDS, countDays } from "../javascript/dates.js";
import { drawPlot, fitScale } from "./charts.js";
import {
  RARE_WARNING,
  describeRange,
  fitAxis,
  isOutsideRange,
  listAxisSettings,
  makeSetting,
  readTyped,
  showExactly,
} from "./controls.js";
import { make } from "./elements.js";
import { showCount, showList, showValue, spellValue } from "./wording.js";

// Tells whether lines such as 1,4610 and 2,3900 are two columns, and not numbers with a comma.
export function hasTwoColumns(lines, { kind, mark }) {
  if (lines.some((line) => /\S\t+\S/.test(line))) return true;
  if (kind !== "number") return false;
  const firsts = lines.map((line) => Number(/^(\d+)[, ]/.exec(line)?.[1]));
  const isNumbered = lines.length > 2 && firsts.every((first, n) => first === firsts[0] + n);
  return isNumbered || (mark === "." && lines.some((line) => /\d{4},|,(?!\d{3}\b|\d\d,)/.test(line)));
}

// Tells whether a separator may stand between thousands. 340,318 is two values only if the examples were smaller.
export function mayGroupThousands(line, separator, { high }) {
  const groups = [...line.matchAll(/(?<![\d.])(\d{1,3})([,\s])(?=(\d{3})\b)/g)];
  return groups.some(
    ([, first, mark, rest]) =>
      separator.test(mark) && (rest[0] === "0" || high === null || Number(first + rest) < 100 * high),
  );
}

// Splits a pasted column or row, without any heading. Spaces and commas come last, since a cell may hold them.
export function splitPasted(text, input, isCell) {
  const cells = /\n/.test(text.trim()) ? splitColumn(text, input) : splitRow(text.trim(), input, isCell);
  const isHeading = cells.length > 1 && !isCell(cells[0]) && (cells[0] === input.name || !/\d/.test(cells[0]));
  return cells.slice(isHeading && (input.kind !== "category" || cells[0] === input.name) ? 1 : 0);
}

export function splitColumn(text, input) {
  const lines = text
    .trim()
    .split(/\r?\n/)
    .map((line) => line.trim().replace(/[,;]$/, ""));
  if (hasTwoColumns(/\d/.test(lines[0]) ? lines : lines.slice(1), input))
    throw new Error(`Paste only one column or one row, with "${input.mark ?? "."}" before any decimals.`);
  return lines;
}

export function splitRow(text, input, isCell) {
  const line = text.replace(/[,;]$/, ""),
    isOne = isCell(line),
    isNumber = input.kind === "number";
  if (isOne && input.depth === 1) return [line];
  const split = (separator) => line.split(separator).map((cell) => cell.trim());
  if (/[\t;]/.test(line)) return split(/[\t;]/);
  if (isNumber && input.mark === "," && isOne && !/\s/.test(line)) return [line];
  const separators = [/,\s+/, /\s+/, /,/].filter((separator) => separator.test(line));
  if (!isNumber)
    return separators.map(split).find((cells) => cells.every(isCell)) ?? (isOne ? [line] : split(separators[0]));
  const [separator] = separators,
    cells = split(separator);
  if (cells.length > 1 && (mayGroupThousands(line, separator, input) || hasTwoColumns(cells, input)))
    throw new Error("It is unclear where each value ends. Put semicolons between them, and leave out thousands marks.");
  return isOne && !cells.every(isCell) ? [line] : cells;
}

// Its setting, and so its what-if curve, is the latest value.
export class HistoryControl {
  constructor(input, column, id, changed) {
    Object.assign(this, {
      input,
      column,
      changed,
      isWide: true,
      title: `Recent values of ${input.name}`,
      subject: `the latest ${input.name}`,
    });
    const needs = input.fewest < input.depth ? `up to the last ${input.depth}` : `the last ${input.depth}`;
    const task =
      input.depth > 1
        ? `Paste a column or a row, oldest first, ending just before the period to forecast. It reads ${needs}`
        : "It reads only the value just before the period to forecast";
    const known =
      input.kind === "category" ? `It knows ${showList(column.labels)}` : !input.isUnbounded && describeRange(input);
    this.task = known ? `${task}. ${known}` : task;
    const typed = () => {
      this.isExample = false;
      this.readBox();
      changed();
    };
    const selectExample = () => this.isExample && this.box.select(); // so that what is entered replaces it
    this.box = make("textarea", {
      id,
      rows: 3,
      spellcheck: "false",
      input: typed,
      focus: selectExample,
      paste: selectExample,
    });
    this.element = make("div", { class: "entry" }, this.box);
    this.reset();
  }

  reset() {
    const { start, kind, depth } = this.input,
      text = start === null ? "" : kind === "category" ? start : spellValue(this.input, start);
    this.box.value = text && Array(depth).fill(text).join("; ");
    this.isExample = true;
    this.readBox();
  }

  readCell(text) {
    if (this.input.kind !== "category") return readTyped(this.input, this.column, text);
    const code = this.column.read(this.column, text);
    return { cell: text, at: code === this.column.labels.length ? NaN : code };
  }

  isCell(text) {
    try {
      const { at } = this.readCell(text);
      return this.input.kind !== "category" || at !== this.column.unseen;
    } catch {
      return false;
    }
  }

  readBox() {
    const { input } = this;
    this.isEmpty = !this.box.value.trim();
    try {
      this.values = this.isEmpty
        ? []
        : splitPasted(this.box.value, input, (text) => this.isCell(text)).map((text) => this.readCell(text));
    } catch (error) {
      this.problem = error.message;
      return;
    }
    const read = this.values.slice(-input.depth),
      places = read.map(({ at }) => at),
      isLabel = input.kind === "category";
    Object.assign(this, {
      setting: read.at(-1),
      problem: "",
      warning: "",
      hint: this.task,
      axis: isLabel ? null : fitAxis(input, places, !input.isUnbounded),
    });
    if (!this.isEmpty && !Number.isNaN(this.setting.at)) {
      const latest = isLabel ? this.setting.cell : showExactly(input, this.setting.at);
      this.hint = `Read ${showCount(this.values.length, "value")}, of which the latest is ${latest}. ${this.task}`;
    }
    if (this.isEmpty) this.problem = `Enter the recent values of ${input.name}.`;
    else if (read.length < input.fewest)
      this.problem = `It needs at least ${showCount(input.fewest, "value")}, and has ${read.length}.`;
    else if (places.some(Number.isNaN))
      this.problem = `Fill the gap among the last ${showCount(read.length, "value")}.`;
    else if (this.isExample) this.warning = `These are stand-ins for your own values. ${this.task}.`;
    else if (isLabel && places.includes(this.column.unseen))
      this.warning = input.hasRare ? RARE_WARNING : "The network never saw one of these values.";
    else if (!isLabel && places.some((at) => isOutsideRange(input, at)))
      this.warning = `${describeRange(input)}. Some of these lie outside that, so the answer is a guess.`;
  }

  moveTo(at) {
    this.values[this.values.length - 1] = this.setting = makeSetting(this.input, at);
    const { axis } = this,
      texts = this.values.map((value) =>
        typeof value.cell === "string" ? value.cell : spellValue(this.input, value.at),
      );
    this.box.value = texts.join("; ");
    this.readBox();
    this.axis = axis;
    this.changed();
  }

  apply({ earlier }, { cell }) {
    const { name } = this.input;
    earlier.forEach((row, place) => row.set(name, this.values.at(place - earlier.length)?.cell ?? null));
    earlier.at(-1).set(name, cell);
  }

  listTrials() {
    return this.axis ? listAxisSettings(this.input, this.axis) : [];
  }
}

// Moves a time on by some periods. The end of a month stays one.
export function advanceTime({ step, isMonths }, time, periods) {
  if (!isMonths) return time + periods * step;
  const day = Math.floor(time + 1e-9),
    date = new Date(day * MILLISECONDS),
    month = 12 * date.getUTCFullYear() + date.getUTCMonth();
  const findStart = (months) => countDays(Math.floor(months / 12), (months % 12) + 1, 1);
  const later = month + periods * step,
    end = findStart(later + 1) - 1;
  return (
    time - day + (day + 1 === findStart(month + 1) ? end : Math.min(end, findStart(later) + date.getUTCDate() - 1))
  );
}

// Gives the answers for each period to come, each of which is the next one's latest value.
export function forecastPeriods(predict, { steps, feeds, clock }, situation, controls) {
  const earlier = [...situation.earlier],
    periods = [];
  const timer = clock && controls.find(({ input }) => input.name === clock.name && !input.depth);
  for (let step = 0; step < steps; step++) {
    const row = new Map(situation.row),
      time = timer ? advanceTime(clock, timer.setting.at, step) : NaN;
    if (step && Number.isFinite(time)) timer.apply({ row }, makeSetting(timer.input, time));
    const answers = predict(row, earlier),
      label = Number.isFinite(time) && spellValue(timer.input, time);
    periods.push({ answers, label: label || `${step + 1} ahead` });
    earlier.push(new Map([...earlier.at(-1), ...row, ...feeds.map(([name, title]) => [name, answers[title]])]));
  }
  return periods;
}

// Widens a one-step interval for a forecast further ahead. Beyond those that training measured, there is none.
export function widenInterval(interval, point, step) {
  if (!interval || !step) return point;
  const [least, most] = interval.limits ?? [-Infinity, Infinity],
    floor = interval.isFloored && point.low >= 0 ? 0 : -Infinity;
  const widen = (end) => Math.min(most, Math.max(least, point.value + (end - point.value) * interval.factors[step]));
  return { value: point.value, low: Math.max(floor, widen(point.low)), high: widen(point.high) };
}

export function drawForecast(answer, points, history, kept) {
  const past = history.values
    .slice(-Math.max(history.input.depth, 4 * points.length))
    .map(({ at }, n, all) => ({ at: n + 1 - all.length, value: at }));
  const future = points.map((point, n) => ({ ...point, at: n + 1 })),
    latest = past.at(-1),
    scale = fitScale([...past, ...future], answer.kind);
  const joined = [{ ...latest, ...(answer.interval && { low: latest.value, high: latest.value }) }, ...future];
  const lines = [
    { points: past, kind: "past" },
    { points: joined, kind: "curve" },
  ];
  const axis = { low: past[0].at, high: future.length },
    show = (value) => showValue(answer, value, 10 * scale.step);
  const mark = points.length > 1 ? "Blue" : "Orange dot";
  const words = `Grey: the values that you gave. ${mark}: the forecast${answer.interval ? ", within its likely range" : ""}.`;
  const plot = make(
    "div",
    { class: "plot tall", role: "img", "aria-label": words },
    drawPlot({ axis, scale, lines, dots: [future[0]], show }),
  );
  plot.style.setProperty("--gutter", `${Math.max(...scale.ticks.map((tick) => show(tick).length))}ch`);
  const held = points.length > 1 && kept.length ? ` It keeps ${showList(kept)} the same in every period.` : "";
  return make("div", {}, plot, make("p", { class: "note" }, words + held));
}
