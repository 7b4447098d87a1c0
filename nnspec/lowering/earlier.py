"""A model that was trained before, from which training goes on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nnspec.arrays import FLOAT_TYPES, Floats
from nnspec.dataset import Lineage
from nnspec.dataset.seen import SeenRows
from nnspec.encoding import Encoding, Output
from nnspec.network.committee import Committee
from nnspec.network.layers import Network
from nnspec.plan import Call, Data, Plan, PlannedLayer, Target
from nnspec.table import Column, Picture, Style, Table
from nnspec.table.spelling import as_amounts, as_flags, is_flag, respell_as_labels


@dataclass(frozen=True, eq=False)
class EarlierModel:
    """Holds what the compiler needs to know of the model that `--from` names."""

    name: str  # as messages give it
    encoding: Encoding
    network: Network
    committee: Committee
    plugins: Mapping[tuple[str, int], Call]  # its untraced activations
    data: Data  # with its reader
    forecast: int | None
    plan: Plan | None  # that trained it, if that is on record; of a blend, the largest share's
    seen: SeenRows
    styles: Mapping[str, Style]  # of the columns that its made columns read
    labels: Mapping[str, tuple[str, ...]]  # of those that they compare with a label
    headings: Mapping[str, str]
    picture: Picture | None
    label_counts: Mapping[str, tuple[int, ...]]

    @cached_property
    def recorded_layers(self) -> Mapping[str, PlannedLayer]:
        """The layers as they were planned, by name. A blend's are not on record."""
        recorded = {layer.name: layer for layer in self.plan.layers} if self.plan else {}
        return recorded if list(recorded) == list(self.network.sizes) else {}

    def find_namesake(self, target: Target | Output) -> Output | None:
        """Returns the model's target of the same columns and kind, whatever its classes."""
        alike = (x for x in self.encoding.targets if x.columns == target.columns)
        return next((x for x in alike if x.kind == target.kind), None)

    def find_output(self, target: Target | Output) -> Output | None:
        """Returns the model's target that gives every answer that this one needs, if any does."""
        known = self.find_namesake(target)
        return known if known and set(target.classes) <= set(known.classes) else None

    def has_outputs_for(self, targets: Iterable[Target | Output]) -> bool:
        """Tells whether the model's output layer serves these targets as it is."""
        return tuple(map(self.find_output, targets)) == self.encoding.targets

    def as_known(self, table: Table) -> Table:
        """Returns the table with headings, labels, flags and dates read as in the earlier model."""
        fields, targets = self.encoding.fields, self.encoding.targets
        original = Lineage(self.data.derived).original
        styles = {original(x.name): x.style for x in fields} | dict(self.styles)
        styles |= {original(target.name): target.style for target in targets}
        numbers = {original(x.name) for x in fields + targets if x.kind == "number"}
        largest = {original(field.name): max(-field.low, field.high) for field in fields}
        labels = {original(field.name): field.labels for field in fields}
        labels |= {original(target.name): target.classes for target in targets}
        labels = {} if self.encoding.windows else labels | dict(self.labels)

        def respell(name: str, column: Column) -> Column:
            style = styles.get(name, Style())
            column = as_amounts(column) if name in numbers or name in self.styles else column
            if labels.get(name):
                return respell_as_labels(column, labels[name], any_case=not style.exact_case)
            if style.is_date:
                return column.stating(Style(zone=style.zone, first_year=style.first_year))
            return as_flags(column) if is_flag(style, largest.get(name, 1.0)) else column

        table = table.name_pixels_as(self.picture).headed_as(self.headings)
        if self.picture and not table.picture and self.picture.names <= set(table.names):
            table = replace(table, picture=self.picture)
        return table.changed(filter(None, [*styles, *labels]), respell)


@dataclass(frozen=True, eq=False)
class InheritedNetwork:
    """Holds the weights, and perhaps the layers, that a task takes from an earlier model."""

    members: Floats  # restarts take them in turn; a weight that starts afresh is NaN
    network: Network | None  # where the spec states no layers

    def list_fresh_layers(self, network: Network) -> list[str]:
        """Names the layers that have any weight to draw."""
        layers = network.unpack(self.members[0]).items()
        return [name for name, arrays in layers if any(np.isnan(x).any() for x in arrays.values())]

    def weights(self, plan: Plan, network: Network) -> Floats:
        """Returns the members' weights, with 0 for the connections and biases the plan lacks."""
        flat = self.members.astype(FLOAT_TYPES[plan.train.precision])
        for layer, arrays in zip(plan.layers, network.unpack(flat).values(), strict=True):
            if layer.mask is not None:
                arrays["weights"][:, np.equal(layer.mask, 0)] = 0
            if not layer.has_biases:
                arrays["biases"][:] = 0
        return flat
