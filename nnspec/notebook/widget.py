"""The live page as a notebook's widget, whose messages go through the kernel's own connection."""

import atexit
import tempfile
from base64 import b64decode
from pathlib import Path
from threading import RLock, Timer
from typing import Any

import anywidget
import traitlets

from nnspec.diagnostics import error
from nnspec.model import Model, load
from nnspec.notebook.bundle import OWN_FILES, bundle_page
from nnspec.notebook.files import Uploads
from nnspec.notebook.relay_thread import RelayThread, Reply
from nnspec.playground.document import OpenSpecsWithHistory
from nnspec.playground.messages import Command, Message, parse_message_content
from nnspec.playground.worker import WorkerProcess
from nnspec.registry import CheckedPlugins

MOST_WORKERS = 6  # in one kernel, since a browser that closes does not say that its views have gone
GRACE_SECONDS = 3.0  # for which a worker waits for another view, after its own has gone
FAREWELL_SECONDS = 5.0  # that a worker has to hand over its model, before it is ended

_lock = RLock()  # messages, cells and timers each come on a thread of their own
_awake: list["LivePage"] = []  # those that have a worker, the latest used last


class LivePage(anywidget.AnyWidget):
    """The live page in a notebook. It has one spec and one run, which show in one view at a time.

    Its worker starts when it is first shown, and ends when it is shown no more.
    """

    _esm = (OWN_FILES / "view.js").read_text("utf-8")
    _page = traitlets.Unicode().tag(sync=True)
    _height = traitlets.Int().tag(sync=True)

    def __init__(
        self,
        document: OpenSpecsWithHistory,
        plugins: CheckedPlugins,
        scratch: "tempfile.TemporaryDirectory[str]",
        height: int,
        earlier_texts: list[str],
    ) -> None:
        """`scratch` holds the document's temporary files, and lasts as long as the widget."""
        self._document, self._plugins, self._scratch = document, plugins, scratch
        self.earlier_texts = earlier_texts  # unsaved, from before its cell was run again
        self._relay: RelayThread | None = None
        self._connection: str | None = None  # of the page that is in use
        self._uploads: Uploads | None = None
        self._farewell: list[Message] | None = None  # the last worker's answer about its model
        super().__init__(_page=bundle_page(), _height=height)
        self.on_msg(self._hear_view)

    @property
    def text(self) -> str:
        """The spec as it stands on the page."""
        return self._document.version.text

    @property
    def model(self) -> Model:
        """The network in view as a model, as "Download the model" gives it. Training pauses."""
        with _lock:
            answers = None if self._relay else self._farewell
            reply = self._ask_for_model(self._wake()) if answers is None else None
        try:
            return _load_model(reply.result() if reply else answers or [], self._plugins)
        finally:
            self._rest_soon()

    def close(self) -> None:
        """Removes the widget's views, and ends its worker. `text` and `model` can still be read."""
        self._connection = None
        self._rest()
        super().close()

    def __repr__(self) -> str:
        return "<The live page, which shows in a running notebook; elsewhere, use `nnspec play`>"

    def _hear_view(self, widget: object, message: Command, buffers: list[Any]) -> None:
        with _lock:
            match message:
                case {"do": "open", "connection": str(connection)}:
                    self._open(connection)
                case {"connection": connection} if connection != self._connection:
                    pass
                case {"do": "command", "text": str(text)} if self._relay:
                    self._relay.obey(text)
                case {"do": "upload", "upload": int(number)} if self._uploads:
                    reply = self._uploads.receive(message, buffers[0] if buffers else b"")
                    self._tell(self._connection, "uploaded", upload=number, **reply)
                case {"do": "close", "connection": connection}:
                    self._connection = None
                    self._tell(connection, "closed")
                    self._rest_soon()

    def _tell(self, connection: str | None, kind: str, **details: object) -> None:
        """Sends a message that every view hears, about one of their connections."""
        self.send({"kind": kind, "connection": connection, **details})

    def _open(self, connection: str) -> None:
        relay, self._connection = self._wake(), connection
        arrivals = Path(tempfile.mkdtemp(dir=self._scratch.name))
        self._uploads = Uploads(self._document.folder, arrivals)
        self._tell(connection, "opened")
        relay.attach(lambda texts: self._tell(connection, "texts", texts=texts))

    def _wake(self) -> RelayThread:
        """Starts a worker unless there is one, and puts the least recently opened pages to rest."""
        if self._relay is None:
            worker = WorkerProcess(self._document.folder, self._plugins)
            self._relay = RelayThread(self._document, worker)
        _awake[:] = [*(page for page in _awake if page is not self), self]
        for page in (page for page in _awake[:-MOST_WORKERS] if page._connection):
            page._tell(page._connection, "resting")
            page._connection = None
            page._rest_soon()
        return self._relay

    def _rest_soon(self) -> None:
        if self._relay and not self._connection:
            timer = Timer(GRACE_SECONDS, self._rest)
            timer.daemon = True
            timer.start()

    def _rest(self) -> None:
        """Ends the worker if no view uses it, and keeps its model."""
        with _lock:
            if (relay := self._relay) is None or self._connection:
                return
            reply = self._ask_for_model(relay)
        try:
            farewell = reply.result(FAREWELL_SECONDS)
        except TimeoutError:
            farewell = []
        with _lock:
            if self._relay is relay and not self._connection:
                self._farewell = farewell
                self._end_worker()

    def _end_worker(self) -> None:
        if relay := self._relay:
            self._relay = None
            _awake.remove(self)
            relay.close()

    def _ask_for_model(self, relay: RelayThread) -> Reply:
        return relay.ask({"do": "model", "spec": "model.nn"})


def _load_model(answers: list[Message], plugins: CheckedPlugins) -> Model:
    """Opens the model that a worker has sent, or raises the reason why it has sent none."""
    contents = {message.kind: parse_message_content(message) for message in answers}
    if "download" not in contents:
        cause = contents.get("notice", {}).get("text", "It was stopped, or did not answer.")
        raise error("no-model", "the page has no model", help=cause[0].lower() + cause[1:-1])
    with tempfile.TemporaryDirectory(prefix="nnspec-") as scratch:
        file = Path(scratch, "model.safetensors")
        file.write_bytes(b64decode(contents["download"]["bytes"]))
        return load(file, plugins)


@atexit.register
def _end_all_workers() -> None:
    with _lock:
        for page in list(_awake):
            page._end_worker()
