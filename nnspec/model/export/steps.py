"""A model as a straight run of a few operations on vectors, which every format can write.

A program answers for one example. Its leaves read a row, or one some rows `back`, or a letter
some way from the current one.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from nnspec.arrays import Floats
from nnspec.formula import Node
from nnspec.table.numerals import spell

Kind = Literal["number", "share", "date", "time", "category", "string"]
Reduction = Literal["sum", "max", "second", "argmax"]
_CASES = {"nan": "NaN", "nat": "NaT"}


@dataclass(frozen=True, eq=False)
class Column:
    """A raw value that the caller supplies."""

    name: str
    kind: Kind
    labels: tuple[str, ...] = ()  # the categories, or a string's alphabet
    # The code or the number of each blank, and of each cell that the reader's options name.
    # A missing number is NaN, and a cell that the model refuses is infinite.
    spellings: Mapping[str, float] = field(default_factory=dict)
    swaps: Mapping[float, float] = field(
        default_factory=dict
    )  # the same, for cells given as numbers
    # The code of a number however it is spelt, or of a word in any letter case.
    alike: Mapping[float | str, int] = field(default_factory=dict)
    doubts_points: bool = False  # the text 2.400 need not be 2.4

    @property
    def missing(self) -> int:
        """The code of a missing category. Those of the labels are their indexes."""
        return len(self.labels)

    @property
    def unseen(self) -> int:
        return len(self.labels) + 1

    @cached_property
    def codes(self) -> dict[str, int]:
        """The code of each label, and of each of the `spellings`."""
        labels = {label: index for index, label in enumerate(self.labels)}
        return labels | {text: int(code) for text, code in self.spellings.items()}

    @cached_property
    def usual_codes(self) -> dict[str, int]:
        """`codes`, and the usual spellings of what is `alike`, for formats that only match text."""
        found = dict(self.codes)
        for key, code in self.alike.items():
            if isinstance(key, str):
                texts = [key, key.upper(), key.title(), _CASES.get(key, key)]
            else:
                texts = [spell(key), repr(key), spell(key).replace(".", ",")]
            for text in texts:
                found.setdefault(text, code)
        return found

    @property
    def description(self) -> str:
        return {
            "number": "a number",
            "share": "a share, as 0.12 for 12%",
            "time": "a time or a duration, in days",
            "date": "a date, as days since 1970-01-01",
            "category": "a category",
            "string": "a string, read letter by letter",
        }[self.kind]


@dataclass(frozen=True, eq=False)
class Vector:
    name: str  # an identifier, unique in the program
    size: int

    @property
    def titles(self) -> list[str]:
        """The name of each element."""
        return [f"{self.name}[{n + 1}]" for n in range(self.size)] if self.size > 1 else [self.name]


@dataclass(frozen=True, eq=False)
class Read(Vector):
    """A number, which has no meaning where it is missing; or a category's code."""

    column: Column
    back: int = 0


@dataclass(frozen=True, eq=False)
class Absent(Vector):
    """1 where a number is missing, else 0."""

    column: Column
    back: int = 0


@dataclass(frozen=True, eq=False)
class Letter(Vector):
    """The code of a string's character. Beyond both ends stand spaces."""

    column: Column
    offset: int


@dataclass(frozen=True, eq=False)
class Constant(Vector):
    values: Floats


@dataclass(frozen=True, eq=False)
class Slice(Vector):
    source: Vector
    start: int


@dataclass(frozen=True, eq=False)
class Join(Vector):
    parts: tuple[Vector, ...]


@dataclass(frozen=True, eq=False)
class Row(Vector):
    """table[index]"""

    table: Floats
    index: Vector


@dataclass(frozen=True, eq=False)
class Dense(Vector):
    """weights · source + biases"""

    weights: Floats
    biases: Floats
    source: Vector


@dataclass(frozen=True, eq=False)
class Map(Vector):
    """A formula for each element. An operand of size 1 stands for all the elements."""

    formula: Node
    operands: Mapping[str, Vector]  # by variable


@dataclass(frozen=True, eq=False)
class Reduce(Vector):
    """`argmax` gives the first of equals, and `second` is the next largest after `max`."""

    operation: Reduction
    source: Vector


@dataclass(frozen=True)
class Result:
    """Columns of `nnspec predict`, one for each element of `source`."""

    name: str
    titles: tuple[str, ...]
    source: Vector
    labels: tuple[str, ...] = ()  # with these, `source` is an index and the result is text
    is_date: bool = False
    by_class: bool = False  # one element for each class
    is_time: bool = False

    @property
    def unit(self) -> str:
        return "days since 1970-01-01" if self.is_date else "days" if self.is_time else ""


@dataclass(frozen=True)
class Program:
    columns: tuple[Column, ...]
    steps: tuple[Vector, ...]  # each after those that it reads
    results: tuple[Result, ...]

    @property
    def history(self) -> int:
        """How many earlier rows an answer needs."""
        return max((step.back for step in self.steps if isinstance(step, Read)), default=0)

    @property
    def strings(self) -> tuple[Column, ...]:
        """The columns that are read letter by letter."""
        return tuple(column for column in self.columns if column.kind == "string")


def operands(step: Vector) -> tuple[Vector, ...]:
    match step:
        case Slice() | Dense() | Reduce():
            return (step.source,)
        case Join():
            return step.parts
        case Row():
            return (step.index,)
        case Map():
            return tuple(step.operands.values())
    return ()
