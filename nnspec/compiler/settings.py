"""The settings of a block, and the calls of plugins that they hold."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from nnspec.compiler import values
from nnspec.compiler.context import Context, Skip, blaming, is_stated, need
from nnspec.dataset import file_arguments
from nnspec.diagnostics import Diagnostic, Span, SpecError, error
from nnspec.language import tree
from nnspec.language.advice import unknown, unknown_setting
from nnspec.language.tree import Invocation, List, Named, Number, Statement, String, Value, Word
from nnspec.language.vocabulary import CHOICES, PLUGIN_KINDS, SETTINGS, british, example, homes
from nnspec.plan import Call
from nnspec.registry import Plugin
from nnspec.registry.plugin import Problem, alternatives, as_json, as_python
from nnspec.serialise import Schema
from nnspec.wording import brief, listing

T = TypeVar("T")
Arguments = dict[str, tuple[Span, Value]]  # each with the place of its name
_CONSTANTS = {"true": ("boolean", True), "false": ("boolean", False), "none": ("null", None)}


def setting_name(line: Statement) -> str:
    """The setting that a line states. `init biases` and `pace biases` are settings of their own."""
    name = british(line.keyword.text)
    if name in ("init", "pace") and line.values and values.is_word(line.values[0], "biases"):
        return f"{name} biases"
    return name


def repeated(
    what: str, again: tree.Syntax, first: tree.Syntax, help: str = "keep one of them"
) -> Diagnostic:
    where = "" if again.span.line == first.span.line else f", first on line {first.span.line}"
    return Diagnostic("repeated", f"`{what}` is stated twice{where}", again.span, help)


class StatedCall(NamedTuple):
    """A plugin's call, and the value in the spec that a message about it can point at."""

    call: Call
    value: Value


class Settings:
    """The lines of one block: each known, stated once, and read by name."""

    def __init__(
        self, context: Context, kind: str, lines: Iterable[Statement], owner: str = ""
    ) -> None:
        self.context, self.kind, self.owner = context, kind, owner or kind
        self.lines: dict[str, Statement] = {}
        self.wrong: set[str] = set()  # the settings whose errors are already reported
        for line in lines:
            context.attempt(self._add, line)

    def _add(self, line: Statement) -> None:
        name, keyword = setting_name(line), line.keyword
        if british(keyword.text) not in SETTINGS[self.kind]:
            written = line.span.text
            fault = unknown_setting(keyword, written.removeprefix(keyword.text), self.kind)
            self.wrong.add(fault.replacement or name)
            self.context.report(fault)
        elif name == "freeze" and line.values:
            for part in line.values:
                self._keep(f"freeze {values.word(part, '`freeze`', CHOICES[name])}", line)
        else:
            given = line.values[1:] if name.endswith(" biases") else line.values
            self._keep(name, replace(line, values=given))

    def _keep(self, name: str, line: Statement) -> None:
        if not line.values:
            self.wrong.add(name)
            advice = f"for example, `{example(name.split()[0], self.kind)}`"
            raise error("missing-value", f"`{name}` needs a value", line.span, advice)
        if name in self.lines:
            self.context.report(repeated(name, line, self.lines[name]))
        self.lines.setdefault(name, line)

    def __contains__(self, name: str) -> bool:
        return name in self.lines

    def __getitem__(self, name: str) -> Statement:
        return self.lines[name]

    def states(self, name: str) -> bool:
        """Whether the user wrote this setting."""
        return name in self and is_stated(self[name])

    def read(self, name: str, convert: Callable[[Value, str], T], default: T) -> T:
        """The setting's one value. The default stands in if it is unstated, or wrong."""
        return self.read_line(name, lambda line: convert(only_value(line), f"`{name}`"), default)

    def read_line(self, name: str, convert: Callable[[Statement], T], default: T) -> T:
        """Like `read`, for a setting that may have several values."""
        if not self.states(name) and (name in self or self.kind != "layer"):
            self.context.default(f"{self.owner}.{name}", None)
        if name not in self:
            return default
        found = self.context.attempt(lambda: [convert(self[name])])
        if found is None:
            self.wrong.add(name)
        return found[0] if found else default

    def whole(self, name: str, default: int, least: int = 1, most: int = values.MAX_WHOLE) -> int:
        return self.read(name, lambda value, what: values.whole(value, what, least, most), default)

    def word(self, name: str, default: str) -> str:
        return self.read(name, lambda value, what: values.word(value, what, CHOICES[name]), default)

    def call(self, name: str) -> Call | None:
        kind = PLUGIN_KINDS[name.split()[0]]
        return self.read(name, lambda value, _: plugin_call(self.context, kind, value), None)

    def refuse(self, name: str, message: str, help: str, code: str = "conflict") -> None:
        self.context.error(code, message, self[name].span, help)

    def idle(self, name: str, reason: str, help: str = "remove it") -> None:
        """Warns that the setting, if it is stated, changes nothing, and has it left out."""
        is_new = self.states(name) and self[name].span not in self.context.idle_places
        if is_new and name not in self.wrong:
            self.context.idle(self[name], name, reason, help)
            if not name.startswith("freeze"):  # its line may freeze something else too
                self.context.idle_places.add(self[name].span)


def only_value(line: Statement) -> Value:
    first, *others = line.values
    if others:
        message = f"`{line.keyword}` takes one value, but `{brief(others[0])}` follows it"
        raise error("extra-value", message, others[0].span, _one_value(line))
    return first


def _one_value(line: Statement) -> str:
    name, (first, second, *_) = british(line.keyword.text), line.values
    if isinstance(second, Word) and homes(british(second.text)):
        return f"end the setting with a line end or `;` before `{second}`"
    if isinstance(first, Word) and name in PLUGIN_KINDS:
        named = f"{second} = " if isinstance(second, Word) and line.values[2:] else ""
        return f"arguments stand in brackets: `{first}({named}{brief(line.values[-1])})`"
    return f"for example, `{example(name, homes(name)[0])}`"


def plugin_call(
    context: Context, kind: str, value: Value, preset: Mapping[str, Any] | None = None
) -> Call:
    """The call with every argument. `preset` replaces some of the plugin's own defaults."""
    plugin = _find_plugin(context, kind, value)
    given = _arguments(plugin, value) if isinstance(value, Invocation) else {}
    schemas = plugin.schema["properties"]
    before = context.failures
    for name, (span, _) in given.items():
        if name not in schemas:
            context.report(_unknown_argument(plugin, name, span))
    given = {name: argument for name, argument in given.items() if name in schemas}
    arguments = {name: preset[name] for name in schemas if preset and name in preset}
    for name, (_, item) in given.items():
        if name == "percent" and isinstance(item, Number):  # `percent = 5%` can only mean five
            item = Number(item.span, item.text.removesuffix("%"))
        arguments[name] = _json(context, item, schemas[name])
    for problem in plugin.problems(arguments):
        if problem.argument in given:
            context.report(_wrong_argument(given[problem.argument][1], problem, schemas))
        elif context.failures == before:
            context.error("wrong-argument", problem.message, value.span, problem.help)
    if context.failures > before:
        raise Skip
    complete = plugin.defaults | arguments
    call = Call(plugin.name, {n: as_json(as_python(complete[n], schemas[n])) for n in schemas})
    for name, path in file_arguments(plugin, call).items():
        use_file(context, path, given[name][1].span if name in given else value.span)
    return call


def use_file(context: Context, path: str, span: Span) -> None:
    """Counts a file among those that the spec reads, if the registry lets the spec name it."""
    if not path.strip() or "\0" in path:
        raise error("missing-file", "this is not the name of a file", span)
    with blaming(span):
        context.files.append(context.registry.locate(context.folder, path))


def plugin_calls(context: Context, kind: str, written: Iterable[Value]) -> list[StatedCall]:
    return context.each(lambda value: StatedCall(plugin_call(context, kind, value), value), written)


def plugin_named(context: Context, kind: str, value: Value) -> Plugin | None:
    """The plugin of this kind that the value names or calls, if there is one."""
    name = value.name if isinstance(value, Invocation) else value
    return context.registry.find(kind, name.text) if isinstance(name, Word) else None


def _find_plugin(context: Context, kind: str, value: Value) -> Plugin:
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
                message = f"`{name}` is given twice"
                raise error("repeated", message, argument.span, "keep one of them")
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
    shape = "a run of columns" if isinstance(value, tree.ColumnRange) else "a call"
    raise error("wrong-argument", f"this argument cannot be {shape}", value.span)
