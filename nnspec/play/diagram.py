"""The network's picture: its units, with a thumbnail of each one's outputs, and its edges."""

from collections.abc import Mapping

import numpy as np

from nnspec.arrays import Array, Floats, Indexes
from nnspec.engines.runner import Runner
from nnspec.graph.builder import part
from nnspec.graph.evaluation import Columns
from nnspec.play.packing import floats, shades
from nnspec.play.pictures import Json, WholeModel
from nnspec.report.plotted import sample_of, unit_name
from nnspec.report.tables import label
from nnspec.report.trace.document import subscripted
from nnspec.report.trace.numbering import Numbering, Placed, Wired
from nnspec.training.live import LiveRun

MOST_INPUTS, MOST_UNITS, FEWEST_UNITS = 20, 64, 8  # that a column shows
MOST_EDGES = 6000
THUMBNAIL, THUMBNAIL_ROWS = 24, 48  # points along each axis; rows, where there are no axes


class Diagram:
    """Units have the trace's numbers, and a bias leaves unit 0."""

    def __init__(self, run: LiveRun, target: int, whole: WholeModel | None, is_image: bool) -> None:
        self._run, setup = run, run.setup
        self.numbering, network = Numbering(setup.plan, setup.task), setup.task.network
        self._inputs = 0 if is_image else min(network.inputs, MOST_INPUTS)
        self._most = MOST_UNITS
        while len(edges := self._edges()) > MOST_EDGES and self._most > FEWEST_UNITS:
            self._most //= 2
        self._sources, self._ends, self.places = np.reshape(edges[:MOST_EDGES], (-1, 3)).T.astype(
            int
        )
        self._kind, self._classes = "rows", np.empty(0)
        self._columns: Mapping[str, Columns]
        if whole:
            self._kind = "plane" if whole.is_plane else "curve"
            inputs, self._columns = setup.encoding.units, whole.grid(run, THUMBNAIL)
        else:
            examples = sample_of(setup.examples.of_rows(run.rows.train), THUMBNAIL_ROWS)
            examples = examples[np.argsort(setup.examples.actual[examples, target], kind="stable")]
            self._classes = setup.examples.actual[examples, target]
            inputs, self._columns = setup.inputs, setup.examples.columns_at(examples)
        activity = network.forward(inputs)
        outputs = [
            part(activity[x.name].output, range(len(self._shown(x)))) for x in self.numbering.layers
        ]
        first = [inputs.written_out(np.arange(self._inputs))] if self._inputs else []
        self._runner = Runner({str(number): each for number, each in enumerate(first + outputs)})

    def described(self) -> Json:
        encoding, network = self._run.setup.encoding, self._run.setup.task.network

        def column(name: str | None, title: str, first: int, size: int, shown: int) -> Json:
            names = [unit_name(encoding, network, (name, index)) for index in range(shown)]
            return {
                "name": label(name or ""),
                "title": title,
                "first": first,
                "size": size,
                "names": names,
            }

        columns = [column(None, "inputs", 1, network.inputs, self._inputs)]
        for each in self.numbering.layers:
            function = each.layer.heads[0].name if isinstance(each, Wired) else each.name
            shown = len(self._shown(each))
            columns.append(
                column(each.name, label(function), each.units[0], len(each.units), shown)
            )
            columns[-1]["reads"] = [] if isinstance(each, Wired) else self._drawn(each.sources)
        symbols = (self.numbering.weight(place).symbol for place in self.places.tolist())
        return {
            "columns": columns,
            "thumbnails": self._kind,
            "classes": floats(self._classes),
            "sources": self._sources.tolist(),
            "ends": self._ends.tolist(),
            "places": self.places.tolist(),
            "frozen": shades(~self._run.setup.task.free[self.places]),
            "symbols": list(map(subscripted, symbols)),
        }

    def frame(self, weights: Floats) -> Json:
        outputs = np.vstack(list(self._runner(self._columns, None, weights).values()))
        scale = np.maximum(1, np.abs(outputs).max(axis=1, keepdims=True))
        return {"weights": floats(weights[self.places]), "thumbnails": shades(outputs / scale)}

    def _shown(self, layer: Placed) -> range:
        return layer.units[: self._most]

    def _drawn(self, numbers: Indexes) -> list[int]:
        """Those of some units that have a place in the picture."""
        return [int(each) for each in numbers[self._is_drawn(numbers)]]

    def _is_drawn(self, numbers: Indexes) -> Array:
        shown = [range(1, self._inputs + 1), *map(self._shown, self.numbering.layers)]
        return np.isin(numbers, np.concatenate(shown))

    def _edges(self) -> list[tuple[int, int, int]]:
        """Each one's source, its end, and its weight's place."""
        edges = []
        for layer in self.numbering.dense:
            drawn = self._is_drawn(layer.sources)
            for unit, number in enumerate(self._shown(layer)):
                columns = np.flatnonzero(drawn & (layer.wired[unit] != 0))
                edges += [(layer.sources[x], number, layer.weights[unit, x]) for x in columns]
                edges += [] if layer.biases is None else [(0, number, layer.biases[unit])]
        return edges
