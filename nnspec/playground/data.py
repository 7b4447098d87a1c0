"""Rewriting a spec for other data: a generated set, a dropped file, or one more point."""

from collections.abc import Mapping, Sequence
from functools import cache
from textwrap import indent

from nnspec.compiler import Memo, data_table
from nnspec.compiler.writer import write_cell
from nnspec.diagnostics import error
from nnspec.language.editing import SpecEditor
from nnspec.language.parser import parse
from nnspec.language.tree import Invocation, Number, Spec, Statement, Word
from nnspec.playground.controls import Controls
from nnspec.playground.folder import Folder, find_quoted_strings
from nnspec.registry import Registry
from nnspec.support import examples
from nnspec.table.table import loosely
from nnspec.views.text import label
from nnspec.wording import as_column, spelt_call

OWN_POINTS = "points"
MOST_TYPED_ROWS = 5000
_FIRST_POINTS = [["x", "y", "label"], ["-1", "-1", "a"], ["1", "1", "b"]]
_MORE_POINTS = [["-1", "0", "a"], ["1", "0", "b"], ["0", "-1", "a"], ["0", "1", "b"]]
_OF_COLUMNS = ("let", "where", "time", "forecast", "inputs", "ignore", "encode", "predict")
_OF_TARGETS = ("decide", "interval", "monotone", "expect")
_USUAL_SPLIT = "split { validation 30% }"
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


def name_data(editor: SpecEditor, registry: Registry) -> str:
    """Returns what the Data menu shows: an unchanged example, a generated set, or a file."""
    data = editor.spec.first("data")
    if example := _read_examples().get(editor.text):
        return example
    if data is None or data.rows is not None:
        return "typed rows" if data else "no data"
    files = sorted(find_quoted_strings(editor.text_of(data)))
    return generated_dataset_name(editor.spec, registry) or label(", ".join(files) or "other data")


def find_example(editor: SpecEditor) -> str | None:
    """Returns the text of the bundled example whose opening comments a spec still has, if any."""
    data = editor.spec.first("data")
    if not (data and (comments := editor.comments_above(data))):
        return None
    opening = "\n".join([*comments, "data "])
    return next((text for text in _read_examples() if text.startswith(opening)), None)


@cache
def _read_examples() -> dict[str, str]:
    """Returns each example's name by its text."""
    return {examples.bundled()[name].read_text("utf-8"): name for name in list_examples()}


def use_generated_data(controls: Controls, name: str, folder: Folder) -> None:
    """Rewrites the spec to read a generated set, or a table of the user's own points."""
    if name == OWN_POINTS:
        if controls.run and controls.run.compiled.search:  # which ranks on validation rows
            _replace_data(controls, ["predict label", _USUAL_SPLIT], _FIRST_POINTS + _MORE_POINTS)
        else:
            _replace_data(controls, ["predict label"], _FIRST_POINTS)
        return
    registry = controls.registry
    defaults = registry.named(name, "reader")[0].defaults
    data = f"data {spelt_call(name, {x: defaults[x] for x in _SHOWN_ARGUMENTS if x in defaults})}"
    table = data_table(parse(data), folder.home, registry, Memo())
    lines = [data, f"predict {as_column(table.names[-1])}"] if table else [data]
    _replace_data(controls, lines, keeps_split=not find_example(controls.editor))


def use_starter_spec(controls: Controls, starter: SpecEditor) -> None:
    """Replaces the spec's data and column lines with those that `nnspec init` wrote for a file."""
    data, *others = starter.spec.statements
    # The comments say what was guessed, or why a column is left out. All go below `data`, so that
    # they leave with these lines. The first gives only the table's size.
    lines = [starter.text_of(data), *starter.comments_above(data)[1:]]
    for statement in others:
        lines += [*starter.comments_above(statement), starter.text_of(statement)]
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


def _replace_data(
    controls: Controls,
    lines: list[str],
    rows: Sequence[Sequence[str]] = (),
    keeps_split: bool = False,
) -> None:
    """Replaces the statements about the old data with `lines` and any typed `rows`.

    The layers and their training stay, as far as they suit the new data.
    """
    editor = controls.editor
    earlier, earlier_text = editor.spec, editor.text
    if example := find_example(editor):
        editor.remove_comments_shared_with(SpecEditor(example))
    controls.unset_all_weights()
    controls.remove("train", "loss", "balance", "augment", "calibrate")
    if editor.lines("network", "hidden", "layer"):
        controls.remove("network", "output")
    elif output := editor.lines("network", "output"):
        editor.replace(output[0], "output")
    old = ["data", *_OF_COLUMNS, *_OF_TARGETS]
    split = editor.spec.first("split")
    if not (split and keeps_split and all(map(_is_percentage_or_seed, split.block))):
        old.append("split")
        if not rows and not any(line.startswith("split") for line in lines):
            lines = [*lines, _USUAL_SPLIT]
            if split and editor.text_of(split) != _USUAL_SPLIT:
                controls.remarks.append(f"The spec now has `{_USUAL_SPLIT}`.")
    _replace_statements(editor, old, "\n".join(lines))
    if rows:
        editor.append(_format_inline_table(rows))
    controls.remove_newly_invalid_lines(earlier_text)
    controls.report_removed_settings(earlier, "data", "predict", "split")


def _replace_statements(editor: SpecEditor, keywords: list[str], text: str) -> None:
    """Puts the text in place of the statements that have these keywords, and of their comments.

    The comments on the first stay, as the spec's heading.
    """
    numbers = [n for n, x in enumerate(editor.spec.statements) if x.keyword.key in keywords]
    for number in reversed(numbers[1:]):
        editor.remove_comments(editor.spec.statements[number])
        editor.remove(editor.spec.statements[number])
    if numbers:
        editor.replace(editor.spec.statements[numbers[0]], text)
    else:
        editor.append(text)


def _is_percentage_or_seed(line: Statement) -> bool:
    is_percentage = (isinstance(x, Number) and x.is_percentage for x in line.values)
    return line.keyword.key == "seed" or all(is_percentage)
