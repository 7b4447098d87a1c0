"""Training that starts from a saved model."""

import numpy as np
import pytest

import nnspec
from nnspec.diagnostics import SpecError
from tests.model.cases import csv_text, new_rows, rows_of, trained

LAYERS = "predict y\nnetwork { hidden 4 leaky_relu }\n"
STILL = "\nstop when epoch >= 0"


def table(seed, shift=0.0, rows=80, shops="abc"):
    random = np.random.default_rng(seed)
    x, shop = random.normal(shift, 1, rows), random.choice([*shops], rows)
    return {"x": x, "shop": shop, "y": 2 * x + (shop == "a") + 3 * shift}


def run(text, data, model=None, **options):
    return nnspec.compile(text, data=data, from_model=model).run(engine="numpy", **options)


@pytest.fixture(scope="module")
def committee():
    text = "train { optimiser adam(0.03); restarts 3; keep average }; stop when epoch >= 30"
    return run(LAYERS + text, table(0)).model


def answers(model, data=None):
    return model.predict(data or table(0)).tolist()


@pytest.mark.parametrize("text", [LAYERS, "predict y", LAYERS + "split { folds 2 }"])
def test_no_epochs_give_the_models_own_answers_on_any_rows(committee, text):
    result = run(text + STILL, table(1, shift=1), committee)
    assert answers(result.model) == answers(committee)
    assert "from-model" in [each.code for each in result.diagnostics]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_each_fold_starts_from_the_model_and_keeps_its_encoders(committee):
    data = table(1, shift=1)
    found = run(LAYERS + "split { folds 2 }" + STILL, data, committee).scores["folds"]
    assert found["mse"] == pytest.approx(committee.evaluate(data)["mse"], rel=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_saved_blend_goes_on_as_one_network_under_the_two_line_spec(
    write, compile_text, tmp_path
):
    trained("blend").save(path := tmp_path / "blend.safetensors")
    write("more.csv", csv_text(rows_of(60, 5)))
    text = """
        data "more.csv"; predict grade, yes, size, e
        inputs a, b, c, d, "int", colour, rank, "*/ =x"
    """
    still = compile_text(text + STILL, from_model=path).run(engine="numpy")
    assert answers(still.model, new_rows()) == answers(trained("blend"), new_rows())
    moved = compile_text(text + "stop when epoch >= 8", from_model=path).run(engine="numpy")
    assert moved.model.network.sizes == trained("blend").network.sizes
    assert moved.scores["train"]["loss"] < still.scores["train"]["loss"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_saved_blend_takes_a_new_head(write, compile_text):
    rows = [row | {"side": "pq"[at % 2]} for at, row in enumerate(rows_of(60, 5))]
    write("more.csv", csv_text(rows))
    blend, text = trained("blend"), 'data "more.csv"; predict side' + STILL
    later = compile_text(text, from_model=blend).run(engine="numpy").model
    hidden = slice(blend.network.parameters["output"]["weights"].start)
    assert (later.committee.members[:, hidden] == blend.committee.members[:, hidden]).all()
    assert later.encoding.targets[0].classes == ("p", "q")


def test_a_vote_stays_a_vote_and_keeps_a_class_that_the_new_rows_lack():
    x = np.linspace(0, 3, 60, endpoint=False)
    data = {"x": x, "y": np.array([*"abc"])[x.astype(int)]}
    text = "predict y; network { hidden 2 tanh }; train { restarts 3; keep vote }"
    model = run(text + "; stop when epoch >= 2", data).model
    later = run("predict y" + STILL, {name: own[20:] for name, own in data.items()}, model).model
    assert answers(later, data) == answers(model, data)


def test_training_moves_on_from_the_model_in_machine_code(committee):
    data, text = (
        table(1, shift=1),
        "predict y; train { optimiser adam(0.03) }; stop when epoch >= 40",
    )
    later = nnspec.compile(text, data=data, from_model=committee).run().model
    with pytest.warns(UserWarning, match="far outside"):
        before = committee.evaluate(data)["rmse"]
    assert later.evaluate(data)["rmse"] < before / 3
    assert later.encoding.forms == committee.encoding.forms


def test_a_frozen_layer_keeps_the_models_weights_and_a_mask_prunes_them(committee):
    text = "predict y; stop when epoch >= 2"
    layers = "network { hidden 4 leaky_relu { freeze weights }; output { mask [[1, 0, 1, 1]] } }"
    later = run(f"{text}; {layers}", table(1), committee).model
    new, old = (each.network.unpack(each.committee.members) for each in (later, committee))
    assert (new["hidden1"]["weights"] == old["hidden1"]["weights"]).all()
    assert (new["output"]["biases"] != old["output"]["biases"]).all()
    assert not new["output"]["weights"][..., 1].any()


def test_a_budget_sizes_the_training(committee):
    plans = (
        nnspec.compile(
            f"predict y; train {{ budget {x} }}", data=table(1), from_model=committee
        ).plan
        for x in (0.001, 10)
    )
    short, long = (each.stop.value for each in plans)
    assert short < long


@pytest.mark.parametrize(
    ("text", "change", "message"),
    [
        ("network { hidden 5 leaky_relu }", {}, "is 5 `leaky_relu` units, not 4"),
        ("network { hidden 4 tanh }", {}, "is 4 `tanh` units, but 4 `leaky_relu`"),
        ("network { hidden 4 leaky_relu(0.5) }", {}, "has other settings than in the model"),
        ("network { hidden 4 leaky_relu from x }", {}, "has sources of another size"),
        ("network { output linear }", {}, "no layer can keep the weights of the model"),
        ("network { hidden choose(4, 8) tanh }", {}, "a search compares networks"),
        ("ignore shop", {}, "the model reads `shop`, which the spec does not"),
        (
            "inputs all",
            {"z": np.cos(np.arange(80))},
            "the spec reads `z`, which the model does not",
        ),
        ("", {"x": ["p", "q"] * 40}, "`x` is a number to the model, but a category here"),
        ("", {"y": ["p", "q"] * 40}, "predicts `y` as a number"),
    ],
)
def test_a_mismatch_is_an_error_that_names_it(committee, text, change, message):
    with pytest.raises(SpecError, match=message):
        nnspec.compile(f"predict y; {text}", data=table(1) | change, from_model=committee)


def test_new_categories_and_lost_members_are_told(committee):
    text, data = LAYERS + "train { restarts 2 }", table(1, shops="abcd")
    told = [x.message for x in nnspec.compile(text, data=data, from_model=committee).diagnostics]
    assert "`shop` has 1 value that the model never saw: `d`" in told
    assert "the model has 3 members, and only 2 can go on" in told


def test_a_checkpoint_belongs_to_the_model_that_it_started_from(committee, tmp_path):
    text, path = LAYERS + "stop when epoch >= 2", tmp_path / "progress.safetensors"
    first, again = (run(text, table(1), committee, checkpoint=path) for _ in range(2))
    assert answers(again.model) == answers(first.model)
    for other in (first.model, None):
        with pytest.raises(SpecError, match="started from other weights"):
            run(text, table(1), other, checkpoint=path)


def test_the_command_never_writes_over_the_model_that_it_starts_from(
    committee, cli, write, tmp_path
):
    committee.save(path := tmp_path / "old.safetensors")
    write("rows.csv", csv_text([list(table(1)), *zip(*table(1).values(), strict=True)]))
    write("more.nn", 'data "rows.csv"; predict y' + STILL)
    saved, call = path.read_bytes(), ("run", "more.nn", "--from", path.name, "--save")
    assert "this command reads it" in cli(*call, path.name, status=2).stderr
    assert path.read_bytes() == saved
    assert "starts from the weights" in cli(*call, "new.safetensors", "--engine", "numpy").stderr
    assert answers(nnspec.load(tmp_path / "new.safetensors")) == answers(committee)


def test_a_rule_and_an_interval_are_the_models_unless_the_spec_states_others():
    data = table(0, rows=200) | {"z": [*"pqqq"] * 50}
    text = f"predict y, z; split {{ validation 40% }}; network {{ hidden 2 tanh }}{STILL}\n"
    model = run(text + "decide threshold(0.1); interval 80%", data).model
    assert answers(run(text, data, model).model, data) == answers(model, data)
    number, label = run("predict y, z; stop when epoch >= 1", data, model).model.encoding.targets
    assert (number.interval.share, label.decision.cut) == (0.8, 0.1)
    assert number.interval != model.encoding.targets[0].interval
    with pytest.warns(nnspec.SpecWarning, match="will lack the `interval`"):
        run(text.replace("40%", "none"), data, model)
    number, label = run(
        text + "decide threshold(0.3); interval 50%", data, model
    ).model.encoding.targets
    assert (number.interval.share, label.decision.cut) == (0.5, 0.3)
