"""The commands on a saved model, and what they share with `predict`."""

from __future__ import annotations

import json
import os
import shlex
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nnspec.cli import shared
from nnspec.cli.shared import FILE, console, print_json, say, show_diagnostics
from nnspec.diagnostics import Advice, Diagnostic, SpecError

if TYPE_CHECKING:
    from nnspec.dataset import Dataset
    from nnspec.model import Model
    from nnspec.plan import Call
    from nnspec.registry import Registry
    from nnspec.table import Table


@dataclass(frozen=True)
class ModelOnFile:
    """A saved model, and the file that a command applies it to."""

    model_file: Path
    data_file: Path
    options: dict[str, Any]  # for the reader
    plugins: tuple[Path, ...]
    folder: Path  # in which the reader finds its files

    @property
    def data_files(self) -> list[Path]:
        named = [self.folder / text for text in self.options.values() if isinstance(text, str)]
        return [self.folder / self.data_file, *filter(os.path.isfile, named)]

    @property
    def files(self) -> list[Path]:
        return [self.model_file, *self.data_files, *self.plugins]

    @cached_property
    def model(self) -> Model:
        from nnspec.model import load

        return load(self.model_file, self.plugins)

    def chunks(self, more: int = 0) -> Iterator[Table]:
        return self.model.read_file_chunks(*self._choose_reader(), self.folder, more)

    def read_whole(self) -> Table:
        from nnspec.dataset import read

        return read(*self._choose_reader(), self.folder, self.model.source.picture)

    def read_labelled(self, by: str | None = None) -> Dataset:
        """Reads the rows that can be scored, and prints any notes on them."""
        dataset = self.model.labelled_dataset(self.read_whole(), by)
        show_diagnostics(map(self.reword_advice, dataset.notes))
        return dataset

    def reword_advice(self, diagnostic: Diagnostic) -> Diagnostic:
        """Rewords advice on a reader's option, so that it says to pass `--read`."""
        from nnspec.dataset.reading import spell_advised_options

        def advise(name: str, value: Any) -> str:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            return f"pass `--read {shlex.quote(f'{name}={text}')}`"

        if not isinstance(diagnostic.help, Advice):  # the reader may be what failed
            return diagnostic
        return spell_advised_options(diagnostic, self._choose_reader()[0].arguments, advise)

    def _choose_reader(self) -> tuple[Call, Registry]:
        from nnspec.registry import Registry

        registry = self.model.registry or Registry()
        call = self.model.source.reader_for(self.data_file, registry, self.folder, self.options)
        return call, registry


def _parse_reader_options(_: object, __: object, settings: tuple[str, ...]) -> dict[str, Any]:
    options = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise click.BadParameter(f"{setting!r} is not of the form NAME=VALUE")
        try:
            options[name.strip()] = json.loads(text)
        except (ValueError, RecursionError):
            options[name.strip()] = text.strip() or text
    return options


def with_model_on_file(command: Callable[..., None]) -> Callable[..., None]:
    """Adds MODEL, DATA and their options, and passes them on as one `ModelOnFile`."""

    @click.argument("model", type=FILE)
    @click.argument("data", type=FILE)
    @click.option(
        "--read",
        "options",
        metavar="NAME=VALUE",
        multiple=True,
        callback=_parse_reader_options,
        help="Give the reader an option, such as skip=2. May be repeated.",
    )
    @shared.plugin_option
    @click.option("--data-dir", type=shared.FOLDER, default=".", help="Look for DATA here.")
    @wraps(command)
    def run_command(model: Path, data: Path, **others: Any) -> None:
        options, plugins, folder = map(others.pop, ("options", "plugins", "data_dir"))
        job = ModelOnFile(model, data, options, plugins, folder)
        try:
            command(job, **others)
        except SpecError as fault:
            raise SpecError(*map(job.reword_advice, fault.diagnostics)) from None

    return run_command


@click.command()
@with_model_on_file
@click.option("--by", metavar="COLUMN", help="Also score the rows of each value of this column.")
@shared.json_option
def evaluate(job: ModelOnFile, by: str | None, as_json: bool) -> None:
    """Score a saved model on labelled rows, beside its baselines."""
    scores = job.model.scores(job.read_labelled(by), by)
    if as_json:
        print_json(scores)
        return
    from nnspec.views.scores import tabulate_group_scores, tabulate_parts, tabulate_score_details
    from nnspec.views.text import label

    terminal, part, baselines = console(), job.data_file.name, scores["baselines"]
    summary = tabulate_parts({part: scores}, {part: baselines})
    details = tabulate_score_details(label(part), scores, baselines, terminal.width)
    groups = tabulate_group_scores(scores) if by is not None else []
    shared.show_tables([summary, *details, *groups], terminal)


@click.command()
@with_model_on_file
@click.option(
    "-o", "--output", type=FILE, required=True, metavar="FILE.html", help="The page to write."
)
@shared.force_option
def report(job: ModelOnFile, output: Path, force: bool) -> None:
    """Write a page of plots and scores for a saved model on labelled rows."""
    from nnspec.report.html import check_report_path
    from nnspec.support.files import check_destination, digests, write_file

    check_destination(output, job.files)
    check_report_path(output, force=force)
    from nnspec.report.html.page import render_page
    from nnspec.views.report import report_on_model
    from nnspec.views.subject import Subject

    model, began = job.model, time.time()
    rows = job.read_labelled()
    subject = Subject.of_model(model, job.model_file.name, rows, digests(job.data_files, began))
    write_file(output, render_page(report_on_model(subject)))
    say(f"wrote the report to {output}", stderr=True)


@click.command()
@click.argument("model", type=FILE)
@click.option("-o", "--output", type=FILE, required=True, metavar="FILE", help="The file to write.")
@shared.choice_option(
    "--precision",
    ["double", "single"],
    "Work in double precision (the default), or for ONNX and C in single.",
)
@shared.force_option
@shared.plugin_option
def export(
    model: Path, output: Path, precision: str, force: bool, plugins: tuple[Path, ...]
) -> None:
    """Write a saved model as ONNX, C, Python, JavaScript, a web page, a workbook or equations.

    The ending of FILE chooses: .onnx, .c, .py, .js (or .mjs), .html, .xlsx or .txt.
    Each takes raw values.
    """
    from nnspec.model import load
    from nnspec.model.export import export as write
    from nnspec.support.files import check_destination

    check_destination(output, [model, *plugins], replace=force)
    show_diagnostics(write(load(model, plugins), output, precision))
    say(f"wrote {output}", stderr=True)
