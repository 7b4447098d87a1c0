"""Starting the live page's processes, and ending them without losing the spec."""

import signal
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nnspec import examples
from nnspec.extras import require
from nnspec.files import write_file
from nnspec.play.document import START, Document, Version
from nnspec.play.folder import Folder
from nnspec.play.relay import Relay
from nnspec.play.worker import Worker

if TYPE_CHECKING:
    from nnspec.play.server import Server


@contextmanager
def launched(
    spec: Path | None, port: int, plugins: tuple[Path, ...], tell: Callable[[str], None]
) -> Iterator["Server"]:
    """A server that is listening, and ready to run. `tell` is given a last line for the user."""
    if plugins:
        from nnspec.registry import load_registry

        load_registry(plugins)  # so that a broken one is an error of the command
    with ExitStack() as stack:
        for number in (getattr(signal, x) for x in ("SIGTERM", "SIGHUP") if hasattr(signal, x)):
            stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        is_file = spec is not None and (spec.exists() or str(spec) not in examples.bundled())
        tray = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nnspec-")))
        folder = Folder(Path.cwd().resolve(), spec.parent if spec and is_file else Path(), tray)
        # The worker loads the compiler while this process loads the server.
        worker = stack.enter_context(closing(Worker(folder, plugins)))
        for module in ("starlette", "uvicorn", "websockets"):
            require(module, "play", "the live page")
        from nnspec.play.server import Server, listening

        document = Document(_first_version(spec, folder, is_file), folder, is_file)
        stack.callback(_rescue, document, tell)
        relay = stack.enter_context(closing(Relay(document, worker)))
        yield Server(relay, stack.enter_context(listening(port)))


def _first_version(spec: Path | None, folder: Folder, is_file: bool) -> Version:
    if spec is None:
        return Version(START, "play.nn")
    return Version.read(spec) if is_file else Version(folder.example(str(spec)), str(spec))


def _rescue(document: Document, tell: Callable[[str], None]) -> None:
    if not document.is_saved:
        spare = Path(tempfile.mkdtemp(prefix="nnspec-"), document.version.name)
        write_file(spare, document.version.text)
        tell(f"the spec was not saved, so it is in {spare}")
