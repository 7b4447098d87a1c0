"""`nnspec.play`, which makes the live page's widget."""

import pickle
import tempfile
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from nnspec.api import File, check_whole, names_spec_file
from nnspec.dataset.starter import write_starter_spec
from nnspec.diagnostics import error
from nnspec.notebook.earlier import carry_over_edits
from nnspec.notebook.files import point_spec_at, store_frame
from nnspec.playground.document import OpenSpecsWithHistory
from nnspec.playground.folder import Folder
from nnspec.playground.launch import is_own_file, read_initial_spec
from nnspec.registry import Plugins, check_plugins, load_registry
from nnspec.support.extras import require

if TYPE_CHECKING:
    from nnspec.notebook.widget import LivePage


def play(
    text: File | None = None, *, data: object = None, plugins: Plugins = (), height: int = 540
) -> "LivePage":
    """Gives the live page as a widget, for a spec's text, a spec's file or a bundled example.

    `data` and `plugins` are as for `compile`, and `height` is in pixels. The widget's `text` and
    `model` are the spec and the network as they stand on the page.
    """
    require("anywidget", "notebook", "the live page in a notebook")
    from nnspec.notebook.widget import LivePage

    if not isinstance(text, str | PathLike | None):
        advice = "give rows as `data=`"
        raise error("wrong-call", "`play` takes the text of a spec, or its file", help=advice)
    height = check_whole("height", height, 200, 10_000)
    # Every path is absolute, since a worker may start after the notebook has changed its folder.
    plugins = tuple(x.absolute() if isinstance(x, Path) else x for x in check_plugins(plugins))
    plugins = pickle.loads(pickle.dumps(plugins))  # as they are now, whenever a worker starts
    typed = text if isinstance(text, str) and not names_spec_file(text) else None
    path = None if text is None or typed is not None else Path(text)
    is_file, root = is_own_file(path), Path.cwd().resolve()
    scratch = tempfile.TemporaryDirectory(prefix="nnspec-")
    tray = Path(tempfile.mkdtemp(dir=scratch.name))
    folder = Folder(root, root / path.parent if path and is_file else root, tray)
    registry = load_registry(plugins, folder.locate)
    version = read_initial_spec(path, folder, is_file)
    version = version if typed is None else version._replace(text=typed.lstrip("\n"))
    document = OpenSpecsWithHistory(version, folder, is_file)
    if data is not None:
        name = store_frame(data, folder)
        pointed = point_spec_at(version.text, name) if text else None
        document.draft.text = pointed or write_starter_spec(name, root, registry)
    if earlier_texts := carry_over_edits(document):
        print("Your earlier edits are kept: press Undo on the page, or read its `earlier_texts`.")
    return LivePage(document, plugins, scratch, height, earlier_texts)
