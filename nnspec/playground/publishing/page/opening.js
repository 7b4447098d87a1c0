// Which spec a published page opens: a link's, else the one that this tab had, else the lesson's.

import { settings } from "./downloads.js";
import { hasLinkedSpec, takeLinkedSpec } from "./link.js";
import { setSpecAside, storedTabSpec, tabName } from "./storage.js";

const site = location.pathname.replace(/index\.html$/, ""); // one host may have many lessons

/** The names under which the browser keeps this tab's unsaved text. No command keeps it too. */
export const labels = { site, command: null, identity: `${site} ${tabName}` };

/** The published spec, as a `document` message describes it. */
export const lesson = settings.messages.find(({ kind }) => kind === "document").content;

/** Gives the spec to open in place of the lesson's, if there is one. `onFault` hears why a link failed. */
export async function chooseOpening(onFault) {
  const linked = hasLinkedSpec() && (await takeLinkedSpec().catch(onFault));
  if (!linked) return storedTabSpec(site);
  setSpecAside(labels.identity);
  return { ...linked, saved: true };
}
