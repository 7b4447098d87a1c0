"""Checks of a spec's columns against what they hold."""

from dataclasses import replace

from nnspec.compiler.context import Context, blaming, need
from nnspec.compiler.encoders import Codings
from nnspec.compiler.selection import Selection
from nnspec.dataset import Dataset, check_column, check_inputs, check_mixture, check_target
from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.language.advice import listing
from nnspec.plan import Data, Input, Kind, Split, Train
from nnspec.table.wording import as_column


def check_unasked_inputs(
    context: Context,
    data: Data,
    dataset: Dataset,
    selection: Selection,
    codings: Codings,
    split: Split,
) -> None:
    """Refuses the inputs that would mislead, unless the spec asks for them by name."""
    columns = need(context.columns)
    asked = selection.named | codings.named.keys()
    if "category" in codings.groups and codings.groups["category"][0].has("by_character"):
        asked |= {name for name in selection.inputs if columns.kind(name) == "category"}
    names = tuple(name for name in selection.inputs if name not in asked)
    if answers := [name for name in names if name in columns.table.outputs]:
        line = ", ".join(map(as_column, [*selection.ignored, *answers]))
        message = f"the file marks {listing(answers, most=5)} as outputs, but they would be inputs"
        advice = f"predict them too, or write `ignore {line}`"
        context.error("copy-of-target", message, context.place("predict"), advice)
    elif data.rows is None:
        inputs, ignored = tuple(selection.inputs), tuple(selection.ignored)
        key = (
            dataset,
            inputs,
            names,
            selection.target_columns,
            ignored,
            Split(by=split.by, group=split.group),
        )
        context.report(*context.memo.recall("inputs", key, lambda: check_inputs(*key)))


def check_targets(
    context: Context, dataset: Dataset, kinds: dict[str, Kind], codings: Codings
) -> None:
    """Refuses a code for "missing" in a number target, unless `encode` names that target."""
    columns = need(context.columns)
    has_option = context.reader is not None and "missing" in context.reader.arguments
    key = tuple(
        (columns.origin(name), name, name in codings.named)
        for name, kind in kinds.items()
        if kind == "number"
    )

    def check() -> list[Diagnostic]:
        return [
            finding
            for origin, name, is_asked in key
            for finding in check_target(dataset.table[origin], name, has_option, is_asked)
        ]

    context.report(*context.memo.recall("codes", (dataset, key), check))


def without_bookkeeping(
    context: Context, selection: Selection, split: Split, train: Train
) -> Selection:
    """A column that groups or weights the rows is seldom meant to be an input as well."""
    unasked = [name for name in selection.inputs if name not in selection.named]
    if split.group in unasked:
        message = f"`{split.group}` groups the rows, and also is an input"
        advice = f"write `ignore {as_column(need(split.group))}`, or name it in `inputs`"
        context.warn("doubtful-input", message, context.place("split"), advice)
    arguments = list(train.balance.arguments.values()) if train.balance else []
    weights = [name for name in unasked if name in arguments]
    if not weights or weights == selection.inputs:
        return selection
    message = f"{listing(weights)} weights the rows, so it is not an input unless `inputs` names it"
    context.report(Diagnostic("weight-column", message, context.place("train"), severity="note"))
    return replace(selection, inputs=[name for name in selection.inputs if name not in weights])


def check_values(
    context: Context,
    data: Data,
    dataset: Dataset,
    inputs: tuple[Input, ...],
    targets: dict[str, Kind],
    codings: Codings,
) -> None:
    """Every cell must be of its column's kind."""
    windows = {
        each.columns[0]
        for each in inputs
        if getattr(context.create("encoder", each.encoders[0]), "by_character", False)
    }
    kinds = {name: each.kind for each in inputs for name in each.columns if name not in windows}
    key = tuple((kinds if windows else kinds | targets).items())
    found = context.memo.recall("values", (dataset, key), lambda: _findings(dataset, key))
    context.report(*(x for x in found if data.rows is None or x.code != "constant-column"))
    for name in (name for name, _ in key if name not in codings.named):
        context.report(*check_mixture(dataset.table[name]))


def _findings(dataset: Dataset, kinds: tuple[tuple[str, Kind], ...]) -> list[Diagnostic]:
    found: list[Diagnostic] = []
    for name, kind in kinds:
        try:
            with blaming(dataset.table.span):
                found += check_column(dataset, name, kind)
        except SpecError as fault:
            found += fault.diagnostics
    constant = [each for each in found if each.code == "constant-column"]
    if len(constant) <= 3:
        return found
    names = [each.message.split("`")[1] for each in constant]
    message = f"{listing(names, most=3)} have the same value in every row"
    others = [each for each in found if each.code != "constant-column"]
    return [*others, Diagnostic("constant-column", message, constant[0].span, severity="warning")]
