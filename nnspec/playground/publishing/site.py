"""The files of a published page.

All but `index.html` lie under names that change with their content. So whatever a browser or a
host has cached, a visitor gets the files of one publishing.
"""

import hashlib
import json
from base64 import b64encode
from pathlib import Path

from nnspec.playground.messages import Json
from nnspec.playground.publishing.bundle import Files, pack_as_tgz

INDEX = "index.html"
_LIVE_PAGE, _ADDED = Path(__file__).parents[1] / "page", Path(__file__).with_name("page")
_NOT_SERVED = (INDEX, "preview.js", "guard.js")
_OF_WEB_WORKER = ("web-worker.js", "python.js")
_POLICY = (
    "default-src 'none'; script-src 'self' 'wasm-unsafe-eval' 'sha256-{guard}'; "
    "worker-src 'self' blob:; connect-src 'self'; style-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'"
)


def make_site(pyodide: Path, python: Files, lesson: bytes, messages: list[Json]) -> Files:
    """Returns the site, given Pyodide's folder, Python's files, a lesson and the first messages."""
    # The caches differ from one publishing to the next, and must not rename the large archive.
    caches = {name: content for name, content in python.items() if name.endswith(".cache")}
    lasting = {name: content for name, content in python.items() if name not in caches}
    archives = {"python": pack_as_tgz(lasting), "caches": pack_as_tgz(caches)}
    page = {x.name: x.read_bytes() for folder in (_LIVE_PAGE, _ADDED) for x in _list_served(folder)}
    runtime = {
        # Not every host knows that `.mjs` is JavaScript.
        "pyodide.js": (pyodide / "pyodide.mjs").read_bytes(),
        "pyodide.asm.js": (pyodide / "pyodide.asm.mjs").read_bytes(),
        "pyodide.asm.wasm": (pyodide / "pyodide.asm.wasm").read_bytes(),
    }
    page_folder = f"page-{_fingerprint(*page.values())}/"
    runtime_folder = f"pyodide-{_fingerprint(*runtime.values())}/"
    downloads = {
        "wasm": (f"{runtime_folder}pyodide.asm.wasm", runtime["pyodide.asm.wasm"]),
        **{key: (f"{key}-{_fingerprint(x)}.tgz", x) for key, x in archives.items()},
        "lesson": (f"lesson-{_fingerprint(lesson)}.zip", lesson),
    }
    settings = {
        "pyodide": runtime_folder,
        "downloads": {key: {"path": path, "size": len(x)} for key, (path, x) in downloads.items()},
        "messages": messages,
    }
    modules = [name for name in page if name.endswith(".js") and name not in _OF_WEB_WORKER]
    return {
        **{page_folder + name: content for name, content in page.items()},
        **{runtime_folder + name: content for name, content in runtime.items()},
        **dict(downloads.values()),
        INDEX: _write_index(page_folder, modules, settings).encode(),
    }


def _write_index(folder: str, modules: list[str], settings: Json) -> str:
    """Returns the live page's HTML, with its files in `folder` and its settings within it."""
    guard = (_ADDED / "guard.js").read_text("utf-8")
    policy = _POLICY.format(guard=b64encode(hashlib.sha256(guard.encode()).digest()).decode())
    data = json.dumps(settings, separators=(",", ":")).replace("<", "\\u003c")
    head = [
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="referrer" content="no-referrer">',
        f"<script>{guard}</script>",
        *(f'<link rel="stylesheet" href="{folder}{x}">' for x in ("page.css", "visitor.css")),
        *(f'<link rel="modulepreload" href="{folder}{name}">' for name in modules),
        f'<script type="module" src="{folder}visitor.js"></script>',
    ]
    replacements = {
        '<link rel="stylesheet" href="page.css">': "\n".join(head),
        'src="main.js"': f'src="{folder}main.js"',
        "</body>": f'<script id="published" type="application/json">{data}</script>\n</body>',
    }
    html = (_LIVE_PAGE / INDEX).read_text("utf-8")
    for old, new in replacements.items():
        assert old in html, old
        html = html.replace(old, new, 1)
    return html


def _list_served(folder: Path) -> list[Path]:
    files = (file for file in sorted(folder.iterdir()) if file.suffix in (".js", ".css"))
    return [file for file in files if file.name not in _NOT_SERVED]


def _fingerprint(*contents: bytes) -> str:
    return hashlib.sha256(b"".join(contents)).hexdigest()[:12]
