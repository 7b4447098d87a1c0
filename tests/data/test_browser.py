"""A browser's Python has no Arrow and no threads, and its indexes have 32 bits."""

import json

import numpy as np
import pandas as pd
import pytest

import nnspec
from tests.pyodide import run_in_pyodide

TRAINING = "network { hidden 3 tanh }; train { precision double }; stop when epoch >= 1"
SPECS = {
    "series": 'data "hours.csv"; time hour per shop; predict sales; inputs lags(sales, 2), hour'
    "; forecast 2; interval 80%",
    "workbook": 'data "hours.xlsx"; let pair = cross(shop, size); inputs pair, hour; predict sales',
}
UNREADABLE = ["hours.parquet", "hours.dta"]
# With so many rows, their numbers add up to more than 32 bits hold, as does the square of a count.
MANY_ROWS = """
import nnspec, numpy as np
rows = np.arange(100_000)
data = {"x": np.sin(rows), "y": (rows % 7 == 0) * 1}
spec = "predict y as class; split { test 40% }; network { hidden 2 tanh }"
held_out = nnspec.compile(spec, data=data).compiled.fitted.rows.test.tolist()
"""
SCRIPT = """
import json
found = {"held out": held_out}
for name, spec in SPECS.items():
    result = nnspec.compile(f"{spec}; {TRAINING}").run(engine="numpy", jobs=2)
    result.model.save(f"{name}.safetensors")
    found[name] = result.scores["train"]["loss"]
for name in UNREADABLE:
    try:
        nnspec.compile(f'data "{name}"; predict sales')
    except nnspec.SpecError as fault:
        found[name] = str(fault)
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    hours = pd.date_range("2040-01-01", periods=24 * 6, freq="h")
    shops = [pd.DataFrame({"hour": hours[hours.hour > 9], "shop": x}) for x in ("Köln", "Oslo")]
    frame, random = pd.concat(shops, ignore_index=True), np.random.default_rng(0)
    frame["size"] = random.choice(["small", "large"], len(frame))
    frame["sales"] = random.uniform(1, 9, len(frame)).round(2)
    frame.to_csv(folder / "hours.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    frame.to_excel(folder / "hours.xlsx", index=False)
    frame.to_parquet(folder / "hours.parquet")
    frame.to_stata(folder / "hours.dta", version=118)
    return folder


def test_a_browser_reads_splits_and_trains_as_the_desktop_does(folder):
    constants = f"{SPECS = }\n{TRAINING = }\n{UNREADABLE = }\n"
    found = json.loads(run_in_pyodide(constants + MANY_ROWS + SCRIPT, folder))
    exec(MANY_ROWS, desktop := {})
    assert found["held out"] == desktop["held_out"]
    for name, spec in SPECS.items():
        result = nnspec.compile(f"{spec}; {TRAINING}", data_dir=folder).run(engine="numpy")
        assert found[name] == pytest.approx(result.scores["train"]["loss"], rel=1e-9)
        saved = nnspec.load(folder / f"{name}.safetensors")
        np.testing.assert_allclose(saved.committee.members, result.model.committee.members, 1e-9)
    for name in UNREADABLE:
        assert f"the published page cannot read the format of `{name}`" in found[name]
        assert "as CSV" in found[name] and "pip" not in found[name]
