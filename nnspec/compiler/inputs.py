"""`predict`, `inputs`, `ignore` and `encode`: each column's role and encoders, and their checks."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

from nnspec.compiler import values
from nnspec.compiler.context import Context, blaming, is_stated, need
from nnspec.compiler.settings import plugin_call
from nnspec.compiler.values import Columns, group_of
from nnspec.dataset import (
    Dataset,
    check_column,
    check_inputs,
    check_mixture,
    check_target,
    time_columns,
)
from nnspec.diagnostics import Diagnostic, Span, SpecError, error
from nnspec.encoding.encoder import InputEncoder, TargetEncoder
from nnspec.language.tree import ColumnRange, EncodeLine, Statement, Value
from nnspec.language.vocabulary import CHOICES
from nnspec.plan import Call, Data, Kind, PlannedInput, Split, Train
from nnspec.protocols import EncoderTraits
from nnspec.wording import as_column, listing

_NOUNS = {"number": "numbers", "category": "categories"}


@dataclass(frozen=True)
class StatedTarget:
    """A target, as `predict` gives it."""

    columns: tuple[str, ...]
    alias: str | None  # the word after `as`
    value: Value

    @property
    def name(self) -> str:
        return self.columns[0]


@dataclass(frozen=True)
class ColumnRoles:
    """Which columns are targets, which feed the network, and which `ignore` leaves out."""

    targets: list[StatedTarget]
    inputs: list[str]
    named: set[str]  # the inputs that `inputs` asks for by name
    ignored: list[str]

    @cached_property
    def target_columns(self) -> tuple[str, ...]:
        return tuple(name for target in self.targets for name in target.columns)

    @cached_property
    def copied(self) -> list[str]:
        """The columns that are both inputs and targets, as in an autoencoder."""
        return list(filter(set(self.target_columns).__contains__, self.inputs))


def read_targets(context: Context) -> list[StatedTarget]:
    statements = context.spec.all("predict")
    if not statements:
        last = as_column(context.columns.table.names[-1]) if context.columns else "COLUMN"
        message, advice = "the spec has no `predict`", f"name the target, as in `predict {last}`"
        raise error("missing-statement", message, Span(context.spec.name), advice)
    each = context.each(lambda statement: _targets(context, statement), statements)
    targets = list(chain.from_iterable(each))
    seen: set[str] = set()
    for target in targets:
        for name in target.columns:
            if name in seen:
                raise error("repeated", f"`{name}` is predicted twice", target.value.span)
            seen.add(name)
    return targets


def _targets(context: Context, statement: Statement) -> list[StatedTarget]:
    alias = statement.alias
    stated = context.attempt(values.word, alias, "the kind", CHOICES["as"]) if alias else None
    chosen = _each_column(context, statement, groups=False)
    lineage = need(context.columns).lineage
    for name, value in chosen:
        if not lineage.origins([name], present=True):
            raise error("wrong-value", f"`{name}` is already known from earlier rows", value.span)
    if stated != "winner":
        return [StatedTarget((name,), stated, value) for name, value in chosen]
    if len(chosen) < 2:
        advice = "name all the columns of the code, `y1..y3`; for one column, write `as class`"
        raise error("wrong-value", "`as winner` needs two or more columns", statement.span, advice)
    return [StatedTarget(tuple(name for name, _ in chosen), stated, chosen[0][1])]


def read_roles(context: Context, targets: list[StatedTarget] | None) -> ColumnRoles:
    statements = [context.spec.first(keyword) for keyword in ("inputs", "ignore")]
    listed, dropped = context.each(lambda s: _each_column(context, s) if s else [], statements)
    columns, targets = need(context.columns), need(targets)
    ignored = [name for name, _ in dropped]
    left_out, predicted = set(ignored), [x for each in targets for x in each.columns]
    offered = _offered(context, columns, listed, predicted, left_out)
    for name, value in dropped:
        if name in offered and not isinstance(offered[name], ColumnRange | None):
            message = f"`{name}` is named in both `inputs` and `ignore`"
            context.error("conflict", message, value.span, "remove it from one of them")
    effective = {value for name, value in dropped if name in offered}
    for value in dict.fromkeys(value for _, value in dropped if value not in effective):
        context.idle(value, f"ignore {value}", "on a column that is not an input")
    inputs = [name for name in offered if name not in left_out]
    if not inputs:
        advice = "to predict a series from its own past, write `inputs lags(COLUMN, 5)`"
        advice += "; for an autoencoder, name the targets in `inputs` too"
        span = context.place("ignore", "inputs", "predict")
        raise error("no-inputs", "no column is left to be an input", span, advice)
    return ColumnRoles(targets, inputs, {name for name in inputs if offered[name]}, ignored)


def _offered(
    context: Context,
    columns: Columns,
    listed: list[tuple[str, Value]],
    targets: list[str],
    ignored: set[str],
) -> dict[str, Value | None]:
    """The inputs before `ignore`, each with the value that names it, if one does."""
    # Today's price gives away today's change, and the other way round.
    reads = partial(columns.lineage.origins, present=True)
    answers = {origin: name for name in targets for origin in reads([name])}
    if not context.spec.first("inputs"):
        names = (name for name in columns.table.names if answers.keys().isdisjoint(reads([name])))
        return context.default("inputs", dict.fromkeys(names))
    # A target that is made from several columns is given away only by them all.
    copied = _copied([each for each in listed if each[0] not in ignored], set(targets))
    unknown = {name: set(reads([name])) for name in targets if name not in copied}
    offered: dict[str, Value | None] = {}
    for name, value in listed:
        touched = [origin for origin in reads([name]) if origin in answers]
        if group_of(value):
            offered |= {} if touched else {name: offered.get(name)}
            continue
        for target, origins in unknown.items() if touched and name not in ignored else ():
            origins.difference_update(touched)
            if not origins:
                source = as_column(columns.origin(target))
                advice = f"remove it, or use its earlier values: `lags({source}, 5)`"
                message = f"`{name}` gives away the target `{target}`, so it cannot be an input"
                raise error("target-as-input", message, value.span, advice)
        if offered.get(name):
            raise error("repeated", f"`{name}` is an input twice", value.span, "name it once")
        offered[name] = value
    return offered


def _copied(listed: list[tuple[str, Value]], targets: set[str]) -> set[str]:
    """The targets that `inputs` asks for. A run of other columns may take one in by accident."""
    named = [(name, value) for name, value in listed if not group_of(value)]
    mixed = {value.span for name, value in named if name not in targets}
    for name, value in named:
        if name in targets and value.span in mixed:
            message = f"`{value}` takes in the target `{name}` among other columns"
            advice = (
                f"write `ignore {as_column(name)}`; "
                "for an autoencoder, give the targets a run of their own"
            )
            raise error("target-as-input", message, value.span, advice)
    return {name for name, _ in named} & targets


def note_copies(context: Context, roles: ColumnRoles) -> None:
    """Tells where a target among the inputs may be a slip, or needs no learning."""
    if not (copied := roles.copied):
        return
    span = context.place("inputs")
    if copied != roles.inputs:
        verb = "are both inputs and targets" if copied[1:] else "is both an input and a target"
        message = f"{listing(copied, most=5)} {verb}, so the network has the answer before it"
        advice = "unless this is an autoencoder, take the targets out of `inputs`"
        context.note("autoencoder", message, span, advice)
    elif "recipe" in context.defaults and not context.earlier:
        message = "the recipe's networks are wide enough to pass their inputs straight through"
        advice = "give an autoencoder a narrow layer, as in `network { hidden 2 tanh }`"
        context.note("autoencoder", message, span, advice)


def _each_column(
    context: Context, statement: Statement, groups: bool = True
) -> list[tuple[str, Value]]:
    columns = need(context.columns)

    def select(value: Value) -> list[tuple[str, Value]]:
        if not (groups and group_of(value)):
            return [(name, value) for name in columns.select(value)]
        names = columns.group(value)
        if not names:
            context.idle(value, str(value), "where the data has no such columns")
        return [(name, value) for name in names]

    return list(chain.from_iterable(context.each(select, statement.values)))


@dataclass(frozen=True, eq=False)
class EncoderLine:
    """The encoders of one line of `encode`, whose units stand side by side."""

    line: EncodeLine
    calls: tuple[Call, ...]
    plugins: tuple[Any, ...]

    @property
    def kind(self) -> Kind:
        kind: Kind = self.plugins[0].kind
        return kind

    @cached_property
    def traits(self) -> EncoderTraits:
        """The first encoder's traits. One that is `together` or `by_character` stands alone."""
        return EncoderTraits.of(self.plugins[0])

    @property
    def takes_inputs(self) -> bool:
        return all(isinstance(each, InputEncoder) for each in self.plugins)

    @property
    def takes_targets(self) -> bool:
        return len(self.plugins) == 1 and isinstance(self.plugins[0], TargetEncoder)

    def check_kind(self, name: str, kind: Kind) -> None:
        """Refuses categories as numbers. Numbers can be taken as categories."""
        if self.kind == "number" and kind == "category":
            message = f"`{self.calls[0].name}` takes numbers, but `{name}` holds categories"
            advice = "use `onehot`, or `ordinal(order = [...])` for categories that have an order"
            raise error("wrong-kind", message, self.line.encoders[0].span, advice)


@dataclass
class EncodeBlock:
    """The lines of `encode`, by the column that they name and by the kind that they select."""

    named: dict[str, EncoderLine] = field(default_factory=dict)  # for inputs
    targets: dict[str, EncoderLine] = field(default_factory=dict)
    groups: dict[Kind, EncoderLine] = field(default_factory=dict)
    selectors: list[Value] = field(default_factory=list)  # such as `numbers`

    @property
    def asked(self) -> set[str]:
        """The columns that the user names, and so vouches for. The recipe vouches for none."""
        lines = (*self.named.items(), *self.targets.items())
        return {name for name, each in lines if is_stated(each.line)}

    @property
    def by_character(self) -> bool:
        lines = (*self.named.values(), *self.targets.values(), *self.groups.values())
        return any(line.traits.by_character for line in lines)

    def kind(self, name: str, held: Kind) -> Kind:
        """What an input is encoded as, given the kind of values that it holds."""
        line = self.named.get(name) or self.groups.get(held)
        return line.kind if line else held


def read_encode(context: Context, roles: ColumnRoles | None) -> EncodeBlock:
    statement, encode = context.spec.first("encode"), EncodeBlock()
    copied: dict[str, list[EncoderLine]] = {name: [] for name in (roles.copied if roles else ())}
    for line in statement.encodings if statement else ():
        encoders = context.attempt(_read_line, context, line)
        for value in line.columns:
            context.attempt(_assign, context, encode, encoders, value, roles, copied)
    if roles is None:
        return replace(encode, targets=encode.named)
    for target in roles.targets:
        for name in target.columns:
            if name in copied:
                _assign_copied(encode, name, copied[name], target.alias == "winner")
            elif name in encode.named:
                encode.targets[name] = encode.named.pop(name)
    return encode


def _assign_copied(
    encode: EncodeBlock, name: str, lines: list[EncoderLine], is_own_code: bool
) -> None:
    """The input takes the first line that suits it, and the target the last."""
    for yields in (True, False):  # a candidate's lines replace the shared ones
        own = [each for each in lines if each.line.yields == yields]
        for_input = [each for each in own if each.takes_inputs or not each.takes_targets][:1]
        for_target = [each for each in own if each.takes_targets and not is_own_code][-1:]
        for each in (each for each in own if each not in (*for_input, *for_target)):
            message = f"this line is left over for `{name}`, which is an input and a target"
            advice = "give it one line for both, or the input's line and then the target's"
            raise error("repeated", message, each.line.span, advice)
        encode.named |= dict(zip([name], for_input, strict=False))
        encode.targets |= dict(zip([name], for_target, strict=False))


def _read_line(context: Context, line: EncodeLine) -> EncoderLine:
    calls = context.each(lambda value: plugin_call(context, "encoder", value), line.encoders)
    plugins = tuple(context.create("encoder", call) for call in calls)
    encoders, traits = EncoderLine(line, tuple(calls), plugins), map(EncoderTraits.of, plugins)
    stands_alone = any(each.together or each.by_character for each in traits)
    for index, (call, plugin) in enumerate(zip(calls, plugins, strict=True)):
        span = line.encoders[index].span
        if plugin.kind != encoders.kind:
            takes = f"takes {_NOUNS[plugin.kind]}, and `{calls[0].name}` {_NOUNS[encoders.kind]}"
            raise error("wrong-kind", f"`{call.name}` {takes}", span)
        if call in calls[:index]:
            raise error(
                "repeated", f"`{call.name}` is on this line twice", span, "keep one of them"
            )
        if index and stands_alone:
            raise error("conflict", "these encoders cannot stand side by side", span, "keep one")
    return encoders


def _assign(
    context: Context,
    encode: EncodeBlock,
    encoders: EncoderLine | None,
    value: Value,
    roles: ColumnRoles | None,
    copied: dict[str, list[EncoderLine]],
) -> None:
    for kind in group_of(value):
        if kind in encode.groups:
            message = f"{_NOUNS[kind]} are encoded twice"
            raise error("repeated", message, value.span, "keep one line")
        encode.groups[kind] = need(encoders)
    if group_of(value):
        encode.selectors.append(value)
        return
    names = need(context.columns).select(value)
    used = {*roles.inputs, *roles.target_columns} if roles else set(names)
    if used.isdisjoint(names):
        context.idle(value, str(value), "here, because it is neither an input nor a target")
    for name in filter(copied.__contains__, names):
        copied[name].append(need(encoders))
    wanted = [name for name in names if name in used and name not in copied]
    if encoders and encoders.line.yields and wanted:
        wanted = [x for x in wanted if x not in encode.named or encode.named[x].line.yields]
        if not wanted and copied.keys().isdisjoint(names):
            context.idle(value, str(value), "here, because every candidate encodes it itself")
    for name in wanted:
        if name in encode.named:
            need(encoders)
            advice = "keep one line; encoders side by side are written `robust, bins(8)`"
            raise error("repeated", f"`{name}` is encoded twice", value.span, advice)
        encode.named[name] = need(encoders)


def encode_inputs(
    context: Context, roles: ColumnRoles, encode: EncodeBlock, by_hand: bool
) -> tuple[PlannedInput, ...]:
    """Gives each input its encoders. Weights that are set `by_hand` must meet the raw numbers."""
    columns = need(context.columns)
    defaults = {
        "number": context.call("encoder", "raw" if by_hand else "standard"),
        "category": context.call("encoder", "onehot"),
    }
    inputs: dict[object, PlannedInput] = {}
    used: dict[EncoderLine, list[str]] = {}
    for name in roles.inputs:
        kind = columns[name].kind
        encoders = encode.named.get(name) or encode.groups.get(kind)
        if encoders is None or not is_stated(encoders.line):
            context.default(f"encode.{name}", None)
        if encoders is None:
            inputs[name] = PlannedInput((name,), kind, (defaults[kind],))
            continue
        used.setdefault(encoders, []).append(name)
        if encoders.traits.together:
            inputs[encoders] = PlannedInput(tuple(used[encoders]), encoders.kind, encoders.calls)
        else:
            inputs[name] = PlannedInput((name,), encoders.kind, encoders.calls)
    context.each(lambda encoders: _check_inputs(context, encoders, used[encoders]), used)
    _warn_of_idle_groups(context, roles, encode)
    return tuple(inputs.values())


def _check_inputs(context: Context, encoders: EncoderLine, names: list[str]) -> EncoderLine:
    for plugin, call, value in zip(
        encoders.plugins, encoders.calls, encoders.line.encoders, strict=True
    ):
        if not isinstance(plugin, InputEncoder):
            message = f"`{call.name}` encodes only targets, and `{names[0]}` is an input"
            raise error("wrong-kind", message, value.span)
    for name in names:
        encoders.check_kind(name, need(context.columns)[name].kind)
    return encoders


def _warn_of_idle_groups(context: Context, roles: ColumnRoles, encode: EncodeBlock) -> None:
    left = {need(context.columns)[n].kind for n in roles.inputs if n not in encode.named}
    for value in encode.selectors:
        if left.isdisjoint(group_of(value)):
            advice = "remove it; a target is encoded by its name"
            context.idle(value, str(value), "here, because it selects no input", advice)


def check_unasked_inputs(
    context: Context,
    data: Data,
    dataset: Dataset,
    roles: ColumnRoles,
    encode: EncodeBlock,
    split: Split,
) -> None:
    """Refuses the inputs that would mislead, unless the spec asks for them by name."""
    columns = need(context.columns)
    asked = {*roles.named, *encode.asked, *time_columns(data)}
    if "category" in encode.groups and encode.groups["category"].traits.by_character:
        asked |= {name for name in roles.inputs if columns[name].kind == "category"}
    names = tuple(name for name in roles.inputs if name not in asked)
    if answers := [name for name in names if name in columns.table.outputs]:
        line = ", ".join(map(as_column, [*roles.ignored, *answers]))
        message = f"the file marks {listing(answers, most=5)} as outputs, but they would be inputs"
        advice = f"predict them too, or write `ignore {line}`"
        context.error("copy-of-target", message, context.place("predict"), advice)
    elif data.rows is None:
        inputs, ignored, targets = tuple(roles.inputs), tuple(roles.ignored), roles.target_columns
        method = Split(by=split.by, group=split.group)
        check = partial(check_inputs, dataset, inputs, names, targets, ignored, method)
        context.report(*context.memo.cached("inputs", check.args, check))


def check_targets(
    context: Context, dataset: Dataset, kinds: dict[str, Kind], encode: EncodeBlock
) -> None:
    """Refuses a code for "missing" in a number target, unless `encode` names that target."""
    columns = need(context.columns)
    has_option = context.reader is not None and "missing" in context.reader.arguments
    asked, numbers = encode.asked, (name for name, kind in kinds.items() if kind == "number")
    key = tuple((columns.origin(name), name, name in asked) for name in numbers)

    def check() -> list[Diagnostic]:
        return [
            finding
            for origin, name, is_asked in key
            for finding in check_target(dataset.table[origin], name, has_option, is_asked)
        ]

    context.report(*context.memo.cached("codes", (dataset, key), check))


def without_bookkeeping(
    context: Context, roles: ColumnRoles, split: Split, train: Train
) -> ColumnRoles:
    """Leaves out an unasked input that weights the rows, and warns of one that groups them."""
    unasked = [name for name in roles.inputs if name not in roles.named]
    if split.group in unasked:
        message = f"`{split.group}` groups the rows, and also is an input"
        advice = f"write `ignore {as_column(need(split.group))}`, or name it in `inputs`"
        context.warn("doubtful-input", message, context.place("split"), advice)
    arguments = list(train.balance.arguments.values()) if train.balance else []
    weights = [name for name in unasked if name in arguments]
    if not weights or weights == roles.inputs:
        return roles
    message = f"{listing(weights)} weights the rows, so it is not an input unless `inputs` names it"
    context.note("weight-column", message, context.place("train"))
    return replace(roles, inputs=[name for name in roles.inputs if name not in weights])


def check_values(
    context: Context,
    data: Data,
    dataset: Dataset,
    inputs: tuple[PlannedInput, ...],
    targets: dict[str, Kind],
    encode: EncodeBlock,
) -> None:
    """Checks that every cell is of its column's kind."""
    windows = {
        each.columns[0]
        for each in inputs
        if EncoderTraits.of(context.create("encoder", each.encoders[0])).by_character
    }
    kinds = {name: each.kind for each in inputs for name in each.columns if name not in windows}
    key = tuple((kinds if windows else kinds | targets).items())
    findings, constants = context.memo.cached(
        "values", (dataset, key), lambda: _check_columns(dataset, key)
    )
    context.report(*findings)
    if data.rows is None and len(constants) > 3:
        message = f"{listing(constants, most=3)} have the same value in every row"
        context.warn("constant-column", message, dataset.table.span)
    elif data.rows is None:
        context.report(*constants.values())
    asked = encode.asked
    for name in (name for name, _ in key if name not in asked):
        context.report(*check_mixture(dataset.table[name]))


def _check_columns(
    dataset: Dataset, kinds: tuple[tuple[str, Kind], ...]
) -> tuple[list[Diagnostic], dict[str, Diagnostic]]:
    """What is wrong with the columns and, apart from that, the warning of each constant one."""
    found: list[tuple[str, Diagnostic]] = []
    for name, kind in kinds:
        try:
            with blaming(dataset.table.span):
                found += [(name, each) for each in check_column(dataset, name, kind)]
        except SpecError as fault:
            found += [(name, each) for each in fault.diagnostics]
    constants = {name: each for name, each in found if each.code == "constant-column"}
    return [each for _, each in found if each.code != "constant-column"], constants
