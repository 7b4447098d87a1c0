"""`nnspec evaluate`."""

import click

from nnspec.cli import shared
from nnspec.cli.applying import ModelOnFile, with_model_on_file
from nnspec.cli.shared import console, print_json


@click.command()
@with_model_on_file
@shared.json_option
def command(job: ModelOnFile, as_json: bool) -> None:
    """Score a saved model on labelled rows, beside its baselines."""
    scores = job.model.scores(job.labelled())
    if as_json:
        print_json(scores)
        return
    from nnspec.report import tables

    terminal, part = console(), job.data_file.name
    terminal.print(tables.part_scores({part: scores}, {part: scores["baselines"]}))
    name = tables.label(part)
    details = [
        tables.target_scores(name, scores),
        *tables.class_scores(name, scores, terminal.width),
    ]
    for table in filter(None, details):
        terminal.print()
        terminal.print(table)
