"""What an engine is asked to do: a plan with its sizes resolved and its plugins traced."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np

from nnspec.arrays import Array, Floats, row_blocks
from nnspec.diagnostics import Diagnostic
from nnspec.encoding.decoders import Decoder
from nnspec.engines.update_rule import Update
from nnspec.formula import Formula, Untraced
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

    def argument(self, outputs: Floats) -> Floats:
        """The loss's `x`, worked back from the outputs."""
        if self.reads == "output":
            return outputs
        limits = np.finfo(np.float64)
        rest = np.maximum(1 - outputs, limits.epsneg) if self.reads == "net" else 1
        logs: Floats = np.log(np.maximum(outputs, limits.tiny) / rest)
        return logs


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

    def mean_loss(
        self, outputs: Floats, targets: Floats, importance: Floats | None = None
    ) -> float:
        """The score `loss` of a finished model's outputs."""
        total = 0.0
        for rows, (criterion, _, units) in product(row_blocks(outputs), self.heads()):
            x = criterion.argument(outputs[rows, units].astype(np.float64))
            errors = criterion.scored.evaluate("error", x=x, target=targets[rows, units]).sum(
                axis=1
            )
            weighted = errors.sum() if importance is None else errors @ importance[rows]
            total += criterion.share * weighted
        return float(total / len(outputs) if self.averaged else total)
