"""Calls of plugins, checked against their schemas and completed with their defaults."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from nnspec.compiler.common import values
from nnspec.compiler.context import Context, SkipCheck, locate_errors_at, need
from nnspec.dataset import file_arguments, takes_path
from nnspec.diagnostics import Span, SpecError, error
from nnspec.language.advice import advise_on_layer_argument, unknown
from nnspec.language.tree import ColumnRange, Invocation, List, Named, Number, String, Value, Word
from nnspec.language.vocabulary import british
from nnspec.plan import Call
from nnspec.registry import Plugin
from nnspec.registry.plugin import alternatives, as_json, as_python
from nnspec.support.serialise import Schema
from nnspec.wording import listing

Arguments = dict[str, tuple[Span, Value]]  # each with the place of its name
_CONSTANTS = {"true": ("boolean", True), "false": ("boolean", False), "none": ("null", None)}


class StatedCall(NamedTuple):
    """A plugin's call, and the value in the spec that a message about it can point at."""

    call: Call
    value: Value


def read_call(
    context: Context, kind: str, value: Value, preset: Mapping[str, Any] | None = None
) -> Call:
    """Reads a plugin's call, with every argument. `preset` replaces some of its defaults."""
    plugin = _find_plugin(context, kind, value)
    given = _bind_arguments(plugin, value) if isinstance(value, Invocation) else {}
    schemas = plugin.schema["properties"]
    before = context.failures
    for name in [name for name in given if name not in schemas]:
        fault = unknown("argument", name, given.pop(name)[0], list(schemas))
        message = f"`{plugin.name}` has no argument `{name}`"
        if kind == "layer" and (habit := advise_on_layer_argument(plugin.name, name)):
            fault = replace(fault, help=habit, replacement=None)
        context.report(replace(fault, message=message, help=fault.help or "it takes none"))
    arguments = {name: preset[name] for name in schemas if preset and name in preset}
    for name, (_, item) in given.items():
        if name == "percent" and isinstance(item, Number):  # `percent = 5%` can only mean five
            item = Number(item.span, item.text.removesuffix("%"))
        arguments[name] = _to_json(context, item, schemas[name])
    for problem in plugin.problems(arguments):
        if problem.argument in given:
            item = given[problem.argument][1]
            is_whole = _takes_only_integers(schemas[problem.argument])
            is_fraction = isinstance(item, Number) and not item.is_whole
            code = values.NOT_WHOLE if is_fraction and is_whole else "wrong-argument"
            advice = kind == "layer" and advise_on_layer_argument(plugin.name, problem.argument)
            context.error(code, problem.message, item.span, advice or problem.help)
        elif context.failures == before:
            context.error("wrong-argument", problem.message, value.span, problem.help)
    if context.failures > before:
        raise SkipCheck
    complete = plugin.defaults | arguments
    call = Call(plugin.name, {n: as_json(as_python(complete[n], schemas[n])) for n in schemas})
    for name, path in file_arguments(plugin, call).items():
        record_file_read(context, path, given[name][1].span if name in given else value.span)
    return call


def record_file_read(context: Context, path: str, span: Span) -> None:
    """Records a file as one that the spec reads, or raises an error if it may not be named."""
    if not path.strip() or "\0" in path:
        raise error("missing-file", "this is not the name of a file", span)
    if not context.reads_files:
        raise SkipCheck
    with locate_errors_at(span):
        context.files.append(context.registry.locate(context.folder, path))


def read_calls(context: Context, kind: str, written: Iterable[Value]) -> list[StatedCall]:
    return context.attempt_all(lambda x: StatedCall(read_call(context, kind, x), x), written)


def find_named_plugin(context: Context, kind: str, value: Value) -> Plugin | None:
    """Returns the plugin of this kind that the value names or calls, if there is one."""
    name = value.name if isinstance(value, Invocation) else value
    return context.registry.find(kind, name.text) if isinstance(name, Word) else None


def is_row_generator(context: Context, value: Value) -> bool:
    """Tells whether the value names a reader that needs no file."""
    plugin = find_named_plugin(context, "reader", value)
    return plugin is not None and (not takes_path(plugin) or "path" in plugin.defaults)


def _find_plugin(context: Context, kind: str, value: Value) -> Plugin:
    if plugin := find_named_plugin(context, kind, value):
        return plugin
    noun, name = kind.replace("_", " "), value.name if isinstance(value, Invocation) else value
    if not isinstance(name, Word):
        advice = "write it without quotes" if isinstance(name, String) else None
        raise values.wrong(value, f"the {noun}", "a name", advice)
    raise SpecError(unknown(noun, name.text, name.span, context.registry.names(kind)))


def _bind_arguments(plugin: Plugin, call: Invocation) -> Arguments:
    names = {british(parameter.name): parameter.name for parameter in plugin.parameters}
    positional = [parameter.name for parameter in plugin.parameters if parameter.positional]
    given: Arguments = {}
    for index, argument in enumerate(call.arguments):
        if isinstance(argument, Named):
            name = names.get(british(argument.name.text), argument.name.text)
            if name in given:
                message = f"`{name}` is given twice"
                raise error("repeated", message, argument.span, "keep one of them")
            given[name] = argument.name.span, argument.value
        elif index and isinstance(call.arguments[index - 1], Named):
            message = "an argument with no name follows a named one"
            advice = f"as in `{plugin.signature}`; the decimal mark is a point"
            raise error("wrong-argument", message, argument.span, advice)
        elif index >= len(positional):
            raise _extra_argument_error(plugin, positional, argument)
        else:
            _refuse_number_as_columns(plugin, positional[index], argument)
            given[positional[index]] = argument.span, argument
    return given


def _refuse_number_as_columns(plugin: Plugin, name: str, argument: Value) -> None:
    """Refuses an unnamed number that lands on optional columns, since it is meant for another."""
    numeric = [key for key, value in plugin.defaults.items() if type(value) in (int, float)]
    is_columns = plugin.schema["properties"][name].get("format") == "columns"
    if isinstance(argument, Number) and is_columns and name in plugin.defaults and numeric:
        message = f"without a name, this is the `{name}` of `{plugin.name}`"
        advice = f"name it, as in `{plugin.name}({numeric[0]} = {argument.text})`"
        raise error("wrong-argument", message, argument.span, advice)


def _extra_argument_error(plugin: Plugin, positional: list[str], extra: Value) -> SpecError:
    if not plugin.parameters:
        message, advice = f"`{plugin.name}` takes no arguments", f"write just `{plugin.name}`"
    else:
        allowed = f"only {listing(positional)}" if positional else "no argument"
        message = f"`{plugin.name}` takes {allowed} without a name"
        advice = f"its arguments are `{plugin.signature}`"
    return error("wrong-argument", message, extra.span, advice)


def list_integer_arguments(plugin: Plugin, call: Invocation) -> list[Value]:
    """Lists the call's arguments that take whole numbers and no others."""
    schemas = plugin.schema["properties"]
    given = _bind_arguments(plugin, call).items()
    return [value for name, (_, value) in given if _takes_only_integers(schemas.get(name, {}))]


def _takes_only_integers(schema: Schema) -> bool:
    return _json_types(schema) & {"integer", "number"} == {"integer"}


def _json_types(schema: Schema) -> set[str]:
    """Returns the JSON types that the schema names, or none if it takes anything."""
    return {branch["type"] for branch in alternatives(schema) if "type" in branch}


def _to_json(context: Context, value: Value, schema: Schema) -> Any:
    """Returns a spec's value as the JSON type that the schema asks for."""
    branches, types = alternatives(schema), _json_types(schema)
    formats = {branch.get("format") for branch in branches}
    if "columns" in formats:
        items = value.items if isinstance(value, List) else [value]
        return [name for item in items for name in need(context.columns).select_and_load(item)]
    if "column" in formats and not (values.is_word(value, "none") and "null" in types):
        return need(context.columns).select_one_and_load(value)
    match value:
        case List():
            inner: Schema = next((branch["items"] for branch in branches if "items" in branch), {})
            return [_to_json(context, item, inner) for item in value.items]
        case Number() if types & {"string", "number", "integer"} == {"string"}:
            return value.text
        case Number():
            return int(value.exact) if value.is_whole and "number" not in types else value.value
        case Word(key=key) if key in _CONSTANTS and (not schema or _CONSTANTS[key][0] in types):
            return _CONSTANTS[key][1]
        case Word() | String():
            choices = (choice for branch in branches for choice in branch.get("enum", ()))
            same = (choice for choice in choices if british(str(choice)) == british(value.text))
            return next(same, value.text)
    shape = "a run of columns" if isinstance(value, ColumnRange) else "a call"
    raise error("wrong-argument", f"this argument cannot be {shape}", value.span)
