"""`monotone`: no change of one input moves an answer the wrong way, however far out it is."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nnspec
from nnspec.diagnostics import SpecError
from nnspec.encoding import curve
from nnspec.formula.monotony import never_falls
from nnspec.registry import load_registry
from nnspec.sklearn import SpecRegressor
from nnspec.tracing.formulas import activation_formula
from tests.model import consumers

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RULE = "monotone { a: rising; b: falling }"
BRIEFLY = "stop when epoch >= 4"
FAR = np.sinh(np.arange(-20, 21.0))
REGISTRY = load_registry()


def make_rows(count=120):
    """Rows whose targets go against the rule over much of their range."""
    random = np.random.default_rng(0)
    a, b, c = random.normal(size=(3, count))
    y = np.sin(3 * a) + a / 2 + np.cos(2 * b) - b / 2 + a * c + random.normal(0, 0.1, count)
    kind, gaps = random.choice(list("pqrstuv"), count), random.random(count) < 0.1
    inputs = {"a": np.where(gaps, np.nan, a), "b": b, "c": c, "kind": kind}
    return inputs | {"y": y, "label": np.where(y > 0.3, "yes", "no"), "size": np.exp(y)}


ROWS = make_rows()


def compile_spec(text, target="y", rule=RULE, **options):
    spec = f"predict {target}; inputs a, b, c, kind; {rule}; {text}"
    return nnspec.compile(spec, data=ROWS, **options)


def train(text, engine="numpy", **options):
    return compile_spec(text, **options).run(engine=engine, jobs=1).model


def find_worst_move(model, count=1500):
    """The largest wrong move of any answer, relative to its size, on pairs of any magnitude."""
    random = np.random.default_rng(1)

    def draw():
        return random.normal(size=count) * 10.0 ** random.choice([-1, 0, 0, 0, 1, 3, 9], count)

    def answer(rows):
        found = model.predict(rows)
        targets = model.encoding.targets
        names = (f"{x.name}=yes" if x.classes else f"predicted_{x.name}" for x in targets)
        return np.array([found[name] for name in names])

    rows = {"a": draw(), "b": draw(), "c": draw(), "kind": random.choice(list("pqrz"), count)}
    rows["c"][::9] = np.nan
    before, worst = answer(rows), 0.0
    for name, direction in (("a", 1), ("b", -1)):
        moves = answer(rows | {name: rows[name] + direction * np.abs(draw())}) - before
        assert np.abs(moves).max() > 1e-3
        worst = max(worst, (-moves / (1 + np.abs(before))).max())
    return worst


DEEP = "network { hidden 6 relu { dropout 10% }; hidden 5 elu; output from all }"
CASES = {
    "deep": ("y", f"{DEEP}; encode {{ numbers: robust, bins(4) }}; train {{ l1 0.01 }}"),
    "waves beside it": (
        "size",
        "network { layer periodic from c; hidden 6 softplus from all }; encode { size: log };"
        "train { optimiser muon; average 0.5 }",
    ),
    "a calibrated committee": (
        "label",
        "network { hidden 4 tanh }; split { validation 30% };"
        "train { optimiser adam(rate = 0.1); restarts 2; keep average; calibrate platt }",
    ),
    "two targets": (
        "label, y",
        "network { hidden 4 elliott }; encode { label: binary; y: bounded(-9, 9) };"
        "train { optimiser rprop }",
    ),
}


@pytest.mark.parametrize(("target", "text"), CASES.values(), ids=CASES)
def test_no_answer_moves_the_wrong_way(target, text):
    assert find_worst_move(train(f"{text}; {BRIEFLY}", target=target)) < 1e-5
    assert find_worst_move(train(f"{text}; {BRIEFLY}", target=target, rule="")) > 1e-3


def test_the_recipe_keeps_it_through_its_blend_and_further_training(tmp_path):
    recipe = f"train {{ budget 1000; restarts 2 }}; search {{ trials 5 }}; {BRIEFLY}"
    program = compile_spec(recipe, target="label")
    assert "periodic" in program.compiled.to_spec()
    program.run(engine="numpy", jobs=1).model.save(path := tmp_path / "model")
    assert find_worst_move(nnspec.load(path)) < 1e-5
    further = compile_spec(BRIEFLY, target="label", rule="", from_model=path)
    assert "wrong-signs" not in [x.code for x in further.diagnostics]
    assert find_worst_move(further.run(engine="numpy", jobs=1).model) < 1e-5


def test_the_recipe_embeds_the_lags_that_are_free():
    spec = "predict y; inputs lags(b, 2), lag(change(c), 1), c; monotone { lags(b, 2): rising }"
    text = nnspec.compile(f"{spec}; train {{ budget 100 }}", data=ROWS).compiled.to_spec()
    assert re.search(r"layer periodic\(.*\) from lag\(change\(c\), 1\), c\s", text)


def test_a_lag_is_refused_beside_a_change_of_its_column():
    spec = f"predict y; inputs lag(b, 1), change(b); monotone {{ lag(b, 1): rising }}; {DEEP}"
    with pytest.raises(SpecError, match=r"`change\(b\)` is made from `b`"):
        nnspec.compile(spec, data=ROWS)


def test_it_holds_through_a_made_column(run_text):
    spec = "let cube = b * b * b; predict y; inputs cube, c; monotone { cube: falling }"
    model = run_text(f"{spec}; {DEEP}; {BRIEFLY}", data=ROWS, engine="numpy").model
    answers = model.predict({"b": FAR, "c": np.ones_like(FAR)})["predicted_y"]
    assert np.diff(answers).max() <= 0 < np.ptp(answers)


def test_a_group_that_selects_nothing_is_reported():
    spec = f"predict y; inputs b; monotone {{ categories: rising }}; {DEEP}"
    assert "no-effect" in [x.code for x in nnspec.compile(spec, data=ROWS).diagnostics]


@pytest.fixture(scope="module")
def bounded_blend():
    """The recipe's model under `monotone` and `bounded`, as an estimator fits it."""
    spec = f"{RULE}; encode {{ y: bounded(0, 100) }}; interval 80%; {BRIEFLY};"
    spec += "train { budget 1000; restarts 2 }; search { trials 4 }"
    frame = pd.DataFrame({name: ROWS[name] for name in ("a", "b", "c", "kind")})
    return SpecRegressor(spec, engine="numpy").fit(frame, np.clip(50 + 30 * ROWS["y"], 0, 100))


@pytest.mark.parametrize("consumer", ["python", "javascript", "equations", "onnx", "c"])
def test_exports_of_the_recipe_keep_the_order_and_the_bounds(bounded_blend, consumer, tmp_path):
    if consumer == "c" and not shutil.which("gcc"):
        pytest.skip("needs gcc")
    rows = [{"a": str(a), "b": str(-a), "c": "-2", "kind": "p"} for a in FAR[::4]]
    found = np.array(getattr(consumers, consumer)(bounded_blend.model_, rows, tmp_path), float)
    assert np.diff(found[:, 0]).min() >= 0 < np.ptp(found[:, 0])
    assert found.min() >= 0 and found.max() <= 100


def test_the_engines_and_an_export_agree(tmp_path):
    text = f"{DEEP}; train {{ optimiser adam(rate = 0.1); precision double }}; {BRIEFLY}"
    plain, native = train(text), train(text, "native")
    assert_allclose(native.committee.members, plain.committee.members, atol=1e-8)
    assert (native.committee.members == 0).any()
    rows = [{"a": str(a), "b": "0", "c": "-2", "kind": "p"} for a in np.sinh(np.arange(-9, 9.0))]
    answers = np.ravel(consumers.python(native, rows, tmp_path)).astype(float)
    assert np.diff(answers).min() >= 0 < np.ptp(answers)


def test_rectifiers_fit_a_curve_that_bends_both_ways_and_leave_other_inputs_free(run_text):
    x, z = np.random.default_rng(2).uniform(-1, 1, (2, 200))
    data = {"x": x, "z": z, "y": np.tanh(4 * x) + 4 * z**3 - 3 * z}
    spec = "predict y; monotone { x: rising }; network { hidden 24 relu; hidden 24 relu };"
    spec += (
        "train { optimiser adam(rate = 0.02); batch 50; schedule cosine }; stop when epoch >= 150"
    )
    assert run_text(spec, data=data, engine="numpy").scores["train"]["r2"] > 0.97


def test_a_free_model_that_trains_further_loses_its_wrong_weights():
    free = train(f"{DEEP}; {BRIEFLY}", rule="")
    program = compile_spec("stop when epoch >= 0", from_model=free)
    assert "wrong-signs" in [x.code for x in program.diagnostics]
    assert find_worst_move(program.run(engine="numpy", jobs=1).model) < 1e-5


def test_weights_set_by_hand_are_kept(run_text):
    spec = "predict y; monotone { x: falling }; stop when epoch >= 0; network {"
    spec += "hidden 2 relu { weights [[1], [2]]; biases none };"
    spec += "output { weights [[-3, -1]]; biases none } }"
    model = run_text(spec, data={"x": ROWS["b"], "y": ROWS["y"]}, engine="numpy").model
    assert_array_equal(model.predict({"x": [-1, 2]})["predicted_y"], [0, -10])


def test_the_written_plan_states_it():
    program = compile_spec(DEEP, rule="monotone { b: falling; numbers: rising }")
    assert "monotone { a, c: rising; b: falling }" in (text := program.compiled.to_spec())
    assert nnspec.compile(text, data=ROWS).plan.monotone == program.plan.monotone


def test_the_class_is_named():
    [note] = (x for x in compile_spec(DEEP, "label").diagnostics if x.code == "monotone-class")
    assert note.message.endswith("the probability that `label` is `yes`")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("network { hidden 2 silu }", 3, "`silu` may fall"),
        ("network { hidden 2 prelu }", 3, "`prelu` may fall"),
        ("network { hidden 2 softmax }", 3, "`softmax` may fall"),
        ("network { hidden 2 tanh; layer layer_norm }", 3, "reaches `layer_norm`"),
        ("network { output from a { weights [[-1]] } }", 3, "weight 1 of unit 1 .* wrong sign"),
        ("train { optimiser lbfgs }", 3, "`lbfgs` works out whole steps"),
        ("encode { a, b: decorrelate }", 2, "`a` does not read it as one number"),
        ("encode { a: log(shift = 9) }", 2, "`a` may not keep its order"),
        ("encode { a: target_mean }", 2, "`a`"),
        ("encode { y: hill }", 2, "the code of `y`"),
        ("predict kind", 2, "not just two"),
        ("let twice = 2 * a; inputs a, twice", 2, "`twice` is made from `a`"),
        ("inputs a, lag(a, 1)", 2, "is made from `a`"),
        ("let e = exp(a); inputs e", 2, "`a` is not an input"),
        ("let pair = cross(kind, a > 0); inputs a, pair", 2, "`pair` is made from `a`"),
        ("inputs b", 2, "`a` is not an input"),
    ],
)
def test_what_could_break_it_is_refused_with_its_line(text, line, cause):
    data = {"a": ROWS["c"], "b": ROWS["b"], "y": ROWS["y"], "kind": ROWS["kind"]}
    network = "" if "network" in text else "network { hidden 2 tanh }"
    with pytest.raises(SpecError, match=cause) as caught:
        nnspec.compile(f"predict y\nmonotone {{ a: rising }}\n{text}\n{network}", data=data)
    assert [x.span.line for x in caught.value.diagnostics] == [line]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("a: up", "rising"),
        ("a: choose(rising, falling)", "a search cannot vary"),
        ("a: rising, falling", "one direction"),
        ("a: rising; a: falling", "stated twice"),
        ("a rising", "each line of `monotone`"),
        ("kind: rising", "`kind` is a category"),
        ("d: rising", "other inputs read all that makes `d`"),
    ],
)
def test_a_wrong_line_is_refused(lines, cause):
    spec = f"let d = b - c; predict y; inputs a..kind, d; monotone {{ {lines} }}; {DEEP}"
    with pytest.raises(SpecError, match=cause):
        nnspec.compile(spec, data=ROWS)


@pytest.mark.parametrize(
    "name", [name for name in REGISTRY.names("activation") if name != "softmax"]
)
def test_the_proof_agrees_with_each_function_on_a_grid(name):
    function = activation_formula(REGISTRY.create("activation", nnspec.plan.Call(name)))
    values = function.evaluate("value", x=np.linspace(-40, 40, 8001))
    assert never_falls(function.bound("value")) == (np.diff(values).min() >= 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.where(x > 1e6, x - 1, x),
        lambda x: np.where(2 * x > 7, 0, x),
        lambda x: np.minimum(x, 1e9 - x),
        lambda x: x / (1 + x * x),
        lambda x: -1 / (x - 3),
        lambda x: np.tanh(x) * np.tanh(x - 5),
        lambda x: np.abs(x + 50),
        lambda x: x + 2 * np.sin(x),
    ],
)
def test_a_function_that_falls_anywhere_is_not_proved(function):
    assert not never_falls(curve(function).bound("value"))
