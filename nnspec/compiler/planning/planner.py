"""From one candidate's settings and the problem to its plan, one part after another."""

from nnspec.compiler.common.settings import NoValue
from nnspec.compiler.context import BlockValues, Context, need, need_value
from nnspec.compiler.planning import column_checks, conditions, decisions, layers, targets, train
from nnspec.compiler.planning.encode import assign_encoders, encode_inputs
from nnspec.compiler.planning.layers import StatedLayer
from nnspec.compiler.problem import time
from nnspec.compiler.problem.posing import Problem
from nnspec.compiler.problem.roles import ColumnRoles, note_copies
from nnspec.compiler.settings.conditions import StatedCondition, find_fold_rule
from nnspec.lowering import epoch_bound
from nnspec.plan import Plan, PlannedInput, Target, Train
from nnspec.wording import listing


class Draft:
    """The parts of a plan. A part is None if it holds an error, or needs one that does."""

    def __init__(self, context: Context, problem: Problem, is_ranked: bool) -> None:
        """Settles every part. A candidate that `is_ranked` needs validation rows."""
        self.context, self.problem, step = context, problem, context.attempt
        self.encode = step(assign_encoders, context, problem.roles)
        self.kinds = step(lambda: targets.find_kinds(context, need(self.encode)))
        self.stop: StatedCondition | None = context.settings.get("stop")
        self.train = BlockValues(context, context.settings, "train")
        trains = self.stop is None or epoch_bound(self.stop.condition) != 0
        self.optimiser = step(train.settle_train, self.train, trains)
        self.traits = (self.optimiser or train.inspect_optimiser(context, None)).traits
        self.lines = step(layers.list_layers, context, self.traits.ignores_slope)
        self.is_by_hand = any("layer.weights" in line.block for line in self.lines or ())

        self.split, self.roles = problem.split, step(self._settle_roles)
        step(self._check_unasked_inputs)
        step(self._check_codes)
        self.inputs = step(self._settle_inputs)
        self.layers = step(self._settle_layers)
        self.targets = step(self._settle_targets)

        self.forecast = step(self._check_forecast)
        self.is_trainable = step(self._fit_train)
        step(self._check_parts, is_ranked)
        step(self._check_scores)

    def assemble(self) -> Plan:
        """Makes the plan of the parts as they stand. It skips if one of them is missing."""
        context, split, optimiser = self.context, need(self.split), need(self.optimiser)
        need(self.is_trainable)
        rows = need(context.columns).count_rows()
        limit = conditions.choose_epoch_limit(rows, optimiser.takes_whole_steps)
        stop, epoch_limit = conditions.complete_stop(context, self.stop, split, limit)
        return Plan(
            data=need(self.problem.data),
            inputs=need(self.inputs),
            targets=tuple(need(self.targets)),
            split=split,
            layers=tuple(stated.layer for stated in need(self.layers)),
            train=Train(**self.train.values),
            stop=stop,
            epoch_limit=epoch_limit,
            expect=tuple(need_value(x).condition for x in context.settings.all("expect")),
            defaults=tuple(sorted(context.defaults)),
            forecast=self.forecast,
        )

    def _settle_roles(self) -> ColumnRoles:
        shared = need(self.problem.roles)
        roles = shared.without_weights(self.context.settings.get("train.balance"))
        if roles is not shared:
            weights = listing([name for name in shared.inputs if name not in roles.inputs])
            message = f"{weights} weights the rows, so it is not an input unless `inputs` names it"
            self.context.note("weight-column", message, self.context.place("train"))
        return roles

    def _check_unasked_inputs(self) -> None:
        roles = need(self.roles)
        column_checks.check_unasked_inputs(self.context, self.problem, roles, need(self.encode))
        note_copies(self.context, roles)

    def _check_codes(self) -> None:
        if need(self.problem.data).rows is None:
            kinds, encode = self.kinds or {}, need(self.encode)
            column_checks.check_codes(self.context, self.problem, self.roles, kinds, encode)

    def _settle_inputs(self) -> tuple[PlannedInput, ...]:
        context, encode = self.context, need(self.encode)
        inputs = encode_inputs(context, need(self.roles), encode, self.is_by_hand)
        column_checks.check_values(context, self.problem, inputs, self.kinds or {}, encode)
        return inputs

    def _settle_layers(self) -> list[StatedLayer]:
        """Settles the layers, whose `from categories` takes in the numbers that are encoded so."""
        context, kinds = self.context, None
        if self.inputs:
            kinds = {name: source.kind for source in self.inputs for name in source.columns}
        elif self.roles:
            kinds = {name: need(context.columns)[name].kind for name in self.roles.inputs}
        return layers.settle_layers(context, need(self.lines), kinds)

    def _settle_targets(self) -> list[Target]:
        context, dataset = self.context, need(self.problem.dataset)
        output = need_value(need(self.lines)[-1])
        settler = targets.TargetSettler(
            context, dataset, need(self.encode), output, self.is_by_hand, self.traits
        )
        settled = settler.settle(need(self.kinds))
        return decisions.add_decisions(context, dataset, settled, self.split)

    def _check_forecast(self) -> int | None:
        data, roles, encode = need(self.problem.data), need(self.roles), need(self.encode)
        return time.check_forecast(self.context, data, roles, need(self.split), encode.by_character)

    def _fit_train(self) -> bool:
        """Fits the `train` block to the split, the targets and the layers."""
        optimiser, stop = need(self.optimiser), self.context.value("stop")
        by_folds = bool(stop and find_fold_rule(self.context, stop.condition))
        train.fit_to_split(self.train, need(self.split), by_folds)
        train.fit_to_targets(self.train, need(self.targets))
        decisions.check_training(self.train)
        train.fit_to_layers(self.train, optimiser, need(self.layers))
        return True

    def _list_conditions(self) -> list[StatedCondition]:
        settings = (*self.context.settings.all("stop"), *self.context.settings.all("expect"))
        return [setting.value for setting in settings if setting.value is not NoValue.WRONG]

    def _check_parts(self, is_ranked: bool) -> None:
        split, restarts = need(self.split), self.train["restarts"] if self.optimiser else 2
        for stated in self._list_conditions():
            conditions.check_scored_rows(self.context, stated, split, restarts)
        if is_ranked and split.validation is None:
            message = "a search ranks its candidates on validation rows, and there are none"
            span = self.context.place("search", "split", "stop")
            self.context.error("missing-part", message, span, "add `split { validation 20% }`")

    def _check_scores(self) -> None:
        for stated in self._list_conditions():
            conditions.check_score_kinds(self.context, stated, need(self.kinds))
            conditions.check_mase_series(self.context, stated, need(self.problem.data))
