// A card for each input: its label, its control, and the what-if chart through what is set.

import { chooseBars, drawAxis, drawBar, drawDot, drawPlot, findValueAt, placeOn } from "./charts.js";
import {
  CategoryControl,
  DummiesControl,
  NumberControl,
  TextControl,
  TimeOfDayControl,
  makeFlagControl,
  snapToAxis,
} from "./controls.js";
import { make, replaceContent } from "./elements.js";
import { PictureControl, SignalControl } from "./picture.js";
import { HistoryControl } from "./series.js";
import { showCount, showValue, spellValue } from "./wording.js";

export const SLIDER_STEPS = 400;

export function makeControl(input, column, id, changed) {
  if (input.isTimeOfDay) return new TimeOfDayControl(input, column, id, changed);
  if (input.depth) return new HistoryControl(input, column, id, changed);
  if (input.kind === "category") return new CategoryControl(input, column, id, changed);
  if (input.kind === "dummies") return new DummiesControl(input, id, changed);
  if (input.kind === "string") return new TextControl(input, column, id, changed);
  if (input.kind === "picture") {
    const isImage = input.shape[0] > 1 && [1, 3].includes(input.shape[2]);
    return isImage ? new PictureControl(input, id, changed) : new SignalControl(input, column, id, changed);
  }
  const isFlag = input.kind === "number" && input.isWhole && !input.sign && input.low === 0 && input.high === 1;
  return isFlag ? makeFlagControl(input, id, changed) : new NumberControl(input, column, id, changed);
}

export class Card {
  constructor(input, column, id, changed) {
    const control = (this.control = makeControl(input, column, id, () => changed(this)));
    Object.assign(this, {
      title: control.title ?? input.title ?? input.name,
      subject: control.subject ?? input.name,
      points: [],
      surprise: "",
      remark: "",
      version: -1,
      isVisible: true,
    });
    this.chart = make("div");
    this.message = make("p", { id: `${id}-message` });
    this.slider = make("input", {
      type: "range",
      "aria-label": `${this.subject}, slider`,
      input: () => this.slide(this.readSlider()),
    });
    this.ends = make("div", { class: "ends", "aria-hidden": "true" });
    this.ruler = make("div", { class: "ruler" }, this.slider, this.ends);
    this.tip = make("span", { class: "tip" });
    control.box.setAttribute("aria-describedby", this.message.id);
    const heading = make("label", { for: id, class: "title" }, this.title),
      whatIf = make("div", {}, this.chart, this.ruler);
    this.element = make(
      "section",
      { class: control.isWide ? "card wide" : "card" },
      make("div", {}, heading, control.element, this.message),
      whatIf,
    );
    this.followPointer();
  }

  feeds({ columns }) {
    const { name, flags, isTimeOfDay } = this.control.input;
    return !isTimeOfDay && (flags ?? [[name]]).some(([column]) => columns.includes(column));
  }

  readSlider() {
    const { axis } = this.control,
      steps = this.slider.valueAsNumber;
    if (axis.isLogarithmic) return findValueAt(axis, steps / SLIDER_STEPS);
    // A key moves the slider by one step, which must reach the next known value.
    const at = axis.origin + steps * axis.step,
      move = at - this.control.setting.at;
    if (!axis.values || !(Math.abs(move) < 1.5 * axis.step)) return at;
    return (move > 0 ? axis.values.find((x) => x > at - move) : axis.values.findLast((x) => x < at - move)) ?? at;
  }

  slide(at) {
    this.control.moveTo(snapToAxis(this.control.axis, at));
  }

  // A mouse reads the curve, and drags the point along it. A finger taps, so that it can still scroll.
  followPointer() {
    const { chart, control, tip } = this,
      locate = ({ clientX }) => {
        const { left, width } = chart.getBoundingClientRect();
        return findValueAt(control.axis, (clientX - left) / width);
      };
    const isLive = () => control.axis && this.points.length && !control.problem;
    chart.addEventListener("click", (event) => isLive() && this.slide(locate(event)));
    chart.addEventListener(
      "pointerdown",
      (event) => isLive() && event.pointerType === "mouse" && chart.setPointerCapture(event.pointerId),
    );
    chart.addEventListener("pointermove", (event) => {
      if (!isLive()) return;
      const at = locate(event),
        nearest = this.points.reduce((a, b) => (Math.abs(b.at - at) < Math.abs(a.at - at) ? b : a));
      const isDragged = chart.hasPointerCapture(event.pointerId);
      if (isDragged) this.slide(at);
      tip.textContent = isDragged ? "" : `${spellValue(control.input, nearest.at)} \u2192 ${this.showPoint(nearest)}`;
    });
  }

  showPoint({ value }) {
    return Number.isFinite(value) ? this.measure.show(value, this.scale.step) : "no answer";
  }

  // Shows what the control has to say, and puts the slider where it is set.
  refresh() {
    this.control.follow?.();
    const { input, axis, setting, problem, hint, isEmpty, box } = this.control,
      warning = this.control.warning || this.surprise,
      isWrong = Boolean(problem) && !isEmpty;
    this.message.textContent = isWrong ? problem : warning || [hint, this.remark].filter(Boolean).join(". ");
    this.message.className = isWrong ? "problem" : warning ? "warning" : "note";
    box.setAttribute("aria-invalid", isWrong);
    this.ruler.hidden = !axis;
    this.ruler.parentNode.classList.toggle("curved", Boolean(axis));
    if (!axis) return;
    this.chart.className = "plot"; // which keeps its room while the curve is worked out
    const isKnown = Number.isFinite(setting?.at),
      { low, high, step, origin } = axis,
      countSteps = (at) => (axis.isLogarithmic ? SLIDER_STEPS * placeOn(axis, at) : (at - origin) / step);
    const showEnd = (at) =>
      make(
        "span",
        {},
        showValue(
          input,
          input.kind === "date" && step === 1 ? Math.floor(at) : at,
          axis.isLogarithmic ? at / 10 : step,
        ),
      );
    const middle = input.depth ? "its latest value" : axis.isLogarithmic && "log scale";
    Object.assign(this.slider, {
      min: Math.floor(countSteps(low) + 1e-6),
      max: Math.ceil(countSteps(high) - 1e-6),
      disabled: Boolean(input.depth && problem),
    });
    if (isKnown) this.slider.value = Math.round(countSteps(setting.at));
    this.slider.classList.toggle("unset", !isKnown);
    this.slider.setAttribute("aria-valuetext", isKnown ? spellValue(input, setting.at) : "unknown");
    replaceContent(this.ends, showEnd(low), middle && make("span", {}, middle), showEnd(high));
  }

  // Works out the chart's points, pausing after each. `here` is the answer for what is set.
  *trace(measureSetting, here) {
    const { control } = this,
      { axis, setting } = control,
      points = [];
    for (const trial of control.listTrials()) {
      const point = { ...trial, ...measureSetting(control, trial), setting: trial };
      if (!point.isUnseen || trial === setting) points.push(point);
      yield;
    }
    Object.assign(this, { points, axis, here: { ...setting, ...here, setting } });
  }

  get effect() {
    const values = this.points.map(({ value }) => value).filter(Number.isFinite);
    return values.length ? Math.max(...values) - Math.min(...values) : 0;
  }

  draw(measure, scale) {
    Object.assign(this, { measure, scale });
    if (!this.points.length) return this.chart.replaceChildren();
    this.chart.className = this.axis ? "plot" : "bars";
    return this.axis ? this.drawCurve() : this.drawBars();
  }

  drawCurve() {
    const {
        axis,
        here,
        scale,
        measure,
        control: { input },
      } = this,
      dots = Number.isFinite(here.at) ? [here] : [];
    const points = [...this.points, ...dots].sort((a, b) => a.at - b.at),
      show = (tick) => measure.showTick(tick, 10 * scale.step);
    const beyond =
      input.low === null || input.isUnbounded
        ? []
        : [
            [axis.low, input.low],
            [input.high, axis.high],
          ];
    const halfway = (n, m) => (points[n].at + (points[m] ?? points[n]).at) / 2;
    for (const [n, point] of points.entries())
      if (point.isBeyond || (point === here && points[n - 1]?.isBeyond && points[n + 1]?.isBeyond))
        beyond.push([halfway(n, n - 1), halfway(n, n + 1)]);
    const shaded = beyond.filter(([from, to]) => from < to),
      [first, last] = [points[0], points.at(-1)].map((point) => this.showPoint(point));
    replaceContent(
      this.chart,
      drawPlot({ axis, scale, lines: [{ points, kind: "curve" }], dots, show, shaded, cut: measure.cut }),
      this.tip,
    );
    this.chart.setAttribute("role", "img");
    this.chart.setAttribute("aria-label", `As ${this.subject} rises, ${measure.name} goes from ${first} to ${last}`);
  }

  drawBars() {
    const { control, here } = this,
      isChosen = (point) => point.setting === here.setting;
    const points = (this.points.some(isChosen) ? this.points : [...this.points, here]).map((point) => ({
      ...point,
      isChosen: isChosen(point),
    }));
    // A bar must start from 0, which the scale of a number need not hold.
    const shown = chooseBars(points),
      draw = this.measure.kind === "chance" ? drawBar : drawDot,
      bars = shown.map((point) =>
        draw(point, this.scale, this.showPoint(point), { click: () => control.choose(point.setting) }),
      );
    const tried =
      this.points.length < control.choices.length
        ? `the ${this.points.length} that were tried`
        : `its ${showCount(control.count, "value")}`;
    replaceContent(
      this.chart,
      bars,
      drawAxis(this.scale, (tick) => this.measure.showTick(tick, 10 * this.scale.step)),
      shown.length < points.length && make("p", { class: "note" }, `Yours, with the highest and lowest of ${tried}`),
    );
  }
}
