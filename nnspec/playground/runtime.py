"""Getting the Python that runs in a browser: Pyodide from npm, and its libraries from pip.

Both clients are run as the user has set them up, so their mirrors and proxies apply.
"""

import hashlib
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from nnspec.diagnostics import error
from nnspec.engines.native.cache import get_cache_folder
from nnspec.support.files import write_file

PYODIDE_FILES = (
    "pyodide.mjs",
    "pyodide.asm.mjs",
    "pyodide.asm.wasm",
    "pyodide-lock.json",
    "python_stdlib.zip",
)
_WHEEL_OPTIONS = ("--platform", "pyemscripten_2026_0_wasm32", "--python-version", "3.14")


@dataclass(frozen=True)
class PinnedFile:
    """A package's archive, and the SHA-256 that it must have."""

    sha256: str
    name: str

    @property
    def is_wheel(self) -> bool:
        return self.name.endswith(".whl")

    @property
    def package(self) -> str:
        return self.name.split("-")[0]

    @property
    def version(self) -> str:
        return self.name.split("-")[1].removesuffix(".tgz")

    def is_intact_in(self, folder: Path) -> bool:
        try:
            return hashlib.sha256((folder / self.name).read_bytes()).hexdigest() == self.sha256
        except OSError:
            return False


def read_pinned_files() -> list[PinnedFile]:
    lines = Path(__file__).with_suffix(".sha256").read_text("utf-8").splitlines()
    return [PinnedFile(*line.split()) for line in lines if not line.startswith("#")]


def find_node_program(name: str) -> str:
    """Returns the path of `node` or `npm`. A missing one is an error."""
    if path := shutil.which(name):
        return path
    message = f"publishing needs `{name}`, which is not installed"
    raise error("missing-program", message, help="install Node.js 20 or later, which includes npm")


def fetch_runtime(cache: Path | None = None, tell: Callable[[str], object] = print) -> Path:
    """Returns a folder that has every pinned file, after downloading any that it lacks.

    A file is checked before it is kept and each time it is used. It appears whole or not at all,
    so several processes can share the folder.
    """
    cache = cache or get_cache_folder() / "runtime"
    missing = [file for file in read_pinned_files() if not file.is_intact_in(cache)]
    if not missing:
        return cache
    try:
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as fault:
        message = f"cannot keep the browser's Python in `{cache}`: {fault.strerror}"
        raise error("runtime", message, help="set NNSPEC_CACHE to another folder") from None
    tell(f"getting the browser's Python, which is kept in {cache}")
    with tempfile.TemporaryDirectory(prefix="nnspec-") as scratch:
        _download(missing, Path(scratch))
        for file in missing:
            if not file.is_intact_in(Path(scratch)):
                message = f"the download of `{file.name}` does not have the pinned SHA-256"
                advice = "it was not kept; check the mirror or the proxy, and try again"
                raise error("runtime", message, help=advice)
            write_file(cache / file.name, Path(scratch, file.name).read_bytes())
    return cache


def unpack_runtime(cache: Path, destination: Path) -> None:
    """Unpacks what `fetch_runtime` got, as the folders `pyodide` and `site-packages`."""
    (destination / "pyodide").mkdir(parents=True)
    for file in read_pinned_files():
        if file.is_wheel:
            with zipfile.ZipFile(cache / file.name) as wheel:
                wheel.extractall(destination / "site-packages")
            continue
        with tarfile.open(cache / file.name) as package:
            for member in package:
                name = member.name.removeprefix("package/")
                if name in PYODIDE_FILES and (content := package.extractfile(member)):
                    (destination / "pyodide" / name).write_bytes(content.read())


def _download(files: Sequence[PinnedFile], destination: Path) -> None:
    if packages := [f"{x.package}@{x.version}" for x in files if not x.is_wheel]:
        options = ["--ignore-scripts", "--loglevel=error", "--pack-destination", str(destination)]
        _run_client("npm", [find_node_program("npm"), "pack", *options, *packages])
    if wheels := [f"{x.package}=={x.version}" for x in files if x.is_wheel]:
        if not find_spec("pip"):
            message = "publishing needs `pip`, which is not installed"
            raise error("missing-extra", message, help='install "nnspec[play]"')
        pip = [sys.executable, "-P", "-m", "pip", "download", "--quiet", "--no-input"]
        options = ["--no-deps", "--only-binary=:all:", *_WHEEL_OPTIONS, "--dest", str(destination)]
        _run_client("pip", [*pip, *options, *wheels])


def _run_client(name: str, command: list[str]) -> None:
    ended = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if ended.returncode:
        lines = [line for line in ended.stderr.splitlines() if line.strip()]
        causes = [line for line in lines if "error" in line.lower()] or lines[-1:]
        message = f"{name} could not get the browser's Python: {'; '.join(causes[:2])}"
        advice = f"the first publishing needs the network, or a mirror that {name} is set to use"
        raise error("runtime", message, help=advice)
