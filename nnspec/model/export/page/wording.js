// Numbers, dates and lists as the page writes them.

import { MILLISECONDS, formatDate, formatDuration } from "../javascript/dates.js";

export function dropRoundingError(value) {
  return Number(value.toPrecision(12));
}

// Writes a value as the text of a cell, which the model reads as that value.
export function spellValue(style, value) {
  if (style.kind === "date") return formatDate(value)?.replace(/(:\d\d):00$/, "$1") ?? "";
  if (style.kind === "time") return formatDuration(value).replace(/:00$/, "");
  const isShare = style.sign === "%",
    text = String(Number.isInteger(value) && !isShare ? value : dropRoundingError(isShare ? 100 * value : value));
  return text.replace(".", style.mark) + (isShare ? "%" : "");
}

// Gives the number behind an answer of `predict`, which has dates and times as text.
export function parseAnswer(style, answer) {
  if (answer === null || style.kind === "number") return answer ?? NaN;
  if (style.kind === "date")
    return Date.parse(answer.includes(" ") ? `${answer.replace(" ", "T")}Z` : answer) / MILLISECONDS;
  const [hours, minutes, seconds] = answer.replace("-", "").split(":").map(Number);
  return ((answer.startsWith("-") ? -1 : 1) * (hours * 3600 + minutes * 60 + seconds)) / 86400;
}

// Writes a value for reading, with the digits that matter among differences of about `spread`.
export function showValue(style, value, spread = Math.abs(value) / 100, keepsZeros = false) {
  if (style.kind === "date" && style.isWhole) return spellValue(style, Math.round(value));
  if (style.kind !== "number") return spellValue(style, spread > 1 / 1440 ? Math.round(value * 1440) / 1440 : value);
  const factor = style.sign === "%" ? 100 : 1,
    size = Math.abs(value * factor);
  const decimals = Math.min(12, Math.max(0, 1 - Math.floor(Math.log10(spread * factor || 1))));
  const isExtreme = size >= 1e15 || (spread && spread * factor < 1e-9);
  const options = isExtreme
    ? { notation: "scientific" }
    : { minimumFractionDigits: keepsZeros ? decimals : 0, maximumFractionDigits: decimals, useGrouping: size >= 1e4 };
  const digits = size.toLocaleString(style.mark === "," ? "de" : "en", options),
    minus = value < 0 && /[1-9]/.test(digits) ? "\u2212" : "";
  if (style.sign === "%") return `${minus}${digits}%`;
  // Those who write a decimal comma put the euro after the number.
  return style.sign === "\u20ac" && style.mark === "," ? `${minus}${digits}\u00a0\u20ac` : minus + style.sign + digits;
}

// A probability is never shown as 0% or 100%, since a network is never sure.
export function showChance(chance) {
  if (chance < 0.001 || chance > 0.999) return chance < 0.5 ? "<0.1%" : ">99.9%";
  return `${(100 * chance).toFixed(chance < 0.1 || chance > 0.9 ? 1 : 0)}%`;
}

export function showCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function showList(names) {
  const shown = names.length > 4 ? [...names.slice(0, 3), `${names.length - 3} more`] : names;
  return new Intl.ListFormat("en-GB").format(shown);
}
