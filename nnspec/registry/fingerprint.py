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

from nnspec.support.own_code import is_own_module, list_names, pick_attributes


def fingerprint(definitions: tuple[tuple[str, Any], ...]) -> bytes:
    """Digests the plugins' code with the values that it reads, but not its place or comments.

    A library's code counts only by its name.
    """
    modules, names = {definition.__module__ for _, definition in definitions}, set[str]()
    while True:  # an attribute may be a function, which names further attributes
        walk = _Walk(modules, names)
        description = walk.describe(definitions)
        if walk.names_seen <= names:
            return hashlib.sha256(repr(description).encode()).digest()
        names = names | walk.names_seen


class _Walk:
    """Describes values, and all that they lead to, as nested lists of text."""

    def __init__(self, modules: set[str], names: set[str]) -> None:
        """`modules` define the plugins, and `names` are the attributes that count."""
        self._modules, self._names, self.names_seen = modules, names, set[str]()
        self._described: set[int] = set()  # the code of the user's other modules, which counts once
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
            case ModuleType() if is_own_module(value):
                return [value.__name__, pick_attributes(value, self._names)]
            case ModuleType():
                return [value.__name__]
            case FunctionType() | type() if not self._admit_code(value):
                return [value.__module__, value.__qualname__]
            case FunctionType():
                names = dict.fromkeys(_list_globals(value.__code__))
                read = {x: value.__globals__[x] for x in names if x in value.__globals__}
                enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
                defaults = value.__defaults__, value.__kwdefaults__
                return [value.__name__, value.__code__, defaults, read, enclosed, vars(value)]
            case CodeType():
                self.names_seen |= list_names(value)
                return [value.co_code, value.co_names, value.co_consts]
            case type():
                own = {name: x for name, x in vars(value).items() if _is_behaviour(name)}
                return [value.__name__, value.__bases__, own]
            case Field():
                return [value.default, value.default_factory]
            case MethodType():
                return [value.__func__, value.__self__]
            case staticmethod() | classmethod():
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
            case _ if self._is_own(type(value)):
                slots = [getattr(value, x, None) for x in getattr(value, "__slots__", ())]
                return [type(value), getattr(value, "__dict__", None), *slots]
            case _ if hasattr(type(value), "__array__"):  # a frame or a series
                return [np.asarray(value)]
        # Any other object counts by the attributes that are read, and any function that it wraps.
        held = pick_attributes(value, self._names | {"__wrapped__", "pyfunc"})
        return [getattr(value, "__name__", None), *held.items()]

    def _is_own(self, definition: FunctionType | type) -> bool:
        return definition.__module__ in self._modules or is_own_module(definition.__module__)

    def _admit_code(self, definition: FunctionType | type) -> bool:
        """Tells whether to describe a function or a class in full here, and notes that it was."""
        is_new = self._is_own(definition) and id(definition) not in self._described
        if definition.__module__ not in self._modules:
            self._described.add(id(definition))
        return is_new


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
