"""One page of HTML with a form for the inputs, the answer, and a what-if curve for each input."""

import base64
import hashlib
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from nnspec.model.export.javascript.library import (
    load_library,
    read_declarations,
    select_declarations,
    to_literal,
)
from nnspec.model.export.javascript.module import build_program, write_module
from nnspec.model.export.page.form import describe_form
from nnspec.model.export.rarity import RareValues
from nnspec.model.parts import ModelParts
from nnspec.support import palette
from nnspec.wording import brief, visible

_COLOURS = ("BLUE", "ORANGE", "RED", "PALE", "GREY", "SLATE", "INK")


def write(model: ModelParts, name: str) -> bytes:
    """Returns a page that holds the model's module without its rare values, and loads nothing."""
    rare = RareValues.of(model)
    program = build_program(rare.erase_codes(model), rare.labels)
    module = (
        write_module(program, name) + "globalThis.model = { predict, check, COLUMNS, HISTORY };\n"
    )
    declarations = load_library() | read_declarations(__name__)
    form = describe_form(model, program, rare)
    start = f"startPage(globalThis.model, {to_literal(form)});\n"
    script = "\n\n".join([*select_declarations("startPage", declarations), start])
    template, rules = ((files(__name__) / x).read_text("utf-8") for x in ("page.html", "page.css"))
    colours = " ".join(f"--{x.lower()}: {getattr(palette, x)};" for x in _COLOURS)
    sources = {"module": module, "script": script, "style": f":root {{ {colours} }}\n{rules}"}
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    page = environment.from_string(template).render(
        subject=visible(brief(", ".join(x["name"] for x in form["answers"]), 100)),
        hashes={key: _hash_source(text) for key, text in sources.items()},
        **{key: Markup(text) for key, text in sources.items()},
    )
    return page.encode()


def _hash_source(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
