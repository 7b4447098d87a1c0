"""Start-up, copied plugins, late training, and growth with rows and epochs."""

import os
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import timeit

import numpy as np
from threadpoolctl import threadpool_limits

import nnspec
from benchmarks.speed.with_nnspec import spec, table
from benchmarks.speed.workloads import WORKLOADS, Workload

NAMED = {workload.name: workload for workload in WORKLOADS}
# One network from a seed that solves it, where xor.nn trains sixteen.
SKLEARN_XOR = """
from sklearn.neural_network import MLPClassifier
x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
assert MLPClassifier(
    [2], "tanh", solver="sgd", batch_size=1, learning_rate_init=0.1, random_state=4
).fit(x, y).score(x, y) == 1
"""


def in_turns(rounds, **measures):
    times = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            times[name].append(measure())
    return {name: median(values) for name, values in times.items()}


def process_seconds(*arguments):
    with TemporaryDirectory() as empty:
        environment, began = {**os.environ, "NNSPEC_CACHE": empty}, time.perf_counter()
        subprocess.run(arguments, cwd=empty, env=environment, check=True, capture_output=True)
        return time.perf_counter() - began


def start_up(rounds):
    command = Path(sys.executable).with_name("nnspec")
    seconds = in_turns(
        2 * rounds,
        sklearn=lambda: process_seconds(sys.executable, "-c", SKLEARN_XOR),
        run=lambda: process_seconds(command, "run", "xor.nn"),
        check=lambda: process_seconds(command, "check", "xor.nn"),
        help=lambda: process_seconds(command, "--help"),
    )
    for name, value in seconds.items():
        print(f"{name}: {value:.2f} s, {value / seconds['sklearn']:.2f} of scikit-learn's")


def training_seconds(text, data, **options):
    return nnspec.compile(text, data=data, **options).run(jobs=1).seconds["train"]


def copies(rounds):
    plugin = Path(__file__).with_name("copied_plugins.py")
    for name, epochs in (("iris", 30_000), ("sonar", 15_000), ("table", 30)):
        text, data = spec(NAMED[name], epochs), table(NAMED[name])
        copied = text
        for word in ("sigmoid", "relu", "momentum", "adam"):
            copied = copied.replace(f" {word}", f" my_{word}")
        seconds = in_turns(
            2 * rounds,
            ours=lambda: training_seconds(text, data),  # noqa: B023
            copy=lambda: training_seconds(copied, data, plugins=[plugin]),  # noqa: B023
        )
        print(f"{name}: a user's copies take {seconds['copy'] / seconds['ours']:.3f} of the time")


def peak(rounds):
    """Training's multiply-adds on one core, as a share of what BLAS does on large matrices."""
    square = np.ones((1024, 1024), np.float32)
    for name, epochs in (("table", 50), ("mnist", 8)):
        workload = NAMED[name]
        first, *others = (a * b for a, b in pairwise(workload.sizes))
        # Forwards and the gradient; and, for every layer but the first, backwards.
        work = (2 * first + 3 * sum(others)) * workload.rows * epochs
        text, data = spec(workload, epochs), table(workload)
        with threadpool_limits(1):
            seconds = in_turns(
                rounds,
                blas=lambda: timeit(lambda: square @ square, number=20) / (20 * len(square) ** 3),
                ours=lambda: training_seconds(text, data) / work,  # noqa: B023
            )
        speed, share = 1e-9 / seconds["ours"], seconds["blas"] / seconds["ours"]
        print(f"{name}: {speed:.1f} of {speed / share:.1f} multiply-adds a nanosecond, {share:.0%}")


def late(rounds):
    """Where an input is nearly always zero, its weights' momentum decays into denormals."""
    workload = NAMED["nettalk"]
    data = table(workload)
    for column in data:
        if column != "answer":
            data[column][29:] = "s999"
    seconds = in_turns(
        rounds,
        early=lambda: training_seconds(spec(workload, 30), data),
        whole=lambda: training_seconds(spec(workload, 300), data),
    )
    ratio = (seconds["whole"] - seconds["early"]) / 9 / seconds["early"]
    print(f"late epochs take {ratio:.2f} of the time of early ones")


def growth(rounds):
    usual, tall = (
        Workload("", (16, 64, 64, 26), rows, 0, 0, 0.001, batch=32) for rows in (50_000, 500_000)
    )
    small, large = table(usual), table(tall)

    def shuffled(workload, epochs):
        return spec(workload, epochs).replace("order fixed", "order shuffled")

    seconds = in_turns(
        rounds,
        usual=lambda: training_seconds(shuffled(usual, 5), small),
        rows=lambda: training_seconds(shuffled(tall, 5), large),
        epochs=lambda: training_seconds(shuffled(usual, 50), small),
    )
    for name in ("rows", "epochs"):
        print(f"ten times the {name} take {seconds[name] / seconds['usual']:.1f} times as long")
