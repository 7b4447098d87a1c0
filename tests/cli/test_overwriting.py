"""No command loses a file that its user would want back."""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import nnspec
from nnspec.engines.epoch_loop import EpochLoop

ROWS = "a,b,kind,y\n" + "".join(
    f"{i % 7},{i * 3 % 5},{'pq'[i % 7 > 3]},{i % 7 + 0.3 * (i * 3 % 5) + i % 2 / 9}\n"
    for i in range(30)
)
SPEC = """data "rows.csv"; predict {target}; inputs a, b
network {{ hidden 2 tanh }}; stop when epoch >= 8
"""
QUICK = ("--engine", "numpy")


@pytest.fixture(scope="module")
def trained_project(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("project")):
        Path("rows.csv").write_text(ROWS)
        for target in ("y", "kind"):
            Path(f"{target}.nn").write_text(SPEC.format(target=target))
            nnspec.run(f"{target}.nn", engine="numpy").model.save(f"{target}.safetensors")
    return folder


@pytest.fixture(autouse=True)
def project(trained_project, write, tmp_path):
    shutil.copytree(trained_project, tmp_path, dirs_exist_ok=True)
    write("new.csv", "a,b\n1,2\n")
    write("bad.nn", SPEC.format(target="y") + "expect train.rmse < 0")


def test_a_failed_run_is_saved_beside_the_good_model(cli, cli_json, tmp_path):
    model = tmp_path / "y.safetensors"
    good, command = model.read_bytes(), ("run", "bad.nn", "--seed", 5, *QUICK, "--save")
    assert "saved the model as y.failed.safetensors" in cli(*command, model.name, status=1).stderr
    [kept] = cli_json(*command, model.name, status=1)["diagnostics"]
    assert "`y.failed-2.safetensors`" in kept["message"]
    assert model.read_bytes() == good
    cli(*command, "fresh.safetensors", status=1)
    cli(*command, model.name, "--force", status=1)
    failed = (tmp_path / "y.failed.safetensors").read_bytes()
    assert model.read_bytes() == (tmp_path / "fresh.safetensors").read_bytes() == failed != good
    cli("run", "y.nn", "--save", model.name, *QUICK)
    assert model.read_bytes() == good


def test_an_interrupted_or_diverged_run_keeps_the_good_model(cli, write, tmp_path, monkeypatch):
    good = (tmp_path / "y.safetensors").read_bytes()
    write("wild.nn", SPEC.format(target="y") + "train { optimiser plain(rate = 1e30) }")
    cli("run", "wild.nn", "--save", "y.safetensors", *QUICK, status=1)
    advance = EpochLoop.advance

    def two_epochs_then_halt(self, halt, until=None):
        advance(self, halt, until=2)
        halt.set()

    monkeypatch.setattr(EpochLoop, "advance", two_epochs_then_halt)
    cli("run", "y.nn", "--save", "y.safetensors", *QUICK, status=130)
    assert (tmp_path / "y.safetensors").read_bytes() == good
    cli("evaluate", "y.interrupted.safetensors", "rows.csv")


@pytest.mark.parametrize(
    "command",
    [
        "predict y.safetensors new.csv -o",
        "explain y.safetensors new.csv -o",
        "run y.nn --engine numpy --save",
        "run y.nn --engine numpy --report",
        "compare y.nn --seeds 1 --engine numpy --report",
        "report y.safetensors rows.csv -o",
    ],
)
def test_another_file_is_replaced_only_by_force(cli, write, command):
    precious = write("precious", ROWS)
    assert "--force" in cli(*command.split(), "precious", status=2).stderr
    assert precious.read_text() == ROWS
    cli(*command.split(), "precious", "--force")
    assert precious.read_bytes() != ROWS.encode()
    cli(*command.split(), "precious")  # which now holds its own output


def test_a_checkpoint_and_a_model_do_not_replace_each_other(cli):
    cli("run", "y.nn", "--checkpoint", "progress", *QUICK)
    cli("run", "y.nn", "--save", "progress", status=2)
    cli("run", "y.nn", "--checkpoint", "y.safetensors", "--force", status=2)


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.json", "out.jsonl", "out.txt"])
def test_answers_replace_earlier_answers_of_any_kind(cli, write, name):
    write(name, "")
    for command in (
        "predict y.safetensors new.csv --layer hidden1",
        "explain y.safetensors new.csv",
        "explain kind.safetensors new.csv",
        "predict y.safetensors rows.csv",
        "predict kind.safetensors rows.csv",
    ):
        cli(*command.split(), "-o", name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("checked.csv", "a,b,predicted_y,checked\n1,2,3,yes\n"),
        ("budget.csv", "month,owner,predicted_y\nJan,Ann,1.23456789012\n"),
        ("noted.csv", "a,b,note,predicted_y\n1,2,ask Bo,1.23456789012\n"),
        ("numbered.csv", "a,b,predicted_y,note_1\n1,2,1.23456789012,ask Bo\n"),
        ("guessed.csv", "a,b,predicted_y\n1,2,120\n3,4,13.5\n"),
        ("rival.csv", "a,b,predicted_y\n1,2,1.2345678901234567\n"),
        ("form.csv", "a,b,predicted_y\n1,2,\n"),
        ("farm.csv", "field,predicted_yield\n1,2\n"),
        ("rows.json", '[\n{"a": 1, "y": 2}\n]\n'),
        ("number.json", "12"),
        ("bytes.csv", b"\0\xff" * 10**5),
    ],
    ids=lambda value: value[:12],
)
def test_data_that_resembles_answers_is_kept(cli, write, name, content):
    write(name, content)
    cli("predict", "y.safetensors", "new.csv", "-o", name, status=2)


def test_force_never_replaces_what_the_command_reads(cli):
    failure = cli("predict", "y.safetensors", "new.csv", "-o", "new.csv", "--force", status=2)
    assert "this command reads it" in failure.stderr


def test_fmt_keeps_the_bytes_of_a_spec_in_an_unknown_encoding(cli, write):
    spec = write("old.nn", "# данные\npredict    y\n".encode("cp1251"))
    cli("fmt", "old.nn")
    assert spec.read_bytes().decode("cp1251") == "# данные\npredict y\n"
