"""A kernel's entry points: the gradient, one epoch, or whole epochs with their stopping."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from nnspec.encoding import Examples
from nnspec.engines import randomness, totals
from nnspec.engines.backpropagation import SCALE, TrainingGraph
from nnspec.engines.engine import AVERAGE
from nnspec.engines.native.ir import BOOL, DOUBLE, WORD, Cell, Index, Type, Value
from nnspec.engines.native.layout import Layout
from nnspec.engines.native.links import SHARED_WORK, GradientEmitter, Shared
from nnspec.engines.native.passes import Block, PassEmitter
from nnspec.engines.native.products import TileAccumulators
from nnspec.engines.native.schedule import lower_to_sums_and_maxima
from nnspec.engines.native.scoped import GroupUpdate
from nnspec.engines.native.team import Team
from nnspec.engines.native.update import WeightUpdate
from nnspec.engines.randomness import Purpose
from nnspec.engines.stopping import StopFormula
from nnspec.engines.task import Task
from nnspec.engines.update_rule import Update
from nnspec.formula import Formula
from nnspec.graph.operations import Weights, rewritten
from nnspec.network.layers import BATCH_SIZE

MOST_TOTALS = 100  # that a kernel measures; each has its own code
CURVES = ("epoch", "train", "validation")


class EpochEmitter:
    """Emits a training kernel. Its array `rows` lists all examples, and `order` an epoch's."""

    def __init__(
        self, task: Task, examples: Examples, graph: TrainingGraph, layout: Layout, team: Team
    ) -> None:
        memory = team.memory
        self.task, self.examples, self.layout, self.memory = task, examples, layout, memory
        self.code, self.batching, self.networks = memory.code, layout.batching, layout.lanes.copies
        self.graph, self.team = graph, team
        kept = self.graph.needed(self.batching.observed)
        totalled = [slope for x, slope in graph.learners.items() if isinstance(x, Weights)]
        self.training = PassEmitter(layout, memory, kept, [graph.loss], totalled=totalled)
        self.links = GradientEmitter(task, self.graph, self.training, self.team)
        # For a batch of one, the backward pass is part of the update, unless that must wait for
        # the whole gradient. The loss comes first, since an optimiser may read it.
        is_fused = self.batching.is_single and isinstance(task.update, Update) and not task.clip
        split = self.training.schedule.times[graph.loss][0] + 1 if is_fused else None
        self.forward, update = slice(split), task.update
        self.updates: Sequence[WeightUpdate | GroupUpdate] = []
        if isinstance(update, Update):
            self.updates = [WeightUpdate(update, self.links, slice(split, None))]
        elif update:
            self.updates = [GroupUpdate(update, n, self.links) for n in range(len(update.groups))]
        self.scored = AVERAGE if task.average else "weights"  # the array that is scored and kept
        orders = self.networks if self.task.order == "shuffled" else 1
        self.order = memory.make_plain_buffer("order", "i32", copies=orders)
        self.is_shared = task.network.multiplications * self.batching.chunk >= SHARED_WORK

    def gradient(self) -> None:
        """Emits code that sums the gradient and the loss over the examples listed in `order`.

        The loss goes to the register `running`.
        """
        self.memory["running"] = self._accumulate_gradients_by_chunk(
            0, self.memory.read_integer_register("count"), None
        )

    def present(self) -> None:
        """Emits code that trains on each batch of `order`, as the array `bounds` divides it."""
        if not self.task.optimiser:
            return
        bounds, total = (
            self.memory.make_plain_buffer("bounds", "i64"),
            Cell(self._make_zero_per_network()),
        )
        for number in self._emit_loop_until_halted(
            0, self.memory.read_integer_register("batches"), 1
        ):
            start = bounds.each(number)
            count = 1 if self.batching.is_single else bounds.each(number + 1) - start
            epoch = self.memory.argument("epoch")
            total.value += self._emit_training_batch(
                start, count, epoch, self._derive_epoch_random_keys(epoch)
            )
        self.memory["running"] = total.value

    def run(self, stopping: StopFormula) -> None:
        """Emits a loop that trains, scores and tests for a stop, for up to `budget` epochs."""
        code, memory = self.code, self.memory
        done = Cell(code.index(0))
        curves = memory.make_plain_buffer("curves", "double", len(CURVES), self.networks)

        def going_on() -> Value:
            active = self._reduce_across_networks(memory["stopped"].equals(0), operator.or_)
            return (
                active
                & (done.value < memory.read_integer_register("budget"))
                & ~memory.read_halt_flag()
            )

        with code.emit_while_loop(going_on):
            memory["running"] = self._make_zero_per_network()
            epoch = self._reduce_across_networks(
                memory["epoch"], Value.at_least
            )  # of those still training
            if self.task.optimiser:
                with code.when(epoch >= 0):
                    memory["running"] = self._emit_training_epoch(epoch)
            self._measure_stop_totals(stopping)
            with code.when(~memory.read_halt_flag()):
                self._emit_stop_decision(stopping)
                for place, name in enumerate(CURVES):
                    curves.row(done.value).put(place, memory[name])
                done.value += 1
        memory["done"] = done.value

    def _make_zero_per_network(self) -> Value:
        return self.code.constant(0, Type("double", self.networks))

    def _reduce_across_networks(
        self, values: Value, combine: Callable[[Value, Value], Value]
    ) -> Value:
        return replace(self.layout.lanes, copies=1).reduce_units(values, combine)

    def _emit_loop_until_halted(self, start: Index, stop: Index, step: Index) -> Iterator[Value]:
        counter = Cell(self.code.index(start))
        with self.code.emit_while_loop(
            lambda: (counter.value < stop) & ~self.memory.read_halt_flag()
        ):
            current = counter.value
            yield current
            counter.value = current + step

    def _derive_epoch_random_keys(self, epoch: Value) -> Any:
        return randomness.draw(self.memory["key"].to("i64").to("i32"), epoch.to("i32"))

    def _emit_training_epoch(self, epoch: Value) -> Value:
        count, key = (
            self.memory.read_integer_register("train:count"),
            self._derive_epoch_random_keys(epoch),
        )
        total = Cell(self._make_zero_per_network())
        if self.task.order == "shuffled":
            self._emit_example_shuffle(
                count, randomness.draw(key, self.code.constant(Purpose.ORDER, WORD))
            )
        batch = self.task.batch or count
        for start in self._emit_loop_until_halted(0, count, batch):
            size = 1 if self.batching.is_single else self.code.smaller(batch, count - start)
            total.value += self._emit_training_batch(start, size, epoch, key)
        return total.value

    def _emit_example_shuffle(self, count: Value, key: Value) -> None:
        rows, order = self.memory.make_plain_buffer("rows", "i32"), replace(self.order, copies=1)
        for place in map(self.code.index, self.code.range(0, count)):
            swaps = randomness.draw(key, place.to("i32")).to("i64") * (place + 1) >> 32
            for lane in range(self.networks):
                swap = swaps.lane(lane) * self.networks + lane
                order.put(place * self.networks + lane, order.each(swap))
                order.put(swap, rows.each(place))

    def _emit_training_batch(self, start: Value, count: Index, epoch: Value, key: Value) -> Value:
        """Emits one batch and its update, and returns the sum of its examples' losses."""
        scalars = {SCALE.name: self.code.constant(1, Type(self.layout.lanes.kind)), "key": key}
        chunk = (
            Block(self.order, start, count, 0, scalars) if self.batching.fits_one_chunk else None
        )
        total = (
            self._emit_forward_and_backward(chunk, count, key)
            if chunk
            else self._accumulate_gradients_by_chunk(start, count, key)
        )
        loss = total / self.code.index(count).to("double") if self.task.averaged else total
        factor = self.code.constant(1, DOUBLE)
        if isinstance(self.task.schedule, Formula):
            share = start.to("double") / self.memory.argument("train:count")
            bound = self.memory.argument("epoch_bound", self.task.epoch_bound or 1)
            values = {"progress": (epoch + share) / bound, "epoch": epoch}
            scope = self.memory.make_formula_scope(self.task.schedule).given("double", values)
            factor = scope.result("factor", "double")
        noise = randomness.draw(key, self.code.constant(Purpose.NOISE, WORD))
        shared = {"loss": loss, "noise": randomness.draw(noise, start.to("i32"))}
        if self.task.update and self.task.update.rate is not None:
            shared["rate"] = self.memory.argument("rate", self.task.update.rate) * factor
        if chunk:
            self._emit_weight_updates(chunk, shared)
        else:
            with self.code.when(~self.memory.read_halt_flag()):
                self._emit_weight_updates(None, shared)
        return total

    def _emit_weight_updates(self, chunk: Block | None, shared: Shared) -> None:
        if self.task.clip:
            if chunk:
                self._accumulate_gradients(chunk)
            chunk, shared = None, shared | {"clipping": self.links.clipping(self.task.clip)}
        for update in self.updates:
            update.apply(chunk, shared)
        self.links.store_moments(self.graph.moments)

    def _accumulate_gradients(self, chunk: Block) -> None:
        for link in self.links.moving:
            self.links.accumulate(link, chunk)

    def _accumulate_gradients_by_chunk(
        self, start: Index, count: Index, key: Value | None
    ) -> Value:
        total, size = Cell(self._make_zero_per_network()), self.batching.chunk
        for done in self._emit_loop_until_halted(0, count, size):
            chunk = Block(self.order, start + done, self.code.smaller(size, count - done))
            total.value += self._emit_forward_and_backward(chunk, count, key)
            self._accumulate_gradients(chunk)
        return total.value

    def _emit_forward_and_backward(self, chunk: Block, batch: Index, key: Value | None) -> Value:
        """Emits a chunk's forward and backward passes, and returns the sum of its losses."""
        code, size, kind = self.code, self.batching.block, self.layout.lanes.kind
        losses = self.memory.make_plain_buffer("totals", "double", copies=self.networks)

        schedule = self.training.schedule

        def work(stages: slice, item: Index, *values: Any) -> None:
            (position, count, batch, key), slot = values, item * size
            examples = code.index(batch).to(kind)
            is_scaled = self.task.averaged and not self.batching.is_single
            scale = 1 / examples if is_scaled else code.constant(1, Type(kind))
            scalars = {SCALE.name: scale, BATCH_SIZE.name: examples, "key": key}
            block = Block(
                self.order, position + slot, code.smaller(size, count - slot), slot, scalars
            )
            loss = self.training.emit(block, stages)[self.graph.loss]
            if stages.start <= schedule.times[self.graph.loss][0] < stages.stop:
                losses.put(item, loss)

        key = code.constant(0, WORD) if key is None else key
        values = (chunk.position, chunk.count, batch, key)
        # Every block must arrive before a mean over the batch can be taken.
        stages = schedule.stages[self.forward]
        meetings = [number for number, stage in enumerate(stages) if stage.means]
        for first, last in pairwise([0, *meetings, len(stages)]):
            self.training.emit_batch_means(stages[first].means, chunk.count)
            blocks = self._share_blocks_among_threads(
                chunk.count, partial(work, slice(first, last)), *values
            )
        total = Cell(losses.each(0))
        for item in code.range(1, blocks):
            total.value += losses.each(item)
        return total.value

    def _measure_stop_totals(self, stopping: StopFormula) -> None:
        code, memory, size = self.code, self.memory, self.batching.block
        parts = [part for part in stopping.parts if stopping.measured(part)]
        if not parts:
            return
        names = sorted({name for part in parts for name in stopping.measured(part)})
        terms = totals.build_example_terms(self.task, self.examples, names).values()
        done = rewritten(terms, lower_to_sums_and_maxima)
        summed = [done[term] for term in terms]
        measuring = PassEmitter(self.layout, memory, [], summed)
        columns = ["first", "rows", *names]
        table = memory.make_register_buffer(
            *(f"{part}:{name}" for part in parts for name in columns)
        )
        results = memory.make_plain_buffer("totals", "double", len(summed), self.networks)

        def measure(item: Index, first: Index, count: Index) -> None:
            slot = item * size
            rows = 1 if size == 1 else code.smaller(size, count - slot)
            block = Block(
                memory.make_plain_buffer("rows", "i32"),
                first + slot,
                rows,
                slot,
                weights=self.scored,
            )
            sums = measuring.emit(block)
            for place, term in enumerate(summed):
                results.row(item).put(place, sums[term])

        for part in code.range(0, len(parts)):
            registers = replace(table, stride=len(columns)).row(part)
            first, count = (registers.load(place, 1).to("i64") for place in (0, 1))
            for place in code.range(2, len(columns)):
                registers.put(place, self._make_zero_per_network())
            for start in self._emit_loop_until_halted(0, count, self.batching.chunk):
                rows = code.smaller(self.batching.chunk, count - start)
                for item in code.range(
                    0, self._share_blocks_among_threads(rows, measure, first + start, rows)
                ):
                    for place in code.range(0, len(summed)):
                        total = registers.each(place + 2) + results.row(item).each(place)
                        registers.put(place + 2, total)

    def _share_blocks_among_threads(
        self, examples: Index, work: Callable[..., None], *values: Index
    ) -> Index:
        """Emits `work(number, *values)` for each block of a chunk, and returns their count."""
        size, chunk = self.batching.block, self.batching.chunk
        blocks = 1 if chunk == size else (examples + size - 1) // size
        self.team.each(blocks, work, *values, shared=self.is_shared and chunk > size)
        return blocks

    def _emit_stop_decision(self, stopping: StopFormula) -> None:
        code, memory, lanes = self.code, self.memory, self.layout.lanes
        memory["broken"] = self._emit_nan_if_weights_diverged()
        if "seconds" in stopping.formula.variables:
            memory["seconds"] = code.call(DOUBLE, memory.make_plain_buffer("clock", "ptr").each(0))
        values = {name: memory[name] for name in sorted(stopping.formula.variables)}
        scope = memory.make_formula_scope(stopping.formula).given("double", values)
        active = memory["stopped"].equals(0) if self.networks > 1 else code.constant(1, BOOL)
        for name in stopping.formula.outputs:
            memory[name] = active.choose(scope.result(name, "double"), memory[name])
        keep = active & (memory["keep"] > 0)
        weights, kept = memory.units(self.scored), memory.units("kept")
        with code.when(self._reduce_across_networks(keep, operator.or_)):
            for unit in code.range(0, self.layout.weight_space, lanes.units):
                kept.put(unit, keep.choose(weights.vector(unit), kept.vector(unit)))

    def _emit_nan_if_weights_diverged(self) -> Value:
        """Returns NaN if any weight is not finite, and else 0, by summing 0 × each weight."""
        lanes, weights = self.layout.lanes, self.memory.units("weights")
        zero, vectors = self.code.constant(0, lanes.type), self.layout.weight_space // lanes.units
        sums = TileAccumulators([zero], vectors)
        for first, steps in self.code.tile_loop(vectors, len(sums.parts)):
            for step in range(steps):
                sums.add([(weights.vector((first + step) * lanes.units), zero)])
        return lanes.reduce_units(sums.totals()[0])
