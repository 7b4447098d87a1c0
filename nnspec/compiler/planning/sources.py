"""What each layer is called, and what it reads."""

from collections.abc import Mapping

from nnspec.compiler.common import values
from nnspec.compiler.context import Context, need
from nnspec.compiler.settings.calls import plugin_named
from nnspec.diagnostics import Diagnostic, SpecError, error, nearest
from nnspec.language.tree import Statement, String, Value, Word
from nnspec.language.vocabulary import numbered
from nnspec.plan import Kind, LayerSource
from nnspec.wording import listing

Inputs = Mapping[str, Kind] | None  # each input column as it is encoded; None after an error
_RESERVED = ("output", *values.GROUPS)


def name_layers(context: Context, lines: list[Statement], inputs: Inputs) -> list[str]:
    usual = numbered([_stem(context, line) for line in lines[:-1]])
    names = [str(line.alias or name) for line, name in zip(lines[:-1], usual, strict=True)]
    folded = [name.lower() for name in names]
    for index, line in enumerate(lines):
        alias, others = line.alias, folded[:index] + folded[index + 1 :]
        if alias and line is lines[-1]:
            message = "the output layer cannot be renamed"
            context.error("wrong-name", message, alias.span, f"remove `as {alias}`")
        elif alias and alias.key in _RESERVED:
            message = f"`{alias}` is a keyword"
            context.error("wrong-name", message, alias.span, "choose another name")
        elif alias and alias.text in (inputs or ()) and any(each.sources for each in lines):
            message = f"`{alias}` is an input column too, so `from` would be ambiguous"
            context.error("ambiguous-column", message, alias.span, "choose another name")
        elif alias and alias.key in others and not _is_renamed_later(alias, lines[index + 1 :]):
            message = f"two layers are named `{alias}`"
            context.error("repeated", message, alias.span, "choose another name")
    return [*names, "output"]


def _stem(context: Context, line: Statement) -> str:
    """What an unnamed layer is called, less its count."""
    if line.keyword.key == "hidden":
        return "hidden"
    plugins = (plugin_named(context, "layer", value) for value in line.values)
    return next((plugin.name for plugin in plugins if plugin), "layer")


def _is_renamed_later(alias: Word, later: list[Statement]) -> bool:
    return any(line.alias and line.alias.key == alias.key for line in later)


def usual_source(names: list[str], index: int) -> LayerSource:
    """What a layer reads where it has no `from`."""
    return LayerSource("layer", names[index - 1]) if index else LayerSource("input")


def read_sources(
    context: Context, line: Statement, names: list[str], index: int, inputs: Inputs
) -> tuple[LayerSource, ...]:
    if not line.sources:
        return (usual_source(names, index),)
    found: dict[LayerSource, None] = {}
    each = context.each(lambda value: _source(context, value, names, index, inputs), line.sources)
    for value, sources in zip(line.sources, each, strict=True):
        for source in sources:
            overlaps = source.kind == "column" and LayerSource("input") in found
            overlaps |= source.kind == "input" and any(other.kind == "column" for other in found)
            if source in found or overlaps:
                message = f"this layer already reads `{source.name}`, or a part of it"
                raise error("repeated", message, value.span, "name each source once")
            found[source] = None
    if not found:
        message = f"no input holds {line.sources[0]}, so this layer would read nothing"
        raise error("no-inputs", message, line.sources[0].span, "remove the layer, or its `from`")
    return tuple(found)


def _source(
    context: Context, value: Value, names: list[str], index: int, inputs: Inputs
) -> list[LayerSource]:
    if values.is_word(value, "input", "all"):
        earlier = names[:index] if values.is_word(value, "all") else []
        return [LayerSource("input"), *(LayerSource("layer", name) for name in earlier)]
    if kinds := values.group_of(value):
        alike = [name for name, kind in need(inputs).items() if kind in kinds]
        if not alike:
            context.idle(value, str(value), "where there are no such inputs")
        return [LayerSource("column", name) for name in alike]
    named = [name for name in names if values.is_word(value, name.lower())]
    if named and named[0] in names[:index]:
        return [LayerSource("layer", named[0])]
    columns = need(context.columns)
    if isinstance(value, Word | String) and columns.find(value.text) is None:
        raise SpecError(_unknown_source(value, bool(named), [*names[:index], *need(inputs)]))
    chosen = columns.select(value)
    if outside := sorted(set(chosen) - set(need(inputs))):
        raise error("not-an-input", f"`{outside[0]}` is not an input", value.span)
    return [LayerSource("column", name) for name in chosen]


def _unknown_source(value: Word | String, is_later: bool, known: list[str]) -> Diagnostic:
    if is_later:
        message = f"`{value}` is not an earlier layer"
        advice = "a layer reads only those declared above it"
        return Diagnostic("cycle", message, value.span, advice)
    near = nearest(value.text, [*values.GROUPS, *known])
    choices = listing(["input", "all", *known], "or", most=8)
    advice = f"the nearest name is `{near}`" if near else f"use {choices}"
    message = f"there is no layer or input column `{value.text}`"
    fix = near if near and near.isidentifier() else None
    return Diagnostic("unknown-source", message, value.span, advice, replacement=fix)
