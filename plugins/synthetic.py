"""Weights for rows (`balance`), and made-up variations of them (`augment`)."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from nnspec.arrays import Floats
from nnspec.encoding import Affine, Examples
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import ColumnName, Positive

if TYPE_CHECKING:
    from nnspec.dataset.synthetic import Augmenter, Material


@dataclass(frozen=True)
class Classes:
    """Gives every class the same total weight in the loss."""

    needs_classes: ClassVar = True

    def weights(self, material: "Material") -> Floats:
        targets, balanced = material.encoding.targets, []
        for target, actual in zip(targets, material.examples.actual.T, strict=True):
            if target.kind == "category":
                classes = actual.astype(np.intp)
                counts = np.bincount(classes[material.training], minlength=len(target.classes))
                balanced.append(1 / (np.count_nonzero(counts) * np.maximum(counts, 1))[classes])
        if not balanced:
            raise ValueError("no target is a class")
        return np.asarray(np.mean(balanced, axis=0))


@dataclass(frozen=True)
class Rows:
    """Weights each row by its number in a column, in the loss and in every score."""

    column: ColumnName

    @property
    def weight_column(self) -> str:
        return self.column

    def weights(self, material: "Material") -> Floats:
        from nnspec.dataset.synthetic import column_weights

        return column_weights(material.table[self.column])[material.rows]


@dataclass(frozen=True)
class Noise:
    """Adds fresh Gaussian noise, each epoch, to the encoded units of the number inputs."""

    deviation: Positive = 0.1

    def prepare(self, material: "Material") -> "Augmenter":
        encoding = material.encoding
        placed = zip(encoding.forms, encoding.form_units, strict=True)
        deviations = np.zeros(encoding.input_size, material.examples.dtype)
        for form, units in placed:
            deviations[units.start : units.stop] = self.deviation * isinstance(form, Affine)
        if not deviations.any():
            raise ValueError("no input is a number")
        return partial(_add_noise, material.examples, deviations)


def _add_noise(
    examples: Examples, deviations: Floats, random: np.random.Generator
) -> tuple[Floats, Floats]:
    # Drawn in single precision always, so that a seed means the same in both.
    noise = random.standard_normal(examples.inputs.shape, np.float32)
    inputs = noise.astype(examples.dtype, copy=False)
    inputs *= deviations  # in place, since each copy is as large as all the examples
    inputs += examples.inputs
    return inputs, examples.targets


@hookimpl
def nnspec_balances() -> Definitions:
    return [Classes, Rows]


@hookimpl
def nnspec_augmentations() -> Definitions:
    return [Noise]
