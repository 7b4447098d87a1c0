"""How the recipe's plans follow the table, the time at hand and a spec's own lines."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest

from nnspec.compiler.recipe import facts, portfolio
from nnspec.compiler.recipe.facts import RecipeFacts
from nnspec.compiler.recipe.portfolio import make_recipe
from nnspec.lowering import epoch_bound
from nnspec.plan import Comparison, leaves


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """So that a budget buys the same networks on every machine."""
    monkeypatch.setattr(facts, "available_cores", lambda: 1)


def table(rows=120, sites=4):
    x, noise = np.random.default_rng(0).normal(size=(2, rows))
    return {
        "x": x,
        "site": [f"s{row % sites}" for row in range(rows)],
        "price": np.exp(x + noise / 4),
        "kind": np.where(x + noise > np.median(x + noise), "yes", "no"),
    }


CLASS, NUMBER = "predict kind; inputs x", "predict price; inputs x"


def plans_of(program):
    plans = [plan for plan, _ in program.compiled.candidates.values()] or [program.plan]
    return [replace(plan, defaults=()) for plan in plans]


def texts_of(recipe):
    return dict(recipe.to_json()["candidates"])


def work(program):
    return sum(x.train.restarts * epoch_bound(x.stop) for x in plans_of(program))


def seconds(plan):
    limits = (x for x in leaves(plan.stop) if isinstance(x, Comparison) and x.name == "seconds")
    return min(each.value for each in limits)


@pytest.mark.parametrize(
    "spec",
    [
        f"{CLASS}; train {{ loss mse; batch full; precision double; restarts 3 }}",
        f"{CLASS}; train {{ keep vote; order alternating; balance classes }}",
        f"{CLASS}; encode {{ kind: binary; numbers: raw }}; split {{ by sequential; folds 2 }}",
        f"{CLASS}; search {{ by validation.auc; keep best; trials 2 }}",
        f"{NUMBER}; train {{ loss poisson; clip 1; average 0.5; augment noise }}",
        f"{NUMBER}; train {{ decay 0.01; l1 0; schedule linear }}; encode {{ price: hill }}",
        f"{NUMBER}; network {{ init glorot }}; split {{ by grouped(site); folds 2 }}",
        f"{NUMBER}; predict kind; split {{ validation 20%; test none }}",
        "predict price; inputs site; train { restarts 1 }",
    ],
)
def test_it_takes_a_specs_own_lines_quietly_and_is_written_out_whole(compile_text, spec):
    program = compile_text(spec, data=table())
    written = compile_text(program.compiled.to_spec(), data=table())
    assert program.diagnostics == written.diagnostics == ()
    assert "recipe" in program.plan.defaults and "recipe" not in written.plan.defaults
    assert plans_of(written) == plans_of(program)


@pytest.mark.parametrize(
    ("rows", "sites", "split"),
    [
        (2, 1, ""),
        (7, 1, "folds 7"),
        (7, 1, "validation rotating"),
        (12, 1, "by sequential; folds 3"),
        (60, 2, "by grouped(site)"),
        (60, 3, "by grouped(site); folds 2"),
    ],
)
def test_it_makes_do_with_few_rows_or_groups(run_text, rows, sites, split):
    spec = f"{NUMBER}; split {{ {split} }}; train {{ budget 1 }}; stop when epoch >= 1"
    result = run_text(spec, data=table(rows, sites), engine="numpy")
    assert math.isfinite(result.scores["train"]["rmse"]) and not result.diagnostics


@pytest.mark.parametrize(("columns", "classes"), [(1, 24), (700, 2)])
def test_it_runs_on_many_classes_or_columns(run_text, columns, classes):
    cells = np.random.default_rng(0).normal(size=(columns, 120))
    data = {f"x{n}": own for n, own in enumerate(cells)}
    data["y"] = [f"c{row % classes}" for row in range(120)]
    result = run_text(
        "predict y; train { budget 1 }; stop when epoch >= 1", data=data, engine="numpy"
    )
    assert math.isfinite(result.scores["test"]["log_loss"]) and not result.diagnostics


@pytest.mark.parametrize(("sites", "rotating"), [(5, False), (30, True)])
def test_validation_rotates_only_over_enough_groups(compile_text, sites, rotating):
    plan = compile_text(f"{CLASS}; split {{ by grouped(site) }}", data=table(sites=sites)).plan
    assert plan.split.validation.rotating is rotating


def test_a_budget_buys_work_for_each_core_and_keeps_the_held_out_rows(compile_text, monkeypatch):
    def compiled(budget):
        return compile_text(f"{CLASS}; train {{ budget {budget} }}", data=table(2000))

    brief, long = compiled(1), compiled(10)
    assert 3 * work(brief) < work(long)
    assert all(x.plan.split.validation and x.plan.split.test for x in (brief, long))
    monkeypatch.setattr(facts, "available_cores", lambda: 10)
    assert plans_of(compiled(1)) == plans_of(long)


def test_a_large_budget_widens_the_networks():
    def widest(budget):
        found = make_recipe(RecipeFacts(rows=20_000, numbers=10, has_classes=False, budget=budget))
        return max(map(int, re.findall(r"hidden (\d+)", texts_of(found)["ripples"])))

    assert widest(10_000) == 2 * widest(50)


def test_many_categories_start_with_dropout_and_never_get_muon():
    def candidates(categories, budget):
        return make_recipe(RecipeFacts(20_000, 2, 5, categories, budget=budget)).candidates

    assert list(candidates(50, 0.1)) == ["sparse"] and list(candidates(5000, 0.1)) == ["noisy"]
    assert "muon" in str(candidates(50, 10_000)) and "muon" not in str(candidates(5000, 10_000))


@pytest.mark.parametrize(
    ("lines", "races"),
    [
        ("", True),
        ("train { restarts 5 }", False),
        ("search { race none }", False),
        ("search { keep best }", False),
        ("stop when seconds >= 20", False),
    ],
)
def test_the_candidates_race_unless_the_spec_rules_it_out(compile_text, lines, races):
    program = compile_text(f"{CLASS}; {lines}", data=table(300))
    written = compile_text(program.compiled.to_spec(), data=table(300))
    assert bool(program.compiled.search.race) is races and not program.diagnostics
    assert written.compiled.search.race == program.compiled.search.race


@pytest.mark.parametrize(
    ("target", "lines"),
    [("kind", ""), ("price", "encode { site: onehot }"), ("kind", "split { validation none }")],
)
def test_the_weights_keep_within_the_limit(compile_text, monkeypatch, target, lines):
    monkeypatch.setattr(portfolio, "MOST_BYTES", 500_000)
    data = table(6000, sites=2500)
    compiled = compile_text(f"predict {target}; inputs x, site; {lines}", data=data).compiled
    parts = list(compiled.candidates.values()) or [(compiled.plan, compiled.fitted)]
    weights = sum(plan.train.restarts * fitted.network.weight_count for plan, fitted in parts)
    assert 200_000 < 4 * weights <= 1.02 * 500_000  # the biases are not counted beforehand
    assert ("means" in compiled.candidates) is (not lines)


@pytest.mark.parametrize("rows", [30, 150, 1000])
def test_every_row_of_a_small_table_validates(compile_text, rows):
    plan = compile_text(NUMBER, data=table(rows)).plan
    assert plan.split.validation.turns(plan.train.restarts) <= plan.train.restarts


def test_a_larger_budget_lifts_the_limit_on_weights():
    def first_width(budget):
        found = make_recipe(RecipeFacts(20_000, 0, 9, 13_000, budget=budget))
        return int(re.search(r"hidden (\d+)", texts_of(found)["noisy"])[1])

    assert (first_width(None), first_width(10), first_width(1000)) == (16, 16, 64)


def test_without_a_time_the_cores_have_no_say():
    alone, many = (make_recipe(RecipeFacts(rows=5000, cores=cores)) for cores in (1, 64))
    assert (alone.shared, alone.candidates) == (many.shared, many.candidates)


def test_a_stop_on_seconds_is_shared_out_and_keeps_the_held_out_rows(compile_text):
    usual, capped = (
        compile_text(f"{CLASS}; {stop}", data=table(2000))
        for stop in ("", "stop when seconds >= 3")
    )
    assert work(capped) < work(usual)
    assert capped.plan.split.validation and capped.plan.split.test == usual.plan.split.test
    assert sum(x.train.restarts * seconds(x) for x in plans_of(capped)) == pytest.approx(3, 0.01)


def test_a_stop_on_epochs_caps_every_network(compile_text):
    plans = plans_of(compile_text(f"{NUMBER}; stop when epoch >= 3", data=table()))
    assert len(plans) > 1 and {epoch_bound(plan.stop) for plan in plans} == {3}


def test_long_and_wide_tables_get_fewer_bins():
    def bins(rows, numbers):
        text = "".join(texts_of(make_recipe(RecipeFacts(rows, numbers, is_single=True))).values())
        return max(map(int, re.findall(r"bins\((\d+)", text)), default=0)

    assert bins(200, 10) < bins(20_000, 10) > bins(10_000_000, 10)
    assert bins(20_000, 784) == 0


@pytest.mark.parametrize("nothing", ["20%", "0", "0.0%", "0e0", "NONE"])
def test_smoothing_needs_rows_to_calibrate_it_away(compile_text, nothing):
    spec = f"{CLASS}; split {{ validation {nothing} }}; train {{ keep best }}"
    plan = compile_text(spec, data=table()).plan
    is_smoothed = plan.targets[0].loss.arguments["smoothing"] > 0
    assert is_smoothed == bool(plan.train.calibrate) == (nothing == "20%")


def test_a_larger_stated_batch_gets_more_epochs(compile_text):
    small, full, beyond = (
        work(compile_text(f"{CLASS}; train {{ batch {batch}; keep best }}", data=table()))
        for batch in (8, "full", 999)
    )
    assert small < full == beyond


@pytest.mark.parametrize(
    ("answers", "validates"),
    [("2.5 4.5 6.5 8.5", True), ("1.5 4.5 9.5 16.5", False), ("0.5 9.5 3.5 7.5 1.5 2.5", True)],
)
def test_a_handful_of_rows_is_learnt_by_heart_unless_a_line_can_be_judged(
    compile_text, answers, validates
):
    y = np.array(answers.split(), float)
    plan = compile_text("predict y", data={"x": np.arange(len(y)), "y": y}).plan
    assert bool(plan.split.validation) is validates


def test_a_table_of_switches_is_learnt_by_heart(compile_text):
    data = {name: np.arange(8) >> bit & 1 for bit, name in enumerate("abc")}
    plan = compile_text("predict y", data=data | {"y": np.sin(np.arange(8))}).plan
    assert plan.split.validation is None


@pytest.mark.parametrize(
    ("least", "noise", "has_floor"),
    [(1, 10, True), (1, 1, False), (60, 10, False), (-1, 10, False)],
)
def test_only_amounts_that_stop_near_zero_always_have_a_floor(
    compile_text, least, noise, has_floor
):
    x = np.arange(100.0)
    y = x + noise * np.random.default_rng(0).normal(size=len(x))
    data = {"x": x, "y": y - y.min() + least}
    plan = compile_text("predict y; train { keep best }", data=data).plan
    assert plan.targets[0].encoder.arguments["if_skewed"] is not has_floor


def test_classes_with_many_numbers_get_a_network_without_bins():
    few, many = (
        make_recipe(RecipeFacts(rows=3000, numbers=n, outputs=2)).candidates for n in (5, 20)
    )
    assert "unbinned" not in few and "bins" not in many["unbinned"]


def test_more_rows_get_less_decay():
    own = (texts_of(make_recipe(RecipeFacts(rows=n, outputs=2)))["noisy"] for n in (10_000, 40_000))
    assert [re.search(r"decay ([\d.]+)", text)[1] for text in own] == ["0.0003", "0.00015"]


def test_a_calendar_counts_as_its_units_against_the_rows(compile_text):
    hours = np.datetime64("2024-01-01T00") + 97 * np.arange(20) % 400
    program = compile_text("predict y", data={"t": hours, "y": np.sin(np.arange(20))})
    assert program.compiled.candidates["linear"][1].encoding.input_size == 1 + 4 + 7
    assert program.compiled.candidates["smooth"][1].network.weight_count <= 1.5 * 20


def test_validation_can_choose_between_a_dates_cycles_and_its_trend_alone(compile_text):
    random = np.random.default_rng(0)
    days = np.datetime64("2020-01-01") + random.integers(900, size=2000)
    data = {"t": days, "y": random.choice(["a", "b"], 2000)}
    compiled = compile_text("predict y", data=data).compiled
    for each in (compiled, compile_text(compiled.to_spec(), data=data).compiled):
        plans = (each.candidates[name][0] for name in ("sparse", "selective"))
        assert [plan.inputs[0].encoders[0].name for plan in plans] == ["calendar", "robust"]
