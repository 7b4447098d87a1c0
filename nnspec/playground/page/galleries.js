// Sets of small pictures of one shape: rows of the data, weights, kernels and feature maps.

import { INK, classColour, field, signed } from "./plot.js";

const FRAME = "#aab2bc";

/** One picture of a gallery, as large as fits the box. A signal is a curve for each channel. */
export function drawImage(plot, { height, width, channels, scale, isSignal, values }, index, [left, top, wide, high]) {
  const { pen } = plot;
  const pixels = values.subarray(index * height * width * channels);
  const share = (at) => (scale === "RdBu" ? (pixels[at] + 1) / 2 : pixels[at]);
  const cell = Math.min(wide / width, high / height);
  const box = isSignal ? [left, top, wide, high] : [left + (wide - cell * width) / 2, top + (high - cell * height) / 2, cell * width, cell * height];
  Object.assign(pen, { fillStyle: "white" }).fillRect(...box);
  if (isSignal) {
    for (let channel = 0; channel < channels; channel++) {
      const path = new Path2D();
      for (let at = 0; at < width; at++) path.lineTo(left + (wide * at) / (width - 1), top + high * (1 - share(at * channels + channel)));
      plot.stroke(path, classColour(channel), 0.07);
    }
  } else {
    const grey = (at) => (scale === "RdBu" ? signed(pixels[at]) : [[0, 0, 0], scale === "Greys" ? pixels[at] : 1 - pixels[at]]);
    const colour = (at) => [[0, 1, 2].map((channel) => 255 * share(3 * at + channel)), 1];
    pen.imageSmoothingEnabled = false;
    pen.drawImage(field(width, height, channels === 3 ? colour : grey), ...box);
    pen.imageSmoothingEnabled = true;
  }
  Object.assign(pen, { strokeStyle: FRAME, lineWidth: 1 }).strokeRect(...box);
}

/** A gallery under its heading, in a band of the plot. `caption` may write beneath each picture. */
export function drawGallery(plot, gallery, heading, [top, height], caption) {
  const [{ rem }, { count, across }] = [plot, gallery];
  const beneath = caption ? rem : 0;
  const pitchOf = (columns) => Math.max(1, Math.min(plot.width / columns, (height - 1.5 * rem) / Math.ceil(count / columns) - beneath));
  const columns = across || Array.from({ length: count }, (_, at) => at + 1).reduce((best, each) => (pitchOf(each) > pitchOf(best) ? each : best));
  const pitch = pitchOf(columns);
  plot.text(heading, plot.width / 2, top + 0.7 * rem, { colour: INK, size: 0.9 });
  for (let at = 0; at < count; at++) {
    const left = (plot.width - columns * pitch) / 2 + (at % columns) * pitch;
    const box = [left + 0.05 * pitch, top + 1.5 * rem + Math.floor(at / columns) * (pitch + beneath), 0.9 * pitch, 0.9 * pitch];
    drawImage(plot, gallery, at, box);
    caption?.(at, box);
  }
}

/** Each layer's gallery in a band of its own, which is taller for more rows of pictures. */
export function drawGalleries(plot, galleries) {
  const shares = galleries.map(({ count, across }) => Math.sqrt(across ? count / across : 1));
  const unit = plot.height / shares.reduce((sum, each) => sum + each);
  let top = 0;
  galleries.forEach((gallery, at) => {
    drawGallery(plot, gallery, gallery.name, [top, unit * shares[at]]);
    top += unit * shares[at];
  });
}
