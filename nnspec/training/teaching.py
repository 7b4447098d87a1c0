"""Teaching one student: a small network that learns a large model's answers on mixed rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnspec.arrays import Floats, Indexes, Partition
from nnspec.compiler.planning.students import StudentDesigner
from nnspec.dataset.mixing import RowMixer
from nnspec.encoding import Encoded, Encoding, Examples
from nnspec.engines import TrainedNetwork
from nnspec.engines.runner import Runner
from nnspec.graph.builder import join
from nnspec.model.answers import ModelGraph
from nnspec.network.committee import Committee
from nnspec.network.layers import Network
from nnspec.plan import Plan
from nnspec.table import Table
from nnspec.training.ensemble import TrainedPlan
from nnspec.training.prepare import PreparedPlan
from nnspec.training.scheduler import Scheduler

MOST_REAL_ROWS = 4  # for each mixed row
MOST_CELLS = 2**25  # of the mixed rows
MARGIN = 0.25  # of the range of the answers on real rows
SLOPE_ROWS = 4000  # on which a scout's slopes are averaged
_NONE = np.empty(0, np.intp)


@dataclass(frozen=True, eq=False)
class Teacher:
    """Some networks, with the only rows whose targets trained them."""

    encoding: Encoding
    network: Network
    committee: Committee
    rows: Indexes
    row_weights: Floats | None  # of all the table's rows, with `balance`

    def answer(self, table: Table) -> tuple[Floats, Floats]:
        """Returns the output units and each target's answer, with a row for each of the table's."""
        graph = ModelGraph.of(self.network, self.encoding, self.committee)
        values = join("values", [answer.value for answer in graph.decoded])
        runner = Runner(
            {"units": join("units", graph.units), "values": values},
            self.committee.members.dtype.type,
        )
        committee = self.committee
        found = runner(
            self.encoding.raw.read(table, None), None, committee.weights, committee.votes
        )
        return found["units"].T, found["values"].T


@dataclass(frozen=True, eq=False)
class Lesson:
    """One teacher's answers on real and mixed rows, and the training of networks on them."""

    scheduler: Scheduler
    designer: StudentDesigner
    teacher: Teacher
    fitted_rows: Indexes  # to which the teacher's encoders were fitted, as the student's are
    mixed_rows: int

    def teach(self, name: str, rows: Partition) -> TrainedPlan:
        """Trains a student, and returns it as a network of this split of the real rows."""
        designer, inputs, count = self.designer, self.designer.inputs, len(self._answered[0])
        encoding = self._fit_encoding(designer.outline(inputs))
        if encoding.input_size > designer.count_affordable_units(encoding.output_size):
            self.scheduler.pacer.add_network()
            _, lesson, scout = self._train(f"{name}/scout", designer.plan_scout(count), encoding)
            inputs = designer.choose_inputs(encoding, _weigh_input_units(lesson, scout))
            encoding = self._fit_encoding(designer.outline(inputs))
        plan = designer.plan_student(inputs, encoding, count)
        setup, _, network = self._train(name, plan, encoding)
        shares, engine = np.ones(len(plan.targets)), setup.compiled_task.engine
        return TrainedPlan(plan, setup, (replace(network, rows=rows),), engine, "student", shares)

    def _fit_encoding(self, plan: Plan) -> Encoding:
        return self.scheduler.fit_encoding(plan, self.fitted_rows)

    @cached_property
    def _answered(self) -> tuple[Table, Floats, Floats]:
        """The real and mixed rows, with the teacher's output units and answers for them."""
        teacher, plan = self.teacher, self.designer.teachers[0]
        random, rows, weights = (
            np.random.default_rng(plan.train.seed),
            teacher.rows,
            teacher.row_weights,
        )
        rows = rows if weights is None else rows[weights[rows] > 0]
        fields = teacher.encoding.fields
        count = min(self.mixed_rows, MOST_CELLS // len(fields))
        rows = np.sort(random.permutation(rows)[: MOST_REAL_ROWS * count])
        chances = None if weights is None else weights[rows] / weights[rows].sum(dtype=np.float64)
        parents = random.choice(rows, count, p=chances)
        mixer = RowMixer(self.scheduler.workspace.dataset.table, fields, self.designer.data.derived)
        table = mixer.mix(rows, parents, random)
        units, values = teacher.answer(table)
        # A made column, such as a ratio, may be wild between two rows, and so may the answer.
        low, high = units[: len(rows)].min(axis=0), units[: len(rows)].max(axis=0)
        margin = MARGIN * (high - low)
        sound = np.flatnonzero(((units >= low - margin) & (units <= high + margin)).all(axis=1))
        return table.take(sound), units[sound], values[sound]

    def _train(
        self, name: str, plan: Plan, encoding: Encoding
    ) -> tuple[PreparedPlan, PreparedPlan, TrainedNetwork]:
        """Returns the plan as prepared for the real rows and for the lesson's, and its network."""
        table, units, values = self._answered
        unvalidated = replace(plan, split=replace(plan.split, validation=None))
        setup = self.scheduler.prepare(unvalidated, self.fitted_rows, encoding)
        dtype, every = setup.task.dtype, np.arange(len(table))
        targets = Encoded.of(np.ascontiguousarray(units, dtype))
        weights = None if setup.examples.sample_weights is None else np.ones(len(table), dtype)
        inputs, measures = encoding.inputs_with_measures(table, dtype)
        examples = Examples(inputs, targets, values, None, weights, measures=measures)
        lesson = replace(
            setup, examples=examples, compiled_task=setup.compile_for(examples), is_local=True
        )
        [network] = self.scheduler.train(name, lesson, {0: Partition(every, _NONE, _NONE)})
        return setup, lesson, network


def _weigh_input_units(lesson: PreparedPlan, scout: TrainedNetwork) -> Floats:
    """Returns how far each input unit moves a scout's outputs: its deviation times its slope."""
    inputs, units = lesson.examples.encoded_inputs, lesson.inputs
    deviations = np.empty(units.size)
    counts = np.bincount(inputs.indexes.ravel() + 1, minlength=len(units.coded) + 1)[1:]
    shares = counts / len(lesson.examples)
    deviations[units.plain] = inputs.numbers.std(axis=0, dtype=np.float64)
    deviations[units.coded] = np.sqrt(shares * (1 - shares))
    squares = _average_squared_slopes(lesson, scout)
    return np.asarray(np.nan_to_num(deviations * np.sqrt(np.maximum(squares, 0))))


def _average_squared_slopes(lesson: PreparedPlan, scout: TrainedNetwork) -> Floats:
    """Returns, for each input unit, the mean squared slope of a scout's output net inputs.

    The scout has at most one hidden layer, of rectifiers, and its output reads the inputs too.
    """
    *hidden, output = (x["weights"] for x in lesson.network.unpack(scout.weights).values())
    direct, later = np.hsplit(output, [lesson.inputs.size])
    if not hidden:
        return np.asarray(np.square(direct).sum(axis=0))
    runner = Runner({"net": lesson.graph.layers[lesson.network.layers[0].name].net})
    sample = np.arange(0, len(lesson.examples), 1 + len(lesson.examples) // SLOPE_ROWS)
    is_on, [first] = runner(lesson.columns, sample, scout.weights)["net"] > 0, hidden
    means = direct + (later * is_on.mean(axis=1)) @ first
    covariances = later.T @ later * np.cov(is_on, bias=True)
    return np.asarray(np.square(means).sum(axis=0) + (covariances @ first * first).sum(axis=0))
