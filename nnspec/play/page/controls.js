// The controls. Each asks for the spec to be rewritten, and shows what the spec then says.

import { isBeingTyped } from "./keys.js";
import { byId, element, on, option, send, shown } from "./page.js";

const BATCHES = [1, 2, 5, 10, 20, 32, 64, 128, "full"];
const DECAYS = [0, 0.00001, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1];
const OWN_POINTS = "points";
const OPEN_FILE = "/";
const SETTLING = 500; // milliseconds for which a moved control is not set back by a late answer

const movedAt = new WeakMap();
let values;
let timer;

function move(control, name, value, layer) {
  movedAt.set(control, performance.now());
  send("control", { name, value, layer });
  clearTimeout(timer);
  timer = setTimeout(show, SETTLING + 50);
}

function set(control, value) {
  const isInUse = isBeingTyped(control) || performance.now() - (movedAt.get(control) ?? -Infinity) < SETTLING;
  if (!isInUse) control.value = value;
}

/** A number is sent when it is whole: on Enter, on leaving the field, or by its arrows. */
function numberField(field, name, layer) {
  field.onchange = () => field.reportValidity() && move(field, name, field.valueAsNumber, layer);
  field.onblur = () => field.validity.valid || show();
  return field;
}

/** Offers the choices, and the present value too if it is not among them. */
function menu(select, choices, value) {
  const every = choices.includes(value) ? choices : [value, ...choices];
  if (select.dataset.choices !== every.join()) select.replaceChildren(...every.map((each) => Object.assign(option(each, each === "" ? "–" : each), { hidden: each === "" })));
  select.dataset.choices = every.join();
  set(select, value);
}

function show() {
  if (!values) return;
  const { menus } = shown.check;
  menu(byId("activation"), menus.activation, values.activation);
  menu(byId("optimiser"), menus.optimiser, values.optimiser);
  menu(byId("batch"), BATCHES, values.batch ?? "");
  menu(byId("decay"), DECAYS, values.decay);
  for (const name of ["rate", "momentum"]) set(byId(name), values[name] ?? "");
  set(byId("rate-slider"), Math.log10(values.rate ?? 1e-9));
  set(byId("momentum-slider"), values.momentum ?? 0);
  const units = byId("units");
  while (units.children.length > values.layers.length) units.lastChild.remove();
  values.layers.forEach((size, layer) => set(units.children[layer] ?? units.appendChild(unitsField(layer)), size));
  const idle = {
    rate: values.rate === null, momentum: values.momentum === null,
    activation: !values.layers.length, fewer: !values.layers.length,
  };
  for (const control of byId("controls").querySelectorAll(":is(select, input, button):not(#data, #file)")) {
    control.disabled = values.locked || Boolean(idle[control.id.replace("-slider", "")]);
  }
  byId("data").value = values.data;
  byId("unset").hidden = !values.unset;
}

function unitsField(layer) {
  const field = element("input", { type: "number", min: 1, required: true, ariaLabel: `Units in layer ${layer + 1}` });
  return numberField(field, "units", layer);
}

for (const name of ["activation", "optimiser", "batch", "decay"]) {
  byId(name).onchange = ({ target }) => move(target, name, isNaN(target.value) ? target.value : +target.value);
}
for (const name of ["rate", "momentum"]) {
  numberField(byId(name), name);
  byId(`${name}-slider`).oninput = ({ target }) => {
    const value = name === "rate" ? +(10 ** target.value).toPrecision(2) : +target.value;
    byId(name).value = value;
    move(target, name, value);
  };
}
byId("more").onclick = () => send("control", { name: "layers", value: 1 });
byId("fewer").onclick = () => send("control", { name: "layers", value: -1 });

byId("data").onchange = ({ target }) => {
  if (target.value !== OPEN_FILE) return send("data", { name: target.value });
  byId("file").click();
  show();
};

on("check", ({ controls, menus }) => {
  const group = (label, ...options) => element("optgroup", { label }, ...options);
  if (!byId("data").length) {
    byId("data").append(
      Object.assign(option("", "as in the spec"), { hidden: true }),
      group("Generated", ...menus.generated.map((each) => option(each))),
      group("Your own", option(OWN_POINTS, "click new points"), option(OPEN_FILE, "open a file…")),
      group("Examples", ...menus.examples.map((each) => option(each))),
    );
  }
  values = controls ?? values;
  show();
});

// Which of the spec's networks is in view, and which of its targets.
on("scene", ({ following }) => {
  for (const [name, { options, index }] of Object.entries(following)) {
    const onchange = ({ target }) => send("follow", { name, index: +target.value });
    const select = byId(`follow-${name}`) ?? byId("following").appendChild(element("select", { id: `follow-${name}`, ariaLabel: `The ${name} in view`, onchange }));
    select.replaceChildren(...options.map(([value, text]) => option(value, text)));
    Object.assign(select, { value: index, hidden: options.length < 2 });
  }
});
