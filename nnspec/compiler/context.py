"""What every part of the compiler shares: the settings, the plugins and the findings so far.

Compiling goes on past an error. `Context.attempt` reports it and gives None, and a check that
cannot do without that result calls `need`, so each cause is reported once.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import RLock
from typing import Any, ParamSpec, Self, TypeVar

from nnspec.arrays import Indexes
from nnspec.compiler.common.columns import Columns
from nnspec.compiler.common.settings import NOWHERE, NoValue, Setting, Settings
from nnspec.dataset import advise_as_data_line
from nnspec.diagnostics import MAX_ERRORS, Diagnostic, Span, SpecError
from nnspec.language.tree import Statement, Syntax
from nnspec.lowering import EarlierModel
from nnspec.plan import Call, Plan, Target
from nnspec.registry import Registry
from nnspec.support.files import files_in

P = ParamSpec("P")
T = TypeVar("T")

NO_EFFECT = "no-effect"


class Memo:
    """Remembers the slow work on data, for a search's candidates and an editor's keystrokes."""

    def __init__(self, kept: int = 3) -> None:
        """Starts an empty memo that keeps the latest `kept` results of each kind."""
        self._kept = kept
        self._results: dict[str, dict[Hashable, Any]] = {}
        self._lock = RLock()

    def cached(self, kind: str, key: Hashable, compute: Callable[[], T]) -> T:
        """Returns the cached result of `compute`, or raises its error; a new key runs it again."""
        with self._lock:
            results = self._results.setdefault(kind, {})
            try:
                result = results.pop(key) if key in results else compute()
            except SpecError as fault:
                result = fault
            results[key] = result
            if len(results) > self._kept:
                del results[next(iter(results))]
        if isinstance(result, SpecError):
            raise SpecError(*result.diagnostics)
        return result


def stamps(files: Iterable[Path]) -> Hashable:
    """Returns a key that changes when one of the files does."""
    return tuple(_fingerprint_file(file) for path in files for file in files_in(path) or [path])


def _fingerprint_file(file: Path) -> Hashable:
    try:
        status = file.stat()
    except (OSError, ValueError):
        return file
    return file, status.st_mtime_ns, status.st_size


class SkipCheck(Exception):
    """Ends a check silently, because it needs a result that a reported error has left missing."""


@dataclass(frozen=True, eq=False)
class SharedTerms:
    """What a comparison or a grading imposes on a spec, so that it matches the other specs."""

    columns: tuple[str, ...] = ()  # to load too, so that the same rows count as repeats
    positions: Indexes | None = None  # of the only rows to use
    stratifiers: tuple[Target, ...] = ()  # whose classes deal the rows, in place of its own
    offers_validation: bool = False  # by default, wherever a `stop` or a search needs it
    cores: int | None = None  # that a `budget` counts on, in place of this machine's


@dataclass
class Context:
    """What one compiler stage works with: settings, plugins, columns and diagnostics so far."""

    registry: Registry
    settings: Settings = field(default_factory=Settings)
    name: str = ""  # of the spec
    folder: Path = Path()
    memo: Memo = field(default_factory=Memo)
    earlier: EarlierModel | None = None  # that training starts from
    begun: Plan | None = None  # of a checkpoint in format 3 or before, which is being resumed
    tolerated: Collection[str] = ()  # the codes of errors that are only warnings here
    terms: SharedTerms = field(default_factory=SharedTerms)
    ranks: bool = False  # its candidates, which then need validation rows
    reads_files: bool = False  # the first stage does not
    columns: Columns | None = None  # None before the data is read, or if it cannot be
    reader: Call | None = None  # of the `data` statement
    diagnostics: list[Diagnostic] = field(default_factory=list)
    defaults: set[str] = field(default_factory=set)  # the settings that the spec leaves unstated
    files: list[Path] = field(default_factory=list)
    errors: int = 0
    failures: int = 0  # errors and skips, by which a step learns of those within it

    def fork(self, settings: Settings) -> Self:
        """Returns a copy with other settings, the same data and an empty list of diagnostics."""
        copies: Any = {"defaults": set(self.defaults), "files": list(self.files)}
        columns = self.columns and self.columns.scratch()
        return replace(self, settings=settings, columns=columns, diagnostics=[], **copies)

    def value(self, name: str, default: Any = None) -> Any:
        """Returns a setting's value or the default. An invalid one raises SkipCheck."""
        return require_value(self.settings[name]) if name in self.settings else default

    def attempt(self, step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """Returns the step's result, or None if it met an error. Compiling goes on either way."""
        before = self.failures
        try:
            if self.errors >= MAX_ERRORS:
                raise SkipCheck
            result = step(*args, **kwargs)
        except SpecError as fault:
            self.report(*fault.diagnostics)
        except SkipCheck:
            self.failures += 1
        else:
            return result if self.failures == before else None
        return None

    def attempt_all(self, step: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """Returns the step's result for each item. If any fail, it raises SkipCheck."""
        results = [self.attempt(step, item) for item in items]
        return [need(result) for result in results]

    def report(self, *diagnostics: Diagnostic) -> None:
        for diagnostic in diagnostics:
            if diagnostic.code in self.tolerated:
                diagnostic = replace(diagnostic, severity="warning")
            self.errors += diagnostic.severity == "error"
            self.failures += diagnostic.severity == "error"
            if diagnostic.span == NOWHERE:
                diagnostic = replace(diagnostic, span=Span(self.name))
            if self.reader:
                diagnostic = advise_as_data_line(diagnostic, self.reader, self.registry)
            self.diagnostics.append(diagnostic)

    def error(self, code: str, message: str, span: Span | None, help: str | None = None) -> None:
        self.report(Diagnostic(code, message, span, help))

    def warn(self, code: str, message: str, span: Span | None, help: str | None = None) -> None:
        self.report(Diagnostic(code, message, span, help, "warning"))

    def note(self, code: str, message: str, span: Span | None, help: str | None = None) -> None:
        self.report(Diagnostic(code, message, span, help, "note"))

    def idle(self, node: Syntax, what: str, reason: str, help: str = "remove it") -> None:
        """Warns that `what`, written at `node`, has no effect for the given reason."""
        if node.span != NOWHERE:
            self.warn(NO_EFFECT, f"`{what}` has no effect {reason}", node.span, help)

    def default(self, setting: str, value: T) -> T:
        """Records that the spec leaves a setting to its default, and returns `value` unchanged."""
        self.defaults.add(setting)
        return value

    def call(self, kind: str, name: str, **arguments: Any) -> Call:
        """Builds a `Call` of the named plugin, with defaults for the arguments not given."""
        return Call(name, need(self.registry.find(kind, name)).defaults | arguments)

    def create(self, kind: str, call: Call | None) -> Any:
        return self.registry.create(kind, call) if call else None

    def place(self, *keywords: str) -> Span:
        """Returns the span of the first of these statements in the spec, or of the whole spec."""
        spans = (self.settings[keyword].span for keyword in keywords if keyword in self.settings)
        return next((span for span in spans if span != NOWHERE), Span(self.name))


class BlockValues:
    """The values of one block of settings, such as `train`, with defaults for those not stated."""

    def __init__(self, context: Context, settings: Settings, kind: str, owner: str = "") -> None:
        """Selects the block `kind`. A layer's defaults are recorded under its name, `owner`."""
        self.context, self.owner, self._is_layer = context, owner or kind, kind == "layer"
        self.settings = settings.within(kind)
        self.values: dict[str, Any] = {}
        self.wrong = {name for name, x in self.settings.items() if x.value is NoValue.WRONG}
        self.wrong |= {x.partition(".")[2] for x in settings.misstated if x.startswith(kind)}
        self._defaults: dict[str, Any] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.settings

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def states(self, name: str) -> bool:
        """Tells whether the spec or its caller states this setting."""
        return name in self and self.settings[name].is_stated

    def line(self, name: str) -> Statement:
        return self.settings[name].line

    def take(self, name: str, default: Any = None) -> Any:
        """Stores and returns a setting's value, or the default if it is absent or wrong."""
        if not self.states(name) and (name in self or not self._is_layer):
            self.context.default(f"{self.owner}.{name}", None)
        is_given = name in self and not isinstance(self.settings[name].value, NoValue)
        self._defaults[name] = default
        return self.values.setdefault(name, self.settings[name].value if is_given else default)

    def report_error(self, name: str, message: str, help: str, code: str = "conflict") -> None:
        self.context.error(code, message, self.line(name).span, help)

    def idle(self, name: str, reason: str, help: str = "remove it") -> None:
        """Warns that a stated setting changes nothing, and puts its default in its place."""
        if self.states(name) and name not in self.wrong:
            self.context.idle(self.line(name), name, reason, help)
            if name in self.values:
                del self.settings[name], self.values[name]
                self.take(name, self._defaults[name])


def need(value: T | None) -> T:
    """Returns the value, or raises SkipCheck if an earlier error has left it None."""
    if value is None:
        raise SkipCheck
    return value


def require_value(setting: Setting) -> Any:
    """Returns the setting's typed value, or raises SkipCheck if it has none."""
    if isinstance(setting.value, NoValue):
        raise SkipCheck
    return setting.value


@contextmanager
def locate_errors_at(span: Span) -> Iterator[None]:
    """Re-raises any SpecError from the `with` block, giving `span` to errors that have none."""
    try:
        yield
    except SpecError as fault:
        placed = (replace(x, span=x.span or span) for x in fault.diagnostics)
        raise SpecError(*placed) from None


@contextmanager
def cite_caller_in_errors(span: Span) -> Iterator[None]:
    """Re-raises the block's errors at `span`; those located elsewhere cite it as their caller."""
    try:
        with locate_errors_at(span):
            yield
    except SpecError as fault:
        placed = (x if x.span == span else replace(x, used_at=span) for x in fault.diagnostics)
        raise SpecError(*placed) from None
