"""Publishing a lesson, from its spec to its folder."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from nnspec.playground.following import rehearse
from nnspec.playground.publishing import bundle
from nnspec.playground.publishing.destination import LICENCES, check_publishing_folder, write_site
from nnspec.playground.publishing.disclosure import describe_unused_contents, refuse_hidden_sheets
from nnspec.playground.publishing.lesson import Lesson
from nnspec.playground.publishing.preview import preview_lesson
from nnspec.playground.publishing.site import make_site
from nnspec.playground.runtime import fetch_runtime, find_node_program, unpack_runtime
from nnspec.wording import counted, visible

REHEARSAL_PATIENCE = 20  # times that of a page, since this is done once for all its visitors


def publish(lesson: Lesson, folder: Path, tell: Callable[[str], None]) -> None:
    """Writes a lesson's page in a folder, and says what that makes public."""
    check_publishing_folder(folder)
    refuse_hidden_sheets(lesson.without_unread_files(opened=()))
    find_node_program("node")
    archives = fetch_runtime(tell=tell)
    lesson = replace(lesson, rehearsal=rehearse(lesson.compiled, REHEARSAL_PATIENCE))
    tell("trying the spec in the browser's Python")
    with tempfile.TemporaryDirectory(prefix="nnspec-") as scratch:
        unpack_runtime(archives, runtime := Path(scratch))
        sources = bundle.collect_python_files(runtime)
        preview = preview_lesson(lesson, sources, runtime)
        python = bundle.replace_source_with_bytecode(sources, preview.compiled)
        if (smaller := lesson.without_unread_files(preview.opened)) != lesson:
            lesson, preview = smaller, preview_lesson(smaller, python, runtime)
        files = make_site(runtime / "pyodide", python, lesson.pack(), preview.messages)
        files[LICENCES] = bundle.collect_licences(runtime).encode()
    refuse_hidden_sheets(lesson)  # only now is it known which files of a folder are read
    unused = list(describe_unused_contents(lesson))
    left = write_site(folder, files)
    size = sum(map(len, files.values()))
    tell(f"published {visible(lesson.spec.name)} in {folder}, which is {size / 1e6:.0f} MB")
    tell("whoever can open the page can read these, so they become public:")
    for line in _list_public_files(lesson):
        tell(f"  {visible(line)}")
    if unused:
        tell("files are published whole, so these become public too, though the lesson skips them:")
    for line in unused:
        tell(f"  {visible(line)}")
    for name in left:
        tell(f"{folder / name} is no longer needed, but it has been changed, so it stays")


def _list_public_files(lesson: Lesson) -> Iterator[str]:
    yield lesson.spec.name
    prefixes = {folder: f"{folder}/".removeprefix("./") for folder in lesson.folders}
    for folder, prefix in prefixes.items():
        yield f"{counted(sum(x.startswith(prefix) for x in lesson.data), 'file')} in {folder}"
    for name, path in {**lesson.data, **lesson.plugins}.items():
        if name in lesson.plugins or not name.startswith(tuple(prefixes.values())):
            yield name if str(path) == name else f"{name}, from {path}"
