"""Reading and encoding a large CSV file, beside pandas' `read_csv`.

    python benchmarks/reading.py [--rows 1000000]

Each measurement is the best of three, in a process of its own, with its imports left out of the
time. nnspec's time runs from the spec's text to the encoded examples, all checks included. The
`notes` file, of 400,000 rows with a column of free text that the spec ignores, is only checked.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

COLUMNS = 20
SPEC = 'data "{name}"\npredict target\nnetwork {{ hidden 8 tanh }}\n'
TINY_SPEC = "data table { x y; 1 a; 2 b }\npredict y\nnetwork { hidden 8 tanh }"
MOST_RATIO, MOST_GROWTH, MOST_BYTES = 2, 12, 1.5e9
WORDS = "the order came late, and two of its 12 boxes were wet. we sent new ones in total"


def write_table(path: Path, rows: int, kind: str) -> None:
    """`numbers` has every digit of a double; `mixed` has short numbers, gaps and categories."""
    import polars

    random = np.random.default_rng(0)
    columns: dict[str, object] = {f"x{n}": random.normal(size=rows) for n in range(COLUMNS - 1)}
    if kind == "mixed":
        for n in range(12):
            values = random.normal(50, 20, rows).round(3)
            values[random.random(rows) < 0.02 * (n % 2)] = np.nan
            columns[f"x{n}"] = polars.Series(values, nan_to_null=True)
        for n in range(12, 15):
            columns[f"x{n}"] = random.integers(0, 10 ** (2 * n - 22), rows)
        for n in range(15, COLUMNS - 1):
            columns[f"x{n}"] = random.choice(["north", "south", "east", "west", "centre"], rows)
    if kind == "notes":
        columns = {f"x{n}": random.normal(50, 20, rows).round(3) for n in range(6)}
        columns["note"] = list(map(" ".join, random.choice(WORDS.split(), (rows, 12)).tolist()))
    columns["target"] = random.choice(["yes", "no"], rows)
    polars.DataFrame(columns).write_csv(path)


def with_pandas(path: Path) -> Callable[[], object]:
    import pandas

    return lambda: pandas.read_csv(path)


def with_nnspec(path: Path) -> Callable[[], object]:
    import pyarrow.csv  # noqa: F401

    import nnspec.api
    import nnspec.plugins.readers.strings
    from nnspec.compiler import compile_spec
    from nnspec.registry import load_registry

    registry = load_registry()
    compile_spec(TINY_SPEC, "tiny.nn", path.parent, registry)  # does the compiler's lazy imports

    def read_and_encode() -> object:
        compiled = compile_spec(SPEC.format(name=path.name), "large.nn", path.parent, registry)
        return compiled.fitted.encoding.examples(compiled.dataset.table, np.float32)

    def check() -> object:
        return nnspec.compile(SPEC.format(name=path.name) + "ignore note", data_dir=path.parent)

    return check if path.stem.endswith("notes") else read_and_encode


def measure_here(tool: str, path: Path) -> None:
    work = {"pandas": with_pandas, "nnspec": with_nnspec}[tool](path)
    started, used = time.perf_counter(), time.process_time()
    work()
    print(json.dumps([time.perf_counter() - started, time.process_time() - used, peak_bytes()]))


def peak_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, getrusage carries the parent's peak over
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(tool: str, path: Path, repeats: int = 3) -> tuple[float, float, float]:
    """Gives the least seconds, the least seconds of CPU, and the most bytes."""
    command = [sys.executable, __file__, "--measure", tool, str(path)]
    runs = (json.loads(subprocess.check_output(command)) for _ in range(repeats))
    seconds, cpu_seconds, peaks = zip(*runs, strict=True)
    return min(seconds), min(cpu_seconds), max(peaks)


def compare(kind: str, rows: int, folder: Path) -> bool:
    large, small = folder / f"large-{kind}.csv", folder / f"small-{kind}.csv"
    write_table(large, rows, kind)
    write_table(small, rows // 10, kind)
    (theirs, their_cpu, _), (ours, cpu, peak) = measure("pandas", large), measure("nnspec", large)
    growth = ours / measure("nnspec", small)[0]
    print(
        f"{kind:8} {large.stat().st_size / 1e6:4.0f} MB  pandas {theirs:.2f} s  "
        f"nnspec {ours:.2f} s ({ours / theirs:.2f} times; {cpu / their_cpu:.2f} by CPU)  "
        f"peak {peak / 1e9:.2f} GB  {growth:.1f} times a tenth of the rows",
        flush=True,
    )
    return ours <= MOST_RATIO * theirs and peak <= MOST_BYTES and growth <= MOST_GROWTH


def compare_all(rows: int = 1_000_000) -> bool:
    """Prints each comparison, and tells whether all the targets are met."""
    sizes = {"numbers": rows, "mixed": rows, "notes": 2 * rows // 5}
    with tempfile.TemporaryDirectory() as folder:
        met = [compare(kind, size, Path(folder)) for kind, size in sizes.items()]
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure_here(options.measure[0], Path(options.measure[1]))
        return 0
    return 0 if compare_all(options.rows) else 1


if __name__ == "__main__":
    sys.exit(main())
