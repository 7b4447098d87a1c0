"""What a trained model consists of, which is all that saving, exporting and showing it read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from nnspec.dataset import time_columns
from nnspec.dataset.levels import add_inversion_lags, levels_of
from nnspec.encoding import Encoding
from nnspec.model.answers import ModelGraph, Predictor
from nnspec.model.baselines import Baselines
from nnspec.model.source import Source, StyleReader
from nnspec.network.committee import ALONE, Committee
from nnspec.network.layers import Network
from nnspec.plan import Call, Data
from nnspec.registry import Registry
from nnspec.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class ModelParts:
    """A trained model's stored data (encoding, network, weights) and the graphs built from it."""

    encoding: Encoding
    network: Network
    committee: Committee
    baselines: Baselines | None = None
    source: Source = field(default_factory=Source)
    # Untraced activations, by their layer's name and their place among its heads.
    plugins: Mapping[tuple[str, int], Call] = field(default_factory=dict)
    registry: Registry | None = None  # with the plugin files, which may hold its data's reader

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that `predict` needs, in the order in which it reads an array's."""
        fields = (column.name for column in self.encoding.fields)
        names = self.source.lineage.origins([*fields, *time_columns(self.prediction_data)])
        unnamed = all(name.startswith("column") and name[6:].isdecimal() for name in names)
        return tuple(sorted(names, key=lambda name: int(name[6:])) if unnamed else names)

    @cached_property
    def graph(self) -> ModelGraph:
        """The operations from the raw columns to the committee's answers."""
        return ModelGraph.of(self.network, self.encoding, self.committee)

    @cached_property
    def predictor(self) -> Predictor:
        """The `Predictor` that runs the model on rows that already have their made columns."""
        return Predictor.of(self.encoding, self.graph)

    @cached_property
    def spelling(self) -> StyleReader:
        """The reader that interprets new rows' numbers, dates and labels as training did."""
        return StyleReader(self.encoding, self.source)

    @cached_property
    def member_graph(self) -> ModelGraph:
        """The operations from the raw columns to the answers of any one member."""
        return replace(self.graph, committee=ALONE)

    @property
    def weight_count(self) -> int:
        """The number of parameters in all members, less those fixed at 0 by the spec."""
        per_member = self.network.weight_count - self.source.absent_weights
        return per_member * len(self.committee.members)

    @cached_property
    def target_columns(self) -> tuple[str, ...]:
        """The data's columns that the targets are, or are made from."""
        names = (name for target in self.encoding.targets for name in target.columns)
        return tuple(self.source.lineage.origins(names))

    @cached_property
    def prediction_data(self) -> Data:
        """The data settings that predicting needs: no `where`, and only the made columns used."""
        return self.prediction_data_for(None)

    def prediction_data_for(self, rows: Table | None) -> Data:
        """Returns `prediction_data`, with the columns that turn a forecast change into a value."""
        data, lineage = self.source.data, self.source.lineage
        names = [column.name for column in self.encoding.fields]
        timed = [*names, *time_columns(data)]
        read = set(lineage.origins(timed if lineage.of(names).max_lag else names))
        targets = [x.name for x in self.encoding.targets if read >= {*lineage.origins([x.name])}]
        levels = []
        for level in levels_of(data, names, [target.name for target in self.encoding.targets]):
            origins = lineage.origins([level.target, *timed])
            if all(x in read or (rows is not None and x in rows) for x in origins):
                levels.append(level)
        if not (levels or lineage.of(names).max_lag):
            return Data(derived=tuple(lineage.of(names).derived))
        needed = lineage.of([*timed, *targets, *(level.target for level in levels)])
        return add_inversion_lags(replace(data, derived=tuple(needed.derived), where=None), levels)
