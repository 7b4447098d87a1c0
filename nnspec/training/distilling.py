"""Putting a small student in the place of a model that has more than `max_weights`.

Where validation rotates, every training row has taught some of the model's members, so no row can
validate their student. Understudies stand in for it. Each is made in the same way, from just the
members that held out one turn's rows, and answers those rows.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Floats, Indexes, Partition
from nnspec.compiler import Compiled
from nnspec.compiler.planning.students import StudentDesigner
from nnspec.engines import TrainedNetwork
from nnspec.engines.runner import Runner
from nnspec.graph.builder import join
from nnspec.graph.operations import Input
from nnspec.model.answers import ModelGraph
from nnspec.network.committee import Committee
from nnspec.network.scores import PartScores
from nnspec.training.blending import predict_held_out
from nnspec.training.ensemble import Ensemble, TrainedPlan
from nnspec.training.intervals import with_intervals_of_stand_ins
from nnspec.training.restarts import split_rows_for_restarts
from nnspec.training.scheduler import Scheduler
from nnspec.training.scoring import Evaluator, rows_by_part
from nnspec.training.selection import select_ensemble
from nnspec.training.teaching import Lesson, Teacher

ENOUGH_HELD_OUT = 5000  # rows, after which no further turn gets an understudy
HURRIED_ROWS = 2000  # that are mixed after Ctrl-C


class Distilled(NamedTuple):
    """A student, as a trained plan and as a scored ensemble of one."""

    student: TrainedPlan
    ensemble: Ensemble
    teacher_validation: PartScores | None = None  # on the rows that the understudies answered


def count_understudies(turn_sizes: Sequence[int]) -> int:
    """Counts the first turns, of these many validation rows, that get an understudy."""
    if len(turn_sizes) < 2:
        return 0
    return 1 + sum(total < ENOUGH_HELD_OUT for total in accumulate(turn_sizes[:-1]))


def count_students(compiled: Compiled) -> int:
    """Counts the student and the understudies that each fit trains, if its model is too large."""
    if not (plan := compiled.plan).train.distil:
        return 0
    splits = split_rows_for_restarts(compiled.dataset, plan, compiled.fitted.rows).values()
    turns = [] if plan.train.keep == "best" else dict.fromkeys(splits)
    return 1 + count_understudies([len(rows.validation) for rows in turns])


@dataclass(frozen=True, eq=False)
class Distiller:
    """Teaches one ensemble's student and understudies, and scores the student."""

    scheduler: Scheduler
    name: str
    candidates: Sequence[TrainedPlan]
    teacher: Ensemble
    test_part: str

    def distil(self) -> Distilled:
        """Returns the student. After Ctrl-C, it is taught briefly if it has to begin again."""
        scheduler, first = self.scheduler, next(iter(self._turns))
        count = count_understudies([len(rows.validation) for rows in self._turns])
        whole = Partition(self.teacher.evaluator.train_rows, first.validation[:0], first.test)
        splits = [whole, *list(self._turns)[:count]] if count else [first]
        scheduler.pacer.forgo(count_students(scheduler.compiled) - len(splits))
        student, *others = scheduler.cores.map(self._teach_unless_halted, list(enumerate(splits)))
        understudies = [understudy for understudy in others if understudy]
        if student and understudies:
            return self._score_by_understudies(student, understudies)
        if student is None or count:
            # A scheduler of its own, which the halt does not stop and no checkpoint records.
            apart, rows = Scheduler(scheduler.compiled, scheduler.workspace), self._mixed_rows
            student = self._make_lesson(apart, first, min(rows, HURRIED_ROWS)).teach("", first)
        return Distilled(student, select_ensemble([student], scheduler.halt, self.test_part))

    @cached_property
    def _turns(self) -> dict[Partition, list[TrainedNetwork]]:
        """The teacher's members, by the split of the rows that each was trained on."""
        turns = defaultdict[Partition, list[TrainedNetwork]](list)
        for member in (network for network in self.teacher.restarts if network.kept):
            turns[member.rows].append(member)
        return dict(turns)

    @property
    def _mixed_rows(self) -> int:
        assert self.candidates[0].plan.train.distil
        return self.candidates[0].plan.train.distil

    def _teach_unless_halted(self, numbered: tuple[int, Partition]) -> TrainedPlan | None:
        scheduler, (number, rows) = self.scheduler, numbered
        if scheduler.halt.is_set():
            return None
        role = "understudy" if number else "student"
        scheduler.pacer.name_candidate(role)
        lesson = self._make_lesson(scheduler, rows, self._mixed_rows)
        student = lesson.teach(f"{self.name}/{role}{number or ''}", rows)
        return None if scheduler.halt.is_set() else student

    def _make_lesson(self, scheduler: Scheduler, rows: Partition, mixed_rows: int) -> Lesson:
        """Returns a lesson from the members of one turn or, for any other split, from them all."""
        evaluator, committee = self.teacher.evaluator, self.teacher.committee
        assert committee
        if members := self._turns.get(rows):
            # Its tables of target means must not hold this turn's rows either.
            evaluator = evaluator.for_lone_member(members[0].restart)
            committee = Committee.of([member.weights for member in members])
        weights = evaluator.examples.sample_weights
        teacher = Teacher(evaluator.encoding, evaluator.network, committee, rows.train, weights)
        compiled, plans = scheduler.compiled, [candidate.plan for candidate in self.candidates]
        shared = compiled.plan.train.precision, compiled.registry, compiled.dataset.table
        designer = StudentDesigner(plans, *shared, rows.train)
        return Lesson(scheduler, designer, teacher, evaluator.train_rows, mixed_rows)

    def _score_by_understudies(
        self, student: TrainedPlan, understudies: Sequence[TrainedPlan]
    ) -> Distilled:
        evaluator, [network] = student.evaluator, student.restarts
        sound = [x for x in understudies if not x.restarts[0].stopped.diverged]
        if network.stopped.diverged or not sound:
            failure = next(x for x in (student, *understudies) if x.restarts[0].stopped.diverged)
            return Distilled(failure, select_ensemble([failure], self.scheduler.halt))
        held_out = [predict_held_out(x.evaluator, x.restarts)[0] for x in sound]
        rows: Indexes = np.concatenate([examples for examples, _ in held_out])
        nets = np.hstack([nets for _, nets in held_out])
        [validation] = evaluator.score_net_inputs([(rows, nets)])
        if any(shares := [target.interval for target in student.plan.targets]):
            answers = _decode_net_inputs(evaluator, rows, nets)
            evaluator = with_intervals_of_stand_ins(evaluator, network, rows, answers, shares)
        committee, parts = (
            Committee.of([network.weights]),
            rows_by_part(network.rows, self.test_part),
        )
        own = evaluator.score(committee, parts)
        scores = {"train": own["train"], "validation": validation} | own
        ensemble = Ensemble(
            evaluator, (network.copy_with_scores(own, True),), committee, parts, scores
        )
        members = [member for x in sound for member in self._turns[x.restarts[0].rows]]
        unlimited = self.teacher.evaluator.score_out_of_fold(
            members, self.candidates[0].plan.train.keep
        )
        return Distilled(student, ensemble, unlimited)


def _decode_net_inputs(evaluator: Evaluator, rows: Indexes, nets: Floats) -> Floats:
    """Returns the answers, as targets × rows, that these output net inputs give."""
    net = Input("net", len(nets), double=True)
    decoded = ModelGraph(evaluator.network, evaluator.encoding.targets, net).decoded
    given = {name: values[rows].T for name, values in evaluator.examples.measures.items()}
    runner = Runner({"values": join("values", [x.value for x in decoded])})
    return runner({"net": nets, **given})["values"]
