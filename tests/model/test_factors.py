"""Slopes, effects and importance where inputs are tied: by `let`, or as a category's dummies."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec.views.influence import plot_input_influence
from nnspec.views.subject import Subject

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = 121
RANDOM = np.random.default_rng(0)
TRIPS = pd.DataFrame(
    {
        "speed": RANDOM.uniform(1, 9, ROWS),
        "mass": RANDOM.uniform(2, 5, ROWS),
        "road": RANDOM.choice(["wet", "dry", "dry"], ROWS),
        "days": RANDOM.uniform(0, 40, ROWS),
        "start": pd.Timestamp("2021-03-01") + pd.to_timedelta(RANDOM.permutation(ROWS), "D"),
        "y": RANDOM.normal(size=ROWS),
    }
)
LETS = {
    "square": "let square = speed ^ 2; inputs speed, square, mass",
    "chain": "let a = speed * mass; let b = log(a) / mass; inputs a, b",
    "label": 'let grip = if(road == "wet", mass, sqrt(speed)); inputs grip, speed',
    "band": "let band = floor(speed / 3); inputs band, speed, road; encode { band: onehot }",
    "alone": "let ratio = speed / mass; inputs ratio, days",
    "date": "let end = start + days; inputs end, days",
    "change": "inputs speed, change(speed), lag(speed, 1), mass",
}


def trained(lines, data, seed=0):
    spec = f"""predict y; {lines}
        split {{ test none; validation none }}; network {{ hidden 5 tanh }}
        train {{ optimiser levenberg_marquardt }}; stop when epoch >= 15"""
    return nnspec.compile(spec, data=data, seed=seed).run(engine="numpy").model


def reloaded(model, folder):
    model.save(folder / "model.safetensors")
    return nnspec.load(folder / "model.safetensors")


@pytest.mark.parametrize("name", LETS)
def test_a_slope_is_that_of_predict(name):
    data = TRIPS if name == "date" else TRIPS.drop(columns="start")
    model, rows = trained(LETS[name], data), data[:6]
    slopes = model.slopes(rows).iloc[-1]
    steps = [
        (column, 5, f"slope_{column}") for column in {"speed", "mass", "days"} & {*model.columns}
    ]
    for column, row, title in steps + [("speed", 4, "slope_lag(speed, 1)")] * (name == "change"):
        nudge = 1e-4 * (rows.index == row)
        up, down = (
            model.predict(rows.assign(**{column: rows[column] + x})) for x in (nudge, -nudge)
        )
        rise = (up - down)["predicted_y"].iloc[-1]
        assert slopes[title] == pytest.approx(rise / 2e-4, rel=1e-3, abs=1e-6)
    assert ("slope_ratio" in slopes) == (name == "alone") and "slope_square" not in slopes


def test_a_gap_in_one_source_leaves_the_slope_of_another():
    model = trained("let a = speed * mass; inputs a, speed", TRIPS)
    rows = pd.DataFrame({"speed": [4 - 1e-4, 4, 4 + 1e-4], "mass": np.nan})
    slopes, predicted = model.slopes(rows).iloc[1], model.predict(rows)["predicted_y"]
    assert slopes["slope_speed"] == pytest.approx((predicted[2] - predicted[0]) / 2e-4, rel=1e-4)
    assert np.isnan(slopes["slope_mass"])


@pytest.mark.parametrize("name", ["square", "chain", "label", "band"])
def test_effects_are_the_shapley_values_of_the_data_s_columns(name, tmp_path):
    model = reloaded(trained(LETS[name], TRIPS), tmp_path)
    usual = {"speed": TRIPS["speed"].median(), "mass": TRIPS["mass"].median(), "road": "dry"}
    row = {"speed": 8.2, "mass": 2.1, "road": "wet"}

    def worth(names):
        return model.predict(usual | {x: row[x] for x in names})["predicted_y"].item()

    found, orders = model.explain(row), list(permutations(model.columns))
    assert set(found.dtype.names) == {"base", *(f"effect_{x}" for x in model.columns)}
    assert found["base"].item() == pytest.approx(worth([]))
    for column in model.columns:
        before = [order[: order.index(column)] for order in orders]
        wanted = np.mean([worth([*names, column]) - worth(names) for names in before])
        assert found[f"effect_{column}"].item() == pytest.approx(wanted, abs=1e-9)


def test_a_made_column_that_shares_nothing_has_its_own_effect():
    model = trained(LETS["alone"], TRIPS)
    assert list(model.explain(TRIPS)) == ["base", "effect_ratio", "effect_days"]
    assert model.importance(TRIPS).keys() == {"ratio", "days"}


def test_importance_shuffles_a_column_with_what_is_made_from_it():
    data = TRIPS.assign(y=TRIPS["speed"] ** 2 / 10 + TRIPS["mass"] + TRIPS["y"] / 100)
    found = trained(LETS["square"], data).importance(data)
    doubled = {"speed": 2 * np.var(TRIPS["speed"] ** 2 / 10), "mass": 2 * TRIPS["mass"].var()}
    assert found == pytest.approx(doubled, rel=0.15)


def test_the_terminal_and_the_report_speak_of_the_same_columns(cli, tmp_path):
    trained(LETS["label"] + ", days", TRIPS).save(tmp_path / "m.safetensors")
    TRIPS.to_csv(tmp_path / "a.csv", index=False)
    shown = cli("explain", "m.safetensors", "a.csv", "--row", 1).stdout
    assert "grip" not in shown and all(word in shown for word in ("road", "dry", "mass", "speed"))
    cli("report", "m.safetensors", "a.csv", "-o", "report.html")
    assert "Response to speed" in (tmp_path / "report.html").read_text("utf-8")


GAINS = {"teal": 0, "plum": 10, "rust": 20, "sand": -5}
CODINGS = {
    "numbers": ([40, 30, 30, 21], lambda flags: flags.astype(int)),
    "truths": ([40, 30, 30, 21], lambda flags: flags),
    "words": ([40, 30, 30, 21], lambda flags: flags.map({True: "yes", False: "no"}.get)),
    "one dropped": ([70, 21, 15, 15], lambda flags: flags.astype(int).drop(columns="sand")),
}


@pytest.mark.parametrize("coding", [*CODINGS, "scattered"])
@pytest.mark.parametrize("seed", [0, 1])
def test_dummies_have_the_effects_of_their_category(coding, seed, tmp_path):
    counts, coded = CODINGS.get(coding, CODINGS["numbers"])
    random = np.random.default_rng(1)
    colour = pd.Series(random.permutation(np.repeat(list(GAINS), counts)))
    data = coded(pd.get_dummies(colour))
    data.insert(2 * (coding == "scattered"), "sale", random.integers(2, size=ROWS))
    data["y"] = 100 + colour.map(GAINS) + random.normal(0, 0.01, ROWS)
    model = reloaded(trained("", data, seed), tmp_path)
    effects = model.explain(data)
    assert effects["base"].to_numpy() == pytest.approx(100, abs=0.05)
    for name in set(GAINS) & set(data):
        own = colour == name if name != "teal" else (colour == "sand") & ("sand" not in data)
        wanted = colour.map(GAINS).where(own, 0).to_numpy()
        assert effects[f"effect_{name}"].to_numpy() == pytest.approx(wanted, abs=0.05)
    # A shuffle gives each row the colour of another.
    importance = model.importance(data)
    assert importance.pop("sale") == pytest.approx(0, abs=0.01)
    [(name, rise)] = importance.items()
    assert name == " / ".join(column for column in data if column in GAINS)
    assert rise == pytest.approx(2 * colour.map(GAINS).var(), rel=0.25)


@pytest.mark.parametrize("coding", ["numbers", "truths", "words"])
@pytest.mark.parametrize("drops_first", [False, True])
def test_dummies_have_one_bar_and_one_response_curve(coding, drops_first):
    random = np.random.default_rng(2)
    colour = pd.Series(random.choice(list(GAINS), ROWS))
    data = CODINGS[coding][1](pd.get_dummies(colour, prefix="colour", drop_first=drops_first))
    data = data.assign(sale=random.integers(2, size=ROWS))
    data["y"] = 100 + colour.map(GAINS) + random.normal(0, 0.01, ROWS)
    model = trained("", data)
    assert list(model.importance(data)) == ["colour", "sale"]
    plots = plot_input_influence(Subject.of_model(model, "m", model._read_labelled(data), {}))
    plot = next(plot for plot in plots if plot.title == "Response to colour")
    values = [tick.replace("none of these", "plum") for tick in plot.x.ticks.values()]
    gains = dict(zip(values, plot.marks[0].points[:, 1] - 100, strict=True))
    assert gains == pytest.approx(GAINS, abs=0.05)
    if drops_first:  # the typical row has none on
        assert model.explain(data)["base"].to_numpy() == pytest.approx(110, abs=0.05)


def test_flags_that_are_no_dummies_stay_apart_and_take_a_value_of_theirs():
    flags = np.random.default_rng(0).random((120, 5)) < [0.1, 0.1, 0.7, 0.3, 0.05]
    data = pd.DataFrame(1 * flags, columns=list("abcde")).assign(even=np.arange(120) % 2)
    typical = trained("", data.assign(y=TRIPS["y"])).source.typical
    assert (typical.dummies, typical.cells) == ((), {"even": 0})


def test_forecasts_are_explained_by_the_earlier_values_behind_a_mean():
    data = pd.DataFrame({"t": range(ROWS), "y": np.sin(np.arange(ROWS) / 3) + TRIPS["y"] / 9})
    model = trained("time t; let level = mean(lags(y, 3)); inputs level, lag(y, 1)", data)
    rows = data[:9].assign(y=data["y"].where(data["t"] < 6))
    effects, slopes = model.explain(rows)[3:], model.slopes(rows)[3:]
    assert list(effects)[1:] == [f"effect_lag(y, {steps})" for steps in (1, 2, 3)]
    assert effects.sum(axis=1).tolist() == pytest.approx(
        model.predict(rows)["predicted_y"][3:].tolist()
    )
    assert slopes["slope_lag(y, 2)"].tolist() == pytest.approx(slopes["slope_lag(y, 3)"].tolist())
    assert slopes.notna().all(axis=None)


def test_dates_in_two_zones_keep_their_offsets():
    lines = "let due = left + days; let late = landed - due; inputs late, days, due"
    stamps = TRIPS["start"].dt.strftime
    data = TRIPS.assign(left=stamps("%FT09:00+01:00"), landed=stamps("%FT10:00-05:00"))
    model = trained(lines, data)
    usual = data[TRIPS["start"] == TRIPS["start"].median()].assign(days=TRIPS["days"].median())
    moved = pd.concat([usual.assign(days=usual["days"] + step) for step in (0, 0.01, -0.01, 9)])
    predicted, effects = model.predict(moved)["predicted_y"].to_numpy(), model.explain(moved)
    assert effects["base"].tolist() == pytest.approx([predicted[0]] * 4)
    assert effects["effect_days"].tolist() == pytest.approx(predicted - predicted[0])
    slope = model.slopes(usual)["slope_days"].item()
    assert slope == pytest.approx((predicted[1] - predicted[2]) / 0.02, rel=1e-3)
