"""Folders of pictures, as people keep them."""

import io
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from nnspec import SpecError
from nnspec.dataset import choose_reader_call, reading
from nnspec.playground.folder import Folder
from nnspec.plugins.readers import images
from nnspec.plugins.readers.images import Images
from nnspec.registry import Registry

GREY = np.random.default_rng(0).integers(256, size=(6, 8), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(256, size=(6, 8, 3), dtype=np.uint8)
SPEC = "\npredict label\nnetwork { hidden 4 tanh }\nstop when epoch >= 1\n"


@pytest.fixture
def save(write):
    """Saves an array or a Pillow image in the test's folder, as PNG unless `format` is given."""

    def save(name, picture=GREY, format="PNG", **options):
        stream = io.BytesIO()
        image = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
        image.save(stream, format, **options)
        return write(name, stream.getvalue())

    return save


@pytest.fixture
def save_classes(save):
    """Saves four different pictures in each class."""
    random = np.random.default_rng(2)

    def save_classes(folder, shape=(6, 8), classes=("cat", "dog")):
        for label in classes:
            for number in range(4):
                save(f"{folder}/{label}/{number}.png", random.integers(256, size=shape, dtype="u1"))

    return save_classes


def read(path, **options):
    return Images(str(path), **options).read()


def pixels_of(table):
    cells = np.column_stack([table[name].cells for name in table.picture.columns])
    return cells.reshape(len(table), *table.picture.shape)


def refusal(action, *arguments, **options):
    with pytest.raises(SpecError) as caught:
        action(*arguments, **options)
    return caught.value.diagnostics[0]


def test_the_columns_are_file_label_and_bytes_row_by_row(save, tmp_path):
    for name in ("b/10.png", "b/inner/1.png", "b/2.png", "a/_DSC1.PNG"):
        save(name, COLOUR)
    table = read(tmp_path)
    assert table.names[:4] == ("file", "label", "x1", "x2")
    assert table["file"].texts() == ["a/_DSC1.PNG", "b/2.png", "b/10.png", "b/inner/1.png"]
    assert table["label"].texts() == ["a", "b", "b", "b"]
    assert pixels_of(table).dtype == np.uint8 and (pixels_of(table) == COLOUR).all()


def test_a_grey_picture_is_the_same_in_every_lossless_form(save, tmp_path):
    image = Image.fromarray(GREY)
    for format in ("BMP", "GIF", "TIFF", "PPM"):
        save(f"a/{format}.png", format=format)
    save("a/no_ending", format="GIF")
    save("a/1.WebP", format="WEBP", lossless=True)
    for mode in ("RGB", "RGBA", "LA", "P", "CMYK"):
        save(f"a/{mode}.tif", image.convert(mode), "TIFF")
    for format in ("PNG", "TIFF", "PPM"):
        save(f"a/deep_{format}.pgm", GREY.astype(np.uint16) * 257, format)
    pictures = pixels_of(read(tmp_path))
    assert pictures.shape == (14, 6, 8, 1) and (pictures[..., 0] == GREY).all()


def test_one_bit_is_black_or_white_and_sixteen_keep_their_fractions(save):
    assert (pixels_of(read(save("1.png", GREY > 99)))[0, ..., 0] == 255 * (GREY > 99)).all()
    dim = pixels_of(read(save("16.png", GREY.astype(np.uint16))))
    assert np.allclose(dim[0, ..., 0], GREY / 257)


@pytest.mark.parametrize("size", [None, (3, 5)])
@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_a_rotation_tag_is_followed(save, tmp_path, format, size):
    exif = Image.Exif()
    exif[0x0112] = 6
    save("a/1.png", np.rot90(COLOUR), format, exif=exif, lossless=True)
    save("a/2.png", COLOUR)
    tagged, upright = pixels_of(read(tmp_path, size=size))
    assert (tagged == upright).all()


@pytest.mark.parametrize("size", [None, (3, 5)])
def test_what_is_transparent_is_white_whatever_hides_under_it(save, tmp_path, size):
    is_clear = GREY > 128
    for hidden in (0, 77):
        colours = np.where(is_clear[..., None], hidden, COLOUR)
        save(f"a/{hidden}.png", np.dstack([colours, 255 * ~is_clear]).astype(np.uint8))
    keyed = np.where(is_clear[..., None], 7, COLOUR).astype(np.uint8)
    save("a/keyed.png", keyed, transparency=(7, 7, 7))
    save("a/white.png", np.where(is_clear[..., None], 255, COLOUR).astype(np.uint8))
    pictures = pixels_of(read(tmp_path, size=size))
    assert (pictures == pictures[-1]).all()


@pytest.mark.parametrize("size", [None, (12, 16)])
@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_photograph_is_turned_upright(save, tmp_path, mode, size):
    upright, exif = Image.fromarray(COLOUR).resize((201, 150)), Image.Exif()
    exif[0x0112] = 6
    save("a/1.jpg", upright.convert(mode).rotate(90, expand=True), "JPEG", exif=exif, quality=98)
    save("a/2.png", upright)
    photograph, exact = pixels_of(read(tmp_path, size=size)).astype(float)
    assert np.abs(photograph - exact).mean() < 3


def test_grey_among_colour_gets_three_channels_unless_grey_is_asked_for(save, tmp_path):
    save("a/1.png"), save("a/2.png", COLOUR)
    assert (pixels_of(read(tmp_path))[0] == GREY[..., None]).all()
    grey = pixels_of(read(tmp_path, grey=True))[1, ..., 0]
    assert np.abs(grey - COLOUR @ [0.299, 0.587, 0.114]).max() <= 0.51


def test_a_large_photograph_shrinks_as_if_it_were_decoded_whole(save):
    photograph = Image.fromarray(COLOUR).resize((1001, 750), Image.Resampling.BICUBIC)
    path = save("big.jpg", photograph, "JPEG", quality=95)
    whole = np.asarray(Image.open(path).resize((16, 12), Image.Resampling.BICUBIC), float)
    assert np.abs(pixels_of(read(path, size=(12, 16)))[0] - whole).mean() < 1.5


def test_clutter_is_passed_over_and_other_files_are_noted(save, write, tmp_path):
    save("d/a/1.png"), save("d/_b/1.png"), save("elsewhere/1.png"), save("d/cover.png", GREY[:2])
    for name in (".DS_Store", "a/._1.png", "a/Thumbs.db", "__MACOSX/a/1.png", "a/.git/1.png"):
        write(f"d/{name}", b"\0")
    write("d/README.md", "BM"), (tmp_path / "d/none").mkdir()
    links = {"a/up": "..", "a/out": "../..", "a/b": "../_b", "c": "../elsewhere"}
    for link, target in links.items():
        (tmp_path / "d" / link).symlink_to(target)
    table = read(tmp_path / "d")
    assert table["file"].texts() == ["_b/1.png", "a/1.png", "c/1.png"]
    noted = [note.message.rpartition(" ")[2] for note in table.notes]
    assert noted == ["`README.md`", "`none`", "`cover.png`"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_unicode_can_be_written(save, tmp_path):
    save(os.fsdecode(b"a/caf\xe9.png"))
    assert read(tmp_path)["file"].texts() == ["a/caf\\xe9.png"]


@pytest.mark.parametrize("format", ["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM"])
@pytest.mark.parametrize("share", [0, 0.1, 0.9])
def test_a_truncated_picture_is_named(save, tmp_path, format, share):
    noise = np.random.default_rng(0).integers(256, size=(40, 40), dtype=np.uint8)
    save("a/good.png", noise)
    content = (path := save("a/cut.png", noise, format)).read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    fault = refusal(read, tmp_path)
    assert (fault.code, fault.span.file) == ("damaged-picture", str(path))


def test_an_unreadable_format_and_a_broken_link_are_named(save, write, tmp_path):
    save("one/a/1.png"), write("one/a/2.HEIC", b"\0\0\0\x18ftypheic")
    assert "`2.HEIC` is in a format" in refusal(read, tmp_path / "one").message
    save("two/a/1.png"), (tmp_path / "two/a/2.png").symlink_to("2.png")
    assert "`a/2.png` cannot be read" in refusal(read, tmp_path / "two").message


@pytest.mark.parametrize("side", [12_000, 100_000])
def test_an_enormous_picture_is_refused_by_its_header(save, side):
    content = (path := save("huge.png")).read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + zlib.crc32(header).to_bytes(4) + content[33:])
    assert "the limit is 120,000,000" in refusal(read, path, size=(8, 8)).message


def test_too_many_pixels_are_refused_before_any_is_decoded(save, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "read_pixels", lambda *_, **__: pytest.fail("decoded"))
    assert "size = [32, 32]" in refusal(read, save("big.png", np.zeros((500, 500), "u1"))).help
    monkeypatch.setattr(images, "MOST_PIXEL_CELLS", 50)
    save("d/a/1.png"), save("d/a/2.png")
    assert "size = [5, 5]" in refusal(read, tmp_path / "d").help


@pytest.mark.parametrize("odd", [GREY[:5], GREY.T])
def test_several_sizes_need_size_and_the_advice_works(save, save_classes, compile_text, odd):
    save_classes("d"), save("d/dog/odd.png", odd)
    fault = refusal(compile_text, 'data "d"' + SPEC)
    assert fault.message.startswith("`dog/odd.png` is ") and fault.message.endswith("is 6 × 8")
    assert compile_text(fault.help.split("`")[1] + SPEC).compiled.dataset.picture.shape == (6, 8, 1)


def test_folders_named_by_numbers_or_as_gaps_are_classes(save_classes, compile_text):
    save_classes("d", classes=("10", "2", "1")), save_classes("e", classes=("NA", "null", "train"))
    assert compile_text('data "d"' + SPEC).plan.targets[0].classes == ("1", "2", "10")
    assert compile_text('data "e"' + SPEC).plan.targets[0].classes == ("NA", "null", "train")


def test_a_lone_folder_round_the_classes_is_no_class(save_classes, tmp_path):
    save_classes("d/unpacked/pets"), save_classes("one", classes=["cat"])
    assert read(tmp_path / "d")["label"].labels().present == ("cat", "dog")
    assert read(tmp_path / "one")["label"].labels().present == ("cat",)


def test_the_live_page_follows_no_link_out_of_its_folder(save_classes, tmp_path):
    save_classes("root/d"), save_classes("private"), (tmp_path / "tray").mkdir()
    root = (tmp_path / "root").resolve()
    registry = Registry(locate=Folder(root, root, tmp_path / "tray").locate)
    call = choose_reader_call("d", registry, root)
    assert len(reading.read(call, registry, root)) == 8
    (root / "d/more").symlink_to(tmp_path / "private")
    assert refusal(reading.read, call, registry, root).code == "outside-folder"


def test_train_and_test_above_the_classes_are_parts(save_classes, compile_text):
    save_classes("d/Train"), save_classes("d/test_set"), save_classes("d/val")
    compiled = compile_text('data "d"' + SPEC).compiled
    files, rows = np.array(compiled.dataset.table.places.files[1:]), compiled.fitted.rows
    assert all("/test_set/" in file for file in files[rows.test]) and len(rows.test) == 8
    assert all("/val/" in file for file in files[rows.validation]) and len(rows.train) == 8
    save_classes("d/extra")
    data, split = refusal(compile_text, 'data "d"' + SPEC).help.split("`")[1::2]
    assert len(compile_text(data + SPEC + split).compiled.fitted.rows.test) == 8


def test_a_test_folder_follows_the_size_and_colour_of_training(save_classes, compile_text):
    save_classes("grey"), save_classes("colour", (6, 8, 3)), save_classes("large", (9, 9, 3))

    def shape_of(data, test):
        text = f'data images({data}){SPEC}split {{ test images("{test}") }}'
        return compile_text(text).compiled.dataset.picture.shape

    assert shape_of('"grey"', "colour") == (6, 8, 1)
    assert shape_of('"colour"', "grey") == (6, 8, 3)
    assert shape_of('"grey", size = [4, 5]', "large") == (4, 5, 1)
    message = refusal(shape_of, '"grey"', "large").message
    assert message == "`cat/0.png` is 9 × 9, and the training pictures are 6 × 8"


def test_listing_the_readers_does_not_import_pillow():
    code = "import sys, nnspec.registry as r; list(r.Registry()); sys.exit('PIL' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def parts_of(compiled):
    rows = compiled.fitted.rows
    return len(rows.train), len(rows.validation), len(rows.test)


def codes_of(compiled):
    return [diagnostic.code for diagnostic in compiled.diagnostics]


@pytest.mark.parametrize(
    ("folders", "parts"),
    [
        (["seg_train/seg_train", "seg_test/seg_test"], (8, 0, 8)),
        (["train/a/b", "test", "val/val"], (8, 8, 8)),
        (["train", "eval"], (8, 0, 8)),
        (["train", "eval", "test"], (8, 8, 8)),
        (["train", "val", "hold-out"], (8, 8, 8)),
    ],
)
def test_folders_of_parts_are_no_classes(save_classes, compile_text, folders, parts):
    for folder in folders:
        save_classes(f"d/{folder}")
    compiled = compile_text('data "d"' + SPEC).compiled
    assert compiled.plan.targets[0].classes == ("cat", "dog") and parts_of(compiled) == parts
    assert codes_of(compiled) == ["declared-parts"]


def test_folders_that_hold_the_same_folders_may_be_parts(save_classes, tmp_path):
    for folder in ("d/train", "d/unseen", "e/first", "e/second"):
        save_classes(folder)
    assert "may be parts and not classes" in refusal(read, tmp_path / "d").message
    assert [note.severity for note in read(tmp_path / "e").notes] == ["warning"]


def test_a_held_out_folder_that_is_no_class_gives_no_label(save_classes, tmp_path):
    save_classes("d/train", classes=("cat/images", "dog/images"))
    save_classes("d", classes=("val/images", "test/images"))
    table = read(tmp_path / "d")
    assert table["label"].labels().present == ("cat", "dog") and len(table) == 8
    assert any("`val/images` is not named for a class" in note.message for note in table.notes)


@pytest.mark.parametrize("part", ["val", "test"])
def test_a_class_that_is_only_held_out_is_named(save_classes, compile_text, part):
    save_classes("d/train"), save_classes(f"d/{part}", classes=("cat", "fox"))
    warning = compile_text('data "d"' + SPEC).compiled.diagnostics[-1]
    assert warning.code == "untrained-class" and "`fox`" in warning.message


@pytest.mark.parametrize(("test", "parts"), [("25%", (12, 0, 4)), ('"more"', (16, 0, 8))])
def test_a_stated_part_pools_the_folders_and_says_so(save_classes, compile_text, test, parts):
    save_classes("d/train"), save_classes("d/test"), save_classes("more")
    compiled = compile_text(f'data "d"{SPEC}split {{ test {test} }}').compiled
    assert parts_of(compiled) == parts and codes_of(compiled) == ["replaced-part"]


def test_advice_names_no_option_that_the_reader_lacks(save_classes, compile_text):
    save_classes("d", classes=("cat", "cat.", "dog"))
    [warning] = compile_text('data "d"' + SPEC).compiled.diagnostics
    assert warning.help == "if they are one, rename them in the data itself"


def test_pictures_that_are_all_the_same_get_a_warning(save, compile_text):
    for name in ("a/1", "a/2", "b/1", "b/2"):
        save(f"d/{name}.png")
    assert "constant-column" in codes_of(compile_text('data "d"' + SPEC).compiled)
    save("d/b/2.png", GREY[::-1])
    assert "constant-column" not in codes_of(compile_text('data "d"' + SPEC).compiled)


def test_several_damaged_pictures_are_named_and_the_rest_counted(save, write, tmp_path):
    content = save("a/good.jpg", format="JPEG").read_bytes()
    write("a/cut.jpg", content[:-20])  # which only decoding shows
    for number in range(7):
        write(f"b/{number}.png", b"no picture")
    message = refusal(read, tmp_path).message
    assert "`a/cut.jpg`, `b/1.png`" in message and "and 2 more cannot be read" in message


def test_an_absurd_size_is_refused_before_the_folder_is_read(compile_text):
    text = 'data images("nowhere", size = [1000000000, 1000000000])' + SPEC
    assert refusal(compile_text, text).code == "wrong-argument"
