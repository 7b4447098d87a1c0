"""The report: one page that needs no network and no other file, and its plots as files."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from nnspec.diagnostics import Diagnostic, error
from nnspec.report.html.folder import ensure_writable_folder, write_figure_files
from nnspec.support.extras import require
from nnspec.support.files import check_replaceable, first_bytes, write_file

if TYPE_CHECKING:
    from nnspec.training import Result


def check_report_path(path: Path, *, force: bool = True) -> None:
    """Raises an error if the path is not for HTML, or the report's libraries are missing.

    Without `force`, it also refuses to overwrite any file but an earlier report.
    """
    if path.suffix.lower() not in ("", ".html", ".htm"):
        message = f"cannot write `{path}`: the report is a web page, not `{path.suffix}`"
        advice = f"name it `{path.stem}.html`; a browser can print it as PDF"
        raise error("destination", message, help=advice)
    for module in ("matplotlib", "jinja2"):
        require(module, "report", "the report")
    if not force:
        check_replaceable(path, "a report by nnspec", _is_nnspec_report_file)


def _is_nnspec_report_file(path: Path) -> bool:
    return " · nnspec</title>".encode() in first_bytes(path, 2**12)


def prepare_figures_folder(folder: Path) -> bool:
    """Checks that figures can be written to a folder. Returns True if it had to be created."""
    require("matplotlib", "report", "drawing figures")
    return ensure_writable_folder(folder)


def write_report(result: Result, path: Path) -> None:
    """Writes the HTML report on a training run to a file."""
    check_report_path(path)
    from nnspec.report.html.page import render_page
    from nnspec.views.report import report_on_result

    write_file(path, render_page(report_on_result(result)))


def write_figures(result: Result, folder: Path) -> list[Diagnostic]:
    """Writes the report's plots as SVG files and a GIF. Returns notes on other files there."""
    prepare_figures_folder(folder)
    from nnspec.report.html.figures import render_figures
    from nnspec.views.report import report_on_result

    return write_figure_files(folder, list(render_figures(report_on_result(result))))
