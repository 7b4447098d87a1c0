"""Giving the specs of a comparison one split.

What one spec states holds for those that leave it out. Where only their defaults differ, the most
careful default holds for all. What two specs state differently is an error.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from nnspec.compiler.common.settings import Setting, Settings
from nnspec.compiler.comparison import fairness
from nnspec.compiler.compilation import Compilation
from nnspec.compiler.context import need
from nnspec.compiler.problem.posing import RowTerms
from nnspec.compiler.problem.split import deals_rows, declared_share
from nnspec.compiler.settings.split import SplitMethod, StatedPart
from nnspec.compiler.settings.supplied import column, statement
from nnspec.compiler.writer import SpecWriter
from nnspec.dataset import files_of
from nnspec.diagnostics import Diagnostic
from nnspec.plan import Call, Part
from nnspec.wording import counted, listing

Specs = Sequence[Compilation]
_WHY = "the specs of a comparison train and are scored on the same rows"
_REPEATS = ("independent", "together_in_test", "together")  # from the least careful


class _Stance(NamedTuple):
    """How one spec has a setting of `split`."""

    key: object  # equal wherever the setting gives the same rows
    text: str  # as a spec would write it
    value: Any  # as a setting holds it
    care: float = 0  # among defaults, the one with the most is taken


def share_problem(specs: Specs) -> tuple[Specs, list[Diagnostic]]:
    """Gives the specs one split and the same rows, with notes on what that changed."""
    for other in specs[1:]:
        fairness.check_rows(specs[0], other)
    lent: dict[str, dict[str, str]] = {spec.name: {} for spec in specs}
    for name in ("folds", "test", "validation"):
        specs = _share_setting(specs, name, lent)
    if deals_rows(need(specs[0].problem.split)):
        specs = _share_setting(_share_setting(specs, "by", lent), "seed", lent)
        specs = _share_setting(_share_columns(specs), "repeats", lent)
    takers: dict[str, list[str]] = {}
    for name, texts in lent.items():
        takers.setdefault("; ".join(texts.values()), []).append(name)
    messages = (f"`split {{ {x} }}` is added to {listing(takers[x])}" for x in takers if x)
    notes = [Diagnostic("shared-split", message, None, _WHY, "note") for message in messages]
    return _share_rows(specs, notes), notes


def _share_setting(specs: Specs, name: str, lent: dict[str, dict[str, str]]) -> Specs:
    """Gives the specs one value of a setting, and records in `lent` the lines that each takes."""
    stances, keyword = (
        {spec: _find_stance(spec, name) for spec in specs},
        name.replace("repeats", "by"),
    )
    stating = [spec for spec in specs if f"split.{name}" not in spec.posed.context.defaults]
    leader = stating[0] if stating else max(specs, key=lambda spec: stances[spec].care)
    key, text, value, _ = stances[leader]
    for other in (spec for spec in stating if stances[spec].key != key):
        raise fairness.refuse_difference(
            leader, other, keyword, "split", f"`{text}`", f"`{stances[other].text}`"
        )
    shared = Settings((Setting(f"split.{keyword}", statement(keyword, text), "caller", value),))
    takers = [spec for spec in specs if stances[spec].key != key]
    for spec in takers:
        lent[spec.name][keyword] = text
    return [replace(x, settings=shared.over(x.settings)) if x in takers else x for x in specs]


def _find_stance(spec: Compilation, name: str) -> _Stance:
    split, writer = need(spec.problem.split), SpecWriter(spec.problem.outline(), (), spec.registry)
    method = SplitMethod(split.by, column(split.group) if split.group else None)
    if name in ("folds", "seed"):
        return _Stance(number := getattr(split, name), f"{name} {number}", number)
    if name == "by":
        text = f"by {writer.method() if split.group else split.by}"
        return _Stance(text, text, method, split.by == "sequential")
    if name == "repeats":
        method, care = replace(method, repeats=split.repeats), _REPEATS.index(split.repeats)
        return _Stance(split.repeats, f"by {writer.method()}", method, care)
    part: Part | None = getattr(split, name)
    key: object = None if part is None or part.rotating else part  # rotating rows train too
    if part and part.reader:  # its files are named so that a spec in any folder finds them
        files = files_of("reader", part.reader, spec.registry, spec.folder)
        paths = {argument: str(file.resolve()) for argument, file in files.items()}
        part = replace(part, reader=Call(part.reader.name, {**part.reader.arguments, **paths}))
        key = paths.get("path", part)
    # By default, a part is a share or else what the data declares.
    share = part and not part.rotating and (part.share or declared_share(spec.posed.context, name))
    return _Stance(key, f"{name} {writer.part(part)}", StatedPart(part), share or 0)


def _share_columns(specs: Specs) -> Specs:
    """Has each spec load the others' inputs too, since which rows are equal depends on them."""
    if all(need(spec.problem.split).repeats == "independent" for spec in specs):
        return specs
    used = dict.fromkeys(name for spec in specs for name in fairness.dataset_of(spec).table.names)

    def widen(spec: Compilation) -> Compilation:
        columns = tuple(
            filter(set(need(spec.posed.context.columns).table.names).__contains__, used)
        )
        has_them = all(name in fairness.dataset_of(spec).table for name in columns)
        return spec if has_them else replace(spec, terms=RowTerms(columns))

    return list(map(widen, specs))


def _share_rows(specs: Specs, notes: list[Diagnostic]) -> Specs:
    """Leaves out of all the specs the rows that any of them needs as history, and notes that."""
    if len(set(map(fairness.count_history, specs))) == 1:
        return specs
    positions = [fairness.dataset_of(spec).positions for spec in specs]
    common, longest = reduce(np.intersect1d, positions), max(specs, key=fairness.count_history)
    count = counted(max(map(len, positions)) - len(common), "row")
    message = f"every spec leaves out {count} that `{longest.name}` needs as history"
    notes.append(Diagnostic("shared-split", message, severity="note"))
    return [replace(spec, terms=replace(spec.terms, positions=common)) for spec in specs]
