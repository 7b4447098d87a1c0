"""What a published page is about: a spec, the files that it reads, and its plugin files."""

import io
import json
import zipfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path, PurePosixPath, PureWindowsPath

from nnspec.compiler import Compiled, compile_spec
from nnspec.diagnostics import error
from nnspec.language.parser import loose_tokens
from nnspec.language.tree import unquote
from nnspec.playground.document import START, SpecVersion
from nnspec.playground.folder import MOST_COPIED_BYTES, make_safe_file_name
from nnspec.registry import load_registry
from nnspec.support import examples
from nnspec.support.files import files_in
from nnspec.training.rehearsal import Rehearsal
from nnspec.wording import as_string


@dataclass(frozen=True)
class Lesson:
    """A spec, and where each file that goes with it lies on this machine."""

    spec: SpecVersion
    data: Mapping[str, Path]  # by the name that it has from the published spec's folder
    plugins: Mapping[str, Path]
    folders: Collection[str]  # that the spec names; a reader may pass over some of their files
    compiled: Compiled  # as the spec is on this machine
    rehearsal: Rehearsal = field(default_factory=Rehearsal)

    def without_unread_files(self, opened: Collection[str]) -> "Lesson":
        """Leaves out each file of a named folder that is not among those `opened`."""
        within = tuple(f"{folder}/".removeprefix("./") for folder in self.folders)
        kept = (name for name in self.data if name in opened or not name.startswith(within))
        return replace(self, data={name: self.data[name] for name in kept})

    def pack(self) -> bytes:
        """Returns a zip archive, which has no dates and no path of this machine."""
        contents = {"spec": self.spec.name, "plugins": [*self.plugins], "rehearsal": self.rehearsal}
        files = {
            "contents.json": json.dumps(contents).encode(),
            **{f"spec/{name}": path.read_bytes() for name, path in self.data.items()},
            f"spec/{self.spec.name}": self.spec.text.encode(),
            **{f"plugins/{name}": path.read_bytes() for name, path in self.plugins.items()},
        }
        with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
            for name, content in files.items():
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
        return stream.getvalue()


def gather_lesson(path: Path | None, plugin_files: tuple[Path, ...]) -> Lesson:
    """Compiles a spec, a bundled example or the starting spec, to find the files that it reads."""
    if path and not path.exists():
        path = examples.bundled().get(str(path), path)
    text, name = SpecVersion.read(path) if path else SpecVersion(START, "play.nn")
    home, located = path.parent if path else Path(), dict[str, Path]()

    def locate(folder: Path, written: str) -> Path:
        return located.setdefault(written, Path(folder, written))

    compiled = compile_spec(text, str(path or name), home, load_registry(plugin_files, locate))
    strings = {token: unquote(token) for kind, token in loose_tokens(text) if kind == "STRING"}
    read = {x: file for x, file in located.items() if file in compiled.files}
    read = {x: file for x, file in read.items() if x in strings.values() or _is_portable(x)}
    name = make_safe_file_name(name)
    names = _name_published_files(read, name)
    for token, written in strings.items():
        if written in names and not _is_portable(written):
            text = text.replace(token, as_string(names[written]))
    data = {
        str(PurePosixPath(names[written], *file.relative_to(source).parts)): file
        for written, source in read.items()
        for file in files_in(source)
    }
    _check_size(data.values())
    plugins: dict[str, Path] = {}
    for file in plugin_files:
        plugins[_make_free_name(file.name, plugins)] = file
    folders = [names[written] for written, source in read.items() if source.is_dir()]
    return Lesson(SpecVersion(text, name), data, plugins, folders, compiled)


def _is_portable(written: str) -> bool:
    """Tells whether a file's name stays within the spec's folder, and means the same anywhere."""
    path = PureWindowsPath(written)
    return not (path.anchor or ".." in path.parts or "\\" in written)


def _name_published_files(read: Mapping[str, Path], spec: str) -> dict[str, str]:
    """Maps each name in the spec to its published one. A file from elsewhere joins the spec."""
    names = {written: str(PurePosixPath(written)) for written in read if _is_portable(written)}
    for written, file in read.items():
        if written not in names:
            taken = {spec, *(name.partition("/")[0] for name in names.values())}
            own = file.resolve().name if file.name in ("", "..") else file.name
            names[written] = _make_free_name(own, taken)
    return names


def _make_free_name(name: str, taken: Collection[str]) -> str:
    stem, dot, endings = make_safe_file_name(name).partition(".")
    names = (f"{stem}{f'-{number}' if number > 1 else ''}{dot}{endings}" for number in count(1))
    return next(name for name in names if name not in taken)


def _check_size(files: Iterable[Path]) -> None:
    if (size := sum(file.stat().st_size for file in files)) > MOST_COPIED_BYTES:
        limit = MOST_COPIED_BYTES // 10**6
        message = f"the spec reads {size // 10**6:,} MB, and a page may hold at most {limit} MB"
        raise error("too-large", message, help="publish a sample of the rows")
