import pytest

import nnspec


def test_a_search_by_loss_with_no_sound_candidate_gives_their_error():
    spec = """
    predict y as number
    network { hidden choose(2, 3) tanh; output 5 linear }
    split { validation 20% }
    search { by validation.loss }
    """
    data = {"x": [n / 7 for n in range(60)], "y": [n * 13 % 17 / 3 for n in range(60)]}
    with pytest.raises(nnspec.SpecError, match="the output has 5 units"):
        nnspec.compile(spec, data=data)
