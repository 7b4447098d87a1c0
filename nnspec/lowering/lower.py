"""Turns a plan and its fitted encoding into the task that an engine trains."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from nnspec.arrays import FLOAT_TYPES, Floats
from nnspec.diagnostics import error
from nnspec.encoding import Encoding
from nnspec.engines.stopping import StopFormula
from nnspec.engines.task import Task, TracedLoss, TracedStopRule
from nnspec.engines.update_rule import Update
from nnspec.formula import Formula, Untraced
from nnspec.formula.trace import with_settings
from nnspec.lowering.earlier import InheritedNetwork
from nnspec.lowering.monotone import SignFinder
from nnspec.lowering.weights import make_start, parameter_penalties, weight_paces
from nnspec.lowering.wiring import wire_layers
from nnspec.network.layers import Head, Network
from nnspec.plan import Call, Comparison, Condition, Junction, Plan, Rule, leaves
from nnspec.protocols import (
    BalanceTraits,
    BatchOptimiser,
    LossTraits,
    OptimiserTraits,
    Order,
    RuleTraits,
    keep_rows,
    shuffle_rows,
)
from nnspec.registry import Registry
from nnspec.tracing import formulas as tracing
from nnspec.tracing.optimisers import ScopedUpdate, scoped_update

LossInput = Literal["output", "net", "log_probability"]


def lower(
    plan: Plan, encoding: Encoding, registry: Registry, inherited: InheritedNetwork | None = None
) -> Task:
    """Traces the plan's plugins, and gathers all that an engine needs to train it."""
    train = plan.train
    layers = wire_layers(plan, encoding, registry)
    network = inherited.network if inherited else None
    network = network or Network(encoding.input_size, tuple(layers), plan.input_shape)
    pace = weight_paces(plan, network, registry)
    bound = epoch_bound(plan.stop)
    bound = plan.epoch_limit if bound is None else bound
    validation = plan.split.validation
    balance = registry.create("balance", train.balance) if train.balance else None
    fresh = inherited.list_fresh_layers(network) if inherited else network.sizes
    starts = inherited.weights(plan, network) if inherited else None
    task = Task(
        network=network,
        dtype=FLOAT_TYPES[train.precision],
        criteria=_trace_target_losses(plan, encoding, network, registry),
        averaged=registry.create("loss", plan.targets[0].loss).reduction != "sum",
        weight_column=BalanceTraits.of(balance).weight_column,
        starts=tuple(make_start(x, registry) if x.name in fresh else None for x in plan.layers),
        dropout={layer.name: layer.dropout for layer in plan.layers if layer.dropout},
        by_batch=frozenset(
            layer.name
            for layer, planned in zip(network.layers, plan.layers, strict=True)
            if layer.moments and train.optimiser and not planned.frozen_weights
        ),
        pace=pace,
        penalties=parameter_penalties(plan, network),
        clip=train.clip,
        average=train.average,
        optimiser=_trace_optimiser(plan, network, pace, registry) if train.optimiser else None,
        schedule=_trace_schedule(train.schedule, bound, registry) if train.schedule else None,
        batch=train.batch,
        order=_make_order(train.order, train.batch, registry),
        stop=plan.stop,
        rules=tuple(_trace_rules(plan.stop, registry)),
        epoch_limit=plan.epoch_limit,
        epoch_bound=bound,
        validates=validation is not None,
        restores_best=train.restore == "best",
        alike_restarts=1 if validation and validation.rotating else train.restarts,
        inherited=starts,
        signs=SignFinder(plan, encoding, network, starts).find_signs() if plan.monotone else None,
    )
    StopFormula(task, validates=True, watch=False)  # refuses a rule that reads an unknown score
    return task


def epoch_bound(condition: Condition) -> int | None:
    """Returns the first epoch at which the condition is sure to hold, or None if none is."""
    if isinstance(condition, Junction):
        bounds = [epoch_bound(part) for part in condition.conditions]
        known = [bound for bound in bounds if bound is not None]
        if condition.operator == "or":
            return min(known, default=None)
        return max(known) if len(known) == len(bounds) else None
    match condition:
        case Comparison("epoch", ">=", value):
            return max(0, math.ceil(value))
        case Comparison("epoch", ">", value):
            return max(0, math.floor(value) + 1)
        case Comparison("epoch", "==", value) if value >= 0 and value == int(value):
            return int(value)
    return None


def _trace_target_losses(
    plan: Plan, encoding: Encoding, network: Network, registry: Registry
) -> tuple[TracedLoss, ...]:
    pairs = list(zip(plan.targets, network.output.heads, strict=True))
    traced: dict[tuple[Call, Call, int], TracedLoss] = {}
    criteria = []
    for (target, head), fitted in zip(pairs, encoding.targets, strict=True):
        key = target.loss, target.function, head.size
        if key not in traced:
            loss = registry.create("loss", target.loss)
            units = sum(other.size for owner, other in pairs if owner.loss == target.loss)
            share = 1 / units if loss.reduction == "mean" else 1.0
            formulas = _trace_loss(loss, head)
            traced[key] = TracedLoss(fitted, *formulas, share, LossTraits.of(loss).judges)
        criteria.append(replace(traced[key], target=fitted))
    return tuple(criteria)


def _trace_loss(loss: Any, head: Head) -> tuple[Formula, Formula, LossInput]:
    """Returns the formula to train on, the formula to score by, and what they read."""
    reads: LossInput = "output"
    read_as = "output"
    traits = LossTraits.of(loss)
    if traits.logarithmic:
        if head.function is None:
            reads = "log_probability"
        elif tracing.is_logistic(head.function):
            reads = read_as = "net"
        else:
            read_as = "probability"
    trained = tracing.trace_loss(loss, head.size, read_as)
    scored = traits.scored() if traits.scored else loss
    scoring = trained if scored == loss else tracing.trace_loss(scored, head.size, read_as)
    return trained, scoring, reads


def _trace_optimiser(
    plan: Plan, network: Network, pace: Floats, registry: Registry
) -> Update | ScopedUpdate | BatchOptimiser:
    assert plan.train.optimiser
    optimiser = registry.create("optimiser", plan.train.optimiser)
    if isinstance(optimiser, BatchOptimiser):
        return optimiser
    if tracing.takes_arrays(optimiser):
        places = {value.name: np.atleast_1d(value.places) for value in network.values}
        return scoped_update(optimiser, places, pace)
    traits = OptimiserTraits.of(optimiser)
    rate: Any = traits.rate
    uneven = bool(((pace != 0) & (pace != 1)).any())
    paced = uneven or plan.train.schedule is not None
    formula, start = tracing.trace_optimiser(optimiser, paced), tracing.start_state(optimiser)
    if uneven:
        start = tracing.start_state(with_settings(optimiser, {"rate": rate * pace.astype(float)}))
    if sampling := tracing.curvature_sampling(optimiser):
        start[tracing.CURVATURE] = np.zeros(len(pace))
    return Update(formula, start, rate, paced, uneven, traits.ignores_slope, sampling)


def _trace_schedule(call: Call, bound: int | None, registry: Registry) -> Formula | Untraced:
    formula = tracing.trace_schedule(registry.create("schedule", call))
    if bound is None and isinstance(formula, Formula) and "progress" in formula.variables:
        message = f"the schedule `{call.name}` needs to know how many epochs there will be"
        raise error("unbounded-schedule", message, help="add `or epoch >= 1000` to `stop`")
    return formula


def _make_order(
    call: Call, batch: int | None, registry: Registry
) -> Literal["shuffled", "fixed"] | Order:
    order: Order = registry.create("order", call)
    if order.arrange is shuffle_rows:
        return "shuffled" if batch else "fixed"  # the full batch is the same in any order
    return "fixed" if order.arrange is keep_rows else order


def _trace_rules(stop: Condition, registry: Registry) -> Iterator[tuple[Rule, TracedStopRule]]:
    for leaf in leaves(stop):
        if isinstance(leaf, Rule):
            rule = registry.create("stopping_rule", leaf.call)
            formula, start = tracing.trace_rule(rule), tracing.start_state(rule)
            yield leaf, TracedStopRule(formula, start, RuleTraits.of(rule).from_start)
