"""Models of pictures in each export's real consumer."""

import re
import runpy
import shutil
from collections import Counter
from functools import cache

import numpy as np
import pytest

import nnspec
from nnspec.diagnostics import SpecError
from nnspec.model.export import c, program, workbook
from nnspec.table import table_from
from tests.model import consumers
from tests.model.test_export import assert_agree, needs_gcc

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHAPE = 6, 5, 2
PIXELS = [f"p{n}" for n in range(60)]
PLUGIN = """
from dataclasses import dataclass
import numpy as np
from nnspec import hookimpl

@dataclass(frozen=True)
class Attend:
    shaped = True
    def start(self, shape, random):
        return {name: random.normal(size=(shape[-1], 3)) for name in "qkv"}
    def forward(self, x, p):
        q, k, v = (x.reshape(-1, x.shape[-1]) @ p[name] for name in "qkv")
        scores = q @ k.T
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        return shares / shares.sum(axis=1, keepdims=True) @ v

@dataclass(frozen=True)
class Odd:
    shaped = True
    def start(self, shape, random):
        return {"across": random.normal(size=(shape[1] + 2, 1))}
    def forward(self, x, p):
        x = np.pad(x[::-1], [(0, 2), (1, 1), (0, 0)]) * p["across"]
        tiles = np.lib.stride_tricks.sliding_window_view(x, (2, 3), axis=(0, 1))
        return tiles.sum(axis=(3, 4))[[0, 3, 1]]

@hookimpl
def nnspec_layers():
    return [Attend, Odd]
"""
RESIDUAL = """network {
    shape [6, 5, 2]
    layer conv(3, size = [2, 3], padding = same)
    layer batch_norm relu as a
    layer conv(3, padding = same) prelu as b
    layer add relu from a, b
    layer max_pool(2) as c
    layer conv(2, size = 1) tanh as d
    layer conv(4, size = 2, stride = [2, 1], padding = same) leaky_relu from c, d
    layer average_pool([1, 2])
    layer average_pool(all)
}"""
SPECS = {
    "residual": RESIDUAL,
    "double": RESIDUAL + "\ntrain { precision double }",
    "committee": """network { shape [6, 5, 2]; layer batch_norm; layer conv(2, stride = 2) sigmoid
        hidden 3 linear; layer batch_norm relu }
        train { restarts 2; keep average }""",
    "own": "network { shape [6, 5, 2]; layer conv(2, size = 2) gelu; layer odd; layer attend }",
    "made": """let q = p0 - p1; inputs q, p1..p5
        network { shape [1, 3, 2]; layer conv(2, size = 2) relu; layer max_pool(2) }""",
    "beside": """network { shape [3, 4, 2]; layer conv(2) relu as seen from p4..p27
        hidden 3 tanh from p0, seen, p59 }
        inputs p0, p4..p27, p59""",
    "blend": """split { validation rotating }; train { restarts 2; keep average }
        candidate one { network { shape [6, 5, 2]; layer conv(2) relu; layer max_pool(2) } }
        candidate two { encode { numbers: minmax }; network { shape [6, 5, 2]; layer conv(1) } }
        search { keep blend }""",
}


def columns(count, seed):
    pixels = np.random.default_rng(seed).integers(256, size=(count, 60)).astype(float)
    return dict(zip(PIXELS, pixels.T, strict=True))


ROWS = [{name: str(x[n]) for name, x in columns(8, 1).items()} for n in range(8)]
ROWS[7]["p7"] = ""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    (plugin := tmp_path_factory.mktemp("plugins") / "shaped.py").write_text(PLUGIN)

    @cache
    def train(name):
        data = columns(30, 0) | {"kind": list("abc") * 10}
        text = f"predict kind\n{SPECS[name]}\nstop when epoch >= 3"
        spec = nnspec.compile(text, data=data, plugins=[plugin])
        return spec.run(engine="numpy", jobs=1).model

    return train


def expected(model):
    return [list(row) for row in model.predict(table_from(ROWS)).tolist()]


@pytest.mark.parametrize(
    ("consumer", "name"),
    [
        *(("onnx", name) for name in SPECS),
        *(("equations", name) for name in ("residual", "committee", "own")),
        *(("python", name) for name in ("residual", "own", "made", "beside")),
        *(pytest.param("c", name, marks=needs_gcc) for name in ("double", "beside")),
    ],
)
def test_the_consumer_agrees_with_predict(consumer, name, trained, tmp_path):
    found = getattr(consumers, consumer)(model := trained(name), ROWS, tmp_path)
    assert_agree(found, expected(model), 1e-12 if name == "double" else 1e-5)


def test_node_agrees_with_predict(trained, tmp_path):
    answers = consumers.javascript_batch(list(map(trained, SPECS)), ROWS, tmp_path)
    for name, found in zip(SPECS, answers, strict=True):
        assert_agree(found, expected(trained(name)), 1e-12 if name == "double" else 1e-5)


@pytest.mark.parametrize("consumer", ["onnx", pytest.param("c", marks=needs_gcc)])
def test_single_precision_agrees_with_predict(consumer, trained, tmp_path):
    found = getattr(consumers, consumer)(model := trained("residual"), ROWS, tmp_path, "single")
    assert_agree(found, expected(model), 1e-4)


def test_libreoffice_agrees_with_predict(trained, tmp_path, monkeypatch):
    if not shutil.which("soffice"):
        pytest.skip("needs LibreOffice")
    monkeypatch.setattr(workbook, "MOST_READY_ROWS", 1)
    consumers.fill_workbook(model := trained("residual"), ROWS[7:], tmp_path / "net.xlsx")
    consumers.recalculate([tmp_path / "net.xlsx"], tmp_path / "done")
    found = consumers.read_workbook(model, tmp_path / "done" / "net.xlsx")
    assert_agree(found, expected(model)[7:], 1e-5)


@pytest.mark.parametrize("precision", ["single", "double"])
def test_onnx_has_its_own_nodes_and_turns_the_picture_once(precision, trained, tmp_path):
    import onnx

    trained("residual").export(tmp_path / "net.onnx", precision)
    graph = onnx.load(tmp_path / "net.onnx").graph
    [picture] = graph.input
    assert [x.dim_value for x in picture.type.tensor_type.shape.dim] == [0, *SHAPE]
    counts = Counter(node.op_type for node in graph.node)
    wanted = {"Conv": 4, "BatchNormalization": 1, "MaxPool": 1, "AveragePool": 1, "Relu": 2}
    wanted |= {"GlobalAveragePool": 1, "PRelu": 2, "Transpose": 1, "Pad": 0, "Gather": 1}
    assert {name: counts[name] for name in wanted} == wanted
    [normalising] = (node for node in graph.node if node.op_type == "BatchNormalization")
    arrays = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    model = trained("residual")
    stored = model.network.unpack(model.committee.members[0])["a"]
    for name, key in zip(normalising.input[1:], stored, strict=True):
        assert arrays[name] == pytest.approx(stored[key], rel=1e-4, abs=1e-7)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [("blend", ["picture"]), ("beside", ["picture", "p0", "p59"]), ("made", PIXELS[:6])],
)
def test_pixels_are_one_input_unless_they_serve_a_formula(name, inputs, trained):
    assert [column.name for column in program.program_of(trained(name)).columns] == inputs


def test_c_has_no_table_but_the_weights(trained, tmp_path):
    (model := trained("residual")).export(tmp_path / "net.c")
    source = (tmp_path / "net.c").read_text()
    assert "double picture[60];" in source and "const long net_" not in source
    tables = re.findall(r"static const \w+ \w+\[\] = \{(.*?)\}", source, re.DOTALL)
    assert sum(table.count(",") for table in tables) <= model.weight_count + 3 * len(PIXELS) + 10


@needs_gcc
def test_c_uses_the_memory_of_spent_steps_again(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(c, "FEWEST_SHARED", 2)
    for name in ("own", "residual"):
        assert_agree(consumers.c(trained(name), ROWS, tmp_path), expected(trained(name)), 1e-5)
    [size] = re.findall(r"double DOUBLES\[(\d+)\]", (tmp_path / "net.c").read_text())
    assert int(size) <= 4 * 6 * 5 * 3


def test_python_takes_a_picture_in_its_own_shape_or_flat_or_by_name(trained, tmp_path):
    trained("residual").export(tmp_path / "net.py")
    predict = runpy.run_path(tmp_path / "net.py")["predict"]
    picture = np.arange(60, dtype=np.uint8).reshape(SHAPE)
    named = dict(reversed(list(zip(PIXELS, range(60), strict=True))))
    assert predict(picture) == predict(list(range(60))) == predict(named)
    with pytest.raises(ValueError, match=r"shape \(2, 6, 5\), and must have \(6, 5, 2\)"):
        predict(picture.transpose(2, 0, 1))


@pytest.mark.parametrize("ending", [".txt", ".xlsx"])
def test_a_format_without_loops_refuses_large_convolutions(ending, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(program, "MOST_TERMS", 3000)
    with pytest.raises(SpecError, match="terms") as refusal:
        trained("residual").export(tmp_path / f"net{ending}")
    assert refusal.value.diagnostics[0].help == "export it as ONNX, C, Python or JavaScript"
