"""What a model keeps of its spec: how its data is read, and a record of the plan."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from nnspec import plan_json
from nnspec.dataset import reader_call
from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.plan import Call, Derived, Plan
from nnspec.registry import Registry

_FILE_ARGUMENTS = ("path", "file", "labels")


@dataclass(frozen=True)
class Source:
    reader: Call | None = None  # whose options other files take too
    derived: tuple[Derived, ...] = ()
    plan: Mapping[str, Any] = field(default_factory=dict)  # for people; nothing depends on it

    @staticmethod
    def of(plan: Plan) -> Source:
        """Without the rows typed in the spec, and with files by their names alone."""
        record = _without_folders(
            plan_json.to_json(replace(plan, data=replace(plan.data, rows=None)))
        )
        reader = record["data"]["reader"]
        return Source(Call(**reader) if reader else None, plan.data.derived, record)

    def reader_for(
        self, path: Path, registry: Registry, folder: Path, options: Mapping[str, Any]
    ) -> Call:
        """`options` are the reader's, and replace those of the training data."""
        call = reader_call(str(path), registry, folder, like=self.reader)
        call = Call(call.name, {**call.arguments, **options})
        plugin = registry.find("reader", call.name)
        assert plugin is not None
        if problems := plugin.problems(call.arguments):
            raise SpecError(
                *(Diagnostic("reader-option", p.message, help=p.help) for p in problems)
            )
        return call

    def derived_for(self, names: Iterable[str]) -> tuple[Derived, ...]:
        """The derived columns that these columns are, or are made from."""
        wanted = set(names)
        for each in reversed(self.derived):
            if each.name in wanted:
                wanted.add(each.source)
        return tuple(each for each in self.derived if each.name in wanted)

    def origin(self, name: str) -> str:
        """The column of the data from which a column comes."""
        for each in reversed(self.derived):
            if each.name == name:
                name = each.source
        return name


def _without_folders(record: Any) -> Any:
    if isinstance(record, list):
        return [_without_folders(item) for item in record]
    if not isinstance(record, dict):
        return record
    if record.keys() == {"name", "arguments"}:
        arguments = {key: _file_name(key, value) for key, value in record["arguments"].items()}
        return {**record, "arguments": arguments}
    return {key: _without_folders(item) for key, item in record.items()}


def _file_name(key: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    path = PureWindowsPath(value)  # which takes either kind of slash
    return path.name if key in _FILE_ARGUMENTS or (path.root and path.name) else value
