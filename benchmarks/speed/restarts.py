"""What starting and scoring a restart costs, beside training it."""

import time
from dataclasses import replace
from functools import partial

import nnspec
from benchmarks.speed.habits import NAMED, in_turns
from benchmarks.speed.with_nnspec import spec, table

FEW = 64  # restarts that already fill the widest vectors, and so have the kernel of the many
EPOCHS = 400


def run_seconds(workload, epochs):
    """Of the processor, for a whole run on one core."""
    program = nnspec.compile(spec(workload, epochs), data=table(workload))
    began = time.process_time()
    program.run(jobs=1)
    return time.process_time() - began


def overhead(rounds):
    """Differences between whole runs leave out what does not grow with the restarts."""
    many = NAMED["restarts"]
    measures = {
        "few": partial(run_seconds, replace(many, networks=FEW), 1),
        "many": partial(run_seconds, many, 1),
        "long": partial(run_seconds, many, 1 + EPOCHS),
    }
    in_turns(1, **measures)  # fills the cache of kernels
    seconds = in_turns(2 * rounds, **measures)
    epoch = (seconds["long"] - seconds["many"]) / EPOCHS / many.networks
    restart = (seconds["many"] - seconds["few"]) / (many.networks - FEW) - epoch
    print(
        f"starting and scoring a restart takes {restart * 1e6:.0f} µs, "
        f"{restart / (100 * epoch):.2f} of the {100 * epoch * 1e6:.0f} µs of 100 epochs"
    )
