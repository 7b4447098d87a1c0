"""`nnspec compare`."""

import re
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from nnspec.compiler.comparison import compile_comparison
from nnspec.diagnostics import SpecError
from nnspec.registry import load_registry
from nnspec.training import comparison, scheduler
from nnspec.views.comparison import summarise_loss_curves

BRIEF = "network { hidden 2 tanh }; train { optimiser rprop }; stop when epoch >= 3\n"
MOONS = "data moons(rows = 60); predict label\n"
SINE = "data sine(rows = 40); predict y; network { hidden 2 tanh }; stop when epoch >= 30\n"
# The inputs repeat unless all of them count, and `w` weights the rows.
TABLE = "a,b,w,y\n" + "".join(f"{n % 29 / 7},{n * n % 61},1,{n % 29 % 2}\n" for n in range(60))
CSV = 'data "t.csv"; predict y; inputs a, b\n'


@pytest.fixture
def lined_up(write, tmp_path):
    write("t.csv", TABLE)

    def lined_up(*texts):
        named = zip(texts, ("a.nn", "b.nn"), strict=False)
        return compile_comparison([(x, name, tmp_path) for x, name in named], load_registry())

    return lined_up


def rows(entry, part):
    compiled = entry.compiled
    return compiled.dataset.table.take(getattr(compiled.fitted.rows, part)).places.lines.tolist()


def test_each_run_is_that_of_run_with_its_seed_on_the_shared_split(cli_json, write):
    split = "split { validation 20%; test 25% }"
    write("a.nn", MOONS + BRIEF + split)
    write("b.nn", other := MOONS + BRIEF.replace("2 tanh", "3 relu") + "expect weights < 1\n")
    write("same.nn", other.replace("< 1", "> 1") + split)
    options = "--engine=numpy", "--seeds=2", "--seed=7", "--jobs=2"
    first, second = cli_json("compare", "a.nn", "b.nn", *options)
    assert (first["name"], second["name"]) == ("a.nn", "b.nn")
    alone = [cli_json("run", "same.nn", "--engine=numpy", "--seed", seed) for seed in (7, 8)]
    losses = [each["scores"]["test"]["log_loss"] for each in alone]
    assert second["mean"]["test"]["log_loss"] == approx(np.mean(losses))
    assert second["deviation"]["test"]["log_loss"] == approx(np.std(losses, ddof=1))
    for curve, each, seed in zip(second["curves"], alone, (7, 8), strict=True):
        assert (curve["seed"], curve["epoch"]) == (seed, [0, 1, 2, 3])
        assert min(curve["validation"]) == approx(each["scores"]["validation"]["loss"], rel=1e-5)


def test_candidates_keep_their_order_and_diverged_runs_are_counted(cli, write, tmp_path):
    write("s.nn", SINE + "train { optimiser plain(rate = choose(1e9, 0.001, 0.1)) }")
    said = cli("compare", "s.nn", "--seeds=2", "--engine=numpy", "--report=r.html").stdout
    wild, slow, quick = (re.split(r"\s\s+", x.strip()) for x in said.splitlines() if "rate" in x)
    assert wild == ["plain.rate 1e9", "-", "-", "-", "-", "2 of 2"]
    assert (slow[0], slow[3], slow[5]) == ("plain.rate 0.001", "30", "0 of 2")
    assert float(quick[1].split(" ± ")[0]) < float(slow[1].split(" ± ")[0])
    [plot] = re.findall(r"(?s)<svg.*?</svg>", (tmp_path / "r.html").read_text("utf-8"))
    assert "plain.rate 1e9 (2 of 2 diverged)" in plot and "plain.rate 0.1" in plot


def test_a_stopped_run_keeps_its_last_loss_in_the_band():
    curves = [np.array(x, float) for x in ([[0, 4], [1, 1]], [[0, 6], [2, 2]], [[0, 5], [2, 5]])]
    assert summarise_loss_curves(curves).tolist() == [[0, 1, 2], [4, 1, 1], [5, 4, 2], [6, 5, 5]]


def test_named_candidates_are_entries_and_the_recipe_is_one(lined_up):
    varied = "train { optimiser choose(plain, rprop); batch choose(8, full) }"
    named = f"candidate usual {{}}; candidate other {{ {varied} }}"
    lineup = lined_up(MOONS + BRIEF + named + "; search { trials 2 }", MOONS)
    others = ("plain, batch 8", "plain, batch full", "rprop, batch full")
    assert list(lineup.entries) == ["a.nn: usual", *(f"a.nn: other, {x}" for x in others), "b.nn"]
    assert [each.code for each in lineup.diagnostics[:2]] == ["bad-candidate", "no-search"]
    seeded = lineup.entries["b.nn"].with_seed(9)
    assert {seeded.search.build(each).train.seed for each in seeded.search.grid()} == {9}


@pytest.mark.parametrize(
    ("first", "second", "added"),
    [
        ("split { test 10; by random; seed 3 }", "", "test 10; by random; seed 3"),
        ("split { folds 3 }", "split { validation 5 }", "folds 3"),
        ("split { test 20% }", "ignore b", "test 20%"),
        ("split { test 20% }", "let old = lag(a, 3)", "test 20%"),
    ],
)
def test_a_spec_takes_what_it_leaves_out_of_the_split(lined_up, first, second, added):
    data = 'data "t.csv"; predict y; inputs all\n' + BRIEF
    lineup = lined_up(data + first, data + second)
    ours, theirs = lineup.entries.values()
    assert all(rows(ours, x) == rows(theirs, x) for x in ("train", "validation", "test"))
    assert len(rows(ours, "train")) < 60 and ours.plan.split.folds == theirs.plan.split.folds
    assert len(ours.compiled.dataset.table) == (57 if "lag" in second else 60)
    assert any(added in x.message and "`b.nn`" in x.message for x in lineup.shared)


def test_a_test_file_is_found_from_another_folder(write, tmp_path):
    for name in ("one/t.csv", "two/t.csv"):
        write(name, TABLE)
    write("one/held.csv", "a,b,y\n9,9,0\n8,8,1\n")
    texts = {"one": CSV + BRIEF + 'split { test "held.csv" }', "two": CSV + BRIEF}
    lineup = compile_comparison([(x, k, tmp_path / k) for k, x in texts.items()], load_registry())
    assert Path(lineup.entries["two"].compiled.dataset.table.places.files[1]).parent.name == "one"


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (CSV + "split { test 20% }", CSV + "split { test 30% }", "`test 20%` and `b.nn` has `test"),
        (CSV + "split { test 9; seed 1 }", CSV + "split { seed 2 }", "has `seed 2`"),
        (CSV, CSV.replace("predict y", "predict y as number"), "a class and `b.nn` has a number"),
        (CSV, CSV + "where b > 3", "same data, but `a.nn` has 60 rows"),
        (CSV, 'data "t.csv"; predict b; inputs a\n', "same targets"),
        (MOONS, MOONS.replace("60", "60, noise = 0.2"), "for `x` at <moons>:1"),
        (CSV + "split { validation rotating }", CSV, "validates on rows of its own"),
        (CSV, CSV + "candidate c { train { balance rows(w) } }", "same weights for the rows"),
        (CSV, CSV + "candidate c { train { decay between(0, 0.1) } }", "`between`"),
    ],
)
def test_what_cannot_be_made_fair_is_refused(lined_up, first, second, cause):
    none = "\nsplit { validation none; test none }" if "candidate" in second else ""
    with pytest.raises(SpecError) as caught:
        lined_up(BRIEF + first, BRIEF + second + none)
    assert cause in str(caught.value)


def test_ctrl_c_keeps_the_seeds_that_every_entry_finished(lined_up, monkeypatch):
    """The second entry's second seed would train for ever."""
    lineup, began = lined_up(MOONS + BRIEF, MOONS + BRIEF), []
    endless = lined_up(MOONS + BRIEF.replace(">= 3", ">= 1000000000")).entries["a.nn"].compiled

    def schedule(compiled, *others, **options):
        began.append(compiled.plan.train.seed)
        return scheduler.Scheduler(endless if len(began) == 4 else compiled, *others, **options)

    def press(status):
        if len(began) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(comparison, "Scheduler", schedule)
    found = comparison.compare(lineup, [0, 1, 2], engine="numpy", jobs=1, observer=press)
    assert began == [0, 0, 1, 1]
    assert found.interrupted and [len(each.runs) for each in found.records] == [1, 1]


def test_the_report_may_not_replace_a_spec_and_no_spec_comes_twice(cli, write):
    write("spec", MOONS + BRIEF)
    assert "destination" in cli("compare", "spec", "--report=spec", status=2).stderr
    assert "named twice" in cli("compare", "spec", "./spec", status=2).stderr
