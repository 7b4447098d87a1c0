// Offers of the unsaved specs that the browser has kept, and that no open tab or running command has.

import { byId, element, send } from "./page.js";
import { forgetSpec, storedSpecs, whichAreOpen } from "./storage.js";

const MOST_NEW_LINES = 20;

const list = byId("leftovers");
let inView; // the document

/** Lists what an earlier `nnspec play` at this address, or any visit to this site, left unsaved. */
export async function offerLeftovers(document = inView) {
  inView = document;
  if (!inView) return;
  const open = await whichAreOpen(refresh);
  const offers = new Map(); // by their texts, the latest first
  for (const [identity, spec] of [...storedSpecs()].sort(([, one], [, other]) => other.time - one.time)) {
    if (spec.site !== inView.site || identity === inView.identity || open.has(identity)) continue;
    if (spec.text === byId("spec").value) forgetSpec(identity);
    else if (!spec.command || spec.command !== inView.command) {
      if (!offers.has(spec.text)) offers.set(spec.text, { ...spec, identities: [] });
      offers.get(spec.text).identities.push(identity);
    }
  }
  const texts = [byId("spec").value, ...offers.keys()];
  const items = [...offers.values()].map((offer) => ({ ...offer, line: findTellingLine(offer, texts) }));
  // A button that is made again loses its focus, and any click that is under way.
  const recipe = JSON.stringify(items);
  if (recipe !== list.dataset.recipe) list.replaceChildren(...items.map(offerItem));
  list.dataset.recipe = recipe;
}

const refresh = () => offerLeftovers();
addEventListener("storage", refresh);

const linesOf = (text) => new Set(text.split("\n").map((line) => line.trim()).filter(Boolean));

/** Gives some of the lines that a text has gained since an earlier one, the last first. */
export function listNewLines(text, earlier) {
  const known = linesOf(earlier);
  return [...linesOf(text)].filter((line) => !known.has(line)).reverse().slice(0, MOST_NEW_LINES);
}

/** Gives the line that the fewest of the texts have, and a new one among equals. The first text is in view, and counts most. */
function findTellingLine({ text, newLines = [] }, texts) {
  const every = texts.map(linesOf);
  const commonness = (line) => every.reduce((sum, lines, at) => sum + lines.has(line) * (at ? 1 : every.length), 0);
  return [...newLines, ...linesOf(text)].reduce((best, line) => (!best || commonness(line) < commonness(best) ? line : best), "");
}

function offerItem({ text, name, time, line, identities }) {
  const when = new Date(time).toLocaleString(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
  const discard = () => {
    identities.forEach(forgetSpec);
    refresh();
  };
  const open = () => send("open", { text, name, saved: false }); // its offer goes once it is in view
  const heading = element("p", {}, element("b", {}, name), `, unsaved, ${when}`);
  const about = element("div", { title: text.slice(0, 1000) }, heading, element("code", {}, line));
  return element("li", {}, about, element("button", { onclick: open }, "Open it"), element("button", { onclick: discard }, "Discard it"));
}
