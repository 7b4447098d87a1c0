"""The worker's side of the live page, in this process."""

import re

import numpy as np
import pytest

from nnspec.api import compile_file
from nnspec.diagnostics import SpecError
from nnspec.playground.data import list_examples
from nnspec.playground.document import OpenSpecsWithHistory, SpecVersion
from tests.playground.desk import unpacked

SPEC = """\
# One.
data moons(rows = 20)  # Two.
predict label
network {
  hidden 2 tanh  # Three.
}
train { optimiser plain(0.1); batch 5 }  # Four.
stop when epoch >= 4
"""
LINE = """
data table { x y; 0 1; 1 3.5; 2 5; 3 7.5 }
predict y as number
network { output linear }
train { optimiser plain(0.1); batch full }
stop when epoch >= 30
"""


def test_every_control_rewrites_the_spec_keeps_its_comments_and_shows_the_result(desk):
    desk.open(SPEC)
    moves = {"layers": 1, "units": 3, "activation": "relu", "optimiser": "momentum", "rate": 0.03}
    for name, value in (moves | {"momentum": 0.5, "batch": "full", "decay": 0.01}).items():
        desk.player.obey({"do": "control", "name": name, "value": value, "layer": 1})
    plan = desk("data", name="circles").run.plan
    assert [(x.size, x.function.name) for x in plan.layers[:-1]] == [(2, "relu"), (3, "relu")]
    assert plan.train.optimiser.arguments == {"rate": 0.03, "momentum": 0.5}
    assert (plan.data.reader.name, plan.train.batch, plan.train.decay) == ("circles", None, 0.01)
    assert re.findall("#.*", desk.text) == re.findall("#.*", SPEC)
    assert desk["check"]["controls"] == {
        "data": "circles",
        "layers": [2, 3],
        "activation": "relu",
        "optimiser": "momentum",
        "rate": 0.03,
        "momentum": 0.5,
        "batch": "full",
        "decay": 0.01,
        "unset": False,
        "onlyFullBatch": False,
        "locked": False,
    }


def test_the_last_layer_can_go_and_come_back_without_waking_the_recipe(desk):
    desk.open("data moons(rows = 20); predict label; network { hidden 2 tanh }")
    assert len(desk("control", name="layers", value=-1).run.plan.layers) == 1
    assert len(desk("control", name="layers", value=1).run.plan.layers) == 2


def test_an_optimiser_of_the_whole_batch_gets_it(desk):
    desk.open(SPEC)("control", name="optimiser", value="rprop")
    assert "takes the full batch" in desk["notice"]["text"]
    assert (desk.run.plan.train.batch, desk["check"]["controls"]["rate"]) == (None, None)


def test_the_page_says_that_it_ignores_the_weight_limit_and_discovers_nothing(desk, write):
    write("root/own.csv", "x,y\n" + "".join(f"{x / 7},{np.sin(x)}\n" for x in range(300)))

    def say(train):
        desk.open(f'data "own.csv"; predict y; train {{ {train} }}')
        return " ".join(each["message"] for each in desk["check"]["diagnostics"])

    said = say("max_weights 1000000")
    assert "discovers no columns" in said and "ignores" not in said
    said = say("max_weights 9; discover none")
    assert f"ignores `max_weights 9`: its network has {desk.download().weight_count:,} " in said
    assert "discovers" not in said


def test_an_error_is_placed_and_the_last_good_run_stays(desk):
    desk.open(SPEC)("epoch").open(SPEC.replace("tanh", "tan h"))
    assert [each["span"][0] for each in desk["check"]["diagnostics"]] == [5]
    assert (desk["frame"]["epoch"], "last spec" in desk["state"]["status"]) == (1, True)
    assert desk.open(SPEC + "# Five.").run.epoch == 1


def test_the_downloaded_model_and_the_regions_are_those_of_nnspec_run(desk, compile_text):
    downloaded = desk.open(SPEC).finish().download()
    fit, model = desk["scene"]["fit"], compile_text(SPEC).run().model
    axes = np.meshgrid(*(np.linspace(*axis["ends"], fit["count"]) for axis in fit["axes"]))
    points = dict(zip("xy", map(np.ravel, axes), strict=True))
    found, wanted = (each.predict(points) for each in (downloaded, model))
    np.testing.assert_allclose(found["label=a"], wanted["label=a"], atol=1e-6)
    lead = unpacked(desk["frame"]["fit"]["confidence"]) * (
        1 - 2 * unpacked(desk["frame"]["fit"]["classes"])
    )
    np.testing.assert_allclose(lead, 2 * wanted["label=a"] - 1, atol=1e-5)


@pytest.mark.parametrize("text", [SPEC, LINE])
def test_a_set_weight_leaves_the_rest_of_the_network_and_the_encoders_as_they_were(desk, text):
    earlier = desk.open(text)("epoch").run
    weights = np.r_[1.25, earlier.weights[1:]]
    run = desk("weights", places=[0], values=[1.25]).run
    np.testing.assert_allclose(run.weights, weights, rtol=1e-3)
    assert (run.epoch, run.plan.inputs, run.plan.targets) == (
        0,
        earlier.plan.inputs,
        earlier.plan.targets,
    )
    assert desk("weights", places=[0], values=[-1]).run.weights.tolist() == [-1, *run.weights[1:]]
    assert "weights" not in desk("unset").text
    np.testing.assert_array_equal(desk.run.weights, earlier.first_weights)


def test_the_error_surface_holds_its_minimum_and_stays_put_for_a_new_start(desk):
    surface = desk.open(LINE)["scene"]["surface"]
    x, y = np.meshgrid(*(np.linspace(*axis["ends"], surface["count"]) for axis in surface["axes"]))
    r = np.corrcoef([0, 1, 2, 3], [1, 3.5, 5, 7.5])[0, 1]  # both columns are standardised
    np.testing.assert_allclose(
        unpacked(surface["losses"]), np.ravel(1 - 2 * r * x + x**2 + y**2), atol=1e-5
    )
    assert x.min() < r < x.max() and y.min() < 0 < y.max()
    start = [round(x[9, 9], 2), round(y[9, 9], 2)]
    desk("epoch")("weights", places=surface["places"], values=start, afresh=True)
    assert desk["scene"]["surface"]["axes"] == surface["axes"]
    np.testing.assert_allclose(unpacked(desk["frame"]["path"])[:2], start, rtol=1e-6)


def test_stepping_shows_the_traces_numbers_and_marks_their_weights(desk, cli_json, write):
    step = cli_json("trace", write("spec.nn", SPEC))["steps"][0]
    desk.open(SPEC)("row")("row")

    def lines():
        every = (x for block in desk["arithmetic"]["blocks"] for x in block.get("lines", ()))
        return {
            "".join(x["cells"][0]): (float(x["cells"][2][0].replace("−", "-")), x["marks"])
            for x in every
        }

    hidden = step["layers"][0]
    assert desk["arithmetic"]["title"].startswith(f"Row {step['examples'][1]}, 2 of 5")
    assert lines()["net4"] == (
        pytest.approx(hidden["nets"][1][1], 1e-3),
        {"unit": 4, "places": [2, 3, 5]},
    )
    assert lines()["δ3"] == (
        pytest.approx(hidden["deltas"][1][0], 1e-3),
        {"unit": 3, "places": [6, 8]},
    )
    assert "Δw23" not in lines()
    desk("batch")
    assert lines()["Δw23"] == (pytest.approx(hidden["weight_changes"][0][1], 1e-3), {"places": [1]})
    assert "forwards only" in desk.finish()("row")["arithmetic"]["title"]


def test_divergence_keeps_its_curve_and_gives_no_model(desk):
    desk.open(LINE.replace("0.1", "50")).finish()
    assert desk["state"]["fault"] and desk["frame"]["curves"]["diverged"]
    assert (np.diff(unpacked(desk["frame"]["curves"]["losses"]["train"])) > 0).all()
    assert "diverged" in desk("model")["notice"]["text"]


def test_a_point_joins_the_generated_rows_and_the_axes_stay(desk):
    earlier, axes = desk.open(SPEC).run.source.table, desk["scene"]["fit"]["axes"]
    table = desk("point", at=[0.12345, 0.3], **{"class": 1}).run.source.table
    assert table["x"].numbers().tolist() == [*earlier["x"].numbers(), 0.12]
    assert table["label"].texts() == [*earlier["label"].texts(), "b"]
    assert desk["scene"]["fit"]["axes"] == axes
    assert (
        len(desk("data", name="points")("point", at=[0, 1], **{"class": 0}).run.source.table) == 3
    )


@pytest.mark.parametrize("name", list_examples())
def test_every_example_is_drawn_and_stepped(desk, name, monkeypatch):
    monkeypatch.setattr("nnspec.engines.compiled_task.CompiledTask._native_engine", lambda *_: None)
    monkeypatch.setattr("nnspec.training.rehearsal.MOST_EPOCH_WORK", 0)
    desk("data", name=name)("batch")
    assert desk.run.compiled.name == name
    assert any(
        line["marks"] for block in desk["arithmetic"]["blocks"] for line in block.get("lines", ())
    )
    assert np.isfinite(unpacked(desk["frame"]["diagram"]["weights"])).all()


@pytest.mark.parametrize(
    "line",
    [
        'data "../secret.csv"',
        'data "{outside}"',
        'data "link.csv"',
        'data "../missing.csv"',
        'data csv("../secret.csv", skip = 1)',
        'data idx("own.csv", labels = "../secret.csv")',
        'data "own.csv"; split {{ test "../secret.csv" }}',
        'data "own.csv"; encode {{ x: codebook("../secret.csv") }}',
    ],
)
def test_no_file_outside_the_folder_is_read(desk, folder, write, line):
    outside = write("secret.csv", "hush,y\n1,2\n3,4\n")
    write("root/own.csv", "x,y\na,2.5\nb,4.5\n")
    (folder.root / "link.csv").symlink_to(outside)
    desk.open(line.format(outside=outside) + "; predict y; network { output }")
    [found] = desk["check"]["diagnostics"]
    assert "not in the folder" in found["message"] and "scene" not in desk.shown


def test_saving_brings_an_examples_data_and_replaces_nobodys_file(folder, write):
    mine = write("root/iris.csv", "mine")
    document = OpenSpecsWithHistory(
        SpecVersion(folder.load_example("iris.nn")[0], "iris.nn"), folder, is_file=False
    )
    assert document.save("flowers") == "Saved `flowers.nn`, with `iris-2.csv`."
    assert len(compile_file(folder.home / "flowers.nn").compiled.dataset.table) == 150
    assert mine.read_text() == "mine"
    write("root/other.nn", "theirs")
    write("root/flowers.nn", "edited elsewhere")
    for name, cause in {
        "other.nn": "exists",
        "flowers.nn": "another program",
        "../up": "cannot be",
    }.items():
        with pytest.raises(SpecError, match=cause):
            document.save(name)


def test_a_dropped_file_says_why_a_column_is_left_out(desk, folder, write):
    rows = "".join(f"{n},{n % 7}.5,{'ab'[n % 3 > 0]}\n" for n in range(1, 41))
    name = folder.copy_to_temporary_folder(write("mine.csv", f"id,size,class\n{rows}"), "mine.csv")
    desk.open(SPEC)("files", files={name: name}, withSpec=False)
    assert [each.columns for each in desk.player.session.run.plan.inputs] == [("size",)]
    assert re.search(r"# id .*\nignore id", desk.text)


@pytest.mark.parametrize("encoders", ["target_mean", "standard, target_mean"])
def test_a_column_of_target_means_is_drawn_and_trained(desk, encoders):
    rows = "; ".join(f"{n % 5} {n % 7 / 3:.2f} {'ab'[n % 5 > 2]}" for n in range(30))
    lines = SPEC.replace("moons(rows = 20)", f"table {{ dose x label; {rows} }}")
    desk.open(f"{lines}encode {{ dose: {encoders} }}\n")
    run = desk("play").run
    assert run.setup.encoding.unit_names.count("dose:count") == 1
    assert run.epoch > 0
