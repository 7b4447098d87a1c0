"""The default encoders of a spec whose own lags read series of unlike size."""

from nnspec.compiler.common.settings import LAYER, Settings
from nnspec.compiler.context import Context, need
from nnspec.compiler.planning.encode import assign_encoders
from nnspec.compiler.planning.layers import probe_activation
from nnspec.compiler.planning.monotone import plan_monotone
from nnspec.compiler.planning.targets import find_target_kinds
from nnspec.compiler.problem.roles import ColumnRoles
from nnspec.compiler.recipe.facts import spell_input
from nnspec.compiler.recipe.series import OWN_SCALE, build_encoding
from nnspec.compiler.recipe.series_facts import gather_series_facts, may_choose_encoders
from nnspec.compiler.settings.reading import read_settings
from nnspec.compiler.settings.supplied import call, column, statement
from nnspec.language.tree import EncodeLine, Invocation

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
        is_free = spoken_for.isdisjoint(lags) and may_choose_encoders(context, stated, name)
        if not (lags and kind == "number" and is_free and name in columns.table):
            continue
        facts = gather_series_facts(context, name, lags[0])
        if facts.size_ratio >= UNLIKE and facts.find_zero_share(len(lags)) <= MOST_EMPTY_WINDOWS:
            season = facts.season if facts.season <= len(lags) else 1
            selected = [*(spell_input(columns, lag) for lag in lags), column(name)]
            lines += build_encoding(selected, call(OWN_SCALE, season=season)).encodings
    block = statement("encode", encodings=tuple(lines))
    return read_settings([block] if lines else [], context.registry, "default")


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
