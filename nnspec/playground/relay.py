"""Between each tab's page and its worker. A relay keeps what a reload or a new worker needs."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from nnspec.diagnostics import SpecError, error
from nnspec.playground.document import OpenSpecsWithHistory, SpecVersion
from nnspec.playground.messages import (
    Command,
    Json,
    Message,
    Worker,
    format_error_as_sentence,
    make_message,
    make_notice_message,
    parse_message_content,
)

BUSY_SECONDS = 2.0  # of silence from the worker, after which the page offers to stop it
MOST_PINS = 5
SHOWN = ("document", "check", "scene", "pins", "arithmetic", "frame", "state", "busy")  # in order
_PINNED_OF_SCENE = ("settings", "fit", "surface")
_PINNED_OF_FRAME = ("curves", "fit", "path")
# What the page may ask of the worker. The rest is the relay's own to ask.
_REWRITING = {"control", "data", "files", "point", "weights", "unset"}
_PASSED_ON = {"play", "pause", "reset", "epoch", "row", "batch", "speed", "follow", "model"}
_PASSED_ON |= {"drag", "close", *_REWRITING}
_NEEDS_TEXT = ("save", "undo", "redo", "open")  # so they wait for the worker's rewriting


@dataclass(eq=False)
class PageConnection:
    """One connection from a browser tab, with a record of the messages that it has been sent."""

    relay: "TabWorkerRelay"
    is_returning: bool  # the relay's spec is the one that this tab left
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    seen: dict[str, Message] = field(default_factory=dict)
    answers: list[Message] = field(default_factory=list)
    is_drawing: bool = False
    stroke: int = 0  # the last of its typed texts; until it hears that back, it keeps its own


class TabWorkerRelay:
    """Passes one tab's commands to its worker, and the worker's messages back."""

    def __init__(self, document: OpenSpecsWithHistory, worker: Worker) -> None:
        self.document = document
        self.tab: str | None = None  # the last that it served
        self.page: PageConnection | None = None
        self._shown: dict[str, Message] = {"pins": make_message("pins", self._pins)}
        self._pinned_for = document.draft  # the one whose pins the page has
        self._edition = 0  # counts the texts given to the worker, which may rewrite only the last
        self._given = document.draft  # the one that the worker has
        self._awaited = 0  # commands for which the worker may yet rewrite the text
        self._waiting: deque[Command] = deque()
        self._speed: Command | None = None
        self._worker, self._heard = worker, time.monotonic()
        self._send_spec_to_worker()

    def attach(self, tab: str) -> PageConnection:
        """Returns a new connection for the tab, which replaces any earlier one."""
        is_first = self.tab is None
        self.page, self.tab = PageConnection(self, is_returning=tab == self.tab), tab
        if is_first:
            self._listen_to_worker()
            self._watch_for_silence()
        self._send_document_to_page()
        return self.page

    def close(self) -> None:
        self._worker.close()

    def take_unsent_messages(self, page: PageConnection) -> Iterator[Message]:
        """Yields the messages that the page has yet to be sent."""
        for kind in SHOWN:
            latest = self._shown.get(kind)
            if latest and latest is not page.seen.get(kind):
                if kind == "frame" and page.is_drawing:
                    continue
                page.seen[kind], page.is_drawing = latest, page.is_drawing or kind == "frame"
                yield latest
        while page.answers:
            yield page.answers.pop(0)

    def obey(self, command: Command, page: PageConnection) -> None:
        """Carries out typing and Stop at once, and queues the page's other commands in order."""
        match command:
            case _ if page is not self.page:
                pass
            case {"do": "drawn"}:
                page.is_drawing = False
                page.changed.set()
            case {"do": "type", "text": str(text), "stroke": int(stroke)}:
                # The typed text is the one in view, on which no waiting Undo has acted.
                self._waiting = deque(x for x in self._waiting if x["do"] not in ("undo", "redo"))
                self.document.edit(text, "type", gesture="typing")
                page.stroke = stroke
                self._send_spec_to_worker()
            case {"do": "stop"}:
                self._replace_worker("Stopped.")
            case {"do": str()}:
                self._waiting.append(command)
                self._run_waiting_commands()

    def _run_waiting_commands(self) -> None:
        while self._waiting and not (self._awaited and self._waiting[0]["do"] in _NEEDS_TEXT):
            try:
                self._run_command(self._waiting.popleft())
            except SpecError as fault:
                self._queue_message_for_page(
                    make_notice_message(format_error_as_sentence(fault), is_fault=True)
                )

    def _run_command(self, command: Command) -> None:
        match command:
            case {"do": "open", "text": str(text), "name": str(name), "saved": bool(is_saved)}:
                self.document.open(SpecVersion(text, name), is_saved)
                self.document.adopt_matching_file()
                if self.page:
                    self.page.stroke = command.get("stroke", self.page.stroke)
                self._send_spec_to_worker()
            case {"do": "undo" | "redo" as way}:
                self.document.undo_or_redo(is_undo=way == "undo")
                self._send_spec_to_worker()
            case {"do": "save", "name": str(name)}:
                earlier = self.document.draft.text
                self._queue_message_for_page(make_notice_message(self.document.save(name)))
                if self.document.draft.text != earlier:  # a data file has been renamed
                    self._send_spec_to_worker()
                self._send_document_to_page()
            case {"do": "downloaded", "text": str(text), "name": str(name)}:
                self.document.mark_saved(SpecVersion(text, name))
                self._send_document_to_page()
            case {"do": "pin"} if {"scene", "frame"} <= self._shown.keys():
                self._pin_run_to_compare()
            case {"do": "unpin", "index": int(index)}:
                del self._pins[index : index + 1]
                self._send_pins_to_page()
            case {"do": name} if name in _PASSED_ON:
                self._speed = command if name == "speed" else self._speed
                self._worker.send({**command, "spec": self.document.version.name})
                if name in _REWRITING and self._worker.is_alive:
                    self._awaited += 1
                    self._worker.send({"do": "confirm"})

    @property
    def _pins(self) -> list[Json]:
        """The pinned runs of the spec that is open. Each spec keeps its own."""
        return self.document.draft.pins

    def _send_pins_to_page(self) -> None:
        self._queue_message_for_page(make_message("pins", self._pins))

    def _pin_run_to_compare(self) -> None:
        if len(self._pins) == MOST_PINS:
            message = f"{MOST_PINS} runs are pinned already"
            raise error("too-large", message, help="unpin one first, with its ×")
        scene, frame = (parse_message_content(self._shown[kind]) for kind in ("scene", "frame"))
        pin = {key: scene[key] for key in _PINNED_OF_SCENE}
        pin["frame"] = {key: frame[key] for key in _PINNED_OF_FRAME}
        pin["style"] = min(set(range(MOST_PINS)) - {other["style"] for other in self._pins})
        self._pins.append(pin)
        self._send_pins_to_page()

    def _send_spec_to_worker(self, held: bool = False) -> None:
        self._edition += 1
        is_new, self._given = self.document.draft is not self._given, self.document.draft
        details = {"edition": self._edition, "held": held, "new": is_new}
        self._worker.send({"do": "open", **self.document.version._asdict(), **details})
        self._send_document_to_page()

    def _send_document_to_page(self) -> None:
        if self.document.draft is not self._pinned_for:
            self._pinned_for = self.document.draft
            self._send_pins_to_page()
        if page := self.page:
            details = {"stroke": page.stroke, "returning": page.is_returning}
            self._queue_message_for_page(make_message("document", self.document.pack() | details))

    def _watch_for_silence(self) -> None:
        self._watching = asyncio.create_task(self._report_busy_worker())

    async def _report_busy_worker(self) -> None:
        while True:
            self._queue_message_for_page(
                make_message("busy", time.monotonic() - self._heard > BUSY_SECONDS)
            )
            await asyncio.sleep(BUSY_SECONDS / 8)

    def _listen_to_worker(self) -> None:
        loop, worker, self._heard = asyncio.get_running_loop(), self._worker, time.monotonic()
        worker.listen(
            lambda heard: loop.call_soon_threadsafe(self._handle_worker_message, worker, heard)
        )

    def _handle_worker_message(self, worker: Worker, heard: Message | None) -> None:
        if worker is not self._worker:
            return
        self._heard = time.monotonic()
        if heard is None and not worker.has_spoken:  # another would fail in the same way
            self._queue_message_for_page(
                make_notice_message(
                    "Training could not start. The terminal says why.", is_fault=True
                )
            )
            self._awaited = 0
            self._run_waiting_commands()
        elif heard is None:
            self._replace_worker("Training ended abruptly, perhaps for lack of memory.")
        elif heard.kind == "rewrite":
            self._apply_spec_rewrite(parse_message_content(heard))
        elif heard.kind == "confirmed":
            self._awaited -= 1
            self._run_waiting_commands()
        else:
            self._queue_message_for_page(heard)

    def _apply_spec_rewrite(self, rewrite: Command) -> None:
        if rewrite["edition"] != self._edition:  # the user has typed since
            return
        if rewrite["cause"] == "example":
            self.document.open(SpecVersion(rewrite["text"], rewrite["name"]), is_saved=True)
            self._given = self.document.draft
        else:
            self.document.edit(rewrite["text"], rewrite["cause"], rewrite["gesture"])
        self._send_document_to_page()

    def _replace_worker(self, cause: str) -> None:
        """Restarts the worker, which does not compile until the user edits or presses Play."""
        self._worker.close()
        self._worker, self._awaited = self._worker.start_replacement_worker(), 0
        self._listen_to_worker()
        self._send_spec_to_worker(held=True)
        if self._speed:
            self._worker.send(self._speed)
        self._queue_message_for_page(make_notice_message(cause, is_fault=True))
        self._waiting = deque(x for x in self._waiting if x["do"] in _NEEDS_TEXT)
        self._run_waiting_commands()

    def _queue_message_for_page(self, shown: Message) -> None:
        if shown.kind == "scene":
            self._shown.pop("frame", None)
        if shown.kind in SHOWN and shown != self._shown.get(shown.kind):
            self._shown[shown.kind] = shown
        if self.page:
            self.page.answers += [] if shown.kind in SHOWN else [shown]
            self.page.changed.set()


class BrowserTabs:
    """Gives each of the browser's tabs a relay, with a spec and a worker of its own."""

    def __init__(self, document: OpenSpecsWithHistory, worker: Worker) -> None:
        self.folder, self._first_worker = document.folder, worker
        self.relays = [
            TabWorkerRelay(document, worker)
        ]  # in the order in which tabs last came or went

    def attach(self, tab: str) -> PageConnection:
        """Connects a browser tab to a relay: its own, or else an unused one or a new one."""
        latest_first = self.relays[::-1]
        relay = next((relay for relay in latest_first if relay.tab == tab), None)
        relay = relay or next((relay for relay in latest_first if relay.page is None), None)
        relay = relay or TabWorkerRelay(
            latest_first[0].document.copy(), self._first_worker.start_replacement_worker()
        )
        self._mark_relay_most_recently_used(relay)
        return relay.attach(tab)

    def detach(self, page: PageConnection) -> None:
        if page.relay.page is page:  # or the tab has already come back
            page.relay.page = None
            self._mark_relay_most_recently_used(page.relay)

    def close(self) -> None:
        for relay in self.relays:
            relay.close()

    def _mark_relay_most_recently_used(self, relay: TabWorkerRelay) -> None:
        self.relays = [*(other for other in self.relays if other is not relay), relay]
