"""`nnspec run`."""

from __future__ import annotations

import io
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nnspec.cli import shared
from nnspec.cli.shared import FILE, Status, console, print_json, show_diagnostics
from nnspec.diagnostics import error

if TYPE_CHECKING:
    from nnspec.api import Program
    from nnspec.training import Result


@click.command()
@click.argument("spec", type=FILE)
@click.option("--save", type=FILE, metavar="MODEL", help="Save the trained model.")
@click.option("--report", type=FILE, metavar="FILE.html", help="Write a page of plots and scores.")
@shared.seed_option
@shared.engine_option
@click.option("--jobs", type=click.IntRange(1, 4096), metavar="N", help="Use N cores, not all.")
@click.option("--cluster", metavar="ADDRESS", help="Train on the workers of this Dask scheduler.")
@click.option("--checkpoint", type=FILE, metavar="FILE", help="Save progress here, and resume it.")
@shared.plugin_option
@shared.data_dir_option
@shared.json_option
@click.option("--weights", is_flag=True, help="Print the weights too.")
def command(
    spec: Path,
    save: Path | None,
    report: Path | None,
    seed: int | None,
    plugins: tuple[Path, ...],
    data_dir: Path | None,
    as_json: bool,
    weights: bool,
    **training: Any,
) -> None:
    """Compile a spec, train it and print the result.

    SPEC is a file, or the name of a bundled example such as xor.nn.
    """
    from nnspec.api import compile_file

    program = compile_file(spec, plugins=plugins, data_dir=data_dir, seed=seed)
    show_diagnostics(program.diagnostics)
    _check_destinations(program, [save, report, training["checkpoint"]])
    if report:
        from nnspec.report.html import check_available

        check_available()
    result = _train(program, watch=report is not None, **training)
    try:  # the files are written even if nobody reads standard output
        _show(result, as_json, weights)
    finally:
        show_diagnostics(result.diagnostics[len(program.diagnostics) :])
        _write(result, save, report)
    if result.interrupted or not result.passed:
        raise click.exceptions.Exit(Status.INTERRUPTED if result.interrupted else Status.FAILED)


def _check_destinations(program: Program, paths: list[Path | None]) -> None:
    from nnspec.files import check_destination

    named = [path for path in paths if path]
    for index, path in enumerate(named):
        check_destination(path, program.files)
        if path.resolve() in (other.resolve() for other in named[:index]):
            message = f"two options would write `{path}`"
            raise error("destination", message, help="give each a file of its own")


def _train(program: Program, **options: Any) -> Result:
    from nnspec.api import Interrupted

    bar: Any = nullcontext()
    if sys.stderr.isatty():
        from nnspec.report.progress import progress_bar

        bar = progress_bar(console(stderr=True))
    with bar as observer:
        try:
            return program.run(observer=observer, **options)
        except Interrupted as interruption:
            return interruption.result


def _show(result: Result, as_json: bool, weights: bool) -> None:
    if as_json:
        print_json(result.to_json(weights=weights))
        return
    from nnspec.report.terminal import show_result

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every encoding has arrows
    show_result(result, console(), weights=weights)


def _write(result: Result, save: Path | None, report: Path | None) -> None:
    if result.model is None:
        return
    if save:
        result.model.save(save)
        click.echo(f"saved the model as {click.format_filename(save)}", err=True)
    if report:
        from nnspec.report.html import write_report

        write_report(result, report)
        click.echo(f"wrote the report to {click.format_filename(report)}", err=True)
