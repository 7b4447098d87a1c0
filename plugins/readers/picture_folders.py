"""What a tree of folders says of its pictures: each one's class, and whether it is held out."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nnspec.diagnostics import Diagnostic, Span, error
from nnspec.plugins.readers import picture_files
from nnspec.support.files import first_bytes, is_hidden, walk
from nnspec.table.formats import PICTURE_SIGNATURE
from nnspec.table.table import TEST, TRAIN, VALIDATION
from nnspec.wording import as_string, listed, tidy

SUFFIXES = (*picture_files.SUFFIXES, *picture_files.UNREADABLE_SUFFIXES)
_PART_WORDS = {TRAIN: "train(ing)?", VALIDATION: "val(id|idation)?|dev", TEST: "test(ing)?"}
_HELD_OUT_WORDS = "eval(uation)?|h[eo]ld[-_ ]?out"  # of a part that may be either


class PictureFile(NamedTuple):
    """A picture's file, and what its place among the folders says of it."""

    path: Path
    name: str  # within the data's folder
    label: str = ""  # empty outside every class
    part: int = TRAIN


def list_pictures(path: Path) -> tuple[list[PictureFile], list[Diagnostic]]:
    """Lists the pictures in the order of their names, with notes on what else is there."""
    if not path.is_dir():
        return [PictureFile(path, _as_text(path.name))], []
    names, others, notes = list[str](), list[str](), list[Diagnostic]()
    for name, is_file in walk(path).items():
        if not is_file and (find_suffix(name) in SUFFIXES or not find_suffix(name)):
            message = f"`{_as_text(name)}` cannot be read: it is a broken link, or is locked"
            raise error("unreadable-file", message, Span(str(path / name)), "mend it, or remove it")
        if is_file and _is_picture(path, name):
            names.append(name)
        else:
            others.append(_as_text(name))
    if not names:
        advice = f"it has {listed(others)}" if others else None
        raise error("no-rows", "the folder holds no picture", Span(str(path)), advice)
    if others:
        message = f"only pictures are read, and not {listed(others, 3)}"
        notes.append(make_note("other-files", message, path))
    # An unpacked archive often puts one more folder round the classes.
    wrapper = posixpath.commonpath([posixpath.dirname(name) for name in names])
    inner = [name.removeprefix(f"{wrapper}/") for name in names]
    if wrapper and all("/" in name for name in inner):
        message = f"the classes are taken from the folders within `{_as_text(wrapper)}`"
        notes.append(make_note("inner-folder", message, path))
    else:
        wrapper, inner = "", names
    root = path / wrapper
    parts = _find_part_folders(root, inner)
    homes, said = (
        _find_class_homes(root, inner, parts) if parts else ({}, _check_classes(root, inner))
    )
    files = []
    for name, within in zip(names, inner, strict=True):
        top = within.partition("/")[0]
        home = homes.get(top) if parts else ""
        label = "" if home is None else _find_first_folder(within.removeprefix(home))
        files.append(
            PictureFile(path / name, _as_text(name), _as_text(label), parts.get(top, TRAIN))
        )
    parents = [root / home for home in homes.values()] if parts else [root]
    if empty := _find_empty_classes(parents, files):
        message = f"a folder with no picture is no class: {listed(empty)}"
        notes.append(make_note("empty-class", message, path))
    return files, notes + said


def _find_first_folder(name: str) -> str:
    """Returns the outermost folder in a relative name, or nothing if it has none."""
    folder, slash, _ = name.partition("/")
    return folder if slash else ""


def _list_folders_within(home: str, names: Sequence[str]) -> set[str]:
    """Lists the folders in `home`, which ends in a slash. Loose pictures give an empty name."""
    return {_find_first_folder(name.removeprefix(home)) for name in names if name.startswith(home)}


def _find_class_homes(
    path: Path, names: Sequence[str], parts: Mapping[str, int]
) -> tuple[dict[str, str], list[Diagnostic]]:
    """Finds for each part the folder that holds its classes, unless its pictures have none."""
    homes, notes, trained = dict[str, str](), list[Diagnostic](), set[str]()
    for part in sorted(parts, key=parts.__getitem__):  # training comes first
        home = f"{part}/"
        folders = _list_folders_within(home, names)
        # An unpacked archive may have put one more folder round the classes of each part.
        while len(folders) == 1 and not folders & {"", *trained}:
            inner = f"{home}{min(folders)}/"
            if "" in (within := _list_folders_within(inner, names)):
                break
            home, folders = inner, within
        if parts[part] == TRAIN:
            trained |= folders - {""}
        if len(folders) == 1 and trained and not folders & {"", *trained}:
            message = f"`{_as_text(home + min(folders))}` is not named for a class of the training"
            advice = "to score them, put them in a folder for each class"
            notes.append(
                make_note(
                    "no-class", f"{message} part, so its pictures have no label", path, advice
                )
            )
        else:
            homes[part] = home
    return homes, notes


def _check_classes(path: Path, names: Sequence[str]) -> list[Diagnostic]:
    """Reports folders that seem to be parts and not classes, since the same folders are in each."""
    within: dict[str, set[str]] = defaultdict(set)
    for name in names:
        top, *inner = name.split("/")[:-1] or [""]
        within[top].update(inner[-1:])
    within.pop("", None)
    if len(within) < 2 or len(shared := sorted(set.intersection(*within.values()))) < 2:
        return []
    tops, classes = (listed(list(map(_as_text, x)), 3) for x in (within, shared))
    message = f"{tops} each hold the folders {classes}, so they may be parts and not classes"
    advice = "if they are parts, name them `train`, `val` and `test`"
    if any(_is_named(top, _PART_WORDS[TRAIN]) for top in within):
        advice += "; if they are classes, give none of them a name such as `train`"
        raise error("ambiguous-folders", message, Span(str(path)), advice)
    return [Diagnostic("ambiguous-folders", message, Span(str(path)), advice, "warning")]


def _is_named(folder: str, words: str) -> bool:
    return bool(re.fullmatch(rf"(.*[\W_])?({words})([\W_].*|set|\d+)?", folder, re.IGNORECASE))


def _is_picture(folder: Path, name: str) -> bool:
    """Tells whether a file is meant as a picture, by its ending or else by its first bytes."""
    if find_suffix(name) in SUFFIXES:
        return True
    return bool(re.match(PICTURE_SIGNATURE, first_bytes(folder / name, 256), re.DOTALL))


def _find_part_folders(path: Path, names: Sequence[str]) -> dict[str, int]:
    """Finds folders such as `train` and `test` above the classes, each with its part."""
    folders = dict.fromkeys(name.partition("/")[0] for name in names if "/" in name)
    parts = {
        folder: part
        for folder in folders
        for part, words in _PART_WORDS.items()
        if _is_named(folder, words)
    }
    spare = VALIDATION if TEST in parts.values() else TEST
    parts = {x: spare for x in folders if _is_named(x, _HELD_OUT_WORDS)} | parts
    has_classes = any(name.partition("/")[0] in parts for name in names if name.count("/") > 1)
    kinds = set(parts.values())
    is_split = TRAIN in kinds and len(kinds) > 1
    if len(parts) == len(folders):
        return parts if is_split or (has_classes and len(kinds) == len(parts)) else {}
    if not (has_classes and is_split):
        return {}  # `train` is a class beside `bus` and `car`
    others = [_as_text(folder) for folder in folders if folder not in parts]
    message = f"{listed(others)} could be a class, but {listed(list(parts))} seem to be parts"
    calls = {part: f"images({as_string(str(path.absolute() / x))})" for x, part in parts.items()}
    held = f"test {calls[TEST]}" if TEST in calls else f"validation {calls[VALIDATION]}"
    advice = f"name each part, as in `data {calls[TRAIN]}` and `split {{ {held} }}`"
    raise error("ambiguous-folders", message, Span(str(path)), advice)


def _find_empty_classes(parents: Sequence[Path], files: Sequence[PictureFile]) -> list[str]:
    entries = (entry for parent in parents for entry in os.scandir(parent))
    folders = {_as_text(x.name) for x in entries if not is_hidden(x.name) and os.path.isdir(x)}  # noqa: PTH112
    return sorted(folders - {file.label for file in files})


def _as_text(name: str) -> str:
    """Returns a file's name as text that can be written anywhere, and is alike on every system."""
    return tidy(os.fsencode(name).decode(errors="backslashreplace"))


def find_suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122 (a Path for each file is slow)


def make_note(code: str, message: str, path: Path, advice: str | None = None) -> Diagnostic:
    return Diagnostic(code, message, Span(str(path)), advice, "note")
