"""The settings of one block: each known, stated once, and read by name."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from nnspec.compiler import values
from nnspec.compiler.calls import plugin_call
from nnspec.compiler.context import Context, is_stated
from nnspec.diagnostics import Diagnostic, error
from nnspec.language.strangers import unknown_setting
from nnspec.language.tree import Node, Statement, Value, Word
from nnspec.language.vocabulary import CHOICES, PLUGIN_KINDS, SETTINGS, british, example, homes
from nnspec.plan import Call

T = TypeVar("T")


def setting_name(line: Statement) -> str:
    """`init biases` and `freeze weights` are settings of their own."""
    name = british(line.keyword.text)
    if name in ("init", "pace") and line.values and values.is_word(line.values[0], "biases"):
        return f"{name} biases"
    return name


def repeated(what: str, again: Node, first: Node, help: str = "keep one of them") -> Diagnostic:
    where = "" if again.span.line == first.span.line else f", first on line {first.span.line}"
    return Diagnostic("repeated", f"`{what}` is stated twice{where}", again.span, help)


class Block:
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
            self._keep(name, replace(line, values=line.values[name.endswith(" biases") :]))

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
        if not self.states(name) and (name in self or self.kind != "layer"):
            self.context.default(f"{self.owner}.{name}", None)
        if name not in self:
            return default
        found = self.context.attempt(lambda: [convert(only_value(self[name]), f"`{name}`")])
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
        message = f"`{line.keyword}` takes one value, but `{values.brief(others[0])}` follows it"
        raise error("extra-value", message, others[0].span, _one_value(line))
    return first


def _one_value(line: Statement) -> str:
    name, (first, second, *_) = british(line.keyword.text), line.values
    if isinstance(second, Word) and homes(british(second.text)):
        return f"end the setting with a line end or `;` before `{second}`"
    if isinstance(first, Word) and name in PLUGIN_KINDS:
        named = f"{second} = " if isinstance(second, Word) and line.values[2:] else ""
        return f"arguments stand in brackets: `{first}({named}{values.brief(line.values[-1])})`"
    return f"for example, `{example(name, homes(name)[0])}`"
