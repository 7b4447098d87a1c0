"""`encode`: the encoders of each input and each target."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nnspec.compiler.common.settings import ENCODING, GROUP_WORDS, Setting
from nnspec.compiler.common.values import group_of
from nnspec.compiler.context import Context, need, require_value
from nnspec.compiler.problem.roles import ColumnRoles
from nnspec.diagnostics import error
from nnspec.encoding import LearningEncoder
from nnspec.encoding.encoder import InputEncoder, TargetEncoder
from nnspec.language.tree import Value
from nnspec.plan import Call, Kind, PlannedInput
from nnspec.protocols import EncoderTraits
from nnspec.table import Picture

PIXELS = "pixels"  # the default encoder of a picture, which gives each pixel one unit


class EncoderLine:
    """The encoders of one line of `encode`, whose units stand side by side."""

    def __init__(self, context: Context, setting: Setting) -> None:
        """Creates the encoders, and checks that they can stand together."""
        self.setting, self.line = setting, setting.encoding
        self.calls = calls = tuple(stated.call for stated in require_value(setting))
        self.plugins = [context.create("encoder", call) for call in calls]
        # One that learns from the targets takes a number's values as they are.
        self.ordinary = [x for x in self.plugins if not isinstance(x, LearningEncoder)]
        leader = self.plugins.index(self.ordinary[0]) if self.ordinary else 0
        self.kind: Kind = self.plugins[leader].kind
        self.name = calls[leader].name
        traits = list(map(EncoderTraits.of, self.plugins))
        self.traits, stands_alone = traits[0], any(x.together or x.by_character for x in traits)
        for index, (call, plugin) in enumerate(zip(calls, self.plugins, strict=True)):
            span, name = self.line.encoders[index].span, f"`{call.name}`"
            if plugin.kind != self.kind and not isinstance(plugin, LearningEncoder):
                takes, first = GROUP_WORDS[plugin.kind], GROUP_WORDS[self.kind]
                message = f"{name} takes {takes}, and `{self.name}` {first}"
                raise error("wrong-kind", message, span)
            if call in calls[:index]:
                raise error("repeated", f"{name} is on this line twice", span, "keep one of them")
            if index and stands_alone:
                message = "these encoders cannot stand side by side"
                raise error("conflict", message, span, "keep one")

    @property
    def takes_inputs(self) -> bool:
        return all(isinstance(plugin, InputEncoder) for plugin in self.ordinary)

    @property
    def takes_targets(self) -> bool:
        return len(self.plugins) == 1 and isinstance(self.plugins[0], TargetEncoder)

    def check_kind(self, name: str, kind: Kind) -> None:
        """Refuses categories as numbers. Numbers can be taken as categories."""
        if self.kind == "number" and kind == "category":
            message = f"`{self.name}` takes numbers, but `{name}` holds categories"
            advice = "use `onehot`, or `ordinal(order = [...])` for categories that have an order"
            raise error("wrong-kind", message, self.line.encoders[0].span, advice)


@dataclass
class EncodeBlock:
    """The lines of `encode`, by the column that they name and by the kind that they select."""

    named: dict[str, EncoderLine] = field(default_factory=dict)  # for inputs
    targets: dict[str, EncoderLine] = field(default_factory=dict)
    groups: dict[Kind, EncoderLine] = field(default_factory=dict)
    selectors: list[Value] = field(default_factory=list)  # such as `numbers`
    copied: dict[str, list[EncoderLine]] = field(default_factory=dict)  # for an input and target

    @property
    def asked(self) -> set[str]:
        """The columns that the spec, rather than the recipe, names in `encode`."""
        lines = (*self.named.items(), *self.targets.items())
        return {name for name, line in lines if line.setting.is_stated}

    @property
    def by_character(self) -> bool:
        lines = (*self.named.values(), *self.targets.values(), *self.groups.values())
        return any(line.traits.by_character for line in lines)

    def kind(self, name: str, held: Kind) -> Kind:
        """Returns the kind that an input is encoded as, given the kind of values that it holds."""
        line = self.named.get(name) or self.groups.get(held)
        return line.kind if line else held

    def is_learnt(self, name: str, held: Kind) -> bool:
        """Tells whether all of an input's encoders learn from the targets."""
        line = self.named.get(name) or self.groups.get(held)
        return bool(line and not line.ordinary)


def assign_encoders(context: Context, roles: ColumnRoles | None) -> EncodeBlock:
    """Assigns each line of `encode` to the columns, or the kinds, that it selects."""
    encode = EncodeBlock(copied={name: [] for name in (roles.copied if roles else ())})
    for setting in context.settings.all(ENCODING):
        encoders = context.attempt(EncoderLine, context, setting)
        for value in setting.encoding.columns:
            context.attempt(_assign_columns, context, encode, encoders, value, roles)
    if roles is None:
        return replace(encode, targets=encode.named)
    for target in roles.targets:
        for name in target.columns:
            if name in encode.copied:
                _assign_input_and_target(encode, name, target.alias == "winner")
            elif name in encode.named:
                encode.targets[name] = encode.named.pop(name)
    return encode


def _assign_input_and_target(encode: EncodeBlock, name: str, is_own_code: bool) -> None:
    """Assigns the `encode` lines of a column that is both an input and a target."""
    for yields in (True, False):  # a candidate's lines replace the shared ones
        level = [line for line in encode.copied[name] if line.setting.yields == yields]
        for_input = [line for line in level if line.takes_inputs or not line.takes_targets][:1]
        for_target = [line for line in level if line.takes_targets and not is_own_code][-1:]
        for line in (line for line in level if line not in (*for_input, *for_target)):
            message = f"this line is left over for `{name}`, which is an input and a target"
            advice = "give it one line for both, or the input's line and then the target's"
            raise error("repeated", message, line.line.span, advice)
        encode.named |= dict(zip([name], for_input, strict=False))
        encode.targets |= dict(zip([name], for_target, strict=False))


def _assign_columns(
    context: Context,
    encode: EncodeBlock,
    encoders: EncoderLine | None,
    value: Value,
    roles: ColumnRoles | None,
) -> None:
    for kind in group_of(value):
        if kind in encode.groups:
            message = f"{GROUP_WORDS[kind]} are encoded twice"
            raise error("repeated", message, value.span, "keep one line")
        encode.groups[kind] = need(encoders)
    if group_of(value):
        encode.selectors.append(value)
        return
    names = need(context.columns).select(value)
    used = {*roles.inputs, *roles.target_columns} if roles else set(names)
    if used.isdisjoint(names):
        context.idle(value, str(value), "here, because it is neither an input nor a target")
    for name in filter(encode.copied.__contains__, names):
        encode.copied[name].append(need(encoders))
    wanted = [name for name in names if name in used and name not in encode.copied]
    if encoders and encoders.setting.yields and wanted:
        wanted = [x for x in wanted if x not in encode.named or encode.named[x].setting.yields]
        if not wanted and encode.copied.keys().isdisjoint(names):
            context.idle(value, str(value), "here, because every candidate encodes it itself")
    for name in wanted:
        if name in encode.named:
            need(encoders)
            advice = "keep one line; encoders side by side are written `robust, bins(8)`"
            raise error("repeated", f"`{name}` is encoded twice", value.span, advice)
        encode.named[name] = need(encoders)


def plan_inputs(
    context: Context, roles: ColumnRoles, encode: EncodeBlock, by_hand: bool
) -> tuple[PlannedInput, ...]:
    """Returns the inputs with their encoders. Numbers default to `raw` if weights are `by_hand`."""
    columns = need(context.columns)
    default_names = {"number": "raw" if by_hand else "standard", "category": "onehot"}
    defaults = {kind: context.call("encoder", name) for kind, name in default_names.items()}
    fields = context.earlier.encoding.fields if context.earlier else ()
    inherited_categories = {field.name for field in fields if field.kind == "category"}
    learnt = context.earlier.encoding.learnt if context.earlier else ()
    learners = {form.column: form.encoder for form in learnt if form.column in inherited_categories}
    inputs: dict[object, PlannedInput] = {}
    used: dict[EncoderLine, list[str]] = {}
    pixels = None if by_hand or context.begun else _plan_pixels(context, roles, encode)
    unstated_pixels = set(pixels.columns if pixels else ())
    kinds = {name: columns[name].kind for name in roles.inputs}
    for name, kind in kinds.items():
        encoders = encode.named.get(name) or encode.groups.get(kind)
        if encoders is None or not encoders.setting.is_stated:
            context.default(f"encode.{name}", None)
        if pixels and name in unstated_pixels:
            inputs[Picture] = pixels
            continue
        if encoders is None:
            kind = "category" if name in inherited_categories else kind
            inputs[name] = PlannedInput((name,), kind, (learners.get(name, defaults[kind]),))
            continue
        used.setdefault(encoders, []).append(name)
        key = encoders if encoders.traits.together else name
        inputs[key] = PlannedInput((name,), encoders.kind, encoders.calls)
    for line in (line for line in used if line.traits.together):
        inputs[line] = replace(inputs[line], columns=tuple(used[line]))
    context.attempt_all(lambda encoders: _check_inputs(context, encoders, used[encoders]), used)
    unnamed = {kind for name, kind in kinds.items() if name not in encode.named}
    for value in encode.selectors:
        if unnamed.isdisjoint(group_of(value)):
            advice = "remove it; a target is encoded by its name"
            context.idle(value, str(value), "here, because it selects no input", advice)
    return tuple(inputs.values())


def _plan_pixels(context: Context, roles: ColumnRoles, encode: EncodeBlock) -> PlannedInput | None:
    """Returns one input of all the pixels for which the spec states no encoder, if any."""
    columns = need(context.columns)
    if (picture := columns.table.picture) is None:
        return None
    stated = {kind for kind, line in encode.groups.items() if line.setting.is_stated}
    unnamed = (x for x in roles.inputs if x in picture.names and x not in encode.named)
    names = tuple(name for name in unnamed if not stated or columns[name].kind not in stated)
    channels = picture.shape[2] if names == picture.columns else 1
    call = Call(PIXELS, {"channels": channels})
    return PlannedInput(names, "number", (call,)) if names else None


def _check_inputs(context: Context, encoders: EncoderLine, names: list[str]) -> EncoderLine:
    for index, plugin in enumerate(encoders.plugins):
        call, value = encoders.calls[index], encoders.line.encoders[index]
        if not isinstance(plugin, InputEncoder | LearningEncoder):
            message = f"`{call.name}` encodes only targets, and `{names[0]}` is an input"
            raise error("wrong-kind", message, value.span)
    for name in names:
        encoders.check_kind(name, need(context.columns)[name].kind)
    return encoders


def find_learnt(context: Context, inputs: Sequence[PlannedInput]) -> frozenset[str]:
    """Finds the input columns whose encoders all learn from the targets."""
    calls = {call for source in inputs for call in source.encoders}
    learners = {x for x in calls if isinstance(context.create("encoder", x), LearningEncoder)}
    return frozenset(x.columns[0] for x in inputs if learners.issuperset(x.encoders))


def find_strings(context: Context, inputs: Sequence[PlannedInput]) -> set[str]:
    """Finds the input columns whose encoder reads them character by character."""
    encoders = {source.encoders[0] for source in inputs}
    windows = [x for x in encoders if EncoderTraits.of(context.create("encoder", x)).by_character]
    return {source.columns[0] for source in inputs if source.encoders[0] in windows}
