"""Times every contender on each workload, in turns, and prints a Markdown table.

Before it is timed, each must remove a tenth of the best constant answer's squared error. The rows
come in a fixed order, and any contender may use every core.
"""

import sys
from importlib import import_module
from statistics import median

from benchmarks.speed.workloads import WORKLOADS

CONTENDERS = {
    "nnspec": "Nnspec",
    "fann": "Fann",
    "jax": "Jax",
    "torch": "Torch",
    "sklearn": "Sklearn",
}
SECONDS = 0.6  # of training in one timing
LEARNT = 0.9  # the most squared error allowed, as a share of the best constant answer's


def contenders(workload, names):
    for name in names:
        try:
            kind = getattr(import_module(f"benchmarks.speed.with_{name}"), CONTENDERS[name])
            yield kind(workload)
        except (ImportError, NotImplementedError) as reason:
            print(f"{workload.name}: no {name}: {reason}", file=sys.stderr)


def epochs_for(contender, workload):
    """Checks that the contender learns, and finds how many epochs fill one timing."""
    epochs = workload.lesson
    seconds = contender.train(epochs)
    error = workload.unexplained(contender.outputs())
    if not error <= LEARNT:
        sys.exit(
            f"{contender.name} did not learn {workload.name}: {error:.2f} of the error is left"
        )
    wanted = SECONDS * (4 if workload.networks > 1 else 1)  # restarts take time to set up
    while seconds < wanted / 2:
        epochs *= 4
        seconds = contender.train(epochs)
    return max(1, round(epochs * wanted / seconds))


def nanoseconds(workload, field, rounds):
    """Each contender's times for one example."""
    epochs = {contender: epochs_for(contender, workload) for contender in field}
    times = {contender.name: [] for contender in field}
    for _ in range(rounds):
        for contender, count in epochs.items():
            examples = count * workload.rows * contender.networks
            times[contender.name].append(contender.train(count) / examples * 1e9)
    return times


def cell(times):
    middle = median(times)
    return f"{middle:,.{middle < 100:d}f} ±{(max(times) - min(times)) / 2 / middle:.0%}"


def compare(only, names, rounds):
    columns = ["nnspec", "FANN", "JAX", "PyTorch", "scikit-learn"]
    print("Nanoseconds per example: the median, and half the range.\n")
    print("| Workload |", " | ".join(columns), "| Multiple | Target | Compile, s (JAX) |")
    print("|---" * (len(columns) + 4) + "|")
    for workload in WORKLOADS:
        if only and workload.name not in only:
            continue
        field = list(contenders(workload, ["nnspec", *names]))
        times = nanoseconds(workload, field, rounds)
        ours, *theirs = map(median, times.values())
        cells = [cell(times[name]) if name in times else "" for name in columns]
        multiple = f"{min(theirs) / ours:.1f}" if theirs else ""
        first, *others = (f"{c.compile_seconds:.2f}" for c in field if c.compile_seconds)
        compiling = first + "".join(f" ({seconds})" for seconds in others)
        print(
            "|",
            " | ".join([workload.name, *cells, multiple, f"{workload.target:g}", compiling]),
            "|",
            flush=True,
        )
