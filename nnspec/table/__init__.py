"""Typed columns, and what their cells mean."""

from nnspec.table.column import Column, Labels, NumberColumn, Places, TextColumn
from nnspec.table.frames import table_from
from nnspec.table.labels import MISSING, UNSEEN
from nnspec.table.meaning import Style, Vocabulary
from nnspec.table.pictures import Picture
from nnspec.table.table import Table, inline_table, join, numbered

__all__ = [
    "MISSING",
    "UNSEEN",
    "Column",
    "Labels",
    "NumberColumn",
    "Picture",
    "Places",
    "Style",
    "Table",
    "TextColumn",
    "Vocabulary",
    "inline_table",
    "join",
    "numbered",
    "table_from",
]
