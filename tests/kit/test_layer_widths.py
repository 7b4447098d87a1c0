"""Layers that take only some numbers of inputs."""

import pytest

from nnspec.registry import load_registry
from nnspec.testing import check_plugin

SOURCE = """
    from dataclasses import dataclass

    import numpy as np
    from numpy.lib.stride_tricks import sliding_window_view

    from nnspec import hookimpl

    @dataclass(frozen=True)
    class Patches:
        size: int = 7
        channels: int = 1
        sorts: bool = False

        def start(self, inputs, random):
            return {"kernel": random.normal(0, 0.1, self.channels * self.size**2)}

        def forward(self, x, p):
            side = round((x.size / self.channels) ** 0.5)
            picture = x.reshape(side, side, self.channels)
            patches = sliding_window_view(picture, (self.size, self.size), axis=(0, 1))
            sums = patches.reshape(-1, p["kernel"].size) @ p["kernel"]
            return np.sort(sums) if self.sorts else np.tanh(sums)

    @dataclass(frozen=True)
    class Exactly:
        count: int = 187

        def start(self, inputs, random):
            return {"gain": np.ones(self.count)}

        def forward(self, x, p):
            return x.reshape(self.count) * p["gain"]

    @hookimpl
    def nnspec_layers():
        return [Patches, Exactly]
"""


def findings(write, name, **settings):
    registry = load_registry([write("shaped.py", SOURCE)])
    return check_plugin(registry, *registry.named(name), settings)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("patches", {}), ("patches", {"size": 3, "channels": 3}), ("exactly", {})],
)
def test_a_working_layer_passes(write, name, settings):
    assert {each.status for each in findings(write, name, **settings)} == {"passed"}


def test_a_fault_is_shown_at_a_width_that_the_layer_takes(write):
    [failed] = (each for each in findings(write, "patches", sorts=True) if each.status == "failed")
    assert "`sort`" in failed.detail


def test_a_layer_that_takes_no_width_is_told_which_were_tried(write):
    found = findings(write, "exactly", count=1031)
    [failed] = (each for each in found if each.status == "failed")
    assert "no number of inputs up to 1,024" in failed.detail and "reshape" in failed.detail
