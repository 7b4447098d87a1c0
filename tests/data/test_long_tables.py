"""The work on a long table is shared among threads, and gives what one thread gives."""

import numpy as np
import pytest

import nnspec
from nnspec.dataset.partition import _draw_stratified, _quotas
from nnspec.support import resources

SPEC = "predict y\nnetwork { hidden 2 tanh }\n"


def columns(rows=3000):
    random = np.random.default_rng(0)
    table = {f"x{n}": random.normal(50, 20, rows) for n in range(400)}
    table["x1"][::7] = np.nan
    return table | {"kind": random.choice([*"abcde"], rows), "y": random.normal(size=rows)}


def test_threads_fit_and_encode_as_one_thread_does(monkeypatch):
    def encode():
        compiled = nnspec.compile(SPEC, data=columns()).compiled
        encoding = compiled.fitted.encoding
        return encoding.fields, encoding.examples(compiled.dataset.table).inputs

    fields, inputs = encode()
    monkeypatch.setattr(resources, "_MANY_ROWS", 1)
    threaded_fields, threaded_inputs = encode()
    assert threaded_fields == fields
    assert threaded_inputs.tobytes() == inputs.tobytes()
    assert np.corrcoef(inputs[:, 0], columns()["x0"])[0, 1] > 0.999


def test_threads_name_the_column_that_has_a_code_for_a_gap(monkeypatch):
    monkeypatch.setattr(resources, "_MANY_ROWS", 1)
    table = columns(500)
    table["x5"][:9] = -9999
    with pytest.raises(nnspec.SpecError, match="`x5` is -9999 in 9 rows"):
        nnspec.compile(SPEC, data=table)


@pytest.mark.parametrize("count", [1, 7, 150, 999])
def test_each_stratum_holds_out_its_first_rows_in_the_shuffle(count):
    strata = np.random.default_rng(1).choice([0, 2, 3], 1000, p=[0.9, 0.09, 0.01])
    random = np.random.default_rng(count)
    quotas, order = _quotas(np.bincount(strata), count, random), random.permutation(1000)
    firsts = [order[strata[order] == stratum][:quota] for stratum, quota in enumerate(quotas)]
    held = _draw_stratified(strata, count, np.random.default_rng(count))
    assert np.flatnonzero(held).tolist() == sorted(np.concatenate(firsts))
