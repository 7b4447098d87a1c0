"""The report: one page that needs no network and no other file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nnspec.extras import require
from nnspec.files import write_file

if TYPE_CHECKING:
    from nnspec.model import Model
    from nnspec.table import Table
    from nnspec.training import Result


def check_available() -> None:
    for module in ("matplotlib", "jinja2"):
        require(module, "report", "the report")


def write_report(result: Result, path: Path) -> None:
    """Training with `watch` gives it the path of the weights, and a true training curve."""
    check_available()
    from nnspec.report.html.page import page
    from nnspec.report.html.subject import Subject

    write_file(path, page(Subject.of_result(result)))


def write_model_report(
    model: Model, name: str, table: Table, files: Sequence[Path], path: Path
) -> None:
    """What can be drawn of a saved model. `table` is what `Model.labelled` made of the files."""
    check_available()
    from nnspec.report.html.page import page
    from nnspec.report.html.subject import Subject

    write_file(path, page(Subject.of_model(model, name, table, files)))
