"""The two engines that train a task or run a graph: plain NumPy, and generated machine code."""

from nnspec.engines.allowance import Halt
from nnspec.engines.compiled_task import CompiledTask
from nnspec.engines.engine import Signals
from nnspec.engines.epoch_loop import EpochLoop, History, TrainedNetwork
from nnspec.engines.python_loop import Step
from nnspec.engines.task import Task

__all__ = [
    "CompiledTask",
    "EpochLoop",
    "Halt",
    "History",
    "Signals",
    "Step",
    "Task",
    "TrainedNetwork",
]
