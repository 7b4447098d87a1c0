"""The native engine against the NumPy one, on seeded random specs and at every vector width."""

import platform

import numpy as np
import pytest
from sklearn import metrics

from nnspec.engines.native import jit
from nnspec.engines.native.kernel_loop import KernelLoop
from tests.by_hand import outputs_of
from tests.engines.cases import assert_alike, random_spec


def check(finish, table, seed, precision, tolerance):
    text, shape = random_spec(seed, precision)
    native, reference = (finish(text, table(**shape), engine) for engine in ("native", "numpy"))
    assert isinstance(native, KernelLoop), native.compiled_task.notes
    assert_alike(native.networks(), reference.networks(), tolerance)


@pytest.mark.parametrize("seed", range(30))
def test_random_specs_in_double_precision(finish, table, seed):
    check(finish, table, seed, "double", 1e-8)


@pytest.mark.parametrize("seed", range(100, 112))
def test_random_specs_in_single_precision(finish, table, seed):
    check(finish, table, seed, "single", 1e-3)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="runs x86 code")
@pytest.mark.parametrize("seed", range(200, 204))
@pytest.mark.parametrize("features", ["+sse2", "+avx2,+fma", "+avx512f as +avx2"])
def test_other_vector_widths_run(finish, table, monkeypatch, seed, features):
    """LLVM splits vectors that are too wide, so the 512-bit layout runs on AVX2 too."""
    layout, _, real = features.partition(" as ")
    if (real or layout).split(",")[0] not in jit.host().features.split(","):
        pytest.skip(f"needs {real or layout}")
    processor = jit.Processor(jit.host().triple, "x86-64", real or layout)
    bits = jit.Processor("", "", layout).vector_bits
    monkeypatch.setattr(jit, "host", lambda: processor)
    monkeypatch.setattr(jit.Processor, "vector_bits", bits)
    check(finish, table, seed, *[("double", 1e-8), ("single", 1e-3)][seed % 2])


@pytest.mark.parametrize(
    ("processor", "instruction"),
    [
        (jit.Processor("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"), "%zmm"),
        (jit.Processor("aarch64-unknown-linux-gnu", "generic", "+neon"), "fmla\tv"),
        (jit.Processor("arm64-apple-darwin", "apple-m1", "+neon"), "fmla.4s"),
    ],
)
def test_other_processors_compile(start, table, monkeypatch, processor, instruction):
    text = "predict kind; network { hidden 300 gelu; hidden 200 tanh }; train { batch 64 }"
    native = start(text, table(rows=80)).compiled_task._native
    monkeypatch.setattr(native, "processor", processor)
    source, _ = native.emit(native.entry(start(text, table(rows=80)).stopping))
    listing = source.module.listing("assembly")
    assert instruction in listing
    assert not any(name in listing for name in ("expf", "floorf", "memset", "memcpy"))


def outside_scores(run, data):
    """scikit-learn's scores for the outputs of a run's weights."""
    outputs = outputs_of(
        run.task.network, run.networks()[0].weights, run.compiled_task.examples.inputs
    )
    weighted = {"sample_weight": data["w"] if run.task.weight_column else None}
    pairs, right = [], []
    for name, units in (("kind", slice(0, 3)), ("flag", slice(3, 5))):
        classes = np.unique(data[name], return_inverse=True)[1]
        pairs.append((np.eye(classes.max() + 1)[classes], outputs[:, units]))
        right.append(metrics.accuracy_score(classes, outputs[:, units].argmax(axis=1), **weighted))
    for name, output in zip(("y0", "y1"), outputs[:, 5:].T, strict=True):
        pairs.append((data[name], output * data[name].std() + data[name].mean()))
    mse = np.array([metrics.mean_squared_error(*pair, **weighted) for pair in pairs])
    pooled = {"multioutput": "variance_weighted", **weighted}
    return {
        "accuracy": np.mean(right),
        "flag.accuracy": right[1],
        "mse": mse.mean(),
        "sse": np.mean(mse * [actual.size / 2 for actual, _ in pairs]),
        "y0.rmse": np.sqrt(mse[2]),
        "mae": np.mean([metrics.mean_absolute_error(*pair, **weighted) for pair in pairs]),
        "r2": np.mean([metrics.r2_score(*pair, **pooled) for pair in pairs]),
    }


@pytest.mark.parametrize(
    "train", ["batch 7", "batch 7; balance rows(w)", "batch 1; restarts 16; balance rows(w)"]
)
@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_scores_stop_both_engines_at_scikit_learns_values(finish, table, engine, train):
    data = table() | {"w": np.arange(40) % 5}
    text = f"""
        predict kind, flag; predict y0, y1; inputs x0..x2
        network {{ hidden 2 tanh }}; train {{ {train}; precision double }}
        stop when epoch >= """
    brackets = " and ".join(
        f"train.{name} > {value - 1e-8:.12f} and train.{name} < {value + 1e-8:.12f}"
        for name, value in outside_scores(finish(text + "2", data, "numpy"), data).items()
    )
    assert finish(f"{text}3 or {brackets}", data, engine).epoch == 2


@pytest.mark.parametrize(
    "train",
    ["", "optimiser momentum(rate = 0.1); order fixed", "restore last; schedule cosine"],
)
def test_networks_that_share_vectors_train_as_they_would_alone(finish, table, train):
    text = f"""
        predict kind; predict y0; inputs x0..x2, town
        split {{ validation 25% }}
        network {{ hidden 3 tanh {{ dropout 20% }} }}
        train {{ batch 1; restarts 16; precision double; {train} }}
        stop when patience(2) or validation.accuracy > 60% or epoch >= 12
    """
    together = finish(text, table(), restarts=(3, 4))
    assert together.compiled_task.group_size > 1
    alone = [finish(text, table(), "numpy", restarts=(n,)).networks()[0] for n in (3, 4)]
    assert_alike(together.networks(), alone, 1e-8)


@pytest.mark.parametrize("batch", [100, 300, "full"])
def test_threads_change_no_bit(finish, table, batch):
    text = f"""
        predict kind; network {{ hidden 150 relu {{ dropout 10% }}; hidden 120 tanh }}
        train {{ batch {batch}; schedule cosine; pace fan_in(-0.1) }}; stop when epoch >= 2
    """
    one, three = (finish(text, table(rows=550), threads=count) for count in (1, 3))
    assert three.engine.epochs.team.is_used
    np.testing.assert_array_equal(one.networks()[0].weights, three.networks()[0].weights)
    assert_alike(one.networks(), finish(text, table(rows=550), "numpy").networks(), 2e-3)


@pytest.mark.parametrize(
    "train",
    [
        "order alternating; batch 4",
        "order emphasis(0.5); batch 1",
        "augment noise(0.1); batch 5",
        "optimiser adaptive; decay 0.01",
        'optimiser rprop(variant = "irprop+")',
        "optimiser lbfgs",
        "optimiser quickprop",
    ],
)
def test_methods_that_act_on_whole_epochs(finish, table, train):
    text = f"""
        predict kind; network {{ hidden 5 tanh }}
        train {{ precision double; {train} }}; stop when epoch >= 6
    """
    assert_alike(
        *(finish(text, table(), engine).networks() for engine in ("native", "numpy")), 1e-8
    )


@pytest.mark.parametrize("train", ["batch 1", "batch 1; restarts 16", "batch 35"])
def test_a_cascade_of_many_layers(finish, table, train):
    layers = "; ".join(f"hidden {size} tanh from all" for size in (1, 3, 1, 5, 2, 1))
    text = f"""
        predict kind; inputs x0..x2; network {{ {layers}; output softmax from all }}
        train {{ precision double; {train} }}; stop when epoch >= 3
    """
    native, reference = (finish(text, table(), engine) for engine in ("native", "numpy"))
    assert_alike(native.networks(), reference.networks(), 1e-8)
