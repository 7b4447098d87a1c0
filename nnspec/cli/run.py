"""`nnspec run`."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nnspec.cli import shared
from nnspec.cli.shared import FILE, Status, console, print_json, say, show_diagnostics
from nnspec.diagnostics import Diagnostic, SpecError, error

if TYPE_CHECKING:
    from rich.console import Console

    from nnspec.api import Program
    from nnspec.training import Result, TrainingStatus


@click.command()
@click.argument("spec", type=FILE)
@click.option("--save", type=FILE, metavar="MODEL", help="Save the trained model.")
@click.option("--from", "model", type=FILE, metavar="MODEL", help="Start from a saved model.")
@click.option("--report", type=FILE, metavar="FILE.html", help="Write a page of plots and scores.")
@click.option("--figures", type=FILE, metavar="FOLDER", help="Write the plots and an animation.")
@shared.seed_option
@shared.engine_option
@shared.jobs_option
@click.option("--cluster", metavar="ADDRESS", help="Train on the workers of this Dask scheduler.")
@click.option("--checkpoint", type=FILE, metavar="FILE", help="Save progress here, and resume it.")
@shared.plugin_option
@shared.data_dir_option
@shared.force_option
@shared.json_option
@click.option("--weights", is_flag=True, help="Print the weights too.")
def command(
    spec: Path,
    save: Path | None,
    model: Path | None,
    report: Path | None,
    figures: Path | None,
    seed: int | None,
    plugins: tuple[Path, ...],
    data_dir: Path | None,
    force: bool,
    as_json: bool,
    weights: bool,
    **training: Any,
) -> None:
    """Compile a spec, train it and print the result.

    SPEC is a file, or the name of a bundled example such as xor.nn.
    """
    from nnspec.api import compile_file
    from nnspec.report.html import write_figures, write_report

    program = compile_file(spec, plugins=plugins, data_dir=data_dir, seed=seed, from_model=model)
    printer = _DiagnosticPrinter()
    printer.show(program.diagnostics)
    _check_destinations(program, save, report, figures, training["checkpoint"], force)
    result = _train(program, printer, watch=bool(report or figures), **training)
    # The model goes first, and no failure keeps the steps after it from being tried.
    place = save and (save if force else _choose_place(result, save))
    faults = _save(result, place)
    is_saved = bool(result.model and place and not faults)
    if is_saved and place != save:
        faults += (_warn_model_kept(result, save, place),)
    try:
        if not as_json:
            from nnspec.report.terminal import show_result

            show_result(result, console(), weights=weights)
    finally:
        printer.show([*result.diagnostics, *faults])
        if is_saved:
            say(f"saved the model as {place}", stderr=True)
        try:
            faults += _write("report", write_report, result, report)
            faults += _write("figures", write_figures, result, figures)
        finally:
            printer.show(faults)
            if as_json:  # last, so that it holds the faults
                whole = replace(result, diagnostics=(*result.diagnostics, *faults))
                print_json(whole.to_json(weights=weights))
    if any(fault.severity == "error" for fault in faults):
        raise click.exceptions.Exit(Status.WRONG)
    if result.interrupted or not result.passed:
        raise click.exceptions.Exit(Status.INTERRUPTED if result.interrupted else Status.FAILED)


class _DiagnosticPrinter:
    """Prints each diagnostic once, as soon as it is known, above any progress bar."""

    def __init__(self) -> None:
        self._shown: set[str] = set()

    @cached_property
    def screen(self) -> Console:
        return console(stderr=True)

    def show(self, diagnostics: Iterable[Diagnostic]) -> None:
        if news := [note for note in dict.fromkeys(diagnostics) if note.message not in self._shown]:
            self._shown.update(note.message for note in news)
            show_diagnostics(news, self.screen)


def _check_destinations(
    program: Program,
    save: Path | None,
    report: Path | None,
    figures: Path | None,
    checkpoint: Path | None,
    force: bool,
) -> None:
    from nnspec.report.html import check_report_path, prepare_figures_folder
    from nnspec.support.files import check_destination, check_replaceable, check_safetensors_name

    named = [path for path in (save, report, checkpoint, figures) if path]
    for index, path in enumerate(named):
        if os.path.realpath(path) in map(os.path.realpath, named[:index]):
            message = f"two options would write `{path}`"
            raise error("destination", message, help="give each a file of its own")
    with ExitStack() as on_failure:
        if figures and prepare_figures_folder(figures):  # first, since the others may go inside it
            on_failure.callback(figures.rmdir)
        for path in filter(None, (save, report, checkpoint)):
            check_destination(path, program.files)
        if save:
            otherwise = "; `nnspec export` makes other formats of it"
            check_safetensors_name(save, "a saved model", otherwise)
            if not force:
                check_replaceable(save, "a model", _is_model)
        if report:
            check_report_path(report, force=force)
        on_failure.pop_all()


def _is_model(path: Path) -> bool:
    """Tells whether the file starts as a saved model does, even if the rest is damaged."""
    from nnspec.model.storage.file import KEY
    from nnspec.support.files import first_bytes

    return f'"__metadata__":{{"{KEY}"'.encode() in first_bytes(path, 64)


def _train(program: Program, printer: _DiagnosticPrinter, **options: Any) -> Result:
    from nnspec.api import Interrupted

    bar: Any = nullcontext()
    if sys.stderr.isatty():
        from nnspec.report.terminal import show_progress_bar

        bar = show_progress_bar(printer.screen)
    with bar as draw:

        def observe(status: TrainingStatus) -> None:
            printer.show(status.diagnostics)
            if draw:
                draw(status)

        try:
            return program.run(observer=observe, **options)
        except Interrupted as interruption:
            return interruption.result


def _choose_place(result: Result, path: Path) -> Path:
    """Chooses where to save. A failed or interrupted run takes a new name if `path` is in use."""
    from nnspec.support.files import has_content, name_beside

    if (result.passed and not result.interrupted) or not has_content(path):
        return path
    return name_beside(path, "interrupted" if result.interrupted else "failed")


def _warn_model_kept(result: Result, kept: Path | None, place: Path | None) -> Diagnostic:
    cause = "the run was interrupted" if result.interrupted else "an `expect` failed"
    message = f"{cause}, so `{kept}` stays as it was, and this model is in `{place}`"
    advice = "with `--force`, any run replaces the saved model"
    return Diagnostic("model-kept", message, help=advice, severity="warning")


def _save(result: Result, path: Path | None) -> tuple[Diagnostic, ...]:
    """Saves the model, in a temporary folder if `path` fails, and gives any faults."""
    if not (result.model and path):
        return ()
    try:
        result.model.save(path)
    except SpecError as fault:
        with suppress(SpecError, OSError):
            spare = Path(tempfile.mkdtemp(prefix="nnspec-"), path.name)
            result.model.save(spare)
            return (replace(fault.diagnostics[0], help=f"the model is in `{spare}` instead"),)
        return fault.diagnostics
    return ()


def _write(
    noun: str, write: Callable[[Result, Path], Any], result: Result, path: Path | None
) -> tuple[Diagnostic, ...]:
    """Writes the report or the figures if they have a path, and gives any faults or notes."""
    if not path:
        return ()
    try:
        notes = write(result, path) or ()
    except SpecError as fault:
        return fault.diagnostics
    say(f"wrote the {noun} to {path}", stderr=True)
    return tuple(notes)
