"""The compiler's own checks, for a text that changes with every key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from nnspec.compiler import Compiled, Memo, compile_spec, data_table
from nnspec.diagnostics import Diagnostic, Span, SpecError
from nnspec.editor.cursor import let_names
from nnspec.language.parser import loose_tokens, parse
from nnspec.language.vocabulary import LAYERS
from nnspec.registry import Registry
from nnspec.table import Column, Table
from nnspec.views.plan import describe_layer
from nnspec.wording import describe_shape

Columns = Mapping[str, str]  # each column's name, and what it holds


class LayerSize(NamedTuple):
    """A stated layer's line, its sizes in words, and the shape that it gives."""

    span: Span
    description: str
    shape: str  # empty in a network without shapes, whose lines show their sizes themselves


@dataclass(frozen=True)
class Analysis:
    """What the compiler finds in one text."""

    text: str
    diagnostics: list[Diagnostic]
    layers: Sequence[LayerSize] = ()


@dataclass
class Analyser:
    """Checks texts, with only the installed plugins and those the server was started with."""

    registry: Registry
    data_dir: Path | None = None
    memo: Memo = field(default_factory=Memo)

    def syntax_errors(self, text: str, path: Path) -> list[Diagnostic]:
        """Finds the syntax errors alone, which is quick because it reads no data."""
        try:
            parse(text, str(path))
        except SpecError as fault:
            return list(fault.diagnostics)
        return []

    def analyse(self, text: str, path: Path) -> Analysis:
        folder = self.data_dir or path.parent
        try:
            compiled = compile_spec(text, str(path), folder, self.registry, memo=self.memo)
        except SpecError as fault:
            return Analysis(text, list(fault.diagnostics))
        return Analysis(text, list(compiled.diagnostics), _describe_layers(compiled))

    def columns(self, text: str, path: Path) -> Columns:
        """Describes the columns of the spec's data, even while other statements are unfinished."""
        try:
            spec = parse(_find_data_statement(text), str(path))
        except SpecError:
            return {}
        table = data_table(spec, self.data_dir or path.parent, self.registry, self.memo)
        if table is None:
            return {}
        made = dict.fromkeys(let_names(text), "made by `let`")
        return {**self.memo.cached("columns", table, lambda: _describe_columns(table)), **made}


def _describe_layers(compiled: Compiled) -> list[LayerSize]:
    """Gives each stated layer's sizes, unless a search varies them."""
    spec, search = parse(compiled.text, compiled.name), compiled.search
    networks = [] if search else [(spec, compiled.plan, compiled.fitted.network)]
    varied = {dimension.within for dimension in search.dimensions} if search else set()
    for option, candidate in enumerate(spec.all("candidate")):
        if (0, option) not in varied:
            plan, fitted = compiled.candidates[str(candidate.values[0])]
            networks.append((replace(spec, statements=candidate.block), plan, fitted.network))
    sizes = []
    for tree, plan, network in networks:
        spans = [line.span for line in tree.block("network") if line.keyword.key in LAYERS]
        # The output layer may be unstated.
        for span, layer, planned in zip(spans, network.layers, plan.layers, strict=False):
            description = f"{layer.name}: {describe_layer(network, layer, planned)}"
            shape = describe_shape(layer.shape) if network.input_shape else ""
            sizes.append(LayerSize(span, description, shape))
    return sizes


def _find_data_statement(text: str) -> str:
    words: list[str] = []
    depth, starts_statement = 0, True
    for kind, token in loose_tokens(text):
        ends_statement = token in ("\n", ";") and not depth
        if words and ends_statement:
            break
        if words or (starts_statement and kind in ("DATA", "TABLE")):
            words.append(token)
            depth += (token == "(") - (token == ")")
        starts_statement = ends_statement
    return " ".join(words)


def _describe_columns(table: Table) -> Columns:
    def describe(column: Column) -> str:
        noun = "numbers" if column.kind == "number" else "categories"
        return f"{noun}; {int(column.missing.sum()):,} of {len(table):,} missing"

    return {column.name: describe(column) for column in table.columns}
