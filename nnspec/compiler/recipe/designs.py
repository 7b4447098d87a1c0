"""The recipe's networks: the settings of each for a table, and what it costs to train."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, Self

from nnspec.compiler.common.settings import NOWHERE
from nnspec.compiler.recipe.facts import NEARLY_EXACT, RecipeFacts
from nnspec.compiler.recipe.pictures import (
    ORTHOGONALISING,
    PRODUCT,
    ConvolutionalDesign,
    build_augment,
    build_slight_moves,
)
from nnspec.compiler.settings.supplied import (
    Statements,
    bare_word,
    block,
    call,
    column,
    comparison,
    encode,
    lines,
    statement,
)
from nnspec.language.tree import Connective, Invocation, Statement, Test, Value

SOME_ROWS = 10_000
MANY_ROWS = 100_000
MANY_CATEGORIES = 500  # of all the columns together
RARE = 0.1  # an evenness
ROWS_PER_BIN_UNIT = 8
MOST_NUMBER_UNITS = 600
MOST_CELLS = 150_000_000  # of the encoded table, at four bytes each
LEAST_AVERAGED_STEPS = 400  # with fewer, the starting weights would linger in the mean
FEW_WEIGHTS, MOST_SMOOTH_WEIGHTS, MOST_LINEAR_WEIGHTS = 40, 140, 1000
PERIODIC_UNITS = 4  # for each number
MONOTONE_FUNCTIONS = {"silu": "elu", "mish": "elu"}  # in place of those that dip
NARROWEST = 16  # of a first layer; one of this width reads many categories about as well as any
EXACT_LENGTH = 3  # times its epochs, for a smooth network whose fit is nearly exact

# Nanoseconds on one core, fitted to the times of many networks on many tables.
EXAMPLE = 130.0
WEIGHT = 0.025  # for each example, where its input is a number
LOOKUP = 0.3  # likewise, where its input is the category that the example has
UNIT = 3.0
PERIODIC = 90.0  # for each example and number
UPDATE = 0.5  # for each weight and step
NORMAL_EQUATIONS = 0.04  # for each example, output and pair of weights
WHOLE_STEP = 400_000.0
# Seconds to compile a kernel, and what each part adds.
KERNEL, HIDDEN_LAYERS, PERIODIC_LAYER, MUON, WHOLE_STEP_KERNEL = 0.25, 0.35, 0.2, 0.25, 0.1

_PACED_ADAM = call("adam", rate=0.3, beta2=0.95)


@dataclass(frozen=True)
class GradientDescentDesign:
    """The design of one of the recipe's networks that trains by mini-batch gradient descent."""

    name: str
    widths: tuple[int, ...] = (64, 64)
    function: str = "silu"
    scaling: str = "robust"
    bins: int = 0  # the most for each number
    periodic: float = 0.0  # the spread of the frequencies, if the numbers are embedded
    dropout: float = 0.0
    first_dropout: float | None = None  # in place of that, on a first layer that was narrowed
    optimiser: Value = _PACED_ADAM
    paced: bool = True  # by fan-in, as in RealMLP (Holzmüller et al., 2024), with shortcuts
    schedule: str = "cosine"
    l1: float = 0.0  # for up to SOME_ROWS
    first_l1: float = 0.0  # in place of that, on the weights that read the inputs
    decay: float = 0.0  # for up to SOME_ROWS
    average: float = 0.0
    smoothing: float = 0.0
    restores_last: bool = False
    batch: int = 128  # the most, for up to SOME_ROWS
    epochs: int = 100
    steps: int = 2400  # that even the smallest table gets
    least_numbers: int = 0  # input columns
    reads_cycles: bool = True  # of dates; where they mean nothing, as of a birth date, they mislead
    reads_means: bool = False  # of the targets for each category, in place of a unit for each

    def suits(self, facts: RecipeFacts) -> bool:
        """Tells whether the table has enough number inputs and, for Muon, few enough categories."""
        if self.reads_means:
            return facts.unencoded_categories >= MANY_CATEGORIES
        is_slow = self._uses_muon and facts.categories >= MANY_CATEGORIES
        has_numbers = facts.numbers >= max(self.least_numbers, bool(self.periodic))
        return has_numbers and not is_slow and not (self.periodic and facts.free_numbers == ())

    def widen(self) -> Self:
        """Returns a copy with hidden layers twice as wide and more dropout, for a large budget."""
        return replace(self, widths=tuple(2 * x for x in self.widths), dropout=1.3 * self.dropout)

    def narrow(self, facts: RecipeFacts, wanted_weights: float, most_weights: float) -> Self:
        """Returns a copy whose first layer is halved until the network has few enough weights.

        It goes below `NARROWEST` units only to keep within `most_weights`.
        """
        first, *others = self.widths or (1,)
        limit = wanted_weights if first >= 2 * NARROWEST else most_weights
        if first == 1 or self.count_weights(facts) <= limit:
            return self
        dropout = self.dropout if self.first_dropout is None else self.first_dropout
        halved = replace(self, widths=(first // 2, *others), first_dropout=dropout / math.sqrt(2))
        return halved.narrow(facts, wanted_weights, most_weights)

    def count_weights(self, facts: RecipeFacts) -> int:
        """Counts one network's weights, leaving out the biases."""
        inputs = self._count_number_units(facts) + self._count_category_units(facts)
        return inputs * self._count_readers(facts) + self._count_inner_weights(facts)

    @property
    def compiling_seconds(self) -> float:
        parts = HIDDEN_LAYERS * bool(self.widths), PERIODIC_LAYER * bool(self.periodic)
        return KERNEL + sum(parts) + MUON * self._uses_muon

    def usual_epochs(self, facts: RecipeFacts) -> float:
        """Returns the default number of epochs: more for a small table, fewer for a large one."""
        passes = self.epochs * min(1, math.sqrt(3 * SOME_ROWS / facts.rows))
        return max(passes, self.steps / self._steps_per_epoch(facts))

    def epoch_seconds(self, facts: RecipeFacts) -> float:
        """Estimates the time of one epoch on one core."""
        sizes, readers = (*self.widths, facts.outputs), self._count_readers(facts)
        multiplied = self._count_number_units(facts) * readers + self._count_inner_weights(facts)
        example = EXAMPLE + UNIT * sum(sizes) + (PERIODIC * facts.numbers if self.periodic else 0)
        example += WEIGHT * multiplied + LOOKUP * facts.category_columns * readers
        update = UPDATE + (ORTHOGONALISING * sizes[0] if self._uses_muon else 0)
        updates = update * self.count_weights(facts) * self._steps_per_epoch(facts)
        return 1e-9 * (example * facts.rows + updates)

    def statements(self, facts: RecipeFacts, epochs: int, validates: bool) -> Statements:
        """Builds the candidate's `encode`, `network`, `train` and `stop`."""
        pull = min(1, math.sqrt(SOME_ROWS / facts.rows))  # more rows overrule more of a prior
        # Smoothing biases the probabilities. Calibration undoes that, but not for a rare class.
        smoothing = round(min(self.smoothing, facts.evenness / 10), 2) if validates else 0
        is_long = epochs * self._steps_per_epoch(facts) >= LEAST_AVERAGED_STEPS
        train = {
            "loss": smoothing and call("cross_entropy", smoothing=smoothing),
            "optimiser": self.optimiser,
            "pace": self.paced and call("fan_in", -0.5),
            "schedule": self.schedule,
            "batch": self._batch_size(facts),
            "l1": _round_two_digits(self.l1 * pull),
            "decay": _round_two_digits(self.decay * pull),
            "restore": self.restores_last and "last",
            "average": is_long and self.average,
        }
        bins = self._count_bins(facts)
        encoders = [call(self.scaling), call("bins", bins)] if bins else [call(self.scaling)]
        return (
            _build_encode(facts, encoders, self.reads_cycles, self.reads_means),
            statement("network", block=tuple(self._build_network(facts, pull))),
            block("train", train),
            statement("stop", test=comparison("epoch", ">=", epochs)),
        )

    def _build_network(self, facts: RecipeFacts, pull: float) -> Iterator[Statement]:
        """Builds the lines of `network`. `pull` scales the first layer's `l1`."""
        biases = {"pace biases": self.paced and 0.1}
        stand_ins = {} if facts.free_numbers is None else MONOTONE_FUNCTIONS
        function = stand_ins.get(self.function, self.function)
        if self.periodic:
            numbers = facts.free_numbers or (bare_word("numbers"),)
            embedding = call("periodic", PERIODIC_UNITS, spread=self.periodic)
            yield statement("layer", embedding, sources=numbers)
        for index, width in enumerate(self.widths):
            sources = (bare_word("all"),) if self.periodic and not index else ()
            l1 = 0 if index else _round_two_digits(self.first_l1 * pull)
            dropout = self.dropout if index or self.first_dropout is None else self.first_dropout
            settings = lines(biases | {"dropout": _round_two_digits(dropout), "l1": l1})
            yield statement("hidden", width, function, sources=sources, block=settings)
        settings = lines({"init": "zeros", "pace": self.paced and 0.5} | biases)
        yield statement("output", sources=(bare_word("all"),) if self.paced else (), block=settings)
        if self.widths or not self.paced:
            yield from lines({"init": "he", "init biases": self.paced and call("normal", 1)})

    @property
    def _uses_muon(self) -> bool:
        return isinstance(self.optimiser, Invocation) and self.optimiser.name.key == "muon"

    def _count_number_units(self, facts: RecipeFacts) -> int:
        embedded = PERIODIC_UNITS if self.periodic else 0
        return facts.numbers * (1 + self._count_bins(facts) + embedded)

    def _count_category_units(self, facts: RecipeFacts) -> int:
        if not self.reads_means:
            return facts.categories
        means = facts.category_columns * (facts.outputs + 1)
        return facts.categories - facts.unencoded_categories + means

    def _count_readers(self, facts: RecipeFacts) -> int:
        """Counts the units that read the inputs: the first layer's, and any shortcut's."""
        first = self.widths[0] if self.widths else 0
        return first + (facts.outputs if self.paced or not first else 0)

    def _count_inner_weights(self, facts: RecipeFacts) -> int:
        shortcuts = sum(self.widths[:-1]) * facts.outputs if self.paced else 0
        return shortcuts + sum(a * b for a, b in pairwise((*self.widths, facts.outputs)))

    def _batch_size(self, facts: RecipeFacts) -> int:
        most = self.batch if facts.rows < 2 * SOME_ROWS else max(self.batch, 256)
        return facts.batch or min(max(facts.rows // 8, 16), most)

    def _steps_per_epoch(self, facts: RecipeFacts) -> int:
        return math.ceil(facts.rows / self._batch_size(facts))

    def _count_bins(self, facts: RecipeFacts) -> int:
        """Counts each number's bins: more with more rows, but only as many as fit in memory."""
        units = min(MOST_NUMBER_UNITS, MOST_CELLS // facts.rows)
        columns = max(facts.numbers, 1)
        wanted = max(4, facts.rows // (ROWS_PER_BIN_UNIT * columns))
        bins = min(wanted, self.bins, units // columns - 1)
        return bins if bins >= 2 else 0


@dataclass(frozen=True)
class LinearDescentDesign(GradientDescentDesign):
    """The design of a linear model that gradient descent fits where least squares cannot."""

    def suits(self, facts: RecipeFacts) -> bool:
        """Tells whether least squares is ruled out, and a target is a number or a rare class."""
        is_needed = facts.has_amounts or facts.evenness < RARE
        return is_needed and bool(facts.numbers) and not facts.allows_whole_steps


@dataclass(frozen=True)
class LeastSquaresDesign:
    """A small network that Levenberg-Marquardt fits to numbers, or with no `width` a linear one.

    The network has MacKay's weight penalty, which keeps it smooth between and beyond the rows.
    """

    name: str
    width: int = 0  # the most
    epochs: int = 6
    compiling_seconds: ClassVar = WHOLE_STEP_KERNEL

    def narrow(self, facts: RecipeFacts, wanted_weights: float, most_weights: float) -> Self:
        """Returns the design as it is, since it suits only tables that give it few weights."""
        return self

    def suits(self, facts: RecipeFacts) -> bool:
        weights = self.count_weights(facts)
        has_room = self._count_units(facts) >= 2 if self.width else weights < facts.rows
        return has_room and facts.allows_whole_steps and weights <= MOST_LINEAR_WEIGHTS

    def usual_epochs(self, facts: RecipeFacts) -> float:
        return self.epochs

    def epoch_seconds(self, facts: RecipeFacts) -> float:
        weights = self.count_weights(facts)
        example = EXAMPLE + facts.outputs * weights * (UNIT + NORMAL_EQUATIONS * weights)
        return 1e-9 * (WHOLE_STEP + example * facts.rows)

    def statements(self, facts: RecipeFacts, epochs: int, validates: bool) -> Statements:
        """Builds the candidate's `encode`, `network`, `train` and `stop`."""
        network: Statements = (block("output", {"init": "zeros"}),)
        train = {"optimiser": "levenberg_marquardt", "restore": "last"}
        stop: Test = comparison("epoch", ">=", epochs)
        if width := self._count_units(facts):
            network = statement("hidden", width, "tanh"), statement("init", "nguyen_widrow")
            train = {"optimiser": "bayesian", "restore": "last" if facts.is_tiny else "best"}
            usual = Connective(NOWHERE, "or", (stop, call("patience", 30))) if validates else stop
            # A fit that is nearly exact gains digits for long, and after long pauses.
            rough = Connective(NOWHERE, "and", (comparison("train.r2", "<", NEARLY_EXACT), usual))
            longest = comparison("epoch", ">=", EXACT_LENGTH * epochs)
            stop = Connective(NOWHERE, "or", (longest, rough))
        scaling = _build_encode(facts, [call("standard")])
        layers = statement("network", block=network)
        return scaling, layers, block("train", train), statement("stop", test=stop)

    def _count_units(self, facts: RecipeFacts) -> int:
        """Returns the hidden width: about one weight for 1.5 rows, or more in a tiny table."""
        each_unit = facts.numbers + facts.categories + 1 + facts.outputs
        weights = max(facts.rows / 1.5, min(1.5 * facts.rows, FEW_WEIGHTS))
        return min(self.width, int(min(weights, MOST_SMOOTH_WEIGHTS) / each_unit))

    def count_weights(self, facts: RecipeFacts) -> int:
        inputs, width = facts.numbers + facts.categories + 1, self._count_units(facts)
        return inputs * width + (width + 1) * facts.outputs if width else inputs * facts.outputs


@dataclass(frozen=True)
class FineTuningDesign(GradientDescentDesign):
    """The recipe's training settings for fine-tuning an already trained model."""

    weights: int = 0
    units: int = 0
    products: int = 0  # the multiply-adds of its convolutions, for one example
    moves: bool = False  # whether it learnt from pictures that were moved

    def epoch_seconds(self, facts: RecipeFacts) -> float:
        example = EXAMPLE + UNIT * self.units + WEIGHT * self.weights + PRODUCT * self.products
        updates = UPDATE * self.weights * self._steps_per_epoch(facts)
        return 1e-9 * (example * facts.rows + updates)

    def statements(self, facts: RecipeFacts, epochs: int, validates: bool) -> Statements:
        batch = self._batch_size(facts)
        train = {"optimiser": self.optimiser, "schedule": "cosine", "batch": batch}
        augment = build_augment(build_slight_moves(facts) if self.moves else [])
        stop = statement("stop", test=comparison("epoch", ">=", epochs))
        return statement("train", block=(*lines(train), *augment)), stop


TableDesign = GradientDescentDesign | LeastSquaresDesign
Design = TableDesign | ConvolutionalDesign


def _build_encode(
    facts: RecipeFacts, numbers: list[Value], reads_cycles: bool = True, reads_means: bool = False
) -> Statement:
    means = [(bare_word("categories"), [call("target_mean")])] if reads_means else []
    dates = [(column(name), [call("calendar")]) for name in facts.dates if reads_cycles]
    return encode(dict([(bare_word("numbers"), numbers), *means, *dates]))


def _round_two_digits(value: float) -> float:
    return float(f"{value:.2g}")


LINEAR = LeastSquaresDesign("linear")
DESCENT_LINE = LinearDescentDesign(
    "linear", widths=(), scaling="standard", restores_last=True, epochs=20, steps=1200
)
SMOOTH = LeastSquaresDesign("smooth", width=20, epochs=150)
ADDITIVE = GradientDescentDesign("additive", widths=(), bins=32, l1=0.05, epochs=40, steps=1200)
SPARSE = GradientDescentDesign(
    "sparse", bins=12, dropout=0.1, l1=0.05, first_l1=0.1, average=0.98, smoothing=0.03
)
SELECTIVE = GradientDescentDesign(
    "selective", bins=32, first_l1=0.15, smoothing=0.03, steps=1600, reads_cycles=False
)
# Bins let a network fit each number's noise before it finds how several of them combine.
UNBINNED = replace(
    SELECTIVE,
    name="unbinned",
    widths=(128, 128, 128),
    bins=0,
    dropout=0.1,
    average=0.98,
    least_numbers=10,
    epochs=130,
)
BINNED = GradientDescentDesign(
    "binned", bins=32, schedule="cosine_cycles", l1=0.02, average=0.98, batch=256, epochs=80
)
WAVES = GradientDescentDesign(
    "waves",
    (64, 64, 64),
    periodic=1,
    dropout=0.1,
    l1=0.05,
    epochs=80,
    steps=3000,
    reads_cycles=False,
)
NOISY = GradientDescentDesign(
    "noisy",
    function="relu",
    bins=8,
    dropout=0.4,
    optimiser=call("adam", rate=0.01),
    paced=False,
    decay=0.0003,
    average=0.98,
    batch=256,
    epochs=30,
    steps=1000,
)
MEANS = replace(NOISY, name="means", dropout=0.2, reads_means=True)
DEEP = GradientDescentDesign(
    "deep",
    (64, 64, 64),
    "relu",
    bins=4,
    optimiser=call("muon", rate=0.02, decay=0.3),
    paced=False,
    average=0.98,
    batch=512,
    steps=2000,
)
RIPPLES = replace(DEEP, name="ripples", bins=0, periodic=5, dropout=0.1, epochs=80, steps=1500)
# These train past their best epoch. Each network overfits in its own way, and a committee less.
THOROUGH = replace(
    DEEP,
    name="thorough",
    widths=(96, 96),
    bins=16,
    dropout=0.35,
    restores_last=True,
    epochs=28,
    steps=450,
)
THOROUGH_FOR_NUMBERS = replace(THOROUGH, dropout=0.15, epochs=60, steps=1000)
BROAD = replace(
    NOISY,
    name="broad",
    widths=(256, 256),
    dropout=0.5,
    optimiser=call("adam", rate=0.003),
    restores_last=True,
    epochs=15,
    steps=800,
)
BROADER = replace(BROAD, widths=(512, 256), dropout=0.6)
WIDE = GradientDescentDesign(
    "wide",
    (192, 192, 192),
    periodic=5,
    dropout=0.15,
    optimiser=call("adam", rate=0.1, beta2=0.95),
    l1=0.01,
    batch=256,
    epochs=80,
    steps=3000,
)
WIDE_AND_THOROUGH = replace(WIDE, l1=0, restores_last=True, epochs=160, steps=5000)
# For where nothing can choose among several. It is brief, since it may have to keep its last epoch.
LONE = GradientDescentDesign(
    "lone",
    function="mish",
    bins=32,
    optimiser=call("adam", rate=0.2, beta2=0.95),
    schedule="cosine_cycles",
    smoothing=0.05,
    epochs=40,
    steps=600,
)

CONTINUED = FineTuningDesign("continued", optimiser=call("adam", rate=0.003), epochs=30, steps=1500)
