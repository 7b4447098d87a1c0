"""What an engine is asked to do: a plan with its sizes resolved and its plugins traced."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from nnspec.arrays import Array, Floats
from nnspec.committee import ALONE, Committee
from nnspec.diagnostics import Diagnostic
from nnspec.encoding import Output
from nnspec.engines.update_rule import Update
from nnspec.formula import Formula, Untraced, softplus
from nnspec.graph import Operation
from nnspec.graph.builder import elementwise, softmax
from nnspec.network import Head, Network
from nnspec.plan import Condition, Rule
from nnspec.protocols import BatchOptimiser, Initialiser, OptimiserTraits, Order


@dataclass(frozen=True)
class Criterion:
    """How one target's output units are judged."""

    target: Output
    loss: Formula  # from `x` and `target` to `error` and `slope`
    scored: Formula  # the same, for the score `loss`
    reads: Literal["output", "net", "log_probability"]  # what `x` is
    share: float  # multiplies the error
    judges: bool = False  # the baselines are fitted to this loss

    def argument(self, head: Head, net: Operation, committee: Committee = ALONE) -> Operation:
        """The loss's `x` for the members' mean output, from the net inputs of alike heads."""
        if self.reads == "output":
            return committee.mean("output", head.transfer("output", net))
        if self.reads == "log_probability":
            return committee.log_mean(softmax("output", net, net.size // head.size)[1])
        if len(committee.members) == 1:
            return net
        yes = committee.log_mean(elementwise("yes", lambda x: -softplus(-x), net))
        no = committee.log_mean(elementwise("no", lambda x: -softplus(x), net))
        return elementwise("net", np.subtract, yes, no)


@dataclass(frozen=True, eq=False)
class Start:
    """Where one layer's first weights come from."""

    init: Initialiser
    bias_init: Initialiser | None
    weights: Floats | None
    biases: Floats | None
    mask: Floats | None


@dataclass(frozen=True)
class TracedRule:
    formula: Formula | Untraced
    start: Mapping[str, Any]
    from_start: bool


@dataclass(frozen=True, eq=False)
class Task:
    network: Network
    dtype: type[np.floating[Any]]
    criteria: tuple[Criterion, ...]
    averaged: bool  # whether the loss is a mean over rows, or a sum
    weight_column: str | None  # with it, the examples' importance weights every score
    starts: tuple[Start, ...]
    dropout: Mapping[str, float]
    pace: Floats  # each weight's multiple of the rate; 0 fixes the weight
    decay: float
    optimiser: Update | BatchOptimiser | None
    schedule: Formula | Untraced | None
    batch: int | None
    order: Literal["shuffled", "fixed"] | Order
    stop: Condition
    rules: tuple[tuple[Rule, TracedRule], ...]
    epoch_limit: int | None
    epoch_bound: int | None
    validates: bool
    restores_best: bool
    alike_restarts: int  # how many restarts share the same rows

    @cached_property
    def free(self) -> Array:
        return np.not_equal(self.pace, 0)

    @cached_property
    def decays(self) -> Floats:
        """Each weight's decay; the biases have none."""
        decays = np.zeros(self.network.weight_count, self.dtype)
        for weights, _ in self.network.unpack(decays):
            weights[:] = self.decay
        return decays

    @property
    def ignores_slope(self) -> bool:
        return isinstance(self.optimiser, Update) and self.optimiser.ignores_slope

    @property
    def least_squares(self) -> bool:
        return OptimiserTraits.of(self.optimiser).least_squares

    @cached_property
    def untraced(self) -> tuple[Untraced, ...]:
        """The formulas that only the NumPy engine can run."""
        formulas = [head.function for layer in self.network.layers for head in layer.heads]
        formulas += [
            self.optimiser.formula if isinstance(self.optimiser, Update) else None,
            self.schedule,
        ]
        return tuple({f.reason: f for f in formulas if isinstance(f, Untraced)}.values())

    @property
    def notes(self) -> list[Diagnostic]:
        slow = [(formula, "training runs on the NumPy engine") for formula in self.untraced]
        slow += [
            (rule.formula, "it is called in Python after each epoch")
            for _, rule in self.rules
            if isinstance(rule.formula, Untraced)
        ]
        return [
            Diagnostic("untraced-formula", f"{formula.reason}; {effect}", severity="note")
            for formula, effect in slow
        ]

    def rate_factor(self, epoch: Any, done: Any = 0.0) -> Any:
        """The schedule's value after `epoch` epochs and the share `done` of the next."""
        if self.schedule is None:
            return 1.0
        progress = (epoch + done) / (self.epoch_bound or 1)
        return self.schedule.evaluate("factor", progress=progress, epoch=epoch)
