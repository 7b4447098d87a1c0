"""A plugin under test."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nnspec.registry import Plugin, Registry
from nnspec.wording import spelt_call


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

    @property
    def call(self) -> str:
        """As a spec writes it."""
        return spelt_call(self.plugin.name, self.settings)
