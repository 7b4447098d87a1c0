"""A first spec for a file, with comments on what was guessed."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from nnspec.dataset.advice import data_line
from nnspec.dataset.checks import distinct_share, objection
from nnspec.dataset.reading import read, reader_call
from nnspec.dataset.targets import target_kind
from nnspec.diagnostics import SpecError, error
from nnspec.plan import Call
from nnspec.registry import Registry
from nnspec.table import Column, Table
from nnspec.table.dates import spell_date
from nnspec.table.limits import MOST_CATEGORIES
from nnspec.table.wording import as_column, as_string, counted

_TARGET_NAMES = (
    r"target|class|label|y",
    r"outcome|response|result|species|survived|diagnosis|churn|deny|quality|(?:sale_?)?price",
)
_MOST_DESCRIBED = 40
_FEW_CLASSES = 10


def starter_for(path: str, folder: Path, registry: Registry, target: str | None = None) -> str:
    """The spec, for the folder that `path` starts from."""
    call = reader_call(path, registry, folder)
    data = f"data {as_string(path)}"
    try:
        table = read(call, registry, folder)
    except SpecError as fault:
        if fault.diagnostics[0].code != "several-sheets":
            raise
        call = Call(call.name, {**call.arguments, "sheet": 1})
        table = read(call, registry, folder)
        data = f"{data_line(call, registry)}  # other sheets hold data too"
    return _starter(table, data, target)


def _starter(table: Table, data: str, target: str | None) -> str:
    unfit = {c.name: reason for c in table.columns if (reason := _why_unfit(table, c))}
    targets = [table[target].name] if target else _likely_targets(table, unfit)
    others = [name for name in table.names if name not in targets]
    ignored = {name: unfit[name] for name in others if name in unfit}
    ignored |= {n: found[1] for n in others if (found := objection(table, n, targets[:1]))}
    inputs = [table[name] for name in others if name not in ignored]
    if not inputs:
        raise error("no-inputs", "no column is left to predict from", table.span)
    paragraphs = [
        [f"# {counted(len(table), 'row')} of {counted(len(table.names), 'column')}.", data],
        list(_predict(table, targets, is_guess=not (target or table.outputs))),
        ["# The inputs:", *_described(inputs)],
        [f"# {name} {reason}." for name, reason in ignored.items()]
        + [f"ignore {', '.join(map(as_column, ignored))}"] * bool(ignored),
        [
            "# Everything else is left to the defaults, which `nnspec plan` shows.",
            "# To choose for yourself, start from these:",
            "#   network { hidden 8 tanh }",
            "#   train { optimiser adam(rate = 0.01) }",
        ],
    ]
    return "\n\n".join("\n".join(map(_one_line, lines)) for lines in paragraphs if lines) + "\n"


def _one_line(line: str) -> str:
    """A line break or a control character in a name must not end its comment."""
    return "".join(c if c.isprintable() else " " for c in line) if line.startswith("#") else line


def _why_unfit(table: Table, column: Column) -> str | None:
    if found := objection(table, column.name, ()):
        return found[1]
    if column.kind == "category":
        if distinct_share(column) > 0.5 or len(column.labels().present) > MOST_CATEGORIES:
            return "has too many different values to learn from"
        return "has one value only" if len(column.labels().present) < 2 else None
    try:
        values = column.numbers()
    except SpecError as fault:
        problem = fault.diagnostics[0]
        return f"cannot be read yet: {problem.message}; {problem.help}"
    return "has one value only" if len(np.unique(values[~np.isnan(values)])) < 2 else None


def _likely_targets(table: Table, unfit: dict[str, str]) -> list[str]:
    """Those that the file marks; else a column named like one; else the last, or a lone label."""
    if table.outputs:
        return list(table.outputs)
    fit = [c for c in table.columns if c.name not in unfit and not c.style.is_date]
    if not fit:
        advice = "name one with `--predict COLUMN`"
        raise error("no-target", "no column looks like a target", table.span, advice)
    # Among hundreds of columns, such as the words of a text, one is bound to have a likely name.
    for pattern in _TARGET_NAMES[: 1 if len(fit) > 100 else None]:
        if named := [c.name for c in fit if re.fullmatch(pattern, c.name, re.IGNORECASE)]:
            return named[-1:]
    labels = [column for column in fit if column.kind == "category"]
    opens_with_label = labels == fit[:1] and fit[0].name in table.unnamed
    return [fit[0 if opens_with_label else -1].name]


def _predict(table: Table, targets: Sequence[str], is_guess: bool) -> Iterator[str]:
    if is_guess:
        yield "# The target is a guess: change it if it is wrong."
    if len(targets) > 1:
        codes = np.column_stack([table[name].numbers() for name in targets])
        is_code = ((codes == codes.max()).sum(axis=1) == 1).all() and len(np.unique(codes)) == 2
        run = f"{as_column(targets[0])}..{as_column(targets[-1])}"
        yield f"predict {run} as {'winner' if is_code else 'number'}"
        return
    column = table[targets[0]]
    kind = target_kind(column)
    if kind is None:
        yield "# A few whole numbers may be classes (`as class`) or amounts (`as number`)."
        kind = "category" if len(column.labels().present) <= _FEW_CLASSES else "number"
    word = "class" if kind == "category" else "number"
    yield f"# {column.name}: {_summary(column)}"
    yield f"predict {as_column(column.name)} as {word}"


def _described(columns: Sequence[Column]) -> Iterator[str]:
    shown = columns[:_MOST_DESCRIBED]
    width = min(30, max(len(column.name) for column in shown))
    for column in shown:
        yield f"#   {column.name:{width}}  {_summary(column)}"
    if len(columns) > len(shown):
        yield f"#   and {len(columns) - len(shown):,} more"


def _summary(column: Column) -> str:
    gaps = int(column.missing.sum())
    missing = f"; {gaps:,} missing" if gaps else ""
    if column.kind == "category":
        names = column.labels().present
        first = [name[:24] + "..." * (len(name) > 24) for name in names[:4]]
        first += ["..."] * (len(names) > len(first))
        return f"category, one of {len(names):,}: {', '.join(first)}{missing}"
    values = column.numbers()
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if column.style.is_date:
        return f"date, {spell_date(low)} to {spell_date(high)}{missing}"
    return f"number, {low:g} to {high:g}{missing}"
