"""Sealed files: safetensors with one JSON record, which holds a version and a checksum.

The checksum is the SHA-256 of the whole file, taken with its own 64 digits set to 0. Models and
checkpoints are both stored like this, each under its own metadata key.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from nnspec.arrays import Array
from nnspec.support.runs import fold_runs, unfold_runs
from nnspec.support.tensor_file import (
    BadLayout,
    UnknownType,
    pack_tensors,
    read_header,
    read_tensor,
)

BLANK = b"0" * 64


class ForeignFile(Exception):
    """The file holds no record under the key."""


class DamagedFile(Exception):
    """The file is not as it was written. The message says how."""


class NewerFile(Exception):
    """A later release wrote the file. The message is the version."""


def seal(key: str, record: Mapping[str, Any], tensors: Mapping[str, Array]) -> bytes:
    """Makes a file's content. `record` must have a `version`, and gains the `checksum`."""
    folded, runs = fold_runs(dict(record))
    whole = {"checksum": BLANK.decode(), **folded, **({"runs": runs} if runs else {})}
    text = json.dumps(whole, sort_keys=True, separators=(",", ":"), allow_nan=False)
    content = pack_tensors(tensors, {key: text})
    return content.replace(BLANK, hashlib.sha256(content).hexdigest().encode(), 1)


def unseal(
    path: Path, key: str, newest: int, sealed_since: int = 1
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Reads a file's record and tensors, and checks its version and its checksum.

    The checksum of a version before `sealed_since` is left for the caller to check.
    """
    with path.open("rb") as file:
        looks_ours = f'"{key}"'.encode() in file.read(64)
        try:
            metadata, entries = read_header(file)
            record = _record(metadata.get(key), newest)
            if record["version"] >= sealed_since:
                _verify(file, record["checksum"])
            _unfold(record)
            return record, {name: read_tensor(file, entry) for name, entry in entries.items()}
        except UnknownType:
            raise DamagedFile("a tensor is of a type that NumPy lacks") from None
        except (BadLayout, OSError):
            if looks_ours:
                raise DamagedFile("it is cut short, or its header has been altered") from None
            raise ForeignFile from None


def _record(text: str | None, newest: int) -> dict[str, Any]:
    if text is None:
        raise ForeignFile
    try:
        record = json.loads(text, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError):
        raise DamagedFile("its record is not JSON") from None
    version = record.get("version") if isinstance(record, dict) else None
    if type(version) is int and version > newest:
        raise NewerFile(version)
    if version not in range(1, newest + 1) or "checksum" not in record:
        raise DamagedFile("its record lacks a version or a checksum")
    return dict(record)


def _unfold(record: dict[str, Any]) -> None:
    try:
        unfold_runs(record, record.pop("runs", []))
    except ValueError as fault:
        raise DamagedFile(str(fault)) from None


def _finite(spelling: str) -> float:
    if not math.isfinite(number := float(spelling)):
        raise ValueError(spelling)
    return number


def _verify(file: BinaryIO, checksum: Any) -> None:
    file.seek(0)
    length = file.read(8)
    header = file.read(int.from_bytes(length, "little"))
    digest = hashlib.sha256(length + header.replace(ascii(checksum)[1:65].encode(), BLANK, 1))
    while block := file.read(2**20):
        digest.update(block)
    if digest.hexdigest() != checksum:
        raise DamagedFile("its contents do not match its checksum")
