import numpy as np
import pytest

from nnspec.protocols import LayerShape


@pytest.fixture
def draw(make):
    def draw(name, units=200, fan_in=300, function="tanh", low=-1, high=1, **settings):
        ends = np.full(fan_in, low, float), np.full(fan_in, high, float)
        layer = LayerShape(units, fan_in, lambda: ends, make("activation", function))
        return make("initialiser", name, **settings).draw(np.random.default_rng(0), layer)

    return draw


@pytest.mark.parametrize("distribution", ["uniform", "normal"])
@pytest.mark.parametrize(
    ("name", "variance"), [("lecun", 1 / 300), ("glorot", 2 / 500), ("he", 2 / 300)]
)
def test_variance_follows_the_layer(draw, name, variance, distribution):
    weights, biases = draw(name, distribution=distribution)
    assert weights.shape == (200, 300)
    assert np.mean(weights**2) == pytest.approx(variance, rel=0.02)
    assert (np.abs(weights).max() <= np.sqrt(3 * variance)) == (distribution == "uniform")
    assert not biases.any()


def test_stated_ranges_hold_for_weights_and_biases(draw):
    for values in draw("uniform"):
        assert (values.min(), values.max()) == pytest.approx((-1, 1), abs=0.05)
    for values in draw("normal", deviation=3):
        assert values.std() == pytest.approx(3, rel=0.1)
    assert not any(values.any() for values in draw("zeros"))


@pytest.mark.parametrize(("function", "half_width"), [("tanh", 2), ("sigmoid", 4)])
def test_nguyen_widrow_tiles_the_input_range(draw, function, half_width):
    weights, biases = draw("nguyen_widrow", 9, 2, function, low=10, high=30)
    length = 0.7 * 3 * half_width
    assert np.linalg.norm(weights * 10, axis=1) == pytest.approx(np.full(9, length))
    at_centre = (weights @ [20, 20] + biases) * np.sign(weights[:, 0])
    assert at_centre == pytest.approx(np.linspace(-length, length, 9))


def test_nguyen_widrow_leaves_out_constant_inputs(draw):
    weights, biases = draw("nguyen_widrow", 4, 2, low=[5, -1], high=[5, 1])
    assert np.abs(weights) == pytest.approx(np.tile([0, 0.7 * 4 * 2], (4, 1)))
    assert np.isfinite(biases).all()


@pytest.mark.parametrize("function", ["linear", "relu", "softmax", "hardlim"])
def test_nguyen_widrow_is_uniform_without_an_active_region(draw, function):
    drawn, uniform = draw("nguyen_widrow", 3, 4, function), draw("uniform", 3, 4)
    assert all(map(np.array_equal, drawn, uniform))
