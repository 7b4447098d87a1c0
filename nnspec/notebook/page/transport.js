// How the page reaches a notebook's kernel: by messages to `view.js`, which holds the page in a frame.
// This takes the place of the module of the same name in `playground/page/`.

const CHUNK = 2 ** 22; // bytes of a dropped file in one message, of which Jupyter's server takes 10 MiB

/** What the page says while it has no connection: as its status, of its text, and to a command. */
export const WHEN_CLOSED = {
  status: "The kernel has ended.",
  text: "Your text lasts only until the cell is run again or the notebook is closed.",
  refusal: "That needs the kernel, so run the cell again.",
};

let isOpen = false;
let listeners;
let uploads = 0;
const awaited = new Map(); // by an upload's number, the function that takes the answer to its last chunk

const tell = (message) => parent.postMessage(message, "*");

addEventListener("message", ({ source, data }) => {
  if (source !== parent) return;
  if (data.kind === "texts") data.texts.forEach((text) => listeners.onMessage(text));
  else if (data.kind === "uploaded") awaited.get(data.upload)?.(data);
  else if (data.kind === "state") {
    isOpen = data.state === "open";
    if (!isOpen) for (const answer of awaited.values()) answer({ fault: "That could not be sent, since the kernel has ended." });
    listeners.onState(data.state);
  }
});

/** Connects to the kernel. `onState` hears "open", "lost" or "failed". */
export function connect(tab, onMessage, onState) {
  listeners = { onMessage, onState };
  tell({ do: "open" });
}

/** A kernel that has ended never comes back, so this only says so. */
export function reconnect() {
  if (!isOpen) listeners.onState("failed");
}

/** Sends a text, and says whether there was a connection for it. */
export function transmit(text) {
  if (isOpen) tell({ do: "command", text });
  return isOpen;
}

/** Hands over a file. Gives the `name` by which a spec can read it, or a spec's `name` and `text`. */
export async function upload(file) {
  const details = { do: "upload", upload: ++uploads, name: file.name, size: file.size };
  try {
    for (let start = 0; ; start += CHUNK) {
      const chunk = await file.slice(start, start + CHUNK).arrayBuffer().catch(() => null);
      if (!chunk || !isOpen) throw new Error("That could not be sent. Is it a folder, or has the kernel ended?");
      const { fault, answer } = await new Promise((resolve) => {
        awaited.set(details.upload, resolve);
        tell({ ...details, chunk });
      });
      if (fault) throw new Error(fault);
      if (answer) return answer;
    }
  } finally {
    awaited.delete(details.upload);
  }
}
