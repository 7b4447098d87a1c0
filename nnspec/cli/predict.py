"""`nnspec predict`."""

from __future__ import annotations

import csv
import io
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from nnspec.cli import shared
from nnspec.cli.applying import Job, with_job
from nnspec.cli.shared import FILE, show_diagnostics
from nnspec.diagnostics import Diagnostic, error

if TYPE_CHECKING:
    from nnspec.model.predictions import Prediction
    from nnspec.table import Table

_NOT_TEXT = (".xlsx", ".xls", ".parquet", ".gz", ".arff")


@click.command()
@with_job
@click.option("-o", "--output", type=FILE, metavar="FILE", help="Write here, not to the terminal.")
@shared.json_option
def command(job: Job, output: Path | None, as_json: bool) -> None:
    """Add a saved model's predictions to each row of a file, as CSV."""
    from nnspec.encoding import Surprises
    from nnspec.files import check_destination

    if output:
        check_destination(output, job.files)
        if output.suffix.lower() in _NOT_TEXT:
            message = f"predictions are CSV, so `{output.name}` would be misnamed"
            raise error("destination", message, help="end the name in `.csv`")
    model = job.model()
    surprises, notes = Surprises(model.encoding), dict[Diagnostic, None]()

    def chunks() -> Iterator[Table]:
        for chunk in job.chunks(model):
            notes.update(dict.fromkeys(chunk.notes))
            yield chunk

    with _opened(output) as stream:
        (_write_json if as_json else _write_csv)(model.stream(chunks(), surprises), stream)
    show_diagnostics([*notes, *model.history_notes(), *surprises.notes()])


@contextmanager
def _opened(output: Path | None) -> Iterator[TextIO]:
    from nnspec.files import replacing

    if output:
        with replacing(output) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
            yield stream
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    yield sys.stdout


def _write_csv(blocks: Iterable[tuple[Table, list[Prediction]]], stream: TextIO) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    for number, (chunk, added) in enumerate(blocks):
        if number == 0:
            writer.writerow([*chunk.names, *(column.title for column in added)])
        cells = [column.texts() for column in chunk.columns] + [each.texts() for each in added]
        writer.writerows(zip(*cells, strict=True))


def _write_json(blocks: Iterable[tuple[Table, list[Prediction]]], stream: TextIO) -> None:
    """A list with an object for each row. The file's own cells stay as they were spelt."""
    opening = "[\n"
    for chunk, added in blocks:
        names = [*chunk.names, *(column.title for column in added)]
        cells = [column.texts() for column in chunk.columns]
        for row in zip(*cells, *(column.to_json() for column in added), strict=True):
            stream.write(opening + json.dumps(dict(zip(names, row, strict=True))))
            opening = ",\n"
    stream.write("\n]\n")
