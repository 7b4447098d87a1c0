"""The tuned recipe on a million rows, and on a category of a thousand values.

    python benchmarks/large_tables.py

Both tables are generated, so the least error that any model could reach is known.
"""

import resource
import time

import numpy as np

import nnspec


def thousand_values(random, rows=20_000):
    shop, x = random.integers(1000, size=rows), random.normal(size=rows)
    truth = random.normal(size=1000)[shop] + np.sin(2 * x)
    return {"shop": np.char.add("s", shop.astype(str)), "x": x}, truth


def million_rows(random, rows=1_000_000):
    """Friedman's function of five columns, beside fifteen that say nothing."""
    x = random.random((20, rows))
    truth = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    return {f"x{number}": column for number, column in enumerate(x)}, truth / 5


def main():
    print("| table | test RMSE | least possible | linear model | CPU seconds | peak GB |")
    print("|---" * 6 + "|")
    for make in (thousand_values, million_rows):
        random = np.random.default_rng(0)
        columns, truth = make(random)
        noise = random.normal(0, 0.2, len(truth))
        began = time.process_time()
        result = nnspec.compile("predict y", data=columns | {"y": truth + noise}).run()
        errors = result.scores["test"]["rmse"], 0.2, result.baselines["linear"]["test"]["rmse"]
        seconds = time.process_time() - began
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        cells = [*(f"{e:.3f}" for e in errors), f"{seconds:.0f}", f"{peak:.1f}"]
        print(f"| {make.__name__.replace('_', ' ')} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
