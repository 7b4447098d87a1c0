"""The spec on the page: its text, its earlier versions, its colours and its file."""

import secrets
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pygments.token import STANDARD_TYPES

from nnspec.diagnostics import SpecError, error
from nnspec.editor.lexer import NnspecLexer
from nnspec.language.source import MAX_CHARACTERS, SpecText
from nnspec.playground.folder import Folder, make_safe_file_name
from nnspec.playground.messages import Json
from nnspec.support.files import check_destination, write_file
from nnspec.wording import listed, shown

MOST_VERSIONS = 200
GESTURE_SECONDS = 1.0  # like changes that follow each other sooner are undone together
MOST_COLOURED = 50_000  # characters; the rest of a longer spec is plain

START = """\
# Press Play. Each control
# rewrites this spec.
data circles(rows = 300, noise = 0.1)
predict label
split { validation 30% }

network {
  hidden 4 tanh
}

train {
  optimiser plain(rate = 0.1)
  batch 10
}

stop when epoch >= 2000
"""


class SpecVersion(NamedTuple):
    """A spec's text at one moment, with its file's name."""

    text: str
    name: str  # of the file that it is saved as

    @staticmethod
    def read(path: Path) -> "SpecVersion":
        from nnspec.api import read_spec  # slow to import, and often not needed

        return SpecVersion(SpecText(read_spec(path), str(path)).text, path.name)


@dataclass(eq=False)
class Draft:
    """One opened spec: its current text, its file's name, and the text last saved."""

    text: str
    name: str
    saved_text: str | None  # as its file, its example or the dropped spec has it
    files: dict[str, bytes] = field(default_factory=dict)  # that it may replace, as it left them
    pins: list[Json] = field(default_factory=list)  # the runs that are kept to compare with
    has_handwork: bool = False  # typing or points, since its data was last replaced

    @property
    def is_saved(self) -> bool:
        return self.text == self.saved_text


class OpenSpecsWithHistory:
    """The specs that one browser tab has opened, with their undo and redo history."""

    def __init__(self, version: SpecVersion, folder: Folder, is_file: bool) -> None:
        self.folder, self.draft = folder, Draft(*version, saved_text=version.text)
        if is_file:
            self.draft.files[version.name] = (folder.home / version.name).read_bytes()
        # The browser files its own copy under these. Copies of a document share the first.
        self._command, self._identity = secrets.token_hex(8), secrets.token_hex(8)
        self._drafts = [self.draft]
        self._earlier = deque[tuple[Draft, str]](maxlen=MOST_VERSIONS)  # for Undo
        self._later = deque[tuple[Draft, str]]()  # for Redo
        self._gesture: tuple[str | None, float] = None, 0.0
        # How often the text in view has given way to another, so the browser can keep both.
        self._replacements = 0

    @property
    def version(self) -> SpecVersion:
        return SpecVersion(self.draft.text, self.draft.name)

    @property
    def unsaved_specs(self) -> list[SpecVersion]:
        """The specs that have unsaved changes, with the current one first."""
        drafts = dict.fromkeys([self.draft, *reversed(self._drafts)])
        return [SpecVersion(draft.text, draft.name) for draft in drafts if not draft.is_saved]

    def copy(self) -> "OpenSpecsWithHistory":
        """Returns a new document with the current spec, for another browser tab."""
        copy = OpenSpecsWithHistory(self.version, self.folder, is_file=False)
        copy._command, copy.draft.files = self._command, dict(self.draft.files)
        copy.draft.saved_text = self.draft.saved_text
        return copy

    def open(self, version: SpecVersion, is_saved: bool) -> None:
        """Opens the version as a new draft, and makes it current. Undo returns to the old one."""
        text = _normalise_text(version.text)
        self._earlier.append((self.draft, self.draft.text))
        self._later.clear()
        self.draft = Draft(text, version.name, text if is_saved else None)
        self._drafts.append(self.draft)
        self._replacements += 1
        self._gesture = None, 0.0

    def adopt_matching_file(self) -> None:
        """Lets Save replace the folder's file of the spec's name, if that holds this very text."""
        name, path = self.draft.name, self.folder.home / self.draft.name
        with suppress(OSError, SpecError):
            is_plain = name == make_safe_file_name(name) and not path.is_symlink()
            if is_plain and path.is_file() and SpecVersion.read(path) == self.version:
                self.draft.files[name] = path.read_bytes()

    def edit(self, text: str, cause: str, gesture: str | None = None) -> None:
        """Replaces the spec's text. Quick changes with the same `gesture` are undone together."""
        draft, text = self.draft, _normalise_text(text)
        if text == draft.text:
            return
        if cause == "data" and draft.has_handwork:  # its rows and its columns' lines are going
            self._drafts.append(replace(draft))
            self._replacements += 1
        draft.has_handwork = cause in ("type", "point") or (draft.has_handwork and cause != "data")
        (last, then), now = self._gesture, time.monotonic()
        if not gesture or gesture != last or now - then > GESTURE_SECONDS:
            self._earlier.append((draft, draft.text))
        self._later.clear()
        draft.text, self._gesture = text, (gesture, now)

    def undo_or_redo(self, is_undo: bool) -> None:
        source, trail = (self._earlier, self._later) if is_undo else (self._later, self._earlier)
        if source:
            trail.append((self.draft, left := self.draft.text))
            self.draft, text = source.pop()
            self.draft.text, self._gesture = text, (None, 0.0)
            self._replacements += any(x.text == left for x in self._drafts if x is not self.draft)

    def save(self, name: str) -> str:
        """Saves the spec and any dropped data that it reads, and returns a notice for the page."""
        name = name.strip() if name.strip().lower().endswith(".nn") else f"{name.strip()}.nn"
        draft = self.draft
        if name not in draft.files and name != make_safe_file_name(name):
            advice = "use a short name with no `/`, `\\` or `:`, and no `.` at its start"
            raise error("destination", f"{shown(name)} cannot be a file's name here", help=advice)
        path = self.folder.home / name
        if name in draft.files and path.is_file() and path.read_bytes() != draft.files[name]:
            message = f"{shown(name)} has been changed by another program or tab"
            raise error("destination", message, help="choose another name")
        if name not in draft.files and (path.exists() or path.is_symlink()):
            raise error("destination", f"{shown(name)} exists", help="choose another name")
        check_destination(path)
        self.edit(text := self.folder.rename_clashing_files(draft.text), "files")
        data = self.folder.move_temporary_files_to_home(text)
        write_file(path, text)
        draft.files[name] = text.encode()
        self.mark_saved(SpecVersion(text, name))
        return f"Saved {shown(name)}{f', with {listed(data)}' if data else ''}."

    def mark_saved(self, version: SpecVersion) -> None:
        """Records that the user now has this text in a file of this name."""
        self.draft.name = version.name
        for alike in (other for other in self._drafts if other.text == version.text):
            alike.saved_text = version.text

    def pack(self) -> dict[str, object]:
        return {
            **self.version._asdict(),
            "command": self._command,
            "identity": self._identity,
            "replacements": self._replacements,
            "colours": _highlight_syntax(self.draft.text),
            "saved": self.draft.is_saved,
            "undo": bool(self._earlier),
            "redo": bool(self._later),
        }


def _normalise_text(text: str) -> str:
    """Returns the text as the compiler reads it, or unchanged if it is over the size limit."""
    text = text.encode(errors="replace").decode()
    return text if len(text) > MAX_CHARACTERS else SpecText(text, "").text


def _highlight_syntax(text: str) -> list[tuple[str, str]]:
    """Splits the text for syntax colouring, into pairs of a Pygments class and a token."""
    pieces = NnspecLexer().get_tokens_unprocessed(text[:MOST_COLOURED])
    coloured = [(STANDARD_TYPES.get(kind, ""), piece) for _, kind, piece in pieces]
    return [*coloured, ("", text[MOST_COLOURED:])]


def accept_dropped_file(file: Path, folder: Folder) -> dict[str, str]:
    """Returns a dropped spec's name and text, or else keeps the file and returns its new name."""
    if file.suffix.lower() == ".nn":
        return SpecVersion.read(file)._asdict()
    return {"name": folder.copy_to_temporary_folder(file, file.name)}
