"""The network's picture, packed for the page: its edges, and a thumbnail of each unit's outputs."""

from collections.abc import Mapping

import numpy as np

from nnspec.arrays import Floats
from nnspec.engines.runner import Runner
from nnspec.graph.builder import part
from nnspec.graph.evaluation import Columns
from nnspec.play.packing import Json, pack_floats, pack_shades
from nnspec.training.live import LiveRun
from nnspec.views.inputs import sample_rows
from nnspec.views.maths import split_subscripts
from nnspec.views.numbering import NumberedDense, Numbering
from nnspec.views.regions import InputSpace
from nnspec.views.text import label

MOST_INPUTS, MOST_UNITS = 20, (64, 32, 16, 8)  # that a column shows, as the edges allow
MOST_EDGES = 6000
THUMBNAIL, THUMBNAIL_ROWS = 24, 48  # points along each axis; rows, where there are no axes


class LiveDiagram:
    """The first units of each layer, by the trace's numbers. A bias leaves unit 0."""

    def __init__(
        self,
        run: LiveRun,
        target: int,
        numbering: Numbering,
        space: InputSpace | None,
        is_image: bool,
    ) -> None:
        setup, self._numbering, self._free = run.setup, numbering, run.setup.task.free
        shown_inputs = numbering.inputs[: 0 if is_image else MOST_INPUTS]
        for most in MOST_UNITS:
            self._shown = [shown_inputs, *(layer.units[:most] for layer in numbering.layers)]
            self._numbers = [number for units in self._shown for number in units]
            if len(edges := numbering.edges(self._numbers)) <= MOST_EDGES:
                break
        self._sources, self._ends, self.places = edges[:MOST_EDGES].T
        self._kind, self._classes = "rows", np.empty(0)
        self._columns: Mapping[str, Columns]
        if space:
            self._kind, inputs = "plane" if space.is_plane else "curve", setup.encoding.units
            self._columns = setup.encoding.raw.read(space.grid(THUMBNAIL), None)
        else:
            examples = sample_rows(setup.examples.of_rows(run.rows.train), THUMBNAIL_ROWS)
            examples = examples[np.argsort(setup.examples.actual[examples, target], kind="stable")]
            self._classes = setup.examples.actual[examples, target]
            inputs, self._columns = setup.inputs, setup.examples.columns_at(examples)
        activity, layers = setup.task.network.forward(inputs), numbering.layers
        outputs = [inputs.written_out(np.arange(len(shown_inputs)))] if shown_inputs else []
        outputs += [part(activity[x.name].output, range(len(x.units))[:most]) for x in layers]
        self._runner = Runner({str(number): output for number, output in enumerate(outputs)})

    def pack(self) -> Json:
        numbering = self._numbering
        inputs = {"name": "", "title": "inputs", "first": 1, "size": len(numbering.inputs)}
        columns: list[Json] = [inputs]
        for layer in numbering.layers:
            reads = [] if isinstance(layer, NumberedDense) else layer.sources.tolist()
            columns.append({"name": label(layer.name), "title": label(layer.function)})
            columns[-1] |= {"first": layer.units[0], "size": len(layer.units)}
            columns[-1]["reads"] = [number for number in reads if number in self._numbers]
        for column, units in zip(columns, self._shown, strict=True):
            column["names"] = list(map(numbering.name_unit, units))
        return {
            "columns": columns,
            "thumbnails": self._kind,
            "classes": pack_floats(self._classes),
            "sources": self._sources.tolist(),
            "ends": self._ends.tolist(),
            "places": self.places.tolist(),
            "frozen": pack_shades(~self._free[self.places]),
            "symbols": [split_subscripts(numbering.weight(place).symbol) for place in self.places],
        }

    def pack_frame(self, weights: Floats) -> Json:
        outputs = np.vstack(list(self._runner(self._columns, None, weights).values()))
        thumbnails = outputs / np.maximum(1, np.abs(outputs).max(axis=1, keepdims=True))
        return {"weights": pack_floats(weights[self.places]), "thumbnails": pack_shades(thumbnails)}
