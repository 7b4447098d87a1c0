"""Applies a plan's augmentations in order, to make each epoch's examples."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from nnspec.arrays import Floats
from nnspec.dataset.synthetic import Augmentation, Augmenter, Material
from nnspec.diagnostics import plugin_refusal
from nnspec.encoding import Encoded, Encoding, Examples, Hill
from nnspec.encoding.examples import Warping
from nnspec.encoding.warping import MAPS, PIXELS, EncodedPicture
from nnspec.engines.allowance import override_allowance
from nnspec.engines.python_loop import USUAL_EPOCHS
from nnspec.engines.runner import Runner
from nnspec.graph.evaluation import computed
from nnspec.plan import Plan
from nnspec.protocols import Movement, MovementTraits
from nnspec.registry import Registry
from nnspec.wording import describe_shape


class TargetRange(NamedTuple):
    """The number target that a movement changes, and the range that it must stay in."""

    place: int
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class _Rewriting:
    """The stage of one augmentation that gives whole arrays."""

    name: str
    plugin: Augmentation
    material: Material
    augmenter: Augmenter | None  # ready, if it is first and so always has the same examples

    def unchanged(self, examples: Examples) -> Examples:
        plain = replace(examples, warping=None)
        return plain.replace_units(plain.inputs, plain.targets)

    def __call__(self, examples: Examples, random: np.random.Generator) -> Examples:
        with _refusal(self.name):
            material = replace(self.material, examples=examples)
            inputs, targets = (self.augmenter or self.plugin.prepare(material))(random)
            shapes = np.shape(inputs), np.shape(targets)
            if shapes != (expected := (examples.inputs.shape, examples.targets.shape)):
                raise ValueError(f"its inputs and targets have the shapes {shapes}, not {expected}")
        return examples.replace_units(inputs, targets)


@dataclass(frozen=True, eq=False)
class _Moving:
    """The stage of successive movements of one picture, whose maps compose."""

    plugins: Sequence[tuple[str, Movement]]
    picture: EncodedPicture
    encoding: Encoding
    pixels: Floats | None  # before encoding, where the units do not tell them
    target: TargetRange | None

    def unchanged(self, examples: Examples) -> Examples:
        if self.target:
            examples = replace(examples, encoded_targets=Encoded.of(examples.targets))
        return self._with_maps(examples, np.broadcast_to(np.eye(2, 3), (len(examples), 2, 3)))

    def __call__(self, examples: Examples, random: np.random.Generator) -> Examples:
        count = len(examples)
        values = self._read_target(examples, self.target.place) if self.target else np.empty(0)
        composed = None
        for name, plugin in self.plugins:
            maps, retarget = _draw_moves(name, plugin, random, count, self.picture.shape)
            if retarget and self.target:
                changed = retarget(values)
                fits = (self.target.low <= changed) & (changed <= self.target.high)
                values = np.where(fits, changed, values)
                maps = np.where(fits[:, None, None], maps, np.eye(2, 3))
            composed = maps if composed is None else _compose(maps, composed)
        assert composed is not None
        if self.target:
            examples = self._write_target(examples, self.target.place, values)
        return self._with_maps(examples, composed)

    def _with_maps(self, examples: Examples, maps: Floats) -> Examples:
        arrays = {MAPS.name: _to_source_maps(maps, self.picture.shape).astype(examples.dtype)}
        if self.pixels is not None:
            arrays[PIXELS] = self.pixels
        build = partial(self.picture.build_warped_inputs, recovers=self.pixels is None)
        return replace(examples, warping=Warping(self.picture, build, arrays))

    def _read_target(self, examples: Examples, place: int) -> Floats:
        """Returns a target's values, decoded from its units where an earlier stage changed them."""
        target, values = self.encoding.targets[place], examples.actual[:, place]
        units = examples.targets[:, target.units]
        expected = self.encoding.encode_targets(examples.actual, examples.dtype)[:, target.units]
        if (is_changed := (units != expected).any(axis=1)).any():
            decoded = computed(lambda x: target.decoder.decode(target.name, x).value, units)
            return np.where(is_changed, decoded[:, 0], values)
        return values

    def _write_target(self, examples: Examples, place: int, values: Floats) -> Examples:
        actual, targets = examples.actual.copy(), examples.targets.copy()
        actual[:, place], units = values, self.encoding.targets[place].units
        targets[:, units] = self.encoding.encode_targets(actual, examples.dtype)[:, units]
        return replace(examples, encoded_targets=Encoded.of(targets), actual=actual)


Stage = _Rewriting | _Moving


class Augmentations:
    """Makes an epoch's examples by a plan's augmentations, in stages.

    A last stage that moves pictures leaves that to the training graph. An earlier one must make a
    moved copy of the inputs for the next, which it does in machine code if it `may_compile`.
    """

    def __init__(self, examples: Examples, stages: Sequence[Stage], may_compile: bool) -> None:
        self.examples, self.stages, self.may_compile = examples, stages, may_compile
        self._runners: dict[Stage, Runner] = {}

    def unchanged(self) -> Examples:
        """Returns the examples as they are, but in the form that each epoch's have."""
        examples = self.examples
        for stage in self.stages:
            examples = stage.unchanged(examples)
        return examples

    def __call__(self, random: np.random.Generator) -> Examples:
        examples = self.examples
        for stage in self.stages[:-1]:
            examples = stage(examples, random)
            examples = self._copy_moved(stage, examples) if examples.warping else examples
        return self.stages[-1](examples, random)

    def _copy_moved(self, stage: Stage, examples: Examples) -> Examples:
        if stage not in self._runners:
            self._runners[stage] = Runner({"x": examples.build_inputs().numbers}, examples.dtype)
        with override_allowance(may_compile=self.may_compile):
            forward = self._runners[stage].bind(job_examples=len(examples) * USUAL_EPOCHS)
        numbers = np.empty_like(examples.encoded_inputs.numbers)
        for rows, outputs in forward.blocks(examples.columns, np.arange(len(examples))):
            numbers[rows] = outputs["x"].T
        inputs = replace(examples.encoded_inputs, numbers=numbers)
        return replace(examples, encoded_inputs=inputs, warping=None)


def prepare_augmentations(
    plan: Plan, material: Material, registry: Registry, may_compile: bool = False
) -> Augmentations | None:
    """Prepares the plan's augmentations, if it has any, or raises the error of one that refuses."""
    plugins = [(call.name, registry.create("augmentation", call)) for call in plan.train.augment]

    def find_picture(named: tuple[str, object]) -> EncodedPicture | None:
        with _refusal(named[0]):
            moves = isinstance(named[1], Movement)
            return _find_picture(MovementTraits.of(named[1]), material, plan) if moves else None

    stages: list[Stage] = []
    for picture, group in groupby(plugins, find_picture):
        if picture:
            stages.append(_prepare_moving(list(group), picture, material, stages))
            continue
        for name, plugin in group:
            with _refusal(name):
                augmenter = plugin.prepare(material)
            stages.append(_Rewriting(name, plugin, material, None if stages else augmenter))
    return Augmentations(material.examples, stages, may_compile) if stages else None


def only_moves_pictures(plan: Plan, registry: Registry) -> bool:
    """Tells whether every augmentation is a movement, whose checks need no more than a few rows."""
    plugins = (registry.create("augmentation", call) for call in plan.train.augment)
    return all(isinstance(plugin, Movement) for plugin in plugins)


def _refusal(name: str) -> AbstractContextManager[None]:
    return plugin_refusal("bad-augment", f"`augment {name}` cannot be used")


def _prepare_moving(
    plugins: Sequence[tuple[str, Movement]],
    picture: EncodedPicture,
    material: Material,
    earlier: Sequence[Stage],
) -> _Moving:
    target, pixels = None, None
    for name, plugin in plugins:
        random, count = np.random.default_rng(0), len(material.examples)
        if _draw_moves(name, plugin, random, count, picture.shape)[1]:
            with _refusal(name):
                target = _find_target_range(material)
    if not picture.can_recover_pixels(material.table, material.train_rows):
        units = set(picture.units)
        if any(isinstance(x, _Rewriting) or units & set(x.picture.units) for x in earlier):
            with _refusal(plugins[0][0]):
                raise ValueError(
                    "the pixels cannot be worked back from their encoding once another "
                    "augmentation has changed it; write this one first"
                )
        pixels = picture.read_pixels(material.table, material.examples.dtype)
    return _Moving(plugins, picture, material.encoding, pixels, target)


def _find_picture(traits: MovementTraits, material: Material, plan: Plan) -> EncodedPicture:
    """Finds the picture that a movement names, or else the one that has the inputs' shape."""
    columns, width = traits.columns, traits.width
    if columns and width:
        if len(columns) % width:
            raise ValueError(f"{len(columns)} columns do not make rows of {width}")
        return EncodedPicture.of(material.encoding, columns, (len(columns) // width, width, 1))
    if width:
        raise ValueError("`width` needs `columns`; where the inputs have a shape, leave out both")
    declared = material.table.picture
    if not (shape := plan.input_shape or (declared.shape if declared else ())):
        raise ValueError(
            "the inputs have no shape; state it, as in `network { shape [28, 28] }`, "
            "or give `columns` and `width`"
        )
    columns = columns or (declared.columns if declared else tuple(material.encoding.input_units))
    if len(columns) != (size := math.prod(shape)):
        pixels = f"a picture of {describe_shape(shape)} has {size:,} values"
        raise ValueError(f"{pixels}, not {len(columns):,}; give its `columns`")
    return EncodedPicture.of(material.encoding, columns, (shape[0], shape[1], shape[2]))


def _find_target_range(material: Material) -> TargetRange:
    targets = material.encoding.targets
    numbers = [place for place, target in enumerate(targets) if target.kind == "number"]
    if len(numbers) != 1:
        raise ValueError("changing the target needs exactly one target that is a number")
    if isinstance(decoder := targets[numbers[0]].decoder, Hill):
        return TargetRange(numbers[0], decoder.low, decoder.high)
    known = material.examples.actual[material.training, numbers[0]]
    return TargetRange(numbers[0], known.min(), known.max())


def _draw_moves(
    name: str,
    plugin: Movement,
    random: np.random.Generator,
    count: int,
    shape: tuple[int, int, int],
) -> tuple[Floats, Callable[[Floats], Floats] | None]:
    """Returns a movement's checked maps, and its change to the target."""
    with _refusal(name):
        moves = plugin.move(random, count, shape)
        maps = np.asarray(moves.maps, np.float64)
        if maps.shape != (count, 2, 3):
            raise ValueError(f"its maps must have the shape {count, 2, 3}, not {maps.shape}")
        if not (np.isfinite(maps).all() and _determinants(maps).all()):
            raise ValueError("its maps must be finite, and must not flatten the picture")
    return maps, moves.retarget


def _determinants(maps: Floats) -> Floats:
    return maps[:, 0, 0] * maps[:, 1, 1] - maps[:, 0, 1] * maps[:, 1, 0]


def _compose(second: Floats, first: Floats) -> Floats:
    composed = second[:, :, :2] @ first
    composed[:, :, 2] += second[:, :, 2]
    return composed


def _to_source_maps(maps: Floats, shape: tuple[int, int, int]) -> Floats:
    """Turns maps about the picture's centre into a Warp's, which tell where a pixel comes from."""
    (a, b, right), (c, d, down) = maps.transpose(1, 2, 0)
    a, b, c, d = np.array([d, -b, -c, a]) / _determinants(maps)
    x, y = (shape[1] - 1) / 2, (shape[0] - 1) / 2
    right, down = right + x, down + y
    return np.column_stack([a, b, x - a * right - b * down, c, d, y - c * right - d * down])
