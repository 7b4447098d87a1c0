import json
import re
from importlib.resources import files
from pathlib import Path

import pytest
from pygments.token import Comment, Error, Keyword, Name, Number, String, Text

from nnspec.editor.lexer import NnspecLexer
from nnspec.language.vocabulary import SETTINGS, STATEMENTS

SPECS = sorted((Path(__file__).parents[2] / "specs").rglob("*.nn"))


def test_the_lexer_keeps_every_character_of_the_examples():
    for path in SPECS:
        text = path.read_text("utf-8")
        tokens = list(NnspecLexer().get_tokens(text))
        assert "".join(value for _, value in tokens) == text
        assert Error not in {kind for kind, _ in tokens}


@pytest.mark.parametrize(
    ("text", "piece", "kind"),
    [
        ("predict test", "predict", Keyword),
        ("predict test", "test", Name),
        ("inputs a,\n  batch", "batch", Name),
        ("encode { order: raw }", "order", Name),
        ("network { layer scale { l1 0.1 } }", "layer", Keyword),
        ("network { layer scale { l1 0.1 } }", "l1", Keyword),
        ("network { hidden 2 tanh from layer }", "layer", Name),
        ("split { test 20% }", "test", Keyword),
        ("split { test 20% }", "20%", Number),
        ("train { Optimizer adam(rate = 1) }", "Optimizer", Keyword),
        ("train { optimiser adam(rate = 1) }", "adam", Name.Function),
        ("train { optimiser adam(\ndecay = 1) }", "decay", Name.Attribute),
        ('data "a#b" # c', '"a#b"', String),
        ('data "a#b" # c', "# c", Comment.Single),
        ("data table { x\n train }", "train", Text),
    ],
)
def test_the_lexer_colours_by_place(text, piece, kind):
    assert (kind, piece) in list(NnspecLexer().get_tokens(text))


def test_the_textmate_grammar_knows_the_words_of_the_language():
    grammar = json.loads((files("nnspec.grammar") / "nnspec.tmLanguage.json").read_bytes())
    words = {
        rule: set(
            re.search(r"\(([a-z0-9_|]+)\)", grammar["repository"][rule]["match"])[1].split("|")
        )
        for rule in ("statement", "setting")
    }
    assert words["statement"] == set(STATEMENTS)
    assert words["setting"] == {"optimizer"}.union(*SETTINGS.values()) - set(STATEMENTS)
