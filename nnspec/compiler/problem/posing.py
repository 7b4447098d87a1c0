"""The problem: the rows, the columns' roles and the split, which all candidates share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from nnspec.compiler.context import Context, locate_errors_at, need, stamps
from nnspec.compiler.problem import time
from nnspec.compiler.problem.lets import warn_of_unused_lets
from nnspec.compiler.problem.roles import ColumnRoles
from nnspec.compiler.problem.split import SplitNeeds, choose_repeats_rule, deals_rows, settle_split
from nnspec.compiler.settings.conditions import at_epoch, find_fold_rule, list_scores
from nnspec.dataset import Dataset, Lineage, load_dataset
from nnspec.dataset.declared_parts import note_replaced_parts
from nnspec.dataset.seen import PriorRowUse
from nnspec.plan import Data, Plan, Split, Target, Train
from nnspec.wording import as_column


@dataclass(frozen=True, eq=False)
class Problem:
    """What is to be learnt from which rows. A field is None if an error left it unknown."""

    data: Data | None  # with the made columns that any candidate uses
    roles: ColumnRoles | None
    split: Split | None
    dataset: Dataset | None

    def outline(self, targets: Iterable[Target] = ()) -> Plan:
        """Makes a plan with no inputs, layers or training, which is enough to divide the rows."""
        split = self.split or Split()
        return Plan(need(self.data), (), tuple(targets), split, (), Train(None), at_epoch(0))


def pose(context: Context, roles: ColumnRoles | None, candidates: Sequence[Context]) -> Problem:
    """Returns the problem: the split, and the rows with every column that a candidate uses."""
    columns, step = context.columns, context.attempt
    for named in filter(None, (candidate.columns for candidate in candidates)):
        need(columns).derived |= named.derived
        need(columns).extra += named.extra
    data = step(_complete_data, context, roles)
    needs = step(_find_split_needs, context, roles, candidates) or SplitNeeds()
    split = step(settle_split, context, data or Data(), needs)
    split = split if data and need(columns).targets else None  # its defaults depend on the rows
    data = data and step(_complete_data, context, roles)  # a date may order the rows now
    if roles and split and split.group in roles.inputs and split.group not in roles.named:
        message = f"`{split.group}` groups the rows, and also is an input"
        advice = f"write `ignore {as_column(split.group)}`, or name it in `inputs`"
        context.warn("doubtful-input", message, context.place("split"), advice)
    if roles and data:
        warn_of_unused_lets(context, data)
    first = roles and roles.without_weight_column(candidates[0].settings.get("train.balance"))
    dataset = step(_load_rows, context, data, first, split or Split()) if data else None
    if split and dataset and first and need(data).rows is None:
        is_dealt = deals_rows(split) or needs.folds
        split = choose_repeats_rule(context, split, dataset, first.inputs) if is_dealt else split
    turns = split and split.by == "sequential" and split.validation
    if split and turns and turns.rotating and need(data).time and not context.begun:
        # With a time, the first turn has the latest rows.
        split = replace(split, validation=replace(turns, lone_turn=0))
    return Problem(data, roles, split, dataset)


def _find_split_needs(
    context: Context, roles: ColumnRoles | None, candidates: Sequence[Context]
) -> SplitNeeds:
    """Returns whether the spec needs validation rows or folds, and any date that orders rows."""
    stops = list(filter(None, (candidate.settings.get("stop") for candidate in candidates)))
    inputs = roles.inputs if roles and not context.begun else ()
    scores = (score for stop in stops for _, score, _ in list_scores(context, stop))
    return SplitNeeds(
        validation=context.ranks or any(score.part == "validation" for score in scores),
        folds=any(find_fold_rule(context, stop.condition) for stop in stops),
        date=time.find_ordering_date(need(context.columns), inputs) if inputs else None,
    )


def _complete_data(context: Context, roles: ColumnRoles | None) -> Data:
    """Returns the data, with the made columns that are in use and with its periods."""
    columns = need(context.columns)
    used = [*roles.inputs, *roles.target_columns] if roles else [*columns.derived]
    data = columns.data_for_columns([*used, *columns.extra, *context.terms.columns])
    targets = [name for target in columns.targets or () for name in target.columns]
    return time.add_time_step(context, columns.raw, data, targets)


def _load_rows(context: Context, data: Data, roles: ColumnRoles | None, split: Split) -> Dataset:
    """Loads the rows of all the spec's files. If the inputs are wrong, it loads the targets."""
    columns = need(context.columns)
    roles = need(roles) if data.derived else roles
    roles = roles or ColumnRoles(need(columns.targets), [], set(), [])
    names = tuple(dict.fromkeys((*roles.inputs, *context.terms.columns, *columns.extra)))
    validation, test = (part.reader if part else None for part in (split.validation, split.test))
    keeps_gaps = context.terms.positions is not None  # which then decide alone
    load = partial(
        load_dataset,
        columns.raw,
        columns=names,
        targets=roles.target_columns,
        data=data,
        validation=validation,
        test=test,
        keeps_long_gaps=keeps_gaps,
        as_known=context.earlier.as_known if context.earlier else lambda table: table,
        registry=context.registry,
        folder=context.folder,
    )
    made = data.derived, data.where, data.time
    key = columns.raw, names, roles.target_columns, made, validation, test, keeps_gaps
    with locate_errors_at(context.place("split", "data")):
        dataset = context.memo.cached("dataset", (key, stamps(context.files)), load)
    if (picture := columns.table.picture) and picture != dataset.table.picture:  # by `shape`
        marked = partial(replace, dataset, table=replace(dataset.table, picture=picture))
        dataset = context.memo.cached("marked", (dataset, picture), marked)
    if (positions := context.terms.positions) is not None:
        trim = partial(dataset.only, positions)
        dataset = context.memo.cached("only", (dataset, positions.tobytes()), trim)
    if stratifiers := context.terms.stratifiers:
        stratify = partial(replace, dataset, stratifiers=stratifiers)
        dataset = context.memo.cached("stratified", (dataset, stratifiers), stratify)
    if context.earlier:
        rows = context.earlier.seen, dataset.table, tuple(roles.inputs)
        look_up = partial(PriorRowUse.of, *rows, bool(Lineage(data.derived).max_lag), split.group)
        exposure = context.memo.cached("exposure", look_up.args, look_up)
        exposed = partial(replace, dataset, exposure=exposure)
        dataset = context.memo.cached("exposed", (dataset, exposure), exposed)
    # A reader's note that the data decides the parts is untrue once the split replaces one.
    replaced = list(note_replaced_parts(columns.raw, split)) if not context.failures else []
    context.report(*(x for x in dataset.notes if not (replaced and x.code == "declared-parts")))
    context.report(*replaced)
    advice = "leave such rows out with `where`, or give them a value with `if(condition, a, b)`"
    for name, fault in dataset.uncomputed.items():
        context.report(replace(fault, severity="error", help=advice, used_at=columns.places[name]))
    time.note_inferred_time_step(context, data, dataset)
    return dataset
