"""`decide` and `interval`: what a model makes of its probabilities, and how it shows doubt."""

from nnspec.compiler.context import Context
from nnspec.dataset import Dataset
from nnspec.plan import Split, Target


def with_decisions(
    context: Context, dataset: Dataset, targets: list[Target], split: Split | None
) -> list[Target]:
    """The targets, each with its decision rule or its interval. `split` is None if it is wrong."""
    return targets
