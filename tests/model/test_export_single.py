import numpy as np
import onnx
import pytest

from nnspec.diagnostics import SpecError
from nnspec.model.export import export
from tests.model import consumers
from tests.model.cases import SPECS, new_rows, trained
from tests.model.test_export import assert_agree, expected, needs_gcc

each_consumer = pytest.mark.parametrize("consumer", ["onnx", pytest.param("c", marks=needs_gcc)])
LIKE_OTHERS = ("blend", "quantile", "weighted_vote", "winner")  # in the steps that they have
BRIEF = "network { hidden 3 tanh; init normal(1) }\nstop when epoch >= 1"


@pytest.mark.parametrize("name", [name for name in SPECS if name not in LIKE_OTHERS])
@each_consumer
def test_the_consumer_agrees_with_predict(consumer, name, tmp_path):
    found = getattr(consumers, consumer)(trained(name), new_rows(), tmp_path, "single")
    assert_agree(found, expected(trained(name)), 2e-4)


@pytest.mark.parametrize("name", ["vote", "built_ins", "window"])
def test_nothing_is_double_where_nothing_needs_it(name, tmp_path, recwarn):
    model = trained(name)
    recwarn.clear()  # of training, if this test is the first to need the model
    model.export(tmp_path / "net.c", precision="single")
    model.export(tmp_path / "net.onnx", precision="single")
    graph = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "net.onnx")).graph
    kinds = {x.type.tensor_type.elem_type for x in [*graph.input, *graph.value_info, *graph.output]}
    assert onnx.TensorProto.FLOAT in kinds and onnx.TensorProto.DOUBLE not in kinds
    assert "double" not in (tmp_path / "net.c").read_text()
    assert not recwarn


@each_consumer
@pytest.mark.parametrize("inputs", ["t, x", "change(t), x"])
def test_values_far_from_zero_keep_their_digits(consumer, inputs, run_text, tmp_path):
    t, x = 1.7e9 + np.arange(20.0) ** 1.5, np.linspace(0, 1, 20)
    data = {"t": t, "x": x, "y": 3e9 + np.sin(t)}
    model = run_text(f"predict y; inputs {inputs}\n{BRIEF}", data=data, engine="numpy").model
    rows = [{"t": repr(a), "x": repr(b)} for a, b in zip(t.tolist(), x.tolist(), strict=True)]
    found = getattr(consumers, consumer)(model, rows, tmp_path, "single")
    [note] = export(model, tmp_path / "again.c", "single")
    assert "too few digits for `t`, `y`," in note.message
    wanted = model.predict(data)["predicted_y"][-len(found) :]
    assert np.ptp(wanted) > 0.1
    np.testing.assert_allclose(np.array(found, float)[:, 0], wanted, rtol=0, atol=1e-4)


@each_consumer
def test_an_interval_round_a_value_far_from_zero_keeps_its_width(consumer, run_text, tmp_path):
    x = np.linspace(0, 1, 400)
    data = {"x": x, "y": 3e9 + 9 * x + x * np.random.default_rng(0).normal(size=400)}
    spec = "predict y; interval 80%; split { validation 50% }; network { output linear }"
    model = run_text(f"{spec}; train {{ optimiser levenberg_marquardt }}", data=data).model
    found = getattr(consumers, consumer)(model, [{"x": "0.1"}, {"x": "0.6"}], tmp_path, "single")
    wanted = model.predict({"x": [0.1, 0.6]}).tolist()
    np.testing.assert_allclose(np.array(found, float), wanted, rtol=0, atol=1e-4)


def test_a_network_that_single_precision_would_spoil_is_refused(run_text, tmp_path):
    spec = """
        predict y; encode { t: raw }; stop when epoch >= 0
        network { output linear { weights [[1]]; biases [-1700000000] } }
    """
    model = run_text(spec, data={"t": 1.7e9 + np.arange(9), "y": np.arange(9) / 2}).model
    with pytest.raises(SpecError, match="single precision would change"):
        model.export(tmp_path / "net.c", precision="single")
    assert not (tmp_path / "net.c").exists()


@each_consumer
def test_only_what_a_calculation_reads_stays_double(consumer, run_text, tmp_path, recwarn):
    a, b, c = np.random.default_rng(0).uniform(1, 2, (3, 20))
    data = {"a": a, "b": b, "c": c, "y": a / b + c}
    model = run_text(f"let r = a / b; predict y\n{BRIEF}", data=data, engine="numpy").model
    recwarn.clear()
    rows = [{name: repr(float(data[name][at])) for name in "abc"} for at in range(20)]
    found = np.array(getattr(consumers, consumer)(model, rows, tmp_path, "single"), float)
    assert not recwarn
    np.testing.assert_allclose(found[:, 0], model.predict(data)["predicted_y"], atol=1e-4)
    [note] = export(model, tmp_path / "again.c", "single")
    assert "too few digits for `a`, `b`, so" in note.message


def test_the_command_takes_the_precision_for_two_formats(cli, tmp_path):
    trained("lags").save(tmp_path / "m.safetensors")
    single = "export", "m.safetensors", "--precision", "single", "-o"
    assert "too few digits for `size`" in cli(*single, "net.c").stderr
    assert "tanhf(" in (tmp_path / "net.c").read_text()
    assert "always in double precision" in cli(*single, "net.py", status=2).stderr
    with pytest.raises(SpecError, match="must be `double` or `single`"):
        trained("lags").export(tmp_path / "half.c", precision="half")
