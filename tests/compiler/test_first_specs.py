"""Slips of a first spec: each cause gets one report, and the line that the help gives works."""

import cProfile
import pstats
import re

import pytest

import nnspec
from nnspec.diagnostics import SpecError
from nnspec.language import parser

START = 'data "fruit.csv"\npredict species\n'

# Each has one cause.
SYNTAX_SLIPS = [
    "netwrok { hidden 4 tanh }",
    "network {\n  hidden 4 tanh",
    "network {\n  hidden 4 tanh {\n    dropout 10%\n  output softmax\n}",
    "network\n  hidden 4 tanh\n  output softmax\n}",
    "network\n{\n  hidden 4 tanh\n}",
    "network { hidden 4 tanh )",
    "hidden 4 tanh\noutput softmax",
    "network { output linear {\n  weights [[1, 2]\n    [3, 4]]\n  biases [1, 2]\n} }",
    "network { output linear { weights [1 2; 3 4] } }",
    "train:\n  loss: mse\n  batch: 16",
    "train {\n  optimiser adam(rate = 0.1\n  batch 1\n}",
    "train {\n  optimiser adam(rate = 0.1}\n  batch 1\n}",
    "train {\n  optimiser adam(\n    rate = 0.1,\n    decay 0.1\n  )\n}",
    "train { batch = 16 }",
    "train { batch 1 } }",
    "train { decay 1e999 }",
    "train { stop when epoch >= 10 }",
    'split { test "more.csv }',
    "split { test 20%% }",
    "data csv('a;b#c.csv')",
    "data table\n{\n  a b\n  0 1\n}",
    "data table {\n  a b\n  0 1\nnetwork {\n  hidden 4 tanh { dropout 5% }\n  output linear\n}",
    "data table { a, b; 1, , 2 }",
    "stop after 100 epochs",
    "stop when epoch >= 1,000",
    "// it's {small",
    "/* two\nlines */",
    '"""two\nlines"""',
    "learning_rate = 0.1",
]


def errors(text):
    with pytest.raises(SpecError) as caught:
        parser.parse(text)
    return caught.value.diagnostics


def said(diagnostics, first_line=0):
    return [(each.span.line + first_line, each.span.column, each.message) for each in diagnostics]


@pytest.mark.parametrize("slip", SYNTAX_SLIPS)
def test_a_slip_gets_one_report_whatever_slip_follows_it(slip):
    first = f"{slip}\npredict y\n"
    assert len(errors(first)) == 1
    for other in SYNTAX_SLIPS:
        second = f"{other}\npredict y\n"
        if "}" in other and other.count("}") > other.count("{"):
            continue  # it could close a block that the first left open
        alone = said(errors(first)) + said(errors(second), first.count("\n"))
        assert said(errors(first + second)) == alone, other


def test_a_last_comma_is_blamed_and_the_next_line_is_read_afresh():
    found = errors("inputs a,\nnetwork { hidden 4 tanh }\n")
    assert said(found) == [(1, 9, "this `,` joins the next line to its own")]


def test_a_block_s_errors_are_all_found_with_its_unknown_settings():
    found = errors("trian {\n  batch = 1\n  epochs 5\n  loss 'mse'\n}")
    assert [each.span.line for each in found] == [1, 2, 3, 4]


def test_every_interface_reports_them_all(cli, write):
    text = START + "train { batch = 1 }\nstop when epoch = 5\n"
    write("a.nn", text)
    for command in ("check", "run", "fmt"):
        assert cli(command, "a.nn", status=2).stderr.count("error[syntax]") == 2
    with pytest.raises(SpecError) as caught:
        nnspec.compile(text)
    assert [each.span.line for each in caught.value.diagnostics] == [3, 4]


@pytest.mark.parametrize("line", ["x = 1\n", "// c\n", "train { a(\n", "inputs a,\npredict b\n"])
def test_syntax_errors_stop_at_fifty(line):
    assert [each.severity for each in errors(line * 500)] == ["error"] * 50 + ["note"]


def test_the_work_of_recovery_grows_no_faster_than_the_text():
    def function_calls(slips):
        text = ("predict y\n" * 20 + "inputs a,\npredict b\n") * slips
        with cProfile.Profile() as profile:
            assert len(errors(text)) == slips
        return pstats.Stats(profile).total_calls

    function_calls(1)  # which builds the grammar
    assert function_calls(40) < 4.4 * function_calls(10)


@pytest.mark.parametrize(
    ("slip", "line"),
    [
        ("split { train 70% }", "split { validation 15%; test 15% }"),
        ("split { training 0.8 }", "split { validation none; test 20% }"),
        ("hidden 7", "network { hidden 7 tanh }"),
        ("hidden 7 sigmoid", "network { hidden 7 sigmoid }"),
        ("layers [5, 3]", "network { hidden 5 tanh; hidden 3 tanh }"),
        ("hidden_layer_sizes = (10, 5)", "network { hidden 10 tanh; hidden 5 tanh }"),
        ("Dense(8, activation='relu', input_dim=4)", "network { hidden 8 relu }"),
        ("dropout 0.2", "network { hidden 4 tanh { dropout 0.2 } }"),
        ("epochs 250", "stop when epoch >= 250"),
        ("train { max_iter = 250 }", "stop when epoch >= 250"),
        ("net.trainParam.goal = 1e-5;", "stop when train.mse < 1e-5"),
        ("stop after 250 epochs", "stop when epoch >= 250"),
        ("learning_rate = 0.3", "train { optimiser plain(rate = 0.3) }"),
        ("batch_size: 16", "train { batch 16 }"),
        ("optimizer = 'rprop'", "train { optimiser rprop }"),
        ("validation_split 0.2", "split { validation 0.2 }"),
        ("train { inputs length, width }", "inputs length, width"),
        ("normalize", "encode { numbers: standard }"),
    ],
)
def test_the_help_gives_a_line_that_works(compiled, slip, line):
    with pytest.raises(SpecError) as caught:
        compiled(START + slip)
    (fault,) = caught.value.diagnostics
    assert line in re.findall("`(.*?)`", fault.help)
    assert compiled(START + line).plan


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        ("input 4", "the input layer takes its size from the data"),
        ("network { inputs 4 }", "the input layer takes its size from the data"),
        ("inputs 4", "use names, not a count"),
        ("inputs \u200blength", "an editor may not show it"),
        ("train { decay –1 }", "a minus is `-`"),
        ("output price", "`predict price`"),
        ("network { hidden elu 5 }", "`hidden 5 elu`"),
        ("train { shuffle true }", "`order shuffled`"),
        ("train { optimiser adam 0.01 }", "`adam(0.01)`"),
        ("train { optimiser plain(rate 0.1) }", "name an argument with `=`"),
        ("stop when val_loss < 0.1", "`validation.loss`"),
        ("expect accuracy >= 90%", "`test.accuracy`"),
    ],
)
def test_the_help_is_about_what_was_meant(compiled, slip, advice):
    with pytest.raises(SpecError) as caught:
        compiled(START + slip)
    (fault,) = caught.value.diagnostics
    assert advice in fault.help
