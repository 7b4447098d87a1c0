"""What the recipe adapts to: the table's sizes, and whatever the spec states for itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnspec.arrays import Array
from nnspec.compiler.common import values
from nnspec.compiler.common.columns import PADDED, Columns, StatedTarget
from nnspec.compiler.context import Context, need
from nnspec.compiler.planning.encode import EncodeBlock, assign_encoders
from nnspec.compiler.planning.monotone import plan_monotone
from nnspec.compiler.planning.targets import find_target_kinds
from nnspec.compiler.problem.roles import ColumnRoles
from nnspec.compiler.problem.split import FEW_ROWS, SplitNeeds, declared_share, settle_split
from nnspec.compiler.settings.conditions import join
from nnspec.compiler.settings.supplied import bare_word, call, column
from nnspec.dataset.time_advice import dates_of
from nnspec.encoding import Sample
from nnspec.language.tree import Value
from nnspec.lowering import epoch_bound
from nnspec.plan import Comparison, Condition, Derived, Kind, Part, Split
from nnspec.protocols import BalanceTraits
from nnspec.support.resources import available_cores, visible_cores
from nnspec.table import Column, Picture

FEWEST_TO_VALIDATE = 20

# The settings that an optimiser of whole steps can obey as well as any other.
_FOR_ANY_OPTIMISER = {"balance", "keep", "precision", "restarts", "restore", "seed"}
_FOR_ANY_OPTIMISER |= {"budget", "discover", "distil", "max_weights"}
_PIXEL_ENCODERS = {"pixels", "raw", "minmax", "standard", "robust", "log"}  # of one unit each
FEWEST_PIXELS = 16
NEARLY_EXACT = 0.99  # an R²
MOST_ROWS, MOST_INPUTS = 2000, 200  # to which a line is fitted


@dataclass(frozen=True)
class RecipeFacts:
    """The table's sizes and the settings that shape the recipe. Defaults describe a small table."""

    rows: int = 100  # with a target, in the spec's `data`
    numbers: int = 1  # input columns, with a date's calendar as several
    category_columns: int = 0
    categories: int = 0  # of all those columns together, or a learnt table's units
    unencoded_categories: int = 0  # those of them in columns with no stated encoder
    outputs: int = 1  # units
    has_classes: bool = True  # some target is a class
    has_amounts: bool = False  # some target is a number
    evenness: float = 1.0  # the rarest class's rows over the mean class's
    is_measured: bool = False  # the table is small, and its cells vary as a truth table's do not
    is_nearly_linear: bool = False  # it is small, and a line all but passes through its rows
    plain_amounts: tuple[str, ...] = ()  # the number targets with no stated encoder or loss
    floored: tuple[str, ...] = ()  # those of them that stop at 0, and are no straight line
    dates: tuple[str, ...] = ()  # the inputs that are dates, with no stated encoder
    free_numbers: tuple[Value, ...] | None = None  # the other number inputs, if any is `monotone`
    picture: Picture | None = None  # that a convolution can read among the inputs
    beside_picture: tuple[str, ...] = ()  # the other inputs
    has_new_outputs: bool = False  # some target or class is new to the model that it starts from
    is_typed: bool = False  # in the spec, as a truth table is
    states_held_out_rows: bool = False  # `test` or `folds`, or a file that declares its parts
    folds: int = 0
    training_share: float = 1.0  # that its `test` and `folds` leave for the smallest fit
    validates: bool | None = None  # where the spec states `validation`
    rotates: bool = False  # it states a turn of validation for each restart
    groups: int | None = None  # where it splits by them
    restarts: int | None = None  # where it states them
    trials: int | None = None  # likewise
    may_race: bool = True  # it states neither `race none` nor that a search keeps the best
    batch: int | None = None  # likewise; `full` is all the rows
    budget: float | None = None  # likewise
    max_weights: int | None = None  # likewise, if a student can be taught
    most_seconds: float = math.inf  # that its `stop` allows
    most_epochs: int = values.MAX_WHOLE  # likewise
    cores: int = 1  # which matter only where it states a time
    allows_whole_steps: bool = False  # it predicts numbers, and states nothing that needs batches
    is_single: bool = False  # it searches, or keeps its restarts, in a way that rules out a blend
    forecasts: bool = False  # it states `forecast`
    has_discoveries: bool = False  # which the counts above include
    discovered_codes: int = 0  # the values of all the discovered crosses
    allows_discovery: bool = False  # nothing that it states would be spoilt by discovered columns

    @property
    def is_tiny(self) -> bool:
        """Whether the table has too few rows to hold some out for validation."""
        return self.rows < FEWEST_TO_VALIDATE

    @property
    def may_discover(self) -> bool:
        """Whether columns may be discovered, which needs a blend that is free to refuse them."""
        is_blend = not (self.picture or self.is_single or self.trials)
        # Each fold would be scored on rows that had helped to choose the columns.
        return self.allows_discovery and is_blend and not (self.is_typed or self.folds)


def gather_recipe_facts(context: Context, roles: ColumnRoles) -> RecipeFacts:
    """Gathers the facts from the settings and the table. A wrong setting counts as unstated."""
    settings, columns = context.settings, need(context.columns)
    encode, rows = assign_encoders(context, roles), columns.count_rows()
    kinds, stated = find_target_kinds(context, encode), settings.within("train").keys()
    dealt = SplitNeeds(folds=True)  # so that `by` counts, as it will once the recipe holds rows out
    split = context.attempt(settle_split, context, columns.data, dealt) or Split()
    stop, budget = settings.get("stop"), settings.get("train.budget")
    most_epochs = epoch_bound(stop.condition) if stop else None
    most_seconds = _find_time_limit(stop.condition) if stop else math.inf
    inputs = roles.without_weight_column(settings.get("train.balance")).inputs
    numbers = [columns[x] for x in inputs if encode.kind(x, columns[x].kind) == "number"]
    labelled = [columns[x] for x in inputs if encode.kind(x, columns[x].kind) == "category"]
    classes = [_count_class_rows(columns, x) for x in roles.targets if kinds[x.name] == "category"]
    amounts = [name for name, kind in kinds.items() if kind == "number"]
    is_small = rows < FEW_ROWS and not classes
    unencoded = (x for x in amounts if x in columns.table and x not in encode.targets)
    plain = () if "loss" in stated else tuple(unencoded)
    monotone = {x.column for x in context.attempt(plan_monotone, context, inputs, encode) or ()}
    free = [name for name in inputs if name not in monotone]
    free_numbers = (x for x in free if encode.kind(x, columns[x].kind) == "number")
    unnamed = (x for x in free if x in columns.table and x not in encode.named)
    dates = [] if "number" in encode.groups else dates_of(columns.table.select(list(unnamed)))
    dates = [date for date in dates if not date.missing.all()]
    near_zero = (name for name in plain if has_floor_near_zero(columns[name]))
    states_test = "split.test" in settings
    picture = None if context.begun else _find_picture(columns, inputs, encode)
    outputs = sum(map(len, classes)) + len(amounts)

    unnamed_labels = (x for x in labelled if x.name not in encode.named)
    blends = settings.get("search.keep", "blend") == "blend"

    count_cores = available_cores if budget or most_seconds < math.inf else visible_cores

    def count_units(column: Column) -> int:
        is_learnt = encode.is_learnt(column.name, column.kind)
        return outputs + 1 if is_learnt else len(column.labels().present)

    return RecipeFacts(
        rows=rows,
        numbers=len(numbers) + sum(_count_date_features(context, x) - 1 for x in dates),
        dates=tuple(date.name for date in dates),
        category_columns=len(labelled),
        categories=sum(map(count_units, labelled)),
        unencoded_categories=0
        if "category" in encode.groups
        else sum(map(count_units, unnamed_labels)),
        outputs=outputs,
        has_classes=bool(classes),
        has_amounts=bool(amounts),
        evenness=min((float(x.min() / x.mean()) for x in classes if len(x)), default=1.0),
        is_measured=is_small
        and has_continuous_values(numbers, [columns[x] for x in amounts], rows),
        is_nearly_linear=is_small and all(is_nearly_linear(numbers, columns[x]) for x in amounts),
        plain_amounts=plain,
        floored=tuple(name for name in near_zero if not is_nearly_linear(numbers, columns[name])),
        free_numbers=tuple(spell_input(columns, x) for x in free_numbers) if monotone else None,
        picture=picture,
        beside_picture=tuple(x for x in inputs if x not in picture.names) if picture else (),
        has_new_outputs=any(_is_new_to_model(context, x, kinds[x.name]) for x in roles.targets),
        is_typed=columns.data.rows is not None,
        states_held_out_rows=bool(states_test or split.folds or declared_share(context, "test")),
        folds=split.folds or 0,
        training_share=_find_training_share(split, columns, rows, states_test),
        validates=split.validation is not None if "split.validation" in settings else None,
        rotates=split.validation == Part(rotating=True),
        groups=len(columns[split.group].labels().present) if split.group else None,
        restarts=settings.get("train.restarts"),
        trials=settings.get("search.trials"),
        may_race=blends and ("search.race" not in settings or bool(settings.get("search.race"))),
        batch=min(settings.get("train.batch") or rows, rows) if "batch" in stated else None,
        budget=budget,
        max_weights=None if picture or context.earlier else settings.get("train.max_weights"),
        most_seconds=most_seconds,
        most_epochs=values.MAX_WHOLE if most_epochs is None else most_epochs,
        cores=context.terms.cores or count_cores(),
        allows_whole_steps=not (classes or monotone) and stated <= _FOR_ANY_OPTIMISER,
        is_single=settings.get("train.keep", "average") != "average",
        forecasts="forecast" in settings,
        allows_discovery=_allows_discovery(context, split, encode),
    )


def _allows_discovery(context: Context, split: Split, encode: EncodeBlock) -> bool:
    settings, columns = context.settings, need(context.columns)
    call = settings.get("train.balance")
    weights = BalanceTraits.of(call and context.create("balance", call)).weight_column
    is_series = columns.data.time or columns.lineage.max_lag or "forecast" in settings
    all_rows_validate = split.validation and split.validation.rotating and not split.always_train
    is_barred = weights or is_series or all_rows_validate or encode.by_character or encode.copied
    return settings.get("train.discover") != "none" and not is_barred


def spell_input(columns: Columns, name: str) -> Value:
    """Builds the syntax that selects an input: its name, or a call such as `lag(price, 2)`."""
    made = columns.derived.get(name)
    if not isinstance(made, Derived) or made.operation == "copy":
        return column(name)
    steps = [made.steps] if made.operation == "lag" else []
    padding = [bare_word(PADDED)] * made.padded
    return call(made.operation, spell_input(columns, made.source), *steps, *padding)


def _is_new_to_model(context: Context, target: StatedTarget, kind: Kind) -> bool:
    if context.earlier is None:
        return False
    has_labels = kind == "category" and target.alias != "winner"
    classes = need(context.columns)[target.name].labels().present if has_labels else ()
    return not any(
        (known.columns, known.kind) == (target.columns, kind) and {*classes} <= {*known.classes}
        for known in context.earlier.encoding.targets
    )


def _find_picture(columns: Columns, inputs: Sequence[str], encode: EncodeBlock) -> Picture | None:
    """Returns the table's picture, if the inputs hold it in order, one unit to a value."""
    picture = columns.table.picture
    if (
        not picture
        or math.prod(picture.shape[:2]) < FEWEST_PIXELS
        or picture.columns[0] not in inputs
    ):
        return None
    names, first = picture.columns, inputs.index(picture.columns[0])
    lines = {encode.named.get(name) or encode.groups.get("number") for name in names}
    are_scaled = all(not x.calls[1:] and x.calls[0].name in _PIXEL_ENCODERS for x in lines if x)
    are_whole = all(columns[x].kind == "number" and not columns[x].missing.any() for x in names)
    is_in_order = tuple(inputs[first : first + len(names)]) == names
    return picture if are_scaled and are_whole and is_in_order else None


def _count_date_features(context: Context, column: Column) -> int:
    times = column.loose_numbers()
    sample = Sample(column.name, times[~np.isnan(times)], noun="date")
    forms = context.create("encoder", context.call("encoder", "calendar")).encode_input(sample)
    return sum(form.size for form in forms)


def _count_class_rows(columns: Columns, target: StatedTarget) -> Array:
    code = [columns[name] for name in target.columns]
    if len(code) == 1:
        counts = code[0].labels().counts
    else:
        counts = np.bincount(np.argmax([column.numbers() for column in code], axis=0))
    return np.asarray(counts[counts > 0])


def _find_training_share(split: Split, columns: Columns, rows: int, states_test: bool) -> float:
    test = split.test if states_test and split.test else Part()
    share = 1 - (test.share or (test.count or 0) / rows)
    if test.start is not None:
        share = float(np.mean(columns[need(columns.data.time).column].numbers() < test.start))
    if not split.folds:
        return share
    return share * (1 / (split.folds + 1) if split.by == "sequential" else 1 - 1 / split.folds)


def _find_time_limit(stop: Condition) -> float:
    """Returns the seconds after which the condition is sure to hold."""
    parts = (x for x in join("or", [stop]).conditions if isinstance(x, Comparison))
    limits = (x.value for x in parts if x.name == "seconds" and x.operator[0] == ">")
    return min(limits, default=math.inf)


def has_continuous_values(inputs: Sequence[Column], targets: Sequence[Column], rows: int) -> bool:
    """Tells whether most target values are distinct, and some input has over two values."""
    answers_differ = all(2 * len(np.unique(x.numbers())) > rows for x in targets)
    return answers_differ and any(len(np.unique(x.numbers())) > 2 for x in inputs)


def is_nearly_linear(inputs: Sequence[Column], target: Column) -> bool:
    """Tells whether the target is almost exactly a linear function of the inputs."""
    if not 0 < len(inputs) <= MOST_INPUTS:
        return False
    sample = slice(None, None, math.ceil(len(target) / MOST_ROWS))
    cells = np.column_stack([column.take(sample).numbers() for column in (*inputs, target)])
    cells = cells[np.isfinite(cells).all(axis=1)]
    if (spare := len(cells) - len(inputs) - 1) < 1:
        return False
    cells = cells / np.maximum(np.abs(cells).max(axis=0), np.finfo(float).tiny)
    x, y = np.hsplit(cells - cells.mean(axis=0), [len(inputs)])
    left = y - x @ np.linalg.lstsq(x, y, rcond=None)[0]
    return bool(np.square(left).sum() / spare <= (1 - NEARLY_EXACT) * y.var(ddof=1))


def has_floor_near_zero(target: Column) -> bool:
    """Tells whether the target's minimum is at least 0 but less than its standard deviation."""
    values = target.numbers()[~target.missing]
    if not len(values) or values.min() < 0 or not values.max():
        return False
    return bool(values.min() / values.max() < (values / values.max()).std())
