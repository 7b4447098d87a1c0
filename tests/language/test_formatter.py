import re
from pathlib import Path

import pytest
from rich.cells import cell_len

from nnspec.language.formatter import format_spec

SPECS = sorted((Path(__file__).parents[2] / "specs").rglob("*.nn"))

UNTIDY = """

#Fruit.
DATA table{   # two rows
 length,kind;10.5 “a b”  # first

# between rows
 2 c}
predict   kind  AS class


network{

hidden 2 elu( alpha=1 ){weights [
[1], # one
[ 2 ]
]}
      output softmax from input,hidden1

}
encode{length:raw;kind : onehot}
inputs a .. b,
c
stop WHEN (epoch>=1)or
all_correct"""

TIDY = """\
#Fruit.
data table {  # two rows
  length  kind
  10.5    "a b"  # first

  # between rows
  2       c
}
predict kind as class

network {
  hidden 2 elu(alpha = 1) { weights [
    [1],  # one
    [2]
  ] }
  output softmax from input, hidden1
}
encode { length: raw; kind: onehot }
inputs a..b,
  c
stop when (epoch >= 1) or
  all_correct
"""


def test_layout():
    assert format_spec(UNTIDY) == TIDY
    assert format_spec(TIDY) == TIDY


def test_wide_characters_are_aligned_as_a_terminal_shows_them():
    assert format_spec("data table { 温度 y; 1 2 }") == "data table {\n  温度  y\n  1     2\n}\n"


@pytest.mark.parametrize("path", SPECS, ids=lambda path: path.name)
def test_a_spec_without_its_layout_gets_it_back(path):
    tidy = format_spec(path.read_text("utf-8"))
    cramped = re.sub(r"(?m)^[^#\n\"]*", lambda code: re.sub(" +", "\t", code[0].lstrip()), tidy)
    assert format_spec(cramped) == tidy


def test_fmt_rewrites_a_file_and_check_does_not(cli, write):
    path = write("a.nn", UNTIDY.replace("\n", "\r\n").encode("utf-16"))
    before = path.read_bytes()
    assert cli("fmt", "--check", "a.nn", status=1).stdout == "would format a.nn\n"
    assert path.read_bytes() == before
    assert cli("fmt", "a.nn").stdout == "formatted a.nn\n"
    assert path.read_text("utf-8") == TIDY
    assert cli("fmt", "--check", "a.nn").stdout == ""


def test_fmt_leaves_a_wrong_spec_alone_and_goes_on(cli, write):
    wrong, sound = write("a.nn", "train   {"), write("b.nn", "predict   y")
    assert "never closed" in cli("fmt", "a.nn", "b.nn", status=2).stderr
    assert (wrong.read_text(), sound.read_text()) == ("train   {", "predict y\n")


@pytest.mark.parametrize("mark", ["\u2028", "\x0c", "\x85", "😀"], ids=ascii)
def test_only_cr_and_lf_end_a_line(cli, write, mark):
    tidy = f'# a{mark}b\ndata table {{\n  "c{mark}d"  # e{mark}f\n}}\npredict "c{mark}d"\n'
    assert format_spec(tidy) == tidy
    write("a.nn", f'{tidy}inputs "{mark}" "g{mark}h"\n'.encode())
    lines = cli("fmt", "a.nn", status=2).stderr.splitlines()
    shown = mark if mark.isprintable() else ascii(mark)[1:-1]
    assert lines[0].endswith(f'found `"g{shown}h"`')
    assert lines[1] == " --> a.nn:6:12"
    assert lines[3] == f'6 | inputs "{shown}" "g{shown}h"'
    assert lines[4].index("^") == cell_len(f'6 | inputs "{shown}" ')


def test_expressions_get_a_space_round_each_operator():
    text = "LET  a=- b*( c+ 2)/log(x,y)^-2 -\n4\nwhere NOT(a>1)\ntime t  PER a,b"
    tidy = "let a = -b * (c + 2) / log(x, y) ^ -2 -\n  4\nwhere not (a > 1)\ntime t per a, b\n"
    assert format_spec(text) == tidy
