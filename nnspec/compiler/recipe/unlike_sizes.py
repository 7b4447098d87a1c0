"""Series of unlike size: the default encoders of their lags, and a warning where they lack them."""

from nnspec.compiler.common.settings import LAYER, Settings
from nnspec.compiler.context import Context, need
from nnspec.compiler.planning.encode import EncodeBlock, assign_encoders
from nnspec.compiler.planning.layers import probe_activation
from nnspec.compiler.planning.monotone import plan_monotone
from nnspec.compiler.planning.targets import find_target_kinds
from nnspec.compiler.problem.roles import ColumnRoles
from nnspec.compiler.recipe.facts import spell_input
from nnspec.compiler.recipe.series import OWN_RATIO, OWN_SCALE, build_encoding
from nnspec.compiler.recipe.series_facts import (
    SeriesFacts,
    find_target_loss,
    gather_series_facts,
    leaves_numbers_open,
    may_choose_encoders,
)
from nnspec.compiler.settings.reading import read_settings
from nnspec.compiler.settings.supplied import call, column, statement
from nnspec.dataset.derived import count_lag_steps
from nnspec.diagnostics import Diagnostic, Span
from nnspec.language.tree import EncodeLine, Invocation
from nnspec.plan import Plan
from nnspec.protocols import EncoderTraits
from nnspec.wording import as_column, escaped

UNLIKE = 10  # the ratio of sizes from which the largest series would decide the fit
MOST_EMPTY_WINDOWS = 0.05  # a window of zeros has no size, and so its forecast is 0


def choose_own_scales(context: Context, roles: ColumnRoles) -> Settings:
    """Returns the `encode` lines that put each such target, and its lags, on their own scale."""
    columns, stated = need(context.columns), assign_encoders(context, roles)
    time, lines = columns.data.time, list[EncodeLine]()
    if not (time and time.series) or context.earlier or context.begun or _binds_units(context):
        return Settings()
    monotone = (rule.column for rule in plan_monotone(context, roles.inputs, stated))
    spoken_for = {*stated.named, *monotone}
    for name, kind in find_target_kinds(context, stated).items():
        lags = columns.lineage.list_lags(name, roles.inputs)
        own = stated.targets.get(name)
        own = (
            own if own and own.traits.reads_past and leaves_numbers_open(context, stated) else None
        )
        is_free = spoken_for.isdisjoint(lags) and (
            own or may_choose_encoders(context, stated, name)
        )
        if not (lags and kind == "number" and is_free and name in columns.table):
            continue
        if (facts := gather_series_facts(context, name, lags[0])).size_ratio < UNLIKE:
            continue
        selected = [spell_input(columns, lag) for lag in lags]
        if own and own.takes_inputs:  # the lags follow their target
            lines += build_encoding(selected, own.line.encoders[0]).encodings
        elif not own and facts.find_zero_share(len(lags)) <= MOST_EMPTY_WINDOWS:
            encoder = call(OWN_SCALE, season=facts.season if facts.season <= len(lags) else 1)
            lines += build_encoding([*selected, column(name)], encoder).encodings
    block = statement("encode", encodings=tuple(lines))
    return read_settings([block] if lines else [], context.registry, "default")


def warn_of_unlike_sizes(context: Context, plan: Plan) -> Diagnostic | None:
    """Returns a warning if a target's series differ in size and are left on one common scale."""
    if not (plan.data.time and plan.data.time.series) or context.earlier or context.begun:
        return None
    context = context.fork(context.settings)
    lineage, encode = need(context.columns).lineage, assign_encoders(context, None)
    for target in (x for x in plan.targets if x.kind == "number" and x.encoder):
        name, line = target.name, encode.targets.get(target.name)
        lags = lineage.list_lags(name, plan.input_columns)
        of_lags = (call for x in plan.inputs if x.columns[0] in lags for call in x.encoders)
        own, *others = (
            EncoderTraits.of(context.create("encoder", x)) for x in (target.encoder, *of_lags)
        )
        is_relative = own.reads_past or any(x.floor is not None for x in (own, *others))
        is_meant = line and line.setting.is_stated and line.name == "standard"
        if not lags or is_relative or is_meant or name not in need(context.columns).table:
            continue
        if (facts := gather_series_facts(context, name, lags[0])).size_ratio >= UNLIKE:
            remedy, span = _find_remedy(context, encode, name, lags, facts)
            message = f"the series of `{name}` differ {facts.size_ratio:,.0f}-fold in size "
            message += "but share one scale, so the largest will decide the fit"
            kept = f"encode {{ {as_column(escaped(name))}: standard }}"
            advice = (
                f"to put each on its own scale, {remedy}; if one scale is meant, write `{kept}`"
            )
            return Diagnostic("unlike-sizes", message, span, advice, "warning")
    return None


def _find_remedy(
    context: Context, encode: EncodeBlock, name: str, lags: list[str], facts: SeriesFacts
) -> tuple[str, Span]:
    """Returns the change that would put a target on its series' own scale, and where to make it."""
    for line in filter(None, map(encode.named.get, [name, *lags])):
        if line.setting.is_stated:
            return f"leave `{name}` and its lags out of this line", line.line.span
    if (group := encode.groups.get("number")) and group.setting.is_stated:
        return "remove this line, or name the other inputs in place of `numbers`", group.line.span
    if "train.augment" in context.settings:
        return "remove `augment`", context.place("train.augment")
    if _binds_units(context) or "monotone" in context.settings:
        remedy = "use a linear output, and no layer or `monotone` that depends on the lags' units"
        return remedy, context.place(LAYER, "monotone")
    if (loss := find_target_loss(context, name)).encoder and OWN_RATIO not in loss.traits.encoders:
        return "use another `loss`", context.place("train.loss")
    encoder = OWN_RATIO if loss.traits.nonnegative else OWN_SCALE
    season = facts.season if facts.season <= len(lags) else 1
    selected = ", ".join([*_spell_lags(context, lags), as_column(escaped(name))])
    remedy = f"write `encode {{ {selected}: {encoder}(season = {season}) }}`"
    if facts.find_zero_share(len(lags)) > MOST_EMPTY_WINDOWS:
        remedy += ", which forecasts 0 after the many windows that are all 0"
    return remedy, context.place("inputs", "predict")


def _spell_lags(context: Context, lags: list[str]) -> list[str]:
    """Writes the calls that select these lags, with one `lags` for an unbroken run from 1."""
    columns = need(context.columns)
    calls = [str(spell_input(columns, lag)) for lag in lags]
    is_run = [count_lag_steps(columns.derived[x]) for x in lags] == [*range(1, len(lags) + 1)]
    return [calls[-1].replace("lag(", "lags(", 1)] if is_run else calls


def _binds_units(context: Context) -> bool:
    """Tells whether a layer's line depends on the units that the usual encoders give."""
    lets = need(context.columns).columns_of_let
    for layer in context.settings.all(LAYER):
        is_output = layer.line.keyword.key == "output"
        calls = layer.value.calls if is_output else ()
        is_curved = any(not probe_activation(context, x.call).is_linear for x in calls)
        is_by_hand = any(f"layer.{x}" in layer.block for x in ("weights", "mask"))
        picks_lags = any(isinstance(x, Invocation) or lets(str(x)) for x in layer.line.sources)
        if is_curved or is_by_hand or picks_lags or layer.line.keyword.key == "layer":
            return True
    return "network.shape" in context.settings
