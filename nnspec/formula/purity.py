"""Finds code whose result may change between calls, which tracing would freeze into a constant."""

import builtins
import dis
import inspect
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache, partial
from numbers import Number
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from nnspec.formula import tracer

_Step = tuple[str, Any, int]
_PURE = {
    id(function)
    for module, names in (
        (builtins, "abs all any bool dict divmod enumerate float int len list max min pow range"),
        (builtins, "reversed round sorted sum super tuple zip ValueError"),
        (math, " ".join(name for name in vars(math) if not name.startswith("_"))),
        (np, " ".join(name for name in tracer.ELEMENTWISE if name in vars(np))),
        (np, "errstate finfo float64"),
        (tracer, "erf sigmoid softplus"),
    )
    for function in (getattr(module, name) for name in names.split())
}
_SIDE_EFFECTS = {
    "STORE_GLOBAL": "it changes the global `{}`",
    "STORE_ATTR": "it changes the attribute `{}`",
    "IMPORT_NAME": "it imports `{}` as it runs",
}
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_SUBSCRIPTS = (("BINARY_SUBSCR", None), ("BINARY_OP", 26))  # before Python 3.14, and since
_UNKNOWN = object()


def impurity(plugin: Any, *methods: str, arrays: bool = False) -> tracer.Untraceable | None:
    """Finds the first thing beyond mathematics that a function, or an object's methods, reach.

    Code on whole `arrays` may also use constant ones, and all of NumPy but its random numbers.
    """
    inspection = _Inspection(plugin, arrays)
    for root in [getattr(type(plugin), name) for name in methods] or [plugin]:
        for cause in inspection.faults(root, "it"):
            fault = tracer.Untraceable(cause)
            fault.place = inspection.place
            return fault
    return None


def _suits_arrays(value: Any) -> bool:
    """Accepts constants, errors, and the parts of Python and NumPy that draw no random numbers."""
    home = getattr(value, "__module__", None) or type(getattr(value, "__self__", value)).__module__
    is_numpy = home.partition(".")[0] == "numpy" and not home.startswith("numpy.random")
    is_error = isinstance(value, type) and issubclass(value, Exception)
    return is_numpy or is_error or (home == "builtins" and not isinstance(value, ModuleType))


class _Inspection:
    def __init__(self, owner: Any, arrays: bool) -> None:
        self.owner, self.arrays = owner, arrays
        self.place: tuple[str, int] | None = None  # the file and the line being looked at
        self.settings = {field.name for field in fields(owner)} if is_dataclass(owner) else set()
        self.seen: set[int] = set()

    def faults(self, value: Any, name: str) -> Iterator[str]:
        if id(value) in _PURE or isinstance(value, Number | str | np.ufunc | None):
            return
        if isinstance(value, tuple | frozenset):
            for item in value:
                yield from self.faults(item, name)
        elif isinstance(value, partial):
            yield from self.faults(value.func, name)
        elif isinstance(value, staticmethod | classmethod):
            yield from self.faults(value.__func__, name)
        elif isinstance(value, property):
            yield from self.faults(value.fget, name)
        elif self.arrays and _suits_arrays(value):
            return
        elif not (callable(value) or isinstance(value, ModuleType)):
            advice = "copy any fixed number in it to a plain variable or a setting"
            yield f"it uses `{name}`, which may change between calls; {advice}"
        elif not isinstance(value, FunctionType) or value.__module__.startswith("numpy"):
            kind = "NumPy's" if self.arrays else "element-wise"
            yield f"it uses `{name}`, which is neither a constant nor {kind} mathematics"
        elif id(value) not in self.seen:
            self.seen.add(id(value))
            defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
            yield from self.faults(defaults, f"a default of {value.__name__}")
            yield from self._code_faults(value, value.__code__)

    def _code_faults(self, function: FunctionType, code: CodeType) -> Iterator[str]:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        steps = _instructions(code)
        for index, (operation, name, line) in enumerate(steps):
            self.place = code.co_filename, line
            if operation in _SIDE_EFFECTS:
                yield _SIDE_EFFECTS[operation].format(name)
            elif operation == "STORE_DEREF" and name in cells:
                yield f"it changes the outer variable `{name}`"
            elif operation == "LOAD_GLOBAL" and _is_reassigned(name, function.__globals__):
                yield f"it reads the global `{name}`, which changes"
            elif operation == "LOAD_GLOBAL":
                value = function.__globals__.get(name, vars(builtins).get(name))
                if not _reads_constant(value, steps[index:], function.__globals__):
                    yield from self.faults(*_through_modules(value, name, steps[index + 1 :]))
            elif operation == "LOAD_DEREF" and name in cells and name != "__class__":
                value = cells[name].cell_contents
                yield from self.faults(*_through_modules(value, name, steps[index + 1 :]))
            elif operation in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
                yield from self._attribute_faults(name)
            elif isinstance(name, CodeType):
                yield from self._code_faults(function, name)

    def _attribute_faults(self, name: str) -> Iterator[str]:
        """Inspects the plugin's attributes of this name, since the code may be reading them."""
        for holder in (self.owner, *type(self.owner).__mro__[:-1]):
            attributes = getattr(holder, "__dict__", {})
            if is_dataclass(self.owner) and name in attributes and name not in self.settings:
                yield from self.faults(attributes[name], name)


@cache
def _instructions(code: CodeType) -> list[_Step]:
    """Lists each instruction's name, argument and line."""
    steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    return [(x.opname, x.argval, (x.positions and x.positions.lineno) or 0) for x in steps]


def _through_modules(value: Any, name: str, following: list[_Step]) -> tuple[Any, str]:
    """Follows `np.random.normal` to its end."""
    for operation, attribute, _ in following:
        is_attribute = operation in ("LOAD_ATTR", "LOAD_METHOD")
        if not (is_attribute and isinstance(value, ModuleType | type)):
            break
        value, name = getattr(value, attribute, None), f"{name}.{attribute}"
    return value, name


def _reads_constant(holder: Any, steps: list[_Step], module: dict[str, Any]) -> bool:
    """Tells whether the steps take a number from a global that no function may change."""
    name = steps[0][1]
    return _leads_to_number(holder, steps[1:]) and not any(
        _changes_holder(user, name, holder) for user in _list_users(name, module)
    )


def _leads_to_number(value: Any, steps: list[_Step]) -> bool:
    """Tells whether stored attributes and constant keys, as in `.rates["first"]`, give a number."""
    following = iter(steps)
    for operation, key, _ in following:
        if operation == "LOAD_ATTR":
            value = inspect.getattr_static(owner := value, key, _UNKNOWN)
            value = getattr(owner, key, _UNKNOWN) if inspect.ismemberdescriptor(value) else value
        elif operation in _CONSTANTS and next(following)[:2] in _SUBSCRIPTS:
            value = _look_up(value, key)
        else:
            break
        if isinstance(value, Number | str | None):
            return True
    return False


def _look_up(holder: Any, key: Any) -> Any:
    with suppress(LookupError, TypeError):
        if type(holder) in (dict, list, tuple, np.ndarray):
            return holder[key]
    return _UNKNOWN


def _changes_holder(steps: list[_Step], name: str, holder: Any) -> bool:
    """Tells whether the steps may change a global: they use it for more than to read a number."""
    starts = (at for at, step in enumerate(steps) if step[:2] == ("LOAD_GLOBAL", name))
    return not all(_leads_to_number(holder, steps[at + 1 :]) for at in starts)


def _is_reassigned(name: str, module: dict[str, Any]) -> bool:
    users = _list_users(name, module)
    return any(step[:2] == ("STORE_GLOBAL", name) for steps in users for step in steps)


def _list_users(name: str, module: dict[str, Any]) -> list[list[_Step]]:
    """Lists the steps of each of a module's functions and methods that mentions a name."""
    members = list(module.values())
    members += [item for kind in members if isinstance(kind, type) for item in vars(kind).values()]
    functions = (member for member in members if isinstance(member, FunctionType))
    return [_instructions(x.__code__) for x in functions if name in x.__code__.co_names]
