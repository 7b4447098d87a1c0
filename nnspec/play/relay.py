"""Between the open pages and the worker. It keeps all that a reload or a new worker needs."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from nnspec.diagnostics import SpecError
from nnspec.language.source import SpecText
from nnspec.play.document import Document, Version
from nnspec.play.messages import Command, Message, content_of, message, notice, refusal
from nnspec.play.worker import Worker

BUSY_SECONDS = 2.0  # of silence from the worker, after which the page offers to stop it
MOST_PINS = 5
SHOWN = ("document", "check", "scene", "pins", "arithmetic", "frame", "state", "busy")  # in order
_PINNED_OF_SCENE = ("settings", "fit", "surface")
_PINNED_OF_FRAME = ("curves", "fit", "path")
# What the page may ask of the worker. The rest is the relay's own to ask.
_PASSED_ON = {"play", "pause", "reset", "epoch", "row", "batch", "speed", "follow", "model"}
_PASSED_ON |= {"control", "data", "point", "drag", "weights", "unset", "close"}


@dataclass(eq=False)
class Page:
    """One open page. It is sent a frame only when it has drawn the last."""

    name: str
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    seen: dict[str, Message] = field(default_factory=dict)
    answers: list[Message] = field(default_factory=list)
    is_drawing: bool = False
    stroke: int = 0  # the last of its typed texts; until it hears that back, it keeps its own


class Relay:
    def __init__(self, document: Document, worker: Worker) -> None:
        self.document = document
        self.pages: dict[str, Page] = {}
        self._shown: dict[str, Message] = {}
        self._pins: list[dict[str, Any]] = []
        self._edition = 0  # counts the texts given to the worker, which may rewrite only the last
        self._speed: Command | None = None
        self._worker, self._heard = worker, time.monotonic()
        self._edited()

    async def run(self) -> None:
        """Listens to the worker, and tells the pages when it has been silent for long."""
        self._listen()
        while True:
            self._show(message("busy", time.monotonic() - self._heard > BUSY_SECONDS))
            await asyncio.sleep(BUSY_SECONDS / 8)

    def close(self) -> None:
        self._worker.close()

    def news(self, page: Page) -> Iterator[Message]:
        """What the page has yet to be sent."""
        for kind in SHOWN:
            latest = self._shown.get(kind)
            if latest and latest is not page.seen.get(kind):
                if kind == "frame" and page.is_drawing:
                    continue
                page.seen[kind], page.is_drawing = latest, page.is_drawing or kind == "frame"
                yield latest
        while page.answers:
            yield page.answers.pop(0)

    def obey(self, command: Command, page: Page) -> None:
        try:
            self._obey(command, page)
        except SpecError as fault:
            self._show(refusal(fault, page.name))

    def open(self, version: Version) -> None:
        self.document.change(version, is_kept=True)
        self._edited()

    def read(self, name: str) -> None:
        """Makes a file in the tray the spec's data."""
        self._worker.send({"do": "file", "name": name})

    def _obey(self, command: Command, page: Page) -> None:
        match command:
            case {"do": "drawn"}:
                page.is_drawing = False
                page.changed.set()
            case {"do": "type", "text": str(text), "stroke": int(stroke)}:
                text = SpecText(text.encode(errors="replace").decode(), "").text
                self.document.change(self.document.version._replace(text=text), "typing")
                page.stroke = stroke
                self._edited()
            case {"do": "undo" | "redo" as way}:
                getattr(self.document, way)()
                self._edited()
            case {"do": "save", "name": str(name)}:
                self._show(notice(self.document.save(name), page.name))
                self._show_document()
            case {"do": "pin"} if {"scene", "frame"} <= self._shown.keys():
                self._pin()
            case {"do": "unpin", "index": int(index)}:
                del self._pins[index : index + 1]
                self._show(message("pins", self._pins))
            case {"do": "stop"}:
                self._replace_worker("Stopped.")
            case {"do": str(name)} if name in _PASSED_ON:
                self._speed = command if name == "speed" else self._speed
                self._worker.send(
                    {**command, "page": page.name, "spec": self.document.version.name}
                )

    def _pin(self) -> None:
        scene, frame = (content_of(self._shown[kind]) for kind in ("scene", "frame"))
        pin = {key: scene[key] for key in _PINNED_OF_SCENE}
        pin["frame"] = {key: frame[key] for key in _PINNED_OF_FRAME}
        kept = self._pins[1 - MOST_PINS :]
        pin["style"] = min(set(range(MOST_PINS)) - {each["style"] for each in kept})
        self._pins = [*kept, pin]
        self._show(message("pins", self._pins))

    def _edited(self, held: bool = False) -> None:
        self._edition += 1
        version = self.document.version._asdict()
        self._worker.send({"do": "open", **version, "edition": self._edition, "held": held})
        self._show_document()

    def _show_document(self) -> None:
        strokes = {name: page.stroke for name, page in self.pages.items()}
        self._show(message("document", self.document.described() | {"strokes": strokes}))

    def _listen(self) -> None:
        loop, worker = asyncio.get_running_loop(), self._worker
        worker.listen(lambda heard: loop.call_soon_threadsafe(self._hear, worker, heard))

    def _hear(self, worker: Worker, heard: Message | None) -> None:
        if worker is not self._worker:
            return
        self._heard = time.monotonic()
        if heard is None and not worker.has_spoken:  # another would fail in the same way
            self._show(notice("Training could not start. The terminal says why.", None, True))
        elif heard is None:
            self._replace_worker("Training ended abruptly, perhaps for lack of memory.")
        elif heard.kind == "rewrite":
            rewrite = content_of(heard)
            if rewrite["edition"] == self._edition:
                version = Version(rewrite["text"], rewrite["example"] or self.document.version.name)
                self.document.change(version, rewrite["gesture"], bool(rewrite["example"]))
                self._show_document()
        else:
            self._show(heard)

    def _replace_worker(self, cause: str) -> None:
        """The new worker leaves the spec alone until it is changed, or until it is asked to."""
        self._worker, self._heard = self._worker.replaced(), time.monotonic()
        self._listen()
        self._edited(held=True)
        if self._speed:
            self._worker.send(self._speed)
        self._show(notice(f"{cause} Change the spec, or press Play to try it again.", None, True))

    def _show(self, shown: Message) -> None:
        if shown.kind == "scene":
            self._shown.pop("frame", None)
        if shown.kind in SHOWN and shown != self._shown.get(shown.kind):
            self._shown[shown.kind] = shown
        for page in self.pages.values():
            if shown.kind not in SHOWN and shown.page in (None, page.name):
                page.answers.append(shown)
            page.changed.set()
