"""What an engine is asked to do: a plan with its sizes resolved and its plugins traced."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.diagnostics import Diagnostic
from nnspec.encoding import Output
from nnspec.engines.update_rule import Update
from nnspec.formula import Formula, Untraced, softplus
from nnspec.graph import Operation
from nnspec.graph.builder import elementwise, softmax
from nnspec.network.committee import ALONE, Committee
from nnspec.network.layers import Network
from nnspec.plan import Condition, Rule
from nnspec.protocols import BatchOptimiser, Initialiser, LayerPlugin, Order
from nnspec.tracing.optimisers import ScopedUpdate


@dataclass(frozen=True)
class TracedLoss:
    """One target's loss formula, and whether it reads outputs, net inputs or log probabilities."""

    target: Output
    loss: Formula  # from `x` and `target` to `error` and `slope`
    scored: Formula  # the same, for the score `loss`
    reads: Literal["output", "net", "log_probability"]  # what `x` is
    share: float  # multiplies the error
    judges: bool = False  # the baselines are fitted to this loss

    def argument(
        self, network: Network, head: int, net: Operation, committee: Committee = ALONE
    ) -> Operation:
        """Returns the loss's input: the committee's output, log probability or net input."""
        if self.reads == "output":
            return committee.mean("output", network.transfer(network.output, head, net))
        if self.reads == "log_probability":
            pieces = net.size // network.output.heads[head].size
            return committee.log_mean(softmax("output", net, pieces)[1])
        if len(committee.members) == 1:
            return net
        yes = committee.log_mean(elementwise("yes", lambda x: -softplus(-x), net))
        no = committee.log_mean(elementwise("no", lambda x: -softplus(x), net))
        return elementwise("net", np.subtract, yes, no)


@dataclass(frozen=True, eq=False)
class LayerInitialisers:
    """How a layer's parameters are first set: by its plugin, by initialisers, or as stated."""

    plugin: LayerPlugin | None
    init: Initialiser | None  # None leaves them all to the plugin
    bias_init: Initialiser | None
    weights: Floats | None
    biases: Floats | None
    mask: Floats | None


class Penalty(NamedTuple):
    """The weight decay and the L1 penalty of one parameter."""

    decay: float  # adds decay × weight to the gradient
    l1: float  # after each update, moves the weight up to l1 × its rate towards 0


@dataclass(frozen=True)
class TracedStopRule:
    """A stopping rule as a formula, with its starting state."""

    formula: Formula | Untraced
    start: Mapping[str, Any]
    from_start: bool


@dataclass(frozen=True, eq=False)
class Task:
    """All that an engine needs to train a plan's network, apart from the examples."""

    network: Network
    dtype: type[np.floating[Any]]
    criteria: tuple[TracedLoss, ...]
    averaged: bool  # whether the loss is a mean over rows, or a sum
    weight_column: str | None  # with it, the examples' sample weights count in every score
    starts: tuple[LayerInitialisers | None, ...]  # None for a layer that is wholly inherited
    dropout: Mapping[str, float]
    by_batch: frozenset[str]  # the layers that normalise by each batch's own moments
    pace: Floats  # each weight's multiple of the rate; 0 fixes the weight
    penalties: Mapping[str, Penalty]  # by the parameter's name
    clip: float | None
    average: float | None
    optimiser: Update | ScopedUpdate | BatchOptimiser | None
    schedule: Formula | Untraced | None
    batch: int | None
    order: Literal["shuffled", "fixed"] | Order
    stop: Condition
    rules: tuple[tuple[Rule, TracedStopRule], ...]
    epoch_limit: int | None
    epoch_bound: int | None
    validates: bool
    restores_best: bool
    alike_restarts: int  # how many restarts share the same rows
    inherited: Floats | None = None  # first weights, or NaN for `starts`; restarts take turns
    signs: Floats | None = None  # that each weight must keep, or 0 where it may have either

    @cached_property
    def free(self) -> Array:
        """For each weight, whether training may change it."""
        return np.not_equal(self.pace, 0)

    @cached_property
    def weight_decays(self) -> Floats:
        return self._for_each_weight([penalty.decay for penalty in self.penalties.values()])

    @cached_property
    def pulls(self) -> Floats:
        """For each weight, how far the L1 penalty moves it towards 0 at a rate of 1."""
        return self._for_each_weight([x.l1 for x in self.penalties.values()]) * self.pace

    def _for_each_weight(self, values: list[float]) -> Floats:
        sizes = [parameter.size for parameter in self.network.values.values()]
        return np.repeat(np.array(values, self.dtype), sizes)

    @property
    def update(self) -> Update | ScopedUpdate | None:
        """The optimiser, if it updates the weights after each batch."""
        return self.optimiser if isinstance(self.optimiser, Update | ScopedUpdate) else None

    @property
    def ignores_slope(self) -> bool:
        return self.update is not None and self.update.ignores_slope

    @cached_property
    def refusals(self) -> tuple[str, ...]:
        """The reasons why the task cannot be compiled to machine code; empty if it can be."""
        formulas = [head.function for layer in self.network.layers for head in layer.heads]
        update = self.optimiser.formula if isinstance(self.optimiser, Update) else None
        reasons = [x.reason for x in (*formulas, update, self.schedule) if isinstance(x, Untraced)]
        if isinstance(self.optimiser, ScopedUpdate) and self.optimiser.refusal:
            reasons.append(self.optimiser.refusal)
        return tuple(dict.fromkeys(reasons))

    @property
    def notes(self) -> list[Diagnostic]:
        formulas = (rule.formula for _, rule in self.rules)
        untraced = [formula.reason for formula in formulas if isinstance(formula, Untraced)]
        messages = [f"{reason}; training runs on the NumPy engine" for reason in self.refusals]
        messages += [f"{reason}; it is called in Python after each epoch" for reason in untraced]
        return [Diagnostic("untraced-formula", message, severity="note") for message in messages]

    def rate_factor(self, epoch: Any, done: Any = 0.0) -> Any:
        """Returns the schedule's value after `epoch` epochs and the share `done` of the next."""
        if self.schedule is None:
            return 1.0
        progress = (epoch + done) / (self.epoch_bound or 1)
        return self.schedule.evaluate("factor", progress=progress, epoch=epoch)
