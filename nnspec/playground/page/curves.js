// The learning curves with the pinned runs, and the gradient's size in each layer.

import { byId, element, figure, on, send, setText, shown } from "./page.js";
import { ALARM, INK, Plot, SOFT, classColour, extent, pinColour } from "./plot.js";

const DECADES = 8; // that the curves' axis spans at most

let gradientEnds;

on("scene", () => (gradientEnds = [1e-3, 1]));

on("scene pins", () => {
  const { scene, pins } = shown;
  const names = scene && pins.length ? runNames([...pins, scene]) : [];
  const items = names.map((name, index) => {
    const [pin, line] = [pins[index], element("i")];
    line.style.color = pin ? pinColour(pin) : INK;
    if (!pin) return element("li", {}, line, element("b", {}, "now "), name);
    const unpin = element("button", { ariaLabel: `Unpin ${name}`, title: "Unpin", onclick: () => send("unpin", { index }) }, "×");
    return element("li", {}, line, element("b", {}, `${pin.style + 1} `), name, unpin);
  });
  byId("pins").replaceChildren(...items);
});

/** Each run's optimiser, and those of its settings that some other run has otherwise or that changed. */
function runNames(runs) {
  const every = runs.map(({ settings }) => settings.labels);
  // An argument that another run lacks is no difference, since its plugin's name already is.
  const differs = (key) => new Set(every.map((labels) => labels[key]).filter((text) => text || !key.startsWith("argument"))).size > 1;
  const tells = ([key, text]) => text && (key === "optimiser" || key === "argument rate" || text.includes("→") || differs(key));
  const names = every.map((labels) => Object.entries(labels).filter(tells).map(([, text]) => text).join(", "));
  return names.map((name, at) => {
    const specs = [...new Set(runs.filter((_, other) => names[other] === name).map(({ settings }) => settings.checksum))];
    return specs.length > 1 ? `${name}, version ${1 + specs.indexOf(runs[at].settings.checksum)} of the spec` : name;
  });
}

export function drawCurves(scene, frame) {
  const canvas = byId("curves");
  if (!canvas.clientWidth) return;
  const { pins } = shown;
  const runs = [...pins.map((pin) => pin.frame.curves), frame.curves];
  const held = pins.length ? INK : classColour(1);
  showKey(scene, frame.curves, held);
  let [low, high] = extent(...runs.flatMap(({ losses }) => Object.values(losses)));
  if (low > high) [low, high] = [0.1, 1];
  const log = low >= 0 && high > 0;
  const margin = 0.05 * (high - low) || 1;
  const start = Math.min(high, ...runs.map(({ losses }) => losses.train?.[0] || high));
  const ends = log ? [Math.max(low, start / 10 ** DECADES) / 1.3, high * 1.3] : [low - margin, high + margin];
  const last = Math.max(10, ...runs.map(({ epochs }) => epochs.at(-1)));
  const plot = new Plot(canvas).axes({ ends: [0, 1.03 * last], whole: true }, { ends, log }, { grid: true });
  const [left, top, , height] = plot.box;
  const labels = []; // drawn last, over the curves
  const upright = (epoch, text, y) => {
    plot.line([epoch, epoch], ends, SOFT, 0.07, true);
    const reach = 0.25 * plot.rem + plot.pen.measureText(text).width / 2;
    if (text) labels.push([text, plot.x(epoch) + (plot.x(epoch) - 2 * reach > left ? -reach : reach), y]);
  };
  const changes = frame.changes.filter((epoch, at) => !(frame.changes[at + 1] - epoch < last / 40)); // a slider makes many
  changes.forEach((epoch, at) => upright(epoch, at === 0 ? "changed" : "", top + height - 0.6 * plot.rem));
  if (frame.kept !== null && frame.kept !== frame.epoch) upright(frame.kept, "kept", top + 0.6 * plot.rem);
  runs.forEach(({ epochs, losses, diverged }, index) => {
    const pin = pins[index];
    let end;
    plot.clipped(() => {
      if (losses.validation) plot.line(epochs, losses.validation, pin ? pinColour(pin) : held, 0.12, true);
      if (losses.train) end = plot.line(epochs, losses.train, pin ? pinColour(pin) : INK, 0.15);
    });
    if (!end) return;
    const [x, y] = [end[0], Math.min(end[1], top + height)];
    if (diverged) plot.text("✕", plot.x(epochs.at(-1)), top + 0.5 * plot.rem, { colour: ALARM, size: 1.3, bold: true, backed: true });
    if (pin) plot.text(`${pin.style + 1}`, x, y, { colour: INK, bold: true, backed: true });
    else plot.marker(x, y, 0.25 * plot.rem, 0, INK);
  });
  for (const label of labels) plot.text(...label, { backed: true });
}

function showKey(scene, { losses, measure }, held) {
  const key = byId("curves-key");
  const recipe = [Boolean(losses.validation), held].join();
  setText(byId("curves-title"), measure === "loss" ? "Loss by epoch" : "Loss per row");
  byId("curves").ariaLabel = `The ${scene.loss} ${measure} at each epoch`;
  if (key.dataset.recipe === recipe) return;
  const [solid, dashed] = [element("i"), element("i", { className: "dashed" })];
  [key.dataset.recipe, solid.style.color, dashed.style.color] = [recipe, INK, held];
  key.replaceChildren(solid, "train", ...(losses.validation ? [" ", dashed, "validation"] : []));
}

export function drawGradients(_, { gradients: { layers, sizes } }) {
  const canvas = byId("gradients");
  if (!canvas.clientWidth) return;
  // The axis only grows during a run, so that a bar's fall can be seen.
  const [low, high] = extent(sizes.filter((each) => each > 0));
  gradientEnds = [Math.min(gradientEnds[0], Math.max(1e-16, 10 ** Math.floor(Math.log10(low / 2)))), Math.max(gradientEnds[1], high)];
  const categories = layers.map((name, at) => (name === "output" ? (layers.length > 4 ? "o" : "out") : `${at + 1}`));
  const plot = new Plot(canvas).axes({ ends: [-0.6, layers.length - 0.4], categories }, { ends: gradientEnds, log: true }, { grid: true });
  plot.clipped(() => {
    sizes.forEach((size, at) => {
      const top = plot.y(isFinite(size) ? Math.max(size, gradientEnds[0]) : gradientEnds[1]);
      plot.pen.fillStyle = isFinite(size) ? SOFT : ALARM;
      plot.pen.fillRect(plot.x(at - 0.36), top, plot.x(0.72) - plot.x(0), plot.height);
    });
  });
  canvas.ariaLabel = `The gradient's root mean square: ${layers.map((name, at) => `${name} ${figure(sizes[at], 2)}`).join(", ")}`;
}
