"""Where an export's large arrays lie, so that each takes the place of those no longer read."""

from collections.abc import Collection

from nnspec.graph import Operation
from nnspec.graph import operations as op
from nnspec.model.export.steps import ExportProgram


def assign_memory_offsets(
    program: ExportProgram, arrays: Collection[Operation]
) -> dict[Operation, int]:
    """Assigns each step's array an offset in one shared block of memory.

    Each gets the lowest offset that is free for as long as its values are needed.
    """
    last_read = dict.fromkeys(program.steps, 0)
    last_read |= {source: n for n, step in enumerate(program.steps) for source in step.sources}
    last_read |= {result.source: len(program.steps) for result in program.results}
    for step in reversed(program.steps):
        if isinstance(step, op.Slice):  # which only points into its source
            last_read[step.source] = max(last_read[step.source], last_read[step])
    offsets: dict[Operation, int] = {}
    live: list[Operation] = []
    wanted = set(arrays)
    for number, step in enumerate(program.steps):
        if step in wanted:
            live, start = [x for x in live if last_read[x] >= number], 0
            for other in sorted(live, key=offsets.__getitem__):
                if start + step.size <= offsets[other]:
                    break
                start = offsets[other] + other.size
            offsets[step] = start
            live.append(step)
    return offsets
