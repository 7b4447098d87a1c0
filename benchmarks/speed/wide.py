"""What a category of many values, many rows and many classes cost in time and in memory."""

import os
import subprocess
import sys
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

import nnspec
from benchmarks.speed.with_nnspec import spec, table
from benchmarks.speed.workloads import Workload
from nnspec.dataset import Dataset
from nnspec.model import fit_baselines
from nnspec.model.scoring.evaluation import Evaluation

RECIPE = 'data "shops.csv"\npredict sales\n'
BY_HAND = RECIPE + "network { hidden 16 relu }\ntrain { optimiser adam }\nstop when epoch >= 3\n"
RUNS = {
    "by hand": (BY_HAND,),
    "by hand, saved and reported": (BY_HAND, "--save", "shops.model", "--report", "shops.html"),
    "recipe": (RECIPE,),
}
# A child's peak starts from its parent's, so a small process stands between this one and the run.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def write_shops(folder, rows, values):
    random = np.random.default_rng(0)
    x, shop = random.normal(size=(rows, 4)), random.integers(values, size=rows)
    sales = x[:, 0] + np.sin(2 * x[:, 1]) + random.normal(size=values)[shop]
    cells = np.column_stack([x, shop, sales + 0.3 * random.normal(size=rows)])
    row, header = "%.4f,%.4f,%.4f,%.4f,s%d,%.4f", "a,b,c,d,shop,sales"
    np.savetxt(Path(folder, "shops.csv"), cells, row, header=header, comments="")


def run(folder, text, *options):
    """The seconds and the peak megabytes of a whole process, which has no kernel cached."""
    Path(folder, "shops.nn").write_text(text)
    nnspec_run = [Path(sys.executable).with_name("nnspec"), "run", "shops.nn", *options]
    with TemporaryDirectory() as empty:
        environment, began = {**os.environ, "NNSPEC_CACHE": empty}, time.perf_counter()
        command = [sys.executable, "-c", PEAK, *nnspec_run]
        peak = int(subprocess.check_output(command, cwd=folder, env=environment))
        return time.perf_counter() - began, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def categories(rounds):
    with TemporaryDirectory() as narrow, TemporaryDirectory() as wide:
        write_shops(narrow, 100_000, 40)
        write_shops(wide, 100_000, 4_000)
        for name, arguments in RUNS.items():
            turns = [[run(folder, *arguments) for folder in (narrow, wide)] for _ in range(rounds)]
            few, many = np.median(turns, axis=0)
            for place, unit in enumerate(("s", "MB")):
                print(
                    f"{name}: {many[place]:.1f} {unit} with 4,000 values and"
                    f" {few[place]:.1f} {unit} with 40, a ratio of {many[place] / few[place]:.2f}"
                )


def million():
    with TemporaryDirectory() as folder:
        for values in (40, 10_000):
            write_shops(folder, 1_000_000, values)
            seconds, peak = run(folder, BY_HAND)
            print(f"a million rows and {values:,} values: {seconds:.1f} s and {peak:.0f} MB")


def classes():
    """The baselines' share of a run of three epochs, and its peak memory."""
    for rows, count in ((500_000, 26), (100_000, 300)):
        workload = Workload("", (16, 64, 64, count), rows, 0, 0, 0.001, batch=32)
        text = spec(workload, 3).replace("order fixed", "order shuffled")
        program, began = nnspec.compile(text, data=table(workload)), time.perf_counter()
        result = program.run(jobs=1)
        dataset = Dataset(result.table, np.zeros(rows, np.int8), positions=np.arange(rows))
        whole, began, every = time.perf_counter() - began, time.perf_counter(), np.arange(rows)
        with threadpool_limits(1):
            baselines = fit_baselines(result.model.encoding, result.table, every)
            evaluation = Evaluation(replace(result.model, baselines=baselines), dataset)
            for predictor in evaluation.baselines.values():
                evaluation.score(predictor, [every])
        share = (time.perf_counter() - began) / whole
        program = nnspec.compile(text, data=table(workload))
        tracemalloc.start()
        program.run(jobs=1)
        peak, written = tracemalloc.get_traced_memory()[1], sum(x.nbytes for x in workload.data[:2])
        tracemalloc.stop()
        print(
            f"{rows:,} rows of {count} classes: the baselines take {share:.0%} of {whole:.1f} s;"
            f" peak memory is {peak / 1e6:.0f} MB, {peak / written:.1f} times the"
            f" {written / 1e6:.0f} MB of the table written out"
        )
