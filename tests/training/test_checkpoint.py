import os
import shutil
import signal
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import nnspec
from nnspec.api import Interrupted
from nnspec.compiler.recipe import facts, portfolio
from nnspec.compiler.recipe.designs import GradientDescentDesign
from nnspec.engines import EpochLoop
from nnspec.support.sealed import seal, unseal
from nnspec.training.checkpoint import KEY, VERSION
from tests.engines import scoped_plugins
from tests.model.cases import LAYERS

FIXTURES = Path(__file__).parent / "fixtures"


def comparable(result):
    return repr(result.to_json(weights=True) | {"seconds": None, "diagnostics": None})


def codes(result):
    return {each.code for each in result.diagnostics}


@pytest.fixture
def halting(monkeypatch):
    """Counts the calls of `advance`, and halts at the call `halting.after`."""
    advance = EpochLoop.advance

    def counted(self, halt, until=None):
        counted.calls += 1
        if counted.calls == counted.after:
            halt.set()
        advance(self, halt, until)

    counted.calls, counted.after = 0, None
    monkeypatch.setattr(EpochLoop, "advance", counted)
    return counted


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_a_search_resumes_again_and_again_to_the_same_result(
    compile_text, blobs, blob_spec, tmp_path, halting, engine
):
    spec = blob_spec(
        "restarts 2",
        "validation 20%; folds 2",
        "epoch >= 3",
        "search { trials 2 }",
        "between(0.01, 1)",
    )
    program = compile_text(spec, data=blobs)
    options = {"engine": engine, "jobs": 1, "watch": True}  # a watched run returns after each epoch
    whole, needed, interruptions = program.run(**options), halting.calls, 0
    while True:
        halting.calls, halting.after = 0, needed // 4 + 2
        try:
            resumed = program.run(checkpoint=tmp_path / "saved", **options)
            break
        except Interrupted as interruption:
            assert interruption.result.model is not None
            interruptions += 1
    assert interruptions == 3
    assert comparable(resumed) == comparable(whole)


@pytest.mark.parametrize(
    ("engine", "optimiser"),
    [
        ("native", "factored"),
        ("native", "langevin"),
        ("numpy", "together"),
        ("numpy", "langevin"),
        ("native", "stochastic_lm"),
    ],
)
def test_plugin_layers_and_every_kind_of_update_resume_exactly(
    compile_text, blobs, write, tmp_path, halting, engine, optimiser
):
    spec = f"""
        predict kind
        split {{ validation 20% }}
        network {{ hidden 3 prelu; layer zoo("norm") {{ dropout 0.1 }} }}
        train {{ optimiser {optimiser}; batch 16; clip 0.5; l1 0.01; average 0.8; restarts 2 }}
        stop when epoch >= 6
    """
    files, saved = [write("layers.py", LAYERS), scoped_plugins.__file__], tmp_path / "saved"
    options = {"engine": engine, "jobs": 1, "watch": True}
    whole = compile_text(spec, data=blobs, plugins=files).run(**options)
    halting.calls, halting.after = 0, 3
    with pytest.raises(Interrupted):
        compile_text(spec, data=blobs, plugins=files).run(checkpoint=saved, **options)
    resumed = compile_text(spec, data=blobs, plugins=files).run(checkpoint=saved, **options)
    assert "resumed from" in resumed.diagnostics[-1].message
    assert comparable(resumed) == comparable(whole)
    write("layers.py", LAYERS.replace("/ 4", "/ 5"))
    with pytest.raises(nnspec.SpecError, match="other plugins"):
        compile_text(spec, data=blobs, plugins=files).run(checkpoint=saved, **options)


def test_after_a_kill_the_same_command_gives_the_same_model(
    start, cli, write, blobs_file, blob_spec, tmp_path
):
    # The rule holds the first process mid-run, whatever the machine's speed.
    write(
        "slow.py",
        '''
        import os, time
        from dataclasses import dataclass
        from nnspec import hookimpl

        @dataclass(frozen=True)
        class Dawdle:
            """Never stops."""
            traced = False
            def start(self): return {}
            def update(self, scores, state):
                time.sleep(float(os.environ.get("DAWDLE", 0)))
                return False, state

        @hookimpl
        def nnspec_stopping_rules(): return [Dawdle]
    ''',
    )
    spec = write(
        "long.nn",
        blob_spec(
            "restarts 3; keep average", stop="dawdle or epoch >= 200", more='data "blobs.csv"'
        ),
    )
    command = ["run", spec, "--plugin", "slow.py", "--jobs", "2"]
    saved = tmp_path / "saved"
    process = start("nnspec", *command, "--checkpoint", saved, env=os.environ | {"DAWDLE": "0.05"})
    while not saved.exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert 0 < load_file(saved)["final/restarts0-0|ledger:epoch"][0] < 200
    resumed = cli(*command, "--checkpoint", saved, "--save", "resumed")
    cli(*command, "--save", "whole")
    assert "resumed from" in resumed.stderr
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.fixture(scope="module")
def finished_checkpoint(blobs, blob_spec, tmp_path_factory):
    path = tmp_path_factory.mktemp("finished") / "saved"
    nnspec.compile(blob_spec(), data=blobs).run(checkpoint=path)
    return path


@pytest.fixture
def saved(finished_checkpoint, tmp_path):
    return Path(shutil.copy(finished_checkpoint, tmp_path))


def test_a_finished_checkpoint_trains_nothing_more(compile_text, blobs, blob_spec, saved, halting):
    result = compile_text(blob_spec(more="# A remark.\nexpect epoch == 20"), data=blobs).run(
        checkpoint=saved
    )
    assert result.passed and halting.calls == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("rate", "another spec"),
        ("seed", "another spec"),
        ("cell", "other data"),
        ("engine", "another engine"),
    ],
)
def test_a_checkpoint_of_something_else_is_refused(
    compile_text, blobs, blob_spec, saved, change, cause
):
    data, before = blobs | {"x": blobs["x"].copy()}, saved.read_bytes()
    data["x"][7] += 1e-9 * (change == "cell")
    spec = blob_spec(rate=0.2 if change == "rate" else 0.1)
    program = compile_text(spec, data=data, seed=int(change == "seed"))
    with pytest.raises(nnspec.SpecError, match=cause):
        program.run(checkpoint=saved, engine="numpy" if change == "engine" else "native")
    assert saved.read_bytes() == before


@pytest.mark.parametrize("harm", ["truncated", "altered", "foreign", "newer"])
def test_a_file_that_is_no_sound_checkpoint_is_refused_and_kept(
    compile_text, blobs, blob_spec, saved, harm
):
    content = saved.read_bytes()
    harmed = {
        "truncated": content[:-9],
        "altered": content[:-1] + bytes([content[-1] ^ 1]),
        "foreign": b"my only copy of the thesis",
        "newer": content.replace(b'\\"version\\":4', b'\\"version\\":5'),
    }[harm]
    saved.write_bytes(harmed)
    with pytest.raises(nnspec.SpecError, match="newer" if harm == "newer" else "damaged"):
        compile_text(blob_spec(), data=blobs).run(checkpoint=saved)
    assert saved.read_bytes() == harmed


def test_a_version_1_checkpoint_still_resumes(tmp_path):
    spec, saved = FIXTURES / "resumable.nn", shutil.copy(FIXTURES / "version1.checkpoint", tmp_path)
    resumed, whole = nnspec.run(spec, checkpoint=saved), nnspec.run(spec)
    assert "resumed from" in resumed.diagnostics[-1].message
    np.testing.assert_allclose(resumed.model.committee.members, whole.model.committee.members, 1e-9)


@pytest.mark.parametrize("rows", [2000, 80000])  # its readers held a file of 2 MB in another way
def test_a_version_1_checkpoint_knows_its_data_whatever_the_size(rows, write, tmp_path):
    lines = [
        f"{n * 37 % 1009 / 7},{n * 13 % 997},{n % 45 / 4},{'' if n % 11 else n / 8},"
        + "ab"[n % 7 < 3]
        for n in range(rows)
    ]
    saved = shutil.copy(FIXTURES / f"measurements{rows}.checkpoint", tmp_path)
    write("measurements.csv", "\n".join(["x,count,level,rare,kind", *lines[::-1]]))
    with pytest.raises(nnspec.SpecError, match="other data"):
        nnspec.run(FIXTURES / "measurements.nn", data_dir=tmp_path, checkpoint=saved)
    write("measurements.csv", "\n".join(["x,count,level,rare,kind", *lines]))
    resumed = nnspec.run(FIXTURES / "measurements.nn", data_dir=tmp_path, checkpoint=saved)
    assert "resumed from" in resumed.diagnostics[-1].message


def test_recurring_long_numbers_stay_numbers_for_version_3_files(tmp_path):
    spec, saved = FIXTURES / "meters.nn", shutil.copy(FIXTURES / "meters.checkpoint", tmp_path)
    assert "resumed" in codes(nnspec.run(spec, checkpoint=saved))
    tuned = nnspec.run(spec, from_model=FIXTURES / "meters.safetensors")
    assert [field.kind for field in tuned.encoding.fields] == ["number", "number"]


def test_a_version_1_checkpoint_keeps_its_split_of_repeated_rows(tmp_path, halting):
    spec, saved = FIXTURES / "repeats.nn", shutil.copy(FIXTURES / "repeats.checkpoint", tmp_path)
    halting.after = 3
    with pytest.raises(Interrupted):  # which writes it anew, in today's version
        nnspec.run(spec, checkpoint=saved, jobs=1, watch=True)
    resumed = nnspec.run(spec, checkpoint=saved)
    # As version 1 finished without a pause.
    assert resumed.rows["test"].tolist() == [0, 1, 3, 12, 21, 23]
    assert resumed.scores["test"]["log_loss"] == pytest.approx(0.7219346964, rel=1e-6)
    assert "old-checkpoint" in codes(resumed)
    assert len(set(nnspec.run(spec).rows["test"] % 15)) == 3
    stated = spec.read_text().replace("test 20%", "test 20%; by stratified(repeats = together)")
    with pytest.raises(nnspec.SpecError, match="another spec"):
        nnspec.compile(stated, data_dir=FIXTURES).run(checkpoint=saved)


@pytest.mark.parametrize(
    ("name", "networks", "stop", "part", "score", "value", "tolerance"),
    [  # As version 1 finished without a pause. Single precision varies with the processor.
        ("two_lines", 10, "epoch >= 150", "test", "log_loss", 0.5380109, 0.02),
        ("own_lines", 2, "epoch >= 150", "test", "rmse", 0.8946979, 1e-4),
        ("stop_alone", 1, "epoch >= 30", "train", "log_loss", 0.7170674, 1e-4),
    ],
)
def test_a_version_1_checkpoint_finishes_under_the_plan_that_it_holds(
    tmp_path, halting, name, networks, stop, part, score, value, tolerance
):
    spec, saved = FIXTURES / f"{name}.nn", shutil.copy(FIXTURES / f"{name}.checkpoint", tmp_path)
    halting.after = 3
    with pytest.raises(Interrupted):  # which writes it anew, in today's version
        nnspec.run(spec, checkpoint=saved, jobs=1, watch=True)
    resumed = nnspec.run(spec, checkpoint=saved)
    assert {"held-recipe", "resumed"} <= codes(resumed)
    assert (len(resumed.runs), resumed.plan.stop.text) == (networks, stop)
    assert resumed.scores[part][score] == pytest.approx(value, rel=tolerance)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("two_lines", "kind", "kind; train { batch 7 }"),
        ("two_lines", "kind", "kind; train { budget 9 }"),
        ("two_lines", "kind", "kind; train { seed 1 }"),
        ("two_lines", "kind", "kind; stop when epoch >= 150"),
        ("two_lines", "kind", "kind; network { hidden 64 mish; hidden 64 mish }"),
        ("own_lines", "minmax", "standard"),
        ("own_lines", "32, 8", "32, 9"),
        ("stop_alone", "30", "31"),
        ("stop_alone", "30", "30; train { budget 9 }"),
        ("stop_alone", "stop when epoch >= 30", ""),
    ],
)
def test_a_version_1_checkpoint_of_the_recipe_refuses_another_spec(tmp_path, name, old, new):
    text = (FIXTURES / f"{name}.nn").read_text().replace(old, new)
    saved = shutil.copy(FIXTURES / f"{name}.checkpoint", tmp_path)
    with pytest.raises(nnspec.SpecError, match=r"another (spec|search)"):
        nnspec.compile(text, data_dir=FIXTURES).run(checkpoint=saved)


@pytest.mark.parametrize("change", ["cores", "constants"])
def test_a_checkpoint_keeps_its_recipe(compile_text, blobs, tmp_path, halting, monkeypatch, change):
    spec = "predict kind; train { budget 5; restarts 2 }; stop when epoch >= 2; search { trials 3 }"
    options = {"engine": "numpy", "jobs": 1, "watch": True, "checkpoint": tmp_path / "saved"}
    monkeypatch.setattr(facts, "available_cores", lambda: 1)
    begun = compile_text(spec, data=blobs)
    whole = begun.run(**options | {"checkpoint": None})
    halting.calls, halting.after = 0, halting.calls // 2
    with pytest.raises(Interrupted):
        begun.run(**options)
    if change == "cores":
        monkeypatch.setattr(facts, "available_cores", lambda: 16)
    else:
        monkeypatch.setattr(portfolio, "FOR_CLASSES", {GradientDescentDesign("other", (3,)): 0})
    for other in ("budget 6", "budget 5; batch 9", "budget 5; seed 1"):
        with pytest.raises(nnspec.SpecError, match="is a checkpoint of"):
            compile_text(spec.replace("budget 5", other), data=blobs).run(**options)
    later = compile_text("# A remark.\n" + spec.replace("; ", "\n\n"), data=blobs)
    assert later.compiled.to_spec() != begun.compiled.to_spec()
    resumed = later.run(**options)
    assert {"held-recipe", "resumed"} <= codes(resumed)
    assert (resumed.scores, resumed.search.spec) == (whole.scores, whole.search.spec)
    assert "held-recipe" not in codes(begun.run(**options))


NAMED = """predict kind; split { validation 20% }; stop when epoch >= 2
    candidate a { network { output } }
    candidate b { encode { numbers: robust }; network { hidden 2 tanh }; train { batch 8 } }
    search { by validation.auc; keep blend; prefer a }"""
CHOSEN = """predict kind; split { validation 20% }; stop when epoch >= 2
    train { optimiser choose(lbfgs, adam); schedule cosine }"""


def test_a_change_to_any_candidate_or_to_the_search_is_refused(compile_text, blobs, tmp_path):
    def run(spec):
        return compile_text(spec, data=blobs).run(checkpoint=tmp_path / "saved", engine="numpy")

    run(NAMED)
    changes = {
        "other candidates": [("robust", "minmax"), ("2 tanh", "2 relu"), ("batch 8", "batch 9")],
        "another search": [("auc", "loss"), ("keep blend;", ""), ("prefer a", "prefer b")],
    }
    for cause, pairs in changes.items():
        for pair in pairs:
            with pytest.raises(nnspec.SpecError, match=cause):
                run(NAMED.replace(*pair))
    reworded = NAMED.replace("batch 8", "batch 8; seed 0") + "; expect train.loss < 9"
    assert "resumed" in codes(run(reworded))


def test_a_search_resumes_from_a_record_of_its_first_plan_alone(compile_text, blobs, tmp_path):
    def run(spec):
        return compile_text(spec, data=blobs).run(checkpoint=saved, engine="numpy")

    saved = tmp_path / "saved"
    whole = run(CHOSEN)
    with pytest.raises(nnspec.SpecError, match="other candidates"):  # `lbfgs` has no schedule
        run(CHOSEN.replace("cosine", "cosine(final = 0.5)"))
    record, arrays = unseal(saved, KEY, VERSION, sealed_since=2)
    earlier = {key: part for key, part in record.items() if key not in ("candidates", "checksum")}
    saved.write_bytes(seal(KEY, earlier, arrays))
    with pytest.raises(nnspec.SpecError, match="another search"):
        run(f"{CHOSEN}; search {{ keep best; by validation.auc }}")
    resumed = run(CHOSEN)
    assert "resumed" in codes(resumed)
    assert comparable(resumed) == comparable(whole)


@pytest.mark.parametrize(
    ("name", "score", "value"),
    [("blend", "rmse", 0.61639435), ("capped", "log_loss", 0.52767936)],  # as version 2 finished
)
def test_a_version_2_checkpoint_finishes_as_it_would_have(tmp_path, name, score, value):
    saved = shutil.copy(FIXTURES / f"{name}.checkpoint", tmp_path)
    resumed = nnspec.run(FIXTURES / f"{name}.nn", checkpoint=saved, engine="numpy")
    assert "resumed" in codes(resumed)
    assert resumed.scores["test"][score] == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "line"), [("blend", "interval 80%"), ("capped", "decide threshold(0.2)")]
)
def test_a_rule_or_an_interval_can_be_added_to_a_checkpoints_spec(tmp_path, name, line):
    saved = shutil.copy(FIXTURES / f"{name}.checkpoint", tmp_path)
    program = nnspec.compile((FIXTURES / f"{name}.nn").read_text() + line, data_dir=FIXTURES)
    resumed, whole = program.run(checkpoint=saved, engine="numpy"), program.run(engine="numpy")
    [target] = resumed.model.encoding.targets
    assert "resumed" in codes(resumed) and (target.decision or target.interval)
    for score in {"width", "recall"} & whole.scores["test"].keys():
        assert resumed.scores["test"][score] == pytest.approx(whole.scores["test"][score])


@pytest.mark.parametrize(
    ("name", "rmse"),
    [
        ("gaps", 21.10560908),
        ("dated", 17.08418256),
        ("zoned", 11.04236312),
    ],  # as version 3 finished
)
def test_a_version_3_checkpoint_reads_its_rows_as_it_did(tmp_path, halting, name, rmse):
    spec, saved = FIXTURES / f"{name}.nn", shutil.copy(FIXTURES / f"{name}.checkpoint", tmp_path)
    halting.after = 3
    with pytest.raises(Interrupted):  # which writes it anew, in today's version
        nnspec.run(spec, checkpoint=saved, jobs=1, watch=True, engine="numpy")
    resumed = nnspec.run(spec, checkpoint=saved, engine="numpy")
    assert {"old-checkpoint", "resumed"} <= codes(resumed)
    assert resumed.scores["test"]["rmse"] == pytest.approx(rmse, rel=1e-3)
    resumed.model.save(tmp_path / "m.safetensors")
    table = FIXTURES / "days.csv"
    again = nnspec.load(tmp_path / "m.safetensors").predict(table)["predicted_y"]
    assert again == pytest.approx(resumed.model.predict(table)["predicted_y"], nan_ok=True)
    assert nnspec.run(spec, engine="numpy").scores["test"]["rmse"] != pytest.approx(rmse, rel=1e-3)
    with pytest.raises(nnspec.SpecError, match="is a checkpoint of"):
        text = spec.read_text().replace("test 20%", "test 30%")
        nnspec.compile(text, data_dir=FIXTURES).run(checkpoint=saved, engine="numpy")


def test_a_version_3_run_on_pictures_keeps_the_recipe_for_tables():
    pictures = np.random.default_rng(0).random((60, 6, 6))
    data, text = {"pixels": pictures, "label": [*"ab"] * 30}, "predict label"
    compiled = nnspec.compile(text, data=data).compiled
    assert any(layer.plugin for layer in compiled.plan.layers)
    plain = nnspec.compile(f"{text}; network {{ hidden 2 tanh }}", data=data).plan
    begun = compiled.as_begun(replace(plain, input_shape=()))
    assert not any(layer.plugin for layer in begun.plan.layers)
