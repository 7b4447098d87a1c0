"""A model reads new rows as it read its training rows, and answers each of them once."""

import csv
import gzip
import io
import json
import re
import shlex
from datetime import date, timedelta
from functools import partial
from random import Random

import numpy as np
import openpyxl
import pandas as pd
import pytest

import nnspec
from nnspec.dataset import choose_reader_call, read, read_chunks
from nnspec.plugins.readers import delimited, strings
from nnspec.registry import Registry
from nnspec.table import join, text

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
REGISTRY = Registry()
UNTRAINED = "\nnetwork { hidden 3 tanh; init normal(1) }\nstop when epoch >= 0"


@pytest.fixture
def model_of(run_text, write, tmp_path):
    """Saves a model of the column `y` of this text, and loads it again."""

    def model_of(content, more=""):
        write("old.csv", content)
        spec = f'data "old.csv"\npredict y as number\n{more}{UNTRAINED}'
        run_text(spec, engine="numpy").model.save(tmp_path / "model")
        return nnspec.load(tmp_path / "model")

    return model_of


@pytest.fixture
def answers(cli, write, monkeypatch):
    """What `nnspec predict` answers, with the file in many small chunks."""
    monkeypatch.setattr(text, "BLOCK_SIZE", 16)
    monkeypatch.setattr(delimited, "_SAMPLE_LINES", 4)

    def answers(content, *options, status=0, name="new.csv"):
        write(name, content)
        result = cli("predict", "model", name, *options, status=status)
        rows = csv.DictReader(io.StringIO(result.stdout))
        return result.stderr if status else [float(row["predicted_y"] or "nan") for row in rows]

    return answers


def wanted(model, **columns):
    return pytest.approx(model.predict(columns)["predicted_y"].tolist(), nan_ok=True)


def pasted(message):
    return shlex.split(re.search(r"`(--read .*?)`", message)[1])


def test_a_point_groups_thousands_as_it_did_in_training(model_of, answers):
    model = model_of("km;seats;y\n450,5;2;1\n1.250;900;2\n820;4;3\n")
    assert answers("km;seats\n2.400;1.000\n") == wanted(model, km=[2400], seats=[1000])
    assert answers("km,seats\n2.400,3\n0.5,3\n") == wanted(model, km=[2.4, 0.5], seats=[3, 3])


def test_differences_are_taken_of_numbers_as_training_read_them(model_of, answers):
    model = model_of("km;y\n450,5;1\n1.250;2\n820;3\n", "inputs change(km)")
    assert answers("km\n900\n1.100\n") == wanted(model, km=[900, 1100])


def test_a_late_decimal_comma_settles_the_whole_file(model_of, answers):
    model = model_of("km,y\n450.5,1\n1250,2\n3000,3\n")
    found = answers("id;km\n" + "a;2.400\n" * 20 + "b;640,5\n")
    assert found == wanted(model, km=[2400] * 20 + [640.5])
    assert "2.400" in answers("n;km\n" + "1;2.400\n" * 20 + "1,5;640\n", status=2)
    assert "640,5" in answers("id;km\n" + "a;2.4\n" * 20 + "b;640,5\n", status=2)


def test_a_column_of_whole_numbers_does_not_take_thousands_for_decimals(model_of, answers):
    model = model_of("km,y\n450,1\n1250,2\n3000,3\n")
    assert "could be 2.4 or 2400" in answers("km\n2.400\n", status=2)
    assert answers("km\n2.400\n", "--read", "decimal=,") == wanted(model, km=[2400])


def test_dates_in_another_order_than_trainings_need_the_option(model_of, answers):
    model = model_of("day,y\n25/01/2023,1\n03/06/2023,2\n20/12/2023,3\n")
    assert answers("day\n11/03/2023\n") == wanted(model, day=["2023-03-11"])
    content = "day\n" + "11/03/2023\n" * 9 + "11/25/2023\n"
    option = pasted(answers(content, status=2))
    assert answers(content, *option) == wanted(model, day=["2023-11-03"] * 9 + ["2023-11-25"])


@pytest.mark.parametrize("at", [0, 9])
def test_one_date_settles_the_order_of_a_whole_file(model_of, answers, at):
    model = model_of("day,y\n2023-01-25,1\n2023-12-20,3\n")
    days = [3] * at + [25] + [3] * (9 - at)
    found = answers("day\n" + "".join(f"11/{day:02}/2023\n" for day in days))
    assert found == wanted(model, day=[f"2023-11-{day:02}" for day in days])


@pytest.mark.parametrize(
    ("old", "new", "value"),
    [
        (["5%", "40%"], "12%", 0.12),
        (["5%", "40%"], "0.12", 0.12),
        (["5%", "40%"], "12", None),
        (["0.1%", "2%"], "0.5", None),
        (["0.05", "0.4"], "12%", 0.12),
        (["5", "40"], "12%", None),
        (["$5", "$40"], "12", 12),
        (["$5", "$40"], "€12", None),
        (["5", "40"], "$12", 12),
    ],
)
def test_another_unit_than_trainings_is_refused(old, new, value, model_of, answers):
    model = model_of(f"x,y\n{old[0]},1\n{old[1]},2.5\n")
    if value is None:
        assert "other-unit" in answers(f"x\n{new}\n", status=2)
    else:
        assert answers(f"x\n{new}\n") == wanted(model, x=[value])


def test_a_row_of_empty_cells_gets_its_answer(model_of, answers, tmp_path):
    model = model_of("a,b,y\n1,u,1\n2,v,2.5\n")
    three = wanted(model, a=[1, None, 2, None], b=["u", None, "v", None])
    assert answers("a,b\n1,u\n,\n\n2,v\n,\n\n") == three
    assert model.predict(tmp_path / "new.csv")["predicted_y"].tolist() == three
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, "u"], [], [2, "v"]):
        book.active.append(row)
    book.save(tmp_path / "new.xlsx")
    assert len(model.predict(tmp_path / "new.xlsx")) == 3


def test_an_empty_line_is_a_row_of_one_column(model_of, answers):
    model = model_of("a,y\n1,1\n2,2.5\n")
    assert answers("a\n\n1\n" + "\n" * 30 + '2\n""\n\n') == wanted(
        model, a=[None, 1, *[None] * 30, 2, None]
    )


def test_an_empty_row_is_no_step_in_a_series(model_of, answers):
    model = model_of("a,y\n1,1\n2,2.5\n3,2\n4,7\n", "inputs lags(y, 2)")
    plain = model.predict({"y": [1, 2, 3, 4]})["predicted_y"]
    found = answers("a,y\n,\n0,1\n,\n0,2\n0,3\n,\n0,4\n")
    assert found == pytest.approx([np.nan] * 4 + [plain[2], plain[3], plain[3]], nan_ok=True)


def test_a_second_header_is_passed_over_however_few_rows_follow(model_of, answers):
    model = model_of("q,r,y\nResponse,Response,\n" + "a,u,1\nb,v,2.5\n" * 6)
    assert answers("q,r\nResponse,Response\nb,u\n") == wanted(model, q=["b"], r=["u"])


def test_gaps_that_training_never_had_are_counted_everywhere(model_of, cli, write):
    model = model_of("a,b,c,y\n1,u,,1\n2,v,5,2.5\n")
    path = write("new.csv", "a,b,c,y\n,,,1\n,u,5,2\n")
    for command in ("predict", "evaluate"):
        counts = re.findall(r"`(\w)` has (\d) missing", cli(command, "model", path).stderr)
        assert counts == [("a", "2"), ("b", "1")]
    for method in (model.predict, model.evaluate):
        with pytest.warns(UserWarning, match="`a` has 2 missing values"):
            method(path)


def test_a_frame_has_the_codes_and_swaps_of_the_training_file(run_text, write):
    write("old.csv", "a,b,y\n1,u,1\n-200,v.,2.5\n3,v,2\n")
    spec = 'data csv("old.csv", missing = [-200], replace = [["v.", "v"]])\npredict y'
    model = run_text(spec + UNTRAINED, engine="numpy").model
    found = model.predict(pd.DataFrame({"a": [-200], "b": ["v."]}))["predicted_y"].tolist()
    assert found == wanted(model, a=[None], b=["v"])


def test_times_come_back_as_times(model_of, cli, write):
    model = model_of("x,y\n06:00,01:00\n18:00,03:30\n")
    [answer] = model.predict(pd.DataFrame({"x": pd.to_timedelta(["7h"])}))["predicted_y"]
    [_, row] = cli("predict", "model", write("new.csv", "x\n07:00\n")).stdout.split()
    assert pd.Timedelta(row.split(",")[1]) == answer


@pytest.mark.parametrize("ending", ["tsv", "json", "jsonl"])
def test_the_output_has_the_format_of_its_name(ending, model_of, answers, tmp_path):
    model = model_of("a,y\n1,1\n2,2.5\n")
    answers("a\n1\n2\n", "-o", f"out.{ending}")
    path = tmp_path / f"out.{ending}"
    found = pd.read_table(path) if ending == "tsv" else pd.read_json(path, lines=ending == "jsonl")
    assert found["predicted_y"].tolist() == wanted(model, a=[1, 2])


@pytest.mark.parametrize("name", ["out.gif", "out.html", "out.csv.gz", "out.parquet"])
def test_a_name_that_promises_another_format_is_refused(name, model_of, answers):
    model_of("a,y\n1,1\n2,2.5\n")
    assert "destination" in answers("a\n1\n", "-o", name, status=2)


def test_a_reader_plugin_serves_a_saved_model(run_text, write, tmp_path):
    plugin = write(
        "pairs.py",
        """
        from dataclasses import dataclass
        from pathlib import Path
        from nnspec import hookimpl
        from nnspec.table import table_from

        @dataclass(frozen=True)
        class Pairs:
            suffixes = (".pairs",)
            path: str

            def read(self):
                return table_from([p.split("/") for p in Path(self.path).read_text().split()], "ay")

        @hookimpl
        def nnspec_readers():
            return [Pairs]
        """,
    )
    path = write("rows.pairs", "1/1.5 2/2.5")
    model = run_text('data "rows.pairs"\npredict y' + UNTRAINED, plugins=[plugin]).model
    model.save(tmp_path / "model")
    for each in (model, nnspec.load(tmp_path / "model", [plugin])):
        assert each.predict(path)["predicted_y"].tolist() == wanted(model, a=[1, 2])
        assert each.evaluate(path)["rows"] == 2


def random_table(random, rows):
    """Typed columns. Somewhere in each, a cell shows which way the rest are written."""
    start = date(2023, 1, 1)
    makers = {
        "amount": lambda: round(random.uniform(-3000, 3000), random.choice([0, 2, 3])),
        "count": lambda: random.randrange(1, 5000),
        "day": lambda: start + timedelta(random.randrange(12) + 31 * random.randrange(2)),
        "kind": lambda: random.choice(["Köln", 'a "b"', "x,y;z", "two\nlines", "01"]),
    }
    table = {
        name: [None if random.random() < 0.1 else make() for _ in range(rows)]
        for name, make in makers.items()
    }
    shown = {"amount": 0.5, "count": 1_000_000, "day": date(2023, 1, 25), "kind": "Köln"}
    for name, cell in shown.items():
        table[name].insert(random.randint(0, rows), cell)
    return table


def spelt_at_random(table, random):
    """The table as a file's name and bytes, in one of the ways that people save it."""
    if random.random() < 0.15:
        rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
        return "new.jsonl", "\n".join(json.dumps(row, default=str) for row in rows).encode()
    marks = str.maketrans(".,", random.choice([".,", ",.", ", "]))
    grouping, absent = random.choice(["", ","]), random.choice(["", "NA", "?"])
    pattern = random.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%b %d, %Y"])

    def spell(name, cell):
        if cell is None or name == "kind":
            return cell or ("" if name == "kind" else absent)
        return cell.strftime(pattern) if name == "day" else f"{cell:{grouping}}".translate(marks)

    names = random.sample(list(table), len(table))
    rows = [[spell(name, table[name][row]) for name in names] for row in range(len(table["day"]))]
    units = [[{"amount": "EUR", "count": "pcs"}.get(name, "") for name in names]]
    above = [["Monthly figures"], []] if random.random() < 0.3 else []
    writer = csv.writer(
        stream := io.StringIO(),
        delimiter=random.choice(",;\t|"),
        lineterminator=random.choice(["\n", "\r\n", "\n\n"]),
        quoting=random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    writer.writerows([*above, names, *(units if random.random() < 0.3 else []), *rows])
    content = stream.getvalue().encode(random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return "new.csv", gzip.compress(content) if random.random() < 0.2 else content


@pytest.fixture(scope="module")
def model_of_random_tables():
    table = random_table(Random(0), rows=60)
    data = table | {"y": [row / 3 for row in range(len(table["day"]))]}
    program = nnspec.compile("predict y\ninputs amount..kind" + UNTRAINED, data=data)
    return program.run(engine="numpy").model


@pytest.mark.parametrize("seed", range(80))
def test_any_spelling_in_chunks_of_any_size_gives_one_table_and_one_answer(
    seed, model_of_random_tables, write, tmp_path, monkeypatch
):
    random, model = Random(seed), model_of_random_tables
    table = random_table(random, rows=random.randint(2, 40))
    name, content = spelt_at_random(table, random)
    path = write(name, content)
    call = choose_reader_call(name, REGISTRY, tmp_path)
    tables = [read(call, REGISTRY, tmp_path)]
    found = [model.predict(path)["predicted_y"].tolist()]

    monkeypatch.setattr(text, "BLOCK_SIZE", random.choice([1, 30, 200]))
    monkeypatch.setattr(delimited, "_SAMPLE_LINES", 12)
    monkeypatch.setattr(strings, "PROBE_ROWS", random.choice([1, 3, 1000]))
    chunks = partial(read_chunks, rows=random.randint(1, 9))
    monkeypatch.setattr("nnspec.model.model.CHUNK_CELLS", random.randint(1, 60))
    monkeypatch.setattr(delimited, "_MOST_KEPT", random.choice([0, 2**20]))
    tables.append(read(call, REGISTRY, tmp_path))
    tables.append(join(list(chunks(call, REGISTRY, tmp_path))).without_empty_rows())
    found.append(model.predict(path)["predicted_y"].tolist())

    assert found == [wanted(model, **table)] * 2
    rows = [row for row in zip(*table.values(), strict=True) if any(c is not None for c in row)]
    amounts, counts, days, kinds = zip(*rows, strict=True)
    days = [day and (day - date(1970, 1, 1)).days for day in days]
    for each in tables:
        numbers = np.array([each[name].numbers() for name in ("amount", "count", "day")])
        filled = ~np.isnan(numbers).all(axis=0) | ~each["kind"].missing
        assert np.array_equal(numbers[:, filled], np.array([amounts, counts, days], float), True)
        assert each["kind"].take(filled).texts() == [kind or "" for kind in kinds]
