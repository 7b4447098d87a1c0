"""The live page as one piece of HTML, which needs no server for its style or its modules."""

import json
import re
from base64 import b64encode
from functools import cache
from pathlib import Path

OWN_FILES = Path(__file__).with_name("page")
_SHARED_FILES = Path(__file__).parents[1] / "playground" / "page"
_POLICY = "default-src 'none'; script-src 'unsafe-inline' data:; style-src data:; img-src data:"


@cache
def bundle_page() -> str:
    """Returns the page of `nnspec play`, with the widget's `transport.js` in place of its own."""
    files = {file.name: file for file in _SHARED_FILES.iterdir() if file.suffix in (".js", ".css")}
    files["transport.js"] = OWN_FILES / "transport.js"
    addresses = {name: _make_data_address(file) for name, file in files.items()}
    imports = {f"nnspec/{name}": x for name, x in addresses.items() if name.endswith(".js")}
    head = f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    head += f'<script type="importmap">{json.dumps({"imports": imports})}</script>'
    page = (_SHARED_FILES / "index.html").read_text("utf-8")
    page = re.sub(r'\b(href|src)="([\w-]+\.\w+)"', lambda x: f'{x[1]}="{addresses[x[2]]}"', page)
    return page.replace("<head>", f"<head>{head}", 1)


def _make_data_address(file: Path) -> str:
    """Returns a `data:` URL of a file. Such a module has no folder, so it imports by name."""
    text = re.sub(r'\b(from|import) "\./', r'\1 "nnspec/', file.read_text("utf-8"))
    media_type = "text/css" if file.suffix == ".css" else "text/javascript"
    return f"data:{media_type};charset=utf-8;base64,{b64encode(text.encode()).decode()}"
