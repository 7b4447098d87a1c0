"""The live page says what happened, and leaves nothing behind from one spec or file in the next."""

import re
import sys
from functools import partial
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pytest

from nnspec.playground import data
from nnspec.playground.document import OpenSpecsWithHistory, SpecVersion
from nnspec.playground.messages import make_message, parse_message_content
from nnspec.playground.relay import PageConnection, TabWorkerRelay
from nnspec.views import plots
from tests.playground.desk import unpacked
from tests.playground.test_player import LINE, SPEC


@pytest.fixture(autouse=True)
def without_machine_code_or_rehearsals(monkeypatch):
    monkeypatch.setattr("nnspec.engines.compiled_task.CompiledTask._native_engine", lambda *_: None)
    monkeypatch.setattr("nnspec.training.rehearsal.MOST_EPOCH_WORK", 0)


def drop(desk, write, name, text):
    stored = desk.folder.copy_to_temporary_folder(write(name, text), name)
    return desk("files", files={name: stored}, withSpec=False)


def test_a_renamed_file_is_announced_and_never_mistaken_for_its_namesake(desk, write):
    rows = "x,y\n" + "".join(f"{n},{n % 7}\n" for n in range(30))
    write("root/iris.csv", rows)
    text = '# Hello.\ndata "iris.csv"\npredict y\nnetwork { output }\n'
    for name, advice in [
        ("iris-2.csv", "drop it on the page; it may be named `iris.csv`, but is not the one here"),
        ("irs.csv", "drop `irs.csv` on the page, or read `iris.csv`"),
        ("titanic.csv", "drop `titanic.csv` on the page"),
    ]:
        [fault] = desk.open(text.replace("iris.csv", name))["check"]["diagnostics"]
        assert (fault["message"], fault["help"]) == (f"there is no file `{name}`", advice)
    drop(desk.open(text), write, "iris.csv", f"{rows}30,1\n")
    assert "Your `iris.csv` is named `iris-2.csv` here" in desk["notice"]["text"]
    assert "`iris.csv` is named `iris-3.csv`" in desk("data", name="iris.nn")["notice"]["text"]


def test_a_point_that_changes_the_held_out_rows_says_so(desk):
    text, point = "data moons(rows = 40); predict label; network { output }\n", {"class": 0}
    desk.open(f"{text}split {{ validation none; test none }}")("point", at=[0, 0], **point)
    assert "notice" not in desk.shown
    desk.open(f"{text}split {{ validation 30% }}")("point", at=[0, 0], **point)
    assert "holds out other rows" in desk["notice"]["text"]


def test_a_scene_is_sent_only_with_its_first_frame(desk, monkeypatch):
    assert desk.open(SPEC)["scene"]["settings"]["labels"]["layers"].startswith("hidden ")
    earlier = desk["scene"]
    monkeypatch.setattr("nnspec.playground.scene.Scene.pack_frame", lambda *_: sys.exit())
    with pytest.raises(SystemExit):  # as Stop ends the worker
        desk.open(LINE)
    assert desk["scene"] == earlier


def test_a_run_with_a_path_trains_many_epochs_between_two_frames(desk, monkeypatch):
    desk("data", name="delta_rule.nn")
    monkeypatch.setattr("nnspec.playground.player.FRAME_SECONDS", 1e6)
    assert desk("play").run.done and len(desk.run.path) == desk.run.epoch + 1


def test_the_error_surface_widens_to_hold_a_path_that_left_it(desk):
    def holds_path():
        low, high = np.transpose([axis["ends"] for axis in desk["scene"]["surface"]["axes"]])
        path = unpacked(desk["frame"]["path"]).reshape(-1, 2)
        return ((low <= path) & (path <= high)).all()

    desk("data", name="valley.nn")("control", name="optimiser", value="momentum")
    first = desk.open(desk.text.replace("300", "40"))["scene"]["surface"]["axes"]
    assert desk.finish()["frame"]["epoch"] == 40 and holds_path()
    assert desk["scene"]["surface"]["axes"] != first
    first = desk.open(LINE.replace("0.1", "50"))["scene"]["surface"]["axes"]
    assert desk.finish()["scene"]["surface"]["axes"] == first and not holds_path()


def test_a_second_click_on_one_place_starts_there_again(desk):
    places = desk.open(LINE)["scene"]["surface"]["places"]
    for _ in range(2):
        desk("weights", places=places, values=[0.5, 0.1], afresh=True)
        assert desk["state"]["playing"] and desk.run.epoch < 30
        assert desk.finish().run.epoch == 30


def test_unsetting_weights_spares_the_frozen_ones(desk):
    earlier = desk("data", name="valley.nn").run
    run, free = desk("unset").run, earlier.setup.task.free
    np.testing.assert_array_equal(run.weights[~free], earlier.weights[~free])
    assert (run.weights[free] != earlier.weights[free]).all()
    assert not desk["check"]["controls"]["unset"]


def test_a_runs_labels_give_its_data_its_split_and_each_rate_that_trained_it(desk):
    desk.open(SPEC.replace("20", "20, noise = 0.3") + "split { validation 40% }")("epoch")
    for rate in (0.2, 0.3):  # the first trains nothing
        desk("control", name="rate", value=rate)
    labels = set(desk["scene"]["settings"]["labels"].values())
    assert {"rate 0.1 → 0.3", "noise 0.3", "validation 40%"} <= labels
    assert "rate 0.3" in desk("reset")["scene"]["settings"]["labels"].values()


@pytest.fixture
def relay(folder):
    """A relay whose worker does nothing, with a function that gives it a command."""
    document = OpenSpecsWithHistory(SpecVersion(SPEC, "spec.nn"), folder, is_file=False)
    relay = TabWorkerRelay(document, SimpleNamespace(send=lambda _: None))
    relay.page = PageConnection(relay, is_returning=False)

    def ask(do, **details):
        relay.obey({"do": do, **details}, relay.page)
        return {x.kind: parse_message_content(x) for x in relay.take_unsent_messages(relay.page)}

    relay.ask = ask
    return relay


def test_pins_stay_with_their_spec_and_a_sixth_is_refused(relay):
    relay._queue_message_for_page(make_message("scene", {"settings": 0, "fit": 0, "surface": 0}))
    relay._queue_message_for_page(make_message("frame", {"curves": 0, "fit": 0, "path": 0}))
    pins = [relay.ask("pin") for _ in range(5)][-1]["pins"]
    refusal = relay.ask("pin")
    assert "unpin one" in refusal["notice"]["text"] and "pins" not in refusal
    assert relay.ask("open", text=LINE, name="line.nn", saved=True)["pins"] == []
    assert relay.ask("undo")["pins"] == pins and len(pins) == 5


@pytest.mark.parametrize(("on_disk", "said"), [(LINE, "Saved"), ("# Another.", "exists")])
def test_a_dropped_spec_is_saved_back_only_over_the_file_that_it_was(relay, write, on_disk, said):
    path = write("root/line.nn", on_disk)
    relay.ask("open", text=LINE, name="line.nn", saved=True)
    relay.ask("type", text=LINE + "# More.", stroke=1)
    assert said in relay.ask("save", name="line.nn")["notice"]["text"]
    assert path.read_text() == (LINE + "# More." if said == "Saved" else on_disk)


def test_after_a_run_has_ended_nothing_trains_unasked_and_a_step_says_why(desk):
    desk.open(SPEC)("epoch")("epoch")("speed", value=0.001)("play")
    desk.open(SPEC.replace(">= 4", ">= 1"))
    desk("speed", value=0)
    while desk["state"]["playing"]:
        desk.player.work()
    assert "has ended" in desk("epoch")["notice"]["text"]
    desk("weights", places=[0], values=[1.5])
    assert (desk["state"]["playing"], desk.run.epoch) == (False, 0)


def test_a_growing_loss_is_called_diverging_on_the_page_and_by_a_run(desk, compile_text):
    text = LINE.replace("0.1", "1.1")  # each step multiplies the error by 1.2
    growth = float(f"{1.2**60:.1g}")
    state = desk.open(text).finish()["state"]
    said = re.search(r"Diverging: the loss has grown ([\d,]+)-fold", state["status"])[1]
    assert state["fault"] and growth / 100 < float(said.replace(",", "")) < growth
    result = compile_text(text).run(engine="numpy", watch=True)
    assert [x.code for x in result.diagnostics if said in x.message] == ["diverging"]
    assert desk.open(LINE.replace("0.1", "50")).finish()["frame"]["kept"] is None


def test_the_data_menu_names_the_example_or_what_the_spec_reads(desk):
    def shown():
        return desk["check"]["controls"]["data"]

    desk("data", name="iris.nn")
    assert shown() == "iris.nn"
    desk("control", name="rate", value=0.5)
    assert shown() == "iris.csv"
    desk("data", name="points")
    assert shown() == "typed rows"


@pytest.mark.parametrize("example", ["iris.nn", "spirals.nn", "valley.nn", "convolution.nn"])
def test_other_data_after_an_example_gives_a_sound_spec_without_its_comments(desk, example):
    session = desk("data", name=example).player.session
    opened = session.version
    for name in ("points", "sine"):
        session.version = opened
        session.rewrite(partial(data.use_generated_data, name=name, folder=desk.folder))
        assert session.errors(desk.text) == [] and "#" not in desk.text


def test_passing_through_an_optimiser_loses_neither_the_batch_nor_the_rate(desk):
    before = desk.open(SPEC.replace("0.1", "0.07"))["check"]["controls"]
    for name in ("conjugate_gradient", "rprop", "plain"):
        desk("control", name="optimiser", value=name)
    assert desk["check"]["controls"] == before


def test_weights_have_the_reports_colours():
    script, style = (
        (files("nnspec.playground") / "page" / x).read_text("utf-8")
        for x in ("plot.js", "page.css")
    )
    for sign, colour in (("positive", plots.BLUE), ("negative", plots.RED)):
        assert f'{sign.upper()} = "{colour}"' in script
        assert f".{sign} {{ color: {colour}" in style


def test_a_chosen_restart_is_not_that_of_the_next_example(desk):
    assert desk("data", name="xor.nn")("follow", name="restart", index=2).run.restart == 2
    assert desk("data", name="spirals.nn").run.restart == 0


def test_a_dropped_file_inherits_no_comments_and_no_split(desk, write):
    def rows(first):
        return f"{first},size,y\n" + "".join(f"{n},{n % 7}.5,{n % 5}.25\n" for n in range(1, 41))

    desk("data", name="overfitting.nn")
    drop(desk, write, "same.csv", "x,y\n" + "".join(f"{n % 9}.5,{n % 5}.2\n" for n in range(40)))
    assert desk.run.plan.split.validation.share == 0.3 and "Overfitting" not in desk.text
    first = drop(desk, write, "a.csv", rows("id")).text
    assert "# id" in first
    assert drop(desk, write, "b.csv", rows("row").replace("size", "mass")).text == (
        first.replace("a.csv", "b.csv").replace(" id", " row")
    )
