"""The names that may stand at a cursor, each with its help. Completion and hover both use them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from nnspec.compiler.common.functions import FUNCTIONS, OTHER_FUNCTIONS
from nnspec.compiler.settings.conditions import PARTLESS, PARTS, SCORES
from nnspec.editor.analysis import Columns
from nnspec.editor.cursor import Bracket, Cursor
from nnspec.language.vocabulary import (
    CHOICES,
    LAYERS,
    PLUGIN_KINDS,
    PLUGIN_LAYER_SETTINGS,
    SEARCH_KEEPS,
    SETTINGS,
    STATEMENTS,
    british,
)
from nnspec.protocols import LayerTraits
from nnspec.registry import Plugin, Registry
from nnspec.registry.plugin import PluginSetting, alternatives
from nnspec.wording import as_column, spelt

_GROUPS = ("numbers", "categories", "all")
_DERIVED = {
    "change": "The difference from the previous row: `change(price)`.",
    "lags": "The previous values, never the current one: `lags(price, 5)`.",
    "lag": "The value some rows back: `lag(price, 12)`.",
}
_CALCULATIONS = {
    **{name: f"{entry.meaning}: `{entry.example}`." for name, entry in FUNCTIONS.items()},
    **{name: f"{meaning}: `{example}`." for name, (example, meaning) in OTHER_FUNCTIONS.items()},
}
_DECISIONS = {
    "threshold": "Says the positive class from this probability on: `threshold(0.06)`.",
    "cost": "Says the class with the least expected cost: `cost(miss = 15, false_alarm = 1)`.",
}
_PER = "Names the columns that tell one series from another: `time month per city`."
_SEARCH = {
    "choose": "Searches among these options: `choose(4, 8, 16)`.",
    "between": "Searches this range: `between(0.001, 0.1, log = true)`.",
}
_OTHER_WORDS = {
    "data": ("table",),
    "validation": ("none", "rotating", "declared", "from", "last"),
    "test": ("none", "declared", "from", "last"),
    "batch": ("full",),
    "biases": ("none",),
    "clip": ("none",),
    "init": ("biases",),
}


@dataclass(frozen=True)
class Offer:
    name: str
    kind: Literal["keyword", "plugin", "argument", "column", "value"]
    detail: str = ""  # a short line, such as a signature
    help: str = ""

    @property
    def spelling(self) -> str:
        """What is put into the spec."""
        if self.kind == "column":
            return as_column(self.name)
        return f"{self.name} = " if self.kind == "argument" else self.name


@dataclass(frozen=True)
class Offers:
    cursor: Cursor
    registry: Registry
    columns: Columns
    candidates: tuple[str, ...] = ()  # their names

    def __iter__(self) -> Iterator[Offer]:
        cursor = self.cursor
        if cursor.keyword in ("let", "where") and not cursor.block:
            yield from self._in_expression()
        elif cursor.call:
            yield from self._in_call(cursor.call)
        elif cursor.block == "encode":
            yield from self._plugins("encoder") if ":" in cursor.words else self._selectors()
        elif cursor.block == "monotone":
            yield from _values(CHOICES["monotone"]) if ":" in cursor.words else self._selectors()
        elif not cursor.words:
            lines = SETTINGS.get(cursor.block, {}) if cursor.block else STATEMENTS
            if self._has_few_settings:
                lines = {name: lines[name] for name in PLUGIN_LAYER_SETTINGS}
            yield from (Offer(name, "keyword", help=str(term)) for name, term in lines.items())
        else:
            yield from self._after_keyword()

    @property
    def _has_few_settings(self) -> bool:
        """Whether the cursor is in the block of a layer whose plugin starts its own parameters."""
        if not (self.cursor.is_in_plugin_layer and self.cursor.stems):
            return False
        plugin = self.registry.find("layer", self.cursor.stems[-1])
        return not LayerTraits.of(plugin and plugin.definition).initialised

    def find(self, name: str) -> Offer | None:
        every = list(self)
        same = (offer for offer in every if british(offer.name) == british(name))
        return next((offer for offer in every if offer.name == name), next(same, None))

    def _after_keyword(self) -> Iterator[Offer]:
        keyword, previous = self.cursor.keyword, self.cursor.previous.lower()
        if keyword in ("predict", "inputs", "ignore"):
            if previous == "as" and len(self.cursor.words) > 2:
                yield from _values(CHOICES["as"])
            elif previous in (keyword, ",", ".."):
                yield from self._selectors()
            elif keyword == "predict":
                yield Offer("as", "keyword", help="States the kind: `as class` or `as number`.")
        elif keyword == "time":
            is_due = len(self.cursor.words) == 2
            yield from [Offer("per", "keyword", help=_PER)] if is_due else self._columns()
        elif keyword == "decide":
            yield from _functions(_DECISIONS)
        elif self.cursor.block == "search":
            yield from self._in_search(keyword)
        elif keyword in ("stop", "expect"):
            yield from self._in_condition(keyword)
        elif keyword in LAYERS:
            yield from self._in_layer()
        elif self._has_few_settings:
            yield from _values(["weights"]) if keyword == "freeze" else self._searches()
        else:
            yield from _values(CHOICES.get(keyword, ()) + _OTHER_WORDS.get(keyword, ()))
            if (keyword, self.cursor.block) == ("pace", "layer"):
                yield from _values(["biases"])
            else:
                yield from self._plugins(PLUGIN_KINDS.get(keyword))
            yield from self._searches()

    def _in_expression(self) -> Iterator[Offer]:
        if self.cursor.keyword == "where" or "=" in self.cursor.words:
            yield from self._columns()
            yield from _functions(_CALCULATIONS | _DERIVED)
            yield from (Offer(word, "keyword") for word in ("and", "or", "not"))

    def _in_search(self, keyword: str) -> Iterator[Offer]:
        if keyword == "by":
            yield from _scores(keyword)
        elif keyword == "keep":
            yield from (Offer(name, "value", help=text) for name, text in SEARCH_KEEPS.items())
        elif keyword == "prefer":
            yield from (Offer(name, "value", help="A candidate.") for name in self.candidates)

    def _in_condition(self, keyword: str) -> Iterator[Offer]:
        previous = self.cursor.previous.lower()
        if previous == "stop":
            yield Offer("when", "keyword", help=str(STATEMENTS["stop"]))
        elif previous in ("when", "expect", "and", "or", "(", ","):
            yield from _values(PARTLESS[keyword])
            yield from _scores(keyword)
            yield from self._plugins(PLUGIN_KINDS.get(keyword))
        else:
            yield from (Offer(word, "keyword") for word in ("and", "or"))

    def _in_layer(self) -> Iterator[Offer]:
        cursor = self.cursor
        words = [word.lower() for word in cursor.words]
        if "from" in words:
            earlier = cursor.layers if cursor.keyword == "output" else cursor.layers[:-1]
            yield from _values(["input", *_GROUPS, *earlier])
            yield from self._columns()
        elif words == ["hidden"]:
            yield Offer("auto", "value", help="Half the sum of the inputs and the outputs.")
            yield from self._searches()
        elif words == ["layer"] or (
            cursor.keyword == "layer" and cursor.brackets and not words[2:]
        ):
            yield from self._plugins("layer")
            yield from self._searches()
        elif words[-1] != "as":
            yield from (Offer(word, "keyword") for word in ("as", "from"))
            if cursor.keyword != "layer" or len(words) == 2 or cursor.brackets:
                yield from self._plugins("activation")
                yield from self._searches()

    def _in_call(self, call: Bracket) -> Iterator[Offer]:
        if call.call in (*_DERIVED, "grouped"):
            yield from self._columns()
            yield from _functions(_DERIVED)
        elif self.cursor.keyword == "decide" and not call.argument:
            names = ("miss", "false_alarm", "positive") if call.call == "cost" else ("positive",)
            yield from (Offer(name, "argument") for name in names)
        elif call.call == "between":
            yield from _values(["true", "false"]) if call.argument else [Offer("log", "argument")]
        elif plugin := self.called_plugin(call):
            yield from self._arguments(plugin, call)

    def _arguments(self, plugin: Plugin, call: Bracket) -> Iterator[Offer]:
        named = [setting for setting in plugin.parameters if setting.name == call.argument]
        if not call.argument:
            for setting in plugin.parameters:
                yield Offer(setting.name, "argument", str(setting), setting_help(setting))
        settings = named or plugin.parameters[:1]
        for branch in (option for setting in settings for option in alternatives(setting.schema)):
            yield from _values(map(spelt, branch.get("enum", ())))
            yield from _values(["true", "false"] if branch.get("type") == "boolean" else ())
            yield from self._columns() if branch.get("format") in ("column", "columns") else ()
        yield from self._searches()

    def called_plugin(self, call: Bracket) -> Plugin | None:
        kind = "encoder" if self.cursor.block == "encode" else PLUGIN_KINDS.get(self.cursor.keyword)
        kind = "activation" if kind == "layer" and self.cursor.words[2:] else kind
        name = british(call.call or "")
        return next((p for p in self.registry if (p.kind, british(p.name)) == (kind, name)), None)

    def _plugins(self, kind: str | None) -> Iterator[Offer]:
        for plugin in self.registry:
            if plugin.kind == kind:
                yield Offer(plugin.name, "plugin", plugin.signature, plugin.description)

    def _columns(self) -> Iterator[Offer]:
        return (Offer(name, "column", holds) for name, holds in self.columns.items())

    def _selectors(self) -> Iterator[Offer]:
        yield from self._columns()
        yield from _values(_GROUPS if self.cursor.keyword != "predict" else ())
        yield from _functions(_DERIVED)

    def _searches(self) -> Iterable[Offer]:
        is_searchable = self.cursor.block in ("encode", "network", "layer", "train")
        return _functions(_SEARCH) if is_searchable else ()


def setting_help(setting: PluginSetting) -> str:
    learned = " Each unit starts from it, and trains its own." if setting.is_learned else ""
    return f"It takes {setting.expected}.{learned}"


def _scores(keyword: str) -> Iterator[Offer]:
    for part in PARTS[keyword]:
        for score in SCORES[keyword]:
            yield Offer(f"{part}.{score}", "value", help=f"The `{score}` of the part `{part}`.")


def _values(names: Iterable[str]) -> Iterator[Offer]:
    return (Offer(name, "value") for name in names)


def _functions(helps: dict[str, str]) -> Iterator[Offer]:
    return (Offer(name, "keyword", help=text) for name, text in helps.items())
