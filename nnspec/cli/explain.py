"""`nnspec explain`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nnspec.cli import shared
from nnspec.cli.applying import ModelOnFile, with_model_on_file
from nnspec.cli.predict import answering, write_rows
from nnspec.cli.shared import FILE, console
from nnspec.diagnostics import error
from nnspec.wording import counted

if TYPE_CHECKING:
    from nnspec.model.predicting.predictions import Answered, Prediction


@click.command()
@with_model_on_file
@click.option("--row", type=click.IntRange(1), metavar="N", help="Draw row N alone, from 1.")
@click.option("-o", "--output", type=FILE, metavar="FILE", help="Write here, not to the terminal.")
@shared.force_option
@shared.json_option
def command(
    job: ModelOnFile, row: int | None, output: Path | None, force: bool, as_json: bool
) -> None:
    """Show what each input column adds to each row's prediction.

    Each row gets the columns of `predict`, then `base` and an `effect_` for each input. Those sum
    to the number predicted, or to the probability of the class predicted. `base` is the model's
    answer for a typical row.
    """

    def columns_for(block: Answered) -> list[Prediction]:
        return [*block.added, *job.model.explainer(block)]

    if output or as_json or row is None:
        write_rows(
            job, output, force, as_json, columns_for, lambda x: [_row(job, x, row)] if row else x
        )
        return
    from nnspec.report.console import render_table
    from nnspec.views.effects import tabulate_effects

    explainer, terminal = job.model.explainer, console()
    with answering(job) as blocks:
        for place, table in enumerate(tabulate_effects(explainer, _row(job, blocks, row), row)):
            if place:
                terminal.print()
            terminal.print(render_table(table))


def _row(job: ModelOnFile, blocks: Iterable[Answered], number: int) -> Answered:
    before = 0
    for block in blocks:
        if number <= before + len(block.chunk):
            return block.row(number - before - 1)
        before += len(block.chunk)
    message = f"there is no row {number:,}, as `{job.data_file}` has {counted(before, 'row')}"
    raise error("no-row", message, help="rows count from 1, without the header")
