"""Trains on an engine directly, so that tests can compare weights and ledgers."""

import numpy as np
import pytest

from nnspec.arrays import Partition
from nnspec.engines import Halt
from nnspec.training.prepare import Workspace, prepare


@pytest.fixture
def table():
    """Numbers x0..., categories `colour` and `town`, the classes `kind` and `flag`, and y0, y1."""

    def table(rows=40, numbers=3, classes=3, seed=0):
        random = np.random.default_rng(seed)
        x = random.normal(size=(rows, numbers))
        mixed = x @ random.normal(size=(numbers, 2)) / np.sqrt(numbers)

        def labels(stem, count):
            return [f"{stem}{n:02}" for n in random.permutation(np.arange(rows) % count)]

        return {
            **{f"x{n}": x[:, n] for n in range(numbers)},
            "colour": labels("c", 3),
            "town": labels("t", min(11, rows // 3)),
            "kind": labels("k", classes),
            "flag": labels("f", 2),
            "y0": 10 + 3 * mixed[:, 0],
            "y1": np.sin(mixed[:, 1]),
        }

    return table


@pytest.fixture
def start(compile_text):
    """A started run of a spec, whose last rows are the validation rows if it has any."""

    def start(text, data, engine="native", threads=1, restarts=(0,), watch=False, **options):
        compiled = compile_text(text, data=data, **options).compiled
        rows = np.arange(len(compiled.dataset.table))
        cut = len(rows) * 3 // 4 if compiled.plan.split.validation else len(rows)
        workspace = Workspace(compiled.dataset, compiled.registry, compiled.folder, engine, watch)
        compiled_task = prepare(workspace, compiled.plan, rows[:cut], threads).compiled_task
        [job] = compiled_task.make_jobs(0, restarts, Partition(rows[:cut], rows[cut:], rows[:0]))
        run = compiled_task.start(job)
        run.compiled_task = compiled_task
        return run

    return start


@pytest.fixture
def finish(start):
    def finish(*arguments, **options):
        run, halt = start(*arguments, **options), Halt()
        while not run.done:
            run.advance(halt)
        return run

    return finish
