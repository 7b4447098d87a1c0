"""Named candidates, and the `search` block."""

import pytest
from rich.console import Console

from nnspec.diagnostics import SpecError
from nnspec.report.console import print_lines
from nnspec.training.restarts import split_rows_for_restarts
from nnspec.views.plan import describe_plan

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


def test_a_column_may_be_called_candidate(run_text):
    result = run_text("""
        data table { candidate y; 1 0.5; 2 1.5; 3 2.5; 4 3.5; 5 4.5 }
        predict y
        inputs candidate
        encode { candidate: choose(raw, standard) }
        split { validation 2 }
        candidate candidate { network { output from candidate }; stop when epoch >= 1 }
    """)
    choices = [each.choice for each in result.search.candidates]
    assert sorted(choices, key=str) == [
        {"candidate": "candidate", "candidate 2": encoder} for encoder in ("raw", "standard")
    ]


def test_a_stop_in_one_candidate_leaves_all_the_same_rows(compiled):
    result = compiled("predict species; candidate a { stop when epoch >= 1 }; candidate b {}")
    (_, first), (_, second) = result.candidates.values()
    assert first.rows is second.rows
    assert (len(first.rows.validation), len(first.rows.test)) == (9, 9)


def test_a_shared_choice_may_clash_with_one_candidate(compiled):
    search = compiled("""predict species; train { batch choose(8, full) }
        candidate a {}; candidate b { train { optimiser lbfgs } }""").search
    assert search.build((1, 0, 1)).train.batch is None
    with pytest.raises(SpecError, match="needs the full batch"):
        search.build((1, 0, 0))


def test_a_blend_may_differ_in_smoothing_calibration_and_precision(compiled):
    result = compiled("""predict species; search { keep blend }
        candidate a { train { loss cross_entropy(smoothing = 0.1); calibrate temperature } }
        candidate b { train { precision double } }""")
    assert list(result.candidates) == ["a", "b"]
    assert not result.diagnostics


def test_a_column_that_only_a_later_candidate_names_is_loaded(run_text, data_folder):
    spec = """data "fruit.csv"; predict species; ignore price; stop when epoch >= 1
        search { by validation.loss }
        candidate a {}; candidate b { train { balance rows(price) } }"""
    first, second = run_text(spec, data_dir=data_folder).search.candidates
    assert first.score != second.score


def test_candidates_share_their_rows_and_equal_encoders(compiled):
    candidates = compiled(
        """data "fruit.csv"; predict species; inputs length, width; stop when epoch >= 1
        candidate a {}
        candidate b { encode { width: robust } }
        candidate c { encode { numbers: robust } }"""
    ).candidates
    a, b, c = (fitted for _, fitted in candidates.values())
    assert a.rows is b.rows is c.rows
    lengths, widths = zip(a.encoding.forms, b.encoding.forms, c.encoding.forms, strict=True)
    assert lengths[0] is lengths[1] is not lengths[2]
    assert widths[0] is not widths[1] is widths[2]


def test_the_plan_shows_what_is_shared_and_then_each_candidate(compiled):
    console = Console(width=200, record=True)
    print_lines(describe_plan(compiled(SPEC)), console)
    shared, plain, linear, other = console.export_text().split("\ncandidate ")
    assert "validation rotating 10%" in shared
    assert "restarts 3" in shared
    assert "by validation.log_loss\n         keep blend\n         prefer linear" in shared
    assert "optimiser" not in shared
    assert "hidden 3 tanh { init he" in plain
    assert "hidden 3 tanh { init glorot" in other
    assert linear.splitlines()[-3:] == [
        "           output softmax { init zeros }",
        "  train    optimiser lbfgs(memory = 10); batch full; precision double",
        "  stop     when epoch >= 10",
    ]


@pytest.mark.parametrize(("restarts", "turns"), [(3, [0, 1, 2]), (6, [0, 1, 2, 3, 0, 1]), (1, [3])])
def test_a_rotating_share_sets_the_turns_whatever_the_restarts(compiled, restarts, turns):
    result = compiled(f"""predict species; stop when epoch >= 1; train {{ restarts {restarts} }}
        network {{ hidden 2 tanh }}; split {{ validation rotating 24%; by sequential }}""")
    assert compiled(result.to_spec()).plan.split == result.plan.split
    rows = split_rows_for_restarts(result.dataset, result.plan, result.fitted.rows).values()
    assert [own.validation.tolist() for own in rows] == [
        list(range(15 * turn, 15 * turn + 15)) for turn in turns
    ]
    assert {len(own.train) for own in rows} == {45}
