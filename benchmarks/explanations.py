"""Compares `explain` with the definition of Shapley values, and with the `shap` package.

    pip install ".[all]" --group benchmark
    python benchmarks/explanations.py

Both get the same typical row and the same compiled network, and neither is timed while it compiles.
Each of shap's model-agnostic explainers gets twice the evaluations until it is as accurate as
`explain`, and its time is interpolated to that accuracy. Times are CPU seconds.
"""

import math
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import shap
from numpy.lib.recfunctions import structured_to_unstructured
from sklearn import datasets

import nnspec
from nnspec.arrays import Floats
from nnspec.model import Model
from nnspec.model.explaining.shapley import design

NETWORK = "network { hidden 64 relu; hidden 64 relu }; stop when epoch >= 100"
TABLES = {
    "iris": datasets.load_iris,
    "diabetes": datasets.load_diabetes,
    "wine": datasets.load_wine,
    "breast cancer": datasets.load_breast_cancer,
}
JUDGED_ROWS, TIMED_ROWS = 24, 240
MOST_ENUMERATED = 16  # columns; beyond that, an estimate from very many coalitions is the truth
EXACT = 1e-5  # an error that single precision explains

Function = Callable[[Floats], Floats]


def true_values(function: Function, row: Floats, typical: Floats) -> Floats:
    players = len(row)
    if players > MOST_ENUMERATED:
        many = design(players, 2**17)
        return many.solve(function(np.where(many.present.T, row, typical)))
    present = (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)
    worths = function(np.where(present, row, typical))
    shares = np.array([1 / players / math.comb(players - 1, size) for size in range(players)])
    gains = (worths[own] - worths[~own] for own in present.T)
    weights = (shares[present[~own].sum(axis=1)] for own in present.T)
    return np.array(list(map(np.dot, gains, weights)))


def timed(explain: Function, rows: Floats) -> tuple[Floats, float]:
    """The effects, and the seconds for each row."""
    began = time.process_time()
    effects = explain(rows)
    return effects, (time.process_time() - began) / len(rows)


def error_of(effects: Floats, truth: Floats) -> float:
    return float(np.linalg.norm(effects[: len(truth)] - truth) / np.linalg.norm(truth))


def rivals(function: Function, typical: Floats) -> dict[str, Callable[[int, Floats], Floats]]:
    """Each takes the evaluations for a row, and the rows."""
    kernel = shap.KernelExplainer(function, typical[None])
    permutation = shap.PermutationExplainer(function, typical[None], seed=0)
    found = {
        "kernel": lambda n, x: kernel.shap_values(x, nsamples=n, l1_reg=False, silent=True),
        "permutation": lambda n, x: permutation(x, max_evals=n, silent=True).values,
    }
    if len(typical) <= MOST_ENUMERATED:
        exact = shap.ExactExplainer(function, typical[None])
        found["exact"] = lambda _, x: exact(x, silent=True).values
    return found


def seconds_to_reach(
    rival: Callable[[int, Floats], Floats], rows: Floats, truth: Floats, wanted: float, most: float
) -> float:
    """For each row. It is infinite if the rival is still less accurate after `most` seconds."""
    evaluations, last = 4 * (2 * rows.shape[1] + 1), None
    rival(evaluations, rows)
    while True:
        effects, seconds = timed(partial(rival, evaluations), rows)
        error = max(error_of(effects, truth), 1e-12)
        if error <= wanted:
            if last is None or error <= EXACT:
                return seconds
            logs = np.log([(error, seconds), last])
            return math.exp(np.interp(math.log(wanted), *logs.T))
        if seconds > most:
            return math.inf
        evaluations, last = 2 * evaluations, (error, seconds)


def compare(name: str, model: Model, inputs: Floats) -> None:
    forward = model.predictor.bind(10**9)
    count = len(model.encoding.targets[0].classes)

    def level(place: int, rows: Floats) -> Floats:
        found = forward({"numbers": rows.T}, None)
        return np.asarray(found["strengths0" if count else "value0"][place])

    def choices(rows: Floats) -> list[int]:
        chosen = forward({"numbers": rows.T}, None)["value0"][0]
        return list(map(int, chosen)) if count else [0] * len(rows)

    def explain(rows: Floats) -> Floats:
        return np.asarray(structured_to_unstructured(model.explain(rows)))

    rows = np.random.default_rng(0).choice(inputs, TIMED_ROWS)
    judged, typical = rows[:JUDGED_ROWS], np.array([x.fill for x in model.encoding.fields])
    functions, places = [partial(level, n) for n in range(count or 1)], choices(judged)
    truth = np.array(
        [true_values(functions[n], x, typical) for n, x in zip(places, judged, strict=True)]
    )
    explain(np.tile(rows, (max(1, 2**13 >> len(typical)), 1)))  # until it has compiled
    found, seconds = timed(explain, rows)
    answers = np.choose(choices(rows), [function(rows) for function in functions])
    gap = np.abs(found.sum(axis=1) - answers).max() / np.abs(answers).max()
    error, best, fastest = error_of(found[:, 1:], truth), math.inf, "none"
    each = [rivals(function, typical) for function in functions]

    def rival(kind: str, evaluations: int, rows: Floats) -> Floats:
        """shap is asked for one class at a time, on the rows that are given it."""
        effects, chosen = np.empty(rows.shape), np.array(places)
        for place in set(places):
            effects[chosen == place] = each[place][kind](evaluations, rows[chosen == place])
        return effects

    for kind in reversed(each[0]):
        own = seconds_to_reach(
            partial(rival, kind), judged, truth, max(error, EXACT), min(best, 0.3)
        )
        best, fastest = min((best, fastest), (own, kind))
    cells = [name, len(typical), len(model.committee.members), f"{gap:.0e}", f"{error:.1%}"]
    cells += [f"{1000 * seconds:.3g}", f"{1000 * best:.3g} ({fastest})", f"{seconds / best:.2f}"]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    warnings.simplefilter("ignore")
    print("| Model | Columns | Members | Sum's error | Error | ms a row | shap's best | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, load in TABLES.items():
        inputs, target = load(return_X_y=True)
        data = {f"x{n}": column for n, column in enumerate(inputs.T)} | {"y": target}
        kind = "class" if len(set(target)) < 10 else "number"
        for way, lines in (("one network", NETWORK), ("the recipe", "")):
            spec = f"predict y as {kind}; inputs x0..x{inputs.shape[1] - 1}; {lines}"
            model = nnspec.compile(spec, data=data).run().model
            assert model
            compare(f"{name}, {way}", model, inputs)


if __name__ == "__main__":
    main()
