"""The curvature that an optimiser may take, and `stochastic_lm`, which divides its rate by it."""

from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from nnspec.diagnostics import SpecError
from nnspec.engines import Halt, randomness
from nnspec.engines.backpropagation import build_loss_operations, sum_loss_terms
from nnspec.graph import Graph
from nnspec.testing import assert_plugin

PIXELS = {f"p{n + 1}": x for n, x in enumerate(np.random.default_rng(0).normal(size=(36, 12)))}
PICTURES = PIXELS | {"y0": np.sin(np.arange(12))}
OWN = """
from dataclasses import dataclass
import numpy as np
from nnspec import hookimpl
from nnspec.protocols import CurvatureSampling

@dataclass(frozen=True)
class Own:
    {trait}
    def start(self):
        return {{"change": 0.0}}

    def update(self, weight, gradient, state, curvature):
        change = 0.5 * state["change"] - 0.05 * gradient / np.sqrt({curvature} + 0.1)
        return weight + change, {{"change": change}}

@dataclass(frozen=True)
class Bilinear:
    def start(self, inputs, random):
        return {{"left": random.normal(size=(2, 2)), "gain": random.normal(size=1)}}

    def forward(self, x, p):
        return (p["gain"] * np.tanh(p["left"] @ x.reshape(2, 2))).ravel()

@hookimpl
def nnspec_optimisers():
    return [Own]

@hookimpl
def nnspec_layers():
    return [Bilinear]
"""


def spec(network, train="", predict="y0", inputs="x0..x2", call="stochastic_lm", epochs=3):
    return f"""
        predict {predict}; inputs {inputs}
        split {{ validation none }}
        network {{ {network}; init uniform(-1, 1) }}
        train {{ optimiser {call}; precision double; {train} }}
        stop when epoch >= {epochs}
    """


@pytest.fixture
def own(write):
    def own(trait="", curvature="curvature"):
        return write("own.py", OWN.format(trait=trait, curvature=curvature))

    return own


def first_curvature(loop):
    while loop.epoch < 1:
        loop.advance(Halt(), until=1)
    return loop.engine.state["curvature"]


def unpacked(loop, flat):
    return loop.task.network.unpack(flat).values()


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_training_follows_the_definition_worked_by_hand(finish, table, engine):
    call = "stochastic_lm(0.05, 0.2, gamma = 0.1, sample = 5, every = 2)"
    train = "loss sse; batch 1; order fixed; schedule cosine"
    network = "hidden 4 tanh { pace 0.5 }; hidden 3 tanh; output sigmoid"
    loop = finish(spec(network, train, "y0, y1", call=call, epochs=5), table(rows=9), engine)
    flat, examples = loop.job.weights[0].copy(), loop.examples

    def backpropagate(row):
        layers, outputs = list(unpacked(loop, flat)), [examples.inputs[row]]
        for layer, function in zip(layers, [np.tanh, np.tanh, None], strict=True):
            net = layer["weights"] @ outputs[-1] + layer["biases"]
            outputs.append(function(net) if function else 1 / (1 + np.exp(-net)))
        y = outputs.pop()
        delta, u = (y - examples.targets[row]) * y * (1 - y), (y * (1 - y)) ** 2
        gradient, curvature = [], []
        for layer, o in zip(layers[::-1], outputs[::-1], strict=True):
            gradient = [*np.outer(delta, o).ravel(), *delta, *gradient]
            curvature = [*np.outer(u, o**2).ravel(), *u, *curvature]
            delta = (1 - o**2) * (layer["weights"].T @ delta)
            u = (1 - o**2) ** 2 * (layer["weights"].T ** 2 @ u)
        return np.array(gradient), np.array(curvature)

    pace = np.where(np.arange(len(flat)) < 16, 0.5, 1)
    for epoch in range(5):
        random = randomness.generator(0, 0, randomness.Purpose.CURVATURE, epoch)
        sampled = [backpropagate(row)[1] for row in random.choice(9, 5, replace=False)]
        if epoch == 0:
            h = np.mean(sampled, axis=0)
        elif epoch % 2 == 0:
            for curvature in sampled:
                h = 0.9 * h + 0.1 * curvature
        for row in range(9):
            factor = (1 + np.cos(np.pi * (epoch + row / 9) / 5)) / 2
            flat -= 0.05 * pace * factor / (h + 0.2) * backpropagate(row)[0]
    assert loop.weights[0] == pytest.approx(flat, abs=1e-12)


def evaluate(loop, build, weights):
    """Returns what `build` makes of the output layer's values, as units × examples."""
    layers = loop.task.network.forward(loop.examples.encoded_inputs.units("inputs"))
    return Graph({"y": build(layers["output"])})(loop.examples.columns, weights=weights)["y"]


def nudged(loop, build, nudge):
    weights = loop.job.weights[0]
    steps = nudge * np.eye(len(weights))
    return (np.array([evaluate(loop, build, weights + k * x) for x in steps]) for k in (1, -1))


@pytest.mark.parametrize(
    ("network", "predict", "train", "factor"),
    [
        ("hidden 3 prelu; output sigmoid", "y0", "loss mse", 2),
        ("hidden 3 tanh; layer scale; output prelu", "y0", "loss sse; batch 5", 5),
        ("output softmax", "kind", "loss sse; batch full", 24),
        ("output tanh", "y0, y1", "loss mse", 1),
    ],
)
def test_it_is_the_gauss_newton_diagonal_where_paths_do_not_meet(
    start, table, network, predict, train, factor
):
    loop = start(spec(network, train, predict, "x0, town"), table(rows=24), "numpy")
    assert loop.examples.encoded_inputs.codes
    above, below = nudged(loop, lambda layer: layer.output, 1e-6)
    exact = factor * (((above - below) / 2e-6) ** 2).sum(axis=1).mean(axis=1)
    assert first_curvature(loop) == pytest.approx(exact, abs=1e-8)


@pytest.mark.parametrize(
    ("predict", "output", "train"),
    [
        ("kind, flag", "", "loss cross_entropy(smoothing = 0.1); balance classes"),
        ("flag", "1 sigmoid", "loss cross_entropy; decay 0.1"),
        ("y0", "linear", "loss huber"),
    ],
)
def test_it_is_the_second_derivative_of_other_losses(start, table, predict, output, train):
    loop = start(spec(f"output {output}", train, predict), table(rows=13), "numpy")
    shares = 1 if loop.examples.sample_weights is None else loop.examples.sample_weights

    def loss(layer):
        return sum_loss_terms(
            build_loss_operations(loop.task, loop.examples, layer.net, training=True)
        )

    above, below = nudged(loop, loss, 1e-4)
    bends = (above + below - 2 * evaluate(loop, loss, loop.job.weights[0]))[:, 0] / 1e-8
    exact = (bends * shares).mean(axis=1) + loop.task.weight_decays
    assert first_curvature(loop) == pytest.approx(exact, abs=1e-6)


def test_shared_weights_add_up_the_curvatures_of_their_positions(start):
    network = """shape [6, 6]; layer conv(2, size = 1) tanh; layer average_pool(2)
        layer conv(3, size = 2) tanh; layer max_pool(2)"""
    loop = start(spec(network, "loss sse; batch 1", inputs="p1..p36"), PICTURES, "numpy")
    first, _, second, _, last = unpacked(loop, loop.job.weights[0])
    kernels, expected = second["weights"].reshape(3, 2, 2, 2), 0
    for x in loop.examples.inputs.reshape(-1, 6, 6, 1):
        a = np.tanh(x @ first["weights"].T + first["biases"])
        windows = sliding_window_view(a.reshape(3, 2, 3, 2, 2).mean((1, 3)), (2, 2), (0, 1))
        b = np.tanh(np.einsum("yxcij,fijc->yxf", windows, kernels) + second["biases"])
        u_b = (b == b.max((0, 1))) * last["weights"][0] ** 2 * (1 - b**2) ** 2
        u_pool = np.zeros((3, 3, 2))
        for i, j in np.ndindex(2, 2):
            u_pool[i : i + 2, j : j + 2] += u_b @ kernels[:, i, j] ** 2
        u_a = u_pool.repeat(2, 0).repeat(2, 1) / 16 * (1 - a**2) ** 2
        parts = [(u_a * x**2).sum((0, 1)), u_a.sum((0, 1))]
        parts += [np.einsum("yxf,yxcij->fijc", u_b, windows**2), u_b.sum((0, 1))]
        expected += np.concatenate([*parts, b.max((0, 1)) ** 2, [1]], None) / 12
    assert first_curvature(loop) == pytest.approx(expected, abs=1e-12)


def test_a_users_layer_passes_the_curvature_back(start, table, own):
    text = spec("layer bilinear", "loss sse; batch 1", inputs="x0..x3")
    loop = start(text, table(rows=8, numbers=4), "numpy", plugins=[own()])
    layer, last = unpacked(loop, loop.job.weights[0])
    x, u = loop.examples.inputs.reshape(-1, 2, 2), last["weights"].reshape(2, 2) ** 2
    y = np.tanh(layer["left"] @ x)
    by_net = u * (layer["gain"] * (1 - y**2)) ** 2
    estimate, _ = unpacked(loop, first_curvature(loop))
    assert estimate["left"] == pytest.approx((by_net @ x.swapaxes(1, 2) ** 2).mean(0))
    assert estimate["gain"] == pytest.approx((u * y**2).sum() / 8)


def test_batch_normalisation_uses_the_batchs_own_moments(start, table):
    loop = start(spec("hidden 2 linear; layer batch_norm", "batch full"), table(rows=8), "numpy")
    hidden, _, last = unpacked(loop, loop.job.weights[0])
    variances = (loop.examples.inputs @ hidden["weights"].T).var(axis=0)
    estimate, _, _ = unpacked(loop, first_curvature(loop))
    assert estimate["biases"] == pytest.approx(2 * last["weights"][0] ** 2 / (variances + 1e-5))


@pytest.mark.parametrize("has_pictures", [False, True])
def test_the_engines_agree_where_the_estimate_is_compiled(finish, table, monkeypatch, has_pictures):
    text = spec("hidden 5 prelu { dropout 0.2 }", "batch 4; clip 1", "kind, y0", "x0..x2, town")
    if has_pictures:
        network = "shape [6, 6]; layer conv(2) tanh; layer conv(3, 2) relu; layer max_pool(2)"
        text = spec(network, "batch 4", inputs="p1..p36")
    data = PICTURES if has_pictures else table()
    reference = finish(text, data, "numpy")
    monkeypatch.setattr("nnspec.engines.runner._NUMPY_STEP", 1)
    native = finish(text, data)
    assert vars(native.measurer.curvature._curvature_runner)["_kernel"]
    assert native.weights == pytest.approx(reference.weights, abs=1e-11)


def test_a_snapshot_resumes_exactly_even_within_an_epoch(finish, table):
    text, data = spec("hidden 3 tanh", "batch 8", call="stochastic_lm(sample = 7)"), table()
    whole = finish(text, data, "numpy")
    begin = partial(whole.compiled_task.start_in_python, whole.job, observed=True)
    loop = begin()
    while loop.step():
        snapshot, loop = loop.snapshot(), begin()
        loop.restore(snapshot)
    assert np.array_equal(loop.weights, whole.weights)


def test_jobs_change_no_weight(run_text, table):
    text = spec("hidden 3 tanh", "restarts 3; keep average", call="stochastic_lm(sample = 7)")
    one, three = (run_text(text, data=table(), jobs=n).model.committee.members for n in (1, 3))
    assert np.array_equal(one, three)


@pytest.mark.parametrize("loss", ["mae", "quantile"])
def test_a_loss_without_curvature_is_refused(compile_text, table, loss):
    with pytest.raises(SpecError, match=f"`{loss}` has none"):
        compile_text(spec("hidden 2 tanh", f"loss {loss}"), data=table())


def test_a_users_optimiser_may_take_the_curvature(own):
    assert_plugin("own", files=[own("sampling = CurvatureSampling(sample = 9, gamma = 1)")])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"trait": "scope = 'tensor'"}, "cannot take `curvature` together with a `scope`"),
        ({"trait": "sampling = CurvatureSampling(every = 0)"}, "the `sampling` of `Own` cannot be"),
        ({"curvature": "np.mean(curvature)"}, "works across weights"),
    ],
)
def test_a_wrong_use_of_the_curvature_is_refused(compile_text, table, own, changes, message):
    with pytest.raises(SpecError, match=message):
        compile_text(spec("hidden 2 tanh", call="own"), data=table(), plugins=[own(**changes)])


def test_the_trace_shows_each_curvature_and_divides_by_it(cli, write):
    text = """
        data table {
          x y
          2 1
          2 3
        }
        predict y as number; encode { numbers: raw; y: raw }
        network { output linear { weights [[0]]; biases [0] } }
        train { loss sse; optimiser stochastic_lm(0.5, 1); batch 1; order fixed }
    """
    shown = " ".join(cli("trace", write("line.nn", text)).stdout.split())
    assert "h(w12) = 4" in shown and "(h + mu)" in shown
    assert "0.5 / (4 + 1) × (−2)) = 0.2" in shown
