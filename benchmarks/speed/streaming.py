"""`nnspec predict` on a CSV file, beside a script that only reads and writes it with pyarrow.

Times are of whole processes by the clock, the best of a few turns each. With 1,000 classes nearly
all the work is printing their probabilities, so there the script reads and writes predict's output,
and the file has a twentieth of the rows.
"""

import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

ROWS, COLUMNS, CLASSES, TRAINING_ROWS = 400_000, 24, 1000, 5000
MORE_ROWS = 4  # times as many, which should take no more memory
SPEC = """data "training.csv"
predict y
network { hidden 96 relu; hidden 48 relu }
stop when epoch >= 1
"""
NNSPEC = [sys.executable, "-m", "nnspec"]
PYARROW = (
    "import sys; from pyarrow import csv; csv.write_csv(csv.read_csv(sys.argv[1]), 'copy.csv')"
)
# A child's peak memory starts from its parent's, so a small process stands in between.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@dataclass(frozen=True)
class Figures:
    rows: int
    seconds: float
    pyarrow_seconds: float
    peak: float  # bytes
    longer_peak: float  # for MORE_ROWS times the rows

    @property
    def ratio(self) -> float:
        return self.seconds / self.pyarrow_seconds


def measure(classes: int = 0, rows: int = ROWS, turns: int = 3) -> Figures:
    """For a model of this many classes, or of a number if there are none."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train(folder, classes)
        csv.write_csv(inputs(rows), folder / "rows.csv")
        ours = [*NNSPEC, "predict", "model", "rows.csv", "-o", "out.csv"]
        theirs = [sys.executable, "-c", PYARROW, "out.csv" if classes else "rows.csv"]
        peak = peak_bytes(ours, folder)
        times = [(seconds(ours, folder), seconds(theirs, folder)) for _ in range(turns)]
        csv.write_csv(inputs(MORE_ROWS * rows), folder / "rows.csv")
        least, least_of_theirs = np.min(times, axis=0).tolist()
        return Figures(rows, least, least_of_theirs, peak, peak_bytes(ours, folder))


def inputs(rows: int) -> pa.Table:
    random = np.random.default_rng(rows)
    return pa.table({f"x{n}": random.normal(size=rows).round(5) for n in range(COLUMNS)})


def train(folder: Path, classes: int) -> None:
    table = inputs(TRAINING_ROWS)
    if classes:
        target = pa.array(f"class{row % classes}" for row in range(TRAINING_ROWS))
    else:
        target = pa.array(np.sin(table.columns).sum(axis=0))
    csv.write_csv(table.append_column("y", target), folder / "training.csv")
    (folder / "spec.nn").write_text(SPEC)
    run([*NNSPEC, "run", "spec.nn", "--save", "model"], folder)


def run(command: list[str], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def seconds(command: list[str], folder: Path) -> float:
    started = time.perf_counter()
    run(command, folder)
    return time.perf_counter() - started


def peak_bytes(command: list[str], folder: Path) -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * int(run([sys.executable, "-c", PEAK, *command], folder))


def compare(rounds):
    print(f"| Target | Rows | nnspec, s | pyarrow, s | Ratio | Peak, MB | At {MORE_ROWS} × rows |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    cases = {"A number": (0, ROWS), f"{CLASSES:,} classes": (CLASSES, ROWS // 20)}
    for target, (classes, count) in cases.items():
        found = measure(classes, count, rounds)
        print(
            f"| {target} | {count:,} | {found.seconds:.2f} | {found.pyarrow_seconds:.2f} "
            f"| {found.ratio:.2f} | {found.peak / 1e6:.0f} | {found.longer_peak / 1e6:.0f} |",
            flush=True,
        )
