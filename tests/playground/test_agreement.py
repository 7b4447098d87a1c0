"""The page's numbers are those of the model that it gives, and of `nnspec run`."""

import numpy as np
import pytest

from nnspec.compiler import compile_spec
from nnspec.playground.following import rehearse
from nnspec.registry import load_registry
from nnspec.training import rehearsal
from nnspec.views.influence import plot_input_influence
from nnspec.views.regions import plot_input_space
from nnspec.views.scores import tabulate_parts
from nnspec.views.subject import Subject
from tests.playground.desk import Desk, unpacked

RARE = """
data "parts.csv"; predict state
split { validation 30% }
network { hidden 3 tanh }
train { optimiser adam(rate = 0.1); SETTINGS }
stop when epoch >= 30
"""
BATCHES = """
data moons(rows = 12); predict label
network { hidden 2 tanh }
train { optimiser momentum(rate = 0.1); batch 4 }
stop when epoch >= 3
"""
RESTARTS = """
data moons(rows = 30); predict label; split { validation 30% }
network { hidden 2 tanh }
train { optimiser plain(rate = 0.1); batch 5; restarts 5; seed 1 }
stop when epoch >= 20
"""


def write_parts(write, rare="cracked"):
    """One part in ten is faulty, mostly at high wear."""
    wear = np.linspace(0, 10, 400)
    is_faulty = wear + np.random.default_rng(0).normal(size=400) > 9.2
    rows = (f"{x:.3f},{rare if y else 'sound'}\n" for x, y in zip(wear, is_faulty, strict=True))
    write("root/parts.csv", "wear,state\n" + "".join(rows))


@pytest.mark.parametrize("rare", ["cracked", "worn"])
def test_a_fitted_curve_is_the_probability_of_the_class_in_its_label(desk, write, run_text, rare):
    write_parts(write, rare)
    text = RARE.replace("SETTINGS", "calibrate temperature")
    model = desk.open(text).finish().download()
    scene, frame = desk["scene"]["fit"], desk["frame"]["fit"]
    wear = np.linspace(*scene["axes"][0]["ends"], scene["count"])
    assert frame["level"] == f"probability of {rare}"
    wanted = model.predict({"wear": wear})[f"state={rare}"]
    np.testing.assert_allclose(unpacked(frame["curves"]), wanted, atol=1e-4)

    result = run_text(text, data_dir=desk.folder.home)
    [plot] = plot_input_space(Subject.of_result(result))
    curve, *rows = plot.marks
    wanted = result.model.predict({"wear": curve.points[:, 0]})[f"state={rare}"]
    assert plot.y.title == f"probability of {rare}"
    np.testing.assert_allclose(curve.points[:, 1], wanted, atol=1e-4)
    dots = np.vstack([mark.points for mark in rows])
    assert dots[dots[:, 1] == 1, 0].min() > 5  # the faulty parts stand where the curve is high


def test_a_response_curve_is_the_probability_of_the_class_in_its_label(run_text):
    wear, heat = np.random.default_rng(0).uniform(0, 10, (2, 300))
    rows = {"wear": wear, "heat": heat, "age": heat[::-1]}
    rows["state"] = np.where(wear > 9, "cracked", "sound")
    text = RARE.replace('data "parts.csv"; ', "").replace("; SETTINGS", "")
    result = run_text(text.replace("tanh", "tanh; output 1 sigmoid"), data=rows)
    plots = plot_input_influence(Subject.of_result(result))
    plot = next(plot for plot in plots if plot.title == "Response to wear")
    heights = plot.marks[0].points[:, 1]
    assert plot.y.title == "probability of cracked" and heights[0] < 0.1 < 0.9 < heights[-1]


@pytest.mark.parametrize("epochs", [4, 30])
def test_the_scores_are_those_of_the_calibrated_model_that_is_downloaded(desk, write, epochs):
    write_parts(write)
    desk.open(RARE.replace("SETTINGS", "balance classes; calibrate platt"))
    for _ in range(epochs):
        desk("epoch")
    model, run = desk.download(), desk.run
    assert not np.allclose(model.committee.members[0], run.weights, atol=0.05)
    rows = run.source.table.take(run.rows.validation)
    scores = model.evaluate({"wear": rows["wear"].numbers(), "state": rows["state"].texts()})
    table = tabulate_parts({"validation": scores}, {})
    assert desk["frame"]["scores"][2][: len(table.headings)] == list(table.texts[0])
    counts = [
        [str(count or "·") for count in row] for row in scores["targets"]["state"]["confusion"]
    ]
    assert [row[1:3] for row in desk["frame"]["confusion"]["rows"][1:]] == counts


def test_a_batch_is_learnt_only_with_its_last_row(desk, run_text):
    start = desk.open(BATCHES).run.weights
    first = desk("row")["arithmetic"]["title"]
    np.testing.assert_array_equal(desk("row").download().committee.members[0], start)
    np.testing.assert_array_equal(desk("close").run.weights, start)
    assert desk("row")["arithmetic"]["title"] == first
    desk("batch")("batch")("row")  # to the first row of the epoch's last batch
    shown = unpacked(desk["frame"]["diagram"]["weights"])
    assert desk["frame"]["epoch"] == 0
    assert sorted(desk.download().committee.members[0]) == sorted(shown) != sorted(start)
    assert desk("batch")["frame"]["epoch"] == 1
    whole = run_text(BATCHES).kept.weights
    np.testing.assert_allclose(desk("row").finish().run.weights, whole, rtol=1e-4)


def test_the_page_follows_what_a_run_keeps_until_another_is_chosen(desk, run_text):
    text = RESTARTS.replace("plain(rate = 0.1)", "plain(rate = choose(0.0001, 0.3, 0.001))")
    result = run_text(text)
    assert result.kept.restart != 0
    run = desk.open(text).finish().run
    assert (run.plan, run.restart) == (result.plan, result.kept.restart)
    np.testing.assert_allclose(run.weights, result.kept.weights, rtol=1e-3)
    assert desk["scene"]["settings"]["labels"]["restart"] == f"restart {result.kept.restart}"
    desk("follow", name="restart", index=0).open(text.replace("batch 5", "batch 6"))
    assert desk.run.restart == 0


def test_a_published_rehearsal_is_not_made_again(folder, run_text, monkeypatch):
    text = RESTARTS.replace("plain(rate = 0.1)", "plain(rate = choose(0.0001, 0.3))")
    result = run_text(text)
    outcome = rehearse(compile_spec(text, "spec.nn", folder.home, load_registry(())), patience=20)
    monkeypatch.setattr(rehearsal, "MOST_EPOCH_WORK", 0)
    desk = Desk(folder, {text: outcome})
    for edition in (text, f"{text}# Mine."):
        run = desk.open(edition).run
        assert (run.plan.train, run.restart) == (result.plan.train, result.kept.restart)
    assert "kept" not in str(desk.open(text.replace("batch 5", "batch 6"))["scene"]["following"])


def test_restarts_that_take_long_are_not_waited_for(desk, monkeypatch):
    monkeypatch.setattr(rehearsal, "MOST_EPOCH_WORK", 1)
    desk.open(RESTARTS + "expect train.log_loss < 0").finish()
    assert desk.run.restart == 0 and "kept" not in str(desk["scene"]["following"])
    assert not desk["state"]["fault"] and "may keep another" in desk["state"]["status"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("restarts 5", "restarts 2; keep average", "one member of a committee of 2"),
        ("restarts 5", "restarts 3; keep vote", "one member of a committee of 3"),
        (
            "rate = 0.1); batch 5; restarts 5; seed 1",
            "rate = between(0.1, 0.2)) }; search { trials 4",
            "one candidate",
        ),
        (">= 20", ">= 20 or cross_validated(limit = 5)", "chooses the epochs"),
        (">= 20", ">= 1e9 or seconds >= 0.01", "in that time"),
        ("weights < 20", "mean.train.log_loss < 0", "means"),
        ("weights < 20", "seconds < 100", "seconds"),
    ],
)
def test_no_verdict_is_given_where_a_run_may_give_another(desk, old, new, words):
    status = desk.open(f"{RESTARTS}expect weights < 20".replace(old, new)).finish()["state"][
        "status"
    ]
    assert words in status and "Only a full run" in status
    assert "Passed" not in status and "Failed" not in status


def test_a_verdict_is_given_on_the_kept_restart_as_the_spec_trains_it(desk):
    text = RESTARTS + "expect weights < 2"
    assert "Failed" in desk.open(text).finish()["state"]["status"]
    text += "0"
    assert "Passed" in desk.open(text)["state"]["status"]
    kept = desk.run.restart
    status = desk("follow", name="restart", index=0).finish()["state"]["status"]
    assert f"keeps restart {kept}" in status and "Passed" not in status
    desk.open(text := text.replace("restarts 5", "restarts 1"))("reset")("epoch")
    assert "Passed" not in desk.open(text.replace("0.1", "0.2")).finish()["state"]["status"]
    assert "Passed" in desk("reset").finish()["state"]["status"]


@pytest.mark.parametrize("button", ["reset", "play"])
def test_a_file_that_has_changed_is_read_again(desk, write, button):
    text = RARE.replace("SETTINGS", "restarts 2") + "expect epoch > 0"
    write_parts(write)
    desk.open(text).finish()
    write("root/parts.csv", "wear,state\n1,2,3\n")
    assert "Passed" not in desk(button).finish()["state"]["status"]
    write_parts(write, "worn")
    assert "worn" in desk(button).run.source.table["state"].texts()
    assert "Passed" in desk.finish()["state"]["status"]


def test_saving_a_dropped_file_keeps_the_run_and_its_verdict(desk, folder, write):
    write_parts(write)
    folder.copy_to_temporary_folder(folder.home / "parts.csv", "mine.csv")
    text = RARE.replace("SETTINGS", "restarts 2").replace("parts", "mine") + "expect epoch > 0"
    desk.open(text)("epoch")("epoch")
    assert folder.move_temporary_files_to_home(text) == ["mine.csv"]
    assert desk("speed", value=1e-3)("play").run.epoch in (2, 3)
    assert "Passed" in desk("speed", value=0).finish()["state"]["status"]
