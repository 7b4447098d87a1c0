"""A model's graph as a program that every format can write, with the leaves that read its cells.

A program answers for one example. Its leaves read a row, or one some rows `back`, or a letter
some way from the current one. A Map's source may be any divisor of its size long, and then repeats,
as a value for each channel does.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Literal, TypeVar

from nnspec.arrays import Floats
from nnspec.encoding import Output
from nnspec.formula import Formula
from nnspec.formula.infix import Dialect
from nnspec.formula.node import variable
from nnspec.graph import builder
from nnspec.graph.operations import (
    Constant,
    Map,
    MatMul,
    Operation,
    Pooling,
    Reduce,
    Slice,
    Take,
    Windowed,
    operation,
    rewritten,
)
from nnspec.graph.views import factors, members
from nnspec.graph.windows import Shape
from nnspec.model.export.names import UniqueNames
from nnspec.model.predicting.predictions import Titles
from nnspec.table import Style
from nnspec.table.dates import Zone
from nnspec.table.numerals import Mark, spell
from nnspec.table.spelling import is_flag

T = TypeVar("T")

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
    style: Style = Style()  # noqa: RUF009 (frozen); training's, under the reader's options
    largest: float = 1.0  # of the training numbers' magnitudes
    stated_mark: Mark | None = None  # the only decimal mark, if the reader was told one
    # The decimal mark of `2.400` and of `2,400`, by the mark that each shows; None if in doubt.
    marks: Mapping[Mark, Mark | None] = field(default_factory=dict)
    date: str = ""  # the column whose offset from UTC this is
    pixels: tuple[str, ...] = ()  # the data's columns, if this stands for a whole picture
    shape: Shape = ()  # of that picture

    @property
    def is_text(self) -> bool:
        """Whether the column's cells are given as text."""
        return self.kind in ("category", "string")

    @property
    def doubts_points(self) -> bool:
        """Whether the text 2.400 need not be 2.4."""
        return self.marks.get(".", ".") != "."

    @property
    def takes_truths(self) -> bool:
        """Whether `true` and `false` are the numbers 1 and 0."""
        return is_flag(self.style, self.largest)

    @property
    def zone(self) -> Zone | None:
        """Whose clock a date had in training."""
        return self.style.zone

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
        """The category code of each accepted text, including its common variants.

        The variants are other letter cases and other spellings of numbers.
        """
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
        if self.pixels:
            return f"{' by '.join(map(str, self.shape))} numbers, row by row with channels last"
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


class ReadPicture(CellLeaf):
    """Reads all the pixels of a picture, with NaN for a missing one."""


@operation
class ReadLetter(CellLeaf):
    """Gives the code of the character `offset` places away, or of a space outside the string."""

    offset: int


@operation
class FixedDense(Operation):
    """A Dense with one source and its numbers filled in: weights · source + biases."""

    weights: Floats
    biases: Floats


@operation
class FixedConvolution(Windowed):
    """A Convolution with its numbers filled in. Its windows slide over the source once padded."""

    shape: tuple[int, int, int]  # of the source
    margins: tuple[int, int, int, int]  # of zeros: top, bottom, left and right
    kernels: Floats  # depth × filters
    biases: Floats

    @property
    def filters(self) -> int:
        return len(self.biases)


class MeanPooling(Pooling):
    """A Pooling whose sums are divided by the number of pixels in a window."""


@operation
class Normalisation(Map):
    """A Map that scales and shifts each channel, and holds the running means and variances."""

    means: Floats
    variances: Floats


@operation
class ChannelJoin(Operation):
    """A step that concatenates the channels of several pictures, pixel by pixel."""

    positions: int


def wrap_constant_in_map(step: Operation) -> Operation:
    """Wraps a constant in an identity Map, since only a Map or a MatMul may read a constant."""
    if not isinstance(step, Constant):
        return step
    return builder.apply(step.name, Formula({"value": variable("x")}), {"x": step})


def titles(step: Operation) -> list[str]:
    """Returns a name for each element of a step."""
    return [f"{step.name}[{n + 1}]" for n in range(step.size)] if step.size > 1 else [step.name]


def write_map_loop_body(
    step: Map, dialect: Dialect, casts: Mapping[Operation, str] | None = None
) -> tuple[list[str], str]:
    """Returns code for a Map's element `i`: any temporary assignments, and the expression.

    `casts` has the text to put before an element of some of its sources.
    """
    kept: list[str] = []
    indexes = {step.size: "i", 1: "0"}
    values = {
        key: (casts or {}).get(source, "")
        + f"{source.name}[{indexes.get(source.size, f'i % {source.size}')}]"
        for key, source in step.operands.items()
    }

    def keep(expression: str) -> str:
        kept.append(f"T{len(kept) + 1} = {expression}")
        return f"T{len(kept)}"

    return kept, dialect.write(step.node, values, keep)


def pick_source_elements(step: Operation, terms: Mapping[Operation, Sequence[T]]) -> Sequence[T]:
    """Returns the elements of a Slice, a Take or a Join, picked from its sources' `terms`."""
    if isinstance(step, Slice):
        return terms[step.source][step.start : step.start + step.size]
    if isinstance(step, Take):
        return [terms[step.source][place] for place in step.places.tolist()]
    return [term for source in step.sources for term in terms[source]]


def group_reduced_elements(step: Reduce, terms: Sequence[T]) -> Iterator[list[T]]:
    """Yields, for each element of a reduction, the source's elements that it reduces."""
    for places in members(step.size, step.source.size // step.size, step.stride).tolist():
        yield [terms[place] for place in places]


def pair_multiplied_elements(
    step: MatMul, left: Sequence[T], right: Sequence[T]
) -> Iterator[list[tuple[T, T]]]:
    """Yields, for each element of a matrix product, the pairs that it multiplies and adds."""
    first, second = factors(step)
    for rows, columns in zip(first.places.tolist(), second.transposed.places.tolist(), strict=True):
        for row, column in product(rows, columns):
            yield [(left[a], right[b]) for a, b in zip(row, column, strict=True)]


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
class ProgramTarget:
    """A target, or a level that is recovered from one, with the titles of its results."""

    output: Output
    titles: Titles
    extremes: tuple[float, float] | None  # the strengths of "never" and "surely", if any


@dataclass(frozen=True)
class ProgramCheck:
    """A step whose value lies within `limits` for every row like those of training."""

    field: str  # the network's input
    name: str  # of the column or the formula whose values it has
    columns: tuple[str, ...]  # of the data, from which it is made
    source: Operation
    kind: Literal["range", "unseen"]  # the step is a number, or a label's code
    limits: tuple[float, float]


@dataclass(frozen=True)
class ExportProgram:
    """A model as a straight list of steps, from the columns that it reads to its results."""

    columns: tuple[ProgramColumn, ...]
    steps: tuple[Operation, ...]  # each after those that it reads
    results: tuple[ProgramResult, ...]
    units: Operation  # the step that the network reads
    targets: tuple[ProgramTarget, ...]
    checks: tuple[ProgramCheck, ...] = ()

    @property
    def history(self) -> int:
        """How many earlier rows an answer needs."""
        return max((step.back for step in self.steps if isinstance(step, ReadCell)), default=0)

    @property
    def strings(self) -> tuple[ProgramColumn, ...]:
        """The columns that are read letter by letter."""
        return tuple(column for column in self.columns if column.kind == "string")

    @property
    def picture(self) -> ProgramColumn | None:
        """The input that takes a whole picture in place of its columns, if there is one."""
        return next((column for column in self.columns if column.pixels), None)

    def rewritten(
        self, rule: Callable[[Operation], Operation], taken: Iterable[str] = ()
    ) -> "ExportProgram":
        """Applies a rule to every step, and gives the steps distinct names that avoid `taken`."""
        roots = [self.units, *(x.source for x in self.results), *(x.source for x in self.checks)]
        ruled, names = rewritten(roots, rule), UniqueNames(taken)
        named = rewritten(
            map(ruled.__getitem__, roots), lambda x: replace(x, name=names.reserve(x.name))
        )
        return replace(
            self,
            steps=tuple(named.values()),
            results=tuple(replace(x, source=named[ruled[x.source]]) for x in self.results),
            units=named[ruled[self.units]],
            checks=tuple(replace(x, source=named[ruled[x.source]]) for x in self.checks),
        )
