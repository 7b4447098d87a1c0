"""Which of the recipe's networks a table gets, and how many and how long, for the time at hand."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from nnspec.compiler.common.settings import NOWHERE
from nnspec.compiler.problem.split import FEW_ROWS
from nnspec.compiler.recipe import designs
from nnspec.compiler.recipe.designs import LINEAR, LONE, MANY_ROWS, SOME_ROWS, Design
from nnspec.compiler.recipe.facts import RecipeFacts
from nnspec.compiler.settings.supplied import (
    Statements,
    block,
    call,
    column,
    encode,
    percentage,
    statement,
)
from nnspec.language.parser import parse
from nnspec.language.printer import statement_text
from nnspec.language.tree import Statement, rewrite
from nnspec.network.layers import Network

FEWEST_TO_FIT_A_LINE = 6
TEST_SHARE = 0.2
LEAST_USUAL_SECONDS, MOST_USUAL_SECONDS = 2.0, 100.0  # of one core, like all the seconds here
COMPILING_SECONDS = 0.5  # for each candidate
SCORING_EPOCHS = 2  # the work of encoding and scoring, for each network
USABLE = 0.7  # of a stated time, since cores idle at the end and many are slower

# Effort is how many networks of each candidate the time would train for their usual epochs.
USUAL_MEMBERS, MOST_MEMBERS = 10, 40
MOST_USUAL_EFFORT = 12.5
LONGEST = 4.0  # times the usual epochs

# Each design, in order of need, and the effort that must remain for it to be taken. A later one
# takes the place of an earlier one of its name.
FOR_CLASSES: Mapping[Design, float] = {
    designs.SPARSE: 0,
    designs.DESCENT_LINE: 0.2,
    designs.ADDITIVE: 2,
    designs.THOROUGH: 2,
    designs.WAVES: 2.5,
    designs.NOISY: 2.5,
    designs.SELECTIVE: 3,
    designs.UNBINNED: 3,
    designs.DEEP: 3,
    designs.BROAD: 6,
    designs.THOROUGH.widen(): 7,
    designs.WIDE: 7,
    designs.BINNED: 8,
    designs.DEEP.widen(): 9,
    designs.BROADER: 9,
    designs.RIPPLES: 9,
}
FOR_NUMBERS: Mapping[Design, float] = {
    designs.BINNED: 0,
    LINEAR: 0.2,
    designs.DESCENT_LINE: 0.2,
    designs.SMOOTH: 2,
    designs.DEEP: 2.5,
    designs.RIPPLES: 2.5,
    designs.THOROUGH_FOR_NUMBERS: 2.5,
    designs.WAVES: 4,
    designs.SPARSE: 4,
    designs.ADDITIVE: 6,
    designs.RIPPLES.widen(): 6,
    designs.WIDE: 6,
    designs.THOROUGH_FOR_NUMBERS.widen(): 7,
    designs.WIDE_AND_THOROUGH: 7,
    designs.NOISY: 8,
    designs.DEEP.widen(): 10,
}
FOR_MANY_CATEGORIES: Mapping[Design, float] = {designs.NOISY: 0, designs.BROAD: 2}


@dataclass(frozen=True)
class Recipe:
    """The settings that the recipe supplies for one table, as statements."""

    shared: Statements
    candidates: Mapping[str, Statements]  # by name
    time_shares: Mapping[str, float]  # of the whole run's clock, for one network of each

    def to_json(self) -> dict[str, Any]:
        """Returns the recipe as a checkpoint stores it: spec text, with the candidates in order."""
        parts = self.shared, *self.candidates.values()
        shared, *texts = ("\n".join(map(statement_text, statements)) for statements in parts)
        candidates = list(zip(self.candidates, texts, strict=True))
        return {"shared": shared, "candidates": candidates, "time_shares": self.time_shares}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        def read(text: str) -> Statements:
            return rewrite(parse(text).statements, lambda node: replace(node, span=NOWHERE))

        candidates = {name: read(text) for name, text in record["candidates"]}
        return cls(read(record["shared"]), candidates, dict(record["time_shares"]))


def make_recipe(facts: RecipeFacts) -> Recipe:
    """Returns the recipe for a table: which networks, how many of each, and for how long."""
    validates, seconds = _uses_validation_rows(facts), _find_allowed_seconds(facts)
    chosen = _choose_designs(facts, seconds) if validates and not facts.is_single else [LONE]
    effort = _estimate_budget_ratio(facts, chosen, seconds)
    effort = effort if facts.budget else min(effort, MOST_USUAL_EFFORT)
    # Half of the effort goes to the networks of each candidate, and half to their epochs.
    wanted = max(1, round(max(math.sqrt(USUAL_MEMBERS * effort), effort / LONGEST)))
    most = min(_count_fit_rows(facts), MOST_MEMBERS) if facts.rotates else MOST_MEMBERS
    members = facts.restarts or min(wanted, most)
    length = min(effort / members, 1 if chosen == [LONE] else LONGEST)
    epochs = {design: _count_epochs(facts, design, length) for design in chosen}
    costs = {design.name: max(1, epochs[design]) * design.epoch_seconds(facts) for design in chosen}
    networks = members * (1 + facts.folds)
    at_once = min(facts.cores, networks * len(chosen))
    return Recipe(
        _build_shared_statements(facts, chosen, members, validates),
        {design.name: design.statements(facts, epochs[design], validates) for design in chosen},
        {name: min(1, at_once * x / networks / sum(costs.values())) for name, x in costs.items()},
    )


def make_fine_tuning_recipe(facts: RecipeFacts, network: Network) -> Recipe:
    """Returns the recipe for training a network further, with the same split as `make_recipe`."""
    facts = replace(facts, is_single=True, restarts=facts.restarts or 1)
    units = sum(network.sizes.values())
    design = replace(designs.CONTINUED, weights=network.weight_count, units=units)
    affordable = _find_allowed_seconds(facts) / (facts.restarts or 1) / design.epoch_seconds(facts)
    longest = design.usual_epochs(facts) * (LONGEST if facts.budget else 1)
    epochs = min(max(1, round(min(affordable, longest))), facts.most_epochs)
    usual, statements = make_recipe(facts), design.statements(facts, epochs)
    return replace(usual, candidates=dict.fromkeys(usual.candidates, statements))


def _find_allowed_seconds(facts: RecipeFacts) -> float:
    """Returns the core-seconds allowed for one fit, which by default grow with the rows."""
    each_second = USABLE * facts.cores / (1 + facts.folds)
    usual = min(facts.rows / 60, 1.7 * facts.rows**0.36, MOST_USUAL_SECONDS)
    usual = max(usual, LEAST_USUAL_SECONDS)
    wanted = facts.budget * each_second if facts.budget else usual
    return float(min(wanted, facts.most_seconds * each_second))


def _choose_designs(facts: RecipeFacts, seconds: float) -> list[Design]:
    chosen: list[Design] = []
    order = FOR_CLASSES if facts.has_classes else FOR_NUMBERS
    if facts.categories >= designs.MANY_CATEGORIES:
        # An L1 pull would erase the categories that are seldom seen, so the usual first may go.
        others = {x: least or 2 for x, least in order.items() if x not in FOR_MANY_CATEGORIES}
        order = {**FOR_MANY_CATEGORIES, **others}
    for design, least in order.items():
        joined = [*(other for other in chosen if other.name != design.name), design]
        if design.suits(facts) and _estimate_budget_ratio(facts, joined, seconds) >= least:
            chosen = joined
    return chosen[: facts.trials]


def _estimate_budget_ratio(facts: RecipeFacts, chosen: Sequence[Design], seconds: float) -> float:
    cost = sum((x.usual_epochs(facts) + SCORING_EPOCHS) * x.epoch_seconds(facts) for x in chosen)
    return max(seconds - COMPILING_SECONDS * len(chosen), seconds / 4) / cost


def _count_epochs(facts: RecipeFacts, design: Design, length: float) -> int:
    epochs = design.usual_epochs(facts) * (1 if design is LINEAR else length)
    return min(max(1, round(epochs)), facts.most_epochs)


def _uses_validation_rows(facts: RecipeFacts) -> bool:
    """Tells whether the recipe holds out validation rows.

    A tiny table gets none, unless it holds measurements that a straight line may fit.
    """
    if facts.validates is not None:
        return facts.validates
    if _count_fit_rows(facts) < 2:
        return False
    can_tell = facts.is_nearly_linear or facts.rows >= FEWEST_TO_FIT_A_LINE
    has_room = facts.numbers + facts.categories + 1 < facts.rows
    may_be_a_line = facts.is_measured and can_tell and has_room
    return may_be_a_line or (facts.rows >= FEW_ROWS if facts.is_typed else not facts.is_tiny)


def _test_share(facts: RecipeFacts) -> float:
    return TEST_SHARE if facts.rows >= FEW_ROWS and not facts.states_held_out_rows else 0


def _count_fit_rows(facts: RecipeFacts) -> int:
    """Counts the rows, or groups, that the smallest fit can train and validate on."""
    share = facts.training_share * (1 - _test_share(facts))
    return max(1, int((facts.groups or facts.rows) * share))


def _build_validation(facts: RecipeFacts, members: int) -> Statement:
    """Builds the `validation` line, with a share that suits the rows, groups and members."""
    turns = 20 if facts.rows >= MANY_ROWS else 10
    turns = turns if facts.rows >= SOME_ROWS // 2 else min(max(members, 5), turns)
    if facts.groups is not None and facts.groups * facts.training_share < 2 * turns:
        return statement("validation", percentage(0.2))
    turns = max(2, min(turns, _count_fit_rows(facts)))
    return statement("validation rotating", *([] if turns == members else [percentage(1 / turns)]))


def _build_shared_statements(
    facts: RecipeFacts, chosen: Sequence[Design], members: int, validates: bool
) -> Statements:
    floors = {x: call("positive", if_skewed=x not in facts.floored) for x in facts.plain_amounts}
    validation = _build_validation(facts, members) if validates else statement("validation none")
    test = statement("test", percentage(share) if (share := _test_share(facts)) else "none")
    # A temperature alone cannot sharpen the answers without shifting a rare class's base rate.
    calibration = "platt" if facts.evenness < 0.5 else "temperature"
    train = {"restarts": members, "keep": "average", "calibrate": calibration}
    has_line = facts.has_amounts and any(design.name == LINEAR.name for design in chosen)
    search = block("search", {"keep": "blend", "prefer": has_line and LINEAR.name})
    return (
        encode({column(name): [floor] for name, floor in floors.items()}),
        statement("split", block=(validation, test)),
        block("train", train | {"restore": facts.is_tiny and "last"}),
        *([search] if chosen[1:] else []),
    )
