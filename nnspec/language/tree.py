"""The syntax tree. Trees are equal when they say the same, wherever their parts stand."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, TypeVar, cast

from nnspec.diagnostics import Span
from nnspec.wording import as_string

T = TypeVar("T")


@dataclass(frozen=True)
class Syntax:
    """Any part of the tree."""

    span: Span = field(compare=False, repr=False)

    def children(self) -> Iterator[tuple[str, Any]]:
        """Yields its fields with their names, but for its span and a table's rows."""
        return (pair for pair in vars(self).items() if pair[0] not in ("span", "rows"))


@dataclass(frozen=True)
class Word(Syntax):
    text: str

    @property
    def key(self) -> str:
        """The word as a keyword: letter case is ignored."""
        return self.text.lower()

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class String(Syntax):
    text: str

    def __str__(self) -> str:
        return as_string(self.text)


@dataclass(frozen=True)
class Number(Syntax):
    text: str

    @property
    def is_percentage(self) -> bool:
        return self.text.endswith("%")

    @property
    def exact(self) -> Decimal:
        digits = Decimal(self.text.removesuffix("%"))
        return digits.scaleb(-2) if self.is_percentage else digits

    @property
    def value(self) -> float:
        return float(self.exact)

    @property
    def is_whole(self) -> bool:
        return not self.is_percentage and self.value.is_integer()

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class ColumnRange(Syntax):
    """The columns from `first` to `last`."""

    first: Word | String
    last: Word | String

    def __str__(self) -> str:
        return f"{self.first}..{self.last}"


@dataclass(frozen=True)
class List(Syntax):
    items: tuple[Value, ...]

    def __str__(self) -> str:
        return f"[{', '.join(map(str, self.items))}]"


@dataclass(frozen=True)
class Named(Syntax):
    name: Word
    value: Value

    def __str__(self) -> str:
        return f"{self.name} = {self.value}"


@dataclass(frozen=True)
class Invocation(Syntax):
    name: Word
    arguments: tuple[Value | Named, ...]  # in an expression, they are expressions

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.arguments))})"


Value = Word | String | Number | ColumnRange | List | Invocation


@dataclass(frozen=True)
class Compare(Syntax):
    left: Value
    operator: str
    right: Value

    def __str__(self) -> str:
        return f"{self.left} {self.operator} {self.right}"


@dataclass(frozen=True)
class Connective(Syntax):
    operator: str
    tests: tuple[Test, ...]

    def __str__(self) -> str:
        def within(test: Test) -> str:
            is_loose = isinstance(test, Connective) and test.operator in (self.operator, "or")
            return f"({test})" if is_loose else str(test)

        return f" {self.operator} ".join(map(within, self.tests))


Test = Compare | Connective | Value


@dataclass(frozen=True)
class Arithmetic(Syntax):
    """Operands with an operator between each two, all of which bind alike."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]

    def __str__(self) -> str:
        pairs = zip(self.operators, self.operands[1:], strict=True)
        return str(self.operands[0]) + "".join(f" {operator} {x}" for operator, x in pairs)


@dataclass(frozen=True)
class Prefixed(Syntax):
    operator: str  # `-` or `not`
    operand: Expression

    def __str__(self) -> str:
        is_apart = self.operator == "not" or not str(self.operand)[0].isalpha()
        return f"{self.operator}{' ' if is_apart else ''}{self.operand}"


@dataclass(frozen=True)
class Bracketed(Syntax):
    inner: Expression

    def __str__(self) -> str:
        return f"({self.inner})"


Expression = Test | Arithmetic | Prefixed | Bracketed


@dataclass(frozen=True)
class TableRow(Syntax):
    cells: tuple[Word | String, ...]


@dataclass(frozen=True)
class EncodeLine(Syntax):
    columns: tuple[Value, ...]
    encoders: tuple[Value, ...]


@dataclass(frozen=True)
class Statement(Syntax):
    """A statement, a layer or a setting; each fills only the parts that its form has."""

    keyword: Word
    values: tuple[Value, ...] = ()
    alias: Word | None = None  # after `as`
    sources: tuple[Value, ...] = ()  # after `from` or `per`
    block: tuple[Statement, ...] = ()
    encodings: tuple[EncodeLine, ...] = ()
    rows: tuple[TableRow, ...] | None = None
    test: Test | None = None
    expression: Expression | None = None  # of `let` or `where`


@dataclass(frozen=True)
class Spec:
    name: str = field(compare=False)
    statements: tuple[Statement, ...]
    opening_comment: str = field(compare=False)

    def all(self, keyword: str) -> list[Statement]:
        return [statement for statement in self.statements if statement.keyword.key == keyword]

    def first(self, keyword: str) -> Statement | None:
        return next(iter(self.all(keyword)), None)

    def block(self, keyword: str) -> tuple[Statement, ...]:
        statement = self.first(keyword)
        return statement.block if statement else ()


def parts_of(node: Syntax) -> Iterator[Syntax]:
    """Yields the nodes directly within a node, but for a table's rows."""
    for _, child in node.children():
        parts = child if isinstance(child, tuple) else (child,)
        yield from (part for part in parts if isinstance(part, Syntax))


def nodes_in(node: Syntax) -> Iterator[Syntax]:
    """Yields the node and every node within it, but for a table's rows."""
    yield node
    for part in parts_of(node):
        yield from nodes_in(part)


def rewrite(part: T, change: Callable[[Syntax], Syntax]) -> T:
    """Copies a node, or a tuple of nodes, with `change` applied to each from the outside in."""
    if isinstance(part, tuple):
        return cast(T, tuple(rewrite(item, change) for item in part))
    if not isinstance(part, Syntax):
        return part
    node = change(part)
    return cast(T, replace(node, **{name: rewrite(x, change) for name, x in node.children()}))


def unquote(token: str) -> str:
    return token[1:-1].replace('""', '"')
