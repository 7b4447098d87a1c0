"""The steps from a target's output units to its answer, as the decoders have it."""

import numpy as np

from nnspec.encoding import Bands, Codebook, Decoder, Hill, Linear, Threshold, Winner
from nnspec.encoding.decoders import AMBIGUOUS
from nnspec.model.export.builder import dense, elementwise, part, plus, reduce, row
from nnspec.model.export.steps import Vector


def decode(name: str, decoder: Decoder, units: Vector) -> tuple[Vector, Vector | None]:
    """The number, or the class's index and each class's strength."""
    match decoder:
        case Linear(scale, offset):
            return elementwise(f"{name}_value", lambda x: plus(x * scale, offset), units), None
        case Hill():
            centre = (_fitted_centre if decoder.fit else _centre_of_mass)(name, decoder, units)
            last, scale, low = decoder.units - 1, decoder.scale, decoder.low
            value = elementwise(
                f"{name}_value", lambda x: plus(np.clip(x, 0, last) * scale, low), centre
            )
            return value, None
        case Winner():
            return reduce(f"{name}_class", "argmax", units), units
        case Threshold(off, on):
            mirror = np.array([[-1.0], [1.0]]), np.array([off + on, 0.0])
            choice = elementwise(f"{name}_class", lambda x: x >= decoder.halfway, units)
            return choice, dense(f"{name}_strength", *mirror, units)
        case Bands():
            return _nearest_level(name, decoder, units)
        case Codebook():
            return _nearest_code(name, decoder, units)


def _nearest_level(name: str, bands: Bands, unit: Vector) -> tuple[Vector, Vector]:
    low, high, margin = min(bands.levels), max(bands.levels), bands.margin
    nearness = elementwise(
        f"{name}_nearness", lambda x, level: -abs(np.clip(x, low, high) - level), unit, bands.levels
    )
    choice = reduce(f"{name}_class", "argmax", nearness)
    if margin is not None:
        choice = elementwise(
            f"{name}_clear_class",
            lambda index, nearest: np.where(-nearest > margin, AMBIGUOUS, index),
            choice,
            reduce(f"{name}_nearest", "max", nearness),
        )
    return choice, elementwise(f"{name}_strength", lambda x: 1 + x / (high - low), nearness)


def _nearest_code(name: str, book: Codebook, units: Vector) -> tuple[Vector, Vector]:
    directions = book.directions
    first = np.sort(np.unique(directions, axis=0, return_index=True)[1])
    products = dense(f"{name}_product", directions, np.zeros(len(directions)), units)
    if len(first) == len(directions):
        choice = reduce(f"{name}_class", "argmax", products)
    else:  # equal codes are scored once, because their products may be rounded differently
        distinct = dense(f"{name}_distinct", directions[first], np.zeros(len(first)), units)
        choice = row(f"{name}_class", first, reduce(f"{name}_code", "argmax", distinct))
    square = reduce(f"{name}_norm", "sum", elementwise(f"{name}_square", np.square, units))
    return choice, elementwise(
        f"{name}_strength", lambda x, s: x / np.where(s > 0, np.sqrt(s), 1), products, square
    )


def _fitted_centre(name: str, hill: Hill, units: Vector) -> Vector:
    count = len(hill.candidates) - 2
    fit = dense(f"{name}_fit", 2 * hill.profiles, -(hill.profiles**2).sum(axis=1), units)
    before, inner, after = (part(fit, range(side, side + count)) for side in range(3))
    best = reduce(f"{name}_best", "argmax", inner)

    def at_best(side: str, fits: Vector) -> Vector:
        chosen = elementwise(
            f"{name}_{side}", lambda x, b, own: np.where(b == own, x, 0), fits, best, range(count)
        )
        return reduce(f"{name}_fit_{side}", "sum", chosen)

    left, right = at_best("before", before), at_best("after", after)
    top = reduce(f"{name}_best_fit", "max", inner)
    shift = elementwise(
        f"{name}_shift",
        lambda a, b, c: np.where(2 * b - a - c > 0, (c - a) / (2 * (2 * b - a - c)), 0),
        *(left, top, right),
    )
    return elementwise(
        f"{name}_centre", lambda b, s: (b + np.clip(s, -0.5, 0.5)) * hill.STEP, best, shift
    )


def _centre_of_mass(name: str, hill: Hill, units: Vector) -> Vector:
    places = np.arange(hill.units, dtype=np.float64)
    winner = reduce(f"{name}_winner", "argmax", units)
    mass = elementwise(
        f"{name}_mass",
        lambda x, top, own: np.where(abs(own - top) <= 1, np.maximum(x, 0), 0),
        *(units, winner, places),
    )
    return elementwise(
        f"{name}_centre",
        lambda moment, total, top: np.where(total > 0, moment / total, top),
        dense(f"{name}_moment", places[None, :], np.zeros(1), mass),
        reduce(f"{name}_total", "sum", mass),
        winner,
    )
