"""A user's own layers and optimiser, beside the same in JAX and beside the built-in layer."""

from pathlib import Path
from statistics import median

from benchmarks.speed.peers import cell, nanoseconds
from benchmarks.speed.with_nnspec import Nnspec
from benchmarks.speed.workloads import Workload

PLUGINS = [Path(__file__).with_name("own_plugins.py")]
LEAST_MULTIPLE, MOST_SHARE = 1.5, 1.2  # the targets: of JAX's speed, and of the built-in's time
SMALL, TABLE = ((4, 8, 3), 160), ((16, 64, 64, 26), 3200)  # sizes and rows
BATCHES = (1, 32)


class Classifier(Workload):
    is_classic = False  # softmax and cross-entropy, even with batches of one


def workloads(rate, *shapes):
    """`rate` is for one example, and grows with the root of the batch."""
    for sizes, rows in shapes:
        for batch in BATCHES:
            name, lesson = "-".join(map(str, sizes)), 1 + 400 * batch // rows
            yield Classifier(name, sizes, rows, 0, lesson, rate * batch**0.5, batch=batch)


class Own(Nnspec):
    """`layer` has the statements for a hidden layer, with a place for its size."""

    def __init__(self, workload, name, layer, optimiser):
        self.name, self.layer, self.optimiser = name, layer, optimiser
        super().__init__(workload, PLUGINS)

    def spec(self, epochs):
        w = self.workload
        return f"""
            predict answer as class
            encode {{ numbers: raw }}
            network {{ {"; ".join(map(self.layer.format, w.sizes[1:-1]))}; output softmax }}
            train {{ optimiser {self.optimiser}({w.rate}); batch {w.batch}; order fixed }}
            stop when epoch >= {epochs}
        """


def _compare(columns, cases, field, ratio, target, rounds):
    print("Nanoseconds per example: the median, and half the range.\n")
    print("| Network | Batch |", " | ".join(columns), "| Target | Compile, s |")
    print("|---" * (len(columns) + 4) + "|")
    for workload in cases:
        ours, theirs, *_ = contenders = field(workload)
        times = nanoseconds(workload, contenders, rounds).values()
        cells = [workload.name, workload.batch, *map(cell, times)]
        cells += [f"{ratio(*map(median, times)):.2f}", target]
        cells += [f"{ours.compile_seconds:.2f} ({theirs.compile_seconds:.2f})"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def plugins(rounds):
    """PReLU and layer normalisation after each hidden layer, trained by LAMB."""
    from benchmarks.speed.with_jax import NormalisedJax, OneKernelJax

    def field(workload):
        ours = Own(workload, "nnspec", "hidden {} my_prelu; layer my_norm", "my_lamb")
        return ours, NormalisedJax(workload), OneKernelJax(workload)

    columns = ["nnspec", "JAX", "JAX, one kernel", "Multiple"]
    cases = workloads(0.002, SMALL, TABLE)
    _compare(columns, cases, field, lambda ours, jax, _: jax / ours, LEAST_MULTIPLE, rounds)


def dense(rounds):
    """Plain descent has the cheapest update, so it hides least of the layers' time."""

    def field(workload):
        layers = {"own": "layer my_dense({})", "built-in": "hidden {} tanh"}
        return [Own(workload, name, layer, "plain") for name, layer in layers.items()]

    cases = workloads(0.02, SMALL, ((60, 12, 2), 128), TABLE, ((784, 128, 10), 3200))
    columns = ["Own", "Built-in", "Share"]
    _compare(columns, cases, field, lambda own, built_in: own / built_in, MOST_SHARE, rounds)
