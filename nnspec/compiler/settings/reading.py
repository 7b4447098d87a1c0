"""Reads statements into settings: which lines there are, and the typed value of each."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, TypeGuard

from nnspec.compiler.common import values
from nnspec.compiler.common.settings import (
    ENCODING,
    LAYER,
    OWN_IGNORE,
    NoValue,
    Origin,
    Setting,
    Settings,
)
from nnspec.compiler.common.values import read_sole_value, repeated, setting_name
from nnspec.compiler.context import Context
from nnspec.compiler.settings import layers
from nnspec.compiler.settings.calls import find_named_plugin, read_call, read_calls
from nnspec.compiler.settings.conditions import read_condition, read_ranking_score, read_stop
from nnspec.compiler.settings.decide import read_decision
from nnspec.compiler.settings.split import MAX_FOLDS, read_split_method, read_split_part
from nnspec.diagnostics import Diagnostic, error
from nnspec.language.advice import unknown_setting
from nnspec.language.tree import Invocation, Statement, Value, Word, nodes_in
from nnspec.language.vocabulary import (
    BLOCKS,
    CHOICES,
    LAYERS,
    PLUGIN_KINDS,
    SEARCH_KEEPS,
    SETTINGS,
    british,
    example,
)
from nnspec.plan import Call
from nnspec.registry import Registry
from nnspec.wording import brief

MAX_MIXED_ROWS = 1_000_000
MAX_RESTARTS = 100_000
MAX_TRIALS = 100_000
_WORD_SETTINGS = ("keep", "precision", "restore", "calibrate", "discover")
_REPEATABLE = ("let", "predict", "expect", "candidate")
_MERGING_ADVICE = {
    "data": 'name a test file in `split { test "file" }`',
    "stop": "join the conditions with `or`",
    "where": "join the conditions with `and`",
}


def read_settings(
    statements: Iterable[Statement], registry: Registry, origin: Origin = "spec"
) -> Settings:
    """Returns the statements as `Settings`, without reading data. `resolve` reports the errors."""
    entries: list[Setting] = []
    errors, misstated, firsts = list[Diagnostic](), set[str](), dict[str, Statement]()
    for statement in statements:
        keyword = statement.keyword.key
        first = firsts.setdefault(keyword, statement)
        if first is not statement and keyword not in _REPEATABLE:
            advice = _MERGING_ADVICE.get(keyword, "merge the two")
            errors.append(repeated(keyword, statement.keyword, first, advice))
        elif keyword == "candidate":
            block = read_settings(statement.block, registry, origin)
            own = (replace(x, name=OWN_IGNORE) if x.name == "ignore" else x for x in block.entries)
            block = replace(block, entries=tuple(own))
            entries.append(Setting(keyword, statement, origin, str(statement.values[0]), block))
        elif keyword in BLOCKS and keyword != "monotone":  # which the planner reads whole
            block = _read_block(Context(registry), keyword, statement, origin)
            entries += [Setting(keyword, statement, origin, None), *block.entries]
            errors += block.errors
            misstated |= block.misstated
        else:
            entries.append(read_setting(keyword, statement, registry, origin))
    return _with_implied_forecast(Settings(tuple(entries), tuple(errors), frozenset(misstated)))


def _with_implied_forecast(settings: Settings) -> Settings:
    """Adds `forecast N` to settings that have `test last N` and no `forecast`."""
    test = settings.get("split.test")
    if "forecast" in settings or not (steps := test and test.part and test.part.last):
        return settings
    stated = settings["split.test"]
    keyword = replace(stated.line.keyword, text="forecast")
    line = replace(stated.line, keyword=keyword, values=stated.line.values[1:])
    implied = Setting("forecast", line, stated.origin, steps)
    return replace(settings, entries=(*settings.entries, implied))


def read_setting(name: str, line: Statement, registry: Registry, origin: Origin) -> Setting:
    """Returns a line's `Setting`. Its value stays unread if it is searched, needs data or warns."""
    setting, context = Setting(name, line, origin), Context(registry)
    if name == LAYER:
        setting = replace(setting, block=_read_block(Context(registry), "layer", line, origin))
    if origin == "spec" and any(map(is_searched, nodes_in(line))):
        return replace(setting, varies=True)
    value = _read_value(context, setting)
    return setting if context.failures or context.diagnostics else replace(setting, value=value)


def resolve_settings(context: Context, settings: Settings) -> Settings:
    """Returns the settings with their data-dependent values read, and reports every error."""
    context.report(*settings.errors)
    entries = list(settings.entries)
    # Checkpoints depend on the order in which settings add their columns to the dataset.
    for index, setting in sorted(enumerate(entries), key=lambda x: _RANKS.get(x[1].name, 0)):
        if setting.value is NoValue.UNREAD:
            setting = replace(setting, value=_read_value(context, setting))
        if setting.name == LAYER:
            setting = replace(setting, block=resolve_settings(context, setting.block))
        entries[index] = setting
    return replace(settings, entries=tuple(entries))


def is_searched(node: object) -> TypeGuard[Invocation]:
    """Tells whether the node is a `choose` or a `between`."""
    return isinstance(node, Invocation) and node.name.key in ("choose", "between")


def _read_block(context: Context, kind: str, statement: Statement, origin: Origin) -> Settings:
    """Reads a block's lines, each of which must be known, have a value and be stated once."""
    lines = (Statement(x.span, statement.keyword, encodings=(x,)) for x in statement.encodings)
    named = [(ENCODING, line) for line in lines]
    misstated, firsts = set[str](), dict[str, Statement]()
    is_plugin = statement.keyword.key == "layer"
    for line in layers.plugin_layer_lines(context, statement) if is_plugin else statement.block:
        name, keyword = setting_name(line), line.keyword
        if kind == "network" and keyword.key in LAYERS:
            named.append((LAYER, line))
        elif kind == "network" and find_named_plugin(context, "layer", keyword):
            message, advice = f"unknown setting `{keyword}`", f"write `layer {keyword}`"
            context.error("unknown-setting", message, keyword.span, advice)
        elif british(keyword.text) not in SETTINGS[kind]:
            fault = unknown_setting(keyword, line.span.text.removeprefix(keyword.text), kind)
            misstated.add(f"{kind}.{fault.replacement or name}")
            context.report(fault)
        elif len(line.values) < len(name.split()):
            misstated.add(f"{kind}.{name}")
            advice = f"for example, `{example(name.split()[0], kind)}`"
            context.error("missing-value", f"`{name}` needs a value", line.span, advice)
        else:
            for part in context.attempt(_read_freeze, line) or () if name == "freeze" else [name]:
                if (first := firsts.setdefault(part, line)) is not line:
                    context.report(repeated(part, line, first))
                else:
                    named.append((f"{kind}.{part}", line))
    entries = (read_setting(name, line, context.registry, origin) for name, line in named)
    return Settings(tuple(entries), tuple(context.diagnostics), frozenset(misstated))


def _read_freeze(line: Statement) -> list[str]:
    return [f"freeze {values.word(x, '`freeze`', CHOICES['freeze'])}" for x in line.values]


def _read_value(context: Context, setting: Setting) -> Any:
    """Returns the setting's typed value, or `WRONG` once its errors are reported."""
    name, line = setting.short_name, setting.line

    def read() -> Any:
        if setting.name in _LINE_READERS:
            return _LINE_READERS[setting.name](context, line)
        if setting.name not in _VALUE_READERS and setting.name not in _PLUGIN_SETTINGS:
            return None
        value = read_sole_value(line, skipped=name.count(" "))
        if setting.name in _VALUE_READERS:
            return _VALUE_READERS[setting.name](value, f"`{name}`")
        if name == "balance" and values.is_word(value, "none"):
            return None
        return read_call(context, PLUGIN_KINDS[name.split()[0]], value)

    return (context.attempt(lambda: [read()]) or [NoValue.WRONG])[0]


def _read_augmentations(context: Context, line: Statement) -> tuple[Call, ...]:
    """Reads a list of augmentations, in which `none` stands for nothing, as a `choose` may need."""
    start = 0
    for place, value in enumerate(line.values):
        if find_named_plugin(context, "augmentation", value):
            start = place
        elif place and not isinstance(value, Word | Invocation):
            last = replace(line, values=line.values[start : place + 1])
            message = f"`{brief(value)}` is not an augmentation"
            advice = values.advise_one_value(last, last.values)
            raise error("extra-value", message, value.span, advice)
    written = [value for value in line.values if not values.is_word(value, "none")]
    return tuple(stated.call for stated in read_calls(context, "augmentation", written))


def _read_batch(value: Value, what: str) -> int | None:
    if isinstance(value, Word):
        values.word(value, what, ["full"])
        return None
    return values.whole(value, what)


def _read_candidate_name(value: Value, what: str) -> Word:
    if not isinstance(value, Word):
        raise values.wrong(value, what, "a candidate's name", "for example, `prefer linear`")
    return value


_LINE_READERS: dict[str, Callable[[Context, Statement], Any]] = {
    ENCODING: lambda context, line: read_calls(context, "encoder", line.encodings[0].encoders),
    LAYER: layers.read_layer,
    "stop": read_stop,
    "expect": read_condition,
    "train.loss": lambda context, line: read_calls(context, "loss", line.values),
    "train.augment": _read_augmentations,
    "split.validation": read_split_part,
    "split.test": read_split_part,
}
_VALUE_READERS: dict[str, Callable[[Value, str], Any]] = {
    "forecast": lambda value, _: values.whole(value, "the number of steps", most=values.MAX_LAGS),
    "decide": read_decision,
    "interval": values.read_proper_fraction,
    "split.by": read_split_method,
    "split.always_train": values.read_proper_fraction,
    "split.folds": partial(values.whole, least=2, most=MAX_FOLDS),
    "split.seed": partial(values.whole, least=0),
    "train.batch": _read_batch,
    "train.restarts": partial(values.whole, most=MAX_RESTARTS),
    "train.seed": partial(values.whole, least=0),
    "train.decay": values.read_non_negative,
    "train.l1": values.read_non_negative,
    "train.clip": lambda x, what: None if values.is_word(x, "none") else values.positive(x, what),
    "train.average": lambda value, what: values.share(value, what) or None,
    "train.budget": values.positive,
    "train.max_weights": values.whole,
    "train.distil": partial(values.whole, most=MAX_MIXED_ROWS),
    **{f"train.{name}": partial(values.word, choices=CHOICES[name]) for name in _WORD_SETTINGS},
    "network.shape": layers.read_shape,
    "layer.weights": values.matrix,
    "layer.biases": layers.read_biases,
    "layer.mask": layers.read_mask,
    "layer.dropout": values.share,
    "layer.pace": layers.read_pace,
    "layer.pace biases": values.positive,
    "layer.l1": values.read_non_negative,
    "search.trials": partial(values.whole, most=MAX_TRIALS),
    "search.by": lambda value, _: read_ranking_score(value),
    "search.keep": partial(values.word, choices=[*SEARCH_KEEPS]),
    "search.prefer": _read_candidate_name,
    "search.race": lambda x, what: None if values.is_word(x, "none") else values.whole(x, what),
}
_PLUGIN_SETTINGS = (
    *(f"train.{name}" for name in ("optimiser", "order", "schedule", "pace", "augment", "balance")),
    *(f"{kind}.{name}" for kind in ("network", "layer") for name in ("init", "init biases")),
)
_RANKS = {name: rank for rank, name in enumerate([*_LINE_READERS, *_PLUGIN_SETTINGS])}
