"""Importing plugin modules, and asking each for its definitions."""

import inspect
import pkgutil
import sys
import traceback
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, is_dataclass
from functools import cache, lru_cache
from importlib import import_module
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from threading import RLock
from types import ModuleType
from typing import Any

import pluggy

from nnspec.diagnostics import Diagnostic, Span, error, nearest
from nnspec.hookspecs import HOOKS, Hooks
from nnspec.registry.plugin import Plugin, union_advice
from nnspec.wording import brief

BUILT_IN = "built-in"

# What a class of each kind must have, in any one of the listed ways.
_MEMBERS: dict[str, list[tuple[str, ...]]] = {
    "layer": [("start", "forward")],
    "optimiser": [("start", "update"), ("begin", "step")],
    "stopping_rule": [("start", "update"), ("folds", "limit", "epochs")],
    "loss": [("reduction", "error")],
    "initialiser": [("draw",)],
    "order": [("arrange",)],
}
_FUNCTIONS = ("activation", "schedule", "pace")
_loading = RLock()  # so that no thread finds a module that another is still running


class HookError(Exception):
    """A module or a definition that does not keep to the hooks."""


@dataclass(frozen=True)
class PluginFile:
    """A `--plugin` file. Its source goes with it, so a worker needs no copy on disk."""

    path: str
    source: bytes

    @staticmethod
    def read(path: str | Path) -> "PluginFile":
        try:
            return PluginFile(str(path), Path(path).read_bytes())
        except OSError as fault:
            message = f"the plugin file `{path}` cannot be read: {str(fault.strerror).lower()}"
            raise error("missing-plugin", message) from fault

    def plugins(self) -> list[Plugin]:
        try:
            with _loading:
                return _collect_plugins(self.path, self._module())
        except (Exception, SystemExit) as fault:
            message = f"the plugin file cannot be used: {_cause(fault)}"
            span, advice = self._place(fault), union_advice(fault)
            raise error("broken-plugin", message, span, advice) from fault

    def _module(self) -> ModuleType:
        # Dataclasses and pickle look a module up by name, the same in every process.
        name = f"nnspec_plugin_{zlib.crc32(self.source):08x}_{len(self.source)}"
        if name not in sys.modules:
            module = sys.modules[name] = ModuleType(name)
            module.__file__ = self.path
            try:
                exec(compile(self.source, self.path, "exec"), vars(module))
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]

    def _place(self, fault: BaseException) -> Span:
        if isinstance(fault, SyntaxError) and fault.filename == self.path:
            text = (fault.text or "").rstrip()
            return Span(self.path, fault.lineno or 0, fault.offset or 0, excerpt=text)
        for frame in reversed(traceback.extract_tb(fault.__traceback__)):
            if frame.filename == self.path:
                return Span(self.path, frame.lineno or 0, excerpt=frame.line or "")
        return Span(self.path)


@cache
def built_in_plugins() -> Sequence[Plugin]:
    package = import_module("nnspec.plugins")
    modules = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    return _collect_plugins(BUILT_IN, *(import_module(module.name) for module in modules))


def installed_plugins() -> Iterator[Plugin | Diagnostic]:
    """Loads the entry points one by one, so that a broken package is named and the rest work."""
    for point in _find_entry_points(tuple(map(_stamp_folder, sys.path))):
        origin = point.dist.name if point.dist else point.name
        try:
            yield from _collect_plugins(origin, point.load())
        except (Exception, SystemExit) as fault:
            message = f"the installed plugin `{origin}` is left out: {_cause(fault)}"
            advice = union_advice(fault) or "mend or uninstall it"
            yield Diagnostic("broken-plugin", message, None, advice, "warning")


@lru_cache(maxsize=1)
def _find_entry_points(path_stamps: object) -> EntryPoints:
    """Scans the packages again only when `sys.path`, or a folder on it, has changed."""
    return entry_points(group="nnspec")


def _stamp_folder(folder: str) -> object:
    try:
        status = Path(folder).stat()
    except (OSError, ValueError):
        return folder
    return folder, status.st_ino, status.st_mtime_ns


def _cause(fault: BaseException) -> str:
    if isinstance(fault, HookError):
        return str(fault)
    return f"{type(fault).__name__}: {fault.msg if isinstance(fault, SyntaxError) else fault}"


def _collect_plugins(origin: str, *modules: object) -> list[Plugin]:
    manager = pluggy.PluginManager("nnspec")
    manager.add_hookspecs(Hooks)
    for module in reversed(modules):  # pluggy calls the last registered first
        _check_hook_names(manager, module)
        manager.register(module)
    manager.check_pending()
    plugins = []
    for kind, hook in HOOKS.items():
        for definitions in getattr(manager.hook, hook)():
            if callable(definitions):
                raise HookError(f"`{hook}` must return a list")
            plugins += [Plugin(kind, check_definition(kind, x), origin) for x in definitions]
    if not plugins:
        message = "it offers nothing; a hook such as `nnspec_activations` must return a list"
        raise HookError(message)
    return plugins


def _check_hook_names(manager: pluggy.PluginManager, module: object) -> None:
    for name in dir(module):
        if not (name.startswith("nnspec_") and inspect.isroutine(getattr(module, name))):
            continue
        options = manager.parse_hookimpl_opts(module, name)
        if options is None:
            raise HookError(f"`{name}` needs the decorator `@nnspec.hookimpl`")
        if name not in HOOKS.values() and not (options["specname"] or options["optionalhook"]):
            guess = nearest(name, HOOKS.values())
            advice = f"; the nearest is `{guess}`" if guess else ""
            raise HookError(f"`{name}` is no hook{advice}")


def check_definition(kind: str, definition: Any) -> Any:
    """Returns the function or class if it has the form of this kind, or raises HookError."""
    noun = kind.replace("_", " ")
    is_function = inspect.isfunction(definition)
    if not (is_function or inspect.isclass(definition)) or not definition.__name__.isidentifier():
        given = brief(repr(definition), 80)
        raise HookError(f"each {noun} must be a named function or class, not `{given}`")
    named = f"the {noun} `{definition.__name__}`"
    if kind in _FUNCTIONS and not is_function:
        raise HookError(f"{named} must be a function")
    if (kind in _MEMBERS or not is_function) and not is_dataclass(definition):
        raise HookError(f"{named} must be a class with `@dataclass(frozen=True)`")
    members = {*dir(definition), *getattr(definition, "__dataclass_fields__", ())}
    if kind in _MEMBERS and not any(members.issuperset(way) for way in _MEMBERS[kind]):
        raise HookError(f"{named} needs " + " and ".join(f"`{x}`" for x in _MEMBERS[kind][0]))
    return definition
