import json
import os
import signal
import subprocess
import sys

import pytest

import nnspec

TINY = """
    data table { x label; 0 "[bold]no"; 1 "\x1b[31myes" }
    predict label
    network { output 1 sigmoid { weights [[4]]; biases [-2] } }
    stop when epoch >= 0
"""


def test_the_json_has_the_documented_shape(cli_json):
    result = cli_json("run", "iris.nn", "--weights")
    assert result["engine"] == "native"
    assert result["stopped"]["reason"] == "patience(50)"
    assert result["stopped"]["epoch"] == result["stopped"]["kept_epoch"] + 50
    assert {part: own["rows"] for part, own in result["scores"].items()} == {
        "train": 90,
        "validation": 30,
        "test": 30,
    }
    assert {"loss", "mse", "accuracy"} < result["scores"]["test"].keys()
    assert [(run["restart"], run["fold"]) for run in result["runs"]] == [(0, None)]
    assert [
        (layer["name"], len(layer["weights"][0]), len(layer["biases"]))
        for layer in result["layers"]
    ] == [("hidden1", 4, 8), ("output", 8, 3)]
    assert {"read", "compile", "train"} < result["seconds"].keys()
    assert "mean" not in result


def test_restarts_add_mean_and_deviation(cli_json):
    result = cli_json("run", "xor.nn", "--engine", "native", "--jobs", "2")
    assert len(result["runs"]) == 16 and "layers" not in result
    assert result["deviation"]["train"]["loss"] > 0
    assert result["mean"]["train"]["loss"] > result["scores"]["train"]["loss"]


def test_options_take_effect(cli_json, write):
    write("elsewhere/rows.csv", "x,y\n1,1.5\n2,2.5\n3,4.5\n")
    write("a.nn", 'data "rows.csv"; predict y; network { output linear }; stop when epoch >= 1')
    one, other = (
        cli_json("run", "a.nn", "--data-dir", "elsewhere", "--engine", "numpy", "--seed", n)
        for n in (1, 2)
    )
    assert one["engine"] == "numpy"
    assert one["scores"] != other["scores"]


def test_a_file_here_wins_over_the_bundled_example(cli, write):
    assert "bundled example" in cli("run", "xor.nn").stderr
    write("xor.nn", TINY)
    result = cli("run", "xor.nn")
    assert "1-1 network" in result.stdout and not result.stderr


def test_the_result_shows_each_row_and_labels_stay_text(cli, write):
    printed = cli("run", write("tiny.nn", TINY), "--weights").stdout
    lines = [line.split() for line in printed.splitlines()]
    assert ["0", "[bold]no", "\\x1b[31myes", "0.1192"] in lines
    assert "\x1b" not in printed
    assert "Stopped at epoch 0: epoch >= 0" in printed
    assert "these are training scores" in printed
    assert "weights [[4]]" in printed
    assert all(line == line.rstrip() for line in printed.splitlines())


def test_the_result_has_a_curve_baselines_and_a_confusion_matrix(cli):
    printed = cli("run", "iris.nn").stdout
    lines = [line.split() for line in printed.splitlines()]
    assert ["trivial", "33.3%", "0.500", "1.099"] in lines
    assert ["setosa", "10", "·", "·", "100.0%", "100.0%"] in lines
    assert "loss by epoch" in printed and "kept" in printed and "linear model" in printed


def test_a_narrow_terminal_lists_the_weakest_classes(cli):
    printed = cli("run", "iris.nn", env={"COLUMNS": "60"}).stdout
    assert "Weakest classes" in printed


def test_a_search_prints_its_table_and_the_winning_spec(cli, write):
    cli("examples", "iris")
    spec = """
        data "iris.csv"; predict species; split { validation 30% }
        network { hidden 2 tanh }; train { optimiser plain(rate = choose(1e-9, 0.1)); restarts 2 }
        stop when epoch >= 30
    """
    table, winner = cli("run", write("s.nn", spec), "--engine", "numpy").stdout.split(
        "# The winning spec"
    )
    assert table.index("1  0.1") < table.index("2  1e-9") and "±" in table
    cli("check", write("winner.nn", winner))


def test_a_failed_expectation_is_status_1_and_the_model_is_saved(cli, write, tmp_path):
    spec = write("tiny.nn", TINY + "    expect train.accuracy > 50%")
    printed = cli("run", spec, "--save", "model", status=1).stdout
    assert "FAILED  expect train.accuracy > 50%  (found 0%)" in printed
    assert nnspec.load(tmp_path / "model").columns == ("x",)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--save", "iris.csv"], "reads it"),
        (["--report", "iris.nn"], "reads it"),
        (["--checkpoint", "iris.csv"], "reads it"),
        (["--save", "nowhere/model"], "no folder"),
        (["--save", "same", "--checkpoint", "./same"], "two options"),
        (["--figures", "iris.csv"], "not a folder"),
        (["--figures", "nowhere/plots"], "no folder"),
        (["--figures", "plots.gif"], "name it `plots`"),
        (["--figures", "same", "--save", "same"], "two options"),
        (["--figures", "plots", "--report", "plots/page.pdf"], "page.html"),
        (["--jobs", "0"], "--jobs"),
    ],
)
def test_a_wrong_call_is_refused_before_training(cli, tmp_path, options, cause):
    cli("examples", "iris")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = cli("run", "iris.nn", *options, status=2)
    assert cause in result.stderr and not result.stdout
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "cause"), [("xro.nn", "`xor.nn`"), (".", "a folder"), ("picture", "not hold text")]
)
def test_what_is_no_spec(cli, write, name, cause):
    write("picture", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0")
    assert cause in cli("run", name, status=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_spec_may_be_saved_in_any_usual_encoding(cli_json, write, encoding):
    text = "data table {\r\n x größe\r\n 0 a\r\n 1 b\r\n}\r\npredict größe\r\nstop when epoch >= 0"
    result = cli_json("run", write("a.nn", text.encode(encoding)), "--engine", "numpy")
    assert list(result["scores"]["train"]["targets"]) == ["größe"]


def test_ctrl_c_reports_and_saves_the_best_weights_so_far(write, tmp_path):
    """The progress bar, which only a terminal gets, tells when training is under way."""
    pty = pytest.importorskip("pty")
    write(
        "endless.nn",
        """
        data table { a b y; 0 0 0; 0 1 1; 1 0 1; 1 1 1 }
        predict y
        train { optimiser adam; restarts 3 }
        stop when seconds >= 1000
    """,
    )
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "nnspec", "run", "endless.nn", "--json", "--save", "model"]
    options = {"cwd": tmp_path, "env": os.environ | {"TERM": "xterm", "COLUMNS": "100"}}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, **options) as process:
        os.close(terminal)
        shown = b""
        while b"train.loss" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate()[0])
    os.close(screen)
    assert process.returncode == 130
    assert result["interrupted"] and result["stopped"]["reason"] == "interrupted"
    assert result["stopped"]["epoch"] > 0
    assert nnspec.load(tmp_path / "model").columns == ("a", "b")
