"""Tables whose rows are pictures."""

import numpy as np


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
