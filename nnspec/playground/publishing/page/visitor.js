// What a published page adds for its visitor: links that carry a spec, and a spec that outlasts a reload.

import { settings } from "./downloads.js";
import { hasLinkedSpec, makeLink, takeLinkedSpec } from "./link.js";
import { labels, lesson } from "./opening.js";
import { announce, byId, element, on, send, shown } from "./page.js";
import { storeTabSpec, storedTabSpec } from "./storage.js";

const area = byId("spec");
const linkBox = element("input", { id: "link", readOnly: true, hidden: true, ariaLabel: "The link to this spec" });
const again = element("button", { id: "start-again", title: "Open the published spec. Undo brings yours back" }, "Start again");
const copy = element("button", { id: "copy-link", title: "Copy a link that carries this spec" }, "Copy a link");
const news = element("p", { id: "lesson-changed", className: "offer", role: "status", hidden: true }, "This lesson has changed. Start again opens the new one, and keeps yours.");
byId("offline").before(element("div", { id: "sharing", className: "bar" }, copy, again, linkBox), news);
byId("save").title = "Download the spec (Ctrl+S)";

const notify = (text, fault = false) => announce("notice", { text, fault });

const publishedEdition = settings.downloads.lesson.path; // which changes with the spec, its data and its plugins
let edition = storedTabSpec(labels.site)?.edition ?? publishedEdition; // the one that this tab last showed

on("text", () => {
  const { text, name, saved } = shown.document;
  // The lesson's own text is not kept, so that a reload shows any correction that is published.
  const isLesson = area.value === lesson.text;
  if (isLesson) edition = publishedEdition;
  storeTabSpec(labels.site, isLesson ? null : { text: area.value, name, saved: saved && text === area.value, edition });
  [again.disabled, linkBox.hidden, news.hidden] = [isLesson, true, edition === publishedEdition];
});

const open = ({ text, name }) => send("open", { text, name, saved: true });

again.onclick = () => open(lesson);
addEventListener("hashchange", () => hasLinkedSpec() && takeLinkedSpec().then(open, ({ message }) => notify(message, true)));

on("downloaded", () => {
  const steps = shown.document.renamedFiles.map(([name, own]) => `the file that was \`${own}\` must be named \`${name}\``);
  if (steps.length) notify(`To run this spec elsewhere, ${steps.join(", and ")}.`);
});

copy.onclick = async () => {
  try {
    const link = await makeLink({ name: byId("name").value, text: area.value });
    // A page that is not served over HTTPS has no clipboard.
    const isCopied = await navigator.clipboard?.writeText(link).then(() => true, () => false);
    Object.assign(linkBox, { value: link, hidden: false }).select();
    const ownNames = new Map(shown.document.renamedFiles);
    const describe = (name) => (ownNames.has(name) ? `your \`${ownNames.get(name)}\` (\`${name}\` in the spec)` : `\`${name}\``);
    const files = shown.document.droppedFiles.map(describe).join(" and ");
    const caveat = files ? ` It cannot carry ${files}, which you dropped here, so send that too.` : "";
    notify((isCopied ? "The link is copied." : "The link is selected above the spec, for you to copy.") + caveat, Boolean(files));
  } catch ({ message }) {
    notify(message, true);
  }
};
