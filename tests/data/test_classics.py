"""The classic specs compile against their data; benchmarks/classics trains them in full."""

import runpy
from pathlib import Path

import pytest

import nnspec

SPECS = Path(__file__).resolve().parents[2] / "specs"
CLASSICS = SPECS / "classics"
SHAPES = {
    "alvinn": (960, 30, 250, 97),
    "dax": (5, 1, 1205, 371),
    "engine": (4, 7, 517, 159),
    "engine_bayesian": (4, 7, 636, 159),
    "letters": (16, 26, 15_000, 4000),
    "mnist": (784, 10, 55_000, 10_000),
    "nettalk": (203, 26, 1000, 19_801),
    "pen_digits": (16, 10, 6370, 3498),
    "proben1": (9, 2, 350, 174),
    "sonar": (60, 2, 104, 104),
    "sunspots": (24, 1, 1818, 559),
}


def compiled(name, folder):
    return nnspec.compile((CLASSICS / f"{name}.nn").read_text("utf-8"), data_dir=folder).compiled


@pytest.mark.parametrize("name", SHAPES)
def test_sizes_and_parts_are_the_published_ones(name, shared, tmp_path):
    folder = shared / "data" / "classics"
    if name == "nettalk":
        summary = runpy.run_path(str(CLASSICS / "prepare_nettalk.py"))["prepare"](folder, tmp_path)
        assert summary.endswith("left out: 7766")
        folder = tmp_path
    fitted = compiled(name, folder).fitted
    sizes = (fitted.encoding.input_size, fitted.encoding.output_size)
    assert (*sizes, len(fitted.rows.train), len(fitted.rows.test)) == SHAPES[name]


def test_race_is_no_input_to_the_mortgage_model(shared):
    inputs = compiled("mortgages", shared / "data" / "classics").fitted.encoding.input_units
    assert (len(inputs), "afam" in inputs) == (12, False)


@pytest.mark.parametrize("spec", sorted(CLASSICS.glob("*.nn")), ids=lambda spec: spec.stem)
def test_a_missing_file_repeats_its_source(spec, tmp_path, refusal):
    text = spec.read_text("utf-8")
    source = text.partition("# Source: ")[2].splitlines()[0]
    problem = refusal(compiled, spec.stem, tmp_path)
    assert (problem.code, "\nexpect " in text) == ("missing-file", True)
    assert source and source[:40] in problem.help


def test_the_road_pictures_are_what_their_generator_draws():
    drawn = runpy.run_path(str(SPECS / "make_roads.py"))["table"]()
    assert drawn == (SPECS / "roads.csv").read_text()
