"""Starting from an earlier model: its network and encoders, and where a spec must agree with it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnspec.compiler.common.settings import LAYER
from nnspec.compiler.context import Context, need
from nnspec.compiler.planning.layers import StatedLayer
from nnspec.compiler.planning.planner import Draft
from nnspec.dataset import Dataset, Partition
from nnspec.dataset.seen import PriorRowUse, RowUse
from nnspec.diagnostics import SpecError, error
from nnspec.encoding import Encoding, Field, Threshold, Winner
from nnspec.encoding.decoders import Exponential, Floored, Hill, Linear
from nnspec.formula import Formula
from nnspec.formula.derivative import derivative
from nnspec.formula.tracer import Tracer, symbol
from nnspec.lowering import EarlierModel, epoch_bound
from nnspec.network.layers import Head, Layer, Network
from nnspec.plan import Call, Derived, LayerSource, Part, Plan, Split, Target
from nnspec.table import Column
from nnspec.wording import brief, counted, joined, listed, listing

MISMATCH = "other-model"
FIXED_VALIDATION = Part(share=0.1)  # in place of a rotation, where most rows are used already
_PROBES = np.sinh(np.linspace(-3, 3, 25))[None]  # at which two activations are compared
_KINDS = {"number": "a number", "category": "a category", "string": "a string in a `window`"}


def cannot_search_error(context: Context, earlier: EarlierModel) -> SpecError:
    message = f"a search compares networks of its own, so it cannot start from {earlier.name}"
    advice = "remove the choices and the layers, and the model's own network goes on training"
    return error(MISMATCH, message, context.place("candidate", "search"), advice)


def inherit_from_model(draft: Draft, earlier: EarlierModel) -> None:
    """Copies the starting model's classes to the draft, and its layers if the spec has none."""
    context, plan = draft.context, draft.assemble()
    _check_targets(context, plan.targets, earlier)
    _check_lets_match_model(context, plan, earlier)
    pairs = zip(plan.targets, earlier.encoding.targets, strict=True)
    targets = [replace(target, classes=known.classes) for target, known in pairs]
    if not context.settings.states(LAYER):
        draft.layers = list(_inherit_layers(need(draft.layers)[-1], earlier))
        output = earlier.network.output.name
        for number, target in enumerate(targets):
            function = earlier.plugins.get((output, number), target.function)
            targets[number] = replace(target, function=function)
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
    known, targets = earlier.plan, earlier.encoding.targets
    stated = {x.short_name for x in context.settings.without("search").entries if x.is_stated}
    settings = {  # what the model has, and what the plan has
        "loss": (known, plan),
        "balance": (known and known.train.balance, plan.train.balance),
        "decide": (any(x.decision for x in targets), any(x.decision for x in plan.targets)),
        "interval": (any(x.interval for x in targets), any(x.interval for x in plan.targets)),
        "where": (earlier.data.where, plan.data.where),
        "time": (earlier.data.time, plan.data.time),
        "forecast": (earlier.forecast, plan.forecast),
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
        advice = f"to keep it, the run needs {needs.get(name, 'the columns that it reads')}"
        context.warn("dropped-line", message, context.place("data"), advice)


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


def _check_targets(context: Context, targets: Sequence[Target], earlier: EarlierModel) -> None:
    known, span = earlier.encoding.targets, context.place("predict")
    ours, theirs = ([target.name for target in side] for side in (targets, known))
    if ours != theirs:
        message = f"the spec predicts {listed(ours)}, but {earlier.name} predicts {listed(theirs)}"
        raise error(MISMATCH, message, span, "predict the same columns, in the same order")
    for target, other in zip(targets, known, strict=True):
        if target.kind != other.kind or target.columns != other.columns:
            kind = "winner" if other.columns[1:] else "class" if other.classes else "number"
            message = f"{earlier.name} predicts `{target.name}` as a {kind}, and the spec does not"
            raise error(MISMATCH, message, span, f"add `as {kind}`")
        if new := [label for label in target.classes if label not in other.classes]:
            message = f"`{target.name}` has {listed(new)}, for which {earlier.name} has no output"
            advice = f"its classes are {listed(other.classes, 10)}; to add one, train afresh"
            raise error(MISMATCH, message, span, advice)
        if target.decision and not isinstance(other.decoder, Winner | Threshold):
            message = f"`decide` needs probabilities, and {earlier.name} gives none"
            raise error(MISMATCH, message, context.place("decide"), "remove it, or train afresh")


def _check_lets_match_model(context: Context, plan: Plan, earlier: EarlierModel) -> None:
    ours, theirs = (
        {made.name: made.sources[0] for made in columns if isinstance(made, Derived)}
        for columns in (plan.data.derived, earlier.data.derived)
    )
    for name in (name for name in ours if theirs.get(name, ours[name]) != ours[name]):
        message = f"{earlier.name} makes `{name}` as `{brief(theirs[name], 80)}`"
        raise error(MISMATCH, message, context.place("let"), "make it so here too, or train afresh")


def _inherit_layers(output: StatedLayer, earlier: EarlierModel) -> Iterator[StatedLayer]:
    """Yields the starting model's layers as planned layers, which only describe the network."""
    recorded = {layer.name: layer for layer in earlier.plan.layers} if earlier.plan else {}
    is_recorded = list(recorded) == list(earlier.network.sizes)  # a blend's layers are not
    for layer in earlier.network.layers:
        sources = (
            LayerSource("layer", source) if isinstance(source, str) else LayerSource("input")
            for source in layer.sources
        )
        planned = replace(output.layer, name=layer.name, sources=tuple(dict.fromkeys(sources)))
        if is_recorded and not layer.plugin:
            known, shape = recorded[layer.name], (layer.size, earlier.network.fan_in(layer))
            fits = known.mask and (len(known.mask), *{len(row) for row in known.mask}) == shape
            mask = known.mask if fits else None
            planned = replace(planned, mask=mask, has_biases=known.has_biases)
        if layer.plugin:
            planned = replace(planned, plugin=Call(layer.plugin))
        elif layer is not earlier.network.output:
            function = earlier.plugins.get((layer.name, 0), Call(layer.heads[0].name))
            planned = replace(planned, size=layer.size, function=function)
        yield replace(output, untuned=planned)


def add_activation_derivatives(network: Network) -> Network:
    """Gives each saved activation its derivative, which only training needs."""

    def head(saved: Head) -> Head:
        if not isinstance(saved.function, Formula) or "slope" in saved.function.outputs:
            return saved
        value = saved.function.outputs["value"]
        outputs = {"value": value, "slope": derivative(Tracer(value), symbol("x")).node}
        return replace(saved, function=Formula(outputs, saved.function.settings))

    layers = (replace(layer, heads=tuple(map(head, layer.heads))) for layer in network.layers)
    return replace(network, layers=tuple(layers))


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
    for target, known in zip(fresh.targets, earlier.encoding.targets, strict=True):
        # The model's positive class stays, however common it is now.
        is_lopsided = target.is_lopsided and target.rarer == known.rarer
        targets.append(replace(known, is_lopsided=is_lopsided, decision=target.decision))
    return Encoding(tuple(fields), earlier.encoding.forms, tuple(targets))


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


def check_layers(stated: Sequence[StatedLayer], network: Network, earlier: EarlierModel) -> None:
    """Checks that the spec's layers are the model's, whatever they are called."""
    theirs = earlier.network
    advice = "state the layers that it was trained with, or state none and they are taken from it"
    if len(network.layers) != len(theirs.layers):
        count = counted(len(network.layers), "layer")
        message = f"the spec has {count}, but {earlier.name} has {len(theirs.layers):,}"
        raise error(MISMATCH, message, stated[0].line.span, advice)
    for declared, layer, other in zip(stated, network.layers, theirs.layers, strict=True):
        if _describe_layer(layer) != _describe_layer(other):
            cause = f"is {_describe_layer(layer)}, but {_describe_layer(other)}"
        elif _index_layer_sources(network, layer) != _index_layer_sources(theirs, other):
            cause = "reads other sources than"
        elif not _are_layers_alike(layer, other, network.fan_in(layer)):
            cause = "has other settings than"
        else:
            continue
        message = f"`{layer.name}` {cause} in {earlier.name}"
        raise error(MISMATCH, message, declared.line.span, advice)


def _describe_layer(layer: Layer) -> str:
    if layer.plugin:
        return f"a `{layer.plugin}` of {counted(layer.size, 'unit')}"
    return joined([counted(head.size, f"`{head.name}` unit") for head in layer.heads], "and")


def _index_layer_sources(network: Network, layer: Layer) -> list[int | range]:
    names = list(network.sizes)
    return [names.index(source) if isinstance(source, str) else source for source in layer.sources]


def _are_layers_alike(layer: Layer, other: Layer, fan_in: int) -> bool:
    if list(layer.parameter_shapes(fan_in).items()) != list(other.parameter_shapes(fan_in).items()):
        return False
    if layer.plugin or other.plugin:
        return True
    return all(map(_is_same_function, layer.heads, other.heads))


def _is_same_function(head: Head, other: Head) -> bool:
    if head.function is None or other.function is None or head.learned:
        return True
    with np.errstate(all="ignore"):
        ours, theirs = (f.evaluate("value", x=_PROBES) for f in (head.function, other.function))
    return bool(np.allclose(ours, theirs, equal_nan=True))
