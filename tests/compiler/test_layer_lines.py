"""`layer` lines and learned settings, from the spec's text to the checks before training."""

import tracemalloc

import pytest

import nnspec
from nnspec.compiler import compile_spec
from nnspec.diagnostics import SpecError
from nnspec.registry import load_registry
from nnspec.report.diagnostics import render

PLUGINS = """\
from dataclasses import dataclass

import numpy as np

from nnspec import hookimpl
from nnspec.protocols import Count, Learned


@dataclass(frozen=True)
class Mix:
    units: Count = 3

    def start(self, inputs, random):
        return {"matrix": random.normal(size=(self.units, inputs)), "shift": np.ones(self.units)}

    def forward(self, x, p):
        return p["matrix"] @ x + p["shift"]


@dataclass(frozen=True)
class Gain:
    def start(self, inputs, random):
        return {"gain": np.ones(inputs)}

    def forward(self, x, p):
        return x * p["gain"]


class Steps(Gain):
    def forward(self, x, p):
        return np.sign(x) * p["gain"]


class Peak(Gain):
    def forward(self, x, p):
        return x - np.max(x * p["gain"])


class Square(Gain):
    def start(self, inputs, random):
        return {}

    def forward(self, x, p):
        return x * x


class Misshapen(Gain):
    def forward(self, x, p):
        return x * p["gain"][1:]


class Sorted(Gain):
    def forward(self, x, p):
        return np.sort(x)


class Full(Mix):
    def start(self, inputs, random):
        return {"matrix": np.ones((self.units, inputs)), "shift": np.ones(self.units)}


@dataclass(frozen=True)
class Jitter:
    rate: float = 0.1

    def start(self):
        return {}

    def update(self, weight, gradient, state, random):
        return weight - self.rate * (gradient + random.normal()), {}


def bent(x, *, slope: Learned = 1.0):
    return np.where(x > 0, x, slope * x)


def tall(x, *, height: Learned = 1.0):
    return height * np.tanh(x)


@hookimpl
def nnspec_layers():
    return [Mix, Gain, Steps, Peak, Square, Misshapen, Sorted, Full]


@hookimpl
def nnspec_activations():
    return [bent, tall]


@hookimpl
def nnspec_optimisers():
    return [Jitter]
"""


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    file = tmp_path_factory.mktemp("plugins") / "own.py"
    file.write_text(PLUGINS)
    return load_registry([file])


@pytest.fixture
def network(compiled):
    """Compiles a network for three numbers and a colour, with any other statements."""

    def network(lines, rest=""):
        start = "predict species; inputs length, width, grade, colour; stop when epoch >= 2"
        return compiled(f"{start}\nnetwork {{ {lines} }}\n{rest}")

    return network


def warnings(result):
    return [each.code for each in result.diagnostics if each.code != "few-rows"]


def refusal(network, *texts):
    with pytest.raises(SpecError) as caught:
        network(*texts)
    (fault,) = caught.value.diagnostics
    return fault


def sources(layer):
    return [source.name for source in layer.sources]


def test_each_plugin_and_the_hidden_lines_have_their_own_counts(network):
    result = network(
        "layer Gain; hidden 2 tanh; layer mix; layer gain as a; layer gain; hidden 4 tanh"
    )
    sizes = {"gain1": 5, "hidden1": 2, "mix1": 3, "a": 3, "gain3": 3, "hidden2": 4, "output": 3}
    assert result.fitted.network.sizes == sizes
    assert [sources(layer) for layer in result.plan.layers] == [["input"], *([x] for x in sizes)][
        :-1
    ]


def test_the_new_keywords_may_name_columns_and_layers(compiled):
    first, second, _ = compiled(
        """data table { layer l1 clip numbers average; 1 2 3 4 0.5; 2 1 0 3 1.5 }
        predict average; inputs layer, l1,
          clip, "numbers"
        encode { layer: raw }
        network { layer gain as Layer from l1, "numbers"; hidden 2 tanh from layer, "layer", clip }
        stop when epoch >= 1"""
    ).plan.layers
    assert (sources(first), sources(second)) == (["l1", "numbers"], ["Layer", "layer", "clip"])


def test_groups_are_the_inputs_of_a_kind_as_they_are_encoded(compiled):
    first, second, _ = compiled(
        """predict species; ignore ripe; encode { grade: onehot }; train { balance rows(price) }
        network { layer mix from categories; layer gain from numbers; output from mix1, gain1 }"""
    ).plan.layers
    assert (sources(first), sources(second)) == (["colour", "grade"], ["length", "width"])


def test_a_search_varies_the_plugin_and_its_arguments(network):
    search = network(
        "layer choose(gain, mix(choose(2, 5))); layer mix(units = choose(1, 4))",
        "split { validation 9 }",
    ).search
    assert [each.label for each in search.dimensions] == ["layer", "mix", "mix.units"]
    calls = [[x.plugin for x in search.build(choice).layers[:2]] for choice in search.grid()]
    units = [tuple(call.arguments.get("units") for call in pair) for pair in calls]
    assert units == [(None, 1), (None, 4), (2, 1), (2, 4), (5, 1), (5, 4)]


@pytest.mark.parametrize(
    ("lines", "is_linear"),
    [
        ("layer gain", False),
        ("layer gain; hidden 2 linear; layer mix", True),
        ("hidden 2 linear; layer square", False),
        ("hidden 2 linear; layer peak", False),
        ("hidden 2 bent", False),
        ("hidden 2 bent { freeze weights }", True),
    ],
)
def test_linear_layers_are_warned_of(network, lines, is_linear):
    assert warnings(network(lines)) == ["linear-layers"] * is_linear


def test_a_plugin_with_no_slope_trains_itself_but_nothing_before_it(network):
    assert warnings(network("layer steps")) == []
    assert warnings(network("layer mix { freeze weights }; layer steps")) == []
    fault = refusal(network, "layer mix; layer steps")
    assert fault.message == "`steps` has no slope, so `adam` cannot train `mix1`"
    assert fault.span.text == "layer steps"


def test_a_slope_passes_through_a_plugin(network):
    fault = refusal(network, "hidden 2 hardlim; layer mix")
    assert fault.message == "`hardlim` has no slope, so `adam` cannot train `hidden1`"


def test_a_plugin_s_parameters_count_as_free_weights(network):
    output = "output softmax { freeze weights, biases }"
    assert warnings(network(f"layer gain; {output}")) == []
    for frozen in ("layer gain { freeze weights }", "layer square"):
        assert refusal(network, f"{frozen}; {output}").message == "every weight is frozen"
    lines = "layer mix(2000); output softmax { freeze weights, biases }"
    fault = refusal(network, lines, "train { optimiser levenberg_marquardt }")
    assert "for 12,000 weights" in fault.message


def test_a_learned_output_may_grow_to_reach_its_targets(compiled):
    spec = "predict price; encode { price: standard }; network { output tall { @ } }"
    assert warnings(compiled(spec.replace("@", ""))) == []
    assert refusal(compiled, spec.replace("@", "freeze weights")).code == "out-of-range"


@pytest.mark.parametrize(
    ("spec", "idle"),
    [
        ("layer square { @ } } train {", "pace 2; l1 0.1"),
        ("layer gain { freeze weights; @ } } train {", "pace 2; l1 0.1"),
        ("layer gain; output softmax { l1 0.2 } } train { @", "l1 0.1"),
        ("layer mix { l1 0 }; output softmax { freeze weights } } train { @", "l1 0.1"),
    ],
)
def test_idle_settings_are_warned_of_and_left_out(network, spec, idle):
    stated, bare = (
        network(spec.replace("} train", "}; train").replace("@", x)) for x in (idle, "")
    )
    assert warnings(stated) == ["no-effect"] * (idle.count(";") + 1)
    assert stated.plan == bare.plan


def test_an_optimiser_that_draws_gives_restarts_a_use(compiled):
    result = compiled(
        """predict price; inputs length; stop when epoch >= 2
        network { output linear { weights [[1]]; biases [0] } }
        train { optimiser jitter; batch full; restarts 2; schedule cosine }"""
    )
    assert (warnings(result), result.plan.train.restarts) == ([], 2)


@pytest.mark.parametrize(
    ("layer", "code", "line"),
    [
        ("misshapen", "plugin-failed", 'return x * p["gain"][1:]'),
        ("sorted", "untraced-formula", "return np.sort(x)"),
        ("mix(units = 900000)", "too-large", "random.normal(size=(self.units, inputs))"),
    ],
)
def test_a_plugin_s_error_shows_its_line_and_the_spec_s(network, layer, code, line):
    fault = refusal(network, f"hidden 100 tanh; layer {layer}")
    assert (fault.code, fault.used_at.text) == (code, f"layer {layer}")
    assert fault.span.file.endswith("own.py")
    assert fault.to_json()["used_at"] == {"file": "spec.nn", "line": 3, "column": 28}
    shown = render(fault).plain
    assert shown.index(line) < shown.index("::: spec.nn:3:28") < shown.index(f"layer {layer}")


@pytest.mark.parametrize(
    "lines", ["layer full(100000000)", "hidden 10000 tanh; hidden 10000 tanh; layer full(4000)"]
)
def test_too_many_weights_are_refused_before_they_are_made(network, lines):
    network("layer full")  # so that what is measured is no import
    tracemalloc.start()
    try:
        assert refusal(network, lines).code == "too-large"
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("hook", "definition"),
    [
        ("layers", "class Own:\n a: Learned = 1.0\n start = forward = print"),
        ("optimisers", "class Own:\n a: Learned = 1.0\n start = update = print"),
        ("activations", "def own(x, *, a: tuple[Learned, ...] = (1.0,)): return x"),
        ("activations", "def own(x, *, a: Learned | None = 1.0): return x"),
    ],
)
def test_only_an_activation_s_plain_setting_may_be_learned(write, data_folder, hook, definition):
    decorator = "@dataclass(frozen=True)\n" * definition.startswith("class")
    source = PLUGINS[: PLUGINS.index("@")] + decorator + definition
    source += f"\n@hookimpl\ndef nnspec_{hook}(): return [{definition.split()[1][:3]}]"
    use = {"layers": "layer own", "activations": "hidden 2 own"}.get(
        hook, "}; train { optimiser own"
    )
    spec = f'data "fruit.csv"; predict species; network {{ {use} }}'
    with pytest.raises(SpecError, match=r"`a` of `own` in .* cannot be `Learned`"):
        compile_spec(spec, "spec.nn", data_folder, load_registry([write("own.py", source)]))


def test_the_shared_example_passes_on_the_native_engine(shared):
    examples = shared / "examples"
    result = nnspec.run(examples / "layers.nn", plugins=[examples / "my_layers.py"], jobs=1)
    report = result.to_json()
    assert (report["engine"], report["diagnostics"]) == ("native", [])
    assert result.scores["train"]["accuracy"] == 1
