"""A digest of functions and classes, which is the same wherever the same code defines them."""

import dis
import hashlib
from collections.abc import Iterator, Mapping, Set
from dataclasses import Field
from functools import partial
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np


def fingerprint(definitions: tuple[tuple[str, Any], ...]) -> bytes:
    """Digests the plugins' code with the values that it reads, but not its place or comments.

    Code from other modules than the plugins' own counts only by its name, as for a plugin's file.
    """
    walk = _Walk({definition.__module__ for _, definition in definitions})
    return hashlib.sha256(repr(walk.describe(definitions)).encode()).digest()


class _Walk:
    """Describes values, and all that they lead to, as nested lists of text."""

    def __init__(self, modules: set[str]) -> None:
        self._modules = modules
        self._within: set[int] = set()  # the values being described, which may lead to themselves

    def describe(self, value: Any) -> object:
        if isinstance(value, Number | str | bytes | range | slice | np.ufunc | None):
            return repr(value)
        if id(value) in self._within:
            return "itself"
        self._within.add(id(value))
        parts = [self.describe(part) for part in self._list_parts(value)]
        self._within.remove(id(value))
        return [type(value).__name__, sorted(parts, key=repr) if isinstance(value, Set) else parts]

    def _list_parts(self, value: Any) -> list[Any]:
        match value:
            case ModuleType():
                return [value.__name__]
            case FunctionType() | type() if value.__module__ not in self._modules:
                return [value.__module__, value.__qualname__]
            case FunctionType():
                names = dict.fromkeys(_list_globals(value.__code__))
                read = {x: value.__globals__[x] for x in names if x in value.__globals__}
                enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
                defaults = value.__defaults__, value.__kwdefaults__
                return [value.__name__, value.__code__, defaults, read, enclosed, vars(value)]
            case CodeType():
                return [value.co_code, value.co_names, value.co_consts]
            case type():
                own = {name: x for name, x in vars(value).items() if _is_behaviour(name)}
                return [value.__name__, value.__bases__, own]
            case Field():
                return [value.default, value.default_factory]
            case staticmethod() | classmethod() | MethodType():
                return [value.__func__]
            case property():
                return [value.fget]
            case partial():
                return [value.func, value.args, value.keywords]
            case np.ndarray() if value.dtype.hasobject:
                return [value.tolist()]
            case np.ndarray():
                return [value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).digest()]
            case Mapping():
                return list(value.items())
            case tuple() | list() | Set():
                return list(value)
            case _ if type(value).__module__ in self._modules:
                return [type(value), getattr(value, "__dict__", None)]
        return [getattr(value, "__name__", None)]


def _list_globals(code: CodeType) -> Iterator[str]:
    """Yields the names of the globals that the code reads, in its inner functions too."""
    yield from (x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_globals(constant)


def _is_behaviour(name: str) -> bool:
    """Tells whether a class's attribute is its author's, and not Python's own bookkeeping."""
    return not name.startswith("__") or name in (
        "__dataclass_fields__",
        "__post_init__",
        "__call__",
    )
