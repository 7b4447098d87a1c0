"""What a spec leaves unsaid stays that of the model that it starts from."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec.diagnostics import SpecError
from nnspec.encoding.decoders import Floored, Linear
from tests.model.cases import csv_text, rows_of

SMALL = "; network { hidden 3 tanh }; stop when epoch >= 2"
STORED = sorted(Path(__file__).parents[1].glob("model/version[123]/*.safetensors"))


def table(seed=0, rows=120, rate=0.25):
    random = np.random.default_rng(seed)
    x = random.uniform(1, 2, rows)
    columns = {
        "x": x,
        "w": random.uniform(1, 2, rows),
        "zone": random.choice([10, 20, 30], rows),
        "amount": 50 * x + random.normal(size=rows),
        "visits": random.poisson(2 * x),
        "state": np.where(random.random(rows) < rate, "ill", "well"),
    }
    return pd.DataFrame(columns)


def run(text, data, model=None, **options):
    return nnspec.compile(text, data=data, from_model=model, **options).run(engine="numpy", jobs=1)


def meaning(plan):
    targets = [(x.kind, x.loss, x.decision, x.interval) for x in plan.targets]
    inputs = {name: each.kind for each in plan.inputs for name in each.columns}
    data, masks = plan.data, [(layer.mask, layer.has_biases) for layer in plan.layers]
    rows = set(data.derived), data.where, data.time, plan.forecast, plan.split.group
    return targets, inputs, plan.train.balance, rows, masks


@pytest.mark.parametrize(
    ("target", "lines"),
    [
        ("amount", "inputs x; train { loss quantile(0.8) }"),
        ("visits", "inputs x, zone; train { loss poisson }"),
        ("amount, state", "inputs x; train { loss mae, cross_entropy(smoothing = 0.1) }"),
        ("state", "inputs x; train { balance classes }"),
        ("state", "inputs x; decide cost(miss = 7, false_alarm = 2)"),
        ("amount", "inputs x; train { balance rows(w) }; interval 80%"),
        ("zone", "predict zone as class; inputs x"),
        (
            "amount",
            "inputs zone, x; encode { zone: onehot }; split { by grouped(visits); test 9% }",
        ),
        ("amount", 'let r = x / w; let s = r * r; inputs s; where r > 0.7 and state != "ill"'),
        ("amount", "let z = zone; inputs lags(amount, 2), z; encode { z: onehot }; forecast 2"),
        ("amount", "time step per shop; inputs change(x), lag(amount, 1)"),
        ("change(amount)", "time local(hour); inputs lags(change(amount), 2)"),
    ],
)
def test_the_models_settings_last_along_a_chain(target, lines, tmp_path):
    def rows(seed):
        hours = pd.date_range("2022-05-02", periods=120, freq="h")
        return table(seed).assign(step=np.arange(120) // 2, shop=[*"pq"] * 60, hour=hours)

    two_lines = f"predict {target}"
    result = run(("" if "predict" in lines else f"{two_lines}; ") + lines + SMALL, rows(0))
    expected = meaning(result.plan)
    for seed, more in enumerate(["; stop when epoch >= 1", SMALL], 1):
        result.model.save(path := tmp_path / "model.safetensors")
        result = run(two_lines + more, rows(seed), path)
        assert meaning(result.plan) == expected
        assert "dropped-line" not in [each.code for each in result.diagnostics]


def test_a_quantile_stays_a_quantile():
    text = "predict amount; inputs w; network { output linear }; stop when epoch >= 60"
    old = run(text + "; train { loss quantile(0.85); optimiser adam(0.03) }", table(0, 400))
    new = table(1, 400)
    answers = run("predict amount; stop when epoch >= 30", new, old.model).model.predict(new)[
        "predicted_amount"
    ]
    assert (new.amount < answers).mean() == pytest.approx(0.85, abs=0.04)


def test_a_blend_lends_its_loss():
    text = """predict amount; inputs x, w; split { validation 30% }; stop when epoch >= 20
        train { loss mae; optimiser adam(0.1) }; search { keep blend }
        candidate a { network { output linear from x } }
        candidate b { network { output linear from w } }"""
    old = run(text, table().eval("amount = x + w + amount / 500"))
    assert old.blended
    program = nnspec.compile("predict amount", data=table(1), from_model=old.model)
    assert program.plan.targets[0].loss.name == "mae"


def test_a_mask_and_absent_biases_stay():
    layers = "network { hidden 2 tanh { mask [[1, 0], [0, 1]]; biases none } }"
    old = run(f"predict amount; inputs x, w; {layers}; stop when epoch >= 1", table())
    model = run("predict amount; stop when epoch >= 2", table(1), old.model).model
    hidden = model.network.unpack(model.committee.members[0])["hidden1"]
    assert ((hidden["weights"] != 0) == np.eye(2)).all() and not hidden["biases"].any()


@pytest.mark.parametrize("rate", [0.5, 0.8])
@pytest.mark.parametrize("rule", ["", "decide threshold(0.2)"])
def test_the_positive_class_stays_when_it_is_no_longer_rare(rate, rule):
    old = run("predict state; inputs x" + SMALL, table(rate=0.1))
    new = table(1).assign(state=np.where(np.arange(120) < 120 * rate, "ill", "well"))
    result = run(f"predict state{SMALL}\n{rule}", new, old.model)
    assert result.scores["train"]["targets"]["state"]["positive"] == "ill"


def test_a_stated_setting_replaces_the_models():
    text = "predict state; inputs x; where w > 1.5; train { balance classes }"
    old = run(text + SMALL, table()).model
    with pytest.raises(SpecError, match=r"which the model has\n.*`where not missing\(state\)`"):
        run("predict state", table().assign(w=1), old)
    text = "predict state; where not missing(state); train { balance none; loss mse }"
    result = run(text + SMALL, table(1), old)
    assert (len(result.table), result.plan.train.balance) == (120, None)
    assert result.plan.targets[0].loss.name == "mse"
    least_squares = "predict state; train { optimiser levenberg_marquardt }; stop when epoch >= 1"
    assert run(least_squares, table(1), old).plan.targets[0].loss.name == "mse"


def test_the_recipe_does_not_calibrate_a_balance_away():
    old = run("predict state; inputs x; train { balance classes }" + SMALL, table(rate=0.1))
    program = nnspec.compile("predict state", data=table(1, rate=0.1), from_model=old.model)
    assert program.plan.train.balance and not program.plan.train.calibrate


def test_a_setting_whose_column_is_gone_is_dropped_with_a_warning():
    text = "predict amount; inputs x; where zone > 10; train { balance rows(w) }"
    old = run(text + SMALL, table())
    result = run("predict amount" + SMALL, table(1)[["x", "amount"]], old.model)
    told = [each.message for each in result.diagnostics if each.code == "dropped-line"]
    assert told == [
        f"the new model will lack the `{x}` that the model has" for x in ("balance", "where")
    ]
    with pytest.raises(SpecError, match="reads `x`, which the data lacks"):
        run("predict amount", table(1)[["w", "amount"]], old.model)


def test_the_readers_options_stay(tmp_path):
    for name, seed in (("old.csv", 0), ("new.csv", 1)):
        rows = table(seed)[["x", "amount"]]
        rows.assign(x=rows.x.where(rows.x < 1.9, 0)).to_csv(tmp_path / name, index=False)
    text = 'data csv("old.csv", missing = ["0.0"]); predict amount' + SMALL
    old = run(text, None, data_dir=tmp_path).model
    for data, has_gaps in (('"new.csv"', True), ('csv("new.csv", missing = [])', False)):
        result = run(f"data {data}; predict amount{SMALL}", None, old, data_dir=tmp_path)
        assert result.table["x"].missing.any() == has_gaps


def test_a_loss_from_a_file_must_be_named(write):
    source = """
        from dataclasses import dataclass
        from nnspec import hookimpl

        @dataclass(frozen=True)
        class Quartic:
            reduction = "mean"

            def error(self, output, target, units):
                return (output - target) ** 4

        @hookimpl
        def nnspec_losses():
            return [Quartic]
    """
    plugins = [write("quartic.py", source)]
    text = "predict amount; inputs x; train { loss quartic }" + SMALL
    old = run(text, table(), plugins=plugins).model
    with pytest.raises(SpecError, match="trained with `loss quartic`, which is not here"):
        run("predict amount", table(1), old)
    program = nnspec.compile("predict amount", data=table(1), from_model=old, plugins=plugins)
    assert program.plan.targets[0].loss.name == "quartic"


FIT = "train { optimiser levenberg_marquardt }; stop when epoch >= 20"


@pytest.mark.parametrize(("drop", "kind"), [(45, Floored), (80, Linear)])
def test_a_floor_follows_the_new_rows(drop, kind):
    text = "predict amount; inputs x; network { output linear }; encode { amount: positive }; "
    old, new = run(text + FIT, table()).model, table(1).eval(f"amount = amount - {drop}")
    result = run("predict amount; " + FIT, new, old)
    assert type(result.model.encoding.targets[0].decoder) is kind
    assert result.scores["train"]["rmse"] < 1.2


@pytest.mark.parametrize("line", ["amount: log", "amount: hill", "x: log"])
def test_numbers_that_the_models_encoder_cannot_take_are_refused(line):
    old = run(f"predict amount; inputs x; encode {{ {line} }}{SMALL}", table()).model
    new = table(1).eval("amount = amount - 70").eval("x = x - 1.5")
    with pytest.raises(SpecError, match="the encoder of the model takes only numbers"):
        run("predict amount", new, old)


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_model_of_any_format_has_a_plan_to_lend(path):
    source = nnspec.load(path).source
    record = source.plan["blend"][0]["plan"] if "blend" in source.plan else source.plan
    losses = [target.loss.name for target in source.recorded_plan().targets]
    assert losses == [target["loss"]["name"] for target in record["targets"]]
    assert not source.seen.is_complete


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        ("version1/vote", "grade, rank, size"),
        ("version1/window", "sounds"),
        ("version2/built_ins", "count"),
        ("version2/blend", "grade, yes, size, e"),
        ("version3/made", "cost, yes"),
        ("version3/timed", "size"),
        ("version3/lags", "change(size)"),
    ],
)
def test_a_stored_model_goes_on_from_two_lines(name, targets, write, compile_text):
    path = Path(__file__).parents[1] / "model" / f"{name}.safetensors"
    write("rows.csv", csv_text(rows_of(80, 7)))
    text = f'data "rows.csv"; predict {targets}; stop when epoch >= 1'
    result = compile_text(text, from_model=path).run(engine="numpy")
    losses = [target.loss for target in nnspec.load(path).source.recorded_plan().targets]
    assert [target.loss for target in result.plan.targets] == losses
    assert "suspect_validation" in result.scores and "test" not in result.scores
