"""A published page's Python. Its relay and its loop take turns in one of the browser's Web Workers.

Stop ends the whole Web Worker, so the page is given all that the next one needs to carry on.
"""

import json
import os
import pickle
import zipfile
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from nnspec.diagnostics import SpecError, error
from nnspec.playground.document import OpenSpecsWithHistory, SpecVersion, accept_dropped_file
from nnspec.playground.folder import Folder, check_dropped_file, find_quoted_strings
from nnspec.playground.messages import Command, Json, Message, format_error_as_sentence
from nnspec.playground.player import WorkerLoop
from nnspec.playground.relay import TabWorkerRelay
from nnspec.support import examples
from nnspec.training.rehearsal import Rehearsal, Rehearsed
from nnspec.wording import shown

# The browser's own file system, which is in its memory.
LESSON_ARCHIVE, LESSON = Path("/lesson.zip"), Path("/lesson")
TRAY, INBOX = Path("/tray"), Path("/inbox")
_ADVICE_ON_DROPS = {
    "not-a-table": "its plugins are chosen when it is published",
    "too-large": "try fewer rows",
}


class PublishedFolder(Folder):
    """The files of a published page: its lesson's, the examples' and those dropped on it."""

    def _locate_within_root(self, folder: Path, name: str) -> Path:
        try:
            return super()._locate_within_root(folder, name)
        except SpecError:
            message = f"{shown(name)} is not one of this page's files"
            raise error("outside-folder", message, help="drop the file on the page") from None

    def _list_files_to_suggest(self, folder: Path) -> list[str]:
        """Returns none, since a missing file is most often one that a visitor had dropped."""
        return []


class PublishedSpecs(OpenSpecsWithHistory):
    """A visitor's specs, which are saved by downloading them."""

    def __init__(self, version: SpecVersion, folder: Folder, labels: Json) -> None:
        """`labels` say under what names the browser files its own copy of the text."""
        super().__init__(version, folder, is_file=False)
        self.labels, self.dropped_files = labels, set[str]()
        self.own_names: dict[str, str] = {}  # of the files whose copies were given other names

    def __getstate__(self) -> dict[str, object]:
        """Forgets the time of the last change, since each Web Worker's clock starts afresh."""
        return vars(self) | {"_gesture": (None, 0.0)}

    def pack(self) -> dict[str, object]:
        has_files = self.dropped_files or self.own_names
        named = sorted(find_quoted_strings(self.draft.text)) if has_files else []
        details = {
            "savesByDownload": True,
            "droppedFiles": [name for name in named if name in self.dropped_files],
            "renamedFiles": [(x, self.own_names[x]) for x in named if x in self.own_names],
        }
        return super().pack() | self.labels | details

    def record_copy(self, name: str, own_name: str) -> None:
        """Remembers the name that a file had, if its copy on the page has another."""
        if name != own_name:
            self.own_names[name] = own_name


class WorkerInSameThread:
    """A `Worker` that compiles and trains only when it is given a turn."""

    has_spoken = is_alive = True

    def __init__(self, folder: Folder, plugins: tuple[Path, ...], rehearsed: Rehearsed) -> None:
        self._made_from, self._commands = (folder, plugins, rehearsed), deque[Command]()
        self.loop = WorkerLoop(folder, plugins, self._speak, "The browser's console", rehearsed)

    def listen(self, hear: Callable[[Message | None], object]) -> None:
        self._hear = hear

    def send(self, command: Command) -> None:
        self._commands.append(command)

    def take_turn(self) -> float:
        """Obeys its commands and works for a moment. Returns the seconds until its next turn."""
        while self._commands:
            self.loop.obey(self._commands.popleft())
        self.loop.work()
        return 0 if self._commands else self.loop.seconds_until_work

    def start_replacement_worker(self) -> "WorkerInSameThread":
        return WorkerInSameThread(*self._made_from)

    def close(self) -> None:
        self._commands.clear()

    def _speak(self, message: Message) -> None:
        self._hear(message)


class RelayInSameThread(TabWorkerRelay):
    """A relay that shares its worker's thread, and so sends each message as soon as it has it."""

    _worker: WorkerInSameThread

    def __init__(
        self, document: PublishedSpecs, worker: WorkerInSameThread, post: Callable[[Message], None]
    ) -> None:
        self._post = post
        super().__init__(document, worker)

    def take_turn(self, commands: Iterable[Command]) -> float:
        """Obeys the page, and lets the worker work. Returns the seconds until the next turn."""
        assert self.page
        for command in commands:
            self.obey(command, self.page)
        self._post_unsent_messages()  # before a compilation that may never end
        return self._worker.take_turn()

    def resume(self, messages: Iterable[Message], cause: str) -> None:
        """Takes over from a relay that was ended, given the last messages that it sent."""
        assert self.page
        for message in messages:
            self._shown[message.kind] = self.page.seen[message.kind] = message
        self._replace_worker(cause)

    def _listen_to_worker(self) -> None:
        def hear(message: Message | None) -> None:
            self._handle_worker_message(self._worker, message)
            self._post_unsent_messages()

        self._worker.listen(hear)

    def _watch_for_silence(self) -> None:
        """Leaves that to the page, since nothing here runs while the worker is busy."""

    def _post_unsent_messages(self) -> None:
        for message in self.take_unsent_messages(self.page) if self.page else ():
            self._post(message)


class PublishedTab:
    """What the Web Worker's script calls. All that passes either way is text or bytes."""

    def __init__(self, start: str, post: Callable[[str, str, bytes | None], object]) -> None:
        """Opens the lesson. `post` is given each message's kind, its text and perhaps a `memory`.

        `start` is JSON, with the browser's `labels` and perhaps a spec that it is `opening`.
        """
        details, self._post = json.loads(start), post
        lesson, plugins, rehearsal = _unpack_lesson()
        self.folder = PublishedFolder(Path.cwd(), Path(), TRAY)
        self.document = PublishedSpecs(lesson, self.folder, details["labels"])
        for file in examples.folder().iterdir():  # a link or a reload may bring any example's text
            if file.is_file() and file.suffix not in (".nn", ".py", ".pyc"):
                copy = self.folder.copy_to_temporary_folder(file, file.name)
                self.document.record_copy(copy, file.name)
        if opening := details.get("opening"):
            self.document.open(SpecVersion(opening["text"], opening["name"]), opening["saved"])
        self.worker = WorkerInSameThread(self.folder, plugins, {lesson.text: rehearsal})

    def connect(self) -> None:
        self.relay = RelayInSameThread(self.document, self.worker, self._post_message)
        self.relay.attach("published").is_returning = True

    def resume(self, memory: bytes | None, messages: Iterable[str], cause: str) -> None:
        """Connects in place of a Web Worker that was ended, given what that one last posted."""
        if memory:  # which the page has held since that Web Worker made it, and no link can set
            self.document = pickle.loads(bytes(memory))
        self.connect()
        self.relay.resume((Message(json.loads(text)["kind"], text) for text in messages), cause)

    def take_turn(self, commands: str) -> float:
        """Obeys a JSON list of commands, and works. Returns the seconds until the next turn."""
        return self.relay.take_turn(json.loads(commands))

    def check_drop(self, name: str, size: float) -> str:
        """Returns JSON with the `path` at which to write a dropped file, or else a `fault`."""
        try:
            return json.dumps({"path": str(INBOX / check_dropped_file(name, size))})
        except SpecError as fault:
            [cause] = fault.diagnostics
            refusal = SpecError(replace(cause, help=_ADVICE_ON_DROPS.get(cause.code)))
            return json.dumps({"fault": format_error_as_sentence(refusal)})

    def accept_drop(self, path: str) -> str:
        """Returns JSON with a dropped file's `answer` and the `path` of a copy, or a `fault`."""
        known = set(TRAY.iterdir())
        try:
            answer = accept_dropped_file(Path(path), self.folder)
        except SpecError as fault:
            sentence = format_error_as_sentence(fault).replace(f"{INBOX}/", "")
            return json.dumps({"fault": sentence})
        finally:
            Path(path).unlink()
        if "text" not in answer:
            self.document.record_copy(answer["name"], Path(path).name)
        if copy := next(iter(set(TRAY.iterdir()) - known), None):
            self.document.dropped_files.add(copy.name)
        return json.dumps({"answer": answer, "path": copy and str(copy)})

    def _post_message(self, message: Message) -> None:
        memory = pickle.dumps(self.document) if message.kind in ("document", "pins") else None
        self._post(message.kind, message.text, memory)


def _unpack_lesson() -> tuple[SpecVersion, tuple[Path, ...], Rehearsal]:
    """Makes the lesson's data the working folder, and returns what else goes with it."""
    with zipfile.ZipFile(LESSON_ARCHIVE) as archive:
        archive.extractall(LESSON)
    LESSON_ARCHIVE.unlink()
    for folder in (LESSON / "spec", TRAY, INBOX):
        folder.mkdir(exist_ok=True)
    os.chdir(LESSON / "spec")
    names = json.loads((LESSON / "contents.json").read_bytes())
    spec = SpecVersion(Path(names["spec"]).read_bytes().decode(), names["spec"])
    plugins = tuple(LESSON / "plugins" / name for name in names["plugins"])
    return spec, plugins, Rehearsal(*names["rehearsal"])
