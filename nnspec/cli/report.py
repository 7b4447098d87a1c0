"""`nnspec report`."""

import time
from pathlib import Path

import click

from nnspec.cli.applying import ModelOnFile, with_model_on_file
from nnspec.cli.shared import FILE, say


@click.command()
@with_model_on_file
@click.option(
    "-o", "--output", type=FILE, required=True, metavar="FILE.html", help="The page to write."
)
def command(job: ModelOnFile, output: Path) -> None:
    """Write a page of plots and scores for a saved model on labelled rows."""
    from nnspec.files import check_destination, digests
    from nnspec.report.html import check_report, write_model_report

    check_destination(output, job.files)
    check_report(output)
    model, began = job.model, time.time()
    table = job.labelled()
    write_model_report(model, job.model_file.name, table, digests(job.data_files, began), output)
    say(f"wrote the report to {output}", stderr=True)
