// How a published page reaches its Python, which is in a Web Worker. This takes the place of the live page's `transport.js`.
// While Python starts, the page is shown what was worked out at publishing, and its commands wait.

import { OutdatedError, downloadAll, settings } from "./downloads.js";
import { chooseOpening, labels, lesson } from "./opening.js";

const BUSY = 2000; // milliseconds of silence, after which the page offers Stop
const FOR_NEXT_WORKER = ["scene", "frame"]; // so that what is in view can still be pinned
const PAUSING = ["pause", "reset", "epoch", "row", "batch", "model"];

/** What the page says while it has no connection, which here lasts only a moment. */
export const WHEN_CLOSED = { status: "Starting Python.", text: "This browser keeps your text.", refusal: "Python has not started yet." };

let listeners;
let downloads, opening;
let worker;
let isStarted = false;
let waiting = []; // commands, until the Web Worker has started
let silence; // a timer
let isBusy = false;
const state = { playing: false, speed: 60, status: "", fault: false }; // as the page is told until then
// What must outlast a Web Worker.
let lastDocument, memory;
const lastMessages = new Map();
const droppedFiles = new Map();
const uploads = new Map(); // that are not yet answered, by their numbers
let uploadCount = 0;

const tell = (kind, content) => listeners.onMessage(JSON.stringify({ kind, content }));
const tellFault = ({ message }) => tell("notice", { text: message, fault: true });

function showProgress(status = state.status, fault = state.fault) {
  Object.assign(state, { status, fault });
  tell("state", { ...state, status: status + (state.playing && !fault ? " Then it will play." : ""), playing: state.playing && !fault });
}

/** Shows the lesson at once, and starts Python. `onState` hears "open", and "lost" for a moment after Stop. */
export async function connect(tab, onMessage, onState) {
  listeners = { onMessage, onState };
  let percent;
  const downloading = Promise.resolve().then(() => downloadAll((share) => {
    if (percent !== (percent = 5 * Math.floor(20 * share)) && !state.fault) showProgress(`Loading Python: ${percent}%.`);
  }));
  downloading.catch(() => {}); // it is awaited below
  opening = await chooseOpening(tellFault);
  lastDocument = { ...lesson, ...labels, ...opening };
  onState("open");
  tell("document", lastDocument);
  if (lastDocument.text === lesson.text) for (const { kind, content } of settings.messages) if (kind !== "document") tell(kind, content);
  showProgress(state.status || "Loading Python: 0%.");
  try {
    worker = createWorker();
    downloads = await downloading;
    startWorker();
  } catch (fault) {
    giveUp(fault);
  }
}

/** There is no connection to make again. */
export function reconnect() {}

/** Sends a text, or keeps it until Python has started. */
export function transmit(text) {
  const command = JSON.parse(text);
  if (command.do === "speed") state.speed = command.value;
  if (command.do === "open" && isBusy) restart("Stopped."); // or the other spec would wait for ever
  if (command.do === "stop") restart("Stopped.");
  else if (isStarted) worker.postMessage({ type: "commands", texts: [text] });
  else {
    waiting.push(text);
    state.playing = command.do === "play" || (state.playing && !PAUSING.includes(command.do));
    if (command.do === "type" || command.do === "open") lastDocument = { ...lastDocument, ...command };
    if (command.do === "open") tell("document", (lastDocument = { ...lastDocument, replacements: lastDocument.replacements + 1 }));
    if (command.do !== "drawn") showProgress();
  }
  return true;
}

/** Hands over a file. Gives the `name` by which a spec can read it, or a spec's `name` and `text`. */
export function upload(file) {
  return new Promise((resolve, reject) => {
    uploads.set(++uploadCount, { file, resolve, reject });
    if (isStarted) worker.postMessage({ type: "drop", number: uploadCount, file });
    else if (state.fault) refuseUploads();
  });
}

function createWorker() {
  // Only a Web Worker made from a blob is bound by the page's Content-Security-Policy.
  const script = `import ${JSON.stringify(new URL("web-worker.js", import.meta.url))};`;
  const made = new Worker(URL.createObjectURL(new Blob([script], { type: "text/javascript" })), { type: "module" });
  made.onmessage = ({ data }) => made === worker && hear(data);
  made.onerror = ({ message }) => made === worker && hear({ type: "failed", cause: message ?? "a script could not be loaded" });
  return made;
}

function startWorker(resumed) {
  if (state.fault) return;
  showProgress("Starting Python.");
  worker.postMessage({ type: "start", folder: new URL(settings.pyodide, location.href).href, ...downloads, labels, opening, resumed });
}

function hear(data) {
  if (data.type === "failed") return isStarted ? recover() : giveUp(new Error(data.cause));
  if (data.type === "started") {
    isStarted = true;
    worker.postMessage({ type: "commands", texts: waiting.splice(0) });
    for (const [number, { file }] of uploads) worker.postMessage({ type: "drop", number, file });
  } else if (data.type === "dropped") {
    const { resolve, reject } = uploads.get(data.number);
    uploads.delete(data.number);
    if (data.path) droppedFiles.set(data.path, data.copy);
    if (data.fault) reject(new Error(data.fault));
    else resolve(data.answer);
  } else if (data.type === "message") {
    if (data.kind === "document") lastDocument = JSON.parse(data.text).content;
    memory = data.memory ?? memory;
    if (data.kind === "scene") lastMessages.delete("frame");
    if (FOR_NEXT_WORKER.includes(data.kind)) lastMessages.set(data.kind, data.text);
    listeners.onMessage(data.text);
  }
  setBusy(false);
  silence = setTimeout(() => setBusy(true), BUSY);
}

function setBusy(busy) {
  clearTimeout(silence);
  if (busy !== isBusy) tell("busy", (isBusy = busy));
}

function refuseUploads() {
  for (const { reject } of uploads.values()) reject(new Error("The file could not be read."));
  uploads.clear();
}

function recover() {
  refuseUploads(); // since one may have been the cause
  restart("Training ended abruptly, perhaps for lack of memory.");
}

/** Ends the Web Worker, whatever it is doing, and starts one that does not compile until it is asked to. */
function restart(cause) {
  if (!isStarted) return;
  worker.terminate();
  [isStarted, state.playing, waiting] = [false, false, [JSON.stringify({ do: "speed", value: state.speed })]];
  setBusy(false);
  worker = createWorker();
  startWorker({ memory, messages: [...lastMessages.values()], files: droppedFiles, cause });
  // As on any new connection, the page sends again the typing that had not been heard.
  listeners.onState("lost");
  listeners.onState("open");
  tell("document", (lastDocument = { ...lastDocument, stroke: 0, returning: true }));
}

function giveUp(fault) {
  worker?.terminate();
  refuseUploads();
  if (fault instanceof OutdatedError && !dispatchEvent(new Event("outdated", { cancelable: true }))) return;
  showProgress(`Python could not start (${fault.message.replaceAll("`", "")}). Reload the page, which keeps your text, or try a newer browser.`, true);
}
