"""Temperature scaling (Guo et al. 2017) and Platt scaling, folded into the output layer."""

from collections.abc import Mapping, Sequence

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.encoding import Examples
from nnspec.engines.runner import Runner
from nnspec.formula.softmax import log_softmax
from nnspec.graph.evaluation import Columns
from nnspec.network.layers import Network
from nnspec.network.scores import scaled, weighted_sum
from nnspec.plan import Calibration
from nnspec.support.lbfgs import minimise

TEMPERATURES = (0.05, 20.0)
HALVINGS = 20
TRIALS = 60
SHRINKAGE = 0.25  # of the offsets, for each class: the more of them, the more chance can mislead


def calibrate(
    network: Network,
    members: Sequence[Floats],
    examples: Examples,
    held_out: Sequence[Indexes],
    weighted: bool = False,
    method: Calibration = "temperature",
    columns: Mapping[str, Columns] | None = None,
) -> list[Floats]:
    """Returns the members, with each softmax's net inputs divided by a fitted temperature.

    `platt` then adds a fitted offset for each class.
    `held_out` has each member's validation examples, which may be `weighted`. Any `columns` take
    the place of the examples' own.
    The members share each fit, so that it rests on all those examples.
    """
    inputs, every = examples.encoded_inputs.units("inputs"), np.concatenate(held_out)
    runner = Runner({"net": network.forward(inputs)[network.output.name].net})
    pairs, columns = zip(held_out, members, strict=True), columns or examples.columns
    nets = np.vstack([runner(columns, rows, weights)["net"].T for rows, weights in pairs])
    actual = examples.actual[every]
    weighting = examples.sample_weights if weighted else None
    row_weights = None if weighting is None else weighting[every]
    calibrated = [weights.copy() for weights in members]
    for target, (head, units) in enumerate(network.output.spans()):
        if head.function is None:
            rows = nets[:, units], actual[:, target], row_weights
            is_platt = method == "platt"
            temperature, offsets = fit_platt(*rows) if is_platt else (fit_temperature(*rows), 0.0)
            for weights in calibrated:
                layer = network.unpack(weights)[network.output.name]
                layer["weights"][units] /= temperature
                layer["biases"][units] /= temperature
                layer["biases"][units] += offsets
    return calibrated


def fit_temperature(nets: Floats, classes: Floats, row_weights: Floats | None = None) -> float:
    """Finds the temperature of least log loss, by bisection on the slope of that convex loss."""
    count, weights = nets.shape[1], scaled(row_weights)
    rows = len(nets) if weights is None else np.count_nonzero(weights)
    # Laplace's rule of succession: a few rows, all of them right, do not justify certainty.
    doubt = 1 / (rows + 2)
    right = weighted_sum(nets[np.arange(len(nets)), classes.astype(int)], weights)
    wanted = (1 - doubt) * right + doubt * (weighted_sum(nets, weights) - right) / max(count - 1, 1)
    low, high = TEMPERATURES
    for _ in range(HALVINGS):
        middle = (low * high) ** 0.5
        too_sure = weighted_sum(np.exp(log_softmax(nets / middle)) * nets, weights) > wanted
        low, high = (middle, high) if too_sure else (low, middle)
    return float((low * high) ** 0.5)


def fit_platt(
    nets: Floats, classes: Floats, row_weights: Floats | None = None
) -> tuple[float, Floats]:
    """Finds the temperature and the classes' offsets of least log loss on smoothed targets.

    Weak penalties on the offsets and on the temperature's logarithm keep a few rows from moving
    them far.
    """
    count, labels = nets.shape[1], classes.astype(np.intp)
    weights = np.ones(len(nets)) if row_weights is None else row_weights.astype(np.float64)
    sizes = np.bincount(labels[weights > 0], minlength=count)
    if np.count_nonzero(sizes) < 2:  # offsets would fit one class best by ignoring the network
        return fit_temperature(nets, classes, row_weights) if sizes.any() else 1.0, np.zeros(count)
    weights *= weights.sum() / (weights @ weights)  # their sum is now Kish's effective sample size
    nets = nets - nets.mean(axis=1, keepdims=True, dtype=np.float64)

    # Platt doubts each of two classes by about one row. More classes share those two rows.
    share = 2 / count
    to_each = weights * (share / (sizes + 2 * share))[labels] / (count - 1)
    to_own = weights - count * to_each
    # The loss needs only these sums of the targets. A row's net inputs add up to 0.
    wanted_net = to_own @ nets[np.arange(len(nets)), labels]
    wanted = np.bincount(labels, to_own, count) + to_each.sum()

    # A point is the logarithm of 1 / temperature and then the offsets, scaled to curve alike.
    penalties = np.append(1.0, np.full(count, SHRINKAGE * count))
    scales = (np.append(weights.sum(), wanted) + penalties) ** -0.5

    def loss(point: Floats) -> tuple[float, Floats]:
        values = point * scales
        sharpness, offsets = np.exp(values[0]), values[1:]
        logits = nets * sharpness + offsets
        logs = log_softmax(logits)
        value = weights @ (logits[:, 0] - logs[:, 0]) - sharpness * wanted_net - wanted @ offsets
        chances = np.exp(logs, out=logs)
        net = weights @ np.einsum("ij,ij->i", chances, nets)
        slopes = np.append(sharpness * (net - wanted_net), weights @ chances - wanted)
        return float(value + penalties @ values**2 / 2), (slopes + penalties * values) * scales

    with np.errstate(over="ignore", invalid="ignore"):  # a step that overflows is shortened
        best = minimise(loss, np.zeros(count + 1), TRIALS) * scales
    return float(np.exp(-best[0])), best[1:]
