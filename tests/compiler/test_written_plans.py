"""A plan survives being written as a spec, and as JSON."""

import json
from dataclasses import replace

import pytest

from nnspec.compiler import plan_to_spec
from nnspec.diagnostics import SpecError
from nnspec.language.formatter import format_spec
from nnspec.plan import plan_json

SPECS = [
    "predict species",
    "predict price",
    "predict species; predict price; train { optimiser adam }",
    "predict change(price); inputs lags(change(price), 3), lag(colour, 2), width",
    "predict price; inputs lags(price, 2); stop when epoch >= 5",
    "predict species; encode { length, price: decorrelate; width, grade: decorrelate }",
    'predict species; encode { species: codebook("codes.csv"); colour: binary(-1, 1) }',
    "predict price; encode { price: hill(9, decode = neighbours) }",
    "predict price; encode { numbers: minmax(range = [0, 9]) }",
    "predict species; ignore grade; split { by grouped(grade); folds 3; validation 12.5% }",
    'predict species; split { test "held.csv" }; stop when cross_validated(3, 10)',
    "predict species; split { by stratified(repeats = independent) }; stop when cross_validated",
    "predict species; split { by random; seed 2 }; stop when cross_validated(3, 10)",
    'predict ripe; train { optimiser rprop(variant = "rprop+"); order emphasis }',
    "predict ripe; train { restarts 3; keep vote }",
    "predict ripe; train { optimiser plain; decay 1e-5; balance rows(price); augment noise(0.1) }",
    "predict species; stop when (train.species.accuracy > 0.9 or seconds > 1) and all_correct",
    "predict species; stop when train.mse < 0.1; expect epoch > 1; expect seconds < 9",
    """predict species; inputs length, width, colour
    network {
      hidden 2 elu(alpha = 2) as first from width, length { mask [[1, 0], [1, 1]]; freeze biases }
      hidden auto relu from input, first { dropout 7%; pace 2; pace biases 0.5; init he }
      hidden 2 tanh { pace [1, 0.5] }
      output sigmoid from all { biases none }
      init biases zeros
    }""",
    "predict price; train { clip 0.5; average 0.9; l1 0.01 }",
    """predict species; train { l1 0.1; clip none }
    network {
      layer embedding(2) as colours from categories { l1 0 }
      layer scale from numbers { l1 0.2; pace 3; dropout 5% }
      hidden 2 prelu from colours, scale1 { l1 0.3 }
      layer scale { freeze weights }
      hidden 2 tanh as hidden3
    }""",
    """data table { "a b" numbers hidden1 none "y.1"
      1 2 1 "?" "x,}"; 2 ? 3 "" true; 3 1 0 "#" true }
    predict "y.1"; encode { "y.1": onehot(order = [true, "x,}"]) }
    network { hidden 1 tanh from "hidden1", "numbers"; output softmax from all }
    stop when train.y.1.accuracy >= 1 or epoch >= 3""",
    "data table { x a b; 1 0 1; 2 1 0 }; predict a, b as winner; stop when epoch >= 0",
    "data table { w p; ab xy; ba yx }; predict p; encode { w: window(3) }; stop when epoch >= 1",
    'data table { "" "a ""b""" y; 1 2 0.5; 2 1 1.5 }; predict y; stop when epoch >= 1',
]


def essence(plan):
    """Written out, the default limit is a part of `stop`, and nothing is a default."""
    stop = plan.stop.text + (f" or epoch >= {plan.epoch_limit}" if plan.epoch_limit else "")
    return replace(plan, stop=stop, epoch_limit=None, defaults=())


def check_round_trips(result, compiled):
    text = result.to_spec()
    assert format_spec(text) == text
    for written in dict.fromkeys([text, plan_to_spec(result.plan)]):
        assert essence(compiled(written, result.folder).plan) == essence(result.plan)
    assert (
        plan_json.from_json(json.loads(json.dumps(plan_json.to_json(result.plan)))) == result.plan
    )


@pytest.mark.parametrize("spec", SPECS, ids=range(len(SPECS)))
def test_round_trips(compiled, spec):
    check_round_trips(compiled(spec), compiled)
    if "stop when" in spec and "network" not in spec:  # which only caps the recipe
        check_round_trips(compiled(f"{spec}; network {{ hidden 2 tanh }}"), compiled)


def test_a_written_recipe_gives_the_same_result(run_text, compiled, data_folder):
    spec = 'data "fruit.csv"\npredict species; train { restarts 2 }; stop when epoch >= 20'
    first, second = (run_text(x, data_dir=data_folder) for x in (spec, compiled(spec).to_spec()))
    assert first.to_json(weights=True)["layers"] == second.to_json(weights=True)["layers"]
    assert first.scores["test"] == second.scores["test"]


def test_the_result_of_the_recipe_has_a_spec_that_repeats_it(run_text, data_folder):
    options = {"data_dir": data_folder, "engine": "numpy"}
    first = run_text('data "fruit.csv"; predict species; stop when epoch >= 3', seed=4, **options)
    second = run_text(first.search.spec, **options)
    assert first.to_json(weights=True)["layers"] == second.to_json(weights=True)["layers"]


@pytest.mark.parametrize(
    ("part", "change", "place"),
    [
        ("train", {"keep": "all"}, "$.train.keep"),
        ("train", {"restarts": "2"}, "$.train.restarts"),
        ("split", {"surprise": 1}, "$.split"),
        ("stop", {"operator": "xor"}, "$.stop"),
    ],
)
def test_json_that_breaks_the_schema_is_refused(plan_of, part, change, place):
    data = plan_json.to_json(plan_of("predict species"))
    data[part] |= change
    with pytest.raises(SpecError) as caught:
        plan_json.from_json(data)
    assert f"`{place}" in str(caught.value)
