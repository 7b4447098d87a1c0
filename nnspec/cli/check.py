"""`nnspec check`."""

from pathlib import Path

import click

from nnspec.cli import shared
from nnspec.cli.shared import FILE, Status, print_json, say, show_diagnostics
from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.wording import counted


@click.command()
@click.argument("specs", metavar="SPEC...", type=FILE, nargs=-1, required=True)
@shared.plugin_option
@shared.data_dir_option
@shared.json_option
def command(
    specs: tuple[Path, ...], plugins: tuple[Path, ...], data_dir: Path | None, as_json: bool
) -> None:
    """Check specs against their data, without training."""
    every: list[Diagnostic] = []
    for spec in specs:
        found = _findings(spec, plugins, data_dir)
        every += found
        if not as_json:
            show_diagnostics(found)
            say(f"{spec}: {_verdict(found)}")
    if as_json:
        print_json([diagnostic.to_json() for diagnostic in every])
    if any(diagnostic.severity == "error" for diagnostic in every):
        raise click.exceptions.Exit(Status.WRONG)


def _findings(spec: Path, plugins: tuple[Path, ...], data_dir: Path | None) -> list[Diagnostic]:
    from nnspec.api import compile_file

    try:
        return list(compile_file(spec, plugins=plugins, data_dir=data_dir).diagnostics)
    except SpecError as fault:
        return list(fault.diagnostics)


def _verdict(found: list[Diagnostic]) -> str:
    errors, warnings = (sum(d.severity == level for d in found) for level in ("error", "warning"))
    verdict = counted(errors, "error") if errors else "ok"
    return f"{verdict}, {counted(warnings, 'warning')}" if warnings else verdict
