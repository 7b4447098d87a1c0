"""The tuned recipe on twelve public tables, beside boosted trees and RealMLP-TD.

    python benchmarks/tables.py ../shared/data/tables

The folder holds `NAME.csv.gz` and `peers.json`. Row i is in test fold i mod 4. The error is the
share misclassified, or the RMSE over the test targets' deviation; tables are compared by the
geometric mean of error + 0.01. Everything runs on one core.
"""

import argparse
import json
import logging
import os
import tempfile
import time
import warnings
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

import nnspec

FOLDS = 4
FLOOR = 0.01  # keeps a table with almost no errors from ruling the mean
TARGET_ERROR, TARGET_TIME = 0.156, 0.1


@dataclass(frozen=True)
class Figures:
    error: float
    log_loss: float  # NaN for a number
    cpu_seconds: float


def two_line_spec(train, inputs, classes, seed):
    """The test rows are held out here, so the spec holds out none of its own."""
    text = f"predict target as {'class' if classes else 'number'}\nsplit {{ test none }}"
    model = nnspec.compile(text, data=train, seed=seed).run(jobs=1).model
    answers = model.predict(inputs)
    return answers[[f"target={name}" for name in classes] or "predicted_target"].to_numpy()


def boosted_trees(train, inputs, classes, seed):
    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    return fit_and_predict(kind(random_state=seed), train, inputs, classes)


def realmlp(train, inputs, classes, seed):
    """It takes no missing numbers, so they get the training median."""
    medians = train.drop(columns="target").median(numeric_only=True)
    kind = pytabkit().RealMLP_TD_Classifier if classes else pytabkit().RealMLP_TD_Regressor
    estimator = kind(device="cpu", n_threads=1, random_state=seed, verbosity=0)
    return fit_and_predict(estimator, train.fillna(medians), inputs.fillna(medians), classes)


def pytabkit():
    """It imports `torch.jit.script`, which PyTorch has dropped, for code that it never calls."""
    vars(import_module("torch.jit")).setdefault("script", lambda function: function)
    return import_module("pytabkit")


def fit_and_predict(estimator, train, inputs, classes):
    estimator.fit(train.drop(columns="target"), train["target"])
    return estimator.predict_proba(inputs) if classes else estimator.predict(inputs)


def read(folder, table):
    frame = pd.read_csv(folder / f"{table['table']}.csv.gz", keep_default_na=False, na_values=[""])
    target = frame.pop("target")
    frame = frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))
    return frame.assign(target=target.astype(str) if table["task"] == "class" else target)


def measure(learner, frame, table, seeds):
    """The means over the folds and seeds; the time is the first seed's, compiling included."""
    classes = sorted(frame["target"].unique()) if table["task"] == "class" else []
    found, ends, began = [], [], time.process_time()
    for seed in seeds:
        for fold in range(table["folds"]):
            held_out = np.arange(len(frame)) % FOLDS == fold
            test = frame[held_out]
            answers = learner(frame[~held_out], test.drop(columns="target"), classes, seed)
            found.append(errors(answers, test["target"].to_numpy(), classes))
        ends.append(time.process_time())
    return Figures(*np.mean(found, axis=0), ends[0] - began)


def errors(answers, actual, classes):
    if not classes:
        return np.sqrt(np.mean((answers - actual) ** 2)) / actual.std(), np.nan
    indexes = np.searchsorted(classes, actual)
    given = answers[np.arange(len(actual)), indexes]
    return np.mean(answers.argmax(axis=1) != indexes), -np.log(np.maximum(given, 1e-15)).mean()


def overall(figures):
    return Figures(
        np.exp(np.mean([np.log(each.error + FLOOR) for each in figures])),
        np.exp(np.nanmean([np.log(each.log_loss) for each in figures])),
        sum(each.cpu_seconds for each in figures),
    )


def print_row(title, figures, recorded):
    cells = [f"{each.error:.4f}" for each in figures] + [f"{recorded:.4f}"]
    cells += ["" if np.isnan(each.log_loss) else f"{each.log_loss:.3f}" for each in figures]
    cells += [f"{each.cpu_seconds:.1f}" for each in figures]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def verdicts(results, tables):
    totals = {name: overall(figures) for name, figures in results.items()}
    ours = totals["nnspec"]
    pairs = zip(results["nnspec"], tables, strict=True)
    worst = max(each.error / table["sklearn_mlp"]["error"] for each, table in pairs)
    yield "error", ours.error, TARGET_ERROR
    yield "the worst table's error over scikit-learn's MLP's", worst, 1.1
    yield "log loss over boosted trees'", ours.log_loss / totals["trees"].log_loss, 1
    if "RealMLP" in totals:
        share = ours.cpu_seconds / totals["RealMLP"].cpu_seconds
        yield "CPU time over RealMLP-TD's", share, TARGET_TIME


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="for nnspec")
    parser.add_argument("--without-realmlp", action="store_true", help="saves several minutes")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    learners = {"nnspec": two_line_spec, "trees": boosted_trees}
    if not options.without_realmlp:
        learners["RealMLP"] = realmlp
        pytabkit()  # importing it is not part of its time
    tables = json.loads((options.folder / "peers.json").read_text())
    headings = [*learners, "MLP (recorded)"]
    headings += [f"{name} {what}" for what in ("log loss", "CPU s") for name in learners]
    print(f"| table | {' | '.join(headings)} |\n{'|---' * (1 + len(headings))}|")
    results = {name: [] for name in learners}
    for table in tables:
        frame = read(options.folder, table)
        for name, learner in learners.items():
            with threadpool_limits(1):
                seeds = options.seeds if name == "nnspec" else [0]
                results[name].append(measure(learner, frame, table, seeds))
        latest = [figures[-1] for figures in results.values()]
        print_row(table["table"], latest, table["sklearn_mlp"]["error"])
    recorded = np.exp(np.mean([np.log(each["sklearn_mlp"]["error"] + FLOOR) for each in tables]))
    print_row("overall", [overall(figures) for figures in results.values()], recorded)
    checks = list(verdicts(results, tables))
    for name, value, most in checks:
        print(f"{'met' if value <= most else 'MISSED'}: {name} is {value:.4f}, against {most}")
    return int(any(value > most for _, value, most in checks))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["NNSPEC_CACHE"]:
        raise SystemExit(main())
