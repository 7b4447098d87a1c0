"""Wide tables and pictures, whose like columns are fitted together and stored as runs."""

import json
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import save

import nnspec
from nnspec import SpecError
from nnspec.dataset import Fitter, fitting
from nnspec.model.storage.file import pack_model, unpack_model
from nnspec.support.runs import fold_runs, unfold_runs
from nnspec.support.sealed import DamagedFile, unseal

SPEC = "predict label as class\nnetwork { hidden 2 tanh }\nstop when epoch >= 1\n"
LABELS = np.arange(10) % 2


def make_pictures(side):
    pictures = np.random.default_rng(0).integers(256, size=(10, side, side, 3), dtype=np.uint8)
    return {"image": pictures, "label": LABELS}


def make_table():
    random = np.random.default_rng(1)
    columns = {f"gene{n:03}": random.lognormal(size=10) for n in range(60, 140)}
    columns["gene100"][3] = np.nan
    columns |= {f"count{n}": random.integers(99, size=10) for n in range(3)}
    columns |= {f"single{n}": random.normal(size=10).astype(np.float32) for n in range(3)}
    return columns | {"kind": list("abcabcabca"), "label": LABELS}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("wide") / "model"
    nnspec.compile(SPEC, data=make_pictures(4)).run(engine="numpy").model.save(path)
    return path


@pytest.mark.parametrize("encode", ["", "encode { numbers: minmax }"])
def test_a_larger_picture_adds_only_numbers_to_the_file(encode, run_text, tmp_path):
    headers = []
    for side in (6, 12):
        model = run_text(SPEC + encode, data=make_pictures(side), engine="numpy").model
        model.save(tmp_path / "model")
        headers.append(int.from_bytes((tmp_path / "model").read_bytes()[:8], "little"))
        loaded = nnspec.load(tmp_path / "model")
        assert loaded.encoding == model.encoding
        assert loaded.source.plan == model.source.plan
        assert loaded.source.picture == model.source.picture
    assert headers[1] < headers[0] + 200


def test_a_wide_table_comes_back_exactly(run_text, tmp_path):
    text = SPEC + "encode { gene060..gene099: log }"
    model = run_text(text, data=make_table(), engine="numpy").model
    model.save(tmp_path / "model")
    stored = unpack_model(tmp_path / "model")[1]["encoding"]
    assert [x["type"] for x in stored["fields"] + stored["forms"]].count("run") >= 3
    loaded = nnspec.load(tmp_path / "model")
    assert (loaded.encoding, loaded.source.plan) == (model.encoding, model.source.plan)


def test_columns_are_fitted_together_as_they_are_alone(compile_text, monkeypatch):
    def fit():
        return compile_text(SPEC, data=make_table()).compiled.fitted.encoding

    together = fit()
    monkeypatch.setattr(fitting, "_SHORT_COLUMN", 0)
    assert fit() == together


def test_runs_of_any_names_unfold_as_they_were():
    random = np.random.default_rng(2)
    for _ in range(30):
        names = []
        for stem in random.choice(["x", "", "a0", "é 1.", "9" * 12], 3).tolist():
            first, width = int(random.choice([0, 7, 990])), random.integers(1, 4)
            names += [f"{stem}{first + n:0{width}}" for n in range(random.integers(90))]
        inputs = [{"columns": [name], "rate": int(random.random() < 0.01)} for name in names]
        record = {"names": names, "sorted": sorted(names), "plan": {"inputs": inputs}}
        folded, runs = json.loads(json.dumps(fold_runs(record)))
        unfold_runs(folded, runs)
        assert folded == record


def make_run(path, **changes):
    return {"path": path, "sorted": False, "runs": [{"item": 0, "count": 40, "name": []} | changes]}


@pytest.mark.parametrize(
    "runs",
    [
        [make_run(["names"], count=10**7)],
        [make_run(["long"], count=10**4)],
        [make_run(["names"], count=-(10**9))],
        [make_run(["names"], count=1e300)],
        [make_run(["names"], item=-1)],
        [make_run(["names"], name=[0])],
        [make_run(["names", 0])],
        [make_run(["names"]), make_run(["names"])],
        [make_run(["layers"], name=["name"])],
        [make_run(["plan", 0, "names"]), make_run(["plan"], name=["names", 0])],
        [make_run(["absent"])],
        [None],
        7,
    ],
)
def test_hostile_runs_are_refused_before_they_take_memory(runs, tmp_path):
    record = {"names": ["x1"], "long": ["x" * 10**5 + "1"], "layers": [{"name": "a1"}]}
    record |= {"plan": [{"names": ["x1"]}], "runs": runs, "version": 1, "checksum": ""}
    (tmp_path / "file").write_bytes(save({}, {"key": json.dumps(record)}))
    tracemalloc.start()
    try:
        with pytest.raises(DamagedFile, match="runs"):
            unseal(tmp_path / "file", "key", 2, sealed_since=2)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "damage",
    [
        lambda run, tensors: tensors.pop("fields.0.fill"),
        lambda run, tensors: tensors.update({"fields.0.fill": np.array([np.nan])}),
        lambda run, tensors: tensors.update({"fields.0.fill": np.zeros(49)}),
        lambda run, tensors: tensors.update({"forms.0.weights": np.zeros(0)}),
        lambda run, tensors: tensors.update({"forms.0.weights": np.zeros((2, 2))}),
        lambda run, tensors: tensors.update({"forms.1.weights": np.zeros(2)}),
        lambda run, tensors: run["first"].update(kind="category"),
        lambda run, tensors: run["columns"].append("x1"),
        lambda run, tensors: run["columns"].append(1),
        lambda run, tensors: run["columns"].pop(),
    ],
)
def test_a_damaged_run_of_columns_is_refused(damage, path, tmp_path):
    _, record, tensors = unpack_model(path)
    damage(record["encoding"]["fields"][0], tensors)
    (tmp_path / "damaged").write_bytes(pack_model(record, tensors))
    with pytest.raises(SpecError) as caught:
        nnspec.load(tmp_path / "damaged")
    assert caught.value.diagnostics[0].code == "damaged-model"


@pytest.mark.parametrize(
    "layer",
    [
        "hidden 99000 relu",
        "layer conv(90000, size = 1)",
        "layer conv(2, size = 1e18)",
        "layer conv(2, size = 1e18, padding = same)",
        "layer conv(1e18)",
    ],
)
def test_too_large_a_first_layer_is_refused_before_the_pixels_are_fitted(
    layer, compile_text, monkeypatch
):
    monkeypatch.delattr(Fitter, "encoding")
    with pytest.raises(SpecError) as caught:
        compile_text(SPEC.replace("hidden 2 tanh", layer), data=make_pictures(16))
    assert [x.code for x in caught.value.diagnostics if x.severity == "error"] == ["too-large"]


def test_the_reader_declares_whether_exports_take_a_flat_networks_picture_whole(
    path, write, run_text, tmp_path
):
    from nnspec.model.export.program import _find_picture_columns

    pictures = make_pictures(4)["image"][..., 0]
    for name, array in {"x.idx": pictures, "y.idx": LABELS.astype(np.uint8)}.items():
        sides = b"".join(side.to_bytes(4) for side in array.shape)
        write(name, bytes([0, 0, 8, array.ndim]) + sides + array.tobytes())
    text = 'data idx("x.idx", labels = "y.idx")\n' + SPEC
    run_text(text, engine="numpy").model.save(tmp_path / "model")
    assert _find_picture_columns(nnspec.load(tmp_path / "model")) == ()
    assert len(_find_picture_columns(nnspec.load(path))) == 48
