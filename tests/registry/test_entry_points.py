import os
from importlib.metadata import entry_points

from nnspec.registry import load_registry, loading


def test_packages_are_scanned_again_only_when_one_comes_or_goes(tmp_path, monkeypatch):
    scans = []

    def scan(group):
        scans.append(group)
        return entry_points(group=group)

    def find_broken():
        return [x for x in load_registry().diagnostics if "`latecomer`" in x.message]

    monkeypatch.setattr(loading, "entry_points", scan)
    os.utime(tmp_path, (0, 0))  # so that the change shows, however coarse the clock is
    monkeypatch.syspath_prepend(tmp_path)
    assert not find_broken() and not find_broken()
    assert len(scans) == 1

    record = tmp_path / "latecomer-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: latecomer\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[nnspec]\nmain = no_such_module\n")
    assert find_broken()

    record.rename(tmp_path / "removed")
    os.utime(tmp_path, (1, 1))
    assert not find_broken()
