"""A model that was trained before, from which training goes on."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nnspec.arrays import FLOAT_TYPES, Floats
from nnspec.dataset import Lineage
from nnspec.dataset.seen import SeenRows
from nnspec.encoding import Encoding
from nnspec.network.committee import Committee
from nnspec.network.layers import Network
from nnspec.plan import Call, Data, Plan
from nnspec.table import Column, Style, Table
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

    def as_known(self, table: Table) -> Table:
        """Returns the table with headings, labels, flags and dates read as in the earlier model."""
        fields, targets = self.encoding.fields, self.encoding.targets
        original = Lineage(self.data.derived).original
        styles = {original(x.name): x.style for x in fields} | dict(self.styles)
        styles |= {original(target.name): target.style for target in targets}
        numbers = {original(x.name) for x in fields + targets if x.kind == "number"}
        largest = {original(field.name): max(-field.low, field.high) for field in fields}
        labels = {original(field.name): field.categories for field in fields}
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

        return table.headed_as(self.headings).changed(filter(None, [*styles, *labels]), respell)


@dataclass(frozen=True, eq=False)
class InheritedNetwork:
    """Holds the weights, and perhaps the layers, that a task takes from an earlier model."""

    members: Floats  # restarts take them in turn
    network: Network | None  # where the spec states no layers

    def weights(self, plan: Plan, network: Network) -> Floats:
        """Returns the members' weights, with 0 for the connections and biases the plan lacks."""
        flat = self.members.astype(FLOAT_TYPES[plan.train.precision])
        for layer, arrays in zip(plan.layers, network.unpack(flat).values(), strict=True):
            if layer.mask is not None:
                arrays["weights"][:, np.equal(layer.mask, 0)] = 0
            if not layer.has_biases:
                arrays["biases"][:] = 0
        return flat
