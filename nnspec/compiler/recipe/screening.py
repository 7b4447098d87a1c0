"""Screening made columns by whether they explain what a first network gets wrong.

A column sorts the rows into cells: the quantiles of a number, or the values of a category. It is
of use if the rows of one cell share their residual. The idea is OpenFE's (Zhang et al., 2023).
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from nnspec.arrays import Array, Floats, Indexes

CROSS = "cross"
# Where two explain alike, the earlier is taken.
ARITHMETIC: Mapping[str, Callable[[Floats, Floats], Array]] = {
    "==": lambda a, b: np.where(np.isnan(a + b), np.nan, a == b),
    "-": np.subtract,
    "/": lambda a, b: np.where(b == 0, 0 * a, a / b),
    "*": np.multiply,
    "+": np.add,
}
FOLDS = 4
FALSE_FINDS = 0.004  # among the trials of one kind, as the chance of a first find in pure noise
FURTHER_FALSE_FINDS = 0.4
LEAST_SCORE = 2.5
NEARLY = 0.95  # as good as the best score
FAR_BETTER = 1.3
CORNERS = 0, 0.03, 0.15, 0.3, 0.5, 0.7, 0.85, 0.97, 1  # the quantiles at which a curve may bend
CHANCE_ROWS = 15  # luck can lower a misfit by as much as this many rows add to it
PRIOR_ROWS = 5  # with no residual, that each cell is taken to have besides its own
WILD = 0.02  # the share of a number's errors that are cut off at each end
QUANTILES, EDGE_ROWS = 16, 512  # of a number; the rows from which their edges are taken
FEWEST_TRIALS, MOST_TRIALS = 400, 12_000
FINALISTS = 100
MOST_FOUND = 10  # of each kind, for each model
MOST_MEASURES = 4
MANY_VALUES = 50  # of a category, whose mean targets a network can then use better than its units
MOST_COMPARED = 2000  # numbers, each with every other
CELLS_AT_ONCE = 2**17


class Discovery(NamedTuple):
    """A column that could be made: by an operator of `ARITHMETIC`, or as a cross of its parts."""

    operator: str
    parts: tuple[str, ...]

    def is_covered_by(self, other: "Discovery") -> bool:
        """Tells whether this adds little to the other, as one formula of two numbers to another."""
        is_apart = self != other and (self.operator == CROSS or other.operator == "==")
        return set(self.parts) == set(other.parts) and not is_apart


class _Shortlist(NamedTuple):
    """The trials of one kind that are worth testing again after each choice."""

    finalists: list[Discovery]
    tried: int
    best: float  # score


class _CellFit(NamedTuple):
    """The errors of one measure, totalled as columns × folds × cells."""

    places: Indexes  # of each column's rows among the totals
    errors: Floats
    variances: Floats
    steps: Floats  # the Newton step that the other folds give
    step_variances: Floats  # by chance


@dataclass(frozen=True, eq=False)
class Residuals:
    """What a model got wrong on rows that it did not train on, as measures × rows.

    A measure is a number target, or 1 and 0 for whether a row has one class.
    """

    errors: Floats  # actual less predicted
    variances: Floats  # of each error, as the model expects it
    folds: Indexes  # of each row; rows that may be alike by chance share one
    baseline: "Residuals | None" = None  # of the mean alone, which shows the columns that matter
    whole: "Residuals | None" = None  # with no error cut off, as fitting a formula needs
    rate: float = 1.0  # the share of what a column explains that is taken out, as in boosting

    @classmethod
    def of(cls, actual: Floats, predicted: Floats, is_class: Array, folds: Indexes) -> Self:
        """Returns the residuals of a network's output units, or of the few that vary most."""
        order = np.argsort(-actual.var(axis=1), kind="stable")
        order = order[: 1 if is_class.all() and len(order) == 2 else MOST_MEASURES]
        actual, is_class = actual[order].astype(float), is_class[order, None]

        def compare(expected: Floats) -> tuple[Floats, Floats]:
            errors = actual - expected
            tamed = np.clip(errors, *np.quantile(errors, [WILD, 1 - WILD], axis=1, keepdims=True))
            errors -= errors.mean(axis=1, keepdims=True)
            tamed = np.nan_to_num((tamed - tamed.mean(1, keepdims=True)) / tamed.std(1)[:, None])
            chances = np.broadcast_to(np.clip(expected, 1e-4, 1 - 1e-4), errors.shape)
            return np.where(is_class, errors, tamed), np.where(is_class, chances * (1 - chances), 1)

        baseline = cls(*compare(actual.mean(axis=1, keepdims=True)), folds, rate=0.5)
        errors = actual - predicted[order]
        scaled = np.nan_to_num(errors / errors.std(axis=1, keepdims=True))
        whole = cls(scaled, np.ones_like(errors), folds)
        return cls(*compare(predicted[order]), folds, baseline, whole)

    def test(self, cells: Array) -> Floats:
        """Returns for each row of `cells` a z-score of how well it predicts the errors.

        Each fold's errors are predicted from the same cell in the other folds. By chance, the gain
        varies as a chi-squared does about its mean, which the last line turns into a z-score.
        """
        gain, freedom = np.zeros(len(cells)), np.full(len(cells), 1e-9)
        for fit in self._fit_cells(cells):
            gain += (fit.steps * fit.errors).sum(axis=(1, 2))
            freedom += (fit.step_variances * fit.variances).sum(axis=(1, 2))
        ratio = np.maximum(gain, 0) / freedom
        return np.asarray(np.sqrt(freedom * (ratio - np.log1p(ratio))))

    def without(self, cells: Array) -> Self:
        """Returns the residuals that are left once these cells have explained what they can."""
        steps = np.array([fit.steps.ravel()[fit.places] for fit in self._fit_cells(cells[None])])
        return replace(self, errors=self.errors - self.rate * steps * self.variances)

    def _fit_cells(self, cells: Array) -> Iterator[_CellFit]:
        shape = len(cells), FOLDS, (size := int(cells.max()) + 1)
        starts = np.arange(len(cells))[:, None] * (FOLDS * size)
        places = (starts + self.folds * size + cells).ravel()

        def total(values: Floats) -> Floats:
            weights = np.tile(values, len(cells))
            return np.asarray(np.bincount(places, weights, math.prod(shape)), float).reshape(shape)

        for errors, expected in zip(self.errors, self.variances, strict=True):
            # The errors seen count too, or two rows of a rare class would look like a pattern.
            sums, variances = total(errors), total((errors**2 + expected) / 2)
            others = variances.sum(axis=1, keepdims=True) - variances
            divisors = others + PRIOR_ROWS * expected.mean()
            steps = (sums.sum(axis=1, keepdims=True) - sums) / divisors
            yield _CellFit(places, sums, variances, steps, others / divisors**2)


def cut_into_quantiles(values: Array) -> Array:
    """Returns the quantile of each value within its row. Missing values get a cell of their own."""
    values = values.astype(np.float32)
    sample = np.sort(values[:, :: math.ceil(values.shape[1] / EDGE_ROWS)], axis=1)
    known = (~np.isnan(sample)).sum(axis=1, keepdims=True)
    edges = np.take_along_axis(sample, known * np.arange(QUANTILES) // QUANTILES, axis=1)
    cells = np.isnan(values) * np.uint8(QUANTILES + 1)
    for edge, before in zip(edges.T[:, :, None], np.roll(edges, 1, 1).T[:, :, None], strict=True):
        # An edge that repeats is a common value, such as 0, which then has a cell to itself.
        cells += values > np.where(edge == before, np.nextafter(edge, -np.inf), edge)
    return np.asarray(cells)


@dataclass(frozen=True, eq=False)
class Screen:
    """The columns from which others may be made, on the rows that choose among them."""

    numbers: Mapping[str, Floats]
    dates: Mapping[str, Floats]  # in days
    categories: Mapping[str, Indexes]  # and numbers that repeat, as indexes from 0

    def find(self, models: Sequence[Residuals], most_cells: float) -> list[Discovery]:
        """Returns the made columns that explain each model's residuals in turn, beyond chance.

        The last model must have no hidden layer. `most_cells` bounds trials × rows × measures.
        """
        found: list[Discovery] = []
        for residuals in models:
            baseline, is_mean_alone = residuals.baseline or residuals, not residuals.baseline
            most = int(min(MOST_TRIALS, max(FEWEST_TRIALS, most_cells / residuals.errors.size)))
            for values in (*self.numbers.values(), *self.dates.values()):
                # What one number explains alone is no reason to make another.
                if residuals.test(cells := cut_into_quantiles(values[None]))[0] > 2:
                    residuals = residuals.without(cells[0])
            for earlier in found:
                residuals = residuals.without(self._make_cells([earlier])[0])
            if is_mean_alone:
                wide = self._shortlist(self._list_wide_categories(), residuals)
                self._choose(wide, residuals, found)
            formulas = self._shortlist(self._list_formulas(baseline, most), residuals)
            crosses = self._shortlist(self._list_crosses(residuals, baseline, most // 8), residuals)
            # A formula also serves for values never seen, so it yields only to a far better cross.
            prefers_cross = crosses.best > FAR_BETTER * formulas.best
            for kind in (crosses, formulas) if prefers_cross else (formulas, crosses):
                residuals = self._choose(kind, residuals, found)
        additive = models[-1].whole if found else None
        return list(dict.fromkeys(self._choose_operators(found, additive))) if additive else found

    def _choose_operators(self, found: list[Discovery], additive: Residuals) -> Iterator[Discovery]:
        for discovery in found:
            yield (chosen := self._choose_operator(discovery, additive))
            additive = additive.without(self._make_cells([chosen])[0])

    def _shortlist(self, trials: Sequence[Discovery], residuals: Residuals) -> _Shortlist:
        scores = self._test(trials, residuals)
        leaders = np.sort(np.argsort(-scores, kind="stable")[:FINALISTS])
        finalists = [trials[at] for at in leaders if scores[at] > LEAST_SCORE / 2]
        return _Shortlist(finalists, max(1, len(trials)), scores.max(initial=0))

    def _choose(self, kind: _Shortlist, residuals: Residuals, found: list[Discovery]) -> Residuals:
        """Adds the best trial to `found` while one is significant, and returns what is left."""
        for _ in range(MOST_FOUND):
            trials = [x for x in kind.finalists if not any(map(x.is_covered_by, found))]
            # Once the table is known to hold something, a false find only wastes a little time.
            chance = FURTHER_FALSE_FINDS if found else FALSE_FINDS
            least = max(LEAST_SCORE, NormalDist().inv_cdf(1 - chance / kind.tried))
            if not ((scores := self._test(trials, residuals)) > least).any():
                break
            best = trials[int(np.argmax(scores > NEARLY * scores.max()))]
            found.append(best)
            residuals = residuals.without(self._make_cells([best])[0])
        return residuals

    def _choose_operator(self, found: Discovery, additive: Residuals) -> Discovery:
        """Returns another formula of the same two numbers, if it fits the errors clearly better.

        What curves of each number leave of a ratio looks like a product, so they are fitted anew.
        """
        if found.operator in (CROSS, "==") or found.parts[0] in self.dates:
            return found
        others = [Discovery(operator, found.parts) for operator in "-/*+"]
        options = [found, *others, Discovery("/", found.parts[::-1])]
        curves = [_build_curve_basis(self.numbers[name]) for name in found.parts]
        targets = additive.errors.T.astype(float)

        luck = 1 + CHANCE_ROWS / len(targets)

        def measure_misfit(functions: Floats) -> float:
            basis = np.column_stack([*curves, functions])
            slopes = np.linalg.lstsq(basis.T @ basis, basis.T @ targets, rcond=None)[0]
            return float(np.abs(targets - basis @ slopes).sum() ** 2)  # so that no few rows decide

        def judge(option: Discovery) -> float:
            # A straight line in `a * b` is simpler than the curve in `a - b` that equals it.
            values = np.nan_to_num(self._calculate(option), posinf=0, neginf=0)
            line = measure_misfit(values / (np.abs(values).max() or 1))
            curve = measure_misfit(_build_curve_basis(self._calculate(option)))
            return min(line, curve * luck**2) * (1 if option == found else luck)

        return min(options, key=judge)

    def _list_formulas(self, baseline: Residuals, most: int) -> list[Discovery]:
        """Lists differences of dates, and formulas of numbers that matter or are nearly equal."""
        distinct = {x.tobytes(): name for name, x in reversed([*self.numbers.items()])}.values()
        varied = (name for name, x in self.numbers.items() if len(np.unique(x[~np.isnan(x)])) > 2)
        names = list(filter(set(distinct).__contains__, varied))
        pairs, most = list(combinations(range(len(names)), 2)), most // len(ARITHMETIC)
        if len(pairs) > most:
            cells = cut_into_quantiles(np.array([self.numbers[name] for name in names]))
            leading = np.argsort(-baseline.test(cells), kind="stable")[: math.isqrt(most)]
            likeness = np.triu(np.nan_to_num(np.corrcoef(cells[:MOST_COMPARED, :EDGE_ROWS])), 1)
            alike = np.argsort(-likeness, axis=None, kind="stable")[: most // 2]
            firsts, seconds = np.unravel_index(alike, likeness.shape)
            both = {*combinations(sorted(leading), 2), *zip(firsts, seconds, strict=True)}
            pairs = sorted((a, b) for a, b in both if a < b)
        spans = (Discovery("-", pair[::-1]) for pair in combinations(self.dates, 2))
        formulas = (Discovery(x, (names[a], names[b])) for x in ARITHMETIC for a, b in pairs)
        return [*islice(spans, most), *formulas]

    def _list_wide_categories(self) -> list[Discovery]:
        wide = (name for name, x in self.categories.items() if x.max() >= MANY_VALUES)
        return [Discovery(CROSS, (name,)) for name in wide if name not in self.numbers]

    def _list_crosses(
        self, residuals: Residuals, baseline: Residuals, most: int
    ) -> list[Discovery]:
        """Lists single categories, pairs of those that matter, and the best pairs with a third."""
        singles = [Discovery(CROSS, (name,)) for name, x in self.categories.items() if x.any()]
        order = np.argsort(-self._test(singles, baseline), kind="stable")
        names = [singles[at].parts[0] for at in sorted(order[: math.isqrt(2 * most)])]
        pairs = [Discovery(CROSS, parts) for parts in combinations(names, 2)]
        order = np.argsort(-self._test(pairs, residuals), kind="stable")
        stems = [pairs[at].parts for at in order[: most // 2 // max(1, len(names))]]
        longer = ({*stem, name} for stem in stems for name in names if name not in stem)
        triples = dict.fromkeys(tuple(x for x in names if x in chosen) for chosen in longer)
        return [*singles, *pairs, *(Discovery(CROSS, parts) for parts in triples)]

    def _test(self, trials: Sequence[Discovery], residuals: Residuals) -> Floats:
        step = max(1, CELLS_AT_ONCE // len(residuals.folds))
        groups = (trials[at : at + step] for at in range(0, len(trials), step))
        return np.concatenate([[], *(residuals.test(self._make_cells(x)) for x in groups)])

    def _make_cells(self, trials: Sequence[Discovery]) -> Array:
        """Returns each row's cell in each of the trials, which are all of one kind."""
        if trials[0].operator == CROSS:
            parts = ([self.categories[name] for name in trial.parts] for trial in trials)
            return np.array(list(map(cross_indexes, parts)))
        return cut_into_quantiles(np.array(list(map(self._calculate, trials))))

    def _calculate(self, formula: Discovery) -> Floats:
        values = self.dates if formula.parts[0] in self.dates else self.numbers
        return ARITHMETIC[formula.operator](*map(values.__getitem__, formula.parts))


def _build_curve_basis(values: Floats) -> Floats:
    """Returns rows × functions, whose sums are the broken lines with corners at some quantiles."""
    is_known = np.isfinite(values)
    corners = np.unique(np.quantile(values[is_known], CORNERS))
    hats = [np.interp(values, corners, heights) for heights in np.eye(len(corners))]
    return np.column_stack([*np.where(is_known, hats, 0), ~is_known])


def cross_indexes(parts: Sequence[Indexes]) -> Indexes:
    """Returns an index for each row's combination of these indexes, at most the number of rows."""
    cells, *others = parts
    for indexes in others:
        keys = cells.astype(np.int64) * (int(indexes.max()) + 1) + indexes
        are_sparse = keys.max() > len(keys)
        cells = np.unique(keys, return_inverse=True)[1] if are_sparse else keys.astype(np.intp)
    return cells
