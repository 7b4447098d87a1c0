"""A whole model as one program: inputs, each member's layers, the committee, and the answers."""

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnspec.arrays import Floats
from nnspec.diagnostics import error
from nnspec.encoding import Bands, Output
from nnspec.encoding.decoders import AMBIGUOUS
from nnspec.formula import Untraced
from nnspec.model.committee import Committee
from nnspec.model.export.builder import curve, dense, elementwise, finish, join, part, reduce
from nnspec.model.export.inputs import Inputs
from nnspec.model.export.names import Names
from nnspec.model.export.outputs import decode
from nnspec.model.export.steps import Program, Result, Vector
from nnspec.model.model import Model
from nnspec.model.predictions import AMBIGUOUS_LABEL, Titles, titles_for
from nnspec.network import Head, Network


def program_of(model: Model, reserved: Iterable[str] = (), swaps: bool = True) -> Program:
    """No step takes a `reserved` name. Without `swaps`, the format applies each column's itself."""
    inputs = Inputs(model.encoding, model.source, swaps)
    units, members = inputs.units(), model.committee.members
    outputs = [
        _forward(model.network, weights, units, f"member{index + 1}_" if len(members) > 1 else "")
        for index, weights in enumerate(members)
    ]
    targets = model.encoding.targets
    results = [
        result
        for target, titles, own in zip(
            targets, titles_for(targets, inputs.columns), zip(*outputs, strict=True), strict=True
        )
        for result in _results(target, titles, *_answer(target, model.committee, own))
    ]
    steps = finish([units, *(result.source for result in results)], Names(reserved))
    return Program(
        tuple(inputs.columns.values()),
        tuple(steps.values()),
        tuple(replace(result, source=steps[result.source]) for result in results),
    )


def _forward(network: Network, weights: Floats, units: Vector, prefix: str) -> list[Vector]:
    """One network's output units, target by target."""
    done: dict[str, Vector] = {}
    for layer, (matrix, biases) in zip(network.layers, network.unpack(weights), strict=True):
        name = prefix + layer.name
        sources = [done[s] if isinstance(s, str) else part(units, s) for s in layer.sources]
        net = dense(f"{name}_net", matrix, biases, join(f"{name}_sources", sources))
        heads = [_transfer(name, head, part(net, span)) for head, span in layer.spans()]
        done[layer.name] = join(name, heads)
    return heads


def _transfer(name: str, head: Head, net: Vector) -> Vector:
    function = head.function
    if isinstance(function, Untraced):
        message = f"the activation `{head.name}` is not a traced formula, so it cannot be exported"
        raise error("untraced-export", message, help=function.reason)
    if function is not None:
        return elementwise(name, functools.partial(curve, function), net)
    highest = reduce(f"{name}_highest", "max", net)
    powers = elementwise(f"{name}_exp", lambda x, top: np.exp(x - top), net, highest)
    return elementwise(name, np.divide, powers, reduce(f"{name}_total", "sum", powers))


def _answer(
    target: Output, committee: Committee, outputs: Sequence[Vector]
) -> tuple[Vector, Vector | None]:
    def weighted(terms: Iterable[Any]) -> Any:
        pairs = zip(committee.votes.tolist(), terms, strict=True)
        return functools.reduce(operator.add, (vote * term for vote, term in pairs))

    name, total = target.name, float(committee.votes.sum())
    if not committee.voting or target.kind == "number":
        mean = elementwise(f"{name}_mean", lambda *each: weighted(each) / total, *outputs)
        return decode(name, target.decoder, mean)
    choices = [decode(name, target.decoder, units)[0] for units in outputs]
    tally = elementwise(
        f"{name}_votes",
        lambda own, *each: weighted(choice == own for choice in each),
        range(len(target.classes)),
        *choices,
    )
    winner = reduce(f"{name}_winner", "argmax", tally)
    if _may_be_ambiguous(target):
        most = reduce(f"{name}_most", "max", tally)
        winner = elementwise(
            f"{name}_class", lambda x, votes: np.where(votes > 0, x, AMBIGUOUS), winner, most
        )
    return winner, elementwise(f"{name}_share", lambda x: x / total, tally)


def _may_be_ambiguous(target: Output) -> bool:
    return isinstance(target.decoder, Bands) and target.decoder.margin is not None


def _results(
    target: Output, titles: Titles, value: Vector, strengths: Vector | None
) -> Iterator[Result]:
    name, labels = target.name, target.classes
    if _may_be_ambiguous(target):
        last, labels = len(labels), (*labels, AMBIGUOUS_LABEL)
        value = elementwise(f"{name}_label", lambda x: np.where(x < 0, last, x), value)
    title, style = titles.predicted, target.style
    yield Result(title, (title,), value, labels, style.is_date, is_time=style.is_time)
    if strengths is not None:
        top = reduce(f"{name}_top", "max", strengths)
        second = reduce(f"{name}_next", "second", strengths) if strengths.size > 1 else top
        lead = elementwise(f"{name}_confidence", np.subtract, top, second)
        yield Result(titles.confidence, (titles.confidence,), lead)
        yield Result(titles.strengths, titles.classes, strengths, by_class=True)
