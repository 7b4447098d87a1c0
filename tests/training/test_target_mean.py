"""`target_mean` learns a table from the targets, and lets none of them leak."""

import warnings

import numpy as np
import pytest
from sklearn.preprocessing import TargetEncoder

import nnspec
from nnspec.dataset.learnt_codes import CodeLearner
from nnspec.encoding import TargetSample
from nnspec.model.storage.file import pack_model, unpack_model
from nnspec.plugins.target_encoder import TargetMean
from nnspec.training.live import LiveRun
from tests.model import consumers

pytestmark = pytest.mark.filterwarnings("ignore::nnspec.diagnostics.SpecWarning")

STOP = "stop when epoch >= 25"
ROTATING = "split { validation rotating; test 30% }"


def train(extra=""):
    return f"train {{ optimiser adam(0.05); batch full; {extra} }}"


def noise(rows=600, values=250):
    random = np.random.default_rng(1)
    cities = [f"c{number}" for number in random.integers(values, size=rows)]
    return {"city": cities, "x": random.normal(size=rows), "y": random.normal(size=rows)}


def compile_spec(lines, data, **options):
    return nnspec.compile("\n".join(lines), data=data, **options)


def learnt_units(program, restart=0):
    """Returns a network's rows, and the learnt units of the examples that it is given."""
    live = LiveRun(program.compiled, program.plan, restart)
    return live.rows, live.setup.examples.encoded_inputs.numbers[
        :, live.setup.encoding.learnt_places
    ]


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_models_table_is_scikit_learns(classes):
    data = noise(200, 30)
    data["city"][:20] = [""] * 20
    y = data["y"] = (np.arange(200) ** 2 // 7) % classes if classes else data["y"]
    lines = [
        f"predict y as {'class' if classes else 'number'}",
        ROTATING,
        train("restarts 3"),
        STOP,
    ]
    fitted = compile_spec([*lines, "encode { city: target_mean(4) }"], data).compiled.fitted
    [form], rows = fitted.encoding.learnt, fitted.rows.train
    cities, labels = np.array(data["city"])[rows], [*form.categories, "", "unseen"]
    theirs = TargetEncoder(smooth=4.0).fit(cities[:, None], y[rows]).transform(np.c_[labels])
    measures = np.eye(classes)[y[rows]][:, classes == 2 :] if classes else y[rows, None]
    assert form.table[:, :-1] * measures.std(axis=0) + measures.mean(axis=0) == pytest.approx(
        theirs
    )
    counts = np.expm1(form.table[:, -1] * np.log1p(len(rows)))
    assert counts == pytest.approx([np.sum(cities == label) for label in labels])


def test_a_weight_counts_as_so_many_rows():
    weights, values = np.array([1.5, 0.5, 1.0]), np.array([0.0, 4.0, 2.0])
    units = TargetMean(1).learn_codes(TargetSample(np.array([0, 0, 1]), 3, {"y": values}, weights))
    mean, deviation = 4 / 3, np.sqrt(4 - 16 / 9)
    assert units["mean(y)"] * deviation + mean == pytest.approx(
        [(2 + mean) / 3, (2 + mean) / 2, mean]
    )


@pytest.mark.parametrize("by", ["random", "grouped(site)", "sequential"])
def test_no_row_is_encoded_from_a_target_that_it_must_not_see(by):
    data = noise(120, 8) | {"site": np.arange(120) % 15}
    lines = ["predict y", "inputs city, x", "encode { city: onehot, target_mean }", STOP]
    lines += [f"split {{ by {by}; validation rotating; test 20% }}", train("restarts 3")]

    def moved_by(changed):
        other = data | {"y": data["y"] + 5 * np.isin(np.arange(120), changed)}
        return (learnt_units(compile_spec(lines, other), 1)[1] != units).any(axis=1)

    rows, units = learnt_units(compile_spec(lines, data), 1)
    used = np.union1d(rows.train, rows.validation)
    assert not moved_by([*rows.validation, *rows.test])[used].any()
    row = rows.train[len(rows.train) // 2]
    moved = moved_by([row])
    blind = {"random": [row], "sequential": rows.train[rows.train <= row]}
    assert not moved[blind.get(by, data["site"] == data["site"][row])].any()
    assert moved[rows.validation].any()
    assert moved[rows.train].any()
    assert np.count_nonzero(~moved[rows.train]) >= len(rows.train) // 10  # a whole fold


def candidate(name, encoders):
    return f"candidate {name} {{ encode {{ city: {encoders} }} }}"


BLEND = [candidate("a", "target_mean"), candidate("b", "target_mean(0)"), "search { keep blend }"]
PLAIN = ["encode { city: target_mean(1) }"]
# The network answers with the mean and cannot unlearn that, so any leak shows in full.
TRUSTING = ["network { output linear { weights [[0.7, 0]]; biases [0] } }", "stop when epoch >= 1"]


@pytest.mark.parametrize(
    ("lines", "keep"),
    [
        (PLAIN, "restarts 4; keep average"),
        (PLAIN, "restarts 4; keep best"),
        (PLAIN, "restarts 1"),
        (BLEND, "restarts 4; keep average"),
    ],
)
def test_noise_is_no_better_than_chance_and_intervals_cover(lines, keep):
    data = noise(1500, 600)
    settings = f"train {{ optimiser plain(1e-6); batch full; {keep} }}"
    lines = ["predict y", "inputs city", "interval 90%", ROTATING, *lines, *TRUSTING, settings]
    result = compile_spec(lines, data).run(engine="numpy")
    assert result.scores["train"]["r2"] > 0.15  # where the table holds the rows' own targets
    assert result.scores["validation"]["r2"] < 0
    assert all(run.scores["validation"]["r2"] < 0 for run in result.runs)
    rows = result.rows["test"]
    answers = result.model.predict({"city": np.array(data["city"])[rows]})
    low, high = answers["low_y"], answers["high_y"]
    assert np.mean((low <= data["y"][rows]) & (data["y"][rows] <= high)) > 0.86
    if len(result.model.committee.members) == 1:  # the model answers as it was scored
        rows = result.rows["validation"]
        errors = (
            result.model.predict({"city": np.array(data["city"])[rows]})["predicted_y"]
            - data["y"][rows]
        )
        assert np.sqrt(np.mean(errors**2)) == pytest.approx(
            result.scores["validation"]["rmse"], 1e-4
        )


def test_calibration_and_folds_find_nothing_in_noise():
    data = noise(900, 400)
    data["y"] = np.where(data["y"] > 0, "yes", "no")
    lines = ["predict y", "inputs city", "split { validation rotating; folds 2 }", *PLAIN, STOP]
    result = compile_spec([*lines, train("restarts 3; keep average; calibrate temperature")], data)
    scores = result.run(engine="numpy").scores
    for part in ("validation", "folds"):
        assert scores[part]["log_loss"] == pytest.approx(np.log(2), abs=0.015)


def test_continuing_keeps_the_table_and_encodes_its_rows_out_of_fold():
    data, lines = (
        noise(),
        ["predict y", "inputs city", "split { validation none; test none }", STOP],
    )
    old = {name: values[:400] for name, values in data.items()}
    model = compile_spec([*lines, *PLAIN, train()], old).run(engine="numpy").model
    program = compile_spec([*lines, train()], data, from_model=model)
    [form], (_, units) = model.encoding.learnt, learnt_units(program)
    assert program.compiled.fitted.encoding.learnt == (form,)
    codes = dict(zip(form.categories, form.codes, strict=True))
    stored = np.array([codes.get(city, form.neutral) for city in data["city"]])
    assert units[400:] == pytest.approx(stored[400:], abs=1e-6)
    assert np.corrcoef(stored[:400, 0], old["y"])[0, 1] > 0.5
    assert abs(np.corrcoef(units[:400, 0], old["y"])[0, 1]) < 0.15


def test_a_planted_cross_is_learnt_in_one_kernel_and_exported(tmp_path, monkeypatch):
    from nnspec.engines.native.kernels import KernelCompiler

    emitted, emit = [], KernelCompiler.emit
    monkeypatch.setattr(KernelCompiler, "emit", lambda *given: emitted.append(1) or emit(*given))
    random = np.random.default_rng(2)
    a, b, dose = random.integers(8, size=(3, 900))
    y, z = random.normal(size=(8, 8))[a, b], random.normal(size=8)[dose]
    data = {"a": [f"a{x}" for x in a], "b": b, "dose": dose / 4, "y": y, "z": z}
    lines = ["let pair = cross(a, b)", "predict y, z", "inputs pair, dose", ROTATING]
    lines += ["encode { pair: target_mean(1); dose: target_mean(1), standard }"]
    program = compile_spec(
        [*lines, train("restarts 3; keep average"), "stop when epoch >= 90"], data
    )
    result = program.run(jobs=2)
    assert len(emitted) == 1
    assert result.scores["test"]["r2"] > 0.9
    assert program.run(jobs=1).scores["validation"]["loss"] == result.scores["validation"]["loss"]
    result.model.save(tmp_path / "m.safetensors")
    model = nnspec.load(tmp_path / "m.safetensors")
    cells = [("a1", "2", "0.50"), ("A3", "7.0", "1"), ("new", "2", "0.3"), ("a1", "", "")]
    rows = [dict(zip(("a", "b", "dose"), row, strict=True)) for row in cells]
    answers = model.predict(rows)
    assert consumers.python(model, rows, tmp_path) == pytest.approx(
        np.c_[answers["predicted_y"], answers["predicted_z"]], abs=1e-5
    )
    assert set(model.importance(data)) == {"a", "b", "dose"}


CROSSED = ["let pair = cross(city, b)", "predict y", "inputs city, b, pair", ROTATING]


def crossed_noise():
    return noise(400, 40) | {"b": np.arange(400) % 20}


def test_candidates_share_the_tables_that_they_learn(monkeypatch):
    calls, learn = [], CodeLearner.learn
    monkeypatch.setattr(CodeLearner, "learn", lambda *given: calls.append(1) or learn(*given))

    def count_calls(widths):
        calls.clear()
        lines = [f"candidate c{n} {{ network {{ hidden {n} tanh }} }}" for n in widths]
        lines += ["predict y", ROTATING, *PLAIN, train("restarts 2; keep average"), BLEND[-1]]
        compile_spec([*lines, "stop when epoch >= 1"], noise(100, 9)).run(engine="numpy", jobs=1)
        return len(calls)

    assert count_calls([1, 2]) == count_calls([1, 2, 3, 4]) > 0


def test_the_recipe_sizes_its_networks_by_the_units_and_not_the_values():
    def plan_layers(values):
        return compile_spec(["predict y", *PLAIN], noise(3000, values)).plan.layers

    assert plan_layers(2000) == plan_layers(20)


def test_a_table_is_one_tensor_and_a_new_combination_is_no_surprise(tmp_path):
    lines = [*CROSSED, "encode { pair: target_mean }", train(), "stop when epoch >= 1"]
    model = compile_spec(lines, crossed_noise()).run(engine="numpy").model
    model.save(path := tmp_path / "m.safetensors")
    [form], (_, record, tensors) = model.encoding.learnt, unpack_model(path)
    assert nnspec.load(path).encoding.learnt == (form,)
    [name] = (name for name in tensors if name.endswith(".codes"))
    assert tensors[name].nbytes == 8 * len(form.categories)
    assert str(record["encoding"]).count(repr(form.categories[-1])) == 1
    with warnings.catch_warnings(action="error"):
        model.predict({"city": ["c1"] * 20, "b": np.arange(20)})
    with pytest.warns(nnspec.SpecWarning, match="`city` has 1 value"):
        model.predict({"city": ["new"], "b": [1]})
    for damaged in (tensors[name][1:], tensors[name][:, :1], tensors[name] * np.nan):
        path.write_bytes(pack_model(record, tensors | {name: damaged}))
        with pytest.raises(nnspec.SpecError, match="damaged"):
            nnspec.load(path)
