"""Checks of the chosen columns: inputs that would mislead, and cells of the wrong kind."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nnspec.compiler.context import Context, locate_errors_at, need
from nnspec.compiler.planning.encode import EncodeBlock, find_learnt, find_strings
from nnspec.compiler.problem.posing import Problem
from nnspec.compiler.problem.roles import ColumnRoles, note_targets_among_inputs
from nnspec.dataset import Dataset, Lineage, check_column, check_inputs, check_mixture, time_columns
from nnspec.dataset.checks import check_lagged_range, note_date_assumptions, warn_of_constant
from nnspec.dataset.coded_columns import coded_columns, report_missing_codes
from nnspec.dataset.dataset import Origin
from nnspec.dataset.leaks import is_constant
from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.plan import Kind, PlannedInput, Split
from nnspec.protocols import EncoderTraits
from nnspec.table import Column, NumberColumn
from nnspec.wording import as_column, listed, listing


def check_implicit_inputs(
    context: Context, problem: Problem, roles: ColumnRoles, encode: EncodeBlock
) -> None:
    """Reports misleading inputs, such as a target's copy, among those the spec does not name."""
    columns, data, dataset = need(context.columns), need(problem.data), need(problem.dataset)
    split, asked = problem.split or Split(), {*roles.named, *encode.asked, *time_columns(data)}
    asked |= dataset.table.pixels
    if "category" in encode.groups and encode.groups["category"].traits.by_character:
        asked |= {name for name in roles.inputs if columns[name].kind == "category"}
    names = tuple(name for name in roles.inputs if name not in asked)
    if answers := [name for name in names if name in columns.table.outputs]:
        line = ", ".join(map(as_column, [*roles.ignored, *answers]))
        message = f"the file marks {listing(answers, most=5)} as outputs, but they would be inputs"
        advice = f"predict them too, or write `ignore {line}`"
        context.error("copy-of-target", message, context.place("predict"), advice)
    elif data.rows is None:
        inputs, ignored, targets = tuple(roles.inputs), tuple(roles.ignored), roles.target_columns
        method, lineage = Split(by=split.by, group=split.group), Lineage(data.derived)
        check = partial(check_inputs, dataset, inputs, names, targets, ignored, method, lineage)
        context.report(*context.memo.cached("inputs", check.args, check))
    note_targets_among_inputs(context, roles)


def check_missing_value_codes(
    context: Context,
    problem: Problem,
    roles: ColumnRoles | None,
    kinds: dict[str, Kind],
    encode: EncodeBlock,
) -> None:
    """Reports numbers such as -999 that seem to mean "missing" in a target or an input."""
    if need(problem.data).rows is not None:
        return
    columns, dataset = need(context.columns), need(problem.dataset)
    lineage, time = Lineage(need(problem.data).derived), need(problem.data).time
    targets = {name: columns.origin(name) for name, kind in kinds.items() if kind == "number"}
    inputs = [x for x in (roles.inputs if roles else ()) if encode.kind(x, "number") == "number"]
    find = partial(
        coded_columns, dataset.table, lineage, targets, inputs, time, dataset.whole_table
    )
    coded = context.memo.cached("codes", (dataset, *targets.items(), *inputs), find)
    has_option = context.reader is not None and "missing" in context.reader.arguments
    asked, lines = encode.asked, encode.targets.items()
    encoders = {name: str(x.line.encoders[0]) for name, x in lines if x.traits.reads_past}
    for is_asked in (False, True):
        if alike := [x for x in coded if (x.reached in asked or x.name in asked) == is_asked]:
            context.report(report_missing_codes(alike, lineage, has_option, is_asked, encoders))


def check_values(
    context: Context,
    problem: Problem,
    inputs: tuple[PlannedInput, ...],
    targets: dict[str, Kind],
    encode: EncodeBlock,
) -> None:
    """Checks that every cell is of its column's kind."""
    data, dataset = need(problem.data), need(problem.dataset)
    windows = find_strings(context, inputs)
    kinds = {name: x.kind for x in inputs for name in x.columns if name not in windows}
    table, kinds = dataset.table, kinds if windows else kinds | targets
    sound = {x.name for x in table.columns if x.name in table.pixels and type(x) is NumberColumn}
    key = tuple((name, kind) for name, kind in kinds.items() if name not in sound)
    lineage = Lineage(data.derived)
    check = partial(_diagnose_columns, dataset, lineage, key, find_learnt(context, inputs))
    findings, constants = context.memo.cached("values", check.args, check)
    context.report(*findings)
    if lineage.max_lag and not any(x.severity == "error" for x in findings):
        _check_lagged_ranges(context, dataset, lineage, inputs)
    if data.rows is None and len(constants) > 3:
        message = f"{listing(constants, most=3)} have the same value in every row"
        context.warn("constant-column", message, dataset.table.span)
    elif data.rows is None:
        context.report(*constants.values())
    if sound and data.rows is None and all(_is_constant(table[name]) for name in sound):
        context.warn("constant-column", "all the pictures are the same", table.span)
    for name in (x for x, kind in targets.items() if kind == "category" and not windows):
        context.report(*_warn_of_untrained_classes(dataset, problem.split or Split(), name))
    asked = encode.asked
    unasked = dict.fromkeys(lineage.find_lagged(x) or x for x, _ in key if x not in asked)
    for name in (name for name in unasked if name not in asked):
        context.report(*check_mixture(dataset.table[name]))
    columns = need(context.columns)
    numbers = [name for name, kind in key if kind == "number"] + [*time_columns(columns.data)[:1]]
    read = {*map(columns.lineage.original, numbers), *columns.lineage.list_numeric_sources()}
    names = tuple(name for name in dataset.table.names if name in read)
    notes = (note for name in names for note in note_date_assumptions(dataset.table[name]))
    context.report(*context.memo.cached("dates", (dataset, names), lambda: list(notes)))


def _check_lagged_ranges(
    context: Context, dataset: Dataset, lineage: Lineage, inputs: tuple[PlannedInput, ...]
) -> None:
    """Refuses a number that a lag's encoder cannot take, at the cell that the lag repeats."""
    for source in (x for x in inputs if x.kind == "number"):
        lags = {x: lagged for x in source.columns if (lagged := lineage.find_lagged(x))}
        plugins = {x.name: context.create("encoder", x) for x in source.encoders if lags}
        floors = {name: EncoderTraits.of(plugin).floor for name, plugin in plugins.items()}
        for name, lagged in lags.items():
            check_lagged_range(dataset.table[name], dataset.whole_table[lagged], floors)


def _is_constant(column: Column) -> bool:
    low, high = column.extremes
    return not low < high


def _warn_of_untrained_classes(dataset: Dataset, split: Split, name: str) -> Iterator[Diagnostic]:
    """Warns of classes that only a declared validation or test part has."""
    parts = {Origin.DECLARED_VALIDATION: split.validation, Origin.DECLARED_TEST: split.test}
    if not (held := [origin for origin, part in parts.items() if part and part.declared]):
        return
    column, rows = dataset.table[name], dataset.main_rows
    trained = column.take(rows[~np.isin(dataset.origins[rows], held)]).labels().present
    if untrained := [x for x in column.take(rows).labels().present if x not in trained]:
        message = f"`{name}` is {listed(untrained)} only in held-out rows, so it cannot be learnt"
        advice = "add such rows to the training part, correct the name, or leave them out"
        span = column.span(int((column.lookup(untrained) >= 0).argmax()))
        yield Diagnostic("untrained-class", message, span, advice, "warning")


def _diagnose_columns(
    dataset: Dataset, lineage: Lineage, kinds: tuple[tuple[str, Kind], ...], learnt: frozenset[str]
) -> tuple[list[Diagnostic], dict[str, Diagnostic]]:
    """Returns what is wrong with the columns and, by name, the warning of each constant one.

    What is found in a lag is said of the column that it repeats, and only once.
    """
    whole, found = dataset.whole_table, dict[str, list[Diagnostic]]()
    history = Dataset(whole, np.zeros(len(whole), np.intp), positions=np.arange(len(whole)))

    def diagnose(rows: Dataset, name: str, kind: Kind, is_learnt: bool) -> list[Diagnostic]:
        try:
            with locate_errors_at(dataset.table.span):
                return check_column(rows, name, kind, is_learnt)
        except SpecError as fault:
            return list(fault.diagnostics)

    def find_causes(name: str) -> list[str]:
        """Lists the columns to blame for a constant one: the file's, if they are constant too."""
        origins = lineage.origins([name])
        return origins if all(is_constant(whole[x]) for x in origins) else [name]

    for name, kind in sorted(kinds, key=lambda pair: bool(lineage.find_lagged(pair[0]))):
        own, lagged = diagnose(dataset, name, kind, name in learnt), lineage.find_lagged(name)
        if own and lagged:
            name, own = lagged, found.get(lagged) or diagnose(history, lagged, kind, name in learnt)
        found[name] = own
    findings, constants = list[Diagnostic](), dict[str, Diagnostic]()
    for name, own in found.items():
        for finding in own:
            if finding.code != "constant-column":
                findings.append(finding)
            elif name not in dataset.table.pixels:
                constants |= {x: warn_of_constant(dataset.table, x) for x in find_causes(name)}
    return findings, constants
