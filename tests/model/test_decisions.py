"""`decide`, and the scores and headlines of a class that is sought."""

import numpy as np
import pytest
from sklearn import metrics

import nnspec
from nnspec.views.fit import group_by_probability
from nnspec.views.report import report_on_result
from nnspec.views.scores import tabulate_parts, tabulate_target_scores
from tests.model.cases import csv_text

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PLAIN = """
    predict loan
    network { output softmax }
    train { optimiser adam(0.2); batch full }
    stop when epoch >= 60
"""
COSTS = "decide cost(miss = 9, false_alarm = 1)\n"


def loans(count, seed=0):
    """About a tenth are `bad`, which is the first class. Only `debt` matters."""
    random = np.random.default_rng(seed)
    noise, debt = random.normal(size=(2, count))
    is_bad = random.random(count) < 1 / (1 + np.exp(3 - 1.5 * debt))
    return {"noise": noise, "debt": debt, "loan": np.where(is_bad, "bad", "good")}


def run(lines, spec=PLAIN):
    return nnspec.compile(spec + lines, data=loans(600)).run(engine="numpy")


@pytest.fixture(scope="module")
def undecided():
    return run("split { test 30% }")


@pytest.fixture(scope="module")
def costed():
    return run(COSTS + "split { test 30% }")


@pytest.mark.parametrize(
    ("rule", "positive", "cut"),
    [
        ("threshold(0.06)", "bad", 0.06),
        ("threshold(95%, positive = good)", "good", 0.95),
        ("cost(false_alarm = 2, miss = 6)", "bad", 0.25),
    ],
)
def test_the_rule_moves_the_label_and_leaves_the_probabilities(undecided, rule, positive, cut):
    new = loans(500, seed=1)
    before = undecided.model.predict(new)
    after = run(f"decide {rule}\nsplit {{ test 30% }}").model.predict(new)
    chance = after[f"loan={positive}"]
    assert chance.tolist() == before[f"loan={positive}"].tolist()
    assert ((after["predicted_loan"] == positive) == (chance >= cut)).all()
    assert (after["predicted_loan"] != before["predicted_loan"]).any()
    lead = np.where(chance >= cut, (chance - cut) / (1 - cut), 1 - chance / cut)
    assert after["confidence_loan"] == pytest.approx(lead)


def test_a_threshold_of_a_half_is_the_usual_answer(undecided):
    usual = undecided.model.predict(loans(50, 1))
    found = run("decide threshold(0.5)\nsplit { test 30% }").model.predict(loans(50, 1))
    assert found["predicted_loan"].tolist() == usual["predicted_loan"].tolist()
    assert found["confidence_loan"] == pytest.approx(usual["confidence_loan"])


def test_one_unit_with_other_codes_decides_on_its_probability():
    spec = PLAIN.replace("{ output softmax }", "{ output 1 tanh }")
    model = run("decide threshold(0.2)", spec).model
    found = model.predict(loans(200, 1))
    assert ((found["predicted_loan"] == "bad") == (found["loan=bad"] >= -0.6)).all()
    assert 0 < (found["predicted_loan"] == "bad").mean() < 0.5


def test_single_rows_and_machine_code_follow_the_rule(costed):
    new = loans(40, seed=2)
    whole = costed.model.predict(new)["predicted_loan"].tolist()
    rows = np.column_stack([new["noise"], new["debt"]])
    assert [costed.model.predict(row[None])["predicted_loan"][0] for row in rows] == whole
    assert 5 < whole.count("bad") < 35


def test_evaluate_matches_scikit_learn_and_the_baselines_share_the_rule(costed):
    new = loans(800, seed=1)
    found, answers = costed.model.evaluate(new), costed.model.predict(new)
    actual, said = new["loan"] == "bad", answers["predicted_loan"] == "bad"
    assert found["precision"] == pytest.approx(metrics.precision_score(actual, said))
    assert found["recall"] == pytest.approx(metrics.recall_score(actual, said))
    assert found["cost"] == pytest.approx(np.mean(9 * (actual & ~said) + (said & ~actual)))
    own, trivial = found["targets"]["loan"], found["baselines"]["trivial"]
    assert own["confusion"] == metrics.confusion_matrix(~actual, ~said).tolist()
    assert (own["positive"], own["recall"][0]) == ("bad", found["recall"])
    assert trivial["average_precision"] == pytest.approx(actual.mean())
    is_always_said = costed.model.baselines.trivial[0] >= 0.1
    cost = (~actual).mean() if is_always_said else 9 * actual.mean()
    assert trivial["cost"] == pytest.approx(cost)
    assert found["baselines"]["linear"]["recall"] == pytest.approx(found["recall"], abs=0.05)
    assert found["cost"] < 0.8 * cost


def test_expectations_read_the_new_scores():
    result = run(
        COSTS
        + """
        split { test 30%; folds 2 }
        expect test.loan.recall >= 60% and folds.recall >= 60% and mean.test.f1 > 0.2
        expect test.cost < 0.01
        expect weights == 12
        """,
        PLAIN.replace("batch full", "batch full; restarts 2; keep average"),
    )
    assert [each.passed for each in result.expectations] == [True, False, True]
    assert result.expectations[0].found["test.loan.recall"] == result.scores["test"]["recall"]
    assert result.scores["folds"]["targets"]["loan"]["positive"] == "bad"


def test_weights_that_are_fixed_at_zero_are_not_counted():
    layer = "output 1 sigmoid { mask [[0, 1]]; biases none }"
    assert run("expect weights == 1", PLAIN.replace("output softmax", layer)).passed


@pytest.mark.parametrize("score", ["cost", "average_precision", "f1"])
def test_a_search_ranks_by_the_new_scores(score):
    ranking = run(
        f"""{COSTS}
        split {{ validation 40% }}
        candidate blind {{ network {{ output from noise }} }}
        candidate seeing {{ network {{ output from debt }} }}
        search {{ by validation.{score} }}
        """,
        PLAIN.replace("network { output softmax }", ""),
    ).search
    assert [each.name for each in ranking.candidates] == ["seeing", "blind"]


def test_a_run_from_a_model_without_probabilities_cannot_decide():
    model = run("encode { loan: local }", PLAIN.replace("softmax", "sigmoid")).model
    with pytest.raises(nnspec.SpecError, match="needs probabilities"):
        nnspec.compile("predict loan\n" + COSTS, data=loans(600), from_model=model)


def test_the_written_plan_keeps_the_rule():
    program = nnspec.compile("predict loan\n" + COSTS, data=loans(100))
    again = nnspec.compile(program.compiled.to_spec(), data=loans(100))
    assert again.compiled.plan.targets == program.compiled.plan.targets
    assert again.compiled.plan.targets[0].decision.positive == "bad"


def test_a_rare_class_leads_the_result_and_evaluate(cli, write):
    rows = loans(300)
    write("loans.csv", csv_text([list(rows), *zip(*rows.values(), strict=True)]).encode())
    spec = PLAIN.replace("full", "full; restarts 2")
    write("loans.nn", f'data "loans.csv"\nsplit {{ test 30% }}{spec}')
    shown = cli("run", "loans.nn", "--engine", "numpy", "--save", "model").stdout
    assert "test AUC: " in shown and "add `decide`" in shown
    for text in (shown, cli("evaluate", "model", "loans.csv", "--by", "loan").stdout):
        assert "rows AUC average precision precision recall" in " ".join(text.split())
        assert 'for the class "bad"' in text and "accuracy" not in text


def test_targets_of_both_kinds_keep_their_tables_narrow():
    spec = PLAIN.replace("loan", "loan, noise").replace("softmax", "softmax, linear")
    scores = run(COSTS + "interval 90%", spec).scores
    [table] = tabulate_target_scores("train", scores["train"])
    assert table.headings[1:] == ["AUC", "precision", "recall", "RMSE", "R²", "coverage"]
    assert table.texts[0][3] == f"{scores['train']['recall']:.1%}"
    assert len(tabulate_parts(scores, {}).headings) == 7


def test_the_report_of_a_rare_class_has_its_curves_and_finds_the_input(undecided):
    plots = {exhibit.title: exhibit for exhibit in report_on_result(undecided).all_exhibits}
    assert "Reliability" in plots
    false, true = plots["ROC"].marks[0].points.T
    assert metrics.auc(false, true) == pytest.approx(undecided.scores["test"]["auc"], abs=0.005)
    recall, precision = plots["Precision and recall"].marks[1].points.T
    area = np.diff(recall) @ precision[1:]
    assert area == pytest.approx(undecided.scores["test"]["average_precision"])
    assert plots["Permutation importance"].y.ticks[0] == "debt"


def test_reliability_shows_probabilities_that_are_twice_too_high():
    random = np.random.default_rng(0)
    chances = random.beta(1, 4, 50_000)
    given, found, counts = group_by_probability(
        chances, random.random(50_000) < chances / 2, np.ones(50_000)
    )
    assert (len(counts), counts.sum()) == (10, 50_000)
    assert found == pytest.approx(given / 2, abs=0.025)
