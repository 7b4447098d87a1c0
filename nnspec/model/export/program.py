"""A whole model as one program: its graph, with each member's weights written into its own copy."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from nnspec.arrays import Floats
from nnspec.dataset.levels import TargetInversion
from nnspec.diagnostics import error
from nnspec.encoding import Affine, Decoded, Output, Units
from nnspec.encoding.forms import columns_of
from nnspec.formula import Formula, Node, Untraced
from nnspec.formula.node import ZERO, apply, constant, fold, substitute, variable, variables
from nnspec.graph import Graph, Operation, Parameter, builder
from nnspec.graph import operations as op
from nnspec.graph.views import factors
from nnspec.model.answers import confidence
from nnspec.model.export import pictures
from nnspec.model.export.checks import list_checks
from nnspec.model.export.inputs import CellInputs
from nnspec.model.export.steps import (
    CellLeaf,
    ChannelJoin,
    ExportProgram,
    FixedDense,
    ProgramResult,
    ProgramTarget,
    pick_source_elements,
    wrap_constant_in_map,
)
from nnspec.model.parts import ModelParts
from nnspec.model.predicting.predictions import AMBIGUOUS_LABEL, Titles, name_prediction_columns
from nnspec.model.predicting.rows import make_recovered_level_outputs
from nnspec.network.committee import Committee

MOST_COPIES = 10_000_000  # the constants that an export may hold beyond the model's own weights
MOST_TERMS = 1_000_000  # beside those of dense layers, in a format that has no loops


def program_of(
    model: ModelParts,
    taken: Iterable[str] = (),
    reads_text: bool = False,
    by_column: bool = False,
    batched: bool = False,
    checked: bool = False,
    withheld: Mapping[str, frozenset[str]] | None = None,
) -> ExportProgram:
    """Returns the model as a straight list of steps for export, whose names avoid `taken`.

    A model of pictures takes each as one array, unless the format reads `by_column`.
    With `batched`, one step encodes all the like columns, and not a step each.
    Only a `checked` program has checks. It has neither the `withheld` labels nor their weights.
    """
    for head in (head for layer in model.network.layers for head in layer.heads):
        if isinstance(head.function, Untraced):
            cause = f"the activation `{head.name}` is not a traced formula"
            message = f"{cause}, so it cannot be exported"
            raise error("untraced-export", message, help=head.function.reason)
    data, targets = model.prediction_data, model.encoding.targets
    inputs = CellInputs(model.encoding, model.source, data, reads_text, withheld)
    pixels = () if by_column else _find_picture_columns(model)
    picture = inputs.describe_picture(pixels, model.network.input_shape)
    levels = make_recovered_level_outputs(model, data)
    units = inputs.batched_units() if batched and not picture else inputs.units(picture)
    graph = replace(model.graph, targets=targets, inputs=Units.of(units), raw=inputs)
    answers = {target.name: answer for target, answer in zip(targets, graph.decoded, strict=True)}
    outputs, decoded = [*targets, *levels.values()], list(graph.decoded)
    decoded += [
        _recover_level_from_target(inputs, level, answers[level.target]) for level in levels
    ]
    names = name_prediction_columns(outputs, inputs.columns)
    titled = list(zip(outputs, names, decoded, strict=True))
    results = [result for target in titled for result in _make_target_results(*target)]
    if lacks_past := inputs.lacks_past():
        results = [_blank_if_no_history(result, lacks_past) for result in results]
    moments = {
        graph.layers[layer.name].net: [
            model.network.parameters[layer.name][x] for x in layer.moments[:2]
        ]
        for layer in model.network.layers
        if layer.moments
    }
    checks = list(list_checks(model, inputs)) if checked else []
    wanted = [units, *(x.source for x in results), *(x.source for x in checks)]
    roots = _unroll_committee(wanted, model.committee, moments)
    if idle := inputs.list_idle_units():
        roots = _erase_idle_weights(roots, idle)
    unrolled = dict(zip(wanted, roots, strict=True))
    steps = op.walk(roots)
    _check_broadcast_size(steps, model.committee)
    read = {step.column for step in steps if isinstance(step, CellLeaf)}
    columns = list(inputs.columns.values())
    if picture:
        others = inputs.columns.keys() - picture.pixels
        columns = [picture, *(column for column in columns if column.name in others)]
    program = ExportProgram(
        (*columns, *(x for x in inputs.offsets.values() if x in read)),
        tuple(steps),
        tuple(replace(x, source=unrolled[x.source]) for x in results),
        roots[0],
        tuple(ProgramTarget(output, titles, x.extremes) for output, titles, x in titled),
        tuple(replace(x, source=unrolled[x.source]) for x in checks),
    )
    return program.rewritten(lambda step: step, taken)


def program_without_loops(model: ModelParts, what: str, taken: Iterable[str] = ()) -> ExportProgram:
    """Returns the program for a format that writes out every element, unless it is too long."""
    program = program_of(model)
    _check_term_count(program, what)
    if program.picture:  # only now, since thousands of columns take seconds to write out
        _check_term_count(program := program_of(model, by_column=True), what)
    return program.rewritten(pictures.expand_picture_step, taken)


def _check_term_count(program: ExportProgram, what: str) -> None:
    if (count := sum(map(_count_terms, program.steps))) > MOST_TERMS:
        message = f"{what} would have {count:,} terms, and the limit is {MOST_TERMS:,}"
        raise error("export-limit", message, help="export it as ONNX, C, Python or JavaScript")


def _count_terms(step: Operation) -> int:
    match step:
        case op.MatMul(shape=(_, _, depth, _)):
            return step.size * depth
        case op.Pooling(windows=windows):
            return step.size * windows.taps
        case op.Windowed(windows=windows):
            return step.size * windows.depth
        case op.Reduce():
            return step.source.size
    return step.size if isinstance(step, op.Map | op.Take | op.Pad | ChannelJoin) else 0


def _find_picture_columns(model: ModelParts) -> tuple[str, ...]:
    """Returns the picture's columns in order, if exports take the picture as one array.

    There are none for flat layers on a picture that its reader declares to be tabular.
    """
    network, picture, encoding = model.network, model.source.picture, model.encoding
    is_table = picture and picture.is_tabular and not any(x.axes for x in network.layers)
    if is_table or not network.input_shape:
        return ()
    forms = [form for form in encoding.forms for _ in range(form.size)]
    for layer in sorted(network.layers, key=lambda layer: not layer.axes):
        runs = [source for source in layer.sources if isinstance(source, range)]
        for units in (*runs, chain(*runs)):  # in a blend, there may be a run for each pixel
            pixels = [forms[unit] for unit in units]
            are_numbers = all(isinstance(x, Affine) and len(x.columns) == 1 for x in pixels)
            if are_numbers and len(pixels) == math.prod(network.input_shape):
                return tuple(columns_of(form)[0] for form in pixels)
    return ()


def _recover_level_from_target(
    inputs: CellInputs, level: TargetInversion, target: Decoded
) -> Decoded:
    value, *ends = (inputs.level(level, end) for end in (target.value, *(target.bounds or ())))
    if not ends:
        return Decoded(value)
    low = builder.elementwise(f"{level.name}_low", np.minimum, *ends)
    high = builder.elementwise(f"{level.name}_high", np.maximum, *ends)
    return Decoded(value, bounds=(low, high))


def _blank_if_no_history(result: ProgramResult, lacks_past: Operation) -> ProgramResult:
    """Returns the result, changed to NaN or an empty label where `lacks_past` is 1."""
    blank = len(result.labels) or np.nan
    name, given = f"{result.source.name}_given", (result.source, lacks_past)
    source = builder.elementwise(name, lambda x, no: np.where(no == 1, blank, x), *given)
    return replace(result, source=source, labels=result.labels and (*result.labels, ""))


def _check_broadcast_size(steps: Sequence[Operation], committee: Committee) -> None:
    """Refuses a model whose broadcast parameters would be written out too many times."""
    constants = sum(step.size for step in steps if isinstance(step, op.Constant))
    if (count := constants - committee.members.size) > MOST_COPIES:
        cause = f"an export of this model would hold {count:,} copies of its weights"
        message = f"{cause}, and the limit is {MOST_COPIES:,}"
        advice = "in its layers, multiply with `@` where they now broadcast a parameter"
        raise error("export-limit", message, help=advice)


def _unroll_committee(
    outputs: Sequence[Operation],
    committee: Committee,
    moments: Mapping[Operation, Sequence[Parameter]],
) -> list[Operation]:
    """Returns the outputs with the committee unrolled: each member gets its own constant steps.

    `moments` has the running means and variances of each step that normalises.
    """
    order, members = op.walk(outputs), committee.members
    learned = op.learned(order)
    copies: dict[Operation, list[Operation]] = {}
    for step in order:
        if isinstance(step, op.Tally):
            copies[step] = [_unroll_tally(step, copies[step.source], committee.votes.tolist())]
            continue
        copies[step] = []
        for number, weights in enumerate(members if step in learned else members[:1]):
            sources = tuple(copies[x][number if x in learned else 0] for x in step.sources)
            prefix = f"member{number + 1}_" if step in learned and len(members) > 1 else ""
            copy = replace(step, name=prefix + step.name, sources=sources)
            copy = _simplify(copy, weights)
            if step in moments:
                copy = pictures.recognise_normalisation(
                    copy, *(x.view(weights) for x in moments[step])
                )
            copies[step].append(copy)
    return [wrap_constant_in_map(copies[output][0]) for output in outputs]


def _erase_idle_weights(roots: Sequence[Operation], idle: Mapping[int, float]) -> list[Operation]:
    """Returns the roots without the weights from the `idle` elements of the first, the input units.

    Those elements never change, so what they add to a layer joins its biases.
    """
    fixed = {roots[0]: [idle.get(unit, math.nan) for unit in range(roots[0].size)]}

    def erase(step: Operation) -> Operation:
        if fixed.keys().isdisjoint(step.sources):
            return step
        values = {x: fixed.get(x) or [math.nan] * x.size for x in step.sources}
        if isinstance(step, op.Slice | op.Take | op.Join):
            fixed[step] = list(pick_source_elements(step, values))
        if not isinstance(step, FixedDense):
            return step
        given = np.array(values[step.sources[0]])
        biases = step.biases + step.weights @ np.nan_to_num(given)
        return replace(step, weights=np.where(np.isnan(given), step.weights, 0), biases=biases)

    erased = op.rewritten(roots, erase)
    return [erased[root] for root in roots]


def _unroll_tally(
    tally: op.Tally, sources: Sequence[Operation], votes: Sequence[float]
) -> Operation:
    total, operands = constant(tally.start), {f"x{n}": source for n, source in enumerate(sources)}
    step = tally.formula.outputs["value"]
    for name, vote in zip(operands, votes, strict=True):
        given = {"total": total, "x": variable(name), "vote": constant(vote)}
        total = substitute(step, {variable(k): v for k, v in given.items()})
    formula = Formula({"value": fold([total], _simplify_sum)[total]})
    return builder.apply(tally.name, formula, operands)


def _simplify(step: Operation, flat: Floats) -> Operation:
    """Rewrites an operation as one that exports support, with the weights `flat` filled in."""

    def filled(values: Parameter | Floats) -> Floats:
        return values.view(flat) if isinstance(values, Parameter) else values

    if not isinstance(step, CellLeaf) and all(isinstance(x, op.Constant) for x in step.sources):
        return _fold_constant(step, flat)
    match step:
        case op.Dense(connections=connections):
            weights = np.hstack([filled(x.matrix)[:, x.selection] for x in connections])
            parts = list(map(wrap_constant_in_map, step.sources))
            source = builder.join(f"{step.name.removesuffix('_net')}_sources", parts)
            biases = filled(step.biases)
            return FixedDense(step.name, step.size, (source,), weights=weights, biases=biases)
        case op.Join():
            return replace(step, sources=tuple(map(wrap_constant_in_map, step.sources)))
        case op.MatMul():
            return _rewrite_product_as_dense(step) or step
        case op.Map():
            return _simplify_map(step, flat)
        case op.Take():
            return pictures.recognise_channel_join(step)
        case op.Convolution():
            return pictures.embed_convolution_kernels(step, flat.dtype)
    return step


def _fold_constant(step: Operation, flat: Floats) -> Operation:
    return builder.constant(step.name, Graph({"value": step}).values({}, flat)[step])


def _shorten_repeating_constant(step: Operation) -> Operation:
    """Cuts a constant down to the shortest run that it repeats."""
    if not isinstance(step, op.Constant):
        return step
    lengths = np.arange(1, step.size // 2 + 1)
    for length in lengths[step.size % lengths == 0].tolist():
        if np.array_equal(step.values[length:], step.values[:-length]):
            return builder.constant(step.name, step.values[:length])
    return step


def _rewrite_product_as_dense(product: op.MatMul) -> Operation | None:
    """Rewrites the product of a vector and a matrix of finite constants, or returns None."""
    left, right = factors(product)
    for (matrix, places), (vector, _) in ((left, right), (right.transposed, left)):
        is_vector = vector.size == places.shape[-1]
        if is_vector and isinstance(matrix, op.Constant) and np.isfinite(matrix.values).all():
            weights, zeros = matrix.values[places[0]], np.zeros(product.size)
            return FixedDense(product.name, product.size, (vector,), weights=weights, biases=zeros)
    return None


def _simplify_map(step: op.Map, flat: Floats) -> Operation:
    """Returns the Map with each subexpression of constants worked out in advance."""
    operands = step.operands
    fixed = {variable(name) for name, x in operands.items() if isinstance(x, op.Constant)}

    def mapped(node: Node, size: int = 0) -> op.Map:
        read = {name: operands[name] for name in sorted(variables(node))}
        return builder.apply(step.name, Formula({"value": node}), read, size=size)

    def visit(old: Node, arguments: list[Node]) -> Node:
        node = _simplify_sum(old, arguments)
        varying = {x for x in node.arguments if x.varies}
        if node.is_boolean or not varying or not varying <= fixed:
            return node
        operands[name := f"fixed:{len(fixed)}"] = _fold_constant(mapped(node), flat)
        fixed.add(variable(name))
        return variable(name)

    node = fold([step.node], visit)[step.node]
    same = operands[node.value] if node.operation == "variable" else None
    if same and same.size == step.size:
        return same
    operands = {name: _shorten_repeating_constant(source) for name, source in operands.items()}
    return pictures.merge_map_into_previous_step(mapped(node, step.size))


def _simplify_sum(node: Node, arguments: list[Node]) -> Node:
    """Rebuilds the node on `arguments`, simplifying `x + 0` to `x` and `x + -2` to `x - 2`."""
    if node.operation in ("add", "subtract"):
        left, right = arguments
        if right.equals(0) or (left is ZERO and node.operation == "add"):
            return left if right.equals(0) else right
        if right.operation == "constant" and right.value < 0:
            opposite = "add" if node.operation == "subtract" else "subtract"
            return apply(opposite, left, constant(-right.value))
    return apply(node.operation, *arguments) if arguments else node


def _make_target_results(
    target: Output, titles: Titles, decoded: Decoded
) -> Iterator[ProgramResult]:
    name, labels, value, strengths = target.name, target.classes, decoded.value, decoded.strengths
    if target.may_be_ambiguous:
        last, labels = len(labels), (*labels, AMBIGUOUS_LABEL)
        value = builder.elementwise(f"{name}_label", lambda x: np.where(x < 0, last, x), value)
    style, ends = target.style, zip(titles.bounds, decoded.bounds or (), strict=True)
    for title, source in [(titles.predicted, value), *ends]:
        yield ProgramResult(title, (title,), source, labels, style.is_date, is_time=style.is_time)
    if strengths is not None:
        yield ProgramResult(titles.confidence, (titles.confidence,), confidence(name, decoded))
        yield ProgramResult(titles.strengths, titles.classes, strengths, by_class=True)
