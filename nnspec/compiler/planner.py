"""From a spec without choices to its plan, one part after another."""

from dataclasses import replace

import numpy as np

from nnspec.compiler import (
    column_checks,
    conditions,
    data,
    decisions,
    inputs,
    layers,
    targets,
    time,
    train,
)
from nnspec.compiler.columns import name_of, read_columns
from nnspec.compiler.conditions import StatedCondition
from nnspec.compiler.context import Context, need
from nnspec.compiler.encode import encode_inputs, read_encode
from nnspec.compiler.settings import Settings, plugin_calls
from nnspec.dataset import Dataset
from nnspec.lowering import epoch_bound
from nnspec.plan import Data, Kind, Plan, PlannedInput, Split, Target, Train
from nnspec.table import Table


class ColumnDraft:
    """The data, and what its columns are for. That is all that the recipe adapts to."""

    def __init__(self, context: Context, given: Table | None) -> None:
        """`given` is the caller's table."""
        self.context, step = context, context.attempt
        self.data: Data | None = step(self._read_data, given)
        self.predicted = step(inputs.read_targets, context)
        self.roles = step(inputs.read_roles, context, self.predicted)
        self.encode = step(read_encode, context, self.roles)
        self.kinds: dict[str, Kind] | None = step(self._find_kinds)
        self.rows: int | None = step(self._count_rows)

    def _read_data(self, given: Table | None) -> Data:
        origin, table = data.read_data(self.context, given)
        self.context.columns = read_columns(self.context, origin, table)
        return self.context.columns.data

    def _find_kinds(self) -> dict[str, Kind]:
        return targets.find_kinds(self.context, need(self.predicted), need(self.encode))

    def _count_rows(self) -> int:
        """How many rows of the spec's `data` have their targets."""
        columns = need(self.context.columns)
        own = [columns[name] for target in need(self.predicted) for name in target.columns]
        lacking = np.any([column.missing for column in own], axis=0)
        return max(1, int(np.sum(~lacking)) - columns.lineage.history)


class Draft(ColumnDraft):
    """The parts of a plan. A part is None if it holds an error, or needs one that does."""

    def __init__(self, context: Context, given: Table | None, searches: bool) -> None:
        """Reads the spec. One that `searches` is one of many."""
        super().__init__(context, given)
        self.searches, step = searches, context.attempt

        # The other statements, as far as each can be read without the rows.
        names = [target.name for target in self.predicted] if self.predicted else None
        self.has_stop = context.spec.first("stop") is not None
        self.stop = step(conditions.read_stop, context, names) if self.has_stop else None
        self.by_folds = bool(self.stop and conditions.fold_rule(context, self.stop.condition))
        self.expectations = step(conditions.read_expectations, context, names)
        self.train_block = block = Settings(context, "train", context.spec.block("train"))
        losses = block["loss"].values if "loss" in block else ()
        self.losses = step(plugin_calls, context, "loss", losses)
        trains = self.stop is None or epoch_bound(self.stop.condition) != 0
        self.stated_train = step(train.read_train, context, block, trains)
        call = self.stated_train.optimiser if self.stated_train else None
        self.optimiser = train.optimiser_of(context, call)
        self.lines = step(layers.network_lines, context, self.optimiser.traits.ignores_slope)
        self.output = step(lambda: layers.read_output(context, need(self.lines)[-1]))
        self.stated_split: Split | None = step(self._read_split)

        # The rows, and what their values settle.
        self.roles = step(self._without_bookkeeping)
        self.dataset: Dataset | None = step(self._gather)
        self.split: Split | None = step(self._settle_split)
        step(self._check_unasked_inputs)
        step(self._check_codes)
        self.inputs: tuple[PlannedInput, ...] | None = step(self._settle_inputs)
        self.layers: list[layers.StatedLayer] | None = step(self._read_layers)
        self.targets: list[Target] | None = step(self._settle_targets)

        # The parts against one another.
        step(self._check_parts)
        step(self._check_scores)
        step(self._check_lets)
        self.forecast: int | None = step(self._read_forecast)
        self.train: Train | None = step(self._settle_train)
        self.plan: Plan | None = step(self._assemble)

    def outline(self) -> Plan:
        """As much of a plan as the targets alone give, which is enough to check the output."""
        return Plan(
            data=need(self.data),
            inputs=self.inputs or (),
            targets=tuple(need(self.targets)),
            split=self.split or Split(),
            layers=(),
            train=Train(None),
            stop=conditions.at_epoch(0),
        )

    def _with_derived(self) -> Data:
        """The data, with the made columns that the spec uses so far."""
        need(self.data)
        columns, roles = need(self.context.columns), self.roles
        used = [*roles.inputs, *roles.target_columns] if roles else [*columns.derived]
        found = columns.data_for([*used, *columns.extra, *self.context.others])
        targets = [name for target in self.predicted or () for name in target.columns]
        return time.with_periods(self.context, columns.raw, found, targets)

    def _read_split(self) -> Split:
        context = self.context
        block = Settings(context, "split", context.spec.block("split"))
        validates = self.searches or (self.stop and conditions.reads_validation(context, self.stop))
        columns, roles = context.columns, self.roles
        date = time.dating_input(columns, roles.inputs) if columns and roles else None
        date = None if context.begun else date
        needs = data.SplitNeeds(self.rows or 0, bool(validates), self.by_folds, date is not None)
        split = data.read_split(
            context, block, self._with_derived() if self.data else Data(), needs
        )
        if date is not None and split.by == "sequential" and not block.states("by"):
            time.order_by(context, need(columns), date)
        need(self.rows)  # its settings are checked without them, but its defaults are unknown
        return split

    def _without_bookkeeping(self) -> inputs.ColumnRoles:
        split, settings = self.stated_split or Split(), self.stated_train or Train(None)
        return inputs.without_bookkeeping(self.context, need(self.roles), split, settings)

    def _gather(self) -> Dataset:
        """Loads the rows. Where the inputs are wrong, the targets alone can check the output."""
        roles = need(self.roles) if self._with_derived().derived else self.roles
        roles = roles or inputs.ColumnRoles(need(self.predicted), [], set(), [])
        split = self.stated_split or Split()
        dataset = data.gather(self.context, self._with_derived(), roles, split)
        time.note_periods(self.context, self._with_derived(), dataset)
        return dataset

    def _settle_split(self) -> Split:
        """The split, once the rows have shown whether they repeat."""
        split = need(self.stated_split)
        if need(self.data).rows is None and (data.deals_rows(split) or self.by_folds):
            columns = need(self.roles).inputs
            return data.with_repeats(self.context, split, need(self.dataset), columns)
        return split

    def _check_unasked_inputs(self) -> None:
        dataset, roles, encode = need(self.dataset), need(self.roles), need(self.encode)
        split = self.stated_split or Split()
        column_checks.check_unasked_inputs(
            self.context, self._with_derived(), dataset, roles, encode, split
        )
        inputs.note_copies(self.context, roles)

    def _check_codes(self) -> None:
        if need(self.data).rows is None:
            data, dataset, encode = self._with_derived(), need(self.dataset), need(self.encode)
            column_checks.check_codes(
                self.context, data, dataset, self.roles, self.kinds or {}, encode
            )

    def _is_by_hand(self) -> bool:
        """Whether the spec sets any weights."""
        return any(
            line.keyword.key == "weights" for each in need(self.lines) for line in each.block
        )

    def _settle_inputs(self) -> tuple[PlannedInput, ...]:
        context, encode, kinds = self.context, need(self.encode), self.kinds or {}
        encoded = encode_inputs(context, need(self.roles), encode, self._is_by_hand())
        column_checks.check_values(
            context, need(self.data), need(self.dataset), encoded, kinds, encode
        )
        return encoded

    def _read_layers(self) -> list[layers.StatedLayer]:
        """Reads the layers, whose `from categories` takes in the numbers that are encoded so."""
        context, kinds = self.context, None
        if self.inputs:
            kinds = {name: each.kind for each in self.inputs for name in each.columns}
        elif self.roles:
            kinds = {name: need(context.columns)[name].kind for name in self.roles.inputs}
        return layers.read_layers(context, need(self.lines), kinds)

    def _settle_targets(self) -> list[Target]:
        settled = targets.TargetSettler(
            context=self.context,
            dataset=need(self.dataset),
            encode=need(self.encode),
            output=need(self.output),
            losses=self.losses or (),
            by_hand=self._is_by_hand(),
            optimiser=self.optimiser.traits,
        ).settle(need(self.predicted), need(self.kinds))
        return decisions.with_decisions(
            self.context, need(self.dataset), settled, self.stated_split
        )

    def _conditions(self) -> list[StatedCondition]:
        return [*filter(None, [self.stop]), *(self.expectations or ())]

    def _check_parts(self) -> None:
        split = need(self.stated_split)
        restarts = self.stated_train.restarts if self.stated_train else 2
        for stated in self._conditions():
            conditions.check_parts(self.context, stated, split, restarts)
        if self.searches and split.validation is None:
            message = "a search ranks its candidates on validation rows, and there are none"
            span = self.context.place("search", "split", "stop")
            self.context.error("missing-part", message, span, "add `split { validation 20% }`")

    def _check_scores(self) -> None:
        for stated in self._conditions():
            conditions.check_kinds(self.context, stated, need(self.kinds))
            conditions.check_series(self.context, stated, self._with_derived())

    def _check_lets(self) -> None:
        need(self.roles)
        used = {each.name for each in self._with_derived().derived}
        for statement in self.context.spec.all("let"):
            if used.isdisjoint(need(self.context.columns).let_named(name_of(statement))):
                advice = "name it in `inputs`, or remove it"
                self.context.idle(statement, f"let {statement.values[0]}", "here", advice)

    def _read_forecast(self) -> int | None:
        roles, split, encode = need(self.roles), need(self.stated_split), need(self.encode)
        data = self._with_derived()
        return time.read_forecast(self.context, data, roles, split, encode.by_character)

    def _settle_train(self) -> Train:
        context, block, settings = self.context, self.train_block, need(self.stated_train)
        if self.has_stop:
            need(self.stop)  # the default of `restore` depends on it
        settings = train.fit_to_split(block, settings, need(self.stated_split), self.by_folds)
        settings = train.fit_to_targets(context, block, settings, need(self.targets))
        decisions.check_training(context, block, settings)
        return train.fit_to_layers(context, block, settings, need(self.layers))

    def _assemble(self) -> Plan:
        split = need(self.split)
        rotates = split.validation and split.validation.rotating and split.by == "sequential"
        if rotates and self._with_derived().time and not self.context.begun:
            # With a time, the first turn has the latest rows.
            split = replace(split, validation=replace(need(split.validation), lone_turn=0))
        limit = conditions.default_limit(need(self.rows), self.optimiser.takes_whole_steps)
        stop, epoch_limit = conditions.with_defaults(self.context, self.stop, split, limit)
        return Plan(
            data=self._with_derived(),
            inputs=need(self.inputs),
            targets=tuple(need(self.targets)),
            split=split,
            layers=tuple(each.layer for each in need(self.layers)),
            train=need(self.train),
            stop=stop,
            epoch_limit=epoch_limit,
            expect=tuple(each.condition for each in need(self.expectations)),
            defaults=tuple(self.context.defaults),
            forecast=self.forecast,
        )
