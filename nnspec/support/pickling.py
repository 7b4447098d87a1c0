"""Copying a user's functions and classes as they are now, with the values that they read."""

import marshal
import sys
from contextlib import ExitStack
from io import BytesIO
from threading import RLock
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from nnspec.diagnostics import name_code_file
from nnspec.support.own_code import is_own_module, list_names, pick_attributes

_registering = RLock()  # cloudpickle has one list of the modules that it copies


def pickle_by_value(value: object) -> bytes:
    """Pickles a value with the user's own code that it holds, which keeps its cells' names.

    One of the user's modules is copied with only the attributes that this code names.
    """
    names: set[str] = set()
    with _registering, ExitStack() as registrations:
        while True:  # an attribute may be a function, which names further attributes
            stream = BytesIO()
            pickler = _Pickler(stream, names, registrations)
            pickler.dump(value)
            if not pickler.has_copied_module or pickler.names_seen <= names:
                return stream.getvalue()
            names = names | pickler.names_seen


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Copies the user's modules too, and keeps the place of each piece of code for messages."""

    def __init__(self, stream: BytesIO, names: set[str], registrations: ExitStack) -> None:
        super().__init__(stream)
        self._names, self._registrations = names, registrations
        self.names_seen, self.has_copied_module = set[str](), False

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(self._copy_code(value)),)
        if isinstance(value, ModuleType) and is_own_module(value):
            self.has_copied_module = True
            return ModuleType, (value.__name__,), pick_attributes(value, self._names)
        if isinstance(value, FunctionType | type) and is_own_module(value.__module__):
            self._register(sys.modules[value.__module__])
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and len(reduced) > 2:
            # With its tracking number, opening the copy here would overwrite the class itself.
            make, (*arguments, _, extra), *state = reduced
            return make, (*arguments, None, extra), *state
        return reduced

    def _register(self, module: ModuleType) -> None:
        if module.__name__ not in {"__main__", *cloudpickle.list_registry_pickle_by_value()}:
            cloudpickle.register_pickle_by_value(module)
            self._registrations.callback(cloudpickle.unregister_pickle_by_value, module)

    def _copy_code(self, code: CodeType) -> CodeType:
        self.names_seen |= list_names(code)
        constants = (self._copy_code(x) if isinstance(x, CodeType) else x for x in code.co_consts)
        return code.replace(co_filename=name_code_file(code.co_filename), co_consts=(*constants,))
