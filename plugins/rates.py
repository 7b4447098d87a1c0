"""Multiples of the learning rate: schedules vary it over time, and paces over the network.

`progress` runs from 0 to 1 over the epoch limit, and `epoch` counts the completed epochs.
"""

from typing import Annotated

import numpy as np

from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import Count, Fraction, Positive, Shrinkage, Value


def linear(progress: Value, epoch: Value, *, final: Fraction = 0.0) -> Value:
    """A straight line from the full rate down to `final` times it."""
    return 1 + (final - 1) * progress


def cosine(progress: Value, epoch: Value, *, final: Fraction = 0.0) -> Value:
    """Half a cosine wave from the full rate down to `final` times it."""
    return final + (1 - final) * (1 + np.cos(np.pi * progress)) / 2


def one_cycle(progress: Value, epoch: Value, *, warmup: Shrinkage = 0.3) -> Value:
    """Rises from 1/25 of the rate over the share `warmup` of training, then falls as `cosine`."""
    rising = cosine(1 - progress / warmup, epoch, final=1 / 25)
    return np.where(progress < warmup, rising, cosine((progress - warmup) / (1 - warmup), epoch))


def cosine_cycles(
    progress: Value, epoch: Value, *, cycles: Annotated[Count, {"maximum": 30}] = 4
) -> Value:
    """Waves from zero to the full rate and back, each twice as long as the one before."""
    return (1 - np.cos(2 * np.pi * np.log2(1 + (2**cycles - 1) * progress))) / 2


def exponential(progress: Value, epoch: Value, *, factor: Shrinkage = 0.99) -> Value:
    """Multiplies the rate by `factor` after each epoch."""
    return np.exp(epoch * np.log(factor))


def step(progress: Value, epoch: Value, *, every: Count = 100, factor: Shrinkage = 0.5) -> Value:
    """Multiplies the rate by `factor` after every so many epochs."""
    return exponential(progress, np.floor(epoch / every), factor=factor)


def inverse(progress: Value, epoch: Value, *, decay: Positive = 1.0) -> Value:
    """Divides the rate by 1 + decay × completed epochs."""
    return 1 / (1 + decay * epoch)


def fan_in(
    inputs: Value, layers_above: Value, *, power: float = 0.5, lower: Positive = 1.0
) -> Value:
    """A unit's fan-in to the `power`, times `lower` for each layer above it."""
    return inputs**power * lower**layers_above


@hookimpl
def nnspec_schedules() -> Definitions:
    return [linear, cosine, one_cycle, cosine_cycles, exponential, step, inverse]


@hookimpl
def nnspec_paces() -> Definitions:
    return [fan_in]
