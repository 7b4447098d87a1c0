"""Pointing a spec at dropped files. One that cannot be read is refused, and changes nothing."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import PureWindowsPath

from nnspec.compiler import read_source
from nnspec.dataset.reading import choose_reader_call, write_data_line
from nnspec.dataset.starter import write_starter_spec
from nnspec.diagnostics import Diagnostic, SpecError, error
from nnspec.language.editing import SpecEditor
from nnspec.language.parser import loose_tokens, parse
from nnspec.language.tree import unquote
from nnspec.plan import Call
from nnspec.playground.data import find_example, generated_dataset_name
from nnspec.playground.session import Session
from nnspec.table.options import CellOptions
from nnspec.table.table import loosely
from nnspec.wording import as_string, brief, shown, tidy

_OF_CELLS = {option.name for option in fields(CellOptions)}  # which suit a file of any layout


@dataclass(frozen=True)
class DataReadAttempt:
    """The outcome of reading a `data` line: its reader, and its columns or its error."""

    call: Call | None
    columns: frozenset[str]  # none if it failed
    fault: Diagnostic | None


class DroppedFileRewriter:
    """Rewrites a spec to read files dropped on the page, and keeps `remarks` for the user."""

    def __init__(self, session: Session) -> None:
        self.session, self.folder, self.registry = session, session.folder, session.registry
        self.remarks: list[str] = []

    def rewrite_for_files(self, text: str, files: Mapping[str, str]) -> tuple[str, list[str]]:
        """Returns the spec rewritten to read the dropped files, and the names of the unused ones.

        `files` maps each dropped file's name to the name of its stored copy.
        """
        # Of two files with one name, the one that is missing is the one that was asked for.
        strings, spare = sorted(_list_quoted_strings(text), key=self._file_exists), []
        for dropped, name in files.items():
            key = _normalise_file_name(dropped)
            if alike := [
                string for string in strings if _normalise_file_name(unquote(string)) == key
            ]:
                text = self._swap_same_named_file(text, alike[0], name)
            else:
                spare.append(dropped)
        path = find_data_path(text)
        has_its_data = len(spare) < len(files) and (path is None or self._file_exists(path))
        if spare and not has_its_data and (changed := self._swap_data_file(text, files[spare[0]])):
            return changed, spare[1:]
        return text, spare

    def make_starter_spec(self, name: str) -> SpecEditor:
        """Gives the spec that `nnspec init` would write for a file."""
        try:
            return SpecEditor(write_starter_spec(name, self.folder.home, self.registry))
        except SpecError as fault:
            raise _make_dropped_file_error(
                name, self._try_reading_without_options(name).fault or fault.diagnostics[0]
            ) from None

    def _swap_same_named_file(self, text: str, string: str, name: str) -> str:
        swapped = text.replace(string, as_string(name))
        if string == find_data_path(text):
            if changed := self._swap_data_file(text, name):
                return changed
            if fault := self._try_reading_data_line(_find_data_line(swapped)).fault:
                raise _make_dropped_file_error(name, fault)
            return swapped
        # The file may need the spec's options, so a fault counts only if the spec meets it too.
        fault = self._try_reading_without_options(name).fault
        if fault and any(other.message == fault.message for other in self.session.errors(swapped)):
            raise _make_dropped_file_error(name, fault)
        return swapped

    def _swap_data_file(self, text: str, name: str) -> str | None:
        """Returns the spec with its `data` line reading this file, or None if it does not fit."""
        if not (old := _find_data_line(text)):
            return None
        if generated_dataset_name(parse(text), self.registry) and find_example(SpecEditor(text)):
            return None  # its split and its `expect` suit only the rows that it generates
        path, earlier = find_data_path(text), self._try_reading_data_line(old)
        for line in self._propose_data_lines(old, path, name):
            if (reading := self._try_reading_data_line(line)).fault:
                continue
            editor = SpecEditor(text)
            editor.replace(next(x for x in editor.spec.statements if x.keyword.key == "data"), line)
            has_same_columns = reading.columns == earlier.columns
            if has_same_columns or (path and self._spec_suits_dropped_file(editor.text, earlier)):
                if path and line != old.replace(path, as_string(name)):
                    self.remarks.append(f"The file needs another line than `{brief(old, 200)}`.")
                return editor.text
        return None

    def _spec_suits_dropped_file(self, text: str, earlier: DataReadAttempt) -> bool:
        """Tells whether the spec's text works with the dropped file.

        It must compile. If the earlier file was unreadable, it need only find all its columns.
        """
        codes = {diagnostic.code for diagnostic in self.session.errors(text)}
        return not codes or (earlier.fault is not None and "unknown-column" not in codes)

    def _propose_data_lines(self, old: str, path: str | None, name: str) -> Iterator[str]:
        """Yields `data` lines that may read the file `name`, those most like `old` first."""
        if path:
            yield (swapped := old.replace(path, as_string(name)))
            if call := self._try_reading_data_line(swapped).call:
                options = {**call.arguments, "path": unquote(path)}
                of_cells = {key: options[key] for key in options if key in _OF_CELLS}
                for like in (Call(call.name, options), Call(call.name, of_cells)):
                    rewritten = choose_reader_call(name, self.registry, self.folder.home, like)
                    yield write_data_line(rewritten, self.registry)
        yield f"data {as_string(name)}"
        with suppress(SpecError):
            yield _find_data_line(write_starter_spec(name, self.folder.home, self.registry))

    def _try_reading_data_line(self, line: str) -> DataReadAttempt:
        source = read_source(parse(line), self.folder.home, self.registry, self.session.memo)
        fault = next((x for x in source.diagnostics if x.severity == "error"), None)
        columns = frozenset(map(loosely, source.table.names if source.table is not None else ()))
        return DataReadAttempt(source.reader, columns, fault)

    def _try_reading_without_options(self, name: str) -> DataReadAttempt:
        return self._try_reading_data_line(f"data {as_string(name)}")

    def _file_exists(self, string: str) -> bool:
        return self.folder.find(unquote(string)) is not None


def find_data_path(text: str) -> str | None:
    """Returns the quoted name of the file in a spec's `data` line, if there is one."""
    with suppress(SpecError):
        if (data := parse(text).first("data")) and data.rows is None:
            return next(iter(_list_quoted_strings(_find_data_line(text))), None)
    return None


def _find_data_line(text: str) -> str:
    """Returns the text of a spec's `data` statement, or "" if it has none or cannot be parsed."""
    with suppress(SpecError):
        editor = SpecEditor(text)
        if data := editor.spec.first("data"):
            return editor.text_of(data)
    return ""


def _list_quoted_strings(text: str) -> list[str]:
    return [token for kind, token in loose_tokens(text) if kind == "STRING"]


def _normalise_file_name(path: str) -> str:
    return tidy(PureWindowsPath(path).name).casefold()


def _make_dropped_file_error(name: str, fault: Diagnostic) -> SpecError:
    span = fault.span
    line = f", line {span.line:,}" if span and span.line and span.file.endswith(name) else ""
    message = f"the spec is unchanged, for a fault in {shown(name)}{line}: {fault.message}"
    return error(fault.code, message, help=fault.help)
