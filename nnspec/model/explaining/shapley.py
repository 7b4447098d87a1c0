"""Shapley values from the worth of some coalitions of the players.

They are the constrained least-squares fit of an additive game, under Shapley's kernel (Charnes et
al., 1988). With every coalition the fit is exact. Otherwise each drawn coalition comes with its
complement, which makes it exact for interactions of two players (Covert and Lee, 2021).
"""

from itertools import combinations
from math import comb

import numpy as np

from nnspec.arrays import Array, Floats

_BLOCK_CELLS = 2**20  # of the coalitions that are written out as numbers at once
_PIVOTS = 256  # that are eliminated at once


class CoalitionSample:
    """A sample of coalitions (subsets of the players), from which Shapley values are fitted.

    Each of `halves` (pairs × players) is followed by its complement. The first is empty.
    """

    def __init__(self, halves: Array, weights: Floats) -> None:
        pairs, players = halves.shape
        self._halves, self._weights, self._shares = halves, weights, halves.mean(axis=1)
        step = max(1, _BLOCK_CELLS // players)
        self._blocks = [slice(start, start + step) for start in range(0, pairs, step)]
        # The constant keeps the fit at a sum of 0, to which each player's even share is added.
        gram = np.full((players, players), 1 / players)
        for block in self._blocks:
            scaled = (halves[block] - self._shares[block, None]) * np.sqrt(weights[block, None])
            gram += scaled.T @ scaled
        self._inverse = _invert_in_place(gram)
        self.present = np.empty((players, 2 * pairs), bool)  # players × coalitions
        self.present[:, ::2], self.present[:, 1::2] = halves.T, ~halves.T

    def __len__(self) -> int:
        return 2 * len(self._halves)

    def solve(self, worths: Floats) -> Floats:
        """Returns each player's Shapley value, from each coalition's worth, along the last axis."""
        total = worths[..., 1:2] - worths[..., :1]
        differences = (worths[..., ::2] - worths[..., 1::2]) / 2  # which are all that counts
        pulls = (differences + total * (0.5 - self._shares)) * self._weights
        sums = sum(pulls[..., block] @ self._halves[block].astype(float) for block in self._blocks)
        centred = sums - (pulls @ self._shares)[..., None]
        return np.asarray(centred @ self._inverse + total / len(self._inverse))


def _invert_in_place(matrix: Floats) -> Floats:
    """Inverts a positive definite matrix by Gauss-Jordan, in half the memory that NumPy takes."""
    for start in range(0, len(matrix), _PIVOTS):
        block = slice(start, start + _PIVOTS)
        columns = matrix[:, block].copy()
        matrix[:, block] = np.eye(len(matrix), columns.shape[1], -start)
        rows = np.linalg.solve(columns[block], matrix[block])
        matrix -= columns @ rows
        matrix[block] = rows
    return matrix


def design(players: int, coalitions: int) -> CoalitionSample:
    """Returns a repeatable sample of about `coalitions` subsets of the players, or all of them."""
    random = np.random.default_rng(0)
    halves, weights = [np.zeros((1, players), bool)], [np.zeros(1)]
    sizes = range(1, players // 2 + 1)
    # The kernel's total over the coalitions of each size and their complements.
    masses = [(1 if 2 * size == players else 2) / (size * (players - size)) for size in sizes]
    pairs = (coalitions - 2) // 2
    for size in sizes:
        # Small coalitions weigh most, and are taken whole if their share of the pairs allows.
        every = comb(players, size) // (2 if 2 * size == players else 1)
        shares = masses[size - 1 :]
        wanted = max(1, round(pairs * shares[0] / sum(shares)))
        count = every if coalitions >= 2**players or size == 1 else min(every, wanted)
        halves.append(_draw_coalitions(players, size, count, every, random))
        weights.append(np.full(count, shares[0] / count))
        pairs -= count
    stacked, halves = np.vstack(halves), []  # which frees the pieces
    return CoalitionSample(stacked, np.concatenate(weights))


def _draw_coalitions(
    players: int, size: int, count: int, every: int, random: np.random.Generator
) -> Array:
    """Draws `count` coalitions of `size` players, as a mask of coalitions × players."""
    if every <= 4 * count:
        listed = np.array(list(combinations(range(players), size))[:every])
        members = listed[random.choice(every, count, replace=False)]
    else:
        members = random.random((count, players)).argpartition(size, axis=1)[:, :size]
    present = np.zeros((count, players), bool)
    np.put_along_axis(present, members, True, axis=1)
    return present
