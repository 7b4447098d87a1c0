"""A table as the numbers that a network trains on, with one-hot codes kept as indexes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from nnspec.arrays import Array, Floats, Indexes
from nnspec.graph import Graph, Operation
from nnspec.graph.builder import elementwise, indicate, join, take
from nnspec.graph.evaluation import Columns, example_count, one_hot
from nnspec.graph.operations import Input
from nnspec.support.resources import map_over_rows

_BLOCKS_IN_A_RUN = 8  # that one thread encodes
_USUAL_WIDTH = 100  # units; a wider example is the work of several rows

# From a graph's outputs and a count of examples to a function that works them out.
Bind = Callable[
    [Mapping[str, Operation], int], Callable[[Mapping[str, Columns]], Mapping[str, Array]]
]


@dataclass(frozen=True, eq=False)
class Units:
    """A layer's values in the graph, stored compactly: plain numbers, and one index per one-hot.

    `codes` has the range of units of each one-hot code, and `numbers` all other units, in order.
    `indexes` has the place of each code's active unit among all the coded units, or -1 for none.
    """

    numbers: Operation
    indexes: Operation
    codes: tuple[range, ...] = ()

    @staticmethod
    def of(numbers: Operation) -> Units:
        return Units(numbers, join("indexes", []))

    @cached_property
    def coded(self) -> Indexes:
        """Gives the positions of the units that belong to one-hot codes."""
        return np.array([unit for code in self.codes for unit in code], np.intp)

    @cached_property
    def plain(self) -> Indexes:
        """Gives the positions of the units that are in no one-hot code."""
        return np.delete(np.arange(self.size), self.coded)

    @property
    def size(self) -> int:
        return self.numbers.size + len(self.coded)

    def take_numeric_units(self, units: Indexes) -> Operation:
        return take(self.numbers, np.searchsorted(self.plain, units))

    def indexes_of(self, units: Indexes) -> Operation:
        """Returns the index of each one-hot code's active unit, counted within `units`."""
        starts = [code.start for code in self.codes]
        firsts = np.flatnonzero(np.isin(units, starts))
        indexes = take(self.indexes, np.searchsorted(starts, units[firsts]))
        shifts = firsts - np.searchsorted(self.coded, units[firsts])
        if not shifts.any():
            return indexes
        return elementwise("indexes", lambda x, by: np.where(x < 0, x, x + by), indexes, shifts)

    def write_out(self, span: range | Indexes) -> Operation:
        """Builds some units' values as plain numbers. `span` must not cut a one-hot code."""
        sizes = np.zeros(self.size, np.intp)  # of each unit's code
        sizes[self.coded] = [len(code) for code in self.codes for _ in code]
        units = np.asarray(span, np.intp)
        alike = np.split(units, np.flatnonzero(np.diff(sizes[units])) + 1)
        return join("units", [self._build_dense_range(run, sizes[run[0]]) for run in alike])

    def _build_dense_range(self, units: Indexes, code_size: int) -> Operation:
        if not code_size:
            return self.take_numeric_units(units)
        indexes = self.indexes_of(units)
        if indexes.size > 1:
            indexes = take(indexes, np.arange(len(units)) // code_size)
        return indicate("units", indexes, range(len(units)))

    def encode(self, inputs: Mapping[str, Columns], dtype: DTypeLike) -> Encoded:
        """Works out the units of every example in double precision, and stores them as `dtype`."""
        return self.encode_beside({}, inputs, dtype)[0]

    def encode_beside(
        self,
        others: Mapping[str, Operation],
        inputs: Mapping[str, Columns],
        dtype: DTypeLike,
        bind: Bind | None = None,
    ) -> tuple[Encoded, dict[str, Floats]]:
        """Does as `encode`, and in the same pass works out `others`, as examples × units.

        NumPy does the work, unless `bind` gives another way to run the graph.
        """
        count, wanted = example_count(inputs), {"numbers": self.numbers, "indexes": self.indexes}
        dtypes = {"numbers": dtype, "indexes": np.int32}
        wanted |= others
        arrays = {k: np.empty((count, x.size), dtypes.get(k, float)) for k, x in wanted.items()}
        graph = Graph(wanted := {name: output for name, output in wanted.items() if output.size})
        evaluate = bind and bind(wanted, count)

        def encode_run(run: slice) -> None:
            part = {name: [column[run] for column in inputs[name]] for name in inputs}
            for block, outputs in (
                [(slice(None), evaluate(part))] if evaluate else graph.blocks(part)
            ):
                for name, values in outputs.items():
                    arrays[name][run][block] = values.T

        step = _BLOCKS_IN_A_RUN * graph.block_size
        runs = [slice(at, at + step) for at in range(0, count, step)]
        map_over_rows(encode_run, runs, count * max(1, self.numbers.size // _USUAL_WIDTH))
        return Encoded(arrays.pop("numbers"), arrays.pop("indexes"), self.codes), arrays


@dataclass(frozen=True, eq=False)
class Encoded:
    """Encoded inputs or targets, a row for each example, with one-hot codes kept as indexes."""

    numbers: Floats
    indexes: Indexes
    codes: tuple[range, ...] = ()

    @staticmethod
    def of(numbers: Floats) -> Encoded:
        return Encoded(numbers, np.empty((len(numbers), 0), np.int32))

    def __getitem__(self, examples: Indexes | slice) -> Encoded:
        return Encoded(self.numbers[examples], self.indexes[examples], self.codes)

    def units(self, name: str) -> Units:
        """Returns the graph's input nodes `name`.numbers and `name`.indexes for these values."""
        indexes = Input(f"{name}.indexes", len(self.codes), whole=True)
        return Units(Input(f"{name}.numbers", self.numbers.shape[1]), indexes, self.codes)

    def arrays(self, name: str) -> dict[str, Array]:
        return {f"{name}.numbers": self.numbers, f"{name}.indexes": self.indexes}

    def unit_extremes(self) -> tuple[Floats, Floats]:
        """Gives each unit's least and greatest value."""
        units = self.units("")
        counts = np.bincount(self.indexes.ravel() + 1, minlength=len(units.coded) + 1)[1:]
        low, high = np.empty((2, units.size))
        low[units.plain], high[units.plain] = self.numbers.min(axis=0), self.numbers.max(axis=0)
        low[units.coded], high[units.coded] = counts == len(self.indexes), counts > 0
        return low, high

    def expand_one_hot(self) -> Encoded:
        """Gives the same units with the codes written out, which can take far more memory."""
        if not self.codes:
            return self
        units = self.units("")
        whole = np.empty((len(self.numbers), units.size), self.numbers.dtype)
        whole[:, units.plain] = self.numbers
        whole[:, units.coded] = one_hot(self.indexes.T, len(units.coded)).T
        return Encoded.of(whole)


@dataclass(frozen=True, eq=False)
class Warping:
    """The settings by which the training graph warps each picture, in place of stored copies."""

    key: object  # equal for two warpings only if they build the same operations
    build: Callable[[Units], Operation]  # the inputs' `numbers` after the move
    arrays: Mapping[str, Floats]  # the graph's further inputs, with a row for each example


@dataclass(frozen=True, eq=False)
class Examples:
    """A table's encoded inputs and targets: an example per row or, with `window`, per character."""

    encoded_inputs: Encoded
    encoded_targets: Encoded
    actual: Floats  # examples × targets, in double: a class's index, or a number in its own units
    starts: Indexes | None = None  # with `window`: where each row's examples begin, then the end
    sample_weights: Floats | None = None  # with `balance`: each example's weight in the loss
    warping: Warping | None = None  # with `augment`: a move that the inputs have yet to make
    # By their graph inputs' names, the measures of each example's series, for `own_scale`.
    measures: Mapping[str, Floats] = field(default_factory=dict)

    def __getitem__(self, examples: Indexes) -> Examples:
        """Copies some examples, which then belong to no rows."""
        weights, warping = self.sample_weights, self.warping
        return Examples(
            self.encoded_inputs[examples],
            self.encoded_targets[examples],
            self.actual[examples],
            None,
            None if weights is None else weights[examples],
            warping
            and replace(warping, arrays={k: x[examples] for k, x in warping.arrays.items()}),
            {name: values[examples] for name, values in self.measures.items()},
        )

    def __len__(self) -> int:
        return len(self.actual)

    @property
    def dtype(self) -> np.dtype[np.floating]:
        return self.encoded_inputs.numbers.dtype

    @cached_property
    def inputs(self) -> Floats:
        """Writes out the examples × input units, for a plugin that changes them."""
        return self.encoded_inputs.expand_one_hot().numbers

    @cached_property
    def targets(self) -> Floats:
        """Writes out the examples × output units, for a plugin that changes them."""
        return self.encoded_targets.expand_one_hot().numbers

    @cached_property
    def arrays(self) -> dict[str, Array]:
        """Gives the values of a graph's inputs by name, with a row for each example."""
        arrays = self.encoded_inputs.arrays("inputs") | self.encoded_targets.arrays("targets")
        if self.sample_weights is not None:
            arrays["sample_weights"] = self.sample_weights[:, None]
        arrays |= self.measures
        return {**arrays, "actual": self.actual, **(self.warping.arrays if self.warping else {})}

    @property
    def columns(self) -> dict[str, Array]:
        return {name: array.T for name, array in self.arrays.items()}

    def transposed_at(self, examples: Indexes) -> dict[str, Array]:
        """Gives the values of a graph's inputs for some examples, as units × examples."""
        return {name: array[examples].T for name, array in self.arrays.items()}

    def replace_units(self, inputs: Floats, targets: Floats) -> Examples:
        """Copies the examples with other input and target units, which are written out in full."""
        inputs, targets = (np.ascontiguousarray(units, self.dtype) for units in (inputs, targets))
        return replace(self, encoded_inputs=Encoded.of(inputs), encoded_targets=Encoded.of(targets))

    def build_inputs(self) -> Units:
        """Builds the input units that a network is given, after any warping."""
        units = self.encoded_inputs.units("inputs")
        return replace(units, numbers=self.warping.build(units)) if self.warping else units

    def write_out(self, examples: Indexes) -> tuple[Floats, Floats]:
        """Gives the input units and the target units of a few examples, after any warping."""
        chosen = self[examples]
        if not self.warping:
            return chosen.inputs, chosen.targets
        moved = self.build_inputs().encode(chosen.columns, self.dtype)
        return moved.expand_one_hot().numbers, chosen.targets

    def of_rows(self, rows: Indexes) -> Indexes:
        """Gives the indexes of the examples that some rows make, in the rows' order."""
        return find_example_indexes(rows, self.starts)


def find_example_indexes(rows: Indexes, starts: Indexes | None) -> Indexes:
    """Gives the indexes of some rows' examples. `starts` has each row's first example."""
    if starts is None:
        return rows
    lengths = starts[rows + 1] - starts[rows]
    examples: Indexes = np.repeat(starts[rows] - (np.cumsum(lengths) - lengths), lengths)
    return examples + np.arange(len(examples))
