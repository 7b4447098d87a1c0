"""Joining the recipe to a spec, whose own lines replace the recipe's."""

from contextlib import suppress
from dataclasses import replace

from nnspec.compiler.common.settings import ADDED_IGNORE, ADDED_INPUTS, LAYER, Setting, Settings
from nnspec.compiler.common.values import is_word
from nnspec.compiler.context import Context, SkipCheck, need
from nnspec.compiler.problem.roles import ColumnRoles
from nnspec.compiler.recipe.facts import RecipeFacts, gather_recipe_facts
from nnspec.compiler.recipe.portfolio import Recipe, make_fine_tuning_recipe, make_recipe
from nnspec.compiler.recipe.series import SeriesInputs, make_series_recipe
from nnspec.compiler.search.candidates import Candidates
from nnspec.compiler.settings.reading import read_setting, read_settings, resolve_settings
from nnspec.compiler.settings.supplied import Statements, statement
from nnspec.diagnostics import SpecError
from nnspec.language.tree import Compare, Connective, Number, Statement, Test, Value
from nnspec.registry import Registry

_COLUMN_SETTINGS = {"let": "let", "inputs": ADDED_INPUTS, "ignore": ADDED_IGNORE}


def wants_recipe(settings: Settings) -> bool:
    """Tells whether the spec names no layer, no optimiser and no candidate."""
    return not any(name in settings for name in (LAYER, "train.optimiser", "candidate"))


def find_recipe(
    context: Context, roles: ColumnRoles | None, searches: bool, series: SeriesInputs | None
) -> Recipe:
    """Returns the recipe for the spec's table. It leaves errors for the planner to report."""
    context.settings = resolve_settings(context, context.settings)
    facts = RecipeFacts(is_single=True)
    with suppress(SkipCheck, SpecError):
        facts = gather_recipe_facts(context, need(roles))
    if context.earlier:
        return make_fine_tuning_recipe(facts, context.earlier)
    facts = replace(facts, is_single=facts.is_single or searches)
    return make_series_recipe(facts, series) if series else replace(make_recipe(facts), facts=facts)


def with_recipe_columns(settings: Settings, supplied: Statements, registry: Registry) -> Settings:
    """Returns the spec's settings, and after them the recipe's `let`, `inputs` and `ignore`."""
    lines = read_settings(supplied, registry, "recipe").only(*_COLUMN_SETTINGS).entries
    added = (replace(line, name=_COLUMN_SETTINGS[line.name]) for line in lines)
    return replace(settings, entries=(*settings.entries, *added))


def merge_with_recipe(settings: Settings, recipe: Recipe, registry: Registry) -> Candidates:
    """Returns the recipe's candidates, each with the spec's settings overriding its own."""
    shared, candidates = read_settings(recipe.shared, registry, "recipe"), []
    shared = shared.over(
        read_settings(recipe.discovered, registry, "recipe").without(*_COLUMN_SETTINGS)
    )
    for name, statements in recipe.candidates.items():
        own = statement("candidate", name, block=statements)
        supplied = read_settings([own], registry, "recipe")["candidate"].block
        if "stop" in settings and "stop" in supplied:
            share = recipe.time_shares.get(name, 1)
            stop = _join_stop_conditions(settings["stop"].line, supplied["stop"].line, share)
            supplied = Settings((read_setting("stop", stop, registry, "spec"),)).over(supplied)
        named = Setting("candidate", statement("candidate", name), "recipe", name)
        supplied = supplied.over(Settings((named,))) if len(recipe.candidates) > 1 else supplied
        candidates.append(settings.without("stop").over(supplied.over(shared)))
    return Candidates(candidates, registry)


def _join_stop_conditions(stated: Statement, supplied: Statement, time_share: float) -> Statement:
    """Returns `stop STATED or SUPPLIED`, with stated time limits multiplied by `time_share`."""
    first = _list_or_operands(_scale_time_limits(need(stated.test), time_share))
    tests = (*first, *(x for x in _list_or_operands(need(supplied.test)) if x not in first))
    joined = Connective(need(stated.test).span, "or", tests) if tests[1:] else tests[0]
    return replace(stated, test=joined)


def _list_or_operands(test: Test) -> tuple[Test, ...]:
    return test.tests if isinstance(test, Connective) and test.operator == "or" else (test,)


def _scale_time_limits(test: Test, share: float) -> Test:
    if isinstance(test, Connective):
        return replace(test, tests=tuple(_scale_time_limits(part, share) for part in test.tests))
    if not isinstance(test, Compare):
        return test

    def shared_out(side: Value, other: Value) -> Value:
        if isinstance(side, Number) and not side.is_percentage and is_word(other, "seconds"):
            return replace(side, text=f"{side.value * share:.3g}")
        return side

    left, right = shared_out(test.left, test.right), shared_out(test.right, test.left)
    return replace(test, left=left, right=right)
