"""Hourly bicycle hires, forecast up to 24 hours ahead, beside boosted trees and last week's hires.

    python benchmarks/forecasts.py hour.csv

The file is Fanaee-T and Gama's, from UCI's "Bike Sharing". docs/time.md has the method.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import nnspec

STEPS, WEEK, START = 24, 168, "2012-09-01"
KNOWN = ["holiday", "workingday", "weathersit", "temp", "hum", "windspeed"]
LAGS = [*range(1, 25), WEEK - 1, WEEK, WEEK + 1]
SPEC = f"""
let moment = dteday + hr / 24
time moment
predict cnt
inputs moment, {", ".join(KNOWN)}, {", ".join(f"lag(cnt, {lag})" for lag in LAGS)}
forecast {STEPS}
split {{ test from "{START}" }}
"""


def hourly(file):
    """A row for every hour, with NaN in those that the file lacks."""
    frame = pd.read_csv(file)
    frame.index = pd.to_datetime(frame["dteday"]) + pd.to_timedelta(frame["hr"], "h")
    frame = frame.asfreq("h")
    moments = frame.index
    calendar = {"hour": moments.hour, "weekday": moments.day_of_week, "month": moments.month}
    return frame[KNOWN].assign(**calendar, trend=np.arange(len(frame))), frame["cnt"]


def fitted(inputs, hires):
    rows = (hires.index < START) & hires.notna()
    trees = HistGradientBoostingRegressor(max_iter=500, early_stopping=True, random_state=0)
    return trees.fit(inputs[rows].to_numpy(), hires[rows])


def with_lags(known, past, lags):
    return pd.concat([known, *(past(lag).rename(f"lag{lag}") for lag in lags)], axis=1)


def recursive(known, hires):
    """One model, which reads its own forecasts, as nnspec does."""
    trees = fitted(with_lags(known, hires.shift, LAGS), hires)
    forecasts = {}
    for step in range(1, STEPS + 1):

        def past(lag, step=step):
            return (forecasts[step - lag] if lag < step else hires).shift(lag)

        inputs = with_lags(known, past, LAGS)
        late = inputs[inputs.index >= pd.Timestamp(START) - pd.Timedelta(hours=STEPS)]
        found = pd.Series(trees.predict(late.to_numpy()), late.index)
        forecasts[step] = found.reindex(hires.index).where(hires.notna())
    return forecasts


def direct(known, hires):
    """A model for each step, which reads the 24 latest hours that it can know, and last week."""
    forecasts = {}
    for step in range(1, STEPS + 1):
        lags = [lag + step - 1 if lag <= STEPS else lag for lag in LAGS]
        inputs = with_lags(known, hires.shift, lags)
        late = inputs[inputs.index >= START]
        forecasts[step] = pd.Series(fitted(inputs, hires).predict(late.to_numpy()), late.index)
    return forecasts


def errors(forecasts, hires):
    actual = hires[START:].dropna()
    return [np.sqrt(np.mean((own[actual.index] - actual) ** 2)) for own in forecasts.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    file = parser.parse_args().file
    warnings.simplefilter("ignore")
    known, hires = hourly(file)

    def ours():
        result = nnspec.compile(f'data "{file.name}"{SPEC}', data_dir=file.parent).run()
        return [step["rmse"] for step in result.scores["test"]["steps"]]

    last_week = dict.fromkeys(range(STEPS), hires.ffill().shift(WEEK))
    methods = {
        "nnspec": ours,
        "Boosted trees, reading their own forecasts": lambda: errors(
            recursive(known, hires), hires
        ),
        "Boosted trees, one for each step": lambda: errors(direct(known, hires), hires),
        "The same hour last week": lambda: errors(last_week, hires),
    }
    print(f"| Method | 1 hour | {STEPS} hours | All steps | CPU seconds |\n|---|--:|--:|--:|--:|")
    for name, method in methods.items():
        began, found = time.process_time(), method()
        pooled, seconds = np.sqrt(np.mean(np.square(found))), time.process_time() - began
        print(f"| {name} | {found[0]:.1f} | {found[-1]:.1f} | {pooled:.1f} | {seconds:.0f} |")


if __name__ == "__main__":
    main()
