import pytest

from nnspec.diagnostics import SpecError
from nnspec.language import tree
from nnspec.language.parser import MAX_NESTING, parse
from nnspec.language.source import MAX_CHARACTERS

SPEC = 'data "a.csv"\npredict y\ntrain {\n  optimiser adam(rate = 0.1)\n}\nstop when epoch >= 5\n'


def only(text):
    (statement,) = parse(text).statements
    return statement


def texts(values):
    return [value.text for value in values]


@pytest.mark.parametrize(
    "variant",
    [
        "\ufeff" + SPEC,
        SPEC.rstrip(),
        SPEC.replace("\n", "\r\n"),
        SPEC.replace("\n", "\r"),
        SPEC.replace("\n", ";"),
        SPEC.replace("\n", "  # why\n\n"),
        SPEC.replace(" ", "\t"),
        SPEC.replace(" ", "\xa0"),
        SPEC.replace('"a.csv"', "“a.csv”"),
        SPEC.replace('"a.csv"', "„a.csv“"),
        SPEC.replace("stop when", "STOP When").replace("data", "Data"),
        SPEC.replace("(rate = 0.1)", "(\n  rate = 0.1,  # fast\n)"),
    ],
)
def test_a_spec_as_people_type_it_has_the_same_tree(variant):
    assert parse(variant) == parse(SPEC)


@pytest.mark.parametrize(
    "name",
    ["data", "as", "from", "and", "when", "output", "class", "test", "rate", "table", "network1",
     "education-num", "Sepal.Length", "größe", "温度", "मूल्य", "e\u0301te\u0301", "_x", "a-1"],
)  # fmt: skip
def test_any_identifier_is_a_column(name):
    statement = only(f"predict {name}, {name} as class")
    assert texts(statement.values) == [name, name]
    assert statement.alias.text == "class"
    lines = only(f"encode {{ {name}: raw\n{name}: raw; {name}: raw }}").encodings
    assert [texts(line.columns) for line in lines] == [[name]] * 3
    layer = only(f"network {{ hidden 1 f({name}, [{name}]) as {name} from {name}, {name} }}").block[
        0
    ]
    assert texts([layer.alias, *layer.sources]) == [name] * 3


@pytest.mark.parametrize(
    ("text", "value"),
    [("3", 3), ("-0.5", -0.5), (".5", 0.5), ("5.", 5), ("1e-3", 0.001), ("20%", 0.2),
     ("20 %", 0.2), ("14.3%", 0.143), ("+2", 2), ("−2", -2)],
)  # fmt: skip
def test_numbers(text, value):
    assert only(f"train {{ decay {text} }}").block[0].values[0].value == value


def test_a_doubled_quote_is_a_quote_and_a_backslash_is_itself():
    assert texts(only(r'data "C:\new\a ""b"" #1.csv"').values) == [r'C:\new\a "b" #1.csv']


def test_and_binds_more_tightly_than_or():
    test = only("stop when a or\n b and\n (c or d)").test
    first, both = test.tests
    assert (test.operator, first.text, both.operator) == ("or", "a", "and")
    assert texts(both.tests[1].tests) == ["c", "d"]


def test_a_list_runs_on_after_a_comma_and_ends_at_a_line_end():
    inputs, predict = parse("inputs a,\n  b..c\npredict d").statements
    assert list(map(str, inputs.values)) == ["a", "b..c"]
    assert texts(predict.values) == ["d"]


def test_table_cells():
    rows = only('data table { a, b  # head }\n 1 "x, #y"; ? "?"\n\n 5\'11" {z }').rows
    cells = [["a", "b"], ["1", "x, #y"], ["?", "?"], ["5'11\"", "{z"]]
    assert [texts(row.cells) for row in rows] == cells
    assert [type(cell) for cell in rows[2].cells] == [tree.Word, tree.String]
    assert [row.span.line for row in rows] == [1, 2, 2, 4]


def test_a_span_covers_its_node():
    span = parse(SPEC, "my.nn").block("train")[0].values[0].span
    assert str(span) == "my.nn:4:13"
    assert span.excerpt[span.column - 1 :][: span.length] == "adam(rate = 0.1)"


def test_nesting_up_to_the_limit_is_accepted():
    assert only("expect " + "(" * MAX_NESTING + "a" + ")" * MAX_NESTING).test.text == "a"


@pytest.mark.parametrize(
    ("text", "code"),
    [("#" * (MAX_CHARACTERS + 1), "too-large"), ("data " + "[" * 100_000, "too-deep")],
    ids=["size", "nesting"],
)
def test_limits(text, code):
    with pytest.raises(SpecError) as caught:
        parse(text)
    assert caught.value.diagnostics[0].code == code
