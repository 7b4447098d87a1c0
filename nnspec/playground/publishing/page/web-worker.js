// The Web Worker of a published page. It runs `web_worker.py`, and gives it turns between the page's messages.

import { startPython } from "./python.js";

const IMPORTS = `
import gc
from nnspec.support.startup import cached_dataclass_code

def open_tab(start, post):
    with cached_dataclass_code():
        from nnspec.playground.web_worker import PublishedTab

        tab = PublishedTab(start, post)
    gc.freeze()
    gc.enable()
    return tab

open_tab
`;

const alarm = new MessageChannel(); // unlike a timer, it has no least delay
let pyodide, tab;
let commands = [];
let timer;
let isDue = false;

const bytesOf = async (body) => new Uint8Array(await new Response(body).arrayBuffer());

/** Gives an archive's bytes. Some hosts have the browser decompress it as it arrives. */
async function decompressed(blob) {
  const [first, second] = await bytesOf(blob.slice(0, 2));
  return bytesOf(first === 0x1f && second === 0x8b ? blob.stream().pipeThrough(new DecompressionStream("gzip")) : blob);
}

function post(kind, text, memory) {
  postMessage({ type: "message", kind, text, memory: memory?.toJs() });
}

async function start({ folder, wasm, python, caches, lesson, labels, opening, resumed }) {
  // The page has downloaded all that Pyodide would ask for, and keeps it for the next Web Worker.
  self.fetch = async () => new Response();
  WebAssembly.instantiateStreaming = async (_, imports) => ({ module: wasm, instance: await WebAssembly.instantiate(wasm, imports).catch(fail) });
  const modules = ["pyodide.js", "pyodide.asm.js"].map((name) => import(folder + name));
  const [{ loadPyodide }, { default: createPyodideModule }, zip, ...tars] = await Promise.all([...modules, bytesOf(lesson), ...[python, caches].map(decompressed)]);
  pyodide = await startPython(loadPyodide, { indexURL: folder, createPyodideModule }, tars, zip);
  const opened = pyodide.runPython(IMPORTS)(JSON.stringify({ labels, opening }), post);
  if (resumed) {
    for (const [path, blob] of resumed.files) pyodide.FS.writeFile(path, await bytesOf(blob));
    opened.resume(resumed.memory, resumed.messages, resumed.cause);
  } else opened.connect();
  tab = opened;
  postMessage({ type: "started" });
}

function takeTurn() {
  isDue = false;
  const seconds = tab.take_turn(`[${commands.splice(0)}]`);
  postMessage({ type: "alive" });
  if (seconds > 0.001) timer = setTimeout(askForTurn, 1000 * seconds);
  else askForTurn();
}

/** The turn comes after any messages that are waiting, so a burst of changes is compiled once. */
function askForTurn() {
  clearTimeout(timer);
  if (!isDue) alarm.port2.postMessage(null);
  isDue = true;
}

async function drop(file) {
  const { path, fault } = JSON.parse(tab.check_drop(file.name, file.size));
  if (fault) return { fault };
  const bytes = await bytesOf(file).catch(() => null);
  if (!bytes) return { fault: "That could not be read. Is it a folder?" };
  const copy = new Blob([bytes]); // the file itself may change or go
  pyodide.FS.writeFile(path, bytes, { canOwn: true });
  return { ...JSON.parse(tab.accept_drop(path)), copy };
}

function fail(fault) {
  console.error(fault);
  postMessage({ type: "failed", cause: String(fault?.message ?? fault).trim().split("\n").at(-1) });
}

async function receive(data) {
  if (data.type === "start") await start(data);
  else if (data.type === "commands") {
    commands = commands.concat(data.texts);
    askForTurn();
  } else postMessage({ type: "dropped", number: data.number, ...(await drop(data.file)) });
}

self.onmessage = ({ data }) => receive(data).catch(fail);
alarm.port1.onmessage = () => {
  try {
    takeTurn();
  } catch (fault) {
    fail(fault);
  }
};
