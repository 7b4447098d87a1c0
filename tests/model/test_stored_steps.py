"""A plugin layer's steps in a model file, which is untrusted although its checksum is right."""

import copy
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest

import nnspec
from nnspec.diagnostics import SpecError
from nnspec.engines.runner import Runner
from nnspec.graph import Graph, Parameter, builder
from nnspec.graph.operations import Input, Weights, walk
from nnspec.graph.windows import Windows
from nnspec.model.export import program
from nnspec.model.storage import layer_steps
from nnspec.model.storage.file import pack_model, unpack_model
from nnspec.network.layers import Layer, Network
from nnspec.sklearn import SpecRegressor
from nnspec.table import table_from
from tests.model.cases import LAYERS, PLUGIN, new_rows, trained
from tests.model.test_file import places, refusal

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ODD = [None, True, 0, -1, 1, 2, 0.5, 10**6, 10**9, 10**30, "", "x0", "x9", "nan", [], [0], {}]
MUTATIONS = 60


def alter_record(steps, chance):
    """Mostly by a little, since the schema alone refuses what is far off."""
    step, other = chance.choices(steps, k=2)
    holder, key = chance.choice(list(places(step)))
    match chance.randrange(7):
        case 0:
            holder[key] = copy.deepcopy(chance.choice(ODD))
        case 1:
            del holder[key]
        case 2:
            step |= {k: copy.deepcopy(v) for k, v in other.items() if chance.random() < 0.7}
        case 3:
            del steps[chance.randrange(len(steps)) :]
        case _:
            holder, key = chance.choice([(h, k) for h, k in places(step) if type(h[k]) is int])
            old = holder[key]
            holder[key] = chance.choice([old + 1, old - 1, old * 2, old // 2, float(old)])


def altered_array(array, chance):
    match chance.randrange(4):
        case 0:
            shapes = [array[1:], array[:0], array[:1], array[None], np.tile(array, 2)]
            return chance.choice([*shapes, array[:1].reshape(())])
        case 1:
            return array.astype(chance.choice([np.float32, np.int64, bool]))
    odd = [np.nan, np.inf] if array.dtype.kind == "f" else [2**31 - 1, -(2**31)]
    array = array.copy()
    array[chance.randrange(len(array))] = chance.choice([-1, 0, 1, array.max() + 1, *odd])
    return array


@pytest.mark.parametrize("part", ["records", "arrays"])
def test_altered_steps_are_refused_or_make_a_sound_model(part, tmp_path):
    path, chance, rows, sound = tmp_path / "model", random.Random(0), table_from(new_rows()), []
    trained("layers").save(path)
    if part == "arrays":  # which only constants and irregular places need
        steps = [copies(6), step("constant", 6), step("join", 12, 1, 2)]
        with_steps(path, steps, [1, 0, 0], arrays={"steps.0.2": np.arange(6.0)})
    _, original, tensors = unpack_model(path)
    for _ in range(MUTATIONS):
        record, changed = copy.deepcopy(original), {}
        if part == "records":
            alter_record(chance.choice(record["layers"][:3])["steps"], chance)
        else:
            name = chance.choice(sorted(x for x in tensors if x.startswith("steps.")))
            changed[name] = altered_array(tensors[name], chance)
        path.write_bytes(pack_model(record, tensors | changed))
        try:
            sound.append(nnspec.load(path))
        except SpecError as fault:
            assert fault.diagnostics[0].code == "damaged-model"
    assert 0 < len(sound) < MUTATIONS / 2
    for model in sound:
        assert len(model.predict(rows)) == len(rows)  # NumPy checks every place and shape
        model.export(tmp_path / chance.choice(["net.c", "net.py", "net.txt"]))


def step(kind, size, *sources, **details):
    return {"type": kind, "size": size, "sources": list(sources), **details}


def sines(count):
    nodes = [["variable", "x0"], *(["sin", n] for n in range(count))]
    return {"nodes": nodes, "outputs": {"value": count}, "settings": {}}


def with_steps(path, steps, firsts=(0,), members=1, arrays=None):
    """Writes a model whose plugin layer puts two inputs through these steps, the first a Take."""
    trained("perceptron").save(path)
    _, record, tensors = unpack_model(path)
    [output] = record["layers"]
    steps = [step("input", 2), *steps, step("reduce", 2, len(steps), reduction="sum", stride=1)]
    own = {"name": "own", "plugin": "own", "sources": [[0, 2]], "steps": steps}
    record["layers"] = [own, output | {"sources": ["own"]}]
    tensors["layers.0.weights"] = tensors["layers.0.weights"][..., :2]
    for name in ("layers.0.weights", "layers.0.biases", "votes"):
        tensors[name.replace("0", "1")] = tensors.pop(name).repeat(members, axis=0)
    tensors |= {"steps.0.1": np.array(firsts, np.int32), **(arrays or {})}
    path.write_bytes(pack_model(record, tensors))
    return path


def copies(size):
    return step("take", size, 0, rise=0)


def test_steps_within_their_sources_and_the_limits_are_accepted(tmp_path):
    steps = [copies(4), step("map", 4, 1, formula=sines(3))]
    steps.append(step("matmul", 4, 2, 2, shape=[1, 2, 2, 2], turned=False))
    model = nnspec.load(with_steps(tmp_path / "model", steps, firsts=[1, 0], members=3))
    assert len(model.predict(new_rows())) == len(new_rows())


@pytest.mark.parametrize(
    ("steps", "options", "cause"),
    [
        ([copies(4)], {"firsts": [0, 2]}, "`take` step"),
        ([copies(4)], {"firsts": [0, -1]}, "`take` step"),
        ([step("take", 4, 0, rise=1)], {"firsts": [0, 1]}, "`take` step"),
        ([copies(4), step("slice", 2, 1, start=3)], {}, "`slice` step"),
        ([copies(4), step("map", 6, 1, formula=sines(1))], {}, "`map` step"),
        ([copies(8), step("reduce", 4, 1, reduction="max", stride=3)], {}, "`reduce` step"),
        ([copies(4), step("matmul", 4, 1, 1, shape=[1, 2, 3, 2], turned=True)], {}, "`matmul`"),
        ([copies(10**9)], {}, "too many or too large"),
        ([copies(2), *(step("join", 2**n, n - 1, n - 1) for n in range(2, 29))], {}, "too large"),
        ([copies(10**5), step("map", 10**5, 1, formula=sines(3000))], {}, "too much work"),
        ([copies(10**5)], {"members": 3000}, "too much work"),
        (
            [copies(10**6), step("matmul", 10**6, 1, 1, shape=[1, *[1000] * 3], turned=False)],
            {"members": 10},
            "too much work",
        ),
    ],
)
def test_steps_that_reach_outside_or_ask_for_too_much_are_refused(steps, options, cause, tmp_path):
    found = refusal(with_steps(tmp_path / "model", steps, **options))
    assert found.code == "damaged-model"
    assert cause in found.message


@pytest.mark.parametrize("limit", ["MOST_MODEL_VALUES", "MOST_WORK"])
def test_a_model_that_would_not_load_is_not_saved(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(layer_steps, limit, 50)
    with pytest.raises(SpecError, match="a saved model's layers may"):
        trained("layers").save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_an_export_is_refused_if_it_would_hold_far_more_numbers_than_the_model(
    run_text, write, tmp_path, monkeypatch
):
    data = {f"x{n}": np.arange(4.0) ** n for n in range(7)}
    spec = 'predict x6 as number\nnetwork { layer zoo("spread") }\nstop when epoch >= 0'
    spread = '(np.outer(np.arange(200), p["g"]) * x).max(0)'
    body = f'if self.formula == "spread": return {spread}\n        if '
    plugin = write("layers.py", LAYERS.replace("if ", body, 1))
    model = run_text(spec, data=data, plugins=[plugin], engine="numpy").model
    model.export(tmp_path / "net.c")
    monkeypatch.setattr(program, "MOST_COPIES", 500)
    with pytest.raises(SpecError, match="copies of its weights"):
        model.export(tmp_path / "net.c")


def test_a_graph_of_many_values_holds_few_examples_at_once():
    wide = builder.repeat(Input("x", 2), 2**20)
    for _ in range(20):
        wide = builder.elementwise("wide", np.negative, wide)
    outputs = {"sum": builder.reduce("sum", "sum", wide)}
    x = np.array([[1.0, 2.0], [3.0, 5.0]])
    assert [own["sum"].tolist() for _, own in Graph(outputs).blocks({"x": x})] == [
        [[4 * 2**19]],
        [[7 * 2**19]],
    ]
    assert not Runner(outputs, np.float32).bind(job_examples=np.inf).is_compiled


def test_a_new_process_predicts_without_the_plugins_files(write, tmp_path):
    files = [write("mine.py", PLUGIN), write("layers.py", LAYERS)]
    spec = 'network { hidden 7 bent; layer zoo("attention") }\nstop when epoch >= 2'
    x = np.random.default_rng(0).normal(size=(20, 3))
    fitted = SpecRegressor(spec, engine="numpy", plugins=files).fit(x, x[:, 0] * x[:, 1])
    fitted.model_.save(tmp_path / "model")
    write("pickled", pickle.dumps((fitted, x)))
    for file in files:
        file.unlink()
    script = """
import nnspec, pickle
fitted, x = pickle.load(open("pickled", "rb"))
print(fitted.predict(x).tolist())
print(nnspec.load("model").predict(x)["predicted_y"].tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.splitlines() == [str(fitted.predict(x).tolist())] * 2


PICTURES = """predict y
network {
    shape [4, 5, 2]
    layer conv(3, stride = [1, 2], padding = same) prelu
    layer batch_norm
    layer max_pool(2)
}
train { restarts 2; keep average }
stop when epoch >= 2
"""
PIXELS = {f"p{n}": x for n, x in enumerate(np.random.default_rng(0).normal(size=(40, 12)))}


@pytest.fixture(scope="module")
def pictures():
    data = PIXELS | {"y": np.arange(12) / 7}
    return nnspec.compile(PICTURES, data=data).run(engine="numpy", jobs=1).model


def test_a_model_of_pictures_loads_whole_and_holds_no_table_of_places(pictures, tmp_path):
    pictures.save(tmp_path / "model")
    loaded = nnspec.load(tmp_path / "model")
    assert np.array_equal(loaded.predict(PIXELS), pictures.predict(PIXELS))
    assert loaded.network.input_shape == (4, 5, 2)
    for before, after in zip(pictures.network.layers, loaded.network.layers, strict=True):
        assert (before.shape, before.moments) == (after.shape, after.moments)
    assert not [name for name in unpack_model(tmp_path / "model")[2] if name.startswith("steps.")]


def test_altered_layers_of_pictures_are_refused_or_make_a_sound_model(pictures, tmp_path):
    path, chance, sound = tmp_path / "model", random.Random(0), 0
    pictures.save(path)
    _, original, tensors = unpack_model(path)
    for _ in range(MUTATIONS):
        record = copy.deepcopy(original)
        alter_record(chance.choice(record["layers"][:3])["steps"], chance)
        path.write_bytes(pack_model(record, tensors))
        try:
            model = nnspec.load(path)
        except SpecError as fault:
            assert fault.diagnostics[0].code == "damaged-model"
        else:
            sound += len(model.predict(PIXELS)) == 12  # NumPy checks every place and shape
    assert 0 < sound < MUTATIONS / 2


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("pad", {"margins": [1, 1, 1, 10**9]}),
        ("pad", {"shape": [4, 5, 3]}),
        ("take", {"start": 1}),
        ("take", {"moves": [-1, 18]}),
        ("take", {"moves": [1]}),
        ("take", {"shape": [10**9, 10**9]}),
        ("convolution", {"window": [7, 3]}),
        ("convolution", {"strides": [10**9, 2]}),
        ("convolution", {"shape": [6, 7]}),
        ("pooling", {"window": [2, 4]}),
        ("pooling", {"strides": [2, 10**9]}),
    ],
)
def test_windows_and_strides_that_reach_outside_are_refused(kind, change, pictures, tmp_path):
    pictures.save(path := tmp_path / "model")
    _, record, tensors = unpack_model(path)
    steps = (x for layer in record["layers"][:3] for x in layer["steps"])
    next(x for x in steps if x["type"] == kind).update(change)
    path.write_bytes(pack_model(record, tensors))
    assert f"`{kind}` step is malformed" in refusal(path).message


def convolution_layer(name, source, side, channels, filters):
    """Makes the layer of a 3 × 3 convolution that keeps its size, without tracing it."""
    shape, count = (side, side, channels), 9 * channels * filters
    kernels = Weights("weights", count, parameter=Parameter("weights", (count,), 0))
    padded = builder.pad(Input("x", side * side * channels), shape, (1, 1, 1, 1))
    sums = builder.convolve("step", padded, kernels, Windows(padded.padded_shape, (3, 3)))
    return Layer(name, (source,), (), "conv", tuple(walk([sums])), (side, side, filters))


@pytest.mark.parametrize(
    ("side", "filters", "members", "is_accepted"),
    [(64, 128, 5, True), (64, 128, 100, False), (1000, 1, 30, False)],
)
def test_large_convolutions_are_affordable_if_their_values_fit(side, filters, members, is_accepted):
    layers = [convolution_layer("0", range(side * side * 3), side, 3, filters)]
    layers += [convolution_layer(str(n + 1), str(n), side, filters, filters) for n in range(5)]
    assert (
        layer_steps.is_plugin_cost_within_limits(Network(side * side * 3, tuple(layers)), members)
        == is_accepted
    )


def test_a_long_transfer_function_counts_as_work(tmp_path):
    _, record, tensors = unpack_model(path := with_steps(tmp_path / "model", [copies(4)]))
    formula = sines(3000)
    formula["nodes"][0][1] = "x"
    head = {"name": "waves", "size": 10**5, "formula": formula}
    wide = record["layers"][0] | {"steps": [step("input", 2), copies(10**5)], "heads": [head]}
    record["layers"].insert(1, wide | {"name": "wide"})
    tensors = {name.replace("layers.1", "layers.2"): x for name, x in tensors.items()}
    path.write_bytes(pack_model(record, tensors | {"steps.1.1": tensors["steps.0.1"]}))
    assert "too much work" in refusal(path).message
