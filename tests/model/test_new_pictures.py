"""A model of pictures, given new ones as folders, files and arrays."""

import csv
import io
import runpy
import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import nnspec
from nnspec.sklearn import SpecClassifier

NETWORK = "network { hidden 3 tanh }\nstop when epoch >= 3\n"
PICTURES = np.random.default_rng(0).integers(100, size=(12, 3, 4), dtype=np.uint8)
PICTURES[:, 0] = 0
PICTURES[6:, 1] += 100
LABELS = ["cat"] * 6 + ["dog"] * 6
FILES = [f"{label}/{number}.png" for number, label in enumerate(LABELS)]


def save_all(folder, pictures, names=FILES):
    for name, picture in zip(names, pictures, strict=False):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / name)
    return folder


def rows_of(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


@pytest.fixture
def model(run_text, tmp_path):
    """A model of grey pictures, which is also saved as `m`."""
    save_all(tmp_path / "pets", PICTURES)
    run_text(f'data "pets"\npredict label\n{NETWORK}', engine="numpy").model.save(tmp_path / "m")
    return nnspec.load(tmp_path / "m")


def test_predict_writes_the_file_any_label_and_no_pixel(model, cli, tmp_path):
    rows = rows_of(cli("predict", "m", "pets"))
    added = ["predicted_label", "confidence_label", "label=cat", "label=dog"]
    assert list(rows[0]) == ["file", "label", *added]
    assert [row["file"] for row in rows] == FILES
    strengths = [float(row["label=dog"]) for row in rows]
    assert np.allclose(strengths, model.predict(PICTURES)["label=dog"], atol=1e-6)
    save_all(tmp_path / "flat", np.stack([PICTURES] * 3, axis=-1), ["a.bmp"])
    for data in ("flat", "flat/a.bmp"):
        [row] = rows_of(cli("predict", "m", data))
        assert list(row) == ["file", *added] and row["label=dog"] == rows[0]["label=dog"]
    for data in ("pets", "pets", "flat"):  # earlier answers may be replaced
        cli("predict", "m", data, "-o", "answers.csv")


def test_explain_and_evaluate_take_a_folder(model, cli, cli_json, tmp_path):
    row = rows_of(cli("explain", "m", "pets"))[0]
    assert "effect_x12" in row and "x12" not in row
    from_arrays = model.evaluate({"image": PICTURES, "label": LABELS})["log_loss"]
    assert cli_json("evaluate", "m", "pets")["log_loss"] == pytest.approx(from_arrays)
    assert model.evaluate(tmp_path / "pets")["log_loss"] == pytest.approx(from_arrays)
    assert model.explain(tmp_path / "pets")["file"].tolist() == FILES


def test_another_size_is_refused_with_both_and_the_advice_works(model, cli, tmp_path):
    save_all(tmp_path / "turned", PICTURES.transpose(0, 2, 1))
    refusal = cli("predict", "m", "turned", status=None).stderr
    assert "is 4 × 3, and the training pictures are 3 × 4" in refusal
    assert "--read 'size=[3, 4]'" in refusal
    assert len(rows_of(cli("predict", "m", "turned", "--read", "size=[3, 4]"))) == 12
    with pytest.raises(nnspec.SpecError, match=r"4 × 3 × 1, and the training .* 3 × 4 × 1"):
        model.predict(PICTURES.transpose(0, 2, 1))


def test_a_stored_size_resizes_new_pictures(run_text, tmp_path):
    save_all(tmp_path / "pets", PICTURES)
    text = f'data images("pets", size = [2, 2])\npredict label\n{NETWORK}'
    model = run_text(text, engine="numpy").model
    large = PICTURES[7].repeat(5, axis=0).repeat(3, axis=1)
    small = np.asarray(Image.fromarray(large).resize((2, 2), Image.Resampling.BICUBIC))
    answers = model.predict(save_all(tmp_path / "large", [large]))
    assert answers["label=dog"] == pytest.approx(model.predict(small)["label=dog"])


def test_every_form_of_an_array_gives_the_same_answers(model):
    expected = model.predict(PICTURES)["label=dog"]
    forms = [PICTURES[..., None], PICTURES.astype(float), list(PICTURES), {"image": PICTURES}]
    for form in (*forms, PICTURES.reshape(12, -1), PICTURES[0], np.tile(PICTURES, (50, 1, 1))):
        answers = model.predict(form)["label=dog"][:12]
        assert np.allclose(answers, expected[: len(answers)], atol=1e-6)


def test_pixels_get_one_warning_at_most(model):
    def messages(pictures):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.predict(pictures)
        return [str(warning.message) for warning in caught]

    assert messages(255 - PICTURES) == []
    [far] = messages(PICTURES + 1000.0)
    assert "`x1..x12` has 144 values far outside its training range, 0 to 255" in far
    [dim] = messages(PICTURES / 255)
    assert "do not divide them by 255" in dim
    assert messages(np.concatenate([PICTURES[:1] / 255, PICTURES])) == []  # one dark picture


def test_a_model_that_learnt_from_a_table_needs_pictures_with_its_pixels(run_text):
    columns = {f"x{at}": cells for at, cells in enumerate(PICTURES.reshape(12, -1).T, 1)}
    data = {**columns, "label": LABELS}
    model = run_text(f"predict label\ninputs x1..x12\n{NETWORK}", data=data, engine="numpy").model
    assert len(model.predict(PICTURES)) == 12
    with pytest.raises(nnspec.SpecError, match="36 values"):
        model.predict(np.stack([PICTURES] * 3, axis=-1))


def test_training_from_a_model_reads_pictures_as_it_did(model, compile_text, tmp_path):
    colours = np.random.default_rng(1).integers(256, size=(12, 3, 4, 3), dtype=np.uint8)
    save_all(tmp_path / "colour", colours)
    program = compile_text(f'data "colour"\npredict label\n{NETWORK}', from_model=model)
    assert program.compiled.dataset.picture.shape == (3, 4, 1)
    assert not any("`file`" in note.message for note in program.compiled.diagnostics)
    with pytest.raises(nnspec.SpecError, match="3 × 4 × 3"):
        compile_text("predict label", data={"image": colours, "label": LABELS}, from_model=model)


def test_init_writes_a_spec_that_checks(cli, tmp_path):
    save_all(tmp_path / "pets", [*PICTURES[:11], PICTURES[11, :2]])
    cli("init", "pets", "-o", "pets.nn")
    text = (tmp_path / "pets.nn").read_text()
    assert 'data images("pets", size = [3, 4])' in text and "predict label as class" in text
    assert "warning" not in cli("check", "pets.nn").output


def test_an_estimator_takes_pictures():
    estimator = SpecClassifier(NETWORK, engine="numpy").fit(PICTURES, LABELS)
    assert estimator.model_.source.picture.shape == (3, 4, 1)
    expected = estimator.model_.predict(PICTURES)["y=dog"]
    assert np.allclose(estimator.predict_proba(PICTURES)[:, 1], expected)


def images_in_every_mode():
    grey = Image.fromarray(PICTURES[7])
    colour = Image.fromarray(PICTURES[5:8].transpose(1, 2, 0))
    clear, turned = colour.copy(), grey.rotate(90, expand=True)
    clear.putalpha(grey)
    turned.getexif()[0x0112] = 6
    turned.info["exif"] = turned.getexif().tobytes()
    deep = Image.fromarray(PICTURES[7].astype(np.uint16) * 300)
    return [grey, colour, colour.quantize(5), grey.convert("1"), deep, clear, turned]


@pytest.mark.parametrize("grey", ["true", "false"])
def test_pillow_images_are_read_as_their_files_are(run_text, tmp_path, grey):
    save_all(tmp_path / "pets", PICTURES)
    text = f'data images("pets", grey = {grey})\npredict label\n{NETWORK}'
    model, images = run_text(text, engine="numpy").model, images_in_every_mode()
    (tmp_path / "new").mkdir()
    for number, image in enumerate(images):
        image.save(tmp_path / f"new/{number}.png", exif=image.getexif())
    expected = model.predict(tmp_path / "new")["label=dog"]
    model.export(tmp_path / "pets.py")
    exported = runpy.run_path(tmp_path / "pets.py")["predict"]
    assert np.allclose([exported(image)["label=dog"] for image in images], expected, atol=1e-6)
    assert np.allclose(model.predict(images)["label=dog"], expected, atol=1e-6)
    for one in (images[2], {"image": images[2]}):
        assert np.allclose(model.predict(one)["label=dog"], expected[2], atol=1e-6)


def test_a_frame_may_have_a_picture_in_each_cell(model, run_text):
    expected = model.predict(PICTURES)["label=dog"]
    for cells in (PICTURES, PICTURES.reshape(12, -1), map(Image.fromarray, PICTURES)):
        frame = pd.DataFrame({"image": pd.Series(list(cells), dtype=object), "label": LABELS})
        for data in (frame, frame["image"]):
            assert np.allclose(model.predict(data)["label=dog"], expected, atol=1e-6)
    trained = run_text(f"predict label\n{NETWORK}", data=frame, engine="numpy").model
    assert trained.source.picture.shape == (3, 4, 1)
    frame.loc[3, "image"] = None
    with pytest.raises(nnspec.SpecError, match="row 4 holds no picture"):
        model.predict(frame)


def test_a_column_of_flat_arrays_is_no_input(compile_text):
    frame = pd.DataFrame({"v": list(PICTURES[:, 1]), "age": PICTURES[:, 2, 0], "label": LABELS})
    compiled = compile_text(f"predict label\n{NETWORK}", data=frame).compiled
    assert [x.name for x in compiled.fitted.encoding.fields] == ["age"]
    assert "`v` has an array in each cell" in compiled.diagnostics[0].message


def test_evaluate_scores_only_the_held_out_folder(model, cli, cli_json, tmp_path):
    save_all(tmp_path / "root/train", PICTURES)
    save_all(tmp_path / "root/test", PICTURES[4:9], FILES[4:9])
    assert cli_json("evaluate", "m", "root") == cli_json("evaluate", "m", "root/test")
    assert "only its test part is scored: 5 of 17 rows" in cli("evaluate", "m", "root").stderr


def test_a_folder_that_cannot_be_scored_is_told_what_to_change(model, cli, write, tmp_path):
    save_all(tmp_path / "flat", PICTURES, ["1.png", "2.png"])
    write("flat.nn", 'data "flat"\npredict label')
    for command in (("evaluate", "m", "flat"), ("check", "flat.nn")):
        assert "label is the name of its folder" in cli(*command, status=None).stderr
    save_all(tmp_path / "plural", PICTURES, ["cat/1.png", "dogs/1.png"])
    assert "rename them" in cli("evaluate", "m", "plural", status=None).stderr
    with pytest.raises(nnspec.SpecError, match="rename them"):
        model.evaluate(tmp_path / "plural")


def test_a_pixel_out_of_range_is_no_code_for_a_gap(model):
    with pytest.warns(nnspec.SpecWarning, match="check the pictures' scale"):
        model.predict(np.full((1, 3, 4), 9999.0))


def test_a_folder_may_go_on_from_a_table_with_a_shape(run_text, compile_text, tmp_path):
    columns = {f"x{at}": cells for at, cells in enumerate(PICTURES.reshape(12, -1).T)}
    text = "predict label\nnetwork { shape [3, 4]; layer conv(1, 2) }\nstop when epoch >= 1"
    first = run_text(text, data={**columns, "label": LABELS}, engine="numpy").model
    save_all(tmp_path / "pets", PICTURES)
    text = 'data "pets"\npredict label\nstop when epoch >= 0'
    result = run_text(text, from_model=first, engine="numpy")
    answers = result.model.predict(tmp_path / "pets")["label=dog"]
    assert np.allclose(answers, first.predict(PICTURES)["label=dog"], atol=1e-6)
