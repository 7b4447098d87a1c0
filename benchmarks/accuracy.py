"""The two-line spec on TabArena's tables, beside the published results on the same split.

    python benchmarks/accuracy.py FOLDER [--seed 0]
        [--seconds 12500] [--tables NAME ...] [--lines TEXT]

The folder holds `NAME.csv.gz`, `index.json` and `published.csv`. One with `peers.json` holds the
twelve smaller tables. docs/recipe.md has the method. Each table runs on one core.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import nnspec
from nnspec.wording import as_column

REFERENCE = "CAT (default)"
FOLDS = 4
FLOOR = 0.01  # keeps a table with almost no errors from ruling the mean


def take_a_core(cores):
    os.sched_setaffinity(0, [cores.get()])
    warnings.simplefilter("ignore")


def read(folder, name, categories=()):
    options = {"keep_default_na": False, "na_values": [""], "low_memory": False}
    return pd.read_csv(folder / f"{name}.csv.gz", dtype=dict.fromkeys(categories, str), **options)


def fit(train, is_number, seed, lines):
    """The test rows are held out here, so the spec holds out none of its own."""
    text = f"predict target as {'number' if is_number else 'class'}; split {{ test none }}\n{lines}"
    return nnspec.compile(text, data=train, seed=seed).run().model


def file_megabytes(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "table.model")
        return path.stat().st_size / 1e6


def answers(model, test, is_number):
    found = model.predict(test.drop(columns="target"))
    if is_number:
        return found["predicted_target"]
    return found.filter(like="target=").rename(columns=lambda name: name.removeprefix("target="))


def on_arena(options, table, budget):
    """The error, the CPU seconds to train and predict, and the model's size in megabytes."""
    is_number, categories = table["task"] == "regression", table["categories"]
    frame = read(options.folder, table["name"], [*categories, *([] if is_number else ["target"])])
    is_test = frame.pop("part") == "test"
    lines = f"encode {{ {', '.join(map(as_column, categories))}: onehot }}\n" if categories else ""
    lines += f"train {{ budget {budget:.3g} }}\n" if budget else ""
    began = time.process_time()
    model = fit(frame[~is_test], is_number, options.seed, lines + options.lines)
    found = answers(model, frame[is_test], is_number)
    seconds = time.process_time() - began
    error = arena_error(table["task"], frame["target"][is_test], found)
    return error, seconds, file_megabytes(model)


def arena_error(task, actual, found):
    if task == "regression":
        return root_mean_squared_error(actual, found)
    if task == "binary":
        return 1 - roc_auc_score(actual == found.columns[1], found.iloc[:, 1])
    labels = sorted(found.columns)
    return log_loss(actual, found[labels], labels=labels)


def on_folds(options, table):
    """The mean error over its folds, and the CPU seconds for them all."""
    is_number = table["task"] != "class"
    frame = read(options.folder, table["table"], [] if is_number else ["target"])
    began, errors = time.process_time(), []
    for fold in range(table["folds"]):
        is_test = np.arange(len(frame)) % FOLDS == fold
        model = fit(frame[~is_test], is_number, options.seed, options.lines)
        found = answers(model, frame[is_test], is_number)
        actual = frame["target"][is_test].to_numpy()
        if is_number:
            errors.append(root_mean_squared_error(actual, found) / actual.std())
        else:
            errors.append(np.mean(found.idxmax(axis=1).to_numpy() != actual))
    return np.mean(errors), time.process_time() - began


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def select_tables(names, starts):
    """The names that begin with any of `starts`, or all if there are none."""
    if unknown := [x for x in starts if not any(name.startswith(x) for name in names)]:
        raise SystemExit(f"no table's name begins with {', '.join(unknown)}")
    return [name for name in names if not starts or name.startswith(tuple(starts))]


def arena(pool, options):
    tables = json.loads((options.folder / "index.json").read_text())
    tables.sort(key=lambda table: -table["rows"])  # so that the cores end together
    shares = np.array([table["rows"] ** 0.4 for table in tables])
    budgets = (options.seconds or 0) * shares / shares.sum()
    selected = select_tables([table["name"] for table in tables], options.tables)
    runs = {
        table["name"]: pool.submit(on_arena, options, table, budget)
        for table, budget in zip(tables, budgets, strict=True)
        if table["name"] in selected
    }
    published = pd.read_csv(options.folder / "published.csv")
    errors = published.pivot(index="dataset", columns="method", values="metric_error")
    print(f"| Table | Error | Over {REFERENCE} | CPU s | MB |\n|---|--:|--:|--:|--:|")
    for name, run in runs.items():
        error, seconds, megabytes = run.result()
        errors.loc[name, "nnspec"] = error
        ratio = error / errors.loc[name, REFERENCE]
        print(
            f"| {name} | {error:.4g} | {ratio:.3f} | {seconds:.0f} | {megabytes:.1f} |", flush=True
        )
    ratios = errors.loc[list(runs)].div(errors[REFERENCE], axis=0).dropna(axis=0, how="all")
    ranked = geometric_mean(ratios).sort_values()
    place = ranked.index.get_loc("nnspec") + 1
    ranks = ratios.rank(axis=1).mean()
    places = ranks.rank(method="min")
    best, others = ratios["nnspec"].idxmin(), ratios["nnspec"].sort_values()[1:]
    largest = max(runs, key=lambda name: runs[name].result()[2])
    print("\nAhead of it:", ", ".join(f"{x} {y:.3f}" for x, y in ranked[: place - 1].items()))
    print(
        f"\nError over {REFERENCE}: {ranked['nnspec']:.3f}, and {ratios['nnspec'].max():.2f} on the"
        " worst table"
        f"\nWithout the table of the largest gain ({best}): {geometric_mean(others):.3f}"
        f"\nPlace by mean error: {place} of {len(ranked)}"
        f"\nPlace by mean rank: {places['nnspec']:.0f}, and {places[REFERENCE]:.0f} for {REFERENCE}"
        f"\nCPU seconds: {sum(run.result()[1] for run in runs.values()):,.0f}"
        f"\nLargest file: {runs[largest].result()[2]:.1f} MB, of {largest}"
    )


def twelve(pool, options):
    tables = json.loads((options.folder / "peers.json").read_text())
    selected = select_tables([table["table"] for table in tables], options.tables)
    tables = [table for table in tables if table["table"] in selected]
    runs = [pool.submit(on_folds, options, table) for table in tables]
    rows = {
        table["table"]: {"nnspec": run.result()[0]}
        | {name: peer["error"] for name, peer in table.items() if isinstance(peer, dict)}
        for table, run in zip(tables, runs, strict=True)
    }
    errors = pd.DataFrame(rows).T
    errors.loc["overall"] = geometric_mean(errors + FLOOR)
    print(errors.round(4).to_string())
    print(f"\nCPU seconds: {sum(run.result()[1] for run in runs):,.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, help="a `budget` to share among TabArena's tables")
    parser.add_argument("--tables", nargs="+", default=[], help="how their names begin")
    parser.add_argument("--lines", default="", help="more spec text, for every table")
    options = parser.parse_args()
    cores = multiprocessing.Queue()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    count = len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(count, initializer=take_a_core, initargs=[cores]) as pool:
        (twelve if (options.folder / "peers.json").exists() else arena)(pool, options)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["NNSPEC_CACHE"]:
        main()
