"""`nnspec explain`, and `evaluate --by`."""

import csv
import io

import pytest

import nnspec
from nnspec.model.scoring import evaluation

ROWS = """\
    x,base,effect_x,town,y
    1,2,0,b,4
    2,0,1,a,3
    4,1,0,,9
    3,5,2,b,
    7,3,5,a,8
    5,4,1,10,1
"""


@pytest.fixture
def saved(write, run_text, tmp_path):
    """Saves a model that answers `x` plus twice its other input."""

    def saved(other="base", more=""):
        write("rows.csv", ROWS)
        network = "network { output linear { weights [[1, 2]] } }; stop when epoch >= 0"
        text = f'data "rows.csv"; predict y as number; inputs x, {other}; {network}; {more}'
        run_text(text, engine="numpy").model.save(tmp_path / "m.safetensors")
        return "m.safetensors", "rows.csv"

    return saved


def test_the_added_columns_never_take_the_name_of_the_files_own(cli, saved):
    first, *_ = csv.DictReader(io.StringIO(cli("explain", *saved()).stdout))
    added = {"predicted_y": "5", "base_2": "8", "effect_x_2": "-3", "effect_base": "0"}
    assert first == {"x": "1", "base": "2", "effect_x": "0", "town": "b", "y": "4"} | added


def test_one_row_is_drawn_or_written(cli, cli_json, saved):
    files = saved()
    lines = [line.split() for line in cli("explain", *files, "--row", 5).stdout.splitlines()]
    assert lines[2:6] == [
        ["base", "8.000"],
        ["x", "│" + "█" * 10, "+3.000", "7", "4"],
        ["base", "│" + "█" * 7, "+2.000", "3", "2"],
        ["prediction", "13.000"],
    ]
    assert cli_json("explain", *files, "--row", 5) == cli_json("explain", *files)[4:5]
    assert "has 6 rows" in cli("explain", *files, "--row", 7, status=2).stderr


def test_a_row_of_history_has_no_explanation(cli, cli_json, saved):
    files = saved("lag(x, 1)")
    first, second, *_ = cli_json("explain", *files)
    assert first["base_2"] is first["effect_lag(x, 1)"] is None
    assert second["base_2"] + second["effect_x_2"] + second["effect_lag(x, 1)"] == 4
    assert "no prediction to explain" in cli("explain", *files, "--row", 1, status=2).stderr


@pytest.mark.filterwarnings("ignore:left out 1 row")
def test_each_group_is_scored_and_the_rows_with_no_value_come_last(cli, cli_json, saved, tmp_path):
    files = saved()
    found = cli_json("evaluate", *files, "--by", "town")
    errors = [(name, own["rows"], own["mae"]) for name, own in found["groups"].items()]
    assert errors == [("10", 1, 12), ("a", 2, 3), ("b", 1, 1), ("?", 1, 3)]
    assert found["mae"] == cli_json("evaluate", *files)["mae"]
    assert (
        nnspec.load(files[0]).evaluate(files[1], by="town")["groups"]["a"] == found["groups"]["a"]
    )
    last = cli("evaluate", *files, "--by", "town").stdout.splitlines()[-1]
    assert last.split()[:3] == ["?", "1", "3.000"]


def test_a_group_keeps_the_history_that_other_groups_rows_give_it(cli_json, saved):
    found = cli_json("evaluate", *saved("lag(x, 1)"), "--by", "town")["groups"]
    assert list(found) == ["10", "a", "?"]
    assert found["a"]["mae"] == (abs(2 + 2 * 1 - 3) + abs(7 + 2 * 3 - 8)) / 2
    assert found["10"]["baselines"]["last_row"]["mae"] == abs(8 - 1)


def test_a_wrong_column_to_group_by_is_an_error(cli, saved, monkeypatch):
    files = saved()
    assert "the nearest is `town`" in cli("evaluate", *files, "--by", "twon", status=2).stderr
    monkeypatch.setattr(evaluation, "MOST_GROUPS", 4)
    assert "`x` has 5 values" in cli("evaluate", *files, "--by", "x", status=2).stderr
