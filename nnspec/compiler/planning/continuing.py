"""Starting from an earlier model: its network and encoders, and where a spec must agree with it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnspec.compiler.common.settings import LAYER
from nnspec.compiler.context import Context, need
from nnspec.compiler.planning.layers import StatedLayer
from nnspec.compiler.planning.planner import Draft
from nnspec.compiler.problem.picture import SHAPE
from nnspec.compiler.settings.inherited import has_same_targets
from nnspec.dataset import Dataset, Partition, target_kind
from nnspec.dataset.seen import PriorRowUse, RowUse
from nnspec.diagnostics import SpecError, error
from nnspec.encoding import Encoding, Field, Output, Threshold, Winner
from nnspec.encoding.decoders import Bounded, Decoder, Exponential, Floored, Hill, Linear
from nnspec.encoding.targets import check_bounds, place_targets
from nnspec.lowering import EarlierModel, epoch_bound
from nnspec.plan import Call, Derived, LayerSource, Part, Plan, Split, Target
from nnspec.table import Column
from nnspec.wording import brief, counted, describe_shape, listed, listing

MISMATCH = "other-model"
FIXED_VALIDATION = Part(share=0.1)  # in place of a rotation, where most rows are used already
_KINDS = {"number": "a number", "category": "a category", "string": "a string in a `window`"}


def cannot_search_error(context: Context, earlier: EarlierModel) -> SpecError:
    message = f"a search compares networks of its own, so it cannot start from {earlier.name}"
    advice = "remove the choices and the layers, and the model's own network goes on training"
    return error(MISMATCH, message, context.place("candidate", "search"), advice)


def inherit_from_model(draft: Draft, earlier: EarlierModel) -> None:
    """Copies the starting model's classes to the draft, and its layers if the spec has none."""
    context, plan = draft.context, draft.assemble()
    _check_shape(context, plan, earlier)
    _check_lets_match_model(context, plan, earlier)
    targets = [_inherit_target(context, target, earlier) for target in plan.targets]
    if not context.settings.states(LAYER):
        draft.layers = list(_inherit_layers(context, need(draft.layers)[-1], targets, earlier))
    _report_inherited_settings(context, plan, earlier)
    train, is_still = plan.train, epoch_bound(plan.stop) == 0
    # What is not trained keeps its answers, and the recipe must not calibrate a balance away.
    was_calibrated = earlier.plan and earlier.plan.train.calibrate
    if not draft.train.states("calibrate") and (is_still or (train.balance and not was_calibrated)):
        draft.train.values["calibrate"] = None
    if is_still and not context.settings.states("interval"):
        targets = [replace(target, interval=None) for target in targets]
    exposure = need(need(draft.problem.dataset).exposure)
    draft.targets = targets
    draft.split = _adapt_split_to_seen_rows(context, plan.split, exposure, earlier)
    if train.restarts < (members := len(earlier.committee.members)):
        message = f"{earlier.name} has {members:,} members, and only {train.restarts:,} can go on"
        advice = "leave out `restarts` to train them all"
        context.warn("fewer-members", message, context.place("train"), advice)


def _report_inherited_settings(context: Context, plan: Plan, earlier: EarlierModel) -> None:
    """Says which of the model's settings the spec takes over, and warns of those that it cannot."""
    known, is_same = earlier.plan, has_same_targets(need(need(context.columns).targets), earlier)
    targets = [*filter(None, map(earlier.find_output, plan.targets))]
    stated = {x.short_name for x in context.settings.without("search").entries if x.is_stated}
    stated |= {"test last"} if stated & {"test", "folds"} else set()
    settings = {  # what the model has, and what the plan has
        "loss": (is_same and known, plan),
        "balance": (is_same and known and known.train.balance, plan.train.balance),
        "decide": (any(x.decision for x in targets), any(x.decision for x in plan.targets)),
        "interval": (any(x.interval for x in targets), any(x.interval for x in plan.targets)),
        "monotone": (known and known.monotone, plan.monotone),
        "where": (earlier.data.where, plan.data.where),
        "time": (earlier.data.time, plan.data.time),
        "forecast": (earlier.forecast, plan.forecast),
        "test last": (known and _count_last_periods(known.split), _count_last_periods(plan.split)),
        "by": (known and known.split.group, plan.split.group),
    }
    unstated = {name: has for name, (had, has) in settings.items() if had and name not in stated}
    message = f"training starts from the weights of {earlier.name}, and keeps its encoders"
    kept = [name for name, has in unstated.items() if has]
    advice = f"it also keeps its {listing(kept)}, since the spec does not say" if kept else None
    context.note("from-model", message, None, advice)
    for name in (name for name, has in unstated.items() if not has):
        message = f"the new model will lack the `{name}` that {earlier.name} has"
        needs = {"interval": "validation rows", "forecast": "a sequential split"}
        needs["test last"] = "a sequential split, and series of over twice those periods"
        advice = f"to keep it, the run needs {needs.get(name, 'the columns that it reads')}"
        if name in ("decide", "interval", "monotone") and not earlier.has_outputs_for(plan.targets):
            advice = "with other targets, state it to keep it"
        context.warn("dropped-line", message, context.place("data"), advice)


def _count_last_periods(split: Split) -> int | None:
    return split.test.last if split.test else None


def _adapt_split_to_seen_rows(
    context: Context, split: Split, exposure: PriorRowUse, earlier: EarlierModel
) -> Split:
    """Notes how many rows the starting model used; if most, returns the split without rotation."""
    uses, is_split = exposure.uses, split.validation or split.test or split.folds
    if not (is_split and not exposure.doubt and (used := np.count_nonzero(uses))):
        return split
    message = f"{earlier.name} has already used {used:,} of the {counted(len(uses), 'row')}"
    message += ", or their groups" if split.group else ""
    advice = "none of those tests it again, and none that trained it validates it"
    is_thin = 2 * used > len(uses) and (uses < RowUse.TRAINED).any()
    if split.validation and split.validation.rotating and is_thin:
        split = replace(split, validation=FIXED_VALIDATION)
        advice += "; so few are left that validation does not rotate"
    context.note("seen-rows", message, None, advice)
    return split


def _inherit_target(context: Context, target: Target, earlier: EarlierModel) -> Target:
    """Returns the target with the model's classes and function, unless it needs a new head."""
    if (known := earlier.find_output(target)) is None:
        _check_new_target(context, target, earlier)
        return target
    if target.decision and not isinstance(known.decoder, Winner | Threshold):
        message = f"`decide` needs probabilities, and {earlier.name} gives none"
        raise error(MISMATCH, message, context.place("decide"), "remove it, or train afresh")
    function = target.function
    if not context.settings.states(LAYER):
        head = earlier.network.output.name, earlier.encoding.targets.index(known)
        function = earlier.plugins.get(head, function)
    return replace(target, classes=known.classes, function=function)


def _check_new_target(context: Context, target: Target, earlier: EarlierModel) -> None:
    """Checks a target that has the name of one of the model's, but another kind or new classes."""
    columns, span = need(context.columns), context.place("predict")
    known = next((x for x in earlier.encoding.targets if x.name == target.name), None)
    if known is None:
        return
    is_stated = any(x.alias for x in need(columns.targets) if x.name == target.name)
    is_alike = earlier.find_namesake(target) is not None
    if not is_stated and not (is_alike and target_kind(columns[target.name]) != "number"):
        kind = "winner" if known.columns[1:] else "class" if known.classes else "number"
        message = f"{earlier.name} predicts `{target.name}` as a {kind}, which it is not here"
        advice = "correct its cells or, for a new output, add `as class` or `as number`"
        raise error(MISMATCH, message, span, advice)
    lost = [label for label in known.classes if label not in target.classes]
    if is_alike and 0 < len(lost) < len(known.classes):
        message = f"{earlier.name} knows {listed(lost)}, which the new model will not"
        advice = "with a new class, the classes are the data's; to keep one, add rows of it"
        context.warn("dropped-classes", message, span, advice)


def _check_shape(context: Context, plan: Plan, earlier: EarlierModel) -> None:
    if (shape := earlier.network.input_shape) and plan.input_shape != shape:
        ours, theirs = describe_shape(plan.input_shape), describe_shape(shape)
        message = f"the shape is {ours}, but {earlier.name} reads pictures of {theirs}"
        raise error(MISMATCH, message, context.place(SHAPE), "remove this line, or train afresh")


def _check_lets_match_model(context: Context, plan: Plan, earlier: EarlierModel) -> None:
    ours, theirs = (
        {made.name: made.sources[0] for made in columns if isinstance(made, Derived)}
        for columns in (plan.data.derived, earlier.data.derived)
    )
    for name in (name for name in ours if theirs.get(name, ours[name]) != ours[name]):
        message = f"{earlier.name} makes `{name}` as `{brief(theirs[name], 80)}`"
        raise error(MISMATCH, message, context.place("let"), "make it so here too, or train afresh")


def _inherit_layers(
    context: Context, output: StatedLayer, targets: Sequence[Target], earlier: EarlierModel
) -> Iterator[StatedLayer]:
    """Yields the starting model's layers as planned layers, which only describe the network."""
    for layer in earlier.network.layers:
        sources = (
            LayerSource("layer", source) if isinstance(source, str) else LayerSource("input")
            for source in layer.sources
        )
        planned = replace(output.layer, name=layer.name, sources=tuple(dict.fromkeys(sources)))
        known = earlier.recorded_layers.get(layer.name)
        if layer is earlier.network.output and not earlier.has_outputs_for(targets):
            # From zero, new units send no noise back to the layers that are trained already.
            planned = replace(planned, init=context.call("initialiser", "zeros"))
        elif known and not layer.plugin:
            shape = layer.size, earlier.network.fan_in(layer)
            fits = known.mask and (len(known.mask), *{len(row) for row in known.mask}) == shape
            mask = known.mask if fits else None
            planned = replace(planned, mask=mask, has_biases=known.has_biases)
        if layer.plugin:
            planned = replace(planned, plugin=known.plugin if known else Call(layer.plugin))
        elif layer is not earlier.network.output:
            function = earlier.plugins.get((layer.name, 0), Call(layer.heads[0].name))
            planned = replace(planned, size=layer.size, function=function)
        yield replace(output, untuned=planned)


def reuse_model_encoding(context: Context, fresh: Encoding, earlier: EarlierModel) -> Encoding:
    """Returns the starting model's encoding, after checking that `fresh` has the same columns."""
    ours, theirs = ({x.name: x for x in encoding.fields} for encoding in (fresh, earlier.encoding))
    span = context.place("inputs", "ignore", "data")
    if extra := [name for name in ours if name not in theirs]:
        message = f"the spec reads {listed(extra)}, which {earlier.name} does not"
        context.error(MISMATCH, message, span, "leave such columns out with `ignore`")
    if lacking := [name for name in theirs if name not in ours]:
        message = f"{earlier.name} reads {listed(lacking)}, which the spec does not"
        advice = "the data must have each of its columns, and `inputs` must name them"
        context.error(MISMATCH, message, span, advice)
    fields = context.attempt_all(
        lambda x: _widen_field(context, need(ours.get(x.name)), x, earlier), theirs.values()
    )
    targets = []
    for target in fresh.targets:
        known = earlier.find_output(target) or target
        known = replace(known, decoder=_add_stated_bounds(target.decoder, known, earlier))
        # The model's positive class stays, however common it is now.
        is_lopsided = target.is_lopsided and target.rarer == known.rarer
        targets.append(replace(known, is_lopsided=is_lopsided, decision=target.decision))
    return Encoding(tuple(fields), earlier.encoding.forms, place_targets(targets))


def _add_stated_bounds(fresh: Decoder, known: Output, earlier: EarlierModel) -> Decoder:
    """Returns the model's decoder, with the spec's bounds in place of its own if it has any."""
    if not isinstance(fresh, Bounded):
        return known.decoder
    if not isinstance(known.decoder, Linear):
        message = f"`bounded` cannot join the encoder that {earlier.name} has for `{known.name}`"
        raise error(MISMATCH, message, help="remove it, or train afresh")
    return replace(fresh, scale=known.decoder.scale, offset=known.decoder.offset)


def fit_new_range(
    plan: Plan, dataset: Dataset, rows: Partition, encoding: Encoding, earlier: EarlierModel
) -> Encoding:
    """Adapts a starting model's encoding to new rows, and refuses numbers that it cannot encode.

    A run that trains nothing keeps the model's minimums and intervals.
    """
    table, targets, trains = dataset.table, [], epoch_bound(plan.stop) != 0
    for field in encoding.fields:
        if field.floor is not None:
            lowest = np.nextafter(field.floor, np.inf)
            _refuse_out_of_range(table[field.name], lowest, np.inf, earlier)
    for target in encoding.targets:
        column, decoder = table[target.columns[0]], target.decoder
        if isinstance(decoder, Exponential):
            _refuse_out_of_range(column, np.nextafter(-decoder.shift, np.inf), np.inf, earlier)
        elif isinstance(decoder, Hill) and trains:
            margin = (decoder.high - decoder.low) / 10  # any new sample strays a little
            ends = decoder.low - margin, decoder.high + margin
            _refuse_out_of_range(column.take(rows.train), *ends, earlier)
        elif isinstance(decoder, Bounded) and trains:
            check_bounds(column.take(rows.train), decoder)
        elif isinstance(decoder, Floored) and trains:
            least = min(decoder.least, float(column.numbers()[rows.train].min()))
            plain = Linear(decoder.scale, decoder.offset)
            decoder = plain if least < 0 else replace(decoder, least=least)
        interval = None if trains else target.interval
        targets.append(replace(target, decoder=decoder, interval=interval))
    return replace(encoding, targets=tuple(targets))


def _refuse_out_of_range(column: Column, low: float, high: float, earlier: EarlierModel) -> None:
    values = column.numbers()
    if len(rows := np.flatnonzero((values < low) | (values > high))):
        takes = f"from {low:g} to {high:g}" if high < np.inf else f"above {round(low, 12):zg}"
        cell = f"`{column.name}` is {values[rows[0]]:g} here"
        message = f"{cell}, but the encoder of {earlier.name} takes only numbers {takes}"
        advice = "leave such rows out with `where`, or train afresh with another encoder"
        raise error("out-of-range", message, column.span(int(rows[0])), advice)


def _widen_field(context: Context, fresh: Field, known: Field, earlier: EarlierModel) -> Field:
    """Returns the model's input field, with its range widened to cover the new rows."""
    if fresh.kind != known.kind:
        was, now = _KINDS[known.kind], _KINDS[fresh.kind]
        message = f"`{known.name}` is {was} to {earlier.name}, but {now} here"
        advice = "give it the `encode` line that the model was trained with, or correct its cells"
        raise error(MISMATCH, message, context.place("encode", "data"), advice)
    seen = set(known.categories)
    if new := [label for label in fresh.categories if label not in seen]:
        count = counted(len(new), "value")
        message = f"`{known.name}` has {count} that {earlier.name} never saw: {listed(new, 3)}"
        advice = "they share a neutral code; to tell them apart, train afresh"
        context.note("new-category", message, None, advice)
    return replace(known, low=min(known.low, fresh.low), high=max(known.high, fresh.high))
