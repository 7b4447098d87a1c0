// The controls of numbers, dates, categories and text. Every control has:
//   element    what the user sets it with, in which the element with the control's `id` has its label
//   setting    what is set: a `cell`, and a number's place `at` or a category's `label`
//   problem    why nothing can be answered; `warning`, why the answer is doubtful; `hint`, what to enter
//   apply      writes a setting into a situation, which is a `row` and its `earlier` rows
//   listTrials gives the settings of its what-if chart; with an `axis`, they make a curve
// It calls `changed` when the user has set it.

import { findRoundStep, findValueAt } from "./charts.js";
import { make } from "./elements.js";
import { dropRoundingError, showCount, showValue, spellValue } from "./wording.js";

export const CURVE_POINTS = 33;

export const MOST_TRIED = 200;

export const LONGEST_MENU = 100;

export const GAP_WARNING =
  "The network saw few or no examples in which this was unknown, so it assumes a typical value.";

export const RARE_WARNING =
  "This page leaves out values that very few examples had. It takes them as new, so the answer is a guess.";

// Reads what was typed as the model does. A percentage may be typed without its sign.
export function readTyped(input, column, text) {
  const cell = input.sign === "%" && /\d$/.test(text) ? `${text}%` : text,
    at = column.read(column, cell);
  return { cell, at };
}

export function makeSetting(input, at) {
  return { cell: input.kind === "number" && input.sign !== "%" ? at : spellValue(input, at), at };
}

// Gives a span that holds these values and the training range, and a round step for moving along it from an `origin`.
export function fitAxis(input, values, holdsRange = true) {
  const ends = [...values, ...(holdsRange ? [input.low, input.high] : [])].filter(Number.isFinite);
  if (!ends.length) return null;
  let low = ends.reduce((a, b) => Math.min(a, b)),
    high = ends.reduce((a, b) => Math.max(a, b));
  if (input.low === null || !holdsRange || low === high) {
    const margin = (high - low) / 4 || (input.kind === "date" ? 180 : Math.abs(high) / 2 || 1);
    const step = Math.max(input.isWhole ? 1 : 0, findRoundStep(margin / 5));
    [low, high] = [
      Math.max(low < 0 ? -Infinity : 0, Math.floor((low - margin) / step) * step),
      Math.ceil((high + margin) / step) * step,
    ];
  }
  if (input.kind === "date" && (input.isWhole || high - low > 30)) {
    // Over many days, the time of day stays as it is set.
    const time = values.findLast(Number.isFinite) ?? 0,
      origin = time - Math.floor(time);
    return {
      low: origin + Math.ceil(low - origin - 1e-9),
      high: origin + Math.floor(high - origin + 1e-9),
      step: 1,
      origin,
    };
  }
  const unit = input.kind === "number" || input.isWhole ? 1 : 1 / 1440;
  const step = Math.max(input.isWhole || unit < 1 ? 1 : 0, findRoundStep((high - low) / unit / 400)) * unit;
  const isLogarithmic = input.isLogarithmic && holdsRange && low > 0;
  return { low, high, step, origin: 0, isLogarithmic, isWhole: input.isWhole };
}

// Gives the nearest round value or, if the axis has only some `values`, the nearest of those.
export function snapToAxis({ low, high, step, origin, values, isLogarithmic, isWhole }, at) {
  if (values) return values.reduce((a, b) => (Math.abs(b - at) < Math.abs(a - at) ? b : a));
  const unit = isLogarithmic ? Math.max(isWhole ? 1 : 0, findRoundStep(at / 200)) : step;
  return Math.min(high, Math.max(low, origin + dropRoundingError(Math.round((at - origin) / unit) * unit)));
}

export function listAxisSettings(input, axis) {
  if (axis.values) return sampleEvenly(axis.values).map((at) => makeSetting(input, at));
  const inner = Array.from({ length: CURVE_POINTS - 2 }, (_, n) =>
    snapToAxis(axis, findValueAt(axis, (n + 1) / (CURVE_POINTS - 1))),
  );
  return [...new Set([axis.low, ...inner, axis.high])].map((at) => makeSetting(input, at));
}

export function sampleEvenly(items) {
  const count = Math.min(MOST_TRIED, items.length);
  return Array.from({ length: count }, (_, n) => items[Math.floor((n * items.length) / count)]);
}

export function showExactly(input, at) {
  return input.kind === "number" ? showValue(input, at, Math.abs(at) / 1e6) : spellValue(input, at);
}

export function describeRange(input) {
  if (input.low === null) return "";
  if (input.low === input.high) return `The examples all had ${showExactly(input, input.low)}`;
  return `The examples were between ${showExactly(input, input.low)} and ${showExactly(input, input.high)}`;
}

export function isOutsideRange(input, at) {
  const slack = 1e-9 * (input.high - input.low);
  return input.low !== null && !input.isUnbounded && (at < input.low - slack || at > input.high + slack);
}

export class NumberControl {
  constructor(input, column, id, changed) {
    Object.assign(this, { input, column, changed, hint: describeRange(input) });
    const type = input.kind !== "date" ? "text" : input.isWhole ? "date" : "datetime-local";
    const hasKeypad = input.kind === "number" && input.low !== null && input.low >= 0;
    this.box = make("input", {
      id,
      type,
      placeholder: "unknown",
      autocomplete: "off",
      inputmode: hasKeypad && "decimal",
      input: () => this.readBox(),
    });
    this.unknown = make("input", {
      type: "checkbox",
      "aria-label": `${input.name} is unknown`,
      change: () => this.toggleUnknown(),
    });
    this.element = make(
      "div",
      { class: "entry" },
      this.box,
      input.mayBeUnknown && make("label", { class: "option" }, this.unknown, "unknown"),
    );
    this.reset();
  }

  reset() {
    this.fitAxisTo(this.input.start);
    this.lastKnown = this.input.start ?? this.input.low ?? NaN;
    this.show(this.input.start ?? NaN);
  }

  fitAxisTo(at) {
    const axis = fitAxis(this.input, [at]);
    this.axis = axis && { ...axis, values: this.input.values };
  }

  show(at) {
    const isKnown = Number.isFinite(at);
    this.box.value = !isKnown
      ? ""
      : this.box.type === "datetime-local"
        ? `${spellValue(this.input, at)} 00:00`.slice(0, 16)
        : spellValue(this.input, at);
    this.take(isKnown ? makeSetting(this.input, at) : { cell: null, at: NaN });
  }

  take(setting) {
    const isKnown = Number.isFinite(setting.at);
    Object.assign(this, { setting, problem: isKnown || this.input.mayBeUnknown ? "" : "Enter a value.", warning: "" });
    if (isKnown) this.lastKnown = setting.at;
    else if (!this.input.expectsGaps) this.warning = GAP_WARNING;
    if (!isKnown && setting.cell !== null) this.warning = `${setting.cell} counts as unknown. ${this.warning}`.trim();
    if (isOutsideRange(this.input, setting.at))
      this.warning = `${describeRange(this.input)}. This lies outside, so the answer is a guess.`;
    this.unknown.checked = !isKnown;
  }

  moveTo(at) {
    this.show(at);
    this.changed();
  }

  toggleUnknown() {
    this.moveTo(this.unknown.checked ? NaN : this.lastKnown);
    if (!Number.isFinite(this.lastKnown)) this.box.focus();
  }

  readBox() {
    const text = this.box.value.trim();
    try {
      this.take(text ? readTyped(this.input, this.column, text) : { cell: null, at: NaN });
      this.fitAxisTo(this.setting.at);
    } catch (error) {
      this.problem = error.message;
    }
    this.changed();
  }

  apply({ row }, { cell }) {
    row.set(this.input.name, cell);
  }

  listTrials() {
    return this.axis ? listAxisSettings(this.input, this.axis) : [];
  }
}

// The time of day of a `date` control, whose own curve runs over whole days.
export class TimeOfDayControl {
  constructor(input, date, id, changed) {
    Object.assign(this, { input, date, changed, subject: "the time of day", problem: "", warning: "", hint: "" });
    const typed = () => this.box.value && this.moveTo(this.box.valueAsNumber / 864e5);
    this.box = make("input", { id, type: "time", input: typed });
    this.element = make("div", { class: "entry" }, this.box);
    this.axis = { low: input.low, high: input.high, step: 1 / 96, origin: 0 };
    this.reset();
  }

  get day() {
    return Math.floor(this.date.setting.at + 1e-9);
  }

  get setting() {
    return { at: Math.max(0, this.date.setting.at - this.day) };
  }

  reset() {
    this.follow();
  }

  follow() {
    const { at } = this.setting,
      text = Number.isFinite(at) ? spellValue(this.input, at).padStart(5, "0").slice(0, 5) : "";
    if (this.box.value !== text) this.box.value = text;
    this.box.disabled = !text;
  }

  moveTo(at) {
    if (!Number.isFinite(this.day)) return;
    this.date.show(this.day + at);
    this.date.fitAxisTo(this.day + at);
    this.changed();
  }

  apply(situation, { at }) {
    const { date, day } = this;
    date.apply(
      situation,
      at === this.setting.at || Number.isNaN(day) ? date.setting : makeSetting(date.input, day + at),
    );
  }

  listTrials() {
    return Array.from({ length: 49 }, (_, n) => ({ at: Math.min(this.axis.high, n / 48) }));
  }
}

// A menu of settings. One that is too long to read through is a box that suggests as one types.
export class ChoiceControl {
  constructor(input, choices, extras, start, id, changed) {
    Object.assign(this, { input, choices, start, changed, options: [...choices, ...extras], problem: "" });
    this.isMenu = choices.length <= LONGEST_MENU;
    const list = this.isMenu ? this.options : choices,
      options = list.map(({ label }) => make("option", {}, label));
    this.box = this.isMenu
      ? make("select", { id, input: () => this.choose(this.options[this.box.selectedIndex]) }, options)
      : make("input", {
          id,
          type: "text",
          list: `${id}-list`,
          placeholder: "unknown",
          autocomplete: "off",
          input: () => this.readBox(),
        });
    this.count = choices.filter(({ isOther }) => !isOther).length;
    this.hint = [
      !this.isMenu && `Type to search its ${showCount(this.count, "value")}`,
      input.rare && `This page leaves out ${showCount(input.rare, "rare value")}`,
    ]
      .filter(Boolean)
      .join(". ");
    this.element = make(
      "div",
      { class: "entry" },
      this.box,
      !this.isMenu && make("datalist", { id: `${id}-list` }, options),
    );
    this.reset();
  }

  reset() {
    this.show(this.start);
  }

  show(setting) {
    if (this.isMenu) this.box.selectedIndex = this.options.indexOf(setting);
    else this.box.value = this.choices.includes(setting) ? setting.label : "";
    this.take(setting);
  }

  take(setting) {
    Object.assign(this, { setting, warning: setting.warning ?? "", problem: "" });
  }

  choose(setting) {
    this.show(setting);
    this.changed();
  }

  readBox() {
    const setting = this.findTyped(this.box.value.trim());
    if (setting) this.take(setting);
    else this.problem = "Choose one of the suggestions.";
    this.changed();
  }

  findTyped(text) {
    return this.options.find(({ label }) => label === text);
  }

  listTrials() {
    return sampleEvenly(this.choices);
  }

  apply({ row }, { cell }) {
    row.set(this.input.name, cell);
  }
}

export function listUnknownChoice(input) {
  return input.mayBeUnknown ? [{ label: "(unknown)", cell: null, warning: input.expectsGaps ? "" : GAP_WARNING }] : [];
}

export class CategoryControl extends ChoiceControl {
  constructor(input, column, id, changed) {
    const choices = column.labels.map((label) => ({ label, cell: label }));
    const warning = input.hasRare ? RARE_WARNING : "The network never saw this value, so the answer is a guess.";
    const other = { label: "(another value)", cell: "\0", isOther: true, warning: input.expectsOthers ? "" : warning };
    const unknown = listUnknownChoice(input),
      start = [...choices, ...unknown].find(({ cell }) => cell === input.start) ?? other;
    const [usual, extras] = input.expectsOthers ? [[...choices, other], unknown] : [choices, [other, ...unknown]];
    super(input, usual, extras, start, id, changed);
    Object.assign(this, { column, other });
  }

  findTyped(text) {
    const code = this.column.read(this.column, text),
      count = this.column.labels.length;
    return code < count
      ? this.choices[code]
      : code === count
        ? this.options.find(({ cell }) => cell === null)
        : this.other;
  }
}

// A column of 0s and 1s.
export function makeFlagControl(input, id, changed) {
  const choices = [0, 1].map((cell) => ({ label: String(cell), cell })),
    unknown = listUnknownChoice(input);
  return new ChoiceControl(input, choices, unknown, choices[input.start] ?? unknown[0], id, changed);
}

// Several columns of flags, of which at most one is on.
export class DummiesControl extends ChoiceControl {
  constructor(input, id, changed) {
    const choices = [...input.labels, "(none of these)"].map((label, cell) => ({ label, cell }));
    super(input, choices, [], choices[input.start], id, changed);
  }

  apply({ row }, { cell }) {
    this.input.flags.forEach(([name, off, on], place) => row.set(name, place === cell ? on : off));
  }
}

// A string, which the model reads letter by letter.
export class TextControl {
  constructor(input, column, id, changed) {
    Object.assign(this, { input, column, hint: "It answers for each letter" });
    const typed = () => {
      this.readBox();
      changed();
    };
    this.box = make("input", {
      id,
      type: "text",
      autocomplete: "off",
      autocapitalize: "none",
      maxlength: 200,
      input: typed,
    });
    this.element = make("div", { class: "entry" }, this.box);
    this.reset();
  }

  reset() {
    this.box.value = "";
    this.readBox();
  }

  readBox() {
    const cell = this.box.value.normalize("NFC").trim(),
      unseen = [...new Set(cell)].filter((letter) => !this.column.codes.has(letter));
    Object.assign(this, { setting: { cell }, isEmpty: !cell, problem: cell ? "" : "Type some text." });
    this.warning = unseen.length
      ? `The network never saw ${unseen.map((letter) => JSON.stringify(letter)).join(", ")}.`
      : "";
  }

  apply({ row }, { cell }) {
    row.set(this.input.name, cell);
  }

  listTrials() {
    return [];
  }
}
