"""Compiled kernels on disk. A missing, read-only or damaged cache only costs time."""

import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from platformdirs import user_cache_path

from nnspec.diagnostics import SpecError
from nnspec.support.files import write_file

MOST_KERNELS = 512
_CHECKSUM = sha256().digest_size


def get_cache_folder() -> Path:
    return Path(os.environ.get("NNSPEC_CACHE") or user_cache_path("nnspec"))


def load_or_build_kernel(key: str, build: Callable[[], bytes]) -> bytes:
    name = sha256(key.encode()).hexdigest()
    path = get_cache_folder() / f"{name}.kernel"
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_CHECKSUM] == _compute_kernel_checksum(name, stored[_CHECKSUM:]):
            with suppress(OSError):
                path.touch()
            return stored[_CHECKSUM:]
    code = build()
    with suppress(OSError, SpecError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_file(path, _compute_kernel_checksum(name, code) + code)
        _delete_oldest_kernels(path.parent)
    return code


def _compute_kernel_checksum(name: str, code: bytes) -> bytes:
    return sha256(name.encode() + code).digest()


def _delete_oldest_kernels(cache: Path) -> None:
    kernels = list(cache.glob("*.kernel"))
    if len(kernels) > MOST_KERNELS:
        for path in sorted(kernels, key=lambda path: path.stat().st_mtime)[: -MOST_KERNELS // 2]:
            path.unlink(missing_ok=True)
