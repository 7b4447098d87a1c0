"""Every setting of every built-in training plugin changes the result of a real spec."""

from functools import cache

import numpy as np
import pytest

import nnspec
from nnspec.registry import load_registry
from nnspec.wording import spelt_call

_X = np.linspace(-2, 2, 20)
_NOISE = np.random.default_rng(0).normal(0, 1, 20)
DATA = {"a": _X, "b": np.cos(5 * _X), "side": np.where(_X > _NOISE, "above", "below")}
DATA["size"] = np.exp(_X + _NOISE / 2)

USUAL = {
    "activation": "tanh",
    "layer": "",
    "initialiser": "uniform(-1, 1)",
    "loss": "mse",
    "optimiser": "plain(rate = 0.5)",
    "other": "",
    "stop": "epoch >= 8",
}
PLACES = {
    "activation": {"activation": "{}"},
    "layer": {"layer": "layer {};"},
    "initialiser": {"initialiser": "{}"},
    "loss": {"loss": "{}"},
    "optimiser": {"optimiser": "{}"},
    "schedule": {"other": "schedule {}"},
    "pace": {"other": "pace {}"},
    "order": {"other": "batch 4; order {}"},
    "stopping_rule": {"stop": "{} or epoch >= 150", "optimiser": "adam(rate = 0.2)"},
}
# Values for the settings that halving, or the next choice, would not put to the test.
VALUES = {
    "adaptive.shrink": ({"rate": 500}, 0.1),
    "adaptive.max_rise": ({"rate": 500}, 100),
    "lion.beta1": ({"rate": 0.3}, 0.1),
    "lion.beta2": ({"rate": 0.3}, 0.1),
    "stochastic_lm.sample": ({}, 5),
    "stochastic_lm.every": ({}, 2),
    "rprop.variant": ({}, "rprop+"),
    "rprop.min_step": ({}, 0.09),
    "rprop.max_step": ({}, 0.1),
    "levenberg_marquardt.max_mu": ({"mu": 1e-9}, 1e-9),
    "bayesian.max_mu": ({"mu": 1e-9}, 1e-9),
    "step.every": ({}, 2),
    "step.factor": ({"every": 2}, 0.1),
    "cautious_mae.caution": ({}, 0.1),
    "huber.delta": ({}, 0.1),
    "progress.threshold": ({}, 100),
    "progress.strip": ({"threshold": 100}, 7),
    "generalisation_loss.percent": ({}, 1e4),
    "progress_quotient.threshold": ({}, 0.001),
    "cross_validated.folds": ({"limit": 30}, 2),
    "cross_validated.limit": ({"folds": 2, "limit": 30}, 1),
}
# The layers that need a picture, each with the settings that it must be given.
ON_PICTURES = {"conv": {"filters": 2}, "max_pool": {}, "average_pool": {}}
VALUES |= {"conv.filters": ({}, 3), "conv.size": ({}, 2), "conv.stride": ({}, 2)}
VALUES |= {"max_pool.size": ({}, 3), "average_pool.size": ({}, "all")}
PICTURES = {"picture": np.random.default_rng(0).normal(size=(20, 6, 6)), "side": DATA["side"]}
PLUGINS = [plugin for plugin in load_registry() if plugin.kind in PLACES]


def another(parameter):
    if "enum" in parameter.schema:
        return next(choice for choice in parameter.schema["enum"] if choice != parameter.default)
    if parameter.schema["type"] == "integer":
        return parameter.default // 2
    if parameter.schema.get("minimum", 0) >= 1:
        return parameter.default * 2
    return parameter.default / 2 or 0.3


@cache
def outcome(kind, call):
    if kind == "layer" and call.partition("(")[0] in ON_PICTURES:
        spec = f"predict side; network {{ layer {call} }}; stop when epoch >= 2"
        return nnspec.compile(spec, data=PICTURES).run(engine="numpy").model.committee.members[0]
    parts = USUAL | {key: text.format(call) for key, text in PLACES[kind].items()}
    validates = kind == "stopping_rule" and not call.startswith("cross_validated")
    takes_numbers = call.startswith(("poisson", "quantile"))
    target, output = ("size", "") if takes_numbers else ("side", "sigmoid")
    network = f"hidden 4 {parts['activation']}; {parts['layer']} output {output}"
    spec = f"""
        predict {target}; inputs a, b
        split {{ validation {"30%" if validates else "none"} }}
        network {{
          {"output 1 hardlim" if call.startswith("perceptron") else network}
          init {parts["initialiser"]}
        }}
        train {{
          loss {parts["loss"]}; optimiser {parts["optimiser"]}; precision double
          {"restore last" if validates else parts["other"]}
        }}
        stop when {parts["stop"]}
    """
    return nnspec.compile(spec, data=DATA).run(engine="numpy", jobs=1).model.committee.members[0]


@pytest.mark.parametrize(
    ("plugin", "parameter"),
    [
        pytest.param(plugin, parameter, id=f"{plugin.name}.{parameter.name}")
        for plugin in PLUGINS
        for parameter in plugin.parameters
    ],
)
def test_a_setting_changes_the_weights(plugin, parameter):
    context, value = VALUES.get(f"{plugin.name}.{parameter.name}") or ({}, another(parameter))
    context = ON_PICTURES.get(plugin.name, {}) | context

    def trained(settings):
        return outcome(plugin.kind, spelt_call(plugin.name, settings))

    usual, changed = trained(context), trained(context | {parameter.name: value})
    assert usual.shape != changed.shape or np.abs(usual - changed).max() > 1e-13


@pytest.mark.parametrize("kind", ["layer", "optimiser", "initialiser", "loss", "schedule", "order"])
def test_no_two_plugins_are_the_same(kind):
    names = [x.name for x in PLUGINS if x.kind == kind and x.name != "add"]  # it needs two sources
    calls = [spelt_call(name, ON_PICTURES.get(name, {})) for name in names]
    assert len({outcome(kind, call).tobytes() for call in calls}) == len(names)
