"""Moving a picture among the input units: its pixels move, and are then encoded where they land."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from nnspec.arrays import Floats, Indexes
from nnspec.encoding.encoding import Encoding
from nnspec.encoding.examples import Examples, Units
from nnspec.encoding.forms import Affine, Field
from nnspec.encoding.raw import build_dense_units
from nnspec.graph import Graph, Operation, computed
from nnspec.graph.builder import elementwise, join, take
from nnspec.graph.operations import Input, Warp
from nnspec.table import Table
from nnspec.wording import listed

MAPS = Input("maps", 6)
PIXELS = "pixels"  # the name of a graph's input that has them before encoding


@dataclass(frozen=True)
class EncodedPicture:
    """Number inputs that make a picture, and the input units that encode them."""

    shape: tuple[int, int, int]
    fields: tuple[Field, ...]  # row by row, with channels last
    forms: tuple[Affine, ...]  # in the order of their pixels
    units: tuple[int, ...]  # those of each form in turn

    @staticmethod
    def of(
        encoding: Encoding, columns: Sequence[str], shape: tuple[int, int, int]
    ) -> "EncodedPicture":
        """Finds the columns' units, or raises ValueError if they cannot be moved as pixels."""
        fields = {field.name: field for field in encoding.fields if field.kind == "number"}
        if strangers := [name for name in columns if name not in fields]:
            raise ValueError(f"the image must be number inputs, unlike {listed(strangers)}")
        if encoding.windows:
            raise ValueError("the examples of a `window` are not images")
        pixels = {name: pixel for pixel, name in enumerate(columns)}
        if repeated := [name for pixel, name in enumerate(columns) if pixels[name] != pixel]:
            raise ValueError(f"`{repeated[0]}` is named twice")
        placed = [
            (form, units)
            for form, units in zip(encoding.forms, encoding.form_units, strict=True)
            if isinstance(form, Affine) and not pixels.keys().isdisjoint(form.columns)
        ]
        if any(len(form.columns) > 1 for form, _ in placed):
            raise ValueError("each pixel must be encoded by itself")
        placed.sort(key=lambda pair: pixels[pair[0].columns[0]])
        forms, units = tuple(form for form, _ in placed), [x for _, span in placed for x in span]
        return EncodedPicture(shape, tuple(fields[x] for x in columns), forms, tuple(units))

    def read_pixels(self, table: Table, dtype: DTypeLike) -> Floats:
        """Returns the rows × pixels before encoding, with their gaps filled."""
        pixels = np.empty((len(table), len(self.fields)), dtype)
        for place, field in enumerate(self.fields):
            pixels[:, place] = _read_gap_filled_column(table, field)
        return pixels

    def can_recover_pixels(self, table: Table, rows: Indexes) -> bool:
        """Tells whether these rows' pixels can be worked back from their units."""
        if not self._has_linear_pixel_units:
            return False
        pairs = zip(self.fields, self.forms, strict=True)
        ignored = (field for field, form in pairs if not form.weights[0][0])
        return all(
            (_read_gap_filled_column(table, field)[rows] == field.fill).all() for field in ignored
        )

    def build_warped_inputs(self, inputs: Units, recovers: bool) -> Operation:
        """Builds the network's numeric inputs, with the picture warped by the input MAPS.

        With `recovers`, the pixels are worked back from their units. Otherwise they are read from
        the input PIXELS.
        """
        units = inputs.take_numeric_units(np.array(self.units))
        if recovers and self._has_one_scaling_per_channel:
            moved = self._build_warped_picture(units)
        else:
            pixels = (
                self._build_pixels_from_units(units)
                if recovers
                else Input(PIXELS, len(self.fields))
            )
            moved = build_dense_units(
                self.forms, _MovedPixels(self._build_warped_picture(pixels), self.fields)
            )
        return _replace_elements(inputs.numbers, np.searchsorted(inputs.plain, self.units), moved)

    def find_given_pixels(self, example: Examples) -> Floats | None:
        """Returns the pixels that an augmented example stands for, if they can be known."""
        if self._has_linear_pixel_units:
            return computed(
                self._build_pixels_from_units, example.write_out(np.arange(1))[0][:, self.units]
            )
        if example.warping and example.warping.key == self:
            moved = self._build_warped_picture(Input(PIXELS, len(self.fields)))
            return Graph({PIXELS: moved})(example.columns)[PIXELS].T
        return None

    @property
    def _has_linear_pixel_units(self) -> bool:
        """Whether each pixel has one unit, which only scales it."""
        is_scaled = all(form.size == 1 and not form.curve for form in self.forms)
        return is_scaled and [x.columns[0] for x in self.forms] == [x.name for x in self.fields]

    @cached_property
    def _pixel_scalings(self) -> Floats:
        """Gives each pixel's centre, weight and offset, where each has one unit."""
        return np.array([(x.centres[0], x.weights[0][0], x.offsets[0]) for x in self.forms])

    @property
    def _has_one_scaling_per_channel(self) -> bool:
        """Whether all the pixels of each channel share one scaling.

        If so, the encoded units can be warped in place of the pixels.
        """
        by_channel = self._pixel_scalings.reshape(-1, self.shape[2], 3)
        return bool((by_channel == by_channel[0]).all())

    def _build_pixels_from_units(self, units: Operation) -> Operation:
        centres, weights, offsets = self._pixel_scalings.T
        # A pixel with the weight 0 is the same in every training row.
        centres = np.where(weights, centres, [field.fill for field in self.fields])
        scales = np.divide(1, weights, out=np.zeros_like(weights), where=weights != 0)
        return elementwise(
            PIXELS, lambda x, a, b, c: (x - a) * b + c, units, offsets, scales, centres
        )

    def _build_warped_picture(self, picture: Operation) -> Operation:
        return Warp("moved", picture.size, (picture, MAPS), shape=self.shape)


class _MovedPixels:
    """Gives a moved picture's pixels to their encoders, in place of the table's columns."""

    def __init__(self, picture: Operation, fields: Sequence[Field]) -> None:
        self.picture, self.places = picture, {x.name: place for place, x in enumerate(fields)}

    def numbers(self, names: Sequence[str]) -> Operation:
        return take(self.picture, [self.places[name] for name in names])


def _read_gap_filled_column(table: Table, field: Field) -> Floats:
    values = table[field.name].numbers(field.style)
    return np.where(np.isnan(values), field.fill, values)


def _replace_elements(source: Operation, places: Indexes, new: Operation) -> Operation:
    """Builds a copy of `source` whose elements at `places` are replaced by `new`."""
    first, stop = int(places.min()), int(places.max()) + 1
    between = np.setdiff1d(np.arange(first, stop), places)

    def keep(kept: Indexes | range) -> list[Operation]:
        return [take(source, kept)] if len(kept) else []

    middle = take(join(source.name, [new, *keep(between)]), np.argsort([*places, *between]))
    return join(source.name, [*keep(range(first)), middle, *keep(range(stop, source.size))])
