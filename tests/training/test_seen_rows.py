"""No row that a starting model has used is scored as held out."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec.dataset.seen import NO_ROWS, RowHasher, RowUse, SeenRows
from nnspec.diagnostics import SpecError
from nnspec.model.storage.file import pack_model, unpack_model
from nnspec.report.html import write_report
from nnspec.table import table_from

NETWORK = "predict side; network { hidden 2 tanh }; stop when epoch >= 1\n"
PARTS = "split { validation 20%; test 20% }"


def tosses(rows, start=0):
    """The same rows for the same numbers, which `a` gives away."""
    numbers = np.arange(start, start + rows)
    noise = np.random.default_rng(0).normal(size=(start + rows, 3))[start:]
    columns = {
        "a": numbers + 1 / 3,
        "b": np.where(numbers % 11 == 0, np.nan, noise[:, 0]),
        "day": np.datetime64("2021-03-01") + numbers * np.timedelta64(1, "D"),
        "flag": noise[:, 1] > 0,
        "town": np.array(["Oslo", "Lima", "Pune"])[numbers % 3],
        "side": np.where(noise[:, 2] > 0, "heads", "tails"),
    }
    return pd.DataFrame(columns)


def run(text, data=None, model=None, **options):
    return nnspec.compile(text, data=data, from_model=model, **options).run(engine="numpy", jobs=1)


def numbers_of(result, rows):
    return set(result.table["a"].numbers()[rows].astype(int).tolist())


def parts_of(result):
    """The numbers of the rows that trained any network, validated, tested, and were in a fold."""
    restarts = [network.rows for network in result.restarts]
    found = [[x.train for x in restarts], [x.validation for x in restarts], [restarts[0].test]]
    found.append([fold.rows.test for fold in result.folds])
    return [set().union(*(numbers_of(result, rows) for rows in part)) for part in found]


def codes(result):
    return [each.code for each in result.diagnostics]


@pytest.fixture(scope="module")
def first():
    return run(NETWORK + "split { validation 20%; test 20%; by random }", tosses(200))


def test_coin_tosses_learnt_by_heart_score_as_coin_tosses():
    random = np.random.default_rng(3)
    frame = pd.DataFrame(random.normal(size=(420, 12))).add_prefix("x")
    frame["side"] = random.choice(["heads", "tails"], len(frame))
    text = "predict side; split { test 25% }; network { hidden 48 relu }; stop when epoch >= "
    old = run(f"{text}80; train {{ optimiser adam(0.02) }}", frame[:400])
    assert old.scores["train"]["accuracy"] == 1
    scores = run(f"{text}1", frame.sample(frac=1, random_state=1), old.model).scores["test"]
    assert scores["rows"] == 105 and scores["accuracy"] < 0.62


@pytest.mark.parametrize(
    "split",
    [
        "validation 20%; test 20%; by random",
        "validation 10; test 30; by stratified",
        "validation 15%; folds 3; by random",
        "validation rotating; test 10%; by random",
        "validation 20%; test 20%; by sequential",
        "folds 2; by sequential",
    ],
)
def test_a_chain_of_runs_never_tests_on_a_used_row(split, tmp_path):
    text = f"{NETWORK}split {{ {split} }}; train {{ restarts 2; keep average }}"
    model, trained, validated = None, set(), set()
    for step, (rows, start) in enumerate([(120, 0), (170, 0), (150, 80), (300, 0)]):
        data = tosses(rows, start)
        data = data if "sequential" in split else data.sample(frac=1, random_state=step)
        result = run(text, data, model)
        train, validation, test, folds = parts_of(result)
        assert "suspect-scores" not in codes(result)
        assert (test or folds) and not (test | folds) & (trained | validated)
        assert not validation & trained and train - trained - validated
        if "sequential" in split:
            for fold in result.folds:
                assert fold.rows.train.max() < fold.rows.test.min()
            assert max(train) < min(test, default=np.inf)
        trained, validated = trained | train, validated | validation
        result.model.save(model := tmp_path / f"{step}.safetensors")


def test_the_same_rows_again_keep_their_parts(first):
    again = run(NETWORK + "split { validation 20%; test 20%; by random }", tosses(200), first.model)
    assert parts_of(again) == parts_of(first)


def test_a_row_stays_known_when_its_label_is_corrected(first):
    corrected = tosses(200).assign(side=["heads", "tails"] * 100)
    again = run(NETWORK + "split { validation 20%; test 20%; by random }", corrected, first.model)
    assert parts_of(again) == parts_of(first)


def test_the_two_line_spec_validates_on_rows_that_a_rotation_left_unused():
    old = run(NETWORK + "split { validation rotating; test 20%; by random }", tosses(200))
    result = run("predict side; split { by random }", tosses(200), old.model)
    _, validation, test, _ = parts_of(result)
    assert len(test) > len(validation) > 10 and test | validation == parts_of(old)[2]


SAVERS = {
    "rows.csv": lambda x, path: x.to_csv(path, index=False, float_format="%.10g"),
    "semicolons.csv": lambda x, path: x.to_csv(path, index=False, sep=";", decimal=","),
    "rows.jsonl": lambda x, path: x.to_json(path, orient="records", lines=True, date_format="iso"),
    "rows.xlsx": lambda x, path: x.to_excel(path, index=False),
    "rows.parquet": lambda x, path: x.astype({"b": "f4", "town": "category"}).to_parquet(path),
}


@pytest.mark.parametrize("name", SAVERS)
def test_rows_are_known_in_any_format_and_beside_new_columns(first, tmp_path, name):
    frame = tosses(230).assign(remark=np.cos(np.arange(230)))
    SAVERS[name](frame.iloc[::-1, ::-1].reset_index(drop=True), tmp_path / name)
    text = f'data "{name}"; {NETWORK}split {{ test 20%; by random }}'
    result = run(text, None, first.model, data_dir=tmp_path)
    assert "the model has already used 160 of the 230 rows" in [
        x.message for x in result.diagnostics
    ]
    train, validation, *_ = parts_of(first)
    assert not parts_of(result)[2] & (train | validation)


def readings(rows, width):
    """Rows of many measurements, which `a` tells apart."""
    random = np.random.default_rng(width)
    values = random.normal(size=(600, width)) * 10.0 ** random.integers(0, 3, width)
    frame = pd.DataFrame(values).add_prefix("x").assign(a=np.arange(600))
    return frame.assign(side=random.choice(["heads", "tails"], 600))[rows]


@pytest.mark.parametrize("width", [2, 6, 60])
@pytest.mark.parametrize("digits", ["%.8g", "%.7g", "%.6g", "%.5g", "%.4f"])
def test_rows_are_known_after_they_are_saved_with_fewer_digits(tmp_path, width, digits):
    text = NETWORK + "ignore a; split { test 20% }"
    old = run(text, readings(slice(500), width))
    old.model.save(model := tmp_path / "old.safetensors")
    readings(slice(600), width).to_csv(tmp_path / "all.csv", index=False, float_format=digits)
    result = run(f'data "all.csv"; {text}', None, model, data_dir=tmp_path)
    test = result.restarts[0].rows.test
    assert result.scores["test"]["rows"] > 100
    assert not set(test) & set(old.restarts[0].rows.train)


def test_rows_that_are_rounded_past_knowing_make_the_scores_suspect():
    text, frame = NETWORK + "ignore a; split { test 20% }", readings(slice(600), 30)
    numbers = frame.columns[:30]
    frame[numbers] /= frame[numbers].std()
    old = run(text, frame[:500]).model
    assert "test" in run(text, frame[350:].round(3), old).scores  # most rows are merely gone
    with pytest.warns(nnspec.SpecWarning, match="rounded or changed"):
        assert set(run(text, frame.round(1), old).scores) == {"train", "suspect_test"}


@pytest.mark.parametrize("first_ward", [0, 10**8, 10**17])
def test_new_rows_of_a_used_group_are_not_held_out(tmp_path, first_ward):
    def visits(start, wards):
        frame = tosses(120, start).drop(columns="day")
        return frame.assign(ward=first_ward + np.arange(120) % wards)

    old = run(NETWORK + "ignore ward; split { by grouped(ward); test 25% }", visits(0, 12))
    old.model.save(model := tmp_path / "old.safetensors")
    result = run(NETWORK + "split { test 50% }", visits(120, 20), model)
    trained = {number % 12 for number in parts_of(old)[0]}
    tested = {number % 20 for number in parts_of(result)[2]}
    assert len(tested) > 3 and not tested & trained and "test" in result.scores


def test_a_test_file_and_a_validation_file_lose_their_used_rows(first, tmp_path):
    for name, rows in {"new": (50, 300), "check": (100, 0), "test": (120, 100)}.items():
        tosses(*rows).to_csv(tmp_path / f"{name}.csv", index=False)
    text = f'data "new.csv"; {NETWORK}split {{ validation "check.csv"; test "test.csv" }}'
    train, validation, test, _ = parts_of(run(text, None, first.model, data_dir=tmp_path))
    trained, validated, *_ = parts_of(first)
    assert train == set(range(300, 350))
    assert validation == set(range(100)) - trained
    assert test == set(range(100, 220)) - trained - validated


def test_a_group_with_a_used_row_is_not_held_out():
    def visits(rows):
        return tosses(rows).assign(ward=np.arange(rows) // 7).drop(columns="day")

    old = run(NETWORK + "ignore ward; split { by grouped(ward); test 10% }", visits(100))
    result = run(NETWORK + "split { test 50% }", visits(160), old.model)
    wards = [{number // 7 for number in part} for part in (parts_of(old)[0], *parts_of(result))]
    assert wards[3] and not wards[3] & (wards[0] | wards[1])


@pytest.mark.parametrize("is_grown", [True, False])
def test_rows_that_repeat_by_nature_can_still_be_held_out(is_grown):
    random = np.random.default_rng(0)
    survey = pd.DataFrame({name: random.choice([*"pq"], 1300) for name in ("u", "v", "side")})
    text = NETWORK + "split { test 20% }"
    old = run(text, survey[:1000])
    result = run(text, survey if is_grown else survey[1000:], old.model)
    assert result.scores["test"]["rows"] == (260 if is_grown else 60)
    assert ("seen-rows" in codes(result)) == is_grown


def test_parts_with_no_unused_rows_are_marked_as_suspect():
    old = run(NETWORK, tosses(100).drop(columns="day"))
    text = NETWORK + "split { validation 20%; test 20%; folds 2 }; expect test.accuracy >= 0"
    with pytest.warns(nnspec.SpecWarning, match="already used too many"):
        result = run(text, tosses(100), old.model)
    assert set(result.scores) == {"train", "suspect_validation", "suspect_test", "suspect_folds"}
    assert not result.passed


def test_a_model_with_no_record_and_its_heirs_give_no_held_out_score(first, cli, tmp_path):
    source = replace(first.model.source, seen=SeenRows())
    replace(first.model, source=source).save(tmp_path / "0.safetensors")
    tosses(80, 500).to_csv(tmp_path / "new.csv", index=False)
    (tmp_path / "more.nn").write_text(f'data "new.csv"; {NETWORK}{PARTS}; train {{ restarts 2 }}')
    said = cli("run", "more.nn", "--from", "0.safetensors", "--save", "1.safetensors")
    assert "suspect_test" in said.stdout and said.stderr.count("keeps no record") == 1
    found = json.loads(cli("run", "more.nn", "--from", "1.safetensors", "--json").stdout)
    assert set(found["scores"]) == {"train", "suspect_validation", "suspect_test"}
    assert not {"test", "validation"} & {*found["mean"], *found["runs"][0]["scores"]}
    result = nnspec.run("more.nn", from_model="1.safetensors", engine="numpy")
    write_report(result, tmp_path / "report.html")
    for html in (result._repr_html_(), (tmp_path / "report.html").read_text("utf-8")):
        assert "suspect_test" in html and "keeps no record" in html


def test_the_record_is_small_misses_no_row_and_seldom_matches_another():
    def table(start):
        numbers = np.arange(start, start + 100_000)
        return table_from({"u": numbers % 317, "v": numbers // 317, "w": numbers % 2})

    parts = np.arange(90_000), np.arange(90_000, 100_000)
    seen = NO_ROWS.joined(table(0), ["u", "v"], ["w"], *parts, spared=0)
    assert sum(rows.gaps.nbytes for rows in seen.sets) < 2.1 * 100_000
    uses = seen.uses(table(0), counts_copies=False)
    assert (uses[:90_000] == RowUse.TRAINED).all() and (uses[90_000:] >= RowUse.VALIDATED).all()
    assert 3 < np.count_nonzero(seen.uses(table(100_000), counts_copies=False)) < 40


def test_the_hash_never_changes():
    table = table_from(tosses(2))
    assert RowHasher(table.names).hash_rows(table).tolist() == [
        16069734651839946557,
        11266087927140688440,
    ]


@pytest.mark.parametrize("ending", ["c", "py", "txt", "onnx"])
def test_an_export_holds_nothing_of_the_record(first, tmp_path, ending):
    model = run(NETWORK + "ignore day", tosses(60)).model
    forgetful = replace(model, source=replace(model.source, seen=SeenRows()))
    contents = []
    for number, each in enumerate((model, forgetful)):
        (tmp_path / str(number)).mkdir()
        each.export(path := tmp_path / str(number) / f"model.{ending}")
        contents.append(path.read_bytes())
    assert contents[0] == contents[1]


@pytest.mark.parametrize("gaps", [None, np.zeros(3), np.zeros((2, 2), np.uint16)])
def test_a_malformed_record_is_refused(first, tmp_path, gaps):
    first.model.save(path := tmp_path / "model.safetensors")
    _, record, tensors = unpack_model(path)
    del tensors["seen.0"]
    path.write_bytes(pack_model(record, tensors | ({} if gaps is None else {"seen.0": gaps})))
    with pytest.raises(SpecError, match="record of its rows is malformed"):
        nnspec.load(path)
