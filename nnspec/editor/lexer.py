"""A Pygments lexer for specs."""

# Pygments' `bygroups` has no annotations.
# mypy: allow-untyped-calls

import re
from typing import ClassVar

from pygments.lexer import RegexLexer, bygroups, include
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text

from nnspec.language.vocabulary import SETTINGS, STATEMENTS

_END = r"(?![-.]?\w)"
_KEYWORDS = sorted(
    name.replace("is", "i[sz]") for name in set(STATEMENTS).union(*SETTINGS.values())
)
_NUMBER = r"[-+]?(?:\d+(?:\.(?!\.)\d*)?|\.\d+)(?:e[-+]?\d+)?%?"
_WORD = r"[^\W\d](?:[-.]?\w)*"


class NnspecLexer(RegexLexer):
    """Colours a keyword only at the start of a statement, so a column `test` stays a name."""

    name = "nnspec"
    aliases: ClassVar = ["nnspec", "nn"]
    filenames: ClassVar = ["*.nn"]
    flags = re.IGNORECASE

    tokens: ClassVar = {
        "root": [
            include("common"),
            (
                r"(data)([ \t]+)(table)([ \t]*)(\{)",
                bygroups(Keyword, Text, Keyword, Text, Punctuation),
                "table",
            ),
            (rf"(?:{'|'.join(_KEYWORDS)}){_END}(?![ \t]*[:,])", Keyword, "values"),
            (r"[\n;{}]", Punctuation),
            (r"(?=.)", Text, "values"),
        ],
        "values": [(r"(?=[\n;{}])", Text, "#pop"), include("value")],
        "brackets": [(r"[)\]]", Punctuation, "#pop"), (r"\n", Text), include("value")],
        "value": [
            include("common"),
            (r"[(\[]", Punctuation, "brackets"),
            (rf"(and|or){_END}(\s*)", bygroups(Operator.Word, Text)),
            (rf"(?:as|from|per|not|when){_END}", Keyword),
            (rf"{_WORD}(?=\()", Name.Function),
            (rf"{_WORD}(?=[ \t]*=[^=])", Name.Attribute),
            (_WORD, Name),
            include("string"),
            (_NUMBER, Number),
            (r"[<>=!]=?|\.\.|[-+*/^]", Operator),
            (r"(,)(\s*)", bygroups(Punctuation, Text)),
            (r"[:)\]]", Punctuation),
            (r".", Text),
        ],
        "table": [
            include("common"),
            include("string"),
            (r"\}", Punctuation, "#pop"),
            (r"[,;\n]", Punctuation),
            (rf"{_NUMBER}(?![^\s,;#}}])", Number),
            (r"[^\s,;#}]+", Text),
        ],
        "string": [(r'"(?:[^"\n]|"")*"|“[^”\n]*”', String)],
        "common": [(r"#.*", Comment.Single), (r"[^\S\n]+", Text)],
    }
