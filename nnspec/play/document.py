"""The spec on the page: its text, its earlier versions, its colours and its file."""

import time
from collections import deque
from pathlib import Path
from typing import NamedTuple

from pygments.token import STANDARD_TYPES

from nnspec.diagnostics import error
from nnspec.editor.lexer import NnspecLexer
from nnspec.files import check_destination, write_file
from nnspec.language.source import SpecText
from nnspec.play.folder import Folder, plain_name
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


class Version(NamedTuple):
    text: str
    name: str  # of the file that it is saved as

    @staticmethod
    def read(path: Path) -> "Version":
        from nnspec.api import read_spec  # slow to import, and often not needed

        return Version(SpecText(read_spec(path), str(path)).text, path.name)


class Document:
    def __init__(self, version: Version, folder: Folder, is_file: bool) -> None:
        self.version, self.folder = version, folder
        self._earlier: deque[Version] = deque(maxlen=MOST_VERSIONS)
        self._later: list[Version] = []
        self._gesture: tuple[str | None, float] = None, 0.0
        self._saved = {version.text}
        # The files that may be replaced, each as it was last read or written.
        self._own = {version.name: (folder.home / version.name).read_bytes()} if is_file else {}

    @property
    def is_saved(self) -> bool:
        return self.version.text in self._saved

    def change(self, version: Version, gesture: str | None = None, is_kept: bool = False) -> None:
        """`gesture` names what made the change, if it makes many small ones.

        A text that `is_kept` elsewhere, such as an example's, needs no saving.
        """
        self._saved |= {version.text} if is_kept else set()
        if version == self.version:
            return
        (last, then), now = self._gesture, time.monotonic()
        if not gesture or gesture != last or now - then > GESTURE_SECONDS:
            self._earlier.append(self.version)
        self.version, self._later, self._gesture = version, [], (gesture, now)

    def undo(self) -> None:
        if self._earlier:
            self._later.append(self.version)
            self.version, self._gesture = self._earlier.pop(), (None, 0.0)

    def redo(self) -> None:
        if self._later:
            self._earlier.append(self.version)
            self.version, self._gesture = self._later.pop(), (None, 0.0)

    def save(self, name: str) -> str:
        """Writes the spec, with any data that is not yet beside it, and says what it wrote."""
        name = name.strip() if name.strip().lower().endswith(".nn") else f"{name.strip()}.nn"
        path = self.folder.home / (name if name in self._own else plain_name(name))
        if name in self._own and path.is_file() and path.read_bytes() != self._own[name]:
            message = f"{shown(name)} has been changed by another program"
            raise error("destination", message, help="choose another name")
        if name not in self._own and (path.exists() or path.is_symlink()):
            raise error("destination", f"{shown(name)} exists", help="choose another name")
        check_destination(path)
        text = self.version.text
        data = self.folder.settle(text)
        write_file(path, text)
        self.version, self._own[name], self._saved = Version(text, name), text.encode(), {text}
        return f"Saved {shown(name)}{f', with {listed(data)}' if data else ''}."

    def described(self) -> dict[str, object]:
        return {
            **self.version._asdict(),
            "colours": _colours(self.version.text),
            "saved": self.is_saved,
            "undo": bool(self._earlier),
            "redo": bool(self._later),
        }


def _colours(text: str) -> list[tuple[str, str]]:
    """The text's pieces, each after Pygments' short name for its kind."""
    pieces = NnspecLexer().get_tokens_unprocessed(text[:MOST_COLOURED])
    coloured = [(STANDARD_TYPES.get(kind, ""), piece) for _, kind, piece in pieces]
    return [*coloured, ("", text[MOST_COLOURED:])]
