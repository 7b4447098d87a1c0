"""What a spec leaves unsaid, and so takes from the model that it starts from.

The model's settings are laid under the spec as statements, so they meet every usual check.
Its made columns are formulas already, and join the spec's own.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnspec.compiler.context import RECIPE, Context
from nnspec.compiler.overlay import overlay
from nnspec.compiler.settings import plugin_named, setting_name
from nnspec.compiler.values import Columns, is_word
from nnspec.dataset import Lineage
from nnspec.diagnostics import Span, error
from nnspec.language.tree import (
    EncodeLine,
    Invocation,
    List,
    Named,
    Number,
    Spec,
    Statement,
    String,
    Value,
    Word,
)
from nnspec.lowering import EarlierModel
from nnspec.plan import Call, Derived, Split
from nnspec.protocols import BalanceTraits, OptimiserTraits
from nnspec.table import Table
from nnspec.table.table import loosely

_UNSTATED = Span(RECIPE)
_DEFAULT_LOSSES = ("cross_entropy", "mse")


def with_inherited(context: Context, earlier: EarlierModel, table: Table | None) -> Spec:
    """Lays the model's settings under the spec, but for those whose columns the table lacks."""
    spec = context.spec
    inherited = [_block("train", [*_committee(earlier), *_objective(context, earlier, table)])]
    if table is not None:
        inherited += [*_decisions(spec, earlier), *_order(spec, earlier, table)]
        inherited += _codes(earlier, table)
    return replace(spec, statements=overlay(spec.statements, inherited))


def inherit_lets(context: Context, columns: Columns) -> list[str]:
    """Adds the model's made columns that neither the spec nor the data has. Names its `let`s."""
    names = []
    for made in context.earlier.data.derived if context.earlier else ():
        is_ready = all(name in columns.raw or name in columns.derived for name in made.sources)
        if is_ready and not (made.name in columns.raw or columns.let_named(made.name)):
            # What fills a gap is settled afresh, as for the spec's own columns.
            unfilled = (
                replace(made, fill="none", absent=None) if isinstance(made, Derived) else made
            )
            columns.derived.setdefault(made.name, unfilled)
            columns.places.setdefault(made.name, context.place())
            if isinstance(made, Derived) and made.operation == "copy":
                columns.lets[loosely(made.name)] = [made.name]
                names.append(made.name)
    return names


def inherited_where(context: Context, columns: Columns) -> str | None:
    """Gives the column that picked the model's rows, if the data can make it too."""
    name = context.earlier.data.where if context.earlier else None
    return name if name and (name in columns.derived or name in columns.raw) else None


def _committee(earlier: EarlierModel) -> Iterator[Statement]:
    """Gives each of the model's members a restart."""
    committee = earlier.committee
    votes = "weighted_vote" if np.ptp(committee.votes) else "vote"
    if committee.members.dtype == np.float64:
        yield _line("precision", _word("double"))
    if (members := len(committee.members)) > 1 or committee.voting:
        yield _line("restarts", _value(members))
        yield _line("keep", _word(votes if committee.voting else "average"))


def _objective(context: Context, earlier: EarlierModel, table: Table | None) -> Iterator[Statement]:
    """Gives the settings that decide what an answer means: the loss, balance and calibration."""
    if (plan := earlier.plan) is None:
        return
    spec, losses = context.spec, [target.loss for target in plan.targets]
    if not (_setting(spec, "train", "loss") or _optimiser_picks_loss(context, losses)):
        _require(context, earlier, "loss", losses)
        yield _line("loss", *map(_call, losses[:1] if losses[1:] == losses[:-1] else losses))
    if (balance := plan.train.balance) and not _setting(spec, "train", "balance"):
        _require(context, earlier, "balance", [balance])
        column = BalanceTraits.of(context.create("balance", balance)).weight_column
        if not column or _can_make(earlier, table, [column]):
            yield _line("balance", _call(balance))
    if plan.train.calibrate:
        yield _line("calibrate", _word(plan.train.calibrate))


def _optimiser_picks_loss(context: Context, losses: Sequence[Call]) -> bool:
    """Tells whether the spec's optimiser has a loss of its own to put in place of a usual one."""
    line = _setting(context.spec, "train", "optimiser")
    plugin = plugin_named(context, "optimiser", line.values[0]) if line and line.values else None
    traits = OptimiserTraits.of(plugin and plugin.definition)
    are_usual = all(loss.name in _DEFAULT_LOSSES for loss in losses)
    return are_usual and (traits.least_squares or traits.ignores_slope)


def _require(context: Context, earlier: EarlierModel, kind: str, calls: Sequence[Call]) -> None:
    for call in calls:
        plugin = context.registry.find(kind, call.name)
        if plugin is None or plugin.problems(call.arguments):
            message = f"{earlier.name} was trained with `{kind} {call.name}`, which is not here"
            advice = f"name its file with `--plugin`, or state another `{kind}` in `train`"
            raise error("missing-plugin", message, context.place("train"), advice)


def _decisions(spec: Spec, earlier: EarlierModel) -> Iterator[Statement]:
    validation = _setting(spec, "split", "validation")
    validates = not (validation and any(is_word(value, "none") for value in validation.values))
    targets = earlier.encoding.targets
    if rule := next((target.decision for target in targets if target.decision), None):
        costs = Call("cost", {"miss": rule.miss, "false_alarm": rule.false_alarm})
        call = costs if rule.threshold is None else Call("threshold", {"p": rule.threshold})
        yield _line("decide", _call(Call(call.name, {**call.arguments, "positive": rule.positive})))
    if validates and (interval := next((x.interval for x in targets if x.interval), None)):
        yield _line("interval", _value(interval.share))


def _order(spec: Spec, earlier: EarlierModel, table: Table) -> Iterator[Statement]:
    """Gives the statements on the order of the rows, and on which of them stay together."""
    time, method = earlier.data.time, _setting(spec, "split", "by")
    if time and _can_make(earlier, table, [time.column, *time.series]):
        clock = _value(time.column)
        clock = Invocation(_UNSTATED, _word("local"), (clock,)) if time.is_local else clock
        yield replace(_line("time", clock), sources=tuple(map(_value, time.series)))
    if earlier.forecast and (not method or any(is_word(x, "sequential") for x in method.values)):
        yield _line("forecast", _value(earlier.forecast))
    split = earlier.plan.split if earlier.plan else Split()
    if split.group and _can_make(earlier, table, [split.group]):
        grouped = Invocation(_UNSTATED, _word("grouped"), (_value(split.group),))
        yield _block("split", [_line("by", grouped)])
    elif split.by == "sequential":
        yield _block("split", [_line("by", _word("sequential"))])


def _codes(earlier: EarlierModel, table: Table) -> Iterator[Statement]:
    """Has the columns that the model took as categories, or by character, be taken so again."""
    inputs = earlier.plan.inputs if earlier.plan else ()
    recorded, lines = {source.columns[0]: source.encoders for source in inputs}, []
    for field in (field for field in earlier.encoding.fields if field.name in table):
        encoders = recorded.get(field.name, ()) if field.kind == "string" else ()
        if field.kind == "category" and table[field.name].kind == "number":
            encoders = (Call("onehot"),)
        if encoders:
            calls = tuple(map(_call, encoders))
            lines.append(EncodeLine(_UNSTATED, (_value(field.name),), calls, yields=True))
    if lines:
        yield Statement(_UNSTATED, _word("encode"), encodings=tuple(lines))


def _can_make(earlier: EarlierModel, table: Table | None, names: Collection[str]) -> bool:
    """Tells whether the table has these columns, or all that the model makes them from."""
    if table is None:
        return False
    sources = Lineage(earlier.data.derived).origins(name for name in names if name not in table)
    return all(name in table for name in sources)


def _setting(spec: Spec, block: str, name: str) -> Statement | None:
    return next((line for line in spec.block(block) if setting_name(line) == name), None)


def _block(keyword: str, lines: Sequence[Statement]) -> Statement:
    return Statement(_UNSTATED, _word(keyword), block=tuple(lines))


def _line(keyword: str, *values: Value) -> Statement:
    return Statement(_UNSTATED, _word(keyword), values)


def _word(text: str) -> Word:
    return Word(_UNSTATED, text)


def _call(call: Call) -> Invocation:
    arguments = (Named(_UNSTATED, _word(name), _value(x)) for name, x in call.arguments.items())
    return Invocation(_UNSTATED, _word(call.name), tuple(arguments))


def _value(value: Any) -> Value:
    """Makes the syntax of a JSON value."""
    match value:
        case None | bool():
            return _word(str(value).lower())
        case int() | float():
            return Number(_UNSTATED, repr(value))
        case list() | tuple():
            return List(_UNSTATED, tuple(map(_value, value)))
    return String(_UNSTATED, str(value))
