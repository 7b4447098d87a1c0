"""The model file's outer layer: safetensors, with one versioned and checksummed JSON record."""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nnspec.arrays import Floats
from nnspec.diagnostics import Span, SpecError, error

KEY = "nnspec"
VERSION = 2
UNSEALED = "0" * 64  # stands in the checksum's place while the checksum is taken


def pack(model: Mapping[str, Any], tensors: Mapping[str, Floats]) -> bytes:
    record = {"checksum": UNSEALED, "model": model, "version": VERSION}
    text = json.dumps(record, sort_keys=True, separators=(",", ":"), allow_nan=False)
    # safetensors scrambles an array that is a view.
    content = save({k: np.ascontiguousarray(v) for k, v in tensors.items()}, {KEY: text})
    return content.replace(UNSEALED.encode(), hashlib.sha256(content).hexdigest().encode(), 1)


def unpack(path: Path) -> tuple[int, Any, dict[str, Floats]]:
    """The format's version, the model's record and its tensors, once the checksum is right."""
    try:
        with path.open("rb") as stream:
            looks_ours = f'"{KEY}"'.encode() in stream.read(64)
    except OSError as fault:
        cause = (fault.strerror or str(fault)).lower()
        raise error("model-file", f"cannot read the model: {cause}", Span(str(path))) from None
    try:
        with safe_open(path, "numpy") as file:
            record = _record(path, (file.metadata() or {}).get(KEY))
            _verify(path, record["checksum"])
            names = file.keys()
            if any(file.get_slice(name).get_dtype() not in ("F32", "F64") for name in names):
                raise damaged(path, "a tensor is not of single or double precision")
            tensors = {name: file.get_tensor(name) for name in names}
            return record["version"], record["model"], tensors
    except (SafetensorError, OSError):
        if looks_ours:
            raise damaged(path, "it is cut short, or its header has been altered") from None
        raise _foreign(path) from None


def _record(path: Path, text: str | None) -> dict[str, Any]:
    if text is None:
        raise _foreign(path)
    try:
        record = json.loads(text, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError):
        raise damaged(path, "its record is not JSON") from None
    version = record.get("version") if isinstance(record, dict) else None
    if type(version) is int and version > VERSION:
        message = f"the model has format version {version}, and this nnspec reads up to {VERSION}"
        raise error("newer-model", message, Span(str(path)), "upgrade nnspec")
    if version not in range(1, VERSION + 1) or record.keys() != {"checksum", "model", "version"}:
        raise damaged(path, "its record lacks a version, a checksum or a model")
    return dict(record)


def _finite(spelling: str) -> float:
    if not math.isfinite(number := float(spelling)):
        raise ValueError(spelling)
    return number


def _verify(path: Path, checksum: Any) -> None:
    with path.open("rb") as stream:
        length = stream.read(8)
        header = stream.read(int.from_bytes(length, "little"))
        unsealed = header.replace(ascii(checksum)[1:65].encode(), UNSEALED.encode(), 1)
        digest = hashlib.sha256(length + unsealed)
        while block := stream.read(2**20):
            digest.update(block)
    if digest.hexdigest() != checksum:
        raise damaged(path, "its contents do not match its checksum")


def damaged(path: Path, cause: str) -> SpecError:
    advice = "copy the file again, or train again with `--save`"
    return error("damaged-model", f"the model is damaged: {cause}", Span(str(path)), advice)


def _foreign(path: Path) -> SpecError:
    advice = "`nnspec run SPEC --save MODEL` writes one"
    return error("not-a-model", "this is not an nnspec model", Span(str(path)), advice)
