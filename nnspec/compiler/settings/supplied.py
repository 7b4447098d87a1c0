"""Statements that are built from values, for the recipe, a starting model or a caller.

They have no place in any file, and they are read and checked as a spec's own are.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from nnspec.compiler.common.settings import NOWHERE
from nnspec.language.tree import (
    Compare,
    EncodeLine,
    Invocation,
    List,
    Named,
    Number,
    Statement,
    String,
    Value,
    Word,
)
from nnspec.plan import Call
from nnspec.wording import as_column, escaped

Statements = tuple[Statement, ...]


def statement(keyword: str, *values: Any, **parts: Any) -> Statement:
    """Builds a statement. A `str` value becomes a bare word; `parts` fill its other fields."""
    first, *rest = map(bare_word, keyword.split())
    given = (bare_word(value) if isinstance(value, str) else _to_syntax(value) for value in values)
    return Statement(NOWHERE, first, (*rest, *given), **parts)


def block(keyword: str, settings: Mapping[str, Any]) -> Statement:
    """Builds a block with a line for each setting that has a value."""
    return statement(keyword, block=lines(settings))


def lines(settings: Mapping[str, Any]) -> Statements:
    """Builds a line for each setting that has a value."""
    return tuple(statement(name, value) for name, value in settings.items() if value)


def encode(encoders: Mapping[Value, Iterable[Value | Call]]) -> Statement:
    """Builds an `encode` block from the encoders of each column or kind."""
    built = (EncodeLine(NOWHERE, (key,), (*map(_to_syntax, x),)) for key, x in encoders.items())
    return statement("encode", encodings=tuple(built))


def call(name: str, /, *positional: Any, **named: Any) -> Value:
    """Builds a plugin's call, which is a bare word if it has no arguments."""
    pairs = (Named(NOWHERE, bare_word(key), _to_syntax(value)) for key, value in named.items())
    arguments = (*map(_to_syntax, positional), *pairs)
    return Invocation(NOWHERE, bare_word(name), arguments) if arguments else bare_word(name)


def comparison(name: str, operator: str, number: float) -> Compare:
    return Compare(NOWHERE, bare_word(name), operator, _to_syntax(number))


def bare_word(text: str) -> Word:
    return Word(NOWHERE, text)


def column(name: str) -> Word | String:
    """Builds a column's name, which is quoted only where a spec would have to quote it."""
    return bare_word(name) if as_column(name) == name else String(NOWHERE, escaped(name))


def percentage(share: float) -> Number:
    """Builds a share as a percentage of three digits."""
    return Number(NOWHERE, f"{100 * share:.3g}%")


def _to_syntax(value: Any) -> Value:
    """Builds the syntax of a call or a JSON value. Syntax stays as it is."""
    match value:
        case Word() | String() | Number() | Invocation():
            return value
        case Call():
            return call(value.name, **value.arguments)
        case None | bool():
            return bare_word(str(value).lower())
        case int() | float():
            return Number(NOWHERE, repr(value))
        case list() | tuple():
            return List(NOWHERE, tuple(map(_to_syntax, value)))
    return String(NOWHERE, str(value))
