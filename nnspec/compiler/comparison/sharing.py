"""Giving the specs of a comparison one split.

What one spec states holds for those that leave it out. Where only their defaults differ, the most
careful default holds for all. What two specs state differently is an error.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nnspec.compiler.comparison import fairness
from nnspec.compiler.comparison.entries import ComparedSpec, Entry
from nnspec.compiler.data import deals_rows
from nnspec.compiler.search import settings_text
from nnspec.compiler.writer import SpecWriter
from nnspec.dataset import files_of
from nnspec.diagnostics import Diagnostic, SpecError, error
from nnspec.plan import Call, Part
from nnspec.wording import counted, listing

Specs = Sequence[ComparedSpec]
_WHY = "the specs of a comparison train and are scored on the same rows"


@dataclass(frozen=True, eq=False)
class Lineup:
    """Entries that train and are scored on the same rows."""

    specs: Specs
    entries: dict[str, Entry]  # by name
    shared: list[Diagnostic]  # notes on what was changed to make the rows the same

    @property
    def diagnostics(self) -> list[Diagnostic]:
        own = dict.fromkeys(each for spec in self.specs for each in spec.diagnostics)
        return [*own, *self.shared]

    @property
    def share_their_loss(self) -> bool:
        """Whether the score `loss`, and so the height of a curve, means the same for all."""
        plans = [entry.plan for entry in self.entries.values()]
        found = [({x.name: (x.encoder, x.loss) for x in y.targets}, y.train.balance) for y in plans]
        return all(each == found[0] for each in found)


class _Setting(NamedTuple):
    name: str
    value: Callable[[Entry], Any]  # equal wherever the setting gives the same rows
    line: Callable[[Entry], str]
    care: Callable[[Entry], Any]  # the default with the most is taken


def line_up(specs: Specs) -> Lineup:
    """Compiles the specs, or raises SpecError if their rows cannot be made the same."""
    _check_each(specs)
    _check_pairs(specs, fairness.check_question)
    _check_pairs(specs, fairness.check_rows)
    for setting in (_FOLDS, _part("test"), _part("validation")):
        specs = _sharing(specs, setting)
    if deals_rows(_entries(specs)[0].plan.split):
        specs = _sharing(_sharing(specs, _METHOD), _SEED)
        specs = _sharing(_with_all_columns(specs), _REPEATS)
    specs, notes = _on_common_rows(specs)
    _check_pairs(specs, fairness.check_parts)
    _check_rotation(entries := _entries(specs))
    named = {_name(each, is_alone=len(specs) == 1): each for each in entries}
    return Lineup(specs, named, [*_notes_on_lines(specs), *notes])


def _entries(specs: Specs) -> list[Entry]:
    return [entry for spec in specs for entry in spec.entries]


def _name(entry: Entry, is_alone: bool) -> str:
    settings = settings_text(entry.choice)
    if not settings:
        return entry.spec.name
    return settings if is_alone else f"{entry.spec.name}: {settings}"


def _check_each(specs: Specs) -> None:
    """Reports the errors of all the specs at once."""
    faults: list[Diagnostic] = []
    for spec in specs:
        try:
            _entries([spec])
        except SpecError as fault:
            faults += fault.diagnostics
    if faults:
        raise SpecError(*dict.fromkeys(faults))


def _check_pairs(specs: Specs, check: Callable[[Entry, Entry], None]) -> None:
    first, *others = _entries(specs)
    for other in others:
        check(first, other)


def _sharing(specs: Specs, setting: _Setting) -> Specs:
    """The specs, with one value of the setting."""
    entries = _entries(specs)
    stated = [each for each in entries if f"split.{setting.name}" not in each.plan.defaults]
    leader = stated[0] if stated else max(entries, key=setting.care)
    value, line = setting.value(leader), setting.line(leader)
    for other in (each for each in stated if setting.value(each) != value):
        place, theirs = "by" if setting is _REPEATS else setting.name, setting.line(other)
        raise fairness.unlike(leader, other, place, "split", f"`{line}`", f"`{theirs}`")
    return [
        spec.with_line(line) if any(setting.value(each) != value for each in spec.entries) else spec
        for spec in specs
    ]


def _part(name: str) -> _Setting:
    def located(entry: Entry) -> Part | None:
        """The part, with its files named so that a spec in any folder finds them."""
        part: Part | None = getattr(entry.plan.split, name)
        if not (part and (call := part.reader)):
            return part
        files = files_of("reader", call, entry.compiled.registry, entry.compiled.folder)
        paths = {argument: str(file.resolve()) for argument, file in files.items()}
        return replace(part, reader=Call(call.name, {**call.arguments, **paths}))

    def value(entry: Entry) -> object:
        part = located(entry)
        if part and part.reader and "path" in part.reader.arguments:
            return part.reader.arguments["path"]
        return None if part is None or part.rotating else part  # rotating rows train too

    def line(entry: Entry) -> str:
        writer = SpecWriter(entry.plan, plugins=entry.compiled.registry)
        return f"{name} {writer.part(located(entry))}"

    return _Setting(name, value, line, lambda x: len(getattr(x.compiled.fitted.rows, name)))


def _method_line(entry: Entry) -> str:
    split = entry.plan.split
    return f"by {SpecWriter(entry.plan).method() if split.group else split.by}"


_FOLDS = _Setting(
    "folds",
    lambda entry: entry.plan.split.folds,
    lambda entry: f"folds {entry.plan.split.folds}",
    lambda entry: 0,
)
_METHOD = _Setting(
    "by", _method_line, _method_line, lambda entry: entry.plan.split.by == "sequential"
)
_SEED = _Setting(
    "seed",
    lambda entry: entry.plan.split.seed,
    lambda entry: f"seed {entry.plan.split.seed}",
    lambda entry: 0,
)
_REPEATS = _Setting(
    "repeats",
    lambda entry: entry.plan.split.repeats,
    lambda entry: f"by {SpecWriter(entry.plan).method()}",
    lambda entry: ["independent", "together_in_test", "together"].index(entry.plan.split.repeats),
)


def _with_all_columns(specs: Specs) -> Specs:
    """Has each spec load the others' inputs too, since which rows are equal depends on them."""
    if all(each.plan.split.repeats == "independent" for each in _entries(specs)):
        return specs
    used = dict.fromkeys(name for spec in specs for name in spec.compiled.dataset.table.names)

    def widened(spec: ComparedSpec) -> ComparedSpec:
        columns = tuple(filter(set(spec.compiled.columns).__contains__, used))
        if all(name in spec.compiled.dataset.table for name in columns):
            return spec
        return replace(spec, terms=replace(spec.terms, columns=columns))

    return list(map(widened, specs))


def _on_common_rows(specs: Specs) -> tuple[Specs, list[Diagnostic]]:
    """Leaves out of all the specs the rows that any of them needs as history."""
    longest = max(_entries(specs), key=fairness.history)
    if all(fairness.history(each) == fairness.history(longest) for each in _entries(specs)):
        return specs, []
    every = [spec.compiled.dataset.positions for spec in specs]
    common = reduce(np.intersect1d, every)
    count = counted(max(map(len, every)) - len(common), "row")
    message = f"every spec leaves out {count} that `{longest.spec.name}` needs as history"
    trimmed = [replace(spec, terms=replace(spec.terms, positions=common)) for spec in specs]
    return trimmed, [Diagnostic("shared-split", message, severity="note")]


def _check_rotation(entries: Sequence[Entry]) -> None:
    """Refuses to score by rotating rows, unless the same ones take their turns in every entry."""
    plans = [each.plan for each in entries]
    parts = [(each.split.validation, each.train.restarts) for each in plans]
    rotating = [x for x, (part, _) in zip(entries, parts, strict=True) if part and part.rotating]
    if rotating and not (plans[0].split.test or plans[0].split.folds) and len(set(parts)) > 1:
        message = f"`{rotating[0].spec.name}` validates on rows of its own, and no rows test it"
        advice = "add `split { test 20% }` or `split { folds 5 }` to one of the specs"
        raise error("unlike-specs", message, rotating[0].place("validation"), advice)


def _notes_on_lines(specs: Specs) -> list[Diagnostic]:
    takers: dict[str, list[str]] = {}
    for spec in (spec for spec in specs if spec.lent):
        lines = {line.partition(" ")[0]: line for line in spec.lent}
        takers.setdefault(f"`split {{ {'; '.join(lines.values())} }}`", []).append(spec.name)
    return [
        Diagnostic("shared-split", f"{block} is added to {listing(names)}", None, _WHY, "note")
        for block, names in takers.items()
    ]
