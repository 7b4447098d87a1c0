"""The optimisers that PyTorch lacks, against sequences worked from their definitions."""

import numpy as np
import pytest


def changes(optimiser, gradients, losses=None):
    weight, state, made = 0.0, optimiser.start(), []
    for index, gradient in enumerate(gradients):
        extra = [losses[index]] if losses else []
        after, state = optimiser.update(weight, gradient, state, *extra)
        made.append(float(after - weight))
        weight = after
    return made


@pytest.mark.parametrize(
    ("variant", "third_loss", "expected"),
    [
        ("rprop-", 9, [-0.1, -0.12, 0.06, 0.072, 0]),
        ("irprop-", 9, [-0.1, -0.12, 0, 0.06, 0]),
        ("rprop+", 1, [-0.1, -0.12, 0.12, 0.06, 0]),
        ("irprop+", 9, [-0.1, -0.12, 0.12, 0.06, 0]),
        ("irprop+", 1, [-0.1, -0.12, 0, 0.06, 0]),
    ],
)
@pytest.mark.parametrize("size", [1, 1e-200])
def test_rprop_variants_differ_at_a_change_of_sign(make, variant, third_loss, expected, size):
    optimiser = make("optimiser", "rprop", variant=variant)
    gradients = size * np.array([3, 2, -1, -4, 0])
    assert changes(optimiser, gradients, [5, 4, third_loss, 1, 1]) == pytest.approx(expected)


def test_delta_bar_delta_compares_with_the_average_before_it_is_updated(make):
    optimiser = make("optimiser", "delta_bar_delta", increase=0.25, shrink=0.4)
    # The averages are 0.3, 0.51, 0.327 and -0.9711, so the last gradient disagrees.
    rates = [0.1, 0.35, 0.14, 0.056, 0.0224]
    gradients = [1, 1, -0.1, -4, 1]
    assert changes(optimiser, gradients) == pytest.approx(-np.multiply(rates, gradients))


@pytest.mark.parametrize(
    ("second_slope", "expected"),
    [
        (0.5, -0.1 - 0.05),  # the parabola's bottom, and still downhill
        (-1, 0.05),  # overshot: back to the bottom, with no descent
        (0.9, -0.175 - 0.09),  # the bottom is too far
        (1, -0.175 - 0.1),  # there is no bottom
        (2, -0.175 - 0.2),  # the secant points uphill
    ],
)
def test_quickprop_jumps_safely(make, second_slope, expected):
    optimiser = make("optimiser", "quickprop", rate=0.1, decay=0)
    assert changes(optimiser, [1, second_slope]) == pytest.approx([-0.1, expected])


def test_quickprop_decay_pulls_towards_zero(make):
    optimiser = make("optimiser", "quickprop", rate=0.5, decay=0.1)
    assert optimiser.update(2.0, 0.0, optimiser.start())[0] == pytest.approx(1.9)
