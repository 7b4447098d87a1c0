"""`augment`: the warp against SciPy, each movement's meaning, and what the engines train on."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from nnspec import SpecError
from nnspec.engines import Halt
from nnspec.engines.native.forward import ForwardKernel
from nnspec.engines.numpy_engine import NumpyEngine
from nnspec.graph import Graph
from nnspec.graph.builder import pool
from nnspec.graph.operations import Input, Warp
from nnspec.graph.windows import Windows
from nnspec.plan import plan_json
from nnspec.playground.pictures import pack_gallery
from nnspec.playground.scene import Scene
from nnspec.training.live import LiveRun
from nnspec.training.prepare import Workspace, prepare

RAW = "encode { numbers: raw; y: raw }"
PLUGINS = '''
from dataclasses import dataclass
import numpy as np
from nnspec.hookspecs import hookimpl
from nnspec.protocols import Moves

@dataclass(frozen=True)
class Ramp:
    """Multiplies each input unit by its number, and adds 1 to the targets."""
    def prepare(self, material):
        inputs, targets = material.examples.inputs, material.examples.targets
        return lambda random: (inputs * np.arange(inputs.shape[1]), targets + 1)

@dataclass(frozen=True)
class Slide:
    right: float = 1.0
    down: float = 0.0
    def move(self, random, count, shape):
        maps = np.tile([[1, 0, self.right], [0, 1, self.down]], (count, 1, 1))
        return Moves(maps, lambda target: target + self.right)

@dataclass(frozen=True)
class Turn:
    def move(self, random, count, shape):
        return Moves(np.tile([[0, -1, 0], [1, 0, 0]], (count, 1, 1)))

@dataclass(frozen=True)
class Flatten:
    def move(self, random, count, shape):
        return Moves(np.zeros((count, 2, 3)))

@hookimpl
def nnspec_augmentations():
    return [Ramp, Slide, Turn, Flatten]
'''


def make_pictures(*shape, count=40):
    return np.random.default_rng(0).uniform(1, 9, (count, *shape))


def as_columns(pictures, **others):
    pixels = {f"p{n}": cells for n, cells in enumerate(pictures.reshape(len(pictures), -1).T)}
    return {**pixels, "y": np.linspace(-50, 50, len(pictures)), **others}


def write_spec(augment, shape=(), lines=RAW, layers="hidden 3 tanh", train=""):
    stated = f"shape {list(shape)}" if shape else ""
    return (
        f"predict y as number\n{lines}\nnetwork {{ {stated}\n{layers} }}\nstop when epoch >= 2\n"
        f"train {{ precision double; batch 8; augment {augment}\n{train} }}"
    )


@pytest.fixture
def own(write):
    return {"plugins": [write("own.py", PLUGINS)]}


@pytest.fixture
def draw(compile_text):
    """Returns one epoch's input units and target units, and the encoding."""

    def draw(text, data, **options):
        compiled = compile_text(text, data=data, **options).compiled
        rows = np.arange(len(compiled.dataset.table))
        setup = prepare(Workspace.of(compiled, "numpy"), compiled.plan, rows)
        examples = setup.compiled_task.augment(np.random.default_rng(1))
        return *examples.write_out(rows), setup.encoding

    return draw


def shifted(picture, right, down=0):
    moves = (down, right, 0)[: picture.ndim]
    return ndimage.shift(picture, moves, order=1, mode="nearest")


def find_shift(picture, moved, reach):
    steps = range(-reach, reach + 1)
    moved = moved.reshape(picture.shape)
    return next((x, y) for x in steps for y in steps if (shifted(picture, x, y) == moved).all())


@pytest.mark.parametrize("shape", [(5, 7, 1), (6, 3, 3), (1, 11, 9), (9, 1, 1)])
def test_a_warp_is_scipys_in_numpy_and_in_machine_code(shape):
    pictures, size = make_pictures(*shape, count=9), np.prod(shape)
    maps = np.eye(2, 3) + np.random.default_rng(1).normal(size=(9, 2, 3)) * [0.5, 0.5, 3]
    warp = Warp("x", size, (Input("picture", size), Input("maps", 6)), shape=shape)
    inputs = {"picture": pictures.reshape(9, -1).T, "maps": maps.reshape(9, 6).T}
    expected = [
        ndimage.affine_transform(
            picture, [[e, d, 0], [b, a, 0], [0, 0, 1]], [f, c, 0], order=1, mode="nearest"
        ).ravel()
        for picture, ((a, b, c), (d, e, f)) in zip(pictures, maps, strict=True)
    ]
    assert_allclose(Graph({"x": warp})(inputs)["x"].T, expected, 1e-12)
    # Beside a pooling, a kernel's vectors run along the picture, and else along the examples.
    pooled = pool("pooled", "sum", warp, Windows(shape, (1, 1), (1, 1)))
    for output, dtype, error in (warp, np.float64, 1e-12), (pooled, np.float32, 1e-5):
        kernel = ForwardKernel(Graph({"x": output}), np.dtype(dtype)).bind(np.empty(0), None)
        assert_allclose(kernel(inputs, None)["x"].T, expected, error)


def test_shift_moves_a_colour_picture_both_ways_by_whole_pixels(draw):
    pictures = make_pictures(4, 6, 3, count=80)
    data = as_columns(pictures)
    inputs, targets, _ = draw(write_spec("shift(target_change = 2)", (4, 6, 3)), data)
    moves = np.array([find_shift(*pair, 1) for pair in zip(pictures, inputs, strict=True)])
    assert len(np.unique(moves, axis=0)) == 9
    assert_allclose(targets.ravel(), data["y"] + 2 * moves[:, 0])
    assert abs(targets).max() <= 50


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("shift(p0..p29, 10, 2)", ()),
        ("shift(p0..p29, 10, 2)", (3, 10)),
        ("shift(pixels = 2)", (1, 10, 3)),
    ],
)
def test_shift_moves_sideways_only_with_a_width_or_on_a_signal(draw, call, shape):
    pictures = make_pictures(*shape or (3, 10))
    inputs, _, _ = draw(write_spec(call, shape), as_columns(pictures))
    steps = np.random.default_rng(1).integers(-2, 3, len(pictures))
    assert_array_equal(inputs, [shifted(*x).ravel() for x in zip(pictures, steps, strict=True)])


def test_rotate_turns_clockwise_about_the_centre_as_its_target_rises(draw):
    pictures = make_pictures(5, 8, 2)
    data = as_columns(pictures)
    inputs, targets, _ = draw(write_spec("rotate(30, target_change = 0.5)", (5, 8, 2)), data)
    degrees = 2 * (targets.ravel() - data["y"])
    assert -30 <= degrees.min() < -20 and 20 < degrees.max() <= 30 and abs(targets).max() <= 50
    for picture, moved, angle in zip(pictures, inputs, degrees, strict=True):
        turned = ndimage.rotate(picture, -angle, reshape=False, order=1, mode="nearest")
        assert_allclose(moved, turned.ravel(), 1e-9)


def test_flip_mirrors_about_half_and_may_mirror_the_target(draw):
    pictures = make_pictures(3, 4, 3)
    data = as_columns(pictures)
    inputs, targets, _ = draw(write_spec("flip", (3, 4, 3)), data)
    is_flipped = (inputs == pictures[:, :, ::-1].reshape(40, -1)).all(axis=1)
    assert 12 < is_flipped.sum() < 28 and (targets.ravel() == data["y"]).all()
    assert_array_equal(inputs[~is_flipped], pictures[~is_flipped].reshape(-1, 36))
    inputs, targets, _ = draw(write_spec("flip(target_centre = 10)", (3, 4, 3)), data)
    is_flipped &= data["y"] >= -30
    assert_allclose(targets.ravel(), np.where(is_flipped, 20 - data["y"], data["y"]))
    assert_array_equal((inputs != pictures.reshape(40, -1)).any(axis=1), is_flipped)


@pytest.mark.parametrize("encoder", ["standard", "minmax", "log", "standard, bins(3)"])
def test_the_picture_moves_before_it_is_encoded(draw, compile_text, encoder):
    pictures = make_pictures(4, 5) * np.arange(1, 6)
    pictures[:, 0, 0] = 7
    others = {"z": np.sqrt(np.arange(40)), "town": [*"abcdefgh"] * 5}
    data = {"first": np.arange(40) % 7 / 3} | as_columns(pictures, **others)
    call = "rotate(20, columns = p0..p19, width = 5)"
    raw, _, _ = draw(write_spec(call), data)
    text = write_spec(call, lines=f"encode {{ p0..p19: {encoder} }}")
    inputs, _, encoding = draw(text, data)
    moved = data | as_columns(raw[:, 1:21])
    table = compile_text(write_spec("none"), data=moved).compiled.dataset.table
    assert_allclose(inputs, encoding.examples(table).inputs, atol=1e-9)


def test_movements_compose_in_order_and_resample_once(draw, own):
    pictures = make_pictures(5, 5)
    data = as_columns(pictures)
    inputs, _, _ = draw(write_spec("slide(0.5), slide(-0.5)", (5, 5)), data, **own)
    assert_array_equal(inputs[:-1], pictures[:-1].reshape(-1, 25))
    inputs, _, _ = draw(write_spec("slide, turn", (5, 5)), data, **own)
    assert_array_equal(inputs[0], np.rot90(shifted(pictures[0], 1), -1).ravel())


def test_whole_arrays_and_movements_combine_in_order(draw, own):
    pictures, ramp = make_pictures(3, 4), np.arange(12).reshape(3, 4)
    data = as_columns(pictures)
    for calls, expected, change in [
        ("ramp, slide", shifted(pictures[0] * ramp, 1), 2),
        ("slide, ramp", shifted(pictures[0], 1) * ramp, 2),
        ("slide, ramp, ramp, slide", shifted(shifted(pictures[0], 1) * ramp**2, 1), 4),
    ]:
        inputs, targets, _ = draw(write_spec(calls, (3, 4)), data, **own)
        assert_allclose(inputs[0], expected.ravel())
        assert_allclose(targets[0], -50 + change)


def test_noise_is_fresh_and_spares_categories_and_targets(draw):
    data = as_columns(make_pictures(1, count=400), c=[*"pq"] * 200)
    inputs, targets, _ = draw(write_spec("noise(0.5)"), data)
    assert_allclose((inputs[:, 0] - data["p0"]).std(), 0.5, atol=0.05)
    assert set(inputs[:, 1:].ravel()) == {0, 1} and (targets.ravel() == data["y"]).all()


@pytest.mark.parametrize(
    ("calls", "shape", "lines", "layers"),
    [
        ("shift, rotate(20, 1), flip", (4, 5, 1), RAW, "layer conv(2) tanh as a from p0..p19"),
        ("noise, rotate", (3, 3, 2), "", "hidden 3 tanh as a from p0..p17"),
        ("shift(p0..p19, 5), shift(p0..p19, 10)", (), "", "hidden 3 tanh as a"),
        (
            "shift(pixels = 2)",
            (1, 10, 2),
            "encode { p0..p19: log }",
            "hidden 3 tanh as a from p0..p19",
        ),
    ],
)
def test_both_engines_train_on_what_a_step_shows(start, calls, shape, lines, layers):
    data = as_columns(make_pictures(*shape or (20,)), town=[*"abcdefgh"] * 5)
    text = write_spec(calls, shape, lines, f"{layers}; hidden 2 tanh from a, input")
    loop = start(text, data)
    task = loop.compiled_task
    assert task.engine == "native"
    step = task.start_in_python(loop.job, observed=True).step()
    assert not np.allclose(step.inputs, task.examples.write_out(step.rows)[0])
    # The same update, with no warping, from the inputs and targets that the step shows.
    shown = replace(step.fed[step.rows], warping=None).replace_units(step.inputs, step.targets)
    loss, _ = NumpyEngine(task.task, shown, step.before).loss_and_gradient(np.arange(8))
    assert step.loss == pytest.approx(loss, 1e-12)


def test_engines_and_jobs_agree_and_scores_are_of_the_plain_rows(run_text):
    data = as_columns(make_pictures(4, 5, count=60))
    text = write_spec("shift, rotate", (4, 5), "split { folds 2 }", train="restarts 2")
    native, shared, in_numpy = (
        run_text(text, data=data, **x) for x in ({}, {"jobs": 2}, {"engine": "numpy"})
    )
    assert native.scores == shared.scores
    for part in ("train", "folds"):
        assert native.scores[part]["mse"] == pytest.approx(in_numpy.scores[part]["mse"], 1e-9)


@pytest.mark.parametrize(
    ("calls", "shape", "lines", "cause"),
    [
        ("rotate", (), RAW, "the inputs have no shape"),
        ("shift(width = 4)", (3, 4), RAW, "`width` needs `columns`"),
        ("flip(p0..p10, 4)", (), RAW, "11 columns do not make rows of 4"),
        ("flip(p0..p10)", (3, 4), RAW, "has 12 values"),
        ("shift(pixels = 3)", (3, 4), RAW, "must be below 3"),
        ("flip([p0, p1, p0], 3)", (), RAW, "`p0` is named twice"),
        ("shift(2)", (3, 4), RAW, r"as in `shift\(pixels = 2\)`"),
        ("shift, flip 2", (3, 4), RAW, "`2` is not an augmentation"),
        ("rotate", (1, 4, 3), RAW, "a signal has only a length"),
        ("flip", (12, 1), RAW, "one pixel wide"),
        ("flatten", (3, 4), RAW, "must not flatten"),
        ("flip(p0..p11, 4)", (), "encode { p0..p11: decorrelate }", "encoded by itself"),
        ("noise, flip", (3, 4), "encode { p0..p11: log }", "write this one first"),
    ],
)
def test_what_cannot_be_moved_is_refused(compile_text, own, calls, shape, lines, cause):
    with pytest.raises(SpecError, match=cause):
        compile_text(write_spec(calls, shape, lines), data=as_columns(make_pictures(12)), **own)


def test_a_stored_plan_with_one_augmentation_or_none_is_read(compile_text):
    for calls in ("shift(p0..p11, 4)", "none", "none, noise"):
        plan = compile_text(write_spec(calls), data=as_columns(make_pictures(12))).plan
        record = plan_json.to_json(plan)
        record["train"]["augment"] = next(iter(record["train"]["augment"]), None)
        assert plan_json.from_json(record) == plan


def test_a_restored_snapshot_trains_on_to_the_same_weights(start, finish):
    text, data = write_spec("shift, rotate(9, 1)", (4, 5)), as_columns(make_pictures(4, 5))
    whole, first = finish(text, data), start(text, data)
    first.advance(Halt(), 1)
    second = first.compiled_task.start(first.job)
    second.restore(first.snapshot())
    assert second.epoch == 1
    while not second.done:
        second.advance(Halt())
    assert_array_equal(second.weights, whole.weights)


@pytest.mark.parametrize("encoder", ["standard", "log"])
def test_the_live_page_draws_the_picture_that_the_network_was_given(compile_text, own, encoder):
    pictures = make_pictures(4, 4)
    text = write_spec("turn", (4, 4), f"encode {{ numbers: {encoder} }}")
    program = compile_text(text, data=as_columns(pictures), **own)
    run = LiveRun(program.compiled, program.plan, 0)
    scene, step = Scene(run, 0, None), run.preview_step()
    turned = np.rot90(pictures[step.rows[3]], -1).reshape(1, -1)
    assert scene.batch_row_json(step, 3)["pixels"] == pack_gallery(scene._image.show(turned))
