"""Finding plugins, describing their settings, and making them from a plan's calls."""

from nnspec.registry.loading import BUILT_IN
from nnspec.registry.plugin import Plugin
from nnspec.registry.registry import (
    KINDS,
    CheckedPlugins,
    Plugins,
    Registry,
    check_plugins,
    load_registry,
    plugin_files,
)
