"""From a spec without choices to its plan.

Each step is a property that is worked out once. A step whose ground holds an error is skipped,
and the others go on, so one pass reports every cause, and each cause once.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np

from nnspec.compiler import data_checks, stopping
from nnspec.compiler import train as training
from nnspec.compiler.block import Block
from nnspec.compiler.columns import Columns
from nnspec.compiler.conditions import Guard, read_guard
from nnspec.compiler.context import Context, need
from nnspec.compiler.data import gather, read_data
from nnspec.compiler.encoders import Codings, encode_inputs, read_codings
from nnspec.compiler.layers import Declared, OutputLine, network_lines, read_layers, read_output
from nnspec.compiler.recipe import Facts, recipe
from nnspec.compiler.selection import Goal, Selection, read_goals, read_inputs
from nnspec.compiler.split import Needs, declares, read_split
from nnspec.compiler.statements import stated, wants_recipe, with_recipe
from nnspec.compiler.targets import Stated, TargetMaker, kind_of, read_losses
from nnspec.dataset import Dataset, history
from nnspec.language.tree import Number, Statement
from nnspec.lowering import epoch_bound
from nnspec.plan import Condition, Data, Input, Kind, Plan, Split, Target, Train
from nnspec.table import Table

T = TypeVar("T")


class Step(Generic[T]):
    """Like `cached_property`; but once it has failed, reading it skips the reader."""

    def __init__(self, work: Callable[["Planner"], T]) -> None:
        self.work = work

    def __get__(self, planner: "Planner", owner: type) -> T:
        return need(planner.maybe(self.work.__name__))[0]


@dataclass
class Planner:
    context: Context
    given: Table | None  # the caller's table
    searches: bool
    done: dict[str, Any] = field(default_factory=dict)

    def run(self) -> Plan | None:
        for name, member in vars(Planner).items():
            if isinstance(member, Step):
                self.maybe(name)
        return self.optional(lambda: self.plan)

    def maybe(self, name: str) -> tuple[Any] | None:
        if name not in self.done:
            self.done[name] = self.context.attempt(lambda: (vars(Planner)[name].work(self),))
        result: tuple[Any] | None = self.done[name]
        return result

    def optional(self, read: Callable[[], T]) -> T | None:
        """What a step can do without."""
        failures = self.context.failures
        result = self.context.attempt(read)
        self.context.failures = failures
        return result

    # The steps run in this order, so none is first worked out inside another.

    @Step
    def data(self) -> Data:
        data, table = read_data(self.context, self.given)
        self.context.columns = Columns(table)
        return data

    @Step
    def goals(self) -> list[Goal]:
        return read_goals(self.context)

    @Step
    def selection(self) -> Selection:
        return read_inputs(self.context, self.optional(lambda: self.goals))

    @Step
    def own_codings(self) -> Codings:
        selection = self.optional(lambda: self.selection)
        return read_codings(self.context, selection)

    @Step
    def kinds(self) -> list[Kind]:
        codings = self.own_codings
        return self.context.each(lambda goal: kind_of(self.context, goal, codings), self.goals)

    @Step
    def rows(self) -> int:
        """How many rows of the spec's `data` have their targets."""
        columns = need(self.context.columns)
        origins = {columns.origin(name) for goal in self.goals for name in goal.columns}
        lacking = np.any([columns.table[name].missing for name in origins], axis=0)
        return max(1, int(np.sum(~lacking)) - history(list(columns.derived.values())))

    @Step
    def recipe(self) -> bool:
        """Whether the recipe applies. If the data is wrong, any recipe serves to check the rest."""
        context = self.context
        if wants_recipe(context.spec):
            facts = self.optional(self._facts) or Facts(1000, 1, 1, True, False, None)
            context.spec = with_recipe(context.spec, context.default("recipe", recipe(facts)))
        return "recipe" in context.defaults

    def _facts(self) -> Facts:
        context, spec = self.context, self.context.spec
        kinds = [need(context.columns).kind(name) for name in self.selection.inputs]
        restarts = stated(spec, "train", "restarts")
        count = restarts.values[0] if restarts and restarts.values else None
        held_out = stated(spec, "split", "test") or stated(spec, "split", "folds")
        return Facts(
            rows=self.rows,
            numbers=kinds.count("number"),
            categories=kinds.count("category"),
            has_classes="category" in self.kinds,
            states_held_out_rows=bool(held_out) or declares(context, "test"),
            restarts=int(count.value) if isinstance(count, Number) else None,
        )

    @Step
    def codings(self) -> Codings:
        own = self.own_codings
        return read_codings(self.context, self.selection) if self.recipe else own

    @Step
    def stop(self) -> Guard | None:
        if not self.context.spec.first("stop"):
            return None
        return stopping.read_stop(self.context, self._target_names())

    @Step
    def expectations(self) -> list[Guard]:
        context, names = self.context, self._target_names()
        tests = [need(statement.test) for statement in context.spec.all("expect")]
        return context.each(lambda test: read_guard(context, "expect", test, names), tests)

    def _target_names(self) -> list[str] | None:
        return self.optional(lambda: [goal.name for goal in self.goals])

    @Step
    def block(self) -> Block:
        """Its sound settings are of use even where others are wrong."""
        failures = self.context.failures
        block = Block(self.context, "train", self.context.spec.block("train"))
        self.context.failures = failures
        return block

    @Step
    def losses(self) -> tuple[Stated, ...]:
        return read_losses(self.context, self.block)

    @Step
    def settings(self) -> Train:
        stop = self.optional(lambda: self.stop)
        trains = stop is None or epoch_bound(stop.condition) != 0
        return training.read_train(self.context, self.block, trains)

    def _optimiser(self) -> training.Optimiser:
        call = self.optional(lambda: self.settings.optimiser)
        return training.optimiser_of(self.context, call)

    @Step
    def lines(self) -> list[Statement]:
        return network_lines(self.context, single_layer=bool(self._optimiser().ignores_slope))

    @Step
    def output(self) -> OutputLine:
        return read_output(self.context, self.lines[-1])

    @Step
    def layers(self) -> list[Declared]:
        return read_layers(self.context, self.lines, self.optional(lambda: self.selection.inputs))

    def _is_by_hand(self) -> bool:
        return any(line.keyword.key == "weights" for layer in self.lines for line in layer.block)

    def _data(self) -> Data:
        derived = need(self.context.columns).derived
        return replace(self.data, derived=tuple(derived.values()))

    @Step
    def split(self) -> Split:
        context, stop = self.context, self.optional(lambda: self.stop)
        block = Block(context, "split", context.spec.block("split"))
        needs = Needs(
            rows=self.optional(lambda: self.rows) or 1000,
            validation=self.searches or bool(stop and stopping.reads_validation(context, stop)),
            folds=bool(stop and stopping.fold_rule(context, stop.condition)),
        )
        split = read_split(context, block, self.optional(self._data) or Data(), needs)
        need(self.maybe("rows"))  # the defaults rest on it
        return split

    @Step
    def used(self) -> Selection:
        settings = self.optional(lambda: self.settings) or Train(None)
        split = self.optional(lambda: self.split) or Split()
        return data_checks.without_bookkeeping(self.context, self.selection, split, settings)

    @Step
    def dataset(self) -> Dataset:
        """The targets alone are enough to check the output."""
        used = self.optional(lambda: self.used) or Selection(self.goals, [], set(), [])
        return gather(self.context, used, self.optional(lambda: self.split) or Split())

    @Step
    def inputs_are_fair(self) -> None:
        data_checks.check_unasked_inputs(
            self.context, self.data, self.dataset, self.used, self.codings
        )

    @Step
    def inputs(self) -> tuple[Input, ...]:
        return encode_inputs(self.context, self.used, self.codings, self._is_by_hand())

    @Step
    def targets(self) -> list[Target]:
        losses = self.optional(lambda: self.losses) or ()
        stated = self.own_codings, self.output, losses, self._is_by_hand(), self._optimiser()
        return TargetMaker(self.context, self.dataset, *stated).make(self.goals, self.kinds)

    @Step
    def values_are_sound(self) -> None:
        kinds = {goal.name: kind for goal, kind in zip(self.goals, self.kinds, strict=True)}
        data_checks.check_values(self.context, self.data, self.dataset, self.inputs, kinds)

    def _guards(self) -> list[Guard]:
        stop = self.optional(lambda: self.stop)
        return [*filter(None, [stop]), *(self.optional(lambda: self.expectations) or ())]

    @Step
    def parts_exist(self) -> None:
        restarts = self.optional(lambda: self.settings.restarts) or 2
        for guard in self._guards():
            stopping.check_parts(self.context, guard, self.split, restarts)
        if self.searches and self.split.validation is None:
            message = "a search ranks its candidates on validation rows, and there are none"
            span = self.context.place("search", "split", "stop")
            self.context.error("missing-part", message, span, "add `split { validation 20% }`")

    @Step
    def scores_exist(self) -> None:
        kinds = {goal.name: kind for goal, kind in zip(self.goals, self.kinds, strict=True)}
        for guard in self._guards():
            stopping.check_kinds(self.context, guard, kinds)

    @Step
    def train(self) -> Train:
        context, block = self.context, self.block
        by_folds = bool(self.stop and stopping.fold_rule(context, self.stop.condition))
        settings = training.fit_to_split(block, self.settings, self.split, by_folds)
        settings = training.fit_to_targets(context, block, settings, self.targets)
        return training.fit_to_layers(context, block, settings, self.layers)

    def _stop_and_limit(self) -> tuple[Condition, int | None]:
        context, optimiser = self.context, self._optimiser()
        limit = stopping.default_limit(self.rows, optimiser.takes_whole_steps)
        validates = self.split.validation is not None
        stop = (
            self.stop.condition if self.stop else stopping.default_stop(context, validates, limit)
        )
        return stop, None if stopping.is_bounded(context, stop) else context.default(
            "epoch_limit", limit
        )

    @Step
    def plan(self) -> Plan:
        stop, limit = self._stop_and_limit()
        if self.recipe:
            self.context.default("stop", None)
        layers = tuple(each.layer for each in self.layers)
        expect = tuple(guard.condition for guard in self.expectations)
        defaults = tuple(self.context.defaults)
        parts = self._data(), self.inputs, tuple(self.targets), self.split, layers, self.train
        return Plan(*parts, stop, limit, expect, defaults)
