// What the browser remembers: which tab this is, and each spec that is not saved.

const PREFIX = "nnspec spec ";

/** A browser may refuse its storage, or have filled it. The page then does without. */
function attempt(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

// The name is stored only while the page is away, so a reload has it but a duplicated tab does not.
export const tabName = attempt(() => sessionStorage.getItem("nnspec tab")) ?? Math.random().toString(36).slice(2);
addEventListener("pageshow", () => attempt(() => sessionStorage.removeItem("nnspec tab")));
addEventListener("pagehide", () => attempt(() => sessionStorage.setItem("nnspec tab", tabName)));

export const storeSpec = (identity, spec) => attempt(() => localStorage.setItem(PREFIX + identity, JSON.stringify(spec)));
export const forgetSpec = (identity) => attempt(() => localStorage.removeItem(PREFIX + identity));

/** Files a tab's unsaved spec apart, so that it outlasts the one that takes its place. */
export function setSpecAside(identity) {
  const spec = storedSpecs().get(identity);
  forgetSpec(identity);
  if (spec) storeSpec(`${identity} ${Math.random().toString(36).slice(2)}`, spec);
}

// A tab holds a lock while it has a spec open, which the browser frees however the tab ends.
// A page that is not served over HTTPS, or lies in a notebook, has no locks.
let release;
const watched = new Set();

/** Tells the other tabs that this one has the spec of this identity open, and no earlier one. */
export function markOpen(identity) {
  release?.();
  const released = new Promise((resolve) => (release = resolve));
  navigator.locks?.request(PREFIX + identity, () => released).catch(() => {});
}

/** Gives the identities of the specs that are open in any tab. `onClosed` hears when one no longer is. */
export async function whichAreOpen(onClosed) {
  const { held = [] } = (await navigator.locks?.query().catch(() => null)) ?? {};
  const names = held.filter(({ name, mode }) => name.startsWith(PREFIX) && mode === "exclusive").map(({ name }) => name);
  for (const name of names.filter((each) => !watched.has(each))) {
    watched.add(name);
    navigator.locks.request(name, { mode: "shared" }, () => watched.delete(name)).then(onClosed);
  }
  return new Set(names.map((name) => name.slice(PREFIX.length)));
}

/** A published page has no server to remember the spec in view through a reload. */
export const storeTabSpec = (site, spec) => attempt(() => sessionStorage.setItem(PREFIX + site, JSON.stringify(spec)));
export const storedTabSpec = (site) => attempt(() => JSON.parse(sessionStorage.getItem(PREFIX + site)));

/** Each stored spec, by its identity. */
export function storedSpecs() {
  const keys = attempt(() => Object.keys(localStorage).filter((key) => key.startsWith(PREFIX))) ?? [];
  const specs = keys.map((key) => [key.slice(PREFIX.length), attempt(() => JSON.parse(localStorage.getItem(key)))]);
  return new Map(specs.filter(([, spec]) => typeof spec?.text === "string"));
}
