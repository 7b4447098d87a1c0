"""The Python files of a published page, as one archive: the standard library, NumPy and nnspec."""

import gzip
import io
import re
import sysconfig
import tarfile
import zipfile
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path

from nnspec.playground.data import list_examples
from nnspec.playground.folder import find_quoted_strings
from nnspec.playground.runtime import read_pinned_files
from nnspec.support import examples
from nnspec.support.files import walk

Files = dict[str, bytes]  # by their paths, with `/`

LIBRARY = "lib/python3.14/"
PACKAGES = f"{LIBRARY}site-packages/"
# What neither the page nor a plugin imports.
_UNUSED_OF_LIBRARY = re.compile(
    r"(_pyrepl|sqlite3|wsgiref|xmlrpc)/|(doctest|ftplib|imaplib|mailbox|pickletools|smtplib)\.py"
)
_UNUSED_OF_PACKAGES = re.compile(
    r"""(.*/)?(tests|benchmarks|_examples)/ | .*\.(pyi|pxd|h|a|typed)$
    | [^/]*\.data/ | [^/]*\.dist-info/(?!METADATA$)
    | numpy/(f2py|_pyinstaller|_core/(include|lib)|random/lib)/ | numpy/.*_tests?\.cpython
    | pygments/(styles/|formatters/|lexers/(?!_(_init__|mapping)\.py))
    | nnspec/(cli|notebook|testing|playground/page|playground/publishing/page)/""",
    re.VERBOSE,
)
_LICENCE = re.compile(r"(LICEN[CS]E|COPYING|NOTICE)[^/]*$|\.dist-info/licenses/", re.IGNORECASE)
_PYODIDE_NOTICE = """\
Pyodide {version} is under the Mozilla Public License 2.0, at https://mozilla.org/MPL/2.0/.
Its source, and that of the libraries which are built into it, is at
https://github.com/pyodide/pyodide. Among them are Emscripten and musl, under the MIT licence, and
CPython, which is copyright of the Python Software Foundation and under the licence at
https://docs.python.org/3/license.html. Here its standard library is repacked, partly as bytecode.
"""


def collect_python_files(runtime: Path) -> Files:
    """Returns the source of the browser's Python, given the folder of the unpacked runtime."""
    with zipfile.ZipFile(runtime / "pyodide" / "python_stdlib.zip") as library:
        names = (x for x in library.namelist() if not (x[-1] == "/" or _UNUSED_OF_LIBRARY.match(x)))
        files = {LIBRARY + name: library.read(name) for name in names}
    for name, path in (*_list_files(runtime / "site-packages"), *_list_own_files()):
        if not _UNUSED_OF_PACKAGES.match(name):
            files[PACKAGES + name] = path.read_bytes()
    return files


def replace_source_with_bytecode(files: Files, compiled: Files) -> Files:
    """Adds what the browser's Python made, and leaves out the source of each `.pyc` among that."""
    return {
        name: content for name, content in files.items() if f"{name}c" not in compiled
    } | compiled


def pack_as_tar(files: Mapping[str, bytes]) -> bytes:
    """Returns the plainest form of tar archive, with no dates, which `python.js` unpacks."""
    with tarfile.open(
        fileobj=(stream := io.BytesIO()), mode="w", format=tarfile.USTAR_FORMAT
    ) as tar:
        for name, content in sorted(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def pack_as_tgz(files: Mapping[str, bytes]) -> bytes:
    return gzip.compress(pack_as_tar(files), compresslevel=6, mtime=0)


def collect_licences(runtime: Path) -> str:
    """Returns the licences of Pyodide, of Python and of each library, as one text."""
    [pyodide] = (file for file in read_pinned_files() if not file.is_wheel)
    texts = {"Pyodide": _PYODIDE_NOTICE.format(version=pyodide.version)}
    places = (Path(sysconfig.get_path(x), "LICENSE.txt") for x in ("stdlib", "data"))
    files = [("Python", path) for path in places if path.is_file()][:1]
    files += [x for x in _list_files(runtime / "site-packages") if _LICENCE.search(x[0])]
    texts |= {name: path.read_text("utf-8", "replace") for name, path in files}
    return "\n\n".join(f"{name}\n{'=' * len(name)}\n\n{text}" for name, text in texts.items())


def _list_own_files() -> Iterator[tuple[str, Path]]:
    """Yields nnspec's files as a wheel arranges them, though a checkout has some folders apart."""
    package = _list_files(Path(__file__).parents[2], "nnspec/")
    yield from ((name, path) for name, path in package if not name.startswith("nnspec/specs/"))
    for name in ("grammar", "plugins"):
        folder = next(iter(import_module(f"nnspec.{name}").__path__))
        yield from _list_files(Path(folder), f"nnspec/{name}/")
    # A checkout's examples may have a user's own data beside them, which must not become public.
    named = {"__init__.py", *(specs := list_examples())}
    named.update(*(find_quoted_strings((examples.folder() / x).read_text("utf-8")) for x in specs))
    beside = (file for file in examples.folder().iterdir() if file.is_file())
    yield from ((f"nnspec/specs/{file.name}", file) for file in beside if file.name in named)


def _list_files(folder: Path, prefix: str = "") -> Iterator[tuple[str, Path]]:
    return ((prefix + name, folder / name) for name, is_file in walk(folder).items() if is_file)
