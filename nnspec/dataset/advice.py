"""Turning advice on a reader's option into the whole line to paste."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from nnspec.dataset.reading import path_of
from nnspec.diagnostics import Advice, Diagnostic, ReaderOption
from nnspec.plan import Call
from nnspec.registry import Registry
from nnspec.wording import as_string, spelt


def data_line(call: Call, registry: Registry) -> str:
    """The shortest `data` statement for the call."""
    plugin = registry.find("reader", call.name)
    defaults = plugin.defaults if plugin else {}
    options = [
        f"{name} = {spelt(value, quoted=True)}"
        for name, value in call.arguments.items()
        if name != "path" and value != defaults.get(name)
    ]
    arguments = ", ".join([as_string(path), *options] if (path := path_of(call)) else options)
    return f"data {call.name}({arguments})" if arguments else f"data {call.name}"


def with_data_line(diagnostic: Diagnostic, call: Call, registry: Registry) -> Diagnostic:
    """Words the help as a `data` line for `call`, whose options the spec's other files reuse."""

    def line(name: str, value: Any) -> str:
        return f"write `{data_line(Call(call.name, {**call.arguments, name: value}), registry)}`"

    advice = with_lines(diagnostic, call.arguments, line).help
    advice = "; ".join(filter(None, [advice, diagnostic.spec_help]))
    return replace(diagnostic, help=advice or None, spec_help=None)


def with_lines(
    diagnostic: Diagnostic, stated: Mapping[str, Any], line: Callable[[str, Any], str]
) -> Diagnostic:
    """Words each option of the help with `line`. A list keeps what is `stated` already."""

    def worded(option: ReaderOption) -> str:
        if isinstance(option.value, list):
            return line(option.name, [*(stated.get(option.name) or ()), *option.value])
        return line(option.name, option.value)

    if not isinstance(diagnostic.help, Advice):
        return diagnostic
    parts = (part if isinstance(part, str) else worded(part) for part in diagnostic.help.parts)
    return replace(diagnostic, help="".join(parts))
