// The control of a picture, which may be a file, a drawing or pasted numbers.

import { layOnWhite } from "../javascript/cells.js";
import { make } from "./elements.js";

export const PAD_SIZE = 280;

// Keys's cubic with a = -0.5, which Pillow's `BICUBIC` is.
export function weighCubic(distance) {
  const x = Math.abs(distance);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

// Resamples the middle axis of bytes that lie as blocks by `from` by `inner`, as training's pictures were.
export function resampleAxis(values, from, to, inner) {
  const blocks = values.length / from / inner,
    out = new Uint8ClampedArray(blocks * to * inner);
  const scale = from / to,
    stretch = Math.max(1, scale);
  for (let place = 0; place < to; place++) {
    const centre = (place + 0.5) * scale,
      first = Math.max(0, Math.trunc(centre - 2 * stretch + 0.5));
    const length = Math.min(from, Math.trunc(centre + 2 * stretch + 0.5)) - first;
    const weights = Float64Array.from({ length }, (_, n) => weighCubic((first + n + 0.5 - centre) / stretch));
    const total = weights.reduce((a, b) => a + b);
    for (let block = 0; block < blocks; block++) {
      for (let i = 0; i < inner; i++) {
        let sum = 0;
        for (let n = 0; n < length; n++) sum += weights[n] * values[(block * from + first + n) * inner + i];
        out[(block * to + place) * inner + i] = Math.round(sum / total);
      }
    }
  }
  return out;
}

export function fitImage(image, [height, width, channels]) {
  const narrowed = resampleAxis(layOnWhite(image, channels), image.width, width, channels);
  return resampleAxis(narrowed, image.height, height, width * channels);
}

export async function decodePicture(file) {
  const bitmap = await createImageBitmap(file, { colorSpaceConversion: "none" }),
    { width, height } = bitmap;
  const context = make("canvas", { width, height }).getContext("2d");
  context.drawImage(bitmap, 0, 0);
  return context.getImageData(0, 0, width, height);
}

// A network of flat layers takes each pixel under its own name.
export function setPixels(row, { name, pixels }, values) {
  if (pixels) pixels.forEach((pixel, place) => row.set(pixel, values[place]));
  else row.set(name, values);
}

export class PictureControl {
  constructor(input, id, changed) {
    const [height, width, channels] = input.shape,
      scale = PAD_SIZE / Math.max(height, width);
    Object.assign(this, { input, changed, isWide: true, title: "Picture", warning: "" });
    this.hint = `Choose, drop or paste a picture${channels === 1 ? ", or draw one" : ""}. It is shown as the network sees it, at ${width} \u00d7 ${height} pixels`;
    this.view = make("canvas", { width, height, role: "img", "aria-label": "The picture as the network sees it" });
    this.pad = make("canvas", { width: Math.ceil(width * scale), height: Math.ceil(height * scale) }).getContext("2d", {
      willReadFrequently: true,
    });
    this.box = make("input", { id, type: "file", accept: "image/*", change: () => this.open(this.box.files[0]) });
    this.inverted = make("input", { type: "checkbox", change: () => this.update() });
    const clear = () => {
      this.reset();
      changed();
    };
    const buttons = [
      this.box,
      make("label", { class: "option" }, this.inverted, "swap light and dark"),
      make("button", { type: "button", click: clear }, "Clear"),
    ];
    this.element = make("div", { class: "picture" }, this.view, make("div", {}, buttons));
    if (channels === 1) this.allowDrawing();
    document.addEventListener("dragover", (event) => event.preventDefault());
    for (const [kind, source] of [
      ["drop", "dataTransfer"],
      ["paste", "clipboardData"],
    ]) {
      document.addEventListener(kind, (event) => {
        if (!event[source].files.length) return;
        event.preventDefault();
        this.open(event[source].files[0]);
      });
    }
    this.reset();
  }

  reset() {
    Object.assign(this, { problem: "Choose a picture.", warning: "", isEmpty: true, isDrawn: false, bytes: null });
    this.box.value = "";
    this.inverted.checked = false;
    for (const context of [this.pad, this.view.getContext("2d")]) {
      context.fillStyle = this.input.isDark && this.input.shape[2] === 1 ? "black" : "white";
      context.fillRect(0, 0, context.canvas.width, context.canvas.height);
    }
  }

  allowDrawing() {
    const { view, pad } = this,
      { width, height } = pad.canvas;
    let last = null;
    const draw = (event) => {
      const point = [(event.offsetX * width) / view.clientWidth, (event.offsetY * height) / view.clientHeight];
      if (!this.isDrawn) this.reset();
      Object.assign(pad, {
        lineWidth: PAD_SIZE / 11,
        lineCap: "round",
        strokeStyle: this.input.isDark ? "white" : "black",
      });
      pad.beginPath();
      pad.moveTo(...(last ?? point));
      pad.lineTo(...(last = point));
      pad.stroke();
      this.isDrawn = true;
      this.take(pad.getImageData(0, 0, width, height));
    };
    view.classList.add("drawable");
    view.addEventListener("pointerdown", (event) => {
      view.setPointerCapture(event.pointerId);
      last = null;
      draw(event);
    });
    view.addEventListener("pointermove", (event) => view.hasPointerCapture(event.pointerId) && draw(event));
  }

  async open(file) {
    if (!file) return;
    const image = await decodePicture(file).catch(() => null);
    this.isDrawn = false;
    if (image) return this.take(image);
    this.reset();
    Object.assign(this, {
      problem: `This browser cannot read ${file.name} as a picture. Try a PNG or JPEG file.`,
      isEmpty: false,
    });
    this.changed();
  }

  take(image) {
    this.bytes = fitImage(image, this.input.shape);
    this.update();
  }

  update() {
    if (!this.bytes) return;
    const {
        black,
        white,
        shape: [height, width, channels],
      } = this.input,
      image = new ImageData(width, height);
    const bytes = this.inverted.checked ? this.bytes.map((byte) => 255 - byte) : this.bytes;
    image.data.forEach(
      (_, at) => (image.data[at] = at % 4 === 3 ? 255 : bytes[(at >> 2) * channels + ((at % 4) % channels)]),
    );
    this.view.getContext("2d").putImageData(image, 0, 0);
    const cell = Float64Array.from(bytes, (byte) => black + (byte * (white - black)) / 255);
    const excess = bytes.toSorted()[bytes.length >> 1] / 255 - this.input.shade,
      warning = `This is much ${excess > 0 ? "lighter" : "darker"} than the examples, so the answer is a guess. Try "swap light and dark".`;
    Object.assign(this, {
      setting: { cell },
      problem: "",
      isEmpty: false,
      warning: Math.abs(excess) > 0.5 ? warning : "",
    });
    this.changed();
  }

  apply({ row }, { cell }) {
    setPixels(row, this.input, cell);
  }

  listTrials() {
    return [];
  }
}

// A signal, or a picture whose channels no file has.
export class SignalControl {
  constructor(input, column, id, changed) {
    const [height, width, channels] = input.shape,
      typed = () => {
        this.readBox();
        changed();
      };
    Object.assign(this, { input, column, isWide: true, title: height > 1 ? "Picture" : "Signal" });
    this.hint = `Paste ${height * width} ${channels > 1 ? `lines of ${channels} numbers` : "numbers"}${height > 1 ? `, for ${height} rows of ${width} pixels` : ", in order"}`;
    this.box = make("textarea", { id, rows: 8, spellcheck: "false", input: typed });
    this.element = make("div", { class: "entry" }, this.box);
    this.reset();
  }

  reset() {
    this.box.value = "";
    this.readBox();
  }

  readBox() {
    const { column, input } = this,
      count = input.shape.reduce((a, b) => a * b);
    const cell = this.box.value.split(column.marks[","] === "," ? /[\s;]+/ : /[\s;,]+/).filter(Boolean);
    Object.assign(this, { setting: { cell }, isEmpty: !cell.length, warning: "" });
    this.problem =
      cell.length === count
        ? ""
        : this.isEmpty
          ? "Paste the numbers."
          : `It needs ${count} numbers, and has ${cell.length}.`;
    try {
      const isOutside = cell
        .map((text) => column.read(column, text))
        .some((value) => value < input.black || value > input.white);
      if (isOutside) this.warning = "Some of these lie outside what it learnt from, so the answer is a guess.";
    } catch (error) {
      this.problem = error.message;
    }
  }

  apply({ row }, { cell }) {
    setPixels(row, this.input, cell);
  }

  listTrials() {
    return [];
  }
}
