"""A model's graph as a program that every format can write, with the leaves that read its cells.

A program answers for one example. Its leaves read a row, or one some rows `back`, or a letter
some way from the current one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Literal, TypeVar

from nnspec.arrays import Floats
from nnspec.diagnostics import error
from nnspec.formula.infix import Dialect
from nnspec.graph.operations import Map, MatMul, Operation, Reduce, Slice, Take, operation
from nnspec.graph.views import factors, members
from nnspec.table.dates import Zone
from nnspec.table.numerals import spell

T = TypeVar("T")
MOST_TERMS = 1_000_000  # beside those of dense layers, in a format that has no loops

Kind = Literal["number", "share", "date", "time", "offset", "category", "string"]
_CASES = {"nan": "NaN", "nat": "NaT"}
_CLOCKS: dict[Zone | None, str] = {None: "", "utc": " in UTC", "gmt": " in UTC or British time"}


@dataclass(frozen=True, eq=False)
class ProgramColumn:
    """An input column of an exported model, whose raw values the caller supplies."""

    name: str
    kind: Kind
    labels: tuple[str, ...] = ()  # the categories, or a string's alphabet
    # The code or the number of each blank, and of each cell that the reader's options name.
    # A missing number is NaN, and a cell that the model refuses is infinite.
    spellings: Mapping[str, float] = field(default_factory=dict)
    swaps: Mapping[float, float] = field(default_factory=dict)  # likewise, for cells of numbers
    # The code of a number however it is spelt, or of a word in any letter case.
    alike: Mapping[float | str, int] = field(default_factory=dict)
    doubts_points: bool = False  # the text 2.400 need not be 2.4
    takes_truths: bool = False  # `true` and `false` are the numbers 1 and 0
    zone: Zone | None = None  # whose clock a date had in training
    date: str = ""  # the column whose offset from UTC this is

    @property
    def is_text(self) -> bool:
        """Whether the column's cells are given as text."""
        return self.kind in ("category", "string")

    @property
    def missing(self) -> int:
        """The code of a missing category, which follows the labels' indexes."""
        return len(self.labels)

    @property
    def unseen(self) -> int:
        """The code of a category that training never saw."""
        return len(self.labels) + 1

    @cached_property
    def codes(self) -> dict[str, int]:
        """The code of each label, and of each of the `spellings`."""
        labels = {label: index for index, label in enumerate(self.labels)}
        return labels | {text: int(code) for text, code in self.spellings.items()}

    @cached_property
    def variant_codes(self) -> dict[str, int]:
        """The code of each text, with common letter cases and number spellings listed out."""
        codes = dict(self.exact_codes)
        for key, code in self.caseless_codes.items():
            for text in (key, key.upper(), key.title(), key.capitalize(), _CASES.get(key, key)):
                codes.setdefault(text, code)
        return codes

    @cached_property
    def exact_codes(self) -> dict[str, int]:
        """The code of each text that must match exactly, with common spellings of numbers."""
        codes = dict(self.codes)
        for key, code in self.alike.items():
            if not isinstance(key, str):
                for text in (spell(key), repr(key), spell(key).replace(".", ",")):
                    codes.setdefault(text, code)
        return codes

    @cached_property
    def caseless_codes(self) -> dict[str, int]:
        """The code of each word that matches in any letter case, by its lower case."""
        return {key: code for key, code in self.alike.items() if isinstance(key, str)}

    @property
    def description(self) -> str:
        """A phrase that tells the user what to supply, such as "a number"."""
        return {
            "number": "a number",
            "share": "a share, as 0.12 for 12%",
            "time": "a time or a duration, in days",
            "date": "a date, as days since 1970-01-01" + _CLOCKS.get(self.zone, " in local time"),
            "offset": "the hours by which that date is ahead of UTC, if it has an offset",
            "category": "a category",
            "string": "a string, read letter by letter",
        }[self.kind]


@operation
class CellLeaf(Operation):
    """An operation with no sources, which reads a column's cell in this row or `back` rows ago."""

    column: ProgramColumn
    back: int = 0


class ReadCell(CellLeaf):
    """Reads a cell's number (undefined if it is missing) or its category's code."""


class Absent(CellLeaf):
    """Gives 1 where a cell's number is missing, and else 0."""


@operation
class ReadLetter(CellLeaf):
    """Gives the code of the character `offset` places away, or of a space outside the string."""

    offset: int


@operation
class FixedDense(Operation):
    """A Dense with one source and its numbers filled in: weights · source + biases."""

    weights: Floats
    biases: Floats


def titles(step: Operation) -> list[str]:
    """Returns a name for each element of a step."""
    return [f"{step.name}[{n + 1}]" for n in range(step.size)] if step.size > 1 else [step.name]


def in_loop(step: Map, dialect: Dialect) -> tuple[list[str], str]:
    """Returns code for a Map's element `i`: any temporary assignments, and the expression."""
    kept: list[str] = []
    values = {k: f"{v.name}[{'i' if v.size > 1 else 0}]" for k, v in step.operands.items()}

    def keep(expression: str) -> str:
        kept.append(f"T{len(kept) + 1} = {expression}")
        return f"T{len(kept)}"

    return kept, dialect.write(step.node, values, keep)


def arrange(step: Operation, terms: Mapping[Operation, Sequence[T]]) -> Sequence[T]:
    """Returns the elements of a Slice, a Take or a Join, picked from its sources' `terms`."""
    if isinstance(step, Slice):
        return terms[step.source][step.start : step.start + step.size]
    if isinstance(step, Take):
        return [terms[step.source][place] for place in step.places.tolist()]
    return [term for source in step.sources for term in terms[source]]


def pieces(step: Reduce, terms: Sequence[T]) -> Iterator[list[T]]:
    """Yields, for each element of a reduction, the source's elements that it reduces."""
    for places in members(step.size, step.source.size // step.size, step.stride).tolist():
        yield [terms[place] for place in places]


def products(step: MatMul, left: Sequence[T], right: Sequence[T]) -> Iterator[list[tuple[T, T]]]:
    """Yields, for each element of a matrix product, the pairs that it multiplies and adds."""
    first, second = factors(step)
    for rows, columns in zip(first.places.tolist(), second.transposed.places.tolist(), strict=True):
        for row, column in product(rows, columns):
            yield [(left[a], right[b]) for a, b in zip(row, column, strict=True)]


def _term_count(step: Operation) -> int:
    match step:
        case MatMul(shape=(_, _, depth, _)):
            return step.size * depth
        case Reduce():
            return step.source.size
    return step.size if isinstance(step, Map | Take) else 0


@dataclass(frozen=True)
class ProgramResult:
    """An output of an exported model, with a titled column for each element of `source`."""

    name: str
    titles: tuple[str, ...]
    source: Operation
    labels: tuple[str, ...] = ()  # with these, `source` is an index and the result is text
    is_date: bool = False
    by_class: bool = False  # one element for each class
    is_time: bool = False

    @property
    def unit(self) -> str:
        """The unit of a date or a time, such as "days", and "" for any other result."""
        return "days since 1970-01-01" if self.is_date else "days" if self.is_time else ""


@dataclass(frozen=True)
class ExportProgram:
    """A model as a straight list of steps, from the columns that it reads to its results."""

    columns: tuple[ProgramColumn, ...]
    steps: tuple[Operation, ...]  # each after those that it reads
    results: tuple[ProgramResult, ...]
    units: Operation  # the step that the network reads

    @property
    def history(self) -> int:
        """How many earlier rows an answer needs."""
        return max((step.back for step in self.steps if isinstance(step, ReadCell)), default=0)

    @property
    def strings(self) -> tuple[ProgramColumn, ...]:
        """The columns that are read letter by letter."""
        return tuple(column for column in self.columns if column.kind == "string")

    def check_term_count(self, what: str) -> None:
        """Refuses a program that is too long for a format that writes out every element."""
        if (count := sum(map(_term_count, self.steps))) > MOST_TERMS:
            message = f"{what} would have {count:,} terms, and the limit is {MOST_TERMS:,}"
            raise error("export-limit", message, help="export it as ONNX, C or Python")
