"""`nnspec compare`."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nnspec.cli import shared
from nnspec.cli.shared import FILE, Status, console, print_json, say, show_diagnostics
from nnspec.diagnostics import Diagnostic, error

if TYPE_CHECKING:
    from nnspec.compiler.comparison import Lineup

USUAL_SEEDS, MOST_SEEDS = 5, 1000


@click.command()
@click.argument("specs", type=FILE, nargs=-1, required=True, metavar="SPEC...")
@shared.count_option(
    "--seeds", MOST_SEEDS, f"Train each N times, not {USUAL_SEEDS}.", default=USUAL_SEEDS
)
@click.option("--report", type=FILE, metavar="FILE.html", help="Write a page of overlaid curves.")
@click.option("--seed", type=shared.SEED, metavar="N", help="Begin with this training seed.")
@shared.engine_option
@shared.jobs_option
@shared.plugin_option
@shared.data_dir_option
@shared.force_option
@shared.json_option
def command(
    specs: tuple[Path, ...],
    seeds: int,
    report: Path | None,
    seed: int | None,
    plugins: tuple[Path, ...],
    data_dir: Path | None,
    force: bool,
    as_json: bool,
    **training: Any,
) -> None:
    """Train specs on the same rows and seeds, and show them side by side.

    A spec with `choose` or `candidate` stands for all its candidates. No winner is picked.
    """
    from nnspec.api import MOST_SEED
    from nnspec.report.comparison import print_comparison
    from nnspec.report.terminal import show_progress_bar
    from nnspec.training.comparison import compare

    lineup = _line_up(specs, plugins, data_dir, report, force)
    first = _choose_first_seed(lineup) if seed is None else seed
    series = [(first + step) % (MOST_SEED + 1) for step in range(seeds)]
    with show_progress_bar(console(stderr=True)) if sys.stderr.isatty() else nullcontext() as draw:
        watch = bool(report or as_json)
        comparison = compare(lineup, series, observer=draw, watch=watch, **training)
    if as_json:
        print_json([record.to_json() for record in comparison.records])
    else:
        print_comparison(comparison, console())
    show_diagnostics(comparison.diagnostics)
    if report:
        from nnspec.report.html.page import render_page
        from nnspec.support.files import write_file
        from nnspec.views.comparison import report_on_comparison

        write_file(report, render_page(report_on_comparison(comparison)))
        say(f"wrote the report to {report}", stderr=True)
    if comparison.interrupted:
        raise click.exceptions.Exit(Status.INTERRUPTED)


def _line_up(
    names: tuple[Path, ...],
    plugins: tuple[Path, ...],
    data_dir: Path | None,
    report: Path | None,
    force: bool,
) -> Lineup:
    """Compiles the specs, and checks that the report can be written."""
    from nnspec.api import find_spec, read_spec
    from nnspec.compiler.comparison import compile_comparison
    from nnspec.registry import load_registry
    from nnspec.report.html import check_report_path
    from nnspec.support.files import check_destination

    registry, specs, paths = load_registry(plugins), [], list[Path]()
    for name in names:
        path, notes = find_spec(name)
        show_diagnostics(notes)
        specs.append((read_spec(path), str(name), data_dir or path.parent))
        if path.resolve() in paths:
            raise error("wrong-call", f"`{name}` is named twice", help="name each spec once")
        paths.append(path.resolve())
    lineup = compile_comparison(specs, registry)
    show_diagnostics(lineup.diagnostics)
    if report:
        data = (file for spec in lineup.specs for file in spec.compiled.files)
        check_destination(report, [*paths, *plugins, *data])
        check_report_path(report, force=force)
    return lineup


def _choose_first_seed(lineup: Lineup) -> int:
    """Gives the first seed that a spec states, or else the default."""
    plans = [entry.plan for entry in lineup.entries.values()]
    stated = [plan.train.seed for plan in plans if "train.seed" not in plan.defaults]
    if len(set(stated)) > 1:
        message = f"the specs state different seeds, and all take those from {stated[0]} on"
        show_diagnostics([Diagnostic("shared-seeds", message, severity="note")])
    return stated[0] if stated else plans[0].train.seed
