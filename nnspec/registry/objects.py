"""Plugins that a caller gives as functions and classes, such as those of a notebook's cell."""

import inspect
import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import CodeType
from typing import Any

from nnspec.diagnostics import Span, error, locate_code, nearest
from nnspec.hookspecs import HOOKS
from nnspec.registry.fingerprint import fingerprint
from nnspec.registry.loading import HookError, check_definition
from nnspec.registry.plugin import Plugin
from nnspec.wording import brief, listed

# A key of `plugins={...}` is its hook's name without the prefix.
_KINDS_BY_KEY = {hook.removeprefix("nnspec_"): kind for kind, hook in HOOKS.items()}


@dataclass(frozen=True)
class PluginObjects:
    """Plugins that were given as objects. A worker gets copies, since it cannot import a cell."""

    definitions: tuple[tuple[str, Any], ...]  # each with its kind

    @staticmethod
    def check(given: Mapping[Any, Any]) -> "PluginObjects":
        """Makes them from a mapping such as `{"activations": [bent]}`, or raises SpecError."""
        definitions = []
        for key, listing in given.items():
            kind = _find_kind(key)
            is_several = isinstance(listing, Iterable) and not isinstance(listing, str)
            for definition in listing if is_several else [listing]:
                try:
                    definitions.append((kind, check_definition(kind, definition)))
                except HookError as fault:
                    message = f'in `plugins["{key}"]`, {fault}'
                    raise error("broken-plugin", message, _locate(definition)) from None
        return PluginObjects(tuple(definitions))

    def plugins(self) -> list[Plugin]:
        return [Plugin(kind, x, _name_origin(x)) for kind, x in self.definitions]

    @cached_property
    def source(self) -> bytes:
        """Bytes that change with the plugins' code and with what it reads, for a checkpoint."""
        return fingerprint(self.definitions)

    def __reduce__(self) -> tuple[Callable[..., "PluginObjects"], tuple[Any, ...]]:
        from nnspec.support.pickling import pickle_by_value  # slow to import, and seldom needed

        try:
            pickled = pickle_by_value(self.definitions)
        except Exception as fault:
            names = listed([definition.__name__ for _, definition in self.definitions])
            message = f"{names} cannot be copied to another process: {fault}"
            advice = "let a plugin read no open file, lock or connection, or put it in a file"
            raise error("broken-plugin", message, help=advice) from fault
        return _unpickle, (pickled,)


def _unpickle(pickled: bytes) -> PluginObjects:
    return PluginObjects(pickle.loads(pickled))


def _find_kind(key: object) -> str:
    if key in _KINDS_BY_KEY:
        return _KINDS_BY_KEY[str(key)]
    guess, kinds = nearest(str(key), _KINDS_BY_KEY), ", ".join(f"`{x}`" for x in _KINDS_BY_KEY)
    advice = f"the nearest kind is `{guess}`" if guess else f"the kinds are {kinds}"
    raise error("wrong-call", f"`{brief(str(key), 60)}` is no kind of plugin", help=advice)


def _find_code(definition: object) -> CodeType | None:
    """Finds a function's code, or that of the first method that a class's author wrote."""
    members = vars(definition).values() if inspect.isclass(definition) else [definition]
    written = (inspect.unwrap(x).__code__ for x in members if inspect.isfunction(x))
    return next((code for code in written if not code.co_name.startswith("__")), None)


def _locate(definition: object) -> Span | None:
    code = _find_code(definition)
    return locate_code(code.co_filename, code.co_firstlineno) if code else None


def _name_origin(definition: object) -> str:
    place = _locate(definition)
    return str(Span(place.file, place.line)) if place else "plugins="
