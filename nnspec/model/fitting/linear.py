"""Ridge and logistic regression on numbers and the indexes of one-hot codes.

Both work along axes: the principal axes of the numbers, and then each coded unit by itself. These
are nearly uncorrelated, so that L-BFGS needs few steps once each is scaled by its curvature.
"""

from collections.abc import Callable, Iterator

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Encoded
from nnspec.engines.allowance import check_halt
from nnspec.support.lbfgs import minimise

PENALTIES = 10.0 ** np.arange(5, -9, -1)
FEWEST_TRIALS, MOST_TRIALS = 12, 80
MOST_WORK = 25_000_000  # examples × classes, over all the trials
BLOCK_CELLS, PROBE_CELLS = 2**16, 2**12

# From a block's net inputs, which it may overwrite, to its loss in parts and the gradient.
Loss = Callable[[Floats, slice], tuple[Floats, Floats]]


class Regression:
    """Fits linear models of some inputs. Numbers are standardised, and indicators keep their scale.

    The `sample_weights` must be above 0, and count as if their mean were 1. A fitted model has a
    row for each input unit, and then the biases. Without `standardises`, the numbers keep their
    scale too, and are overwritten to save memory.
    """

    def __init__(
        self, inputs: Encoded, sample_weights: Floats | None, standardises: bool = True
    ) -> None:
        self.count, self.units = len(inputs.numbers), inputs.units("")
        sample_weights = np.ones(self.count) if sample_weights is None else sample_weights
        self.sample_weights = sample_weights / sample_weights.mean()
        numbers = inputs.numbers
        self.centre = self.sample_weights.astype(numbers.dtype) @ numbers / self.count
        squares, self.directions, self.coordinates = self._find_principal_axes(
            numbers, standardises
        )
        coded = len(self.units.coded)
        # The bias is an axis too. The last one takes the examples that have no unit in a code.
        self.indexes = np.where(inputs.indexes < 0, coded, inputs.indexes).T.astype(np.intp, "C")
        counts = np.zeros(coded + 1)
        for code in self.indexes:
            counts += np.bincount(code, self.sample_weights, coded + 1)
        self.squares = np.concatenate([squares, counts[:-1], [self.count]])
        self.shares = np.append(np.zeros(len(squares)), counts[:-1] / self.count)

    def fit_ridge(self, values: Floats) -> Floats:
        """Fits least squares for each column, with a penalty from generalised cross-validation."""
        means = self.sample_weights @ values / self.count
        scales = np.maximum(np.ptp(values, axis=0), 1e-100)  # so that the columns count alike
        fits = self._fit_ridge_for_each_penalty(((values - means) / scales).T.copy())
        best = np.zeros((len(means), len(self.squares)))
        least = last = np.full(len(means), np.inf)
        smallest = self.squares[self.squares > 0].min()
        freedoms = self._count_residual_freedoms()
        for penalty, left, (errors, weights) in zip(PENALTIES, freedoms, fits, strict=True):
            # A whole degree of freedom is held back, or a wide table would always be interpolated.
            if (freedom := left - 1) <= 0:
                break
            scores = errors / freedom**2
            best[scores < least] = weights[scores < least]
            if penalty < smallest and (scores >= (1 - 1e-4) * last).all():  # nothing more to gain
                break
            least, last = np.minimum(least, scores), scores
        best *= scales[:, None]
        best[:, -1] += means
        return self._to_input_weights(best)

    def logistic(self, classes: Indexes, count: int) -> Floats:
        """Fits a softmax, minimising the summed log loss plus half the squared slopes."""
        sample_weights = self.sample_weights.astype(np.float32)

        def loss(net: Floats, block: slice) -> tuple[Floats, Floats]:
            true_cells, amounts = (classes[block], np.arange(net.shape[1])), sample_weights[block]
            net -= net.max(axis=0)
            given = net[true_cells]
            np.exp(np.maximum(net, -40, out=net), out=net)  # denormal numbers are slow
            totals = net.sum(axis=0)
            net *= amounts / totals
            net[true_cells] -= amounts
            return self.sample_weights[block] @ (np.log(totals) - given), net

        shares = (np.bincount(classes, self.sample_weights, count) + 0.5) / (self.count + count / 2)
        start = np.zeros((count, len(self.squares)), np.float32)
        start[:, -1] = np.log(shares)
        trials = int(np.clip(MOST_WORK // (self.count * count), FEWEST_TRIALS, MOST_TRIALS))
        return self._to_input_weights(
            self._minimise_penalised_loss(loss, start, 1.0, shares, trials)
        )

    def fit_custom_loss(self, loss: Loss, bias: float) -> Floats:
        """Fits a linear model to any loss of one net input, plus half the squared slopes."""
        start = np.zeros((1, len(self.squares)))
        start[:, -1] = bias
        return self._to_input_weights(self._minimise_penalised_loss(loss, start, 1.0))

    def _fit_ridge_for_each_penalty(self, wanted: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yields, for each penalty, the squared errors and weights of a ridge fit to `wanted`."""

        def loss(net: Floats, block: slice) -> tuple[Floats, Floats]:
            net -= wanted[:, block]
            weighted = net * self.sample_weights[block]
            return np.einsum("ij,ij->i", net, weighted) / 2, weighted

        weights: Floats = np.zeros((len(wanted), len(self.squares)))
        halves, gradient = self._loss_and_gradient(loss, weights, self.coordinates)
        for penalty in PENALTIES:
            if len(self.indexes):
                weights = self._minimise_penalised_loss(loss, weights, penalty)
                yield 2 * self._loss_and_gradient(loss, weights, self.coordinates)[0], weights
            else:  # principal axes alone have a closed form
                weights = -gradient / (self.squares + penalty)
                explained = np.square(weights) @ (self.squares + 2 * penalty)
                yield np.maximum(2 * halves - explained, 0), weights

    def _count_residual_freedoms(self) -> Iterator[float]:
        """Yields the degrees of freedom that ridge leaves to the errors, for each penalty."""
        squares = self.squares[:-1]
        if not len(self.indexes) or 10 * len(squares) < self.count:
            # Exact for uncorrelated axes. Codes that overlap cannot put it out by over a tenth.
            for penalty in PENALTIES:
                yield self.count - 1 - (1 - self.shares) @ (squares / (squares + penalty))
            return
        # Girard's estimate: how much of some noise is left unexplained.
        probes = min(16, 1 + PROBE_CELLS // self.count)
        noise = np.random.default_rng(0).choice([-1.0, 1.0], (probes, self.count))
        fits = self._fit_ridge_for_each_penalty(noise / np.sqrt(self.sample_weights))
        for penalty, (errors, weights) in zip(PENALTIES, fits, strict=True):
            yield (errors.sum() + penalty * np.square(weights[:, :-1]).sum()) / probes

    def _find_principal_axes(
        self, numbers: Floats, standardises: bool
    ) -> tuple[Floats, Floats, Floats]:
        """Returns the principal axes' sums of squares, directions and example coordinates."""
        standard = np.subtract(numbers, self.centre, out=None if standardises else numbers)
        scale = np.ones_like(self.centre)
        if standardises:
            is_indicator = ((numbers == 0) | (numbers == 1)).all(axis=0)
            scale = np.sqrt(self.sample_weights @ np.square(standard) / self.count)
            scale[is_indicator | (numbers == numbers[0]).all(axis=0)] = 1
            standard /= scale
        roots = np.sqrt(self.sample_weights).astype(numbers.dtype)
        standard *= roots[:, None]
        tall = len(standard) >= standard.shape[1]
        products = standard.T @ standard if tall else standard @ standard.T
        check_halt()
        squares, vectors = np.linalg.eigh(products)
        check_halt()
        real = squares > max(1e-12, 10 * np.finfo(numbers.dtype).eps) * squares.max(initial=1.0)
        squares, vectors = squares[real], vectors[:, real]
        directions = vectors if tall else standard.T @ vectors / np.sqrt(squares)
        coordinates = directions.T @ standard.T
        coordinates /= roots
        directions /= scale[:, None]
        return squares, directions, coordinates

    def _minimise_penalised_loss(
        self,
        loss: Loss,
        start: Floats,
        penalty: float,
        curvatures: Floats | float = 1.0,
        trials: int = MOST_TRIALS,
    ) -> Floats:
        """Returns the weights of least penalised loss, as outputs × axes in `start`'s precision.

        `curvatures` has a guess at the loss's second derivative for each output.
        """
        penalties = np.append(np.full(len(self.shares), penalty), 0).astype(start.dtype)
        stride = (1 / np.sqrt(np.outer(curvatures, self.squares) + penalties)).astype(start.dtype)
        coordinates = self.coordinates.astype(start.dtype, copy=False)

        def penalised(point: Floats) -> tuple[float, Floats]:
            weights = point.reshape(start.shape) * stride
            parts, gradient = self._loss_and_gradient(loss, weights, coordinates)
            pull = penalties * weights
            total = float(parts.sum() + np.sum(pull * weights, dtype=np.float64) / 2)
            return total, ((gradient + pull) * stride).ravel()

        point = minimise(penalised, (start / stride).ravel(), trials)
        return point.reshape(start.shape) * stride

    def _loss_and_gradient(
        self, loss: Loss, weights: Floats, coordinates: Floats
    ) -> tuple[Floats, Floats]:
        axes, shares = len(coordinates), self.shares.astype(weights.dtype)
        biases = weights[:, -1] - weights[:, :-1] @ shares  # which centres the coded units
        slopes, effects = weights[:, :axes], weights[:, axes:].copy()
        effects[:, -1] = 0
        of_slopes, of_effects, of_biases = map(np.zeros_like, (slopes, effects, biases))
        parts = []
        firsts = np.arange(0, effects.size, effects.shape[1])[:, None]
        step = max(64, BLOCK_CELLS // max(len(weights), 4))
        for block in (slice(at, at + step) for at in range(0, self.count, step)):
            check_halt()
            net = slopes @ coordinates[:, block]
            net += biases[:, None]
            for code in self.indexes[:, block]:
                net += effects.take(code, axis=1)
            block_loss, errors = loss(net, block)
            parts.append(block_loss)
            of_slopes += errors @ coordinates[:, block].T
            of_biases += errors.sum(axis=1)
            for code in self.indexes[:, block]:
                np.add.at(of_effects.ravel(), (firsts + code).ravel(), errors.ravel())
        centred = np.hstack([of_slopes, of_effects[:, :-1]]) - np.outer(of_biases, shares)
        return np.sum(parts, axis=0), np.column_stack([centred, of_biases])

    def _to_input_weights(self, weights: Floats) -> Floats:
        """Converts weights on the principal axes into weights on the input units, biases last."""
        plain, coded, axes = self.units.plain, self.units.coded, len(self.coordinates)
        by_unit = np.empty((len(plain) + len(coded) + 1, len(weights)))
        by_unit[plain] = self.directions @ weights[:, :axes].T
        by_unit[coded] = weights[:, axes:-1].T
        by_unit[-1] = weights[:, -1] - self.centre @ by_unit[plain] - weights[:, :-1] @ self.shares
        return by_unit
