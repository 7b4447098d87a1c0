// The answers in plain words, and the one number of them that the charts follow.

import { drawBar } from "./charts.js";
import { make } from "./elements.js";
import { parseAnswer, showChance, showValue } from "./wording.js";

export const MOST_CLASSES = 5;

export function measureNumber(answer, answers) {
  const [value, low, high] = [answer.title, ...(answer.interval?.titles ?? [])].map((title) =>
    parseAnswer(answer, answers[title]),
  );
  return { value, low, high };
}

// Gives each class's probability or, if the network has none, its strength.
export function measureClasses({ strengths, extremes }, answers) {
  const values = strengths.map((title) => answers[title] ?? NaN);
  if (!extremes) return values;
  const chances = values.map((value) =>
    Math.min(1, Math.max(1e-15, (value - extremes[0]) / (extremes[1] - extremes[0]))),
  );
  const total = chances.reduce((a, b) => a + b);
  return chances.map((chance) => chance / total);
}

export function nameStrength({ extremes, isVote }) {
  return !extremes ? "score" : isVote ? "share of the votes" : "chance";
}

export function showStrength(answer, value) {
  if (answer.extremes && answer.isVote) return `${Math.round(100 * value)}%`;
  return answer.extremes ? showChance(value) : value.toFixed(2);
}

// What the charts show: a number target, or how strongly the network favours one class.
export function makeMeasure(answer, index) {
  if (answer.kind !== "class") {
    const show = (value, spread) => showValue(answer, value, spread),
      read = (answers) => measureNumber(answer, answers);
    return { name: answer.name, kind: answer.kind, read, show, showTick: show, cut: null, interval: answer.interval };
  }
  const isChance = Boolean(answer.extremes),
    cut = answer.cut === null || index === answer.positive ? answer.cut : 1 - answer.cut;
  return {
    name: `the ${nameStrength(answer)} that ${answer.name} is ${answer.classes[index]}`,
    read: (answers) => ({ value: measureClasses(answer, answers)[index] }),
    show: (value) => showStrength(answer, value),
    showTick: (value) => (isChance ? `${Math.round(100 * value)}%` : String(value)),
    kind: isChance ? "chance" : "number",
    cut,
  };
}

// It has the digits that the interval of the point `like` warrants.
export function showEstimate(answer, point, like = point) {
  const { value, low, high } = point,
    spread = like.high > like.low ? (like.high - like.low) / 2 : Math.abs(like.value) / 30;
  const [middle, from, to] = [value, low, high].map((number) =>
    Number.isFinite(number) ? showValue(answer, number, spread, spread > 0) : "",
  );
  return { middle: middle || "no answer", range: from && `${from} to ${to}` };
}

// Each of these gives an answer's `headline`, a few words for `beside` it, and the `details`.
export function describeNumber(answer, answers) {
  const { middle, range } = showEstimate(answer, measureNumber(answer, answers));
  const share = range && `${Number((100 * answer.interval.share).toFixed(1))}%`;
  const details = range && [
    make("p", { class: "range" }, "Likely range: ", make("strong", {}, range)),
    make("p", { class: "note" }, `The true value falls within such a range about ${share} of the time.`),
  ];
  return { headline: middle, beside: range, details: details || [] };
}

export function describeClass(answer, answers) {
  const label = answers[answer.title],
    values = measureClasses(answer, answers),
    noun = nameStrength(answer);
  if (label === null) return { headline: "no answer", details: [] };
  const ranked = answer.classes
    .map((name, n) => ({ label: name, value: values[n], isChosen: name === label }))
    .sort((a, b) => b.value - a.value);
  const scale = answer.extremes
    ? { low: 0, high: 1 }
    : { low: Math.min(0, ranked.at(-1).value), high: Math.max(0, ranked[0].value) };
  const bars = ranked.slice(0, MOST_CLASSES).map((point) => drawBar(point, scale, showStrength(answer, point.value)));
  const chosen = ranked.find((point) => point.isChosen),
    rest = ranked.slice(MOST_CLASSES),
    notes = [];
  if (rest.length && answer.extremes)
    notes.push(`The other ${rest.length} share ${showChance(rest.reduce((sum, { value }) => sum + value, 0))}.`);
  if (answer.cut !== null)
    notes.push(
      `It answers ${answer.classes[answer.positive]} whenever the ${noun} of that is at least ${showChance(answer.cut)}.`,
    );
  if (!chosen) notes.push("No answer is clearly ahead of the others.");
  const caption = make("p", { class: "note" }, `The ${noun} of each answer:`);
  const details = [
    caption,
    make("div", { class: "bars" }, bars),
    notes.length && make("p", { class: "note" }, notes.join(" ")),
  ];
  return { headline: label, beside: chosen && `${noun} ${showStrength(answer, chosen.value)}`, details };
}

export function describeLetters(answer, letters, everyAnswers) {
  const texts = everyAnswers.map((answers) =>
    answer.kind === "class" ? answers[answer.title] : describeNumber(answer, answers).headline,
  );
  const marks = texts.map((text) => (answer.kind === "class" && !answer.classes.includes(text) ? "?" : text));
  const pairs = letters.map((letter, n) => make("span", {}, make("span", {}, letter), make("strong", {}, marks[n])));
  return {
    headline: marks.join(answer.kind === "class" ? "" : " "),
    details: [make("div", { class: "letters" }, pairs)],
  };
}

export function tabulateForecast(answer, periods, points) {
  const rows = points.map((point, n) => {
    const { middle, range } = showEstimate(answer, point, points[0]);
    return make(
      "tr",
      {},
      make("th", { scope: "row" }, periods[n].label),
      make("td", {}, middle),
      answer.interval && make("td", {}, range),
    );
  });
  const headings = ["Period", "Forecast", answer.interval && "Likely range"]
    .filter(Boolean)
    .map((text) => make("th", { scope: "col" }, text));
  return make(
    "div",
    { class: "periods" },
    make("table", {}, make("thead", {}, make("tr", {}, headings)), make("tbody", {}, rows)),
  );
}
