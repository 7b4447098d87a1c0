"""Offsets, written periods and two-digit years, as a table reads them."""

import random
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nnspec.table import join, table_from
from nnspec.table.spelling import as_trained, style_to_store

AUTUMN = pd.date_range("2023-10-29 01:00", periods=4, freq="h", tz="Europe/Oslo")
CLOCKS = [f"2023-10-29 0{hour}:00:00" for hour in (1, 2, 2, 3)]


def column(cells):
    return table_from({"when": cells})["when"]


def spelt(column):
    return list(map(column.style.spell, column.numbers().tolist()))


def with_gap(stamps):
    return pd.Series([*stamps, None])


@pytest.mark.parametrize(
    "cells",
    [
        [*map(str, AUTUMN), ""],
        [*AUTUMN.strftime("%d.%m.%Y %H:%M %Z"), None],
        [*AUTUMN.strftime("%a, %d %b %Y %H:%M:%S %z (%Z)"), None],
        [*AUTUMN.to_pydatetime(), None],
        with_gap(AUTUMN),
        with_gap(AUTUMN).astype(pd.ArrowDtype(pa.timestamp("ms", "Europe/Oslo"))),
        pa.chunked_array([with_gap(AUTUMN)]),
        pl.from_pandas(with_gap(AUTUMN)),
    ],
    ids=["iso", "names", "mail", "objects", "pandas", "arrow in pandas", "arrow", "polars"],
)
def test_zoned_dates_keep_their_clock_and_their_instant(cells):
    table = table_from({"when": cells})
    when, instants = table["when"], [stamp.timestamp() / 86400 for stamp in AUTUMN]
    assert spelt(when) == [*CLOCKS, ""]
    assert when.to_utc_days()[:4].tolist() == instants
    assert when.take(np.array([2, 1])).to_utc_days().tolist() == [instants[2], instants[1]]
    assert when.moved(np.array([-1, 0, 1, 2, 3])).to_utc_days()[1:].tolist() == instants
    assert as_trained(when, style_to_store(when)).to_utc_days()[:4].tolist() == instants
    assert when.as_text().to_utc_days()[:4].tolist() == instants
    later = table_from({"when": np.array(["2023-10-29 04:00"], "datetime64[s]")})
    assert np.diff(join([table, later])["when"].to_utc_days()[[3, 5]]) == pytest.approx(1 / 24)


def test_parquet_keeps_the_local_clock(load, tmp_path):
    pd.DataFrame({"when": AUTUMN}).to_parquet(tmp_path / "a.parquet")
    assert spelt(load(None, "a.parquet")["when"]) == CLOCKS
    assert spelt(load(None, "a.parquet", zone="utc")["when"])[0] == "2023-10-28 23:00:00"


def test_one_instant_is_one_number_in_every_zone():
    chance = random.Random(0)
    for _ in range(50):
        moment = datetime.fromtimestamp(chance.randrange(4 * 10**12) / 1000, UTC)
        zones = [timezone(timedelta(minutes=15 * chance.randint(-48, 56))) for _ in range(9)]
        found = column([str(moment.astimezone(zone)) for zone in zones]).to_utc_days()
        assert set(found) == {*column([str(moment.replace(tzinfo=None))]).numbers()}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "when\n2024-06-01 00:30+02:00\n"),
        ("a.json", '{"when": "2024-06-01T00:30+02:00"}'),
        ("a.arff", "@relation r\n@attribute when date\n@data\n2024-06-01T00:30+02:00\n"),
    ],
)
def test_the_option_zone_reads_dates_in_utc(load, name, content):
    assert spelt(load(content, name)["when"]) == ["2024-06-01 00:30:00"]
    assert spelt(load(content, name, zone="utc")["when"]) == ["2024-05-31 22:30:00"]


@pytest.mark.parametrize("zone", ["CST", "IST", "XYZT"])
def test_a_zone_with_a_doubtful_name_is_refused_with_its_cell(load, refusal, zone):
    when = load(f"when\n2024-01-05 9:00 PM EST\n2024-01-06 9:00 PM {zone}\n")["when"]
    fault = refusal(when.numbers)
    assert (fault.code, fault.span.line, zone in fault.message) == ("ambiguous-zone", 3, True)
    assert when.take(slice(1)).offsets().tolist() == [-5]


@pytest.mark.parametrize(
    ("first_day", "spellings"),
    [
        ("2011-07-01", "2011Q3|2011-Q3|2011 q3|2011:Q3|Q3 2011|Q3-2011|Q3/2011|3Q2011|Q3'11"),
        ("2011-07-01", "2011 Qtr 3|3rd Quarter 2011|2011 3Q|2011H2|2011-S2|H2 2011|2011M07|2011m7"),
        ("2011-07-01", "2011-M07|Jul2011|2011JUL|Jul '11|juillet 2011|Juli 2011|julio de 2011"),
        ("2019-12-30", "2020-W01|2020W1|W01 2020|2020-KW01|Week 1, 2020|2020-W01-1"),
        ("2019-12-30", "2019-12-30/2020-01-05|30 dic 2019|30. Dezember 2019|30 décembre 2019"),
        ("2018-03-01", "1. März 2018|1er mars 2018|1 de março de 2018|1 mrt 2018|Mrz 2018"),
    ],
)
def test_a_written_period_is_its_first_day(first_day, spellings):
    for text in spellings.split("|"):
        assert (column([text]).kind, spelt(column([text]))) == ("number", [first_day]), text


@pytest.mark.parametrize("form", ["%b-%y", "%B %y", "%b%y", "%y-%b"])
@pytest.mark.parametrize(("start", "step"), [("1988", "MS"), ("2009", "MS"), ("2001", "QS")])
def test_months_with_short_years_are_dates_in_any_order(form, start, step):
    months = pd.Series(pd.date_range(start, periods=80, freq=step)).sample(60, random_state=0)
    found = column(months.dt.strftime(form))
    assert spelt(found) == months.astype(str).tolist()
    assert spelt(as_trained(column([f"{date(2021, 3, 1):{form}}"]), style_to_store(found))) == [
        "2021-03-01"
    ]


@pytest.mark.parametrize(
    "cells",
    [
        [f"{year}Q{code}" for year in (2005, 2006) for code in range(1, 6)],
        ["2005Q1", "2005Q2", "2005Q3", "unknown"],
        [f"{month}-{day}" for month in ("Mar", "Apr", "May") for day in ("01", "15")],
        [f"Set-{number}" for number in range(10, 60)],
        ["Q1", "Q2", "Jan", "Feb"],
        *(
            pd.date_range("2023-01-01", periods=count, freq=step).strftime(form)
            for count, step in ((365, "D"), (20, "D"), (45, "B"), (52, "W"))
            for form in ("%b-%d", "%d-%b")
        ),
    ],
)
def test_codes_and_days_without_a_year_stay_categories(cells):
    assert column(list(cells)).kind == "category"


def test_a_slip_among_many_periods_is_named(refusal):
    cells = [f"{year}Q{quarter}" for year in range(2001, 2011) for quarter in range(1, 5)]
    assert "`2011Q7`" in refusal(column([*cells, "2011Q7"]).numbers).message


def test_a_day_and_month_is_no_month_to_a_model_of_days(refusal):
    daily = style_to_store(column(["2015-03-14", "2015-03-16"]))
    assert refusal(as_trained, column(["Mar-15"]), daily).code == "not-a-date"


def test_periods_can_head_columns(load):
    assert load("shop,2005Q1,Feb-15\na,1,2\nb,3,4\n").names == ("shop", "2005Q1", "Feb-15")


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "frequency", ["Y", "Y-JUN", "Q", "Q-JAN", "M", "2M", "W", "W-WED", "B", "D", "h", "min", "ms"]
)
def test_pandas_periods_are_their_first_moments(frequency):
    periods = pd.period_range("1969-12-20", periods=20, freq=frequency)
    starts = column(with_gap(periods.start_time)).numbers()
    for cells in (with_gap(periods), pa.array(with_gap(periods)), [*periods, None]):
        assert column(cells).style.is_date
        assert column(cells).numbers() == pytest.approx(starts, abs=1e-10, nan_ok=True)
    assert column(with_gap(periods)).lookup([str(periods[0])])[0] == 0


def test_parquet_periods_are_dates_without_pandas(tmp_path):
    quarters = pd.period_range("2005Q2", periods=2, freq="Q")
    pd.DataFrame({"when": quarters}).to_parquet(path := tmp_path / "a.parquet")
    code = (
        "import sys; from nnspec.plugins.readers.parquet import Parquet;"
        "when = Parquet(sys.argv[1]).read()['when']; print(when.style.spell(when.numbers()[1]))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path]).strip() == b"2005-07-01"


@pytest.mark.parametrize(
    "years",
    [
        range(1938, 2000),
        range(1925, 2011),
        range(1949, 1961),
        range(1975, 2046),
        range(2008, 2036),
        [1972, 2024],
        [1999],
    ],
)
@pytest.mark.parametrize("form", ["%d/%m/%y", "%d-%b-%y", "%b %d, %y %H:%M"])
def test_two_digit_years_stay_together_and_new_rows_follow(load, years, form):
    days = [date(year, 7, 23) for year in years]
    when = load("when\n" + "".join(f'"{day:{form}}"\n' for day in days), dates="day_first")["when"]
    assert spelt(when) == list(map(str, days))
    style = style_to_store(when.take(slice(1)))
    for day in (date(years[0] - 2, 1, 31), days[-1], date(years[-1] + 2, 1, 31)):
        assert spelt(as_trained(column([f"{day:{form}}"]), style)) == [str(day)]


def test_full_years_settle_the_short_ones_beside_them_and_after_them():
    assert spelt(column(["23 May 1921", "23 May 24"]))[1] == "1924-05-23"
    style = style_to_store(column(np.array(["1905-01-01", "1931-01-01"], "datetime64[D]")))
    assert spelt(as_trained(column(["23 May 24"]), style)) == ["1924-05-23"]


@pytest.mark.parametrize("years", [range(1930, 1961), range(1900, 2000)])
def test_a_century_in_doubt_is_refused_with_an_option_that_works(load, refusal, years):
    text = "when\n" + "".join(f"23-Jul-{year % 100:02}\n" for year in years)
    fault = refusal(load(text)["when"].numbers)
    assert fault.code == "ambiguous-year" and "`first_year = 1900`" in fault.help
    assert spelt(load(text, first_year=1900)["when"]) == [f"{year}-07-23" for year in years]


def test_arff_short_years_stay_together(load):
    text = '@relation r\n@attribute when date "dd/MM/yy"\n@data\n01/02/55\n01/02/85\n'
    assert spelt(load(text, "a.arff")["when"]) == ["1955-02-01", "1985-02-01"]


@pytest.mark.parametrize("cells", [["45366"], [45366], [45366.0]])
def test_a_serial_date_is_refused_with_its_cause(refusal, cells):
    fault = refusal(as_trained, column(cells), style_to_store(column(["2024-01-01"])))
    assert "spreadsheet" in fault.message and "`2024-03-15`" in fault.help
