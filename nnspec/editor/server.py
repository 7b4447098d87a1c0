"""The language server. Data is read in a thread, so that no request ever waits for a table."""

import asyncio
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol, lsp_method
from pygls.workspace import TextDocument

from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.editor.analysis import Analyser, Analysis, Columns
from nnspec.editor.cursor import candidate_names, cursor_after
from nnspec.editor.offers import Offers, setting_help
from nnspec.language.formatter import format_spec
from nnspec.support.version import __version__
from nnspec.wording import as_string

PAUSE = 0.15  # seconds without a key before the data is consulted

_SEVERITIES = {
    "error": types.DiagnosticSeverity.Error,
    "warning": types.DiagnosticSeverity.Warning,
    "note": types.DiagnosticSeverity.Information,
}
_KINDS = {
    "keyword": types.CompletionItemKind.Keyword,
    "plugin": types.CompletionItemKind.Function,
    "argument": types.CompletionItemKind.Property,
    "column": types.CompletionItemKind.Field,
    "value": types.CompletionItemKind.EnumMember,
}


class Document(TextDocument):
    @property
    def lines(self) -> Sequence[str]:
        """Splits at CR and LF alone, as the protocol does. pygls also breaks at U+2028."""
        return io.StringIO(self.source, newline="").readlines()


class Protocol(LanguageServerProtocol):
    @lsp_method(types.TEXT_DOCUMENT_DID_OPEN)
    def lsp_text_document__did_open(self, params: types.DidOpenTextDocumentParams) -> Iterator[Any]:
        """Puts our kind of document in the workspace, before any edit can reach it."""
        item, workspace = params.text_document, self.workspace
        workspace.text_documents[unquote(item.uri)] = Document(
            item.uri, item.text, item.version, position_codec=workspace.position_codec
        )
        yield self.fm.features[types.TEXT_DOCUMENT_DID_OPEN], (params,), None


class Server(LanguageServer):
    def __init__(self, analyser: Analyser) -> None:
        super().__init__("nnspec", __version__, protocol_cls=Protocol)
        self.analyser = analyser
        self.columns: dict[str, Columns] = {}  # of each open document, as last read
        self.analyses: dict[str, Analysis] = {}
        self.busy = asyncio.Lock()

    def document(self, identifier: types.TextDocumentIdentifier) -> TextDocument:
        return self.workspace.get_text_document(identifier.uri)

    def publish(self, document: TextDocument, diagnostics: Iterable[Diagnostic]) -> None:
        items = [_convert_diagnostic(document, diagnostic) for diagnostic in diagnostics]
        report = types.PublishDiagnosticsParams(document.uri, items, document.version)
        self.text_document_publish_diagnostics(report)

    def offers(self, document: TextDocument, offset: int) -> Offers | None:
        cursor = cursor_after(re.sub(r"\r\n?", "\n", document.source[:offset]))
        if cursor is None:
            return None
        names = candidate_names(document.source) if cursor.keyword == "prefer" else ()
        return Offers(cursor, self.analyser.registry, self.columns.get(document.uri, {}), names)


def create_server(analyser: Analyser) -> Server:
    server = Server(analyser)
    server.feature(types.TEXT_DOCUMENT_DID_OPEN)(check)
    server.feature(types.TEXT_DOCUMENT_DID_CHANGE)(check)
    server.feature(types.TEXT_DOCUMENT_DID_SAVE)(check)
    server.feature(types.TEXT_DOCUMENT_DID_CLOSE)(forget)
    triggers = types.CompletionOptions(trigger_characters=["(", ",", ".", '"', ":"])
    server.feature(types.TEXT_DOCUMENT_COMPLETION, triggers)(complete)
    server.feature(types.TEXT_DOCUMENT_HOVER)(hover)
    server.feature(types.TEXT_DOCUMENT_INLAY_HINT)(show_shapes)
    in_calls = types.SignatureHelpOptions(trigger_characters=["(", ",", "="])
    server.feature(types.TEXT_DOCUMENT_SIGNATURE_HELP, in_calls)(signature_help)
    fixes = types.CodeActionOptions(code_action_kinds=[types.CodeActionKind.QuickFix])
    server.feature(types.TEXT_DOCUMENT_CODE_ACTION, fixes)(fix)
    server.feature(types.TEXT_DOCUMENT_FORMATTING)(tidy)
    return server


async def check(ls: Server, params: types.DidSaveTextDocumentParams) -> None:
    document = ls.document(params.text_document)
    text, path, uri = document.source, Path(document.path), document.uri

    def is_current() -> bool:
        return ls.document(params.text_document) is document and document.source == text

    await asyncio.sleep(PAUSE)
    if not is_current():
        return
    if faults := ls.analyser.syntax_errors(text, path):
        ls.publish(document, faults)
    async with ls.busy:
        if is_current():
            ls.columns[uri] = await asyncio.to_thread(ls.analyser.columns, text, path)
        if is_current() and not faults:
            analysis = await asyncio.to_thread(ls.analyser.analyse, text, path)
            if is_current():
                ls.analyses[uri] = analysis
                ls.publish(document, analysis.diagnostics)
                workspace = ls.client_capabilities.workspace
                if workspace and workspace.inlay_hint and workspace.inlay_hint.refresh_support:
                    ls.workspace_inlay_hint_refresh(None)


def forget(ls: Server, params: types.DidCloseTextDocumentParams) -> None:
    uri = params.text_document.uri
    ls.columns.pop(uri, None)
    ls.analyses.pop(uri, None)
    ls.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))


def complete(ls: Server, params: types.CompletionParams) -> list[types.CompletionItem]:
    document = ls.document(params.text_document)
    offset = _offset(document, params.position)
    offers = ls.offers(document, offset)
    if offers is None:
        return []
    typed = offers.cursor.typed
    is_quoted = typed.startswith('"')
    closes = is_quoted and document.source[offset : offset + 1] == '"'  # editors add the pair
    start = params.position.character - document.position_codec.client_num_units(typed)
    line, end = params.position.line, params.position.character + closes
    place = types.Range(types.Position(line, start), types.Position(line, end))
    return [
        types.CompletionItem(
            offer.name,
            kind=_KINDS[offer.kind],
            detail=offer.detail or None,
            documentation=_markdown(offer.help) if offer.help else None,
            filter_text=as_string(offer.name) if is_quoted else offer.name,
            text_edit=types.TextEdit(place, as_string(offer.name) if is_quoted else offer.spelling),
        )
        for offer in offers
        if offer.kind == "column" or not is_quoted
    ]


def hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    document = ls.document(params.text_document)
    offset = _offset(document, params.position)
    offers = ls.offers(document, offset)
    if offers is None:
        return None
    word = re.compile(r'"([^"\n]*)"|([^\W\d](?:[-.]?\w)*)')
    start = offset - len(offers.cursor.typed)
    match = word.match(document.source, start)
    offer = offers.find(match[1] or match[2] or "") if match else None
    if offer is None:
        return None
    detail, analysis = offer.detail, ls.analyses.get(document.uri)
    if analysis and analysis.text == document.source:
        column = start - _offset(document, types.Position(params.position.line, 0))
        sizes = {(x.span.line, x.span.column): x.description for x in analysis.layers}
        detail = sizes.get((params.position.line + 1, column + 1)) or detail
    # A column's name is the user's own text, so it stays out of the Markdown.
    heading = f"`{detail}`" if detail and offer.kind != "column" else detail
    text = "\n\n".join(filter(None, [heading, offer.help]))
    return types.Hover(_markdown(text)) if text else None


def show_shapes(ls: Server, params: types.InlayHintParams) -> list[types.InlayHint]:
    """Returns a hint after each layer's line with the shape that the layer gives."""
    document = ls.document(params.text_document)
    analysis, hints = ls.analyses.get(document.uri), []
    layers = analysis.layers if analysis and analysis.text == document.source else ()
    for span, description, shape in layers:
        row = span.line - 1
        if shape and params.range.start.line <= row <= params.range.end.line:
            before = document.lines[row][: span.column - 1 + span.length].rstrip()
            place = types.Position(row, document.position_codec.client_num_units(before))
            hints.append(types.InlayHint(place, shape, tooltip=description, padding_left=True))
    return hints


def signature_help(ls: Server, params: types.SignatureHelpParams) -> types.SignatureHelp | None:
    document = ls.document(params.text_document)
    offers = ls.offers(document, _offset(document, params.position))
    if not (offers and (call := offers.cursor.call) and (plugin := offers.called_plugin(call))):
        return None
    names = [setting.name for setting in plugin.parameters]
    active = names.index(call.argument) if call.argument in names else call.position
    settings = [
        types.ParameterInformation(str(setting), _markdown(setting_help(setting)))
        for setting in plugin.parameters
    ]
    information = types.SignatureInformation(plugin.signature, _markdown(plugin.summary), settings)
    return types.SignatureHelp([information], active_parameter=active)


def fix(ls: Server, params: types.CodeActionParams) -> list[types.CodeAction]:
    return [
        types.CodeAction(
            f"Replace with {fault.data}",
            types.CodeActionKind.QuickFix,
            diagnostics=[fault],
            is_preferred=True,
            edit=types.WorkspaceEdit(
                {params.text_document.uri: [types.TextEdit(fault.range, fault.data)]}
            ),
        )
        for fault in params.context.diagnostics
        if fault.source == "nnspec" and isinstance(fault.data, str)
    ]


def tidy(ls: Server, params: types.DocumentFormattingParams) -> list[types.TextEdit]:
    document = ls.document(params.text_document)
    try:
        text = format_spec(document.source)
    except SpecError:
        return []  # the syntax error is already on show
    whole = types.Range(types.Position(0, 0), types.Position(len(document.lines), 0))
    return [] if text == document.source else [types.TextEdit(whole, text)]


def _offset(document: TextDocument, position: types.Position) -> int:
    if position.line >= len(document.lines):
        return len(document.source)
    return document.offset_at_position(position)


def _markdown(text: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, text)


def _convert_diagnostic(document: TextDocument, diagnostic: Diagnostic) -> types.Diagnostic:
    span, message = diagnostic.span, diagnostic.message
    if span and span.file != str(Path(document.path)):
        message = f"{span}: {message}"
    return types.Diagnostic(
        _find_range(document, diagnostic),
        f"{message}\nhelp: {diagnostic.help}" if diagnostic.help else message,
        _SEVERITIES[diagnostic.severity],
        diagnostic.code,
        source="nnspec",
        data=diagnostic.replacement,
    )


def _find_range(document: TextDocument, diagnostic: Diagnostic) -> types.Range:
    """Finds the text to mark. For a fault in a data file, that is the `data` statement."""
    span = diagnostic.used_at or diagnostic.span
    lines = [line.rstrip("\r\n") for line in document.lines] or [""]
    if span and span.line and span.file == str(Path(document.path)):
        row = min(span.line, len(lines)) - 1
        start = max(span.column - 1, 0)
        end = start + span.length if span.column else len(lines[row])
    else:
        row = next((i for i, line in enumerate(lines) if re.match(r"(?i)\s*data\b", line)), 0)
        start, end = 0, len(lines[row])
    start, end = (document.position_codec.client_num_units(lines[row][:at]) for at in (start, end))
    return types.Range(types.Position(row, start), types.Position(row, end))
