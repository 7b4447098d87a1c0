import re
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from nnspec.dataset import Lineage, add_made_columns
from nnspec.diagnostics import SpecError
from nnspec.encoding import Decoder, Form
from nnspec.formula.node import PRIMITIVES, walk
from nnspec.graph.operations import Map
from nnspec.model.export import cells, workbook
from nnspec.model.export.names import UniqueNames
from nnspec.model.export.program import program_of
from nnspec.model.predicting.rows import append_level_answers, make_recovered_level_outputs
from nnspec.table import table_from
from tests.model import consumers
from tests.model.cases import SPECS, new_rows, trained

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
SPREAD = ["blend", "weighted_vote"]  # cases that need several narrow sheets


@pytest.fixture(autouse=True)
def short_worksheets(monkeypatch):
    monkeypatch.setattr(workbook, "MOST_READY_ROWS", 2)


def narrow_the_sheets(patch):
    for module in (cells, workbook):
        patch.setattr(module, "MOST_COLUMNS", 70)


def expected(model):
    """What `predict` works out for each example; but nothing for one that looks back at a gap."""
    table, *_ = add_made_columns(table_from(new_rows()), data := model.prediction_data)
    rows, levels = (
        slice(Lineage(data.derived).max_lag, None),
        make_recovered_level_outputs(model, data),
    )
    answers = append_level_answers(levels, model.encoding, table, model.answers(table))
    columns = []
    for target, answer in zip([*model.encoding.targets, *levels.values()], answers, strict=True):
        if target.kind == "number":
            columns += [answer.value, *answer.bounds]
        else:
            labels = np.array([*target.classes, "ambiguous"], object)[answer.value.astype(int)]
            columns += [labels, answer.confidence, *answer.strengths.T]
    for row in np.flatnonzero(looks_at_a_gap(data)):
        for column in columns:
            column[row] = "" if column.dtype == object else np.nan
    return [list(row) for row in zip(*(column[rows] for column in columns), strict=True)]


def looks_at_a_gap(data):
    lookbacks = [x for x in Lineage(data.derived).lagging_columns if x.fill != "none"]
    plain = [replace(x, fill="none") if x in lookbacks else x for x in data.derived]
    table, *_ = add_made_columns(table_from(new_rows()), replace(data, derived=tuple(plain)))
    return np.any([np.roll(table[x.source].missing, x.steps) for x in lookbacks], axis=0)


def assert_agree(found, wanted, tolerance=1e-6):
    assert not all(np.isnan(row[-1]) for row in wanted)
    for row, right in zip(found, wanted, strict=True):
        for value, truth in zip(row, right, strict=True):
            if isinstance(truth, str):
                assert (value or "") == truth
            else:
                number = np.nan if value == "#N/A" else float(value)
                assert number == pytest.approx(truth, rel=tolerance, abs=tolerance, nan_ok=True)


@pytest.mark.parametrize("name", SPECS)
@pytest.mark.parametrize(
    "consumer", ["onnx", pytest.param("c", marks=needs_gcc), "python", "equations"]
)
def test_the_consumer_agrees_with_predict(consumer, name, tmp_path):
    model = trained(name)
    assert_agree(getattr(consumers, consumer)(model, new_rows(), tmp_path), expected(model))


@pytest.fixture(scope="module")
def answered_in_node(tmp_path_factory):
    models, folder = list(map(trained, SPECS)), tmp_path_factory.mktemp("node")
    return dict(zip(SPECS, consumers.javascript_batch(models, new_rows(), folder), strict=True))


@pytest.mark.parametrize("name", SPECS)
def test_node_agrees_with_predict(name, answered_in_node):
    assert_agree(answered_in_node[name], expected(trained(name)))


@pytest.fixture(scope="module")
def recalculated(tmp_path_factory):
    if not shutil.which("soffice"):
        pytest.skip("needs LibreOffice")
    typed, done = tmp_path_factory.mktemp("typed"), tmp_path_factory.mktemp("done")
    with pytest.MonkeyPatch.context() as patch:
        for name in SPECS:
            patch.setattr(workbook, "MOST_READY_ROWS", 50 if name == "window" else 14)
            consumers.fill_workbook(trained(name), new_rows(), typed / f"{name}.xlsx")
        trained("weighted_vote").export(typed / "untouched.xlsx")
        patch.setattr(workbook, "MOST_READY_ROWS", 14)
        narrow_the_sheets(patch)
        for name in SPREAD:
            consumers.fill_workbook(trained(name), new_rows(), typed / f"narrow_{name}.xlsx")
    consumers.recalculate(list(typed.iterdir()), done)
    return done


@pytest.mark.parametrize("name", SPECS)
def test_libreoffice_agrees_with_predict(name, recalculated):
    model = trained(name)
    assert_agree(consumers.read_workbook(model, recalculated / f"{name}.xlsx"), expected(model))


@pytest.mark.parametrize("name", SPREAD)
def test_libreoffice_follows_the_working_over_several_sheets(name, recalculated):
    model, path = trained(name), recalculated / f"narrow_{name}.xlsx"
    assert "xl/worksheets/sheet4.xml" in zipfile.ZipFile(path).namelist()
    assert_agree(consumers.read_workbook(model, path), expected(model))


def test_a_fresh_workbook_has_no_stale_cells_and_no_answers(recalculated):
    import openpyxl

    sheet = openpyxl.load_workbook(recalculated / "untouched.xlsx", data_only=True)["Predict"]
    found = {title.value: cell.value for title, cell in zip(sheet[1], sheet[2], strict=True)}
    assert found["a_filled"] == pytest.approx(trained("weighted_vote").encoding.fields[0].fill)
    assert not found["predicted_grade"]


def test_the_blend_among_the_cases_has_every_candidate():
    assert len(trained("blend").source.plan["blend"]) == 3


def test_the_cases_leave_nothing_out():
    models = [trained(name) for name in SPECS]
    assert {type(form) for m in models for form in m.encoding.forms} == set(Form.__args__)
    assert {type(t.decoder) for m in models for t in m.encoding.targets} == set(Decoder.__args__)
    steps = program_of(trained("activations")).steps
    used = {node.operation for node in walk(s.node for s in steps if isinstance(s, Map))}
    assert PRIMITIVES.keys() - used == {"chain"}  # which only slopes hold
    for name in ("vote", "decoders"):
        assert any("ambiguous" in row for row in expected(trained(name)))


def test_labels_are_text_in_the_workbook(tmp_path):
    import openpyxl

    trained("weighted_vote").export(tmp_path / "net.xlsx")
    book = openpyxl.load_workbook(tmp_path / "net.xlsx")
    labels = [cell for cell in book["Model"][1][1:] if cell.value is not None]
    assert [cell.value for cell in labels] == list(
        trained("weighted_vote").encoding.targets[0].classes
    )
    assert {cell.data_type for cell in (*labels, *book["Predict"][1])} == {"s"}
    with zipfile.ZipFile(tmp_path / "net.xlsx") as archive:
        assert b"<script>" not in archive.read("xl/sharedStrings.xml")


def test_c_allocates_nothing_and_includes_only_standard_headers(tmp_path):
    trained("encoders").export(tmp_path / "net.c")
    source = (tmp_path / "net.c").read_text("ascii")
    assert re.findall("#include <(.*)>", source) == ["math.h", "stdlib.h", "string.h"]
    assert "alloc" not in source


@pytest.mark.parametrize("ending", [".onnx", ".c", ".py", ".js", ".html", ".xlsx", ".txt"])
def test_exporting_twice_gives_the_same_bytes(ending, tmp_path):
    path = tmp_path / f"net{ending}"
    trained("perceptron").export(path)
    first = path.read_bytes()
    trained("perceptron").export(path)
    assert path.read_bytes() == first


WIDE = """
    data table {{ x y; 0 0.5; 1 1.5 }}; predict y; network {{ hidden {} tanh }}
    train {{ restarts {}; keep average }}; stop when epoch >= 0
"""


def test_the_working_of_a_wide_model_goes_on_to_another_sheet(run_text, tmp_path, monkeypatch):
    import openpyxl

    narrow_the_sheets(monkeypatch)
    run_text(WIDE.format(40, 1), engine="numpy").model.export(tmp_path / "net.xlsx")
    book = openpyxl.load_workbook(tmp_path / "net.xlsx")
    assert book.sheetnames == ["Predict", "Working2", "Model", "Help"]
    first, *_, last = (cell.value for cell in book["Working2"][2][:41])
    assert first.startswith("=TANH('Predict'!") and "SUMPRODUCT('Working2'!A2:AN2," in last


@pytest.mark.parametrize(
    ("units", "members", "cause"),
    [(17_000, 1, "a worksheet holds 16,384 columns"), (9000, 9, "over 16 worksheets")],
)
def test_a_model_too_wide_for_a_workbook_is_refused(run_text, tmp_path, units, members, cause):
    with pytest.raises(SpecError, match=cause):
        run_text(WIDE.format(units, members), engine="numpy").model.export(tmp_path / "net.xlsx")
    assert not list(tmp_path.iterdir())


def test_the_command_needs_force_and_never_replaces_its_model(cli, tmp_path):
    trained("perceptron").save(tmp_path / "model.txt")
    cli("export", "model.txt", "-o", "net.PY")
    assert "--force" in cli("export", "model.txt", "-o", "net.PY", status=2).stderr
    cli("export", "model.txt", "-o", "net.PY", "--force")
    assert "reads it" in cli("export", "model.txt", "-o", "model.txt", "--force", status=2).stderr
    assert ".onnx, .c" in cli("export", "model.txt", "-o", "net.java", status=2).stderr


def test_identifiers_are_distinct_and_never_keywords():
    names = UniqueNames(["exp"])
    wishes = ["a b", "A-B", "a_b_2", "int", "lambda", "exp", "2x", "日本", "語", "größe"]
    assert [names.reserve(wish) for wish in wishes] == [
        *("a_b", "a_b_2", "a_b_2_2", "int_2", "lambda_2", "exp_2", "x2x", "x", "x_2", "gro_e")
    ]
