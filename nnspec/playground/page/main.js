// The buttons and dropped files; and when the pictures are drawn.

import "./arithmetic.js";
import "./controls.js";
import "./editor.js";
import "./keys.js";
import { drawCurves, drawGradients } from "./curves.js";
import { save, travel } from "./draft.js";
import { drawNetwork } from "./network.js";
import { announce, byId, bytesOf, download, on, post, prose, send, setText, shown, start } from "./page.js";
import { drawPicture } from "./pictures.js";
import { WHEN_CLOSED, upload } from "./transport.js";

const NOTICE_SECONDS = 8;
const BUTTONS = {
  reset: "reset", "step-epoch": "epoch", "step-row": "row", "step-batch": "batch",
  pin: "pin", download: "model", stop: "stop", unset: "unset",
};

for (const [id, command] of Object.entries(BUTTONS)) byId(id).onclick = () => send(command);
byId("play").onclick = () => send(shown.state?.playing ? "pause" : "play");
byId("speed").onchange = ({ target }) => send("speed", { value: +target.value });
byId("save").onclick = save;
for (const way of ["undo", "redo"]) byId(way).onclick = () => travel(way);

on("state busy connection", () => {
  const { state, busy, connection } = shown;
  const closed = connection !== "open";
  let status = state?.status ?? "Compiling…";
  if (busy) status = "This is taking a while.";
  if (closed) status = WHEN_CLOSED.status;
  byId("controls").disabled = closed;
  if (byId("status").textContent !== status.replaceAll("`", "")) byId("status").replaceChildren(...prose(status));
  byId("status").classList.toggle("fault", Boolean(closed || state?.fault));
  byId("stop").hidden = !busy || closed;
  setText(byId("play"), state?.playing ? "Pause" : "Play");
});
on("state", ({ speed }) => (byId("speed").value = speed));

let noticeTimer;
let noticedText; // the spec as it was when the notice came
on("notice", ({ text, fault }) => {
  const notice = Object.assign(byId("notice"), { hidden: false, className: fault ? "fault" : "" });
  notice.replaceChildren(...prose(text));
  const [own, spec] = [notice, byId("spec-panel")].map((each) => each.getBoundingClientRect());
  notice.classList.toggle("raised", spec.top < own.bottom && own.top < spec.bottom);
  noticedText = byId("spec").value;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.hidden = true), 1000 * NOTICE_SECONDS);
});
// What was said of one spec may not be true of the next.
on("text", () => (byId("notice").hidden ||= byId("spec").value !== (noticedText ||= byId("spec").value)));

on("download", ({ name, bytes }) => download(name, bytesOf(bytes)));

/** Opens a dropped spec, and offers it the other files as its data. */
async function take(dropped) {
  const isSpec = ({ name }) => /\.nn$/i.test(name);
  try {
    if (dropped.filter(isSpec).length > 1) throw new Error("Drop one spec at a time.");
    const taken = await Promise.all(dropped.map(upload));
    const spec = taken[dropped.findIndex(isSpec)];
    const data = dropped.flatMap((file, at) => (isSpec(file) ? [] : [[file.name, taken[at].name]]));
    if (spec) send("open", { ...spec, saved: true });
    if (data.length) send("files", { files: Object.fromEntries(data), withSpec: Boolean(spec) });
  } catch ({ message }) {
    announce("notice", { text: message, fault: true });
  }
}

byId("file").onchange = ({ target }) => take([...target.files]).then(() => (target.value = ""));
for (const type of ["dragover", "dragleave", "drop"]) {
  addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop") take([...event.dataTransfer.files]);
  });
}

let isDue = false;
let owesAnswer = false; // the server sends the next frame only when this one is drawn

function redraw() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    if (owesAnswer) post("drawn");
    owesAnswer = false;
    const { scene, frame } = shown;
    if (!frame) return;
    for (const draw of [drawPicture, drawNetwork, drawCurves, drawGradients]) draw(scene, frame);
    setText(byId("epoch"), frame.epoch.toLocaleString("en"));
  });
}

on("frame", () => (owesAnswer = true));
on("frame pins marks arithmetic pointed", redraw);
const resizing = new ResizeObserver(redraw);
for (const each of document.querySelectorAll(".drawing")) resizing.observe(each);
start();
