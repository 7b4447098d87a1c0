"""The cell magic, and what IPython shows of results and errors."""

import pickle
import re
import sys
from base64 import b64decode
from dataclasses import replace
from io import BytesIO
from unittest.mock import Mock

import pytest
from PIL import Image

import nnspec
from nnspec.registry import check_plugins
from nnspec.report import notebook
from nnspec.report.html import drawing
from nnspec.training import Training

SETUP = """\
import nnspec, numpy as np
%load_ext nnspec
x = np.linspace(-1, 1, 12)
frame = {"x": x, "y": x * x}
def bent(x):
    return x + np.tanh(x)
def broken(x):
    y = 2 * x
    return y if x > 0 else 0
mine = {"activations": [bent, broken]}
"""
SPEC = "predict y\nnetwork { hidden 2 bent }\nstop when epoch >= 3\n"
MAGIC = "%%nnspec result --data frame --plugins mine --engine numpy"


@pytest.fixture
def run(shell, capsys):
    """Runs a cell after SETUP, and gives whether it succeeded and what it printed."""

    def run(cell):
        succeeded = shell.run(cell).success
        return succeeded, re.sub(r"\x1b\[\d+m", "", "".join(capsys.readouterr()))

    assert run(SETUP) == (True, "")
    return run


def test_a_cell_gives_the_result_of_compile_and_run(shell, run):
    succeeded, said = run(f"{MAGIC} --seed 5\n{SPEC}")
    names = shell.user_ns
    program = nnspec.compile(SPEC, data=names["frame"], plugins=names["mine"], seed=5)
    assert names["result"].scores == program.run(engine="numpy").scores
    assert succeeded and said.startswith("Cell In[2]") and "RMSE" in said


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        (f"{MAGIC}\n{SPEC.replace('bent', 'bnet')}", "Cell In[2]:3:20\n  |\n3 | network {"),
        (f"\n\n{MAGIC}\n{SPEC.replace('bent', 'bnet')}", "Cell In[2]:5:20"),
        (f"{MAGIC}\n{SPEC.replace('bent', 'broken')}", "Cell In[1]:9:5\n  |\n9 |     return y if"),
        (f"%%nnspec --data fram\n{SPEC}", "the nearest name is `frame`"),
        (f"%%nnspec --data frame.head()\n{SPEC}", "give a variable's name"),
        (f"%%nnspec --date frame\n{SPEC}", "unrecognized arguments: --date"),
        (f"%%nnspec 'open\n{SPEC}", "no closing quotation"),
        (f"%%nnspec frame --data frame\n{SPEC}", "the result would replace `frame`"),
        ("%%nnspec --data frame\ndata moons\npredict label", "the place of the `data` line"),
        ("nnspec.run('predict y; stop when epoch >= 1')", "text to `nnspec.compile`"),
        (f"%%nnspec class\n{SPEC}", "`class` cannot be a variable's name"),
        (f"%%nnspec --plugins bent\n{SPEC}", '{"activations": [bent]}'),
        ("x = 1\nnnspec.run('absent.nn')", "Cell In[2]:2:1\n  |\n2 | nnspec.run('absent.nn')"),
    ],
)
def test_a_fault_is_the_compilers_message_and_fails_the_cell(shell, run, cell, shown):
    succeeded, said = run(cell)
    assert not succeeded and "result" not in shell.user_ns
    assert said.startswith("error[") and shown in said
    assert "Traceback" not in said and ".py:" not in said and "get_ipython" not in said


def test_a_plugin_that_was_defined_again_is_never_run_as_it_was(shell, run):
    run("def bent(x):\n    return 2 * x")
    succeeded, said = run(f"{MAGIC}\n{SPEC}")
    assert not succeeded and "`bent` was defined again, but `mine` has the earlier one" in said
    run("mine = {'activations': [bent]}")
    assert run(f"{MAGIC}\n{SPEC}")[0]
    low, middle, high = shell.user_ns["result"].model.predict({"x": [0, 0.4, 0.8]})["predicted_y"]
    assert middle == pytest.approx((low + high) / 2, abs=1e-6)


def test_a_workers_copy_of_a_plugin_still_names_its_cell(shell, run):
    names = shell.user_ns
    copy = pickle.loads(pickle.dumps(check_plugins(names["mine"])))
    with pytest.raises(nnspec.SpecError, match=r"Cell In\[1\]:9"):
        nnspec.compile(SPEC.replace("bent", "broken"), data=names["frame"], plugins=copy)


def test_an_interrupted_cell_keeps_its_result_and_fails(shell, run, monkeypatch):
    waits = [KeyboardInterrupt()]
    await_result = Training._await_result

    def interrupt_once(training, observer):
        if waits:
            raise waits.pop()
        return await_result(training, observer)

    monkeypatch.setattr(Training, "_await_result", interrupt_once)
    succeeded, said = run(f"{MAGIC}\n{SPEC.replace('>= 3', '>= 100000000')}")
    assert not succeeded and shell.user_ns["result"].interrupted
    assert "Training was interrupted. `result` has" in said and "Traceback" not in said


def pictures(result):
    return re.findall(r'src="data:([^;]+);base64,([^"]+)" alt="([^"]+)"', result._repr_html_())


def train_classes(run_text, label):
    rows = {"a": [0, 0, 1, 1.5], "b": [0, 1, 0, 1.5], "y": [label, "no", "no", label]}
    spec = "predict y; network { hidden 2 tanh }; stop when epoch >= 3"
    return run_text(spec, data=rows, engine="numpy")


def test_a_result_has_opaque_pictures_that_are_drawn_once(run_text, monkeypatch):
    result = train_classes(run_text, "<i>$x$")
    shown = pictures(result)
    assert [title for *_, title in shown] == ["Learning curve", "Decision regions", "Diagram"]
    assert "<i>" not in result._repr_html_()
    for media_type, content, _ in shown:
        picture = Image.open(BytesIO(b64decode(content))).convert("RGBA")
        assert (media_type, picture.getpixel((0, 0))) == ("image/png", (255, 255, 255, 255))
    monkeypatch.delattr(drawing, "render_image")
    assert pictures(result) == shown


def test_a_label_that_needs_the_browsers_fonts_gets_them(run_text):
    _, (media_type, content, _), _ = pictures(train_classes(run_text, "猫"))
    assert media_type == "image/svg+xml" and "猫" in b64decode(content).decode()


def test_without_matplotlib_a_result_has_its_tables(run_text, monkeypatch):
    monkeypatch.setattr(notebook, "find_spec", lambda name: None)
    shown = train_classes(run_text, "yes")._repr_html_()
    assert "nnspec[notebook]" in shown and "Scores" in shown and "<img" not in shown


def test_a_function_of_a_reloaded_module_is_never_run_as_it_was(run, write, monkeypatch):
    monkeypatch.syspath_prepend(write("reloaded.py", "def bent(x): return x").parent)
    run("import importlib, reloaded\nmine = {'activations': [reloaded.bent]}")
    run("importlib.reload(reloaded)")
    assert run(f"{MAGIC}\n{SPEC}")[0]
    write("reloaded.py", "def bent(x): return 2 * x")
    run("importlib.reload(reloaded)")
    said = run(f"{MAGIC}\n{SPEC}")[1]
    del sys.modules["reloaded"]
    assert "`bent` was defined again" in said and "import it again" in said


def test_an_interrupted_drawing_keeps_the_result(shell, run, monkeypatch):
    monkeypatch.setattr("nnspec.notebook.magic._show", Mock(side_effect=KeyboardInterrupt))
    succeeded, said = run(f"{MAGIC}\n{SPEC}")
    assert not succeeded and shell.user_ns["result"].model
    assert (
        said.strip() == "Drawing was interrupted. Training had ended, and `result` has the result."
    )


def test_help_lists_the_options(run):
    succeeded, said = run(f"%%nnspec --help\n{SPEC}")
    assert succeeded and "--plugins NAME" in said


def test_discovered_lines_are_shown_as_code(run_text):
    result = replace(train_classes(run_text, "yes"), discovered=("let c = a < b", "let d = a"))
    assert "let c = a &lt; b\nlet d = a</pre>" in result._repr_html_()
