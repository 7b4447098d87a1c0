"""What a file or a frame says of itself: its encoding, formulas, types, roles and index."""

import csv
import io
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

from nnspec.dataset import choose_reader_call
from nnspec.table import table_from

LINEAR = "network { output linear }; train { optimiser levenberg_marquardt }; stop when epoch >= 9"
TEXTS = {
    "a.csv": "x,word\n1,plain\n2,{}\n",
    "a.jsonl": '\n\n{{"x": 1, "word": "{}"}}\n',
    "a.arff": "@attribute word string\n@data\n{}\n",
}


@pytest.fixture
def plain_model(run_text, tmp_path):
    """A saved model of y = 2x."""
    rows = {"x": [0.0, 1, 2.25], "y": [0.0, 2, 4.5]}
    model = run_text(f"predict y; {LINEAR}", data=rows, engine="numpy").model
    model.save(tmp_path / "m")
    return model


def codes_of(program):
    return [each.code for each in program.diagnostics]


def inputs_of(program):
    return [name for each in program.plan.inputs for name in each.columns]


@pytest.mark.parametrize("name", TEXTS)
def test_a_guessed_encoding_is_told_with_a_word(load, name):
    [note] = load(TEXTS[name].format("Łódź").encode("cp1250"), name).notes
    assert "Windows-1252" in note.message and "`£ódŸ`" in note.message and note.span.line == 3
    stated = load(None, name, encoding="cp1250")
    assert stated["word"].texts()[-1] == "Łódź" and not stated.notes
    for encoding in ("utf-8", "utf-16"):
        assert not load(TEXTS[name].format("Łódź").encode(encoding), name).notes


def test_each_command_tells_of_a_guessed_encoding_once(cli, write, plain_model):
    write("a.csv", "x,y,größe\n1,2.5,3\n2,4,1\n3,6.1,2\n".encode("cp1252"))
    line = 'data csv("a.csv", encoding = "cp1252")'
    assert line in cli("init", "a.csv").stdout
    assert cli("check", "a.nn").stderr.count(line) == 1
    for command in ("predict", "evaluate"):
        assert cli(command, "m", "a.csv").stderr.count("--read encoding=cp1252") == 1


def test_an_encoding_passes_only_to_files_of_the_same_format(call_for, registry, tmp_path):
    trained = call_for(None, encoding="cp1251")
    for name, encoding in ("new.tsv", "cp1251"), ("new.json", None):
        assert (
            choose_reader_call(name, registry, tmp_path, trained).arguments["encoding"] == encoding
        )


def test_one_stray_byte_in_utf8_is_found_by_following_the_note(load, refusal):
    [note] = load("a,b\n1,Genève\n2,x\n".encode() + b"3,caf\xe9\n").notes
    assert "GenÃ¨ve" in note.message and "`utf-8`" in note.help
    assert refusal(load, None, encoding="utf-8").span.line == 4


def workbook(rows, finish=lambda sheet: None):
    """Saved by XlsxWriter. A pair is a formula and its value."""
    with xlsxwriter.Workbook(stream := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate(rows):
            for column, cell in enumerate(cells):
                is_worked = isinstance(cell, tuple)
                sheet.write(row, column, *((cell[0], None, cell[1]) if is_worked else (cell,)))
        finish(sheet)
    return stream.getvalue()


def test_formulas_saved_as_zero_are_refused_where_they_are_used(
    write, compile_text, plain_model, refusal
):
    rows = [["w", "x", "y"], *([n % 4, f"=A{n + 2}*2", n + 0.5] for n in range(12))]
    path = write("a.xlsx", workbook(rows))
    for fault in (
        refusal(plain_model.predict, path),
        refusal(compile_text, 'data "a.xlsx"; predict y'),
        refusal(compile_text, 'data "a.xlsx"; predict x'),
    ):
        assert fault.message == "the formula `=A2*2` in column `x` has no saved value"
        assert (fault.span.line, fault.span.column) == (2, 2)
    compile_text('data "a.xlsx"; predict y; ignore x')


def test_real_zeros_are_kept_and_an_unworked_array_is_not(load, meaning, refusal):
    rows = [["a", "b"], [0, ("=A2*2", 0)], [0, ("=A3+3", 3)]]
    assert meaning(load(workbook(rows), "a.xlsx")) == {"a": [0, 0], "b": [0, 3]}
    rows = [["a", "b", "c"], [1], [2], [3]]
    table = load(workbook(rows, lambda x: x.write_array_formula("B2:C4", "{=A2:A4}")), "a.xlsx")
    assert "no saved value" in refusal(table["c"].numbers).message


SALES = [["north", 12.5, 3], ["south", 7.25, 4], ["west", 30, 1], ["east", 4, 8], ["mid", 1, 2]]


@pytest.mark.parametrize(
    "last", [["", 54.75, 18], ["", "", 18], ["Итого", 54.8, 3.6], ["", 54.75, ""]], ids=str
)
def test_a_row_of_sums_is_refused_whatever_its_label(load, refusal, last):
    rows = [["shop", "sales", "staff"], *SALES, last]
    text = "".join(";".join(map(str, row)).replace(".", ",") + "\n" for row in rows)
    for content, name in (workbook(rows), "a.xlsx"), (text, "a.csv"):
        fault = refusal(load, content, name)
        assert (fault.code, fault.span.line) == ("total-row", 7)


@pytest.mark.parametrize("formula", ["=SUBTOTAL(101,Table1[sales])", "=AVERAGE(B$2:B6)"])
def test_a_row_of_other_summaries_is_known_by_its_formula(load, refusal, formula):
    rows = [["shop", "sales", "staff"], *SALES, ["", (formula, 10.95)]]
    assert refusal(load, workbook(rows), "a.xlsx").code == "total-row"


def test_rows_that_only_resemble_totals_are_kept(load):
    running = [[n, (f"=SUM(A$2:A{n + 1})", n * (n + 1) / 2)] for n in range(1, 9)]
    assert len(load(workbook([["n", "so far"], *running]), "a.xlsx")) == 8
    assert len(load("a,b\n1,1\n2,2\n3,3\n6,6\n")) == 4
    random = np.random.default_rng(0)
    for _ in range(100):
        counts = random.poisson(0.5, (random.integers(4, 15), 4))
        assert len(load(pd.DataFrame(counts, columns=[*"abcd"]).to_csv(index=False))) == len(counts)


@pytest.mark.parametrize(
    "header",
    [
        "grade\tplot\tdepth\tguess\nd\td\tc\tc\nclass\t\t\tmeta\n",
        "grade\tplot\tdepth\tguess\nlow high\tdiscrete\tcontinuous\tcontinuous\nc\t\tunit=m\ti\n",
        "grade\tplot\tdepth\tguess\nd\td\tc\ts\nc\t\t\t\n",
        "cD#grade\tD#plot\tdepth\tmC#guess\n",
    ],
)
def test_oranges_declarations_hold(cli, write, compile_text, header):
    rows = (
        f"{['low', 'high'][n % 5 > 2]}\t{n % 3}\t{n * 7 % 11}.5\t{n % 4}.1\n" for n in range(20)
    )
    write("a.tab", (header + "".join(rows)).encode())
    grade, plot, depth, guess = header.partition("\n")[0].split("\t")
    starter = cli("init", "a.tab").stdout.replace('"', "")
    assert f"predict {grade} as class" in starter and f"ignore {guess}" in starter
    assert not cli("check", "a.nn").stderr
    spec = f'data "a.tab"; predict "{grade}"; network {{ hidden 2 tanh }}; stop when epoch >= 1'
    program = compile_text(spec)
    assert {*inputs_of(program)} == {plot, depth} and codes_of(program) == ["auxiliary-column"]
    assert program.compiled.dataset.table[plot].kind == "category"
    assert guess in inputs_of(compile_text(f'{spec}; inputs all, "{guess}"'))


def test_letters_and_units_are_not_taken_for_oranges_types(load, refusal, write, compile_text):
    assert len(load("cap\tstem\nc\td\nc\ts\nd\td\nc\td\nd\ts\n", "a.tab", header=True)) == 5
    assert load("age,mass\nd,t\n1,2\n3,4\n")["age"].kind == "number"
    write(
        "b.tab",
        (
            "a\tb\ty\nc\tc\tc\n\t\tclass\n" + "".join(f"{n % 7}\t{n}.5\t{n}.5\n" for n in range(30))
        ).encode(),
    )
    assert refusal(compile_text, 'data "b.tab"; predict y').code == "copy-of-target"


def test_polars_widest_integers(load, refusal, tmp_path):
    frame = pl.DataFrame(
        {"a": [1, None], "b": [2**100, 2**100 + 1]}, dict.fromkeys("ab", pl.Int128)
    )
    table = table_from(frame)
    assert table["a"].texts() == ["1", ""] and table["b"].texts()[1] == str(2**100 + 1)
    frame.write_parquet(tmp_path / "a.parquet")
    assert "`Int128`" in refusal(load, None, "a.parquet").help


def as_json(**columns):
    return json.dumps(
        [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    )


def test_dates_that_pandas_saved_as_milliseconds(load, meaning, write, run_text):
    days, amounts = [19_000, 19_001, -400], [1_700_000_000_123, 1_200_000_000_000, 5]
    stamps = [day * 86_400_000.0 for day in days]
    table = load(as_json(t=stamps, created_at=amounts, gdp=amounts, runtime=amounts), "a.json")
    assert [column.style.is_date for column in table.columns] == [True, True, False, False]
    assert meaning(table)["t"] == days and "`t`, `created_at`" in table.notes[0].message
    # One row shows nothing, so it is read as training was: as a date, or as a number.
    new = write("new.json", as_json(t=stamps[:1]))
    for trained in (np.array(days, "M8[D]"), stamps):
        spec = f"predict y; encode {{ t: standard }}; {LINEAR}"
        model = run_text(spec, data={"t": trained, "y": np.add(days, 0.5)}, engine="numpy").model
        assert model.predict(new)["predicted_y"] == pytest.approx([19_000.5], rel=1e-4)


@pytest.mark.parametrize("zips", [["0150", "9", "10", "9"], [150, 9, 10, 9], [1.5, 9, None, 9]])
def test_parquets_categories_are_the_frames(load, meaning, zips):
    frame = pd.DataFrame({"zip": pd.Categorical(zips), "size": pd.Categorical([*"slsm"], [*"sml"])})
    stored, given = load(frame.to_parquet(row_group_size=2), "a.parquet"), table_from(frame)
    assert meaning(stored) == meaning(given) and stored["zip"].kind == "category"
    for name in frame:
        assert stored[name].labels().names == given[name].labels().names


def test_dates_that_parquet_stores_as_categories_are_dates(load):
    frame = pd.DataFrame({"day": pd.Categorical(["1970-01-03", "1970-01-02"])})
    column = load(frame.to_parquet(), "a.parquet")["day"]
    assert column.kind == "number" and column.numbers().tolist() == [2, 1]


def test_the_categories_of_polars_and_arrow(load, tmp_path):
    frame = pl.DataFrame({"zip": ["9", "10", "9"]}, {"zip": pl.Categorical})
    frame.write_parquet(tmp_path / "a.parquet")
    for table in load(None, "a.parquet"), table_from(frame.to_arrow()), table_from(frame):
        assert table["zip"].kind == "category" and table["zip"].labels().names == ("10", "9")


def test_predict_gives_back_parquets_cells_as_stored(cli, cli_json, tmp_path, plain_model):
    stamps = ["2024-10-27 02:30:00.000000001+02:00", "2024-10-27 02:30:00.250+01:00"]
    expected = {
        "zoned": stamps,
        "bare": ["1900-01-01", "2024-01-01 00:00:10"],
        "M": ["2024-01", ""],
        "Q-MAR": ["2024Q4", ""],
        "Y": ["2024", ""],
        "W": ["2024-01-15/2024-01-21", ""],
        "took": ["26:00:00.5", "-00:00:01"],
        "price": ["12345678901234567890.10", ""],
    }
    frame = pd.DataFrame(
        {
            "zoned": pd.to_datetime(stamps, utc=True).tz_convert("Europe/Paris"),
            "bare": pd.to_datetime(expected["bare"], format="ISO8601"),
            **{x: pd.PeriodIndex(["2024-01-17", None], freq=x) for x in ("M", "Q-MAR", "Y", "W")},
            "took": pd.to_timedelta([93_600.5, -1], "s"),
            "price": [Decimal(expected["price"][0]), None],
            "x": [1.0, 2],
        }
    )
    parquet.write_table(pa.table(frame), tmp_path / "a.parquet")
    printed = csv.DictReader(io.StringIO(cli("predict", "m", "a.parquet").stdout))
    for rows in list(printed), cli_json("explain", "m", "a.parquet"):
        assert {name: [row[name] for row in rows] for name in expected} == expected


def shops():
    days = pd.date_range("2024-03-01", periods=15)
    sales = [100 * shop + day + np.sin(day) for shop in (1, 5) for day in range(15)]
    return pd.DataFrame({"shop": np.repeat(["a", "b"], 15), "day": [*days] * 2, "sales": sales})


def test_an_index_is_columns_for_time(run_text, refusal, compile_text):
    spec = f"predict sales; inputs lags(sales, 1); {LINEAR}"
    flat = shops().sample(frac=1, random_state=0)
    indexed = flat.set_index(["shop", "day"])
    models = [
        run_text(f"time day per shop; {spec}", data=x, engine="numpy").model
        for x in (flat, indexed)
    ]
    answers = models[1].predict(indexed)
    assert answers.index.equals(indexed.index)
    np.testing.assert_array_equal(answers, models[0].predict(flat))
    assert models[1].evaluate(indexed, by="shop") == models[0].evaluate(flat, by="shop")
    faults = [refusal(compile_text, spec, data=x) for x in (flat, indexed)]
    assert faults[0].message == faults[1].message and faults[0].help == faults[1].help
    timed = f"time day per shop; predict sales; {LINEAR}"
    assert inputs_of(compile_text(timed, data=indexed)) == inputs_of(compile_text(timed, data=flat))


@pytest.mark.parametrize(
    "dated",
    [
        lambda days: days,
        lambda days: days.tz_localize("Asia/Tokyo"),
        lambda days: days.to_period("D"),
        lambda days: pd.Index(days.date),
        lambda days: days.strftime("%Y-%m-%d"),
    ],
)
def test_an_unnamed_index_of_dates_guards_the_order(run_text, compile_text, refusal, dated):
    frame = pd.DataFrame(
        {"sales": shops().sales[:15].to_numpy()},
        dated(pd.DatetimeIndex(shops().day[:15].to_numpy())),
    )
    spec = f"predict sales; inputs lags(sales, 1); {LINEAR}"
    assert "time index" in refusal(compile_text, spec, data=frame[::-1]).help
    model = run_text(spec, data=frame, engine="numpy").model
    assert "index" in refusal(model.predict, frame[::-1]).message
    timed = run_text(f"time index; {spec}", data=frame[::-1], engine="numpy").model
    np.testing.assert_allclose(timed.predict(frame[::-1])[::-1], model.predict(frame))


def test_an_index_is_an_input_only_by_name(compile_text):
    frame = pd.DataFrame({"x": np.sin(np.arange(30)), "y": np.arange(30) + 0.5})
    spec = f"predict y; {LINEAR}"
    assert table_from(frame[::2]).names == ("x", "y")
    for index in (frame.index, frame.y, [f"row {n}" for n in range(30)]):
        named = frame.set_axis(pd.Index(index, name="id"))
        for more in ("", "; inputs all", "; let id = 2 * x; inputs x"):
            assert inputs_of(compile_text(spec + more, data=named)) == ["x"]
    named = frame.rename_axis("id")
    assert codes_of(compile_text(spec, data=named)) == ["auxiliary-column"]
    assert {*inputs_of(compile_text(f"{spec}; inputs x, id", data=named))} == {"x", "id"}
    assert inputs_of(compile_text(spec, data=frame.set_index("x", drop=False))) == ["x"]


def test_predict_takes_an_input_from_the_index(plain_model):
    frame = pd.DataFrame({"x": [1.0, 2], "name": ["a", "b"], "other": 0}).set_index(["name", "x"])
    assert plain_model.predict(frame)["predicted_y"].tolist() == pytest.approx([2, 4], abs=1e-3)
    assert table_from(frame, levels=["X"]).names == ("x", "other")
