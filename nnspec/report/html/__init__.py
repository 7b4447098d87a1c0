"""The report: one page that needs no network and no other file."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from nnspec.diagnostics import error
from nnspec.extras import require
from nnspec.files import write_file

if TYPE_CHECKING:
    from nnspec.training import Result


def check_report(path: Path) -> None:
    """Refuse a name that promises another format, and a report whose libraries are missing."""
    if path.suffix.lower() not in ("", ".html", ".htm"):
        message = f"cannot write `{path}`: the report is a web page, not `{path.suffix}`"
        advice = f"name it `{path.stem}.html`; a browser can print it as PDF"
        raise error("destination", message, help=advice)
    for module in ("matplotlib", "jinja2"):
        require(module, "report", "the report")


def write_report(result: Result, path: Path) -> None:
    """Writes a result's page. Training with `watch` adds the weights' path and a true curve."""
    check_report(path)
    from nnspec.report.html.page import page
    from nnspec.report.html.subject import Subject

    write_file(path, page(Subject.of_result(result)))
