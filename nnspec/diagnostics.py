"""Spans and problems, as data."""

import inspect
import linecache
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Literal, Self

from nnspec.wording import spelt, visible

MAX_ERRORS = 50
_LIBRARIES = ("nnspec", "sklearn", "joblib")  # whose frames stand between a user and a warning
_COLOURS = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}
_MARGIN = "bold blue"
_EXCERPT_WIDTH = 100

StyledLine = list[tuple[str, str]]  # pieces of text, each with its style as Rich names it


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
    return " ".join(words) if words else file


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

    def lay_out(self) -> list[StyledLine]:
        """Returns the lines that a terminal or a notebook shows: cause, place, excerpt and help."""
        colour = _COLOURS[self.severity]
        places = {"--> ": self.span, "::: ": self.used_at}
        gutter = " " * len(str(max(span.line if span else 0 for span in places.values())))
        heading = f"{self.severity}[{self.code}]"
        lines = [[(heading, colour), (f": {visible(self.message)}", "bold")]]
        for arrow, span in places.items():
            if span:
                lines.append([(gutter + arrow, _MARGIN), (visible(str(span)), "")])
            if span and span.excerpt:
                lines += _lay_out_excerpt(span, gutter, colour)
        if self.help:
            advice = f"\n{gutter}         ".join(map(visible, self.help.split("\n")))
            lines.append([(f"{gutter} = ", _MARGIN), ("help: ", "bold"), (advice, "")])
        return lines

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


def _lay_out_excerpt(span: Span, gutter: str, colour: str) -> list[StyledLine]:
    from rich.cells import cell_len  # slow to import, and needed only to show a fault

    start = max(span.column - 1, 0)
    first = 0 if start < _EXCERPT_WIDTH - 20 else start - _EXCERPT_WIDTH // 2
    last = first + _EXCERPT_WIDTH
    before = ("..." if first else "") + visible(span.excerpt[first:start])
    after = visible(span.excerpt[start:last]) + ("..." if len(span.excerpt) > last else "")
    excerpt = [(f"{span.line:>{len(gutter)}} | ", _MARGIN), ((before + after).rstrip(), "")]
    lines = [[(f"{gutter} |", _MARGIN)], excerpt]
    if span.column:
        marked = visible(span.excerpt[start : min(start + span.length, last)])
        carets = " " * cell_len(before) + "^" * max(1, cell_len(marked))
        lines.append([(f"{gutter} | ", _MARGIN), (carets, colour)])
    return lines


def format_for_ipython(diagnostics: Iterable[Diagnostic]) -> str:
    """Lays out diagnostics with bold but no colour, since red is lost on a dark theme's errors."""

    def embolden(line: StyledLine) -> str:
        return "".join(f"\x1b[1m{text}\x1b[0m" if style else text for text, style in line)

    return "\n\n".join("\n".join(map(embolden, x.lay_out())) for x in diagnostics)


class SpecError(ValueError):
    """A wrong spec, file or call, with everything that was found wrong."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))

    def _render_traceback_(self) -> list[str]:
        """Gives what IPython shows in place of a traceback: the messages, and the cell's line."""
        named = {span.file for x in self.diagnostics for span in (x.span, x.used_at) if span}
        frames = traceback.extract_tb(self.__traceback__)
        calls = [x for x in frames if name_code_file(x.filename) != x.filename]
        notes = []
        for call in calls[-1:]:
            place = locate_code(call.filename, call.lineno or 0)
            is_magic = "get_ipython().run_cell_magic(" in place.excerpt
            if place.file not in named and not is_magic:
                notes.append(Diagnostic("call", "nnspec was called here", place, severity="note"))
        return [format_for_ipython([*self.diagnostics, *notes])]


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
