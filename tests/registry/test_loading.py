import pickle
import subprocess
import sys

import pytest

from nnspec import SpecError
from nnspec.plan import Call
from nnspec.registry import load_registry


def offering(name, body="x * 2", hook="nnspec_activations", decorator="@hookimpl"):
    return f"""\
from nnspec import hookimpl

def {name}(x):
    return {body}

{decorator}
def {hook}():
    return [{name}]
"""


@pytest.fixture
def install(write, tmp_path, monkeypatch):
    """Lays out a distribution with an entry point, as pip would."""
    modules = []

    def install(name, source):
        write(f"site/{name}.py", source)
        write(f"site/{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: 1\n")
        write(f"site/{name}-1.dist-info/entry_points.txt", f"[nnspec]\nmain = {name}\n")
        monkeypatch.syspath_prepend(tmp_path / "site")
        modules.append(name)

    yield install
    for name in modules:
        sys.modules.pop(name, None)


def test_names_ignore_case_and_american_spelling():
    registry = load_registry()
    assert registry.find("stopping_rule", "Generalization_Loss").name == "generalisation_loss"
    assert registry.find("optimiser", "AdamW").name == "adamw"
    assert registry.find("optimiser", "tanh") is None


def test_a_file_shadows_a_built_in_and_says_so(write):
    registry = load_registry([write("mine.py", offering("relu"))])
    assert registry.create("activation", Call("relu"))(-3) == -6
    [note] = registry.diagnostics
    assert note.severity == "note"
    assert "mine.py` replaces the activation `relu` (built-in)" in note.message
    assert load_registry().create("activation", Call("relu"))(-3) == 0


def test_an_edited_file_is_read_afresh(write):
    for factor in (2, 3):
        registry = load_registry([write("mine.py", offering("scale", f"x * {factor}"))])
        assert registry.create("activation", Call("scale"))(1) == factor


def test_a_file_named_twice_is_no_clash(write):
    path = write("mine.py", offering("double"))
    assert load_registry([path, path]).find("activation", "double").origin == str(path)


def test_a_pickled_registry_needs_no_plugin_file(write):
    path = write("mine.py", offering("double"))
    stored = pickle.dumps(load_registry([path]))
    path.unlink()
    worker = "import pickle, sys; registry = pickle.load(sys.stdin.buffer); "
    worker += "print(registry.find('activation', 'double').definition(4))"
    assert subprocess.check_output([sys.executable, "-c", worker], input=stored).strip() == b"8"


def test_a_broken_package_is_named_and_the_others_work(install):
    install("sound", offering("double"))
    install("unsound", "import a_library_that_is_absent")
    registry = load_registry()
    assert registry.find("activation", "double").origin == "sound"
    [warning] = registry.diagnostics
    assert warning.severity == "warning"
    assert "`unsound` is left out: ModuleNotFoundError" in warning.message


def test_a_clash_is_an_error_only_when_the_name_is_used(install, write):
    install("first", offering("double"))
    install("second", offering("double"))
    registry = load_registry()
    assert registry.find("activation", "tanh")
    with pytest.raises(SpecError, match=r"`(first|second)` and `(first|second)` each define"):
        registry.find("activation", "double")
    assert load_registry([write("mine.py", offering("double"))]).find("activation", "double")


@pytest.mark.parametrize(
    ("source", "message", "line"),
    [
        (offering("f", decorator=""), "`nnspec_activations` needs the decorator", 0),
        (offering("f", hook="nnspec_optimizers"), "the nearest is `nnspec_optimisers`", 0),
        (offering("f", hook="activations"), "unknown hook 'activations'", 0),
        (offering("f", hook="nnspec_optimisers"), "must be a class with `@dataclass", 0),
        (offering("f").replace("[f]", "f"), "must return a list", 0),
        (offering("f").replace("[f]", "[lambda x: x]"), "must be a named function or class", 0),
        (offering("f").replace("return [f]", "pass"), "it offers nothing", 0),
        (offering("f").replace("[f]", "[g]"), "NameError", 8),
        (offering("f", "x +"), "SyntaxError", 4),
        ("\nraise SystemExit(3)", "SystemExit", 2),
        (
            "import dataclasses\n@dataclasses.dataclass\nclass Idle: pass\n"
            + offering("f", hook="nnspec_optimisers").replace("[f]", "[Idle]"),
            "`Idle` needs `start` and `update`",
            0,
        ),
    ],
)
def test_a_broken_file_is_an_error_with_its_cause(write, source, message, line):
    with pytest.raises(SpecError, match=message) as caught:
        load_registry([write("mine.py", source)])
    assert caught.value.diagnostics[0].span.line == line


def test_an_absent_file_or_plugin_is_an_error(tmp_path):
    with pytest.raises(SpecError, match="cannot be read: no such file"):
        load_registry([tmp_path / "absent.py"])
    with pytest.raises(SpecError, match="no plugin defines the stopping rule `never`"):
        load_registry().create("stopping_rule", Call("never"))
