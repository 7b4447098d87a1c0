"""The checks of layers that take shapes, several sources, or settings with no default."""

import pytest

from nnspec.registry import load_registry
from nnspec.testing import check_plugin

SOURCE = """
    from dataclasses import dataclass

    import numpy as np

    from nnspec import hookimpl
    from nnspec.protocols import Count, WrongShape

    @dataclass(frozen=True)
    class Gate:
        stacked = True

        def start(self, inputs, random):
            return {"gains": np.ones(inputs)}

        def forward(self, x, p):
            value, gate = x
            return value * np.tanh(gate * p["gains"])

    @dataclass(frozen=True)
    class Roots:
        copies: Count
        channels: int = 3
        shaped = True

        def start(self, shape, random):
            if shape[2:] != (self.channels,):
                raise WrongShape("needs other channels")
            return {}

        def forward(self, x, p):
            return np.tile(np.sqrt(x * x), self.copies)

    @hookimpl
    def nnspec_layers():
        return [Gate, Roots]
"""


@pytest.fixture
def findings(write):
    registry = load_registry([write("own.py", SOURCE)])
    return lambda name, settings=None: check_plugin(registry, *registry.named(name), settings)


def test_a_layer_of_several_sources_passes(findings):
    assert {finding.status for finding in findings("gate")} == {"passed"}


def test_a_fault_is_found_at_a_shape_and_a_count_that_the_layer_takes(findings):
    [failed] = (finding for finding in findings("roots") if finding.status != "passed")
    assert failed.check == "stays finite" and "gradient by the inputs" in failed.detail


def test_a_layer_that_takes_no_shape_is_told_what_was_tried(findings):
    [failed] = (x for x in findings("roots", {"channels": 99}) if x.status == "failed")
    assert "needs other channels (with 6 × 6 × 2 inputs; no small picture" in failed.detail
