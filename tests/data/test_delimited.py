import csv
import gzip
import io
import os
import pickle
from random import Random

import pytest

from nnspec.dataset import read, read_chunks
from nnspec.plugins.readers import delimited, strings
from nnspec.table import NumberColumn, join, text
from tests.data.outcomes import describe_table

CLEAN = "size,city,label\n1.5,São Paulo,yes\n-2.25,Köln,no\n1255.5,Köln,yes\n4,,no\n"
MEANING = {
    "size": [1.5, -2.25, 1255.5, 4],
    "city": ["São Paulo", "Köln", "Köln", None],
    "label": ["yes", "no", "yes", "no"],
}
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";")
VARIANTS = {
    "clean": CLEAN,
    "no final newline": CLEAN.rstrip(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308", 1),
    "no-break space": CLEAN.replace("o P", "o\u00a0P"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "stated separator": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "points that group": SEMICOLONS.replace(".", ",").replace("1255", "1.255"),
    "spaces that group": SEMICOLONS.replace(".", ",").replace("1255", "1\u202f255"),
    "commas that group": CLEAN.replace("1255.5", '"1,255.5"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "accountant's minus": CLEAN.replace("-2.25", "(2.25)"),
    "spaces round values": CLEAN.replace(",", " , "),
    "spaces round quotes": CLEAN.replace("Köln", ' "Köln" '),
    "title": "Sales\n\n" + CLEAN,
    "title with a comma": "Sales, 2024\n" + CLEAN,
    "padded title": "Sales,,\nSaved,2024-01-05,\n,,\n" + CLEAN,
    "comments": "# saved by hand, twice\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n"),
    "separator-only rows": CLEAN.replace("\n", "\n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "blank margin": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "repeated header": CLEAN.replace("1255", HEADER + "\n1255"),
    "units": HEADER + "\nm²,,\n" + BODY,
    "two rows of units": HEADER + "\n[m],,\nmean,,\n" + BODY,
    "a logger's banner": '"TOA5","Roof","CR300"\n' + CLEAN,
    "a wide banner": "Logger,Roof,CR300,7,v2\n" + CLEAN,
    "padded gzip": gzip.compress(CLEAN.encode()) + bytes(512),
    "utf-16, high byte first": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "question mark": CLEAN.replace(",,", ",?,"),
}


@pytest.fixture(params=["whole", "in pieces"])
def any_size(request, monkeypatch):
    """Makes a small file take the paths of a large one."""
    if request.param == "in pieces":
        monkeypatch.setattr(text, "BLOCK_SIZE", 7)
        monkeypatch.setattr(delimited, "_SAMPLE_LINES", 9)
        monkeypatch.setattr(strings, "PROBE_ROWS", 2)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_means_the_same(variant, load, meaning, any_size):
    assert meaning(load(VARIANTS[variant])) == MEANING


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5.1,3.5,setosa\n4.9,3,setosa\n", [[5.1, 4.9], [3.5, 3], ["setosa"] * 2]),
        ("1,5;2,5\n3,5;4,5\n", [[1.5, 3.5], [2.5, 4.5]]),
        ("?,1\n2,3\n4,5\n", [[None, 2, 4], [1, 3, 5]]),
        ("y,n,a\ny,y,b\nn,n,a\n", [["y", "y", "n"], ["n", "y", "n"], ["a", "b", "a"]]),
        ('1.0   8  70\t"a b"\n2.0   4  71\t"c"\n', [[1, 2], [8, 4], [70, 71], ["a b", "c"]]),
        ("0 1 2\n1 0 2\n0 1 1\n", [[0, 1, 0], [1, 0, 1], [2, 2, 1]]),
        ("bob,,\nann,3,4\ncy,5,6\n", [["bob", "ann", "cy"], [None, 3, 5], [None, 4, 6]]),
        ("1,2,999999999999\n", [[1], [2], [999999999999]]),
        ("|junk line\n25, a\n38, b\n", [[25, 38], ["a", "b"]]),
    ],
)
def test_no_row_is_lost_to_a_header_that_is_not_there(text, expected, load, meaning):
    assert meaning(load(text)) == {f"column{n}": cells for n, cells in enumerate(expected, 1)}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("sky,play\nsun,no\nrain,yes\n", ("sky", "play")),
        ("0,1,2,label\n.5,.6,.7,a\n.1,.2,.3,b\n", ("0", "1", "2", "label")),
        ("land,2019,2020,2021\nx,5,6,7\ny,8,9,1\n", ("land", "2019", "2020", "2021")),
        (",a,b\n0,5,6\n1,7,8\n", ("column1", "a", "b")),
        ('"a" "b"\n"1" 5 6\n"2" 7 8\n', ("column1", "a", "b")),
        ("price\n1,5\n2,25\n", ("price",)),
        ("city\nNew York\nSan Jose\nLos Angeles\n", ("city",)),
    ],
)
def test_headers(text, names, load):
    assert load(text).names == names


@pytest.mark.parametrize("character", "−×→€°µ½™ßž✓\u2009")
def test_one_odd_character_leaves_a_file_utf_8(character, load):
    for cell in (f"0{character}1", f"x{character}0.1321"):
        assert load("a,b\n" + "0.25,1.5\n" * 30 + f"1,{cell}\n")["b"].texts()[-1] == cell


def test_options_state_what_would_be_guessed(load, meaning):
    assert meaning(load("7,9\n1,2\n", header=True)) == {"7": [1], "9": [2]}
    assert len(load("a,b\nc,d\n", header=False)) == 2
    assert meaning(load("1,2\n3,4\n", columns=["a", "b"])) == {"a": [1, 3], "b": [2, 4]}
    assert meaning(load("b,a\n3,4\n", columns=["a", "b"])) == {"b": [3], "a": [4]}
    assert load("x,y\n3,4\n", columns=["a", "b"], header=True).names == ("a", "b")
    assert meaning(load("0,0\na,b\n1,2\n", skip=1)) == {"a": [1], "b": [2]}
    assert meaning(load("a:b\n1:2\n", separator=":")) == {"a": [1], "b": [2]}
    assert load("a,b c\n1,5 2\n", separator="spaces").names == ("a,b", "c")
    assert load("a;b\tc\nx;y\t2\n", separator="tab").names == ("a;b", "c")
    assert meaning(load("a,b\n1,да\n".encode("cp1251"), encoding="cp1251"))["b"] == ["да"]
    table = load("a,b\n-,x.\n-99.0,y\n3,x\n", missing=["-", "-99"], replace=[["x.", "x"]])
    assert meaning(table) == {"a": [None, None, 3], "b": ["x", "y", "x"]}


@pytest.mark.parametrize(
    ("content", "code", "line"),
    [
        ("", "no-rows", 0),
        ("\n , \n", "no-rows", 0),
        ("a,b\n", "no-rows", 1),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01", "not-a-table", 0),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "unreadable-file", 0),
        ("a,b,c\n1,2,3\n\n4,5\n6,7,8\n", "ragged-row", 4),
        ("a,b\n1,2\n3,4\n5,6,7\n", "ragged-row", 4),
        ("a,b\n1,2,3\n4,5,6\n", "ragged-row", 2),
        ("1,2\n3,4,5\n6,7,8\n9,1,2\n", "ragged-row", 1),
        ("7\n3,4\n6,7\n9,1\n", "ragged-row", 1),
        ('a,b\n1,"two\nlines"\n3\n', "ragged-row", 4),
        ('a,b\n1,"open\n2,x\n3,y\n', "bad-cell", 2),
        ('a,b\n1,"open\n2,"x"\n3,y\n', "bad-cell", 2),
        ("a,b,a\n1,2,3\n", "repeated-column", 1),
        ("name,n\nx,1\ny,2\nTotal,3\n", "total-row", 4),
        ("a," * 20_001 + "\n", "too-many-columns", 0),
        ("a,b\n" + "1" * 2**20, "long-line", 2),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_file_is_one_clear_error(content, code, line, load, refusal, any_size):
    found = refusal(load, content)
    assert (found.code, found.span.line) == (code, line)
    assert found.span.file.endswith("data.csv")


def test_what_is_no_file_is_named(load, refusal, tmp_path):
    (tmp_path / "folder.csv").mkdir()
    assert "is a folder" in refusal(load, None, "folder.csv").message
    assert "a pipe or a device" in refusal(load, None, os.devnull).message
    load(CLEAN, "sales.csv")
    assert refusal(load, None, "sale.csv").help == "`sales.csv` is there"
    assert refusal(load, "1,2\n", columns=["a"]).code == "column-count"
    assert refusal(load, "x,y\n1,2\n", columns=["a", "b"]).code == "has-header"


def amounts(mark=".", separator=","):
    rows = [[f"{n}{mark}5", str(7 * n), f"0{n % 3}", "ab"[n % 2]] for n in range(900)]
    rows[600][0], rows[700][1] = "NA", ""
    lines = ["Title", "", "x y code label", *(" ".join(row) for row in rows)]
    lines.insert(650, "")
    return "\n".join(lines).replace(" ", separator)


@pytest.mark.parametrize("form", [".,", ",;", ".\t", [".", " , "], ".§"], ids=[*"abcde"])
def test_many_numbers_mean_what_a_few_would_and_keep_their_spellings(
    form, load, meaning, monkeypatch
):
    content = amounts(*form)
    options = {"separator": "§"} if "§" in form else {}
    few = load(content, replace=[["NA", "0"]], **options), load(content, **options)
    monkeypatch.setattr(strings, "PROBE_ROWS", 50)
    many = load(content, replace=[["NA", "0"]], **options), load(content, **options)
    assert isinstance(many[1]["x"], NumberColumn)
    assert [each["x"].numbers()[600] for each in (few[0], many[0])] == [0, 0]
    for ours, theirs in zip(many, few, strict=True):
        assert meaning(ours) == meaning(theirs)
        assert ours.places.lines.tolist() == theirs.places.lines.tolist()
        assert [c.texts() for c in ours.columns] == [c.texts() for c in theirs.columns]
        assert [c.style for c in ours.columns] == [c.style for c in theirs.columns]


def test_a_late_stray_keeps_its_place(load, refusal, any_size):
    found = refusal(load(amounts().replace("\n800.5,", "\n<1.0,"))["x"].numbers)
    assert (found.span.line, found.span.column) == (805, 1)


def test_chunks_are_the_whole_file(call_for, load, meaning, registry, tmp_path):
    chunks = list(read_chunks(call_for(amounts()), registry, tmp_path, rows=256))
    assert max(map(len, chunks)) == 256
    assert [len(chunk.notes) for chunk in chunks] == [1] + [0] * (len(chunks) - 1)
    assert meaning(join(chunks)) == meaning(load(amounts()))


def test_a_file_of_nothing_but_its_header_has_no_chunks(call_for, registry, tmp_path, refusal):
    assert refusal(list, read_chunks(call_for("a\na"), registry, tmp_path)).code == "no-rows"


def test_a_file_with_no_header_may_lack_the_target(call_for, registry, tmp_path):
    call = call_for("1,2\n3,4\n", columns=["y", "a", "b"])
    [chunk] = read_chunks(call, registry, tmp_path, optional=["y"])
    assert chunk.names == ("a", "b")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_is_never_taken_for_anything_else(encoding, load):
    random = Random(0)
    for _ in range(40):
        cells = random.choices("✓✗éÃ©日😀", k=random.randint(1, 30))
        content = "n,mark\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells))
        assert load(content.encode(encoding))["mark"].texts() == cells


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("rows", range(1, 9))
def test_an_accent_is_read_wherever_it_first_comes(encoding, rows, load, monkeypatch):
    monkeypatch.setattr(text, "_SAMPLE_SIZE", 8)
    content = "n,job\n" + "1,ab\n" * rows + "2,Töö\n"
    assert load(content.encode(encoding))["job"].texts()[-1] == "Töö"


def test_text_that_cannot_be_decoded_names_the_option(load, refusal):
    content = "a,b\n1,Ťažký\n".encode("cp1250")
    assert "`encoding = " in refusal(load, content).help
    assert load(content, encoding="cp1250")["b"].texts() == ["Ťažký"]


def test_cells_are_split_as_pythons_csv_module_splits_them(load, any_size):
    random = Random(1)
    pieces = ["x", "y z", '5" nail', ' "a,b"', '"say ""hi"""', '"two\nlines"', '"q"r', '""', "é"]
    for _ in range(30):
        content = "".join(",".join(["7", *random.choices(pieces, k=2)]) + "\n" for _ in range(12))
        reader = csv.reader(io.StringIO(content), skipinitialspace=True)
        rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
        table = load(content, separator=",", header=False)
        assert list(zip(*(c.texts() for c in table.columns), strict=True)) == [*map(tuple, rows)]
        assert table.places.lines.tolist() == [1, *(end + 1 for end in ends[:-1])]


def test_a_row_of_missing_values_is_a_row(load, any_size):
    table = load("a,b\n" + "".join(f"{n}.5,{n}.25\n" for n in range(5)) + "NA,NA\n,\n6.5,7.25\n")
    assert table.places.lines.tolist() == [2, 3, 4, 5, 6, 7, 9]


def test_a_code_for_missing_is_missing_however_it_is_spelt(load, meaning, any_size):
    table = load("a;b\n1,5;1\n2,5;2\n-200;3\n-200,0;-200\n", missing=["-200"])
    assert meaning(table) == {"a": [1.5, 2.5, None, None], "b": [1, 2, 3, None]}


SURVEY = "".join(f"{900 - n},{'ab'[n % 2]},{'xyz'[n % 3]}\n" for n in range(12))


@pytest.mark.parametrize(
    ("second", "passed_over"),
    [
        (",Response,Response", True),
        ("number,Answer,Answer", True),
        ("-,,", True),
        (",a,x", False),
        ("NA,b,rare", False),
        ("<1,a,x", False),
        ("oops,a,x", False),
        ("#DIV/0!,,", False),
    ],
)
def test_a_second_header_is_told_from_a_row_with_gaps_or_slips(second, passed_over, load):
    table = load(f"who,q1,q2\n{second}\n{SURVEY}")
    assert len(table) == 13 - passed_over
    assert [(note.code, note.span.line) for note in table.notes] == [("subheader", 2)] * passed_over


def test_subheaders_can_be_stated(load):
    assert len(load("a,b\nm,s\n1,2\n3,4\n", subheaders=0)) == 3
    assert len(load("a,b\n1,1\n1,2\n3,4\n", subheaders=1)) == 2


def test_a_lower_heading_names_a_column_that_the_header_leaves_blank(load):
    assert load(",X1,Y\nID,LIMIT,default\n1,50,0\n2,70,1\n").names == ("ID", "X1", "Y")


def test_a_header_of_numbers_is_not_taken_for_its_rows(load, any_size):
    assert len(load("0,1,2\n5.5,6.5,7.5\n8.5,9.5,1.5\n0.0,1.0,2.0\n3.5,1,2\n", header=True)) == 4


@pytest.fixture
def as_large(monkeypatch):
    """Makes a small file drop its numbers' spellings, as a large one does."""

    def as_large():
        monkeypatch.setattr(text, "BLOCK_SIZE", 300)
        monkeypatch.setattr(delimited, "_SAMPLE_LINES", 20)
        monkeypatch.setattr(delimited, "_MOST_KEPT", 0)
        monkeypatch.setattr(strings, "PROBE_ROWS", 5)

    return as_large


LATE_ROWS = ["1#5;7", " 1#50 ;+7", "NA;", ";", "NA;NA", "?;N/A", "inf;1", "1e999;1", "+nan;1"]
LATE_ROWS += ["nan(1);1", "1#255;1", "1.5;1,5", "1,5;1.5", "5#;#5", "-99;-99#0", "x;y", "-;#"]
LATE_ROWS += ['"2#5";"-0"', "\t1#5;1", "0x1;1", "1_0;1", "\ufeff1#5;1", "1.234,5;1", " ; ", ""]


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize(
    "options", [{}, {"missing": ["-99", "-"]}, {"replace": [["-99", "0"]]}, {"decimal": ","}]
)
def test_a_late_cell_of_a_large_file_means_what_it_would_without_arrows_short_cuts(
    mark, options, call_for, registry, tmp_path, as_large, with_and_without_arrow
):
    def describe(row):
        rows = [f"{n}#25;{n}#5" for n in range(120)]
        content = "\n".join(["x;y", *rows[:90], row, *rows[90:]])
        call = call_for(content.replace("#", mark), **options)
        return describe_table(read(call, registry, tmp_path))

    as_large()
    fast, plain = with_and_without_arrow(lambda: list(map(describe, LATE_ROWS)))
    assert fast == plain


ODD_CELLS = ["", " ", "\u00a0", "\u200b", "\ufeff", "\x1c", "\x85", "\u2028", '""', '"a\nb"', 'a"b']
ODD_CELLS += ["NA", '"1,5"', "1.255", "-0", "inf", "Total", "é", "\t", "007", "1" * 20, "5.", "\\"]


@pytest.mark.parametrize("seed", range(30))
def test_the_chunks_of_an_untidy_file_are_the_same_without_arrow(
    seed, call_for, registry, tmp_path, as_large, with_and_without_arrow
):
    random = Random(seed)
    width, separator, share = random.randint(1, 3), random.choice(",;\t "), random.random() ** 3
    rows = [[f"{n}.5", f"id{n}", str(n % 3)][:width] for n in range(60)]
    rows = [[random.choice(ODD_CELLS) if random.random() < share else x for x in y] for y in rows]
    rows[40:40] = [], [" "], [""] * width, [*"abc"[:width]]
    call = call_for("\n".join(map(separator.join, ["abc"[:width], *rows])))
    as_large()
    fast, plain = with_and_without_arrow(
        lambda: list(map(describe_table, read_chunks(call, registry, tmp_path)))
    )
    assert fast == plain


def test_spellings_are_never_taken_from_a_file_that_has_changed(load, refusal, as_large):
    as_large()
    table = load(amounts())
    assert pickle.loads(pickle.dumps(table))["x"].texts()[3] == "3.5"
    load(amounts().replace("3.5", "3.75"))
    assert table["x"].numbers()[3] == 3.5
    assert "has changed" in refusal(table["x"].texts).message


def test_a_long_line_is_measured_in_characters_and_placed(tmp_path, refusal, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_SIZE", 5)
    path = tmp_path / "lines"
    path.write_bytes(("ab\r\n" * 9 + "é" * 9 + "\r" + "x" * 99).encode())
    assert b"".join(text.read_line_blocks(path)).decode().split() == [
        *["ab"] * 9,
        "é" * 9,
        "x" * 99,
    ]
    assert refusal(list, text.read_line_blocks(path, longest=10)).span.line == 11
