"""The recipe's convolutional networks: their layers for a picture, and what they cost to train."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple, Self

from nnspec.compiler.common.settings import NOWHERE
from nnspec.compiler.context import need
from nnspec.compiler.recipe.facts import RecipeFacts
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
from nnspec.language.tree import ColumnRange, Statement, Value
from nnspec.network.layers import Network

Pair = tuple[int, int]  # down, and then across

MOST_POSITIONS = 1600  # of the first layer, which takes strides over a larger picture
LEAST_STAGES = 3
LEAST_FIRST_POOLED = 150  # positions; a smaller picture has no detail to spare
SHORT_SIDE = 4  # which is pooled no further
LEAST_NORMALISED_BATCH = 8
USUAL_EPOCHS, LEAST_STEPS = 30, 500
SIDE_PER_SHIFT = 14
LEAST_SHIFTED_SIDE, LEAST_TURNED_SIDE = 6, 16

# Nanoseconds on one core.
PRODUCT = 0.06  # for each example and multiply-add of the forward pass
UNIT = 1.0  # for each example and value that a layer reads or gives
ORTHOGONALISING = 0.35  # for each weight, step and unit of its layer


class Stage(NamedTuple):
    """A convolution and the pool that follows it."""

    filters: int
    size: Pair
    stride: Pair
    pool: Pair
    channels: int  # that it reads
    positions: int  # at which it looks
    outputs: int  # after the pool

    @property
    def weights(self) -> int:
        return self.filters * math.prod(self.size) * self.channels


@dataclass(frozen=True)
class ConvolutionalDesign:
    """The design of one of the recipe's networks for pictures and signals."""

    compiling_seconds: ClassVar = 2.5

    name: str
    filters: int = 16  # of the first stage; the next two double them
    moves: Literal["none", "slight", "mirrored"] = "none"
    pools_all: bool = False  # so that it is told what the picture holds, but not where
    rate: float = 0.01

    def suits(self, facts: RecipeFacts) -> bool:
        """Tells whether the targets are classes if it moves pictures, and the picture can move."""
        sides = need(facts.picture).shape[:2]
        is_flat = self.moves == "mirrored" and min(sides) == 1  # a signal would run backwards
        return self.moves == "none" or (bool(build_slight_moves(facts)) and not is_flat)

    def scale(self, factor: float) -> Self:
        """Returns a copy with so many times the filters."""
        return replace(self, filters=round(self.filters * factor))

    def usual_epochs(self, facts: RecipeFacts) -> float:
        return max(USUAL_EPOCHS, LEAST_STEPS / self._steps_per_epoch(facts))

    def epoch_seconds(self, facts: RecipeFacts) -> float:
        """Estimates the time of one epoch on one core."""
        stages, width = list(self._list_stages(facts)), 4 * self.filters
        features = stages[-1].filters if self.pools_all else stages[-1].outputs
        matrices = [(stage.filters, stage.weights) for stage in stages]
        matrices += [(width, width * features), (min(width, facts.outputs), width * facts.outputs)]
        products = sum(x.weights * x.positions for x in stages) + width * (features + facts.outputs)
        values = len(need(facts.picture).columns) + sum(x.filters * x.positions for x in stages)
        step = ORTHOGONALISING * sum(units * weights for units, weights in matrices)
        example = PRODUCT * products + UNIT * values
        return 1e-9 * (example * facts.rows + step * self._steps_per_epoch(facts))

    def statements(self, facts: RecipeFacts, epochs: int, validates: bool) -> Statements:
        """Builds the candidate's `encode`, `network`, `train` and `stop`."""
        pixels = call("pixels", channels=need(facts.picture).shape[2])
        return (
            encode({bare_word("numbers"): [call("robust") if facts.beside_picture else pixels]}),
            statement("network", block=tuple(self._build_network(facts))),
            *self._build_training(facts, epochs, validates),
        )

    def _build_training(self, facts: RecipeFacts, epochs: int, validates: bool) -> Statements:
        # Smoothing biases the probabilities. Calibration undoes that, but not for a rare class.
        smoothing = round(facts.evenness / 10, 2) if validates and facts.has_classes else 0
        train = {
            "loss": smoothing and call("cross_entropy", smoothing=smoothing),
            "optimiser": call("muon", rate=self.rate, decay=0.1),
            "schedule": call("one_cycle", warmup=0.15),
            "batch": self._batch_size(facts),
            "restore": not facts.has_amounts and "last",
        }
        moves = [] if self.moves == "none" else build_slight_moves(facts)
        moves += [call("flip")] if self.moves == "mirrored" else []
        return (
            statement("train", block=(*lines(train), *build_augment(moves))),
            statement("stop", test=comparison("epoch", ">=", epochs)),
        )

    def _build_network(self, facts: RecipeFacts) -> Iterator[Statement]:
        names, others = need(facts.picture).columns, tuple(map(column, facts.beside_picture))
        pixels = (ColumnRange(NOWHERE, column(names[0]), column(names[-1])),) if others else ()
        normalises, layers = self._batch_size(facts) >= LEAST_NORMALISED_BATCH, list[Statement]()
        for stage in self._list_stages(facts):
            conv = call("conv", stage.filters, size=stage.size, stride=stage.stride, padding="same")
            settings = lines({"biases": normalises and "none"})
            layers.append(
                statement("layer", conv, sources=() if layers else pixels, block=settings)
            )
            # Pooling first leaves fewer values to normalise and to rectify.
            layers += [statement("layer", call("max_pool", stage.pool))] * (stage.pool != (1, 1))
            layers += [statement("layer", call("batch_norm", momentum=0.05))] * normalises
            layers[-1] = replace(layers[-1], values=(*layers[-1].values, bare_word("relu")))
        if self.pools_all:  # an amount, such as a count, adds up over the picture
            pool = "average_pool" if facts.has_amounts else "max_pool"
            layers.append(statement("layer", call(pool, bare_word("all"))))
        features = bare_word("picture_features")
        yield from (*layers[:-1], replace(layers[-1], alias=features if others else None))
        yield statement("hidden", 4 * self.filters, "relu", sources=others and (features, *others))
        yield block("output", {"init": "zeros"})

    def _list_stages(self, facts: RecipeFacts) -> Iterator[Stage]:
        """Yields stages that shrink the picture until both its sides are short."""
        height, width, channels = need(facts.picture).shape
        sides, index = [height, width], 0
        axes = 2 if min(sides) > 2 * SHORT_SIDE else 1
        step = math.ceil((height * width / MOST_POSITIONS) ** (1 / axes))
        strides = [max(1, min(step, side // (2 * SHORT_SIDE))) for side in sides]
        while index < LEAST_STAGES or max(sides) > SHORT_SIDE:
            sides = [-(-side // stride) for side, stride in zip(sides, strides, strict=True)]
            positions, filters = math.prod(sides), self.filters * 2 ** min(index, 2)
            # Where only one side is long, it has the reach that two would have together.
            is_signal = min(sides) <= SHORT_SIDE and max(sides) > 4 * SHORT_SIDE
            reach, tile = (7, 4) if is_signal else (3, 2)
            tile = tile if index or positions >= LEAST_FIRST_POOLED else 1
            size = [reach if side > SHORT_SIDE else min(side, 3) for side in sides]
            pool = [tile if side > SHORT_SIDE else 1 for side in sides]
            sides = [sides[0] // pool[0], sides[1] // pool[1]]
            yield Stage(
                filters,
                (size[0] + strides[0] - 1, size[1] + strides[1] - 1),
                (strides[0], strides[1]),
                (pool[0], pool[1]),
                channels,
                positions,
                filters * math.prod(sides),
            )
            channels, strides, index = filters, [1, 1], index + 1

    def _batch_size(self, facts: RecipeFacts) -> int:
        return facts.batch or (32 if facts.rows < 2000 else 64 if facts.rows < 20_000 else 128)

    def _steps_per_epoch(self, facts: RecipeFacts) -> int:
        return math.ceil(facts.rows / self._batch_size(facts))


@dataclass(frozen=True, kw_only=True)
class NewHeadDesign(ConvolutionalDesign):
    """The recipe's training for a saved convolutional network that has new outputs to learn."""

    network: Network

    def epoch_seconds(self, facts: RecipeFacts) -> float:
        matrices = (array.shape for array in self.network.values if len(array.shape) == 2)
        step = ORTHOGONALISING * sum(min(shape) * math.prod(shape) for shape in matrices)
        example = PRODUCT * self.network.multiplications + UNIT * sum(self.network.sizes.values())
        return 1e-9 * (example * facts.rows + step * self._steps_per_epoch(facts))

    def statements(self, facts: RecipeFacts, epochs: int, validates: bool) -> Statements:
        return self._build_training(facts, epochs, validates)


def build_augment(moves: Sequence[Value]) -> Statements:
    """Builds the `augment` line, if there are any moves."""
    return (statement("augment", *moves),) if moves else ()


def build_slight_moves(facts: RecipeFacts) -> list[Value]:
    """Builds the shift and the turn that seldom change a class. A number may depend on either."""
    shorter, longer = sorted(need(facts.picture).shape[:2])
    side = longer if shorter == 1 else shorter
    if facts.has_amounts or side < LEAST_SHIFTED_SIDE:
        return []
    shift = call("shift", pixels=max(1, round(side / SIDE_PER_SHIFT)))
    return [shift, call("rotate", degrees=10)] if shorter >= LEAST_TURNED_SIDE else [shift]


STILL = ConvolutionalDesign("still")
MOVED = ConvolutionalDesign("moved", moves="slight")
POOLED = ConvolutionalDesign("pooled", pools_all=True)
ANYWHERE = ConvolutionalDesign("anywhere", moves="slight", pools_all=True)
MIRRORED = ConvolutionalDesign("mirrored", moves="mirrored", pools_all=True)
