"""Settings need no data, candidates share one problem, and nothing is read or traced twice."""

import json
from dataclasses import dataclass

import pytest

from nnspec.compiler import Compilation, Recipe
from nnspec.compiler.common.settings import LAYER, NoValue
from nnspec.compiler.comparison import compile_comparison
from nnspec.compiler.settings.reading import read_settings
from nnspec.compiler.settings.supplied import block
from nnspec.diagnostics import SpecError
from nnspec.language.parser import parse
from nnspec.plan import Call
from nnspec.tracing.formulas import trace_loss

FRUIT = 'data "fruit.csv"; predict species; '


@pytest.fixture
def settings_of(registry):
    return lambda text, origin="spec": read_settings(parse(text).statements, registry, origin)


def test_settings_are_typed_without_any_data(settings_of):
    settings = settings_of(
        'data "absent.csv"; interval 90%; stop when epoch >= 5\n'
        "train { batch full; decay 1e-3; optimiser plain(2); balance rows(weight) }"
    )
    assert settings.get("interval") == 0.9
    assert settings.get("stop").condition.value == 5
    assert (settings["train.batch"].value, settings.get("train.decay")) == (None, 0.001)
    assert settings.get("train.optimiser") == Call("plain", {"rate": 2.0})
    assert settings["train.balance"].value is NoValue.UNREAD  # it names a column


def test_lower_settings_keep_what_is_unsaid_and_their_origin(settings_of):
    upper = settings_of("train { batch 4 }; network { output }")
    lower = settings_of("train { batch 8; seed 2 }; network { hidden 2 tanh; init he }", "recipe")
    laid = upper.over(lower)
    assert {name: (x.value, x.origin) for name, x in laid.within("train").items()} == {
        "batch": (4, "spec"),
        "seed": (2, "recipe"),
    }
    assert [layer.line.keyword.key for layer in laid.all(LAYER)] == ["output"]
    assert laid["network.init"].origin == "recipe"


def test_a_caller_enters_at_the_settings(registry, data_folder):
    text = FRUIT + "network { output }"
    spec = Compilation.from_text(text, "spec.nn", data_folder, registry)
    added = read_settings([block("train", {"batch": 7})], registry, "caller")
    plan = Compilation(**vars(spec) | {"settings": spec.settings.over(added)}).compiled.plan
    assert plan.train.batch == 7
    assert "train.batch" not in plan.defaults


@pytest.mark.parametrize(
    ("text", "is_whole"),
    [
        ("network { hidden between(2, 8) tanh }", True),
        ("network { hidden choose(1, between(2, 8)) tanh }", True),
        ("network { hidden 2 elu(alpha = between(1, 2)) }", False),
        ("train { optimiser choose(adam, lbfgs(memory = between(2, 8))) }", True),
        ("train { optimizer lbfgs(memory = between(2, 8)) }", True),
        ("train { optimiser plain(between(1, 2)) }", False),
        ("train { clip between(1, 8) }", False),
        ("encode { length: bins(between(2, 8)) }", True),
        ("stop when between(2, 8) <= epoch", True),
        ("stop when seconds >= between(2, 8)", False),
    ],
)
def test_a_range_is_whole_by_the_type_of_its_place(registry, tmp_path, text, is_whole):
    spec = Compilation.from_text(f'data "absent.csv"; {text}', "spec.nn", tmp_path, registry)
    assert spec.dimensions[-1].whole == is_whole


def test_a_choice_in_a_later_statement_of_its_kind_is_refused(compiled):
    with pytest.raises(SpecError, match="a search cannot vary `predict`"):
        compiled("predict species; predict choose(price, ripe)")


def test_compared_specs_share_one_dataset_and_one_partition(registry, data_folder):
    texts = "split { validation 20% }; stop when epoch >= 1", "stop when patience(3)"
    sources = [(f"{FRUIT}network {{ output }}; {text}", text, data_folder) for text in texts]
    first, second = (
        entry.compiled for entry in compile_comparison(sources, registry).entries.values()
    )
    assert first.dataset is second.dataset
    assert first.fitted.rows is second.fitted.rows
    assert len(second.fitted.rows.validation) == 12


def test_an_idle_line_of_lags_leaves_a_dated_split_alone(compiled):
    days = [f"2020-{month:02}-{day:02}" for month in (1, 2, 3) for day in range(1, 29)]
    table = {"day": days, "sales": [(7 * row) % 11 + 0.5 for row in range(len(days))]}
    text = 'data "none.csv"; predict sales; network { output }; encode { lags(sales, 2): minmax }'
    assert compiled(text, data=table).plan.split.by == "sequential"


def test_a_recipe_comes_back_from_its_stored_text(compiled):
    recipe = compiled("predict price").recipe
    assert len(recipe.candidates) > 1
    assert Recipe.from_json(json.loads(json.dumps(recipe.to_json()))) == recipe


SCALE = 1.0


@dataclass(frozen=True)
class Scaled:
    reduction = "mean"

    def error(self, output, target, units):
        return SCALE * (output - target) ** 2


def test_a_users_plugin_is_traced_afresh_and_a_built_in_for_each_setting(registry, monkeypatch):
    def error_of(loss):
        return trace_loss(loss, 1).evaluate("error", x=3.0, target=0.0)

    assert error_of(Scaled()) == 9
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    assert error_of(Scaled()) == 18
    small, large = (registry.create("loss", Call("huber", {"delta": x})) for x in (1.0, 2.0))
    assert error_of(small) < error_of(large)
