"""Starting the live page's processes, and ending them without losing the spec."""

import html
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nnspec.playground.document import START, OpenSpecsWithHistory, SpecVersion
from nnspec.playground.folder import Folder, make_safe_file_name
from nnspec.playground.relay import BrowserTabs
from nnspec.playground.worker import WorkerProcess
from nnspec.support import examples
from nnspec.support.extras import require
from nnspec.support.files import write_file
from nnspec.support.processes import handling_exit_signals

if TYPE_CHECKING:
    from nnspec.playground.server import PageServer


@contextmanager
def launch(
    spec: Path | None, port: int, plugins: tuple[Path, ...], tell: Callable[[str], None]
) -> Iterator["PageServer"]:
    """Yields the live page's server, ready to run. On exit, it backs up any unsaved specs."""
    if plugins:
        from nnspec.registry import load_registry

        load_registry(plugins)  # so that a broken one is an error of the command
    with ExitStack() as stack:
        stack.enter_context(handling_exit_signals(_raise_keyboard_interrupt))
        is_file = is_own_file(spec)
        tray = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nnspec-")))
        folder = Folder(Path.cwd().resolve(), spec.parent if spec and is_file else Path(), tray)
        # The worker loads the compiler while this process loads the server.
        worker = stack.enter_context(closing(WorkerProcess(folder, plugins)))
        for module in ("starlette", "uvicorn", "websockets"):
            require(module, "play", "the live page")
        from nnspec.playground.server import PageServer, open_listening_socket

        document = OpenSpecsWithHistory(read_initial_spec(spec, folder, is_file), folder, is_file)
        tabs = BrowserTabs(document, worker)
        stack.callback(_back_up_unsaved_specs, tabs, tell)
        stack.callback(tabs.close)
        yield PageServer(tabs, stack.enter_context(open_listening_socket(port)))


@contextmanager
def write_redirect_page(address: str) -> Iterator[str]:
    """Yields the URL of a private HTML file that redirects a browser to the address.

    Every user of a machine can read a browser's command line, so the secret must not be on it.
    """
    with tempfile.TemporaryDirectory(prefix="nnspec-") as private:
        page, link = Path(private, "play.html"), html.escape(address)
        refresh = f'<meta http-equiv="refresh" content="0; url={link}">'
        write_file(page, f'<!doctype html>{refresh}<a href="{link}">nnspec play</a>')
        yield page.as_uri()


def _raise_keyboard_interrupt() -> None:
    raise KeyboardInterrupt


def is_own_file(spec: Path | None) -> bool:
    """Tells whether a name stands for a file of the user's, and not for a bundled example."""
    return spec is not None and (spec.exists() or str(spec) not in examples.bundled())


def read_initial_spec(spec: Path | None, folder: Folder, is_file: bool) -> SpecVersion:
    """Returns the spec that the page opens with: a file, an example or else a small network."""
    if spec is None:
        return SpecVersion(START, "play.nn")
    if is_file:
        return SpecVersion.read(spec)
    return SpecVersion(folder.load_example(str(spec))[0], str(spec))


def _back_up_unsaved_specs(tabs: BrowserTabs, tell: Callable[[str], None]) -> None:
    """Writes each unsaved spec in a temporary folder of its own, with the files that it reads."""
    documents = (relay.document for relay in reversed(tabs.relays))
    spares = {}
    for text, name in dict.fromkeys(x for document in documents for x in document.unsaved_specs):
        spare = Path(tempfile.mkdtemp(prefix="nnspec-"), make_safe_file_name(name) or "play.nn")
        write_file(spare, text)
        spares[spare] = text
    # All is written before anything is said, since the terminal may have closed.
    lines: list[str] = []
    for spare, text in spares.items():
        lines.append(f"{'another' if lines else 'the'} spec was not saved, so it is in {spare}")
        try:
            tabs.folder.copy_spec_data_files(text, spare.parent)
        except OSError as fault:
            lines.append(f"its data could not be put beside it: {fault.strerror}")
    for line in lines:
        tell(line)
