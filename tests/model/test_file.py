import copy
import hashlib
import json
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import nnspec
from nnspec.diagnostics import SpecError
from nnspec.model.storage.file import pack_model, unpack_model
from nnspec.table import table_from
from tests.model.cases import SPECS, new_rows, rows_of, trained

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RELEASED = {
    "version1": ["encoders", "vote", "decoders", "lags", "window"],
    "version2": ["blend", "layers", "built_ins", "positive", "lags", "perceptron"],
    "version3": ["made", "timed", "lags", "decisions", "blend", "dates", "holidays"],
}
MUTATIONS = 50
UNTRACED = """
import numpy as np
from nnspec import hookimpl

def bent(x, *, by=1.0):
    return np.tanh(by * x)

bent.traced = False
bent.derivative = lambda x, *, by=1.0: by / np.cosh(by * x) ** 2

@hookimpl
def nnspec_activations():
    return [bent]
"""


@pytest.fixture
def path(tmp_path):
    trained("vote").save(tmp_path / "model")
    return tmp_path / "model"


def refusal(path):
    with pytest.raises(SpecError) as caught:
        nnspec.load(path)
    return caught.value.diagnostics[0]


@pytest.mark.parametrize("name", SPECS)
def test_a_loaded_model_is_the_same_model(name, tmp_path):
    trained(name).save(first := tmp_path / "first")
    loaded = nnspec.load(first)
    assert repr(loaded.predict(new_rows()).tolist()) == repr(
        trained(name).predict(new_rows()).tolist()
    )
    loaded.save(tmp_path / "second")
    assert (tmp_path / "second").read_bytes() == first.read_bytes()


def test_the_same_run_in_another_folder_gives_the_same_bytes(run_text, write, tmp_path):
    contents = set()
    for folder in ("here", "there"):
        data = write(f"{folder}/rows.csv", "x,y\n1,0.5\n2,1.5\n4,0.25\n")
        held = write(f"{folder}/held.csv", "x,y\n3,1.0\n")
        spec = f'data "{data}"\npredict y\nsplit {{ test "{held}" }}\nstop when epoch >= 2'
        run_text(spec, engine="numpy").model.save(tmp_path / "model")
        contents.add((tmp_path / "model").read_bytes())
    [content] = contents
    assert tmp_path.name.encode() not in content


def test_typed_rows_stay_out_of_the_file(run_text, tmp_path):
    spec = "data table { who x y; secret 1 0.5; private 2 1.5 }\npredict y\n"
    spec += "ignore who\nstop when epoch >= 0"
    run_text(spec, engine="numpy").model.save(tmp_path / "model")
    assert b"secret" not in (tmp_path / "model").read_bytes()


@pytest.mark.parametrize(("version", "name"), [(v, x) for v in RELEASED for x in RELEASED[v]])
def test_files_of_earlier_versions_still_give_their_answers(version, name):
    """These files are never written again: a release that cannot read them is wrong."""
    folder = Path(__file__).parent / version
    known = json.loads((folder / "answers.json").read_bytes())
    found = nnspec.load(folder / f"{name}.safetensors").predict(known["rows"])
    for title, values in known[name].items():
        if found[title].dtype.kind == "f":
            assert found[title] == pytest.approx(np.array(values, float), nan_ok=True)
        else:
            assert list(map(str, found[title])) == values


def test_an_earlier_model_learns_its_rarer_class_from_its_baseline():
    model = nnspec.load(Path(__file__).parent / "version2/blend.safetensors")
    labels = [row["yes"] for row in rows_of(60, 0)]
    found = model.evaluate(rows_of(20, 1))["targets"]["yes"]
    assert (found["positive"], found["sought"]) == (min("ny", key=labels.count), False)


@pytest.mark.parametrize(
    ("target", "key", "change"),
    [
        (0, "decision", {"positive": "neither"}),
        (0, "decision", {"miss": -2}),
        (0, "decision", {"threshold": 1}),
        (1, "interval", {"below": -1}),
        (
            1,
            "interval",
            {"ramps": [{"type": "ramp", "unit": 999, "start": 0, "end": 1, "weight": 1}]},
        ),
        (
            1,
            "interval",
            {"ramps": [{"type": "ramp", "unit": 0, "start": 1, "end": 1, "weight": 1}]},
        ),
    ],
)
def test_a_rule_or_an_interval_that_does_not_fit_is_refused(path, target, key, change):
    trained("decisions").save(path)
    _, record, tensors = unpack_model(path)
    record["encoding"]["targets"][target][key] |= change
    path.write_bytes(pack_model(record, tensors))
    assert refusal(path).code == "damaged-model"


def test_the_checksum_is_as_the_manual_says(path):
    with safe_open(path, "numpy") as file:
        checksum = json.loads(file.metadata()["nnspec"])["checksum"]
    blanked = path.read_bytes().replace(checksum.encode(), b"0" * 64, 1)
    assert hashlib.sha256(blanked).hexdigest() == checksum


def test_loading_does_not_depend_on_the_plan(path):
    _, record, tensors = unpack_model(path)
    path.write_bytes(pack_model(record | {"plan": {"of another release": 1}}, tensors))
    assert (
        nnspec.load(path).predict(new_rows()).tolist()
        == trained("vote").predict(new_rows()).tolist()
    )


def test_a_newer_file_says_so(path):
    path.write_bytes(path.read_bytes().replace(b'\\"version\\":4', b'\\"version\\":5'))
    assert refusal(path).code == "newer-model"


def test_other_files_are_not_models(tmp_path, write):
    save_file({"weights": np.ones(3)}, tmp_path / "foreign")
    for other in (tmp_path / "foreign", write("empty", ""), write("text", "a,b\n1,2\n" * 9)):
        assert refusal(other).code == "not-a-model"
    assert {refusal(other).code for other in (tmp_path, tmp_path / "absent")} == {"model-file"}


def test_every_cut_and_every_changed_byte_is_refused(path):
    content, chance = path.read_bytes(), random.Random(0)
    for _ in range(150):
        at = chance.randrange(len(content))
        path.write_bytes(content[:at])
        assert refusal(path).code == "damaged-model" or at < 64
        path.write_bytes(
            content[:at] + bytes([content[at] ^ 1 << chance.randrange(8)]) + content[at + 1 :]
        )
        assert refusal(path).code in ("damaged-model", "not-a-model", "newer-model")


def places(value):
    """Every container in a record, with each of its keys."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        if key != "plan":
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize("name", ["encoders", "decoders", "lags", "window", "decisions"])
def test_a_mutated_record_with_a_right_checksum_gives_only_diagnostics(name, tmp_path):
    path, chance, refused = tmp_path / "model", random.Random(0), 0
    trained(name).save(path)
    (_, original, tensors), rows = unpack_model(path), table_from(new_rows())
    odd = [
        None,
        True,
        0,
        -1,
        2,
        10**12,
        0.5,
        1e300,
        "",
        "a",
        "x",
        "\ud800",
        "__import__",
        [],
        [0],
        {},
    ]
    for trial in range(MUTATIONS):
        record = copy.deepcopy(original)
        (holder, key), (other, other_key) = chance.choices(list(places(record)), k=2)
        holder[key] = copy.deepcopy(chance.choice([*odd, *[other[other_key]] * 4]))
        if trial % 5 == 0:
            del holder[key]
        path.write_bytes(pack_model(record, tensors))
        try:
            model = nnspec.load(path)
        except SpecError:
            refused += 1
            continue
        with suppress(SpecError):
            model.export(tmp_path / chance.choice(["net.c", "net.py", "net.txt"]))
        with suppress(SpecError):
            model.predict(rows)
            model.evaluate(rows)
    assert MUTATIONS / 2 < refused < MUTATIONS


@pytest.mark.parametrize(
    "change",
    [
        {"votes": np.zeros(4)},
        {"votes": np.ones(3)},
        {"votes": np.ones(4, np.int64)},
        {"layers.0.biases": np.full((4, 3), np.nan)},
        {"layers.0.biases": np.zeros((3, 4))},
        {"extra": np.zeros(1)},
    ],
)
def test_tensors_that_do_not_fit_are_refused(path, change):
    _, record, tensors = unpack_model(path)
    path.write_bytes(pack_model(record, tensors | change))
    assert refusal(path).code == "damaged-model"


def test_a_huge_layer_is_refused_before_it_is_allocated(path):
    _, record, tensors = unpack_model(path)
    record["layers"][0]["heads"][0]["size"] = 10**9
    path.write_bytes(pack_model(record, tensors))
    assert "do not fit" in refusal(path).message


def test_weights_that_are_not_finite_are_never_saved(path):
    model, before = nnspec.load(path), path.read_bytes()
    model.committee.members[0, 0] = np.inf
    with pytest.raises(SpecError, match="not finite"):
        model.save(path)
    assert path.read_bytes() == before


def test_an_untraced_activation_needs_its_plugin_and_cannot_be_exported(run_text, write, tmp_path):
    plugin, path = write("bent.py", UNTRACED), tmp_path / "model"
    data = {"x": [0.5, 2.0], "y": [0.5, 1.5]}
    spec = "predict y\nnetwork { hidden 2 bent(by = 3) }\nstop when epoch >= 1"
    model = run_text(spec, data=data, plugins=[plugin]).model
    model.save(path)
    assert refusal(path).code == "missing-plugin"
    loaded = nnspec.load(path, plugins=[plugin])
    assert loaded.predict(data).tolist() == model.predict(data).tolist()
    with pytest.raises(SpecError, match="cannot be exported"):
        loaded.export(tmp_path / "net.c")
