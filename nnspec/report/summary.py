"""A result's tables as plain text cells, for the page and the notebook."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from nnspec.model import Scores
from nnspec.report import tables
from nnspec.report.diagnostics import visible

if TYPE_CHECKING:
    from rich.table import Table

    from nnspec.training import Result

Cells = tuple[list[str], list[list[str]]]  # the header, and the rows


def cells(table: Table) -> Cells:
    """What the terminal would show, so that the two always agree."""
    columns = [[str(cell) for cell in column.cells] for column in table.columns]
    return [str(column.header) for column in table.columns], list(
        map(list, zip(*columns, strict=True))
    )


def judged_part(result: Result) -> tuple[str, dict[str, Scores]]:
    """The part whose scores are the most honest, and the baselines' scores on it."""
    part = next(name for name in ("test", "folds", "validation", "train") if name in result.scores)
    return part, {name: parts[part] for name, parts in result.baselines.items() if part in parts}


def score_rows(parts: Mapping[str, Scores], baselines: Mapping[str, Mapping[str, Scores]]) -> Cells:
    """A baseline's row begins with two spaces."""
    return cells(tables.part_scores(parts, baselines))


def target_rows(scores: Scores) -> Cells:
    table = tables.target_scores("target", scores)
    return cells(table) if table else ([], [])


def expectation_rows(result: Result) -> list[list[str]]:
    return [
        [
            "passed" if each.passed else "FAILED",
            visible(each.text),
            ", ".join(tables.figure(name.rpartition(".")[2], v) for name, v in each.found.items()),
        ]
        for each in result.expectations
    ]
