"""`nnspec export`."""

from pathlib import Path

import click

from nnspec.cli import shared
from nnspec.cli.shared import FILE, say


@click.command()
@click.argument("model", type=FILE)
@click.option("-o", "--output", type=FILE, required=True, metavar="FILE", help="The file to write.")
@shared.force_option
@shared.plugin_option
def command(model: Path, output: Path, force: bool, plugins: tuple[Path, ...]) -> None:
    """Write a saved model as ONNX, C, Python, a workbook or equations.

    The ending of FILE chooses: .onnx, .c, .py, .xlsx or .txt. Each takes raw values.
    """
    from nnspec.files import check_destination
    from nnspec.model import load

    check_destination(output, [model, *plugins], replace=force)
    load(model, plugins).export(output)
    say(f"wrote {output}", stderr=True)
