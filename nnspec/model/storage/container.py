"""The model file's outer layer: its key and version, and the errors for a file that will not do."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnspec.arrays import Array
from nnspec.diagnostics import Span, SpecError, error
from nnspec.sealed import DamagedFile, ForeignFile, NewerFile, seal, unseal

KEY = "nnspec"
VERSION = 4


def pack(model: Mapping[str, Any], tensors: Mapping[str, Array]) -> bytes:
    """Returns the bytes of a model's file, from its record and its tensors."""
    return seal(KEY, {"model": model, "version": VERSION}, tensors)


def unpack(path: Path) -> tuple[int, Any, dict[str, Array]]:
    """Reads the format's version, the model's record and its tensors."""
    place = Span(str(path))
    try:
        record, tensors = unseal(path, KEY, VERSION)
    except OSError as fault:
        cause = (fault.strerror or str(fault)).lower()
        raise error("model-file", f"cannot read the model: {cause}", place) from None
    except ForeignFile:
        advice = "`nnspec run SPEC --save MODEL` writes one"
        raise error("not-a-model", "this is not an nnspec model", place, advice) from None
    except NewerFile as version:
        message = f"the model has format version {version}, and this nnspec reads up to {VERSION}"
        raise error("newer-model", message, place, "upgrade nnspec") from None
    except DamagedFile as fault:
        raise damaged(path, str(fault)) from None
    if record.keys() != {"checksum", "model", "version"}:
        raise damaged(path, "its record is not that of a model")
    return record["version"], record["model"], tensors


def damaged(path: Path, cause: str) -> SpecError:
    """Returns the error for a model's file that fails a check."""
    advice = "copy the file again, or train again with `--save`"
    return error("damaged-model", f"the model is damaged: {cause}", Span(str(path)), advice)
