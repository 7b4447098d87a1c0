"""Are the gains general? Both engines on many shapes, on one core each.

By default the native engine would also use the other cores on the largest shapes.
"""

import random
from itertools import pairwise
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

import nnspec
from nnspec.arrays import Partition
from nnspec.engines import Halt
from nnspec.training.prepare import Workspace, prepare

SIZES = (1, 2, 3, 7, 8, 9, 17, 31, 64, 100, 129, 255, 512, 777, 1023, 1024)
BATCHES = (1, 2, 3, 8, 13, 32, 33, 100, 256, 257, 1024)
RULES = ("plain(0.0001)", "momentum(0.0001, 0.9)", "adam(0.0001)")
REMATCHES = 2
SLICES = 5  # of training, each a twentieth of a second or one epoch


def random_table(rows, inputs, outputs):
    """The outputs are one number, or a 1-of-n code."""
    generator = np.random.default_rng(0)
    code = np.arange(outputs)[:, None] == np.arange(rows) % outputs
    targets = generator.normal(size=(1, rows)) if outputs == 1 else code
    values = np.vstack([generator.normal(size=(inputs, rows)), targets])
    names = [f"x{n}" for n in range(inputs)] + [f"y{n}" for n in range(outputs)]
    return dict(zip(names, values, strict=True))


def nanoseconds(sizes, batch, rule, data, engine):
    """The best time for one example, and the time to compile.

    It drives the trainer itself, since a run would also fit baselines with a thousand classes.
    """
    hidden = "".join(f"hidden {size} tanh; " for size in sizes[1:-1])
    text = f"""
        predict y0..y{sizes[-1] - 1} as {"number" if sizes[-1] == 1 else "winner"}
        network {{ {hidden} output linear }}
        train {{ optimiser {rule}; batch {batch} }}
        stop when epoch >= 1e9
    """
    spec, rows = nnspec.compile(text, data=data).compiled, np.arange(len(data["x0"]))
    setup = prepare(Workspace(spec.dataset, spec.registry, spec.folder, engine), spec.plan, rows)
    [job] = setup.compiled_task.make_jobs(0, [0], Partition(rows, rows[:0], rows[:0]))
    run, best = setup.compiled_task.start(job), np.inf
    with threadpool_limits(1):
        for _ in range(SLICES):
            epoch, seconds = run.epoch, run.seconds
            run.advance(Halt())
            if run.epoch > epoch:
                best = min(best, (run.seconds - seconds) / (run.epoch - epoch) / len(rows) * 1e9)
    assert not run.done, "it diverged"
    return best, setup.compile_seconds


def shapes(count):
    """The corners first, and then seeded draws."""
    for sizes in ((1, 1), (1024, 1), (1, 1024, 1), (1024, 1024, 1024, 10), (1024,) * 5):
        yield from ((sizes, batch, RULES[1 if batch == 1 else 2]) for batch in (1, 32, 1024))
    yield (1024,) * 5, 1024, RULES[0]
    choose = random.Random(0)
    for _ in range(count):
        sizes = tuple(choose.choices(SIZES, k=choose.randint(2, 5)))
        yield sizes, choose.choice(BATCHES), choose.choice(RULES)


def sweep(count):
    print("| Network | Batch | Optimiser | Native, ns | NumPy, ns | Multiple | Compile, s |")
    print("|---" * 7 + "|")
    multiples, slowest_compile = [], 0.0
    for sizes, batch, rule in shapes(count):
        data = random_table(max(16, 2 * batch), sizes[0], sizes[-1])
        ours, compiling = nanoseconds(sizes, batch, rule, data, "native")
        theirs, _ = nanoseconds(sizes, batch, rule, data, "numpy")
        for _ in range(REMATCHES * (theirs < 1.3 * ours)):  # a busy host could decide a close one
            ours = min(ours, nanoseconds(sizes, batch, rule, data, "native")[0])
            theirs = min(theirs, nanoseconds(sizes, batch, rule, data, "numpy")[0])
        multiples.append(theirs / ours)
        slowest_compile = max(slowest_compile, compiling)
        cells = ["-".join(map(str, sizes)), batch, rule.partition("(")[0], f"{ours:,.0f}"]
        cells += [f"{theirs:,.0f}", f"{theirs / ours:.2f}", f"{compiling:.2f}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    print(
        f"\n{len(multiples)} shapes: native is {min(multiples):.2f} to {max(multiples):,.0f} "
        f"times as fast (median {median(multiples):.1f}); longest compile {slowest_compile:.2f} s"
    )


def cliffs():
    """The largest jump in time per weight between neighbouring sizes or batches."""
    neighbours = [(n, n + 1) for n in (1, 4, 8, 16, 32, 64, 80, 128, 255, 256, 511, 512, 1023)]
    data = random_table(2048, 64, 10)
    cases = {
        "hidden size, batch 1": lambda n: ((64, n, n, 10), 1),
        "hidden size, batch 64": lambda n: ((64, n, n, 10), 64),
        "batch size": lambda n: ((64, 100, 10), n),
    }
    for name, case in cases.items():
        costs = {}
        for n in sorted({n for pair in neighbours for n in pair}):
            sizes, batch = case(n)
            rows = {
                column: values[: batch * max(2, 64 // batch)] for column, values in data.items()
            }
            work = sum(a * b for a, b in pairwise(sizes))
            costs[n] = nanoseconds(sizes, batch, RULES[1], rows, "native")[0] / work
        jump, pair = max((costs[b] / costs[a], (a, b)) for a, b in neighbours)
        print(
            f"{name}: time per weight rises by at most {jump - 1:.0%}, from {pair[0]} to {pair[1]}"
        )
