"""Sealed files: safetensors with one JSON record, which holds a version and a checksum.

The checksum is the SHA-256 of the whole file, taken with its own 64 digits set to 0. Models and
checkpoints are both stored like this, each under its own metadata key.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nnspec.arrays import Array
from nnspec.support.runs import fold_runs, unfold_runs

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
    # safetensors scrambles an array that is a view.
    arrays = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    content = save(arrays, {key: text})
    return content.replace(BLANK, hashlib.sha256(content).hexdigest().encode(), 1)


def unseal(
    path: Path, key: str, newest: int, sealed_since: int = 1
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Reads a file's record and tensors, and checks its version and its checksum.

    The checksum of a version before `sealed_since` is left for the caller to check.
    """
    with path.open("rb") as stream:
        looks_ours = f'"{key}"'.encode() in stream.read(64)
    try:
        with safe_open(path, "numpy") as file:
            record = _record((file.metadata() or {}).get(key), newest)
            if record["version"] >= sealed_since:
                _verify(path, record["checksum"])
            _unfold(record)
            return record, {name: _tensor(file, name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError):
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


def _verify(path: Path, checksum: Any) -> None:
    with path.open("rb") as stream:
        length = stream.read(8)
        header = stream.read(int.from_bytes(length, "little"))
        digest = hashlib.sha256(length + header.replace(ascii(checksum)[1:65].encode(), BLANK, 1))
        while block := stream.read(2**20):
            digest.update(block)
    if digest.hexdigest() != checksum:
        raise DamagedFile("its contents do not match its checksum")


def _tensor(file: Any, name: str) -> Array:
    try:
        return np.asarray(file.get_tensor(name))
    except (TypeError, AttributeError):
        raise DamagedFile("a tensor is of a type that NumPy lacks") from None
