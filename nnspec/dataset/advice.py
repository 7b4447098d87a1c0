"""Turning "give the reader an option" into the whole line to paste."""

import re
from dataclasses import replace

from nnspec.diagnostics import Diagnostic
from nnspec.plan import Call
from nnspec.registry import Registry
from nnspec.registry.schema import spelt
from nnspec.table.wording import as_string

_OPTION = re.compile(r"give the reader `(\w+) = ([^`]*)`")


def data_line(call: Call, registry: Registry, added: dict[str, str] | None = None) -> str:
    """The shortest `data` statement for the call. `added` holds options as a spec writes them."""
    plugin = registry.find("reader", call.name)
    defaults = plugin.defaults if plugin else {}
    options = {
        name: spelt(value)
        for name, value in call.arguments.items()
        if name != "path" and value != defaults.get(name)
    }
    for name, text in (added or {}).items():
        extends = name in options and text.startswith("[")
        options[name] = f"{options[name][:-1]}, {text[1:]}" if extends else text
    path = as_string(call.arguments["path"])
    arguments = ", ".join([path, *(f"{name} = {text}" for name, text in options.items())])
    return f"data {call.name}({arguments})"


def with_data_line(diagnostic: Diagnostic, call: Call, registry: Registry) -> Diagnostic:
    """`call` is the spec's `data` reader, whose options its other files reuse."""

    def line(found: re.Match[str]) -> str:
        return f"write `{data_line(call, registry, {found[1]: found[2]})}`"

    return replace(diagnostic, help=diagnostic.help and _OPTION.sub(line, diagnostic.help))
