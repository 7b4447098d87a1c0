"""`interval`, on tables whose noise is known."""

import numpy as np
import pytest

import nnspec
from nnspec.model.fitting.conformal import HeldOutErrors, fit_interval
from nnspec.views.fit import plot_and_tabulate_fit
from nnspec.views.subject import Subject

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LINE = "predict y\nnetwork { output linear }\nstop when epoch >= 40\ninterval 90%\n"
TRAIN = "train { optimiser adam(0.1); batch full; %s }\n"


def table(count, seed=0):
    """The noise grows with `a`'s distance from 0 and triples in one town. Neither moves `y`."""
    random = np.random.default_rng(seed)
    x, a = random.uniform(-1, 1, (2, count))
    town = random.choice(list("pqrstu"), count)
    noise = (0.1 + abs(a)) * np.where(town == "r", 3, 1) * random.normal(size=count)
    return {"x": x, "a": a, "town": town, "y": 4 * x + noise}


def run(lines, data, train="", spec=LINE):
    return nnspec.compile(spec + TRAIN % train + lines, data=data).run(engine="numpy")


def holds(model, rows, name="y"):
    found = model.predict(rows)
    assert (found[f"low_{name}"] <= found[f"predicted_{name}"]).all()
    assert (found[f"predicted_{name}"] <= found[f"high_{name}"]).all()
    return (found[f"low_{name}"] <= rows[name]) & (rows[name] <= found[f"high_{name}"])


@pytest.fixture(scope="module")
def result():
    return run("split { validation 60%; test 10% }", table(5000))


NEW = table(8000, seed=1)


def test_it_holds_its_share_wherever_the_noise_is(result):
    held, size = holds(result.model, NEW), abs(NEW["a"])
    assert held.mean() == pytest.approx(0.9, abs=0.02)
    for group in (NEW["town"] == "r", NEW["town"] != "r", size > 0.7, size < 0.3):
        assert held[group].mean() == pytest.approx(0.9, abs=0.05)
    found, scores = result.model.predict(NEW), result.model.evaluate(NEW)
    assert scores["coverage"] == pytest.approx(held.mean())
    assert scores["width"] == pytest.approx(np.mean(found["high_y"] - found["low_y"]))
    assert scores["width"] == pytest.approx(2 * 1.645 * 0.6 * 8 / 6, rel=0.1)  # the ideal


def test_single_rows_and_machine_code_give_the_same_ends(result):
    whole = result.model.predict(NEW)[:30]
    for index, wanted in enumerate(whole):
        row = {name: [NEW[name][index].item()] for name in ("x", "a", "town")}
        assert result.model.predict(row)[0].tolist() == pytest.approx(wanted.tolist(), abs=1e-4)
    assert whole.dtype.names == ("predicted_y", "low_y", "high_y")


def test_test_rows_have_no_say_and_a_run_repeats():
    lines = "split { validation 60%; test 10%; by random }"
    first, second = (run(lines, each) for each in (table(5000), table(5000)))
    rows = table(5000)
    rows["y"][first.rows["test"]] *= 50
    changed = run(lines, rows)
    assert first.model.encoding == second.model.encoding == changed.model.encoding
    assert changed.scores["test"]["coverage"] < 0.2 < 0.85 < first.scores["test"]["coverage"]


@pytest.mark.parametrize(
    ("lines", "train", "rows"),
    [
        ("", "", 300),
        ("split { validation rotating }", "restarts 4; keep average", 2000),
        ("split { validation rotating 50% }", "restarts 6; keep average", 2000),
        ("split { validation rotating }", "restarts 2; keep best", 1000),
        ("split { validation 40%; by sequential }", "", 800),
        ("split { validation 40% }\nsearch { keep blend }", "decay choose(0, 0.01)", 800),
        ("split { validation 40% }", "decay choose(0, 0.01)", 800),
    ],
)
def test_each_kind_of_validation_calibrates_it(lines, train, rows):
    model = run(lines, table(2000), train).model
    assert model.encoding.targets[0].interval.rows == rows
    assert holds(model, NEW).mean() == pytest.approx(0.9, abs=2.5 * 0.3 / rows**0.5 + 0.005)


def test_each_fold_has_its_own_interval():
    result = run("split { folds 3 }\nexpect folds.coverage >= 85%", table(1500))
    assert result.passed and result.scores["folds"]["coverage"] < 0.95


def test_a_validation_file_calibrates_it(run_text, write):
    def lines(rows, noise):
        ys = np.random.default_rng(rows).normal(size=rows) * noise
        return "x,y\n" + "".join(f"{n % 7},{y}\n" for n, y in enumerate(ys))

    write("train.csv", lines(100, 1))
    write("held.csv", lines(900, 5))
    split = 'data "train.csv"\nsplit { validation "held.csv" }\n'
    result = run_text(split + LINE + TRAIN % "", engine="numpy")
    assert result.scores["train"]["width"] == pytest.approx(2 * 1.645 * 5, rel=0.1)


def test_weighted_rows_count_by_their_weights():
    random = np.random.default_rng(0)
    weights = random.choice([0.0, 1, 9], 3000)
    noise = np.select([weights == 0, weights == 1], [100, 0.1], 2) * random.normal(size=3000)
    rows = {"x": random.random(3000), "w": weights, "y": noise}
    result = run("split { validation 50%; test 30% }", rows, "balance rows(w)")
    assert result.scores["test"]["coverage"] == pytest.approx(0.9, abs=0.04)
    assert result.scores["test"]["width"] == pytest.approx(2 * 1.59 * 2, rel=0.12)


def test_several_targets_and_an_amount_that_is_never_negative():
    def rows(seed):
        own = table(2000, seed)
        amount = np.exp(2 * own["x"]) * np.random.default_rng(seed).exponential(size=2000)
        return own | {"amount": amount, "side": np.where(own["x"] > 0, "up", "down")}

    spec = LINE.replace("predict y", "predict side, y, amount").replace(
        "output linear", "hidden 4 tanh"
    )
    model = run("encode { amount: positive }\nsplit { validation 50% }", rows(0), spec=spec).model
    found = model.predict(rows(1))
    assert "low_side" not in found.dtype.names
    assert found["low_y"].min() < 0 == found["low_amount"].min()
    for name in ("y", "amount"):
        assert holds(model, rows(1), name).mean() == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize(("rows", "words"), [(5, "only 83.3%"), (40, "9.5 points"), (100, None)])
def test_few_rows_get_a_warning(rows, words):
    found = run(f"split {{ validation {rows} }}", table(200)).diagnostics
    messages = [each.message for each in found if each.code == "rough-interval"]
    assert [words in message for message in messages] == ([True] if words else [])


def test_the_report_plots_the_intervals(result):
    *_, plot = plot_and_tabulate_fit(Subject.of_result(result))
    assert f"They hold {result.scores['test']['coverage']:.1%}" in plot.caption
    missed, held, lines = plot.marks
    for dots, is_held in ((missed, False), (held, True)):
        for place, actual in dots.points:
            low, high = lines.lines[int(place)][:, 1]
            assert (low <= actual <= high) == is_held


def fitted(errors, seen=None, readings=None):
    readings = np.zeros((1, len(errors))) if readings is None else readings
    seen = errors if seen is None else seen
    units = np.arange(len(readings)) - 1
    return fit_interval(
        0.9, HeldOutErrors(errors, units, readings, np.ones(len(errors)), seen), False
    )


def test_few_rows_give_the_conformal_rank():
    interval = fitted(np.arange(1.0, 30) * (-1) ** np.arange(29))
    assert (interval.below, interval.above) == pytest.approx((27, 27))  # ⌈0.9 × 30⌉


def test_skewed_errors_reach_further_on_one_side():
    interval = fitted(np.random.default_rng(0).exponential(size=9000) - 1)
    assert (interval.below, interval.above) == pytest.approx((0.949, 1.996), rel=0.05)


def test_inputs_that_explain_nothing_barely_change_the_width():
    errors, *readings = np.random.default_rng(0).normal(size=(41, 1000))
    interval = fitted(errors, readings=np.array(readings))
    assert sum(abs(ramp.weight) for ramp in interval.ramps) < 0.3


def test_rows_that_a_committee_has_partly_learnt_by_heart_narrow_nothing():
    random = np.random.default_rng(0)
    errors = random.normal(size=9000)
    interval = fitted(errors, errors * random.uniform(size=9000) ** 2)
    assert (interval.below, interval.above) == pytest.approx((1.645, 1.645), rel=0.03)


def test_it_holds_the_committees_own_errors_too():
    errors = np.random.default_rng(0).normal(size=9000)
    assert fitted(errors, 2 * errors).above == pytest.approx(2 * fitted(errors).above)


@pytest.mark.parametrize("seed", range(6))
def test_one_wild_row_does_not_narrow_it(seed):
    """The member that validates on the wild row keeps an early epoch, and so errs everywhere."""
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, 3400)
    y = 4 * x + random.normal(0, 0.15, 3400)
    wild = {"x": np.append(x[:399], 25), "y": y[:400]}
    spec = """
        predict y; interval 90%; split { validation rotating; test none }
        encode { x: robust }; network { hidden 8 tanh }; stop when epoch >= 60
        train { optimiser levenberg_marquardt; restarts 8; keep average }
    """
    model = nnspec.compile(spec, data=wild).run(engine="numpy").model
    assert 0.86 < holds(model, {"x": x[400:], "y": y[400:]}).mean() < 0.97


@pytest.mark.parametrize("wrong", [0, 3])
def test_exact_answers_give_no_width(wrong):
    interval = fitted(np.arange(200.0) * (np.arange(200) < wrong))
    assert (interval.below, interval.above) == (0, 0)
