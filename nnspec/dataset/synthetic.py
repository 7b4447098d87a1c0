"""What `balance` and `augment` plugins provide, and applying them to a plan's examples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from nnspec.arrays import Floats, Indexes
from nnspec.diagnostics import error, plugin_refusal
from nnspec.encoding import Encoding, Examples
from nnspec.plan import Plan
from nnspec.registry import Registry
from nnspec.table import Column, Table

Augmenter = Callable[[np.random.Generator], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class Material:
    """The rows and examples given to a balance or augment plugin, with which rows train."""

    table: Table
    encoding: Encoding
    examples: Examples
    train_rows: Indexes

    @property
    def rows(self) -> Indexes:
        """Gives the table's row of each example."""
        rows, starts = np.arange(len(self.table)), self.examples.starts
        return rows if starts is None else np.repeat(rows, np.diff(starts))

    @property
    def training(self) -> Indexes:
        """Gives the examples of the training rows."""
        return np.flatnonzero(np.isin(self.rows, self.train_rows))


class Balance(Protocol):
    """Weights the loss. It may declare `BalanceTraits`."""

    def weights(self, material: Material) -> Floats:
        """Gives a weight for each example, on any scale. To refuse the plan, raise ValueError."""


class Augmentation(Protocol):
    """Changes any units of the examples. One that only moves a picture is better a `Movement`."""

    def prepare(self, material: Material) -> Augmenter:
        """Gives a picklable function that gives fresh inputs and targets for all the examples.

        After another augmentation, it is called in each epoch with the examples that that one
        made. To refuse the plan, raise ValueError.
        """


def column_weights(column: Column) -> Floats:
    """Gives a column's numbers as the weights of its rows."""
    weights = column.numbers()
    for row in np.flatnonzero(~(weights >= 0)):
        message = f"`{column.name}` weights the rows, so it must be a number of at least 0"
        raise error("bad-balance", message, column.span(int(row)))
    return weights


def weigh_examples(plan: Plan, material: Material, registry: Registry) -> Floats | None:
    """Gives each example's weight in the loss, with a mean of 1 over the training rows."""
    if plan.train.balance is None:
        return None
    balance: Balance = registry.create("balance", plan.train.balance)
    with plugin_refusal("bad-balance", f"`balance {plan.train.balance.name}` cannot be used"):
        weights = balance.weights(material)
        if not (mean := weights[material.training].mean()) > 0:
            raise ValueError("every training row has the weight 0")
    return np.asarray(weights / mean, material.examples.dtype)
