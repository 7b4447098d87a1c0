"""Runs Python under Node, with the Pyodide of a published page and this checkout's package.

    python -m tests.pyodide script.py

runs a file in the same way, from the working folder.
"""

import hashlib
import shutil
import subprocess
import sys
import tempfile
import textwrap
from contextlib import suppress
from functools import cache
from pathlib import Path

import pytest
from platformdirs import user_cache_path

from nnspec.playground.runtime import fetch_runtime, read_pinned_files, unpack_runtime

CHECKOUT = Path(__file__).resolve().parents[1]
LAUNCHER = """
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [runtime, checkout, work] = process.argv.slice(1), script = readFileSync(0, "utf8");
const { loadPyodide } = await import(pathToFileURL(`${runtime}/pyodide/pyodide.mjs`));
const pyodide = await loadPyodide();
for (const [place, root] of [["/runtime", runtime], ["/checkout", checkout], ["/work", work]]) {
  pyodide.mountNodeFS(place, root);
}
pyodide.runPython(`
import os, sys
os.chdir("/work")
sys.path[:0] = "/checkout", "/runtime/site-packages"
sys.dont_write_bytecode = False
`);
try {
  await pyodide.runPythonAsync(script, { filename: "script.py" });
} catch (fault) {
  console.error(fault.message);
  process.exitCode = 1;
}
"""


@cache
def fetch_shared_runtime():
    """Returns the folder of pinned files in the user's own cache, which outlasts a test run."""
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("needs Node.js and npm")
    return fetch_runtime(user_cache_path("nnspec") / "runtime", tell=lambda _: None)


@cache
def unpack_shared_runtime():
    """Returns the unpacked runtime, in which the libraries' bytecode is kept between runs too."""
    archives = fetch_shared_runtime()
    version = hashlib.sha256(repr(read_pinned_files()).encode()).hexdigest()[:12]
    unpacked = archives.with_name(f"runtime-for-tests-{version}")
    if not unpacked.exists():
        with tempfile.TemporaryDirectory(dir=archives.parent) as draft:
            unpack_runtime(archives, Path(draft, "runtime"))
            with suppress(OSError):  # another process was first
                Path(draft, "runtime").rename(unpacked)
    return unpacked


def run_in_pyodide(script, folder):
    """Returns what the script prints. Its working folder, `/work`, is the one given."""
    places = [unpack_shared_runtime(), CHECKOUT, Path(folder).resolve()]
    command = ["node", "--input-type=module", "--eval", LAUNCHER, *map(str, places)]
    ended = subprocess.run(
        command, input=textwrap.dedent(script), capture_output=True, encoding="utf-8"
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


if __name__ == "__main__":
    print(run_in_pyodide(Path(sys.argv[1]).read_text("utf-8"), Path.cwd()), end="")
