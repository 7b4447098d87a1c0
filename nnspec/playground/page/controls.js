// The controls. Each asks for the spec to be rewritten, and shows what the spec then says.

import { isBeingTyped } from "./keys.js";
import { byId, element, on, option, send, setText, shown } from "./page.js";

const BATCHES = [1, 2, 5, 10, 20, 32, 64, 128, "full"];
const DECAYS = [0, 0.00001, 0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1];
const OWN_POINTS = "points";
const OPEN_FILE = "/";
const SETTLING = 500; // milliseconds for which a moved control is not set back by a late answer

const movedAt = new WeakMap();
let values;
let timer;

function move(control, name, value, layer) {
  send("control", { name, value, layer });
  settle(control);
}

/** Lets a moved control be for a moment. It then shows the spec again, in case it was refused. */
function settle(control) {
  movedAt.set(control, performance.now());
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
  const reasons = explainIdleControls();
  for (const control of byId("controls").querySelectorAll(":is(select, input, button):not(#data, #file)")) {
    const reason = values.locked ? "Each candidate has its own, so type in the spec" : reasons[control.id.replace("-slider", "")] || "";
    control.disabled = Boolean(reason);
    control.title = reason || (control.matches("button") ? control.ariaLabel : "");
  }
  for (const name of ["rate", "momentum"]) setText(byId(`${name}-reason`), byId(name).title);
  const isListed = [...menus.generated, ...menus.examples].includes(values.data);
  if (!isListed) byId("data").options[0].text = values.data;
  set(byId("data"), isListed ? values.data : "");
  byId("unset").hidden = !values.unset;
}

/** Says why each control that cannot be used cannot, by the control's id. */
function explainIdleControls() {
  const { optimiser, layers, onlyFullBatch } = values;
  const lacking = (name) => values[name] === null && (optimiser ? `Not a setting of ${optimiser}` : "There is no optimiser");
  const shallow = !layers.length && "There is no hidden layer";
  const batch = onlyFullBatch && values.batch === "full" && `${optimiser} takes the full batch`;
  return { rate: lacking("rate"), momentum: lacking("momentum"), activation: shallow, fewer: shallow, batch };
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
  if (target.value === OPEN_FILE) byId("file").click();
  else send("data", { name: target.value });
  settle(target);
};

on("check", ({ controls, menus }) => {
  const group = (label, ...options) => element("optgroup", { label }, ...options);
  if (!byId("data").length) {
    byId("data").append(
      Object.assign(option(""), { hidden: true, disabled: true }),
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
