"""Progress on disk. The format is described in docs/searching.md.

A checkpoint holds the state of every run that has begun. Resuming goes through the whole
procedure again, which is deterministic, and each run takes up where it stood.
"""

import hashlib
import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from nnspec import plan_json
from nnspec.arrays import Array
from nnspec.dataset import Dataset, files_of
from nnspec.dataset.repeats import comparable
from nnspec.diagnostics import Diagnostic, Span, SpecError, error
from nnspec.engines import Run
from nnspec.files import check_destination, write_file
from nnspec.plan import Call, Part, Plan
from nnspec.registry import Registry
from nnspec.table import Column, TextColumn
from nnspec.table.column import NumeralColumn
from nnspec.training.prepare import Workspace
from nnspec.training.sampling import Space

VERSION = 2
KEY = "nnspec-checkpoint"
PERIOD_SECONDS = 2.0
PATIENCE = 20  # a large checkpoint waits this many times as long as it took to write

_DIFFERENCES = {
    "search": "another search",
    "plugins": "other plugin files",
    "engine": "another engine",
}


class Checkpoint:
    def __init__(self, path: Path, workspace: Workspace, plan: Plan, space: Space | None) -> None:
        check_destination(path)
        self.path = path
        self.plan, self.space = plan, space  # to train by; those of the release that began it
        self.notes: list[Diagnostic] = []
        self._begun, self._workspace = VERSION, workspace
        self._identity = {
            "data": _digest(_contents(workspace.dataset), _encoder_files(workspace, plan)),
            "search": space and [space.trials, *map(_dimension, space.dimensions)],
            "plugins": _digest(file.source for file in workspace.registry.files),
            "engine": workspace.engine,
        }
        self._runs: dict[str, dict[str, Array]] = {}
        if path.is_file() and path.stat().st_size:
            self._read()
        self.resumed = bool(self._runs)
        self._changed = False
        self._due = time.monotonic() + PERIOD_SECONDS
        self._lock = Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._write()

    def resume(self, name: str, run: Run) -> None:
        if name in self._runs:
            try:
                run.restore({key: array.copy() for key, array in self._runs[name].items()})
            except (KeyError, ValueError, IndexError):
                raise self._refusal("does not fit the network of this spec") from None

    def record(self, name: str, run: Run) -> None:
        snapshot = {key: np.array(array, order="C") for key, array in run.snapshot().items()}
        with self._lock:
            self._runs[name], self._changed = snapshot, True

    def write_when_due(self) -> None:
        if (began := time.monotonic()) >= self._due:
            self._write()
            self._due = began + max(PERIOD_SECONDS, PATIENCE * (time.monotonic() - began))

    def _write(self) -> None:
        with self._lock:
            runs, changed, self._changed = dict(self._runs), self._changed, False
        if not changed:
            return
        arrays = {f"{run}|{key}": array for run, own in runs.items() for key, array in own.items()}
        plan = plan_json.to_json(_trained_part(self.plan))
        header = {"version": VERSION, "begun": self._begun, "plan": plan, **self._identity}
        header["checksum"] = _checksum(arrays)
        try:
            write_file(self.path, save(arrays, {KEY: json.dumps(header, sort_keys=True)}))
        except KeyboardInterrupt:
            self._changed = True
            raise

    def _read(self) -> None:
        try:
            with safe_open(self.path, "numpy") as file:
                header = json.loads((file.metadata() or {})[KEY])
                self._check(header)
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if header["checksum"] != _checksum(arrays):
                raise self._refusal("is damaged")
        except SpecError:
            raise
        except (SafetensorError, KeyError, TypeError, ValueError, RecursionError):
            raise self._refusal("is not a checkpoint, or is damaged") from None
        for name, array in arrays.items():
            run, _, key = name.partition("|")
            self._runs.setdefault(run, {})[key] = array

    def _check(self, header: Mapping[str, Any]) -> None:
        if header["version"] > VERSION:
            raise self._refusal("was written by a newer nnspec")
        digests = _first_digests(self._workspace, self.plan) if header["version"] == 1 else []
        if header["data"] != self._identity["data"] and header["data"] not in digests:
            raise self._refusal("is a checkpoint of other data, or of other columns")
        held, self._begun = plan_json.from_json(header["plan"]), header.get("begun", 1)
        if self._begun == 1:
            held = _with_new_options(held, self._workspace.registry)
            self._migrate(held)
        if held != plan_json.from_json(plan_json.to_json(_trained_part(self.plan))):
            raise self._refusal("is a checkpoint of another spec or seed")
        for name, difference in _DIFFERENCES.items():
            if header[name] != self._identity[name]:
                raise self._refusal(f"is a checkpoint of a run with {difference}")

    def _migrate(self, held: Plan) -> None:
        """Goes on with the defaults of version 1, in the plan and in every candidate's."""
        plan, self.plan = self.plan, _with_first_defaults(self.plan, held)
        if self.space:
            space: Any = self.space  # a dataclass, which its protocol cannot say
            self.space = replace(
                space, build=lambda at: _with_first_defaults(space.build(at), held)
            )
        if self.plan != plan:
            message = "an earlier nnspec began this checkpoint, so the run keeps its defaults"
            advice = "they let repeated rows fall on both sides of a split; a fresh run does not"
            self.notes.append(Diagnostic("old-checkpoint", message, help=advice, severity="note"))

    def _refusal(self, cause: str) -> SpecError:
        advice = "name another file, or delete this one to start afresh"
        return error("checkpoint", f"`{self.path}` {cause}", Span(str(self.path)), advice)


def _with_new_options(held: Plan, registry: Registry) -> Plan:
    """Gives the readers in a plan of version 1 the options that they have gained since."""

    def reader(call: Call | None) -> Call | None:
        plugin = registry.find("reader", call.name) if call else None
        return Call(call.name, {**plugin.defaults, **call.arguments}) if call and plugin else call

    def part(own: Part | None) -> Part | None:
        return own and replace(own, reader=reader(own.reader))

    split = replace(held.split, validation=part(held.split.validation), test=part(held.split.test))
    filled = replace(held, data=replace(held.data, reader=reader(held.data.reader)), split=split)
    return plan_json.from_json(plan_json.to_json(filled))  # in which tuples are lists


def _with_first_defaults(plan: Plan, held: Plan) -> Plan:
    """Takes from a plan of version 1 what the spec leaves to a default that has since changed."""
    if "split.repeats" in plan.defaults:
        plan = replace(plan, split=replace(plan.split, repeats="independent"))
    if "recipe" in plan.defaults and "train.batch" not in plan.defaults:
        plan = replace(plan, stop=held.stop)  # the epochs took no account of a stated batch
    if "recipe" in plan.defaults and "train.loss" in plan.defaults and not plan.split.validation:
        losses = {target.name: target.loss for target in held.targets}  # `validation 0.0` smoothed
        targets = (replace(each, loss=losses.get(each.name, each.loss)) for each in plan.targets)
        plan = replace(plan, targets=tuple(targets))
    return plan


def _trained_part(plan: Plan) -> Plan:
    return replace(plan, expect=(), defaults=())


def _dimension(each: Any) -> list[object]:
    return [each.label, list(each.options), each.low, each.high, each.log, each.whole]


def _contents(dataset: Dataset) -> Iterator[Any]:
    """What the cells mean, however the reader holds them."""
    yield dataset.origins.astype(np.int8)
    for column in dataset.table.columns:
        yield column.name
        if column.kind == "category":
            yield json.dumps(column.labels().names)
        yield comparable(column).astype("<f8")


def _first_digests(workspace: Workspace, plan: Plan) -> Iterator[str]:
    """The digests that version 1 may have taken of this data, which followed its readers' storage.

    They kept spellings, except for the varied numbers of a delimited file of 2 MB or more.
    """

    def contents(is_large: bool) -> Iterator[Any]:
        yield workspace.dataset.origins.astype(np.int8)
        for column in workspace.dataset.table.columns:
            yield column.name
            is_text = isinstance(column, TextColumn | NumeralColumn)
            if is_text and not (is_large and _is_varied(column)):
                yield json.dumps(column.as_text().vocabulary.spellings)
                yield column.as_text().cells.astype("<f8")
            else:
                yield column.loose_numbers().astype("<f8")

    return (_digest(contents(each), _encoder_files(workspace, plan)) for each in (True, False))


def _is_varied(column: Column) -> bool:
    first = column.take(slice(500))
    spellings = set(first.take(~first.missing).texts())
    is_whole = all(each.lstrip("-").isdecimal() for each in spellings)
    is_plain = all(re.fullmatch(r"-?(0|[1-9]\d{0,14})([.,]\d+)?([eE].+)?", s) for s in spellings)
    has_strays = (np.isnan(column.loose_numbers()) & ~column.missing).any()
    return is_plain and not has_strays and len(spellings) > (len(first) / 2 if is_whole else 20)


def _encoder_files(workspace: Workspace, plan: Plan) -> Iterator[bytes]:
    calls = [target.encoder for target in plan.targets if target.encoder]
    calls += [encoder for each in plan.inputs for encoder in each.encoders]
    for call in calls:
        for path in files_of("encoder", call, workspace.registry, workspace.folder).values():
            yield path.read_bytes()


def _checksum(arrays: Mapping[str, Array]) -> str:
    named = sorted(arrays.items())
    return _digest((f"{name} {a.dtype} {a.shape}" for name, a in named), (a for _, a in named))


def _digest(*sources: Iterable[Any]) -> str:
    """Of strings, bytes and contiguous arrays."""
    digest = hashlib.sha256()
    for source in sources:
        for piece in source:
            digest.update(hashlib.sha256(piece.encode() if type(piece) is str else piece).digest())
    return digest.hexdigest()
