"""A trained model's calls: a few rows at a time, wide tables, and long forecasts."""

import subprocess
import sys
import time
import warnings
from functools import partial
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import timeit

import numpy as np
import pandas
import polars
from sklearn.inspection import permutation_importance
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_limits

import nnspec
from benchmarks.speed.habits import in_turns
from nnspec.sklearn import SpecRegressor

NETWORK = "network { hidden 32 relu }; stop when epoch >= 1"
CALLS = 200  # in each timing
# What a fresh process runs. It prints its seconds and its peak in kilobytes.
PEAK = """
import time, nnspec
model, began = nnspec.load("model.safetensors"), time.process_time()
model.{call}("rows.csv")
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.process_time() - began, peak.split()[1])
"""


def numbers(rows, columns):
    random = np.random.default_rng(0)
    table = pandas.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")
    return table.assign(y=table.x0 + random.normal(size=rows))


def train(text, table):
    warnings.simplefilter("ignore")
    return nnspec.compile(f"{text}; {NETWORK}", data=table).run().model


def seconds(call, number=1):
    return timeit(call, timer=time.process_time, number=number) / number


def few_rows(rounds):
    """Each call has other rows than the last, and their stamps are too many to remember."""
    print("Times over those of `MLPRegressor.predict` on a bare array of as many rows.\n")
    for columns in (5, 24):
        table = numbers(20_000, columns)
        array, random = table.drop(columns="y").to_numpy(), np.random.default_rng(1)
        stamps = pandas.date_range("2020-01-01", periods=len(table), freq="h")
        mixed = table.assign(day=stamps.astype(str), town=random.choice(list("abcde"), len(table)))
        made = train("predict y; let u = x0 * x1 + log(abs(x2) + 1); inputs all, day", mixed)
        lagged = train("time day; predict y; inputs lags(y, 3), x0..x4, town", mixed)
        estimator = SpecRegressor(NETWORK).fit(array, table.y)
        peer = MLPRegressor(hidden_layer_sizes=[32], max_iter=1).fit(array, table.y)
        for count in (1, 2, 10, 100, 1000):
            calls = max(5, CALLS // max(1, count // 10))
            starts = range(0, min(len(table), calls * count * rounds), count)
            frames = [mixed[start : start + count] for start in starts]
            cases = {
                "peer": (peer, [array[:count]]),
                "dicts": (made, [frame.to_dict("records") for frame in frames]),
                "pandas": (made, frames),
                "polars": (made, [polars.DataFrame(frame.to_dict("list")) for frame in frames]),
                "estimator": (estimator, [array[:count]]),
                "lags": (lagged, [mixed[: count + 3].to_dict("records")]),
            }
            measures = {}
            for name, (model, batches) in cases.items():
                seconds(partial(model.predict, batches[-1]), 25)  # until it is compiled
                call = partial(lambda m, rows: m.predict(next(rows)), model, cycle(batches))
                measures[name] = partial(seconds, call, calls)
            with threadpool_limits(1):
                times = in_turns(rounds, **measures)
            usual = times.pop("peer")
            ratios = ", ".join(f"{name} {value / usual:.2f}" for name, value in times.items())
            print(f"{columns} columns, {count:,} rows (peer {usual * 1e6:.0f} µs): {ratios}")


def wide_importance():
    """The peer is scikit-learn's `permutation_importance` of a network of the same size."""
    ours, theirs = {}, {}
    for columns in (20, 200, 2000):
        table = numbers(300, columns)
        model, array = train("predict y", table), table.drop(columns="y").to_numpy()
        peer = MLPRegressor(hidden_layer_sizes=[32], max_iter=1).fit(array, table.y)
        with threadpool_limits(1):
            ours[columns] = seconds(partial(model.importance, table))
            theirs[columns] = seconds(partial(permutation_importance, peer, array, table.y))
        growth = f", {ours[columns] / ours[columns // 10]:.1f} times" if columns > 20 else ""
        print(f"{columns:,} columns: {ours[columns]:.2f} s{growth}; peer {theirs[columns]:.2f} s")


def peak_of(call, model, rows):
    with TemporaryDirectory() as folder:
        model.save(Path(folder, "model.safetensors"))
        rows.to_csv(Path(folder, "rows.csv"), index=False)
        command = [sys.executable, "-W", "ignore", "-c", PEAK.format(call=call)]
        taken, peak = subprocess.check_output(command, cwd=folder).split()
    return f"{float(taken):.1f} s, {int(peak) // 1024} MB"


def memory():
    """Each call stands beside `predict` on the same model and file."""
    wide, days = numbers(300, 2000), pandas.date_range("2000-01-01", periods=1000)
    series = pandas.DataFrame({"day": np.tile(days, 100), "s": np.repeat(range(100), 1000)})
    series["y"] = np.random.default_rng(0).normal(10, 1, len(series)).round(3)
    forecasting = "time day per s; predict y; inputs lags(y, 7); forecast 240; split { test 1% }"
    for title, call, model, rows in (
        ("one row of 2,000 columns", "explain", train("predict y", wide), wide[:1]),
        ("100,000 rows at `forecast 240`", "evaluate", train(forecasting, series), series),
    ):
        print(title, *(f"{x}: {peak_of(x, model, rows)}" for x in (call, "predict")), sep="\n  ")
