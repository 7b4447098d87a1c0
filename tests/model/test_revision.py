"""Working out only what a change reaches gives what working out everything does."""

import numpy as np
import pytest

from nnspec.engines import runner
from nnspec.model.explaining.importance import permutation_importance
from nnspec.table import table_from
from tests.model.cases import rows_of, trained


@pytest.mark.parametrize("name", ["made", "encoders", "vote", "window", "built_ins", "layers"])
def test_importance_is_the_same_either_way(name, monkeypatch):
    model, rows = trained(name), rows_of(60, 0)
    table = model.labelled_dataset(table_from(rows)).table
    monkeypatch.setattr("nnspec.model.explaining.importance.SHUFFLES", 1)
    monkeypatch.setattr(runner, "_NUMPY_STEP", 0)  # so that nothing is compiled
    monkeypatch.setattr(runner, "_COMPILED_GAIN", np.inf)
    whole = permutation_importance(model, table)
    monkeypatch.setattr(runner, "_COMPILED_GAIN", 0)
    monkeypatch.setattr(runner, "_MOST_HELD_CELLS", 20_000)
    revised = permutation_importance(model, table)
    assert any(rise.any() for rise in whole.values())
    for column, rise in whole.items():
        np.testing.assert_allclose(revised[column], rise, rtol=1e-8, atol=1e-12)
