"""Data, specs and ways to run them, which need no pytest and so serve under Pyodide too."""

import math
import random

import numpy as np

from nnspec.arrays import Partition
from nnspec.engines import Halt
from nnspec.engines.native import target
from nnspec.engines.native.ir import Code
from nnspec.engines.native.memory import Lanes, Memory
from nnspec.engines.native.scope import EMITTERS
from nnspec.training.prepare import Workspace, prepare

SPECIAL = [0.0, 1.0, -1.0, 100.0, -100.0, 1e4, -1e4, math.inf, -math.inf, math.nan, 0.5, 2, -3]
SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 25, 33, 90]
FUNCTIONS = "sigmoid tanh lecun_tanh elliott relu leaky_relu elu selu gelu silu mish softplus"
OPTIMISERS = [
    "plain(rate = 0.01)",
    "momentum(rate = 0.005, momentum = 0.7)",
    "nesterov(rate = 0.005)",
    "adam(rate = 0.01)",
    "adamw(rate = 0.01)",
    "rmsprop(rate = 0.002)",
]
# What is predicted, the output layer's function, the loss, and a score that it has.
HEADS = [
    ("predict kind", "softmax", "loss cross_entropy(smoothing = 0.1)", "accuracy"),
    ("predict kind", "softmax", "loss sse", "mse"),
    ("predict kind", "sigmoid", "loss cross_entropy", "accuracy"),
    ("predict kind, flag", "softmax", "balance classes", "flag.accuracy"),
    ("predict flag", "1 sigmoid", "loss sse(tolerance = 0.1)", "accuracy"),
    ("predict kind", "tanh", "loss mse", "mae"),
    ("predict y0, y1", "linear", "loss huber", "r2"),
    ("predict y0", "linear", "loss mse", "rmse"),
    ("predict kind; predict y0, y1", None, "", "sse"),
]


def random_spec(seed, precision="double"):
    choose = random.Random(seed)
    numbers, rows = choose.choice(SIZES), choose.choice([40, 41, 75, 400])
    predict, function, loss, score = choose.choice(HEADS)
    if "balance" in loss:
        predict, score = "predict kind", "kind.accuracy"
    inputs = f"x0..x{numbers - 1}" + choose.choice(["", ", colour", ", colour, town"])
    layers = []
    for depth in range(choose.randrange(4)):
        size = choose.choice(SIZES)
        transfer = (
            "softmax" if size > 1 and choose.random() < 0.1 else choose.choice(FUNCTIONS.split())
        )
        source = choose.choice(["", "", "from all"]) if depth else ""
        block = choose.choice(
            ["", "", "", "dropout 30%", "pace 0.5", "biases none", "freeze weights"]
        )
        layers.append(f"hidden {size} {transfer} {source} " + (block and f"{{ {block} }}"))
    if function:
        shortcuts = ["from all", f"from hidden{len(layers)}, x0"] if layers else []
        layers.append(f"output {function} {choose.choice(['', *shortcuts])}")
    batch = (
        choose.choice([1, 1, 1, 2, 7, 32, 50, 280, "full"])
        if rows > 280
        else choose.choice([1, 1, 2, 7, 25, "full"])
    )
    extra = choose.choice(["", "", "decay 0.01", "schedule cosine", "pace fan_in(-0.5)"])
    also = choose.choice(["", "or train.loss == 0.123"])
    text = f"""
        {predict}
        inputs {inputs}
        split {{ validation 25% }}
        network {{ {"; ".join([*layers, "init uniform(-0.3, 0.3)"])} }}
        train {{
          {loss}
          optimiser {choose.choice(OPTIMISERS)}
          batch {batch}; precision {precision}; restore {choose.choice(["best", "last"])}
          {extra}
        }}
        stop when epoch >= 2 or validation.{score} == 0.123 {also}
    """
    return text, {
        "rows": rows,
        "numbers": numbers,
        "classes": choose.choice([3, 4, 9]),
        "seed": seed,
    }


def assert_alike(native, reference, tolerance):
    for ours, theirs in zip(native, reference, strict=True):
        assert ours.stopped == theirs.stopped
        np.testing.assert_allclose(ours.weights, theirs.weights, rtol=0, atol=tolerance)
        for curve in ("epoch", "train", "validation", "rate"):
            ours_curve, theirs_curve = getattr(ours.history, curve), getattr(theirs.history, curve)
            np.testing.assert_allclose(ours_curve, theirs_curve, rtol=tolerance)


def make_table(rows=40, numbers=3, classes=3, seed=0):
    """Numbers x0..., categories `colour` and `town`, the classes `kind` and `flag`, and y0, y1."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, numbers))
    mixed = x @ random.normal(size=(numbers, 2)) / np.sqrt(numbers)

    def labels(stem, count):
        return [f"{stem}{n:02}" for n in random.permutation(np.arange(rows) % count)]

    return {
        **{f"x{n}": x[:, n] for n in range(numbers)},
        "colour": labels("c", 3),
        "town": labels("t", min(11, rows // 3)),
        "kind": labels("k", classes),
        "flag": labels("f", 2),
        "y0": 10 + 3 * mixed[:, 0],
        "y1": np.sin(mixed[:, 1]),
    }


def start_loop(compiled, engine="native", threads=1, restarts=(0,), watch=False):
    """A started run of a spec, whose last rows are the validation rows if it has any."""
    rows = np.arange(len(compiled.dataset.table))
    cut = len(rows) * 3 // 4 if compiled.plan.split.validation else len(rows)
    workspace = Workspace(compiled.dataset, compiled.registry, compiled.folder, engine, watch)
    compiled_task = prepare(workspace, compiled.plan, rows[:cut], threads).compiled_task
    [job] = compiled_task.make_jobs(0, restarts, Partition(rows[:cut], rows[cut:], rows[:0]))
    run = compiled_task.start(job)
    run.compiled_task = compiled_task
    return run


def finish_loop(run):
    halt = Halt()
    while not run.done:
        run.advance(halt)
    return run


def natively(name, *arguments):
    dtype = arguments[0].dtype
    lanes = Lanes("float" if dtype == np.float32 else "double", 4)
    arrays = [
        np.resize(x, lanes.round_up_to_whole_vectors(len(x))) for x in (arguments[0], *arguments)
    ]
    memory = Memory(Code(), lanes, ["result", "a", "b"][: len(arrays)])
    with memory.function("map"):
        for index in memory.code.range(0, len(arrays[0]), lanes.units):
            values = [memory.units(array).vector(index) for array in memory.arrays[1:]]
            memory.units("result").put(index, EMITTERS[name](*values))
    table = np.array([array.ctypes.data for array in arrays], np.uintp)
    target.find_processor().write(memory.code).load().function("map")(table.ctypes.data)
    return arrays[0][: len(arguments[0])]
