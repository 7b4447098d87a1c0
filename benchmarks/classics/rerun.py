"""Reruns the classic applications, and prints each published figure beside the measured one.

    python benchmarks/classics/rerun.py DATA_FOLDER [NAME...]

The folder holds the public files that the specs in specs/classics name. The exit status is 1 if a
goal is missed. proben1_published.csv has the networks and test errors (squared error percentage)
of tables 7 to 11 in Prechelt's report, whose cases are printed one by one on standard error.
A time includes reading, compiling and scoring.
"""

import argparse
import csv
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import nnspec
from nnspec.training import Result

HERE = Path(__file__).resolve().parent
SPECS = HERE.parents[1] / "specs" / "classics"

# Hidden units, and the mean and deviation of Gorman and Sejnowski's test accuracy.
SONAR = {
    0: (73.1, 4.8),
    2: (85.7, 6.3),
    3: (87.6, 3.0),
    6: (89.3, 2.4),
    12: (90.4, 1.8),
    24: (89.2, 1.4),
}

# The best of six and of nine settings, on 30% of the training images that were held out.
ALVINN_MOVES = {
    "": "none",
    ", with `shift`": "shift(pixel1..pixel960, width = 32, pixels = 1, target_change = 1)",
    ", with `rotate`": "rotate(3, target_change = 0.3, columns = pixel1..pixel960, width = 32)",
}


@dataclass(frozen=True)
class Row:
    task: str
    published: str
    measured: str
    goal: str = ""
    met: bool = True


def run(name: str, folder: Path, *edits: tuple[str, str]) -> Result:
    """Trains a spec, after replacing the first match of each pattern."""
    text = (SPECS / f"{name}.nn").read_text("utf-8")
    for pattern, replacement in edits:
        text, count = re.subn(pattern, replacement, text, count=1, flags=re.MULTILINE)
        if not count:
            raise LookupError(f"{name}.nn has no `{pattern}`")
    return nnspec.compile(text, data_dir=folder, name=f"{name}.nn").run()


def spread(result: Result, score: str, scale: float, digits: int = 1) -> tuple[float, str]:
    """The mean test score over the restarts, and that with its deviation as text."""
    mean, deviation = (scale * each["test"][score] for each in (result.mean, result.deviation))
    return mean, f"{mean:.{digits}f} ± {deviation:.{digits}f}"


def nettalk(folder: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as prepared:
        runpy.run_path(str(SPECS / "prepare_nettalk.py"))["prepare"](folder, Path(prepared))
        result = run("nettalk", Path(prepared))
    for part, words, published, goal in (
        ("train", "1,000 training words", "95 to 98", 90),
        ("test", "the dictionary", "77", 76),
    ):
        right = 100 * result.scores[part]["targets"]["phonemes"]["accuracy"]
        task = f"NETtalk, % of phonemes in {words}"
        yield Row(task, published, f"{right:.1f}", f"≥ {goal}", right >= goal)


def alvinn(folder: Path) -> Iterator[Row]:
    for title, call in ALVINN_MOVES.items():
        edit = "^  batch 1$", f"  batch 1\n  augment {call}"
        error, text = spread(run("alvinn", folder, edit), "mae", 1, 2)
        yield Row(f"ALVINN, steering error in units{title}", "", text, "≤ 1.7", error <= 1.7)


def sonar(folder: Path) -> Iterator[Row]:
    for hidden, (mean, deviation) in SONAR.items():
        layer = f"hidden {hidden} sigmoid" if hidden else ""
        right, text = spread(run("sonar", folder, ("hidden 12 sigmoid", layer)), "accuracy", 100)
        goal = mean - 2 * deviation if hidden >= 6 else 0
        task = f"Sonar, % correct with {hidden} hidden units"
        yield Row(
            task, f"{mean} ± {deviation}", text, f"≥ {goal:.1f}" if goal else "", right >= goal
        )


def proben1(folder: Path) -> Iterator[Row]:
    with (HERE / "proben1_published.csv").open(encoding="utf-8") as file:
        cases = list(csv.DictReader(file))
    within = 0
    for case in cases:
        error, text = spread(run("proben1", folder, *proben1_edits(case, folder)), "mse", 100, 2)
        is_within = error <= float(case["mean"]) + 2 * float(case["deviation"])
        within += is_within
        print(
            f"  {case['set']:10} shortcuts: {case['shortcuts']:3}  published {case['mean']:>5} ± "
            f"{case['deviation']}  measured {text:>12}{'' if is_within else '  outside'}",
            file=sys.stderr,
        )
    task = "Proben1, cases at most two deviations above the published error"
    yield Row(task, f"{len(cases)} cases", str(within), "≥ 76", within >= 76)


def proben1_edits(case: dict[str, str], folder: Path) -> list[tuple[str, str]]:
    path = f"proben1/{case['set']}.dt"
    counts = dict(line.split("=") for line in (folder / path).read_text("ascii").split()[:7])
    outputs = int(counts["bool_out"]) + int(counts["real_out"])
    is_class = int(counts["bool_out"]) > 1
    numbers = f"y1..y{outputs} as number\nencode {{ numbers: raw; y1..y{outputs}: raw }}"
    sources = " from all" if case["shortcuts"] == "yes" else ""
    layers = [f"hidden {size} elliott" for size in case["hidden"].split("+")]
    lines = [f"{layer}{sources}" for layer in (*layers, f"output {case['output']}")]
    edits = [("proben1/cancer1.dt", path), (r"hidden 4 (.|\n)*output .*", "\n".join(lines))]
    if is_class:
        return [*edits, ("y2 as winner", f"y{outputs} as winner")]
    return [*edits, (r"y1..y2 as winner\s*encode .*", numbers)]


def mnist(folder: Path) -> Iterator[Row]:
    error = 100 - 100 * run("mnist", folder).scores["test"]["accuracy"]
    yield Row("MNIST, % of test errors", "4.7", f"{error:.2f}", "≤ 2.2", error <= 2.2)


def engine(folder: Path) -> Iterator[Row]:
    for name, method in (("engine", "Levenberg-Marquardt"), ("engine_bayesian", "`bayesian`")):
        result = run(name, folder)
        ours, linear = result.scores["test"]["r2"], result.baselines["linear"]["test"]["r2"]
        compile_as_c(result)
        task = f"Engine, mean R² by {method}"
        yield Row(task, "", f"{ours:.3f}", f"> {linear:.3f} (linear)", ours > linear)


def compile_as_c(result: Result) -> None:
    assert result.model is not None
    with tempfile.TemporaryDirectory() as folder:
        result.model.export(Path(folder, "engine.c"))
        if compiler := shutil.which("cc"):
            command = [compiler, "-std=c99", "-Wall", "-Werror", "-c", "engine.c"]
            subprocess.run(command, cwd=folder, check=True)


def mortgages(folder: Path) -> Iterator[Row]:
    result = run("mortgages", folder)
    ours, linear = result.scores["folds"]["auc"], result.baselines["linear"]["folds"]["auc"]
    goal = f"≥ {linear:.3f} (linear) − 0.01"
    yield Row("Mortgages, AUC over 10 folds", "", f"{ours:.3f}", goal, ours >= linear - 0.01)


def characters(folder: Path) -> Iterator[Row]:
    for name, title, goal in (("pen_digits", "Pen digits", 96), ("letters", "Letters", 95)):
        right = 100 * run(name, folder).scores["test"]["accuracy"]
        yield Row(f"{title}, % correct", "", f"{right:.1f}", f"≥ {goal}", right >= goal)


def series(folder: Path) -> Iterator[Row]:
    for name, title in (("sunspots", "Sunspots"), ("dax", "DAX's daily change")):
        result = run(name, folder)
        others = {"last_row": "last row", "linear": "linear", "trivial": "mean"}
        beside = ", ".join(
            f"{result.baselines[k]['test']['rmse']:.1f} ({v})" for k, v in others.items()
        )
        yield Row(f"{title}, RMSE", "", f"{result.scores['test']['rmse']:.1f}", f"beside {beside}")


STUDIES: dict[str, Callable[[Path], Iterator[Row]]] = {
    study.__name__: study
    for study in (nettalk, alvinn, sonar, proben1, mnist, engine, mortgages, characters, series)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(STUDIES)}; by default, all")
    options = parser.parse_args()
    if unknown := set(options.names) - set(STUDIES):
        parser.error(f"there is no study {', '.join(sorted(unknown))}")
    print("| Task | Published | Measured | Goal | Seconds |\n|---|---|---|---|---|")
    missed = 0
    for name in options.names or STUDIES:
        started = time.perf_counter()
        for row in STUDIES[name](options.folder):
            seconds, started = time.perf_counter() - started, time.perf_counter()
            goal = row.goal if row.met else f"{row.goal}, **missed**"
            cells = (row.task, row.published, row.measured, goal, f"{seconds:.1f}")
            print(f"| {' | '.join(cells)} |", flush=True)
            missed += not row.met
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
