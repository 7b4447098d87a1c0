"""`candidate`, `choose` and `between`: where a spec varies."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from nnspec.compiler.common import values
from nnspec.compiler.common.settings import NOWHERE, Settings
from nnspec.compiler.settings.calls import list_integer_arguments
from nnspec.compiler.settings.reading import is_searched
from nnspec.diagnostics import Span, SpecError, error
from nnspec.language.tree import (
    Compare,
    EncodeLine,
    Invocation,
    Named,
    Number,
    Statement,
    Syntax,
    Word,
    nodes_in,
    parts_of,
)
from nnspec.language.vocabulary import PLUGIN_KINDS, VARIED, british, numbered
from nnspec.plan import Plan
from nnspec.registry import Registry

Choice = Sequence[float]  # for each dimension, an option's index or a number

_WHOLE_SETTINGS = ("hidden", "output", "batch", "restarts", "seed")
MAX_DIMENSIONS = 50
MAX_OPTIONS = 500  # in all; each is checked before any is trained


@dataclass(frozen=True)
class Dimension:
    """One thing that a search varies: a `choose`, a `between`, or which named candidate is used.

    The candidates come first. A shared `choose` is a dimension within each, under one label.
    """

    label: str
    span: Span
    options: tuple[str, ...] = ()
    low: float = 0.0
    high: float = 0.0
    log: bool = False
    whole: bool = False
    within: tuple[int, int] | None = None  # the dimension and the option that it is part of


@dataclass(frozen=True)
class Search:
    """A hyperparameter search: its dimensions, its plan builder and its rule for ranking plans."""

    dimensions: tuple[Dimension, ...]
    trials: int | None
    build: Callable[[Choice], Plan]  # raises SpecError if the choices do not go together
    by: str | None = None  # the validation score that ranks, where the spec names it: `log_loss`
    keep: Literal["best", "blend"] = "best"
    prefer: str | None = None  # the candidate that is kept alone unless a blend clearly beats it
    race: int | None = None  # the restarts that every candidate trains, before any is dropped
    names: tuple[str, ...] = ()  # of the `candidate` statements: the first dimension's options

    def settings(self) -> list[str]:
        """Returns the lines of the `search` block, as spec text."""
        values = {
            "trials": self.trials,
            "by": self.by and f"validation.{self.by}",
            "keep": self.keep != "best" and self.keep,
            "prefer": self.prefer,
            "race": self.race,
        }
        return [f"{name} {value}" for name, value in values.items() if value]

    def active(self, choice: Choice, index: int) -> bool:
        """Tells whether a dimension applies: one nested in an option not chosen does not."""
        return is_dimension_active(self.dimensions, choice, index)

    def describe_choice(self, choice: Choice) -> dict[str, str]:
        """Returns the chosen value of each active dimension, by label, as a spec writes it."""
        return {
            dimension.label: dimension.options[int(value)] if dimension.options else f"{value:.15g}"
            for index, (dimension, value) in enumerate(zip(self.dimensions, choice, strict=True))
            if self.active(choice, index)
        }

    def grid(self, start: tuple[int, ...] = ()) -> Iterator[tuple[int, ...]]:
        """Yields every distinct combination of the options of `choose`."""
        index = len(start)
        if index == len(self.dimensions):
            yield start
            return
        count = len(self.dimensions[index].options) if self.active(start, index) else 1
        for option in range(count):
            yield from self.grid((*start, option))


def describe_candidate(described: Mapping[str, str]) -> str:
    """Names a candidate by what sets it apart: `wide, hidden1 size 8, adam(rate = 0.1)`."""
    name = described.get("candidate", "")
    prefix = f"{name} "
    choices = {key.removeprefix(prefix): x for key, x in described.items() if key != "candidate"}
    settings = (value if key == "optimiser" else f"{key} {value}" for key, value in choices.items())
    return ", ".join(filter(None, [name, *settings]))


def is_dimension_active(dimensions: Sequence[Dimension], choice: Choice, index: int) -> bool:
    if (within := dimensions[index].within) is None:
        return True
    return choice[within[0]] == within[1] and is_dimension_active(dimensions, choice, within[0])


def count_combinations(
    dimensions: Sequence[Dimension], within: tuple[int, int] | None = None
) -> int:
    """Counts the combinations of options, in all or nested `within` one dimension's option."""
    return math.prod(
        sum(count_combinations(dimensions, (index, at)) for at in range(len(dimension.options)))
        for index, dimension in enumerate(dimensions)
        if dimension.within == within
    )


def find_dimensions(candidates: Sequence[Settings], registry: Registry) -> tuple[Dimension, ...]:
    """Returns the search's dimensions: the named candidates, then each `choose` and `between`."""
    choices = [_find_setting_dimensions(settings, registry) for settings in candidates]
    if "candidate" not in candidates[0]:
        return tuple(choices[0])
    names = tuple(settings["candidate"].value for settings in candidates)
    listed = [Dimension("candidate", candidates[0]["candidate"].span, names)]
    labels: dict[Span, str] = {}
    for option, dimensions in enumerate(choices):
        start, inside = len(listed), spans_within(candidates[option]["candidate"].line)
        for dimension in dimensions:
            _check_search_limits(listed, len(dimension.options), dimension.span)
            owner = f"{names[option]} " if dimension.span in inside else ""
            label = labels.setdefault(dimension.span, _make_unique(owner + dimension.label, listed))
            outer = dimension.within
            within = (start + outer[0], outer[1]) if outer else (0, option)
            listed.append(replace(dimension, label=label, within=within))
    return tuple(listed)


def _find_setting_dimensions(settings: Settings, registry: Registry) -> list[Dimension]:
    dimensions: list[Dimension] = []
    varying = {setting.keyword for setting in settings.entries if setting.varies}
    statements = [x for x in settings.to_statements() if x.keyword.key in varying]
    for statement in statements:
        count = len(dimensions)
        _collect_dimensions(statement, "", None, dimensions)
        if dimensions[count:] and statement.keyword.key not in VARIED:
            message = f"a search cannot vary `{statement.keyword}`"
            advice = "candidates share their rows: vary `encode`, `network`, `train` or `stop`"
            raise error("unsearchable", message, dimensions[count].span, advice)
    if budget := next((dimension for dimension in dimensions if dimension.label == "budget"), None):
        advice = "it is for the whole run, so give one number"
        raise error("unsearchable", "a search cannot vary `budget`", budget.span, advice)
    whole = {span for statement in statements for span in _find_integer_spans(statement, registry)}
    return [replace(x, whole=x.whole and x.span in whole) for x in dimensions]


def _find_integer_spans(node: Syntax, registry: Registry, kind: str = "encoder") -> Iterator[Span]:
    whole: Sequence[Syntax] = ()
    match node:
        case Statement(keyword=keyword):
            kind = PLUGIN_KINDS.get(british(keyword.text), kind)
            whole = node.values if keyword.key in _WHOLE_SETTINGS else ()
        case Compare(left=Word(key="epoch")) | Compare(right=Word(key="epoch")):
            whole = node.left, node.right
        case Invocation(name=Word(key="lag" | "lags")):
            whole = node.arguments
        case Invocation() if plugin := registry.find(kind, node.name.text):
            with suppress(SpecError):  # the call is checked when it is read
                whole = list_integer_arguments(plugin, node)
    while whole:
        yield from (value.span for value in whole)
        whole = [option for value in whole if is_searched(value) for option in value.arguments]
    for part in parts_of(node):
        yield from _find_integer_spans(part, registry, kind)


def probes(dimensions: Sequence[Dimension]) -> Iterator[list[float]]:
    """Yields a few choices to check, which together use every option and each range's ends."""
    yield first_choice(dimensions)
    for index, dimension in enumerate(dimensions):
        for value in range(1, len(dimension.options)) if dimension.options else [dimension.high]:
            yield choice_with(dimensions, index, value)


def first_choice(dimensions: Sequence[Dimension]) -> list[float]:
    return [dimension.low for dimension in dimensions]


def choice_with(dimensions: Sequence[Dimension], index: int, value: float) -> list[float]:
    """Returns the first choice in which dimension `index` is active and has this value."""
    within = dimensions[index].within
    choice = choice_with(dimensions, within[0], within[1]) if within else first_choice(dimensions)
    choice[index] = value
    return choice


def spans_within(*nodes: Syntax) -> set[Span]:
    return {part.span for node in nodes for part in nodes_in(node)} - {NOWHERE}


def _check_search_limits(dimensions: Sequence[Dimension], options: int, span: Span) -> None:
    options += sum(len(dimension.options) for dimension in dimensions)
    if len(dimensions) == MAX_DIMENSIONS or options > MAX_OPTIONS:
        message = f"a search has at most {MAX_DIMENSIONS} dimensions and {MAX_OPTIONS} options"
        raise error("too-large", message, span)


def _collect_dimensions(
    part: Any, label: str, within: tuple[int, int] | None, dimensions: list[Dimension]
) -> None:
    if is_searched(part):
        index = len(dimensions)
        _check_search_limits(dimensions, len(part.arguments), part.span)
        read = _read_choose if part.name.key == "choose" else _read_between
        dimensions.append(replace(read(part, _make_unique(label, dimensions)), within=within))
        for option, value in enumerate(part.arguments):
            _collect_dimensions(value, label, (index, option), dimensions)
    elif isinstance(part, Syntax):
        for child, child_label in _label_children(part, label):
            _collect_dimensions(child, child_label, within, dimensions)


def _label_children(node: Syntax, label: str) -> Iterator[tuple[Any, str]]:
    """Yields a node's children, each with the name that a table of candidates gives it."""
    match node:
        case Statement():
            stem = label or node.keyword.key
            is_layer = node.keyword.key == "hidden" and len(node.values) == 2
            names = [f"{stem} size", f"{stem} function"] if is_layer else [stem] * len(node.values)
            yield from zip(node.values, names, strict=True)
            yield from ((child, stem) for child in (*node.sources, *node.encodings, node.test))
            yield from _label_lines(node.block, f"{stem} " if label else "")
        case EncodeLine():
            stem = ", ".join(map(str, node.columns))
            yield from ((child, stem) for child in (*node.columns, *node.encoders))
        case Named():
            yield node.value, f"{label}.{node.name}"
        case Invocation():
            yield from ((argument, node.name.key) for argument in node.arguments)
        case _:
            for _, child in node.children():
                yield from ((item, label) for item in (child if type(child) is tuple else [child]))


def _label_lines(lines: Sequence[Statement], prefix: str) -> Iterator[tuple[Statement, str]]:
    stems = [_label_line(line) for line in lines]
    for line, stem, name in zip(lines, stems, numbered(stems), strict=True):
        is_numbered = stem == "hidden" or stem != line.keyword.key
        yield line, prefix + str(line.alias or (name if is_numbered else stem))


def _label_line(line: Statement) -> str:
    """Returns a line's label: its keyword, or the plugin's name if it is a fixed `layer`."""
    first = line.values[0] if line.keyword.key == "layer" and line.values else line.keyword
    name = str(first.name if isinstance(first, Invocation) else first).lower()
    return line.keyword.key if name == "choose" else name


def _make_unique(label: str, dimensions: Sequence[Dimension]) -> str:
    taken = {dimension.label for dimension in dimensions}
    names = (label, *(f"{label} {number}" for number in range(2, len(dimensions) + 2)))
    return next(name for name in names if name not in taken)


def _read_choose(call: Invocation, label: str) -> Dimension:
    options = tuple(map(str, call.arguments))
    if len(options) < 2 or any(isinstance(argument, Named) for argument in call.arguments):
        message = "`choose` takes two or more options, without names"
        raise error("wrong-argument", message, call.span, "for example, `choose(4, 8, 16)`")
    if len(set(options)) < len(options):
        raise error("repeated", "`choose` has the same option twice", call.span, "keep one of them")
    return Dimension(label, call.span, options)


def _read_between(call: Invocation, label: str) -> Dimension:
    match call.arguments:
        case (Number() as low, Number() as high):
            log = False
        case (Number() as low, Number() as high, Named(name=name) as scale) if name.key == "log":
            log = values.word(scale.value, "`log`", ("true", "false")) == "true"
        case _:
            message = "`between` takes two numbers, and perhaps `log`"
            advice = "for example, `between(0.001, 0.1, log = true)`"
            raise error("wrong-argument", message, call.span, advice)
    if not low.value < high.value:
        raise values.wrong(high, "the upper end", f"above {low}")
    if log and low.value <= 0:
        raise values.wrong(low, "the lower end of a logarithmic range", "above 0")
    whole = low.is_whole and high.is_whole
    return Dimension(label, call.span, (), low.value, high.value, log, whole)
