"""Compares `explain` with the definition of Shapley values, and with the `shap` package.

    pip install ".[benchmark]"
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
from sklearn import datasets

import nnspec
from nnspec.arrays import Floats
from nnspec.model import Model
from nnspec.model.answers import Predictor
from nnspec.model.shapley import design

NETWORK = "network { hidden 64 relu; hidden 64 relu }; stop when epoch >= 100"
TABLES = {
    "iris": datasets.load_iris,
    "diabetes": datasets.load_diabetes,
    "wine": datasets.load_wine,
    "breast cancer": datasets.load_breast_cancer,
}
JUDGED_ROWS, TIMED_ROWS = 12, 240
MOST_ENUMERATED = 16  # columns; beyond that, an estimate from very many coalitions is the truth
EXACT = 1e-5  # an error that single precision explains

Function = Callable[[Floats], Floats]


def true_values(function: Function, row: Floats, typical: Floats) -> Floats:
    players = len(row)
    if players > MOST_ENUMERATED:
        many = design(players, 2**17)
        return np.asarray(function(np.where(many.present.T, row, typical)) @ many.solver)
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
    rival(evaluations, rows[:2])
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
    forward = Predictor(model.encoding, model.network, model.committee).forward(10**9)
    output, place = "value0", 0
    if model.encoding.targets[0].classes:  # shap is asked for one class, on the rows that get it
        chosen = forward({"numbers": inputs.T}, None)["value0"][0].astype(int)
        output, place = "strengths0", int(np.bincount(chosen).argmax())
        inputs = inputs[chosen == place]

    def function(rows: Floats) -> Floats:
        return np.asarray(forward({"numbers": rows.T}, None)[output][place])

    def explain(rows: Floats) -> Floats:
        return np.array(model.explain(rows).tolist())

    rows = np.random.default_rng(0).choice(inputs, TIMED_ROWS)
    typical = np.array([field.fill for field in model.encoding.fields])
    truth = np.array([true_values(function, row, typical) for row in rows[:JUDGED_ROWS]])
    explain(np.tile(rows, (max(1, 2**16 // 2 ** len(typical) // 8), 1)))
    found, seconds = timed(explain, rows)
    gap = np.abs(found.sum(axis=1) - function(rows)).max() / np.abs(function(rows)).max()
    error, best, fastest = error_of(found[:, 1:], truth), 1.0, ""
    for rival_name, rival in reversed(rivals(function, typical).items()):
        own = seconds_to_reach(rival, rows[:JUDGED_ROWS], truth, max(error, EXACT), min(best, 0.3))
        best, fastest = min((best, fastest), (own, rival_name))
    cells = [name, len(typical), len(model.committee.members), f"{gap:.0e}", f"{error:.2%}"]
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
