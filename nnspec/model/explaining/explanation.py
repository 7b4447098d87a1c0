"""What each input adds to a row's answer: its Shapley value, against one typical row.

A coalition of the factors keeps the row's own values, and the others take the typical row's. So an
explanation needs no training rows, and does not depend on the other rows that are explained.
"""

from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Array, Floats, Indexes, batches
from nnspec.diagnostics import error
from nnspec.encoding import Linear, Threshold, Winner
from nnspec.engines.allowance import override_allowance
from nnspec.engines.runner import Forward, Runner
from nnspec.graph.builder import join
from nnspec.model.answers import ModelGraph
from nnspec.model.baselines import slice_columns_by_target
from nnspec.model.explaining.pixels import divide_into_patches, find_picture
from nnspec.model.explaining.shapley import CoalitionSample, design
from nnspec.model.factors import IndependentInputs
from nnspec.model.parts import ModelParts
from nnspec.model.predicting.predictions import (
    Answered,
    Prediction,
    make_title_prefixes,
    refuse_windowed_model,
)
from nnspec.support.resources import overlapped

MOST_EXACT = 8  # inputs that differ from the typical row's, whatever the model
PASSES = 4096  # through a network for each row, unless that leaves under
COALITIONS_EACH = 8  # for each input and member
MOST_INPUTS = 2000  # that differ; the fit's memory grows with their square
MOST_PATCHES = 200  # of a large picture; more would only be estimated worse
_BLOCK_CELLS = 2**18
_LINEAR_DECODERS = (Linear, Threshold, Winner)


class Explanation(NamedTuple):
    """One target's base value and each input's effect, for some rows; NaN where unanswered."""

    base: Floats  # the typical row's number, or its strength of the class that each row was given
    effects: Floats  # rows × factors


class _ShapleyGame(NamedTuple):
    """One model whose answers are split among the inputs by Shapley values.

    Those values, times `share`, are added to the inputs' effects.
    """

    forward: Forward
    share: float
    dealt: Indexes  # the design's player for each input that differs


class Explainer:
    """Explains chunks of answered rows. A call returns the columns `base` and `effect_COLUMN`."""

    def __init__(self, model: ModelParts) -> None:
        refuse_windowed_model(model.encoding, "one explanation")
        self.model, encoding, typical = model, model.encoding, model.source.typical
        self.cells = typical.typical_cells(encoding)
        self.factors = IndependentInputs(encoding, model.source.data.derived)
        if not self.cells.keys() >= set(self.factors.names):  # as in a model of format 3
            self.factors = IndependentInputs(encoding, ())
        self._typical = self.factors.read_cells(self.cells)
        # A category's dummies are one player, so that no coalition has two of them on, or none.
        names, picture = self.factors.names, find_picture(model.source.picture, encoding)
        self.picture = picture if picture and picture.names <= set(names) else None
        self._patches = divide_into_patches(model, names, MOST_PATCHES)
        pixels = {name for patch in self._patches for name in patch}
        self._dummies = typical.group_dummies([name for name in names if name not in pixels])
        self._teams = [*self._dummies, *self._patches]
        players = {name: player for player, team in enumerate(self._teams) for name in team}
        self._players = np.array([players.get(name, 0) for name in self.factors.columns])
        self._levels = slice_columns_by_target(model.encoding.targets)
        self._whole = self._build_answer_runner(model.graph)
        self._design = lru_cache(4)(design)
        self._passes = 0

    def __call__(self, block: Answered) -> list[Prediction]:
        targets, columns = self.model.encoding.targets, []
        named = zip(
            make_title_prefixes("base", targets),
            make_title_prefixes("effect", targets),
            strict=True,
        )
        for (base, effect), explanation in zip(named, self.explanations(block), strict=True):
            titles = (f"{effect}_{name}" for name in self.factors.names)
            columns += [(base, explanation.base), *zip(titles, explanation.effects.T, strict=True)]
        return block.titled(columns)

    def explanations(self, block: Answered) -> list[Explanation]:
        """Returns each target's explanation of the rows of a chunk."""
        slots, names = self.factors.slots, self.factors.names
        values, numbers = np.array(self.factors.read(block.fields), float), range(len(self._levels))
        choices = np.array([block.choices(number) for number in numbers])
        places = np.maximum(choices, 0) + np.array([[levels.start] for levels in self._levels])
        is_unusual = (values != self._typical[:, None]) & (choices >= 0).any(axis=0)
        gaps = np.isnan(self._typical)  # such as the offset of a date that has none
        is_unusual[gaps] &= ~np.isnan(values[gaps])
        unusual = {name: is_unusual[slots[name]].any(axis=0) for name in names}
        teams = [np.array([unusual[name] for name in team]) for team in self._teams]
        differs = np.array([team.any(axis=0) for team in teams])
        by_team = self._compute_effects(values, differs, places)
        shares = list(map(_compute_dummy_effect_shares, teams[: len(self._dummies)]))
        for patch in self._patches:
            own = [slots[name][0] for name in patch]
            shares.append(_compute_pixel_effect_shares(values[own] - self._typical[own, None]))
        by_name = {
            name: by_team[..., player] * share
            for player, team in enumerate(self._teams)
            for name, share in zip(team, shares[player], strict=True)
        }
        effects = np.stack([by_name[name] for name in names], axis=-1)
        bases = self._base_values[places]
        return [_make_effects_add_up(block.levels(n), bases[n], effects[n]) for n in numbers]

    def arrange_pixels(self, effects: Floats) -> Floats:
        """Picks the pixels' effects from rows × factors, and arranges them as pictures.

        The result is rows × height × width × channels.
        """
        if self.picture is None:
            advice = "state its `shape` in `network`, and train it again"
            raise error("no-picture", "the model's inputs are not a picture", help=advice)
        places = {name: place for place, name in enumerate(self.factors.names)}
        chosen = [places[name] for name in self.picture.columns]
        return effects[:, chosen].reshape(-1, *self.picture.shape)

    def _compute_effects(self, values: Floats, differs: Array, places: Indexes) -> Floats:
        """Returns the Shapley values, as targets × rows × teams (inputs that change together)."""
        counts, effects = differs.sum(axis=0), np.zeros((len(places), *differs.T.shape))
        if (most := counts.max()) > MOST_INPUTS:
            message = f"a row has {most:,} inputs to explain, and the limit is {MOST_INPUTS:,}"
            raise error("too-large", message, help="`model.slopes` takes any number")
        for players in np.unique(counts[counts > 0]).tolist():
            rows = np.flatnonzero(counts == players)
            coalitions, games = self._make_shapley_games(players, len(rows))
            size = _BLOCK_CELLS // (len(coalitions) * (len(values) + self._levels[-1].stop))
            blocks = list(batches(rows, max(1, size)))
            given = ((values[:, x], differs[:, x], places[:, x]) for x in blocks)
            work = partial(self._solve_shapley_games, games, coalitions)
            results = overlapped(work, given) if blocks[1:] else map(work, given)
            for block, result in zip(blocks, results, strict=True):
                effects[:, block] = result
        return effects

    def _solve_shapley_games(
        self,
        games: list[_ShapleyGame],
        coalitions: CoalitionSample,
        rows: tuple[Floats, Array, Indexes],
    ) -> Floats:
        with override_allowance(count_threads=lambda: 1):  # the blocks of rows share the cores
            return np.asarray(
                sum(self._solve_shapley_game(game, coalitions, *rows) for game in games)
            )

    def _make_shapley_games(
        self, players: int, rows: int
    ) -> tuple[CoalitionSample, list[_ShapleyGame]]:
        """Returns the coalitions to try, and the games whose Shapley values sum to the effects."""
        committee = self.model.committee
        members, weights = len(committee.members), committee.weights
        count = max(COALITIONS_EACH * players, PASSES // members)
        is_exact = players <= MOST_EXACT or 2**players <= count
        coalitions = self._design(players, 2**players if is_exact else count)
        self._passes += rows * len(coalitions)
        forward = self._whole.bind(weights, committee.votes, job_examples=self._passes)
        whole = _ShapleyGame(forward, 1, np.arange(players))
        if is_exact or members == 1:
            return coalitions, [whole]
        shares = (committee.votes / committee.votes.sum()).tolist()
        bind = partial(self._member_runner.bind, job_examples=self._passes * members)
        forwards = map(bind, committee.members)
        # Each member orders the players differently, so that the sampling errors cancel.
        deals = map(np.random.default_rng(0).permutation, [players] * members)
        games = list(map(_ShapleyGame, forwards, shares, deals))
        if any(type(x.decoder) not in _LINEAR_DECODERS for x in self.model.encoding.targets):
            # The answer is not quite the members' mean answer, and the rest is one more game.
            games += [
                whole,
                *(_ShapleyGame(forward, -share, whole.dealt) for forward, share, _ in games),
            ]
        return coalitions, games

    def _solve_shapley_game(
        self,
        game: _ShapleyGame,
        coalitions: CoalitionSample,
        values: Floats,
        differs: Array,
        places: Indexes,
    ) -> Floats:
        """Returns one game's Shapley values, weighted by its share.

        The rows must all have the same number of inputs that differ from the typical row.
        """
        players = game.dealt[np.cumsum(differs, axis=0) - 1]  # teams × rows
        rows, step = np.arange(values.shape[1]), max(64, _BLOCK_CELLS // values.size)
        worths = []  # as targets × rows × coalitions, for as many at once as memory should hold
        for start in range(0, len(coalitions), step):
            present = coalitions.present[:, start : start + step][players[self._players]]
            mixed = _branchless_where(present, values[..., None], self._typical[:, None, None])
            levels = game.forward(self.factors.inputs(mixed.reshape(len(values), -1)))["levels"]
            worths.append(levels.reshape(len(levels), len(rows), -1)[places, rows])
        by_player = coalitions.solve(np.concatenate(worths, axis=-1))
        effects = np.take_along_axis(by_player, players.T[None], axis=2)
        return np.where(differs.T, game.share * effects, 0)

    @cached_property
    def _base_values(self) -> Floats:
        committee = self.model.committee
        inputs = self.factors.inputs(self._typical[:, None].copy())
        return self._whole(inputs, None, committee.weights, committee.votes)["levels"][:, 0]

    @cached_property
    def _member_runner(self) -> Runner:
        return self._build_answer_runner(self.model.member_graph)

    def _build_answer_runner(self, graph: ModelGraph) -> Runner:
        """Builds the runner that gives each target's number, or its classes' strengths."""
        levels = join("levels", [answer.strengths or answer.value for answer in graph.decoded])
        return Runner({"levels": levels}, self.model.committee.members.dtype)


def _compute_dummy_effect_shares(unusual: Array) -> Floats:
    """Returns each dummy column's share of its category's effect; the one that is on gets all."""
    credited = unusual.copy()
    credited[0] &= ~unusual[1:].any(axis=0)
    return np.asarray(credited / np.maximum(credited.sum(axis=0), 1))


def _compute_pixel_effect_shares(changes: Floats) -> Floats:
    """Returns each pixel's share of its patch's effect, by how far it is from its typical value."""
    sizes = np.nan_to_num(np.abs(changes))
    totals = sizes.sum(axis=0)
    return np.asarray(np.where(totals > 0, sizes / np.where(totals > 0, totals, 1), 1 / len(sizes)))


def _branchless_where(present: Array, chosen: Floats, others: Floats) -> Floats:
    """Returns `np.where(present, chosen, others)`, by bit masks since branches are slow."""
    bits = present * (chosen.view(np.int64) ^ others.view(np.int64))
    bits ^= others.view(np.int64)
    return np.asarray(bits.view(np.float64))


def _make_effects_add_up(levels: Floats, base: Floats, effects: Floats) -> Explanation:
    """Returns the explanation, with the effects adjusted so that they and the base sum exactly."""
    sizes, lack = np.abs(effects), levels - base - effects.sum(axis=1)
    total = sizes.sum(axis=1)
    shared = sizes * (lack / np.where(total > 0, total, 1))[:, None]
    return Explanation(np.where((total > 0) & ~np.isnan(levels), base, levels), effects + shared)
