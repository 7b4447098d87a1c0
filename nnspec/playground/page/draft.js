// The spec's text, of which the browser keeps its own copy, so that it outlasts any connection.

import { replaceText } from "./editor.js";
import { listNewLines, offerLeftovers } from "./leftovers.js";
import { announce, byId, download, element, on, post, send, shown } from "./page.js";
import { forgetSpec, markOpen, setSpecAside, storeSpec, storedSpecs } from "./storage.js";
import { WHEN_CLOSED, reconnect } from "./transport.js";

const PAUSE = 1000; // milliseconds between keys, after which Undo takes them back apart

const area = byId("spec");
const nameBox = byId("name");
let stroke = 0; // counts this connection's changes to the text
let heardStroke = 0; // the last of them that the server is known to have
let typing; // a timer, while the server has yet to be sent a change
let held; // the document, as the server last described it
let isGreeted = false; // this connection has brought a document
let wantsSave = false; // Save is not yet answered
let savedText = ""; // the last text in view that had no unsaved change
let downloaded; // the text that was last downloaded
const offline = { undo: [], redo: [], typedAt: 0 }; // the texts typed without a connection

const isSaved = () => held.saved && area.value === held.text;

function changed() {
  stroke++;
  // A browser may insert many lines as an event for each, so only the last of a burst is answered.
  clearTimeout(typing);
  typing = setTimeout(flush);
}

/** Sends any typing at once, so that it comes before the next command. */
export function flush() {
  if (!typing) return;
  clearTimeout(typing);
  typing = null;
  if (isGreeted) post("type", { text: area.value, stroke });
  remember();
  announce("text");
}

function remember() {
  const spec = { text: area.value, name: held.name, site: held.site, command: held.command, time: Date.now(), isHeard: stroke === heardStroke };
  if (isSaved()) {
    savedText = area.value;
    forgetSpec(held.identity);
  } else storeSpec(held.identity, { ...spec, newLines: listNewLines(area.value, savedText) });
  byId("save").classList.toggle("needed", !isSaved());
  for (const way of ["undo", "redo"]) byId(way).disabled = isGreeted ? !held[way] : !offline[way].length;
}

on("document", (content) => {
  if (!isGreeted) greet(content);
  else if (content.stroke === stroke) show(content);
});

/** Settles whose text stands on a new connection: the browser's, wherever the server lacks it. */
function greet(content) {
  const stored = storedSpecs().get(content.identity);
  const [earlier, isAhead] = [held, stroke !== heardStroke];
  [isGreeted, stroke, heardStroke, offline.undo, offline.redo] = [true, 0, 0, [], []];
  area.readOnly = false;
  if (!earlier) {
    show(content);
    if (stored && !stored.isHeard) retype(stored.text);
  } else if (!content.returning && content.text !== area.value) {
    // Another tab has taken over this one's work, and what is here now belongs to a third.
    post("open", { text: area.value, name: earlier.name, saved: isSaved(), stroke: ++stroke });
  } else if (isAhead) retype(area.value);
  else show(content);
  if (wantsSave) save();
}

function retype(text) {
  replaceText(text);
  changed();
  flush();
}

function show(content) {
  const earlier = area.value;
  if (content.identity !== held?.identity) markOpen(content.identity);
  else if (content.replacements !== held.replacements) setSpecAside(held.identity);
  [held, heardStroke] = [content, stroke];
  replaceText(content.text);
  if (nameBox.defaultValue !== content.name) nameBox.value = nameBox.defaultValue = content.name;
  document.title = `${content.name} · nnspec play`;
  remember();
  offerLeftovers(held);
  announce("text", { colours: content.colours, earlier });
}

export function save() {
  if (!held) return;
  flush();
  if (held.savesByDownload) return void post("downloaded", downloadSpec());
  wantsSave = true; // until there is an answer, or no connection can be made
  if (isGreeted) post("save", { name: nameBox.value });
  else reconnect();
}

function downloadSpec() {
  const name = (nameBox.value.trim() || held.name).replace(/(\.nn)?$/i, ".nn");
  download(name, (downloaded = area.value));
  announce("downloaded");
  return { text: downloaded, name };
}

/** Undoes or redoes. The browser's own history would splice in what a control has since replaced. */
export function travel(way) {
  flush();
  if (isGreeted) return void send(way);
  if (!offline[way].length) return;
  offline[way === "undo" ? "redo" : "undo"].push(area.value);
  offline.typedAt = 0;
  retype(offline[way].pop());
}

area.oninput = changed;
area.onbeforeinput = ({ timeStamp, inputType }) => {
  if (isGreeted || inputType.startsWith("history")) return;
  if (!offline.typedAt || timeStamp - offline.typedAt > PAUSE) offline.undo.push(area.value);
  [offline.redo, offline.typedAt] = [[], timeStamp];
};
byId("offline").prepend(element("p", {}, WHEN_CLOSED.text));
byId("download-spec").onclick = downloadSpec;

on("sending", flush);
on("notice", () => (wantsSave &&= !isGreeted));
on("connection", (state) => {
  byId("offline").hidden = state === "open" || !held;
  if (state === "open") return;
  isGreeted = false;
  if (held) remember();
  if (state !== "failed" || !wantsSave) return;
  wantsSave = false;
  downloadSpec();
  announce("notice", { text: "There is no connection, so the spec was downloaded instead.", fault: true });
});

// Where there are no locks, another tab may be offered this one's spec, and discard it.
addEventListener("storage", () => held && !storedSpecs().has(held.identity) && !isSaved() && remember());
addEventListener("pagehide", flush);
addEventListener("beforeunload", (event) => {
  if (held && shown.connection !== "open" && !isSaved() && area.value !== downloaded) event.preventDefault();
});
