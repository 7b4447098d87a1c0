"""`nnspec init`: a commented starter spec for a data file."""

import os
from pathlib import Path

import click

from nnspec.cli import shared


@click.command("init")
@click.argument("data", type=shared.FILE)
@click.option("-o", "--output", type=shared.FILE, help="Where to write it; `-` only prints it.")
@click.option("--predict", "target", metavar="COLUMN", help="The target, in place of a guess.")
@shared.force_option
@shared.plugin_option
def command(
    data: Path, output: Path | None, target: str | None, force: bool, plugins: tuple[Path, ...]
) -> None:
    """Write a commented starter spec for DATA, named after it, and print it."""
    from nnspec.dataset.starter import starter_for
    from nnspec.files import check_destination, write_file
    from nnspec.registry import load_registry

    output = output or Path(Path(data.name.removesuffix(".gz")).stem + ".nn")
    writes = str(output) != "-"
    if writes:
        # The shell has already made the file, empty, in `nnspec init x.csv > x.nn`.
        is_empty = output.is_file() and not output.stat().st_size
        check_destination(output, [data], replace=force or is_empty)
    text = starter_for(
        _seen_from(output.parent, data), output.parent, load_registry(plugins), target
    )
    if writes:
        write_file(output, text)
    click.echo(text, nl=False)
    if writes:
        click.echo(err=True)
        shared.say(f"Wrote {output}. Next: nnspec run {output}", stderr=True)


def _seen_from(folder: Path, data: Path) -> str:
    """A spec's paths are relative to the spec, with the slashes that every system takes."""
    if data.is_absolute() or data.resolve().anchor != folder.resolve().anchor:
        return data.absolute().as_posix()
    path = os.path.relpath(data.parent.resolve() / data.name, folder.resolve())
    return path.replace(os.sep, "/")
