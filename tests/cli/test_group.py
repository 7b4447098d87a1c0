"""What all the commands share."""

import os
import subprocess
import sys

import nnspec
from nnspec import api
from nnspec.cli import COMMANDS


def python(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.run([sys.executable, *arguments], **pipes | options, check=False)


def test_version(cli):
    assert cli("--version").stdout == f"nnspec {nnspec.__version__}\n"


def test_help_lists_every_command_and_loads_nothing_heavy():
    result = python("-X", "importtime", "-m", "nnspec", "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert all(f"\n  {name} " in result.stdout for name in COMMANDS)
    assert "click" in imported
    assert not imported & {"numpy", "rich", "lark", "jsonschema", "pluggy"}


def test_an_unknown_command_is_a_wrong_call(cli):
    assert "'run'" in cli("rnu", status=2).stderr
    assert "'run xor.nn'" in cli("xor.nn", status=2).stderr


def test_the_shell_completes_commands_options_and_examples(cli):
    def completions(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return cli(env={"_NNSPEC_COMPLETE": "bash_complete", **words}).stdout.split()

    assert completions("nnspec ex") == ["plain,explain", "plain,export", "plain,examples"]
    assert completions("nnspec run --ch") == ["plain,--checkpoint"]
    assert completions("nnspec examples ir") == ["plain,iris.nn"]


def test_a_closed_pipe_is_quiet_and_the_model_is_still_saved(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    result = python("-m", "nnspec", "run", "xor.nn", "--save", "m", stdout=writer, cwd=tmp_path)
    os.close(writer)
    assert result.returncode == 141
    assert "rror" not in result.stderr
    assert nnspec.load(tmp_path / "m").columns == ("a", "b")


def test_no_color(cli):
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": None}
    assert "32m" in cli("run", "xor.nn", env=terminal).stdout
    assert "32m" not in cli("run", "xor.nn", env=terminal | {"NO_COLOR": "1"}).stdout


def test_our_own_bug_is_reported_as_one(cli, monkeypatch):
    monkeypatch.setattr(api, "compile_file", lambda *_, **__: 1 / 0)
    printed = cli("run", "xor.nn", status=70).stderr
    assert "ZeroDivisionError" in printed and "has a bug" in printed
