"""`nnspec predict` and `nnspec explain`, which add columns to each row of a file."""

from __future__ import annotations

import csv
import json
import re
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import chain, dropwhile, islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import click

from nnspec.cli import shared
from nnspec.cli.applying import ModelOnFile, with_model_on_file
from nnspec.cli.shared import FILE, console, show_diagnostics
from nnspec.diagnostics import Diagnostic, error
from nnspec.support.resources import overlapped, require_spare_memory
from nnspec.wording import counted

if TYPE_CHECKING:
    from nnspec.model.predicting.predictions import Answered, Prediction
    from nnspec.table import Table

Block = tuple["Table", "list[Prediction]"]
Blocks = Iterable[Block]

# Endings that promise another format, besides those that `mimetypes` knows.
_OTHER_FORMATS = (".xlsx", ".xlsm", ".ods", ".parquet", ".pq", ".feather", ".arff", ".npy", ".pkl")
_IMAGE_ENDINGS = (".png", ".svg")
_MOST_NOTES = 10  # on lines that are not rows
_LONGEST_HEADER = 2**24  # characters
# The names of the columns that `predict` and `explain` add: by word, by class, and by unit.
_ADDED_NAME = re.compile(r"(predicted|confidence|low|high|effect|base)(_.*)?|.+=.*|.+_\d+", re.S)
_NUMBER = re.compile(r"-?([\d.]+)(?:e[+-]?\d+)?", re.IGNORECASE)
_MOMENT = re.compile(r"[-\d]+[-:][-\d :.+T]+")
_USUAL_DIGITS = range(7, 13)  # of the longest among some numbers that were written here
_SAMPLE_ROWS = 20

_output_option = click.option(
    "-o", "--output", type=FILE, metavar="FILE", help="Write here, not to the terminal."
)


@click.command()
@with_model_on_file
@_output_option
@click.option(
    "--layer",
    "layers",
    metavar="NAME",
    multiple=True,
    help="Add the outputs of this hidden layer too. May be repeated.",
)
@shared.count_option("--ahead", None, "Write only the next N periods of each series.")
@shared.force_option
@shared.json_option
def predict(
    job: ModelOnFile,
    output: Path | None,
    layers: tuple[str, ...],
    ahead: int | None,
    force: bool,
    as_json: bool,
) -> None:
    """Add a saved model's predictions to each row of a file.

    The rows come out as CSV, or as the ending of FILE says: .tsv, .json or .jsonl.
    """
    if not layers:
        _write_rows(job, output, force, as_json, lambda block: block.added, ahead=ahead)
        return
    from nnspec.model.explaining.activations import ActivationColumns

    units = ActivationColumns(job.model, layers)
    _write_rows(
        job, output, force, as_json, lambda x: x.added + units(x), more=units.width, ahead=ahead
    )


@click.command()
@with_model_on_file
@shared.count_option("--row", None, "Draw row N alone, from 1.")
@_output_option
@shared.force_option
@shared.json_option
def explain(
    job: ModelOnFile, row: int | None, output: Path | None, force: bool, as_json: bool
) -> None:
    """Show what each input column adds to each row's prediction.

    Each row gets the columns of `predict`, then `base` and an `effect_` for each input. Those sum
    to the number predicted, or to the probability of the class predicted. `base` is the model's
    answer for a typical row.

    For a model of pictures, `--row` or a single picture draws a map of the pixels: on the
    terminal, or in FILE if that ends in .png or .svg.
    """

    def add_columns(block: Answered) -> list[Prediction]:
        return [*block.added, *job.model.explainer(block)]

    import mimetypes

    is_picture = (mimetypes.guess_type(job.data_file.name)[0] or "").startswith("image/")
    if output and output.suffix.lower() in _IMAGE_ENDINGS and not as_json:
        _write_effect_maps(job, row or (1 if is_picture else None), output, force)
    elif output or as_json or not (row or is_picture):
        _write_rows(job, output, force, as_json, add_columns, row)
    else:
        _draw_effects(job, row or 1)


def _draw_effects(job: ModelOnFile, row: int) -> None:
    from nnspec.report.effects import print_effects
    from nnspec.views.effects import make_effect_tables_and_maps

    explainer = job.model.explainer
    with _answer_rows(job, row=row) as [block]:
        print_effects(make_effect_tables_and_maps(explainer, block, row), console())


def _write_effect_maps(job: ModelOnFile, row: int | None, output: Path, force: bool) -> None:
    from nnspec.report.effects import is_effect_map_file, render_effect_maps
    from nnspec.support.files import check_destination, check_replaceable, write_file
    from nnspec.views.effects import make_effect_tables_and_maps

    if not (explainer := job.model.explainer).picture:
        message = f"cannot write `{output}`: only a model of pictures has a map of its pixels"
        raise error("destination", message, help="end the name in `.csv` to get the effects")
    if row is None:
        message = f"cannot write `{output}`: a map of the pixels shows one row"
        raise error("destination", message, help="choose it, as in `--row 1`")
    check_destination(output, job.files)
    if not force:
        check_replaceable(output, "an earlier map", is_effect_map_file)
    with _answer_rows(job, row=row) as [block]:
        maps = [x for _, x in make_effect_tables_and_maps(explainer, block, row) if x]
        write_file(output, render_effect_maps(maps, output.suffix.lower()))


def _find_row(job: ModelOnFile, blocks: Iterable[Answered], number: int) -> Answered:
    before = 0
    for block in blocks:
        if number <= before + len(block.chunk):
            return block.row(number - before - 1)
        before += len(block.chunk)
    message = f"there is no row {number:,}, as `{job.data_file}` has {counted(before, 'row')}"
    raise error("no-row", message, help="rows count from 1, without the header")


def _write_rows(
    job: ModelOnFile,
    output: Path | None,
    force: bool,
    as_json: bool,
    add_columns: Callable[[Answered], list[Prediction]],
    row: int | None = None,
    more: int = 0,
    ahead: int | None = None,
) -> None:
    """Writes the file's rows, or only that `row`, with the columns added to them.

    `more` counts the columns that are added besides the predictions. With `ahead`, the rows are
    so many coming periods of each series.
    """
    from nnspec.support.files import check_destination, check_replaceable

    write = _choose_writer(output, as_json)
    if output:
        check_destination(output, job.files)
        if not force:
            check_replaceable(output, "earlier answers", partial(_holds_answers, job))

    def pair_with_columns(answered: Iterable[Answered]) -> Blocks:
        for block in answered:
            added = add_columns(block)
            if not output:  # from here on, a failure cannot be told as JSON of its own
                click.get_current_context().meta[shared.OWES_JSON] = False
            yield _drop_pixels(block.chunk), added

    with _answer_rows(job, more, ahead, row) as answered, _open_output(output) as stream:
        write(pair_with_columns(answered), stream)


def _drop_pixels(chunk: Table) -> Table:
    names = [name for name in chunk.names if name not in chunk.pixels]
    return chunk.select(names) if chunk.picture else chunk


def _holds_answers(job: ModelOnFile, path: Path) -> bool:
    """Tells whether the file is an earlier output of these commands, with nobody's own work in it.

    Apart from the added ones, its columns must be those of the data or of the model.
    """
    from nnspec.model.predicting.ahead import STEP_COLUMN

    with closing(_read_written_rows(path)) as rows:
        names = list(first := next(rows, {}))
        ending = list(takewhile(_ADDED_NAME.fullmatch, reversed(names)))[::-1]
        chunk, model = next(job.chunks()), job.model
        given, needed = _drop_pixels(chunk).names, set(model.columns) - chunk.pixels
        known = {*given, *model.columns, *model.target_columns}
        if model.source.is_series:  # the coming periods have no column that is only looked back at
            fields = (field.name for field in model.encoding.fields)
            needed = set(model.source.lineage.origins(fields, present=True))
            known.add(STEP_COLUMN)
        added = list(dropwhile(lambda x: x in known or not x.startswith("predicted_"), ending))
        copied = names[: len(names) - len(added)]
        has_inputs = tuple(copied) == given or known >= set(copied) >= needed
        if not (added and has_inputs):
            return False
        answered = (row for row in chain([first], rows) if row.get(added[0]))
        sample = list(islice(answered, _SAMPLE_ROWS))
    predicted = [name for name in added if name.startswith("predicted_")]
    cells = (row.get(name) for row in sample for name in added if name not in predicted)
    if not (sample and all(_NUMBER.fullmatch(x) or _MOMENT.fullmatch(x) for x in cells if x)):
        return False
    return all(
        name.replace("predicted_", "confidence_", 1) in added
        or _are_computed([row.get(name, "") for row in sample])
        for name in predicted
    )


def _are_computed(cells: list[str]) -> bool:
    """Tells whether these are dates, or numbers with as many digits as an answer has."""
    numbers = (match[1] for match in _NUMBER.finditer(" ".join(cells)))
    digits = max((len(number.replace(".", "").strip("0")) for number in numbers), default=0)
    return digits in _USUAL_DIGITS or all(map(_MOMENT.fullmatch, filter(None, cells)))


def _read_written_rows(path: Path) -> Generator[dict[str, str], None, None]:
    """Yields a file's rows, and stops at the first that these commands could not have written."""
    with (
        path.open(encoding="utf-8", errors="replace", newline="") as stream,
        suppress(ValueError, RecursionError, csv.Error),
    ):
        lines = iter(partial(stream.readline, _LONGEST_HEADER), "")
        first = next(lines, "")
        if first == "[\n" or first.startswith('{"'):
            for line in lines if first == "[\n" else chain([first], lines):
                if not isinstance(row := json.loads(line.rstrip(",\n")), dict):
                    return
                yield {name: "" if cell is None else str(cell) for name, cell in row.items()}
            return
        separator = "\t" if path.suffix.lower() == ".tsv" else ","
        records = csv.reader(chain([first], lines), delimiter=separator)
        names = next(records, [])
        yield from (dict(zip(names, cells, strict=True)) for cells in records)


@contextmanager
def _answer_rows(
    job: ModelOnFile, more: int = 0, ahead: int | None = None, row: int | None = None
) -> Iterator[Iterator[Answered]]:
    """Gives the file's chunks, or one `row`, with the answers, and then prints their notes."""
    from nnspec.encoding import Surprises

    model = job.model
    surprises, notes = Surprises(model.encoding), list[Diagnostic]()

    def collect_notes() -> Iterator[Answered]:
        for block in model.answer_chunks(
            partial(job.chunks, more), surprises, job.folder / job.data_file
        ):
            notes.extend(note for note in block.chunk.notes if len(notes) < _MOST_NOTES)
            yield block

    if ahead:
        from nnspec.model.predicting.ahead import forecast_next_periods

        coming = forecast_next_periods(model, job.read_whole(), ahead, surprises)
        notes += coming.chunk.notes[:_MOST_NOTES]
        yield iter([coming])
    elif row:
        from nnspec.model.predicting.rows import RowPredictor

        yield iter([found := _find_row(job, collect_notes(), row)])
        RowPredictor(model, found.chunk).narrow_surprises(surprises, found)
        notes += model.history_notes()
    else:
        yield collect_notes()
        notes += model.history_notes()
    show_diagnostics(map(job.reword_advice, [*notes, *surprises.notes()]))


def _choose_writer(output: Path | None, as_json: bool) -> Callable[[Blocks, TextIO], None]:
    """Chooses the format, and refuses a name that promises another."""
    from mimetypes import MimeTypes

    ending = output.suffix.lower() if output else ""
    if ending in (".jsonl", ".ndjson"):
        return _write_json_lines
    if ending == ".json":
        return _write_json
    is_other = any(MimeTypes().guess_type(f"name{ending}")) or ending in _OTHER_FORMATS
    if ending == ".txt" or not is_other:
        return _write_json if as_json else _write_csv
    if ending in (".csv", ".tsv") and not as_json:
        return partial(_write_csv, separator="," if ending == ".csv" else "\t")
    message = f"predictions cannot be written as `{ending}`" + (" with `--json`" if as_json else "")
    raise error("destination", message, help="end the name in `.csv`, `.tsv`, `.json` or `.jsonl`")


@contextmanager
def _open_output(output: Path | None) -> Iterator[TextIO]:
    from nnspec.support.files import replacing

    if output:
        with replacing(output) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
            yield stream
        return
    yield sys.stdout


def _write_csv(blocks: Blocks, stream: TextIO, separator: str = ",") -> None:
    require_spare_memory()
    from nnspec.cli.csv_text import CsvDialect

    dialect = CsvDialect(separator, is_terminal=stream.isatty())

    def format_block(block: Block) -> tuple[list[str], memoryview]:
        return _list_names(*block), dialect.rows(*block)

    for number, (names, rows) in enumerate(overlapped(format_block, blocks)):
        if number == 0:
            stream.write(dialect.header(names))
        stream.write(str(rows, "utf-8"))


def _list_names(chunk: Table, added: list[Prediction]) -> list[str]:
    return [*chunk.names, *(column.title for column in added)]


def _write_json(blocks: Blocks, stream: TextIO) -> None:
    opening = "[\n"
    for row in _format_json_rows(blocks):
        stream.write(opening + row)
        opening = ",\n"
    stream.write("\n]\n")


def _write_json_lines(blocks: Blocks, stream: TextIO) -> None:
    stream.writelines(row + "\n" for row in _format_json_rows(blocks))


def _format_json_rows(blocks: Blocks) -> Iterator[str]:
    """Yields each row as a JSON object. The file's own cells stay as they were spelt."""
    for chunk, added in blocks:
        names = _list_names(chunk, added)
        cells = [column.texts() for column in chunk.stored_columns]
        for row in zip(*cells, *(column.to_json() for column in added), strict=True):
            yield json.dumps(dict(zip(names, row, strict=True)))
