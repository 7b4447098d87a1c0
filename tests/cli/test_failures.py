"""What a command leaves and prints when its streams, its files or its call go wrong."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import nnspec
from nnspec.api import Program

posix = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")

ROWS = "größe,kind\n" + "".join(f"{n / 7:.3f},{'✓✗'[n > 5]}\n" for n in range(12))
SPEC = """\
data "rows.csv"
predict kind
network { hidden 2 tanh }
train { optimiser plain(rate = 0.5); batch 1 }
stop when epoch >= 3
"""
CALLS = [
    "--help",
    "run a.nn",
    "check a.nn",
    "plan a.nn",
    "trace a.nn",
    "predict model rows.csv",
    "evaluate model rows.csv",
    "export model -o model.py --force",
    "report model rows.csv -o page.html",
    "init rows.csv -o -",
    "examples",
    "plugins",
    "fmt a.nn",
]


@pytest.fixture
def project(cli, write):
    write("rows.csv", ROWS), write("a.nn", SPEC)
    cli("run", "a.nn", "--save", "model")


def process(tmp_path, script, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run(script, cwd=tmp_path, **pipes | options, check=False)


def shell(tmp_path, line):
    return process(tmp_path, ["sh", "-c", f'"$0" -m nnspec {line}', sys.executable])


def each_call(calls):
    """A command that makes all the calls in one process, and notes their statuses in a file."""
    script = f"""
import json, pathlib
from nnspec.cli import main
statuses = {{call: main(call.split(), standalone_mode=False) or 0 for call in {calls!r}}}
pathlib.Path("statuses").write_text(json.dumps(statuses))
"""
    return [sys.executable, "-c", script]


def statuses(tmp_path):
    return json.loads((tmp_path / "statuses").read_text())


def test_every_command_writes_utf_8_where_windows_would_use_a_code_page(project, tmp_path):
    done = process(tmp_path, each_call(CALLS), env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert statuses(tmp_path) == dict.fromkeys(CALLS, 0)
    assert all(sign in done.stdout.decode() for sign in ("δ", "→", "✓", "größe"))


@posix
def test_every_command_works_with_closed_streams(project, tmp_path):
    calls = [*CALLS, "lsp", "run absent.nn --json"]
    process(tmp_path, ["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *each_call(calls)])
    assert statuses(tmp_path) == dict.fromkeys(calls, 0) | {"run absent.nn --json": 2}


@posix
@pytest.mark.parametrize(
    ("redirection", "status"),
    [
        (">&-", 0),
        ("2>&-", 0),
        pytest.param("2>/dev/full", 0, marks=full),
        pytest.param(">/dev/full", 2, marks=full),
    ],
)
def test_the_model_is_saved_whatever_becomes_of_the_streams(tmp_path, redirection, status):
    done = shell(tmp_path, f"run xor.nn --save model {redirection}")
    assert done.returncode == status and b"Exception" not in done.stderr
    assert nnspec.load(tmp_path / "model").columns == ("a", "b")


def test_nobody_need_read_standard_error(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "nnspec", "run", "xor.nn", "--save", "model", "--json"]
    done = process(tmp_path, command, stderr=writer)
    os.close(writer)
    assert done.returncode == 0 and json.loads(done.stdout)["passed"]
    assert nnspec.load(tmp_path / "model").columns == ("a", "b")


@pytest.mark.parametrize("step", ["terminal.show_result", "html.write_report"])
def test_the_model_is_saved_before_anything_is_shown(cli, monkeypatch, tmp_path, step):
    def fail(*_, **__):
        raise RuntimeError(f"saved: {(tmp_path / 'model').exists()}")

    monkeypatch.setattr(f"nnspec.report.{step}", fail)
    printed = cli("run", "xor.nn", "--save", "model", "--report", "page.html", status=70).stderr
    assert "saved: True" in printed


@pytest.fixture
def vanishing(tmp_path, monkeypatch):
    """The folder `gone` is removed as training begins."""
    (tmp_path / "gone").mkdir()
    run = Program.run

    def removing(self, **options):
        shutil.rmtree(tmp_path / "gone")
        return run(self, **options)

    monkeypatch.setattr(Program, "run", removing)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_a_model_that_cannot_be_saved_is_put_elsewhere(cli_json, vanishing, tmp_path):
    result = cli_json("run", "xor.nn", "--save", "gone/model", "--report", "page.html", status=2)
    [spare] = tmp_path.glob("nnspec-*/model")
    assert str(spare) in result["diagnostics"][-1]["help"]
    assert nnspec.load(spare).columns == ("a", "b")
    assert result["scores"]["train"]["rows"] == 4 and (tmp_path / "page.html").exists()


def test_a_report_that_cannot_be_written_is_in_the_json(cli_json, vanishing, tmp_path):
    result = cli_json("run", "xor.nn", "--save", "model", "--report", "gone/page.html", status=2)
    assert "page.html" in result["diagnostics"][-1]["message"]
    assert result["scores"]["train"]["rows"] == 4 and (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("run a.nn --report out.gif", "out.html"),
        ("report model rows.csv -o out.PDF", "out.html"),
        ("run a.nn --save out.onnx", "nnspec export"),
        ("run a.nn --save out.pkl", "out.safetensors"),
        ("run a.nn --checkpoint out.json", "out.safetensors"),
    ],
)
def test_a_name_that_promises_another_format_is_refused(project, cli, tmp_path, call, advice):
    result = cli(*call.split(), status=2)
    assert advice in result.stderr and not result.stdout
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ("run wrong.nn --json", "syntax"),
        ("run a.nn --save no/model --json", "destination"),
        ("run a.nn --jobs 0 --json", "wrong-call"),
        ("run --json --nonsense", "wrong-call"),
        ("rnu --json", "wrong-call"),
        ("plan absent.nn --json", "missing-file"),
        ("trace wrong.nn --json", "syntax"),
        ("trace wrong.nn --format JSON", "syntax"),
        ("trace wrong.nn --format=json", "syntax"),
        ("predict model absent.csv --json", "missing-file"),
        ("evaluate model absent.csv --json", "missing-file"),
        ("examples absent --json", "unknown-example"),
        ("plugins --json check absent.py", "missing-plugin"),
    ],
)
def test_a_failure_is_json_too(project, cli, write, call, code):
    write("wrong.nn", "predict }")
    result = cli(*call.split(), status=2)
    [found] = json.loads(result.stdout)["diagnostics"]
    assert (found["severity"], found["code"]) == ("error", code)
    assert found["message"] in result.stderr


def test_check_always_prints_a_list(cli_json):
    assert [each["code"] for each in cli_json("check", status=2)] == ["wrong-call"]


def test_a_file_named_like_the_option_asks_for_no_json(cli):
    assert not cli("run", "--", "--json", status=2).stdout


@pytest.mark.skipif(os.name != "posix", reason="Windows allows no such names")
def test_no_command_prints_an_escape_code(cli, write):
    code = "\x1b]0;title\x07"
    rows = "".join(f"{n},{code}{n % 3},{code}{n > 5}\n" for n in range(12))
    data = write(f"{code}.csv", f'x{code},"colour{code}",kind{code}\n{rows}')
    spec = write(f"{code}.nn", f'data  "{data.name}"\npredict "kind{code}"\nstop when epoch >= 1')
    calls = [
        ("run", spec, "--save", code, "--report", f"{code}.html", "--weights"),
        ("check", spec),
        ("plan", spec),
        ("plan", spec, "--ir"),
        *(("trace", spec, "--format", form) for form in ("terminal", "markdown", "latex", "json")),
        ("evaluate", code, data),
        ("report", code, data, "-o", f"{code}.html"),
        ("export", code, "-o", f"{code}.py"),
        ("examples", "xor", "-o", f"{code}s"),
        ("plugins", "new", f"{code}s/idea"),
        ("fmt", spec),
    ]
    for call in calls:
        assert "\x1b" not in cli(*call).output, call
    assert "\x1b" not in cli("check", spec, f"{code}x", status=2).output
    assert "\x1b" not in cli("run", spec, spec, status=2).output
