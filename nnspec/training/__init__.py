"""From a plan to a result: restarts, committees, folds and searches, here or on a cluster."""

from nnspec.training.prepare import Workspace
from nnspec.training.progress import Status
from nnspec.training.result import Result
from nnspec.training.supervision import Observer, train

__all__ = ["Observer", "Result", "Status", "Workspace", "train"]
