"""Small data sets for teaching, which are made from a seed and need no file."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from string import ascii_lowercase
from typing import Annotated

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.protocols import Fraction, Keywords
from nnspec.table import NumberColumn, Places, Table, TextColumn, Vocabulary

MOST_ROWS = 1_000_000
_DECIMALS = 4  # few enough to hide how each processor rounds a sine

Classes = Annotated[int, Keywords(minimum=2, maximum=len(ascii_lowercase))]
Turns = Annotated[float, Keywords(exclusiveMinimum=0, maximum=100)]


@dataclass(frozen=True)
class _Generated:
    rows: Annotated[int, Keywords(minimum=2, maximum=MOST_ROWS)] = 300
    noise: Annotated[float, Keywords(minimum=0, maximum=100)] = 0.1
    _: KW_ONLY
    seed: Annotated[int, Keywords(minimum=0)] = 0

    def _random(self) -> np.random.Generator:
        # With `rows` in the seed, a larger set for testing does not begin with the training rows.
        return np.random.default_rng([self.seed, self.rows])

    def _table(self, numbers: Mapping[str, Floats], classes: Indexes | None = None) -> Table:
        places = Places.within(f"<{type(self).__name__.lower()}>", range(1, self.rows + 1))
        columns = tuple(
            NumberColumn(name, values.round(_DECIMALS) + 0.0, places)  # -0.0 becomes 0.0
            for name, values in numbers.items()
        )
        if classes is None:
            return Table(columns, places)
        labels = Vocabulary(tuple(ascii_lowercase[: classes.max() + 1]))
        return Table((*columns, TextColumn("label", classes, places, vocabulary=labels)), places)


def _spread_out(ranks: Indexes, count: Array | int, random: np.random.Generator) -> Floats:
    """Draws a number in each of `count` equal steps from 0 to 1, to leave no wide gap."""
    return np.asarray((ranks + random.random(len(ranks))) / count)


def _at_angle(turns: Floats) -> Array:
    """Gives points on the unit circle, as complex numbers."""
    return np.asarray(np.exp(2j * np.pi * turns))


@dataclass(frozen=True)
class _Shapes(_Generated):
    """Points in a plane, with a shape for each class and the classes equally large."""

    def __post_init__(self) -> None:
        if self.rows < self.shapes:
            raise ValueError(f"`rows` must be at least the number of classes, {self.shapes}")

    @property
    def shapes(self) -> int:
        return getattr(self, "classes", 2)

    def points(self, label: Indexes, along: Floats, random: np.random.Generator) -> Array:
        """Gives each row's place as x + iy. `along` runs from 0 to 1 within each class."""
        raise NotImplementedError

    def read(self) -> Table:
        random = self._random()
        ranks, label = np.divmod(random.permutation(self.rows), self.shapes)
        points = self.points(label, _spread_out(ranks, np.bincount(label)[label], random), random)
        x, y = [points.real, points.imag] + self.noise * random.standard_normal((2, self.rows))
        return self._table({"x": x, "y": y}, label.astype(np.int32))


@dataclass(frozen=True)
class Circles(_Shapes):
    """Generates one ring within another, as `x`, `y` and `label`."""

    _: KW_ONLY
    inner: Fraction = 0.4  # the radius of the inner ring; the outer one's is 1

    def points(self, label: Indexes, along: Floats, random: np.random.Generator) -> Array:
        return np.where(label == 0, self.inner, 1) * _at_angle(along)


@dataclass(frozen=True)
class Moons(_Shapes):
    """Generates two half rings that hook into each other, as `x`, `y` and `label`."""

    def points(self, label: Indexes, along: Floats, random: np.random.Generator) -> Array:
        return np.where(label == 0, 1, -1) * (_at_angle(along / 2) - (0.5 + 0.25j))


@dataclass(frozen=True)
class Spirals(_Shapes):
    """Generates a spiral for each class, wound round one another, as `x`, `y` and `label`."""

    _: KW_ONLY
    classes: Classes = 2
    turns: Turns = 1.5

    def points(self, label: Indexes, along: Floats, random: np.random.Generator) -> Array:
        angle = self.turns * along
        radius = self.classes * (angle + 1 / 8)
        return np.asarray(radius * _at_angle(angle + label / self.classes))


@dataclass(frozen=True)
class Blobs(_Shapes):
    """Generates a round cluster for each class, as `x`, `y` and `label`."""

    _: KW_ONLY
    classes: Classes = 3

    def points(self, label: Indexes, along: Floats, random: np.random.Generator) -> Array:
        centres = _at_angle(label / self.classes + 1 / 8) / np.sin(np.pi / self.classes)
        return np.asarray(centres + 0.7 * np.sqrt(along) * _at_angle(random.random(self.rows)))


@dataclass(frozen=True)
class Sine(_Generated):
    """Generates a curve to fit: `y` is the sine of `x`, with noise."""

    _: KW_ONLY
    cycles: Turns = 1.0

    def read(self) -> Table:
        random = self._random()
        along = _spread_out(random.permutation(self.rows), self.rows, random)
        x = (2 * np.pi * self.cycles * (along - 0.5)).round(_DECIMALS)
        return self._table({"x": x, "y": np.sin(x) + self.noise * random.standard_normal(len(x))})
