"""From a plan to a result: restarts, committees, folds and searches, here or on a cluster.

`run` is the handle that callers hold, and `procedure` is what it starts. For the final model and
each fold, `search` or `restarts` hand networks to the `scheduler`; `selection` makes an `Ensemble`
of them; and `finishing` makes that a model and a result.
"""

from nnspec.training.prepare import Workspace
from nnspec.training.result import Result
from nnspec.training.run import Interrupted, Observer, Training
from nnspec.training.scheduler import TrainingStatus

__all__ = ["Interrupted", "Observer", "Result", "Training", "TrainingStatus", "Workspace"]
