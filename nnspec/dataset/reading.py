"""Choosing a file's reader, running it, and wording advice on its options."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, runtime_checkable
from zipfile import BadZipFile

from nnspec.diagnostics import Advice, Diagnostic, ReaderOption, Span, SpecError, error, nearest
from nnspec.plan import Call
from nnspec.protocols import ReaderTraits
from nnspec.registry import BUILT_IN, Plugin, Registry
from nnspec.support.files import walk
from nnspec.support.resources import IN_BROWSER
from nnspec.table import Picture, Table, table_from
from nnspec.table.formats import check_format
from nnspec.table.options import CellOptions
from nnspec.table.text import make_browser_format_error, unpacked_file_name
from nnspec.wording import as_string, spelt

CHUNK_ROWS = 8192
_OF_ONE_FILE = {"path", "labels", "skip", "subheaders"}
_OF_ONE_FORMAT = {"encoding", "transpose"}
_CHANGES_TO_DATA = {
    "replace": "rename them in the data itself",
    "missing": "leave it empty in the data itself",
}


class Reader(Protocol):
    """A frozen dataclass that reads rows. Any `path` is its first field. See `ReaderTraits`."""

    def read(self) -> Any:
        """Returns a `Table`, or whatever `table_from` takes, such as a frame or a dict."""


@runtime_checkable
class PictureReader(Protocol):
    """A reader that can read new pictures as those of the training data were read."""

    def matching(self, trained: Picture) -> Reader: ...


def path_of(call: Call) -> str | None:
    """Returns the path in a reader's call, or None for a reader that generates its rows."""
    path = call.arguments.get("path")
    return path if isinstance(path, str) else None


def takes_path(plugin: Plugin) -> bool:
    return any(setting.name == "path" for setting in plugin.parameters)


def choose_reader_call(
    path: str, registry: Registry, folder: Path, like: Call | None = None
) -> Call:
    """Returns a call of the reader that suits a file, with any options of `like` that apply."""
    like = like if like and path_of(like) else None
    earlier = registry.find("reader", like.name) if like else None
    file = registry.locate(folder, path)
    plugins = [plugin for plugin in registry if plugin.kind == "reader" and _can_read(plugin, file)]
    plugins.sort(key=lambda plugin: (plugin is not earlier, plugin.origin == BUILT_IN))
    if not plugins and earlier and like and _suffix(file) == _suffix(like.arguments["path"]):
        plugins = [earlier]
    plugin = plugins[0] if plugins else registry.find("reader", "csv")
    assert plugin is not None
    unshared = _OF_ONE_FILE if plugin is earlier else _OF_ONE_FILE | _OF_ONE_FORMAT
    shared = plugin.defaults.keys() - unshared
    options = {k: v for k, v in like.arguments.items() if k in shared} if like else {}
    return Call(plugin.name, {"path": path} | plugin.defaults | options)


def _suffix(path: Path | str) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def _can_read(plugin: Plugin, file: Path) -> bool:
    traits = ReaderTraits.of(plugin.definition)
    claims = False
    # An archive of several files is refused only on reading, since some plugin may claim it.
    with _report_read_errors(file), suppress(SpecError):
        if file.is_dir():
            claims = traits.folders(file) if callable(traits.folders) else traits.folders
        else:
            claims = _suffix(file) in traits.suffixes
            claims = claims or _suffix(unpacked_file_name(file)) in traits.suffixes
            claims = claims or bool(traits.claims and file.is_file() and traits.claims(file))
    return claims and takes_path(plugin)


def file_arguments(plugin: Plugin, call: Call) -> dict[str, str]:
    """Gives the arguments of a call that name files."""
    names = (x.name for x in plugin.parameters if x.name == "path" or x.is_file)
    return {x: call.arguments[x] for x in names if isinstance(call.arguments.get(x), str)}


def locate_call_files(kind: str, call: Call, registry: Registry, folder: Path) -> dict[str, Path]:
    """Gives the arguments of a call that name files, and where those files are."""
    plugin = registry.find(kind, call.name)
    written = file_arguments(plugin, call) if plugin else {}
    return {name: registry.locate(folder, path) for name, path in written.items()}


def create_plugin(kind: str, call: Call, registry: Registry, folder: Path) -> Any:
    """Instantiates the plugin that `call` names, after locating and checking its files."""
    files = locate_call_files(kind, call, registry, folder)
    plugin = registry.find(kind, call.name)
    is_reader = plugin is not None and kind == "reader"
    for name, file in files.items():
        if plugin and is_reader and ReaderTraits.of(plugin.definition).folders and _is_folder(file):
            # A link within it may lead where no spec may read.
            walk(file, partial(_locate_within, registry, folder, call.arguments[name]))
            continue
        _check_file(file, call.arguments[name])
        if plugin and is_reader and plugin.origin == BUILT_IN and name == "path":
            with _report_read_errors(file):
                check_format(file, plugin.name)
    located = {name: str(file) for name, file in files.items()}
    return registry.create(kind, Call(call.name, {**call.arguments, **located}))


def _locate_within(registry: Registry, folder: Path, parent: str, name: str) -> Path:
    return registry.locate(folder, str(Path(parent, name)))


def _is_folder(path: Path) -> bool:
    with _report_read_errors(path):
        return path.is_dir()


def _check_file(file: Path, written: str) -> None:
    if "://" in written:
        advice = "download it, and name the local file"
        raise error("missing-file", f"`{written}` is an address, not a file", help=advice)
    with _report_read_errors(file):
        if file.is_dir():
            raise error("not-a-table", f"`{file}` is a folder, not a file")
        if file.exists() and not file.is_file():
            message = f"`{file}` is a pipe or a device, and the data is read more than once"
            raise error("not-a-table", message, help="save the rows in a file")
        if not file.exists():
            beside = [entry.name for entry in file.parent.iterdir()] if file.parent.is_dir() else []
            near = nearest(file.name, beside)
            advice = f"`{near}` is there" if near else "`--data-dir` names the folder of the data"
            raise error("missing-file", f"there is no file `{file}`", help=advice)


@contextmanager
def _report_read_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, BadZipFile) as fault:
        cause = str(getattr(fault, "strerror", None) or fault).lower()
        message = f"the file cannot be read: {cause}"
        raise error("unreadable-file", message, Span(str(file))) from fault
    except ModuleNotFoundError as fault:
        if IN_BROWSER:
            raise make_browser_format_error(file) from fault
        raise


def _path_for_errors(call: Call, registry: Registry, folder: Path) -> Path:
    path = path_of(call)
    return registry.locate(folder, path) if path else Path(f"<{call.name}>")


def _create_reader(call: Call, registry: Registry, folder: Path, like: Picture | None) -> Reader:
    reader: Reader = create_plugin("reader", call, registry, folder)
    return reader.matching(like) if like and isinstance(reader, PictureReader) else reader


def read(call: Call, registry: Registry, folder: Path, like: Picture | None = None) -> Table:
    """Reads a whole file. Any pictures are read `like` those of the training data."""
    reader = _create_reader(call, registry, folder, like)
    with _report_read_errors(_path_for_errors(call, registry, folder)):
        return _read_whole(reader)


def _read_whole(reader: Reader) -> Table:
    table = table_from(rows := reader.read())
    if table is not rows:  # they may be a frame that its owner goes on to edit
        table = table.with_own_cells(table.borrowed_columns)
    return reader.stack_periods(table) if isinstance(reader, CellOptions) else table


def read_chunks(
    call: Call,
    registry: Registry,
    folder: Path,
    optional: Sequence[str] = (),
    rows: int = CHUNK_ROWS,
    like: Picture | None = None,
) -> Iterator[Table]:
    """Yields a file as tables of `rows` rows. A headerless file may lack `optional` columns."""
    chunks = _read_raw_chunks(call, registry, folder, rows, like)
    try:
        if (first := next(chunks, None)) is None:
            span = Span(str(_path_for_errors(call, registry, folder)))
            raise error("no-rows", "the file has no rows under its header", span)
        yield first
    except SpecError as fault:
        columns = call.arguments.get("columns") or []
        needed = [name for name in columns if name not in optional]
        if fault.diagnostics[0].code != "column-count" or needed == list(columns):
            raise
        shorter = Call(call.name, {**call.arguments, "columns": needed})
        chunks = _read_raw_chunks(shorter, registry, folder, rows, like)
    yield from chunks


def _read_raw_chunks(
    call: Call, registry: Registry, folder: Path, rows: int, like: Picture | None
) -> Iterator[Table]:
    reader = _create_reader(call, registry, folder, like)
    is_stacked = isinstance(reader, CellOptions) and reader.periods  # its series are whole anyway
    stream = None if is_stacked else ReaderTraits.of(reader).chunks
    with _report_read_errors(_path_for_errors(call, registry, folder)):
        yield from stream(rows) if stream else _read_whole(reader).chunks(rows)


def write_data_line(call: Call, registry: Registry) -> str:
    """Gives the shortest `data` statement for the call."""
    plugin = registry.find("reader", call.name)
    defaults = plugin.defaults if plugin else {}
    changed = [name for name, value in call.arguments.items() if value != defaults.get(name)]
    options = [f"{x} = {spelt(call.arguments[x], quoted=True)}" for x in changed if x != "path"]
    arguments = ", ".join([as_string(path), *options] if (path := path_of(call)) else options)
    return f"data {call.name}({arguments})" if arguments else f"data {call.name}"


def advise_as_data_line(diagnostic: Diagnostic, call: Call, registry: Registry) -> Diagnostic:
    """Returns the diagnostic with each advised reader option written as a whole `data` line."""

    def line(name: str, value: Any) -> str:
        return (
            f"write `{write_data_line(Call(call.name, {**call.arguments, name: value}), registry)}`"
        )

    advice = spell_advised_options(diagnostic, call.arguments, line).help
    advice = "; ".join(filter(None, [advice, diagnostic.spec_help]))
    return replace(diagnostic, help=advice or None, spec_help=None)


def spell_advised_options(
    diagnostic: Diagnostic, stated: Mapping[str, Any], line: Callable[[str, Any], str]
) -> Diagnostic:
    """Returns the diagnostic with each advised reader option written out by `line`.

    `stated` has all the reader's options. In place of any other, the advice is to change the data.
    """

    def worded(option: ReaderOption) -> str:
        if option.name not in stated:
            return _CHANGES_TO_DATA.get(option.name, "correct the data itself")
        if isinstance(option.value, list):
            return line(option.name, [*(stated.get(option.name) or ()), *option.value])
        return line(option.name, option.value)

    if not isinstance(diagnostic.help, Advice):
        return diagnostic
    parts = (part if isinstance(part, str) else worded(part) for part in diagnostic.help.parts)
    return replace(diagnostic, help="".join(parts))
