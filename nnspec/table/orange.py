"""What the header of Orange's files declares: each column's type, and its role."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from nnspec.table.column import Column
from nnspec.table.table import Table

_TYPES = {"c": "continuous", "d": "discrete", "s": "string", "text": "string", "t": "time"}
_ROLES = {"c": "class", "m": "meta", "i": "ignore", "w": "weight"}
_PREFIX = re.compile(r"(?=\w)([cmiw]?)([CDST]?)#.+")  # as in `cD#kind`, for a header of one row


class Declaration(NamedTuple):
    kind: str  # one of the types, or nothing
    role: str  # one of the roles, or nothing
    labels: tuple[str, ...] = ()  # in their order, where they are listed


def find_declaration_rows(rows: Sequence[Sequence[str]], is_likely: bool) -> list[list[str]]:
    """Returns the rows that give the columns' types and roles in an Orange file, or an empty list.

    Single letters could be labels or units, so they count only if the file `is_likely` Orange's.
    """
    types, flags = [*map(list, rows[:2]), [], []][:2]
    words = [word for cell in flags for word in _split_words(cell) if "=" not in word]
    has_roles = any(flags) and {*words} <= {*_ROLES, *_ROLES.values()}
    names_roles = has_roles and not {*words}.isdisjoint(_ROLES.values())
    is_sure = names_roles or not {*types}.isdisjoint(("continuous", "discrete"))
    are_types = (x in ("", *_TYPES, *_TYPES.values()) or (is_sure and " " in x) for x in types)
    if len(types) < 2 or not all(are_types) or not (is_sure or is_likely):
        return []
    return [types, flags] if has_roles else [types]


def parse_declarations(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Declaration]:
    """Reads each column's type and role from their rows, or else from its name's prefix."""
    if not rows:
        prefixes = [match.groups() if (match := _PREFIX.fullmatch(x)) else ("", "") for x in header]
        if not any(role and kind for role, kind in prefixes):
            return []
        rows = [[kind.lower() for _, kind in prefixes], [role for role, _ in prefixes]]
    cells = zip_longest(header, rows[0], rows[1] if rows[1:] else (), fillvalue="")
    return [_parse_declaration(kind, flags) for _, kind, flags in cells]


def _parse_declaration(kind: str, flags: str) -> Declaration:
    role = next((_ROLES.get(word, word) for word in _split_words(flags) if "=" not in word), "")
    if " " in kind:
        return Declaration("discrete", role, tuple(_split_words(kind)))
    kind = _TYPES.get(kind, kind)
    return Declaration(kind, role or ("meta" if kind == "string" else ""))


def _split_words(cell: str) -> list[str]:
    return [word.replace("\\ ", " ") for word in re.findall(r"(?:\\ |\S)+", cell)]


def apply_declarations(table: Table, declarations: Sequence[Declaration]) -> Table:
    """Returns the table with the categories, targets and non-inputs that its header declares."""
    pairs = [(column, declarations[column.position - 1]) for column in table.columns]
    columns = tuple(
        _as_categories(column, declared.labels) if declared.kind == "discrete" else column
        for column, declared in pairs
    )
    roles = [(column.name, declared.role) for column, declared in pairs if declared.role]
    outputs = tuple(name for name, role in roles if role == "class")
    reasons = {name: f"is marked `{role}` in the file" for name, role in roles if role != "class"}
    return replace(table, columns=columns, outputs=outputs, auxiliary=reasons)


def _as_categories(column: Column, listed: Sequence[str]) -> Column:
    text = column.as_text()
    spellings = tuple(dict.fromkeys([*listed, *column.labels().names, *text.vocabulary.spellings]))
    codes = {spelling: code for code, spelling in enumerate(spellings)}
    moves = np.array([codes[spelling] for spelling in text.vocabulary.spellings], np.int32)
    text = text.with_vocabulary(spellings=spellings, declared=True)
    return replace(text, cells=moves[text.cells])
