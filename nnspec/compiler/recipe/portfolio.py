"""Which of the recipe's networks the data gets, and how many and how long, for the time at hand."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from nnspec.compiler.common.settings import NOWHERE
from nnspec.compiler.context import need
from nnspec.compiler.problem.split import FEW_ROWS
from nnspec.compiler.recipe import designs, pictures
from nnspec.compiler.recipe.designs import LINEAR, LONE, MANY_ROWS, SOME_ROWS, Design, TableDesign
from nnspec.compiler.recipe.distilling import STUDENT_SHARE, count_mixed_rows
from nnspec.compiler.recipe.facts import RecipeFacts
from nnspec.compiler.recipe.pictures import NewHeadDesign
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
from nnspec.lowering import EarlierModel

PLAIN = "plain"  # the first candidate's twin, which does without the discovered columns
FEWEST_TO_FIT_A_LINE = 6
TEST_SHARE = 0.2
FEWEST_TURNS = 5  # that a table's rows take to validate
LEAST_USUAL_SECONDS, MOST_USUAL_SECONDS = 2.0, 110.0  # of one core, like all the seconds here
SCORING_EPOCHS = 2  # the work of encoding and scoring, for each network
USABLE = 0.7  # of a stated time, since cores idle at the end and many are slower

# Effort is how many networks of each candidate the time would train for their usual epochs.
# A small table gains most from more networks, and a large one from more epochs.
MEMBERS_FOR_FEW_ROWS, MEMBERS_FOR_MANY_ROWS, MOST_MEMBERS = 9.0, 3.0, 40
FEW_ROWS_TO_SHARE, MANY_ROWS_TO_SHARE = 1500, 10_000
LONGEST_USUAL, LONGEST = 1.25, 4.0  # times the usual epochs
ROWS_TO_JUDGE_BY_ONE = 3000  # with which one restart's validation rows can start a race
LITTLE_EFFORT = 0.1  # enough to take a design with no hidden layer
TRIALS_TO_FORECAST, MEMBERS_TO_FORECAST = 3, 10
FIRST_ROUND_IN = 5  # a race's first round has at least one in this many of the restarts

MOST_BYTES = 8_500_000  # of weights, without a budget, so that a model's file stays under 10 MB
BYTES_OF_A_CODE = 36  # in a table of target means, mostly for its label
FEWEST_IN_THAT_ROOM = 3  # candidates, and networks of each

# Each design, in order of need, and the effort that must remain for it to be taken, on a large
# table. A later one takes the place of an earlier one of its name.
FOR_CLASSES: Mapping[TableDesign, float] = {
    designs.SPARSE: 0,
    designs.DESCENT_LINE: LITTLE_EFFORT,
    designs.ADDITIVE: LITTLE_EFFORT,
    designs.UNBINNED: 0.6,
    designs.THOROUGH: 0.7,
    designs.NOISY: 0.8,
    designs.SELECTIVE: 1,
    designs.RIPPLES: 1.2,
    designs.DEEP: 1.3,
    designs.WAVES: 1.4,
    designs.BROAD: 2,
    designs.THOROUGH.widen(): 3,
    designs.WIDE: 3,
    designs.BINNED: 3,
    designs.DEEP.widen(): 4,
    designs.BROADER: 4,
}
FOR_NUMBERS: Mapping[TableDesign, float] = {
    designs.BINNED: 0,
    LINEAR: LITTLE_EFFORT,
    designs.DESCENT_LINE: LITTLE_EFFORT,
    designs.SMOOTH: 1.1,
    designs.DEEP: 0.5,
    designs.RIPPLES: 0.8,
    designs.WAVES: 1.4,
    designs.THOROUGH_FOR_NUMBERS: 1.4,
    designs.SPARSE: 2,
    designs.WIDE: 2,
    designs.ADDITIVE: 2.5,
    designs.RIPPLES.widen(): 2.5,
    designs.THOROUGH_FOR_NUMBERS.widen(): 3,
    designs.WIDE_AND_THOROUGH: 3,
    designs.NOISY: 3.5,
    designs.DEEP.widen(): 4,
}
FOR_MANY_CATEGORIES: Mapping[TableDesign, float] = {
    designs.MEANS: 0,
    designs.NOISY: 0,
    designs.ADDITIVE: LITTLE_EFFORT,
}

FOR_CLASSES_IN_PICTURES = pictures.MOVED, pictures.STILL, pictures.ANYWHERE, pictures.MIRRORED
FOR_NUMBERS_IN_PICTURES = pictures.STILL, pictures.POOLED
LEAST_EFFORT_TO_COMPARE = 0.6
FILTERS_BY_EFFORT = (8, 2), (4, 1.5), (0.25, 1), (0, 0.5)  # the least effort for each multiple
MOST_CONVOLUTIONAL_MEMBERS = 5
MOST_SECONDS_FOR_PICTURES = 240.0
MOST_TEST_PICTURES, MOST_VALIDATION_PICTURES = 5000, 2000


class Portfolio(NamedTuple):
    """The designs to train, the restarts of each, and their epochs as a multiple of the usual."""

    chosen: Sequence[Design]
    members: int
    length: float
    race: int | None = None  # the restarts after which candidates are first dropped


@dataclass(frozen=True)
class Recipe:
    """The settings that the recipe supplies for one table, as statements."""

    shared: Statements
    candidates: Mapping[str, Statements]  # by name
    time_shares: Mapping[str, float]  # of the whole run's clock, for one network of each
    discovered: Statements = ()  # the columns that it adds, and the settings that they need
    facts: RecipeFacts | None = field(default=None, compare=False)  # while more may be discovered

    def to_json(self) -> dict[str, Any]:
        """Returns the recipe as a checkpoint stores it: spec text, with the candidates in order."""
        parts = self.shared, self.discovered, *self.candidates.values()
        shared, found, *texts = ("\n".join(map(statement_text, part)) for part in parts)
        candidates = list(zip(self.candidates, texts, strict=True))
        record = {"shared": shared, "candidates": candidates, "time_shares": self.time_shares}
        return record | ({"discovered": found} if found else {})

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        def read(text: str) -> Statements:
            return rewrite(parse(text).statements, lambda node: replace(node, span=NOWHERE))

        candidates = {name: read(text) for name, text in record["candidates"]}
        discovered = read(record.get("discovered", ""))
        return cls(read(record["shared"]), candidates, dict(record["time_shares"]), discovered)


def make_recipe(facts: RecipeFacts) -> Recipe:
    """Returns the recipe for some data: which networks, how many of each, and for how long."""
    validates, seconds = _uses_validation_rows(facts), find_allowed_seconds(facts)
    share_out = _share_time_for_pictures if facts.picture else _share_time_for_table
    portfolio = share_out(facts, seconds, validates and not facts.is_single)
    chosen, members, length, _ = portfolio
    epochs = {design: _count_epochs(facts, design, length) for design in chosen}
    costs = {design.name: max(1, epochs[design]) * design.epoch_seconds(facts) for design in chosen}
    return Recipe(
        _build_shared_statements(facts, portfolio, validates),
        {design.name: design.statements(facts, epochs[design], validates) for design in chosen},
        share_clock(facts, members, costs),
    )


def share_clock(facts: RecipeFacts, members: int, costs: Mapping[str, float]) -> dict[str, float]:
    """Returns the share of a run's clock for one network of each candidate, given their costs."""
    networks = members * (1 + facts.folds)
    at_once = min(facts.cores, networks * len(costs))
    return {name: min(1, at_once * x / networks / sum(costs.values())) for name, x in costs.items()}


def _share_time_for_table(facts: RecipeFacts, seconds: float, may_choose: bool) -> Portfolio:
    """Chooses the candidates, and shares the time between their restarts and their epochs."""
    # Answers that are fed back gain more from many restarts than from many candidates.
    is_middling = FEW_ROWS_TO_SHARE <= facts.rows < MANY_ROWS
    feeds_back = facts.forecasts and is_middling and not facts.budget
    if feeds_back:
        facts = replace(facts, may_race=False, trials=facts.trials or TRIALS_TO_FORECAST)
    room = MOST_BYTES * max(1, seconds / _find_usual_seconds(facts))
    room -= BYTES_OF_A_CODE * facts.discovered_codes
    chosen = _choose_designs(facts, seconds, room) if may_choose else [_fit_room(facts, LONE, room)]
    effort, usual = _estimate_budget_ratio(facts, chosen, seconds), _find_usual_members(facts)
    longest = 1 if not may_choose else LONGEST if facts.budget else LONGEST_USUAL
    # A stated `restarts` is done exactly, and a stated time limit leaves no room for a guess.
    may_race = facts.may_race and not facts.restarts and facts.most_seconds == math.inf

    def with_members(members: int) -> Portfolio:
        first = max(1 if facts.rows >= ROWS_TO_JUDGE_BY_ONE else 2, members // FIRST_ROUND_IN)
        race = first if may_race and chosen[1:] and first < members else None
        trained = first + (members - first) * _guess_survivors(len(chosen)) if race else members
        return Portfolio(chosen, members, effort / trained, race)

    def imbalance(portfolio: Portfolio) -> float:
        wanted_length = min(portfolio.members / usual, LONGEST)
        return abs(math.log(portfolio.length / wanted_length))

    most = MOST_MEMBERS if facts.budget else round(usual * LONGEST_USUAL)
    # In the usual time, every row of a small table validates, for calibration and intervals.
    fewest = FEWEST_TURNS if facts.rows < FEW_ROWS_TO_SHARE else 1
    if feeds_back:
        fewest = most = MEMBERS_TO_FORECAST
    most = max(1, min(most, int(room / _count_bytes(facts, chosen))))
    fewest = min(fewest, most) if seconds >= _find_usual_seconds(facts) else 1
    counts = {_limit_members(facts, members) for members in range(fewest, most + 1)}
    best = min(map(with_members, sorted(counts)), key=imbalance)
    return best._replace(length=min(best.length, longest))


def _find_usual_members(facts: RecipeFacts) -> float:
    """Returns the restarts that go with the usual epochs. More time raises both alike."""
    rows = np.log([FEW_ROWS_TO_SHARE, MANY_ROWS_TO_SHARE])
    members = MEMBERS_FOR_FEW_ROWS, MEMBERS_FOR_MANY_ROWS
    return float(np.interp(math.log(facts.rows), rows, members))


def _guess_survivors(candidates: int) -> float:
    """Returns the fraction of a race's candidates that usually train the later restarts."""
    return min(1, 0.3 + 1.5 / candidates)


def _count_bytes(facts: RecipeFacts, chosen: Sequence[TableDesign]) -> int:
    """Counts the bytes of one network of each design. Least squares makes them all doubles."""
    is_double = any(isinstance(design, designs.LeastSquaresDesign) for design in chosen)
    return (8 if is_double else 4) * max(1, sum(design.count_weights(facts) for design in chosen))


def _fit_room(facts: RecipeFacts, design: TableDesign, room: float) -> TableDesign:
    """Narrows a design so that, if it can be, a few networks of a few designs fit `room` bytes."""
    return design.narrow(facts, room / 4 / FEWEST_IN_THAT_ROOM**2, room / 4)


def _share_time_for_pictures(facts: RecipeFacts, seconds: float, may_choose: bool) -> Portfolio:
    """Gives the time to one network's epochs, then to more candidates, filters and restarts."""
    order = FOR_NUMBERS_IN_PICTURES if facts.has_amounts else FOR_CLASSES_IN_PICTURES
    suitable = [design for design in order if design.suits(facts)]
    if 1 in need(facts.picture).shape[:2]:  # in a spectrum, a peak's place is what matters
        suitable.sort(key=lambda design: design is not pictures.STILL)
    chosen = suitable[: facts.trials if may_choose else 1]

    def find_effort() -> float:
        return _estimate_budget_ratio(facts, chosen, seconds) / (facts.restarts or 1)

    while chosen[1:] and find_effort() < LEAST_EFFORT_TO_COMPARE:
        chosen.pop()
    factor = next(factor for least, factor in FILTERS_BY_EFFORT if find_effort() >= least)
    chosen = [design.scale(factor) for design in chosen]
    effort = _estimate_budget_ratio(facts, chosen, seconds)
    members = _limit_members(facts, max(1, min(int(effort), MOST_CONVOLUTIONAL_MEMBERS)))
    return Portfolio(chosen, members, min(effort / members, LONGEST if facts.budget else 1.5))


def _limit_members(facts: RecipeFacts, wanted: int) -> int:
    most = min(_count_fit_rows(facts), MOST_MEMBERS) if facts.rotates else MOST_MEMBERS
    return facts.restarts or min(wanted, most)


def make_fine_tuning_recipe(facts: RecipeFacts, earlier: EarlierModel) -> Recipe:
    """Returns the recipe for training a network further, with the same split as `make_recipe`."""
    facts, network = replace(facts, is_single=True, restarts=facts.restarts or 1), earlier.network
    products = network.multiplications - network.weight_count  # of its convolutions
    moves = bool(facts.picture and earlier.plan and earlier.plan.train.augment)
    design: Design = replace(
        designs.CONTINUED,
        weights=network.weight_count,
        units=sum(network.sizes.values()),
        products=products,
        moves=moves,
    )
    if facts.picture and products and facts.has_new_outputs:
        moves = moves or 1 not in facts.picture.shape[:2]
        design = NewHeadDesign(
            "head", moves="slight" if moves else "none", rate=0.003, network=network
        )
    affordable = find_allowed_seconds(facts) / (facts.restarts or 1) / design.epoch_seconds(facts)
    longest = design.usual_epochs(facts) * (LONGEST if facts.budget else 1)
    epochs = min(max(1, round(min(affordable, longest))), facts.most_epochs)
    statements = design.statements(facts, epochs, _uses_validation_rows(facts))
    usual = make_recipe(facts)
    return replace(usual, candidates=dict.fromkeys(usual.candidates, statements))


def find_allowed_seconds(facts: RecipeFacts) -> float:
    """Returns the core-seconds allowed for one fit, which by default grow with the rows."""
    stated = _find_stated_seconds(facts) * (1 - STUDENT_SHARE if facts.max_weights else 1)
    return stated if facts.budget else min(_find_usual_seconds(facts), stated)


def _find_stated_seconds(facts: RecipeFacts) -> float:
    """Returns the core-seconds that `budget` and `stop` leave for one fit, which may be endless."""
    each_second = USABLE * facts.cores / (1 + facts.folds)
    return min(facts.budget or math.inf, facts.most_seconds) * each_second


def _find_usual_seconds(facts: RecipeFacts) -> float:
    usual = min(2.2 * facts.rows / 60, 6.16 * facts.rows**0.25, MOST_USUAL_SECONDS)
    if facts.picture:
        values = facts.rows * len(facts.picture.columns)
        usual = min(20 + 0.112 * values**0.4, MOST_SECONDS_FOR_PICTURES)
    return float(max(usual, LEAST_USUAL_SECONDS))


def _choose_designs(facts: RecipeFacts, seconds: float, room: float) -> list[TableDesign]:
    """Returns the designs that suit the table, as far as the time and `room` bytes allow."""
    chosen: list[TableDesign] = []
    order = FOR_CLASSES if facts.has_classes else FOR_NUMBERS
    if facts.categories >= designs.MANY_CATEGORIES:
        # An L1 pull would erase the categories that are seldom seen, so the usual first may go.
        others = {x: least or 0.8 for x, least in order.items() if x not in FOR_MANY_CATEGORIES}
        order = {**FOR_MANY_CATEGORIES, **others}
    for design, least in order.items():
        others_chosen = (other for other in chosen if other.name != design.name)
        joined = [*others_chosen, _fit_room(facts, design, room)]
        # `means` may be sized for the discovered means, which its twin would lack.
        is_first = all(other.name == designs.MEANS.name for other in chosen)
        if needs_twin := facts.has_discoveries and is_first and design is not designs.MEANS:
            joined.append(replace(joined[-1], name=PLAIN))
        has_room = (
            not chosen or needs_twin or _count_bytes(facts, joined) * FEWEST_IN_THAT_ROOM <= room
        )
        has_time = _estimate_budget_ratio(facts, joined, seconds) >= _scale_effort(facts, least)
        if design.suits(facts) and has_room and has_time:
            chosen = joined
    return chosen[: facts.trials]


def _scale_effort(facts: RecipeFacts, least: float) -> float:
    """Returns the effort that must remain to take a design, given `least` for a large table.

    A small table needs more, so that its restarts between them hold out most of its rows.
    """
    ratio = _find_usual_members(facts) / MEMBERS_FOR_MANY_ROWS
    return least if least <= LITTLE_EFFORT else max(least * math.sqrt(ratio), ratio - 1)


def _estimate_budget_ratio(facts: RecipeFacts, chosen: Sequence[Design], seconds: float) -> float:
    cost = sum((x.usual_epochs(facts) + SCORING_EPOCHS) * x.epoch_seconds(facts) for x in chosen)
    compiling = sum(design.compiling_seconds for design in chosen)
    return max(seconds - compiling, seconds / 4) / cost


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
    if facts.rows < FEW_ROWS or facts.states_held_out_rows:
        return 0
    return min(TEST_SHARE, MOST_TEST_PICTURES / facts.rows) if facts.picture else TEST_SHARE


def _count_fit_rows(facts: RecipeFacts) -> int:
    """Counts the rows, or groups, that the smallest fit can train and validate on."""
    share = facts.training_share * (1 - _test_share(facts))
    return max(1, int((facts.groups or facts.rows) * share))


def _build_validation(facts: RecipeFacts, members: int) -> Statement:
    """Builds the `validation` line, with a share that suits the rows, groups and members."""
    turns = 20 if facts.rows >= MANY_ROWS else 10
    fewest = 10 if facts.picture else FEWEST_TURNS
    turns = turns if facts.rows >= SOME_ROWS // 2 else min(max(members, fewest), turns)
    turns = max(turns, facts.rows // MOST_VALIDATION_PICTURES) if facts.picture else turns
    if facts.groups is not None and facts.groups * facts.training_share < 2 * turns:
        return statement("validation", percentage(0.2))
    turns = max(2, min(turns, _count_fit_rows(facts)))
    return statement("validation rotating", *([] if turns == members else [percentage(1 / turns)]))


def _build_shared_statements(
    facts: RecipeFacts, portfolio: Portfolio, validates: bool
) -> Statements:
    chosen, members, _, race = portfolio
    floors = {x: call("positive", if_skewed=x not in facts.floored) for x in facts.plain_amounts}
    validation = _build_validation(facts, members) if validates else statement("validation none")
    test = statement("test", percentage(share) if (share := _test_share(facts)) else "none")
    # A temperature alone cannot sharpen the answers without shifting a rare class's base rate.
    calibration = "platt" if facts.evenness < 0.5 else "temperature"
    train = {"restarts": members, "keep": "average", "calibrate": calibration}
    distil = count_mixed_rows(facts, _find_stated_seconds(facts))
    has_line = facts.has_amounts and any(design.name == LINEAR.name for design in chosen)
    keep = "best" if facts.picture else "blend"  # a plain network can be drawn, and built on
    search = block("search", {"keep": keep, "prefer": has_line and LINEAR.name, "race": race})
    return (
        encode({column(name): [floor] for name, floor in floors.items()}),
        statement("split", block=(validation, test)),
        block("train", train | {"restore": facts.is_tiny and "last", "distil": distil}),
        *([search] if chosen[1:] else []),
    )
