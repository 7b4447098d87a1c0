"""What every part of the compiler shares: the spec, the plugins and the findings so far.

Compiling goes on past an error. `Context.attempt` reports it and gives None, and a check that
cannot do without that result calls `need`, so each cause is reported once.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import RLock
from typing import Any, ParamSpec, TypeVar

from nnspec.arrays import Indexes
from nnspec.compiler.values import Columns
from nnspec.dataset import Samples, with_data_line
from nnspec.diagnostics import MAX_ERRORS, Diagnostic, Span, SpecError
from nnspec.files import files_in
from nnspec.language.tree import Spec, Syntax
from nnspec.lowering import EarlierModel
from nnspec.plan import Call, Plan
from nnspec.registry import Registry

P = ParamSpec("P")
T = TypeVar("T")

RECIPE = "<recipe>"  # the file that the tuned recipe's statements come from
NO_EFFECT = "no-effect"
_KEPT = 3  # results of each kind, by a memo


class Memo:
    """Remembers the slow work on data, for a search's candidates and an editor's keystrokes."""

    def __init__(self) -> None:
        self._results: dict[str, dict[Hashable, Any]] = {}
        self._lock = RLock()

    def cached(self, kind: str, key: Hashable, compute: Callable[[], T]) -> T:
        """What `compute` returned or raised the last time that the key was the same."""
        with self._lock:
            results = self._results.setdefault(kind, {})
            try:
                result = results.pop(key) if key in results else compute()
            except SpecError as fault:
                result = fault
            results[key] = result
            if len(results) > _KEPT:
                del results[next(iter(results))]
        if isinstance(result, SpecError):
            raise SpecError(*result.diagnostics)
        return result


def stamps(files: Iterable[Path]) -> Hashable:
    """A key that changes when one of the files does."""
    return tuple(_stamp(file) for path in files for file in files_in(path) or [path])


def _stamp(file: Path) -> Hashable:
    try:
        status = file.stat()
    except (OSError, ValueError):
        return file
    return file, status.st_mtime_ns, status.st_size


class Skip(Exception):
    """Ends a check whose ground is missing because of an error that is already reported."""


@dataclass
class Context:
    """One pass of the compiler over one spec."""

    spec: Spec
    registry: Registry
    folder: Path
    memo: Memo
    columns: Columns | None = None  # None if the data could not be read
    others: tuple[str, ...] = ()  # columns to load, because other candidates use them
    samples: Samples | None = None  # that candidates share, while several are being compiled
    earlier: EarlierModel | None = None  # that training starts from
    positions: Indexes | None = None  # of the only rows to use, where specs are compared
    begun: Plan | None = None  # of a checkpoint in format 3 or before, which is being resumed
    reader: Call | None = None  # of the `data` statement
    diagnostics: list[Diagnostic] = field(default_factory=list)
    defaults: dict[str, None] = field(default_factory=dict)  # an ordered set
    files: list[Path] = field(default_factory=list)
    idle_places: set[Span] = field(default_factory=set)  # of settings to plan again without
    errors: int = 0
    failures: int = 0  # errors and skips, by which a step learns of those within it

    def attempt(self, step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """The step's result, or None if it met an error. Compiling goes on either way."""
        before = self.failures
        try:
            if self.errors >= MAX_ERRORS:
                raise Skip
            result = step(*args, **kwargs)
        except SpecError as fault:
            self.report(*fault.diagnostics)
        except Skip:
            self.failures += 1
        else:
            return result if self.failures == before else None
        return None

    def each(self, step: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """The step's result for every item, once all of them have had their errors reported."""
        results = [self.attempt(step, item) for item in items]
        return [need(result) for result in results]

    def report(self, *diagnostics: Diagnostic) -> None:
        for diagnostic in diagnostics:
            self.errors += diagnostic.severity == "error"
            self.failures += diagnostic.severity == "error"
            if diagnostic.span and diagnostic.span.file == RECIPE:
                diagnostic = replace(diagnostic, span=Span(self.spec.name))
            if self.reader:
                diagnostic = with_data_line(diagnostic, self.reader, self.registry)
            self.diagnostics.append(diagnostic)

    def error(self, code: str, message: str, span: Span | None, help: str | None = None) -> None:
        self.report(Diagnostic(code, message, span, help))

    def warn(self, code: str, message: str, span: Span | None, help: str | None = None) -> None:
        self.report(Diagnostic(code, message, span, help, "warning"))

    def note(self, code: str, message: str, span: Span | None, help: str | None = None) -> None:
        self.report(Diagnostic(code, message, span, help, "note"))

    def idle(self, node: Syntax, what: str, reason: str, help: str = "remove it") -> None:
        """Warns of what changes nothing, so that a spec can be altered a line at a time."""
        if is_stated(node):
            self.warn(NO_EFFECT, f"`{what}` has no effect {reason}", node.span, help)

    def default(self, setting: str, value: T) -> T:
        """Records that the spec leaves this setting unstated, and passes its value on."""
        self.defaults[setting] = None
        return value

    def call(self, kind: str, name: str, **arguments: Any) -> Call:
        """A plugin that the compiler itself chooses, with all its arguments."""
        return Call(name, need(self.registry.find(kind, name)).defaults | arguments)

    def create(self, kind: str, call: Call) -> Any:
        return self.registry.create(kind, call)

    def place(self, *keywords: str) -> Span:
        """The first of these statements that the spec has, or else the whole spec."""
        found = (self.spec.first(keyword) for keyword in keywords)
        spans = (each.span for each in found if each and is_stated(each))
        return next(spans, Span(self.spec.name))


def need(value: T | None) -> T:
    if value is None:
        raise Skip
    return value


def is_stated(node: Syntax) -> bool:
    """Whether the user wrote it, rather than the recipe."""
    return node.span.file != RECIPE


@contextmanager
def blaming(span: Span) -> Iterator[None]:
    """Gives a place in the spec to the errors that come without one."""
    try:
        yield
    except SpecError as fault:
        placed = (replace(each, span=each.span or span) for each in fault.diagnostics)
        raise SpecError(*placed) from None


@contextmanager
def calling(span: Span) -> Iterator[None]:
    """Like `blaming`, but an error in a plugin's own file keeps its line, and gains this one."""
    try:
        with blaming(span):
            yield
    except SpecError as fault:
        found = (x if x.span == span else replace(x, used_at=span) for x in fault.diagnostics)
        raise SpecError(*found) from None
