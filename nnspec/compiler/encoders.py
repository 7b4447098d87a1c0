"""The `encode` block: which encoders each column gets."""

from dataclasses import dataclass, field
from typing import Any

from nnspec.compiler.calls import plugin_call
from nnspec.compiler.columns import group_of
from nnspec.compiler.context import Context, is_stated, need
from nnspec.compiler.selection import Selection
from nnspec.diagnostics import error
from nnspec.language.tree import EncodeLine, Value
from nnspec.plan import Call, Input, Kind

_NOUNS = {"number": "numbers", "category": "categories"}


@dataclass(frozen=True, eq=False)
class Coding:
    """One line's encoders."""

    line: EncodeLine
    calls: tuple[Call, ...]
    plugins: tuple[Any, ...]

    @property
    def kind(self) -> Kind:
        kind: Kind = self.plugins[0].kind
        return kind

    def has(self, trait: str) -> bool:
        return any(getattr(plugin, trait, False) for plugin in self.plugins)


@dataclass
class Codings:
    named: dict[str, Coding] = field(default_factory=dict)
    groups: dict[Kind, tuple[Coding, Value]] = field(default_factory=dict)

    @property
    def by_character(self) -> bool:
        every = (*self.named.values(), *(coding for coding, _ in self.groups.values()))
        return any(coding.has("by_character") for coding in every)


def read_codings(context: Context, selection: Selection | None) -> Codings:
    statement, codings = context.spec.first("encode"), Codings()
    for line in statement.encodings if statement else ():
        coding = context.attempt(_coding, context, line)
        for value in line.columns:
            context.attempt(_assign, context, codings, coding, value, selection)
    return codings


def _coding(context: Context, line: EncodeLine) -> Coding:
    calls = context.each(lambda value: plugin_call(context, "encoder", value), line.encoders)
    coding = Coding(line, tuple(calls), tuple(context.create("encoder", call) for call in calls))
    for index, (call, plugin) in enumerate(zip(calls, coding.plugins, strict=True)):
        span = line.encoders[index].span
        if plugin.kind != coding.kind:
            takes = f"takes {_NOUNS[plugin.kind]}, and `{calls[0].name}` {_NOUNS[coding.kind]}"
            raise error("wrong-kind", f"`{call.name}` {takes}", span)
        if call in calls[:index]:
            raise error(
                "repeated", f"`{call.name}` is on this line twice", span, "keep one of them"
            )
        if index and (coding.has("together") or coding.has("by_character")):
            raise error("conflict", "these encoders cannot stand side by side", span, "keep one")
    return coding


def _assign(
    context: Context,
    codings: Codings,
    coding: Coding | None,
    value: Value,
    selection: Selection | None,
) -> None:
    for kind in group_of(value):
        if kind in codings.groups:
            raise error(
                "repeated", f"{_NOUNS[kind]} are encoded twice", value.span, "keep one line"
            )
        codings.groups[kind] = need(coding), value
    if group_of(value):
        return
    names = need(context.columns).select(value)
    used = {*selection.inputs, *selection.target_columns} if selection else set(names)
    if used.isdisjoint(names):
        context.idle(value, str(value), "here, because it is neither an input nor a target")
    for name in filter(used.__contains__, names):
        if name in codings.named:
            advice = "keep one line; encoders side by side are written `robust, bins(8)`"
            raise error("repeated", f"`{name}` is encoded twice", value.span, advice)
        codings.named[name] = need(coding)


def encode_inputs(
    context: Context, selection: Selection, codings: Codings, by_hand: bool
) -> tuple[Input, ...]:
    """`by_hand` is whether the spec sets any weights, which must then meet the raw numbers."""
    columns = need(context.columns)
    defaults = {
        "number": context.call("encoder", "raw" if by_hand else "standard"),
        "category": context.call("encoder", "onehot"),
    }
    inputs: dict[object, Input] = {}
    used: dict[Coding, list[str]] = {}
    for name in selection.inputs:
        kind = columns.kind(name)
        coding = codings.named.get(name) or codings.groups.get(kind, [None])[0]
        if coding is None or not is_stated(coding.line):
            context.default(f"encode.{name}", None)
        if coding is None:
            inputs[name] = Input((name,), kind, (defaults[kind],))
            continue
        used.setdefault(coding, []).append(name)
        if coding.has("together"):
            inputs[coding] = Input(tuple(used[coding]), coding.kind, coding.calls)
        else:
            inputs[name] = Input((name,), coding.kind, coding.calls)
    context.each(lambda coding: _check_inputs(context, coding, used[coding]), used)
    _warn_of_idle_groups(context, selection, codings)
    return tuple(inputs.values())


def check_kind(coding: Coding, name: str, kind: Kind) -> None:
    """Numbers can be taken as categories, but not the other way round."""
    if coding.kind == "number" and kind == "category":
        message = f"`{coding.calls[0].name}` takes numbers, but `{name}` holds categories"
        advice = "use `onehot`, or `ordinal(order = [...])` for categories that have an order"
        raise error("wrong-kind", message, coding.line.encoders[0].span, advice)


def _check_inputs(context: Context, coding: Coding, names: list[str]) -> Coding:
    for plugin, call, value in zip(coding.plugins, coding.calls, coding.line.encoders, strict=True):
        if not hasattr(plugin, "encode_input"):
            message = f"`{call.name}` encodes only targets, and `{names[0]}` is an input"
            raise error("wrong-kind", message, value.span)
    for name in names:
        check_kind(coding, name, need(context.columns).kind(name))
    return coding


def _warn_of_idle_groups(context: Context, selection: Selection, codings: Codings) -> None:
    left = {need(context.columns).kind(n) for n in selection.inputs if n not in codings.named}
    for _, value in codings.groups.values():
        if left.isdisjoint(group_of(value)):
            advice = "remove it; a target is encoded by its name"
            context.idle(value, str(value), "here, because it selects no input", advice)
