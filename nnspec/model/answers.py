"""What output units say about each target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnspec.arrays import Floats
from nnspec.encoding import Bands, Codebook, Decoder, Output, Threshold, Winner

LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True, eq=False)
class Answer:
    """One target's prediction for each example."""

    value: Floats  # a number, or a class's index, which is -1 where it is ambiguous
    strengths: Floats | None = None  # examples × classes; the higher, the likelier
    extremes: tuple[float, float] | None = None  # the strengths of "never" and "surely", if any

    @property
    def confidence(self) -> Floats:
        """The highest strength less the next."""
        assert self.strengths is not None
        top = np.sort(self.strengths, axis=1)[:, -2:]
        return np.asarray(top[:, -1] - top[:, 0])

    @property
    def probabilities(self) -> Floats | None:
        """The strengths as shares of one. A softmax's are already so."""
        if self.strengths is None or self.extremes is None:
            return None
        never, surely = self.extremes
        chances = np.clip((self.strengths - never) / (surely - never), LEAST_PROBABILITY, 1)
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Recall:
    outputs: Floats  # examples × output units
    answers: tuple[Answer, ...]  # one for each target

    @staticmethod
    def join(blocks: Sequence[Recall]) -> Recall:
        """One block of examples after another."""
        answers = []
        for parts in zip(*(block.answers for block in blocks), strict=True):
            known = [part.strengths for part in parts if part.strengths is not None]
            values = np.concatenate([part.value for part in parts])
            answers.append(Answer(values, np.vstack(known) if known else None, parts[0].extremes))
        return Recall(np.vstack([block.outputs for block in blocks]), tuple(answers))


def own_units(target: Output, outputs: Floats) -> Floats:
    return outputs[:, target.units.start : target.units.stop]


def answer(target: Output, outputs: Floats) -> Answer:
    """Reads one target from all the output units."""
    decoder, own = target.decoder, own_units(target, outputs)
    with np.errstate(all="ignore"):
        value, strengths = decoder.decode(own), _strengths(decoder, own)
    if isinstance(decoder, Winner | Threshold):
        return Answer(value, strengths, (min(decoder.off, 0.0), max(decoder.on, 1.0)))
    return Answer(value, strengths)


def _strengths(decoder: Decoder, outputs: Floats) -> Floats | None:
    match decoder:
        case Winner():
            return outputs
        case Threshold():  # the first class has the mirror image of the one unit
            return np.hstack([decoder.off + decoder.on - outputs, outputs])
        case Bands(levels):  # 1 at a class's own level, and 0 a whole range away
            distances = np.abs(np.clip(outputs, min(levels), max(levels)) - levels)
            return np.asarray(1 - distances / (max(levels) - min(levels)))
        case Codebook():  # the cosine of the angle to each code
            lengths = np.linalg.norm(outputs, axis=1, keepdims=True)
            return np.asarray(outputs @ decoder.directions.T / np.where(lengths > 0, lengths, 1))
    return None
