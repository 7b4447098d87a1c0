// Which spec a published page opens: a link's, else the one that this tab had, else the lesson's.

import { settings } from "./downloads.js";
import { hasLinkedSpec, takeLinkedSpec } from "./link.js";
import { forgetSpec, storeSpec, storedSpecs, storedTabSpec, tabName } from "./storage.js";

const site = location.pathname.replace(/index\.html$/, ""); // one host may have many lessons

/** The names under which the browser keeps this tab's unsaved text. */
export const labels = { site, command: tabName, identity: `${site} ${tabName}` };

/** The published spec, as a `document` message describes it. */
export const lesson = settings.messages.find(({ kind }) => kind === "document").content;

/** Files this tab's unsaved text as left over, so that it is offered after another spec has taken its place. */
export function setUnsavedSpecAside() {
  const unsaved = storedSpecs().get(labels.identity);
  if (unsaved) storeSpec(`${labels.identity} ${Date.now()}`, { ...unsaved, command: null });
  forgetSpec(labels.identity);
}

/** Gives the spec to open in place of the lesson's, if there is one. `onFault` hears why a link failed. */
export async function chooseOpening(onFault) {
  const linked = hasLinkedSpec() && (await takeLinkedSpec().catch(onFault));
  if (!linked) return storedTabSpec(site);
  setUnsavedSpecAside();
  return { ...linked, saved: true };
}
