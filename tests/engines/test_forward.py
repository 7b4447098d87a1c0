"""Compiled prediction and scoring against NumPy's, and against a forward pass without the graph."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas
import pytest
from pandas.testing import assert_frame_equal

from nnspec.engines import runner
from nnspec.engines.native import forward, jit
from nnspec.engines.native.windows import merge_positions
from nnspec.graph import Graph
from nnspec.graph import operations as op
from nnspec.graph.windows import Windows
from tests.by_hand import input_units, outputs_of

NETWORK = "network { hidden 7 mish as a; hidden 5 tanh from a, x1, town }"
SPECS = [
    "predict kind; network { hidden 33 relu; hidden 9 softmax }",
    f"predict kind, flag; predict y0, y1; {NETWORK}",
    "predict kind; train { restarts 3; keep average; loss cross_entropy }",
    "predict flag; network { output 1 sigmoid }; train { restarts 3; keep average }",
    "predict kind; predict y0; train { restarts 4; keep weighted_vote }",
    "predict kind; encode { kind: local(margin = 0.05) }; train { restarts 2; keep vote }",
    "predict y0; encode { y0: hill(9); numbers: decorrelate; colour: ordinal }",
    "predict y0; encode { y0: hill(9, decode = neighbours); town: onehot(-1, 1) }",
    "predict y1; encode { numbers: robust, bins(3); flag: binary }",
    "predict y0; inputs town; network { hidden 1 tanh }",
]


def always_compile(monkeypatch):
    monkeypatch.setattr(runner, "_COMPILING", -1e9)


def flat(tree):
    if isinstance(tree, dict):
        return [number for name, each in tree.items() if name != "classes" for number in flat(each)]
    return np.ravel(tree).tolist()


@pytest.fixture
def train(run_text, table):
    def train(text, precision="double", rows=150, **options):
        data = table(rows=rows, classes=7)
        data["x1"] = np.where(np.arange(rows) % 9, data["x1"], np.nan)
        text += "" if "network" in text else "; network { hidden 4 tanh }"
        text += "" if "train {" in text else "; train { }"
        text = text.replace("train {", f"train {{ precision {precision};")
        return run_text(text + "; stop when epoch >= 3", data=data, **options), data

    return train


@pytest.mark.filterwarnings("ignore:.*training")
@pytest.mark.parametrize(
    ("text", "precision"), [*((each, "double") for each in SPECS), (SPECS[1], "single")]
)
def test_machine_code_answers_and_scores_as_numpy_does(train, monkeypatch, text, precision):
    result, data = train(text, precision)
    data["town"][:2] = "elsewhere", "?"
    plain = result.model.predict(data), result.model.evaluate(data), result.scores
    always_compile(monkeypatch)
    again = train(text, precision)[0]
    model = pickle.loads(pickle.dumps(again.model))
    compiled = model.predict(data), model.evaluate(data), again.scores
    assert model.predictor.service.begin_job(1).is_compiled
    tolerance = 1e-10 if precision == "double" else 1e-4
    for name in plain[0].dtype.names:
        assert compiled[0][name].tolist() == pytest.approx(plain[0][name].tolist(), abs=tolerance)
    for ours, theirs in zip(compiled[1:], plain[1:], strict=True):
        assert flat(ours) == pytest.approx(flat(theirs), abs=tolerance, nan_ok=True)
    assert pickle.loads(pickle.dumps(model)).predict(data).tolist() == compiled[0].tolist()


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_every_vector_width_gives_the_textbooks_outputs(train, monkeypatch, bits):
    result, _ = train(f"predict kind; {NETWORK}", "single", rows=333)
    always_compile(monkeypatch)
    monkeypatch.setattr(jit.Processor, "vector_bits", bits)
    monkeypatch.setattr(forward, "TASK_WORK", 1)  # so that threads share the rows
    model, rows = result.model, result.table
    expected = outputs_of(model.network, model.committee.weights, input_units(model.encoding, rows))
    np.testing.assert_allclose(model.answers(rows)[0].strengths, expected, atol=1e-5)


@pytest.mark.parametrize("bits", [256, 512])
@pytest.mark.parametrize(
    ("windows", "filters", "is_transposed"),
    [
        (Windows((7, 12, 1), (3, 5)), 3, True),
        (Windows((6, 13, 2), (2, 3), (2, 2)), 2, False),
        (Windows((1, 13, 3), (1, 4)), 1, True),
    ],
)
def test_positions_that_share_a_vector_keep_their_own_sums(
    monkeypatch, bits, windows, filters, is_transposed
):
    monkeypatch.setattr(jit.Processor, "vector_bits", bits)
    size, random = windows.depth * filters, np.random.default_rng(0)
    weights, pictures = random.normal(size=size + 2), random.normal(size=(windows.picture_size, 3))
    kernels = op.Weights("w", size, parameter=op.Parameter("w", (size,), 2))
    places = np.arange(size).reshape(windows.depth, filters, order="F" if is_transposed else "C")
    if is_transposed:
        kernels = op.Take("turned", size, (kernels,), places=places.ravel())
    sources = op.Input("x", windows.picture_size), kernels
    step = op.Convolution("y", windows.positions * filters, sources, windows=windows)
    assert merge_positions(step, bits // 32)[0].positions < windows.positions
    kernel = forward.ForwardKernel(Graph({"y": step}), np.dtype(np.float32))
    found = kernel.bind(weights, None)({"x": pictures}, None)["y"]
    patches = pictures[windows.places.reshape(windows.positions, -1)]
    expected = np.einsum("pde,df->pfe", patches, weights[2:][places])
    np.testing.assert_allclose(found, expected.reshape(-1, 3), atol=1e-5)


def test_a_rows_answer_depends_on_neither_its_place_nor_its_arrays_layout(train, monkeypatch):
    model = train("predict y0; inputs x0..x2", "single")[0].model
    always_compile(monkeypatch)
    rows = np.float32(np.random.default_rng(0).uniform(-1, 1, (1001, 3)))
    whole = model.predict(rows)["predicted_y0"]
    assert len(set(whole)) > 990
    for same in (np.asfortranarray(rows), rows.astype(float), rows.astype(">f8")):
        assert (model.predict(same)["predicted_y0"] == whole).all()
    assert (model.predict(rows[::-3])["predicted_y0"] == whole[::-3]).all()
    assert (model.predict(dict(zip(model.columns, rows.T)))["predicted_y0"] == whole).all()  # noqa: B905
    with ThreadPoolExecutor(4) as threads:
        each = threads.map(lambda row: model.predict(row[None])["predicted_y0"][0], rows)
        assert list(each) == whole.tolist()


def test_a_few_rows_are_not_compiled_for_until_they_keep_coming(train):
    result, _ = train("predict kind; inputs x0, town")
    model, row = result.model, {"x0": [0.5], "town": ["t03"]}
    first = model.predict(row)
    assert not model.predictor.service.begin_job(1).is_compiled
    *_, last = (model.predict(row) for _ in range(runner.SERVING_CALLS))
    assert model.predictor.service.begin_job(1).is_compiled
    by_table = model.predict({"x0": np.array([0.5]), "town": ["t03"]})
    assert (last.dtype, last.tolist()) == (by_table.dtype, by_table.tolist())
    assert last.tolist()[0] == pytest.approx(first.tolist()[0])
    frame = pandas.DataFrame(row, index=["one"])
    assert_frame_equal(model.predict(frame), model.predict(frame.assign(other=1)))
    with pytest.warns(UserWarning, match="never saw"):
        model.predict(row | {"town": ["elsewhere"]})
    with pytest.warns(UserWarning, match="far outside"):
        model.predict(row | {"x0": [50]})
    with pytest.raises(ValueError, match="infinite"):
        model.predict(row | {"x0": [np.inf]})


@pytest.mark.parametrize("fault", [ImportError, OSError, MemoryError, RecursionError])
def test_numpy_serves_with_a_warning_where_compiling_fails(train, monkeypatch, fault):
    def forbidden():
        raise fault("no executable memory")

    result, data = train("predict y0", engine="numpy")
    expected = pickle.loads(pickle.dumps(result.model)).predict(data)
    always_compile(monkeypatch)
    monkeypatch.setattr(jit, "host", forbidden)
    with pytest.warns(RuntimeWarning, match="no executable memory"):
        assert result.model.predict(data).tolist() == expected.tolist()
