"""Puts a graph's operations in the order of a kernel's loops, and says which need memory.

The products of a stage run over a whole block of examples. Its other operations then run for one
example at a time, in steps. Element-wise operations and sums of one length share a loop, and pass
their values in registers: that fusing is where the speed of a small network comes from. Long
steps follow each other within a stage, so that an example's values are used while in the cache.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from nnspec.formula.node import post_order
from nnspec.graph import operations as op
from nnspec.graph.builder import elementwise, indicate, reduce
from nnspec.graph.operations import Operation

Time = tuple[int, int]  # a stage, and a phase within it

_PRODUCTS = (op.Dense, op.Transposed)
_ELEMENTWISE = (op.Input, op.Constant, op.Weights, op.Dropout, op.Slice, op.Map, op.Tally)
LONG = 256  # elements, from which a loop gains nothing by overlapping with the next example's


class FusedLoop(NamedTuple):
    """Operations that are computed together in one loop over `length` elements.

    The length is 0 for scalars, and None for an operation that emits its own loops.
    """

    length: int | None
    operations: list[Operation]


class Stage(NamedTuple):
    """One phase of a block's work, whose fields list its operations in the order they run."""

    means: list[Operation]  # over the batch, which wait for every block
    shared: list[FusedLoop]  # once for the block
    products: list[Operation]
    steps: list[FusedLoop]  # for each example


class Schedule:
    """Orders a graph's operations into stages and loops.

    With `is_single`, there is one example at a time. `kept` results are left in memory, `summed`
    ones are totalled for the caller, and `given` ones are already computed. `totalled` names the
    kept results of which only the sum over the examples is needed. A SIMD vector holds `units`
    elements of one example.
    """

    def __init__(
        self,
        kept: Iterable[Operation],
        summed: Collection[Operation] = (),
        given: Collection[Operation] = (),
        is_single: bool = False,
        totalled: Collection[Operation] = (),
        units: int = 1,
    ) -> None:
        kept, self.is_single = list(kept), is_single
        self.given = set(given)
        self.order = [x for x in op.walk([*summed, *kept], self.given) if x not in given]
        self._direct_readers: defaultdict[Operation, list[Operation]] = defaultdict(list)
        for operation in self.order:
            for source in operation.sources:
                self._direct_readers[source].append(operation)
        self.kept = {*kept, *(source for x in self.order for source in _list_workspace_operands(x))}
        self.inline = self._find_operations_to_inline(self.kept.union(summed), units)
        whole = (x for x in self.order if isinstance(x, (*_PRODUCTS, op.BatchMean)))
        self._lasting = {*kept, *summed, *(source for x in whole for source in x.sources)}
        self.accumulated: set[Operation] = set()  # each example adds to the block's one result
        self.shared: set[Operation] = set()  # worked out once for a block
        if not is_single:
            self._mark_block_wide_operations(totalled)
        self.times: dict[Operation, Time] = {}
        self._done: dict[Operation, Time] = dict.fromkeys(self.given, (0, 0))
        self._readers: defaultdict[Operation, set[Operation]] = defaultdict(set)
        for operation in self.order:
            self._assign_stage(operation)
        self.stages = self._make_stages()

    def shares_one_result_row(self, operation: Operation) -> bool:
        """Tells whether a block's examples share the memory of a stored result.

        They do if it is the whole block's, or if each has finished with it before the next starts.
        """
        if operation in self.shared or operation in self.accumulated:
            return True
        stage, readers = self.times[operation][0], self._readers[operation]
        is_brief = all(self.times[reader][0] == stage for reader in readers)
        return is_brief and not (operation in self._lasting or isinstance(operation, _PRODUCTS))

    def is_result_stored(self, operation: Operation) -> bool:
        """Tells whether the operation's result must be written to memory for a later reader."""
        if operation in self.kept or _find_shared_loop_length(operation) is None:
            return True
        readers = self._readers[operation]
        if operation.size == 1:
            return any(self.times[reader][0] > self.times[operation][0] for reader in readers)
        return not all(self._are_in_same_loop(operation, reader) for reader in readers)

    def may_overwrite(self, old: Operation, new: Operation) -> bool:
        """Tells whether `new` may overwrite `old`, because no other loop reads `old`."""
        readers = self._readers[old]
        is_in_step = isinstance(new, op.Map) and old in new.sources and old.size == new.size > 1
        is_sliced = any(isinstance(x, op.Slice) and x.source is old for x in self.order)
        return is_in_step and not is_sliced and all(self._are_in_same_loop(new, x) for x in readers)

    def _find_operations_to_inline(self, placed: set[Operation], units: int) -> set[Operation]:
        """Returns the operations that are recomputed at each use instead of being stored.

        They are slices, tilings, and maps of inputs or weights.
        """
        free: set[Operation] = set()
        for operation in self.order:
            can_be = isinstance(operation, op.Input | op.Constant | op.Weights | op.Slice | op.Map)
            if can_be and operation not in placed and free.issuperset(operation.sources):
                free.add(operation)

        def is_view(operation: Operation) -> bool:
            if not (isinstance(operation, op.Take) and operation.is_tiling):
                return isinstance(operation, op.Slice)
            # No vector may reach from one copy of the source into the next.
            is_mapped = all(isinstance(x, op.Map) for x in self._direct_readers[operation])
            return is_mapped and operation.source.size % units == 0

        return free | {x for x in self.order if is_view(x) and x not in placed}

    def _mark_block_wide_operations(self, totalled: Collection[Operation]) -> None:
        """Records the operations that are computed once for a block, not for each example.

        They are rearranged weights, and the gradients of convolution kernels.
        """
        ready: set[Operation] = set()  # before the first example
        for operation in self.order:
            is_fixed = operation.sources or isinstance(operation, op.Weights | op.Constant)
            if not (is_fixed and ready.issuperset(operation.sources)):
                continue
            if operation in self.inline:
                ready.add(operation)
            elif isinstance(operation, op.Take | op.Join) and operation not in self._lasting:
                ready.add(operation)
                self.shared.add(operation)
        for gradient in totalled:
            chain = [gradient]
            while isinstance(chain[-1], op.Take):
                chain.append(chain[-1].source)
            is_private = all(len(self._direct_readers[x]) == (x is not gradient) for x in chain)
            if is_private and isinstance(chain[-1], op.KernelGradient):
                self.accumulated.add(chain.pop())
                self.shared.update(chain)

    def _assign_stage(self, operation: Operation) -> None:
        def ready(source: Operation) -> Time:
            joins = source in self.times and _can_share_loop_with_reader(source, operation)
            return self.times[source] if joins else self._done[source]

        stage, phase = max(map(ready, operation.sources), default=(0, 0))
        if operation in self.inline:
            self._done[operation] = max((self._done[x] for x in operation.sources), default=(0, 0))
            return
        is_for_block = isinstance(operation, (*_PRODUCTS, op.BatchMean))
        if is_for_block or not self.accumulated.isdisjoint(operation.sources):
            stage, phase = stage + 1, 0
        self.times[operation] = self._done[operation] = stage, phase
        if not (is_for_block or _is_scalar(operation) or operation in self.shared):
            # In a stage of its own, a short loop overlaps with that of the next example.
            is_long = self.is_single or operation.size >= LONG or operation in self.accumulated
            self._done[operation] = (stage, phase + 1) if is_long else (stage + 1, 0)
        read = post_order(operation.sources, lambda x: x.sources if x in self.inline else ())
        for source in read:
            self._readers[source].add(operation)

    def _are_in_same_loop(self, first: Operation, second: Operation) -> bool:
        is_same_length = _find_shared_loop_length(first) == _find_shared_loop_length(second)
        return is_same_length and self.times[first] == self.times[second]

    def _make_stages(self) -> list[Stage]:
        stages = [
            Stage([], [], [], []) for _ in range(1 + max(self.times.values(), default=(0,))[0])
        ]
        steps: dict[tuple[Time, bool, Any], FusedLoop] = {}
        for operation, time in self.times.items():
            stage, length = (
                stages[time[0]],
                0 if _is_scalar(operation) else _find_shared_loop_length(operation),
            )
            if isinstance(operation, op.BatchMean):
                stage.means.append(operation)
            elif operation in self.shared:
                stage.shared.append(FusedLoop(None, [operation]))
            elif isinstance(operation, _PRODUCTS):
                stage.products.append(operation)
            else:
                key = (
                    time,
                    length != 0,
                    _make_pooling_loop_key(operation) if length is None else length,
                )
                steps.setdefault(key, FusedLoop(length, [])).operations.append(operation)
        for key in sorted(steps, key=lambda key: key[:2]):  # a phase begins with its scalars
            stages[key[0][0]].steps.append(steps[key])
        return stages


def _list_workspace_operands(operation: Operation) -> Iterable[Operation]:
    """Lists the sources that a product reads from the workspace, and not from their table."""
    if isinstance(operation, _PRODUCTS):
        return [x for x in operation.sources if not op.is_indexes(x)]
    if isinstance(operation, op.MatMul | op.Windowed | op.Pad | op.Warp):  # in their own order
        return [x for x in operation.sources if not isinstance(x, op.Weights | op.Constant)]
    return operation.sources if isinstance(operation, op.BatchMean) else ()


def _make_pooling_loop_key(operation: Operation) -> Hashable:
    """Returns a key that groups operations by loop. Only a max pooling and its argmax share one."""
    if isinstance(operation, op.Pooling) and operation.reduction != "sum":
        return operation.source, operation.windows
    return operation


def _is_scalar(operation: Operation) -> bool:
    return isinstance(operation, _ELEMENTWISE) and operation.size == 1


def _find_shared_loop_length(operation: Operation) -> int | None:
    """Returns the length of the loop that the operation can share, or None if it shares none."""
    if isinstance(operation, op.Reduce) and operation.size == 1:
        return operation.source.size
    return operation.size if isinstance(operation, _ELEMENTWISE) else None


def _can_share_loop_with_reader(source: Operation, reader: Operation) -> bool:
    is_in_step = (
        not isinstance(reader, op.Slice) and _find_shared_loop_length(reader) == source.size
    )
    return is_in_step and isinstance(source, _ELEMENTWISE)


def lower_to_sums_and_maxima(operation: Operation) -> Operation:
    """Rewrites an argmax or a second-largest operation in terms of sums and maxima.

    Any other operation is returned unchanged.
    """
    if not isinstance(operation, op.Reduce) or operation.reduction in ("sum", "max"):
        return operation
    source, places = operation.source, range(operation.source.size)
    top = reduce("highest", "max", source)
    # Written so that NaN, too, gives a place that exists.
    losing = -len(places)
    winning = elementwise(
        "places", lambda x, top, n: np.where(x < top, losing, -n), source, top, places
    )
    negated = reduce("first", "max", winning)
    first = elementwise(operation.name, np.abs, negated, double=operation.double)
    if operation.reduction == "argmax":
        return first
    return reduce(operation.name, "max", indicate("others", first, places, source, -np.inf))
