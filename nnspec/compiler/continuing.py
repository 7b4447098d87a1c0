"""Starting from an earlier model: what it lends a spec, and where the two must agree."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnspec.compiler.context import RECIPE, Context, is_stated, need
from nnspec.compiler.layers import StatedLayer
from nnspec.compiler.overlay import overlay
from nnspec.compiler.planner import Draft
from nnspec.compiler.settings import setting_name
from nnspec.diagnostics import SpecError, error
from nnspec.encoding import Encoding, Field, Threshold, Winner
from nnspec.formula import Formula
from nnspec.formula.derivative import derivative
from nnspec.formula.tracer import Tracer, symbol
from nnspec.language.parser import parse
from nnspec.language.tree import Spec
from nnspec.language.vocabulary import LAYERS
from nnspec.lowering import EarlierModel, epoch_bound
from nnspec.network import AnyLayer, Head, Network, PluginLayer
from nnspec.plan import Call, Derived, LayerSource, Plan, Target
from nnspec.wording import brief, counted, joined, listed

MISMATCH = "other-model"
_PROBES = np.sinh(np.linspace(-3, 3, 25))[None]  # at which two activations are compared
_KINDS = {"number": "a number", "category": "a category", "string": "a string in a `window`"}


def with_committee(spec: Spec, earlier: EarlierModel) -> Spec:
    """The spec with a restart for each of the model's members, unless it states otherwise."""
    committee = earlier.committee
    votes = "weighted_vote" if np.ptp(committee.votes) else "vote"
    lines = ["precision double"] if committee.members.dtype == np.float64 else []
    if (members := len(committee.members)) > 1 or committee.voting:
        lines += [f"restarts {members}", f"keep {votes if committee.voting else 'average'}"]
    lent = parse(f"train {{ {'; '.join(lines)} }}", RECIPE).statements if lines else ()
    return replace(spec, statements=overlay(spec.statements, lent))


def refuse_search(context: Context, earlier: EarlierModel) -> SpecError:
    message = f"a search compares networks of its own, so it cannot start from {earlier.name}"
    advice = "remove the choices and the layers, and the model's own network goes on training"
    return error(MISMATCH, message, context.place("candidate", "search"), advice)


def states_layers(spec: Spec) -> bool:
    return any(setting_name(x) in LAYERS and is_stated(x) for x in spec.block("network"))


def adopt(draft: Draft, earlier: EarlierModel) -> None:
    """Gives the draft the model's classes and, unless the spec states its own, its layers."""
    context, plan = draft.context, need(draft.plan)
    _check_targets(context, plan.targets, earlier)
    _check_lets(context, plan, earlier)
    pairs = zip(plan.targets, earlier.encoding.targets, strict=True)
    targets = [replace(own, classes=theirs.classes) for own, theirs in pairs]
    if not states_layers(context.spec):
        draft.layers = list(_layers(need(draft.layers)[-1], earlier))
        output = earlier.network.output.name
        targets = [
            replace(own, function=earlier.plugins.get((output, number), own.function))
            for number, own in enumerate(targets)
        ]
    train, block = plan.train, draft.train_block
    if epoch_bound(plan.stop) == 0 and train.calibrate and not is_stated(block["calibrate"]):
        train = replace(train, calibrate=None)  # what is not trained keeps its answers
    layers = tuple(each.layer for each in need(draft.layers))
    draft.plan = replace(plan, targets=tuple(targets), layers=layers, train=train)

    message = f"training starts from the weights of {earlier.name}, and keeps its encoders"
    advice = "if it has trained on any of the held-out rows, their scores flatter it"
    context.note("from-model", message, None, advice)
    if train.restarts < (members := len(earlier.committee.members)):
        message = f"{earlier.name} has {members:,} members, and only {train.restarts:,} can go on"
        advice = "leave out `restarts` to train them all"
        context.warn("fewer-members", message, context.place("train"), advice)


def _check_targets(context: Context, targets: Sequence[Target], earlier: EarlierModel) -> None:
    known, span = earlier.encoding.targets, context.place("predict")
    ours, theirs = ([each.name for each in own] for own in (targets, known))
    if ours != theirs:
        message = f"the spec predicts {listed(ours)}, but {earlier.name} predicts {listed(theirs)}"
        raise error(MISMATCH, message, span, "predict the same columns, in the same order")
    for own, other in zip(targets, known, strict=True):
        if own.kind != other.kind or own.columns != other.columns:
            kind = "winner" if other.columns[1:] else "class" if other.classes else "number"
            message = f"{earlier.name} predicts `{own.name}` as a {kind}, and the spec does not"
            raise error(MISMATCH, message, span, f"add `as {kind}`")
        if new := [label for label in own.classes if label not in other.classes]:
            message = f"`{own.name}` has {listed(new)}, for which {earlier.name} has no output"
            advice = f"its classes are {listed(other.classes, 10)}; to add one, train afresh"
            raise error(MISMATCH, message, span, advice)
        if own.decision and not isinstance(other.decoder, Winner | Threshold):
            message = f"`decide` needs probabilities, and {earlier.name} gives none"
            raise error(MISMATCH, message, context.place("decide"), "remove it, or train afresh")
        if (other.decision and not own.decision) or (other.interval and not own.interval):
            keyword = "decide" if other.decision else "interval"
            message = f"the new model will lack the `{keyword}` that {earlier.name} has"
            context.warn("dropped-line", message, span, "to keep it, state it in this spec too")


def _check_lets(context: Context, plan: Plan, earlier: EarlierModel) -> None:
    """A column that both make must be made alike, or the weights would meet other values."""
    ours, theirs = (
        {each.name: each.sources[0] for each in own if isinstance(each, Derived)}
        for own in (plan.data.derived, earlier.derived)
    )
    for name in (name for name in ours if theirs.get(name, ours[name]) != ours[name]):
        message = f"{earlier.name} makes `{name}` as `{brief(theirs[name], 80)}`"
        raise error(MISMATCH, message, context.place("let"), "make it so here too, or train afresh")


def _layers(output: StatedLayer, earlier: EarlierModel) -> Iterator[StatedLayer]:
    """The model's layers as a plan has them. They are named there, but never wired from it."""
    for layer in earlier.network.layers:
        sources = (
            LayerSource("layer", each) if isinstance(each, str) else LayerSource("input")
            for each in layer.sources
        )
        planned = replace(output.layer, name=layer.name, sources=tuple(dict.fromkeys(sources)))
        if isinstance(layer, PluginLayer):
            planned = replace(planned, plugin=Call(layer.plugin))
        elif layer is not earlier.network.output:
            function = earlier.plugins.get((layer.name, 0), Call(layer.heads[0].name))
            planned = replace(planned, size=layer.size, function=function)
        yield replace(output, layer=planned)


def with_slopes(network: Network) -> Network:
    """A saved activation has only its value, and training needs its derivative too."""

    def head(own: Head) -> Head:
        if not isinstance(own.function, Formula) or "slope" in own.function.outputs:
            return own
        value = own.function.outputs["value"]
        outputs = {"value": value, "slope": derivative(Tracer(value), symbol("x")).node}
        return replace(own, function=Formula(outputs, own.function.settings))

    layers = (
        each if isinstance(each, PluginLayer) else replace(each, heads=tuple(map(head, each.heads)))
        for each in network.layers
    )
    return replace(network, layers=tuple(layers))


def kept_encoding(context: Context, fresh: Encoding, earlier: EarlierModel) -> Encoding:
    """The model's encoders, if they suit the columns that `fresh` was fitted to."""
    ours, theirs = ({x.name: x for x in own.fields} for own in (fresh, earlier.encoding))
    span = context.place("inputs", "ignore", "data")
    if extra := [name for name in ours if name not in theirs]:
        message = f"the spec reads {listed(extra)}, which {earlier.name} does not"
        context.error(MISMATCH, message, span, "leave such columns out with `ignore`")
    if lacking := [name for name in theirs if name not in ours]:
        message = f"{earlier.name} reads {listed(lacking)}, which the spec does not"
        advice = "the data must have each of its columns, and `inputs` must name them"
        context.error(MISMATCH, message, span, advice)
    fields = context.each(
        lambda x: _field(context, need(ours.get(x.name)), x, earlier), theirs.values()
    )
    pairs = zip(fresh.targets, earlier.encoding.targets, strict=True)
    # A decision rule and an interval are the spec's to state.
    targets = (
        replace(own, decoder=known.decoder, start=known.start, style=known.style)
        for own, known in pairs
    )
    return Encoding(tuple(fields), earlier.encoding.forms, tuple(targets))


def _field(context: Context, fresh: Field, known: Field, earlier: EarlierModel) -> Field:
    """The model's field, with a training range that takes in the new rows."""
    if fresh.kind != known.kind:
        message = (
            f"`{known.name}` is {_KINDS[known.kind]} to {earlier.name}, "
            f"but {_KINDS[fresh.kind]} here"
        )
        advice = "give it the `encode` line that the model was trained with, or correct its cells"
        raise error(MISMATCH, message, context.place("encode", "data"), advice)
    seen = set(known.categories)
    if new := [label for label in fresh.categories if label not in seen]:
        message = (
            f"`{known.name}` has {counted(len(new), 'value')} that {earlier.name} never saw: "
            f"{listed(new, 3)}"
        )
        advice = "they share a neutral code; to tell them apart, train afresh"
        context.note("new-category", message, None, advice)
    return replace(known, low=min(known.low, fresh.low), high=max(known.high, fresh.high))


def check_layers(stated: Sequence[StatedLayer], network: Network, earlier: EarlierModel) -> None:
    """The spec's layers must be the model's, whatever they are called."""
    theirs = earlier.network
    advice = "state the layers that it was trained with, or state none and they are taken from it"
    if len(network.layers) != len(theirs.layers):
        count = counted(len(network.layers), "layer")
        message = f"the spec has {count}, but {earlier.name} has {len(theirs.layers):,}"
        raise error(MISMATCH, message, stated[0].line.span, advice)
    for declared, own, other in zip(stated, network.layers, theirs.layers, strict=True):
        if _described(own) != _described(other):
            cause = f"is {_described(own)}, but {_described(other)}"
        elif _sources(network, own) != _sources(theirs, other):
            cause = "reads other sources than"
        elif not _are_alike(own, other, network.fan_in(own)):
            cause = "has other settings than"
        else:
            continue
        raise error(MISMATCH, f"`{own.name}` {cause} in {earlier.name}", declared.line.span, advice)


def _described(layer: AnyLayer) -> str:
    if isinstance(layer, PluginLayer):
        return f"a `{layer.plugin}` of {counted(layer.size, 'unit')}"
    return joined([counted(head.size, f"`{head.name}` unit") for head in layer.heads], "and")


def _sources(network: Network, layer: AnyLayer) -> list[int | range]:
    names = list(network.sizes)
    return [names.index(each) if isinstance(each, str) else each for each in layer.sources]


def _are_alike(own: AnyLayer, other: AnyLayer, fan_in: int) -> bool:
    if list(own.shapes(fan_in).items()) != list(other.shapes(fan_in).items()):
        return False
    if isinstance(own, PluginLayer) or isinstance(other, PluginLayer):
        return True
    return all(map(_is_same_function, own.heads, other.heads))


def _is_same_function(own: Head, other: Head) -> bool:
    if own.function is None or other.function is None or own.learned:
        return True
    with np.errstate(all="ignore"):
        ours, theirs = (
            each.evaluate("value", x=_PROBES) for each in (own.function, other.function)
        )
    return bool(np.allclose(ours, theirs, equal_nan=True))
