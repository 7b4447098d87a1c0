"""The plan of a student: the small network that `distil` teaches, within `max_weights`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.compiler.settings.conditions import at_epoch
from nnspec.dataset import Lineage
from nnspec.diagnostics import Span, SpecError, error
from nnspec.encoding import Encoding, LearningEncoder, OneHot
from nnspec.language.vocabulary import numbered
from nnspec.plan import Call, Data, LayerSource, Plan, PlannedInput, PlannedLayer, Precision, Train
from nnspec.registry import Registry
from nnspec.table import Table

EPOCHS, BATCH, RATE = 60, 128, 0.01
LEAST_STEPS_PER_EPOCH = 32
WIDEST, NARROWEST_DOUBLED = 128, 4  # units; a second layer of fewer would only be a bottleneck
# Inputs are dropped to keep a width of the root of the limit over this. One that is dropped is
# lost for good, so they take most of the weights.
WEIGHTS_PER_SQUARED_WIDTH = 50
WIDTH_BESIDE_CROSSES = 8  # a cross that leaves less costs more than reading it by its parts
SCOUT_WIDTH, SCOUT_EPOCHS, SCOUT_L1 = 32, 15, 0.02
NEGLIGIBLE = 0.003  # of the squared merits; hidden units make better use of those inputs' weights
MOST_VALUES = 1000  # of a category that the teacher reads only through a learnt table


@dataclass(frozen=True, eq=False)
class StudentDesigner:
    """Chooses a student's inputs and layers, from its teacher's plans and their limit."""

    teachers: Sequence[Plan]  # the largest share first
    precision: Precision
    registry: Registry
    table: Table
    rows: Indexes  # that train

    @cached_property
    def data(self) -> Data:
        """The teacher's data, with the made columns of all its plans."""
        made = {column.name: column for plan in self.teachers for column in plan.data.derived}
        return replace(self.teachers[0].data, derived=tuple(made.values()))

    @cached_property
    def inputs(self) -> tuple[PlannedInput, ...]:
        """The teacher's inputs, with the plainest of their encoders.

        A cross or a copy of other inputs that is made only for a learnt table is left out, but
        for the crosses whose one-hot codes can be afforded.
        """
        sources, taken = list[PlannedInput](), set[str]()
        for source in (source for plan in self.teachers for source in plan.inputs):
            if taken.isdisjoint(source.columns):
                sources.append(source)
                taken.update(source.columns)
        lineage = Lineage(self.data.derived)
        tabled = [x for x in sources if all(map(self._is_learnt, x.encoders))]
        made = {x.columns[0] for x in tabled} & lineage.by_name.keys()
        read = set(lineage.origins(taken - made, present=True))
        within_row = (name for name in made if not lineage.of([name]).max_lag)
        needless = {name for name in within_row if read.issuperset(lineage.origins([name]))}
        room = self._count_units_beside(WIDTH_BESIDE_CROSSES, len(self.teachers[0].targets))
        for name in (x.columns[0] for x in tabled):
            if name in needless and lineage.find_cross(name):
                size = np.count_nonzero(self.table[name].take(self.rows).labels().counts)
                if size <= room:
                    room -= int(size)
                    needless.remove(name)
        kept = (source for source in sources if source.columns[0] not in needless)
        return tuple(replace(source, encoders=self._pick_encoders(source)) for source in kept)

    def outline(self, inputs: Sequence[PlannedInput]) -> Plan:
        """Returns a plan from which the encoders of these inputs can be fitted."""
        return replace(self.teachers[0], data=self.data, inputs=tuple(inputs))

    def count_least_weights(self, encoding: Encoding) -> int:
        """Counts the weights with which a student can read one of the `inputs`."""
        narrowest = min(map(len, self._list_pieces(encoding)), default=1)
        return _count_weights(narrowest, (), encoding.output_size)

    def make_shortfall_error(self, encoding: Encoding, span: Span | None = None) -> SpecError:
        """Returns the error of a limit that is too small for any student."""
        least = self.count_least_weights(encoding)
        message = f"`max_weights` is {self._limit:,}, and a model of these columns needs {least:,}"
        advice = f"write `max_weights {least}` or more; so few read only one input"
        return error("too-many-weights", message, span, advice)

    def count_affordable_units(self, outputs: int) -> int:
        """Counts the input units that leave room for hidden layers of a useful width."""
        width = min(math.isqrt(self._limit // WEIGHTS_PER_SQUARED_WIDTH), SCOUT_WIDTH)
        return max(1, self._count_units_beside(width, outputs))

    def choose_inputs(self, encoding: Encoding, merits: Floats) -> tuple[PlannedInput, ...]:
        """Returns the inputs of most merit that can be afforded, given each unit's merit.

        `encoding` is that of all the `inputs`. A one-hot code may keep only some of its values.
        """
        room, chosen = self.count_affordable_units(encoding.output_size), set[int]()
        enough = (1 - NEGLIGIBLE) * np.square(merits).sum()
        for piece in sorted(self._list_pieces(encoding), key=lambda units: -merits[units].mean()):
            if chosen and np.square(merits[list(chosen)]).sum() >= enough:
                break
            most = room if chosen else self._limit // encoding.output_size - 1
            chosen.update(piece if len(chosen) + len(piece) <= most else ())
        if not chosen:  # a fold may have gaps, and so units, that the checked rows lack
            raise self.make_shortfall_error(encoding)
        codes = {form.column: form for form in encoding.forms if isinstance(form, OneHot)}
        inputs = []
        for source in self.inputs:
            are_chosen = [unit in chosen for unit in _list_units(source, encoding)]
            if all(are_chosen):
                inputs.append(source)
            elif any(are_chosen):
                code = codes[source.columns[0]]
                values = [x for x, kept in zip(code.categories, are_chosen, strict=False) if kept]
                missing = code.missing_unit and are_chosen[-1]
                only = self._call("encoder", "only", values=values, missing=missing)
                inputs.append(replace(source, encoders=(only,)))
        return tuple(inputs)

    def plan_student(self, inputs: Sequence[PlannedInput], encoding: Encoding, rows: int) -> Plan:
        """Returns the widest student of these inputs that fits, to be taught on so many rows."""
        units, outputs = encoding.input_size, encoding.output_size
        shapes = map(self._list_widths, range(WIDEST, 0, -1))
        widths = next((x for x in shapes if _count_weights(units, x, outputs) <= self._limit), ())
        function = "elu" if self.teachers[0].monotone else "silu"
        return self._build_plan(inputs, widths, function, rows, EPOCHS)

    def plan_scout(self, rows: int) -> Plan:
        """Returns a network of all the `inputs`, whose slopes will show which of them matter."""
        widths = self._list_widths(SCOUT_WIDTH)[:1]
        plan = self._build_plan(self.inputs, widths, "relu", rows, SCOUT_EPOCHS)
        return replace(plan, train=replace(plan.train, l1=SCOUT_L1))

    @property
    def _limit(self) -> int:
        assert self.teachers[0].train.max_weights
        return self.teachers[0].train.max_weights

    def _count_units_beside(self, width: int, outputs: int) -> int:
        """Counts the input units that fit within the limit, with hidden layers of this width."""
        widths = self._list_widths(width)
        return (self._limit - _count_weights(0, widths, outputs)) // (sum(widths[:1]) + outputs)

    def _pick_encoders(self, source: PlannedInput) -> tuple[Call, ...]:
        """Leaves out bins and learnt tables, which are large, and fills any gap that they leave."""
        if calls := [call for call in source.encoders if not self._is_learnt(call)]:
            return tuple([call for call in calls if call.name != "bins"] or calls)
        if source.kind == "number":
            return (self._call("encoder", "robust"),)
        column = self.table[source.columns[0]].take(self.rows)
        labels = column.labels()
        commonest = np.sort(np.argsort(-labels.counts, kind="stable")[:MOST_VALUES])
        values = [labels.names[place] for place in commonest if labels.counts[place]]
        return (self._call("encoder", "only", values=values, missing=bool(column.missing.any())),)

    def _is_learnt(self, call: Call) -> bool:
        plugin = self.registry.find("encoder", call.name)
        return isinstance(plugin and plugin.definition, LearningEncoder)

    def _list_pieces(self, encoding: Encoding) -> Iterator[list[int]]:
        """Yields the sets of input units that a student takes whole, or not at all."""
        coded = {form.column for form in encoding.forms if isinstance(form, OneHot)}
        for source in self.inputs:
            units = _list_units(source, encoding)
            if len(source.encoders) == 1 and source.columns[0] in coded:
                yield from ([unit] for unit in units)
            elif units:
                yield units

    @cached_property
    def _is_teacher_a_line(self) -> bool:
        """Whether the teacher has no hidden layer, and no encoder that a student leaves out."""
        inputs = self.teachers[0].inputs
        return all(len(x.layers) == 1 and x.inputs == inputs for x in self.teachers) and all(
            source.encoders == self._pick_encoders(source) for source in inputs
        )

    def _list_widths(self, width: int) -> tuple[int, ...]:
        """Returns the hidden layers of this width. A teacher that is a line needs none."""
        if not width or self._is_teacher_a_line:
            return ()
        return (width, width) if width >= NARROWEST_DOUBLED else (width,)

    def _build_plan(
        self,
        inputs: Sequence[PlannedInput],
        widths: Sequence[int],
        function: str,
        rows: int,
        epochs: int,
    ) -> Plan:
        teacher, names = self.teachers[0], {name for source in inputs for name in source.columns}
        assert teacher.train.distil
        monotone = tuple(x for x in teacher.monotone if x.column in names)
        train = Train(
            self._call("optimiser", "adam", rate=RATE),
            batch=max(1, min(BATCH, rows // LEAST_STEPS_PER_EPOCH)),
            order=self._call("order", "shuffled"),
            seed=teacher.train.seed,
            precision=self.precision,
            restore="last",
            schedule=self._call("schedule", "cosine"),
            balance=teacher.train.balance,
        )
        plain = self._call("loss", "cross_entropy")  # the teacher's answers need no smoothing
        targets = [
            replace(x, loss=plain) if x.loss.name == plain.name else x for x in teacher.targets
        ]
        # A large table's own rows may outnumber the mixed ones, which alone set the work.
        epochs = math.ceil(epochs * min(1, 2 * teacher.train.distil / rows))
        return replace(
            self.outline(inputs),
            targets=tuple(targets),
            layers=tuple(self._build_layers(widths, function)),
            train=train,
            stop=at_epoch(epochs),
            epoch_limit=None,
            monotone=monotone,
        )

    def _build_layers(self, widths: Sequence[int], function: str) -> Iterator[PlannedLayer]:
        source, activation = LayerSource("input"), self._call("activation", function)
        for name, width in zip(numbered(["hidden"] * len(widths)), widths, strict=True):
            yield PlannedLayer(name, width, activation, (source,), self._call("initialiser", "he"))
            source = LayerSource("layer", name)
        # The output also reads the inputs, so that a straight line costs no hidden unit.
        sources = tuple(dict.fromkeys([LayerSource("input"), source]))
        yield PlannedLayer("output", None, None, sources, self._call("initialiser", "zeros"))

    def _call(self, kind: str, name: str, **arguments: Any) -> Call:
        plugin = self.registry.find(kind, name)
        assert plugin
        return Call(name, plugin.defaults | arguments)


def _list_units(source: PlannedInput, encoding: Encoding) -> list[int]:
    return sorted({unit for name in source.columns for unit in encoding.input_units[name]})


def _count_weights(inputs: int, widths: Sequence[int], outputs: int) -> int:
    layers = zip((inputs, *widths), widths, strict=False)
    hidden = sum((fan_in + 1) * width for fan_in, width in layers)
    return hidden + (inputs + sum(widths[-1:]) + 1) * outputs
