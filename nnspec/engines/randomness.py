"""Random numbers that depend on a key and a counter alone.

The arithmetic is on 32-bit unsigned integers, and is written with operators so that the same lines
serve NumPy's arrays and the native engine's values.
"""

from enum import IntEnum
from typing import Any

import numpy as np

from nnspec.arrays import Indexes

NOISE_RANGE = 2**24


class Purpose(IntEnum):
    """What random numbers are for, so that each use has a stream of its own."""

    WEIGHTS = 0
    ORDER = 1
    AUGMENT = 2
    DROPOUT = 3  # plus the layer's number
    NOISE = 1000  # for an optimiser; no layer's number is as high
    CURVATURE = 1001


def draw(key: Any, counter: Any) -> Any:
    """Returns 32 random bits that depend only on `key` and `counter`, by MurmurHash3's mixer."""
    bits = key + (counter + 1) * 0x9E3779B9
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


def epoch_key(key: int, epoch: int, purpose: int) -> Any:
    """Returns the random key for one purpose in one epoch, derived from a restart's `key`."""
    return draw(draw(words(key), words(epoch)), words(purpose))


def is_kept(key: Any, position: Any, unit: Any, dropout: Any) -> Any:
    """Tells whether a unit survives dropout. `dropout` is the probability times 2²⁴."""
    return draw(draw(key, position), unit) >> 8 >= dropout


def noise(key: Any, stream: Any, place: Any) -> Any:
    """Returns a random odd integer, which divided by NOISE_RANGE lies strictly within 0..1."""
    return draw(draw(key, stream), place) >> 8 | 1


def dropout_threshold(probability: float) -> int:
    return round(probability * 2**24)


def words(values: Any) -> Indexes:
    """Returns the values as an array of 32-bit words, since NumPy warns when its scalars wrap."""
    return np.atleast_1d(values).astype(np.uint32)


def derive_restart_key(seed: int, restart: int) -> int:
    """Returns the key from which a restart's shuffles and dropout are drawn."""
    return int(_make_seed_sequence(seed, restart).generate_state(1)[0])


def generator(seed: int, restart: int, purpose: Purpose, epoch: int = 0) -> np.random.Generator:
    """Returns NumPy's generator for one restart, purpose and epoch."""
    return np.random.Generator(np.random.PCG64(_make_seed_sequence(seed, restart, purpose, epoch)))


def _make_seed_sequence(seed: int, *counters: int) -> np.random.SeedSequence:
    """Returns `SeedSequence([seed, *counters])`. NumPy is slow to split a list into words."""
    high, low = divmod(seed, 2**32)
    halves = (low, high) if high else (low,)
    return np.random.SeedSequence(np.array([*halves, *counters], np.uint32))


def draw_permutation(count: int, key: Indexes) -> Indexes:
    """Returns a random permutation of `range(count)`, the same one that a kernel draws."""
    places = np.arange(count, dtype=np.uint64)
    swaps = draw(key, words(places)).astype(np.uint64) * (places + 1) >> 32
    order = [0] * count
    for place, swap in enumerate(swaps.tolist()):
        order[place] = order[swap]
        order[swap] = place
    return np.array(order, np.int64)
