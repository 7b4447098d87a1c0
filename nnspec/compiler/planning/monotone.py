"""`monotone`: the inputs that it names, and whether the rest of the spec lets it hold."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from nnspec.compiler.common import values
from nnspec.compiler.common.settings import NOWHERE
from nnspec.compiler.context import Context, locate_errors_at, need
from nnspec.compiler.planning.encode import EncodeBlock
from nnspec.compiler.planning.layers import StatedLayer
from nnspec.compiler.planning.train import ChosenOptimiser
from nnspec.compiler.settings.inherited import has_same_targets
from nnspec.dataset import Lineage
from nnspec.diagnostics import error
from nnspec.encoding import Encoding
from nnspec.language.tree import EncodeLine, Value
from nnspec.language.vocabulary import CHOICES
from nnspec.lowering import InheritedNetwork
from nnspec.lowering.monotone import NOT_MONOTONE, SignFinder
from nnspec.network.layers import Network
from nnspec.plan import Direction, LayerSource, Monotone, Plan
from nnspec.wording import as_column, as_string, counted


def plan_monotone(
    context: Context, inputs: Sequence[str], encode: EncodeBlock
) -> tuple[Monotone, ...]:
    """Returns the monotone inputs that the spec states, or else those of a starting model."""
    columns, earlier = need(context.columns), context.earlier
    if (statement := context.settings.line("monotone")) is None:
        is_same = earlier and has_same_targets(need(columns.targets), earlier)
        return earlier.plan.monotone if earlier and earlier.plan and is_same else ()
    kinds = {name: encode.kind(name, columns[name].kind) for name in inputs}
    directions, mentions = dict[str, Direction](), dict[str, Value]()
    lines = statement.encodings
    stated = zip(lines, context.attempt_all(_read_direction, lines), strict=True)
    selectors = [(value, direction) for line, direction in stated for value in line.columns]
    # A line that names a column outranks one for all the `numbers`.
    for value, direction in sorted(selectors, key=lambda pair: not values.group_of(pair[0])):
        group = values.group_of(value)
        names = [x for x in inputs if kinds[x] in group] if group else columns.select(value)
        if not names:
            context.idle(value, str(value), "here, because no input is of that kind")
        for name in names:
            if name in mentions and (group or not values.group_of(mentions[name])):
                context.report(values.repeated(name, value, mentions[name]))
            directions[name], mentions[name] = direction, value
    for name, value in mentions.items():
        with locate_errors_at(value.span):
            _check_column(context, name, kinds, directions)
    return tuple(Monotone(name, directions[name]) for name in inputs if name in directions)


def _read_direction(line: EncodeLine) -> Direction:
    first, *others = line.encoders
    if others:
        advice = "separate the lines with `;`: `a: rising; b: falling`"
        raise error("extra-value", "a line takes one direction", others[0].span, advice)
    return cast(Direction, values.word(first, "the direction", CHOICES["monotone"]))


def _check_column(
    context: Context, name: str, kinds: Mapping[str, str], directions: Mapping[str, Direction]
) -> None:
    """Refuses a column that is no input of numbers, or that cannot change without another input."""
    columns = need(context.columns)
    if name not in kinds:
        made = next((x for x in kinds if _is_made_from(columns.lineage, x, name)), None)
        advice = f"name `{made}`, which is made from it" if made else "`monotone` names inputs"
        raise error("not-an-input", f"`{name}` is not an input", help=advice)
    if kinds[name] != "number":
        column, advice = columns[name], "let `encode` read it as a number"
        if column.kind != "number":
            test = f"{as_column(name)} == {as_string(column.labels().names[-1])}"
            advice = f"in its place among the inputs, use a number such as `let flag = {test}`"
        message = f"`monotone` takes numbers, but `{name}` is a category"
        raise error("wrong-kind", message, help=advice)
    _check_independence(columns.lineage, name, [x for x in kinds if x != name], directions)


def _check_independence(
    lineage: Lineage, name: str, others: Sequence[str], directions: Mapping[str, Direction]
) -> None:
    """Refuses an input whose change would move one of the `others`, and so the answer too."""
    original, is_earlier = lineage.original(name), lineage.of([name]).max_lag > 0
    for other in filter(lineage.by_name.__contains__, others):
        source = name
        if original and lineage.original(other) == original:
            if directions.get(other) == directions[name]:
                continue
        elif original and is_earlier:  # `change(a)` reads the same cell as `lag(a, 1)`
            source = original if lineage.of([other]).max_lag else name
        if _is_made_from(lineage, other, source):
            message = f"`monotone` cannot hold, since the input `{other}` is made from `{source}`"
            raise error(NOT_MONOTONE, message, help="leave one of the two out of the inputs")
    if name in lineage.by_name and not is_earlier:
        origins = lineage.origins([name])
        if origins and set(origins) <= set(lineage.origins(others, present=True)):
            message = f"`monotone` cannot hold, since other inputs read all that makes `{name}`"
            raise error(NOT_MONOTONE, message, help=f"leave `{origins[0]}` out of the inputs")


def _is_made_from(lineage: Lineage, name: str, source: str) -> bool:
    return any(source in made.sources for made in lineage.of([name]).derived)


def check_monotone(
    context: Context,
    plan: Plan,
    encoding: Encoding,
    network: Network,
    inherited: InheritedNetwork | None,
    layers: Sequence[StatedLayer],
) -> None:
    """Refuses an optimiser or a network that cannot keep `monotone`, and says what it acts on."""
    span = context.place("monotone")
    if (optimiser := ChosenOptimiser(context, plan.train.optimiser)).takes_whole_steps:
        cause = "works out whole steps of its own, so it cannot keep the signs of `monotone`"
        place = context.place("train.optimiser")
        raise error("conflict", f"`{optimiser.name}` {cause}", place, "use `adam` or `rprop`")
    stated = (x for x in layers if x.line.span != NOWHERE)
    places = {LayerSource("layer", x.layer.name): x.line.span for x in stated}
    starts = inherited.weights(plan, network) if inherited else None
    with locate_errors_at(span):
        signs = SignFinder(plan, encoding, network, starts, places).find_signs()
    for target in (target for target in plan.targets if target.classes):
        message = (
            f"`monotone` acts on the probability that `{target.name}` is `{target.classes[1]}`"
        )
        context.note("monotone-class", message, span)
    if starts is not None and (wrong := int(np.count_nonzero(starts * signs < 0))):
        message = f"`monotone` sets {counted(wrong, 'weight')} of {need(context.earlier).name} to 0"
        advice = "their signs are wrong; training afresh may fit better"
        context.warn("wrong-signs", message, span, advice)
