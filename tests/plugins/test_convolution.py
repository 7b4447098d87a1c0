"""The layers for pictures, against PyTorch's recorded training and against finite differences."""

import json
import random
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from nnspec.arrays import Partition
from nnspec.engines import Halt
from nnspec.graph import operations as op
from nnspec.training.prepare import Workspace, prepare
from tests.plugins.picture_cases import BATCH, CASES, EPOCHS, ROWS, first_values, make_pictures

RECORDED = json.loads(Path(__file__).with_name("pictures.json").read_text())
EVERY_ROW = np.arange(ROWS)


@pytest.fixture
def compile_task(compile_text, tmp_path):
    def compile_task(shape, layers, train, engine="native", threads=1, **options):
        for name, array in zip(("x", "y"), make_pictures(shape), strict=True):
            header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
            (tmp_path / name).write_bytes(header + array.astype(np.uint8).tobytes())
        text = f"""
            data idx("{(tmp_path / "x").as_posix()}", labels = "{(tmp_path / "y").as_posix()}")
            predict label as class
            encode {{ numbers: minmax(0, 1, range = [0, 255]) }}
            split {{ validation none; test none }}
            network {{ {layers} }}
            train {{ precision double; {train} }}; stop when epoch >= {EPOCHS}
        """
        compiled = compile_text(text, **options).compiled
        workspace = Workspace.of(compiled, engine)
        return prepare(workspace, compiled.plan, EVERY_ROW, threads).compiled_task

    return compile_task


def train(compiled_task):
    network = compiled_task.task.network
    arrays = (pair for named in network.parameters.values() for pair in named.items())
    first = np.concatenate([first_values(name, x.shape) for name, x in arrays], axis=None)
    [job] = compiled_task.make_jobs(0, [0], Partition(EVERY_ROW, EVERY_ROW[:0], EVERY_ROW[:0]))
    loop = compiled_task.start(replace(job, weights=first[None]))
    while not loop.done:
        loop.advance(Halt())
    return loop.weights[0]


def mean_loss(compiled_task, weights, is_compiled=False):
    runner = compiled_task.measurer._runner(("loss",))
    forward = runner.bind(weights, job_examples=np.inf if is_compiled else 0)
    assert forward.is_compiled == is_compiled
    return forward(compiled_task.examples.columns, EVERY_ROW)["loss"].mean()


@pytest.mark.parametrize("engine", ["numpy", "native"])
@pytest.mark.parametrize("name", CASES)
def test_fifty_steps_end_where_pytorch_does(compile_task, name, engine):
    shape, layers, rule = CASES[name]
    task = compile_task(shape, layers, f"optimiser {rule}; batch {BATCH}; order fixed", engine)
    weights = train(task)
    assert weights == pytest.approx(RECORDED[name]["weights"], abs=1e-9)
    loss = mean_loss(task, weights, is_compiled=engine == "native")
    assert loss == pytest.approx(RECORDED[name]["loss"], abs=1e-9)


def draw_network(seed):
    """Returns a random shape and layers, with channels on both sides of a vector's width."""
    choose = random.Random(seed)
    shape = choose.randint(6, 11), choose.randint(6, 11), choose.choice([1, 2, 3, 5])

    def draw_conv(padding):
        size, stride = ([choose.randint(1, most) for _ in "yx"] for most in (3, 2))
        filters = choose.choice([1, 2, 4, 7, 13, 17])
        return f"layer conv({filters}, size = {size}, stride = {stride}, padding = {padding}) tanh"

    pool = f"layer {choose.choice(['max_pool', 'average_pool'])}([{choose.randint(1, 2)}, 2])"
    norm = ["layer batch_norm"] * (seed % 3 == 0)
    layers = [draw_conv(choose.choice(["valid", "same"])), *norm, pool, draw_conv("same")]
    return shape, "; ".join(layers)


@pytest.mark.parametrize("seed", range(16))
def test_a_random_network_has_the_gradient_that_finite_differences_give(compile_task, seed):
    engine_name = "native" if seed % 2 else "numpy"
    compiled = compile_task(*draw_network(seed), "batch full; optimiser adam", engine_name)
    [job] = compiled.make_jobs(0, [0], Partition(EVERY_ROW, EVERY_ROW[:0], EVERY_ROW[:0]))
    engine = compiled._native.engine("gradient") if seed % 2 else compiled.start(job).engine
    generator, network = np.random.default_rng(seed), compiled.task.network
    flat = job.weights[0] + generator.uniform(0, 0.1, network.weight_count)

    def loss_and_gradient(weights):
        engine.weights = weights
        return engine.loss_and_gradient(EVERY_ROW)

    _, gradient = loss_and_gradient(flat)
    for parameter in network.values:
        step = np.zeros_like(flat)
        step[parameter.places] = generator.normal(size=parameter.shape) * 1e-7
        rise = (loss_and_gradient(flat + step)[0] - loss_and_gradient(flat - step)[0]) / 2
        assert gradient @ step == pytest.approx(rise, rel=1e-5, abs=1e-14), parameter.name


def test_threads_change_no_weight(compile_task):
    layers = "layer conv(16) relu; layer batch_norm; layer conv(16) relu; layer max_pool(2)"
    alone, shared = (compile_task((14, 14, 1), layers, "batch 16", threads=n) for n in (1, 3))
    assert shared._native.compiled("present")[1].team.is_used
    assert np.array_equal(train(alone), train(shared))


OWN_LAYER = """
from dataclasses import dataclass
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from nnspec import hookimpl

@dataclass(frozen=True)
class Own:
    shaped = True

    def start(self, shape, random):
        return {{"kernels": random.normal(size=(shape[2] * 6, 4))}}

    def forward(self, x, p):
        windows = sliding_window_view({picture}, (2, 3), axis=(0, 1))
        y = np.tanh(windows.reshape(*windows.shape[:2], -1) @ p["kernels"])
        return sliding_window_view(y, (3, 3), axis=(0, 1))[::2, ::2].max(axis=(3, 4))

@hookimpl
def nnspec_layers():
    return [Own]
"""


@pytest.mark.parametrize("picture", ["x", "np.pad(x, [(1, 0), (2, 1), (0, 0)], 'reflect')"])
def test_a_users_own_windows_become_a_convolution_and_an_overlapping_pool(
    compile_task, write, picture
):
    plugins = [write("own.py", OWN_LAYER.format(picture=picture))]
    tasks = [
        compile_task((7, 8, 2), "layer conv(3, size = 1); layer own", "batch 5", x, plugins=plugins)
        for x in ("numpy", "native")
    ]
    steps = tasks[0].task.network.layers[1].steps
    assert [x.windows.size for x in steps if isinstance(x, op.Windowed)] == [(2, 3), (3, 3)]
    assert train(tasks[0]) == pytest.approx(train(tasks[1]), abs=1e-10)
