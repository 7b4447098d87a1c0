import ntpath
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import nnspec

MESSY = "id,name,lab,const,when,size,Class\n" + "".join(
    f"{n},person {n},{'<1' if n == 3 else n / 3},7,2024-01-{n + 1:02},{n % 7 / 2},{n % 3}\n"
    for n in range(24)
)


def test_the_starter_names_the_target_and_ignores_what_would_mislead(cli, write):
    write("messy.csv", MESSY)
    text = cli("init", "messy.csv").stdout
    assert Path("messy.nn").read_text() == text
    assert statements(text) == [
        'data "messy.csv"',
        "time when",
        "predict Class as class",
        "ignore id, name, lab, const",
    ]
    assert "when  date, 2024-01-01 to 2024-01-24" in text
    assert "size  number, 0 to 3" in text
    cli("check", "messy.nn")


def test_it_replaces_nothing_without_force(cli, write):
    write("messy.csv", MESSY)
    write("messy.nn", "mine")
    assert "--force" in cli("init", "messy.csv", status=2).stderr
    cli("init", "messy.csv", "-o", "messy.csv", "--force", status=2)
    cli("init", "messy.csv", "-o", "-")
    assert (Path("messy.nn").read_text(), Path("messy.csv").read_text()) == ("mine", MESSY)
    assert (
        "predict size as number" in cli("init", "messy.csv", "--force", "--predict", "size").stdout
    )


def test_paths_start_from_the_spec_and_odd_names_stay_text(cli, write):
    write("data/a.csv", '"say ""hi""",all,y\n1.5,"two\nlines",a\n2,b,b\n3,b,a\n')
    write("specs/keep", "")
    cli("init", "data/a.csv", "-o", "specs/a.nn", "--predict", 'say "hi"')
    cli("check", "specs/a.nn")


def statements(text):
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def test_paths_have_forward_slashes_on_windows(cli, write, monkeypatch):
    write("data/new.csv", MESSY)
    monkeypatch.setattr("nnspec.cli.specs.os", SimpleNamespace(path=ntpath, sep="\\"))
    assert statements(cli("init", "data/new.csv").stdout)[0] == 'data "data/new.csv"'


@pytest.mark.parametrize("word", ["deny", "species", "survived", "price"])
def test_only_a_word_for_any_target_beats_the_last_column(cli, write, word):
    write("a.csv", f"{word},last\n1.5,2.5\n2.5,1.1\n0.5,7.1\n")
    write("b.csv", "outcome,last\n1.5,2.5\n2.5,1.1\n0.5,7.1\n")
    assert "predict last as number" in cli("init", "a.csv").stdout
    assert "predict outcome as number" in cli("init", "b.csv").stdout


@pytest.mark.parametrize(
    ("header", "row", "causes"),
    [
        ("story,y", "tale {n},{half}", ["`story` is text that differs in nearly every row"]),
        ("id,k,y", "{n},7,{half}", ["`id` looks like an index", "`k` has one value only"]),
        ("twin,y", "{half},{half}", ["`twin` is a copy of the target `y`"]),
        ("y", "{half}", ["the file has only `y`"]),
        ("day,k", "2024-01-{n:02},7", ["like a target: `day` is a date", "`k` has one value"]),
    ],
)
def test_a_refusal_names_its_causes(cli, write, header, row, causes):
    write("a.csv", "\n".join([header, *(row.format(n=n, half=n % 2) for n in range(1, 25))]))
    said = " ".join(cli("init", "a.csv", status=2).stderr.split())
    assert all(cause in said for cause in causes)


def test_control_characters_are_spelt_out_and_still_name_their_columns(cli, write):
    red, bell, weight = "x\x1b[31m", "y\x07\x9b", "w\x1b[0m"
    rows = "".join(f"{n % 7 / 2},7,{1 + n % 3},a\x1b{n % 2}\n" for n in range(24))
    write("a.csv", f'{red},"two\nlines",{weight},{bell}\n{rows}')
    starter = cli("init", "a.csv").stdout
    write("a.nn", starter + 'train { balance rows("w\\x1b[0m") }')
    written = cli("plan", "a.nn", "--spec").stdout
    for text in (starter, written):
        assert text.replace("\n", "").isprintable()
    plan = nnspec.compile(written).plan
    assert [each.columns for each in plan.inputs] == [(red,)]
    assert (plan.targets[0].name, [*plan.train.balance.arguments.values()]) == (bell, [weight])


def test_the_terms_of_a_sum_are_ignored_and_groups_are_kept_whole(cli, write):
    x, a, b = np.random.default_rng(0).integers(100, size=(3, 60))
    write("sum.csv", "x,a,b,y\n" + "".join(map("{},{},{},{}\n".format, x, a, b, a + b)))
    assert statements(cli("init", "sum.csv").stdout)[2:] == ["ignore a, b"]
    who = np.arange(60) % 15
    write("who.csv", "x,user_id,y\n" + "".join(map("{},{},{}\n".format, x, who, who % 2)))
    lines = statements(cli("init", "who.csv").stdout)
    assert lines[2:] == ["ignore user_id", "split { by grouped(user_id) }"]
    cli("check", "sum.nn", "who.nn")


FORMATS = Path(__file__).resolve().parents[3] / "shared" / "data" / "formats"
FILES = sorted(str(path.relative_to(FORMATS)) for path in FORMATS.rglob("*.*"))


@pytest.mark.parametrize("name", FILES or ["absent"])
def test_every_published_file_trains_from_its_starter(name, shared, cli):
    text = cli("init", FORMATS / name, "-o", "-").stdout
    briefly = "network { hidden 2 tanh }\ntrain { batch full }\nstop when epoch >= 2"
    result = nnspec.compile(text + briefly).run(engine="numpy")
    assert (result.stopped.epoch, result.stopped.diverged) == (2, False)
    unlabelled = sum(int(d.message.split()[2]) for d in result.diagnostics if d.code == "no-target")
    last = result.scores["test"]["rows"] if result.plan.forecast else 0
    assert result.scores["train"]["rows"] + unlabelled + last == int(
        text.split()[1].replace(",", "")
    )
