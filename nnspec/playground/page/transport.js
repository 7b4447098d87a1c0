// How the page reaches `nnspec play`: a WebSocket for messages, and a request for each dropped file.
// No other module knows of either.

const RETRY = 1000; // milliseconds between tries to connect

/** What the page says while it has no connection: as its status, of its text, and to a command. */
export const WHEN_CLOSED = {
  status: "There is no connection to `nnspec play`. Trying again…",
  text: "This browser keeps your text until the connection is back.",
  refusal: "That needs the connection to `nnspec play`.",
};

let socket;
let listeners;
let retrying; // a timer, while there is no socket

/** Connects, and again whenever the connection ends. `onState` hears "open", "lost" or "failed". */
export function connect(tab, onMessage, onState) {
  listeners = { tab, onMessage, onState };
  reconnect();
}

/** Tries to connect now, unless there is a connection or a try is under way. */
export function reconnect() {
  if (socket) return;
  clearTimeout(retrying);
  const { tab, onMessage, onState } = listeners;
  let end = "failed";
  socket = new WebSocket(new URL(`live?tab=${tab}`, location.href).href.replace(/^http/, "ws"));
  socket.onmessage = ({ data }) => onMessage(data);
  socket.onopen = () => {
    end = "lost";
    onState("open");
  };
  socket.onclose = () => {
    socket = null;
    retrying = setTimeout(reconnect, RETRY);
    onState(end);
  };
}

/** Sends a text, and says whether there was a connection for it. */
export function transmit(text) {
  const isOpen = socket?.readyState === WebSocket.OPEN;
  if (isOpen) socket.send(text);
  return isOpen;
}

/** Hands over a file. Gives the `name` by which a spec can read it, or a spec's `name` and `text`. */
export async function upload(file) {
  const answer = await fetch(`drop?name=${encodeURIComponent(file.name)}`, { method: "POST", body: file }).catch(() => null);
  if (!answer) throw new Error("That could not be sent. Is it a folder, or very large, or has `nnspec play` ended?");
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}
