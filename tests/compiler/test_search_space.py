import pytest

from nnspec.diagnostics import SpecError


def test_a_spec_without_choices_has_no_search(compiled):
    assert compiled("predict species; network { hidden 2 tanh }").search is None


def test_the_grid_holds_every_combination(compiled):
    search = compiled("predict species; network { hidden choose(2, 3) choose(tanh, relu) }").search
    assert [each.label for each in search.dimensions] == ["hidden1 size", "hidden1 function"]
    layers = [search.build(choice).layers[0] for choice in search.grid()]
    pairs = [(layer.size, layer.function.name) for layer in layers]
    assert pairs == [(2, "tanh"), (2, "relu"), (3, "tanh"), (3, "relu")]
    assert search.trials is None


def test_a_nested_choice_counts_only_within_its_option(compiled):
    spec = "predict species; train { optimiser choose(rprop, plain(rate = choose(1, 2, 3))) }"
    search = compiled(spec).search
    assert list(search.grid()) == [(0, 0), (1, 0), (1, 1), (1, 2)]
    assert search.dimensions[1].label == "plain.rate"
    assert search.build((1, 2)).train.optimiser.arguments == {"rate": 3}
    assert (search.build((0, 0)).train.batch, search.build((1, 0)).train.batch) == (None, 32)


def test_a_range_is_whole_only_where_its_place_must_be(compiled):
    search = compiled(
        "predict species; encode { numbers: bins(between(2, 9)) }\n"
        "network { hidden between(2, 64, log = true) tanh }\n"
        "train { optimiser plain(between(1, 2)) }; search { trials 7 }"
    ).search
    assert [(each.whole, each.log) for each in search.dimensions] == [(1, 0), (1, 1), (0, 0)]
    plan = search.build((3, 12, 1.25))
    assert plan.inputs[0].encoders[0].arguments == {"count": 3}
    assert (plan.layers[0].size, plan.train.optimiser.arguments["rate"]) == (12, 1.25)
    assert search.trials == 7


def test_a_setting_that_some_candidates_use_is_accepted_and_left_out_of_the_rest(compiled):
    result = compiled(
        "predict species; network { hidden 2 tanh { pace 2 } }\n"
        "train { optimiser choose(lbfgs, adam); schedule cosine; order fixed }"
    )
    idle, used = (result.search.build(choice) for choice in result.search.grid())
    assert (used.train.schedule.name, used.train.order.name, used.layers[0].pace) == (
        "cosine",
        "fixed",
        2,
    )
    assert (idle.train.schedule, idle.layers[0].pace) == (None, 1)
    assert compiled(result.to_spec(idle)).plan.train == idle.train


def test_choices_that_do_not_go_together_are_refused_when_built(compiled):
    spec = "predict species; train { optimiser choose(adam, rprop); batch choose(full, 8) }"
    with pytest.raises(SpecError, match="needs the full batch"):
        compiled(spec).search.build((1, 1))


def test_the_order_of_the_options_does_not_matter(compiled):
    spec = "predict species; train { optimiser choose(rprop, adam); batch choose(8, full) }"
    result = compiled(spec)
    assert result.search.build((0, 1)).train.optimiser.name == "rprop"


def test_the_recipe_can_be_searched(compiled):
    search = compiled("predict species; train { decay choose(0, 0.01) }").search
    assert [search.build(choice).train.decay for choice in search.grid()] == [0, 0.01]
