"""`nnspec fmt`."""

from pathlib import Path

import click

from nnspec.cli.shared import FILE, Status, say, show_diagnostics
from nnspec.diagnostics import SpecError


@click.command()
@click.argument("specs", metavar="SPEC...", type=FILE, nargs=-1, required=True)
@click.option("--check", is_flag=True, help="Change nothing; exit with 1 if a spec would change.")
def command(specs: tuple[Path, ...], check: bool) -> None:
    """Format specs in place. Comments stay, and so does the meaning."""
    status = Status.DONE
    for spec in specs:
        try:
            status = max(status, _format(spec, check))
        except SpecError as fault:
            show_diagnostics(fault.diagnostics)
            status = Status.WRONG
    raise click.exceptions.Exit(status)


def _format(spec: Path, check: bool) -> Status:
    from nnspec.api import read_spec
    from nnspec.files import check_destination, write_file
    from nnspec.language.formatter import format_spec

    text = read_spec(spec)
    tidy = format_spec(text, str(spec))
    if tidy == text:
        return Status.DONE
    if not check:
        check_destination(spec)
        write_file(spec, tidy)
    say(f"{'would format' if check else 'formatted'} {spec}")
    return Status.FAILED if check else Status.DONE
