"""What a spec gets for all that it leaves unstated."""

import pytest

from nnspec.diagnostics import SpecError
from nnspec.plan import LayerSource, Part

PLAIN = "; train { optimiser adam }"
LAYER = "; network { hidden 2 tanh }"
XOR = "data table { a b y; 0 0 0; 0 1 1; 1 0 1; 1 1 0 }; predict y"


def encoders(plan):
    return {name: [call.name for call in x.encoders] for x in plan.inputs for name in x.columns}


def test_plain_defaults_add_nothing_unasked(compiled):
    result = compiled("predict species; inputs length, colour; network { hidden auto tanh }")
    plan, train = result.plan, result.plan.train
    assert encoders(plan) == {"length": ["standard"], "colour": ["onehot"]}
    assert result.fitted.network.sizes == {"hidden1": 3, "output": 3}
    assert {layer.init.name for layer in plan.layers} == {"glorot"}
    assert (train.optimiser.name, train.batch, train.order.name) == ("adam", 32, "shuffled")
    assert (train.restarts, train.seed, train.precision, train.restore) == (1, 0, "single", "best")
    assert not any([train.schedule, train.decay, train.pace, train.calibrate, train.augment])
    assert plan.targets[0].loss.arguments == {"smoothing": 0}
    assert plan.split.validation == plan.split.test == Part(share=0.15)
    assert (plan.stop.text, plan.epoch_limit) == ("patience(50)", 10_000)
    assert {"train.batch", "split.test", "stop", "epoch_limit"} <= set(plan.defaults)
    assert "inputs" not in plan.defaults


@pytest.mark.parametrize(
    ("spec", "encoder", "codes", "function", "loss"),
    [
        ("predict species", "onehot", [0, 1], "softmax", "cross_entropy"),
        ("predict ripe", "onehot", [0, 1], "softmax", "cross_entropy"),
        ("predict ripe; network { output 1 }", "binary", [0, 1], "sigmoid", "cross_entropy"),
        ("predict ripe; network { output 1 tanh }", "binary", [-1, 1], "tanh", "mse"),
        ("predict species; network { output lecun_tanh }", "onehot", [-1, 1], "lecun_tanh", "mse"),
        ("predict species; network { output linear }", "onehot", [0, 1], "linear", "mse"),
        ("predict ripe; encode { ripe: binary(-1, 1) }", "binary", [-1, 1], "linear", "mse"),
        ("predict grade; encode { grade: ordinal }", "ordinal", [], "linear", "mse"),
        ("predict grade as number", "standard", [], "linear", "mse"),
        ("predict price; network { output sigmoid }", "minmax", [0.1, 0.9], "sigmoid", "mse"),
        ("predict price; network { output tanh }", "minmax", [-0.8, 0.8], "tanh", "mse"),
        ("predict price; network { output relu }", "minmax", [0.1, 0.9], "relu", "mse"),
    ],
)
def test_a_target_suits_its_output(plan_of, spec, encoder, codes, function, loss):
    (target,) = plan_of(spec + PLAIN).targets
    assert (target.encoder.name, target.function.name, target.loss.name) == (
        encoder,
        function,
        loss,
    )
    assert list(target.encoder.arguments.values())[: len(codes)] == codes


def test_targets_of_mixed_kinds_each_get_their_own(plan_of):
    plan = plan_of("predict species; predict price" + PLAIN)
    pairs = [(target.function.name, target.loss.name) for target in plan.targets]
    assert pairs == [("softmax", "cross_entropy"), ("linear", "mse")]


def test_hand_set_weights_meet_raw_numbers_in_double_precision(plan_of):
    plan = plan_of("predict price; inputs length; network { output linear { weights [[2]] } }")
    assert encoders(plan) == {"length": ["raw"]}
    assert (plan.targets[0].encoder.name, plan.train.precision) == ("raw", "double")


@pytest.mark.parametrize(
    ("optimiser", "batch", "precision", "restore", "loss", "layers"),
    [
        ("rprop", None, "single", "best", "cross_entropy", 2),
        ("lbfgs", None, "double", "best", "cross_entropy", 2),
        ("bayesian", None, "double", "last", "mse", 2),
        ("perceptron", 1, "single", "best", "sse", 1),
    ],
)
def test_an_optimiser_brings_what_it_needs(
    plan_of, optimiser, batch, precision, restore, loss, layers
):
    plan = plan_of(f"predict species; train {{ optimiser {optimiser} }}")
    assert (plan.train.batch, plan.train.precision, plan.train.restore) == (
        batch,
        precision,
        restore,
    )
    assert (plan.targets[0].loss.name, len(plan.layers)) == (loss, layers)


def test_nothing_is_held_out_of_a_small_table_or_beside_a_stop(plan_of):
    for plan in (plan_of(XOR + PLAIN), plan_of(f"predict species{PLAIN}; stop when epoch >= 5")):
        assert (plan.split.validation, plan.split.test, plan.train.restore) == (None, None, "last")


def test_folds_carve_validation_rows_only_for_a_stop_that_reads_them(plan_of):
    start = "predict species" + PLAIN + "; split { folds 3 }; stop when "
    assert plan_of(start + "patience(5)").split.validation == Part(share=0.15)
    assert plan_of(start + "epoch >= 5").split.validation is None


@pytest.mark.parametrize(
    ("condition", "is_bounded"),
    [
        ("train.mse < 0.1", False),
        ("train.mse < 0.1 and epoch >= 5", False),
        ("train.mse < 0.1 or 5 <= epoch", True),
        ("seconds > 1 and epoch >= 5", True),
        ("cross_validated(3, 20)", True),
        ("epoch == 5 or all_correct", True),
        ("epoch == 5 and seconds >= 9", False),
    ],
)
def test_only_an_unbounded_stop_gets_a_limit(plan_of, condition, is_bounded):
    plan = plan_of(f"predict species{LAYER}; stop when {condition}")
    assert (plan.epoch_limit is None) == is_bounded


def test_evaluating_needs_no_optimiser(plan_of):
    assert plan_of(XOR + LAYER + "; stop when epoch >= 0").train.optimiser is None


def test_sources(plan_of):
    layers = "hidden 2 tanh as a from length..width; hidden 2 tanh; output softmax from all"
    first, second, output = plan_of(f"predict species; network {{ {layers} }}").layers
    assert first.sources == (LayerSource("column", "length"), LayerSource("column", "width"))
    assert second.sources == (LayerSource("layer", "a"),)
    assert [source.name for source in output.sources] == ["input", "a", "hidden2"]


@pytest.mark.parametrize(
    ("statements", "inputs"),
    [
        ("inputs categories", ["colour"]),
        ('inputs WIDTH, " length "', ["width", "length"]),
        ("inputs length..grade; ignore colour", ["length", "width", "grade"]),
        ("ignore numbers", ["colour"]),
        ("inputs width, lag(species, 2)", ["width", "lag(species, 2)"]),
        (
            "inputs width..colour, lags(width, 2)",
            ["width", "colour", "lag(width, 1)", "lag(width, 2)"],
        ),
    ],
)
def test_choosing_inputs(plan_of, statements, inputs):
    assert list(encoders(plan_of(f"predict species; {statements}"))) == inputs


def test_a_change_keeps_its_source_out_and_its_rows_in_order(compiled):
    result = compiled("predict change(price); inputs all, lags(change(price), 2)" + PLAIN)
    assert "price" not in encoders(result.plan)
    assert len(result.dataset.table) == 57
    assert result.fitted.rows.train.max() < result.fitted.rows.test.min()


def test_a_named_column_wins_over_its_group_and_may_change_its_kind(plan_of):
    plan = plan_of("predict species; inputs length, grade; encode { grade: onehot; numbers: raw }")
    assert encoders(plan) == {"length": ["raw"], "grade": ["onehot"]}
    assert [each.kind for each in plan.inputs] == ["number", "category"]


def test_naming_a_doubtful_column_accepts_it(plan_of):
    plan = plan_of('data "traps.csv"; predict kind; ignore name, copy; encode { id: raw }')
    assert "id" in encoders(plan)


def test_labels_in_a_list_are_compared_as_spelt(plan_of):
    spec = "data table { x y; 1 01; 2 1 }; predict y; encode { y: onehot(order = [1, 01]) }"
    assert plan_of(spec).targets[0].classes == ("1", "01")


def test_a_percentage_for_an_argument_in_percent_is_that_many(plan_of):
    spec = "predict species; split { validation 20% }; stop when generalisation_loss(5%)"
    assert plan_of(spec + PLAIN).stop.call.arguments["percent"] == 5


def test_letter_case_and_american_spellings(plan_of):
    ours = "train { optimiser adam(rate = 0.1) }; stop when generalisation_loss"
    theirs = "TRAIN { Optimizer ADAM(Rate = 0.1) }; stop when Generalization_Loss"
    first, second = (
        plan_of(f"predict ripe; split {{ validation 9 }}; {x}") for x in (ours, theirs)
    )
    assert (first.train, first.stop.call) == (second.train, second.stop.call)


def test_other_files_reuse_the_options_of_the_data_except_skip(plan_of, write, tmp_path):
    write("a.csv", "title\nx;y\n1,5;a\n2,5;b\n")
    write("b.csv", "x;y\n1,5;a\n")
    data = 'data csv("a.csv", separator = ";", decimal = ",", skip = 1); predict y'
    for file in ('"b.csv"', 'csv("b.csv")'):
        options = plan_of(
            f"{data}; split {{ test {file} }}", folder=tmp_path
        ).split.test.reader.arguments
        assert (options["separator"], options["decimal"], options["skip"]) == (";", ",", 0)


def test_a_file_that_declares_its_parts_supplies_them(compiled, shared):
    spec, folder = 'data "cancer1.dt"; predict y1', shared / "data/classics/proben1"
    for rest in ("", "; stop when patience(5)"):
        rows = compiled(f"{spec}..y2 as winner{rest}", folder).fitted.rows
        assert [len(rows.train), len(rows.validation), len(rows.test)] == [350, 175, 174]
    with pytest.raises(SpecError, match="marks `y2` as outputs"):
        compiled(spec, folder)


def test_the_seed_option_replaces_only_the_training_seed(plan_of):
    plan = plan_of("predict species; split { seed 2 }; train { seed 3 }", seed=7)
    assert (plan.split.seed, plan.train.seed) == (2, 7)


@pytest.mark.parametrize(
    ("extra", "is_recipe"),
    [
        ("", True),
        ("train { restarts 2; seed 1 }; encode { numbers: raw }; split { test 10 }", True),
        ("encode { all: onehot }", True),
        ("network { output softmax }", False),
        ("train { optimizer adam }", False),
        ("stop when epoch >= 5", True),
        ("stop when epoch >= 5; train { optimiser adam }", False),
        ("candidate a {}; candidate b {}", False),
    ],
)
def test_who_gets_the_recipe(plan_of, extra, is_recipe):
    plan = plan_of(f"predict species; {extra}")
    assert ("recipe" in plan.defaults, plan.train.schedule is not None) == (is_recipe, is_recipe)


def test_what_a_spec_states_replaces_the_recipe(plan_of):
    plan = plan_of(
        "predict species; encode { numbers: raw }; split { test 10 }; network { init he }\n"
        "train { restarts 1; loss mse; batch 7 }"
    )
    assert encoders(plan)["length"] == ["raw"]
    assert {(layer.init.name, layer.bias_init) for layer in plan.layers} == {("he", None)}
    assert (plan.split.test, plan.targets[0].loss.name) == (Part(count=10), "mse")
    assert (plan.train.restarts, plan.train.keep, plan.train.batch) == (1, "best", 7)


def test_an_untraced_formula_gets_a_note(compile_text, write):
    plugin = write(
        "branchy.py",
        """
        from dataclasses import dataclass
        from nnspec import hookimpl

        @dataclass(frozen=True)
        class Branchy:
            def start(self):
                return {}

            def update(self, scores, state):
                return (True if scores["epoch"] > 3 else False), {}

        @hookimpl
        def nnspec_stopping_rules():
            return [Branchy]
        """,
    )
    (note,) = compile_text(XOR + "; stop when branchy", plugins=[plugin]).diagnostics
    assert (note.severity, note.code) == ("note", "untraced-formula")


def test_a_budget_is_not_among_the_defaults(plan_of):
    for extra in ("", PLAIN):
        assert "train.budget" not in plan_of("predict species" + extra).defaults


def test_the_recipe_adds_no_error_to_that_of_a_wrong_line(plan_of):
    with pytest.raises(SpecError, match="must be odd") as caught:
        plan_of("predict price; inputs colour; encode { colour: window(2) }")
    assert len(caught.value.diagnostics) == 1


def test_the_recipe_reads_no_numbers_where_the_only_one_weights_the_rows(compiled):
    rows = "".join(f"{'abc'[n % 3]} {1 + n % 7 / 4} {'uv'[n % 5 > 2]};" for n in range(60))
    result = compiled(f"data table {{ c w y; {rows} }}; predict y; train {{ balance rows(w) }}")
    assert [encoders(own) for own, _ in result.candidates.values()][:2] == [{"c": ["onehot"]}] * 2


@pytest.mark.parametrize(("rows", "test"), [(6, "50%"), (7, 1), (7, 6), (10, 2), (21, 18)])
def test_the_recipe_makes_do_with_the_rows_that_a_test_leaves(compile_text, rows, test):
    data = {"x": [n * 7 % 11 / 3 for n in range(rows)], "y": [n / 3 for n in range(rows)]}
    text = f"predict y; split {{ test {test} }}; stop when epoch >= 1"
    written = compile_text(text, data=data).compiled.to_spec()
    assert compile_text(written, data=data).run(engine="numpy").model
