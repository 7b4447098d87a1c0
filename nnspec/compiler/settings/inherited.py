"""What a spec leaves unsaid, and so takes from the model that it starts from."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from nnspec.compiler.common.columns import StatedTarget
from nnspec.compiler.common.settings import Settings
from nnspec.compiler.common.values import is_word
from nnspec.compiler.context import Context
from nnspec.compiler.settings.calls import find_named_plugin
from nnspec.compiler.settings.reading import read_settings
from nnspec.compiler.settings.split import SplitMethod
from nnspec.compiler.settings.supplied import block, call, column, encode, lines, statement
from nnspec.dataset import Lineage
from nnspec.dataset.repeats import first_occurrences
from nnspec.diagnostics import error
from nnspec.language.tree import Statement, Value
from nnspec.lowering import EarlierModel
from nnspec.plan import Call, Split
from nnspec.protocols import BalanceTraits, OptimiserTraits
from nnspec.table import Table

_DEFAULT_LOSSES = ("cross_entropy", "mse")
_CLASS_ALIASES = ("class", "winner", None)


def has_same_targets(targets: Sequence[StatedTarget], earlier: EarlierModel) -> bool:
    """Tells whether the spec predicts the model's columns, in order, and as no other kind."""
    known = earlier.encoding.targets
    return len(targets) == len(known) and all(
        target.columns == other.columns
        and target.alias in (("number", None) if other.kind == "number" else _CLASS_ALIASES)
        for target, other in zip(targets, known, strict=True)
    )


def inherited_settings(
    context: Context, earlier: EarlierModel, table: Table | None, targets: Sequence[StatedTarget]
) -> Settings:
    """Returns the starting model's settings, except those that need columns the table lacks.

    Those that concern its answers are left out unless the `targets` are its own.
    """
    is_same = has_same_targets(targets, earlier)
    training = [*_inherit_restarts(earlier, may_vote=is_same)]
    training += _inherit_objective(context, earlier, table) if is_same else ()
    statements = [statement("train", block=tuple(training))]
    if table is not None:
        statements += _inherit_decide_and_interval(context.settings, earlier) if is_same else ()
        statements += _inherit_time_and_split(context.settings, earlier, table)
        statements += _inherit_encoders(earlier, table)
    return read_settings(statements, context.registry, "model")


def _inherit_restarts(earlier: EarlierModel, may_vote: bool) -> Iterator[Statement]:
    """Yields the `precision`, `restarts` and `keep` lines that match the model's committee."""
    committee = earlier.committee
    votes = "weighted_vote" if np.ptp(committee.votes) else "vote"
    if committee.members.dtype == np.float64:
        yield statement("precision", "double")
    voting = committee.voting and may_vote
    if (members := len(committee.members)) > 1 or voting:
        yield from lines({"restarts": members, "keep": votes if voting else "average"})


def _inherit_objective(
    context: Context, earlier: EarlierModel, table: Table | None
) -> Iterator[Statement]:
    """Yields the starting model's `loss`, `balance` and `calibrate` lines, where they apply."""
    if (plan := earlier.plan) is None:
        return
    settings, losses = context.settings, [target.loss for target in plan.targets]
    if not ("train.loss" in settings or _optimiser_picks_loss(context, losses)):
        _require_plugins(context, earlier, "loss", *losses)
        yield statement("loss", *(losses[:1] if losses[1:] == losses[:-1] else losses))
    if (balance := plan.train.balance) and "train.balance" not in settings:
        _require_plugins(context, earlier, "balance", balance)
        weights = BalanceTraits.of(context.create("balance", balance)).weight_column
        if not weights or _can_make_columns(earlier, table, [weights]):
            yield statement("balance", balance)
    if plan.train.calibrate:
        yield statement("calibrate", plan.train.calibrate)


def _optimiser_picks_loss(context: Context, losses: Sequence[Call]) -> bool:
    """Tells whether the spec's optimiser would replace these default losses with another."""
    line = context.settings.line("train.optimiser")
    plugin = find_named_plugin(context, "optimiser", line.values[0]) if line else None
    traits = OptimiserTraits.of(plugin and plugin.definition)
    are_usual = all(loss.name in _DEFAULT_LOSSES for loss in losses)
    return are_usual and (traits.least_squares or traits.ignores_slope)


def _require_plugins(context: Context, earlier: EarlierModel, kind: str, *calls: Call) -> None:
    for used in calls:
        plugin = context.registry.find(kind, used.name)
        if plugin is None or plugin.problems(used.arguments):
            message = f"{earlier.name} was trained with `{kind} {used.name}`, which is not here"
            advice = f"name its file with `--plugin`, or state another `{kind}` in `train`"
            raise error("missing-plugin", message, context.place("train"), advice)


def _inherit_decide_and_interval(settings: Settings, earlier: EarlierModel) -> Iterator[Statement]:
    targets, validation = earlier.encoding.targets, settings.line("split.validation")
    if rule := next((target.decision for target in targets if target.decision), None):
        costs = call("cost", rule.miss, rule.false_alarm, rule.positive)
        threshold = call("threshold", rule.threshold, rule.positive)
        yield statement("decide", costs if rule.threshold is None else threshold)
    interval = next((target.interval for target in targets if target.interval), None)
    if interval and not (validation and is_word(validation.values[0], "none")):
        yield statement("interval", interval.share)


def _inherit_time_and_split(
    settings: Settings, earlier: EarlierModel, table: Table
) -> Iterator[Statement]:
    """Yields the starting model's `time`, `forecast` and `split` statements."""
    time, in_order = earlier.data.time, SplitMethod("sequential")
    if time and _can_make_columns(earlier, table, [time.column, *time.series]):
        clock = call("local", time.column) if time.is_local else column(time.column)
        yield statement("time", clock, sources=tuple(map(column, time.series)))
    if earlier.forecast and settings.get("split.by", in_order) == in_order:
        yield statement("forecast", earlier.forecast)
    split = earlier.plan.split if earlier.plan else Split()
    if split.group and _can_make_columns(earlier, table, [split.group]):
        yield block("split", {"by": call("grouped", split.group)})
    elif split.by == "sequential":
        last = min((split.test and split.test.last) or 0, settings.get("forecast") or math.inf)
        tests = last and settings.get("split.by", in_order) == in_order
        tests = tests and "split.folds" not in settings and _can_spare(earlier, table, int(last))
        test = [statement("test last", last)] if tests else []
        yield statement("split", block=(*lines({"by": "sequential"}), *test))


def _can_spare(earlier: EarlierModel, table: Table, periods: int) -> bool:
    """Tells whether the table's series are, on average, over twice as long as these periods."""
    time, lineage = earlier.data.time, Lineage(earlier.data.derived)
    if table.parts is not None or (time and not _can_make_columns(earlier, table, [time.column])):
        return False
    keys = [x for x in lineage.origins(time.series if time else ()) if x in table]
    count = len(np.unique(first_occurrences(table.select(keys)))) if keys else 1
    return len(table) > 2 * periods * count


def _inherit_encoders(earlier: EarlierModel, table: Table) -> Iterator[Statement]:
    """Yields an `encode` block for the columns that the model read as categories or strings."""
    inputs = earlier.plan.inputs if earlier.plan else ()
    recorded = {source.columns[0]: source.encoders for source in inputs}
    encoders: dict[Value, Iterable[Call]] = {}
    for field in (field for field in earlier.encoding.fields if field.name in table):
        if field.kind == "category" and table[field.name].kind == "number":
            encoders[column(field.name)] = [Call("onehot")]
        elif field.kind == "string" and field.name in recorded:
            encoders[column(field.name)] = recorded[field.name]
    if encoders:
        yield encode(encoders)


def _can_make_columns(earlier: EarlierModel, table: Table | None, names: Collection[str]) -> bool:
    if table is None:
        return False
    sources = Lineage(earlier.data.derived).origins(name for name in names if name not in table)
    return all(name in table for name in sources)
