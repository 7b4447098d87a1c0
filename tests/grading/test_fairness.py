"""Everyone is scored on the same rows with the same measure, whatever a submission states."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import nnspec
from nnspec.grading import admission, grades
from nnspec.grading.admission import admit
from nnspec.grading.fairness import compile_on_same_rows
from nnspec.grading.grades import grade_text
from nnspec.grading.rules import read_rules

SPECS = Path(__file__).parents[2] / "specs"
NETWORK = "network { hidden 3 tanh }\n"
BRIEF = NETWORK + "stop when epoch >= 2\n"
SECRET = "7.654321"  # a cell of a held-out row
MARKS = 'data "marks.csv"\nignore id, final\n'
CLASSES = MARKS + 'predict result\nsplit { test "held.csv" }\nexpect test.recall >= 0'
AMOUNTS = MARKS.replace("final", "result") + "predict final\nsplit { test 20% }\n"
SERIES = 'data "series.csv"\ntime t\npredict y\nignore leak\nsplit { test 20% }\n'


@pytest.fixture(scope="module")
def rules_of(tmp_path_factory):
    """Reads rules in a folder of tables. Some rows of `marks.csv` differ only in `hours`."""
    folder, random = tmp_path_factory.mktemp("rules"), np.random.default_rng(0)
    shutil.copy(SPECS / "iris.csv", folder)
    lines = []
    for row in range(100):
        hours, sleep = round(random.uniform(1, 9), 2), random.integers(4, 9)
        final = round(5 * hours + random.uniform(1, 30), 1)
        result = "pass" if final > 32 else "fail"
        lines.append(f"{row},{hours},{sleep},{random.choice(['ann', 'bo'])},{final},{result}\n")
    header = "id,hours,sleep,tutor,final,result\n"
    (folder / "marks.csv").write_text(header + "".join(lines[:80]))
    (folder / "held.csv").write_text(header + "".join(lines[80:]) + f"101,{SECRET},-3,zed,9,fail\n")
    (folder / "codes.csv").write_text("label,a,b\nann,1,0\nbo,0,1\nzed,1,1\n")
    values = np.round(10 + np.sin(np.arange(80)) + random.normal(0, 0.1, 80), 3)
    rows = (f"{t},{y},{2 * y},{random.integers(9)}\n" for t, y in enumerate(values))
    (folder / "series.csv").write_text("t,y,leak,x\n" + "".join(rows))
    rows = (f"{t},{'' if 68 <= t < 73 else y},{t % 7}\n" for t, y in enumerate(values))
    (folder / "gaps.csv").write_text("t,y,x\n" + "".join(rows))
    days = np.datetime64("2020-01-01") + np.arange(80)
    rows = (f"{day},{random.normal():.3f},{y}\n" for day, y in zip(days, values, strict=True))
    (folder / "days.csv").write_text("day,x,y\n" + "".join(rows))
    known = {}

    def rules_of(text):
        if text not in known:
            (path := folder / f"rules{len(known)}.nn").write_text(text)
            known[text] = read_rules(path)
        return known[text]

    return rules_of


@pytest.fixture
def grade(rules_of):
    return lambda rules, text: grade_text(text, rules_of(rules), "numpy")


def held_out(compiled):
    return compiled.dataset.positions[compiled.fitted.rows.test].tolist()


def test_a_grade_has_the_scores_of_a_run_with_the_rules_pasted_in(grade, run_text):
    rules = 'data "iris.csv"\npredict species\nsplit { validation 20%; test 20%; seed 3 }\n'
    rules += "expect test.log_loss < 0.01 and weights <= 50\n"
    own = 'data "/etc/hostname"\npredict x\nsplit { test 1; folds 2 }\nexpect train.mse < 9\n'
    graded = grade(rules, own + BRIEF)
    result = run_text(rules + BRIEF, data_dir=SPECS, engine="numpy")
    assert graded.scores == {"test.log_loss": result.scores["test"]["log_loss"], "weights": 27}
    assert not graded.passed
    assert graded.message == "`test.log_loss < 0.01 and weights <= 50` does not hold"


@pytest.mark.parametrize(
    ("rules", "text"),
    [
        # Each of these changes the test rows of a spec that is run alone.
        (MARKS + "predict result\nexpect test.accuracy > 0", BRIEF),
        (MARKS + "predict result\nexpect test.accuracy > 0", NETWORK + "inputs sleep, tutor"),
        (MARKS + "predict result\nexpect test.accuracy > 0", "train { budget 1 }"),
        (
            MARKS + "predict result\nexpect test.accuracy > 0",
            NETWORK + "encode { result: ordinal(order = [pass, fail]) }",
        ),
        (AMOUNTS + "expect test.rmse < 9", BRIEF + "where hours > 5\nsplit { seed 9 }"),
        (AMOUNTS + "expect test.rmse < 9", BRIEF + "time hours\nforecast 1"),
        ('data "days.csv"\npredict y\nexpect test.rmse < 9', NETWORK + "ignore day"),
        (SERIES + "expect test.rmse < 9", NETWORK + "inputs lags(y, 12), x"),
    ],
)
def test_the_test_rows_are_those_of_the_rules(rules_of, rules, text):
    rules = rules_of(rules)
    assert held_out(admit(text, rules).spec.compiled) == held_out(rules.compiled) != []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# I ran out of time", "the file has no statement"),
        ("inputs hours, final", "the rules do not allow `final` as an input"),
        ("let x = FINAL * 1\ninputs x", "the rules do not allow `final` as an input"),
        ("let a = missing(id)\nlet b = a + hours\ninputs b", "do not allow `id` as an input"),
        ("inputs hours, result", "the rules do not allow `result` as an input"),
        ('let x = result == "pass"\ninputs x', "do not allow `result` as an input"),
        ("inputs hours, lag(result, 1)", "earlier rows may not be read"),
        ("let Result = hours > 4", "line 1: the rules or their data already use the name"),
        ("train { balance rows(hours) }", "only the rules may say how `balance` weights"),
        ("train { balance rows(final) }", "the rules do not allow `final`"),
        (
            "candidate a { train { optimiser plain(rate = 1e-9) } }\n"
            "candidate b { train { optimiser adam(rate = 0.1); balance rows(hours) } }",
            "only the rules may say how `balance` weights",
        ),
        ('decide threshold(0.5, positive = "pass")', "the positive class must be"),
        ("encode { result: onehot(order = [fail, pass, other]) }", "must have the classes"),
        ('encode { tutor: codebook("held.csv") }', "may not read the file `held.csv`"),
        ("encode { tutor: choose(onehot, codebook(path = held.csv)) }", "may not read the file"),
        ('encode { tutor: codebook("./held.csv") }', "may not read the file `./held.csv`"),
        ('encode { tutor: codebook("codes.csv") }', "may not read the file `codes.csv`"),
        ("candidate a { stop when epoch > 1 and seconds > 1 }", "the grade would not repeat"),
        ("network { hidden 2 tansig }", "line 1: unknown activation `tansig` (here it is called"),
        ("train { optimizr adam }", "line 1: unknown setting `optimizr`"),
        ("import os", "line 1: unknown statement `import`"),
    ],
)
def test_refusals(grade, text, message):
    graded = grade(CLASSES, text if "network" in text or "#" in text else f"{text}\n{BRIEF}")
    assert (graded.passed, graded.scores) == (False, {})
    assert message in graded.message


@pytest.mark.parametrize("text", ["", "inputs all", "inputs id..tutor", "ignore tutor"])
def test_withheld_columns_are_no_inputs_by_default(rules_of, text):
    plan = admit(BRIEF + text, rules_of(CLASSES)).spec.compiled.plan
    assert plan.input_columns == ["hours", "sleep", "tutor"][: 2 if "ignore" in text else 3]


@pytest.mark.parametrize(
    "text",
    [
        f"let x = 1 / (hours - {SECRET[:-1]}1)",
        "encode { sleep: log }",
        'let x = tutor == "ZED "',
        "encode { tutor: ordinal(order = [ann, bo]) }\nmonotone { tutor: rising }",
        "monotone { tutor: rising }",
        "encode { tutor: binary }\nlet y = sqrt(sleep)",
    ],
)
def test_a_message_quotes_no_held_out_cell(grade, text):
    message = grade(CLASSES, BRIEF + text).message
    assert not any(cell in message for cell in (SECRET[:4], "zed", "-3", "held.csv"))


@pytest.mark.parametrize(
    "use", ["", "train { balance rows(p) }", "inputs p", "encode { p: log }", "ignore p"]
)
def test_no_grade_tells_whether_a_guess_at_a_held_out_answer_is_right(grade, use):
    guess = 'let p = log(if(hours == {} and result == "{}", -1, 2))\n'
    right, wrong = (grade(CLASSES, guess.format(SECRET, x) + BRIEF + use) for x in ("fail", "pass"))
    assert right == wrong
    assert right.passed == (use in ("", "ignore p"))
    assert "`let` was left out for `p`, since the rules do not allow `result`" in right.message


def test_a_weight_may_not_read_the_target_of_a_series(grade):
    text = BRIEF + "let p = log(if(t == 75 and y > 0, -1, 2))\ntrain { balance rows(p) }"
    message = grade(SERIES + "expect test.rmse < 9", text).message
    assert message == "the rules do not allow `y` as an input"


def test_an_error_in_a_held_out_row_has_no_line(grade):
    def guess(*values):
        lets = (f"let p{at} = log(if(sleep == {x}, -1, hours))\n" for at, x in enumerate(values))
        return grade(CLASSES, "".join(lets) + BRIEF).message

    assert guess(-3, -4) == guess(-4, -3) == guess(-3, -3)
    assert guess(-3).startswith("`not-computable`")


def test_advice_is_not_to_edit_the_rules(grade):
    rules = MARKS + "predict result\nexpect mean.test.accuracy > 0"
    assert grade(rules, BRIEF).message.endswith("(add `train { restarts 10 }`)")


def test_numbers_that_stand_in_for_weights_count(grade):
    rules = AMOUNTS + "expect weights <= 4"
    linear = "network { output linear }\nstop when epoch >= 1\n"
    fair = grade(rules, linear + "let x = 2 * hours\nlet idle = 1 + 2 * sleep\ninputs x")
    assert (fair.passed, fair.scores) == (True, {"weights": 2 + 1})
    assert fair.message == "it makes `x` with `let` | `weights` counts 1 number in its formulas"
    typed = grade(rules, linear + "let h = 2 * hours + 3\nlet x = 4 * h\ninputs x")
    assert (typed.passed, typed.scores) == (False, {"weights": 2 + 3})
    table = grade(rules, linear + "inputs tutor\nencode { tutor: target_mean }")
    assert not table.passed and "that its encoders learnt" in table.message
    assert (
        "the recipe designed" in grade(rules, "train { restarts 1 }\nstop when epoch >= 1").message
    )


@pytest.mark.parametrize(("ours", "count"), [("x", 11), ("x, lag(y, 1)", 10)])
@pytest.mark.parametrize("theirs", ["x", "lags(y, 2)"])
def test_a_gap_in_a_series_leaves_everyone_the_same_rows(rules_of, ours, count, theirs):
    text = f'data "gaps.csv"\ntime t\npredict y\ninputs {ours}\nsplit {{ test from 64 }}\n'
    rules = rules_of(text + "expect test.rmse < 9")
    compiled = compile_on_same_rows(admit(f"{BRIEF}inputs {theirs}", rules).spec, rules)
    assert held_out(compiled) == held_out(rules.compiled)
    assert len(held_out(compiled)) == count


def test_no_lag_is_nearer_than_the_rules_allow(grade):
    rules = SERIES.replace("ignore leak", "inputs x, lag(leak, 4)") + "expect test.mae < 99"
    allowed = "let z = log(y)\ninputs lag(x, 1), lag(leak, 5), lag(lag(z, 2), 2)"
    assert grade(rules, BRIEF + allowed).passed
    for inputs in ("lags(leak, 4)", "lag(y, 3)", "lag(change(y), 3)"):
        assert "no nearer than 4 periods back" in grade(rules, f"{BRIEF}inputs {inputs}").message
    assert grade(rules + "\nforecast 4", BRIEF + "inputs lag(y, 1)").passed


def test_rows_that_would_rotate_are_fixed_for_everyone(grade, rules_of):
    rules = MARKS + "predict result\nexpect train.accuracy > 0"
    assert grade(rules, NETWORK + "stop when patience(5) or epoch >= 2").passed
    assert any("the same 15%" in x.message for x in rules_of(rules).list_diagnostics())


def test_what_the_language_gains_is_refused_until_it_is_allowed(grade, monkeypatch):
    monkeypatch.delitem(admission.ALLOWED, "monotone")
    monkeypatch.setitem(admission.ALLOWED, "layer", ())
    assert "may not state `monotone`" in grade(CLASSES, "monotone { hours: rising }").message
    text = "candidate a { network { hidden 2 tanh { dropout 0.1 } } }"
    assert "may not state `dropout`" in grade(CLASSES, text).message


def test_the_rules_columns_rows_and_weights_hold_for_everyone(rules_of):
    rules = rules_of(
        AMOUNTS.replace("id, result", "id, result, hours")
        + "let effort = round(hours)\nwhere sleep > 4\ninterval 80%\n"
        + "train { balance rows(sleep); optimiser lbfgs }\nexpect test.rmse < 9"
    )
    own = "let effort = hours\nlet twice = 2 * effort\nwhere sleep > 7\ninterval 99%\n"
    compiled = admit(own + "train { balance none }\n" + BRIEF, rules).spec.compiled
    plan, table = compiled.plan, compiled.dataset.table
    assert plan.input_columns == ["tutor", "effort", "twice"]
    assert (table["twice"].numbers() == 2 * np.round(table["hours"].numbers() + 1e-9)).all()
    assert set(table["sleep"].numbers()) == {5, 6, 7, 8}
    assert plan.train.balance.name == "rows" and plan.train.optimiser.name == "adam"
    assert plan.targets[0].interval == 0.8


def test_a_let_cannot_redefine_a_constant_of_the_rules(grade):
    rules = MARKS + "let area = pi * final\npredict area\nexpect test.rmse < 1"
    assert "already use the name `pi`" in grade(rules, BRIEF + "let pi = hours / 1e9").message


def test_a_window_must_be_the_rules_too(grade):
    rules = 'data table { w p; "cat" "kat"; "act" "akt" }\npredict p\nexpect train.accuracy >= 0\n'
    window = "encode { w: window(3) }\n"
    assert grade(rules + window, BRIEF + window).passed
    assert grade(rules + window, BRIEF).message == "the rules score each character"
    assert grade(rules, BRIEF + window).message == "the rules score each row"


def test_a_codebook_of_the_rules_may_be_read(grade):
    line = '\nencode { tutor: codebook("codes.csv") }\n'
    assert grade(CLASSES + line, BRIEF + line).passed


def test_an_encoder_cannot_change_the_kind_or_the_units_of_a_target(grade, rules_of):
    rules = AMOUNTS + "expect test.rmse < 1"
    assert "cannot encode" in grade(rules, BRIEF + "encode { final: onehot }").message
    text = BRIEF + "encode { final: minmax(0, 0.001) }"
    result = grades.train(admit(text, rules_of(rules)).spec.compiled, "numpy")
    rows = result.table.take(result.rows["test"])
    errors = result.model.predict(rows)["predicted_final"] - rows["final"].numbers()
    assert grade(rules, text).scores["test.rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_no_codes_flatter_the_errors_of_a_class(grade):
    rules = "data table { a b y; 0 0 0; 0 1 1; 1 0 1; 1 1 0 }\npredict y\nexpect train.mse < 0.3"
    stop = "\nstop when epoch >= 2"
    message = grade(rules, "encode { y: onehot(off = 0.49, on = 0.51) }\n" + BRIEF).message
    assert "(write `encode { y: onehot" in message
    still = "network { output 1 sigmoid { init zeros } }" + stop
    assert grade(rules, still).scores == {"train.mse": pytest.approx(0.25, abs=1e-4)}
    narrow, wide = "\nencode { y: binary(off = 0.1, on = 0.9) }", "\nnetwork { output 1 tanh }"
    assert "(write `encode { y: binary(off = 0, on = 1) }`)" in grade(rules, still + narrow).message
    assert grade(rules, wide + stop).scores and grade(rules + narrow, still + narrow).scores
    assert grade(rules + narrow, BRIEF) == grade(rules + wide, BRIEF) == grade(rules, BRIEF)
    assert "one for each class" in grade(rules.replace("mse", "sse"), still).message


def test_scored_training_rows_and_folds_are_the_same_for_all(grade, rules_of):
    rules = MARKS + "predict result\nsplit { folds 2 }\nexpect folds.auc > 0 and train.auc > 0"
    assert grade(rules, BRIEF + "inputs sleep").passed
    ours = rules_of(rules).rows.train
    assert (
        admit("train { budget 1 }", rules_of(rules)).spec.compiled.fitted.rows.train == ours
    ).all()
    rules = SERIES + "expect train.rmse < 9"
    assert "`train` would have other rows" in grade(rules, BRIEF + "inputs lags(y, 3)").message


def test_a_series_may_read_earlier_rows_of_allowed_columns_only(grade):
    rules = SERIES + "expect test.rmse < 99"
    assert grade(rules, BRIEF + "inputs lags(y, 3), lag(change(y), 1), change(x)").passed
    assert "do not allow `leak`" in grade(rules, BRIEF + "inputs lag(leak, 1)").message
    rules = SERIES.replace("ignore leak", "inputs lags(x, 2)") + "expect test.mae < 99"
    assert grade(rules, BRIEF).passed
    assert "do not allow `x`" in grade(rules, BRIEF + "inputs x").message
    forged = BRIEF + 'let "lag(x, 1)" = leak\ninputs "lag(x, 1)"'
    assert "already use the name" in grade(rules, forged).message


def test_a_stop_gets_the_validation_rows_that_the_rules_leave_open(grade):
    text = NETWORK + "stop when patience(5) or epoch >= 2"
    assert grade(CLASSES, text).passed
    message = grade(CLASSES.replace("{ test", "{ validation none; test"), text).message
    assert "needs validation rows, and there are none (only the rules may" in message


def test_no_grade_depends_on_the_clock_or_the_cores(grade, rules_of, monkeypatch):
    graded = grade(CLASSES, NETWORK + "stop when seconds >= 0.000001 or epoch >= 2")
    assert graded.scores == grade(CLASSES, BRIEF).scores
    assert graded.message == "`seconds` was left out of `stop`, so that the grade repeats"
    monkeypatch.setattr("nnspec.compiler.recipe.facts.available_cores", lambda: 64)
    assert admit("train { budget 1 }", rules_of(CLASSES)).spec.compiled.recipe.facts.cores == 1


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("", "the rules have no `expect`"),
        ("expect test.acuracy > 0", "unknown name"),
        ("expect test.loss < 1", "each submission chooses its own loss"),
        ("expect seconds < 1", "the machine's load"),
        ("split { validation rotating }\nexpect validation.auc > 0", "the number of restarts"),
    ],
)
def test_rules_that_cannot_grade(rules_of, lines, message):
    with pytest.raises(nnspec.SpecError, match=message):
        rules_of(MARKS + "predict result\n" + lines)
