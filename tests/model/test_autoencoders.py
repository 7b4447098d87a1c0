"""Columns that are both inputs and targets."""

import numpy as np
import pytest
from pytest import approx

import nnspec
from nnspec.diagnostics import SpecError
from tests.model import consumers

_T = np.linspace(-1, 1, 60)
# The four numbers lie on a line, so one hidden unit can hold them.
DATA = {"a": _T, "b": 3 - 2 * _T, "c": 10 * _T, "d": _T + 5, "side": np.where(_T > 0, "up", "down")}
NARROW = "network { hidden 1 tanh }; train { optimiser rprop }; stop when epoch >= 60"


def encoders(plan, name):
    """Those of the input, and that of the target."""
    [source] = [each for each in plan.inputs if each.columns == (name,)]
    [target] = [each for each in plan.targets if name in each.columns]
    return [call.name for call in source.encoders], target.encoder and target.encoder.name


def test_it_learns_and_is_saved_scored_explained_and_exported(compile_text, tmp_path):
    text = f"inputs a..side; predict a..side; split {{ test 20% }}; {NARROW}"
    result = compile_text(text, data=DATA).run(engine="numpy")
    assert result.diagnostics == ()
    assert list(result.baselines) == ["trivial"]
    result.model.save(tmp_path / "m")
    model = nnspec.load(tmp_path / "m")
    scores = model.evaluate(DATA)
    assert scores["r2"] > 0.95 and scores["accuracy"] > 0.9
    assert list(scores["baselines"]) == ["trivial"]

    row = {"a": 0.5, "b": 2, "c": 5, "d": 5.5, "side": "up"}
    [answer], [effects] = model.predict(row), model.explain(row)
    assert answer["predicted_c"] == approx(5, abs=1.5)
    parts = [effects[f"effect_c_{name}"] for name in row]
    assert effects["base_c"] + sum(parts) == approx(answer["predicted_c"])
    for consumer in (consumers.onnx, consumers.python, consumers.javascript, consumers.equations):
        [found] = consumer(model, [{name: str(cell) for name, cell in row.items()}], tmp_path)
        assert list(found[:4]) == approx(list(answer)[:4], rel=1e-6) and found[4] == "up"


@pytest.mark.parametrize(
    ("lines", "of_input", "of_target"),
    [
        ("", ["standard"], "standard"),
        ("encode { a: minmax }", ["minmax"], "minmax"),
        ("encode { numbers: minmax }", ["minmax"], "standard"),
        ("encode { a: robust, bins(3) }", ["robust", "bins"], "standard"),
        ("encode { a: hill(4) }", ["standard"], "hill"),
        ("encode { a: raw; a..d: minmax }", ["raw"], "minmax"),
    ],
)
def test_encoders_serve_the_sides_that_they_suit(compile_text, lines, of_input, of_target):
    program = compile_text(f"inputs a..d, side; predict a..d; {lines}; {NARROW}", data=DATA)
    assert encoders(program.plan, "a") == (of_input, of_target)
    again = compile_text(program.compiled.to_spec(), data=DATA).plan
    assert (again.inputs, again.targets) == (program.plan.inputs, program.plan.targets)


def test_the_columns_of_a_winner_take_an_encoder_as_inputs(compile_text):
    rows = "data table { a b c; 1 0 0; 0 1 0; 0 0 1 }"
    text = f"{rows}; inputs a..c; predict a..c as winner; encode {{ a..c: raw }}; {NARROW}"
    assert encoders(compile_text(text).plan, "b") == (["raw"], None)


def test_a_candidate_replaces_only_the_side_that_it_encodes(compile_text):
    text = f"inputs a; predict a; encode {{ a: minmax }}; split {{ validation 20% }}; {NARROW}\n"
    text += "candidate usual {}; candidate binned { encode { a: bins(3) } }"
    candidates = compile_text(text, data=DATA).compiled.candidates
    assert encoders(candidates["usual"][0], "a") == (["minmax"], "minmax")
    assert encoders(candidates["binned"][0], "a") == (["bins"], "minmax")


@pytest.mark.parametrize("line", ["", "inputs all", "inputs a, numbers", "inputs a..d; ignore c"])
def test_a_target_is_no_input_unless_it_is_asked_for(compile_text, line):
    data = {name: np.sin((1 + at) * 9 * _T) for at, name in enumerate("abcd")}
    plan = compile_text(f"predict c; {line}; {NARROW}", data=data).plan
    assert [each.columns[0] for each in plan.inputs] == ["a", "b", "d"]


def test_an_input_that_is_a_target_may_not_give_away_another(compile_text):
    with pytest.raises(SpecError, match="gives away the target `twice`"):
        compile_text(f"let twice = 2 * a; predict a, twice; inputs a; {NARROW}", data=DATA)
