// Dates and times as numbers of days. A date's are counted from 1970, by its own clock.

/* global CLEAR_DATES, CLOCK, MONTHS, MONTHS_IN, ORDERED_DATES, PERIODS, SHORT_PERIODS, STAMP, ZONE_NAME, ZONES */

import { findSpecialNumber, refuseCell, spellCell } from "./cells.js";

export const MILLISECONDS = 86400e3;

export const MICROSECONDS = 86400e6;

// Gives NaN for a day that the calendar lacks.
export function countDays(year, month, day) {
  const date = new Date(0);
  date.setUTCFullYear(year, month - 1, day);
  return year >= 1 && date.getUTCMonth() === month - 1 ? date / MILLISECONDS : NaN;
}

export function countMicroseconds({ hour, minute, second = "0", half }) {
  const seconds = Number(second.replace(",", "."));
  if ((half && hour > 12) || minute > 59 || seconds >= 61) return NaN;
  const hours = half ? (hour % 12) + 12 * (half === "p") : Number(hour);
  return (hours * 60 + Number(minute)) * 60e6 + Math.round(seconds * 1e6);
}

// Gives the first day of the day, week, month, quarter or half-year that a pattern matched.
export function findPeriodStart(parts, firstYear) {
  const { month, day = 1, unit, count, weekday } = parts,
    isShort = parts.year.length === 2;
  const year = isShort ? firstYear + ((Number(parts.year) + 10000 - firstYear) % 100) : Number(parts.year);
  if (!unit) return countDays(year, MONTHS.get(month) ?? Number(month), Number(day));
  if (MONTHS_IN.has(unit[0])) return weekday ? NaN : countDays(year, MONTHS_IN.get(unit[0]) * (count - 1) + 1, 1);
  // Week 1 has the year's first Thursday, as 1970-01-01 was.
  const thursday = 7 * (Math.ceil(countDays(year, 1, 1) / 7) + (count - 1));
  return isShort || count < 1 || thursday > countDays(year, 12, 31) ? NaN : thursday - 4 + Number(weekday ?? 1);
}

// Lists the days that a text may stand for. There are several if its order is open.
export function listPossibleDays(column, text) {
  const parse = (patterns) =>
    patterns
      .flatMap((pattern) => pattern.exec(text)?.groups ?? [])
      .map((parts) => findPeriodStart(parts, column.firstYear))
      .filter(Number.isFinite);
  const clear = parse(CLEAR_DATES);
  if (clear.length) return [clear[0]];
  const ordered = parse(column.order ? [ORDERED_DATES[column.order]] : Object.values(ORDERED_DATES));
  return ordered.length
    ? [...new Set(ordered)]
    : parse(column.shortPeriods ? [...PERIODS, ...SHORT_PERIODS] : PERIODS).slice(0, 1);
}

export function parseUtcOffset({ zone, utc }, name) {
  if (!zone) return utc ? 0 : name ? (ZONES.get(name) ?? Infinity) : NaN;
  const [hours, minutes = 0] = zone.match(/\d\d/g).map(Number);
  return (zone[0] === "-" ? -1 : 1) * (hours + minutes / 60);
}

// Gives a date's days and its hours ahead of UTC, on the clock that training had.
export function parseDate(column, cell, text) {
  const [, stamp, name] = ZONE_NAME.exec(text) ?? [text, text];
  const words = stamp
    .normalize("NFD")
    .replace(/[\u0300-\u036f]/g, "")
    .replaceAll("\u2019", "'");
  const parts = text.length <= 64 && STAMP.exec(words.toLowerCase().replace(/\s+/g, " "))?.groups;
  const [day, other] = parts ? listPossibleDays(column, parts.date.replaceAll(" de ", " ")) : [];
  const clock = day * MICROSECONDS + (!parts?.hour ? 0 : parts.hour > 24 ? NaN : countMicroseconds(parts));
  if (Number.isNaN(clock)) refuseCell(column, cell, "is not a date like training's; write it as 2024-01-31");
  if (other !== undefined) refuseCell(column, cell, `could be ${formatDate(day)} or ${formatDate(other)}`);
  const offset = parseUtcOffset(parts, name),
    { zone } = column;
  if (offset === Infinity) refuseCell(column, cell, "has a zone whose name does not settle its offset");
  const fromMidsummer = Math.abs(new Date(clock / 1000).getUTCMonth() - 5.5);
  const isBritish = (offset === 0 && fromMidsummer > 3) || (offset === 1 && fromMidsummer < 4);
  if (offset === 0 && (zone === "local" || (zone === "british" && !isBritish))) {
    refuseCell(column, cell, "is in UTC, and training had local times");
  }
  const isMoved = offset && (zone === "utc" || (zone === "gmt" && !isBritish));
  return isMoved ? [(clock - Math.round(offset * 3600e6)) / MICROSECONDS, 0] : [clock / MICROSECONDS, offset];
}

// A Date is an instant, which has no clock of its own.
export function readDateAndOffset(column, cell) {
  if (cell instanceof Date) {
    if (!["utc", "gmt"].includes(column.zone) || Number.isNaN(cell.getTime())) {
      refuseCell(column, cell, "must be text such as 2024-01-31 09:30, since a Date's day depends on the time zone");
    }
    return [cell / MILLISECONDS, 0];
  }
  const text = spellCell(column, cell),
    special = findSpecialNumber(column, cell, text);
  return special === undefined ? parseDate(column, cell, text) : [special, NaN];
}

export function readDate(column, cell) {
  return readDateAndOffset(column, cell)[0];
}

export function readOffset(column, cell) {
  return readDateAndOffset(column, cell)[1];
}

export function readTime(column, cell) {
  const text = spellCell(column, cell),
    special = findSpecialNumber(column, cell, text);
  if (special !== undefined) return special;
  const parts = CLOCK.exec(text.toLowerCase())?.groups,
    time = parts ? countMicroseconds(parts) : NaN;
  if (Number.isNaN(time)) refuseCell(column, cell, "is not a time such as 07:50");
  return (parts.minus ? -time : time) / MICROSECONDS;
}

export function formatDate(days) {
  const date = new Date(Math.round(days * 86400) * 1000),
    year = date.getUTCFullYear();
  return year >= 1 && year <= 9999 ? date.toISOString().slice(0, 19).replace("T", " ").replace(" 00:00:00", "") : null;
}

export function formatDuration(days) {
  const seconds = Math.round(Math.abs(days) * 86400),
    parts = [seconds / 3600, (seconds / 60) % 60, seconds % 60];
  const text = parts.map((part) => String(Math.floor(part)).padStart(2, "0")).join(":");
  return Number.isFinite(seconds) ? (days < 0 ? "-" : "") + text : null;
}
