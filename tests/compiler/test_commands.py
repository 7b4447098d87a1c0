"""`nnspec check` and `nnspec plan`."""

import pytest
from jsonschema import validate

from nnspec.diagnostics import Diagnostic, Span
from nnspec.plan.plan_json import from_json, published_schema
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


@pytest.fixture
def fruit(write, data_folder):
    """Writes a spec on the fruit, with these lines after its first two."""
    write("fruit.csv", (data_folder / "fruit.csv").read_bytes())
    return lambda lines="": write("fruit.nn", f'data "fruit.csv"\npredict species\n{lines}')


def test_the_recipe_is_written_out_with_no_note_and_no_warning(cli, write, fruit):
    written = cli("plan", fruit(), "--spec")
    assert "keep blend" in written.stdout and written.stderr == ""
    assert cli("check", write("full.nn", written.stdout)).output.endswith("full.nn: ok\n")


@pytest.mark.parametrize(("keep", "has_winner"), [("best", True), ("blend", False)])
def test_a_stated_search_is_said_to_stay_unwritten(cli, fruit, keep, has_winner):
    spec = fruit(f"network {{ hidden choose(2, 3) tanh }}; search {{ keep {keep} }}")
    note = cli("plan", spec, "--spec").stderr
    assert "stay unwritten" in note and ("writes out the winner" in note) == has_winner


NAMED = """
    candidate small { network { hidden choose(2, 3) tanh } }
    candidate large { network { hidden 5 tanh } }
"""


def test_plan_as_json_has_every_named_candidate(cli_json, fruit):
    plan = cli_json("plan", fruit(NAMED))
    validate(plan, published_schema())
    sizes = {name: own["layers"][0]["size"] for name, own in plan["candidates"].items()}
    assert sizes == {"small": 2, "large": 5}
    assert from_json(plan) == from_json(plan["candidates"]["small"])
    assert len(cli_json("plan", fruit())["candidates"]) > 1


@pytest.mark.parametrize(
    ("lines", "option", "note"),
    [
        (NAMED, "--ir", "this is the candidate `small`, with hidden1 size 2"),
        (NAMED, "--assembly", "this is the candidate `small`, with hidden1 size 2"),
        (NAMED, "--json", "each candidate is shown with its first choices"),
        ("", "--ir", "this is the candidate `"),
        ("train { optimiser choose(plain, adam) }", "--json", "search, with optimiser plain"),
    ],
)
def test_plan_says_which_candidate_it_shows(cli, fruit, lines, option, note):
    assert note in cli("plan", fruit(lines), option).stderr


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
