import csv
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nnspec
from nnspec.cli.csv_text import CsvDialect
from nnspec.model.predicting.predictions import NumberColumns, Prediction, as_frame, join_chunks
from nnspec.table import Style, table_from
from tests.model.cases import HOSTILE, csv_text, new_rows, rows_of, trained

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
UNTRAINED = "\nnetwork { hidden 3 tanh; init normal(1) }\nstop when epoch >= 0"


@pytest.fixture
def predict(cli, write, tmp_path):
    """The rows that `nnspec predict` prints, and its standard error."""

    def predict(model, rows, *options, status=0):
        (trained(model) if isinstance(model, str) else model).save(tmp_path / "model")
        write("new.csv", (rows if isinstance(rows, str) else csv_text(rows)).encode())
        result = cli("predict", "model", "new.csv", *options, status=status)
        return list(csv.DictReader(io.StringIO(result.stdout))), result.stderr

    return predict


def only(rows, *names):
    return [{name: row[name] for name in names} for row in rows]


def added(rows, given):
    return [{k: v for k, v in row.items() if k not in given[0]} for row in rows]


def test_the_columns_are_the_inputs_as_spelt_and_then_the_answers(predict):
    [row], errors = predict("weighted_vote", "id,b,a\n007,0.50,1e2\n")
    classes = [f"grade={label}" for label in sorted(HOSTILE[:6])]
    assert list(row) == ["id", "b", "a", "predicted_grade", "confidence_grade", *classes]
    assert (row["id"], row["b"], row["a"], errors) == ("007", "0.50", "1e2", "")
    shares = sorted(float(row[name]) for name in classes)
    assert float(row[f"grade={row['predicted_grade']}"]) == shares[-1]
    assert float(row["confidence_grade"]) == pytest.approx(shares[-1] - shares[-2])


def test_columns_match_by_name_and_the_target_is_not_needed(predict):
    rows = rows_of(9, 2)
    plain = only(rows, "a", "b", "colour")
    shuffled = [{" COLOUR": r["colour"], "b": r["b"], "extra": "x", "A": r["a"]} for r in rows]
    wanted = added(predict("vote", plain)[0], plain)
    assert [list(r.values())[4:] for r in predict("vote", shuffled)[0]] == [
        [*r.values()] for r in wanted
    ]


def test_a_missing_column_is_named(predict):
    rows, errors = predict("vote", "a,bb\n1,2\n", status=2)
    assert not rows
    assert "no columns `b`, `colour`" in errors


def test_an_unseen_category_gets_a_neutral_code_and_a_count(predict):
    rows, errors = predict("vote", "a,b,colour\n100,0,violet\n100,0,puce\n100,0,red\n")
    assert rows[0]["predicted_size"] == rows[1]["predicted_size"] != rows[2]["predicted_size"]
    assert "`colour` has 2 values that training never saw" in errors


@pytest.mark.parametrize("far", ["1e6", "1e300", "-1.7e308"])
def test_a_far_value_gets_a_finite_answer_and_a_count(predict, far):
    rows, errors = predict("encoders", [rows_of(1, 0)[0] | dict.fromkeys("abcde", far)])
    assert np.isfinite(
        [float(rows[0][name]) for name in ("predicted_size", "confidence_grade")]
    ).all()
    assert "`a` has 1 value far outside" in errors


def test_one_row_alone_gets_its_answer_in_the_batch(predict):
    rows = new_rows()
    batch, _ = predict("encoders", rows)
    for index in (0, 3, 6):
        [alone], _ = predict("encoders", [rows[index]])
        assert alone == batch[index]


def test_a_column_is_read_with_the_models_type(predict, run_text):
    data = {"code": ["01", "1", "x", "01"], "y": [0.5, 1.5, 2.5, 0.5]}
    model = run_text(
        "predict y\nencode { code: onehot }" + UNTRAINED, data=data, engine="numpy"
    ).model
    rows, errors = predict(model, "code\n01\n1\n")
    assert [float(row["predicted_y"]) for row in rows] == pytest.approx(
        model.predict(data)["predicted_y"][:2]
    )
    assert rows[0]["predicted_y"] != rows[1]["predicted_y"]
    assert not errors


def test_text_in_a_number_column_is_an_error_that_leaves_the_old_output(predict, write):
    old = write("out.csv", "precious")
    _, errors = predict("perceptron", "a,b\n1,2\n3,oops\n", "-o", "out.csv", "--force", status=2)
    assert "new.csv:3" in errors
    assert "--read" in errors and "encode {" not in errors
    assert old.read_text() == "precious"
    assert sorted(path.name for path in old.parent.iterdir()) == ["model", "new.csv", "out.csv"]


@pytest.mark.parametrize("name", ["new.csv", "model", "out.xlsx"])
def test_the_output_is_never_an_input_or_misnamed(predict, name):
    assert "destination" in predict("perceptron", "a,b\n1,2\n", "-o", name, status=2)[1]


def test_an_added_column_never_replaces_one(predict):
    [row], _ = predict("perceptron", "a,b,Predicted_yes,predicted_yes_2\n1,2,mine,too\n")
    assert (row["Predicted_yes"], row["predicted_yes_2"]) == ("mine", "too")
    assert row["predicted_yes_3"] in "yn"


@pytest.mark.parametrize("name", ["lags", "window", "decoders"])
def test_the_size_of_a_chunk_changes_nothing(predict, name, monkeypatch):
    whole = predict(name, new_rows())
    monkeypatch.setattr("nnspec.model.model.CHUNK_CELLS", 20)
    assert predict(name, new_rows()) == whole


def test_history_rows_get_no_answer_and_the_future_needs_no_target(predict):
    rows = rows_of(6, 3)
    found, errors = predict("lags", [*rows[:-1], rows[-1] | {"size": ""}])
    answers = [row["predicted_change(size)"] for row in found]
    assert list(map(bool, answers)) == [False] * 3 + [True] * 3
    assert answers == [row["predicted_change(size)"] for row in predict("lags", rows)[0]]
    assert "first 3 rows" in errors


def test_a_word_gets_a_letter_for_each_of_its_own(predict):
    rows, _ = predict("window", "word,a\nab,100\nbéßab,100\n")
    assert [len(row["predicted_sounds"]) for row in rows] == [2, 5]
    assert list(rows[0]) == ["word", "a", "predicted_sounds", "confidence_sounds"]


def test_reader_options_are_remembered_and_can_be_given(predict, run_text, write):
    write("old.txt", "1;0,5\n2;1,5\n4;2,5\n")
    spec = 'data csv("old.txt", separator = ";", columns = [x, y], missing = ["-"])\npredict y'
    model = run_text(spec + UNTRAINED, engine="numpy").model
    rows, _ = predict(model, "9;9\n-;1\n2;1\n", "--read", "skip=1")
    assert [row["x"] for row in rows] == ["-", "2"]
    assert rows[0]["predicted_y"] == rows[1]["predicted_y"]
    assert "skip" in predict(model, "1;1\n", "--read", "skipp=1", status=2)[1]


def test_json_holds_the_same_answers(predict, cli_json):
    [row], _ = predict("perceptron", "a,b\n1,2\n")
    numbers = {name: float(row[name]) for name in ("confidence_yes", "yes=n", "yes=y")}
    assert cli_json("predict", "model", "new.csv") == [row | numbers]


def test_frames_arrays_and_files_give_the_same_answers(predict, tmp_path):
    model, values = trained("activations"), np.array([[90.0, 1], [np.nan, -1]])
    wanted = [float(row["predicted_size"]) for row in predict(model, "a,b\n90,1\n,-1\n")[0]]
    frame = pd.DataFrame(values, [7, 3], ["a", "b"])
    for data in (
        frame,
        pl.DataFrame(values, ["a", "b"], orient="row"),
        values,
        tmp_path / "new.csv",
    ):
        assert list(model.predict(data)["predicted_size"]) == pytest.approx(wanted)
    assert model.predict(frame).index.tolist() == [7, 3]
    assert isinstance(model.predict(pl.DataFrame({"a": [1], "b": [2]})), pl.DataFrame)


@pytest.mark.parametrize(
    "labels", [[3, -1], [True, False], ["01", "1"], ["0", "1"], ["true", "false"]]
)
def test_python_gets_labels_of_the_type_that_it_gave(run_text, labels):
    data = {"x": [0.0, 1.0], "y": labels}
    spec = "predict y as class\ninputs x\ntrain { optimiser adam(0.1) }\nstop when epoch >= 30"
    found = run_text(spec, data=data, engine="numpy").model.predict(data)["predicted_y"].tolist()
    assert list(map(repr, found)) == list(map(repr, labels))


def test_python_is_warned_of_an_unseen_category():
    with pytest.warns(UserWarning, match="never saw"):
        trained("vote").predict({"a": [100], "b": [0], "colour": ["puce"]})


def test_evaluate_repeats_the_scores_of_the_run(cli, cli_json, write):
    write("train.csv", csv_text(rows_of(50, 0)).encode())
    write("test.csv", csv_text([*rows_of(20, 1), rows_of(1, 2)[0] | {"yes": ""}]).encode())
    spec = 'data "train.csv"\npredict yes, size\ninputs a, b\nsplit { test "test.csv" }'
    write("spec.nn", spec + UNTRAINED)
    run = cli_json("run", "spec.nn", "--save", "model", "--engine", "numpy")
    again = cli_json("evaluate", "model", "test.csv")
    for name in ("rows", "accuracy", "auc", "log_loss", "rmse", "r2"):
        assert again[name] == pytest.approx(run["scores"]["test"][name], rel=1e-5)
    assert again["baselines"] == {name: parts["test"] for name, parts in run["baselines"].items()}
    shown = cli("evaluate", "model", "test.csv")
    assert all(word in shown.stdout for word in ("linear model", "trivial", "precision", "RMSE"))
    assert "left out 1 row" in shown.stderr
    assert nnspec.load("model").evaluate(pd.read_csv("test.csv"))["accuracy"] == again["accuracy"]


def test_evaluate_names_labels_that_training_never_saw(cli, write, tmp_path):
    trained("perceptron").save(tmp_path / "model")
    write("new.csv", "a,b,yes\n1,2,y.\n3,4,n.\n")
    assert "`y.`, `n.`" in cli("evaluate", "model", "new.csv", status=2).stderr


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_many_rows_come_out_as_they_were_spelt(predict, name, tmp_path):
    notes = ['say "hi"', "a,b", "two\nlines", "tab\there", "é", "", "=1+1"]
    rows = [[f"{n},50", f"+{n}e-3" if n % 9 else "NA", notes[n % 7]] for n in range(1500)]
    content = io.StringIO()
    csv.writer(content, delimiter=";").writerows([["a", "b", "note"], *rows])
    predict("activations", content.getvalue(), "-o", name)
    with (tmp_path / name).open(encoding="utf-8", newline="") as file:
        _, *found = csv.reader(file, delimiter="," if name == "out.csv" else "\t")
    assert [row[:3] for row in found] == rows
    wanted = trained("activations").predict(tmp_path / "new.csv")["predicted_size"]
    assert [float(row[3]) for row in found] == pytest.approx(wanted, rel=1e-6)


def test_an_answer_is_written_with_twelve_digits():
    answers = Prediction("y", np.array([0.1, 1 / 3, np.nan, 2, 1e-30 / 3]))
    spelt = ["0.1", "0.333333333333", "", "2", "3.33333333333e-31"]
    printed = CsvDialect(",", is_terminal=False).rows(table_from({"x": [7] * 5}), [answers])
    assert str(printed, "utf-8").splitlines() == [f"7,{each}" for each in spelt]
    assert answers.to_json() == [float(each) if each else None for each in spelt]


def test_a_terminal_gets_no_control_characters():
    label = Prediction("y", np.array([0]), ("\a",))
    printed = CsvDialect(",", is_terminal=True).rows(table_from({"x": ["\x1b[2J"]}), [label])
    assert bytes(printed) == b"\\x1b[2J,\\x07\n"


@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.DataFrame])
def test_a_frames_numbers_reach_the_model_without_a_copy(frame_of):
    frame = frame_of({"a": np.ones(9, np.float32), "b": np.ones(9)})
    table = trained("activations").spelling.read(table_from(frame))
    assert all(np.shares_memory(table[name].cells, frame[name].to_numpy()) for name in "ab")


@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.DataFrame, dict])
def test_labels_keep_their_meaning_across_chunks_and_gaps(frame_of):
    first = Prediction("y", np.array([1, 0]), ("a", "b")).blank(np.array([0]))
    second = Prediction("y", np.array([2, 1]), ("a", "b", "ambiguous"))
    found = as_frame([join_chunks([first, second])], like=frame_of({"x": [0] * 4}))["y"]
    assert [None if pd.isna(each) else each for each in found] == [None, "a", "ambiguous", "b"]


@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize("width", [1, 3, 4, 9])
def test_a_group_of_numbers_is_written_as_its_own_columns(frame_of, width):
    values = np.arange(2.0 * width).reshape(width, 2).T
    group = NumberColumns(tuple(f"n{place}" for place in range(width)), values)
    label = Prediction("y", np.array([1, 0]), ("a", "b"))
    day = Prediction("day", np.array([0.0, 1]), style=Style(is_date=True))
    found = as_frame([label, group, day], like=frame_of({"x": [0, 0]}))
    assert np.array_equal(np.transpose([found[title] for title in group.titles]), values)
    assert list(found["y"]) == ["b", "a"]
    assert str(found["day"][1]).startswith("1970-01-02")


def test_an_infinite_cell_of_a_frame_is_an_error():
    with pytest.raises(nnspec.SpecError, match="infinite"):
        trained("activations").predict(pd.DataFrame({"a": [1, np.inf], "b": [0.5, 1]}))
