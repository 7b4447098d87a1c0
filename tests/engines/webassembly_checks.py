"""Checks of WebAssembly kernels against NumPy, which `test_webassembly.py` runs under Pyodide."""

import itertools
import traceback
import warnings
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import nnspec
from nnspec.engines import runner
from nnspec.engines.native import target
from nnspec.engines.native.forward import ForwardKernel
from nnspec.engines.native.ir import Code
from nnspec.engines.native.memory import Lanes, Memory
from nnspec.engines.native.wasm import binary
from nnspec.formula.node import BOOLEAN, PRIMITIVES
from nnspec.graph import Graph
from nnspec.graph.builder import pool
from nnspec.graph.operations import Input, Warp
from nnspec.graph.windows import Windows
from tests.engines.cases import (
    SPECIAL,
    assert_alike,
    finish_loop,
    make_table,
    natively,
    random_spec,
    start_loop,
)

DTYPES = {"i32": np.int32, "i64": np.int64, "float": np.float32, "double": np.float64}
PLUGINS = [Path(__file__).with_name("scoped_plugins.py")]
TOLERANCES = {"double": 1e-10, "single": 1e-4}
PICTURES = """
    shape [6, 6]; layer conv(3, size = 3, padding = same) relu; layer batch_norm; layer max_pool(2)
"""


def train(text, data, engine="native", restarts=(0,), **options):
    compiled = nnspec.compile(text, data=data, **options).compiled
    loop = finish_loop(start_loop(compiled, engine, restarts=restarts))
    assert loop.compiled_task.engine == engine, loop.compiled_task.notes
    return loop


def check_engines_agree(text, data, tolerance=1e-10, **options):
    ours, theirs = (train(text, data, engine, **options) for engine in ("native", "numpy"))
    assert_alike(ours.networks(), theirs.networks(), tolerance)


def check_random_spec(seed, precision):
    text, shape = random_spec(seed, precision)
    check_engines_agree(text, make_table(**shape), TOLERANCES[precision])


def check_training(network, settings, numbers=3, **options):
    text = f"""
        predict kind; inputs x0..x{numbers - 1}; network {{ {network} }}
        train {{ precision double; {settings} }}; stop when epoch >= 2
    """
    check_engines_agree(text, make_table(numbers=numbers), **options)


def check_restarts_that_share_vectors(precision):
    text = f"""
        predict kind; inputs x0..x2, town; network {{ hidden 3 tanh {{ dropout 20% }} }}
        train {{ batch 1; restarts 16; precision {precision} }}; stop when epoch >= 2
    """
    together = train(text, make_table(), restarts=(3, 4))
    assert together.compiled_task.group_size > 1
    alone = [train(text, make_table(), "numpy", (n,)).networks()[0] for n in (3, 4)]
    assert_alike(together.networks(), alone, TOLERANCES[precision])


def check_a_kernel_reads_the_clock():
    loop = train("predict kind; network { hidden 2 tanh }; stop when seconds > 0", make_table())
    assert "seconds" in loop.networks()[0].stopped.reason


def check_a_fading_momentum_reaches_zero():
    text = """
        predict y0; inputs x0; network { output linear }
        train { batch full; optimiser momentum(rate = 0.01) }; stop when epoch >= 3
    """
    loop = start_loop(nnspec.compile(text, data=make_table()).compiled)
    engine = loop.engine
    for name in loop.compiled_task.examples.arrays:
        engine.arrays[name][:] = 0  # so that the weight has no gradient
    engine.write_state(dict.fromkeys(engine.read_state(), 1e-40))
    finish_loop(loop)
    assert [state[0, 0] for state in engine.read_state().values()] == [0]


def check_predictions(precision):
    text = f"""
        predict kind; predict y1; network {{ hidden 7 mish }}
        train {{ restarts 2; keep average; precision {precision} }}; stop when epoch >= 1
    """
    data = make_table()
    model = nnspec.compile(text, data=data).run().model
    plain = model.predict(data)
    with patch.object(runner, "_COMPILING", -1e9):
        compiled = model.predict(data)
        assert model.predictor.service.begin_job(1).is_compiled
    for name in plain.dtype.names:
        compare = assert_allclose if plain[name].dtype.kind == "f" else assert_array_equal
        options = {"atol": TOLERANCES[precision]} if compare is assert_allclose else {}
        compare(compiled[name], plain[name], **options)


def check_warps_of_bytes_after_memory_grows(shape):
    from pyodide_js import _module as runtime

    random, size = np.random.default_rng(1), int(np.prod(shape))
    warp = Warp("x", size, (Input("picture", size), Input("maps", 6)), shape=shape)
    pooled = pool("pooled", "sum", warp, Windows(shape, (1, 1), (1, 1)))
    graphs = [Graph({"x": output}) for output in (warp, pooled)]
    kernels = [ForwardKernel(graph, np.dtype(np.float32)) for graph in graphs]
    before = runtime.memory.buffer.byteLength
    room = np.empty(before, np.uint8)
    assert runtime.memory.buffer.byteLength > before
    pictures = room[-size * 21 :].reshape(21, size)
    pictures[:] = random.integers(256, size=pictures.shape)
    maps = np.eye(2, 3).ravel() + random.normal(size=(21, 6)) / 2
    for layout in (pictures.T, pictures.T.copy(), pictures[::-1].T):
        inputs = {"picture": layout, "maps": maps.T}
        for graph, kernel in zip(graphs, kernels, strict=True):
            found = kernel.bind(np.empty(0), None)(inputs, None)["x"]
            assert_allclose(found, graph(inputs)["x"], atol=1e-3)


def check_every_function(dtype):
    values = np.array([*SPECIAL, 0.3, -0.7, 5.25], dtype)
    for name in sorted(PRIMITIVES.keys() - BOOLEAN - {"where"}):
        count, meaning = PRIMITIVES[name]
        arguments = [grid.ravel() for grid in np.meshgrid(*[values] * count)]
        with np.errstate(all="ignore"):
            expected = meaning(*arguments)
        limits = np.finfo(dtype)
        found = natively(name, *arguments)
        assert_allclose(found, expected, 256 * limits.eps, 4 * limits.tiny, err_msg=name)


def check_vectors_of_every_kind(width):
    """Converts, compares, chooses and shuffles between all kinds, whose lanes differ in size."""
    random = np.random.default_rng(width)
    arrays = {kind: random.integers(9, size=(2, 4)).astype(x) for kind, x in DTYPES.items()}
    memory = Memory(Code(), Lanes("double", width), [*arrays, "results"])
    results, expected = memory.make_plain_buffer("results", "double", stride=8), []

    def load(kind):
        buffer = memory.make_plain_buffer(kind, kind)
        return [buffer.load(first, width) for first in (0, 4)], arrays[kind][:, :width]

    def expect(value, numbers):
        results.row(len(expected)).put(0, value)
        expected.append(np.pad(np.ravel(numbers), (0, 8 - np.size(numbers))))

    with memory.function("run"):
        for kind, other in itertools.product(DTYPES, repeat=2):
            ((a, b), (x, y)), ((c, d), (v, w)) = load(kind), load(other)
            expect((a * b - a).at_least(0).to(other), np.maximum(x * y - x, 0))
            expect((a < b).choose(c, d), np.where(x < y, v, w))
            expect(((a >= b) & ~c.equals(d)).to(other), (x >= y) & (v != w))
            expect((a > b).lane(width - 1).choose(c, 0), v * (x > y)[-1])
            if width > 1:
                lanes = random.integers(2 * width, size=random.choice([2, 4, 8])).tolist()
                expect(a.shuffle(lanes, b), np.append(x, y)[lanes])
                expect((a <= b).shuffle([width - 1, 0]), (x <= y)[[-1, 0]])
    found = np.zeros((len(expected), 8))
    table = np.array([x.ctypes.data for x in (*arrays.values(), found)], np.uintp)
    target.find_processor().write(memory.code).load().function("run")(table.ctypes.data)
    assert_array_equal(found, expected)


def check_numpy_serves_where_a_module_is_refused():
    text = "predict kind; network { hidden 2 tanh }; stop when epoch >= 1"
    with patch.object(binary, "END", b"\xff"):
        loop = finish_loop(start_loop(nnspec.compile(text, data=make_table()).compiled))
    assert (loop.compiled_task.engine, loop.epoch) == ("numpy", 1)
    assert [note.code for note in loop.compiled_task.notes] == ["no-native-engine"]


CHECKS = [
    *(partial(check_vectors_of_every_kind, width) for width in (1, 2, 4)),
    *(partial(check_every_function, dtype) for dtype in (np.float32, np.float64)),
    *(partial(check_random_spec, seed, "double") for seed in (0, 4, 5, 6)),
    *(partial(check_random_spec, seed, "single") for seed in (100, 101)),
    partial(check_training, PICTURES, "batch 8; augment rotate(10)", numbers=36),
    partial(check_training, "hidden 5 tanh", "batch 7; optimiser factored", plugins=PLUGINS),
    partial(check_training, "hidden 5 tanh", "optimiser lbfgs"),
    # With threads, this batch would be shared among them.
    partial(check_training, "hidden 200 relu { dropout 10% }; hidden 150 tanh", "batch 40"),
    *(partial(check_restarts_that_share_vectors, precision) for precision in TOLERANCES),
    *(partial(check_predictions, precision) for precision in TOLERANCES),
    *(partial(check_warps_of_bytes_after_memory_grows, x) for x in [(5, 7, 1), (6, 3, 3)]),
    check_a_kernel_reads_the_clock,
    check_a_fading_momentum_reaches_zero,
    check_numpy_serves_where_a_module_is_refused,
]


def run_checks(checks=CHECKS):
    """Prints `passed` for each check that does, and a traceback for each other."""
    warnings.simplefilter("ignore", nnspec.SpecWarning)
    for check in checks:
        try:
            check()
        except Exception:
            print(check, traceback.format_exc())
        else:
            print("passed")
