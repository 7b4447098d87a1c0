"""A control or a dropped file changes what it must in a spec, and says what else it removed."""

from dataclasses import replace

import pytest

from nnspec.playground.document import OpenSpecsWithHistory, SpecVersion
from nnspec.playground.folder import make_safe_file_name

BY_HAND = """
data table { a b y; 0.5 0.1 0.3 }
predict y
network {
  hidden 2 sigmoid as first { weights [[1, 2], [3, 4]]; biases [5, 6] }
  hidden 2 sigmoid as second {
    weights [[0.1, 0.2],
             [0.3, 0.4]]
  }
  output 1 sigmoid from input, second { weights [[7, 8, 9, 10]] }
}
train { optimiser plain(rate = 0.5) }
stop when epoch >= 1
"""
SEARCH = """
data moons(rows = 30); predict label; split { validation 30% }
network { hidden choose(2, 5) tanh }
train { optimiser choose(adam(beta1 = 0.8), plain) }
stop when epoch >= 1
"""
ROWS = "x,z,y\n" + "".join(f"{n % 7}.5,{n % 4}.5,{n % 5}.25\n" for n in range(30))


@pytest.fixture(autouse=True)
def without_machine_code(monkeypatch):
    monkeypatch.setattr("nnspec.engines.compiled_task.CompiledTask._native_engine", lambda *_: None)


def moved(desk, name, value, layer=0):
    """Moves a control, and gives what the page says. The other controls must stay as they are."""
    before = desk["check"]["controls"]
    after = desk("control", name=name, value=value, layer=layer)["check"]["controls"]
    changed = {key for key in before if before[key] != after[key]}
    assert changed - {"unset"} == {"layers" if name == "units" else name}
    return desk["notice"]["text"] if "notice" in desk.shown else ""


@pytest.mark.parametrize(("name", "value"), [("rate", 0.02), ("layers", -1)])
def test_a_control_keeps_the_rest_of_the_recipes_network(desk, name, value):
    before = desk.open("data moons(rows = 100)\npredict label").run.plan
    assert "in place of the recipe" in moved(desk, name, value)
    after = desk.run.plan
    assert (after.inputs, after.split, after.stop) == (before.inputs, before.split, before.stop)
    assert replace(after.train, optimiser=None, batch=1) == replace(
        before.train, optimiser=None, batch=1
    )


def test_the_default_layers_and_batch_outlast_the_optimiser_that_chose_them(desk):
    desk.open("data sine(rows = 20); predict y; train { optimiser perceptron(rate = 0.1) }")
    assert moved(desk, "optimiser", "plain") == ""


def test_only_the_typed_weights_that_no_longer_fit_go(desk):
    inputs = desk.open(BY_HAND).run.plan.inputs
    assert moved(desk, "layers", 1) == moved(desk, "layers", -1) == ""
    assert desk.text == BY_HAND
    assert "removed `weights`" in moved(desk, "units", 3, layer=1)
    assert "[[1, 2], [3, 4]]; biases [5, 6]" in desk.text and desk.text.count("weights") == 1
    assert "removed `weights` and `biases`" in moved(desk, "units", 3)
    assert desk.run.plan.inputs == inputs


def test_a_choice_that_goes_is_named_and_the_candidate_in_view_stays(desk):
    desk.open(SEARCH)("follow", name="candidate", index=2)
    assert desk["check"]["controls"]["layers"] == [5]
    assert "removed `choose`" in moved(desk, "rate", 0.02)
    assert "choose(2, 5)" in desk.text and "beta1 = 0.8" in desk.text


@pytest.mark.parametrize(
    ("written", "dropped"),
    [
        ('"Lost.CSV"', "lost.csv"),
        ('csv("C:\\data\\lost.csv", skip = 0)', "lost.csv"),
        ('"lost.csv"', "lost (1).csv"),
        ('"here.csv"', "here.csv"),
    ],
)
def test_a_dropped_file_with_the_specs_name_or_columns_changes_only_the_name(
    desk, folder, write, written, dropped
):
    write("root/here.csv", ROWS[: ROWS.index("6.5")])
    desk.open(f"data {written}" + (rest := "\npredict x\ninputs z\nnetwork { output }"))
    name = folder.copy_to_temporary_folder(write(dropped, ROWS), dropped)
    run = desk("files", files={dropped: name}, withSpec=False).run
    assert len(run.source.table) == 30 and desk.text.endswith(rest)


def test_a_dropped_file_with_other_columns_is_said_to_be_guessed_at(desk, folder, write):
    desk.open('data "lost.csv"; predict price; ignore z; network { output }')
    files = {
        name: folder.copy_to_temporary_folder(write(name, ROWS), name)
        for name in ("a.csv", "b.csv")
    }
    desk("files", files={"a.csv": files["a.csv"]}, withSpec=False)
    assert "removed `ignore`" in desk["notice"]["text"] and "guess" in desk["notice"]["text"]
    assert "not read `b.csv`" in desk("files", files=files, withSpec=False)["notice"]["text"]


def test_typed_rows_that_other_data_replaces_are_still_unsaved_work(folder):
    document = OpenSpecsWithHistory(SpecVersion("data moons", "a.nn"), folder, is_file=False)
    for text, cause in (
        ("data table { x; 1 }", "type"),
        ("data sine", "data"),
        ("data xor", "data"),
    ):
        document.edit(text, cause)
    assert [text for text, _ in document.unsaved_specs] == ["data xor", "data table { x; 1 }"]


@pytest.mark.parametrize("name", ["../a.csv", "12:30\n.csv", ".a.csv", "é" * 300 + ".csv"])
def test_any_name_of_a_dropped_file_is_made_a_plain_one(folder, write, name):
    admitted = folder.copy_to_temporary_folder(write("rows.csv", ROWS), make_safe_file_name(name))
    assert [path.name for path in folder.tray.glob("*.csv")] == [admitted]
