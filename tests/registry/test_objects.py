"""Plugins given as objects do all that those of a file do."""

import importlib
import linecache
import pickle
import runpy
import sys
import textwrap
import threading

import numpy as np
import pytest

import nnspec
from nnspec.registry import check_plugins, load_registry
from nnspec.sklearn import SpecRegressor
from nnspec.testing import assert_plugin

X = np.linspace(-2, 2, 24)
DATA = {"x": X, "y": np.sin(X)}
NETWORK = "network { hidden 3 bent }; train { optimiser %s }; stop when epoch >= 3"
SPEC = "predict y; split { test none }; " + NETWORK
CELL = """
from dataclasses import dataclass
import numpy as np

BEND = 0.5

def curved(x):
    return np.sqrt(x * x + 1) - 1

def bent(x, *, tilt: float = 1.0):
    return tilt * x + BEND * curved(x)

@dataclass(frozen=True)
class Halving:
    rate: float = 0.1

    def start(self):
        return {}

    def update(self, weight, gradient, state):
        return weight - self.rate * gradient / 2, {}
"""
HOOKS = """
from nnspec import hookimpl
@hookimpl
def nnspec_optimisers():
    return [Halving]
"""
UNTRACED = "bent.traced = False\nbent.derivative = lambda x: 1 + BEND * x / np.sqrt(x * x + 1)\n"


def run_cell(text=CELL, names=None):
    """Runs code as a notebook does: in `__main__`, with no file."""
    names, file = names or {"__name__": "__main__"}, f"<cell {len(linecache.cache)}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec"), names)
    return names


def by_kind(names):
    return {"activations": [names["bent"]], "optimisers": [names["Halving"]]}


def train(plugins, optimiser="halving", engine="numpy", **options):
    program = nnspec.compile(SPEC % optimiser, data=DATA, plugins=plugins)
    return program.run(engine=engine, **options)


def loss(plugins):
    return train(plugins).scores["train"]["loss"]


def test_objects_compile_as_files_do_and_mix_with_them(write, tmp_path):
    names, file = run_cell(), write("halving.py", CELL + HOOKS)
    result = train(by_kind(names), engine="native")
    assert result.engine == "native" and not result.diagnostics
    mixed = iter([file, {"activations": names["bent"]}])
    assert loss(mixed) == pytest.approx(result.scores["train"]["loss"], rel=1e-4)
    result.model.save(tmp_path / "model.safetensors")
    nnspec.load(tmp_path / "model.safetensors").export(tmp_path / "model.py")
    answer = runpy.run_path(tmp_path / "model.py")["predict"]({"x": 0.3})["predicted_y"]
    assert answer == pytest.approx(result.model.predict({"x": 0.3})["predicted_y"][0])


@pytest.mark.parametrize("change", ["BEND = 0.25", "def curved(x): return np.tanh(x)"])
def test_what_a_later_cell_changes_takes_effect(change):
    names = run_cell()
    before = loss(by_kind(names))
    after = loss(by_kind(run_cell(change, names)))
    assert before != after == loss(by_kind(run_cell(CELL + change)))


def test_an_encoders_curve_is_traced_afresh():
    from nnspec.encoding.encoder import curve

    names = run_cell(CELL + "def shape(x): return BEND * x")
    before = curve(names["shape"])
    assert curve(run_cell("BEND = 2.0", names)["shape"]) != before


def test_a_search_and_an_estimator_take_objects():
    plugins = by_kind(run_cell())
    searched = nnspec.compile(
        "predict y; split { validation 25% }; " + NETWORK % "halving(rate = choose(0.1, 0.2))",
        data=DATA,
        plugins=plugins,
    )
    assert len(searched.run(engine="numpy", jobs=2).search.candidates) == 2
    fitted = SpecRegressor(NETWORK % "halving", plugins=plugins, engine="numpy").fit(X[:, None], X)
    copy = pickle.loads(pickle.dumps(fitted.model_))
    assert copy.predict(X[:, None])["predicted_y"].tolist() == fitted.predict(X[:, None]).tolist()


def test_an_untraced_activation_is_given_again_to_load(tmp_path):
    plugins, path = by_kind(run_cell(CELL + UNTRACED)), tmp_path / "model.safetensors"
    model = train(plugins).model
    model.save(path)
    with pytest.raises(nnspec.SpecError, match="plugins="):
        nnspec.load(path)
    assert nnspec.load(path, plugins).predict(DATA).tolist() == model.predict(DATA).tolist()


@pytest.mark.parametrize(
    ("text", "is_same"),
    [
        ("rate = 3  # which no plugin reads\n" + CELL, True),
        (CELL.replace("BEND = 0.5", "BEND = 0.6"), False),
        (CELL.replace("x * x + 1", "x * x + 2"), False),
        (CELL.replace("gradient / 2", "gradient * 2"), False),
        (CELL + UNTRACED, False),
    ],
    ids=["moved", "constant", "helper", "method", "trait"],
)
def test_a_checkpoint_resumes_only_with_the_same_code(tmp_path, text, is_same):
    path = tmp_path / "run.safetensors"
    train(by_kind(run_cell()), checkpoint=path)
    if is_same:
        resumed = train(by_kind(run_cell(text)), checkpoint=path)
        assert "resumed" in [note.code for note in resumed.diagnostics]
    else:
        with pytest.raises(nnspec.SpecError, match="other plugins"):
            train(by_kind(run_cell(text)), checkpoint=path)


def test_a_worker_gets_a_copy_of_a_cells_code():
    names = run_cell()
    copy = pickle.loads(pickle.dumps(load_registry(by_kind(names))))
    bent = copy.find("activation", "bent").definition
    assert bent is not names["bent"] and bent(X).tolist() == names["bent"](X).tolist()
    names["BEND"] = threading.Lock()
    with pytest.raises(nnspec.SpecError, match="cannot be copied to another process"):
        pickle.dumps(load_registry(by_kind(names)))


def test_a_fault_points_to_its_line():
    text = "def bent(x):\n    y = 2 * x\n    return y if x > 0 else 0\n"
    with pytest.raises(nnspec.SpecError) as refused:
        train({"activations": [run_cell(text)["bent"]]}, "plain")
    assert refused.value.diagnostics[0].span.text == "return y if x > 0 else 0"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ('{"activation": [bent]}', "the nearest kind is `activations`"),
        ('{"optimizers": [Halving]}', "the nearest kind is `optimisers`"),
        ("{3: [bent]}", "the kinds are `activations`, `layers`"),
        ('{"activations": ["bent"]}', "must be a named function or class, not `'bent'`"),
        ('{"activations": [lambda x: x]}', "must be a named function or class"),
        ('{"activations": None}', "not `None`"),
        ('{"activations": [Halving]}', "the activation `Halving` must be a function"),
        ('{"optimisers": [Halving()]}', r"not `Halving\(rate=0.1\)`"),
        ('{"optimisers": [bent]}', "must be a class"),
        ('{"losses": [Halving]}', "needs `reduction` and `error`"),
        ("[bent]", r'plugins=\{"activations": \[bent\]\}'),
    ],
)
def test_a_wrong_kind_or_object_is_refused(given, words):
    names = run_cell(CELL + textwrap.dedent(f"given = {given}"))
    with pytest.raises(nnspec.SpecError, match=words):
        load_registry(names["given"])


HELPERS = """
import threading
import numpy as np
K, UNREAD = 1.0, threading.Lock()
def scale(x): return K * x
def bent(x): return np.tanh(K * x)
"""
WAYS_TO_READ = [
    "from helpers import bent",
    "import helpers\ndef bent(x): return np.tanh(helpers.K * x)",
    "import helpers\ndef bent(x): return np.tanh(helpers.scale(x))",
    "from helpers import scale\ndef bent(x): return np.tanh(scale(x))",
]


@pytest.fixture
def helpers(write, monkeypatch):
    """A module of the user's own."""
    monkeypatch.syspath_prepend(write("helpers.py", HELPERS).parent)
    yield importlib.import_module("helpers")
    del sys.modules["helpers"]


@pytest.mark.parametrize("cell", WAYS_TO_READ)
def test_a_copy_and_a_checkpoint_follow_a_plugin_into_the_users_modules(helpers, cell):
    plugins = by_kind(run_cell(CELL + cell))
    before, helpers.K = check_plugins(plugins)[0].source, 3.0
    assert check_plugins(plugins)[0].source != before
    pickled, helpers.K = pickle.dumps(load_registry(plugins)), 1.0
    assert check_plugins(plugins)[0].source == before
    assert pickle.loads(pickled).find("activation", "bent").definition(0.5) == np.tanh(1.5)


def test_opening_a_copy_leaves_the_class_itself_alone():
    names = run_cell(CELL.replace("gradient / 2", "gradient * BEND"))
    pickle.loads(pickle.dumps(load_registry(by_kind(names))))
    names["BEND"] = 2.0
    assert names["Halving"](rate=1.0).update(0.0, 1.0, {}) == (-2.0, {})


def test_a_model_keeps_its_untraced_activation_as_it_was_trained(tmp_path):
    names, path = run_cell(CELL + UNTRACED), tmp_path / "model.safetensors"
    model = (result := train(by_kind(names))).model
    model.save(path)
    loaded, answers = nnspec.load(path, by_kind(names)), model.predict(DATA).tolist()
    names["BEND"] = 3.0
    for kept in (model, loaded, pickle.loads(pickle.dumps(result)).model):
        assert kept.predict(DATA).tolist() == answers
    with pytest.raises(nnspec.SpecError, match="`bent` is not the function that the model was"):
        nnspec.load(path, by_kind(names))


@pytest.mark.parametrize("cell", [CELL, CELL + UNTRACED], ids=["traced", "untraced"])
def test_an_estimator_pickles_with_plugins_that_cannot_be_imported(cell):
    plugins = by_kind(run_cell(cell))
    fitted = SpecRegressor(NETWORK % "halving", plugins=plugins, engine="numpy").fit(X[:, None], X)
    copy, answers = pickle.loads(pickle.dumps(fitted)), fitted.predict(X[:, None]).tolist()
    assert fitted.plugins is plugins and copy.predict(X[:, None]).tolist() == answers
    assert copy.fit(X[:, None], X).predict(X[:, None]).tolist() == answers


HOLDERS = """
from types import SimpleNamespace
@dataclass(slots=True)
class Slotted:
    k: float
    def grow(self): self.k += 1
H, A, N, S = {"a": {"k": 0.5}}, np.array([0.5]), SimpleNamespace(k=0.5), Slotted(0.5)
"""


@pytest.mark.parametrize("place", ['H["a"]["k"]', "A[0]", "N.k", "S.k"])
def test_a_number_in_a_container_is_a_constant_of_each_run(place):
    names = run_cell(CELL.replace("BEND *", f"{place} *") + HOLDERS)
    before = check_plugins(by_kind(names))[0].source
    run_cell(f"{place} = 0.25", names)
    assert loss(by_kind(names)) == loss(by_kind(run_cell(CELL + "BEND = 0.25")))
    assert check_plugins(by_kind(names))[0].source != before


@pytest.mark.parametrize(
    ("place", "change"), [("A[0]", "A[0] += 1"), ("N.k", "N.k = 2"), ("S.k", "S.grow()")]
)
def test_a_number_that_some_function_changes_is_no_constant(place, change):
    names = run_cell(CELL.replace("BEND *", f"{place} *") + HOLDERS + f"def tick(): {change}")
    with pytest.raises(nnspec.SpecError, match="to a plain variable or a setting"):
        train(by_kind(names))


def test_an_object_is_checked_by_its_kind():
    names = run_cell(CELL + "bent.derivative = lambda x: 0 * x")
    with pytest.raises(AssertionError, match="bent: slope matches"):
        assert_plugin(names["bent"], kind="activation")
    with pytest.raises(nnspec.SpecError, match="needs its `kind`"):
        assert_plugin(names["bent"])
