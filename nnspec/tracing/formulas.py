"""Each kind of plugin as a formula or, failing that, as its own Python with the reason."""

import inspect
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import lru_cache, partial, wraps
from types import CodeType
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

import numpy as np

from nnspec.diagnostics import Span, SpecError, error
from nnspec.formula import Formula, Untraced, sigmoid, softmax, softplus
from nnspec.formula.derivative import derivative
from nnspec.formula.probing import SteadyRandom, Trial, line_across_elements, line_in
from nnspec.formula.purity import impurity
from nnspec.formula.trace import PROBES, Body, settings_of, trace, with_settings
from nnspec.formula.tracer import Tracer, Untraceable, symbol
from nnspec.protocols import (
    ActivationTraits,
    CurvatureSampling,
    Loss,
    Optimiser,
    OptimiserTraits,
    StoppingRule,
)
from nnspec.support.copies import PortableFunction
from nnspec.support.serialise import schema_of

STATE = "state:"  # starts the name of each variable and result that is part of a plugin's state
RATE = "setting:rate"
CURVATURE = "curvature"  # the engines hold it as a part of the state that no update changes

P = ParamSpec("P")
T = TypeVar("T")
Read = Callable[[str], Any]

_AS_A_LAYER = (
    "write it as a layer, on the hook `nnspec_layers`: its `forward(x, p)` is given all the units, "
    "and its gradients are derived"
)
_LATE_STEP = 100_000  # by which any warm-up is over


def recall(plugin: Any, question: Hashable, work_out: Callable[[], T]) -> T:
    """Returns what `work_out` finds, which for a built-in plugin and its settings is found once.

    Any other plugin is asked every time, since its author may change what its code reads.
    """
    definition: Any = plugin.func if isinstance(plugin, partial) else type(plugin)
    if not definition.__module__.startswith(("nnspec.plugins.", "nnspec.formula")):
        return work_out()
    answers: list[T] = _answers(question, definition, **settings_of(plugin))
    if not answers:
        answers.append(work_out())
    return answers[0]


@lru_cache(maxsize=1024, typed=True)
def _answers(question: Hashable, definition: object, /, **settings: Hashable) -> list[Any]:
    """Returns the list that holds, or is to hold, the answer for a plugin with these settings."""
    return []


def _recalled(ask: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """Has a function of a plugin go through `recall`."""

    @wraps(ask)
    def recalling(plugin: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return recall(plugin, (ask, *args, *kwargs.items()), partial(ask, plugin, *args, **kwargs))

    return recalling


@_recalled
def activation_formula(function: partial[Any]) -> Formula | Untraced | None:
    """Traces the formula of one unit, or returns None for a function that normalises its units."""
    if not ActivationTraits.of(function).normalises:
        return trace_activation(function)
    nets = np.reshape(PROBES[:10], (2, 5))
    try:
        is_softmax = np.allclose(function(nets.copy()), softmax(nets))
    except Exception as fault:
        raise plugin_fault(function, fault) from fault
    if not is_softmax:
        message = f"`{plugin_name(function)}` normalises its units, but not as a softmax does"
        raise error("not-element-wise", message, line_in(code_of(function)), _AS_A_LAYER)
    return None


def trace_activation(function: partial[Any]) -> Formula | Untraced:
    """Traces a formula from `x` to `value` and `slope`."""
    own_slope = ActivationTraits.of(function).derivative

    def body(plugin: partial[Any], read: Read) -> dict[str, Any]:
        results = {"value": plugin(read("x"))}
        if own_slope:
            wanted = inspect.signature(own_slope).parameters
            settings = {name: value for name, value in plugin.keywords.items() if name in wanted}
            results["slope"] = own_slope(read("x"), **settings)
        return results

    learned = learned_settings(function)
    formula = _trace(function, body, varying=learned, also=own_slope)
    if isinstance(formula, Formula):
        return formula if own_slope else _with_slope(formula, "value")
    cause = "its units, but an activation is a function of one unit"
    refused, name = _refuse_across(function, body, cause, _AS_A_LAYER), plugin_name(function)
    if own_slope and not learned:
        return formula
    advice = f"rewrite it or, to run it in Python, set `{name}.derivative` to one unit's slope"
    if learned:
        advice = f"it must compile for `{learned[0]}` to be learned"
    raise error("untraced-formula", formula.reason, refused, advice)


@_recalled
def learned_settings(function: partial[Any]) -> tuple[str, ...]:
    """Names the activation's settings that are `Learned`."""
    hints = get_type_hints(function.func, include_extras=True)
    schemas = {name: schema_of(hints.get(name)) for name in function.keywords}
    return tuple(name for name, schema in schemas.items() if schema.get("format") == "learned")


@_recalled
def trace_optimiser(optimiser: Optimiser, paced: bool = False) -> Formula | Untraced:
    """Traces the new weight and state from the old, `gradient`, `loss` and (if paced) the rate."""
    body = _update_body(optimiser)
    formula = _trace(optimiser, body, "update", varying=["rate"] if paced else [])
    if isinstance(formula, Untraced):
        _check_elementwise(optimiser)
    return formula


def takes_arrays(optimiser: Any) -> bool:
    """Whether `update` has a scope or draws random numbers, and so is no scalar formula.

    Refuses a `scope` that is unknown, or one that is missing from an update that draws.
    """
    scope = OptimiserTraits.of(optimiser).scope
    if not (scope is None or (isinstance(scope, str) and scope in ("tensor", "network"))):
        message = f"the `scope` of `{plugin_name(optimiser)}` cannot be `{scope!r}`"
        advice = 'write `scope = "tensor"` or `scope = "network"`, or leave it out for one weight'
        raise error("broken-plugin", message, line_in(code_of(optimiser)), advice)
    draws = "random" in inspect.signature(optimiser.update).parameters
    if draws and not scope:
        _check_elementwise(optimiser)
    if (draws or scope) and takes_curvature(optimiser):
        name, other = plugin_name(optimiser), "a `scope`" if scope else "`random`"
        message = f"`{name}` cannot take `curvature` together with {other}"
        advice = "`curvature` is given only to a fixed formula of one weight"
        raise error("broken-plugin", message, line_in(code_of(optimiser)), advice)
    return draws or scope is not None


def takes_curvature(optimiser: Optimiser) -> bool:
    return CURVATURE in inspect.signature(optimiser.update).parameters


def curvature_sampling(optimiser: Optimiser) -> CurvatureSampling | None:
    """Returns how the optimiser's curvature is to be estimated, or None if it takes none."""
    if not takes_curvature(optimiser):
        return None
    match sampling := OptimiserTraits.of(optimiser).sampling:
        case CurvatureSampling(int(sample), (float() | int()) as gamma, int(every)):
            if min(sample, every) >= 1 and 0 < gamma <= 1:
                return sampling
    message = f"the `sampling` of `{plugin_name(optimiser)}` cannot be `{sampling!r}`"
    advice = "give a `CurvatureSampling` with whole counts from 1, and a `gamma` above 0, up to 1"
    raise error("broken-plugin", message, line_in(code_of(optimiser)), advice)


def _check_elementwise(optimiser: Optimiser) -> None:
    """Refuses an `update` with no scope in which one weight's result depends on the others."""
    body, start = _update_body(optimiser), start_state(optimiser)

    def trial(read: Read) -> list[Any]:
        state, weights = dict(start), []
        for step in range(6):
            if step == 3:
                state = {name: _skip_ahead(start[name], value) for name, value in state.items()}
            given = {name: read(f"{name}{step}") for name in ("weight", "gradient")}
            given[CURVATURE] = abs(read(f"{CURVATURE}{step}"))
            values = {**state, **given, "loss": 1 / (1 + step)}
            state = dict(body(optimiser, values.__getitem__))
            weights.append(state.pop("weight"))
            state.pop(CURVATURE, None)
        return weights

    advice = (
        'set `scope = "tensor"` on its class to give `update` each matrix and vector whole, '
        'or `scope = "network"` to give it all the weights as one vector'
    )
    _refuse_across(optimiser, body, "weights, but has no `scope`", advice, trial)


def _update_body(optimiser: Optimiser) -> Body:
    start, wanted = start_state(optimiser), inspect.signature(optimiser.update).parameters

    def body(plugin: Any, read: Read) -> dict[str, Any]:
        extra = {"loss": read("loss")} if "loss" in wanted else {}
        extra |= {"random": SteadyRandom()} if "random" in wanted else {}  # only ever in a trial
        extra |= {CURVATURE: read(CURVATURE)} if CURVATURE in wanted else {}
        weight, state = plugin.update(
            read("weight"), read("gradient"), _read_state(start, read), **extra
        )
        held = {CURVATURE: read(CURVATURE)} if CURVATURE in wanted else {}
        return {"weight": weight, **_name_new_state(start, state), **held}

    return body


def _skip_ahead(first: Any, now: Any) -> Any:
    """Takes a part of the state after three steps, and moves it far on if it counts steps."""
    counts = all(isinstance(value, int | float) for value in (first, now)) and now == first + 3
    return first + _LATE_STEP - 2 if counts else now


@_recalled
def trace_rule(rule: StoppingRule) -> Formula | Untraced:
    """Traces a formula from the scores and the state to `stop` and the new state."""
    start = start_state(rule)

    def body(plugin: Any, read: Read) -> dict[str, Any]:
        stop, state = plugin.update(_Scores(read), _read_state(start, read))
        return {"stop": stop, **_name_new_state(start, state)}

    return _trace(rule, body, "update")


@_recalled
def trace_schedule(schedule: partial[Any]) -> Formula | Untraced:
    """Traces a formula from `progress` and `epoch` to `factor`."""
    return _trace(
        schedule, lambda plugin, read: {"factor": plugin(read("progress"), read("epoch"))}
    )


@_recalled
def trace_loss(loss: Loss, units: int, read_as: str = "output") -> Formula:
    """Traces a formula from `x` and `target` to `error` and its `slope` by `x`.

    `x` is what `Loss.error` takes, unless a logarithmic loss meets a unit that is no softmax: then
    it is that unit's "probability" or, for a sigmoid, its "net" input.
    """
    if loss.reduction not in ("mean", "sum", "rows"):
        message = f"the `reduction` of `{plugin_name(loss)}` cannot be `{loss.reduction!r}`"
        place = line_in(code_of(loss))
        raise error("broken-plugin", message, place, 'write "mean", "sum" or "rows"')

    def body(plugin: Any, read: Read) -> dict[str, Any]:
        x, target = read("x"), read("target")
        if read_as not in ("net", "probability"):
            return {"error": plugin.error(x, target, units)}
        yes, no = (-softplus(-x), -softplus(x)) if read_as == "net" else (np.log(x), np.log1p(-x))
        return {"error": plugin.error(yes, target, 2) + plugin.error(no, 1 - target, 2)}

    formula = _trace(loss, body, "error")
    if isinstance(formula, Formula):
        return _with_slope(formula, "error")
    advice = (
        "give one output's error, which `reduction` adds up; "
        "work across units belongs in a layer, on the hook `nnspec_layers`"
    )
    refused = _refuse_across(loss, body, "outputs or rows, but `error` is of one", advice)
    raise error("untraced-formula", formula.reason, refused, "a loss must compile, to be derived")


def is_logistic(function: Formula | Untraced | None) -> bool:
    return isinstance(function, Formula) and function.outputs["value"] is sigmoid(symbol("x")).node


def bounds(function: Formula | Untraced | None) -> tuple[float, float]:
    """Finds the range of an activation's values. None stands for softmax."""
    if function is None:
        return 0.0, 1.0
    x = np.append(np.linspace(-20, 20, 801), [-1e6, 1e6, -1e12, 1e12])
    values = np.broadcast_to(function.evaluate("value", x=x), x.shape)
    low, high = (round(float(end), 9) for end in (np.nanmin(values), np.nanmax(values)))
    # Even a logarithm moves by more than 1 between a million and the last two.
    falls, rises = low < np.nanmin(values[:-2]) - 1, high > np.nanmax(values[:-2]) + 1
    return -math.inf if falls else low, math.inf if rises else high


def start_state(plugin: Any) -> dict[str, Any]:
    try:
        return {STATE + name: value for name, value in (plugin.start() or {}).items()}
    except Exception as fault:
        raise plugin_fault(plugin, fault) from fault


def plugin_name(plugin: Any) -> str:
    return str(plugin.func.__name__ if isinstance(plugin, partial) else type(plugin).__name__)


def plugin_fault(plugin: Any, fault: Exception, place: Span | None = None) -> SpecError:
    message = f"the plugin `{plugin_name(plugin)}` failed: {type(fault).__name__}: {fault}"
    advice = "`nnspec plugins check` tries a plugin on its own"
    return error("plugin-failed", message, place, advice)


class _Scores(Mapping[str, Any]):
    """Measures a score only when a rule asks for it."""

    def __init__(self, read: Read) -> None:
        self.read = read

    def __getitem__(self, name: str) -> Any:
        return self.read(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._names() else default

    def _names(self) -> tuple[str, ...]:
        if self.read is symbol:
            raise Untraceable('it asks which scores there are; read them as `scores["train.loss"]`')
        return tuple(self.read("names"))


def _read_state(start: Mapping[str, Any], read: Read) -> dict[str, Any]:
    state = {name.removeprefix(STATE): read(name) for name in start}
    for name, value in state.items():
        if isinstance(start[STATE + name], bool) and isinstance(value, Tracer | np.ndarray):
            state[name] = value != 0
    return state


def _name_new_state(start: Mapping[str, Any], state: Mapping[str, Any] | None) -> dict[str, Any]:
    named = {STATE + name: value for name, value in (state or {}).items()}
    if named.keys() != start.keys():
        raise ValueError("`update` must return a state with the same names as `start`")
    return named


def code_of(plugin: Any) -> CodeType:
    """Finds the code of a plugin's formula, or of one of its methods."""
    methods = (getattr(plugin, name, None) for name in ("func", "update", "error", "step"))
    function = inspect.unwrap(next(filter(None, methods), plugin))
    code: CodeType = getattr(function, "__code__", None) or code_of.__code__
    return code


def _refuse_across(
    plugin: Any, body: Body, cause: str, advice: str, trial: Trial | None = None
) -> Span:
    """Refuses untraced code that works across elements, or returns the line that stops tracing."""
    code = code_of(plugin)
    refused = line_in(code)
    try:
        with np.errstate(all="ignore"):
            body(plugin, symbol)
    except Exception as fault:
        refused = line_in(code, fault)
    trial = trial or (lambda read: list(body(plugin, read).values()))
    if span := line_across_elements(trial, code, refused):
        message = f"`{plugin_name(plugin)}` works across {cause}"
        raise error("not-element-wise", message, span, advice)
    return refused


def _with_slope(formula: Formula, output: str) -> Formula:
    slope = derivative(Tracer(formula.outputs[output]), symbol("x")).node
    return Formula({**formula.outputs, "slope": slope}, formula.settings)


def _trace(
    plugin: Any, body: Body, *methods: str, varying: Sequence[str] = (), also: Any = None
) -> Formula | Untraced:
    def run(lookup: Read | None = None, **values: Any) -> Mapping[str, Any]:
        def read(name: str) -> Any:
            value = values[name] if name in values or lookup is None else lookup(name)
            return value.copy() if isinstance(value, np.ndarray) else value

        paced = with_settings(plugin, {"rate": values[RATE]}) if RATE in values else plugin
        try:
            return body(paced, read)
        except Exception as fault:
            raise plugin_fault(plugin, fault) from fault

    try:
        if also is not None and (fault := impurity(also)):
            raise Untraceable(f"in its derivative, {fault}")
        return trace(plugin, body, *methods, varying=varying)
    except Untraceable as refusal:
        reason = f"`{plugin_name(plugin)}` does not compile: {refusal}"
        return Untraced(PortableFunction(run), reason)
