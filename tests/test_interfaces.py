"""The command, `nnspec.compile` and the estimators agree on any spec and table."""

import json
import random
import warnings

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec.model.storage.file import unpack_model
from nnspec.sklearn import SpecClassifier, SpecRegressor

# Columns that draw a note, a warning or a refusal, by the chance that a table has them.
ODD_COLUMNS = {
    "flat": (0.3, lambda rows, y: np.ones(len(rows))),
    "remark": (0.08, lambda rows, y: [f"call {row} back" for row in rows]),
    "id": (0.08, lambda rows, y: rows + 1),
    "twin": (0.08, lambda rows, y: y),
    "town": (0.5, lambda rows, y: np.where(rows == 7, "oslo", np.where(rows % 3, "Oslo", "Lima"))),
    "day": (0.25, lambda rows, y: (np.datetime64("2022-01-03") + rows).astype(str)),
}
LINES = [
    ["", "let ratio = a / (2 + b * b)", "let big = a > 0; let c = a * b"],
    ["", "", "where a > -1.2", "ignore b", "inputs numbers"],
    ["", "encode { numbers: robust }", "encode { a: bins(3) }"],
    ["split { test none }", "split { validation 20%; test 25% }", "split { folds 2 }"],
    ["network { hidden 3 tanh }", "network { hidden 2 linear }", "train { optimiser adam }"],
    ["stop when epoch >= 3", "stop when epoch >= 2", "stop when epoch >= 2 or train.mse < 1e9"],
    ["", "expect train.mse < 1e9", "expect train.mse < 0"],
]


def case(seed):
    """A spec without its `data` and `predict`, the inputs, and the target."""
    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    rows = np.arange(draw.choice([30, 70]))
    a, b, noise = numbers.normal(size=(3, len(rows))).round(4)
    y = (a * b + noise).round(4)
    if labels := draw.choice([None, None, ["no", "yes"], ["9", "10", "11"]]):
        y = np.array(labels)[y.argsort().argsort() * len(labels) // len(y)]
    columns = {"a": a, "b": np.where(rows % 9 == draw.randrange(18), np.nan, b)}
    columns |= {
        x: make(rows, y) for x, (chance, make) in ODD_COLUMNS.items() if draw.random() < chance
    }
    return "\n".join(draw.choice(options) for options in LINES), pd.DataFrame(columns), y


def told(diagnostics):
    """The messages. Only a file has a reader whose options the help can name."""
    return [(each["severity"], each["code"], each["message"]) for each in diagnostics]


def contents(path):
    _, record, tensors = unpack_model(path)
    record["reader"] = record["plan"]["data"]["reader"] = None
    for target in record["encoding"]["targets"]:
        target["string_labels"] = None  # a file does not say whether `9` was text
    for column in (*record["encoding"]["fields"], *record["encoding"]["targets"]):
        column["style"] = None
    return record | {"styles": None}, {name: array.tolist() for name, array in tensors.items()}


def in_python(train, path):
    """What a call that gives a model and its diagnostics saves and tells, and what it warns of."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            model, diagnostics = train()
            model.save(path)
        except nnspec.SpecError as fault:
            model, diagnostics = None, fault.diagnostics
    warned = [each.message.diagnostic.to_json() for each in caught]
    return model and contents(path), told(x.to_json() for x in diagnostics), told(warned)


@pytest.mark.parametrize("seed", range(30))
def test_one_spec_and_table_give_one_model_and_the_same_messages(seed, cli, write, tmp_path):
    spec, inputs, y = case(seed)
    is_class, frame = y.dtype.kind == "U", inputs.assign(y=y)
    whole = f"{spec}\npredict y as {'class' if is_class else 'number'}"
    frame.to_csv(tmp_path / "rows.csv", index=False)
    write("spec.nn", f'{whole}\ndata "rows.csv"')
    options = "--engine", "numpy", "--seed", seed, "--json", "--save", "run.safetensors"
    printed = json.loads(cli("run", "spec.nn", *options, status=None).stdout)
    saved = tmp_path / "run.safetensors"
    model, messages = (saved.exists() and contents(saved)) or None, told(printed["diagnostics"])
    warned = [message for message in messages if message[0] == "warning"]

    def compiled():
        result = nnspec.compile(whole, data=frame, seed=seed).run(engine="numpy")
        return result.model, result.diagnostics

    def fitted():
        kind = SpecClassifier if is_class else SpecRegressor
        estimator = kind(spec, random_state=seed, engine="numpy").fit(inputs, y)
        return estimator.model_, estimator.diagnostics_

    assert in_python(compiled, tmp_path / "compiled.safetensors") == (model, messages, warned)
    *found, estimators_warnings = in_python(fitted, tmp_path / "fitted.safetensors")
    assert found == [model, messages] and estimators_warnings[: len(warned)] == warned
    failed = [each for each in printed.get("expectations", ()) if not each["passed"]]
    assert [x[1] for x in estimators_warnings[len(warned) :]] == ["failed-expect"] * len(failed)
