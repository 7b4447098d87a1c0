"""Encoders of numbers. A column that is constant in training gets units that never vary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Annotated, ClassVar, Literal

import numpy as np

from nnspec import encoding, protocols
from nnspec.encoding import Affine, Exponential, Floored, Linear, Sample, curve
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import Value

LEAST_SKEWNESS = 0.5


class _Scaling:
    """An encoder of inputs and targets alike: unit = (number − centre) / spread + offset."""

    kind: ClassVar = "number"

    def scaling(self, sample: Sample) -> tuple[float, float, float]:
        """The centre, the spread (0 for a constant) and the offset."""
        raise NotImplementedError

    def encode_input(self, sample: Sample) -> Sequence[Affine]:
        centre, spread, offset = self.scaling(sample)
        return [Affine.scaling(sample.name, centre, 1 / spread if spread else 0, offset)]

    def encode_target(self, sample: Sample) -> Linear:
        centre, spread, offset = self.scaling(sample)
        return Linear(spread, centre - offset * spread)


@dataclass(frozen=True)
class Raw(_Scaling):
    """The number as it is."""

    unscaled: ClassVar = True

    def scaling(self, sample: Sample) -> tuple[float, float, float]:
        return 0.0, 1.0, 0.0


@dataclass(frozen=True)
class Minmax(_Scaling):
    """Maps the training range, or the stated `range`, onto `low` to `high`."""

    low: float = 0.0
    high: float = 1.0
    range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.low >= self.high:
            raise ValueError("`low` must be below `high`")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("`range` must go from a lower number to a higher one")

    def scaling(self, sample: Sample) -> tuple[float, float, float]:
        if not self.range and sample.is_constant:
            return sample.median, 0.0, (self.low + self.high) / 2
        least, most = self.range or (sample.low, sample.high)
        return least, (most - least) / (self.high - self.low), self.low


@dataclass(frozen=True)
class Standard(_Scaling):
    """Subtracts the mean and divides by the standard deviation."""

    def scaling(self, sample: Sample) -> tuple[float, float, float]:
        if sample.is_constant:
            return sample.median, 0.0, 0.0
        return float(sample.numbers.mean()), float(sample.numbers.std()), 0.0


@dataclass(frozen=True)
class Positive:
    """For a target: as `standard`, but no answer is negative.

    Below the least training value, answers level off towards 0. With `if_skewed`, that is only
    where the training values crowd against 0 as prices and counts do; others are `standard`.
    """

    kind: ClassVar = "number"
    if_skewed: bool = False

    @property
    def nonnegative(self) -> bool:
        return not self.if_skewed

    def encode_target(self, sample: Sample) -> Linear | Floored:
        plain = Standard().encode_target(sample)
        if self.if_skewed and (sample.low < 0 or _skewness(sample, plain) <= LEAST_SKEWNESS):
            return plain
        return Floored(plain.scale, plain.offset, sample.low)


def _skewness(sample: Sample, standard: Linear) -> float:
    if not standard.scale:
        return 0.0
    return float(np.mean(((sample.numbers - standard.offset) / standard.scale) ** 3))


@dataclass(frozen=True)
class Bounded:
    """For a target: as `standard`, but answers and intervals stop at `low` and at `high`."""

    kind: ClassVar = "number"
    low: float
    high: float

    def __post_init__(self) -> None:
        if self.low >= self.high:
            raise ValueError("`low` must be below `high`")

    def encode_target(self, sample: Sample) -> encoding.Bounded:
        plain = Standard().encode_target(sample)
        return encoding.Bounded(plain.scale, plain.offset, float(self.low), float(self.high))


@dataclass(frozen=True)
class Log:
    """The logarithm of the number plus `shift`, standardised. Answers are in the user's units."""

    kind: ClassVar = "number"
    shift: float = 0.0

    @property
    def floor(self) -> float:
        return -self.shift + 0.0

    def encode_input(self, sample: Sample) -> Sequence[Affine]:
        plain, least = self._standard(sample), max(sample.low + self.shift, 1e-300)
        centre, weight = plain.offset, 1 / plain.scale if plain.scale else 0.0

        def logarithm(x: Value) -> Value:
            return (np.log(np.where(x > 0, x, least)) - centre) * weight

        form = Affine.scaling(sample.name, self.floor, 1)
        return [replace(form, curve=curve(logarithm), label="log")]

    def encode_target(self, sample: Sample) -> Exponential:
        plain = self._standard(sample)
        return Exponential(plain.scale, plain.offset, self.shift)

    def _standard(self, sample: Sample) -> Linear:
        if sample.low <= self.floor:  # it was empty in training, and has no say
            return Linear(0.0)
        return Standard().encode_target(Sample(sample.name, np.log(sample.numbers + self.shift)))


@dataclass(frozen=True)
class Relative(_Scaling):
    """Divides by the mean size, so that 0 stays 0 and counts have a mean of 1."""

    def scaling(self, sample: Sample) -> tuple[float, float, float]:
        size = float(np.abs(sample.numbers).mean())
        return 0.0, size if size > 1e-140 else 0.0, 0.0


@dataclass(frozen=True)
class Robust(_Scaling):
    """Subtracts the median and divides by the interquartile range; inputs level off towards ±3.

    Where the quartiles are equal it divides by half the range. A target does not level off.
    """

    def scaling(self, sample: Sample) -> tuple[float, float, float]:
        lower, upper = sample.quantiles([0.25, 0.75])
        if Sample(sample.name, np.array([lower, upper])).is_constant:
            lower, upper = sample.low / 2, sample.high / 2
        return sample.median, 0.0 if sample.is_constant else upper - lower, 0.0

    def encode_input(self, sample: Sample) -> Sequence[Affine]:
        return [replace(form, curve=curve(_level_off)) for form in super().encode_input(sample)]


def _level_off(x: Value) -> Value:
    x = np.minimum(np.maximum(x, -1e9), 1e9)  # or its square would overflow
    return x / np.sqrt(1 + x * x / 9)


def _ramp(x: Value) -> Value:
    return np.minimum(np.maximum(x, 0), 1) - 0.5


@dataclass(frozen=True)
class Bins:
    """A unit for each range between quantiles, which rises from −0.5 to 0.5 across it.

    Equal quantiles merge, so a column of few values has fewer units.
    """

    kind: ClassVar = "number"
    count: Annotated[int, {"minimum": 1, "maximum": 1000}] = 8

    def encode_input(self, sample: Sample) -> Sequence[Affine]:
        if sample.is_constant:
            return [replace(Affine.scaling(sample.name, 0, 0), label="bin")]
        edges = np.array(sample.quantiles(np.linspace(0, 1, self.count + 1))) - sample.median
        edges = edges[np.diff(edges, prepend=-np.inf) > 1e-12 * (edges[-1] - edges[0])]
        widths = np.diff(edges)
        weights = tuple((float(1 / width),) for width in widths)
        offsets = tuple((-edges[:-1] / widths).tolist())
        return [Affine((sample.name,), (sample.median,), weights, offsets, curve(_ramp), "bin")]


@dataclass(frozen=True)
class Decorrelate:
    """Whitens the columns together: their units are uncorrelated, each with deviation 1.

    Each unit stays as close to its own column as it can (ZCA on the correlations).
    """

    kind: ClassVar = "number"
    together: ClassVar = True

    def encode_input(self, *samples: Sample) -> Sequence[Affine]:
        values = np.array([sample.filled for sample in samples])
        centres = values.mean(axis=1)
        scales = np.array([0 if s.is_constant else 1 / s.filled.std() for s in samples])
        scaled = (values - centres[:, None]) * scales[:, None]
        variances, axes = np.linalg.eigh(scaled @ scaled.T / scaled.shape[1])
        # A direction with no variance holds only rounding, which must not be magnified.
        varied = variances > 1e-10 * variances.max()
        whitening = axes[:, varied] / np.sqrt(variances[varied]) @ axes[:, varied].T * scales
        names, weights = tuple(s.name for s in samples), tuple(map(tuple, whitening.tolist()))
        return [Affine(names, tuple(centres.tolist()), weights, (0.0,) * len(samples))]


@dataclass(frozen=True)
class Pixels:
    """Standardises a picture's columns alike, with one mean and one deviation for each channel.

    The columns take turns among the `channels`.
    """

    kind: ClassVar = "number"
    together: ClassVar = True
    channels: Annotated[int, {"minimum": 1}] = 1

    def encode_input(self, *samples: Sample) -> Sequence[Affine]:
        if len(samples) % self.channels:
            raise ValueError(f"{len(samples):,} columns do not make {self.channels:,} channels")
        scalings = [_pool_scaling(samples[at :: self.channels]) for at in range(self.channels)]
        numbers = [((centre,), ((weight,),), (0.0,)) for centre, weight in scalings]
        return [Affine((x.name,), *shared) for x, shared in zip(samples, cycle(numbers))]


def _pool_scaling(samples: Sequence[Sample]) -> tuple[float, float]:
    """Returns the centre and the weight that standardise all the samples' numbers as one."""
    known = [x for x in samples if not (x.gaps[0] and x.gaps.all())] or samples
    cells = [sample.cells for sample in known]
    count, step = sum(map(len, cells)), 2**16 // len(known[0].gaps) + 1  # a block fits the cache
    blocks = [cells[start : start + step] for start in range(0, len(cells), step)]
    mean = float(sum(np.concatenate(block).sum(dtype=np.float64) for block in blocks) / count)
    extremes = np.array([min(x.low for x in known), max(x.high for x in known)])
    if Sample("", extremes).is_constant:
        return mean, 0.0
    squares = sum(np.square(np.concatenate(x, dtype=np.float64) - mean).sum() for x in blocks)
    return mean, float(np.sqrt(count / squares))


@dataclass(frozen=True)
class Hill:
    """For a target: a Gaussian bump over the units, from `low` at the first to `high` at the last.

    `deviation` is in units. `fit` decodes by the bump that best fits the outputs; `neighbours`, by
    the centre of mass of the highest unit and the two beside it.
    """

    kind: ClassVar = "number"
    units: Annotated[int, {"minimum": 2, "maximum": 1000}] = 30
    low: float | None = None
    high: float | None = None
    deviation: protocols.Positive = 5**0.5
    decode: Literal["fit", "neighbours"] = "fit"

    def encode_target(self, sample: Sample) -> encoding.Hill:
        low = sample.low if self.low is None else self.low
        high = sample.high if self.high is None else self.high
        if low >= high:
            raise ValueError("`low` must be below `high`")
        if sample.low < low or sample.high > high:
            raise ValueError(
                f"its values run from {sample.low:g} to {sample.high:g}, "
                f"and the hill only from {low:g} to {high:g}"
            )
        return encoding.Hill(self.units, low, high, self.deviation, self.decode == "fit")


@hookimpl
def nnspec_encoders() -> Definitions:
    scalings = (Raw, Minmax, Standard, Positive, Bounded, Log, Relative, Robust)
    return [*scalings, Bins, Decorrelate, Pixels, Hill]
