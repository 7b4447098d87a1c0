"""Rows that occur twice must not be both learnt and scored."""

import numpy as np
import pytest

from nnspec.dataset import folds, partition, rotation
from nnspec.training.scheduler import Scheduler


def tosses(rows, copies=1, seed=0):
    """Coin-toss labels. `copies` is one count for all the rows, or one for each."""
    random = np.random.default_rng(seed)
    data = {name: random.random(rows).round(3) for name in "abc"}
    data["y"] = random.choice(["no", "yes"], rows)
    source = random.permutation(np.repeat(np.arange(rows), copies))
    return {name: cells[source] for name, cells in data.items()}, source


def csv(data, rows=slice(None)):
    lines = [data, *zip(*(cells[rows] for cells in data.values()), strict=True)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def found(outcome, code):
    return [each for each in outcome.diagnostics if each.code == code]


@pytest.mark.parametrize("copies", [2, 5])
def test_repeated_coin_tosses_score_as_coin_tosses(run_text, copies):
    data, _ = tosses(300, copies)
    result = run_text("predict y; train { restarts 2; keep best }", data=data)
    assert result.scores["test"]["rows"] == 60 * copies
    assert result.scores["test"]["accuracy"] < 0.68
    assert f"{300 * (copies - 1):,} repeats" in found(result, "repeated-rows")[0].message


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("by", ["stratified", "random"])
def test_sizes_and_classes_stay_as_asked(prepared, by, seed):
    data, source = tosses(200, np.random.default_rng(seed).geometric(0.4, 200), seed)
    text = f"split {{ test 90; validation 60; by {by}; seed {seed} }}"
    compiled = prepared(data, text)
    rows, is_yes = compiled.fitted.rows, data["y"] == "yes"
    parts = rows.train, rows.validation, rows.test
    assert sum(len(set(source[part])) for part in parts) == 200
    assert (len(rows.validation), len(rows.test)) == (60, 90)
    turns = [
        held for _, held in rotation(compiled.plan, compiled.dataset, np.arange(len(source)), 5)
    ]
    assert sum(len(set(source[held])) for held in turns) == 200
    assert np.ptp([len(held) for held in turns]) <= 1
    if by == "stratified":
        assert abs(is_yes[rows.test].sum() - 90 * is_yes.mean()) < 1
        assert np.ptp([is_yes[held].sum() for held in turns]) <= 2


@pytest.mark.parametrize(
    "text",
    [
        "split { test 20%; validation 20%; folds 3 }; stop when epoch >= 1",
        "split { validation rotating }; train { restarts 3 }; stop when epoch >= 1",
        "stop when cross_validated(3, 2)",
    ],
)
def test_no_network_is_validated_on_rows_that_it_learnt(run_text, monkeypatch, text):
    data, source = tosses(40, 3)
    groups, train = [], Scheduler.train

    def spy(self, name, setup, own):
        groups.extend(rows for rows in own.values() if len(rows.validation))
        return train(self, name, setup, own)

    monkeypatch.setattr(Scheduler, "train", spy)
    run_text(f"predict y; network {{ hidden 2 tanh }}; {text}", data=data, engine="numpy")
    assert len(groups) >= 3
    assert not any(set(source[each.train]) & set(source[each.validation]) for each in groups)


def test_a_table_without_repeats_is_dealt_as_ever(prepared):
    data, _ = tosses(40)
    compiled = prepared(data, "split { test 5; validation 4 }")
    assert compiled.fitted.rows.test.tolist() == [10, 19, 20, 25, 34]
    divisions = folds(compiled.plan, compiled.dataset, np.arange(40), 8)
    assert divisions[0][1].tolist() == [2, 17, 19, 28, 39]
    assert not found(compiled, "repeated-rows")


def test_rows_are_equal_by_their_meaning_in_the_columns_that_are_used(compile_text, write):
    rows = [f"{n},{n / 7},{n * n},0,,{'ab'[n % 2]}" for n in range(30)]
    rows += [f"{n + 30},{n / 7},{n * n}.0,-0,NA,{'ab'[n % 2]}" for n in range(30)]
    write("a.csv", "\n".join(["id,a,b,c,d,y", *rows]))
    compiled = compile_text('data "a.csv"; predict y; ignore id').compiled
    test = partition(compiled.plan, compiled.dataset).test
    assert (len(test), len(set(test % 30))) == (12, 6)


@pytest.mark.parametrize("levels", [(2, 2), (4, 2, 2), (60,)])
def test_repeats_among_few_possible_rows_are_natural(prepared, levels):
    random = np.random.default_rng(0)
    data = {f"x{n}": random.integers(count, size=400) for n, count in enumerate(levels)}
    data["y"] = sum(data.values()) % 2
    compiled = prepared(data, "split { test 25% }")
    assert (compiled.plan.split.repeats, compiled.diagnostics) == ("independent", ())
    stated = prepared(data, "split { test 25%; by stratified(repeats = together) }")
    firsts, rows = stated.dataset.first_occurrences, stated.fitted.rows
    assert not set(firsts[rows.train]) & set(firsts[rows.test])


def test_one_measurement_has_many_possible_values(prepared):
    data = {"x": np.tile(np.random.default_rng(0).random(50), 4), "y": [0, 1] * 100}
    assert prepared(data, "split { test 25% }").plan.split.repeats == "together"


def test_the_line_in_the_note_deals_each_row_by_itself(compile_text):
    data, source = tosses(50, 4)
    [note] = found(compile_text("predict y", data=data), "repeated-rows")
    compiled = compile_text(f"predict y; {note.help.split('`')[1]}", data=data).compiled
    rows = compiled.fitted.rows
    assert set(source[rows.train]) & set(source[rows.test])
    assert not found(compiled, "repeated-rows")
    assert compile_text(compiled.to_spec(), data=data).plan.split == compiled.plan.split


def test_few_distinct_rows_still_train_but_make_no_more_folds(run_text, refusal):
    data, _ = tosses(8, 8)
    result = run_text("predict y; train { restarts 10 }; stop when epoch >= 2", data=data)
    assert len(result.restarts) == 10
    problem = refusal(run_text, "predict y; split { folds 10 }", data=data)
    assert problem.message == "there are 8 distinct rows to divide, and 10 are needed"


def test_a_row_that_is_most_of_the_table_is_not_held_out(prepared):
    data, source = tosses(100, [150] + [1] * 99)
    data |= {name: np.where(source, data[name], np.nan) for name in "a"}
    for seed in range(5):
        text = f"split {{ test 50; seed {seed}; by stratified(repeats = together) }}"
        test = prepared(data, text).fitted.rows.test
        assert (len(test), 0 in source[test]) == (50, False)


@pytest.mark.parametrize("by", ["random(repeats = apart)", "random(together)", "random(seed = 1)"])
def test_a_wrong_argument_is_refused(prepared, refusal, by):
    assert "independent" in refusal(prepared, tosses(30)[0], f"split {{ test 5; by {by} }}").help


@pytest.mark.parametrize("part", ["test", "validation"])
@pytest.mark.parametrize("file", ["a.csv", "sub/../a.csv", "sub/reversed.csv", "sub/half.csv"])
def test_the_training_file_cannot_be_held_out(compile_text, write, refusal, part, file):
    data, _ = tosses(40)
    write("a.csv", csv(data))
    write("sub/reversed.csv", csv(data, slice(None, None, -1)))
    write("sub/half.csv", csv(data, slice(20)))
    problem = refusal(compile_text, f'data "a.csv"; predict y; split {{ {part} "{file}" }}')
    assert problem.message == f"every row of the {part} file is a row of the training file"


def test_with_few_possible_rows_only_a_copy_is_refused(compile_text, write, refusal):
    a, b = np.random.default_rng(0).integers(2, size=(2, 100))
    data, text = {"a": a, "b": b, "y": a ^ b}, 'data "a.csv"; predict y; split { test "%s" }'
    write("a.csv", csv(data, slice(60)))
    write("b.csv", csv(data, slice(60, None)))
    assert not compile_text(text % "b.csv").diagnostics
    assert refusal(compile_text, text % "a.csv").code == "not-held-out"


def test_given_parts_are_kept_and_their_repeats_are_counted(compile_text, write):
    data, _ = tosses(60)
    write("a.csv", csv(data, slice(40)))
    write("b.csv", csv(data, slice(30, None)))
    write("c.csv", csv(data, slice(40, None)))
    write("ab.csv", csv(data, np.r_[:40, 30:60]))

    def warnings(file, split):
        plain = "train { optimiser adam }; stop when epoch >= 1"
        program = compile_text(f'data "{file}"; predict y; split {{ {split} }}; {plain}')
        return [each.message for each in found(program, "seen-rows") if each.severity == "warning"]

    counted = ["training rows recur as 10 of the 30 test rows"]
    assert warnings("a.csv", 'test "b.csv"') == counted
    assert warnings("ab.csv", "test 30; by sequential") == counted
    assert warnings("a.csv", 'test "c.csv"') == []
    assert "are the validation rows" in warnings("a.csv", 'test "c.csv"; validation "c.csv"')[0]


def test_the_result_names_a_class_that_was_not_tested(run_text):
    data, _ = tosses(60)
    text = "predict y; split { test 20% }; train { optimiser adam }; stop when epoch >= 1"
    assert not found(run_text(text, data=data, engine="numpy"), "untested-class")
    data["y"][0] = "odd"
    [warning] = found(run_text(text, data=data, engine="numpy"), "untested-class")
    assert warning.message == "no test row has `y` `odd`, so that class was not tested"


def recurring(rows=600, kinds=120):
    """Few kinds of row, though the columns could make many. Each kind has odds of its own."""
    random = np.random.default_rng(0)
    kind = random.integers(kinds, size=rows)
    data = {name: random.random(kinds).round(3)[kind] for name in "abc"}
    odds = random.choice([0.15, 0.85], kinds)[kind]
    data["y"] = np.where(random.random(rows) < odds, "yes", "no")
    return data, 2 * kind + (data["y"] == "yes")


@pytest.mark.parametrize(
    ("by", "in_validation", "in_test"),
    [
        ("", True, False),
        ("by random(repeats = together_in_test)", True, False),
        ("by random(repeats = together)", False, False),
        ("by random(repeats = independent)", True, True),
    ],
)
def test_inputs_that_recur_are_validated_on_but_not_tested(prepared, by, in_validation, in_test):
    data, source = recurring()
    compiled = prepared(data, f"split {{ test 20%; validation 20%; {by} }}")
    rows = compiled.fitted.rows
    assert np.isin(source[rows.validation], source[rows.train]).any() == in_validation
    assert np.isin(source[rows.test], source[rows.train]).any() == in_test


def test_validation_lets_a_network_learn_inputs_that_recur(run_text):
    data, _ = recurring()
    text = """
        predict y; encode { numbers: bins(32) }; network { hidden 32 relu }
        train { optimiser adam(rate = 0.01); restarts 3; keep average }; stop when epoch >= 60
        split { validation rotating; test none; %s }
    """
    free, strict = (run_text(text % by, data=data) for by in ("", "by random(repeats = together)"))
    assert "may flatter validation" in found(free, "repeated-rows")[0].message
    hits = [np.mean(x.model.predict(data)["predicted_y"] == data["y"]) for x in (free, strict)]
    assert hits[0] > 0.8 > 0.7 > hits[1]
