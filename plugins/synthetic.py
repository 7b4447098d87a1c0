"""Weights for rows (`balance`), and made-up variations of them (`augment`)."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.diagnostics import error
from nnspec.encoding import Affine, Encoding, Examples, Hill, Values
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import ColumnName, ColumnNames, Count, Positive
from nnspec.table.wording import listed

if TYPE_CHECKING:
    from nnspec.dataset.synthetic import Augmenter, Material

_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Classes:
    """Gives every class the same total weight in training."""

    def weights(self, material: "Material") -> Floats:
        balanced = []
        for target, actual in zip(
            material.encoding.targets, material.examples.actual.T, strict=True
        ):
            if target.kind == "category":
                classes = actual.astype(np.intp)
                counts = np.bincount(classes[material.training], minlength=len(target.classes))
                balanced.append(1 / (np.count_nonzero(counts) * np.maximum(counts, 1))[classes])
        if not balanced:
            raise ValueError("no target is a class")
        return np.asarray(np.mean(balanced, axis=0))


@dataclass(frozen=True)
class Rows:
    """Weights each row by its number in a column."""

    column: ColumnName

    def weights(self, material: "Material") -> Floats:
        column = material.table[self.column]
        weights = column.numbers()
        for row in np.flatnonzero(~(weights >= 0)):
            message = f"`{self.column}` weights the rows, so it must be a number of at least 0"
            raise error("bad-balance", message, column.span(int(row)))
        return weights[material.rows]


@dataclass(frozen=True)
class Noise:
    """Adds fresh Gaussian noise, each epoch, to the encoded units of the number inputs."""

    deviation: Positive = 0.1

    def prepare(self, material: "Material") -> "Augmenter":
        encoding = material.encoding
        placed = zip(encoding.forms, encoding.form_units, strict=True)
        deviations = np.zeros(encoding.input_size, material.examples.inputs.dtype)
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
    return examples.inputs + noise * deviations, examples.targets


@dataclass(frozen=True)
class Shift:
    """Moves each image sideways by up to `pixels`, afresh each epoch, and corrects its target.

    `columns` hold the image row by row, `width` to a row. The edge pixels fill the space that is
    left. A number target changes by `target_change` for each pixel to the right; an image stays
    where it is if that would take its target outside the range that training covers.
    """

    columns: ColumnNames
    width: Count
    pixels: Count = 1
    target_change: float = 0.0

    def __post_init__(self) -> None:
        if len(self.columns) % self.width:
            raise ValueError(f"{len(self.columns)} columns do not make rows of {self.width}")
        if self.pixels >= self.width:
            raise ValueError("`pixels` must be below `width`")

    def prepare(self, material: "Material") -> "Augmenter":
        fields = {f.name: f for f in material.encoding.fields if f.kind == "number"}
        if strangers := [name for name in self.columns if name not in fields]:
            raise ValueError(f"the image must be number inputs, unlike {listed(strangers)}")
        if material.encoding.windows:
            raise ValueError("the examples of a `window` are not images")
        image = np.empty((len(self.columns), len(material.table)), material.examples.inputs.dtype)
        for pixel, name in zip(image, self.columns, strict=True):
            values = material.table[name].numbers()
            pixel[:] = np.where(np.isnan(values), fields[name].fill, values)
        return _Shifter(
            self,
            image,
            self._forms(material),
            material.encoding,
            material.examples,
            self._limits(material),
        )

    def _forms(self, material: "Material") -> list[tuple[Affine, range]]:
        pixels = set(self.columns)
        placed = zip(material.encoding.forms, material.encoding.form_units, strict=True)
        forms = [(f, at) for f, at in placed if isinstance(f, Affine) and pixels & set(f.columns)]
        if not all(pixels.issuperset(form.columns) for form, _ in forms):
            raise ValueError("the image is encoded together with other columns")
        return forms

    def _limits(self, material: "Material") -> tuple[int, float, float] | None:
        """Which target is corrected, and the range that it must stay in."""
        if not self.target_change:
            return None
        targets = material.encoding.targets
        numbers = [index for index, target in enumerate(targets) if target.kind == "number"]
        if len(numbers) != 1:
            raise ValueError("`target_change` needs exactly one target that is a number")
        decoder, known = targets[numbers[0]].decoder, material.examples.actual[material.training]
        if isinstance(decoder, Hill):
            return numbers[0], decoder.low, decoder.high
        return numbers[0], known[:, numbers[0]].min(), known[:, numbers[0]].max()


@dataclass(frozen=True, eq=False)
class _Shifter:
    shift: Shift
    image: Floats  # pixels × rows, before encoding
    forms: list[tuple[Affine, range]]
    encoding: Encoding
    examples: Examples
    limits: tuple[int, float, float] | None

    def __call__(self, random: np.random.Generator) -> tuple[Floats, Floats]:
        inputs, actual = self.examples.inputs.copy(), self.examples.actual.copy()
        moves = random.integers(-self.shift.pixels, self.shift.pixels + 1, len(inputs))
        if self.limits:
            target, low, high = self.limits
            corrected = actual[:, target] + moves * self.shift.target_change
            moves[(corrected < low) | (corrected > high)] = 0
            actual[:, target] += moves * self.shift.target_change
        for start in range(0, len(inputs), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            moved = dict(zip(self.shift.columns, self._moved(rows, moves[rows]), strict=True))
            for form, units in self.forms:
                inputs[rows, units.start : units.stop] = form.apply(Values(moved, {}, {}, {})).T
        return inputs, self.encoding.encode_targets(actual, inputs.dtype)

    def _moved(self, rows: slice, moves: Indexes) -> Array:
        width = self.shift.width
        sources = np.clip(np.arange(width)[:, None] - moves, 0, width - 1)
        lines = self.image[:, rows].reshape(-1, width, len(moves))
        return (
            np.take_along_axis(lines, sources[None], axis=1).reshape(-1, len(moves)).astype(float)
        )


@hookimpl
def nnspec_balances() -> Definitions:
    return [Classes, Rows]


@hookimpl
def nnspec_augmentations() -> Definitions:
    return [Noise, Shift]
