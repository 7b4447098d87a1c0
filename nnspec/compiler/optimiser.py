"""What the compiler needs to know of an optimiser."""

from dataclasses import dataclass

from nnspec.compiler.context import Context
from nnspec.plan import Call
from nnspec.protocols import BatchOptimiser


@dataclass(frozen=True)
class Optimiser:
    """The traits that `nnspec.protocols` describes. It has no name where nothing is trained."""

    name: str
    has_rate: bool
    takes_whole_steps: bool
    needs_full_batch: bool
    ignores_slope: bool
    second_order: bool
    least_squares: bool
    restore: str


def optimiser_of(context: Context, call: Call | None) -> Optimiser:
    plugin = context.create("optimiser", call) if call else None
    takes_whole_steps = isinstance(plugin, BatchOptimiser)
    return Optimiser(
        name=call.name if call else "",
        has_rate=hasattr(plugin, "rate"),
        takes_whole_steps=takes_whole_steps,
        needs_full_batch=takes_whole_steps or getattr(plugin, "full_batch", False),
        ignores_slope=getattr(plugin, "ignores_slope", False),
        second_order=getattr(plugin, "second_order", False),
        least_squares=getattr(plugin, "least_squares", False),
        restore=getattr(plugin, "restore", "best"),
    )
