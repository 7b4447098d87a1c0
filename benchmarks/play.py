"""How quickly the live page of `nnspec play` starts, draws and takes a change.

    python benchmarks/play.py

It needs Chromium and Playwright. The browser is already open, and shares the machine with the
command. Every round starts with an empty cache of kernels, and each figure is the rounds' median.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

ROUNDS, WATCHED_SECONDS = 5, 3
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


def one_round(page, folder):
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


def main():
    print("| Screen | First picture | Frames a second | A changed layer trains again |")
    print("|---|--:|--:|--:|")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for width, height in SCREENS:
            rounds = []
            for _ in range(ROUNDS):
                with tempfile.TemporaryDirectory() as folder:
                    page = browser.new_page(viewport={"width": width, "height": height})
                    rounds.append(one_round(page, folder))
                    page.close()
            first, frames, again = map(statistics.median, zip(*rounds, strict=True))
            print(f"| {width} × {height} | {first:.1f} s | {frames:.0f} | {again:.2f} s |")


if __name__ == "__main__":
    main()
