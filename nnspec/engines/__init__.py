"""The two engines that train a task: plain NumPy, and generated machine code."""

from nnspec.engines.machine import Halt, Signals
from nnspec.engines.run import History, Outcome, Run
from nnspec.engines.stepped import Step
from nnspec.engines.task import Task
from nnspec.engines.trainer import Trainer

__all__ = ["Halt", "History", "Outcome", "Run", "Signals", "Step", "Task", "Trainer"]
