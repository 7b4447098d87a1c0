"""Named candidates, and the `search` block."""

import pytest

SPEC = """
predict species
split { validation rotating 10%; test 20% }
encode { numbers: robust; length..width: minmax }
network { hidden 3 tanh; init he; init biases zeros }
train { restarts 3; keep average; optimiser adam; batch 8 }
stop when epoch >= 5

candidate plain {}
candidate linear {
  encode { numbers: standard; width: raw }
  network { output { init zeros } }
  train { optimiser lbfgs; batch full }
  stop when epoch >= 10
}
candidate other { network { init glorot } }

search { by validation.log_loss; keep blend; prefer LINEAR }
"""


def encoders(plan):
    return {each.columns[0]: each.encoders[0].name for each in plan.inputs}


def test_a_candidate_is_the_shared_statements_with_its_own_laid_over_them(compiled, plan_of):
    search = compiled(SPEC).search
    plain, linear, other = map(search.build, search.grid())
    assert plain == plan_of(SPEC.partition("candidate")[0])
    assert [encoders(plain)[name] for name in ("length", "width", "price")] == [
        *("minmax", "minmax", "robust")
    ]
    assert [encoders(linear)[name] for name in ("length", "width", "price")] == [
        *("minmax", "raw", "standard")
    ]
    assert [(layer.name, layer.init.name) for layer in linear.layers] == [("output", "zeros")]
    assert (linear.train.optimiser.name, linear.train.restarts) == ("lbfgs", 3)
    assert linear.stop.text == "epoch >= 10"
    first = other.layers[0]
    assert (first.size, first.init.name, first.bias_init.name) == (3, "glorot", "zeros")


def test_the_search_block_is_read(compiled):
    search = compiled(SPEC).search
    assert (search.by, search.keep, search.prefer) == ("log_loss", "blend", "linear")
    [dimension] = search.dimensions
    assert dimension.label == "candidate"
    assert dimension.options == search.names == ("plain", "linear", "other")


def test_a_choice_counts_only_in_the_candidates_that_hold_it(compiled):
    search = compiled("""predict species
        train { batch choose(4, 8) }
        candidate a { network { hidden choose(2, 3) tanh } }
        candidate b { train { batch 16 } }
        candidate c {}
    """).search
    plans = list(map(search.build, search.grid()))
    assert [(plan.layers[0].size, plan.train.batch) for plan in plans] == [
        *((2, 4), (2, 8), (3, 4), (3, 8), (None, 16), (None, 4), (None, 8))
    ]
    labels = [each.label for each in search.dimensions]
    assert labels == ["candidate", "a hidden1 size", "batch", "batch"]


@pytest.mark.parametrize("body", ["", "encode { numbers: robust }"])
def test_a_lone_candidate_gets_the_plain_defaults_and_no_recipe(compiled, body):
    result = compiled(f"predict species; candidate only {{ {body} }}")
    assert list(result.search.grid()) == [(0,)]
    assert "recipe" not in result.plan.defaults
    assert len(result.plan.layers) == 2


def test_a_kind_is_taken_out_of_a_shared_line_for_all_columns(plan_of):
    plan = plan_of("""predict species; inputs price, colour
        encode { all: ordinal }; candidate a { encode { numbers: robust } }""")
    assert encoders(plan) == {"price": "robust", "colour": "ordinal"}
