"""The simple forecasts that a network corrects, against the same worked out in NumPy."""

import numpy as np
import pytest

from nnspec.encoding import Past
from nnspec.encoding.decomposition import forecast_by_decomposition
from nnspec.encoding.padded_window import PaddedWindow
from nnspec.encoding.simple_forecasts import list_rules
from nnspec.graph import computed
from nnspec.graph.builder import constant, join


@pytest.mark.parametrize("known", [3, 9, 12])
def test_the_simple_forecast_is_that_of_the_manual_and_ignores_padding(known):
    real = np.random.default_rng(known).normal(50, 5, known) + np.tile([0, 20, 5, 9], 3)[:known]
    padded = np.append([real[0]] * (12 - known), real)[::-1]
    size, usual = padded.mean(), np.abs(np.diff(real)).mean()
    forecasts, errors = [], []
    for weights, drifts in list_rules(4, 12, decomposes=False):
        times = np.arange(max(weights, default=0), known + 1)
        if (free := len(times) - 1 - drifts) > 0:
            fits = sum(x * real[times - lag] for lag, x in weights.items()) + np.zeros(len(times))
            misses = real[times[:-1]] - fits[:-1]
            drift = drifts * misses.mean()
            forecasts.append(fits[-1] + drift)
            errors.append((np.abs(misses - drift).sum() + usual / 2) / (free + 0.5) + size / 500)
    past = Past(tuple("abcdefghijkl"), 4, forecasts=True)
    base = computed(past.build_measures, padded[None])[0, 0]
    assert base == pytest.approx(np.average(forecasts, weights=np.array(errors) ** -4))


def decompose(real, season):
    """Returns each value's seasonal effect, and the next one's, by a centred moving average."""
    half, count = season // 2, len(real)
    taps = np.convolve(np.ones(season), [0.5, 0.5] if season % 2 == 0 else [1]) / season
    times = np.arange(half, count - half)
    rests = real[times] - np.convolve(real, taps, "valid")
    phases, weights = times % season, 0.8 ** ((count - 1 - times) / season)
    means = np.bincount(phases, weights * rests) / np.bincount(phases, weights)
    noise = np.square(rests - means[phases]).sum() / (len(times) - season)
    strength = max(0, 1 - noise / (len(times) / season) / means.var(ddof=1))
    return (strength * (means - means.mean()))[np.arange(count + 1) % season], strength


@pytest.mark.parametrize(("season", "known", "offset"), [(4, 34, 0), (4, 15, -70), (7, 30, 0)])
def test_the_decomposition_is_that_of_the_manual_and_ignores_padding(season, known, offset):
    random = np.random.default_rng(known)
    real = 50 + offset + random.normal(0.5, 2, known).cumsum()
    real += np.resize(random.uniform(0, 20, season), known)
    is_factor = real.min() > 0
    effects, strength = decompose(np.log(real) if is_factor else real, season)
    factors, terms = (np.exp(effects), 0 * effects) if is_factor else (1 + 0 * effects, effects)
    adjusted, expected = (real - terms[:-1]) / factors[:-1], []
    for share in (1, 0.3, 0.06):
        for drifts in (0, 1):
            slope = drifts * np.polyfit(np.arange(known), adjusted, 1)[0]
            guess, total, count = adjusted[0] + slope, 0, 0
            for value, factor in zip(adjusted[1:], factors[1:-1], strict=True):
                total, count = 0.9 * total + factor * abs(value - guess), 0.9 * count + 1
                guess += share * (value - guess) + slope
            doubt = 1 + strength / (known / season - 1)
            expected += [guess * factors[-1] + terms[-1], total * doubt, count - drifts]
            expected.append(factors[-1] / factors[-season:].mean())

    def build(values):
        deepest = constant("deepest", -real.min(), double=True)
        forecasts = forecast_by_decomposition(PaddedWindow.of(values, 0.9), season, deepest)
        return join("all", [x for forecast in forecasts for x in forecast])

    padded = np.append([real[0]] * (34 - known), real)[::-1]
    assert is_factor == (offset == 0) and strength > 0.5
    np.testing.assert_allclose(computed(build, padded[None])[0], expected, rtol=1e-9)


def test_lags_beyond_the_span_do_not_move_the_simple_forecast():
    near = np.random.default_rng(0).normal(50, 5, 10)
    rows = np.array([[*near, 40, 60], [*near, 90, 10]])
    whole, spanned = (Past(tuple("abcdefghijkl"), 4, forecasts=True, span=x) for x in (0, 10))
    assert np.ptp(computed(whole.build_measures, rows)[:, 0]) > 0.1
    assert np.ptp(computed(spanned.build_measures, rows), axis=0)[:3].max() == 0
