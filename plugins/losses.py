"""Losses: the error of one output unit, and how the errors are added up."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import Fraction, NotNegative, Positive, Shrinkage, Value

LEAST_MEAN = 1e-30  # keeps a logarithm finite, and a count over it too, in single precision


@dataclass(frozen=True)
class Sse:
    """Half the squared error, summed over outputs and rows, as in the textbooks.

    Errors within `tolerance` count as zero.
    """

    tolerance: NotNegative = 0.0
    reduction: ClassVar = "sum"

    @property
    def squared(self) -> bool:
        return self.tolerance == 0

    def error(self, output: Value, target: Value, units: int) -> Value:
        miss = target - output
        error = 0.5 * miss * miss
        return error if self.squared else np.where(np.abs(miss) <= self.tolerance, 0.0, error)


@dataclass(frozen=True)
class Mse:
    """The squared error, averaged over outputs and rows."""

    reduction: ClassVar = "mean"
    squared: ClassVar = True

    def error(self, output: Value, target: Value, units: int) -> Value:
        return np.square(target - output)


@dataclass(frozen=True)
class Mae:
    """The absolute error, averaged over outputs and rows."""

    reduction: ClassVar = "mean"

    def error(self, output: Value, target: Value, units: int) -> Value:
        miss = target - output
        return miss * np.sign(miss)  # unlike that of `abs`, its slope at zero is zero


@dataclass(frozen=True)
class CautiousMae(Mae):
    """The absolute error plus `caution` × log(1 + output²), which draws small answers towards 0."""

    caution: Fraction = 0.4

    def error(self, output: Value, target: Value, units: int) -> Value:
        return super().error(output, target, units) + self.caution * np.log1p(output * output)


@dataclass(frozen=True)
class Huber:
    """Half the squared error up to `delta` and linear beyond, averaged over outputs and rows."""

    delta: Positive = 1.0
    reduction: ClassVar = "mean"

    def error(self, output: Value, target: Value, units: int) -> Value:
        miss = np.abs(target - output)
        return np.where(miss <= self.delta, 0.5 * miss * miss, self.delta * (miss - self.delta / 2))


@dataclass(frozen=True)
class CrossEntropy:
    """Minus the log probability of the right class, averaged over rows.

    `smoothing` spreads that share of each target evenly over the classes, in training only.
    """

    smoothing: Fraction = 0.0
    reduction: ClassVar = "rows"
    logarithmic: ClassVar = True

    def error(self, output: Value, target: Value, units: int) -> Value:
        return -((1 - self.smoothing) * target + self.smoothing / units) * output

    def scored(self) -> "CrossEntropy":
        return CrossEntropy()


@dataclass(frozen=True)
class Poisson:
    """For counts and rates: half the Poisson deviance, averaged over outputs and rows.

    The output is the expected count, and is never negative.
    """

    reduction: ClassVar = "mean"
    # A scale leaves the best mean alone; a shift would not.
    encoder: ClassVar = ("relative", "raw", "own_ratio")
    activation: ClassVar = "exp"
    nonnegative: ClassVar = True
    judges: ClassVar = True

    def error(self, output: Value, target: Value, units: int) -> Value:
        log_ratio = np.log(target + LEAST_MEAN) - np.log(output + LEAST_MEAN)
        return output - target + target * log_ratio


@dataclass(frozen=True)
class Quantile:
    """The pinball loss, whose best output has the share `level` of the targets below it."""

    level: Shrinkage = 0.5
    reduction: ClassVar = "mean"
    encoder: ClassVar = (
        "standard",
        "positive",
        "bounded",
        "robust",
        "minmax",
        "relative",
        "raw",
        "own_scale",
    )
    judges: ClassVar = True

    def error(self, output: Value, target: Value, units: int) -> Value:
        miss = target - output
        return np.maximum(self.level * miss, (self.level - 1) * miss)


@hookimpl
def nnspec_losses() -> Definitions:
    return [Sse, Mse, Mae, CautiousMae, Huber, CrossEntropy, Poisson, Quantile]
