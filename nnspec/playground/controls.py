"""The page's controls: what each one shows, and how it rewrites the spec."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from typing import Any

import numpy as np

from nnspec.arrays import Floats
from nnspec.compiler.search import is_searched
from nnspec.diagnostics import Diagnostic, error
from nnspec.language.editing import SpecEditor
from nnspec.language.tree import Invocation, Named, Number, Spec, Statement, Syntax, Value, Word
from nnspec.language.vocabulary import LAYERS, british
from nnspec.lowering import epoch_bound
from nnspec.network.layers import Layer
from nnspec.plan import Call
from nnspec.protocols import BatchOptimiser, OptimiserTraits
from nnspec.registry import Plugin, Registry
from nnspec.training.live import LiveRun
from nnspec.wording import as_column, listing, spelt, spelt_call

ARGUMENTS = ("rate", "momentum")  # of an optimiser, which have controls
NEW_LAYER = 4, "tanh"
MOST_WRITTEN_WEIGHTS = 5000
WEIGHT_DIGITS = 4
_OF_RECIPE = ("encode", "split", "network", "train", "stop")  # the statements that it fills in
_SIZED = ("weights", "biases", "mask")  # the settings that must fit a layer's shape
_OF_UPDATES = ("l1", "average", "clip", "dropout")  # which some optimisers cannot take

Errors = Callable[[str], list[Diagnostic]]  # the compiler's, on a text


class Controls:
    """Reads the page's controls from a spec's text, and rewrites the text when one is moved."""

    def __init__(
        self,
        editor: SpecEditor,
        registry: Registry,
        run: LiveRun | None,
        errors: Errors,
        set_aside: dict[str, float],
    ) -> None:
        """`set_aside` keeps the values that one optimiser cannot take, for the next that can."""
        self._set_aside = set_aside
        self.editor, self.registry, self.run, self._errors = editor, registry, run, errors
        self.remarks: list[str] = []  # on what a change did besides what was asked

    def values(self) -> dict[str, Any]:
        """Returns what each control shows, by the control's name."""
        optimiser, arguments = self._read_optimiser()
        layers, train = self._read_hidden_layers(), self.run.plan.train if self.run else None
        batch = self._read_train_setting("batch")
        is_full = isinstance(batch, Word) or (batch is None and train and train.batch is None)
        functions = {function for _, function in layers}
        return {
            "layers": [size for size, _ in layers],
            "activation": functions.pop() if len(functions) == 1 else "",
            "optimiser": optimiser.name if optimiser else "",
            **{name: arguments.get(name) for name in ARGUMENTS},
            "batch": "full"
            if is_full
            else _get_finite_number_or_default(batch, train and train.batch),
            "decay": _get_finite_number_or_default(
                self._read_train_setting("decay"), train.decay if train else 0
            ),
        }

    def set_control(self, name: str, value: Any, layer: int = 0) -> None:
        """Rewrites the spec to set a control to `value`. `layers` adds or removes one layer."""
        if self.editor.spec.first("candidate"):
            raise error("wrong-call", "the controls cannot change a spec that names candidates")
        earlier = self.editor.spec
        self._write_recipe_into_spec()
        if name == "layers":
            self._set_hidden_layer_count(len(self._read_hidden_layers()) + (1 if value > 0 else -1))
        elif name == "units":
            self._write_default_layers()
            self.editor.replace(self._hidden_layer_statements[layer].values[0], spelt(value))
            self._remove_invalid_settings()
        elif name == "activation":
            self._write_default_layers()
            for number in range(len(self._hidden_layer_statements)):
                self.editor.replace(self._hidden_layer_statements[number].values[-1], spelt(value))
        elif name == "optimiser":
            self._set_optimiser(value)
            self._remove_invalid_settings(_OF_UPDATES)
        elif name in ARGUMENTS:
            self._set_optimiser_argument(name, value)
        elif name == "decay" and not value:
            self.remove("train", "decay")
        elif name in ("batch", "decay"):
            self.editor.put("train", name, spelt(value))
        self.report_removed_settings(earlier, name, "hidden")

    def report_removed_settings(self, earlier: Spec, *expected: str) -> None:
        """Tells the user which settings of the `earlier` spec are gone, except those `expected`."""
        before = Counter(_list_setting_names(earlier.statements))
        after = Counter(_list_setting_names(self.editor.spec.statements))
        if removed := [name for name in before - after if name not in expected]:
            self.remarks.append(f"That removed {listing(removed)}. Undo takes it back.")

    def remove(self, block: str, *names: str) -> None:
        """Removes every line of a block that starts with one of these names."""
        while lines := self.editor.lines(block, *names):
            self.editor.remove(lines[0])

    def write_starting_weights(self, start: Floats, changed: Mapping[int, float]) -> None:
        """Writes starting weights into the spec, for each layer whose weights have changed."""
        run, weights = self.run, start.astype(np.float64)
        assert run
        if "recipe" in run.plan.defaults or self.editor.spec.first("candidate"):
            advice = "state one network's layers and its optimiser first"
            raise error("wrong-call", "a candidate's weights cannot be set", help=advice)
        weights[list(changed)] = list(changed.values())
        network, differs = run.setup.task.network, weights != run.first_weights
        differs[list(changed)] = True
        marked = network.unpack(differs)
        pairs = zip(network.layers, run.plan.layers, strict=True)
        stateable = (layer for layer, planned in pairs if planned.has_matrix)
        layers = [x for x in stateable if any(x.any() for x in marked[x.name].values())]
        if sum(map(network.count, layers)) > MOST_WRITTEN_WEIGHTS:
            message = f"the spec would have to hold over {MOST_WRITTEN_WEIGHTS:,} weights"
            raise error("too-large", message, help="use a smaller network")
        if not np.isfinite(weights).all():
            raise error("wrong-call", "some weights are not numbers", help="press Reset first")
        if not self.has_explicit_weights:
            self._write_number_encoders(run)
        self._write_default_layers(with_output=network.output in layers)
        for layer in layers:
            self._write_layer_weights_into_spec(run, layer, weights, differs)

    def unset_free_weights(self) -> None:
        """Removes the spec's written weights and biases, except those that are frozen."""
        while found := self._find_free_weights():
            self._remove_setting(*found)

    def unset_all_weights(self) -> None:
        """Removes the spec's written weights, biases and masks, and whatever froze them."""
        for number in range(len(self._layer_statements)):
            has_numbers = any(map(_is_written, self._layer_statements[number].block))
            names = ("mask", "freeze") if has_numbers else ("mask",)
            while True:
                layer = self._layer_statements[number]
                lines = [x for x in layer.block if _is_written(x) or x.keyword.key in names]
                if not lines:
                    break
                self._remove_setting(layer, lines[0])

    def remove_newly_invalid_lines(self, earlier: str) -> None:
        """Removes the lines of `network`, `train` and `stop` that have errors since `earlier`."""
        editor, faults = self.editor, self._errors(self.editor.text)
        known = {fault.message for fault in self._errors(earlier)} if faults else set()
        while spans := [x.span for x in faults if x.span and x.message not in known]:
            blocks = [x for name in ("network", "train") for x in editor.spec.block(name)]
            lines = [*(x for line in blocks for x in line.block), *blocks, *editor.spec.all("stop")]
            line = next((x for span in spans for x in lines if editor.holds(x, span)), None)
            if line is None:
                return
            self._remove_invalid_line(line)
            faults = self._errors(editor.text)

    def _remove_invalid_line(self, line: Statement) -> None:
        """Removes a line, but keeps what it can: a layer's size, or the bound on the epochs."""
        editor, text = self.editor, self.editor.text_of(line)
        bound = epoch_bound(self.run.plan.stop) if self.run else None
        if (
            line.keyword.key == "stop"
            and bound
            and text != (plain := f"stop when epoch >= {bound}")
        ):
            editor.replace(line, plain)
            self.remarks.append(f"The spec now has `{plain}`.")
        elif line.sources and [editor.text_of(source) for source in line.sources] != ["all"]:
            editor.replace_sources(line, ["all"])
            self.remarks.append("A layer now reads `from all`.")
        else:
            alone = (block for block in editor.spec.statements if block.block == (line,))
            editor.remove(next(alone, line))

    @property
    def has_free_weights(self) -> bool:
        """Whether the spec has written weights or biases that are not frozen."""
        return self._find_free_weights() is not None

    @property
    def needs_full_batch(self) -> bool:
        plugin, _ = self._read_optimiser()
        return plugin is not None and _takes_only_full_batch(plugin)

    def _find_free_weights(self) -> tuple[Statement, Statement] | None:
        for layer in self._layer_statements:
            freezing = (line for line in layer.block if line.keyword.key == "freeze")
            frozen = {x.key for line in freezing for x in line.values if isinstance(x, Word)}
            for line in filter(_is_written, layer.block):
                if line.keyword.key not in frozen:
                    return layer, line
        return None

    @property
    def has_explicit_weights(self) -> bool:
        return any(
            x.keyword.key == "weights" for line in self._layer_statements for x in line.block
        )

    @property
    def _layer_statements(self) -> list[Statement]:
        return self.editor.lines("network", *LAYERS)

    @property
    def _hidden_layer_statements(self) -> list[Statement]:
        return [line for line in self.editor.lines("network", "hidden") if len(line.values) == 2]

    def _read_train_setting(self, setting: str) -> Value | None:
        """Returns a setting of `train`, unless it is unstated or searched."""
        values = [value for line in self.editor.lines("train", setting) for value in line.values]
        return values[0] if values and not is_searched(values[0]) else None

    def _read_hidden_layers(self) -> list[tuple[int, str]]:
        """Returns each hidden layer's units and transfer function."""
        dense = self.run.setup.task.network.dense[:-1] if self.run else ()
        planned = [(layer.size, layer.heads[0].name) for layer in dense]
        if not self._layer_statements:
            return planned
        layers = []
        for number, line in enumerate(self._hidden_layer_statements):
            size, name = planned[number] if number < len(planned) else NEW_LAYER
            plugin = self._find_plugin("activation", line.values[1])
            layers.append(
                (
                    int(_get_finite_number_or_default(line.values[0], size)),
                    plugin.name if plugin else name,
                )
            )
        return layers

    def _find_plugin(self, kind: str, call: Value | None) -> Plugin | None:
        name = call.name if isinstance(call, Invocation) else call
        return self.registry.find(kind, name.text) if isinstance(name, Word) else None

    def _read_optimiser(self) -> tuple[Plugin | None, dict[str, float]]:
        """Returns the optimiser's plugin, with its rate and its momentum if it has them."""
        call, planned = (
            self._read_train_setting("optimiser"),
            self.run and self.run.plan.train.optimiser,
        )
        plugin = self._find_plugin("optimiser", call)
        plugin = plugin or (self.registry.find("optimiser", planned.name) if planned else None)
        if plugin is None:
            return None, {}
        is_planned = planned and planned.name == plugin.name
        known = plugin.defaults | (dict(planned.arguments) if planned and is_planned else {})
        arguments, positions = (
            dict(plugin.defaults if call else known),
            _list_positional_parameter_names(plugin),
        )
        for index, given in enumerate(call.arguments if isinstance(call, Invocation) else ()):
            name = given.name.key if isinstance(given, Named) else positions.get(index, "")
            value = given.value if isinstance(given, Named) else given
            arguments[name] = _get_finite_number_or_default(value, known.get(name))
        return plugin, {k: x for k in ARGUMENTS if isinstance(x := arguments.get(k), int | float)}

    def _set_optimiser(self, name: str) -> None:
        """Writes the named optimiser into the spec, keeping the current rate and momentum."""
        [plugin], (_, arguments) = self.registry.named(name, "optimiser"), self._read_optimiser()
        self._set_aside |= arguments
        kept = {key: self._set_aside[key] for key in plugin.defaults if key in self._set_aside}
        shown = {key: plugin.defaults[key] for key in ARGUMENTS if key in plugin.defaults}
        # The default layers and the default batch depend on the optimiser.
        batch, needed_full_batch = self.values()["batch"], self.needs_full_batch
        self._write_default_layers(with_output=not self._read_hidden_layers())
        self.editor.put("train", "optimiser", spelt_call(plugin.name, shown | kept))
        if _takes_only_full_batch(plugin):
            if self.editor.lines("train", "batch"):
                self.editor.put("train", "batch", "full")
            if batch not in ("full", None):
                self._set_aside["batch"] = batch
                self.remarks.append(f"`{plugin.name}` takes the full batch.")
        elif (earlier := self._set_aside.pop("batch", None)) and needed_full_batch:
            self.editor.put("train", "batch", spelt(earlier))
        elif batch and not self.editor.lines("train", "batch"):
            self.editor.put("train", "batch", spelt(batch))

    def _set_optimiser_argument(self, name: str, value: float) -> None:
        plugin, arguments = self._read_optimiser()
        if plugin is None:
            raise error("wrong-call", "the spec has no optimiser", help="choose one first")
        if call := self._read_train_setting("optimiser"):
            places = {key: index for index, key in _list_positional_parameter_names(plugin).items()}
            self.editor.put_argument(call, name, spelt(value), places.get(name))
        else:
            planned = self.run.plan.train.optimiser if self.run else None
            others = planned.arguments.items() if planned else ()
            arguments |= {key: x for key, x in others if x != plugin.defaults.get(key)}
            arguments[name] = value
            self.editor.put("train", "optimiser", spelt_call(plugin.name, arguments))

    def _set_hidden_layer_count(self, depth: int) -> None:
        self._write_default_layers(with_output=depth == 0)
        last = self._last_hidden_layer_name
        if len(lines := self._hidden_layer_statements) > max(0, depth):
            self.editor.remove(lines[-1])
        elif lines and len(lines) < depth:
            self.editor.add_after(lines[-1], "hidden {} {}".format(*lines[-1].values))
        elif len(lines) < depth:
            self._add_layer("hidden {} {}".format(*NEW_LAYER))
        if lines:
            self._rename_layer_source(last, self._last_hidden_layer_name)
        self._remove_invalid_settings()

    @property
    def _last_hidden_layer_name(self) -> str:
        lines = self._hidden_layer_statements
        return (
            str(lines[-1].alias or f"hidden{len(lines)}")
            if lines
            else self._layer_name_before_hidden
        )

    @property
    def _layer_name_before_hidden(self) -> str:
        """The name of what feeds the first hidden layer: a leading plugin layer, or "input"."""
        layers = takewhile(lambda layer: layer.plugin, self.run.plan.layers if self.run else ())
        return ["input", *(layer.name for layer in layers)][-1]

    def _rename_layer_source(self, old: str, new: str) -> None:
        for number in range(len(self._layer_statements)):
            line = self._layer_statements[number]
            names = list(map(self.editor.text_of, line.sources))
            redirected = [new if name.lower() == old.lower() else name for name in names]
            if redirected != names:
                self.editor.replace_sources(line, dict.fromkeys(redirected))

    def _remove_invalid_settings(self, names: tuple[str, ...] = _SIZED) -> None:
        had_weights = self.has_explicit_weights
        while misfit := self._find_invalid_setting(names):
            self._remove_setting(*misfit)
            if had_weights and not self.has_explicit_weights and self.run:
                self._write_number_encoders(self.run)
                had_weights = False

    def _find_invalid_setting(self, names: tuple[str, ...]) -> tuple[Statement, Statement] | None:
        owners = [*self._layer_statements, *self.editor.spec.all("train")]
        settings = [(x, line) for x in owners for line in x.block if line.keyword.key in names]
        for fault in self._errors(self.editor.text) if settings else ():
            for owner, line in settings:
                if fault.span and self.editor.holds(line, fault.span):
                    return owner, line
        return None

    def _remove_setting(self, owner: Statement, line: Statement) -> None:
        if len(owner.block) == 1:
            self.editor.remove_block(owner)
        else:
            self.editor.remove(line)

    def _write_recipe_into_spec(self) -> None:
        """Writes the displayed network's settings into the spec, if the recipe supplied them."""
        run, editor = self.run, self.editor
        if not (run and "recipe" in run.plan.defaults and run.compiled.text == editor.text):
            return
        whole = SpecEditor(run.compiled.to_spec(run.plan))
        for keyword in _OF_RECIPE:
            old, new = editor.spec.first(keyword), whole.spec.first(keyword)
            if old and new:
                editor.replace(old, whole.text_of(new))
            elif new:
                editor.append(whole.text_of(new))
        if search := editor.spec.first("search"):
            editor.remove(search)
        self.remarks.append("The spec now states the network in view, in place of the recipe.")

    def _add_layer(self, line: str) -> None:
        if output := self.editor.lines("network", "output"):
            self.editor.add_before(output[0], line)
        else:
            self.editor.add_to("network", line)

    def _write_default_layers(self, with_output: bool = False) -> None:
        if not self._layer_statements:
            for size, function in self._read_hidden_layers():
                self._add_layer(f"hidden {size} {function}")
        if with_output and not self.editor.lines("network", "output"):
            self.editor.add_to("network", "output")

    def _write_number_encoders(self, run: LiveRun) -> None:
        """Writes the default number encoders into the spec, so that adding weights keeps them."""

        def is_default(name: str, kind: str) -> bool:
            return kind == "number" and f"encode.{name}" in run.plan.defaults

        usual = [x.encoders[0] for x in run.plan.inputs if is_default(x.columns[0], x.kind)]
        lines: dict[str, Call | None] = {"numbers": usual[0]} if usual else {}
        targets = [target for target in run.plan.targets if is_default(target.name, target.kind)]
        lines |= {as_column(target.name): target.encoder for target in targets}
        for columns, call in lines.items():
            assert call
            defaults = self.registry.named(call.name, "encoder")[0].defaults
            given = {key: x for key, x in call.arguments.items() if x != defaults[key]}
            self.editor.add_to("encode", f"{columns}: {spelt_call(call.name, given)}")

    def _write_layer_weights_into_spec(
        self, run: LiveRun, layer: Layer, weights: Floats, differs: Floats
    ) -> None:
        network = run.setup.task.network
        number = network.layers.index(layer)
        planned, slots = run.plan.layers[number], network.parameters[layer.name]
        for name in ("weights", "biases") if planned.has_biases else ("weights",):
            values, stated = slots[name].view(weights), getattr(planned, name)
            rounded = np.vectorize(lambda x: float(f"{x:.{WEIGHT_DIGITS}g}"))(values)
            if stated is not None:  # what was typed, and has not moved, stays exact
                if not (moved := slots[name].view(differs)).any():
                    continue
                rounded = np.where(moved, rounded, stated)
            line = self._layer_statements[number]
            rows = ",\n ".join(map(spelt, rounded.tolist()))
            text = f"[{rows}]" if name == "weights" else spelt(rounded.tolist())
            if old := [x for x in line.block if x.keyword.key == name and x.values]:
                self.editor.replace(old[0].values[0], text)
            else:
                self.editor.add_within(line, f"{name} {text}")


def _is_written(line: Statement) -> bool:
    """Whether a layer's setting gives weights or biases as numbers, as `biases none` does not."""
    has_word = any(isinstance(value, Word) for value in line.values)
    return line.keyword.key in ("weights", "biases") and not has_word


def _takes_only_full_batch(plugin: Plugin) -> bool:
    is_whole = issubclass(plugin.definition, BatchOptimiser)
    return is_whole or OptimiserTraits.of(plugin.definition).full_batch


def _list_setting_names(part: object, is_optimiser: bool = False) -> Iterator[str]:
    """Yields the name of each statement, search and optimiser argument in a syntax tree."""
    if isinstance(part, Statement):
        is_optimiser = british(part.keyword.text) == "optimiser"
        yield british(part.keyword.text)
        part = part.values, part.block
    elif is_searched(part):
        is_optimiser = False  # its options' arguments go with it
        yield part.name.key
    elif isinstance(part, Named) and is_optimiser:
        yield part.name.key
    if isinstance(part, Syntax):
        part = tuple(child for _, child in part.children())
    for child in part if isinstance(part, tuple) else ():
        yield from _list_setting_names(child, is_optimiser)


def _list_positional_parameter_names(plugin: Plugin) -> dict[int, str]:
    return dict(enumerate(x.name for x in plugin.parameters if x.positional))


def _get_finite_number_or_default(value: Value | None, otherwise: Any) -> Any:
    return value.value if isinstance(value, Number) and math.isfinite(value.value) else otherwise
