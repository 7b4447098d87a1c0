"""`nnspec check` and `nnspec plan`."""

import pytest
from jsonschema import validate

from nnspec.diagnostics import Diagnostic, Span
from nnspec.plan_json import published_schema
from nnspec.report.diagnostics import render

XOR = 'data table { a b y; 0 0 "[red]"; 0 1 on; 1 0 on; 1 1 "[red]" }\npredict y\n'
SOUND = XOR + "network { hidden 2 tanh }\ntrain { batch 2 }\n"


@pytest.fixture(autouse=True)
def specs(write):
    write("sound.nn", SOUND)
    write("wrong.nn", XOR + "network { hidden 2 sigmod }\n")


def test_check_reports_on_every_spec(cli):
    result = cli("check", "wrong.nn", "absent.nn", "sound.nn", status=2)
    assert result.stdout == "wrong.nn: 1 error\nabsent.nn: 1 error\nsound.nn: ok\n"
    assert "3 | network { hidden 2 sigmod }\n  |                    ^^^^^^" in result.stderr


def test_check_as_json(cli_json):
    assert cli_json("check", "sound.nn") == []
    assert cli_json("check", "wrong.nn", status=2) == [
        {
            "severity": "error",
            "code": "unknown-activation",
            "message": "unknown activation `sigmod`",
            "file": "wrong.nn",
            "line": 3,
            "column": 20,
            "help": "the nearest name is `sigmoid`",
        }
    ]


def test_plan_shows_sizes_and_marks_the_defaults(cli):
    lines = [line[9:] for line in cli("plan", "sound.nn").stdout.splitlines()]
    assert "2-2-2; 12 weights and biases" in lines
    assert {"batch 2", "order shuffled  (default)", "y is `[red]` or `on`  (default)"} <= set(lines)


def test_plan_as_json_meets_the_published_schema(cli_json):
    plan = cli_json("plan", "sound.nn", "--seed", 3)
    validate(plan, published_schema())
    assert (plan["train"]["batch"], plan["train"]["seed"]) == (2, 3)


def test_plan_as_a_spec_is_its_own_plan(cli, write):
    text = cli("plan", "sound.nn", "--spec").stdout
    write("full.nn", text)
    assert "optimiser adam(rate = 0.001," in text
    assert cli("plan", "full.nn", "--spec").stdout == text


def test_plan_of_a_search_keeps_its_choices(cli, write):
    write("search.nn", XOR + "split { validation 1 }\nnetwork { hidden choose(2, 3) tanh }")
    assert "choose(2, 3)" in cli("plan", "search.nn", "--spec").stdout
    assert "hidden1 size: 2, 3" in cli("plan", "search.nn").stdout


def test_plan_prints_the_generated_code(cli):
    assert "define " in cli("plan", "sound.nn", "--ir").stdout
    assert ".globl" in cli("plan", "sound.nn", "--assembly").stdout
    assert "only one" in cli("plan", "sound.nn", "--ir", "--spec", status=2).stderr


@pytest.mark.parametrize(
    ("line", "carets"),
    [
        ("\tab wrong", 5),
        ("温度 wrong", 5),
        ("\x1b wrong", 5),
        ("x" * 5000 + " wrong " + "y" * 5000, 53),
    ],
    ids=["tab", "wide", "control", "long"],
)
def test_the_carets_stand_under_the_fault(line, carets):
    span = Span("a.nn", 1, line.index("wrong") + 1, 5, line)
    *_, excerpt, marks = render(Diagnostic("code", "message", span)).plain.split("\n")
    assert marks == "  | " + " " * carets + "^^^^^"
    assert excerpt.isprintable()
    assert len(excerpt) < 120
