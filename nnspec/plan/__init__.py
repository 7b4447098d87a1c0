"""The checked training plan: a spec with every default taken. It is plain, frozen data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["number", "category"]
Noun = Literal["number", "date", "time"]
Precision = Literal["single", "double"]
Calibration = Literal["temperature", "platt"]
Repeats = Literal["together", "together_in_test", "independent"]
Fill = Literal["none", "last", "line", "nested"]
Direction = Literal["rising", "falling"]
Matrix = tuple[tuple[float, ...], ...]

LONE_TURNS = 5  # a single network with `validation rotating` validates on a fifth


@dataclass(frozen=True)
class Call:
    """A plugin by name, with its arguments as JSON values."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Derived:
    """A column made from earlier rows, named as it is written: `lag(change(price), 2)`.

    A `copy` is a `let`: it gives its source the user's name, and goes back no steps.
    """

    name: str
    operation: Literal["change", "lag", "copy"]
    source: str
    steps: int = 1
    # What an earlier value takes where it is missing: nothing, the last known value, or that on
    # the line from there to the next. A `nested` source looks back itself, and is worked out
    # again from the filled values that it reads.
    fill: Fill = "none"
    absent: float | None = (
        None  # in a period with no row, if its formula has a value for empty cells
    )
    padded: bool = False  # before its series' first known value, a `lag` reads that value

    def spell(self, source: str) -> str:
        """Writes the call that makes a `lag` or a `change`, given how its source is written."""
        steps = f", {self.steps}" if self.operation == "lag" else ""
        return f"{self.operation}({source}{steps}{', padded' * self.padded})"

    @property
    def sources(self) -> tuple[str, ...]:
        return (self.source,)


@dataclass(frozen=True)
class Operand:
    """What a formula reads: a column's number or, with a `label`, 1 where it has that label."""

    column: str
    label: str | None = None
    # In place of the number: a date's hours ahead of UTC, or what tells long whole numbers apart.
    part: Literal["offset", "digits"] | None = None


@dataclass(frozen=True)
class Calculated:
    """A column that a formula works out, named as it is written: `log(width * depth)`.

    The formula reads `x0`, `x1`... for its operands, and `gap0`, `gap1`..., which are 1 where
    those are missing. It gives a `value`, and a `gap` that is 1 where there is none. For a date,
    it may give an `offset` and a `no_offset` likewise.
    """

    name: str
    operands: tuple[Operand, ...]
    formula: Mapping[str, Any] = field(hash=False)  # as `Formula.to_json` writes it
    noun: Noun = "number"

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(operand.column for operand in self.operands)


@dataclass(frozen=True)
class Crossed:
    """A category for each combination of some columns, named as it is written: `cross(a, b)`."""

    name: str
    sources: tuple[str, ...]
    are_numbers: tuple[bool, ...]  # whether each is told apart by its value, or else by its label


MadeColumn = Derived | Calculated | Crossed


@dataclass(frozen=True)
class OpenTimes:
    """When some series have periods: in days from a Monday's start, or months from a January."""

    edges: tuple[float, ...]  # at which they open and close in turn; none if they never close
    series: tuple[tuple[str, ...], ...] = ()  # each by its labels; none stands for all the others


@dataclass(frozen=True)
class Time:
    """What orders the rows, and keeps each series apart."""

    column: str
    series: tuple[str, ...] = ()  # the columns after `per`
    is_date: bool = False
    step: float | None = None  # from one period to the next, if anything counts periods
    open_times: tuple[OpenTimes, ...] = ()  # the usual ones first
    holidays: int = 0  # so many absent days in a row count as closed
    keeps_weeks: bool = False  # it has a weekly pattern, so a row in closed time is no period
    is_local: bool = False  # the clock goes back in autumn and forward in spring
    any_case: tuple[str, ...] = ()  # the columns after `per` in which `oslo` is the series `Oslo`


@dataclass(frozen=True)
class Data:
    """Where the rows come from: a reader, rows typed in the spec, or (neither) the caller."""

    reader: Call | None = None  # its argument `path` is as the spec wrote it
    rows: tuple[tuple[str | None, ...], ...] | None = None  # the header first
    derived: tuple[MadeColumn, ...] = ()  # each after its sources
    where: str | None = None  # the column that is true in the rows to train and score on
    time: Time | None = None
    dated_by: str | None = None  # without `time`, a date that must rise for earlier rows to be so


@dataclass(frozen=True)
class PlannedInput:
    """Columns and their encoders, whose units stand side by side.

    There is one column, unless the encoder takes several together (`decorrelate`).
    """

    columns: tuple[str, ...]
    kind: Kind
    encoders: tuple[Call, ...]


@dataclass(frozen=True)
class Monotone:
    """An input, and the one way in which the answers may move as it rises."""

    column: str
    direction: Direction


@dataclass(frozen=True)
class Decision:
    """When a model of two classes says the positive one: from a threshold, or by the costs."""

    positive: str
    threshold: float | None = None
    miss: float = 1.0  # the cost of a positive row that is called negative
    false_alarm: float = 1.0

    @property
    def cut(self) -> float:
        """The least probability at which it says the positive class."""
        by_cost = self.false_alarm / (self.false_alarm + self.miss)
        return by_cost if self.threshold is None else self.threshold


@dataclass(frozen=True)
class Target:
    """What is predicted, and the function and loss of its output units."""

    name: str
    columns: tuple[str, ...]  # several for `as winner`, whose classes are these names
    kind: Kind
    classes: tuple[str, ...]  # in the order of the units; the same in every fold
    encoder: Call | None  # None for `as winner`
    function: Call
    loss: Call
    decision: Decision | None = None
    interval: float | None = None  # the share of the actual values that its range should hold


@dataclass(frozen=True)
class Part:
    """Held-out rows, given in one of these ways. Rotating rows may have a share too."""

    share: float | None = None
    count: int | None = None
    reader: Call | None = None
    declared: bool = False  # by the data file itself
    rotating: bool = False  # the restarts take turns, each validating on other rows
    lone_turn: int = -1  # which of the turns a single network takes
    start: float | None = None  # the time from which on the rows are held out
    last: int | None = None  # so many periods at the end of each series

    def turns(self, restarts: int) -> int:
        """Counts the turns that rotating rows take: by their share, or one for each restart."""
        if self.share:
            return round(1 / self.share)
        return restarts if restarts > 1 else LONE_TURNS


@dataclass(frozen=True)
class Split:
    validation: Part | None = None
    test: Part | None = None
    by: Literal["stratified", "random", "sequential", "grouped"] = "stratified"
    group: str | None = None
    folds: int | None = None
    seed: int = 0
    repeats: Repeats = "independent"  # how `stratified` and `random` deal rows that are equal
    always_train: float | None = None  # the share of the training rows that never take a turn


@dataclass(frozen=True)
class LayerSource:
    """What a layer reads: an earlier layer, one input column, or all the inputs."""

    kind: Literal["layer", "column", "input"]
    name: str = "input"


@dataclass(frozen=True)
class PlannedLayer:
    """One layer. The last is the output, whose size and functions come from the targets.

    A layer that a `plugin` defines has no size here, and need have no function. Unless it is
    `initialised`, it takes only `dropout`, one `pace`, `l1`, and `frozen_weights`, which freezes
    all its parameters.
    """

    name: str
    size: int | None  # None is `auto`, and the output
    function: Call | None  # None for the output
    sources: tuple[LayerSource, ...]
    init: Call
    bias_init: Call | None = None  # None leaves the biases to `init`
    weights: Matrix | None = None
    biases: tuple[float, ...] | None = None
    has_biases: bool = True
    mask: Matrix | None = None
    frozen_weights: bool = False
    frozen_biases: bool = False
    dropout: float = 0.0
    pace: float | tuple[float, ...] = 1.0  # of the layer, or of each unit
    bias_pace: float | None = None  # a multiple of the rate that replaces every other pace
    l1: float | None = None  # in place of the whole network's
    plugin: Call | None = None
    initialised: bool = False  # its plugin's weights and biases are set as a dense layer's are

    @property
    def has_matrix(self) -> bool:
        """Whether it has `weights`, as units × fan-in, and `biases`, which settings may address."""
        return self.plugin is None or self.initialised


@dataclass(frozen=True)
class Train:
    optimiser: Call | None  # None when nothing is trained
    batch: int | None = 32  # None is the full batch
    order: Call = field(default_factory=lambda: Call("shuffled"))
    restarts: int = 1
    keep: Literal["best", "vote", "weighted_vote", "average"] = "best"
    seed: int = 0
    precision: Precision = "single"
    restore: Literal["best", "last"] = "best"  # always "last" without validation rows
    schedule: Call | None = None
    decay: float = 0.0  # adds decay × weight to the gradient of each weight, not of the biases
    pace: Call | None = None
    balance: Call | None = None
    augment: tuple[Call, ...] = ()  # in order
    calibrate: Calibration | None = None  # of each softmax, on the validation rows
    l1: float = 0.0  # after each update, moves each weight up to l1 × its rate towards 0
    clip: float | None = None  # the largest norm of the loss's gradient
    average: float | None = None  # the share of the weights' running mean that an update keeps
    max_weights: int | None = None  # of the whole model
    distil: int | None = None  # the mixed rows on which a model over that limit teaches a student


@dataclass(frozen=True)
class Comparison:
    name: str  # `epoch`, `seconds`, `train.mse`, `mean.test.species.accuracy`...
    operator: Literal["<", "<=", ">", ">=", "==", "!="]
    value: float
    text: str  # as results show it: `test.accuracy >= 85%`


@dataclass(frozen=True)
class Rule:
    call: Call
    text: str


@dataclass(frozen=True)
class Junction:
    operator: Literal["and", "or"]
    conditions: tuple[Condition, ...]

    @property
    def text(self) -> str:
        return f" {self.operator} ".join(
            f"({part.text})" if isinstance(part, Junction) and part.operator == "or" else part.text
            for part in self.conditions
        )


Condition = Comparison | Rule | Junction


def leaves(condition: Condition) -> Iterator[Comparison | Rule]:
    """Yields the comparisons and rules of a condition, from left to right."""
    if isinstance(condition, Junction):
        for part in condition.conditions:
            yield from leaves(part)
    else:
        yield condition


@dataclass(frozen=True)
class Plan:
    data: Data
    inputs: tuple[PlannedInput, ...]
    targets: tuple[Target, ...]
    split: Split
    layers: tuple[PlannedLayer, ...]
    train: Train
    stop: Condition
    epoch_limit: int | None = None  # the default, where `stop` bounds neither epochs nor seconds
    expect: tuple[Condition, ...] = ()
    defaults: tuple[str, ...] = ()  # the settings that the spec left unstated: `train.batch`
    forecast: int | None = None  # the most steps ahead at which held-out rows are scored
    input_shape: tuple[int, ...] = ()  # height, width and channels, if the inputs are a picture
    monotone: tuple[Monotone, ...] = ()  # in the order of the inputs

    @property
    def input_columns(self) -> list[str]:
        return [name for source in self.inputs for name in source.columns]
