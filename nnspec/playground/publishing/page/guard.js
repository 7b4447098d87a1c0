// This lies within `index.html`, so it runs even when no other file can be loaded.
{
  const RETRY = 60000; // milliseconds, within which the page reloads itself only once
  const say = (text) => {
    const write = () => document.body.replaceChildren(Object.assign(document.createElement("p"), { textContent: text, role: "alert" }));
    if (document.readyState === "loading") addEventListener("DOMContentLoaded", write);
    else write();
  };
  // A cached copy of this page may name files that a later publishing has removed.
  let isReloading = false;
  const reload = () => {
    if (isReloading) return true;
    try {
      if (Date.now() - sessionStorage.getItem("nnspec reloaded") < RETRY) return false;
      sessionStorage.setItem("nnspec reloaded", Date.now());
    } catch {
      return false;
    }
    fetch(location.href, { cache: "reload" }).finally(() => location.reload());
    return (isReloading = true);
  };
  if (location.protocol === "file:") {
    say("This page must come from a web server. Put its folder on one, such as GitHub Pages. To try it here, run “python -m http.server --bind 127.0.0.1” in that folder, and open the address that it prints.");
  } else {
    addEventListener("outdated", (event) => reload() && event.preventDefault());
    addEventListener("error", ({ target }) => {
      if (target instanceof HTMLScriptElement && !reload()) say("Some of this page's files could not be loaded. If it has just been published, try again in a few minutes.");
    }, true);
  }
}
