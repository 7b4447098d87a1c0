"""Spans and problems, as data."""

import inspect
import linecache
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Literal, Self

from nnspec.wording import spelt

MAX_ERRORS = 50
_LIBRARIES = ("nnspec", "sklearn", "joblib")  # whose frames stand between a user and a warning
_cell_names: dict[str, str] = {}  # by their files, in a process that a notebook gave code to


@dataclass(frozen=True)
class Span:
    """A place in a file. Lines and columns count from 1; 0 means the whole file or line."""

    file: str
    line: int = 0
    column: int = 0
    length: int = 1
    excerpt: str = ""  # the text of the line

    @property
    def text(self) -> str:
        return self.excerpt[self.column - 1 : self.column - 1 + self.length]

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)


def locate_code(file: str, line: int) -> Span:
    """Returns the span of a line of Python, which may be in a notebook's cell."""
    linecache.checkcache(file)
    text = linecache.getline(file, line).rstrip()
    indent = len(text) - len(text.lstrip())
    return Span(name_code_file(file), line, indent + 1 if text else 0, len(text) - indent, text)


def name_code_file(file: str) -> str:
    """Returns a name such as `Cell In[3]` for the file of a cell's code, and any other as it is."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    words = (
        shell
        and hasattr(shell.compile, "format_code_name")
        and shell.compile.format_code_name(file)
    )
    return " ".join(words) if words else _cell_names.get(file, file)


def remember_cells(names_by_file: Mapping[str, str]) -> None:
    """Has this process name another process's cells as that one does."""
    _cell_names.update(names_by_file)


@dataclass(frozen=True)
class ReaderOption:
    """A reader's setting that would mend a problem."""

    name: str
    value: Any = field(hash=False)  # as in JSON

    def __str__(self) -> str:
        return f"give the reader `{self.name} = {spelt(self.value, quoted=True)}`"


class Advice(str):
    """Help that proposes reader options: `Advice("correct the cell, or ", option)`.

    It reads as it stands. Whoever knows where an option goes, in a spec or on a command line,
    builds it again from its parts, with the whole line to paste.
    """

    parts: tuple[str | ReaderOption, ...]

    def __new__(cls, *parts: str | ReaderOption) -> Self:
        advice = super().__new__(cls, "".join(map(str, parts)))
        advice.parts = parts
        return advice


@dataclass(frozen=True)
class Diagnostic:
    """One cause, in lower case with no final stop and with names in backticks."""

    code: str
    message: str
    span: Span | None = None
    help: str | None = None
    severity: Literal["error", "warning", "note"] = "error"
    replacement: str | None = None  # text that an editor may put in place of the span
    spec_help: str | None = None  # more help, for when there is a spec to change
    used_at: Span | None = None  # where the spec calls the plugin whose line is the `span`

    def __str__(self) -> str:
        place = f"{self.span}: " if self.span else ""
        advice = f"\n  help: {self.help}" if self.help else ""
        use = f"\n  used at {self.used_at}" if self.used_at else ""
        return f"{place}{self.severity}[{self.code}]: {self.message}{use}{advice}"

    def to_json(self) -> dict[str, object]:
        span, use = self.span, self.used_at
        used_at = {"file": use.file, "line": use.line, "column": use.column} if use else None
        return {
            "severity": self.severity,
            "code": self.code,
            "message": self.message,
            "file": span.file if span else None,
            "line": (span.line or None) if span else None,
            "column": (span.column or None) if span else None,
            "help": self.help,
            **({"used_at": used_at} if used_at else {}),
        }


class SpecError(ValueError):
    """A wrong spec, file or call, with everything that was found wrong."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class SpecWarning(UserWarning):
    """Something doubtful in a spec, its data or its training. `diagnostic` has it as data."""

    def __init__(self, diagnostic: Diagnostic | str) -> None:
        # Unpickling, as between processes, builds a warning from its text.
        if isinstance(diagnostic, str):
            diagnostic = Diagnostic("", diagnostic, severity="warning")
        place = f"\n  at {diagnostic.span}" if diagnostic.span else ""
        advice = f"\n  help: {diagnostic.help}" if diagnostic.help else ""
        super().__init__(f"{diagnostic.message}{place}{advice}")
        self.diagnostic = diagnostic


def warn_of(diagnostics: Iterable[Diagnostic]) -> None:
    """Raises each diagnostic as a Python warning, at the user's line that called into nnspec."""
    frame, level = inspect.currentframe(), 1
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    for diagnostic in dict.fromkeys(diagnostics):
        warnings.warn(SpecWarning(diagnostic), stacklevel=level)


def without_notes(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Picks the warnings and errors."""
    return [diagnostic for diagnostic in diagnostics if diagnostic.severity != "note"]


def error(code: str, message: str, span: Span | None = None, help: str | None = None) -> SpecError:
    """Makes an exception that holds one error: `raise error(...)`."""
    return SpecError(Diagnostic(code, message, span, help))


@contextmanager
def plugin_refusal(code: str, opening: str) -> Iterator[None]:
    """Turns the ValueError by which a plugin refuses its data into an error."""
    try:
        yield
    except SpecError:
        raise
    except ValueError as fault:
        raise error(code, f"{opening}: {fault}") from fault


def capped(errors: Sequence[Diagnostic]) -> list[Diagnostic]:
    """Keeps as many errors as are shown at once, with a note if there may be more."""
    if len(errors) < MAX_ERRORS:
        return list(errors)
    note = Diagnostic("too-many-errors", f"stopped after {MAX_ERRORS} errors", severity="note")
    return [*errors[:MAX_ERRORS], note]


def nearest(name: str, candidates: Iterable[str], likeness: float = 0.65) -> str | None:
    """Finds the candidate that `name` most likely misspells."""
    folded = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(name.casefold(), folded, n=1, cutoff=likeness)
    return folded[matches[0]] if matches else None
