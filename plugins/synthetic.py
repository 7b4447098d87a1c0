"""Weights for rows (`balance`), and made-up variations of them (`augment`)."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.encoding import Affine, Encoding, Examples, Hill
from nnspec.formula import Formula
from nnspec.hookspecs import Definitions, hookimpl
from nnspec.protocols import ColumnName, ColumnNames, Count, Positive
from nnspec.wording import listed

if TYPE_CHECKING:
    from nnspec.dataset.synthetic import Augmenter, Material

_ROWS_AT_ONCE = 2048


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
        image = np.empty((len(self.columns), len(material.table)), material.examples.dtype)
        for pixel, name in zip(image, self.columns, strict=True):
            values = material.table[name].numbers()
            pixel[:] = np.where(np.isnan(values), fields[name].fill, values)
        units, limits = self._units(material.encoding), self._limits(material)
        return _Shifter(self, image, units, material.encoding, material.examples, limits)

    def _units(self, encoding: Encoding) -> list["_Units"]:
        """The image's units, gathered by their curve so that they are encoded all at once."""
        pixels = {name: index for index, name in enumerate(self.columns)}
        groups: dict[int, tuple[Formula | None, list[tuple[float, ...]]]] = {}
        for form, units in zip(encoding.forms, encoding.form_units, strict=True):
            if not isinstance(form, Affine) or pixels.keys().isdisjoint(form.columns):
                continue
            if len(form.columns) > 1:
                raise ValueError("each pixel must be encoded by itself")
            _, rows = groups.setdefault(id(form.curve), (form.curve, []))
            for unit, (weight,), offset in zip(units, form.weights, form.offsets, strict=True):
                rows.append((unit, pixels[form.columns[0]], form.centres[0], weight, offset))
        return [
            _Units(curve, *map(np.array, zip(*rows, strict=True)))
            for curve, rows in groups.values()
        ]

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


class _Units(NamedTuple):
    curve: Formula | None
    places: Indexes
    pixels: Indexes
    centres: Floats
    weights: Floats
    offsets: Floats

    def of(self, images: Floats) -> Floats:
        units = (images[:, self.pixels] - self.centres) * self.weights + self.offsets
        return np.asarray(self.curve.evaluate("value", x=units) if self.curve else units)


@dataclass(frozen=True, eq=False)
class _Shifter:
    shift: Shift
    image: Floats  # pixels × rows, before encoding
    units: list[_Units]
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
            moved = self._moved(self.image[:, rows].T, moves[rows])
            for units in self.units:
                inputs[rows, units.places] = units.of(moved)
        return inputs, self.encoding.encode_targets(actual, inputs.dtype)

    def _moved(self, images: Floats, moves: Indexes) -> Array:
        width = self.shift.width
        moved = images.reshape(len(images), -1, width).copy()
        for move in np.unique(moves[moves != 0]):
            sources = np.clip(np.arange(width) - move, 0, width - 1)
            moved[moves == move] = moved[moves == move][:, :, sources]
        return moved.reshape(len(images), -1)


@hookimpl
def nnspec_balances() -> Definitions:
    return [Classes, Rows]


@hookimpl
def nnspec_augmentations() -> Definitions:
    return [Noise, Shift]
