"""`nnspec plan`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from nnspec.cli import shared
from nnspec.cli.shared import FILE, console, print_json, show_diagnostics
from nnspec.diagnostics import Diagnostic

if TYPE_CHECKING:
    from nnspec.compiler import Compiled


@click.command()
@click.argument("spec", type=FILE)
@click.option("--spec", "as_spec", is_flag=True, help="Print it as a spec that states everything.")
@click.option("--ir", is_flag=True, help="Print the LLVM IR that is generated for it.")
@click.option("--assembly", is_flag=True, help="Print its machine code.")
@shared.json_option
@shared.seed_option
@shared.plugin_option
@shared.data_dir_option
def command(
    spec: Path,
    as_spec: bool,
    ir: bool,
    assembly: bool,
    as_json: bool,
    seed: int | None,
    plugins: tuple[Path, ...],
    data_dir: Path | None,
) -> None:
    """Show what a spec compiles to, with every default that it took."""
    from nnspec.api import compile_file
    from nnspec.plan_json import to_json
    from nnspec.report.plan import show_plan

    if as_spec + ir + assembly + as_json > 1:
        raise click.UsageError("give only one of --spec, --ir, --assembly and --json")
    program = compile_file(spec, plugins=plugins, data_dir=data_dir, seed=seed)
    compiled = program.compiled
    show_diagnostics(program.diagnostics)
    if compiled.search:
        show_diagnostics([_search_note(as_spec)])
    if as_spec:
        click.echo(compiled.to_spec().encode(), nl=False)
    elif ir or assembly:
        click.echo(_listing(compiled, "ir" if ir else "assembly"))
    elif as_json:
        print_json(to_json(compiled.plan))
    else:
        show_plan(compiled, console())


def _search_note(as_spec: bool) -> Diagnostic:
    if as_spec:
        message = "the defaults of a search differ between candidates, so they stay unwritten"
        return Diagnostic("search", message, None, "`nnspec run` writes out the winner", "note")
    return Diagnostic("search", "this is the plan of the search's first candidate", severity="note")


def _listing(compiled: Compiled, form: Literal["ir", "assembly"]) -> str:
    from nnspec.training.prepare import Workspace, prepare
    from nnspec.training.restarts import at_limits

    workspace = Workspace(compiled.dataset, compiled.registry, compiled.folder)
    plan, fitted = at_limits(compiled.plan, compiled.registry), compiled.fitted
    return prepare(
        workspace, plan, fitted.rows.train, encoding=fitted.encoding
    ).compiled_task.listing(form)
