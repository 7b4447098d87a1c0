"""The lines of `network`: each layer's size and plugins, and the values of its settings."""

from dataclasses import dataclass, replace

from nnspec.compiler.common import values
from nnspec.compiler.common.values import setting_name
from nnspec.compiler.context import Context
from nnspec.compiler.settings.calls import StatedCall, find_named_plugin, read_call, read_calls
from nnspec.diagnostics import error
from nnspec.language.advice import hidden_lines, means_hidden
from nnspec.language.tree import Invocation, List, Number, Statement, Value, Word
from nnspec.language.vocabulary import PLUGIN_LAYER_SETTINGS, SETTINGS, example
from nnspec.plan import Call, Matrix
from nnspec.registry import Plugin
from nnspec.wording import brief

MAX_UNITS = 1_000_000


@dataclass(frozen=True)
class LayerLine:
    """The size and the plugin calls on a `hidden`, `layer` or `output` line."""

    size: Number | None  # None is `auto`, or unstated
    calls: list[StatedCall]  # any plugin, then any function; an output may have one per target


def read_layer(context: Context, line: Statement) -> LayerLine:
    """Reads a `hidden`, `layer` or `output` line."""
    if line.keyword.key == "layer":
        has_function = line.values[1:] and find_named_plugin(context, "activation", line.values[-1])
        head = replace(line, values=line.values[:-1]) if has_function else line
        plugin = StatedCall(_read_layer_plugin(context, head), line.values[0])
        functions = read_calls(context, "activation", line.values[-1:]) if has_function else []
        return LayerLine(None, [plugin, *functions])
    _refuse_layer_plugin_as_activation(context, line)
    sizes = (x for x in line.values[:1] if isinstance(x, Number) or values.is_word(x, "auto"))
    size = next(sizes, None)
    if line.keyword.key == "hidden" and not (size and len(line.values) == 2):
        written = " ".join(map(str, line.values))
        advice = f"write `{hidden_lines(written, context.registry.names('activation'))}`"
        raise error("wrong-value", "`hidden` takes a size and then a function", line.span, advice)
    if isinstance(size, Number):
        context.attempt(values.whole, size, "a layer's size", most=MAX_UNITS)
    functions = read_calls(context, "activation", line.values[1:] if size else line.values)
    return LayerLine(size if isinstance(size, Number) else None, functions)


def _refuse_layer_plugin_as_activation(context: Context, line: Statement) -> None:
    for value in line.values:
        plugin = find_named_plugin(context, "layer", value)
        if plugin and not find_named_plugin(context, "activation", value):
            message = f"`{plugin.name}` is a layer, not an activation"
            place = "before `output`" if line.keyword.key == "output" else "of its own"
            advice = f"give it a line {place}: `{_suggest_layer_line(plugin, value, line)}`"
            raise error("wrong-kind", message, value.span, advice)


def _suggest_layer_line(plugin: Plugin, value: Value, line: Statement) -> str:
    """Returns the `layer` line to suggest for a plugin, with any loose size as its `units`."""
    sizes = [size for size in line.values if isinstance(size, Number)]
    if sizes and "units" in plugin.schema["properties"] and isinstance(value, Word):
        return f"layer {plugin.name}(units = {brief(sizes[0])})"
    return f"layer {brief(value, 60)}"


def _read_layer_plugin(context: Context, line: Statement) -> Call:
    if not line.values:
        advice = f"for example, `{example('layer', 'network')}`"
        raise error("missing-value", "`layer` needs a plugin's name", line.span, advice)
    for value in line.values:
        if plugin := find_named_plugin(context, "layer", value):
            _refuse_extra_values(context, plugin, value, line)
            return read_call(context, "layer", value)
    first, written = line.values[0], " ".join(map(str, line.values))
    advice = f"write `{hidden_lines(written, context.registry.names('activation'))}`"
    if function := find_named_plugin(context, "activation", first):
        message = f"`{function.name}` is an activation, not a layer"
        if function.parameters and isinstance(first, Invocation):  # its numbers are no sizes
            advice = f"write `hidden 4 {brief(first)}`"
        raise error("wrong-kind", message, first.span, advice)
    name = first.name if isinstance(first, Invocation) else first
    if values.is_word(name, *SETTINGS["layer"]):
        advice = f"write `hidden 4 tanh {{ {example(str(name).lower(), 'layer')} }}`"
        raise error("wrong-kind", f"`{name}` is a setting, not a layer", first.span, advice)
    if means_hidden(written):
        message = "`layer` names a plugin, and a plain layer is `hidden`"
        raise error("wrong-value", message, line.span, advice)
    return read_call(context, "layer", first)  # which says what is wrong with the name


def _refuse_extra_values(context: Context, plugin: Plugin, value: Value, line: Statement) -> None:
    for extra in (other for other in line.values if other is not value):
        message = f"`layer` takes one plugin, but `{brief(extra)}` stands beside it"
        advice = f"its arguments stand in brackets: `{plugin.signature}`"
        if find_named_plugin(context, "layer", extra):
            advice = f"give each a line of its own: `layer {brief(value)}; layer {brief(extra)}`"
        elif find_named_plugin(context, "activation", extra):
            advice = f"a function belongs to a `hidden` line: `hidden 4 {brief(extra)}`"
        elif isinstance(extra, Number) or not plugin.parameters:
            advice = f"write `{_suggest_layer_line(plugin, value, line)}`"
        raise error("extra-value", message, extra.span, advice)


def plugin_layer_lines(context: Context, line: Statement) -> list[Statement]:
    """Returns the settings in a `layer` line's block that apply, and reports the others."""
    kept = []
    for setting in line.block:
        name = setting_name(setting)
        if name == "freeze" and any(values.is_word(value, "biases") for value in setting.values):
            name = "freeze biases"
        elif name == "pace" and any(isinstance(value, List) for value in setting.values):
            name = "pace [...]"
        if name in PLUGIN_LAYER_SETTINGS:
            kept.append(setting)
            continue
        advice = "it takes `dropout`, one `pace`, `freeze weights` and `l1`"
        plugin = find_named_plugin(context, "layer", line.values[0]) if line.values else None
        if plugin and name in plugin.schema["properties"]:
            advice = f"its arguments stand in brackets: `{plugin.signature}`"
        message = f"a plugin's layer takes no `{name if ' ' in name else setting.keyword}`"
        context.error("misplaced", message, setting.span, advice)
    return kept


def read_biases(value: Value, what: str) -> tuple[float, ...] | None:
    return None if values.is_word(value, "none") else values.vector(value, what)


def read_pace(value: Value, what: str) -> float | tuple[float, ...]:
    if isinstance(value, List):
        return tuple(values.positive(item, f"each item of {what}") for item in value.items)
    return values.positive(value, what)


def read_mask(value: Value, what: str) -> Matrix:
    rows = values.matrix(value, what)
    if any(entry not in (0, 1) for row in rows for entry in row):
        advice = "1 keeps a connection and 0 removes it"
        raise error("wrong-value", "a mask holds only 0 and 1", value.span, advice)
    return rows
