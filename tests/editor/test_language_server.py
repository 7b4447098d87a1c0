"""`nnspec lsp` in its own process, with a real client on its standard streams."""

import asyncio
import sys

import pytest

pytest.importorskip("pygls")
from lsprotocol import types
from pygls.lsp.client import LanguageClient

ROWS = "size,unit price,𠀀,kind\n" + "".join(
    f"{i}.5,{i % 7},{i % 3},{'ab'[i % 2]}\n" for i in range(9)
)
START = 'data "rows.csv"\npredict kind\n'


class Editor:
    def __init__(self, folder):
        self.folder, self.count = folder, 0
        self.runner = asyncio.Runner()
        self.runner.run(self._start())

    async def _start(self):
        self.reports = asyncio.Queue()
        self.client = LanguageClient("test", "1")

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def collect(report):
            self.reports.put_nowait(report)

        await self.client.start_io(sys.executable, "-m", "nnspec", "lsp", "--stdio")
        hello = types.InitializeParams(types.ClientCapabilities(), root_uri=self.folder.as_uri())
        await self.client.initialize_async(hello)
        self.client.initialized(types.InitializedParams())

    def ask(self, method, params):
        async def answer():
            return await asyncio.wait_for(getattr(self.client, f"{method}_async")(params), 30)

        return self.runner.run(answer())

    def open(self, text):
        self.count += 1
        self.id = types.TextDocumentIdentifier((self.folder / f"spec {self.count}.nn").as_uri())
        item = types.TextDocumentItem(self.id.uri, "nnspec", 1, text)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def edit(self, place, text):
        change = types.TextDocumentContentChangePartial(place, text)
        versioned = types.VersionedTextDocumentIdentifier(2, self.id.uri)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(versioned, [change]))

    def diagnostics(self):
        while True:
            report = self.runner.run(asyncio.wait_for(self.reports.get(), 30))
            if report.uri == self.id.uri:
                return list(report.diagnostics)

    def complete(self, line, character):
        where = types.CompletionParams(self.id, types.Position(line, character))
        return {item.label: item for item in self.ask("text_document_completion", where)}

    def hover(self, line, character):
        found = self.ask(
            "text_document_hover", types.HoverParams(self.id, types.Position(line, character))
        )
        return found and found.contents.value

    def quit(self):
        self.ask("shutdown", None)
        self.client.exit(None)
        self.runner.run(self.client.stop())
        self.runner.close()


def place(line, start, end):
    return types.Range(types.Position(line, start), types.Position(line, end))


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "rows.csv").write_text(ROWS, "utf-8")
    editor = Editor(folder)
    yield editor
    editor.quit()


def test_a_slip_is_marked_and_its_quick_fix_mends_it(editor):
    editor.open(START + "inputs 𠀀, sise\n")
    (slip,) = editor.diagnostics()
    assert (slip.code, slip.range) == ("unknown-column", place(2, 11, 15))  # in UTF-16 units
    context = types.CodeActionContext([slip])
    (action,) = editor.ask(
        "text_document_code_action", types.CodeActionParams(editor.id, slip.range, context)
    )
    (edit,) = action.edit.changes[editor.id.uri]
    assert edit.new_text == "size"
    editor.edit(edit.range, edit.new_text)
    assert editor.diagnostics() == []


def test_a_syntax_error_is_marked(editor):
    editor.open(START + "train {\n")
    (fault,) = editor.diagnostics()
    assert (fault.range, fault.severity) == (place(2, 6, 7), types.DiagnosticSeverity.Error)


def test_a_fault_in_the_data_is_marked_on_its_statement_until_the_file_is_mended(editor):
    file = editor.folder / "stray.csv"
    file.write_text(ROWS.replace("3.5", "<1"), "utf-8")
    editor.open('predict kind\ndata "stray.csv"\n')
    (fault,) = editor.diagnostics()
    assert fault.range == place(1, 0, 16)
    assert "stray.csv:5:1: `<1`" in fault.message
    file.write_text(ROWS, "utf-8")
    editor.client.text_document_did_save(types.DidSaveTextDocumentParams(editor.id))
    assert editor.diagnostics() == []


def test_columns_are_completed_and_quoted_where_they_must_be(editor):
    editor.open(START)
    editor.diagnostics()
    editor.edit(place(2, 0, 0), 'inputs un\nignore "u"')
    assert editor.complete(2, 9)["unit price"].text_edit == types.TextEdit(
        place(2, 7, 9), '"unit price"'
    )
    assert editor.complete(3, 9)["size"].text_edit == types.TextEdit(place(3, 7, 10), '"size"')


def test_hover(editor):
    editor.open(START + "train { Optimizer adam(rate = 0.1) }  # adam\n")
    editor.diagnostics()
    assert editor.hover(1, 10) == "categories; 0 of 9 missing"
    assert "update rule" in editor.hover(2, 10)
    assert editor.hover(2, 18).startswith("`adam(rate = 0.001,")
    assert "above 0" in editor.hover(2, 25)
    assert editor.hover(2, 42) is None
    assert editor.hover(3, 0) is None


def test_hover_gives_a_layer_s_sizes_until_the_text_changes(editor):
    editor.open(START + "network { hidden 5 tanh; layer layer_norm }\n")
    editor.diagnostics()
    assert "hidden1: 3 inputs to 5 units; weights 5 × 3, biases 5" in editor.hover(2, 12)
    assert "layer_norm1: 5 inputs to 5 units" in editor.hover(2, 27)
    assert editor.hover(2, 33).startswith("`layer_norm")
    editor.edit(place(2, 17, 18), "0")
    assert "units" not in editor.hover(2, 12)


def test_hints_and_hover_give_each_layer_s_shape(editor):
    lines = ["network {", "  shape [1, 3]", "  layer conv(4, size = 2) relu  # edges", "}"]
    editor.open(START + "\n".join(lines))
    editor.diagnostics()
    assert "conv1: 1 × 3 × 1 to 1 × 2 × 4; 12 parameters" in editor.hover(4, 3)
    everywhere = types.Range(types.Position(0, 0), types.Position(6, 0))
    [hint] = editor.ask("text_document_inlay_hint", types.InlayHintParams(editor.id, everywhere))
    assert (hint.label, hint.position) == ("1 × 2 × 4", types.Position(4, lines[2].index("  #")))


def test_signature_help_follows_the_argument(editor):
    editor.open(START + "train { optimiser adam(0.1, 0.8, epsilon = 1) }\n")

    def active(character):
        where = types.SignatureHelpParams(editor.id, types.Position(2, character))
        found = editor.ask("text_document_signature_help", where)
        return found and found.signatures[0].parameters[found.active_parameter].label.split()[0]

    assert [active(at) for at in (20, 23, 28, 43, 46)] == [None, "rate", "beta1", "epsilon", None]


def test_formatting(editor):
    editor.open("predict   kind")
    params = types.DocumentFormattingParams(editor.id, types.FormattingOptions(2, True))
    (edit,) = editor.ask("text_document_formatting", params)
    assert edit.new_text == "predict kind\n"


def test_a_project_s_code_is_never_run(editor):
    for name in ("snake.py", "conftest.py", "my_plugin.py"):
        (editor.folder / name).write_text(f"open({str(editor.folder / 'ran')!r}, 'w')")
    editor.open(START + "network { hidden 2 snake }")
    assert [each.code for each in editor.diagnostics()] == ["unknown-activation"]
    assert not (editor.folder / "ran").exists()


@pytest.mark.parametrize("mark", ["\u2028", "\u2029", "\x0c", "\x85", "\x1c", "😀"], ids=ascii)
def test_only_cr_and_lf_end_a_line(editor, mark):
    editor.open(f'# a{mark}b\r\n{START}inputs "{mark}", sise  # {mark}\n')
    width = len(mark.encode("utf-16-le")) // 2
    ranges = [each.range for each in editor.diagnostics()]
    assert ranges == [place(3, 7, 9 + width), place(3, 11 + width, 15 + width)]
    editor.edit(place(3, 7, 15 + width), "size")
    assert editor.diagnostics() == []
    assert editor.hover(3, 8) == "numbers; 0 of 9 missing"
    params = types.DocumentFormattingParams(editor.id, types.FormattingOptions(2, True))
    (edit,) = editor.ask("text_document_formatting", params)
    assert edit.range.end == types.Position(4, 0)
    assert edit.new_text.startswith(f"# a{mark}b\n{START}inputs size  #")


def test_several_syntax_errors_are_marked(editor):
    editor.open(START + "train { batch = 1 }\nstop when epoch = 5\n")
    assert [each.range for each in editor.diagnostics()] == [place(2, 14, 15), place(3, 16, 17)]
