"""Layer plugins: gradients against finite differences of their own NumPy, and their errors."""

import random

import numpy as np
import pytest

from nnspec import SpecError
from nnspec.engines import Halt
from nnspec.graph.operations import Dense

PLUGIN = """
from dataclasses import dataclass
import numpy as np
from nnspec import hookimpl
from nnspec.formula import erf, sigmoid, softmax
from nnspec.protocols import Learned

def bent(x, *, slope: Learned = 0.25, lift: Learned = 1, power: float = 2.0):
    return np.where(x > 0, x * lift, slope * np.tanh(power * x))

@dataclass(frozen=True)
class Own:
    def start(self, inputs, random):
        shapes = {{"w": (12, inputs), "t": (inputs, 12), "b": 12, "m": (4, 4), "k": 3, "s": ()}}
        shapes |= {{"g": inputs, "stack": (3, 4, 5)}}
        return {start}

    def forward(self, x, p):
        {body}

@hookimpl
def nnspec_layers():
    return [Own]

@hookimpl
def nnspec_activations():
    return [bent]
"""
START = "{name: random.normal(size=shape) / 2 for name, shape in shapes.items()}"
BODY_LINE = 19
GRID = '(p["w"] @ x).reshape(3, 4)'
FORMULAS = {
    "dense": 'return np.tanh(p["w"] @ x + p["b"])',
    "transposed": 'return sigmoid(x @ p["t"]) + erf(p["t"].T.dot(x * x))',
    "tied": 'return p["w"].T @ np.tanh(p["w"] @ x)',
    "norm": 'return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * p["g"] + p["s"]',
    "weight norm": 'return p["w"] / np.linalg.norm(p["w"], axis=1, keepdims=True) @ x',
    "radial": 'return np.exp(-np.sum((p["w"] - x) ** 2, axis=1) * np.exp(p["b"] - 2))',
    "maxout": f"h = {GRID}; return np.concatenate([h.max(axis=0), h.min(1), [h.max()][0][None]])",
    "gate": 'a, b = np.split(p["w"] @ x, 2); return a / (1 + np.exp(-b))',
    "attention": f'h = {GRID}; return (softmax(h @ p["m"] @ h.T / 2) @ h).T.ravel()',
    "stacks": f'return np.sin({GRID}[:, None] @ p["stack"]).mean(axis=(0, 1))',
    "convolution": 'return sum(p["k"][n] * x[n : len(x) - 2 + n] for n in range(3))[::-1]',
    "pairs": 'return (np.outer(x, x) * np.tri(len(x))).std(0) + x[[0, 0, 2]].sum() + x @ p["g"]',
    "in place": 'y = np.zeros(12); y += p["b"]; y *= x[0]; return np.hstack([y, 1.5, x[-1]])',
    "no parameters": "return np.cos(x[:, None] * np.arange(1, 4)).reshape(-1)",
    "mask": "return np.where((np.arange(len(x)) % 2 == 0) & (x > 0.1), x, x * x)",
    "the same": "return x",
}


@pytest.fixture
def begun(start, table, write):
    """A started run, with the plugin's layer between two others or on the inputs."""

    def begun(body, engine, first="hidden 9 bent", train="batch 5", starting=START):
        file = write("own.py", PLUGIN.format(body=body, start=starting))
        text = f"""
            predict y1; inputs x0..x2, town
            network {{ {first}; layer own; output bent; init uniform(-1, 1) }}
            train {{ precision double; loss sse; {train} }}; stop when epoch >= 1
        """
        return start(text, table(rows=21), engine, plugins=[file])

    return begun


def loss_by_hand(run, flat):
    """With the plugin's own Python, one example at a time."""

    def dense(x, p):
        net = p["weights"] @ x + p["biases"]
        return np.where(net > 0, net * p["lift"], p["slope"] * np.tanh(2 * net))

    *layers, total = *run.task.network.unpack(flat).values(), 0
    for x, target in zip(run.examples.inputs, run.examples.targets, strict=True):
        for start, p in zip(run.task.starts, layers, strict=True):
            x = start.plugin.forward(x, p) if start.plugin else dense(x, p)
        total += np.sum((x - target) ** 2) / 2
    return total


def check_gradient(run, engine_name):
    """On both kinds of kernel, and along a direction for each parameter."""
    compiled, rows, random = run.compiled_task, np.arange(21), np.random.default_rng(0)
    flat = run.weights[0] + random.normal(size=run.task.network.weight_count) / 10
    is_native = engine_name == "native"
    engine = compiled._native.engine("gradient") if is_native else run.engine
    engine.weights = flat
    loss, gradient = engine.loss_and_gradient(rows)
    assert loss == pytest.approx(loss_by_hand(run, flat), rel=1e-11)
    for own in run.task.network.parameters.values():
        for each in own.values():
            step = np.zeros_like(flat)
            step[each.places] = random.normal(size=each.shape) * 1e-6
            rise = (loss_by_hand(run, flat + step) - loss_by_hand(run, flat - step)) / 2
            assert gradient @ step == pytest.approx(rise, rel=1e-5, abs=loss * 1e-13), each.name
    runner = compiled.measurer._runner(("loss",))
    forward = runner.bind(flat, job_examples=np.inf if is_native else 0)
    assert forward.is_compiled == is_native
    assert forward(run.examples.columns, rows)["loss"].sum() == pytest.approx(loss, rel=1e-11)


@pytest.mark.parametrize("first", ["hidden 9 bent", ""])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_layer_has_the_gradient_of_its_own_numpy(begun, name, first):
    check_gradient(begun(FORMULAS[name], "numpy", first), "numpy")


@pytest.mark.parametrize("name", FORMULAS)
def test_machine_code_has_it_too(begun, name):
    first = "" if len(name) % 2 else "hidden 9 bent"
    check_gradient(begun(FORMULAS[name], "native", first, "optimiser lbfgs"), "native")


def drawn_formula(seed):
    """Each step turns twelve numbers `h` into twelve others."""
    choose = random.Random(seed)
    shape = choose.choice(["3, 4", "4, 3", "2, 6", "2, 3, 2", "12, 1"])
    grid, axis = f"h.reshape({shape})", choose.choice([0, 1, -1, None])
    steps = [
        f"h = ({grid} - {grid}.{choose.choice(['mean', 'max', 'var'])}({axis}, keepdims=True))",
        f"h = {grid} / (1 + np.linalg.norm({grid}, axis={axis}, keepdims=True))",
        f"h = {grid}.T",
        f"h = np.concatenate([{grid}[1:], {grid}[:1] ** 2], axis=0)",
        f"h = {grid} * np.tanh({grid}[::-1].sum({axis}, keepdims=True))",
        'h = h.reshape(3, 4) @ p["m"].T',
        'h = p["m"] @ h.reshape(3, 4).T',
        'h = np.where(h > p["b"], h * p["s"], np.sin(h) - p["b"])',
        'h = np.maximum(h, h[::-1] * p["b"]) + h[::2].sum() / 6',
    ]
    chosen = (f"{step}; h = h.reshape(-1)" for step in choose.choices(steps, k=4))
    return "; ".join(['h = p["w"] @ x', *chosen, "return h"])


@pytest.mark.parametrize("seed", range(24))
def test_a_random_layer_has_the_gradient_of_its_own_numpy(begun, seed):
    engine = "numpy" if seed % 6 else "native"
    check_gradient(begun(drawn_formula(seed), engine, train="optimiser lbfgs"), engine)


@pytest.mark.parametrize(
    ("name", "train"),
    [
        ("attention", "batch 1; optimiser momentum(0.001)"),
        ("norm", "batch 1; optimiser adam; restarts 32"),
        ("radial", "batch 5; optimiser adam; decay 0.1"),
        ("transposed", "optimiser levenberg_marquardt"),
        ("maxout", "optimiser levenberg_marquardt"),
    ],
)
def test_the_engines_train_a_layer_alike(begun, name, train):
    runs = [begun(FORMULAS[name], engine, train=train) for engine in ("native", "numpy")]
    before = runs[0].weights
    for run in runs:
        while not run.done:
            run.advance(Halt())
    assert runs[0].compiled_task.engine == "native"
    np.testing.assert_allclose(runs[0].weights, runs[1].weights, atol=1e-9)
    changes = runs[0].task.network.unpack(runs[0].weights[0] - before[0])["own1"]
    assert all(change.any() for change in changes.values())


def test_a_matrix_times_one_hot_inputs_picks_its_columns(begun):
    run = begun(FORMULAS["dense"], "numpy", first="")
    first = next(each for each in run.engine.graph.order if isinstance(each, Dense))
    assert [each.one_hot for each in first.connections] == [True, False]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("return np.sort(x)", "`sort` is not one of the functions that compile"),
        ("return x.cumsum()", "`cumsum` is not one of the functions that compile"),
        ("return np.add.accumulate(x)", "`add.accumulate`"),
        ("return x if x.sum() > 0 else -x", "it branches on a value"),
        ("return np.array([x[0], x[1]])", "`np.stack`"),
        ("return x[x > 0]", "it picks elements by their values"),
        ("x[0] = 1; return x", "it assigns to part of an array"),
        ("return x + np.random.normal(size=9)", "it uses `np.random.normal`"),
        ('return p["m"] @ x', "cannot multiply the shapes (4, 4) and (9,)"),
        ('return x + p["b"]', "shape (9,)"),
        ("return x.reshape(2, 5)", "cannot reshape array of size 9"),
        ('return x * p["gain"]', "KeyError: 'gain'"),
        ("return x[9:]", "an array of shape (0,)"),
        ("return (x[:, None] * np.ones(10**7)).sum(1)", "an array of shape (9, 10000000)"),
        ("return np.hstack([np.sin(x + n)[0] for n in range(600)])", "work on whole arrays"),
    ],
)
def test_what_cannot_be_derived_is_an_error_at_its_line(begun, body, said):
    with pytest.raises(SpecError) as caught:
        begun(body, "numpy")
    first = caught.value.diagnostics[0]
    assert said in first.message
    assert f"own.py:{BODY_LINE}" in str(caught.value)


@pytest.mark.parametrize(
    ("body", "starting", "said"),
    [
        ("return np.outer(x, x)", START, "must return a vector, not an array of shape (9, 9)"),
        ("return x.sum()", START, "must return a vector, not an array of shape ()"),
        ("x + 1", START, "must return one vector"),
        ('return p["b"]', START, "does not depend on its inputs"),
        ("y = x * 1; z = y; y += 1; return z", START, "changes an array in place"),
        ("return x", "None", "must return a dict"),
        ("return x", '{"w": np.full(3, np.nan)}', "`w` is empty, or is not finite"),
        ("return x", '{"w": random.normal(size=(10**6, 10**6))}', "the limit is 50,000,000"),
        ("return x", '{"w": np.zeros((10**4, 10**4))}', "the limit is 50,000,000"),
    ],
)
def test_a_layer_that_breaks_the_protocol_is_refused(begun, body, starting, said):
    with pytest.raises(SpecError) as caught:
        begun(body, "numpy", starting=starting)
    assert said in caught.value.diagnostics[0].message
