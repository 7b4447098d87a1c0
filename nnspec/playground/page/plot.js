// Drawing on a canvas: axes, markers, lines, colour fields and contours.

import { element, figure, shown } from "./page.js";

export const INK = "#1f2630";
export const SOFT = "#56606b";
export const RULE = "#d5dae0";
export const ALARM = "#b3261e";
export const MARK = "#ffd23e";
const PINNED = [5, 0, 6, 2, 3]; // places in the palette, which comes with the scene
export const POSITIVE = "#3f90da"; // as in the report
export const NEGATIVE = "#bd1f01";

export const classColour = (number) => shown.scene?.palette[number % shown.scene.palette.length] ?? SOFT;
export const pinColour = (pin) => classColour(PINNED[pin.style]);
export const rgb = (colour) => [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
export const rem = () => parseFloat(getComputedStyle(document.documentElement).fontSize);

/** The least and the greatest of the finite values. */
export function extent(...arrays) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of arrays) {
    for (const value of values) if (isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return [low, high];
}

const scratch = element("canvas");
const [ABOVE, BELOW, UNKNOWN] = [rgb(POSITIVE), rgb(NEGATIVE), rgb("#999999")];

/** A small image of white mixed with colours. `tint(at)` gives a colour and its share. */
export function field(width, height, tint) {
  const image = new ImageData(width, height);
  for (let at = 0; at < width * height; at++) {
    let [colour, share] = tint(at);
    if (!colour || isNaN(share)) [colour, share] = [UNKNOWN, 0.6];
    for (let channel = 0; channel < 3; channel++) image.data[4 * at + channel] = 255 - share * (255 - colour[channel]);
    image.data[4 * at + 3] = 255;
  }
  Object.assign(scratch, { width, height }).getContext("2d").putImageData(image, 0, 0);
  return scratch;
}

export const signed = (value) => [value < 0 ? BELOW : ABOVE, Math.abs(value)];

/** A canvas that has been cleared, and sized to its place on the page. */
export class Plot {
  constructor(canvas, width = canvas.clientWidth, height = canvas.clientHeight) {
    Object.assign(this, { width, height, rem: rem() });
    const [across, down] = [width, height].map((each) => Math.max(1, Math.round(each * devicePixelRatio)));
    if (canvas.width !== across || canvas.height !== down) Object.assign(canvas, { width: across, height: down });
    const pen = (this.pen = canvas.getContext("2d"));
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, width, height);
    pen.lineJoin = "round";
  }

  font(size = 0.82, bold = false) {
    return `${bold ? 600 : 400} ${size * this.rem}px system-ui, sans-serif`;
  }

  /** Draws text. If it is wider than `most`, it is cut short before its last `keptEnd` characters. */
  text(text, x, y, { align = "center", colour = SOFT, size = 0.82, bold, backed, turned, most, keptEnd = 0 } = {}) {
    const { pen } = this;
    pen.save();
    pen.translate(x, y);
    if (turned) pen.rotate(-Math.PI / 2);
    Object.assign(pen, { font: this.font(size, bold), textAlign: align, textBaseline: "middle" });
    const [whole, end] = [text, keptEnd ? text.slice(-keptEnd) : ""];
    for (let kept = whole.length - end.length - 1; most && kept > 0 && pen.measureText(text).width > most; kept--) {
      text = `${whole.slice(0, kept)}…${end}`;
    }
    if (backed) {
      const [wide, high] = [pen.measureText(text).width + 0.2 * this.rem, 1.05 * size * this.rem];
      pen.fillStyle = "#ffffffe0";
      pen.fillRect(align === "right" ? 0.1 * this.rem - wide : -wide / 2, -0.55 * high, wide, high);
    }
    pen.fillStyle = colour;
    pen.fillText(text, 0, 0);
    pen.restore();
  }

  /** Lays out and draws two axes, each with `ends` and perhaps `name`, `log`, `categories` or `dates`. */
  axes(across, up, { square, grid } = {}) {
    const { rem, pen } = this;
    pen.font = this.font();
    const upTicks = ticks(up, (this.height - 2.8 * rem) / 1.9 / rem);
    const widest = Math.max(0, ...upTicks.map(([, text]) => pen.measureText(text).width));
    const tickRoom = Math.max(2.4 * rem, up.categories ? Math.min(widest, 0.25 * this.width) : widest);
    let [left, top] = [tickRoom + (up.name ? 1.7 : 0.4) * rem, 0.5 * rem];
    let [width, height] = [this.width - left - 0.9 * rem, this.height - top - (across.name ? 2.3 : 1.3) * rem];
    if (square) {
      const [wide, high] = [Math.min(width, 1.15 * height), Math.min(height, 1.15 * width)];
      [left, top, width, height] = [left + (width - wide) / 2, top + (height - high) / 2, wide, high];
    }
    this.box = [left, top, width, height];
    this.x = (value) => left + width * shareOf(across, value);
    this.y = (value) => top + height * (1 - shareOf(up, value));
    this.valuesAt = (x, y) => [between(across.ends, (x - left) / width), between(up.ends, 1 - (y - top) / height)];
    Object.assign(pen, { strokeStyle: RULE, lineWidth: 1 });
    const categoryRoom = Math.min(4, Math.max(1.2, ...(across.categories ?? []).map((text) => 0.4 * text.length)));
    for (const [value, text] of ticks(across, width / (across.dates ? 7 : across.categories ? categoryRoom : 4.5) / rem)) {
      const most = across.categories && width / Math.min(across.categories.length, width / categoryRoom / rem);
      const latest = most ? Infinity : this.width - pen.measureText(text).width / 2;
      this.text(text, Math.min(this.x(value), latest), top + height + 0.7 * rem, { most, keptEnd: text.length > 6 ? 2 : 0 });
    }
    for (const [value, text] of upTicks) {
      this.text(text, left - 0.3 * rem, this.y(value), { align: "right", most: tickRoom, keptEnd: 2 });
      if (grid) pen.strokeRect(left, Math.round(this.y(value)) + 0.5, width, 0);
    }
    pen.strokeRect(...this.box);
    if (across.name) this.text(across.name, left + width / 2, top + height + 1.7 * rem, { colour: INK, size: 0.9 });
    if (up.name) this.text(up.name, left - tickRoom - 1.1 * rem, top + height / 2, { colour: INK, size: 0.9, turned: true });
    return this;
  }

  /** Draws only within the axes. */
  clipped(draw) {
    const { pen } = this;
    pen.save();
    pen.beginPath();
    pen.rect(...this.box);
    pen.clip();
    draw();
    pen.restore();
  }

  stroke(path, colour, width, dashed) {
    Object.assign(this.pen, { strokeStyle: colour, lineWidth: width * this.rem });
    this.pen.setLineDash(dashed ? [0.35 * this.rem, 0.25 * this.rem] : []);
    this.pen.stroke(path);
    this.pen.setLineDash([]);
  }

  /** Joins the finite points, and gives the last one's place. */
  line(xs, ys, colour, width, dashed) {
    const path = new Path2D();
    const near = (place) => Math.max(-1e5, Math.min(1e5, place)); // canvases fail far outside
    let last;
    xs.forEach((x, at) => {
      const place = [near(this.x(x)), near(this.y(ys[at]))];
      if (!isNaN(place[0] + place[1])) path.lineTo(...(last = place));
    });
    this.stroke(path, colour, width, dashed);
    return last;
  }

  /** Fills the axes with a square image whose first row is the lowest. */
  image(image) {
    const [left, top, width, height] = this.box;
    const [cellWidth, cellHeight] = [width / (image.width - 1), height / (image.height - 1)];
    this.pen.save();
    this.pen.scale(1, -1);
    this.pen.drawImage(image, left - cellWidth / 2, -top - height - cellHeight / 2, width + cellWidth, height + cellHeight);
    this.pen.restore();
  }

  /** The path along which a square grid of values over these axes crosses zero. */
  contour(values, count, axes, path = new Path2D()) {
    const [xs, ys] = [this.x, this.y].map((place, n) => Array.from({ length: count }, (_, at) => place(between(axes[n].ends, at / (count - 1)))));
    for (let row = 0; row < count - 1; row++) {
      for (let column = 0; column < count - 1; column++) {
        const at = row * count + column;
        const isAbove = values[at] > 0;
        if (isAbove === values[at + 1] > 0 && isAbove === values[at + count] > 0 && isAbove === values[at + count + 1] > 0) continue;
        const corners = [[0, 0], [1, 0], [1, 1], [0, 1]].map(([x, y]) => [xs[column + x], ys[row + y], values[at + x + y * count]]);
        let crossings = 0;
        corners.forEach(([x, y, value], side) => {
          const [nextX, nextY, next] = corners[(side + 1) % 4];
          const share = value / (value - next);
          if (value > 0 !== next > 0) path[crossings++ % 2 ? "lineTo" : "moveTo"](x + share * (nextX - x), y + share * (nextY - y));
        });
      }
    }
    return path;
  }

  /** A class's shape. A hollow one is a row that was held out. */
  marker(x, y, radius, number, colour, isHollow) {
    const { pen } = this;
    const [sides, turn, scale] = [[0], [3, -90, 1.35], [4, 45, 1.25], [4, 0, 1.3], [3, 90, 1.35], [5, -90, 1.15]][number % 6] ?? [0];
    pen.beginPath();
    if (!sides) pen.arc(x, y, radius, 0, 2 * Math.PI);
    for (let corner = 0; corner < sides; corner++) {
      const angle = 2 * Math.PI * (turn / 360 + corner / sides);
      pen.lineTo(x + scale * radius * Math.cos(angle), y + scale * radius * Math.sin(angle));
    }
    pen.closePath();
    const look = isHollow ? ["white", colour, 0.45 * radius] : [colour, "white", 0.25 * radius];
    [pen.fillStyle, pen.strokeStyle, pen.lineWidth] = look;
    pen.fill();
    pen.stroke();
  }

  /** If a place is outside the axes, draws an arrowhead towards it at their edge, and gives that spot. */
  pointOutside([x, y], colour) {
    const { pen, rem, box: [left, top, width, height] } = this;
    if (x >= left && x <= left + width && y >= top && y <= top + height) return null;
    const within = (place, start, length) => Math.max(start + 0.8 * rem, Math.min(start + length - 0.8 * rem, place));
    const spot = [within(x, left, width), within(y, top, height)];
    pen.save();
    pen.translate(...spot);
    pen.rotate(Math.atan2(y - spot[1], x - spot[0]) + Math.PI / 2);
    this.marker(0, 0, 0.5 * rem, 1, colour);
    pen.restore();
    return spot;
  }

  ring(x, y, radius, colour = INK) {
    const path = new Path2D();
    path.arc(x, y, radius * this.rem, 0, 2 * Math.PI);
    this.stroke(path, colour === INK ? "white" : INK, 0.36);
    this.stroke(path, colour, 0.2);
  }
}

export const between = ([low, high], share) => low + share * (high - low);

function shareOf({ ends: [low, high], log }, value) {
  return log ? Math.log(value / low) / Math.log(high / low) : (value - low) / (high - low);
}

/** About `most` values along an axis, each with its text. */
function ticks({ ends: [low, high], log, categories, dates, whole }, most) {
  most = Math.max(2, most);
  if (categories) return categories.map((text, at) => [at, text]).filter(([at]) => at % Math.ceil(categories.length / most) === 0);
  if (log && high / low > 20) {
    const powers = ticks({ ends: [Math.log10(low), Math.log10(high)], whole: true }, most + 1);
    return powers.map(([power]) => [10 ** power, figure(10 ** power, 1)]);
  }
  const rough = (high - low) / most;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(whole || dates ? 1 : 0, power * [1, 2, 5, 10].find((each) => each * power >= rough));
  const found = [];
  for (let count = Math.ceil(low / step - 1e-9); count * step <= high + 1e-9 * step && found.length < 50; count++) {
    const value = count * step;
    found.push([value, dates ? new Date(value * 864e5).toJSON()?.slice(0, 10) ?? "" : figure(value, 8)]);
  }
  return found;
}
