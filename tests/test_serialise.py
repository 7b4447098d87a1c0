"""Records as JSON, read back by their annotations."""

from dataclasses import dataclass
from typing import Literal

import pytest

from nnspec.support.serialise import Codec


@dataclass(frozen=True)
class Leaf:
    size: float
    side: Literal["left", "right"] = "left"


@dataclass(frozen=True)
class Branch:
    parts: tuple["Leaf | Branch", ...]
    depth: int | None = None


TREE = Branch((Leaf(1.5), Branch((Leaf(2.0, "right"),), 1)))
TAGGED = Codec({Leaf: "tip", Branch: "fork"})


@pytest.mark.parametrize("codec", [Codec(), TAGGED])
def test_a_value_comes_back(codec):
    assert codec.load(codec.dump(TREE), Branch) == TREE


def test_the_tag_is_not_the_name_of_the_class():
    assert TAGGED.dump(Leaf(1.0)) == {"type": "tip", "size": 1.0, "side": "left"}


def test_only_an_untagged_record_may_leave_out_its_defaults():
    assert Codec().load({"size": 1}, Leaf) == Leaf(1.0)
    with pytest.raises(ValueError, match="malformed tip"):
        TAGGED.load({"type": "tip", "size": 1}, Leaf)


@pytest.mark.parametrize(
    "data",
    [
        {},
        [],
        {"parts": [], "depth": 1.5},
        {"parts": [], "depth": True},
        {"parts": [], "other": 1},
        {"parts": [{"size": float("nan")}]},
        {"parts": [{"size": 10**400}]},
        {"parts": [{"size": 1, "side": "up"}]},
        {"parts": [None]},
    ],
)
def test_a_wrong_shape_is_refused(data):
    with pytest.raises(ValueError, match="malformed"):
        Codec().load(data, Branch)
