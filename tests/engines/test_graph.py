"""Each operation: its value against plain NumPy on both engines, and its gradient rule."""

import numpy as np
import pytest

from nnspec.engines.runner import Runner
from nnspec.graph import Graph, Parameter, builder
from nnspec.graph.gradients import gradients
from nnspec.graph.operations import Connection, Dense, Input

SIZE = 6
RANDOM = np.random.default_rng(0)
X, TABLE = RANDOM.normal(size=(SIZE, 70)), RANDOM.normal(size=(SIZE, SIZE))


def softmax_in_threes(x):
    powers = np.exp(x).reshape(2, 3, -1)
    return (powers / powers.sum(axis=1, keepdims=True)).reshape(x.shape)


# Each is built on a vector, and worked out on an array of units × examples.
DIFFERENTIABLE = {
    "map": (
        lambda x: builder.elementwise("", lambda a, b: np.tanh(a * b), x, range(SIZE)),
        lambda x: np.tanh(x * np.arange(SIZE)[:, None]),
    ),
    "broadcast": (
        lambda x: builder.elementwise("", np.multiply, x, builder.part(x, range(2, 3))),
        lambda x: x * x[2],
    ),
    "slices": (
        lambda x: builder.join("", [builder.part(x, range(3, 5)), x, builder.part(x, range(1))]),
        lambda x: np.vstack([x[3:5], x, x[:1]]),
    ),
    "sums": (lambda x: builder.reduce("", "sum", x, 3), lambda x: x[::2] + x[1::2]),
    "repeat": (lambda x: builder.repeat(x, 2 * SIZE), lambda x: np.repeat(x, 2, axis=0)),
    "dense": (
        lambda x: builder.dense("", TABLE, TABLE[0], x),
        lambda x: TABLE @ x + TABLE[0, :, None],
    ),
    "softmax": (lambda x: builder.softmax("", x)[0], lambda x: np.exp(x) / np.exp(x).sum(axis=0)),
    "softmaxes": (lambda x: builder.softmax("", x, 2)[0], softmax_in_threes),
    "logs": (lambda x: builder.softmax("", x, 2)[1], lambda x: np.log(softmax_in_threes(x))),
}
OTHERS = {
    "take": (lambda x: builder.take(x, [4, 0, 0]), lambda x: x[[4, 0, 0]]),
    "max": (lambda x: builder.reduce("", "max", x), lambda x: x.max(axis=0, keepdims=True)),
    "second": (lambda x: builder.reduce("", "second", x), lambda x: np.sort(x, axis=0)[-2:-1]),
    "row": (
        lambda x: builder.row("", TABLE, builder.reduce("", "argmax", x)),
        lambda x: TABLE[x.argmax(axis=0)].T,
    ),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", DIFFERENTIABLE | OTHERS)
def test_an_operation_gives_what_numpy_does(name, compiled):
    build, plain = (DIFFERENTIABLE | OTHERS)[name]
    forward = Runner({"y": build(Input("x", SIZE))}).bind(job_examples=np.inf if compiled else 0)
    assert forward.is_compiled == compiled
    tied = np.round(X)  # so that the first of equals must win
    for x in (X, tied):
        found = forward({"x": x})["y"]
        np.testing.assert_allclose(found, plain(x), atol=1e-13)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_a_gradient_rule_matches_finite_differences(name):
    build, plain = DIFFERENTIABLE[name]
    connection = Connection(np.eye(SIZE), np.arange(SIZE))
    biases = Parameter("biases", (SIZE,), 0)
    net = Dense("net", SIZE, (Input("x", SIZE),), connections=(connection,), biases=biases)
    output = build(net)
    random = np.random.default_rng(1)
    seed, direction = random.normal(size=(output.size, 70)), random.normal(size=X.shape)
    graph = Graph({"gradient": gradients(output, Input("seed", output.size))[net]})
    gradient = graph({"x": X, "seed": seed}, None, np.zeros(SIZE))["gradient"]
    rise = (seed * (plain(X + 1e-6 * direction) - plain(X - 1e-6 * direction))).sum(axis=0)
    np.testing.assert_allclose((gradient * direction).sum(axis=0), rise / 2e-6, atol=1e-7)


def test_an_input_may_be_declared_twice():
    twice = builder.elementwise("", np.multiply, Input("x", SIZE), Input("x", SIZE))
    forward = Runner({"y": twice}).bind(job_examples=np.inf)
    assert forward.is_compiled
    np.testing.assert_allclose(forward({"x": X}, None)["y"], X * X)
