"""The plugin that is being checked, and the two ways in which a check can end early."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nnspec.registry import Plugin, Registry


class Failed(Exception):
    """The plugin does not pass a check; the message says how."""


class Skipped(Exception):
    """A check does not apply to this plugin; the message says why."""


@dataclass(frozen=True)
class PluginUnderTest:
    registry: Registry
    plugin: Plugin
    settings: Mapping[str, Any]

    def create(self) -> Any:
        return self.plugin.create(self.settings)
