"""Shapley values as a matrix times the worth of some coalitions of the players.

They are the constrained least-squares fit of an additive game, under Shapley's kernel (Charnes et
al., 1988). With every coalition the fit is exact. Otherwise each drawn coalition comes with its
complement, which makes it exact for interactions of two players (Covert and Lee, 2021).
"""

from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np

from nnspec.arrays import Array, Floats


@dataclass(frozen=True, eq=False)
class Design:
    """The first coalition is empty, and the second has every player."""

    present: Array  # players × coalitions
    solver: Floats  # coalitions × players; their worths times this are the values


def design(players: int, coalitions: int) -> Design:
    """About so many coalitions, or all that there are. The same arguments give the same ones."""
    random = np.random.default_rng(0)
    halves, weights = [np.zeros((1, players), bool)], [np.zeros(1)]
    sizes = list(range(1, players // 2 + 1))
    pairs = (coalitions - 2) // 2
    for size in sizes:
        # Small coalitions weigh most, and are taken whole if their share of the pairs allows.
        every = comb(players, size) // (2 if 2 * size == players else 1)
        shares = [_weight(players, each) for each in sizes[size - 1 :]]
        wanted = max(1, round(pairs * shares[0] / sum(shares)))
        count = every if coalitions >= 2**players or size == 1 else min(every, wanted)
        halves.append(_drawn(players, size, count, every, random))
        weights.append(np.full(count, shares[0] / count))
        pairs -= count
    half = np.vstack(halves)
    present = np.stack([half, ~half], axis=1).reshape(-1, players)
    return Design(np.ascontiguousarray(present.T), _solver(half, np.concatenate(weights)))


def _weight(players: int, size: int) -> float:
    """The kernel's total over the coalitions of a size and their complements."""
    return (1 if 2 * size == players else 2) / (size * (players - size))


def _drawn(players: int, size: int, count: int, every: int, random: np.random.Generator) -> Array:
    """Coalitions × players. Of `every` one that is not another's complement, `count` are taken."""
    if every <= 4 * count:
        listed = np.array(list(combinations(range(players), size))[:every])
        members = listed[random.choice(every, count, replace=False)]
    else:
        members = random.random((count, players)).argpartition(size, axis=1)[:, :size]
    present = np.zeros((count, players), bool)
    np.put_along_axis(present, members, True, axis=1)
    return present


def _solver(half: Array, weights: Floats) -> Floats:
    """From one coalition of each pair. Only the difference between a pair's worths counts."""
    players, shares = half.shape[1], half.mean(axis=1)
    centred = half - shares[:, None]
    weighted = centred * weights[:, None]
    # The constant keeps the fit at a sum of 0, to which each player's even share is added.
    fit = np.linalg.solve(centred.T @ weighted + 1 / players, weighted.T).T
    solver: Floats = np.stack([fit, -fit], axis=1).reshape(-1, players) / 2
    whole = 1 / players + (0.5 - shares) @ fit
    solver[0], solver[1] = -whole, whole
    return solver
