import os

import pytest

from nnspec.diagnostics import SpecError
from nnspec.support.files import check_destination, replacing, write_file

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links, modes and pipes")


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(write):
    path = write("out", "old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]


@posix
def test_a_link_and_a_mode_survive(write, tmp_path):
    (path := write("out", "old")).chmod(0o600)
    (link := tmp_path / "link").symlink_to(path)
    write_file(link, "né")
    assert (link.is_symlink(), path.read_bytes(), path.stat().st_mode & 0o777) == (
        True,
        "né".encode(),
        0o600,
    )


@posix
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    check_destination(pipe, replace=False)
    write_file(pipe, "rows")
    assert (os.read(reader, 9), pipe.is_fifo()) == (b"rows", True)
    os.close(reader)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "a folder"),
        ("no/out", "no folder"),
        ("twin", "reads it"),
        ("other", "it exists"),
        pytest.param("x" * 999, "too long", marks=posix),
    ],
    ids=["folder", "no folder", "input", "exists", "long"],
)
def test_a_bad_destination_is_refused_with_its_cause(write, tmp_path, name, cause):
    source, _ = write("data", "rows"), write("other", "mine")
    (tmp_path / "twin").hardlink_to(source)
    with pytest.raises(SpecError, match=cause):
        check_destination(tmp_path / name, [source], replace=False)
