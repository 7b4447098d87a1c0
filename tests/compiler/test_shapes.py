"""`shape`, the layers that work with shapes, and what the compiler says of them."""

import re
import tracemalloc

import numpy as np
import pytest

from nnspec import SpecError
from nnspec.language.formatter import format_spec
from nnspec.model.display import model_facts
from nnspec.plan import plan_json
from nnspec.views.plan import describe_plan

pytestmark = pytest.mark.filterwarnings("ignore::nnspec.diagnostics.SpecWarning")

PIXELS = np.random.default_rng(0).uniform(0, 9, (36, 24))
PIXELS[0] = 0  # a corner that never varies
PICTURES = {f"p{n}": row for n, row in enumerate(PIXELS, 1)} | {"y": list("ab" * 12)}
BESIDE = PICTURES | {"age": np.sin(np.arange(24)), "city": list("uvw" * 8)}
CONV = "shape [6, 6]; layer conv(2) relu"


@pytest.fixture
def plan(compile_text):
    def plan(network, rest="", data=PICTURES):
        return compile_text(f"predict y\nnetwork {{ {network} }}\n{rest}", data=data).compiled

    return plan


@pytest.fixture
def refusal(plan):
    def refusal(*arguments, **options):
        with pytest.raises(SpecError) as caught:
            plan(*arguments, **options)
        [fault] = caught.value.diagnostics
        return fault

    return refusal


def codes(compiled):
    return {diagnostic.code for diagnostic in compiled.diagnostics}


def advised(fault, start):
    return re.search(rf"`({start}[^`]*)`", fault.help)[1]


def test_a_shape_s_columns_scale_alike_and_may_be_constant_or_missing(plan):
    gappy = PICTURES | {"p8": np.where(np.arange(24) == 3, np.nan, PIXELS[7])}
    compiled = plan("shape [3, 4, 3]; layer conv(2) relu", data=gappy)
    encoding, cells = compiled.fitted.encoding, np.array([gappy[f"p{n}"] for n in range(1, 37)])
    assert encoding.input_size == 36 and "constant-column" not in codes(compiled)
    spreads = [np.nanstd(cells[channel::3]) for channel in range(3)]
    np.testing.assert_allclose([1 / form.weights[0][0] for form in encoding.forms], spreads * 12)


def test_a_shape_alone_leaves_the_layers_to_the_defaults(plan):
    assert "recipe" in plan("shape [6, 6]").plan.defaults
    plain = plan("shape [6, 6]", "train { optimiser adam }").plan
    assert [x.name for x in plain.layers] == ["hidden1", "output"]
    assert plain.input_shape == (6, 6, 1)


def test_a_reader_s_shape_is_the_default_while_the_encoders_keep_it(plan, refusal):
    data = {"p": PIXELS.T.reshape(24, 4, 9), "y": PICTURES["y"]}
    assert plan("hidden 2 tanh", data=data).plan.input_shape == (4, 9, 1)
    mixed = "encode { numbers: decorrelate }"
    assert plan("hidden 2 tanh", mixed, data).plan.input_shape == ()
    assert "mixes it with other columns" in refusal("layer conv(2)", mixed, data).help
    assert "9 × 4 × 1, but the pictures are 4 × 9 × 1" in refusal("shape [9, 4]", "", data).message
    assert refusal("layer conv(2) relu", "train { batch 0 }", data).code == "wrong-value"


def test_a_picture_can_stand_beside_other_columns(plan, refusal):
    fault = refusal(CONV, data=BESIDE)
    assert "has 36 values, but the data has 38 input columns" in fault.message
    assert plan(CONV, advised(fault, "inputs"), BESIDE).fitted.network.inputs == 36
    layers = f"{CONV} {advised(fault, 'from')}; output from conv1, age, city"
    network = plan(layers, data=BESIDE).fitted.network
    assert network.layers[0].shape == (4, 4, 2) and network.fan_in(network.output) == 36


@pytest.mark.parametrize(
    ("encoders", "cause"),
    [
        ("p3: onehot", "`p3` is coded as categories, in 24 units"),
        ("numbers: standard, robust", "the encoder of `p1` makes 2 units"),
        ("numbers: decorrelate", "the encoder of `p1` mixes it with other columns"),
    ],
)
def test_encoders_that_break_up_the_picture_are_refused(plan, refusal, encoders, cause):
    fault = refusal(CONV, f"encode {{ {encoders} }}")
    assert "6 × 6 × 1 needs 36 input units" in fault.message and cause in fault.message
    assert "categories" in cause or plan(CONV, advised(fault, "encode"))


def test_a_stray_word_among_pixels_is_found_before_training(refusal):
    stray = PICTURES | {"p8": [*map(str, PIXELS[7, 1:]), "oops"]}
    assert refusal(CONV, "split { test 2; by sequential }", stray).code == "not-a-number"


@pytest.mark.parametrize("wrong", ["", "shape [6, 7];", "shape [5, 5];"])
def test_the_advised_shape_fits(plan, refusal, wrong):
    line = advised(refusal(f"{wrong} layer batch_norm; layer conv(2) relu"), "shape")
    assert plan(f"{line}; layer conv(2) relu").plan.input_shape == (6, 6, 1)


def test_channels_first_is_noticed(plan, refusal):
    assert "channels-first" in codes(plan("shape [1, 6, 6]; layer conv(2) relu"))
    assert "channels-first" not in codes(plan("shape [1, 4, 9]; layer conv(2) relu"))
    assert "`shape [2, 6, 3]`" in refusal("shape [3, 2, 6]; layer conv(2)").help


@pytest.mark.parametrize(
    ("lines", "message", "advice"),
    [
        ("layer conv(2, size = 7)", "`conv` has a window of 7 × 7, which", "`padding = same`"),
        ("hidden 4 relu; layer max_pool", "but is given 4", "`hidden1` gives a flat vector"),
        ("layer conv(2); layer add from conv1, input", "4 × 4 × 2 and 6 × 6 × 1", "`conv1` is 4"),
        ("layer conv(1) { weights [[1, 2]] }", "1 filter with 9 weights each", "row, column"),
        ("layer conv(2) { biases [1] }", "has 2 filters", "one for each filter"),
        ("layer conv(2) { stride 2 }", "takes no setting `stride`", "in brackets"),
        ("layer batch_norm { init he }", "takes no setting `init`", "`freeze weights`"),
        ("layer conv(2) rellu", "unknown activation", "`relu`"),
        ("layer conv(2) hardlim", "`hardlim` has no slope", "`sigmoid`"),
        ("layer conv 2 relu", "`2` is beside them", "`layer conv(filters = 2) relu`"),
        ("layer Conv2d(1, 6, 5)", "unknown layer", "`conv(filters, size = 3,"),
        ("conv2d(8)", "unknown setting", "`layer conv(8)`"),
        ("layer maxpool(2)", "unknown layer", "`max_pool(size = 2)`"),
        ("layer GlobalAveragePooling2D", "unknown layer", "`layer average_pool(all)`"),
        ("flatten", "unknown setting", "remove this line"),
        ("layer Flatten()", "unknown layer", "remove this line"),
        ("layer conv(2); relu", "unknown setting", "`layer conv(8) relu`"),
        ("layer conv(2); layer ReLU()", "an activation", "`layer conv(8) relu`"),
        ("layer conv(2, padding = 1)", "`valid` or `same`", "1 on each side"),
        ("layer conv(2, kernel_size = 3)", "no argument", "`size`"),
        ("layer conv(2, activation = relu)", "no argument", "follows the brackets"),
        ("layer conv(2, size = (3, 3))", "found `(`", "square brackets"),
    ],
)
def test_a_wrong_layer_is_refused_at_its_line(refusal, lines, message, advice):
    fault = refusal(f"shape [6, 6]\n{lines}")
    assert fault.span.line == 3 and message in fault.message and advice in fault.help


def test_a_written_plan_compiles_to_itself(compile_text, plan):
    settings = "weights [[1, 2], [3, 4]]; biases none; mask [[1, 1], [1, 0]]; pace [1, 2]; l1 0.1"
    compiled = plan(f"""shape [6, 6]
        layer conv(2, size = [1, 2], padding = same) prelu as a {{ {settings}; dropout 10% }}
        layer conv(2, padding = same) {{ init he; init biases zeros; freeze biases }}
        layer batch_norm {{ freeze weights }}; layer add relu from a, batch_norm1
        layer average_pool(all)""")
    text = compiled.to_spec()
    again = compile_text(text, data=PICTURES).plan
    assert format_spec(text) == text and "shape [6, 6, 1]" in text
    assert (again.layers, again.input_shape) == (compiled.plan.layers, (6, 6, 1))
    assert plan_json.from_json(plan_json.to_json(again)) == again


def test_a_search_varies_a_convolution(plan):
    line = "layer conv(between(2, 4), size = between(2, 3)) choose(relu, tanh)"
    search = plan(f"shape [6, 6]; {line}", "search { trials 2 }; split { validation 4 }").search
    assert [dimension.whole for dimension in search.dimensions] == [True, True, False]
    layer = search.build([3, 2, 1]).layers[0]
    assert (layer.plugin.arguments["filters"], layer.function.name) == (3, "tanh")


def test_the_plan_and_the_model_show_shapes_and_counts(compile_text):
    text = f"predict y; network {{ {CONV}; layer max_pool }}; stop when epoch >= 0"
    program = compile_text(text, data=PICTURES)
    shown = "\n".join(line[1] for line in describe_plan(program.compiled))
    assert "relu; 6 × 6 × 1 to 4 × 4 × 2; 20 parameters" in shown
    assert "4 × 4 × 2 to 2 × 2 × 2; no parameters" in shown and "; 36 units" in shown
    facts = dict(model_facts(program.run(engine="numpy", jobs=1).model))
    assert (facts["shape"], facts["conv1"]) == ("6 × 6 × 1", "4 × 4 × 2 conv relu; 20 parameters")


def test_a_layers_count_leaves_out_the_biases_that_it_lacks(compile_text):
    text = f"predict y; network {{ {CONV} {{ biases none }} }}; stop when epoch >= 0"
    program = compile_text(text, data=PICTURES)
    shown = "\n".join(line[1] for line in describe_plan(program.compiled))
    assert "to 4 × 4 × 2; 18 parameters" in shown and "6×6×1-4×4×2-2; 84 " in shown
    model = program.run(engine="numpy", jobs=1).model
    assert dict(model_facts(model))["conv1"].endswith("; 18 parameters")
    assert "1 6×6×1-4×4×2-2 network, 84 weights" in repr(model)


def test_an_outline_has_shapes_only_where_a_layer_uses_them(plan):
    assert plan("shape [6, 6]; hidden 3 tanh").fitted.network.outline == "36-3-2"
    beside = plan(f"{CONV} as c from p1..p36; hidden 3 tanh from c, age, city", data=BESIDE)
    assert beside.fitted.network.outline == "6×6×1+4-4×4×2-3-2"


def test_only_convolutions_with_nothing_curved_are_linear(plan):
    linear = "shape [6, 6]; layer conv(2); layer batch_norm; layer average_pool"
    assert "linear-layers" in codes(plan(linear))
    assert "linear-layers" not in codes(plan(f"{linear} relu"))
    assert "linear-layers" not in codes(plan(linear.replace("average", "max")))


@pytest.mark.parametrize(
    ("layers", "train", "message"),
    [
        ("layer batch_norm", "optimiser lbfgs", "tries out whole steps"),
        ("layer batch_norm", "optimiser levenberg_marquardt", "tries out whole steps"),
        ("hidden 2 tanh; layer batch_norm", "batch 1", "only one example"),
        ("layer average_pool(all); layer batch_norm", "batch 1", "only one example"),
    ],
)
def test_batch_norm_needs_batches_unless_it_is_frozen(plan, refusal, layers, train, message):
    assert message in refusal(f"{CONV}; {layers}", f"train {{ {train} }}").message
    plan(f"{CONV}; {layers} {{ freeze weights }}", f"train {{ {train} }}")


def test_batch_norm_takes_one_picture_but_not_a_batch_beyond_memory(plan, refusal):
    plan(f"{CONV}; layer batch_norm", "train { batch 1 }")
    many = {name: np.tile(column, 250) for name, column in PICTURES.items()}
    layers = "shape [6, 6]; layer conv(2000); layer batch_norm relu"
    fault = refusal(layers, "train { batch full }; stop when epoch >= 1", many)
    assert fault.code == "too-large" and advised(fault, "batch") == "batch 64"


@pytest.mark.parametrize(
    "call", ["conv(70000)", "conv(1000000)", "conv(1, size = 1000, padding = same)", "conv(1e12)"]
)
def test_a_huge_layer_is_refused_in_little_memory(refusal, call):
    tracemalloc.start()
    fault, peak = refusal(f"shape [6, 6]\nlayer {call}"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (fault.code, fault.span.line) == ("too-large", 3)
    assert peak < 300e6 or "more memory than there is" in fault.message
