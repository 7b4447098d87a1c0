// Answers whenever an input is set, and then works out the charts a little at a time.

import {
  describeClass,
  describeLetters,
  describeNumber,
  makeMeasure,
  measureClasses,
  measureNumber,
  tabulateForecast,
} from "./answers.js";
import { Card } from "./cards.js";
import { fitScale } from "./charts.js";
import { make, replaceContent } from "./elements.js";
import { drawForecast, forecastPeriods, widenInterval } from "./series.js";
import { explainSurprises } from "./surprises.js";
import { showList } from "./wording.js";

// The longest that the charts keep the page busy, in milliseconds.
export const TURN = 12;

export const FEWEST_SEARCHED = 13;

export const MOST_LISTED = 300;

export class Page {
  constructor(model, form) {
    Object.assign(this, {
      model,
      form,
      version: 0,
      choice: null,
      task: null,
      isWorking: false,
      forecasts: make("section", { class: "card whole" }),
    });
    this.parts = Object.fromEntries(
      ["answers", "cautions", "brief", "tools", "legend", "inputs"].map((id) => [id, document.getElementById(id)]),
    );
    const columns = new Map(model.COLUMNS.map((column) => [column.name, column]));
    this.cards = [];
    for (const [n, input] of form.inputs.entries()) {
      // A time of day sets a part of the date before it.
      const subject = input.isTimeOfDay ? this.cards.at(-1).control : columns.get(input.column ?? input.name);
      this.cards.push(new Card(input, subject, `input-${n}`, (card) => this.update(card)));
    }
    this.controls = this.cards.map(({ control }) => control);
    this.strings = this.controls.filter(({ input }) => input.kind === "string");
    this.hasCharts = !this.strings.length && form.inputs.some(({ kind }) => kind !== "picture");
    this.parts.inputs.classList.toggle("uncharted", !this.hasCharts);
    const owners = new Map(this.cards.map((card) => [card.element, card])),
      observer = new IntersectionObserver((entries) => {
        for (const { target, isIntersecting } of entries) owners.get(target).isVisible = isIntersecting;
        this.drawCharts();
      });
    for (const { element } of this.cards) observer.observe(element);
    this.turns = new MessageChannel();
    this.turns.port1.onmessage = () => this.work();
    this.arrange(this.cards);
    this.makeTools();
  }

  arrange(cards) {
    const elements = cards.map(({ element }) => element),
      hasPast = this.form.inputs.some(({ depth }) => depth);
    replaceContent(this.parts.inputs, elements[0], hasPast && this.forecasts, elements.slice(1));
  }

  makeTools() {
    const {
        cards,
        form: { answers },
      } = this,
      isLong = cards.length >= FEWEST_SEARCHED;
    const choices = answers.flatMap((answer) => {
      if (answer.kind !== "class") return [{ answer, text: answer.name }];
      const classes = answer.classes
        .slice(0, MOST_LISTED)
        .map((_, index) => ({ answer, index, text: makeMeasure(answer, index).name }));
      return answer.positive === null
        ? [{ answer, text: `the likeliest ${answer.name}` }, ...classes]
        : answer.positive
          ? classes.reverse()
          : classes;
    });
    this.choice = choices[0];
    const choose = ({ target }) => {
      this.choice = choices[target.selectedIndex];
      this.update();
    };
    const search = ({ target }) => {
      for (const { element, title } of cards)
        element.hidden = !title.toLowerCase().includes(target.value.trim().toLowerCase());
    };
    const reset = () => {
      for (const card of cards) card.control.reset();
      this.update();
    };
    const sort = () => {
      this.wantsSorting = true;
      this.resume();
    };
    const menu = make(
      "select",
      { input: choose },
      choices.map(({ text }) => make("option", {}, text)),
    );
    replaceContent(
      this.parts.tools,
      this.hasCharts && choices.length > 1 && make("label", { class: "option" }, "Charts show", menu),
      isLong &&
        make("input", { type: "search", placeholder: "Find an input", "aria-label": "Find an input", input: search }),
      this.hasCharts && cards.length > 3 && make("button", { type: "button", click: sort }, "Sort by effect"),
      this.hasCharts && make("button", { type: "button", click: reset }, "Reset"),
    );
  }

  // Gives the row, and the earlier rows, that the controls are set to.
  readSituation() {
    const situation = { row: new Map(), earlier: Array.from({ length: this.model.HISTORY }, () => new Map()) };
    for (const control of this.controls) control.apply(situation, control.setting);
    return situation;
  }

  predict({ row, earlier }, position) {
    return earlier.length ? this.model.predict(row, earlier, position) : this.model.predict(row, position);
  }

  listSurprises({ row, earlier }) {
    const { model, form } = this;
    if (!form.made.length) return [];
    return explainSurprises(form.made, earlier.length ? model.check(row, earlier, 0) : model.check(row, 0));
  }

  // Puts a note under each input that goes into a surprising value. One that only adds to those inputs is no warning.
  noteSurprises(surprises) {
    for (const card of this.cards) {
      const own = surprises.filter((surprise) => card.feeds(surprise)),
        [surprise, remark] = [false, true].map((isExtra) => own.find((x) => x.isExtra === isExtra)?.text ?? "");
      if (surprise !== card.surprise || remark !== card.remark) Object.assign(card, { surprise, remark }).refresh();
    }
  }

  update(changed) {
    for (const card of this.cards)
      if (!changed || card.control.input.name === changed.control.input.name) card.refresh();
    const faulty = this.cards.find(({ control }) => control.problem),
      wasFresh = changed?.version === this.version;
    this.version++;
    this.here = null;
    try {
      if (faulty) this.showProblem(faulty.control.isEmpty ? faulty.control.problem : `Check ${faulty.title}.`, faulty);
      else this.showAnswers(this.readSituation());
    } catch (error) {
      this.showProblem(error.message);
    }
    // An input's own curve does not depend on where it is set.
    if (this.here && wasFresh && changed.measure?.name === this.measure.name && changed.axis === changed.control.axis) {
      const { setting } = changed.control;
      Object.assign(changed, { version: this.version, here: { ...setting, ...this.here, setting }, scale: null });
    }
    this.parts.inputs.classList.toggle("unanswered", !this.here);
    this.resume();
  }

  showProblem(text, card) {
    const notice = make("p", { class: "headline waiting" }, card?.control.isEmpty ? text : "No answer yet");
    replaceContent(
      this.parts.answers,
      make("section", {}, make("h2", {}, "The answer"), notice, !card?.control.isEmpty && make("p", {}, text)),
    );
    replaceContent(this.parts.cautions);
    this.noteSurprises([]);
    this.parts.brief.textContent = text;
  }

  showAnswers(situation) {
    const { form, parts } = this,
      letters = [...(this.strings[0]?.setting.cell ?? "")];
    if (this.strings.some(({ setting }) => [...setting.cell].length !== letters.length))
      throw new Error("The texts must have the same length.");
    const answers = this.predict(situation, 0),
      byLetter = letters.map((_, position) => this.predict(situation, position));
    const describe = (answer) =>
      letters.length
        ? describeLetters(answer, letters, byLetter)
        : (answer.kind === "class" ? describeClass : describeNumber)(answer, answers);
    const described = form.answers.map(describe),
      when = form.forecast ? " for the next period" : "";
    if (form.forecast && !letters.length) this.showForecasts(situation);
    const sections = described.map(({ headline, details }, n) => {
      const heading = make("h2", {}, "Predicted ", make("strong", {}, form.answers[n].name), when);
      return make(
        "section",
        {},
        heading,
        make("p", { class: headline.length > 14 ? "headline long" : "headline" }, headline),
        details,
      );
    });
    replaceContent(parts.answers, sections);
    this.noteSurprises(this.listSurprises(situation));
    const doubtful = this.cards
      .filter(({ control, surprise }) => control.warning || surprise)
      .map(({ title }) => title);
    replaceContent(
      parts.cautions,
      doubtful.length &&
        make("p", { class: "warning" }, `Take care with this answer: see the note under ${showList(doubtful)}.`),
    );
    const briefs = described.map(({ headline, beside }, n) => {
      return make(
        "span",
        {},
        make("span", { class: "subject" }, `${form.answers[n].name}: `),
        make("strong", {}, headline),
        beside && make("span", {}, ` (${beside})`),
      );
    });
    replaceContent(parts.brief, briefs.slice(0, 2), doubtful.length && make("em", {}, "take care"));
    if (this.hasCharts) this.chooseMeasure(answers);
  }

  showForecasts(situation) {
    const { answers, forecast, inputs } = this.form,
      periods = forecastPeriods(this.model.predict, forecast, situation, this.controls);
    const moving = [forecast.clock?.name, ...forecast.feeds.map(([name]) => name)],
      charts = [];
    const kept = [...new Set(inputs.map(({ name }) => name).filter((name) => !moving.includes(name)))];
    for (const answer of answers.filter(({ kind }) => kind !== "class")) {
      const points = periods.map((period, step) =>
        widenInterval(answer.interval, measureNumber(answer, period.answers), step),
      );
      const [name] = forecast.feeds.find(([, title]) => title === answer.title) ?? [];
      const history = this.controls.find(({ input }) => input.depth && input.name === name);
      const shown = [
        history && drawForecast(answer, points, history, kept),
        points.length > 1 && tabulateForecast(answer, periods, points),
      ];
      if (shown.some(Boolean))
        charts.push(make("h2", {}, `Forecast of ${answer.name}`), make("div", { class: "forecast" }, shown));
    }
    if (forecast.obstacle)
      charts.push(
        make("p", { class: "note" }, `This page forecasts only the next period, since ${forecast.obstacle}.`),
      );
    replaceContent(this.forecasts, charts);
  }

  chooseMeasure(answers) {
    const { answer, index } = this.choice,
      strengths = answer.kind === "class" ? measureClasses(answer, answers) : [];
    const measure = makeMeasure(
      answer,
      index ?? strengths.reduce((best, value, n) => (value > strengths[best] ? n : best), 0),
    );
    if (measure.name !== this.measure?.name) {
      this.measure = measure;
      const band = measure.interval
        ? " A band, or a line through a dot, is the likely range."
        : measure.cut === null
          ? ""
          : " The answer changes at the dashed line.";
      const rest = ` would change with one input, if the others stayed as they are. All share one scale.${band} A pattern need not be a cause.`;
      replaceContent(this.parts.legend, "Each chart shows how ", make("strong", {}, measure.name), rest);
    }
    this.here = this.measure.read(answers);
  }

  resume() {
    this.parts.inputs.setAttribute("aria-busy", true);
    if (!this.isWorking) this.turns.port2.postMessage(null);
    this.isWorking = true;
  }

  // Traces one card's chart, for the situation as it now is. Those in sight and longest out of date go first.
  *traceNextCard(stale) {
    const card = stale.reduce((a, b) => ((b.isVisible - a.isVisible || a.version - b.version) > 0 ? b : a));
    const { version, measure } = this,
      situation = this.readSituation();
    const measureSetting = (control, setting) => {
      try {
        control.apply(situation, setting);
        const kinds = this.listSurprises(situation)
          .filter((surprise) => card.feeds(surprise) && !surprise.isExtra)
          .map(({ kind }) => kind);
        const doubts = { isUnseen: kinds.includes("unseen"), isBeyond: kinds.includes("range") };
        return { ...measure.read(this.predict(situation)), ...doubts };
      } catch {
        return { value: NaN };
      }
    };
    yield* card.trace(measureSetting, this.here);
    Object.assign(card, { version, measure, scale: null });
  }

  listStaleCards() {
    return this.here ? this.cards.filter(({ version }) => version !== this.version) : [];
  }

  work() {
    const end = performance.now() + TURN;
    while (performance.now() < end && (this.task || this.listStaleCards().length)) {
      this.task ??= this.traceNextCard(this.listStaleCards());
      if (this.task.next().done) this.task = null;
    }
    this.isWorking = Boolean(this.task || this.listStaleCards().length);
    this.drawCharts();
    if (this.isWorking) return this.turns.port2.postMessage(null);
    if (this.wantsSorting)
      this.arrange(
        [...this.cards].sort(
          (a, b) => Boolean(b.control.input.depth) - Boolean(a.control.input.depth) || b.effect - a.effect,
        ),
      );
    this.wantsSorting = false;
    return this.parts.inputs.setAttribute("aria-busy", false);
  }

  // Draws the charts whose points or scale have changed. Those out of sight wait until the work is done.
  drawCharts() {
    const { measure } = this,
      cards = this.cards.filter((card) => measure && card.measure === measure);
    for (const card of this.cards) card.element.classList.toggle("stale", card.measure !== measure);
    if (cards.every((card) => card.scale === this.scale)) return;
    const scale = fitScale(
      cards.flatMap((card) => [...card.points, card.here]),
      measure.kind,
    );
    if (String(scale.ticks) !== String(this.scale?.ticks)) this.scale = scale;
    const widths = scale.ticks.map((tick) => measure.showTick(tick, 10 * scale.step).length);
    this.parts.inputs.style.setProperty("--gutter", `${Math.max(...widths)}ch`);
    for (const card of cards)
      if (card.scale !== this.scale && (card.isVisible || !this.isWorking)) card.draw(measure, this.scale);
  }
}

export function startPage(model, form) {
  new Page(model, form).update();
}
