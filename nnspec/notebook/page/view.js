// One view of the widget. It holds the live page in a frame, and passes messages between that and the kernel.
// The frame keeps the page's keys, styles and elements apart from the notebook's.

const PATIENCE = 5000; // milliseconds without an answer from the kernel, after which the view says so
const ROOMY = 1000; // pixels of width at which the page has its panels side by side
const NARROW = 640; // below this it is left to stack them, and between the two it is shrunk to fit

const NOTES = {
  waiting: "The live page is waiting for the kernel. If that is busy, it starts when the kernel is free. If it has ended, run this cell again.",
  ended: "The kernel has ended, so run this cell again. To keep your changes, download the spec first.",
  elsewhere: "This live page is open in another view.",
  resting: "This live page was put to rest, to make room for others. It has kept its spec.",
};

const create = (tag, properties, style = "") => Object.assign(document.createElement(tag), properties, { style });

class View {
  #model;
  #note = create("span", {}, "margin-right: 1em");
  #button = create("button", { textContent: "Open it here", onclick: () => this.#load() });
  #bar = create("p", { role: "status" }, "margin: 0.5em 0");
  #box = create("div", {}, "overflow: hidden; border-radius: 4px; border: 1px solid #98a0aa");
  #resizing = new ResizeObserver(() => this.#fit());
  #frame;
  #connection; // the name by which the kernel knows this load of the page
  #state; // "open", "ended", "elsewhere" or "resting"; or "waiting", once that has taken long
  #timer;
  #kernelGone; // JupyterLab's signal, since a kernel that is shut down tells no widget

  constructor(model, parent) {
    this.#model = model;
    this.#bar.append(this.#note, this.#button);
    parent.append(this.#bar, this.#box);
    model.on("msg:custom", this.#hearKernel);
    model.on("comm_live_update", this.#end);
    this.#kernelGone = model.widget_manager?.kernel?.disposed;
    this.#kernelGone?.connect(this.#end);
    addEventListener("message", this.#hearPage);
    this.#resizing.observe(this.#box);
    this.#load();
  }

  remove() {
    this.#model.off("msg:custom", this.#hearKernel);
    this.#model.off("comm_live_update", this.#end);
    this.#kernelGone?.disconnect(this.#end);
    removeEventListener("message", this.#hearPage);
    this.#resizing.disconnect();
    clearTimeout(this.#timer);
    this.#send({ do: "close" });
  }

  #load() {
    const page = { title: "nnspec play", sandbox: "allow-scripts allow-downloads", srcdoc: this.#model.get("_page") };
    this.#frame = create("iframe", page, "display: block; border: 0; max-width: none; transform-origin: 0 0");
    this.#box.replaceChildren(this.#frame);
    this.#enter(undefined);
    this.#fit();
  }

  #fit() {
    const [width, height] = [this.#box.clientWidth, this.#model.get("_height")];
    if (!this.#frame || !width) return;
    const scale = width < NARROW ? 1 : Math.min(1, width / ROOMY);
    this.#box.style.height = `${height}px`;
    Object.assign(this.#frame.style, { width: `${width / scale}px`, height: `${height / scale}px`, transform: `scale(${scale})` });
  }

  #enter(state) {
    const isAway = state === "elsewhere" || state === "resting";
    clearTimeout(this.#timer);
    this.#state = state;
    this.#note.textContent = NOTES[state] ?? "";
    [this.#bar.hidden, this.#button.hidden, this.#box.hidden] = [!NOTES[state], !isAway, isAway];
    if (!isAway) return;
    this.#box.replaceChildren();
    this.#frame = this.#connection = undefined;
  }

  #send({ chunk, ...message }) {
    if (this.#connection && this.#state !== "ended") this.#model.send({ ...message, connection: this.#connection }, undefined, chunk && [chunk]);
  }

  #tellPage(message) {
    this.#frame?.contentWindow?.postMessage(message, "*");
  }

  #hearPage = ({ source, data }) => {
    if (!source || source !== this.#frame?.contentWindow) return;
    if (data.do === "open" && this.#state === "ended") return this.#tellPage({ kind: "state", state: "failed" });
    if (data.do === "open") {
      // A browser loads a frame afresh whenever it is moved, as with its cell.
      this.#connection = Math.random().toString(36).slice(2);
      this.#enter(undefined);
      this.#timer = setTimeout(() => this.#enter("waiting"), PATIENCE);
    }
    this.#send(data);
  };

  #hearKernel = (message) => {
    const isOwn = message.connection === this.#connection;
    if (message.kind === "opened" && isOwn) {
      this.#enter("open");
      this.#tellPage({ kind: "state", state: "open" });
    } else if (message.kind === "opened" && this.#state === "open") this.#enter("elsewhere");
    else if (message.kind === "closed" && this.#state === "elsewhere") this.#load();
    else if (message.kind === "resting" && isOwn) this.#enter("resting");
    else if (isOwn) this.#tellPage(message);
  };

  #end = () => {
    this.#enter("ended");
    this.#tellPage({ kind: "state", state: "lost" });
  };
}

export default {
  render({ model, el }) {
    const view = new View(model, el);
    return () => view.remove();
  },
};
