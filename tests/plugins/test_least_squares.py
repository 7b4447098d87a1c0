"""A network with no hidden layer is linear regression, whose answer NumPy knows."""

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
INPUTS, TARGETS = RANDOM.normal(size=(30, 4)), RANDOM.normal(size=(30, 2))
ANSWER = np.linalg.lstsq(np.column_stack([INPUTS, np.ones(30)]), TARGETS)[0].T


@pytest.fixture(params=["numpy", "native"])
def fit(run_text, request):
    def fit(optimiser, epochs, targets="y"):
        data = dict(zip("abcdyz", np.hstack([INPUTS, TARGETS]).T, strict=True))
        spec = f"""
            predict {targets}; inputs a..d
            encode {{ numbers: raw; {targets}: raw }}
            network {{ output linear }}
            train {{ optimiser {optimiser}; precision double }}
            stop when epoch >= {epochs}
        """
        model = run_text(spec, data=data, engine=request.param).model
        return np.column_stack(
            [*model.network.unpack(model.committee.members[0])["output"].values()]
        )

    return fit


def test_levenberg_marquardt_matches_least_squares(fit):
    assert fit("levenberg_marquardt", 10, "y, z") == pytest.approx(ANSWER, abs=1e-9)


@pytest.mark.parametrize(
    ("optimiser", "tolerance"),
    [
        ("conjugate_gradient", 1e-9),
        ("conjugate_gradient(variant = fletcher_reeves)", 1e-9),
        ("scaled_conjugate_gradient", 1e-6),
    ],
)
def test_conjugate_gradient_solves_five_weights_in_five_epochs(fit, optimiser, tolerance):
    assert fit(optimiser, 5) == pytest.approx(ANSWER[:1], abs=tolerance)
    assert fit(optimiser, 4) != pytest.approx(ANSWER[:1], abs=1e-5)


@pytest.mark.parametrize(
    "optimiser",
    ["lbfgs", "adaptive(max_rise = 1)", "rprop", "quickprop(decay = 0)", "delta_bar_delta"],
)
def test_the_other_full_batch_optimisers_get_there(fit, optimiser):
    assert fit(optimiser, 300) == pytest.approx(ANSWER[:1], abs=1e-4)
