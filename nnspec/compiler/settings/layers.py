"""The lines of `network`: each layer's size and plugins, and the values of its settings."""

from dataclasses import dataclass

from nnspec.compiler.common import values
from nnspec.compiler.common.values import setting_name
from nnspec.compiler.context import Context
from nnspec.compiler.settings.calls import StatedCall, find_named_plugin, read_call, read_calls
from nnspec.diagnostics import Diagnostic, SpecError, error
from nnspec.language.advice import (
    advise_on_layer,
    advise_on_lone_function,
    hidden_lines,
    means_hidden,
    translation,
)
from nnspec.language.tree import Invocation, List, Number, Statement, Value, Word
from nnspec.language.vocabulary import PLUGIN_LAYER_SETTINGS, SETTINGS, example
from nnspec.plan import Call, Matrix
from nnspec.protocols import LayerTraits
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
        plugin = StatedCall(_read_layer_plugin(context, line), line.values[0])
        return LayerLine(None, [plugin, *read_calls(context, "activation", line.values[1:])])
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
    """Returns the `layer` line to suggest for a plugin, with any loose size as an argument."""
    sizes = [size for size in line.values if isinstance(size, Number)]
    counts = [x.name for x in plugin.parameters if x.name in ("units", "filters", "size")]
    if sizes and counts and isinstance(value, Word):
        return f"layer {plugin.name}({counts[0]} = {brief(sizes[0])})"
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
        elif written.removesuffix("()").isidentifier() and function.name != "softmax":
            advice = advise_on_lone_function(function.name)
        raise error("wrong-kind", message, first.span, advice)
    name = first.name if isinstance(first, Invocation) else first
    if values.is_word(name, *SETTINGS["layer"]):
        advice = f"write `hidden 4 tanh {{ {example(str(name).lower(), 'layer')} }}`"
        raise error("wrong-kind", f"`{name}` is a setting, not a layer", first.span, advice)
    if habit := advise_on_layer(str(name)):
        raise error("unknown-layer", f"unknown layer `{brief(name)}`", name.span, habit)
    ours = translation(str(name), context.registry.names("layer"))
    if plugin := context.registry.find("layer", ours or ""):
        message, advice = f"unknown layer `{name}`", f"here it is `{plugin.signature}`"
        raise SpecError(Diagnostic("unknown-layer", message, name.span, advice, replacement=ours))
    if means_hidden(written):
        message = "`layer` names a plugin, and a plain layer is `hidden`"
        raise error("wrong-value", message, line.span, advice)
    return read_call(context, "layer", first)  # which says what is wrong with the name


def _refuse_extra_values(context: Context, plugin: Plugin, value: Value, line: Statement) -> None:
    """Refuses whatever stands on a `layer` line besides its plugin and then a function."""
    extras = [other for other in line.values if other is not value]
    if value is line.values[0] and extras and _may_be_function(context, plugin, extras[0]):
        del extras[0]
    for extra in extras:
        message = f"`layer` takes a plugin and then a function, but `{brief(extra)}` is beside them"
        advice = f"its arguments stand in brackets: `{plugin.signature}`"
        if find_named_plugin(context, "layer", extra):
            advice = f"give each a line of its own: `layer {brief(value)}; layer {brief(extra)}`"
        elif find_named_plugin(context, "activation", extra):
            advice = f"one function follows the plugin: `layer {brief(value)} {brief(extra)}`"
        elif isinstance(extra, Number) or not plugin.parameters:
            functions = [x for x in line.values if find_named_plugin(context, "activation", x)]
            words = [_suggest_layer_line(plugin, value, line), *map(brief, functions[:1])]
            advice = f"write `{' '.join(words)}`"
        raise error("extra-value", message, extra.span, advice)


def _may_be_function(context: Context, plugin: Plugin, value: Value) -> bool:
    """Tells whether the value after a layer's plugin is an activation, or may be a misspelt one."""
    if find_named_plugin(context, "activation", value):
        return True
    name = value.name if isinstance(value, Invocation) else value
    is_other = (
        find_named_plugin(context, "layer", value) or str(name) in plugin.schema["properties"]
    )
    return isinstance(name, Word) and not is_other


def plugin_layer_lines(context: Context, line: Statement) -> list[Statement]:
    """Returns the settings in a `layer` line's block that apply, and reports the others."""
    plugin = find_named_plugin(context, "layer", line.values[0]) if line.values else None
    if plugin is None:  # which is reported
        return list(line.block)
    kept, takes_all = [], LayerTraits.of(plugin.definition).initialised
    for setting in line.block:
        name = setting_name(setting)
        if name == "freeze" and any(values.is_word(value, "biases") for value in setting.values):
            name = "freeze biases"
        elif name == "pace" and any(isinstance(value, List) for value in setting.values):
            name = "pace [...]"
        is_argument = name in plugin.schema["properties"] and name not in SETTINGS["layer"]
        if name in PLUGIN_LAYER_SETTINGS or (takes_all and not is_argument):
            kept.append(setting)
            continue
        advice = "it takes `dropout`, one `pace`, `freeze weights` and `l1`"
        if name in plugin.schema["properties"]:
            advice = f"its arguments stand in brackets: `{plugin.signature}`"
        message = f"`{plugin.name}` takes no setting `{name if ' ' in name else setting.keyword}`"
        context.error("misplaced", message, setting.span, advice)
    return kept


def read_shape(value: Value, what: str) -> tuple[int, int, int]:
    """Reads a height, a width and a number of channels, which is 1 if it is left out."""
    if not (isinstance(value, List) and len(value.items) in (2, 3)):
        advice = "a grey picture is `[28, 28]`, one in colour `[28, 28, 3]`, a signal `[1, 500, 3]`"
        raise values.wrong(value, what, "a list of the height, the width and the channels", advice)
    sizes = [values.whole(item, f"each item of {what}", most=MAX_UNITS) for item in value.items]
    height, width, channels = (*sizes, 1)[:3]
    return height, width, channels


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
