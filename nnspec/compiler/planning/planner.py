"""From one candidate's settings and the problem to its plan, one part after another."""

from nnspec.compiler.common.settings import OWN_IGNORE
from nnspec.compiler.context import BlockValues, Context, need, require_value
from nnspec.compiler.planning import column_checks, conditions, decisions, layers, targets, train
from nnspec.compiler.planning.encode import assign_encoders, plan_inputs
from nnspec.compiler.planning.layers import StatedLayer
from nnspec.compiler.planning.monotone import plan_monotone
from nnspec.compiler.planning.shapes import plan_input_shape
from nnspec.compiler.problem import time
from nnspec.compiler.problem.posing import Problem
from nnspec.compiler.problem.roles import ColumnRoles, without_own_ignored
from nnspec.dataset import keep_needed_columns
from nnspec.graph.windows import Shape
from nnspec.plan import Data, Plan, PlannedInput, Target, Train
from nnspec.wording import listing


class Draft:
    """The parts of a plan. A part is None if it holds an error, or needs one that does."""

    def __init__(self, context: Context, problem: Problem) -> None:
        self.context, self.problem, step = context, problem, context.attempt
        self.encode = step(assign_encoders, context, problem.roles)
        self.kinds = step(lambda: targets.find_target_kinds(context, need(self.encode)))
        self.train = BlockValues(context, context.settings, "train")
        self.optimiser = step(train.complete_train_block, self.train)
        self.traits = (self.optimiser or train.ChosenOptimiser(context, None)).traits
        self.lines = step(layers.list_layers, context, self.traits.ignores_slope)
        self.is_by_hand = any("layer.weights" in line.block for line in self.lines or ())

        self.split, self.roles = problem.split, step(self._plan_column_roles)
        if encode := self.encode:
            roles, kinds = self.roles, self.kinds or {}
            step(lambda: column_checks.check_implicit_inputs(context, problem, need(roles), encode))
            step(column_checks.check_missing_value_codes, context, problem, roles, kinds, encode)
        self.inputs = step(self._plan_inputs)
        self.input_shape = step(self._plan_input_shape)
        self.layers = step(self._plan_layers)
        self.targets = step(self._plan_targets)
        self.monotone = step(
            lambda: plan_monotone(context, need(self.roles).inputs, need(self.encode))
        )

        self.forecast = step(self._check_forecast)
        self.is_trainable = step(self._fit_train_block_to_plan)
        restarts = self.train["restarts"] if self.optimiser else 2
        step(lambda: conditions.check_scored_rows(context, need(self.split), restarts))
        step(conditions.check_score_kinds, context, self.kinds, problem.data)

    def assemble(self) -> Plan:
        """Returns the plan that the draft's parts make, or raises SkipCheck if one is missing."""
        context, split, optimiser = self.context, need(self.split), need(self.optimiser)
        need(self.is_trainable)
        stop, epoch_limit = conditions.complete_stop(context, split, optimiser.takes_whole_steps)
        return Plan(
            data=self._plan_data(),
            inputs=need(self.inputs),
            targets=tuple(need(self.targets)),
            split=split,
            layers=tuple(stated.layer for stated in need(self.layers)),
            train=Train(**self.train.values),
            stop=stop,
            epoch_limit=epoch_limit,
            expect=tuple(require_value(x).condition for x in context.settings.all("expect")),
            defaults=tuple(sorted(context.defaults)),
            forecast=self.forecast,
            input_shape=need(self.input_shape),
            monotone=need(self.monotone),
        )

    def _plan_column_roles(self) -> ColumnRoles:
        shared = need(self.problem.roles)
        roles = shared.without_weight_column(self.context.settings.get("train.balance"))
        if roles is not shared:
            weights = listing([name for name in shared.inputs if name not in roles.inputs])
            message = f"{weights} weights the rows, so it is not an input unless `inputs` names it"
            self.context.note("weight-column", message, self.context.place("train"))
        return without_own_ignored(self.context, roles)

    def _plan_data(self) -> Data:
        """Returns the data, without the made columns that only other candidates read."""
        data, roles, context = need(self.problem.data), need(self.roles), self.context
        if OWN_IGNORE not in context.settings:
            return data
        extra = *need(context.columns).extra, *context.terms.columns
        return keep_needed_columns(data, [*roles.inputs, *roles.target_columns, *extra])

    def _plan_inputs(self) -> tuple[PlannedInput, ...]:
        context, encode = self.context, need(self.encode)
        inputs = plan_inputs(context, need(self.roles), encode, self.is_by_hand)
        column_checks.check_values(context, self.problem, inputs, self.kinds or {}, encode)
        return inputs

    def _plan_input_shape(self) -> Shape:
        return plan_input_shape(self.context, need(self.problem.dataset), need(self.roles).inputs)

    def _plan_layers(self) -> list[StatedLayer]:
        """Returns the planned layers. `from categories` selects inputs by their encoded kind."""
        context, kinds = self.context, None
        if self.inputs:
            kinds = {name: source.kind for source in self.inputs for name in source.columns}
        elif self.roles:
            kinds = {name: need(context.columns)[name].kind for name in self.roles.inputs}
        return layers.plan_layers(context, need(self.lines), kinds)

    def _plan_targets(self) -> list[Target]:
        context, dataset = self.context, need(self.problem.dataset)
        output, encode, traits = require_value(need(self.lines)[-1]), need(self.encode), self.traits
        settler = targets.TargetPlanner(context, dataset, encode, output, self.is_by_hand, traits)
        settled = settler.plan_targets(need(self.kinds))
        return decisions.add_decisions_and_intervals(context, dataset, settled, self.split)

    def _check_forecast(self) -> int | None:
        data, roles, encode = need(self.problem.data), need(self.roles), need(self.encode)
        return time.check_forecast(self.context, data, roles, need(self.split), encode.by_character)

    def _fit_train_block_to_plan(self) -> bool:
        optimiser = need(self.optimiser)
        train.adapt_train_to_split(self.train, self.context.value("stop"), need(self.split))
        train.adapt_train_to_targets(self.train, need(self.targets))
        decisions.check_train_for_decide(self.train)
        train.adapt_train_to_layers(self.train, optimiser, need(self.layers))
        return True
