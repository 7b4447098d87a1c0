"""Checks for plugin authors. The built-in plugins pass the same ones."""

from nnspec.testing.checks import Finding, assert_plugin, check_plugin

__all__ = ["Finding", "assert_plugin", "check_plugin"]
