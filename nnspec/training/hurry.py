"""After Ctrl-C a large table is scored on a sample of its rows, so the result comes at once."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from nnspec.arrays import Indexes
from nnspec.training.restarts import Restarts
from nnspec.training.runner import Group

MOST_WORK = 5e8  # examples × weights × networks
UNIT_WORK = 200  # a transfer function costs about as much as this many weights
FEWEST_ROWS = 100  # of each part


def sampled(
    restarts: Restarts, held_out: Mapping[str, Indexes]
) -> tuple[Restarts, dict[str, Indexes]]:
    setup, network = restarts.setup, restarts.setup.task.network
    each_example = network.weight_count + UNIT_WORK * sum(network.sizes.values())
    share = MOST_WORK / (len(setup.examples.inputs) * each_example * len(restarts.networks))
    if share > 0.25:
        return restarts, dict(held_out)
    # One order of preference for all the parts, so that their samples overlap where they do.
    luck = np.random.default_rng(0).random(len(setup.examples.inputs))

    def sample(rows: Indexes) -> Indexes:
        count = max(FEWEST_ROWS, math.ceil(share * len(rows)))
        return rows if count >= len(rows) else np.sort(rows[luck[rows].argpartition(count)[:count]])

    @cache
    def thinned(group: Group) -> Group:
        return Group(group.restarts, sample(group.train), sample(group.validation))

    networks = [replace(each, group=thinned(each.group)) for each in restarts.networks]
    fewer = Restarts(restarts.plan, replace(setup, rows=sample(setup.rows)), networks)
    return fewer, {part: sample(rows) for part, rows in held_out.items()}
