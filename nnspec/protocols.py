"""What each kind of plugin provides, the traits that it may declare, and the types of its settings.

An activation is a function `f(x, *, settings)`. A schedule is `f(progress, epoch, *, settings)` and
a pace is `f(fan_in, layers_above, *, settings)`; both give a multiple of the rate. The other kinds
are frozen dataclasses whose fields are their settings.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np

from nnspec.arrays import Floats, Indexes

Value: TypeAlias = Any  # a number, an array, or the tracer that stands for one
State: TypeAlias = Mapping[str, Value]
Errors: TypeAlias = Callable[[], Floats]  # measures each training row's loss


class Keywords(dict[str, Any]):
    """What joins a setting's JSON Schema. Unlike a plain dict, it can stand within a union."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


Positive = Annotated[float, Keywords(exclusiveMinimum=0)]
NotNegative = Annotated[float, Keywords(minimum=0)]
Fraction = Annotated[float, Keywords(minimum=0, exclusiveMaximum=1)]
Shrinkage = Annotated[float, Keywords(exclusiveMinimum=0, exclusiveMaximum=1)]
Growth = Annotated[float, Keywords(minimum=1)]
Count = Annotated[int, Keywords(minimum=1)]
# An activation's setting that is the starting value of one trained parameter for each unit.
Learned = Annotated[float, Keywords(format="learned")]
ColumnName = Annotated[str, Keywords(format="column")]
ColumnNames = Annotated[tuple[str, ...], Keywords(format="columns")]
FilePath = Annotated[str, Keywords(format="file")]


@dataclass(frozen=True)
class Traits:
    """What a plugin may declare about itself, as attributes of its class or function."""

    traced: bool = True  # False has its formula run as Python

    @classmethod
    def of(cls, plugin: object) -> Self:
        """Reads the plugin's traits. Each one that it leaves out has its default."""
        owner = plugin.func if isinstance(plugin, partial) else plugin
        defaults = vars(cls())
        return cls(**{name: getattr(owner, name, default) for name, default in defaults.items()})


@dataclass(frozen=True)
class ActivationTraits(Traits):
    derivative: Callable[..., Value] | None = None  # replaces the slope that would be derived
    normalises: bool = False  # it works across its units, whose outputs sum to 1


@dataclass(frozen=True)
class LayerTraits(Traits):
    shaped: bool = False  # its inputs and outputs keep their shapes, and are not flat vectors
    stacked: bool = False  # its sources have one shape, and lie along a new first axis
    initialised: bool = False  # its `weights` (units × fan-in) and `biases` are set as `hidden`'s
    # Its two parameters that hold the running mean and variance of each channel of its inputs.
    # In training, `forward` is given the batch's own in their place.
    moments: tuple[str, str] | None = None
    momentum: float = 0.1  # the batch's share in each update of those


@dataclass(frozen=True)
class CurvatureSampling:
    """How the `curvature` that an optimiser's `update` asks for is estimated, before an epoch."""

    sample: int = 500  # the most training examples that are drawn for one estimate
    gamma: float = 0.01  # each example's share in the running mean
    every: int = 1  # epochs from one estimate to the next


@dataclass(frozen=True)
class OptimiserTraits(Traits):
    rate: float | None = None  # the setting that schedules and paces scale
    scope: Literal["tensor", "network"] | None = None  # what `update` is given at once
    full_batch: bool = False  # it takes no smaller batch
    ignores_slope: bool = False  # its deltas are those of linear units, so it trains one layer
    second_order: bool = False  # the default precision is double
    least_squares: bool = False  # it takes only a plain squared error
    restore: Literal["best", "last"] = "best"  # the default of `restore`
    sampling: CurvatureSampling = CurvatureSampling()


@dataclass(frozen=True)
class LossTraits(Traits):
    logarithmic: bool = False  # `output` is a log probability; a sigmoid unit is two classes
    squared: bool = False  # least-squares optimisers minimise it
    scored: Callable[[], "Loss"] | None = None  # gives another loss for the score `loss`
    encoder: str | tuple[str, ...] = ()  # those that it takes for the target; the first is default
    activation: str | None = None  # the output function, or any other with the same range
    nonnegative: bool = False  # it refuses a target below 0
    judges: bool = False  # the baselines are fitted to it and scored by it

    @property
    def encoders(self) -> tuple[str, ...]:
        names = self.encoder or ()
        return tuple(names) if isinstance(names, tuple | list) else (names,)


@dataclass(frozen=True)
class RuleTraits(Traits):
    from_start: bool = False  # it also sees epoch 0, the starting weights


@dataclass(frozen=True)
class OrderTraits(Traits):
    needs_classes: bool = False  # some target must be a class
    permutes: bool = False  # each row comes once, so the full batch is unchanged


@dataclass(frozen=True)
class BalanceTraits(Traits):
    needs_classes: bool = False
    weight_column: str | None = None  # its numbers are the weights, and weight every score too


@dataclass(frozen=True)
class MovementTraits(Traits):
    columns: Sequence[str] = ()  # the picture's; by default, those that have the inputs' shape
    width: int | None = None  # with it, `columns` are one channel in rows of so many


@dataclass(frozen=True)
class EncoderTraits(Traits):
    together: bool = False  # it is given all the columns of its line at once
    reads_past: bool = False  # `encode_target` is also given the inputs that are lags of the target
    by_character: bool = False  # each character of its column is an example
    unscaled: bool = False  # numbers reach the network at their own size
    nonnegative: bool = False  # a target's training rows may hold no negative number
    floor: float | None = None  # the column may hold only numbers above this
    activation: str = "linear"  # the default output function for a target with this code
    classes: Callable[[Sequence[str]], Sequence[str]] | None = None  # settles a target's classes


@dataclass(frozen=True)
class ReaderTraits(Traits):
    suffixes: Sequence[str] = ()  # of the files that it is chosen for
    claims: Callable[[Path], bool] | None = None  # accepts a file whatever its suffix
    folders: bool | Callable[[Path], bool] = False  # it is chosen for any folder, or for some
    chunks: Callable[[int], Iterator[Any]] | None = None  # tables of so many rows, for streaming


class LayerPlugin(Protocol):
    """A layer whose gradients are derived from its forward formula."""

    def start(self, inputs: Any, random: np.random.Generator) -> Mapping[str, Floats]:
        """The starting parameters, if any, for so many inputs or, if `shaped`, for that shape."""

    def forward(self, x: Value, p: Mapping[str, Value]) -> Value:
        """One example's outputs, from its inputs and the parameters."""


class WrongShape(ValueError):
    """Raised by a layer that cannot take its inputs. The message follows the layer's name."""

    def __init__(self, message: str, advice: str | None = None) -> None:
        super().__init__(message)
        self.advice = advice


@runtime_checkable
class Optimiser(Protocol):
    """A rule for one weight or, with a `scope`, for a whole array of them.

    `update` may also take `loss`, the batch's loss, and `random`, a seeded generator. A rule for
    one weight that draws nothing may take `curvature`, an estimate of d² loss / d weight².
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
        """The factor that scales `rate` for each weight now: its pace times the schedule."""

    def loss(self, weights: Floats) -> float: ...

    def loss_and_gradient(self, weights: Floats) -> tuple[float, Floats]: ...

    def squared_error(self, weights: Floats) -> float:
        """e·e, where e is every target less its output, weighted by `balance`."""

    def normal_equations(self, weights: Floats) -> tuple[Floats, Floats]:
        """J'J and J'e, where J is d output / d weight."""


@runtime_checkable
class BatchOptimiser(Protocol):
    """A rule for all the free weights at once; one `step` is an epoch.

    Its state holds numbers and arrays only, so that a checkpoint can store it.
    """

    def begin(self, objective: Objective, weights: Floats) -> State: ...

    def step(self, objective: Objective, weights: Floats, state: State) -> tuple[Floats, State]: ...


class Finished(Exception):
    """Raised by a batch optimiser that can improve no further; the message is the reason."""


class Loss(Protocol):
    """The error of one output unit.

    `reduction` is "sum", "mean" (over outputs and rows) or "rows" (the mean over rows).
    """

    reduction: ClassVar[Literal["sum", "mean", "rows"]]

    def error(self, output: Value, target: Value, units: int) -> Value: ...


@runtime_checkable
class StoppingRule(Protocol):
    """`update` is called after each epoch."""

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

    Where `arrange` is `shuffle_rows` or `keep_rows`, the engines do the same themselves, with no
    return to Python.
    """

    def arrange(self, random: np.random.Generator, classes: Indexes, errors: Errors) -> Indexes:
        """As many indexes as there are training rows. `errors()` measures each row's loss."""


@dataclass(frozen=True, eq=False)
class Moves:
    """How each example's picture moves in one epoch, and what that does to its target.

    `maps` is examples × 2 × 3. The point at x pixels right of the picture's centre and y below it
    goes to `map @ (x, y, 1)`.
    """

    maps: Floats
    retarget: Callable[[Floats], Floats] | None = None  # from the number target's values to the new


@runtime_checkable
class Movement(Protocol):
    """An augmentation that moves a picture, which the engine then resamples as it trains."""

    def move(self, random: np.random.Generator, count: int, shape: tuple[int, int, int]) -> Moves:
        """Draws the moves of `count` pictures of this shape. To refuse it, raise ValueError."""


def shuffle_rows(random: np.random.Generator, classes: Indexes, errors: Errors) -> Indexes:
    return random.permutation(len(classes))


def keep_rows(random: np.random.Generator, classes: Indexes, errors: Errors) -> Indexes:
    return np.arange(len(classes))
