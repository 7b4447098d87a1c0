"""Each limit that the manual states is refused."""

import pytest

from nnspec.diagnostics import SpecError

PAST_A_LIMIT = {
    "layers": "network { " + "hidden 1 tanh; " * 100 + "output softmax }",
    "restarts": "train { restarts 100001 }",
    "trials": "train { decay between(0, 1) }; search { trials 100001 }",
    "folds": "split { folds 10001 }",
    "lags": "inputs lags(price, 1001)",
    "mentions": "inputs lags(lags(lags(price, 2), 1000), 1000)",
    "condition": "stop when " + "all_correct or " * 100 + "epoch >= 1",
    "dimensions": "network { " + "hidden choose(1, 2) tanh; " * 51 + "}",
    "options": f"train {{ batch choose({', '.join(map(str, range(1, 502)))}) }}",
    "combinations": "network { " + "hidden choose(1, 2) tanh; " * 17 + "}",
}


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_past_a_limit(compiled, name):
    with pytest.raises(SpecError) as caught:
        compiled(f"predict species; {PAST_A_LIMIT[name]}")
    assert caught.value.diagnostics[0].code == "too-large"


def test_errors_stop_at_fifty(compiled):
    with pytest.raises(SpecError) as caught:
        compiled("predict species; train { " + "zzz 1\n" * 500 + "}")
    assert [each.severity for each in caught.value.diagnostics] == ["error"] * 50 + ["note"]
