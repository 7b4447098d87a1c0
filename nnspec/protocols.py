"""What each kind of training plugin provides, and the types of its settings.

An activation is a function `f(x, *, settings)`. It may set `derivative` (a function like
itself) and `traced = False`. A schedule is `f(progress, epoch, *, settings)` and a pace is
`f(fan_in, layers_above, *, settings)`; both give a multiple of the rate. The other kinds are
frozen dataclasses whose fields are their settings.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Protocol, TypeAlias, runtime_checkable

import numpy as np

from nnspec.arrays import Floats, Indexes

Value: TypeAlias = Any  # a number, an array, or the tracer that stands for one
State: TypeAlias = Mapping[str, Value]

# The mapping joins the setting's JSON Schema.
Positive = Annotated[float, {"exclusiveMinimum": 0}]
NotNegative = Annotated[float, {"minimum": 0}]
Fraction = Annotated[float, {"minimum": 0, "exclusiveMaximum": 1}]
Shrinkage = Annotated[float, {"exclusiveMinimum": 0, "exclusiveMaximum": 1}]
Growth = Annotated[float, {"minimum": 1}]
Count = Annotated[int, {"minimum": 1}]
ColumnName = Annotated[str, {"format": "column"}]
ColumnNames = Annotated[tuple[str, ...], {"format": "columns"}]
FilePath = Annotated[str, {"format": "file"}]


@runtime_checkable
class Optimiser(Protocol):
    """A rule for one weight. `update` may take a fourth argument, `loss`, the batch's loss.

    Optional class attributes: `full_batch`, `traced`, and `ignores_slope` (deltas are taken as
    if the transfer function were linear, which suits a single layer only).
    """

    def start(self) -> State: ...

    def update(self, weight: Value, gradient: Value, state: State) -> tuple[Value, State]: ...


class Objective(Protocol):
    """The loss on all training rows, with any decay, as a function of the free weights."""

    @property
    def residual_count(self) -> int:
        """Training examples times outputs."""

    @property
    def pace(self) -> Floats:
        """Each weight's multiple of `rate` in this epoch, from the schedule and the paces."""

    def loss(self, weights: Floats) -> float: ...

    def loss_and_gradient(self, weights: Floats) -> tuple[float, Floats]: ...

    def squared_error(self, weights: Floats) -> float:
        """e·e, where e is every target less its output, weighted by `balance`."""

    def normal_equations(self, weights: Floats) -> tuple[Floats, Floats]:
        """J'J and J'e, where J is d output / d weight."""


@runtime_checkable
class BatchOptimiser(Protocol):
    """A rule for all the free weights at once; one `step` is an epoch.

    Its state holds numbers and arrays only, so that a checkpoint can store it. Optional class
    attributes: `second_order` (double precision by default), `least_squares` (takes only a plain
    squared error, and memory for a few square matrices; it runs on the NumPy engine) and
    `restore` ("last").
    """

    def begin(self, objective: Objective, weights: Floats) -> State: ...

    def step(self, objective: Objective, weights: Floats, state: State) -> tuple[Floats, State]: ...


class Finished(Exception):
    """Raised by a batch optimiser that can improve no further; the message is the reason."""


class Loss(Protocol):
    """The error of one output unit.

    `reduction` is "sum", "mean" (over outputs and rows) or "rows" (the mean over rows). With the
    class attribute `logarithmic`, `output` is a log probability, and a sigmoid unit is a choice
    between two classes. A method `scored()` may give another loss for the score `loss`.
    `squared = True` marks a loss that least-squares optimisers minimise.
    """

    reduction: ClassVar[Literal["sum", "mean", "rows"]]

    def error(self, output: Value, target: Value, units: int) -> Value: ...


@runtime_checkable
class StoppingRule(Protocol):
    """`update` is called after each epoch.

    Optional class attributes: `traced`, and `from_start` (it also sees epoch 0, the starting
    weights).
    """

    def start(self) -> State: ...

    def update(self, scores: Mapping[str, Value], state: State) -> tuple[Value, State]: ...


@runtime_checkable
class FoldRule(Protocol):
    """A stopping rule that fixes the number of epochs from trial runs on folds."""

    @property
    def folds(self) -> int: ...

    @property
    def limit(self) -> int: ...

    def epochs(self, best_epochs: list[int]) -> int: ...


@dataclass(frozen=True, eq=False)
class LayerShape:
    """What an initialiser knows of its layer."""

    units: int
    fan_in: int
    source_range: Callable[[], tuple[Floats, Floats]]  # the lowest and highest of each source
    function: Callable[[Floats], Floats]


class Initialiser(Protocol):
    def draw(self, random: np.random.Generator, layer: LayerShape) -> tuple[Floats, Floats]:
        """Weights (units × fan-in) and biases."""


class Order(Protocol):
    """An order of presentation.

    Optional class attributes: `needs_classes` (some target must be a class), and `permutes` (each
    row comes once, so the full batch is unchanged). Where `arrange` is `shuffle_rows` or
    `keep_rows`, the engines do the same themselves, with no return to Python.
    """

    def arrange(
        self, random: np.random.Generator, classes: Indexes, errors: Callable[[], Floats]
    ) -> Indexes:
        """As many indexes as there are training rows. `errors()` measures each row's loss."""


def shuffle_rows(
    random: np.random.Generator, classes: Indexes, errors: Callable[[], Floats]
) -> Indexes:
    return random.permutation(len(classes))


def keep_rows(
    random: np.random.Generator, classes: Indexes, errors: Callable[[], Floats]
) -> Indexes:
    return np.arange(len(classes))
