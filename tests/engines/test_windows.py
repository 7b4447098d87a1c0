"""Windows grows a stack a page at a time, so a larger frame must first touch each of its pages."""

import re

import numpy as np
import pytest

jit = pytest.importorskip("nnspec.engines.native.jit")

PAGE = 4096
LARGE_FRAMES = f"""
    predict kind
    network {{ {"hidden 30 gelu; " * 6} }}
    train {{ batch 64; precision double }}
    stop when epoch >= 2
"""


@pytest.fixture
def assembly(start, table, monkeypatch):
    def assembly(triple):
        run = start(LARGE_FRAMES, table(rows=80))
        native, processor = (
            run.compiled_task._native,
            jit.Processor(triple, "haswell", "+avx2,+fma"),
        )
        monkeypatch.setattr(native, "processor", processor)
        source, _ = native.emit(native.entry(run.stopping))
        return source.module.listing("assembly")

    return assembly


def unprobed_frames(listing):
    return [int(size) for size in re.findall(r"subq\s+\$(\d+), %rsp", listing)]


def test_large_frames_are_probed_on_windows_alone(assembly):
    linux, windows = map(assembly, ["x86_64-unknown-linux-gnu", "x86_64-pc-windows-msvc"])
    assert max(unprobed_frames(linux)) > PAGE and "chkstk" not in linux
    assert max(unprobed_frames(windows), default=0) < PAGE and "__chkstk" in windows


def test_large_frames_run(finish, table):
    data = table(rows=80)
    native, reference = (finish(LARGE_FRAMES, data, engine) for engine in ("native", "numpy"))
    assert native.compiled_task.engine == "native"
    np.testing.assert_allclose(
        native.networks()[0].weights, reference.networks()[0].weights, atol=1e-6
    )
