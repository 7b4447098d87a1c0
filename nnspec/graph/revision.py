"""A graph's outputs after a few units of its inputs change, at the cost of only what they reach."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.formula import Formula
from nnspec.graph import operations as op
from nnspec.graph.evaluation import Graph, evaluate_operation, multiply_weights, work_of
from nnspec.graph.operations import Connection, Operation
from nnspec.graph.views import members

Changes = Mapping[str, Mapping[int, Array]]  # by an input's name and a unit, each example's value
Revised = tuple[Indexes, Array]  # some units of an operation, and their values

_WORKED_OUT_WHOLE = (op.Reduce, op.MatMul, op.Pad, op.Windowed, op.Tally)


class Revision:
    """Holds every value of a graph for some examples, in NumPy, as the base for many changes."""

    def __init__(
        self, graph: Graph, inputs: Mapping[str, Array], weights: Floats, votes: Floats | None
    ) -> None:
        self._graph, self._weights, self._votes = graph, weights, votes
        self._values = graph.values(inputs, weights, votes)
        for operation, value in self._values.items():  # no two may share their memory
            self._values[operation] = value.copy()
        self._before: dict[Operation, Revised] = {}  # the base's values of what has changed

    def __call__(self, changes: Changes) -> dict[str, Array]:
        """Returns the outputs with these changes to the inputs, and then restores the base."""
        base, before = self._values, self._before
        self._values = values = dict(base)
        with np.errstate(all="ignore"):
            for operation in self._graph.order:
                revised = self._revise(operation, changes)
                if isinstance(revised, np.ndarray):
                    before[operation] = np.arange(operation.size), base[operation]
                    values[operation] = revised
                elif revised and len(units := revised[0]):
                    before[operation] = units, base[operation][..., units, :]
                    base[operation][..., units, :] = revised[1]
        outputs = {name: values[output].copy() for name, output in self._graph.outputs.items()}
        for operation, (units, earlier) in before.items():
            if values[operation] is base[operation]:
                base[operation][..., units, :] = earlier
        self._values, self._before = base, {}
        return outputs

    def _revise(self, operation: Operation, changes: Changes) -> Revised | Array | None:
        """Returns an operation's units that follow from those changed, or its whole value."""
        if isinstance(operation, op.Input):
            given = changes.get(operation.name, {})
            return np.array(list(given), np.intp), np.array(list(given.values()))
        sources = [self._values[source] for source in operation.sources]
        moved = {n: self._before[x] for n, x in enumerate(operation.sources) if x in self._before}
        if not moved:
            return None
        counts = {n: len(units) for n, (units, _) in moved.items()}
        match operation:
            case op.Slice(start=start, size=size):
                units = moved[0][0][(start <= moved[0][0]) & (moved[0][0] < start + size)]
                return units - start, sources[0][..., units, :]
            case op.Take(places=places):
                is_moved = np.zeros(operation.source.size, bool)
                is_moved[moved[0][0]] = True
                units = np.flatnonzero(is_moved[places])
                return units, sources[0][..., places[units], :]
            case op.Join():
                starts = np.cumsum([0, *(source.size for source in operation.sources)])
                *networks, _, examples = self._values[operation].shape
                parts = [
                    np.broadcast_to(sources[n][..., units, :], (*networks, len(units), examples))
                    for n, (units, _) in moved.items()
                ]
                units = np.concatenate([x[0] + starts[n] for n, x in moved.items()])
                return units, np.concatenate(parts, -2)
            case op.Map(formula=Formula()) if all(counts[n] < sources[n].shape[-2] for n in moved):
                units = reduce(np.union1d, (units for units, _ in moved.values()))
                some = (x if x.shape[-2] == 1 else x[..., units, :] for x in sources)
                operands = dict(zip(operation.variables, some, strict=True))
                return units, operation.formula.evaluate(operation.output, **operands)
            case op.Reduce(size=size, stride=stride, reduction="sum") if size > 1:
                length = operation.source.size // size
                units = np.unique(moved[0][0] // (length * stride) * stride + moved[0][0] % stride)
                return units, sources[0][..., members(size, length, stride)[units], :].sum(axis=-2)
            case op.Dense() if 2 * sum(counts.values()) < sum(x.size for x in operation.sources):
                net = self._values[operation]
                for n, (units, base) in moved.items():
                    new = sources[n][..., units, :]
                    net = net + self._net_change(operation.connections[n], units, new, base)
                return net
        whole = evaluate_operation(operation, sources, self._weights, self._votes, np.float64)
        return np.asarray(whole, np.float64)

    def _net_change(self, connection: Connection, units: Indexes, new: Array, base: Array) -> Any:
        """Returns how far a Dense's net inputs move when these units of one source do."""
        multiply = partial(multiply_weights, weights=self._weights, dtype=np.float64)
        if connection.one_hot:
            return multiply(connection, source=new) - multiply(connection, source=base)
        return multiply(replace(connection, columns=connection.columns[units]), source=new - base)


def revised_share(graph: Graph, networks: int) -> float:
    """Estimates the share of a graph's work that a change to one unit of an input still costs."""
    local: set[Operation] = set()  # whose units each follow only a few of the inputs'
    learned, revised, whole = op.learned(graph.order), 0.0, 0.0
    for step in graph.order:
        copies, reads_local = networks if step in learned else 1, local.issuperset(step.sources)
        whole += copies * work_of(step)
        sums_pieces = isinstance(step, op.Reduce) and step.reduction == "sum" and step.size > 1
        if reads_local and isinstance(step, op.Dense):
            revised += copies * step.size
        elif reads_local and (sums_pieces or not isinstance(step, _WORKED_OUT_WHOLE)):
            local.add(step)
        else:
            revised += copies * work_of(step)
    return revised / whole
