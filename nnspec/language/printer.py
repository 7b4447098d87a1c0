"""A syntax tree as tidy text, for a spec that was put together rather than typed."""

from collections.abc import Iterable
from itertools import pairwise

from nnspec.language.formatter import format_spec
from nnspec.language.tree import Number, Spec, Statement
from nnspec.language.vocabulary import BLOCKS, LAYERS

_WIDEST_INLINE = 92
_LISTS = ("data", "predict", "inputs", "ignore")  # whose values need their commas
_FOR_EACH = ("output", "loss", "freeze")  # whose names read better with them


def spec_text(spec: Spec) -> str:
    """Text that parses to this tree. The tree holds no comments, so neither does the text."""
    return join_statements(map(statement_text, spec.statements), spec.name)


def join_statements(texts: Iterable[str], name: str = "<spec>") -> str:
    """Joins statements into a tidy spec, with blank lines round those of several lines."""
    spaced = (f"\n{text}" if "\n" in last + text else text for last, text in pairwise(["", *texts]))
    return format_spec("\n".join(spaced), name)


def statement_text(statement: Statement) -> str:
    """Writes one statement, without indenting the lines of its block."""
    keyword = statement.keyword.key
    if statement.rows is not None:
        rows = (" ".join(map(str, row.cells)) for row in statement.rows)
        return "\n".join(["data table {", *rows, "}"])
    if statement.test is not None:
        return f"{'stop when' if keyword == 'stop' else keyword} {statement.test}"
    if statement.expression is not None:
        return f"{_line(statement)}{' =' if statement.values else ''} {statement.expression}"
    if keyword == "candidate":
        return "\n".join([f"{_line(statement)} {{", *map(statement_text, statement.block), "}"])
    if keyword not in BLOCKS:
        return _line(statement)
    encodings = (f"{_listed(x.columns)}: {_listed(x.encoders)}" for x in statement.encodings)
    lines = [*encodings, *map(_setting, statement.block)]
    layer_count = sum(line.keyword.key in LAYERS for line in statement.block)
    return block_text(keyword, lines, may_inline=layer_count < 2)


def _setting(line: Statement) -> str:
    return block_text(_line(line), list(map(_line, line.block))) if line.block else _line(line)


def block_text(opening: str, lines: list[str], may_inline: bool = True) -> str:
    """Writes a block, on one line if it fits there."""
    inline = f"{opening} {{ {'; '.join(lines)} }}"
    if may_inline and len(inline) <= _WIDEST_INLINE and "\n" not in inline:
        return inline
    return "\n".join([f"{opening} {{", *lines, "}"])


def _line(line: Statement) -> str:
    """The line up to its block."""
    keyword, text = line.keyword.key, str(line.keyword)
    for last, value in pairwise([None, *line.values]):
        is_listed = keyword in _LISTS or (keyword in _FOR_EACH and not isinstance(last, Number))
        text += f", {value}" if last and is_listed else f" {value}"
    text += f" as {line.alias}" if line.alias else ""
    link = "per" if keyword == "time" else "from"
    return f"{text} {link} {_listed(line.sources)}" if line.sources else text


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))
