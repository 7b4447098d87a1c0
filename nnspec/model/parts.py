"""What a trained model consists of, which is all that saving, exporting and showing it read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nnspec.committee import Committee
from nnspec.encoding import Encoding
from nnspec.model.baselines import Baselines
from nnspec.model.source import Source
from nnspec.network import Network
from nnspec.plan import Call
from nnspec.registry import Registry


@dataclass(frozen=True, eq=False, repr=False)
class ModelParts:
    encoding: Encoding
    network: Network
    committee: Committee
    baselines: Baselines | None = None
    source: Source = field(default_factory=Source)
    # Untraced activations, by their layer's name and their place among its heads.
    plugins: Mapping[tuple[str, int], Call] = field(default_factory=dict)
    registry: Registry | None = None  # with the plugin files, which may hold its data's reader

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `predict` needs, in the order in which it reads an array's."""
        names = {self.source.origin(each.name): None for each in self.encoding.fields}
        unnamed = all(name.startswith("column") and name[6:].isdecimal() for name in names)
        return tuple(sorted(names, key=lambda name: int(name[6:])) if unnamed else names)

    @property
    def target_columns(self) -> tuple[str, ...]:
        names = (name for target in self.encoding.targets for name in target.columns)
        return tuple(dict.fromkeys(map(self.source.origin, names)))
