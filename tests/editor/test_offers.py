import pytest

from nnspec.editor.analysis import Analyser
from nnspec.editor.cursor import candidate_names, cursor_after
from nnspec.editor.offers import Offers
from nnspec.registry import load_registry

REGISTRY = load_registry()


@pytest.mark.parametrize(
    ("text", "offered", "not_offered"),
    [
        ("", "predict", "batch"),
        ("train { batch 1 }\nne", "network", "batch"),
        ("train {\n  batch 1\n  op", "optimiser", "predict"),
        ("data ", "moons", "adam"),
        ("monotone { ", "size", "rising"),
        ("monotone { size: ", "falling", "standard"),
        ("data spirals(", "turns", "path"),
        ("train { optimiser ", "rprop", "tanh"),
        ("train { optimiser choose(adam, ", "rprop", "rate"),
        ("train { optimiser adam(rate = 0.1,\n", "beta1", "adam"),
        ("train { optimiser rprop(variant = ", '"rprop+"', "step"),
        ("train { keep ", "vote", "single"),
        ("train { balance rows(", "size", "adam"),
        ("network { hidden ", "auto", "tanh"),
        ("network { hidden 4 ", "tanh", "auto"),
        ("network { hidden 4 tanh { ", "dropout", "hidden"),
        ("network { hidden 4 tanh as a; hidden 2 tanh from ", "a", "hidden2"),
        ("network { ", "layer", "dropout"),
        ("network { layer ", "layer_norm", "tanh"),
        ("network { layer choose(scale, ", "layer_norm", "from"),
        ("network { layer layer_norm ", "tanh", "scale"),
        ("network { layer conv(8) relu ", "from", "tanh"),
        ("network { layer conv(8) leaky_relu(", "slope", "filters"),
        ("network { layer conv(8, padding = ", "same", "filters"),
        ("network { layer conv(8) relu { ", "mask", "hidden"),
        ("network { layer conv(8) { freeze ", "biases", "mask"),
        ("network { layer conv(8); layer batch_norm { ", "freeze", "init"),
        ("network { sh", "shape", "dropout"),
        ("network { layer maxout(", "units", "tanh"),
        ("network { layer scale { ", "l1", "mask"),
        ("network { layer scale { freeze ", "weights", "biases"),
        ("network { layer scale; hidden 2 tanh; layer glu(2) from ", "scale1", "glu1"),
        ("network { layer scale as a; hidden 2 tanh; output from ", "hidden1", "scale1"),
        ("network { hidden 4 tanh from ", "categories", "hidden1"),
        ("train { clip ", "none", "adam"),
        ("can", "candidate", "prefer"),
        ("candidate a { ", "stop", "split"),
        ("candidate a { train { keep ", "average", "blend"),
        ("candidate a { encode { size: ", "standard", "size"),
        ("candidate a { stop when ", "patience", "test.auc"),
        ("network { hidden 2 tanh as a }; candidate b { network { output from ", "input", "a"),
        ("search { keep ", "blend", "average"),
        ("search { by ", "validation.auc", "random"),
        ("split { by ", "random", "validation.auc"),
        ("let a = 2 * log(", "size", "predict"),
        ("let a = size +\n  ", "sqrt", "predict"),
        ("where size > 0 and ", "missing", "adam"),
        ("time ", "size", "per"),
        ("time size ", "per", "size"),
        ("decide ", "threshold", "size"),
        ("decide cost(", "false_alarm", "size"),
        ("split { test ", "from", "size"),
        ("predict ", "size", "numbers"),
        ("predict size as ", "winner", "size"),
        ("inputs a,\n  ", "size", "predict"),
        ("inputs a..", "size", "predict"),
        ("inputs lags(change(", "size", "numbers"),
        ("encode { ", "numbers", "standard"),
        ("encode { size: ", "standard", "size"),
        ("split { by grouped(", "size", "random"),
        ("stop when train.", "train.mse", "test.mse"),
        ("stop when epoch > 1 or (", "patience", "adam"),
        ("stop when patience(", "n", "epoch"),
        ("expect ", "test.auc", "patience"),
        ("data csv(", "separator", "size"),
        ("data 'slip\ntrain { ", "batch", "predict"),
    ],
)
def test_what_is_offered(text, offered, not_offered):
    names = {offer.name for offer in Offers(cursor_after(text), REGISTRY, {"size": "numbers"})}
    assert offered in names
    assert not_offered not in names


@pytest.mark.parametrize("text", ["predict a  # tra", "data table {\n  a b\n  1 "])
def test_nothing_is_offered_in_a_comment_or_a_table(text):
    assert cursor_after(text) is None


@pytest.mark.parametrize("data", ['data csv(\n"a.csv")', "data table { x y; 1 a; 2 ? }"])
def test_columns_are_found_in_an_unfinished_spec(data, write, tmp_path):
    write("a.csv", "x,y\n1,a\n2,\n")
    columns = Analyser(REGISTRY).columns(f"predict data\n{data}\ntrain {{ (", tmp_path / "a.nn")
    assert columns == {"x": "numbers; 0 of 2 missing", "y": "categories; 1 of 2 missing"}


def test_a_table_is_read_once_however_the_spec_changes(write, tmp_path, monkeypatch):
    write("a.csv", "x,y\n1,a\n2,b\n")
    analyser = Analyser(REGISTRY)
    assert analyser.analyse('data "a.csv"; predict y', tmp_path / "a.nn").diagnostics == []
    monkeypatch.setattr("nnspec.compiler.problem.data.read", None)
    (fault,) = analyser.analyse('data "a.csv"; predict z', tmp_path / "a.nn").diagnostics
    assert fault.code == "unknown-column"


def test_prefer_offers_the_candidates_wherever_they_stand():
    before = "candidate a {}; inputs candidate; search { prefer "
    names = candidate_names(before + "}\ncandidate b { train {")
    assert [offer.name for offer in Offers(cursor_after(before), REGISTRY, {}, names)] == ["a", "b"]


def test_a_candidate_has_the_sizes_of_its_layers_unless_they_are_searched(write, tmp_path):
    write("a.csv", "x,y\n1,a\n2,b\n3,a\n4,b\n")
    text = """data "a.csv"; predict y; inputs x; split { validation 2 }
candidate a { network { hidden choose(2, 3) tanh } }
candidate b { network { hidden 5 tanh } }"""
    [(span, description, _)] = Analyser(REGISTRY).analyse(text, tmp_path / "a.nn").layers
    assert (span.line, span.column) == (3, 25)
    assert description == "hidden1: 1 input to 5 units; weights 5 × 1, biases 5"


def test_made_columns_are_offered_like_the_datas_own(tmp_path):
    text = 'data table { x y; 1 2 }\nlet "a b" = x * 2\nlet c = \npredict '
    assert list(Analyser(REGISTRY).columns(text, tmp_path / "a.nn")) == ["x", "y", "a b", "c"]
