"""Numbers that stand for a missing value, and real values that lie far out."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nnspec
from nnspec.table import table_from
from nnspec.table.missing_codes import missing_codes

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-2, 2, 200).round(2)
Y = (X**2 * np.sign(X)).round(2)


def codes(values):
    return missing_codes(table_from({"y": values})["y"])


def csv(separator=",", **columns):
    lines = [columns, *zip(*columns.values(), strict=True)]
    return "".join(separator.join(map(str, line)) + "\n" for line in lines)


@pytest.mark.parametrize(
    ("values", "added"),
    [
        (Y, [999999]),
        (Y, [-9999]),
        (Y, [123456]),
        (Y, [-200] * 30),
        (Y, [-999.9] * 500),
        (Y, [-9999, -9999, -8888, 9999]),
        (100 * Y, [-9999] * 3),
        (400 * (Y + 4), [-200] * 9),
        (np.arange(200) % 5 + 1, [99] * 4),
        (np.arange(18, 90), [999]),
    ],
)
def test_codes_are_found(values, added):
    assert codes(np.append(values, added)) == sorted(set(added))


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, n: random.lognormal(0, 3, n),
        lambda random, n: random.pareto(1, n).round(),
        lambda random, n: random.standard_cauchy(n),
        lambda random, n: random.lognormal(8, 1.5, n).round() * (random.random(n) < 0.05),
        lambda random, n: random.normal(5000, 10, n) * (random.random(n) < 0.5),
        lambda random, n: random.poisson(3, n) - 1,
        lambda random, n: np.minimum(random.lognormal(5, 1, n).round(), 999),
        lambda random, n: 100 * random.integers(-5, 6, n),
    ],
)
def test_heavy_tails_zeros_and_caps_are_real(draw):
    for seed in range(30):
        assert codes(draw(np.random.default_rng(seed), 1000)) == []


def test_a_target_with_a_code_is_refused_and_each_remedy_works(compile_text, write, refusal):
    write("a.csv", csv(x=X, y=np.where(np.arange(200) == 7, 999999, Y)))
    problem = refusal(compile_text, 'data "a.csv"\npredict y')
    assert (problem.code, problem.span.line) == ("missing-code", 9)
    data, real = problem.help.split("`")[1::2]
    assert data == 'data csv("a.csv", missing = [999999])'
    assert len(compile_text(f"{data}\npredict y").compiled.dataset.table) == 199
    kept = compile_text(f'data "a.csv"\npredict y\n{real}').compiled
    assert (
        len(kept.dataset.table) == len(compile_text(kept.to_spec()).compiled.dataset.table) == 200
    )


def test_a_series_and_a_test_file_are_checked_too(compile_text, write, refusal):
    write("a.csv", csv(x=X, y=Y))
    write("b.csv", csv(x=X + 0.001, y=np.where(X > 1.9, -9999, Y)))
    problem = refusal(compile_text, 'data "a.csv"; predict y; split { test "b.csv" }')
    assert problem.span.file.endswith("b.csv")
    text = 'data "b.csv"; predict change(y); inputs lags(y, 2)\n'
    assert compile_text(text + refusal(compile_text, text).help.split("`")[-2]).plan


def test_a_frame_is_offered_no_reader_option(prepared, refusal):
    problem = refusal(prepared, {"x": X, "y": np.where(X > 1.9, -9999, Y)})
    assert (line := problem.help.split("`")[1]) == "where y != -9999"
    assert prepared({"x": X, "y": np.where(X > 1.9, -9999, Y)}, line).plan


GAPS = np.arange(200) % 25 == 3
FLAG = np.arange(200) % 2


@pytest.mark.parametrize(
    ("cells", "code", "lines"),
    [
        (X, -9999, ""),
        (X, -6999, "inputs numbers"),
        (FLAG, -99, 'inputs "air temp", z'),
        (X, 9999, 'inputs lags("air temp", 2)'),
        (X, -999, 'let kelvin = "air temp" + 273; inputs kelvin'),
        (X, -999, 'inputs change("air temp")'),
    ],
)
def test_an_input_with_a_code_is_refused_and_each_remedy_works(
    compile_text, write, refusal, cells, code, lines
):
    columns = {"air temp": np.where(GAPS, code, cells), "z": X[::-1], "y": Y}
    write("a.csv", csv(**columns))
    rest = f"\npredict y\n{lines}\ntrain {{ optimiser adam }}\n"
    problem = refusal(compile_text, 'data "a.csv"' + rest)
    assert problem.code == "missing-code" and f"`air temp` is {code} in 8 rows" in problem.message
    data, real = problem.help.split("`")[1::2]
    fields = compile_text(data + rest).compiled.fitted.encoding.fields
    assert max(max(field.high, -field.low) for field in fields) < 280
    assert "missing-code" not in [x.code for x in compile_text(data + rest).compiled.diagnostics]
    kept = compile_text('data "a.csv"' + rest + real).compiled
    assert [x.severity for x in kept.diagnostics if x.code == "missing-code"] == ["note"]


@pytest.mark.parametrize(
    "lines",
    [
        "where x != -9999",
        "let fixed = if(x == -9999, 0, x); ignore x",
        "let known = x > -9999; inputs known",
        "ignore x",
        "encode { numbers: onehot }",
    ],
)
def test_a_code_that_the_spec_deals_with_is_no_fault(prepared, lines):
    compiled = prepared({"x": np.where(GAPS, -9999, X), "z": FLAG, "y": Y}, lines)
    assert "missing-code" not in [each.code for each in compiled.diagnostics]


def test_an_input_may_have_an_outlier_or_three_levels(prepared):
    outlier, levels = np.append(X[1:], 123456), np.arange(200) % 3 - 1
    assert prepared({"x": outlier, "z": levels, "y": Y}).plan


def test_one_error_names_all_the_columns_and_their_codes(compile_text, write, refusal):
    write("a.csv", csv(a=np.where(GAPS, -999, X), b=np.where(GAPS, 9999, X**2), y=Y))
    problem = refusal(compile_text, 'data "a.csv"; predict y')
    assert "`b` has such a value too" in problem.message
    assert compile_text(problem.help.split("`")[1] + "; predict y").plan


def test_classes_and_typed_tables_have_no_codes(prepared, compile_text):
    assert prepared({"x": X, "y": [1, 2, 3, 4, 5, 99, 99, 1] * 25}, predict="y as class").plan
    assert compile_text("data table { x y; 1 .1; 2 .3; 3 .2; 4 .5; 5 .4; 6 -999 }; predict y").plan


def test_the_starter_reads_codes_as_gaps_and_learns(cli, write):
    x, y = np.where(np.arange(200) % 20, X, -200), np.where(np.arange(200) % 10, Y, -200)
    write("a.csv", csv(";", x=x, y=y).replace(".", ","))
    cli("init", "a.csv")
    fewer = "\ntrain { restarts 2 }; stop when epoch >= 60"
    result = nnspec.compile(Path("a.nn").read_text("utf-8") + fewer).run()
    assert len(result.table) == 180
    assert result.scores["test"]["rmse"] < 0.2


def test_the_starter_only_offers_a_code_that_another_column_needs(cli, write):
    age = np.where(np.arange(200) % 10, 30 + 5 * X, 999)
    write("a.csv", csv(age=age, y=Y))
    assert '\ndata csv("a.csv", missing = [999])' in cli("init", "a.csv").stdout
    write("b.csv", csv(age=age, rent=900 + np.arange(200) % 120, y=Y))
    assert '\n#   data csv("b.csv", missing = [999])\ndata "b.csv"' in cli("init", "b.csv").stdout
    cli("check", "a.nn")
    cli("check", "b.nn")


def test_the_starter_runs_where_the_reader_takes_no_codes(cli, tmp_path):
    columns = {"x": np.where(GAPS, -9999, X), "y": np.where(X > 1.8, -999, Y)}
    pd.DataFrame(columns).to_parquet(tmp_path / "a.parquet")
    cli("init", "a.parquet")
    assert len(nnspec.api.compile_file(tmp_path / "a.nn").compiled.dataset.table) == np.sum(
        X <= 1.8
    )


def test_a_code_in_new_rows_is_named_and_its_remedy_works(cli, write, run_text, tmp_path):
    spec = "predict y; train { optimiser adam }; stop when epoch >= 1"
    run_text(spec, data={"x": X, "y": Y}, engine="numpy").model.save(tmp_path / "m.safetensors")
    write("coded.csv", "id,x\n1,0.5\n2,-9999.0\n")
    write("empty.csv", "id,x\n1,0.5\n2,\n")
    said = " ".join(cli("predict", "m.safetensors", "coded.csv").stderr.split())
    assert "-9999 looks like a code for a missing value" in said
    mended = cli("predict", "m.safetensors", "coded.csv", *shlex.split(said.split("`")[-2]))
    assert (
        mended.stdout.split(",")[-1]
        == cli("predict", "m.safetensors", "empty.csv").stdout.split(",")[-1]
    )
