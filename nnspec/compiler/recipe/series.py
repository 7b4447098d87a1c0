"""The recipe for series: how far it looks back, and the forecasters that it blends."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnspec.compiler.common.columns import PADDED
from nnspec.compiler.context import Context, need
from nnspec.compiler.planning.encode import EncodeBlock, assign_encoders
from nnspec.compiler.planning.targets import find_target_kinds
from nnspec.compiler.problem.roles import read_roles
from nnspec.compiler.problem.split import FEW_ROWS
from nnspec.compiler.recipe.designs import GradientDescentDesign
from nnspec.compiler.recipe.distilling import count_mixed_rows
from nnspec.compiler.recipe.facts import RecipeFacts
from nnspec.compiler.recipe.portfolio import MOST_MEMBERS, Recipe, find_allowed_seconds, share_clock
from nnspec.compiler.recipe.series_facts import (
    SeriesFacts,
    find_target_loss,
    gather_series_facts,
    leaves_numbers_open,
)
from nnspec.compiler.settings.supplied import (
    Statements,
    bare_word,
    block,
    call,
    column,
    encode,
    percentage,
    statement,
)
from nnspec.dataset import time_columns
from nnspec.encoding.own_scale import count_recent_values
from nnspec.language.tree import EncodeLine, Invocation, Statement, Value
from nnspec.plan import Call

OWN_SCALE, OWN_RATIO = "own_scale", "own_ratio"  # the encoders
LONGEST_FOR_STEPS = 48
PARTS_OF_YEAR = (1, 2, 4, 12, 52)
DECOMPOSED_SEASONS = 8
MOST_LAGGED_CELLS = 50_000_000  # beyond which a decomposition reads no more than the network does
HOURS = 24
LONGEST_LEVEL = 60  # periods; of a longer season, the window has only the same time last season
ROWS_PER_LAG = 8
MOST_LAGGED_INPUTS, INPUT_LAGS = 5, 2
UNLIKE_AMOUNTS = 1.2  # the ratio between series from which an input is read on their own scales
INTERMITTENT = 0.25  # the share of zeros from which the median is a poor forecast
MEMBERS = 5
EXAMPLES = 800_000  # that a network trains on, within the limits on its epochs
FEWEST_EPOCHS, MOST_EPOCHS, FEWEST_STEPS = 2, 60, 1500
PULL = 25  # over the rows, it is the `l1` of a small table
ROWS_TO_WIDEN = 20_000
ROWS_TO_RESTORE_LAST = 2000

LONG = GradientDescentDesign("long", scaling="standard")
SHORT = replace(LONG, name="short")  # which reads only the later half of each window
LINEAR = replace(LONG, name="linear", widths=())


@dataclass(frozen=True)
class LagWindow:
    """The earlier values of one target that the recipe reads."""

    target: str
    length: int  # of the latest ones
    shown: int  # of those, that there are enough rows to give a weight each
    season: int  # of those, whose mean is the level
    distant: tuple[int, ...]  # further lags, round the same time of a longer season
    own_encoder: str | None = None  # of the lags and the target, if the spec leaves it open
    lags_encoder: Value | None = None  # otherwise, one that suits the target's
    target_encoder: Value | None = None  # or one for the target that suits that of `numbers`
    base: str = "level"  # what `own_encoder` measures the target from

    @property
    def forecasts(self) -> bool:
        return self.base != "level"

    @property
    def decomposes(self) -> bool:
        return self.base == "decomposition"

    @property
    def lags(self) -> list[Value]:
        """Gives the calls that select its columns."""
        distant = (_build_padded("lag", self.target, steps) for steps in self.distant)
        return [_build_padded("lags", self.target, self.length), *distant]

    def build_encodings(self, is_short: bool) -> Sequence[EncodeLine]:
        """Builds the lines of `encode` for the lags and the target."""
        if self.target_encoder:
            return build_encoding([column(self.target)], self.target_encoder).encodings
        if not self.own_encoder:
            return (
                build_encoding(self.lags, self.lags_encoder).encodings if self.lags_encoder else ()
            )
        shown = min(self.shown, max(self.season + 1, self.shown // 2)) if is_short else self.shown
        units = shown if shown < self.length else None
        base = bare_word(self.base)
        span = self.length if self.forecasts and self.distant else None
        for_lags = call(OWN_SCALE, season=self.season, units=units, base=base, span=span)
        for_target = call(self.own_encoder, season=self.season, base=base, span=span)
        target = encode({column(self.target): [for_target]})
        return *build_encoding(self.lags, for_lags).encodings, *target.encodings


@dataclass(frozen=True)
class SeriesInputs:
    """The inputs that the recipe adds to a spec that forecasts, and those that it leaves out."""

    windows: Sequence[LagWindow]
    lagged: Mapping[str, int]  # inputs that are known ahead, and how many earlier values are read
    relative: Sequence[str]  # those of them that differ in size from one series to another
    ignored: Sequence[str]
    is_intermittent: bool
    is_bare: bool  # there are several series, and nothing but their own past to go by
    test_steps: int | None  # that the series are long enough to hold out

    @property
    def loss(self) -> str:
        """Gives the loss. What slight patterns bare series share is often a quirk of their era."""
        if self.is_intermittent:
            return "mse"
        return "cautious_mae" if self.is_bare and all(x.decomposes for x in self.windows) else "mae"

    @property
    def statements(self) -> Statements:
        """Gives the `inputs` and `ignore` lines that join the spec's own."""
        lags = [lag for window in self.windows for lag in window.lags]
        lags += [_build_padded("lags", name, count) for name, count in self.lagged.items()]
        ignore = [statement("ignore", *map(column, self.ignored))] if self.ignored else []
        return statement("inputs", *lags), *ignore


def choose_series_inputs(context: Context) -> SeriesInputs | None:
    """Returns the recipe's inputs, if the spec forecasts numbers and reads no earlier row."""
    settings, columns = context.settings, need(context.columns)
    listed = settings["inputs"].line.values if "inputs" in settings else ()
    looks_back = columns.lineage.max_lag or any(isinstance(x, Invocation) for x in listed)
    if not (steps := settings.get("forecast")) or looks_back or context.earlier:
        return None
    stated = assign_encoders(context, None)
    kinds = find_target_kinds(context, stated)
    if set(kinds.values()) != {"number"}:
        return None
    series = {name: gather_series_facts(context, name) for name in kinds}
    windows = [
        _choose_encoders(context, stated, choose_window(name, facts, steps), facts)
        for name, facts in series.items()
    ]
    trial, first = context.fork(settings), next(iter(series.values()))
    roles = trial.attempt(read_roles, trial)  # there are none if the table has only the targets
    timed = time_columns(columns.data)
    clocks = {*timed, *columns.lineage.origins(timed[:1])}
    inputs = roles.without_weight_column(settings.get("train.balance")).inputs if roles else []
    # Hours and weekdays tell what a window cannot; a series' name and its year would mislead.
    unwanted = clocks - {*timed[:1]} if first.has_days else clocks
    amounts = [x for x in inputs if x not in clocks and _is_complete_amount(context, x)]
    amounts = [] if "monotone" in settings or amounts[MOST_LAGGED_INPUTS:] else amounts
    relative = [x for x in amounts if _is_relative_amount(context, stated, x)]
    ignored = [x for x in inputs if x in unwanted and x not in {*need(roles).named, *stated.named}]
    return SeriesInputs(
        windows,
        {x: max(windows[0].shown, INPUT_LAGS) if x in relative else INPUT_LAGS for x in amounts},
        relative,
        ignored,
        any(facts.find_zero_share() > INTERMITTENT for facts in series.values()),
        len(first.lengths) > 1 and len(ignored) == len(inputs),
        steps if np.median(first.lengths) >= 3 * steps else None,
    )


def _is_complete_amount(context: Context, name: str) -> bool:
    cells = need(context.columns)[name]
    return cells.kind == "number" and cells.style.noun == "number" and not cells.missing.any()


def _is_relative_amount(context: Context, stated: EncodeBlock, name: str) -> bool:
    """Tells whether an input is positive and unlike between series, as products' prices are."""
    if name in stated.named or not leaves_numbers_open(context, stated):
        return False
    is_positive = (need(context.columns)[name].numbers() > 0).all()
    return bool(is_positive) and gather_series_facts(context, name).size_ratio >= UNLIKE_AMOUNTS


def _choose_encoders(
    context: Context, stated: EncodeBlock, window: LagWindow, facts: SeriesFacts
) -> LagWindow:
    """Returns the window with encoders that suit the target's own encoder and its loss.

    Answers are fed back as lags, so an output that is a logarithm needs lags that are too.
    """
    loss, line = find_target_loss(context, window.target), stated.targets.get(window.target)
    plain = replace(window, length=window.shown)
    if line and line.traits.floor is not None and line.takes_inputs:
        return replace(plain, lags_encoder=line.line.encoders[0])
    is_count = loss.traits.nonnegative and OWN_RATIO in loss.traits.encoders
    is_free = loss.accepts_encoder(Call(OWN_SCALE)) and not (
        loss.function or loss.traits.nonnegative
    )
    forecasts = window.length > window.season and facts.find_zero_share() <= INTERMITTENT
    # The mean multiple of a noisy forecast is above 1, which would compound from step to step.
    forecasts &= not is_count or facts.lengths.sum() < ROWS_TO_RESTORE_LAST
    if line and line.name in (OWN_SCALE, OWN_RATIO):
        return replace(window, lags_encoder=line.line.encoders[0])
    if not line and (is_count or is_free) and leaves_numbers_open(context, stated):
        own_encoder = OWN_RATIO if is_count else OWN_SCALE
        return replace(_choose_base(window, facts) if forecasts else plain, own_encoder=own_encoder)
    if (numbers := stated.groups.get("number")) and numbers.traits.floor is not None:
        is_open = not line and numbers.takes_targets and loss.accepts_encoder(numbers.calls[0])
        return replace(plain, target_encoder=numbers.line.encoders[0] if is_open else None)
    if loss.traits.nonnegative and loss.function:
        return replace(plain, lags_encoder=call("log", shift=1))
    return plain


def _choose_base(window: LagWindow, facts: SeriesFacts) -> LagWindow:
    """Returns the window with a simple forecast: a decomposition if any season is the year's.

    Days and weeks differ by their kind and their weather, which one mean pattern would hide.
    """
    if facts.has_days or window.season not in PARTS_OF_YEAR:
        return replace(window, base="forecast")
    affordable = MOST_LAGGED_CELLS // int(facts.lengths.sum())
    length = min(DECOMPOSED_SEASONS * window.season + 2, affordable, facts.usual_longest)
    return replace(window, base="decomposition", length=max(window.length, length))


def choose_window(target: str, facts: SeriesFacts, steps: int) -> LagWindow:
    """Chooses a window of a few seasons, as far as the series are long enough to fill it."""
    whole = facts.usual_longest
    longest = max(1, whole * 2 // 3)
    season = facts.season if facts.season < whole - 1 else 1
    cycles = [7 * season] * (season % HOURS == 0) + [season] * (season > LONGEST_LEVEL)
    season = season if season <= LONGEST_LEVEL else 1
    wanted, rows = (
        max(count_recent_values(season), min(steps, LONGEST_FOR_STEPS)),
        facts.lengths.sum(),
    )
    shown = min(wanted, max(season + 1, min(int(rows) // ROWS_PER_LAG, longest)))
    around = (x + shift for x in sorted(cycles) if 2 * x < longest for shift in (-1, 0, 1))
    distant = tuple(x for x in around if x > wanted)
    # The simple forecasts need no rows to train on, so they may read further back.
    return LagWindow(target, max(shown, min(wanted, whole)), shown, season, distant)


def make_series_recipe(facts: RecipeFacts, inputs: SeriesInputs) -> Recipe:
    """Returns the recipe that blends forecasters of these inputs."""
    validates = not facts.is_tiny if facts.validates is None else facts.validates
    # The best epoch is worth keeping only where a network could learn the noise by heart.
    is_steady = facts.rows >= ROWS_TO_RESTORE_LAST and not inputs.is_intermittent
    designs = [
        replace(x, restores_last=is_steady) for x in _choose_designs(facts, inputs, validates)
    ]
    if all(x.forecasts for x in inputs.windows) and facts.rows < ROWS_TO_RESTORE_LAST:
        # Weights of 0 give the simple forecast, which few rows should not easily overrule.
        designs = [replace(x, l1=PULL / facts.rows) for x in designs]
    members, epochs = _share_time(facts, designs)
    costs = {design.name: design.epoch_seconds(facts) for design in designs}
    return Recipe(
        tuple(_build_shared_statements(facts, inputs, members, validates, len(designs) > 1)),
        {x.name: tuple(_build_candidate(x, facts, inputs, epochs, validates)) for x in designs},
        share_clock(facts, members, costs),
        inputs.statements,
    )


def _choose_designs(
    facts: RecipeFacts, inputs: SeriesInputs, validates: bool
) -> list[GradientDescentDesign]:
    long = LONG.widen() if facts.rows >= ROWS_TO_WIDEN else LONG
    if facts.is_single or not validates:
        return [LINEAR if facts.rows < FEW_ROWS else long]
    # Beside a decomposition, a second window would cost much and add nothing.
    decomposes = all(x.decomposes for x in inputs.windows)
    return ([long, LINEAR] if decomposes else [long, LINEAR, SHORT])[: facts.trials]


def _share_time(facts: RecipeFacts, designs: Sequence[GradientDescentDesign]) -> tuple[int, int]:
    """Returns the restarts and their epochs. More time buys restarts, as epochs would overfit."""
    epochs = min(max(EXAMPLES / facts.rows, FEWEST_EPOCHS), MOST_EPOCHS)
    epochs = max(epochs, min(FEWEST_STEPS / 8, FEWEST_STEPS * 128 / facts.rows))
    members = facts.restarts or min(MEMBERS, facts.rows)
    if facts.budget or facts.most_seconds < math.inf:
        seconds = find_allowed_seconds(facts)
        seconds = max(seconds - sum(x.compiling_seconds for x in designs), seconds / 4)
        affordable = seconds / (epochs * sum(design.epoch_seconds(facts) for design in designs))
        most = min(MOST_MEMBERS, facts.rows) if facts.budget else members
        members = facts.restarts or max(1, min(int(affordable), most))
        epochs *= min(1, affordable / members)
    return members, min(max(1, round(epochs)), facts.most_epochs)


def _build_shared_statements(
    facts: RecipeFacts, inputs: SeriesInputs, members: int, validates: bool, blends: bool
) -> Iterator[Statement]:
    turns = max(2, min(MEMBERS, int(facts.rows * facts.training_share / 2)))
    share = [] if turns == members else [percentage(1 / turns)]
    validation = statement("validation rotating", *share)
    test = statement("test none")
    if inputs.test_steps and facts.rows >= FEW_ROWS and not facts.states_held_out_rows:
        test = statement("test last", inputs.test_steps)
    yield statement(
        "split", block=(validation if validates else statement("validation none"), test)
    )
    train = {"loss": inputs.loss, "restarts": members}
    distil = count_mixed_rows(facts, find_allowed_seconds(facts) if facts.budget else math.inf)
    yield block("train", train | {"keep": "average", "distil": distil})
    if blends:
        yield block("search", {"keep": "blend"})


def _build_candidate(
    design: GradientDescentDesign,
    facts: RecipeFacts,
    inputs: SeriesInputs,
    epochs: int,
    validates: bool,
) -> Iterator[Statement]:
    """Yields a design's statements, with each window and its target on their own scale."""
    is_short = design.name == SHORT.name
    lines = [line for x in inputs.windows for line in x.build_encodings(is_short)]
    for name in () if is_short else inputs.relative:
        length = inputs.lagged[name]
        encoder = call(OWN_SCALE, season=length + 1, units=INPUT_LAGS + 1)
        selected = column(name), _build_padded("lags", name, length)
        lines += build_encoding(selected, encoder).encodings
    for part in design.statements(facts, epochs, validates):
        is_encode = part.keyword.key == "encode"
        yield replace(part, encodings=(*part.encodings, *lines)) if is_encode else part


def build_encoding(columns: Sequence[Value], encoder: Value) -> Statement:
    """Builds an `encode` block of one line, which gives all these columns to the encoder."""
    built = encode({columns[0]: [encoder]})
    return replace(built, encodings=(replace(built.encodings[0], columns=tuple(columns)),))


def _build_padded(function: str, name: str, steps: int) -> Value:
    return call(function, column(name), steps, bare_word(PADDED))
