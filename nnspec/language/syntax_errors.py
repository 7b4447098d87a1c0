"""Syntax errors in the words of someone who knows the usual slips."""

from dataclasses import dataclass

from nnspec.diagnostics import Diagnostic, Span, SpecError, error, nearest
from nnspec.language.advice import unknown_setting
from nnspec.language.tree import Word
from nnspec.language.vocabulary import SETTINGS, STATEMENTS

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_BLOCKS = ("encode", "split", "network", "train", "search")
_QUOTE_IT = 'put a path, or a column that is not one plain word, in quotes: `"my data/a.csv"`'

_STRAY_ADVICE = {
    "'‘’`": 'strings take double quotes: `"text"`',
    "&": "join conditions with `and`",
    "|": "join conditions with `or`",
    "≥≤≠!": "compare with `<`, `<=`, `>`, `>=`, `==` or `!=`",
    "/\\.-$@~": _QUOTE_IT,
    "*+^": "a spec holds no arithmetic or wildcards: write the value itself",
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
    "_NEWLINE": "the end of the line",
}


@dataclass(frozen=True)
class Situation:
    found: Word  # empty at the end of the text
    before: list[Word]  # the statement so far
    bracket: Word | None  # the innermost that is open
    accepted: set[str]  # the tokens that the grammar would take

    @property
    def keyword(self) -> str:
        return self.before[0].key if self.before else ""

    @property
    def previous(self) -> str:
        return self.before[-1].text if self.before else ""


def stray_character(span: Span) -> SpecError:
    rest = span.excerpt[span.column - 1 :]
    if rest[0] in '"“”„':
        return error("syntax", "this string is never closed", span, 'add `"` before the line ends')
    advice = next((text for marks, text in _STRAY_ADVICE.items() if rest[0] in marks), None)
    if rest.startswith(("//", "/*", "%")):
        advice = "a comment starts with `#`"
    shown = f"`{rest[0]}`" if rest[0].isprintable() else f"U+{ord(rest[0]):04X}"
    return error("syntax", f"unexpected character {shown}", span, advice)


def unexpected(situation: Situation) -> SpecError:
    found, bracket = situation.found, situation.bracket
    if bracket and _is_left_open(situation, bracket):
        advice = f"close it with `{_CLOSERS[bracket.text]}`"
        return error("syntax", f"this `{bracket}` is never closed", bracket.span, advice)
    if found.text in _CLOSERS.values() and not bracket:
        return error("syntax", f"this `{found}` closes nothing", found.span, "remove it")
    if not situation.before and not bracket and found.text[:1].isalpha():
        return SpecError(unknown_setting(found.text, found.span, None))
    if found.text == "{" and bracket and situation.keyword not in ("", "hidden", "output"):
        return SpecError(_block_in_block(situation.before[0], bracket))
    shown = {"": "the end of the spec", "\n": "the end of the line"}.get(found.text)
    shown = shown or f"`{found.text.splitlines()[0][:40]}`"
    message = f"expected {_expected(situation)}, found {shown}"
    return error("syntax", message, found.span, _advice(situation))


def _is_left_open(situation: Situation, bracket: Word) -> bool:
    found = situation.found
    if bracket.text == "{":
        return not found.text
    on_a_later_line = found.span.line > bracket.span.line and found.text[:1].isalpha()
    return found.text in ("", "}", ";", "{") or (on_a_later_line and _starts_a_line(found.key))


def _starts_a_line(word: str) -> bool:
    return word in STATEMENTS or any(word in settings for settings in SETTINGS.values())


def _block_in_block(keyword: Word, bracket: Word) -> Diagnostic:
    if keyword.key in STATEMENTS:
        advice = f"close it with `}}` before `{keyword}`"
        return Diagnostic("syntax", "this `{` is never closed", bracket.span, advice)
    near = nearest(keyword.text, ("hidden", "output"))
    advice = f"the nearest name is `{near}`" if near else "only `hidden` and `output` do"
    return Diagnostic("syntax", f"`{keyword}` takes no block", keyword.span, advice, "error", near)


def _expected(situation: Situation) -> str:
    if not situation.before:
        return "a setting or `}`" if situation.bracket else "a statement"
    names = [name for token, name in _TOKEN_NAMES.items() if token in situation.accepted]
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _advice(situation: Situation) -> str | None:
    found, keyword, accepted = situation.found.text, situation.keyword, situation.accepted
    in_brackets = situation.bracket is not None and situation.bracket.text != "{"
    if "_WHEN" in accepted:
        return "write `stop when epoch >= 100`"
    if (keyword in _BLOCKS and "LBRACE" in accepted) or (found == "{" and not keyword):
        return "a block opens with `{` on its statement's line"
    if keyword == "data" and situation.previous.lower() == "table":
        return "a table opens with `data table {` on one line"
    if found == "=" and "OPERATOR" in accepted:
        return "compare with `==`, `>=` or `<=`"
    if found in ("=", ":") and len(situation.before) == 1:
        return f"no `{found}` stands between `{situation.previous}` and its value"
    if found == ":" and in_brackets:
        return "name an argument with `=`: `rate = 0.1`"
    if found == "," and "_AND" in accepted:
        return "join conditions with `and` or `or`; the decimal mark is a point"
    if "COLON" in accepted:
        return "each line of `encode` is `columns: encoder`"
    if "COMMA" in accepted and (found[:1].isalnum() or found[:1] in ('"', "[", "-")):
        quoting = "" if in_brackets else ', and quote a name that holds a space: `"unit price"`'
        return f"separate the items with `,`{quoting}"
    return None
