"""Settings: typed values that know their origin, and can be laid over one another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any, Literal

from nnspec.compiler.common.values import group_of
from nnspec.diagnostics import Diagnostic, Span
from nnspec.language.tree import EncodeLine, Statement, Value, Word
from nnspec.language.vocabulary import BLOCKS

# The spec's text, the program that compiles it, the recipe, a starting model, or none of them.
Origin = Literal["spec", "caller", "recipe", "model", "default"]
NOWHERE = Span("")  # the place of a line that no file holds
LAYER = "network.layer"  # the name of each `hidden`, `layer` and `output` line
ENCODING = "encode.line"  # the name of each line of `encode`
OWN_IGNORE = "candidate.ignore"  # the name of a candidate's `ignore`, which adds to the spec's
# The names of the recipe's `inputs` and `ignore`, which add to the spec's.
ADDED_INPUTS, ADDED_IGNORE = "inputs.added", "ignore.added"
GROUP_WORDS = {"number": "numbers", "category": "categories"}


class NoValue(Enum):
    """Why a setting has no typed value."""

    UNREAD = "it holds a choice, names a column or a file, or has something to report"
    WRONG = "its error has been reported"


@dataclass(frozen=True, eq=False)
class Settings:
    """The settings of a spec, a candidate or a layer, in order. A name may have several."""

    entries: tuple[Setting, ...] = ()
    errors: tuple[Diagnostic, ...] = ()  # of lines that are unknown, repeated or empty
    misstated: frozenset[str] = frozenset()  # the settings that those lines were meant to state

    @cached_property
    def _first_by_name(self) -> dict[str, Setting]:
        return {setting.name: setting for setting in reversed(self.entries)}

    def __contains__(self, name: str) -> bool:
        return name in self._first_by_name

    def __getitem__(self, name: str) -> Setting:
        return self._first_by_name[name]

    def all(self, name: str) -> list[Setting]:
        return [setting for setting in self.entries if setting.name == name]

    def line(self, name: str) -> Statement | None:
        """Returns the line that gives this setting, if any does."""
        return self[name].line if name in self else None

    def states(self, name: str) -> bool:
        """Tells whether the spec or its caller states this setting."""
        return name in self and self[name].is_stated

    def get(self, name: str, default: Any = None) -> Any:
        """Returns the setting's typed value, or the default if it is absent, unread or wrong."""
        has_value = name in self and not isinstance(self[name].value, NoValue)
        return self[name].value if has_value else default

    def within(self, block: str) -> dict[str, Setting]:
        """Returns a block's settings by their short names: `batch` for `train.batch`."""
        firsts = reversed(self._first_by_name.values())
        return {x.short_name: x for x in firsts if x.name.startswith(f"{block}.")}

    def without(self, *keywords: str) -> Settings:
        """Returns a copy without the statements that have these keywords, or their blocks."""
        return replace(self, entries=tuple(x for x in self.entries if x.keyword not in keywords))

    def only(self, *keywords: str) -> Settings:
        """Returns a copy with only the statements that have these keywords, and no errors."""
        entries = tuple(setting for setting in self.entries if setting.keyword in keywords)
        return Settings(entries, (), self.misstated)

    def over(self, lower: Settings) -> Settings:
        """Returns these settings merged with `lower`, which they override where both have one.

        Blocks merge line by line, but any layer replaces all the layers.
        """
        kept = (self._drop_overridden(setting) for setting in lower.entries)
        entries = (*self.entries, *filter(None, kept))
        return Settings(entries, self.errors + lower.errors, self.misstated | lower.misstated)

    def _drop_overridden(self, lower: Setting) -> Setting | None:
        """Returns the part of `lower` that these settings do not override, or None."""
        if lower.name == ENCODING:
            return self._drop_encoded_kinds(lower) if "encode" in self else lower
        if lower.name in self:
            return None
        if lower.is_stated or not ("network.init" in self or "network.init biases" in self):
            return lower
        # The recipe's `init` lines would outrank the spec's, as they are the more specific.
        outranked = ["init biases", "init"] if "network.init" in self else ["init biases"]
        inner = (x for x in lower.block.entries if x.short_name not in outranked)
        return None if lower.short_name in outranked else replace(lower, block=Settings((*inner,)))

    def _drop_encoded_kinds(self, lower: Setting) -> Setting | None:
        """Returns a lower-priority `encode` line without the column kinds that `self` encodes."""
        selected = (value for setting in self.all(ENCODING) for value in setting.encoding.columns)
        taken = {kind for value in selected for kind in group_of(value)}
        columns: list[Value] = []
        for value in lower.encoding.columns:
            left = [Word(value.span, GROUP_WORDS[x]) for x in group_of(value) if x not in taken]
            columns += [value] if taken.isdisjoint(group_of(value)) else left
        line = replace(lower.line, encodings=(replace(lower.encoding, columns=tuple(columns)),))
        return replace(lower, line=line, yields=True) if columns else None

    def to_statements(self) -> Iterator[Statement]:
        """Yields the settings as statements, with the lines of each block gathered inside it."""
        for setting in (x for x in self.entries if x.name == x.keyword):
            inside = [x for x in self.entries if x.name.startswith(f"{setting.name}.")]
            if setting.name == "encode":
                yield replace(setting.line, encodings=tuple(x.encoding for x in inside))
            elif setting.name in BLOCKS:
                yield replace(setting.line, block=tuple(x.line for x in inside))
            else:
                yield setting.line


@dataclass(frozen=True, eq=False)
class Setting:
    """One statement, or one line of a block, with its typed value and its origin."""

    name: str  # `stop`, `train` for the block itself, `train.batch`, `layer.dropout`
    line: Statement  # for messages to point at
    origin: Origin
    value: Any = NoValue.UNREAD  # None for a statement that only selects or makes columns
    block: Settings = Settings()  # of a layer or a candidate
    varies: bool = False  # it holds a `choose` or a `between`
    yields: bool = False  # it is a line of `encode`, and gives up its columns to those above it

    @property
    def keyword(self) -> str:
        return self.name.partition(".")[0]

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def span(self) -> Span:
        return self.line.span

    @property
    def encoding(self) -> EncodeLine:
        return self.line.encodings[0]

    @property
    def is_stated(self) -> bool:
        return self.origin in ("spec", "caller")
