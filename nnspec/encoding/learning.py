"""What an encoder plugin provides to learn a category's codes from the targets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from nnspec.arrays import Floats, Indexes


@dataclass(frozen=True, eq=False)
class TargetSample:
    """Some rows' categories and targets. There may be no rows, as at the start of a series."""

    indexes: Indexes  # each row's category
    size: int  # of the table: the categories, then missing, and then unseen, which no row is
    # By name, such as `price` or `kind=a`: each number target, and 1 or 0 for each class.
    # A target of two classes has only its second.
    targets: Mapping[str, Floats]
    weights: Floats  # of the rows, above 0 and with a mean of 1


@runtime_checkable
class LearningEncoder(Protocol):
    def learn_codes(self, sample: TargetSample) -> Mapping[str, Floats]:
        """Returns each unit's `size` values by its name. Any rows must give the same names.

        It is called for the model's table, and again for each restart and each fold within that,
        so that no row is encoded by a table that its own target is in.
        """
