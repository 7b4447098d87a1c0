"""A category of many values stays an index: nothing takes a byte for each row and value."""

import tracemalloc

import numpy as np
import pytest

import nnspec
from nnspec.encoding import Encoded
from nnspec.model import fit_baselines
from nnspec.model.explaining.importance import MOST_ROWS, permutation_importance

ROWS, VALUES = 12_000, 3_000
SPEC = "predict y, kind; network { hidden 4 tanh; init nguyen_widrow }; stop when epoch >= 1"


def peak_of(work):
    work()  # so that imports and compiling are not counted
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def data():
    random, shops = np.random.default_rng(0), np.arange(ROWS) % VALUES
    x = random.normal(size=ROWS)
    y = x + random.normal(size=VALUES)[shops]
    kind = np.where(y + random.normal(size=ROWS) > 0, "high", "low")
    return {"x": x, "shop": np.char.mod("s%d", shops), "y": y, "kind": kind}


@pytest.fixture(scope="module")
def result(data):
    return nnspec.compile(SPEC, data=data).run()


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_a_run_does_not_write_it_out(data, engine):
    assert peak_of(lambda: nnspec.compile(SPEC, data=data).run(engine=engine)) < ROWS * VALUES / 2


@pytest.mark.parametrize("method", ["predict", "evaluate"])
def test_a_model_does_not_write_it_out(data, result, method):
    assert peak_of(lambda: getattr(result.model, method)(data)) < ROWS * VALUES / 2


def test_the_baselines_learn_each_value_without_writing_it_out(result):
    encoding, rows = result.model.encoding, np.arange(ROWS)
    assert peak_of(lambda: fit_baselines(encoding, result.table, rows)) < ROWS * VALUES / 2
    assert result.baselines["linear"]["train"]["targets"]["y"]["r2"] == pytest.approx(1)


def test_the_baselines_are_the_same_each_time(result):
    again = fit_baselines(result.model.encoding, result.table, np.arange(ROWS))
    assert again.linear == pytest.approx(result.model.baselines.linear, abs=1e-6)


def test_permutation_importance_does_not_write_it_out(result):
    assert peak_of(lambda: permutation_importance(result.model, result.table)) < MOST_ROWS * VALUES


def test_permutation_importance_tells_codes_and_numbers_apart():
    random = np.random.default_rng(0)
    first, second, x = *random.integers(8, size=(2, 2000)), random.normal(size=2000)
    data = {"a": np.char.mod("a%d", first), "x": x, "b": np.char.mod("b%d", second)}
    spec = "predict y; network { output linear }; train { optimiser lbfgs }; stop when epoch >= 20"
    result = nnspec.compile(spec, data=data | {"y": x + 4 * (second % 2)}).run(engine="numpy")
    rises = permutation_importance(result.model, result.table)
    assert [rises[name].mean() for name in data] == pytest.approx([0, 2, 2 * 4], abs=0.5)


def test_the_ranges_of_codes_are_those_of_their_units():
    indexes = np.array([[0, 3], [0, -1], [0, 4]], np.int32)
    encoded = Encoded(np.array([[2.0], [-1], [5]]), indexes, (range(2), range(3, 6)))
    assert np.array(encoded.unit_extremes()).tolist() == [[1, 0, -1, 0, 0, 0], [1, 0, 5, 0, 1, 1]]
