"""From a spec without choices to its plan, step by step."""

from dataclasses import replace

import numpy as np

from nnspec.compiler import data_checks, stopping
from nnspec.compiler import train as training
from nnspec.compiler.block import Block
from nnspec.compiler.columns import Columns
from nnspec.compiler.conditions import Guard, read_guard
from nnspec.compiler.context import Context, need
from nnspec.compiler.data import gather, read_data
from nnspec.compiler.encoders import Codings, encode_inputs, read_codings
from nnspec.compiler.facts import find_facts
from nnspec.compiler.layers import Declared, OutputLine, network_lines, read_layers, read_output
from nnspec.compiler.optimiser import Optimiser, optimiser_of
from nnspec.compiler.recipe import Facts, recipe
from nnspec.compiler.selection import Goal, Selection, read_goals, read_inputs
from nnspec.compiler.split import Needs, deals_rows, read_split, with_repeats
from nnspec.compiler.statements import wants_recipe, with_recipe
from nnspec.compiler.steps import Step, Steps
from nnspec.compiler.targets import Stated, TargetMaker, kind_of, read_losses
from nnspec.dataset import Dataset, history
from nnspec.language.tree import Statement
from nnspec.lowering import epoch_bound
from nnspec.plan import Data, Input, Kind, Plan, Split, Target, Train
from nnspec.table import Table


class Planner(Steps):
    def __init__(self, context: Context, given: Table | None, searches: bool) -> None:
        """`given` is the caller's table; `searches` is whether this is one candidate of many."""
        super().__init__(context)
        self.given, self.searches = given, searches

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
        return read_codings(self.context, self.optional(lambda: self.selection))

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
            facts = self.optional(self._facts) or Facts()
            context.spec = with_recipe(context.spec, context.default("recipe", recipe(facts)))
        return "recipe" in context.defaults

    def _facts(self) -> Facts:
        classed = [g for g, kind in zip(self.goals, self.kinds, strict=True) if kind == "category"]
        is_typed = self.data.rows is not None
        return find_facts(self.context, self.rows, self.selection.inputs, classed, is_typed)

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
        with self.context.forgiving():
            return Block(self.context, "train", self.context.spec.block("train"))

    @Step
    def losses(self) -> tuple[Stated, ...]:
        return read_losses(self.context, self.block)

    @Step
    def settings(self) -> Train:
        stop = self.optional(lambda: self.stop)
        trains = stop is None or epoch_bound(stop.condition) != 0
        return training.read_train(self.context, self.block, trains)

    def _optimiser(self) -> Optimiser:
        call = self.optional(lambda: self.settings.optimiser)
        return optimiser_of(self.context, call)

    @Step
    def lines(self) -> list[Statement]:
        return network_lines(self.context, single_layer=self._optimiser().ignores_slope)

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
        rows = self.optional(lambda: self.rows)
        needs = Needs(
            rows=rows or 0,
            validation=self.searches or bool(stop and stopping.reads_validation(context, stop)),
            folds=self._stops_by_folds(),
        )
        split = read_split(context, block, self.optional(self._data) or Data(), needs)
        need(rows)  # its settings are checked without them, but its defaults are unknown
        return split

    @Step
    def used(self) -> Selection:
        settings = self.optional(lambda: self.settings) or Train(None)
        split = self.optional(lambda: self.split) or Split()
        return data_checks.without_bookkeeping(self.context, self.selection, split, settings)

    @Step
    def dataset(self) -> Dataset:
        """Where the inputs are wrong, the targets alone are enough to check the output."""
        used = self.used if self._data().derived else self.optional(lambda: self.used)
        used = used or Selection(self.goals, [], set(), [])
        return gather(self.context, used, self.optional(lambda: self.split) or Split())

    @Step
    def dealing(self) -> Split:
        """The split, once the rows have shown whether they repeat."""
        if self.data.rows is None and (deals_rows(self.split) or self._stops_by_folds()):
            return with_repeats(self.context, self.split, self.dataset, self.used.inputs)
        return self.split

    def _stops_by_folds(self) -> bool:
        stop = self.optional(lambda: self.stop)
        return bool(stop and stopping.fold_rule(self.context, stop.condition))

    @Step
    def inputs_are_fair(self) -> None:
        split = self.optional(lambda: self.split) or Split()
        data_checks.check_unasked_inputs(
            self.context, self.data, self.dataset, self.used, self.codings, split
        )

    @Step
    def targets_are_measured(self) -> None:
        if self.data.rows is None:
            kinds = self._target_kinds()
            data_checks.check_targets(self.context, self.dataset, kinds, self.own_codings)

    @Step
    def inputs(self) -> tuple[Input, ...]:
        inputs = encode_inputs(self.context, self.used, self.codings, self._is_by_hand())
        data_checks.check_values(
            self.context, self.data, self.dataset, inputs, self._target_kinds(), self.codings
        )
        return inputs

    def _target_kinds(self) -> dict[str, Kind]:
        pairs = self.optional(lambda: zip(self.goals, self.kinds, strict=True))
        return {goal.name: kind for goal, kind in pairs or ()}

    @Step
    def targets(self) -> list[Target]:
        losses = self.optional(lambda: self.losses) or ()
        stated = self.own_codings, self.output, losses, self._is_by_hand(), self._optimiser()
        return TargetMaker(self.context, self.dataset, *stated).make(self.goals, self.kinds)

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
        if kinds := self._target_kinds():
            for guard in self._guards():
                stopping.check_kinds(self.context, guard, kinds)

    @Step
    def train(self) -> Train:
        context, block = self.context, self.block
        by_folds = bool(self.stop) and self._stops_by_folds()
        settings = training.fit_to_split(block, self.settings, self.split, by_folds)
        settings = training.fit_to_targets(context, block, settings, self.targets)
        return training.fit_to_layers(context, block, settings, self.layers)

    @Step
    def plan(self) -> Plan:
        limit = stopping.default_limit(self.rows, self._optimiser().takes_whole_steps)
        stop, bound = stopping.with_defaults(self.context, self.stop, self.split, limit)
        layers = tuple(each.layer for each in self.layers)
        expect = tuple(guard.condition for guard in self.expectations)
        defaults = tuple(self.context.defaults)
        parts = self._data(), self.inputs, tuple(self.targets), self.dealing, layers, self.train
        return Plan(*parts, stop, bound, expect, defaults)
