"""The encoder that puts each series on its own scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from nnspec.arrays import Floats
from nnspec.encoding import Past, Rescaled, Sample, ScaledPast, stops_at_zero
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import Count

MOST_ROWS = 10_000  # that the spreads are measured on
LEAST_SPREAD = 1e-12  # of a series' size; anything less is rounding


@dataclass(frozen=True)
class OwnScale:
    """A series' earlier values, or its target, less their level and over their mean size.

    The level is the mean of the first `season` values. Only the first `units` of them, if that is
    stated, are given to the network. With a `base` of `forecast` or `decomposition`, the target is
    measured from a combination of simple forecasts, which read the first `span` values.
    """

    kind: ClassVar = "number"
    together: ClassVar = True
    reads_past: ClassVar = True
    divides: ClassVar = False
    season: Count = 1
    units: Count | None = None
    base: Literal["level", "forecast", "decomposition"] = "level"
    span: Count | None = None

    def encode_input(self, *samples: Sample) -> Sequence[ScaledPast]:
        past, count = self._name_past(samples), self.units or len(samples)
        units = past.compute_units(_stack_rows(samples), count)
        weights = [1 / x if x > LEAST_SPREAD else 0.0 for x in units.std(axis=0).tolist()]
        return [ScaledPast(past, tuple(units.mean(axis=0).tolist()), tuple(weights))]

    def encode_target(self, sample: Sample, *earlier: Sample) -> Rescaled:
        past = self._name_past(earlier)
        if past.forecasts:
            past = replace(past, widest=past.compute_widest(_stack_rows(earlier)))
        if self.divides:
            return Rescaled(past, 1.0, sample.low >= 0)
        sizes = np.abs(past.compute_targets(_stack_rows([sample]), _stack_rows(earlier)))
        # A series that starts from almost nothing can grow any number of times over.
        usual = np.minimum(sizes, np.quantile(sizes[sizes > 0], 0.99)).mean() if sizes.any() else 0
        is_floored = stops_at_zero(_stack_rows([sample])[:, 0], _stack_rows(earlier))
        return Rescaled(past, float(usual) or 1.0, is_floored)

    def _name_past(self, samples: Sequence[Sample]) -> Past:
        for name, count in (("season", self.season), ("units", self.units), ("span", self.span)):
            if count and count > len(samples):
                raise ValueError(f"`{name}` is {count}, but it has {len(samples)} earlier values")
        if (forecasts := self.base != "level") and (self.span or len(samples)) <= self.season:
            raise ValueError(f"`base = {self.base}` needs over {self.season} earlier values")
        if self.span and not forecasts:
            raise ValueError("`span` needs a `base` that is `forecast` or `decomposition`")
        names = tuple(sample.name for sample in samples)
        past = Past(names, self.season, forecasts, self.divides)
        return replace(past, decomposes=self.base == "decomposition", span=self.span or 0)


@dataclass(frozen=True)
class OwnRatio(OwnScale):
    """As `own_scale`, but a target is a multiple of its series' size or simple forecast.

    So 0 stays 0, as the loss `poisson` needs.
    """

    divides: ClassVar = True


def _stack_rows(samples: Sequence[Sample]) -> Floats:
    """Returns some of the training rows, as rows × columns."""
    step = math.ceil(len(samples[0].gaps) / MOST_ROWS)
    return np.column_stack([sample.filled[::step].copy() for sample in samples])


@hookimpl
def nnspec_encoders() -> Definitions:
    return [OwnScale, OwnRatio]
