"""`nnspec play`."""

import signal
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Thread

import click

from nnspec import examples
from nnspec.cli import shared
from nnspec.cli.shared import FILE, say
from nnspec.extras import require
from nnspec.files import write_file
from nnspec.play.document import START, Document, Version
from nnspec.play.folder import Folder
from nnspec.play.relay import Relay
from nnspec.play.worker import Worker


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
    if plugins:
        from nnspec.registry import load_registry

        load_registry(plugins)  # so that a broken one is reported here
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):  # so that an unsaved spec is rescued
        signal.signal(getattr(signal, name), signal.default_int_handler)
    with ExitStack() as stack:
        is_file = spec is not None and (spec.exists() or str(spec) not in examples.bundled())
        tray = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nnspec-")))
        folder = Folder(Path.cwd().resolve(), spec.parent if spec and is_file else Path(), tray)
        # The worker loads the compiler while this process loads the server.
        worker = stack.enter_context(closing(Worker(folder, plugins)))
        for module in ("starlette", "uvicorn", "websockets"):
            require(module, "play", "the live page")
        from nnspec.play.server import Server, listening

        document = Document(_first_version(spec, folder, is_file), folder, is_file)
        stack.callback(_rescue, document)
        relay = stack.enter_context(closing(Relay(document, worker)))
        server = Server(relay, stack.enter_context(listening(port)))
        click.echo(server.address)
        say("The page is at that address until you press Ctrl-C.", stderr=True)
        if not no_browser:
            Thread(target=click.launch, args=[server.address], daemon=True).start()
        server.run()


def _first_version(spec: Path | None, folder: Folder, is_file: bool) -> Version:
    if spec is None:
        return Version(START, "play.nn")
    return Version.read(spec) if is_file else Version(folder.example(str(spec)), str(spec))


def _rescue(document: Document) -> None:
    if not document.is_saved:
        spare = Path(tempfile.mkdtemp(prefix="nnspec-"), document.version.name)
        write_file(spare, document.version.text)
        say(f"the spec was not saved, so it is in {spare}", stderr=True)
