"""Syntax errors in the words of someone who knows the usual slips."""

import re
from dataclasses import dataclass, replace

from nnspec.diagnostics import Diagnostic, Span
from nnspec.language.advice import as_values, hidden_lines, means_hidden
from nnspec.language.tree import Word
from nnspec.language.vocabulary import (
    BLOCKS,
    COLUMN_BLOCKS,
    LAYERS,
    STATEMENTS,
    british,
    example,
    homes,
)
from nnspec.wording import joined

QUOTES = '"“”„'
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_OPEN_A_TABLE = "a table opens with `data table {` on one line"
_QUOTE_IT = 'put a path, or a column that is not one plain word, in quotes: `"my data/a.csv"`'

_STRAY_ADVICE = {
    "'‘’`": 'strings take double quotes: `"text"`',
    "–—": "a minus is `-`",
    "&": "join conditions with `and`",
    "|": "join conditions with `or`",
    "≥≤≠!": "compare with `<`, `<=`, `>`, `>=`, `==` or `!=`",
    "/\\.-$@~": _QUOTE_IT,
    "*+^": "only `let` and `where` hold arithmetic, and nothing holds wildcards",
}

_TOKEN_NAMES = {
    "WORD": "a name",
    "NUMBER": "a number",
    "STRING": "a string",
    "OPERATOR": "a comparison such as `>=`",
    "COMMA": "`,`",
    "COLON": "`:`",
    "LBRACE": "`{`",
    "RPAR": "`)`",
    "RSQB": "`]`",
    "_WHEN": "`when`",
    "_AND": "`and`",
    "_OR": "`or`",
    "_AS": "`as`",
    "_FROM": "`from`",
    "_PER": "`per`",
    "_NEWLINE": "the end of the line",
}


@dataclass(frozen=True)
class Situation:
    found: Word  # empty at the end of the text
    is_stray: bool  # no spec holds what was found
    before: list[Word]  # the line so far
    after: str  # the rest of the line
    bracket: Word | None  # the innermost round or square one that is open
    block: str | None
    accepted: set[str]  # the tokens that the grammar would take

    @property
    def keyword(self) -> str:
        """The line's keyword. It is empty in a block whose lines start with columns."""
        has_keyword = self.before and self.block not in COLUMN_BLOCKS
        return british(self.before[0].text) if has_keyword else ""

    @property
    def previous(self) -> str:
        return self.before[-1].text if self.before else ""


def open_string(span: Span) -> Diagnostic:
    return Diagnostic("syntax", "this string is never closed", span, 'add `"` before the line ends')


def foreign_comment(comment: Word) -> Diagnostic:
    message = f"unexpected character `{comment.text[0]}`"
    return Diagnostic("syntax", message, _first_character(comment), "a comment starts with `#`")


def left_open(bracket: Word, before: str = "") -> Diagnostic:
    place = f", not `{before}`" if before in (")", "]") else f" before `{before}`" if before else ""
    advice = f"close it with `{_CLOSERS[bracket.text]}`{place}"
    return Diagnostic("syntax", f"this `{bracket}` is never closed", bracket.span, advice)


def braceless_table(word: Word) -> Diagnostic:
    return Diagnostic("syntax", "expected `{` after `table`", word.span, _OPEN_A_TABLE)


def dangling(last: Word) -> Diagnostic:
    message = f"this `{last}` joins the next line to its own"
    return Diagnostic("syntax", message, last.span, "remove it, or finish the line")


def unexpected(situation: Situation) -> Diagnostic:
    found, bracket = situation.found, situation.bracket
    if situation.is_stray:
        return _report_stray(found)
    if bracket and found.text in ("", "}", ";", "{") and not _is_matlab_matrix(situation):
        return left_open(bracket)
    if found.text in ((")", "]") if situation.block else _CLOSERS.values()) and not bracket:
        return Diagnostic("syntax", f"this `{found}` closes nothing", found.span, "remove it")
    if found.text == "{" and situation.block and situation.keyword not in ("", *LAYERS, *BLOCKS):
        keyword, advice = situation.before[0], "only `hidden`, `layer` and `output` do"
        if situation.block == "candidate":
            advice = f"for example, `{example('stop', None)}`"
        return Diagnostic("syntax", f"`{keyword}` takes no block", keyword.span, advice)
    if not situation.before and found.text[:1].isalpha():
        message = f"`{found.text.split(maxsplit=1)[0]}` follows a `}}` on its line"
        return Diagnostic("syntax", message, found.span, "start a new line, or put `;` before it")
    beginning = found.text[:40].partition("\n")[0]
    ends = {"": "the end of the spec", "\n": "the end of the line"}
    shown = ends.get(found.text, f"`{beginning}`")
    message = f"expected {_expected(situation)}, found {shown}"
    if situation.keyword in ("let", "where") and not situation.block:
        return Diagnostic("syntax", message, found.span, _advise_in_expression(situation))
    within = _advise_in_brackets(situation) if bracket else None
    return Diagnostic("syntax", message, found.span, within or _advise(situation))


def _report_stray(found: Word) -> Diagnostic:
    mark, span = found.text[0], _first_character(found)
    if mark in QUOTES:
        return open_string(span)
    advice = next((text for marks, text in _STRAY_ADVICE.items() if mark in marks), None)
    if not mark.isprintable():
        message = f"unexpected character U+{ord(mark):04X}"
        return Diagnostic("syntax", message, span, "remove it; an editor may not show it")
    return Diagnostic("syntax", f"unexpected character `{mark}`", span, advice)


def _first_character(word: Word) -> Span:
    return replace(word.span, length=1)


def _is_matlab_matrix(situation: Situation) -> bool:
    return ";" in situation.found.text + situation.after and situation.after.endswith("]")


def _expected(situation: Situation) -> str:
    if not situation.before:
        what = "a statement" if situation.block in (None, "candidate") else "a setting"
        return f"{what} or `}}`" if situation.block else what
    names = [name for token, name in _TOKEN_NAMES.items() if token in situation.accepted]
    if situation.keyword == "let" and "EQUAL" in situation.accepted:
        return "`=`"
    if "PLUS" in situation.accepted:
        return "an operator"
    return joined(names, "or")


def _advise_in_brackets(situation: Situation) -> str | None:
    found = situation.found.text
    if _is_matlab_matrix(situation):
        return "each row is a list of its own: `[[1, 2], [3, 4]]`"
    is_product = re.fullmatch(r"\d+(x\d+)+", situation.previous + found)
    if is_product or (found == "(" and situation.previous in ("=", "(", ",")):
        return "a list stands in square brackets, with commas: `[3, 5]`"
    if "EQUAL" in situation.accepted and (found == ":" or _starts_value(found)):
        return "name an argument with `=`: `rate = 0.1`"
    if "COMMA" in situation.accepted and _starts_value(found):
        return "separate the items with `,`"
    if found in (")", "]") and "COMMA" in situation.accepted and situation.bracket:
        return f"`{situation.bracket}` closes with `{_CLOSERS[situation.bracket.text]}`"
    return None


def _advise(situation: Situation) -> str | None:
    found, keyword, accepted = situation.found.text, situation.keyword, situation.accepted
    if keyword in ("stop", "expect"):
        return _advise_in_condition(situation)
    if found == "{" and not situation.before:
        return "a block opens with `{` on its statement's line"
    if found[:1].isdigit() and not (situation.before or situation.block):
        return "rows of data stand inside `data table { ... }`"
    if keyword == "candidate" and not situation.block:
        if "WORD" in accepted or _starts_value(found):
            return "a candidate's name is one plain word: `candidate wide_2 { ... }`"
        return (
            "its statements stand in a block, whose `{` is on this line: `candidate wide { ... }`"
        )
    if keyword in BLOCKS:
        return f"a block opens with `{{` on its statement's line: `{example(keyword, None)}`"
    if "COLON" in accepted and situation.block == "monotone":
        return "each line of `monotone` is `columns: rising` or `columns: falling`"
    if "COLON" in accepted:
        return "each line of `encode` is `columns: encoder`"
    if found in ("=", ":") and len(situation.before) == 1:
        return f"no `{found}` stands between `{situation.previous}` and its value"
    if situation.before[1:] and not situation.block and found.lower() in STATEMENTS:
        return f"start `{found}` on a line of its own"
    if keyword == "data":
        is_table = found == "{" or situation.previous.lower() == "table"
        return _OPEN_A_TABLE if is_table else _QUOTE_IT
    if keyword == "time" and not situation.block:
        return "write `time month` or `time month per city`, and quote a name that holds a space"
    if keyword == "predict" and found.lower() in ("from", "using", "with"):
        return f"the inputs have a line of their own: `inputs {as_values(situation.after)}`"
    if not situation.block and "COMMA" in accepted and _starts_value(found):
        return 'separate the items with `,`, and quote a name that holds a space: `"unit price"`'
    if keyword in LAYERS and not any(word.key in ("as", "from") for word in situation.before):
        words = " ".join([*map(str, situation.before[1:]), as_values(situation.after)])
        if keyword == "hidden" or (keyword == "layer" and means_hidden(words)):
            return f"write `{hidden_lines(words)}`"
    if situation.block in homes(keyword):
        return f"for example, `{example(keyword, situation.block)}`"
    return None


def _advise_in_condition(situation: Situation) -> str:
    found, accepted = situation.found.text, situation.accepted
    if "_WHEN" in accepted:
        count = re.search(r"\b\d+(?= *epochs?)|^\d+$", f"{found} {situation.after[:80]}".strip())
        return f"write `stop when epoch >= {count[0] if count else 100}`"
    if found == "=" and "OPERATOR" in accepted:
        return "compare with `==`, `>=` or `<=`"
    if found == "," and situation.previous[-1].isdigit() and situation.after[:1].isdigit():
        return "a number holds no comma: write `1000` or `0.01`"
    if found == ",":
        return "join conditions with `and` or `or`"
    if situation.keyword == "expect":
        return f"for example, `{example('expect', None)}`"
    return "a condition looks like `epoch >= 100`, `train.mse < 0.01` or `patience(10)`"


def _advise_in_expression(situation: Situation) -> str:
    found, accepted = situation.found.text, situation.accepted
    if found == "=" and "OPERATOR" in accepted:
        return "compare with `==`"
    if found == "*" and situation.previous == "*":
        return "a power is written `x ^ 2`"
    if situation.previous + found == "<>":
        return "compare with `!=`"
    if found[:1] in ("<", ">") and "_AND" in accepted:
        return "join two comparisons with `and`: `0 < x and x < 1`"
    if "PLUS" in accepted:
        if re.fullmatch(r"\d{4}-\d\d", situation.previous + found):
            return 'a date stands in quotes: `"2014-01-31"`'
        if found[:1] in "+-−" and found[1:]:
            return f"put a space on each side of an operator: `{found[0]} {found[1:]}`"
        if found == "^":
            return "show which power comes first with brackets: `(a ^ b) ^ c`"
        if found == ",":
            return "join conditions with `and` or `or`; the decimal mark is a point"
        if _starts_value(found):
            return (
                'multiply with `*`, and quote a name or a label that holds a space: `"unit price"`'
            )
    return f"for example, `{example(situation.keyword, None)}`"


def _starts_value(text: str) -> bool:
    return text[:1].isalnum() or text.startswith(('"', "[", "-", "."))
