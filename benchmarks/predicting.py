"""The time and peak memory of `nnspec predict`, as the file grows tenfold.

    python benchmarks/predicting.py [--rows 1000000]

The model is the tuned recipe's committee, on 20 columns of numbers, gaps and categories.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

NNSPEC = [sys.executable, "-m", "nnspec"]
TRAINING_ROWS = 2000
MOST_GROWTH = 1.1  # of memory, for ten times the rows


def write_rows(path: Path, rows: int) -> None:
    """In a process of its own, because a child's peak memory starts from its parent's."""
    script = f"import reading, sys; reading.write_table(sys.argv[1], {rows}, 'mixed')"
    subprocess.run([sys.executable, "-c", script, path], cwd=Path(__file__).parent, check=True)


def measure(folder: Path) -> tuple[float, float]:
    """The CPU seconds and the megabytes of one whole process."""
    process = subprocess.Popen(
        [*NNSPEC, "predict", "model", "rows.csv", "-o", "out.csv"], cwd=folder
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("predict failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e3
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    most, peaks = parser.parse_args().rows, []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_rows(folder / "rows.csv", TRAINING_ROWS)
        (folder / "spec.nn").write_text('data "rows.csv"\npredict target\n')
        training = [*NNSPEC, "run", "spec.nn", "--save", "model"]
        subprocess.run(training, cwd=folder, check=True, capture_output=True)
        print("| Rows | File, MB | CPU seconds | Peak memory, MB |\n|--:|--:|--:|--:|")
        for rows in (most // 10, most):
            write_rows(folder / "rows.csv", rows)
            seconds, peak = measure(folder)
            peaks.append(peak)
            size = (folder / "rows.csv").stat().st_size / 1e6
            print(f"| {rows:,} | {size:.0f} | {seconds:.1f} | {peak:.0f} |", flush=True)
    if peaks[1] > MOST_GROWTH * peaks[0]:
        sys.exit("memory grew with the rows")


if __name__ == "__main__":
    main()
