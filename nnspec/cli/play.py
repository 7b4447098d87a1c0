"""`nnspec play`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Thread

import click

from nnspec.cli import shared
from nnspec.cli.shared import FILE, say


@click.command()
@click.argument("spec", type=FILE, required=False)
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Listen here.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@shared.plugin_option
def command(spec: Path | None, port: int, no_browser: bool, plugins: tuple[Path, ...]) -> None:
    """Watch a network learn on a live page, and step through its arithmetic.

    SPEC is a file, or the name of a bundled example such as xor.nn. The page reads no file outside
    the current folder. Ctrl-C ends the command.
    """
    from nnspec.play.launch import launch, write_redirect

    with ExitStack() as stack:
        server = stack.enter_context(launch(spec, port, plugins, partial(say, stderr=True)))
        click.echo(server.address)
        say("the page is at that address until you press Ctrl-C", stderr=True)
        if not no_browser:
            url = stack.enter_context(write_redirect(server.address))
            Thread(target=click.launch, args=[url], daemon=True).start()
        server.run()
