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

/** A published page has no server to remember the spec in view through a reload. */
export const storeTabSpec = (site, spec) => attempt(() => sessionStorage.setItem(PREFIX + site, JSON.stringify(spec)));
export const storedTabSpec = (site) => attempt(() => JSON.parse(sessionStorage.getItem(PREFIX + site)));

/** Each stored spec, by its identity. */
export function storedSpecs() {
  const keys = attempt(() => Object.keys(localStorage).filter((key) => key.startsWith(PREFIX))) ?? [];
  const specs = keys.map((key) => [key.slice(PREFIX.length), attempt(() => JSON.parse(localStorage.getItem(key)))]);
  return new Map(specs.filter(([, spec]) => typeof spec?.text === "string"));
}
