"""What the commands that apply a saved model to a file have in common."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nnspec.cli import shared
from nnspec.cli.shared import FILE, show_diagnostics
from nnspec.diagnostics import Diagnostic, SpecError

if TYPE_CHECKING:
    from nnspec.model import Model
    from nnspec.plan import Call
    from nnspec.registry import Registry
    from nnspec.table import Table


@dataclass(frozen=True)
class Job:
    model_file: Path
    data_file: Path
    options: dict[str, Any]  # for the reader
    plugins: tuple[Path, ...]
    folder: Path  # in which the reader finds its files

    @property
    def data_files(self) -> list[Path]:
        named = [self.folder / each for each in self.options.values() if isinstance(each, str)]
        return [self.folder / self.data_file, *filter(os.path.isfile, named)]

    @property
    def files(self) -> list[Path]:
        return [self.model_file, *self.data_files, *self.plugins]

    def model(self) -> Model:
        from nnspec.model import load

        return load(self.model_file, self.plugins)

    def chunks(self, model: Model) -> Iterator[Table]:
        from nnspec.dataset import read_chunks

        optional = [name for name in model.target_columns if name not in model.columns]
        return read_chunks(*self._reader(model), self.folder, optional)

    def labelled(self, model: Model) -> Table:
        """The rows that can be scored. Notes on them go to standard error."""
        from nnspec.dataset import read

        table, notes = model.labelled(read(*self._reader(model), self.folder))
        show_diagnostics(notes)
        return table

    def _reader(self, model: Model) -> tuple[Call, Registry]:
        from nnspec.registry import load_registry

        registry = load_registry(self.plugins)
        return model.source.reader_for(
            self.data_file, registry, self.folder, self.options
        ), registry


def _reader_options(_: object, __: object, settings: tuple[str, ...]) -> dict[str, Any]:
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


def _advised_here(diagnostic: Diagnostic) -> Diagnostic:
    """A reader's advice is written for a spec, and these commands have none."""
    if "give the reader" not in (advice := diagnostic.help or ""):
        return diagnostic
    advice = advice.partition("; if the column holds categories")[0]
    return replace(diagnostic, help=f"{advice}, as `--read 'NAME=VALUE'`")


def with_job(command: Callable[..., None]) -> Callable[..., None]:
    """Adds MODEL, DATA and their options, and passes them on as one `Job`."""

    @click.argument("model", type=FILE)
    @click.argument("data", type=FILE)
    @click.option(
        "--read",
        "options",
        metavar="NAME=VALUE",
        multiple=True,
        callback=_reader_options,
        help="Give the reader an option, such as skip=2. May be repeated.",
    )
    @shared.plugin_option
    @click.option(
        "--data-dir",
        type=click.Path(path_type=Path, exists=True, file_okay=False),
        default=".",
        help="Look for DATA here.",
    )
    @wraps(command)
    def wrapped(
        model: Path,
        data: Path,
        options: dict[str, Any],
        plugins: tuple[Path, ...],
        data_dir: Path,
        **others: Any,
    ) -> None:
        try:
            command(Job(model, data, options, plugins, data_dir), **others)
        except SpecError as fault:
            raise SpecError(*map(_advised_here, fault.diagnostics)) from None

    return wrapped
