"""A model's weights by layer, to read in Python or to look at in a notebook."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np

from nnspec.arrays import Floats
from nnspec.model.display import html_paragraph, html_table
from nnspec.model.parts import ModelParts
from nnspec.model.raw_weights import encoded_inputs, encoded_targets
from nnspec.network.layers import Layer
from nnspec.wording import brief, describe_shape, visible

MOST_ROWS, MOST_COLUMNS, MOST_LAYERS = 12, 10, 12  # that are shown
_ORIENTATION = (
    "A row is a unit and a column its source, so the net inputs are weights @ x + biases."
)

T = TypeVar("T")
_Grid = tuple[str, list[str], list[list[str]]]  # a title, headings and rows


class _ShownMapping(Mapping[str, T]):
    """A mapping that cannot be changed, and is shown as some sentences and tables."""

    def __init__(self, items: Mapping[str, T]) -> None:
        self._items = items

    def __getitem__(self, name: str) -> T:
        if name not in self._items:
            raise KeyError(f"there is no {name!r}, only {', '.join(map(repr, self._items))}")
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return "\n\n".join(["\n".join(self._describe()), *map(_align, self._tabulate())]).strip()

    def _repr_html_(self) -> str:
        tables = "".join(html_table(*grid) for grid in self._tabulate())
        return html_paragraph([" ".join(self._describe())]) + tables

    @abstractmethod
    def _describe(self) -> list[str]: ...

    @abstractmethod
    def _tabulate(self) -> Iterator[_Grid]: ...


class LayerWeights(_ShownMapping[Floats]):
    """One layer's arrays by name. A dense one has `weights` (units × sources) and `biases`."""

    def __init__(self, model: ModelParts, layer: Layer, arrays: Mapping[str, Floats]) -> None:
        super().__init__(arrays)
        self._model, self._layer = model, layer

    @cached_property
    def sources(self) -> list[str]:
        """The name of each of the layer's inputs, which are the columns of `weights`."""
        names: list[str] = []
        for source in self._layer.sources:
            if isinstance(source, range):
                names += self._model.encoding.unit_names[source.start : source.stop]
            else:
                names += _name_units(source, self._model.network.sizes[source])
        return names

    def _describe(self) -> list[str]:
        return [] if self._layer.plugin else [_ORIENTATION]

    def _tabulate(self) -> Iterator[_Grid]:
        name, others = self._layer.name, dict(self)
        if not self._layer.plugin:
            weights, biases = others.pop("weights"), others.pop("biases")
            title = f"{name}: weights ({describe_shape(weights.shape)}) and biases"
            is_output = name == self._model.network.output.name
            units = _name_outputs(self._model) if is_output else _name_units(name, len(weights))
            title, headings, rows = _tabulate_matrix(title, weights, units, self.sources)
            for row, bias in zip(rows[:MOST_ROWS], biases, strict=False):
                row.append(f"{bias:.4g}")
            yield title, [*headings, "bias"], rows
        for key, array in others.items():
            title = f"{name}: {key} ({describe_shape(array.shape or (1,))})"
            matrix = array.reshape(-1, array.shape[-1] if array.ndim else 1)
            starts = np.ndindex(array.shape[:-1])
            places = [str([at + 1 for at in next(starts)] or "") for _ in matrix[:MOST_ROWS]]
            columns = [str(at + 1) for at in range(MOST_COLUMNS)]
            yield _tabulate_matrix(title, matrix, places, columns)


class ModelWeights(_ShownMapping[LayerWeights]):
    """One network's arrays by layer, which can be read but not changed.

    `Model.weights` are those of a committee's first member, and `members` has each one's.
    """

    def __init__(self, model: ModelParts, member: int = 0) -> None:
        # Bytes cannot change, so not even `setflags` makes these arrays writable.
        flat = np.frombuffer(model.committee.members[member].astype(np.float64).tobytes())
        arrays = model.network.unpack(flat)
        layers = (layer for layer in model.network.layers if arrays[layer.name])
        super().__init__({x.name: LayerWeights(model, x, arrays[x.name]) for x in layers})
        self._model, self._member = model, member

    @cached_property
    def members(self) -> tuple["ModelWeights", ...]:
        """The weights of each network in the model, which has one unless it is a committee."""
        numbers = range(len(self._model.committee.members))
        return tuple(ModelWeights(self._model, number) for number in numbers)

    def _describe(self) -> list[str]:
        model, count = self._model, len(self._model.committee.members)
        sentences = [_ORIENTATION]
        if encoded_inputs(model.encoding) or encoded_targets(model.encoding):
            sentences.append("They work on encoded values, and not in the data's own units.")
        if model.source.plan.get("blend"):
            sentences.append("This is a blend, whose output layer joins its candidates' layers.")
        if count > 1:
            which = f"members[{self._member}]"
            sentences.append(f"The model is a committee of {count:,}, and this is {which}.")
        if len(self) > MOST_LAYERS:
            sentences.append(f"The first {MOST_LAYERS} of {len(self):,} layers are shown.")
        return sentences

    def _tabulate(self) -> Iterator[_Grid]:
        for layer in list(self.values())[:MOST_LAYERS]:
            yield from layer._tabulate()


def _name_units(layer: str, count: int) -> list[str]:
    return [f"{layer}[{unit}]" for unit in range(1, count + 1)]


def _name_outputs(model: ModelParts) -> list[str]:
    """Names each output unit by its target and, where each class has a unit, by its class."""
    names: list[str] = []
    for target in model.encoding.targets:
        if (count := len(target.units)) == len(target.classes):
            names += [brief(f"{target.name}={label}", 40) for label in target.classes]
        else:
            names += _name_units(target.name, count) if count > 1 else [target.name]
    return names


def _tabulate_matrix(
    title: str, matrix: Floats, row_names: Sequence[str], column_names: Sequence[str]
) -> _Grid:
    """Tabulates a matrix's first rows and columns, and marks where it has more."""
    corner = matrix[:MOST_ROWS, :MOST_COLUMNS]
    more = ["…"] * (corner.shape[1] < matrix.shape[1])
    headings = ["", *(visible(brief(name, 28)) for name in column_names[: corner.shape[1]]), *more]
    named = zip(row_names, corner, strict=False)
    rows = [[visible(name), *(f"{x:.4g}" for x in row), *more] for name, row in named]
    return visible(title), headings, rows + [["…"]] * (len(corner) < len(matrix))


def _align(grid: _Grid) -> str:
    title, headings, rows = grid
    lines = [headings, *rows]
    widths = [max(len(x[at]) for x in lines if at < len(x)) for at in range(len(headings))]
    return "\n".join([title, *("  " + "  ".join(map(str.rjust, x, widths)) for x in lines)])
