"""Tables whose rows are pictures."""

import numpy as np
import pytest

from nnspec import SpecError
from nnspec.plugins.readers.numeric import Idx
from nnspec.table.limits import MOST_COLUMNS


def idx_bytes(array):
    sides = b"".join(side.to_bytes(4) for side in array.shape)
    return bytes([0, 0, 8, array.ndim]) + sides + array.astype(np.uint8).tobytes()


def test_idx_declares_a_picture_that_reaches_the_dataset(write, compile_text):
    for seed, name in enumerate(["x.idx", "t.idx"]):
        write(name, idx_bytes(np.random.default_rng(seed).integers(256, size=(40, 2, 3))))
    write("y.idx", idx_bytes(np.arange(40) % 2))
    spec = """data idx("x.idx", labels = "y.idx")
        predict label as class
        split { test idx("t.idx", labels = "y.idx") }
        """
    picture = compile_text(spec + "let sum = x1 + x2\nwhere sum > 100").compiled.dataset.picture
    assert picture.shape == (2, 3, 1)
    assert picture.columns == ("x1", "x2", "x3", "x4", "x5", "x6")
    assert compile_text(spec + "ignore x2").compiled.dataset.picture is None


SPEC = "predict label as class\nnetwork { hidden 3 tanh }\nstop when epoch >= 2\n"
LABELS = np.arange(60) % 2


def make_pictures(*shape, seed=0):
    return np.random.default_rng(seed).integers(200, size=(60, *shape), dtype=np.uint8)


def codes_of(program):
    return [diagnostic.code for diagnostic in program.diagnostics]


def test_the_default_scales_each_channel_as_one(compile_text):
    pictures = make_pictures(4, 5, 3) // np.array([1, 4, 9], np.uint8)
    pictures[:, 0, 0] = 7
    text = SPEC + "split { test 25% }"
    compiled = compile_text(text, data={"image": pictures, "label": LABELS}).compiled
    training = pictures[compiled.fitted.rows.train]
    expected = (pictures - training.mean(axis=(0, 1, 2))) / training.std(axis=(0, 1, 2))
    units = compiled.fitted.encoding.inputs(compiled.dataset.table).numbers
    assert np.allclose(units, expected.reshape(60, -1))
    fills = [field.fill for field in compiled.fitted.encoding.fields]
    assert fills == np.median(training, axis=0).ravel().tolist()
    assert "x1..x60: pixels(channels = 3)" in compiled.to_spec()


def test_a_stated_encoder_gives_pixels_the_results_of_a_table(run_text):
    pictures = make_pictures(3, 3)
    columns = {f"x{at}": x.astype(float) for at, x in enumerate(pictures.reshape(60, 9).T, 1)}
    text = SPEC + "encode { numbers: standard }"
    as_pictures = run_text(text, data={"image": pictures, "label": LABELS}, engine="numpy")
    as_table = run_text(text, data={**columns, "label": LABELS}, engine="numpy")
    assert np.array_equal(as_pictures.model.committee.members, as_table.model.committee.members)


def test_no_pixel_is_judged_as_a_column_is(compile_text):
    pictures = make_pictures(3, 3).astype(float) // 20
    pictures[:, 0, 0], pictures[:, 0, 1] = 0, LABELS
    pictures[:, 0, 2], pictures[::9, 1, 0] = 20240101 + np.arange(60) // 3, -999
    program = compile_text(SPEC + "split { test 25% }", data={"image": pictures, "label": LABELS})
    assert codes_of(program) == [] and program.plan.split.by == "stratified"
    assert program.compiled.fitted.encoding.input_size == 9


def test_pixels_of_two_values_are_numbers_to_an_autoencoder(compile_text):
    text = "inputs x1..x4\npredict x1..x4\nnetwork { hidden 2 tanh }"
    plan = compile_text(text, data=make_pictures(2, 2) > 99).plan
    assert [target.kind for target in plan.targets] == ["number"] * 4


def test_a_black_picture_is_a_row(compile_text):
    pictures = make_pictures(3, 3)
    pictures[[0, -1]] = 0
    assert (
        len(compile_text(SPEC, data={"x": pictures, "label": LABELS}).compiled.dataset.table) == 60
    )


def test_pixels_are_not_held_to_the_limit_on_columns(write):
    table = Idx(str(write("x.idx", idx_bytes(np.zeros((2, 150, 150)))))).read()
    assert len(table.columns) == 22_500 > MOST_COLUMNS


@pytest.mark.parametrize(
    ("pictures", "words"),
    [
        (make_pictures(3, 8, 8), "channels first"),
        (make_pictures(3, 3)[:50], "50 pictures, and 60 rows"),
        (make_pictures(3, 3).astype(str), "must hold numbers"),
        ([np.zeros((2, 2)), np.zeros((2, 3))], "several shapes"),
        (np.full((60, 2, 2), np.inf), "infinite"),
    ],
)
def test_a_wrong_array_is_refused(compile_text, pictures, words):
    with pytest.raises(SpecError, match=words):
        compile_text(SPEC, data={"image": pictures, "label": LABELS})


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32])
def test_a_model_of_a_stated_shape_takes_pictures_whatever_its_columns_are_called(run_text, dtype):
    pictures = make_pictures(3, 4)
    columns = {f"p{at}": x for at, x in enumerate(pictures.reshape(60, 12).T)}
    text = "predict label as class; network { shape [3, 4]; layer conv(2) }; stop when epoch >= 1"
    model = run_text(text, data={**columns, "label": LABELS}, engine="numpy").model
    expected = model.predict(columns)["confidence_label"]
    for given in pictures.astype(dtype), {"pixels": pictures.astype(dtype)}:
        assert model.predict(given)["confidence_label"] == pytest.approx(expected)
