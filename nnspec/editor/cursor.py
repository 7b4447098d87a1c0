"""Where in the language a place in unfinished text is."""

import re
from dataclasses import dataclass, field

from nnspec.language.parser import RUNS_ON, loose_tokens
from nnspec.language.syntax_errors import QUOTES
from nnspec.language.tree import unquote
from nnspec.language.vocabulary import LAYERS, british, numbered

# A comment, a finished string, or the start of the name or string that is being typed.
_ENDING = re.compile(
    r'(?P<comment>#.*)|"[^"]*"|(?P<typed>"[^"]*$|(?<![\w.])[^\W\d](?:[-.]?\w)*+[-.]?$)'
)
_LINKS = ("when", "expect", "and", "or", "not", "where")  # a `(` after these opens no call


@dataclass
class Bracket:
    """An open `(` or `[`."""

    call: str | None  # the name before it
    argument: str | None = None  # the name before the latest `=`
    position: int = 0  # how many items come before this one


@dataclass
class Cursor:
    typed: str  # the part of a name that stands before the cursor
    blocks: list[str] = field(default_factory=list)  # the keywords of the open blocks
    words: list[str] = field(default_factory=list)  # of the statement, outside its brackets
    brackets: list[Bracket] = field(default_factory=list)
    previous: str = ""  # the last token
    stems: list[str] = field(default_factory=list)  # `hidden` or a plugin, for each layer so far
    aliases: dict[int, str] = field(default_factory=dict)  # by the layer's index

    @property
    def layers(self) -> list[str]:
        """Names the layers that are declared so far."""
        return [self.aliases.get(index, name) for index, name in enumerate(numbered(self.stems))]

    @property
    def block(self) -> str | None:
        innermost = self.blocks[-1] if self.blocks else None
        return "layer" if innermost in LAYERS else innermost

    @property
    def is_in_plugin_layer(self) -> bool:
        return self.blocks[-1:] == ["layer"]

    @property
    def keyword(self) -> str:
        return british(self.words[0]) if self.words else ""

    @property
    def call(self) -> Bracket | None:
        """Finds the innermost open call, and looks through any `choose` within it."""
        calls = [bracket for bracket in self.brackets if bracket.call not in (None, "choose")]
        return calls[-1] if calls else None

    def advance(self, token: str, runs_on: bool) -> None:
        if token in ("(", "["):
            is_call = token == "(" and self.previous.isidentifier() and self.previous not in _LINKS
            self.brackets.append(Bracket(self.previous.lower() if is_call else None))
        elif token in (")", "]"):
            self.brackets = self.brackets[:-1]
        elif token in ("{", "}"):
            self.blocks = [*self.blocks, self.keyword] if token == "{" else self.blocks[:-1]
            if token == "{" and self.keyword == "network":  # each candidate has layers of its own
                self.stems, self.aliases = [], {}
            self.words, self.brackets = [], []
        elif self.brackets:
            if token in ("=", ","):
                self.brackets[-1].argument = self.previous if token == "=" else None
                self.brackets[-1].position += token == ","
        elif token not in ("\n", ";"):
            self._add_word(token)
        elif not runs_on:
            self.words = []

    def _add_word(self, token: str) -> None:
        if self.block == "network":
            if not self.words and token.lower() in ("hidden", "layer"):
                self.stems.append(token.lower())
            elif self.keyword == "layer" and len(self.words) == 1:
                self.stems[-1] = token.lower()
            elif self.keyword in ("hidden", "layer") and self.previous.lower() == "as":
                self.aliases[len(self.stems) - 1] = token
        self.words.append(token)


def candidate_names(text: str) -> tuple[str, ...]:
    """Finds the names that an unfinished spec gives its candidates."""
    return _names_between(text, "CANDIDATE", "{")


def let_names(text: str) -> tuple[str, ...]:
    """Finds the columns that an unfinished spec makes."""
    names = _names_between(text, "LET", "=")
    return tuple(unquote(name) if name[0] in QUOTES else name for name in names)


def _names_between(text: str, keyword: str, mark: str) -> tuple[str, ...]:
    tokens = list(loose_tokens(text))
    threes = zip(tokens, tokens[1:], tokens[2:], strict=False)
    return tuple(name for (kind, _), (_, name), (_, x) in threes if (kind, x) == (keyword, mark))


def cursor_after(text: str) -> Cursor | None:
    """Returns the cursor at the end of the text, or None in a comment or among a table's rows."""
    pieces = list(_ENDING.finditer(text.rpartition("\n")[2]))
    if pieces and pieces[-1]["comment"]:
        return None
    cursor = Cursor(pieces[-1]["typed"] or "" if pieces else "")
    runs_on = False
    for kind, token in loose_tokens(text.removesuffix(cursor.typed)):
        if kind == "TABLE" and not token.endswith("}"):
            return None
        cursor.advance(token, runs_on)
        if token != "\n":
            cursor.previous, runs_on = token, kind in RUNS_ON
    return cursor
