"""From a plan to a result: restarts, committees, folds and searches, here or on a cluster.

`run` is the handle that callers hold. It starts `folds`, which calls `search`, `restarts` and
`selection`. They all hand their networks to the `scheduler`.
"""

from nnspec.training.prepare import Workspace
from nnspec.training.result import Result
from nnspec.training.run import Interrupted, Observer, Training
from nnspec.training.scheduler import TrainingStatus

__all__ = ["Interrupted", "Observer", "Result", "Training", "TrainingStatus", "Workspace"]
