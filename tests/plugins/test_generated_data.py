"""Readers that make their own rows, and where the files that a spec names are looked for."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from nnspec.compiler import compile_spec
from nnspec.diagnostics import SpecError, error
from nnspec.plan import plan_json
from nnspec.plugins.readers.generated import Blobs, Circles, Moons, Sine, Spirals
from nnspec.registry import load_registry

QUICK = "network { hidden 4 tanh }; train { optimiser rprop }; stop when epoch >= 30"
OWN = """
    from dataclasses import dataclass
    import numpy as np
    from nnspec import hookimpl

    @dataclass(frozen=True)
    class Line:
        rows: int = 30

        def read(self):
            x = np.linspace(-1, 1, self.rows)
            return {"x": x, "label": np.where(x > 0, "high", "low")}

    @dataclass(frozen=True)
    class Dice:
        def read(self):
            return {"x": np.random.default_rng().random(9)}

    @hookimpl
    def nnspec_readers():
        return [Line, Dice]
"""


def points(reader):
    table = reader.read()
    return table["x"].numbers() + 1j * table["y"].numbers(), table["label"].labels().indexes


def test_circles_have_their_radii_and_their_noise():
    place, label = points(Circles(noise=0, inner=0.25))
    assert abs(place) == approx(np.where(label == 0, 0.25, 1), abs=1e-4)
    place, label = points(Circles(rows=4000, noise=0.05))
    assert abs(place[label == 1]).std() == approx(0.05, rel=0.05)


def test_moons_are_opposite_half_rings():
    place, label = points(Moons(noise=0))
    turned = np.where(label == 0, place, -place) + (0.5 + 0.25j)
    assert abs(turned) == approx(1, abs=1e-4)
    assert turned.imag.min() >= 0 and np.ptp(turned.real) == approx(2, abs=0.01)


@pytest.mark.parametrize(("classes", "turns"), [(2, 1.5), (3, 2)])
def test_spirals_wind_so_many_times_and_stay_one_apart(classes, turns):
    place, label = points(Spirals(rows=900, noise=0, classes=classes, turns=turns))
    first, second = place[label == 0], place[label == 1]
    angles = np.unwrap(np.angle(first[abs(first).argsort()]))
    assert np.ptp(angles) / (2 * np.pi) == approx(turns, abs=0.02)
    assert np.median(abs(first[:, None] - second).min(axis=1)) == approx(1, abs=0.05)


def test_blobs_lie_in_the_same_places_whatever_the_seed():
    centres = []
    for seed in (0, 1):
        place, label = points(Blobs(rows=2000, classes=5, seed=seed))
        centres.append([place[label == each].mean() for each in range(5)])
    assert centres[0] == approx(centres[1], abs=0.1)
    assert abs(np.diff(centres[0])) == approx(2, abs=0.1)


def test_sine_covers_its_cycles():
    table = Sine(noise=0, cycles=2).read()
    x, y = table["x"].numbers(), table["y"].numbers()
    assert y == approx(np.sin(x), abs=1e-4)
    assert (x.min(), x.max()) == approx((-2 * np.pi, 2 * np.pi), abs=0.05)


def test_classes_are_balanced_and_rows_are_the_same_everywhere():
    table = Blobs(rows=11, classes=4).read()
    assert table["label"].labels().names == ("a", "b", "c", "d")
    assert table["label"].labels().counts.tolist() == [3, 3, 3, 2]
    assert [each.texts()[0] for each in Moons().read().columns] == ["0.5786", "-0.6836", "b"]
    assert Moons(seed=1).read()["x"].texts()[0] != Moons().read()["x"].texts()[0]


@pytest.mark.parametrize("data", ["circles", "moons()", "Spirals(60, 0)", "blobs(noise = 0)"])
def test_the_label_is_a_class_and_the_written_plan_is_the_same(compile_text, data):
    program = compile_text(f"data {data}; predict label; {QUICK}")
    assert program.diagnostics == ()
    assert program.plan.targets[0].kind == "category"
    assert compile_text(program.compiled.to_spec()).plan.data == program.plan.data
    assert plan_json.from_json(plan_json.to_json(program.plan)) == program.plan


def test_a_part_takes_the_arguments_of_the_same_reader_only(compile_text, write):
    write("held.csv", "x,y,label\n0,1,a\n1,0,b\n")
    data = f"data moons(noise = 0.3); predict label; {QUICK}"
    split = compile_text(f"{data}; split {{ test moons(seed = 1); validation circles }}").plan.split
    assert split.test.reader.arguments == {"rows": 300, "noise": 0.3, "seed": 1}
    assert split.validation.reader.arguments["noise"] == 0.1
    assert compile_text(f'{data}; split {{ test "held.csv" }}').plan.split.test.reader.name == "csv"


@pytest.mark.parametrize("data", ["moons(rows = 60)", "line"])
def test_every_command_takes_rows_without_a_file(cli, cli_json, write, data):
    own = "--plugin", write("own.py", OWN)
    write("spec.nn", f"data {data}; predict label; {QUICK}")
    write("new.csv", "x,y,label\n-1,0.5,a\n1,-0.5,b\n" if "(" in data else "x,label\n-1,low\n")
    assert f"rows, from {data.partition('(')[0]}(rows = " in cli("plan", "spec.nn", *own).stdout
    run = "run", "spec.nn", *own, "--engine=numpy", "--checkpoint=c", "--save=m"
    assert "resumed" not in cli(*run).stderr
    assert "resumed" in cli(*run).stderr
    rows = list(csv.DictReader(io.StringIO(cli("predict", "m", "new.csv").stdout)))
    assert [row["predicted_label"] for row in rows] == [row["label"] for row in rows]
    assert cli_json("evaluate", "m", "new.csv")["accuracy"] == 1


def test_the_check_finds_a_reader_whose_rows_change(cli, write):
    own = "--plugin", write("own.py", OWN)
    cli("plugins", "check", "line", *own)
    assert "other rows each time" in cli("plugins", "check", "dice", *own, status=1).stdout


@pytest.mark.parametrize(
    "lines",
    [
        'data "../out.csv"',
        'data csv("../out.csv")',
        'data idx("in.idx", labels = "../out.csv")',
        'data moons; split { test "../out.csv" }',
        'data moons; split { validation csv("../out.csv") }',
        'data moons; encode { label: codebook("../out.csv") }',
    ],
)
def test_a_refused_file_is_blamed_on_its_name(tmp_path, lines):
    def within(folder, name):
        if ".." in name:
            raise error("outside", "that file is outside the folder")
        return Path(folder, name)

    with pytest.raises(SpecError) as caught:
        compile_spec(
            f"{lines}; predict label; {QUICK}", "s", tmp_path, load_registry(locate=within)
        )
    found = [(each.code, each.span.text) for each in caught.value.diagnostics]
    assert found == [("outside", '"../out.csv"')]
