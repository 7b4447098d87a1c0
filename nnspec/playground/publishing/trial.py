"""Tries a lesson as a visitor would. This runs in the browser's Python, under Node."""

import ast
import json
import marshal
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, find_spec
from typing import Any

from nnspec.diagnostics import SpecError
from nnspec.playground.messages import Command, Json, format_error_as_sentence
from nnspec.playground.web_worker import LESSON, PublishedTab
from nnspec.support.startup import beside_bytecode

_FIRST_KINDS = ("document", "check", "scene", "frame")  # in the order in which they are shown
_HARMLESS = "Training diverged"  # which is the spec's own doing, and may be the lesson


def try_lesson() -> str:
    """Returns JSON with the page's first `messages`, its `faults` and the data files `opened`."""
    messages: dict[str, Json] = {}
    faults: list[str] = []
    opened: set[str] = set()

    def hear(kind: str, text: str, memory: object) -> None:
        messages[kind] = message = json.loads(text)
        if kind == "notice" and message["content"]["fault"]:
            faults.append(message["content"]["text"])

    def note_opened_file(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(path := arguments[0], str | os.PathLike):
            opened.add(os.path.relpath(path, LESSON / "spec"))

    def obey(*commands: Command) -> None:
        tab.take_turn(json.dumps(commands))

    try:
        tab = PublishedTab(json.dumps({"labels": {"command": "", "identity": ""}}), hear)
        sys.addaudithook(note_opened_file)
        tab.connect()
        obey()
        first = [messages[kind] for kind in _FIRST_KINDS if kind in messages]
        faults += [*_describe_errors(messages), *_describe_missing_imports()]
        for name in () if faults else ("row", "close", "epoch", "model"):
            obey({"do": name})
    except SpecError as fault:
        first, faults = [], [*_describe_missing_imports()] or [format_error_as_sentence(fault)]
    faults = [fault for fault in faults if not fault.startswith(_HARMLESS)]
    return json.dumps({"messages": first, "faults": faults, "opened": sorted(opened)})


def compile_imported_modules() -> dict[str, bytes]:
    """Returns each imported module's bytecode, and the files that spare a start other work."""
    made = {}
    for module in list(sys.modules.values()):
        loader = getattr(getattr(module, "__spec__", None), "loader", None)
        if isinstance(loader, SourceFileLoader):
            code = marshal.dumps(loader.get_code(loader.name))
            made[f"{loader.path[1:]}c"] = MAGIC_NUMBER + bytes(12) + code  # a header with no date
    caches = beside_bytecode("any").parent.glob("*.cache")
    return made | {str(file)[1:]: file.read_bytes() for file in caches}


def _describe_errors(messages: dict[str, Json]) -> Iterator[str]:
    for found in messages["check"]["content"]["diagnostics"] if "check" in messages else ():
        if found["severity"] == "error":
            line = f"line {found['span'][0]}: " if found["span"] else ""
            yield line + "; ".join(filter(None, [found["message"], found["help"]]))


def _describe_missing_imports() -> Iterator[str]:
    """Yields a cause for each library that a plugin file needs, even if this spec does not."""
    for file in sorted((LESSON / "plugins").glob("*")):
        for name in dict.fromkeys(_list_needed_libraries(ast.parse(file.read_bytes()))):
            with suppress(ValueError):  # it is imported, but has no record of where from
                if not find_spec(name):
                    yield f"the plugin file `{file.name}` imports `{name}`, which a browser lacks"


def _list_needed_libraries(node: ast.AST) -> Iterator[str]:
    """Yields what the code imports, unless that is under an `if` or a `try`."""
    match node:
        case ast.Import(names=names):
            yield from (alias.name.partition(".")[0] for alias in names)
        case ast.ImportFrom(module=str(module), level=0):
            yield module.partition(".")[0]
        case ast.If() | ast.Try():
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _list_needed_libraries(child)
