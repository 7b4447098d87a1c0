"""`nnspec lsp`."""

from pathlib import Path

import click

from nnspec.cli import shared


@click.command()
@shared.plugin_option
@shared.data_dir_option
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # editors pass it
def command(plugins: tuple[Path, ...], data_dir: Path | None) -> None:
    """Serve an editor: diagnostics, completion, help, fixes and formatting."""
    from nnspec.extras import require

    require("pygls", "editor", "the language server")
    from nnspec.editor.analysis import Analyser
    from nnspec.editor.server import create_server
    from nnspec.registry import load_registry

    create_server(Analyser(load_registry(plugins), data_dir)).start_io()
