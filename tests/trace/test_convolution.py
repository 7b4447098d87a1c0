"""The trace of convolutions, pools and batch normalisation, against NumPy by hand."""

import json
import math
import re

import numpy as np
import pytest

from tests.trace.test_trace import worked_lines

PICTURES = np.random.default_rng(3).integers(-2, 8, (3, 5, 5)) / 4
OWN = """
from dataclasses import dataclass
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from nnspec import hookimpl

@dataclass(frozen=True)
class Slide:
    shaped = True

    def start(self, shape, random):
        return {"masks": random.normal(size=(shape[2] * 4, 2)), "lift": np.array([0.1, 0.2])}

    def forward(self, x, p):
        windows = sliding_window_view(x, (2, 2), axis=(0, 1))
        return np.tanh(windows.reshape(*windows.shape[:2], -1) @ p["masks"] + p["lift"])

@hookimpl
def nnspec_layers():
    return [Slide]
"""
TEXTBOOK = "layer conv(2, size = 2) relu; layer max_pool(2)"


@pytest.fixture
def traced(cli, write):
    def traced(network, train, *options, pictures=PICTURES, shape=(5, 5)):
        rows = [[*picture.ravel(), n] for n, picture in enumerate(pictures)]
        names = [*(f"p{n}" for n in range(pictures[0].size)), "y"]
        write("rows.csv", "\n".join(",".join(map(str, row)) for row in [names, *rows]))
        text = 'data "rows.csv"\npredict y as number\nencode { numbers: raw; y: raw }\n'
        text += f"network {{ shape {list(shape)}; {network} }}\nstop when epoch >= 2\n"
        text += f"train {{ precision double; loss sse; order fixed; {train} }}\n"
        options = "--plugin", write("own.py", OWN), "--engine", "numpy", *options
        return cli("trace", write("spec.nn", text), *options).stdout

    return traced


def read_grid(printed, caption):
    """The first grid with this caption, as rows of texts."""
    lines = printed.split(f"\n{caption}\n")[1].split("\n\n")[0].replace("−", "-")
    return np.array([line.split() for line in lines.splitlines()])


def test_the_printed_numbers_are_those_of_a_calculation_by_hand(traced):
    train = "batch 1; optimiser plain(0.1)"
    conv, _, last = json.loads(traced(TEXTBOOK, train, "--json"))["steps"][0]["layers"]
    kernels = np.reshape(conv["parameters"]["weights"]["values"], (2, 2, 2))
    biases, weights = conv["parameters"]["biases"]["values"], np.reshape(last["weights"], (2, 2, 2))
    picture, nets, deltas = PICTURES[0], np.zeros((4, 4, 2)), np.zeros((4, 4, 2))
    for row, column, k in np.ndindex(nets.shape):
        window = picture[row : row + 2, column : column + 2]
        nets[row, column, k] = (window * kernels[k]).sum() + biases[k]
    maps = np.maximum(nets, 0)
    pooled = maps.reshape(2, 2, 2, 2, 2).max(axis=(1, 3))
    error, winners = 0 - (pooled * weights).sum() - last["biases"][0], np.zeros((2, 2, 2), int)
    for row, column, k in np.ndindex(pooled.shape):
        down, across = divmod(maps[2 * row :, 2 * column :, k][:2, :2].argmax(), 2)
        at = 2 * row + down, 2 * column + across, k
        deltas[at] = error * weights[row, column, k] * (nets[at] > 0)
        winners[row, column, k] = 26 + np.ravel_multi_index(at, nets.shape)
    for k, row, column in np.ndindex(kernels.shape):
        met = picture[row : row + 4, column : column + 4]
        kernels[k, row, column] += 0.1 * (deltas[..., k] * met).sum()

    printed = traced(TEXTBOOK, train, "--digits", 14)
    assert deltas.any()
    assert np.allclose(conv["nets"], nets.ravel())
    for k in range(2):
        expected = {
            f"Feature map of conv1, channel {k + 1}": maps[..., k],
            f"Feature map of max_pool1, channel {k + 1}": pooled[..., k],
            f"Map of the deltas of conv1, channel {k + 1}": deltas[..., k],
            f"New kernel {k + 1} of conv1": kernels[k],
        }
        for caption, values in expected.items():
            np.testing.assert_allclose(
                read_grid(printed, caption).astype(float), values, atol=1e-12
            )
        named = read_grid(printed, f"Winners in max_pool1, channel {k + 1}")
        assert named.tolist() == [[f"o{q}" for q in row] for row in winners[..., k]]
    assert "weights[1,3] × o6 + weights[1,4] × o7 + biases[1]\n" in printed
    assert "o58 = max(o26, o28, o34, o36)\n" in printed
    change = re.search(r"Δweights\[1,1\] += 0.1 × \((.*)\) =", printed)[1]
    assert change.count("×") == 16


@pytest.mark.parametrize(
    ("network", "train"),
    [
        ("layer conv(2, 2, stride = 2) tanh; layer conv(1, padding = same) prelu", "decay 0.1"),
        ("layer max_pool(2) tanh; layer slide { dropout 30% }; layer average_pool(1)", "batch 2"),
        ("layer slide; layer average_pool(2) softmax; hidden 2 tanh; layer batch_norm", "batch 3"),
        (
            "layer conv(1, 4) as a; layer conv(2, 4) tanh as b from input; "
            "layer batch_norm relu as c from a, b { dropout 20% }; "
            "layer batch_norm as d; layer add from c, d",
            "batch 2",
        ),
    ],
)
def test_each_line_is_true(traced, network, train):
    options = "--digits", 17, "--limit", 99, "--format", "markdown"
    lines = worked_lines(traced(network, f"optimiser plain(0.1); {train}", *options))
    for symbol, working, value in lines:
        assert working or not symbol.startswith(("Δ", "net", "μ", "σ", "e(", "means"))
        if working:
            found = eval(working, vars(math).copy())
            assert found == pytest.approx(float(value), rel=1e-9, abs=1e-12), (symbol, working)
    assert len(lines) > 50


def test_batch_normalisation_shows_the_batchs_moments_and_the_running_ones(traced):
    pictures = np.random.default_rng(0).normal(size=(3, 2, 2, 2)).round(2)
    options = "batch 3; optimiser plain", "--digits", 15, "--format", "markdown"
    printed = traced("layer batch_norm", *options, pictures=pictures, shape=(2, 2, 2))
    values = {symbol: float(value) for symbol, _, value in reversed(worked_lines(printed))}
    second = pictures[..., 1]
    assert values["μ[2]"] == pytest.approx(second.mean())
    assert values["σ**2[2]"] == pytest.approx(second.var())
    assert values["means[2]"] == pytest.approx(0.1 * second.mean())
    assert values["variances[2]"] == pytest.approx(0.9 + 0.1 * second.var(ddof=1))
    assert values["o10"] == pytest.approx(
        (second.flat[0] - second.mean()) / (second.var() + 1e-5) ** 0.5
    )


def test_a_users_own_convolution_is_shown_alike(traced):
    printed = traced("layer slide", "batch 1", "--digits", 15)
    [layer, _] = json.loads(traced("layer slide", "batch 1", "--json"))["steps"][0]["layers"]
    masks = np.reshape(layer["parameters"]["masks"]["values"], (2, 2, 2))
    assert np.allclose(
        read_grid(printed, "Starting kernel 2 of slide1").astype(float), masks[..., 1]
    )
    assert "o26 = tanh(masks[1,1] × o1 + masks[2,1] × o2 + masks[3,1] × o6 + " in printed
    assert read_grid(printed, "Feature map of slide1, channel 2").shape == (4, 4)


def test_a_worksheet_keeps_the_kernels_and_leaves_the_maps_empty(traced):
    printed = traced(TEXTBOOK, "batch 1", "--worksheet")
    assert read_grid(printed, "Starting kernel 1 of conv1").astype(float).all()
    for caption in ("Feature map of conv1, channel 1", "Winners in max_pool1, channel 2"):
        assert set("".join(read_grid(printed, caption).flat)) == {"_"}


def test_a_large_layer_shows_its_first_few(traced):
    pictures = np.random.default_rng(0).normal(size=(3, 10, 10)).round(2)
    network = "layer conv(8) tanh; layer conv(8) relu; layer max_pool(2)"
    printed = traced(network, "batch 1; optimiser plain", pictures=pictures, shape=(10, 10))
    assert read_grid(printed, "New kernel 3 of conv2, channel 3").shape == (3, 3)
    assert "channel 4" not in printed
    assert "Feature map of conv" not in printed
    assert re.search(r"Δweights\[1,1\] += .*×.*×.* \+ …\) = ", printed)
    assert printed.count("\n") < 700


@pytest.mark.parametrize(
    ("arguments", "strides"),
    [
        ("size = [5, 2], stride = 3", "3 across"),
        ("size = [2, 4], stride = 3", "3 down"),
        ("size = 2, stride = [3, 2]", "3 down and 2 across"),
        ("size = 2, stride = 2", "2"),
    ],
)
def test_a_stride_is_given_only_for_a_way_in_which_the_window_moves(traced, arguments, strides):
    printed = traced(f"layer conv(1, {arguments})", "batch 1; optimiser plain")
    assert f"at a stride of {strides}." in " ".join(printed.split())
