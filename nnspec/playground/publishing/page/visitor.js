// What a published page adds for its visitor: links that carry a spec, and a spec that outlasts a reload.

import { flush, offerLeftovers } from "./draft.js";
import { hasLinkedSpec, makeLink, takeLinkedSpec } from "./link.js";
import { labels, lesson, setUnsavedSpecAside } from "./opening.js";
import { announce, byId, element, on, send, shown } from "./page.js";
import { storeTabSpec } from "./storage.js";

const area = byId("spec");
const linkBox = element("input", { id: "link", readOnly: true, hidden: true, ariaLabel: "The link to this spec" });
const again = element("button", { id: "start-again", title: "Open the published spec. Undo brings yours back" }, "Start again");
const copy = element("button", { id: "copy-link", title: "Copy a link that carries this spec" }, "Copy a link");
byId("editor").before(element("div", { id: "sharing", className: "bar" }, copy, again, linkBox));
byId("save").title = "Download the spec (Ctrl+S)";

const notify = (text, fault = false) => announce("notice", { text, fault });

on("text", () => {
  const { text, name, saved } = shown.document;
  // The lesson's own text is not kept, so that a reload shows any correction that is published.
  const isLesson = area.value === lesson.text;
  storeTabSpec(labels.site, isLesson ? null : { text: area.value, name, saved: saved && text === area.value });
  [again.disabled, linkBox.hidden] = [isLesson, true];
});

function open({ text, name }) {
  flush();
  setUnsavedSpecAside();
  send("open", { text, name, saved: true });
  offerLeftovers();
}

again.onclick = () => open(lesson);
addEventListener("hashchange", () => hasLinkedSpec() && takeLinkedSpec().then(open, ({ message }) => notify(message, true)));

copy.onclick = async () => {
  try {
    const link = await makeLink({ name: byId("name").value, text: area.value });
    // A page that is not served over HTTPS has no clipboard.
    const isCopied = await navigator.clipboard?.writeText(link).then(() => true, () => false);
    Object.assign(linkBox, { value: link, hidden: false }).select();
    const files = shown.document.droppedFiles.map((name) => `\`${name}\``).join(" and ");
    const caveat = files ? ` It cannot carry ${files}, which you dropped here, so send that too.` : "";
    notify((isCopied ? "The link is copied." : "The link is selected above the spec, for you to copy.") + caveat, Boolean(files));
  } catch ({ message }) {
    notify(message, true);
  }
};
