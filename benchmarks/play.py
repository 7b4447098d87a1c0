"""How quickly the page of `nnspec play` starts, draws and takes a change, live and published.

    python benchmarks/play.py [live] [published]

It needs Chromium and Playwright, and Node.js to publish. The browser is already open, and shares
the machine with the server. Every round starts with empty caches, and each figure is their median.
"""

import gzip
import mimetypes
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from playwright.sync_api import sync_playwright

ROUNDS, WATCHED_SECONDS = 5, 3
ARCHIVES = (".tgz", ".zip")  # which are compressed already
SCREENS = (1280, 720), (1920, 1080)
SPEC = """\
data spirals
predict label
split { validation 30% }
network { hidden 16 tanh; hidden 16 tanh }
train { optimiser adam(rate = 0.01); batch 10 }
stop when epoch >= 100000
"""
# The page writes the epoch just after it has drawn every picture of a frame.
WATCH = """() => {
  window.drawn = [];
  const epoch = document.getElementById("epoch");
  const note = () => drawn.push([performance.now(), +epoch.textContent.replaceAll(",", "")]);
  new MutationObserver(note).observe(epoch, { childList: true });
  document.addEventListener("change", () => (window.changed = performance.now()), true);
}"""
# The first frame of a new run, whose epochs count up from 0 again, that has been trained.
RETRAINED = """() => {
  const fall = drawn.findIndex(([time, epoch], n) => time > changed && epoch < drawn[n - 1][1]);
  const frame = fall >= 0 && drawn.slice(fall).find(([, epoch]) => epoch > 0);
  return frame && (frame[0] - changed) / 1000;
}"""

# From before the page loads, so it presses Play at the first picture, as an eager student would.
WATCH_FROM_START = """
window.drawn = [];
document.addEventListener("readystatechange", () => {
  const epoch = document.getElementById("epoch");
  new MutationObserver(() => {
    if (!drawn.length) document.getElementById("play").click();
    drawn.push([performance.now() / 1000, +epoch.textContent.replaceAll(",", "")]);
  }).observe(epoch, { childList: true });
}, { once: true });
"""


def time_live_round(page, folder):
    """The seconds to the first picture, the frames in a second, and the seconds to train again."""
    Path(folder, "spirals.nn").write_text(SPEC)
    command = [sys.executable, "-m", "nnspec", "play", "spirals.nn", "--no-browser"]
    options = {"cwd": folder, "env": os.environ | {"NNSPEC_CACHE": folder, "TMPDIR": folder}}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    began = time.perf_counter()
    with subprocess.Popen(command, **options, **pipes) as server:
        try:
            page.goto(server.stdout.readline().strip())
            page.wait_for_function("() => document.getElementById('epoch').textContent == '0'")
            first = time.perf_counter() - began
            page.evaluate(WATCH)
            page.click("#play")
            page.wait_for_timeout(1000 * WATCHED_SECONDS)
            times = [moment for moment, _ in page.evaluate("drawn")]
            page.get_by_label("Units in layer 2").fill("15")
            page.keyboard.press("Enter")
            again = page.wait_for_function(RETRAINED, polling=100).json_value()
        finally:
            server.terminate()
    return first, 1000 * (len(times) - 1) / (times[-1] - times[0]), again


def report_live_page(chromium):
    print("| Screen | First picture | Frames a second | A changed layer trains again |")
    print("|---|--:|--:|--:|")
    browser = chromium.launch(executable_path=shutil.which("chromium"))
    for width, height in SCREENS:
        rounds = []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as folder:
                page = browser.new_page(viewport={"width": width, "height": height})
                rounds.append(time_live_round(page, folder))
                page.close()
        first, frames, again = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {width} × {height} | {first:.1f} s | {frames:.0f} | {again:.2f} s |")
    browser.close()


class CompressingHandler(BaseHTTPRequestHandler):
    """Serves files as GitHub Pages does: compressed, and to be cached for ten minutes."""

    def do_GET(self):
        name = self.path.removeprefix("/") or "index.html"
        content = self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Type", mimetypes.guess_type(name)[0])
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Cache-Control", "max-age=600")
        if not name.endswith(ARCHIVES):
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(content)
        self.server.bytes_sent += len(content)

    def log_message(self, *_):
        pass


def publish_spirals():
    """Returns each file of the published page, as a server would send it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spirals.nn").write_text(SPEC)
        command = [sys.executable, "-m", "nnspec", "play", "spirals.nn", "--publish", "site"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        site = Path(folder, "site")
        files = {x.relative_to(site).as_posix(): x for x in site.rglob("*") if x.is_file()}
        return {
            name: x.read_bytes() if name.endswith(ARCHIVES) else gzip.compress(x.read_bytes(), 6)
            for name, x in files.items()
        }


def time_visit(context, address):
    """Returns the seconds to the first picture and to training, and the rates at two speeds."""
    page = context.new_page()
    page.add_init_script(WATCH_FROM_START)
    page.goto(address)
    page.wait_for_function("() => drawn.at(-1)?.[1] > 0", polling=200, timeout=120_000)
    page.wait_for_timeout(1000 * WATCHED_SECONDS)
    drawn = page.evaluate("drawn")
    page.get_by_label("Speed").select_option("0")
    page.wait_for_timeout(1000 * WATCHED_SECONDS)
    fastest = page.evaluate("drawn")[len(drawn) :]
    page.close()
    trained = [frame for frame in drawn if frame[1] > 0]
    return drawn[0][0], trained[0][0], *measure_rates(trained), *measure_rates(fastest)


def measure_rates(frames):
    (began, first), (ended, last) = frames[0], frames[-1]
    return (last - first) / (ended - began), (len(frames) - 1) / (ended - began)


def report_published_page(chromium):
    options = {
        "executable_path": shutil.which("chromium"),
        "viewport": {"width": 1280, "height": 720},
    }
    visits = {"First": [], "Second": []}
    with ThreadingHTTPServer(("127.0.0.1", 0), CompressingHandler) as server:
        server.files, address = publish_spirals(), f"http://127.0.0.1:{server.server_port}/"
        Thread(target=server.serve_forever, daemon=True).start()
        for _ in range(ROUNDS):
            # A profile on disk, since a private window's cache is too small for these files.
            with (
                tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
                chromium.launch_persistent_context(profile, **options) as context,
            ):
                context.pages[0].wait_for_timeout(1000 * WATCHED_SECONDS)  # until it is at rest
                for rounds in visits.values():
                    server.bytes_sent = 0
                    rounds.append((*time_visit(context, address), server.bytes_sent / 1e6))
        server.shutdown()
    print("| Visit | Loaded | First picture | Training | Epochs, frames a second | At full speed |")
    print("|---|--:|--:|--:|--:|--:|")
    for visit, rounds in visits.items():
        first, ready, *rates, size = map(statistics.median, zip(*rounds, strict=True))
        speeds = "{:.0f}, {:.0f} | {:.0f}, {:.0f}".format(*rates)
        print(f"| {visit} | {size:.1f} MB | {first:.1f} s | {ready:.1f} s | {speeds} |")


def main():
    reports = {"live": report_live_page, "published": report_published_page}
    with sync_playwright() as playwright:
        for name in sys.argv[1:] or reports:
            reports[name](playwright.chromium)
            print()


if __name__ == "__main__":
    main()
