"""The two engines that train a task: plain NumPy, and generated machine code."""

from nnspec.engines.compiled_task import CompiledTask
from nnspec.engines.engine import Halt, Signals
from nnspec.engines.epoch_loop import EpochLoop, History
from nnspec.engines.python_loop import Step
from nnspec.engines.task import Task

__all__ = ["CompiledTask", "EpochLoop", "Halt", "History", "Signals", "Step", "Task"]
