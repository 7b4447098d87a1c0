"""`name(arguments)` in a spec, as a checked call of a plugin."""

from collections.abc import Mapping
from typing import Any

from nnspec.compiler import values
from nnspec.compiler.context import Context, Skip, need
from nnspec.dataset import files_of
from nnspec.diagnostics import Diagnostic, Span, SpecError, error
from nnspec.language.advice import listing, unknown
from nnspec.language.tree import Invocation, List, Named, Number, Run, String, Value, Word
from nnspec.language.vocabulary import british
from nnspec.plan import Call
from nnspec.registry import Plugin
from nnspec.registry.plugin import Problem
from nnspec.registry.schema import alternatives, as_json, as_python
from nnspec.serialise import Schema

Arguments = dict[str, tuple[Span, Value]]  # each with the place of its name
_CONSTANTS = {"true": ("boolean", True), "false": ("boolean", False), "none": ("null", None)}


def plugin_call(
    context: Context, kind: str, value: Value, preset: Mapping[str, Any] | None = None
) -> Call:
    """The call with every argument. `preset` replaces some of the plugin's own defaults."""
    plugin = find_plugin(context, kind, value)
    given = _arguments(plugin, value) if isinstance(value, Invocation) else {}
    schemas = plugin.schema["properties"]
    before = context.failures
    for name, (span, _) in given.items():
        if name not in schemas:
            context.report(_unknown_argument(plugin, name, span))
    given = {name: argument for name, argument in given.items() if name in schemas}
    arguments = {name: preset[name] for name in schemas if preset and name in preset}
    for name, (_, item) in given.items():
        arguments[name] = _json(
            context, _in_percent(item) if name == "percent" else item, schemas[name]
        )
    for problem in plugin.problems(arguments):
        if problem.argument in given:
            context.report(_wrong_argument(given[problem.argument][1], problem, schemas))
        elif context.failures == before:
            context.error("wrong-argument", problem.message, value.span, problem.help)
    if context.failures > before:
        raise Skip
    complete = plugin.defaults | arguments
    call = Call(plugin.name, {n: as_json(as_python(complete[n], schemas[n])) for n in schemas})
    context.files += files_of(kind, call, context.registry, context.folder).values()
    return call


def find_plugin(context: Context, kind: str, value: Value) -> Plugin:
    noun = kind.replace("_", " ")
    name = value.name if isinstance(value, Invocation) else value
    if not isinstance(name, Word):
        advice = "write it without quotes" if isinstance(name, String) else None
        raise values.wrong(value, f"the {noun}", "a name", advice)
    plugin = context.registry.find(kind, name.text)
    if plugin is None:
        raise SpecError(unknown(noun, name.text, name.span, context.registry.names(kind)))
    return plugin


def _arguments(plugin: Plugin, call: Invocation) -> Arguments:
    names = {british(parameter.name): parameter.name for parameter in plugin.parameters}
    positional = [parameter.name for parameter in plugin.parameters if parameter.positional]
    given: Arguments = {}
    for index, argument in enumerate(call.arguments):
        if isinstance(argument, Named):
            name = names.get(british(argument.name.text), argument.name.text)
            if name in given:
                raise error(
                    "repeated", f"`{name}` is given twice", argument.span, "keep one of them"
                )
            given[name] = argument.name.span, argument.value
        elif index and isinstance(call.arguments[index - 1], Named):
            message = "an argument with no name follows a named one"
            advice = f"as in `{plugin.signature}`; the decimal mark is a point"
            raise error("wrong-argument", message, argument.span, advice)
        elif index >= len(positional):
            raise _too_many(plugin, positional, argument)
        else:
            given[positional[index]] = argument.span, argument
    return given


def _too_many(plugin: Plugin, positional: list[str], extra: Value) -> SpecError:
    if not plugin.parameters:
        message, advice = f"`{plugin.name}` takes no arguments", f"write just `{plugin.name}`"
    else:
        allowed = f"only {listing(positional)}" if positional else "no argument"
        message = f"`{plugin.name}` takes {allowed} without a name"
        advice = f"its arguments are `{plugin.signature}`"
    return error("wrong-argument", message, extra.span, advice)


def _unknown_argument(plugin: Plugin, name: str, span: Span) -> Diagnostic:
    found = unknown("argument", name, span, list(plugin.schema["properties"]))
    message, advice = f"`{plugin.name}` has no argument `{name}`", found.help or "it takes none"
    return Diagnostic(found.code, message, span, advice, replacement=found.replacement)


def _wrong_argument(value: Value, problem: Problem, schemas: Mapping[str, Schema]) -> Diagnostic:
    types = _types(schemas[need(problem.argument)])
    is_fraction = isinstance(value, Number) and not value.is_whole
    code = values.NOT_WHOLE if is_fraction and types & {"integer", "number"} == {"integer"} else ""
    return Diagnostic(code or "wrong-argument", problem.message, value.span, problem.help)


def _in_percent(value: Value) -> Value:
    """`percent = 5%` can only mean five."""
    return Number(value.span, value.text.removesuffix("%")) if isinstance(value, Number) else value


def _types(schema: Schema) -> set[str]:
    """The JSON types that the schema names; none if it takes anything."""
    return {branch["type"] for branch in alternatives(schema) if "type" in branch}


def _json(context: Context, value: Value, schema: Schema) -> Any:
    """The value as the setting's schema would have it: `01` is text in a list of labels."""
    branches, types = alternatives(schema), _types(schema)
    formats = {branch.get("format") for branch in branches}
    if "columns" in formats:
        items = value.items if isinstance(value, List) else [value]
        return [name for item in items for name in need(context.columns).select_extra(item)]
    if "column" in formats and not (values.is_word(value, "none") and "null" in types):
        return need(context.columns).one_extra(value)
    match value:
        case List():
            inner: Schema = next((branch["items"] for branch in branches if "items" in branch), {})
            return [_json(context, item, inner) for item in value.items]
        case Number() if types & {"string", "number", "integer"} == {"string"}:
            return value.text
        case Number():
            return int(value.exact) if value.is_whole and "number" not in types else value.value
        case Word() if value.key in _CONSTANTS and (
            not schema or _CONSTANTS[value.key][0] in types
        ):
            return _CONSTANTS[value.key][1]
        case Word() | String():
            choices = (choice for branch in branches for choice in branch.get("enum", ()))
            same = (choice for choice in choices if british(str(choice)) == british(value.text))
            return next(same, value.text)
    shape = "a run of columns" if isinstance(value, Run) else "a call"
    raise error("wrong-argument", f"this argument cannot be {shape}", value.span)
