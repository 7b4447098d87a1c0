"""`predict`, `inputs` and `ignore`: each column's role."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Self

from nnspec.compiler.common import values
from nnspec.compiler.common.columns import Columns, StatedTarget
from nnspec.compiler.common.settings import ADDED_IGNORE, ADDED_INPUTS, OWN_IGNORE
from nnspec.compiler.common.values import group_of
from nnspec.compiler.context import Context, need
from nnspec.dataset import Lineage, time_columns
from nnspec.diagnostics import Span, error
from nnspec.language.tree import ColumnRange, Statement, Value
from nnspec.language.vocabulary import CHOICES
from nnspec.lowering import EarlierModel
from nnspec.plan import Call
from nnspec.table.table import loosely
from nnspec.wording import as_column, listing


@dataclass(frozen=True)
class ColumnRoles:
    """Which columns are targets, which feed the network, and which `ignore` leaves out."""

    targets: list[StatedTarget]
    inputs: list[str]
    named: set[str]  # the inputs that `inputs` asks for by name
    ignored: list[str]

    @cached_property
    def target_columns(self) -> tuple[str, ...]:
        return tuple(name for target in self.targets for name in target.columns)

    @cached_property
    def copied(self) -> list[str]:
        """The columns that are both inputs and targets, as in an autoencoder."""
        return list(filter(set(self.target_columns).__contains__, self.inputs))

    def without_weight_column(self, balance: Call | None) -> Self:
        """Drops the column of row weights from the inputs, unless it is listed or the only one."""
        weights = list(balance.arguments.values()) if balance else []
        inputs = [name for name in self.inputs if name in self.named or name not in weights]
        return replace(self, inputs=inputs) if inputs and inputs != self.inputs else self


def read_targets(context: Context) -> list[StatedTarget]:
    statements = [setting.line for setting in context.settings.all("predict")]
    if not statements:
        last = as_column(context.columns.table.names[-1]) if context.columns else "COLUMN"
        message, advice = "the spec has no `predict`", f"name the target, as in `predict {last}`"
        raise error("missing-statement", message, Span(context.name), advice)
    groups = context.attempt_all(lambda statement: _read_predict(context, statement), statements)
    targets = list(chain.from_iterable(groups))
    seen: set[str] = set()
    for target in targets:
        for name in target.columns:
            if name in seen:
                raise error("repeated", f"`{name}` is predicted twice", target.value.span)
            seen.add(name)
    return targets


def _read_predict(context: Context, statement: Statement) -> list[StatedTarget]:
    alias = statement.alias
    stated = context.attempt(values.word, alias, "the kind", CHOICES["as"]) if alias else None
    chosen = _select_columns(context, statement, groups=False)
    lineage = need(context.columns).lineage
    for name, value in chosen:
        if not lineage.origins([name], present=True):
            raise error("wrong-value", f"`{name}` is already known from earlier rows", value.span)
    if stated != "winner":
        return [StatedTarget((name,), stated, value) for name, value in chosen]
    if len(chosen) < 2:
        advice = "name all the columns of the code, `y1..y3`; for one column, write `as class`"
        raise error("wrong-value", "`as winner` needs two or more columns", statement.span, advice)
    return [StatedTarget(tuple(name for name, _ in chosen), stated, chosen[0][1])]


def read_roles(context: Context) -> ColumnRoles:
    """Returns the columns' roles, from `inputs`, `ignore` and the targets already read."""
    statements = [context.settings.line(keyword) for keyword in ("inputs", "ignore")]
    listed, dropped = context.attempt_all(partial(_select_columns, context), statements)
    columns = need(context.columns)
    targets = need(columns.targets)
    ignored = [name for name, _ in dropped]
    left_out, predicted = set(ignored), [x for target in targets for x in target.columns]
    offered = _list_inputs(context, listed, predicted, left_out)
    for name, value in dropped:
        if name in offered and not isinstance(offered[name], ColumnRange | None):
            message = f"`{name}` is named in both `inputs` and `ignore`"
            context.error("conflict", message, value.span, "remove it from one of them")
    effective = {value for name, value in dropped if name in offered}
    for value in dict.fromkeys(value for _, value in dropped if value not in effective):
        context.idle(value, f"ignore {value}", "on a column that is not an input")
    if context.earlier and not statements[0]:
        inputs = _inherit_inputs(context, context.earlier, list(offered), left_out)
        known = {name for target in context.earlier.encoding.targets for name in target.columns}
        new = [name for name in predicted if name not in known]
        _refuse_inherited_giveaways(context, context.earlier, inputs, new)
        # The inputs were checked for leaks of the model's own targets alone.
        return ColumnRoles(targets, inputs, set() if new else set(inputs), ignored)
    discovered = (x.line.values[0] for x in context.settings.all("let") if x.origin == "recipe")
    offered |= {columns.require_column(name): name for name in discovered}
    offered |= dict(_select_columns(context, context.settings.line(ADDED_INPUTS)))
    left_out |= dict(_select_columns(context, context.settings.line(ADDED_IGNORE))).keys()
    left_out |= _find_auxiliary_columns(context, columns, offered, left_out)
    inputs = [name for name in offered if name not in left_out]
    if not inputs:
        advice = "to predict a series from its own past, write `inputs lags(COLUMN, 5)`"
        advice += "; for an autoencoder, name the targets in `inputs` too"
        span = context.place("ignore", "inputs", "predict")
        raise error("no-inputs", "no column is left to be an input", span, advice)
    return ColumnRoles(targets, inputs, {name for name in inputs if offered[name]}, ignored)


def without_own_ignored(context: Context, roles: ColumnRoles) -> ColumnRoles:
    """Returns the roles without the inputs that one candidate's `ignore` leaves out."""
    dropped = _select_columns(context, context.settings.line(OWN_IGNORE))
    if not dropped:
        return roles
    effective = {value for name, value in dropped if name in roles.inputs}
    for value in dict.fromkeys(value for _, value in dropped if value not in effective):
        context.idle(value, f"ignore {value}", "on a column that is not an input")
    if not (inputs := [name for name in roles.inputs if name not in dict(dropped)]):
        raise error("no-inputs", "no column is left to be an input", context.place(OWN_IGNORE))
    return replace(roles, inputs=inputs)


def _find_auxiliary_columns(
    context: Context, columns: Columns, offered: dict[str, Value | None], ignored: set[str]
) -> set[str]:
    """Finds the columns that the data sets apart, such as an index, and the spec does not name."""
    reasons, settled = columns.raw.auxiliary, {*ignored, *time_columns(columns.data)}
    unasked = [x for x in reasons if x in offered and not offered[x] and x not in settled]
    if columns.raw.picture:  # nobody expects a picture's name to be an input
        return set(unasked)
    for reason in dict.fromkeys(map(reasons.get, unasked)):
        first, *others = (name for name in unasked if reasons[name] == reason)
        likewise = f"; likewise {listing(others, most=5)}" if others else ""
        message = f"`{first}` {reason}, so it is not an input unless `inputs` names it{likewise}"
        context.note("auxiliary-column", message, context.place("inputs", "predict"))
    return set(unasked)


def _inherit_inputs(
    context: Context, earlier: EarlierModel, offered: list[str], ignored: set[str]
) -> list[str]:
    """Returns the starting model's inputs, and notes the columns that it does not read."""
    columns, names = need(context.columns), [field.name for field in earlier.encoding.fields]
    if lacking := [x for x in names if x not in columns.table and x not in columns.derived]:
        sources = Lineage(earlier.data.derived).origins(lacking)
        absent = [name for name in sources if name not in columns.raw] or lacking
        message = f"{earlier.name} reads {listing(absent, most=5)}, which the data lacks"
        raise error("other-model", message, context.place("data"), "add it, or train afresh")
    if left_out := [name for name in names if name in ignored]:
        message = f"{earlier.name} reads {listing(left_out, most=5)}, which the spec does not"
        raise error("other-model", message, context.place("ignore"), "take it out of `ignore`")
    sources = columns.lineage.origins([*names, *columns.derived, *time_columns(columns.data)])
    read = {loosely(name) for name in (*sources, *ignored, *columns.raw.auxiliary)}
    if unread := [x for x in offered if x in columns.raw and loosely(x) not in read]:
        message = f"{earlier.name} does not read {listing(unread, 'or', most=5)}"
        context.note("unread-column", message, None, "to add an input, train afresh")
    return names


def _refuse_inherited_giveaways(
    context: Context, earlier: EarlierModel, inputs: list[str], targets: list[str]
) -> None:
    """Refuses a new target that the starting model reads, or that is made only from such."""
    reads = partial(need(context.columns).lineage.origins, present=True)
    given = set(reads(inputs)) if targets else set()
    for target in (name for name in targets if given.issuperset(reads([name]))):
        message = f"the inputs of {earlier.name} give away the target `{target}`"
        advice = "predict a column that it does not read, or train afresh"
        raise error("target-as-input", message, context.place("predict"), advice)


def _list_inputs(
    context: Context, listed: list[tuple[str, Value]], targets: list[str], ignored: set[str]
) -> dict[str, Value | None]:
    """Lists the inputs before `ignore`, each with the value that names it, if one does."""
    columns = need(context.columns)
    # Today's price gives away today's change, and the other way round.
    reads = partial(columns.lineage.origins, present=True)
    answers = {origin: name for name in targets for origin in reads([name])}
    if "inputs" not in context.settings:
        made = columns.derived.keys()
        telling = {name for name in made if not answers.keys().isdisjoint(reads([name]))}
        names = (x for x in columns.table.names if x not in answers and x not in telling)
        return context.default("inputs", dict.fromkeys(names))
    # A target that is made from several columns is given away only by them all.
    copied = _find_copied_targets([pair for pair in listed if pair[0] not in ignored], set(targets))
    unknown = {name: set(reads([name])) for name in targets if name not in copied}
    offered: dict[str, Value | None] = {}
    for name, value in listed:
        touched = [origin for origin in reads([name]) if origin in answers]
        if group_of(value):
            offered |= {} if touched else {name: offered.get(name)}
            continue
        for target, origins in unknown.items() if touched and name not in ignored else ():
            origins.difference_update(touched)
            if not origins:
                source = as_column(columns.origin(target))
                advice = f"remove it, or use its earlier values: `lags({source}, 5)`"
                message = f"`{name}` gives away the target `{target}`, so it cannot be an input"
                raise error("target-as-input", message, value.span, advice)
        if offered.get(name):
            raise error("repeated", f"`{name}` is an input twice", value.span, "name it once")
        offered[name] = value
    return offered


def _find_copied_targets(listed: list[tuple[str, Value]], targets: set[str]) -> set[str]:
    """Returns the targets that `inputs` lists. A column range that mixes one in is an error."""
    named = [(name, value) for name, value in listed if not group_of(value)]
    mixed = {value.span for name, value in named if name not in targets}
    for name, value in named:
        if name in targets and value.span in mixed:
            message = f"`{value}` takes in the target `{name}` among other columns"
            advice = f"write `ignore {as_column(name)}`; "
            advice += "for an autoencoder, give the targets a run of their own"
            raise error("target-as-input", message, value.span, advice)
    return {name for name, _ in named} & targets


def note_targets_among_inputs(context: Context, roles: ColumnRoles) -> None:
    """Notes inputs that are also targets, which may be a slip or a too wide autoencoder."""
    if not (copied := roles.copied):
        return
    span = context.place("inputs")
    if copied != roles.inputs:
        verb = "are both inputs and targets" if copied[1:] else "is both an input and a target"
        message = f"{listing(copied, most=5)} {verb}, so the network has the answer before it"
        advice = "unless this is an autoencoder, take the targets out of `inputs`"
        context.note("autoencoder", message, span, advice)
    elif "recipe" in context.defaults and not context.earlier:
        message = "the recipe's networks are wide enough to pass their inputs straight through"
        advice = "give an autoencoder a narrow layer, as in `network { hidden 2 tanh }`"
        context.note("autoencoder", message, span, advice)


def _select_columns(
    context: Context, statement: Statement | None, groups: bool = True
) -> list[tuple[str, Value]]:
    columns = need(context.columns)

    def select(value: Value) -> list[tuple[str, Value]]:
        if not (groups and group_of(value)):
            return [(name, value) for name in columns.select(value)]
        names = columns.select_by_kind(value)
        if not names:
            context.idle(value, str(value), "where the data has no such columns")
        return [(name, value) for name in names]

    given = statement.values if statement else ()
    return list(chain.from_iterable(context.attempt_all(select, given)))
