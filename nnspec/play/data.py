"""Rewriting a spec for other data: a generated set, a dropped file, or one more point."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from textwrap import indent

from nnspec.compiler import Memo, data_table
from nnspec.compiler.writer import write_cell
from nnspec.diagnostics import error
from nnspec.language.editing import SpecEditor
from nnspec.language.parser import parse
from nnspec.language.tree import Invocation, Number, Spec, Statement, Word
from nnspec.play.controls import Controls
from nnspec.play.folder import Folder
from nnspec.registry import Registry
from nnspec.support import examples
from nnspec.table.table import loosely
from nnspec.wording import as_column, spelt_call

OWN_POINTS = "points"
MOST_TYPED_ROWS = 5000
_FIRST_POINTS = [["x", "y", "label"], ["-1", "-1", "a"], ["1", "1", "b"]]
_OF_COLUMNS = ("let", "where", "time", "forecast", "inputs", "ignore", "encode", "predict")
_OF_TARGETS = ("decide", "interval", "monotone", "expect")
_SHOWN_ARGUMENTS = ("rows", "noise")


def list_generated_sets(registry: Registry) -> list[str]:
    """Names the readers that need no file, nor any other argument."""
    readers = (plugin for plugin in registry if plugin.kind == "reader")
    return [plugin.name for plugin in readers if not any(x.required for x in plugin.parameters)]


def list_examples() -> list[str]:
    """Names the bundled examples whose data comes with them."""
    return [name for name, path in examples.bundled().items() if path.parent == examples.folder()]


def generated_dataset_name(spec: Spec, registry: Registry) -> str:
    """Returns the name of the generated data set that a spec reads, or "" if there is none."""
    data = spec.first("data")
    if data is None or data.rows is not None:
        return ""
    name = data.values[0].name if isinstance(data.values[0], Invocation) else data.values[0]
    return name.key if isinstance(name, Word) and name.key in list_generated_sets(registry) else ""


def use_generated_data(controls: Controls, name: str, folder: Folder) -> None:
    """Rewrites the spec to read a generated set, or a table of the user's own points."""
    if name == OWN_POINTS:
        _replace_data(controls, ["predict label"], holds_out=False)
        controls.editor.append(_format_inline_table(_FIRST_POINTS))
        return
    registry = controls.registry
    defaults = registry.named(name, "reader")[0].defaults
    data = f"data {spelt_call(name, {x: defaults[x] for x in _SHOWN_ARGUMENTS if x in defaults})}"
    table = data_table(parse(data), folder.home, registry, Memo())
    _replace_data(controls, [data, f"predict {as_column(table.names[-1])}"] if table else [data])


def use_starter_spec(controls: Controls, starter: SpecEditor) -> None:
    """Replaces the spec's data and column lines with those that `nnspec init` wrote for a file."""
    lines, written = [], starter.text.split("\n")
    for statement in starter.spec.statements:
        # The comments above a line say what was guessed, or why a column is left out.
        above = written[1 : statement.span.line - 1]  # the first gives only the table's size
        comments = list(takewhile(lambda line: line.startswith("#"), reversed(above)))
        lines += [*reversed(comments), starter.text_of(statement)]
    if starter.spec.first("split"):
        _remove_statements(controls.editor, "split")
    _replace_data(controls, lines)
    if predict := starter.spec.first("predict"):
        controls.remarks.append(f"`{starter.text_of(predict)}` is a guess, so check it.")


def add_point(controls: Controls, cells: Mapping[str, str], folder: Folder, memo: Memo) -> None:
    """Adds a row to the spec's inline table, first writing generated data out as such a table."""
    editor = controls.editor
    data = editor.spec.first("data")
    table = data_table(editor.spec, folder.home, controls.registry, memo)
    assert data and table
    given = {loosely(name): cell for name, cell in cells.items()}
    row = [given.get(loosely(name)) for name in table.names]
    if data.rows is not None:
        editor.add_within(data, " ".join(map(write_cell, row)))
        return
    if len(table) > MOST_TYPED_ROWS:
        message = f"points can be added to at most {MOST_TYPED_ROWS:,} generated rows"
        raise error("too-large", message, help="lower `rows`")
    editor.remove(data)
    rows = zip(*(column.texts() for column in table.columns), strict=True)
    editor.append(_format_inline_table([table.names, *rows, row]))


def _format_inline_table(rows: Sequence[Sequence[str | None]]) -> str:
    lines = "\n".join(" ".join(map(write_cell, row)) for row in rows)
    return f"data table {{\n{indent(lines, '  ')}\n}}"


def _replace_data(controls: Controls, lines: list[str], holds_out: bool = True) -> None:
    """Replaces the statements about the old data and its columns with `lines`. Layers stay."""
    editor, earlier = controls.editor, controls.editor.spec
    controls.unset_weights("mask")
    controls.remove("train", "loss", "balance", "augment", "calibrate")
    if editor.lines("network", "hidden", "layer"):
        controls.remove("network", "output")
    elif output := editor.lines("network", "output"):
        editor.replace(output[0], "output")
    split = editor.spec.block("split")
    if not (holds_out and all(map(_is_percentage_or_seed, split))):
        _remove_statements(editor, "split")
    has_split = editor.spec.first("split") or any(x.startswith("split") for x in lines)
    lines = lines if has_split or not holds_out else [*lines, "split { validation 30% }"]
    # The new lines take the place of the first old one, under its comments.
    old = ("data", *_OF_COLUMNS, *_OF_TARGETS)
    numbers = [n for n, x in enumerate(editor.spec.statements) if x.keyword.key in old]
    for number in reversed(numbers[1:]):
        editor.remove(editor.spec.statements[number])
    if numbers:
        editor.replace(editor.spec.statements[numbers[0]], "\n".join(lines))
    else:
        editor.append("\n".join(lines))
    controls.report_removed_settings(earlier, "data", "predict", "split")


def _is_percentage_or_seed(line: Statement) -> bool:
    is_percentage = (isinstance(x, Number) and x.is_percentage for x in line.values)
    return line.keyword.key == "seed" or all(is_percentage)


def _remove_statements(editor: SpecEditor, keyword: str) -> None:
    while statement := editor.spec.first(keyword):
        editor.remove(statement)
