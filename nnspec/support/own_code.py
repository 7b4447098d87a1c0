"""Which code is a user's own, and so may change while Python runs, and which names it reads."""

import sys
from pathlib import PurePath
from types import CodeType, ModuleType

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


def is_own_module(module: ModuleType | str | None) -> bool:
    """Tells whether a module, or the one of this name, is the user's and not a library's."""
    found = sys.modules.get(module) if isinstance(module, str) else module
    if not isinstance(found, ModuleType):
        return False
    if found.__name__ == "__main__":
        return True
    if found.__name__.partition(".")[0] in ("nnspec", *sys.stdlib_module_names):
        return False
    file = vars(found).get("__file__")
    if file and not file.endswith(".py"):
        return False
    places = [file] if file else vars(found).get("__path__", ())
    return all(_LIBRARY_FOLDERS.isdisjoint(PurePath(place).parts) for place in places)


def list_names(code: CodeType) -> set[str]:
    """Lists the names by which code may read an attribute, also through `getattr`."""
    names = {*code.co_names, *(x for x in code.co_consts if isinstance(x, str))}
    return {name for name in names if not name.startswith("__")}


def pick_attributes(holder: object, names: set[str]) -> dict[str, object]:
    """Picks those of a module's or an object's attributes that have one of these names."""
    attributes = getattr(holder, "__dict__", {})
    return {name: attributes[name] for name in sorted(names.intersection(attributes))}
