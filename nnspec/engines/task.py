"""What an engine is asked to do: a plan with its sizes resolved and its plugins traced."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np

from nnspec import scores
from nnspec.arrays import Array, Floats, row_blocks
from nnspec.diagnostics import Diagnostic
from nnspec.encoding.decoders import Decoder
from nnspec.engines.update_rule import Update
from nnspec.formula import Formula, Untraced
from nnspec.formula.softmax import log_softmax
from nnspec.network import Head, Network
from nnspec.plan import Condition, Kind, Rule
from nnspec.protocols import BatchOptimiser, Initialiser, Order


@dataclass(frozen=True)
class Criterion:
    """How one target's output units are judged."""

    name: str
    kind: Kind
    decoder: Decoder
    loss: Formula  # from `x` and `target` to `error` and `slope`
    scored: Formula  # the same, for the score `loss`
    reads: Literal["output", "net", "log_probability"]  # what `x` is
    share: float  # multiplies the error

    def argument(self, net: Floats, output: Floats) -> Floats:
        """The loss's `x`."""
        if self.reads == "log_probability":
            return log_softmax(net)
        return net if self.reads == "net" else output

    def pooled(self, head: Head, nets: Sequence[Floats], votes: Floats) -> Floats:
        """The loss's `x` for the mean of several networks' outputs.

        Probabilities are added as logarithms, since a saturated output rounds to 0 or 1.
        """
        if self.reads == "output":
            return np.asarray(np.average([head.transfer(net) for net in nets], 0, votes))
        with np.errstate(divide="ignore"):  # a member may have no say
            shares = np.log(votes / votes.sum())[:, None, None]
        stacked = np.array(nets)
        if self.reads == "log_probability":
            return np.asarray(np.logaddexp.reduce(shares + log_softmax(stacked)))
        yes, no = (np.logaddexp.reduce(shares - np.logaddexp(0, x)) for x in (-stacked, stacked))
        return np.asarray(yes - no)

    def total_loss(self, x: Floats, targets: Floats, importance: Floats | None) -> float:
        errors = self.scored.evaluate("error", x=x, target=targets)
        return self.share * scores.weighted_sum(errors, importance)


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
    one_hot: tuple[range, ...]  # runs of input units of which at most one is not zero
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
        return bool(getattr(self.optimiser, "least_squares", False))

    def heads(self) -> Iterator[tuple[Criterion, Head, slice]]:
        for criterion, span in zip(self.criteria, self.network.output.spans(), strict=True):
            yield criterion, *span

    @cached_property
    def untraced(self) -> tuple[Untraced, ...]:
        """The formulas that only the NumPy engine can run."""
        formulas = [head.function for layer in self.network.layers for head in layer.heads]
        formulas += [getattr(self.optimiser, "formula", None), self.schedule]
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

    def rate_multiple(self, epoch: Any, done: Any = 0.0) -> Any:
        """The schedule's value after `epoch` epochs and the share `done` of the next."""
        if self.schedule is None:
            return 1.0
        progress = (epoch + done) / (self.epoch_bound or 1)
        return self.schedule.evaluate("multiple", progress=progress, epoch=epoch)

    def loss(
        self,
        nets: Sequence[Floats],
        targets: Floats,
        importance: Floats | None = None,
        votes: Floats | None = None,
    ) -> float:
        """The score `loss` of a model, from the net inputs of each member's output layer."""
        importance, total = scores.scaled(importance), 0.0
        votes = np.ones(len(nets)) if votes is None else votes
        for rows, (criterion, head, units) in product(row_blocks(targets), self.heads()):
            x = criterion.pooled(head, [net[rows, units] for net in nets], votes)
            own = None if importance is None else importance[rows]
            total += criterion.total_loss(x, targets[rows, units], own)
        return float(scores.loss(total, len(targets), self.averaged))

    def loss_at(
        self, weights: Floats, inputs: Floats, targets: Floats, importance: Floats | None = None
    ) -> float:
        """The score `loss` of one network on a few rows."""
        last = self.network.forward(weights, inputs)[self.network.output.name]
        return self.loss([last.net], targets, importance)
