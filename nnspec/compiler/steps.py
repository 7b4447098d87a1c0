"""Steps that depend on one another, and go on past each other's errors."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from nnspec.compiler.context import Context, Skip

T = TypeVar("T")


class Steps:
    """A step that reads a failed step is skipped, so each cause is reported, and only once."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.results: dict[Step[Any], Any] = {}

    def run(self) -> None:
        """Each step in the order of its definition. A step reads only those above it."""
        for step in vars(type(self)).values():
            if isinstance(step, Step):
                done = self.context.attempt(step.boxed, self)
                self.results.update({step: done[0]} if done else {})

    def optional(self, read: Callable[[], T]) -> T | None:
        """What a step can do without. Errors within it do not fail that step."""
        with self.context.forgiving():
            return self.context.attempt(read)


class Step(Generic[T]):
    """Makes a method of `Steps` into a property that holds its result."""

    def __init__(self, work: Callable[[Any], T]) -> None:
        self.work = work

    def boxed(self, steps: Steps) -> tuple[T]:
        """Boxed, because None is a result too."""
        return (self.work(steps),)

    def __get__(self, steps: Steps, owner: type) -> T:
        if self not in steps.results:
            raise Skip
        result: T = steps.results[self]
        return result
