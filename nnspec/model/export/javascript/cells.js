// Reads a row's cells as `nnspec predict` reads them, or throws an error that names the column.

/* global ABSENT, DRESSED, GROUPED, PLAIN, TRUTHS, TYPOGRAPHY */

export function refuseCell(column, cell, reason) {
  const text =
    typeof cell === "string" ? JSON.stringify(cell.length > 40 ? `${cell.slice(0, 37)}...` : cell) : String(cell);
  throw new Error(`${text} in column ${JSON.stringify(column.name)} ${reason}`);
}

// A name such as `constructor` must not find what every object inherits.
export function findCell(row, name) {
  if (row instanceof Map) return row.get(name);
  return Object.hasOwn(row, name) || !(name in Object.prototype) ? row[name] : undefined;
}

export function getCell(row, name) {
  if (typeof row !== "object" || row === null)
    throw new Error("a row must be an object, with a property for each column");
  const cell = findCell(row, name);
  if (cell === undefined)
    throw new Error(`a row lacks the column ${JSON.stringify(name)}; give null for a missing value`);
  return cell;
}

export function checkHistory(earlier, count) {
  if (!(Array.isArray(earlier) && earlier.length >= count)) {
    throw new Error(
      `the second argument must be an array of the series' earlier rows, oldest first: at least ${count}`,
    );
  }
}

export function spellCell(column, cell) {
  if (cell === null || Number.isNaN(cell)) return "";
  if (!["string", "number", "boolean", "bigint"].includes(typeof cell))
    refuseCell(column, cell, "must be a string or a number");
  const text = String(cell);
  if (/^[ -~]*$/.test(text)) return text.trim();
  return text
    .normalize("NFC")
    .replace(/[\u200b\ufeff]/g, "")
    .replaceAll("\u00a0", " ")
    .trim();
}

export function parsePlainNumber(text) {
  return PLAIN.test(text) && Number.isFinite(Number(text)) ? Number(text) : NaN;
}

// Gives the value, or NaN, and the currency or percent sign of text such as $1,200 or 5%.
export function parseWrittenNumber(text, mark) {
  const plain = [...text].map((letter) => TYPOGRAPHY.get(letter) ?? letter).join("");
  const parts = DRESSED.exec(plain.replace(/^\((.*)\)$/, "-$1"))?.groups;
  if (!parts || (parts.sign && parts.inner)) return { value: NaN, mark };
  let digits = mark === "." ? parts.digits : parts.digits.replace(/[.,]/g, (found) => (found === "." ? "," : "."));
  if (GROUPED.test(digits)) digits = digits.replace(/[,' ]/g, "");
  const value = parsePlainNumber(parts.sign + parts.inner + digits + (parts.after === "%" ? "e-2" : ""));
  return { value, mark, unit: parts.before + parts.after };
}

// Where either decimal mark would do, `marks` says which one training had for text like this.
export function parseAmount(column, cell, text) {
  if (typeof cell === "number") return { value: cell, unit: "" };
  if (column.takesTruths && TRUTHS.has(text.toLowerCase())) return { value: TRUTHS.get(text.toLowerCase()), unit: "" };
  if (column.marks["."] === "." && PLAIN.test(text)) return { value: Number(text), unit: "" };
  const readings = [...(column.decimal ?? ".,")].map((mark) => parseWrittenNumber(text, mark));
  const [first, second] = readings.filter(({ value }) => !Number.isNaN(value));
  if (!second || first.value === second.value) return first ?? { value: NaN };
  const usual = readings.find(({ mark }) => mark === column.marks[text.includes(",") ? "," : "."]);
  const advice = "leave out a thousands mark, or add a 0 to the decimals";
  return usual ?? refuseCell(column, cell, `could be ${first.value} or ${second.value}; ${advice}`);
}

// Refuses another currency, and a percentage that may be a hundred times off.
export function checkUnit(column, cell, value, unit) {
  const { sign, largestShare } = column;
  if (sign === null || unit === sign || !value) return;
  const isShare = Math.abs(value) <= largestShare;
  if (((unit === "%") !== (sign === "%") && !isShare) || (unit && sign)) {
    refuseCell(
      column,
      cell,
      `may be in another unit than training's; write it ${sign ? `with ${sign}` : "without a sign"}`,
    );
  }
}

// Gives the number that the reader's options or a missing value's name stand for, if any.
export function findSpecialNumber(column, cell, text) {
  const value =
    column.spellings.get(text) ?? (ABSENT.has(text.toLowerCase()) ? NaN : column.swaps.get(parsePlainNumber(text)));
  if (value === Infinity) refuseCell(column, cell, `is not a ${column.kind}`);
  return column.spellings.has(text) || Number.isNaN(value) || typeof cell === "number" ? value : undefined;
}

export function readNumber(column, cell) {
  if (Number.isFinite(cell) && !column.swaps.size && column.sign !== "%") return cell;
  const text = spellCell(column, cell),
    special = findSpecialNumber(column, cell, text);
  if (special !== undefined) return special;
  const { value, unit } = parseAmount(column, cell, text);
  if (!Number.isFinite(value)) refuseCell(column, cell, "is not a number");
  if (Number.isNaN(column.swaps.get(value))) return NaN;
  checkUnit(column, cell, value, unit);
  return value;
}

// Gives a label's index among n labels: n if it is missing, and n + 1 if training never saw it.
export function readCategory(column, cell) {
  const { codes, alike } = column,
    text = spellCell(column, cell);
  const code =
    codes.get(text) ??
    alike.get(parsePlainNumber(text.replace(",", "."))) ??
    alike.get(text.toLowerCase()) ??
    alike.get(text.toUpperCase().toLowerCase()) ??
    column.unseen;
  if (code === column.unseen && typeof cell === "boolean")
    refuseCell(column, cell, `is no label; give a label as text, such as ${JSON.stringify(column.labels[0])}`);
  return code;
}

export function readLetter(column, cell, position) {
  if (!Number.isInteger(position))
    throw new Error("the last argument must be the position of a letter, counted from 0");
  return column.codes.get([...spellCell(column, cell)][position] ?? " ") ?? column.unseen;
}

// Gives the values of RGBA pixels as they look on a white page, rounded as Pillow rounds them.
export function layOnWhite({ data }, channels) {
  const values = new Uint8Array((data.length / 4) * channels);
  const blend = (pixel, n) => Math.round(255 - ((255 - data[4 * pixel + n]) * data[4 * pixel + 3]) / 255);
  for (let i = 0; i < values.length; i++) {
    if (channels === 1) values[i] = (19595 * blend(i, 0) + 38470 * blend(i, 1) + 7471 * blend(i, 2) + 32768) >> 16;
    else values[i] = blend(Math.floor(i / 3), i % 3);
  }
  return values;
}

export function flattenPicture(column, picture) {
  const isList = (value) => Array.isArray(value) || ArrayBuffer.isView(value);
  const flatten = (list) =>
    isList(list[0]) ? list.flatMap((part) => (isList(part) ? [...flatten(part)] : [part])) : list;
  const squeeze = (shape) => shape.filter((length) => length !== 1).join();
  const { shape, pixels } = column,
    found = [];
  if (picture?.data && [1, 3].includes(shape[2])) found.push(picture.height, picture.width, shape[2]);
  else for (let part = picture; isList(part); part = part[0]) found.push(part.length);
  if (!found.length) refuseCell(column, picture, "is not an array of pixels");
  const values = isList(picture) ? flatten(picture) : layOnWhite(picture, shape[2]);
  if (![squeeze(shape), squeeze([pixels.length])].includes(squeeze(found)) || values.length !== pixels.length) {
    throw new Error(
      `the picture has ${values.length} values in the shape ${found.join(" by ")}, and must be ${shape.join(" by ")}`,
    );
  }
  return values;
}

// The picture may be given alone, under its name, or under the names of its pixels.
export function readPicture(out, column, row) {
  const isAlone = Array.isArray(row) || ArrayBuffer.isView(row) || ArrayBuffer.isView(row?.data);
  const isByPixel = !isAlone && findCell(Object(row), column.pixels[0]) !== undefined;
  const cells = isByPixel
    ? column.pixels.map((name) => getCell(row, name))
    : flattenPicture(column, isAlone ? row : getCell(row, column.name));
  for (let i = 0; i < out.length; i++) out[i] = readNumber(column, cells[i]);
}

// The lags of one column, and the copies of one formula, are reported once.
export function listSurprises(checks) {
  const surprises = new Map();
  for (const [[value], name, kind, columns, low, high] of checks) {
    const slack = 1e-9 * (high - low);
    if (value < low - slack || value > high + slack)
      surprises.set(`${kind} ${name}`, {
        name,
        kind,
        columns: [...columns],
        ...(kind === "range" && { value, low, high }),
      });
  }
  return [...surprises.values()];
}

export function finiteOrNull(value) {
  return Number.isFinite(value) ? value : null;
}
