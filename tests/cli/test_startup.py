"""What a start keeps for the next one must never change a result."""

import dataclasses
import marshal
import sys

import pytest

from nnspec.support.startup import beside_bytecode, cached_dataclass_code


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "pycache_prefix", str(tmp_path))
    return beside_bytecode("dataclasses")


def make_point(default):
    with cached_dataclass_code():
        point = dataclasses.make_dataclass("Point", [("x", int, default)], frozen=True)
    assert (point().x, repr(point(5)), point(5) == point(5)) == (default, "Point(x=5)", True)


def test_a_later_start_reuses_the_code_of_dataclasses_with_their_own_defaults(cache):
    cache.parent.mkdir(parents=True)
    make_point(1)
    written = cache.stat()
    assert any("__init__" in source for source in marshal.loads(cache.read_bytes()))
    make_point(2)
    assert cache.stat().st_ino == written.st_ino
    assert "exec" not in vars(dataclasses)


def test_a_damaged_cache_or_a_missing_folder_does_no_harm(cache):
    make_point(1)
    cache.parent.mkdir(parents=True)
    cache.write_bytes(b"{damaged")
    make_point(1)
    assert marshal.loads(cache.read_bytes())
