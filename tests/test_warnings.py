"""Warnings, and wrong calls, as Python's users meet them."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest

import nnspec
from nnspec.report.html import write_report

X = np.linspace(0, 1, 30)
DATA = {"x": X, "<b>flat": np.ones(30), "y": np.sin(5 * X)}
SPEC = "predict y; network { hidden 2 tanh }; stop when epoch >= 3 or train.mse < 99"
COMPILERS, RUNS = "constant-column", "untrained"


def codes(caught):
    return [each.message.diagnostic.code for each in caught]


@pytest.fixture
def caught():
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield caught


def test_each_warning_comes_once_at_the_users_line_with_its_help(caught):
    program = nnspec.compile(SPEC, data=DATA)
    assert codes(caught) == [COMPILERS]
    result = program.run(engine="numpy")
    assert codes(caught) == [COMPILERS, RUNS]
    assert {(each.category, each.filename) for each in caught} == {(nnspec.SpecWarning, __file__)}
    assert caught[1].lineno == caught[0].lineno + 2
    assert result.diagnostics[-1].help in str(caught[1].message)
    copy = pickle.loads(pickle.dumps(caught[1].message))
    assert (str(copy), copy.diagnostic.code) == (str(caught[1].message), RUNS)


def test_run_and_a_handle_warn_once_too(caught, write):
    nnspec.run(write("flat.nn", SPEC), data=DATA, engine="numpy")
    with nnspec.compile(SPEC, data=DATA).start(engine="numpy") as training:
        assert training.result() is training.result()
    assert codes(caught) == [COMPILERS, RUNS] * 2
    assert {each.filename for each in caught} == {__file__}


def test_a_sound_spec_and_its_notes_are_silent(caught):
    data = {"x": X, "y": np.where(X > 0.9, np.nan, np.sin(5 * X))}
    result = nnspec.compile(SPEC.partition(" or")[0], data=data).run(engine="numpy")
    assert result.diagnostics and not caught
    assert "Warning" not in result._repr_html_()


def test_divergence_is_not_silent():
    spec = "predict y; inputs x; train { optimiser plain(1e6) }; stop when epoch >= 99"
    with pytest.warns(nnspec.SpecWarning, match="diverged"):
        nnspec.compile(spec, data=DATA).run(engine="numpy")


def test_the_notebook_and_the_report_show_the_warnings_as_text(caught, tmp_path):
    result = nnspec.compile(SPEC, data=DATA).run(engine="numpy")
    write_report(result, tmp_path / "report.html")
    for html in (result._repr_html_(), (tmp_path / "report.html").read_text("utf-8")):
        assert html.count("has the same value in every row") == 1
        assert "nothing was trained" in html and "not how long to go on" in html
        assert "<b>" not in html


@pytest.mark.parametrize("command", ["run", "check", "plan"])
def test_the_commands_print_a_warning_once(caught, cli, write, command):
    write("flat.csv", "x,flat,y\n" + "".join(f"{x},1,{np.sin(5 * x)}\n" for x in X))
    said = cli(command, write("flat.nn", f'data "flat.csv"; {SPEC}'))
    assert said.output.count("has the same value in every row") == 1
    assert not caught


@pytest.mark.parametrize("plugins", [[np.tanh], codes, [dict], [b"a.py"]])
def test_plugins_of_no_stated_kind_are_refused(plugins):
    with pytest.raises(nnspec.SpecError, match="takes Python files, or objects"):
        nnspec.compile(SPEC, data=DATA, plugins=plugins)
    with pytest.raises(nnspec.SpecError, match="takes Python files, or objects"):
        nnspec.load("model.safetensors", plugins=plugins)


def test_dir_lists_the_public_names_before_they_are_imported():
    code = "import nnspec, sys; print(*dir(nnspec), 'numpy' in sys.modules)"
    *names, has_numpy = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"run", "compile", "load", "SpecError", "SpecWarning"} <= set(names)
    assert has_numpy == "False"
