"""Shares the items of a loop among threads.

The leader posts a task and works on it too; an assistant takes whichever item is next. Nobody
waits for a thread that has not begun an item, so a busy machine costs little. Each item writes its
own results, so they do not depend on who did it.
"""

from collections.abc import Callable
from dataclasses import replace

from nnspec.engines.native.ir import BOOL, INDEX, VOID, WORD, Cell, Index, Value
from nnspec.engines.native.memory import Memory

# Places in the array `team`. The counters of items only ever grow, and have a cache line each.
POSTED, CLAIMED, FINISHED, DISMISSED, YIELD, TASK, FIRST, ARGUMENTS = 0, 8, 16, 24, 25, 32, 33, 40
SIZE = 256
PATIENCE = 4000  # polls before an idle thread offers its core to others


class Team:
    """Emits the loops that several threads may share."""

    def __init__(self, memory: Memory, has_threads: bool) -> None:
        self.memory, self.code, self.has_threads = memory, memory.code, has_threads
        self.board = memory.make_plain_buffer("team", "i64")
        self.is_used = False

    def each(self, count: Index, task: Callable[..., None], *values: Index, shared: bool) -> None:
        """Emits `task(item, *values)` for each of `count` items, on several threads if `shared`."""
        code = self.code
        if not (shared and self.has_threads):
            for item in code.range(0, count):
                task(item, *values)
            return
        self.is_used = True
        name = code.make_unique_name("task")
        with self.memory.function(name, "item") as (item,):
            task(item, *(self._load_argument(number, value) for number, value in enumerate(values)))
        for number, value in enumerate(values):
            if isinstance(value, Value):
                replace(self.board, kind=value.type.kind).put(
                    self._find_argument_slot(number, value), value
                )
        replace(self.board, kind="ptr").put(TASK, code.address_of_function(name))
        posted = self.board.each(POSTED)
        self.board.put(FIRST, posted)
        last = posted + count
        code.emit("store_atomic", VOID, self.board.address(POSTED), last)
        self._emit_work_claiming_loop(lambda: self._load_atomic(FINISHED) < posted + count)

    def emit_worker(self) -> None:
        self._emit_work_claiming_loop(lambda: self._load_atomic(DISMISSED).equals(0))

    def _find_argument_slot(self, number: int, value: Value) -> int:
        return (ARGUMENTS + number) * (2 if value.type.kind in ("i32", "float") else 1)

    def _load_argument(self, number: int, value: Index) -> Index:
        if isinstance(value, int):
            return value
        return replace(self.board, kind=value.type.kind).each(
            self._find_argument_slot(number, value)
        )

    def _load_atomic(self, place: int) -> Value:
        return self.code.emit("load_atomic", INDEX, self.board.address(place))

    def _emit_work_claiming_loop(self, going_on: Callable[[], Value]) -> None:
        code, pointers = self.code, replace(self.board, kind="ptr")
        idle = Cell(code.index(0))
        with code.emit_while_loop(going_on):
            idle.value += 1
            item = self._load_atomic(CLAIMED)
            with (
                code.when(item < self._load_atomic(POSTED)),
                code.when(self._try_claim_work_item(item)),
            ):
                number = item - self.board.each(FIRST)
                code.call(VOID, pointers.each(TASK), self.memory.table, number)
                code.emit("add_atomic", INDEX, self.board.address(FINISHED), code.index(1))
                idle.value = code.index(0)
            with code.when(idle.value > PATIENCE):
                code.call(WORD, pointers.each(YIELD))

    def _try_claim_work_item(self, item: Value) -> Value:
        return self.code.emit("compare_and_swap", BOOL, self.board.address(CLAIMED), item, item + 1)
