"""`l1` on a linear unit is the lasso."""

import numpy as np
import pytest
from sklearn.linear_model import Lasso


@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_the_pull_ends_at_the_lasso_s_weights_and_its_exact_zeros(run_text, engine):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(40, 6))
    targets = inputs @ [2, -1, 0.5, 0.02, 0, 0] + 3 + random.normal(0, 0.3, 40)
    spec = """
        predict y
        encode { numbers: raw; y: raw }
        network { output linear }
        train { optimiser plain(rate = 0.2); loss mse; l1 0.2; batch full; precision double }
        stop when epoch >= 300
    """
    data = dict(zip("abcdef", inputs.T, strict=True)) | {"y": targets}
    [found] = run_text(spec, data=data, engine=engine).model.committee.members
    lasso = Lasso(alpha=0.1, tol=1e-14).fit(inputs, targets)  # its squared error is halved
    assert found == pytest.approx([*lasso.coef_, lasso.intercept_], abs=1e-9, rel=0)
    assert np.flatnonzero(found == 0).tolist() == [3, 4, 5]
