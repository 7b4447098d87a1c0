"""Progress on disk. The format is described in docs/searching.md.

A checkpoint holds the state of every epoch loop that has begun. Resuming goes through the whole
procedure again, which is deterministic, and each loop takes up where it stood. It also holds the
recipe that filled in the spec, since another release or machine may choose another.
"""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from nnspec.arrays import Array
from nnspec.compiler import Compiled, Dimension, Recipe
from nnspec.compiler.recipe.series import OWN_SCALE
from nnspec.dataset import Dataset, locate_call_files
from nnspec.dataset.repeats import comparison_keys
from nnspec.diagnostics import Diagnostic, Span, SpecError, error
from nnspec.engines import EpochLoop
from nnspec.language.parser import parse
from nnspec.language.printer import spec_text
from nnspec.language.tree import Spec
from nnspec.plan import Plan, plan_json
from nnspec.support.files import write_file
from nnspec.support.sealed import DamagedFile, ForeignFile, NewerFile, seal, unseal
from nnspec.training import checkpoint_version1 as version1
from nnspec.training.ranking import plans_covering_options

VERSION = 4
KEY = "nnspec-checkpoint"
PERIOD_SECONDS = 2.0
PATIENCE = 20  # a large checkpoint waits this many times as long as it took to write

_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, RecursionError)
_AFTER_TRAINING = ("expect", "decide", "interval")
_ANOTHER_SPEC = "is a checkpoint of another spec or seed"
_DIFFERENCES = {
    "search": "another search",
    "plugins": "other plugins",
    "engine": "another engine",
}
_PLAIN_SEARCH: dict[str, Any] = {"by": None, "keep": "best", "prefer": None, "names": []}
_KEEPS_RECIPE = Diagnostic(
    "held-recipe",
    "the run keeps the networks that it began with",
    help="with this release and these cores, a fresh run would train others",
    severity="note",
)
_KEEPS_READING = Diagnostic(
    "old-checkpoint",
    "an earlier nnspec began this checkpoint, so the run reads its rows as it did",
    help="a fresh run may treat dates, gaps and the rows' order otherwise; see the changelog",
    severity="note",
)


def holds_progress(path: Path) -> bool:
    """Tells whether a checkpoint's file has something to resume from."""
    return path.is_file() and path.stat().st_size > 0


class Checkpoint:
    """A run's progress on disk. It loads an existing file, and refuses one from another run."""

    def __init__(self, path: Path, compiled: Compiled, engine: str) -> None:
        self.path, self._engine, self._begun = path, engine, VERSION
        self.notes: list[Diagnostic] = []
        self._set_compiled_spec(compiled)
        self._spec = compiled.with_recipe and spec_text(_parse_training_statements(compiled.text))
        self._loops: dict[str, dict[str, Array]] = {}
        if holds_progress(path):
            self._load_checkpoint_file()
        self._candidates = _convert_search_to_json(self.compiled)
        if self._loops:
            self.notes.append(Diagnostic("resumed", f"resumed from `{path}`", severity="note"))
        self._changed = False
        self._due = time.monotonic() + PERIOD_SECONDS
        self._lock = Lock()

    @property
    def plan(self) -> Plan:
        return self.compiled.plan

    def _set_compiled_spec(self, compiled: Compiled) -> None:
        """Stores the compiled spec, with digests that identify its data, search and plugins."""
        self.compiled, space = compiled, compiled.search
        encoder_files = _read_encoder_files(compiled, self.plan)
        self._identity = {
            "data": _sha256_hex(_data_digest_items(compiled.dataset), encoder_files),
            "search": space
            and [space.trials, *map(_convert_search_axis_to_json, space.dimensions)],
            "plugins": _sha256_hex(given.source for given in compiled.registry.sources),
            "engine": self._engine,
        }
        if inherited := compiled.fitted.inherited:
            self._identity["from"] = _sha256_hex([np.ascontiguousarray(inherited.members)])

    def _recompile_spec(self, compile_spec: Callable[[], Compiled]) -> None:
        try:
            self._set_compiled_spec(compile_spec())
        except SpecError:
            raise self._make_checkpoint_error(_ANOTHER_SPEC) from None

    def resume(self, name: str, loop: EpochLoop) -> None:
        """Restores the loop of this name, if the checkpoint has it."""
        if name in self._loops:
            try:
                loop.restore({key: array.copy() for key, array in self._loops[name].items()})
            except (KeyError, ValueError, IndexError):
                raise self._make_checkpoint_error("does not fit the network of this spec") from None

    def record(self, name: str, loop: EpochLoop) -> None:
        """Keeps a snapshot of the loop for the next write."""
        snapshot = {key: np.array(array, order="C") for key, array in loop.snapshot().items()}
        with self._lock:
            self._loops[name], self._changed = snapshot, True

    def record_trial(self, name: str) -> None:
        """Records that a search has drawn the named trial, even if the trial never trains."""
        with self._lock:
            self._loops[name], self._changed = {"drawn": np.ones(1, np.uint8)}, True

    @property
    def names(self) -> list[str]:
        """The names of the trials that were drawn, and of the epoch loops that have begun."""
        with self._lock:
            return list(self._loops)

    def write_when_due(self) -> None:
        """Writes the file if the last write was long enough ago."""
        if (began := time.monotonic()) >= self._due:
            self.write()
            self._due = began + max(PERIOD_SECONDS, PATIENCE * (time.monotonic() - began))

    def write(self) -> None:
        """Writes the file, if anything has changed."""
        with self._lock:
            loops, changed, self._changed = dict(self._loops), self._changed, False
        if not changed:
            return
        arrays = {
            f"{loop}|{key}": array for loop, state in loops.items() for key, array in state.items()
        }
        plan = _training_plan_json(self.plan)
        record = {"version": VERSION, "begun": self._begun, "plan": plan, **self._identity}
        recipe = self.compiled.recipe.to_json() if self.compiled.recipe else None
        more = {"candidates": self._candidates, "spec": self._spec, "recipe": recipe}
        write_file(self.path, seal(KEY, {**record, **more}, arrays))

    def _load_checkpoint_file(self) -> None:
        try:
            record, arrays = unseal(self.path, KEY, VERSION, sealed_since=2)
            is_first = record["version"] == 1
            if is_first and record["checksum"] != _sha256_hex(version1.checksum_items(arrays)):
                raise DamagedFile
            stored, self._begun = (
                _restore_stored_plan(record["plan"], self.compiled),
                record.get("begun", 1),
            )
            if self._begun < 4:
                self._restore_data_options(stored)
            if _has_own_scales(self.plan) and not _has_own_scales(stored):
                self._recompile_spec(self.compiled.without_own_scales)
            adds_columns = self.compiled.recipe and self.compiled.recipe.discovered
            if adds_columns or "discovered" in (record.get("recipe") or ()):  # as part of its data
                self._restore_recipe(record, stored)
            self._check_same_data(record["data"], is_first)
            self._check_same_plan(record, stored)
        except SpecError:
            raise
        except OSError as fault:
            raise self._make_checkpoint_error(
                f"cannot be read: {fault.strerror or fault}".lower()
            ) from None
        except NewerFile:
            raise self._make_checkpoint_error("was written by a newer nnspec") from None
        except (ForeignFile, DamagedFile, *_MALFORMED):
            raise self._make_checkpoint_error("is not a checkpoint, or is damaged") from None
        for name, array in arrays.items():
            loop, _, key = name.partition("|")
            self._loops.setdefault(loop, {})[key] = array
        if is_first:
            self._loops = {
                loop: version1.upgrade_loop_snapshot(x) for loop, x in self._loops.items()
            }

    def _check_same_data(self, digest: str, is_version_1: bool) -> None:
        known = [self._identity["data"]]
        if is_version_1:
            files = list(_read_encoder_files(self.compiled, self.plan))
            for is_large in (True, False):
                items = version1.data_digest_items(self.compiled.dataset, is_large)
                known.append(_sha256_hex(items, files))
        if digest not in known:
            raise self._make_checkpoint_error("is a checkpoint of other data, or of other columns")

    def _restore_data_options(self, stored: Plan) -> None:
        """Recompiles so that dates, gaps and row order are read as when the run began."""
        today = _training_plan_json(self.plan), self._identity["data"]
        self._recompile_spec(partial(self.compiled.as_begun, stored))
        if (_training_plan_json(self.plan), self._identity["data"]) != today:
            self.notes.append(_KEEPS_READING)

    def _check_same_plan(self, record: Mapping[str, Any], stored: Plan) -> None:
        if record.get("from") != self._identity.get("from"):
            raise self._make_checkpoint_error(
                "is a checkpoint of a run that started from other weights"
            )
        self._restore_recipe(record, stored)
        if self._begun == 1:
            today = self.plan
            self.compiled = version1.with_version1_defaults(self.compiled, stored)
            if self.plan != today:
                self.notes.append(version1.KEEPS_DEFAULTS)
        if stored != plan_json.from_json(_training_plan_json(self.plan)):
            raise self._make_checkpoint_error(_ANOTHER_SPEC)
        for name, difference in _DIFFERENCES.items():
            if record[name] != self._identity[name]:
                raise self._make_checkpoint_error(f"is a checkpoint of a run with {difference}")
        if current := _convert_search_to_json(self.compiled):
            self._check_same_candidates(record, current)

    def _restore_recipe(self, record: Mapping[str, Any], stored: Plan) -> None:
        """Recompiles the spec with the checkpoint's recipe, if today's recipe differs."""
        compiled = self.compiled
        if compiled.with_recipe is None:
            return
        statements = _parse_training_statements(compiled.text)
        if "spec" not in record:
            recipe = version1.reconstruct_recipe(stored, compiled)
        elif record["spec"] and _parse_training_statements(record["spec"]) == statements:
            recipe = record["recipe"] and Recipe.from_json(record["recipe"])
        else:
            return
        if recipe != compiled.recipe:
            self._recompile_spec(partial(compiled.with_recipe, recipe))
            self.notes += [] if recipe and recipe.discovered else [_KEEPS_RECIPE]

    def _check_same_candidates(self, record: Mapping[str, Any], current: Mapping[str, Any]) -> None:
        stored = record.get("candidates")  # the earliest searches recorded only their first plan
        plain = _PLAIN_SEARCH | {
            "by": version1.name_ranking_score(self.plan) if self._begun == 1 else None
        }
        if (stored["search"] if stored else plain) != current["search"]:
            raise self._make_checkpoint_error("is a checkpoint of a run with another search")
        if stored and not _has_same_candidates(record, current, self.compiled):
            raise self._make_checkpoint_error("is a checkpoint of a run with other candidates")

    def _make_checkpoint_error(self, cause: str) -> SpecError:
        advice = "name another file, or delete this one to start afresh"
        return error("checkpoint", f"`{self.path}` {cause}", Span(str(self.path)), advice)


def _has_own_scales(plan: Plan) -> bool:
    return any(target.encoder and target.encoder.name == OWN_SCALE for target in plan.targets)


def _restore_stored_plan(record: Mapping[str, Any], compiled: Compiled) -> Plan:
    return version1.with_reader_defaults(plan_json.from_json(record), compiled.registry)


def _training_plan_json(plan: Plan) -> dict[str, Any]:
    """Returns the plan as JSON, without the parts that do not affect training."""
    data = replace(plan.data, dated_by=None)
    targets = tuple(replace(target, decision=None, interval=None) for target in plan.targets)
    trained = replace(plan, data=data, targets=targets, expect=(), defaults=(), forecast=None)
    return plan_json.to_json(trained)


def _convert_search_to_json(compiled: Compiled) -> dict[str, Any] | None:
    """Returns JSON of the search's settings and of how each option changes the plan, or None."""
    if (space := compiled.search) is None:
        return None
    plans = plans_covering_options(space)
    base, *options = map(_training_plan_json, (compiled.plan, *plans))
    settings = {"by": space.by, "keep": space.keep, "prefer": space.prefer, "names": [*space.names]}
    return {
        "search": settings | ({"race": space.race} if space.race else {}),
        "plans": [{key: part for key, part in x.items() if part != base[key]} for x in options],
        "files": _sha256_hex(*(_read_encoder_files(compiled, plan) for plan in plans)),
    }


def _has_same_candidates(
    record: Mapping[str, Any], current: Mapping[str, Any], compiled: Compiled
) -> bool:
    """Tells whether the stored plans equal today's once parsed, as their JSON may differ."""
    stored, base = record["candidates"], _training_plan_json(compiled.plan)
    if stored["files"] != current["files"] or len(stored["plans"]) != len(current["plans"]):
        return False
    return all(
        theirs == ours
        or _restore_stored_plan(record["plan"] | theirs, compiled)
        == plan_json.from_json(base | ours)
        for theirs, ours in zip(stored["plans"], current["plans"], strict=True)
    )


def _parse_training_statements(text: str) -> Spec:
    """Parses a spec, and returns it with only the statements that affect training."""
    spec = parse(text, "<checkpoint>")
    statements = tuple(x for x in spec.statements if x.keyword.key not in _AFTER_TRAINING)
    return replace(spec, statements=statements, opening_comment="")


def _convert_search_axis_to_json(axis: Dimension) -> list[object]:
    return [axis.label, list(axis.options), axis.low, axis.high, axis.log, axis.whole]


def _data_digest_items(dataset: Dataset) -> Iterator[Any]:
    """Yields the data's column names and values for hashing, in a form common to all readers."""
    yield dataset.origins.astype(np.int8)
    for column in dataset.table.columns:
        yield column.name
        if column.kind == "category":
            yield json.dumps(column.labels().names)
        yield comparison_keys(column, as_doubles=True).astype("<f8")


def _read_encoder_files(compiled: Compiled, plan: Plan) -> Iterator[bytes]:
    calls = [target.encoder for target in plan.targets if target.encoder]
    calls += [encoder for column in plan.inputs for encoder in column.encoders]
    for call in calls:
        for path in locate_call_files("encoder", call, compiled.registry, compiled.folder).values():
            yield path.read_bytes()


def _sha256_hex(*sources: Iterable[Any]) -> str:
    """Returns one SHA-256, in hexadecimal, of all the strings, bytes and contiguous arrays."""
    digest = hashlib.sha256()
    for piece in chain(*sources):
        digest.update(hashlib.sha256(piece.encode() if type(piece) is str else piece).digest())
    return digest.hexdigest()
