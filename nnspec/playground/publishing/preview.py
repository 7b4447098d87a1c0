"""Running a lesson under Node, in the very Python that its visitors will get."""

import json
import subprocess
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from nnspec.diagnostics import Diagnostic, SpecError, error
from nnspec.playground.messages import Json
from nnspec.playground.publishing.bundle import Files, pack_as_tar
from nnspec.playground.publishing.lesson import Lesson
from nnspec.playground.runtime import find_node_program
from nnspec.wording import brief, shown

MOST_SECONDS = 600
_SCRIPTS = Path(__file__).with_name("page")


@dataclass(frozen=True)
class Preview:
    """What the browser's Python made of a lesson."""

    messages: list[Json]  # with which the page starts
    opened: list[str]  # the data files that it read
    compiled: Files  # bytecode, and other work that a start need not repeat


def preview_lesson(lesson: Lesson, python: Files, runtime: Path) -> Preview:
    """Compiles the spec, trains it for a moment and makes its model. Any fault is an error."""
    with tempfile.TemporaryDirectory(prefix="nnspec-") as name:
        scratch = Path(name)
        (scratch / "python.tar").write_bytes(pack_as_tar(python))
        (scratch / "lesson.zip").write_bytes(lesson.pack())
        for script in ("python", "preview"):  # Node takes only `.mjs` for a module
            (scratch / f"{script}.mjs").write_bytes((_SCRIPTS / f"{script}.js").read_bytes())
        _run_node(scratch, runtime / "pyodide", lesson.spec.name)
        found = json.loads((scratch / "trial.json").read_bytes())
        if found["faults"]:
            raise SpecError(*(_make_refusal(lesson.spec.name, x) for x in found["faults"]))
        with zipfile.ZipFile(scratch / "compiled.zip") as archive:
            compiled = {name: archive.read(name) for name in archive.namelist()}
    return Preview(found["messages"], found["opened"], compiled)


def _run_node(scratch: Path, pyodide: Path, spec: str) -> None:
    command = [find_node_program("node"), "preview.mjs", str(pyodide)]
    try:
        ended = subprocess.run(command, cwd=scratch, capture_output=True, timeout=MOST_SECONDS)
    except subprocess.TimeoutExpired:
        cause = f"it had not started after {MOST_SECONDS // 60} minutes"
        raise SpecError(_make_refusal(spec, cause)) from None
    if ended.returncode:
        lines = ended.stderr.decode(errors="replace").strip().splitlines() or ["it was ended"]
        message = f"Node.js could not run the browser's Python: {brief(lines[-1], 300)}"
        raise error("runtime", message, help="it needs Node.js 20 or later")


def _make_refusal(spec: str, cause: str) -> Diagnostic:
    cause = cause[0].lower() + cause[1:].partition(". The browser's console")[0].removesuffix(".")
    return Diagnostic("not-for-browsers", f"{shown(spec)} cannot run in a browser: {cause}")
