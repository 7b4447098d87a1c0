"""Finding plugins, describing their settings, and making them from a plan's calls."""

from nnspec.registry.loading import BUILT_IN
from nnspec.registry.plugin import Plugin, PluginSetting, Problem
from nnspec.registry.registry import KINDS, Registry, load_registry

__all__ = ["BUILT_IN", "KINDS", "Plugin", "PluginSetting", "Problem", "Registry", "load_registry"]
