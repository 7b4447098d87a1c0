"""Joining the recipe to a spec, whose own lines replace the recipe's."""

from collections.abc import Sequence
from dataclasses import replace

from nnspec.compiler.context import RECIPE, Context, is_stated
from nnspec.compiler.continuing import states_layers
from nnspec.compiler.overlay import overlay
from nnspec.compiler.planner import ColumnDraft
from nnspec.compiler.recipe.continuing import continuing_recipe
from nnspec.compiler.recipe.facts import RecipeFacts, find_facts
from nnspec.compiler.recipe.portfolio import Recipe, recipe
from nnspec.compiler.settings import setting_name
from nnspec.compiler.values import is_word
from nnspec.language.parser import parse
from nnspec.language.tree import Compare, Connective, Number, Spec, Statement, Test, Value
from nnspec.table import Table


def wants_recipe(spec: Spec) -> bool:
    has_optimiser = "optimiser" in map(setting_name, spec.block("train"))
    return not (states_layers(spec) or has_optimiser or spec.first("candidate"))


def find_recipe(scratch: Context, given: Table | None, searches: bool) -> Recipe:
    """The recipe for a spec with its first choices.

    Any error in `scratch` is found again when the whole is compiled.
    """
    facts = scratch.attempt(find_facts, ColumnDraft(scratch, given)) or RecipeFacts(is_single=True)
    if scratch.earlier:
        return continuing_recipe(facts, scratch.earlier.network)
    return recipe(replace(facts, is_single=facts.is_single or searches))


def with_recipe(spec: Spec, found: Recipe) -> Spec:
    """The spec, and each line of the recipe that it does not replace."""
    cap = spec.first("stop")
    own = [each for each in spec.statements if each is not cap]
    statements = overlay(own, _parsed(found.shared))
    blocks = {
        name: [_capped(each, cap, found.time_shares.get(name, 1)) for each in _parsed(text)]
        for name, text in found.candidates.items()
    }
    if len(blocks) == 1:
        return replace(spec, statements=overlay(statements, *blocks.values()))
    candidates = (
        replace(*_parsed(f"candidate {name} {{}}"), block=_unreplaced(block, own))
        for name, block in blocks.items()
    )
    return replace(spec, statements=(*statements, *candidates))


def _parsed(text: str) -> tuple[Statement, ...]:
    return parse(text, RECIPE).statements


def _unreplaced(block: Sequence[Statement], own: Sequence[Statement]) -> tuple[Statement, ...]:
    """A candidate's statements, less the lines that the spec states for itself."""
    merged = {each.keyword.key: each for each in overlay(own, block)}

    def left(statement: Statement) -> Statement:
        whole = merged[statement.keyword.key]
        lines = tuple(each for each in whole.block if not is_stated(each))
        encodings = tuple(each for each in whole.encodings if not is_stated(each))
        return replace(statement, block=lines, encodings=encodings)

    return tuple(map(left, block))


def _capped(statement: Statement, cap: Statement | None, time_share: float) -> Statement:
    """Joins the spec's own `stop` to the recipe's. Each network gets its share of any time."""
    if not (cap and cap.test and statement.test):
        return statement
    own = _alternatives(_in_time(cap.test, time_share))
    tests = (*own, *(each for each in _alternatives(statement.test) if each not in own))
    joined = Connective(cap.test.span, "or", tests) if tests[1:] else tests[0]
    return replace(cap, test=joined)


def _alternatives(test: Test) -> tuple[Test, ...]:
    return test.tests if isinstance(test, Connective) and test.operator == "or" else (test,)


def _in_time(test: Test, share: float) -> Test:
    if isinstance(test, Connective):
        return replace(test, tests=tuple(_in_time(each, share) for each in test.tests))
    if not isinstance(test, Compare):
        return test

    def shared_out(side: Value, other: Value) -> Value:
        if isinstance(side, Number) and not side.is_percentage and is_word(other, "seconds"):
            return replace(side, text=f"{side.value * share:.3g}")
        return side

    left, right = shared_out(test.left, test.right), shared_out(test.right, test.left)
    return replace(test, left=left, right=right)
