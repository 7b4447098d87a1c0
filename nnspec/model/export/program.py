"""A whole model as one program: its graph, with each member's weights written into its own copy."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nnspec.arrays import Floats
from nnspec.committee import Committee
from nnspec.dataset.levels import Level
from nnspec.diagnostics import error
from nnspec.encoding import Decoded, Output, Units
from nnspec.formula import Formula, Node, Untraced
from nnspec.formula.node import ZERO, apply, constant, fold, substitute, variable, variables
from nnspec.graph import Graph, Operation, Parameter, builder
from nnspec.graph import operations as op
from nnspec.graph.views import factors
from nnspec.model.answers import confidence
from nnspec.model.export.inputs import Inputs
from nnspec.model.export.names import Names
from nnspec.model.export.steps import Cell, ExportProgram, FixedDense, ProgramResult
from nnspec.model.parts import ModelParts
from nnspec.model.predicting.predictions import AMBIGUOUS_LABEL, Titles, titles_for
from nnspec.model.predicting.rows import shown_levels

MOST_COPIES = 10_000_000  # the constants that an export may hold beyond the model's own weights


def program_of(
    model: ModelParts, taken: Iterable[str] = (), reads_text: bool = False
) -> ExportProgram:
    """Lists the steps, with names not `taken`. See `Inputs` for `reads_text`."""
    for head in (head for layer in model.network.dense for head in layer.heads):
        if isinstance(head.function, Untraced):
            message = (
                f"the activation `{head.name}` is not a traced formula, so it cannot be exported"
            )
            raise error("untraced-export", message, help=head.function.reason)
    data, targets = model.answering_data, model.encoding.targets
    inputs, levels = (
        Inputs(model.encoding, model.source, data, reads_text),
        shown_levels(model, data),
    )
    units = inputs.units()
    graph = replace(model.graph, targets=targets, inputs=Units.of(units))
    answers = {target.name: own for target, own in zip(targets, graph.decoded, strict=True)}
    outputs, decoded = [*targets, *levels.values()], list(graph.decoded)
    decoded += [_decoded_level(inputs, level, answers[level.target]) for level in levels]
    titled = zip(outputs, titles_for(outputs, inputs.columns), decoded, strict=True)
    results = [x for output, titles, own in titled for x in _results(output, titles, own)]
    if lacks_past := inputs.lacks_past():
        results = [_blanked(result, lacks_past) for result in results]
    roots = _written_out([units, *(result.source for result in results)], model.committee)
    _check_copies(roots, model.committee)
    names = Names(taken)
    steps = op.rewritten(roots, lambda each: replace(each, name=names.claim(each.name)))
    read = {step.column for step in steps if isinstance(step, Cell)}
    return ExportProgram(
        (*inputs.columns.values(), *(x for x in inputs.offsets.values() if x in read)),
        tuple(steps.values()),
        tuple(replace(x, source=steps[root]) for x, root in zip(results, roots[1:], strict=True)),
        steps[roots[0]],
    )


def _decoded_level(inputs: Inputs, level: Level, target: Decoded) -> Decoded:
    value, *ends = (inputs.level(level, own) for own in (target.value, *(target.bounds or ())))
    if not ends:
        return Decoded(value)
    low, high = (
        builder.elementwise(f"{level.name}_{name}", pick, *ends)
        for name, pick in (("low", np.minimum), ("high", np.maximum))
    )
    return Decoded(value, bounds=(low, high))


def _blanked(result: ProgramResult, lacks_past: Operation) -> ProgramResult:
    """Gives the result that is NaN, or an empty label, for a row that looks back at a gap."""
    blank = len(result.labels) or np.nan
    source = builder.elementwise(
        f"{result.source.name}_given",
        lambda x, no: np.where(no == 1, blank, x),
        result.source,
        lacks_past,
    )
    return replace(result, source=source, labels=result.labels and (*result.labels, ""))


def _check_copies(roots: Sequence[Operation], committee: Committee) -> None:
    """A parameter that a layer broadcasts is written out once for each use of each element."""
    constants = sum(each.size for each in op.walk(roots) if isinstance(each, op.Constant))
    if (count := constants - committee.members.size) > MOST_COPIES:
        message = (
            f"an export of this model would hold {count:,} copies of its weights, "
            f"and the limit is {MOST_COPIES:,}"
        )
        advice = "in its layers, multiply with `@` where they now broadcast a parameter"
        raise error("export-limit", message, help=advice)


def _written_out(outputs: Sequence[Operation], committee: Committee) -> list[Operation]:
    """The outputs, with a copy for each member of whatever its weights decide."""
    order, members = op.walk(outputs), committee.members
    own = op.learned(order)
    copies: dict[Operation, list[Operation]] = {}
    for each in order:
        if isinstance(each, op.Pool):
            copies[each] = [_pooled(each, copies[each.source], committee.votes.tolist())]
            continue
        copies[each] = []
        for number, weights in enumerate(members if each in own else members[:1]):
            sources = tuple(copies[x][number if x in own else 0] for x in each.sources)
            prefix = f"member{number + 1}_" if each in own and len(members) > 1 else ""
            copy = replace(each, name=prefix + each.name, sources=sources)
            copies[each].append(_simplest(copy, weights))
    return [_for_each_row(copies[each][0]) for each in outputs]


def _pooled(pool: op.Pool, sources: Sequence[Operation], votes: Sequence[float]) -> Operation:
    total, operands = constant(pool.start), {f"x{n}": each for n, each in enumerate(sources)}
    step = pool.formula.outputs["value"]
    for name, vote in zip(operands, votes, strict=True):
        given = {"total": total, "x": variable(name), "vote": constant(vote)}
        total = substitute(step, {variable(k): v for k, v in given.items()})
    formula = Formula({"value": fold([total], _tidied)[total]})
    return builder.apply(pool.name, formula, operands)


def _simplest(each: Operation, flat: Floats) -> Operation:
    """The operation in the few forms that the formats write."""

    def filled(values: Parameter | Floats) -> Floats:
        return values.view(flat) if isinstance(values, Parameter) else values

    if not isinstance(each, Cell) and all(isinstance(x, op.Constant) for x in each.sources):
        return _worked_out(each, flat)
    match each:
        case op.Dense(connections=connections):
            weights = np.hstack([filled(own.matrix)[:, own.selection] for own in connections])
            parts = list(map(_for_each_row, each.sources))
            source = builder.join(f"{each.name.removesuffix('_net')}_sources", parts)
            biases = filled(each.biases)
            return FixedDense(each.name, each.size, (source,), weights=weights, biases=biases)
        case op.Join():
            return replace(each, sources=tuple(map(_for_each_row, each.sources)))
        case op.MatMul():
            return _as_dense(each) or each
        case op.Map():
            return _simplest_map(each, flat)
    return each


def _worked_out(each: Operation, flat: Floats) -> Operation:
    """The constant that an operation on parameters and constants comes to."""
    return builder.constant(each.name, Graph({"value": each}).values({}, flat)[each])


def _for_each_row(each: Operation) -> Operation:
    """A constant as an ordinary step, since only a Map or a MatMul may read one."""
    if not isinstance(each, op.Constant):
        return each
    return builder.apply(each.name, Formula({"value": variable("x")}), {"x": each})


def _as_dense(product: op.MatMul) -> Operation | None:
    """For the product of a vector and a matrix of finite constants."""
    left, right = factors(product)
    for (matrix, places), (vector, _) in ((left, right), (right.transposed, left)):
        is_vector = vector.size == places.shape[-1]
        if is_vector and isinstance(matrix, op.Constant) and np.isfinite(matrix.values).all():
            weights, zeros = matrix.values[places[0]], np.zeros(product.size)
            return FixedDense(product.name, product.size, (vector,), weights=weights, biases=zeros)
    return None


def _simplest_map(each: op.Map, flat: Floats) -> Operation:
    """With any part of its formula that reads only constants as one more constant."""
    operands = each.operands
    fixed = {variable(name) for name, x in operands.items() if isinstance(x, op.Constant)}

    def mapped(node: Node, size: int = 0) -> Operation:
        read = {name: operands[name] for name in sorted(variables(node))}
        return builder.apply(each.name, Formula({"value": node}), read, size=size)

    def visit(old: Node, arguments: list[Node]) -> Node:
        node = _tidied(old, arguments)
        varying = {x for x in node.arguments if x.varies}
        if node.is_boolean or not varying or not varying <= fixed:
            return node
        operands[name := f"fixed:{len(fixed)}"] = _worked_out(mapped(node), flat)
        fixed.add(variable(name))
        return variable(name)

    node = fold([each.node], visit)[each.node]
    same = operands[node.value] if node.operation == "variable" else None
    return same if same and same.size == each.size else mapped(node, each.size)


def _tidied(node: Node, arguments: list[Node]) -> Node:
    """Sums as a person would write them: with no 0, and no sign after a sign."""
    if node.operation in ("add", "subtract"):
        left, right = arguments
        if right.equals(0) or (left is ZERO and node.operation == "add"):
            return left if right.equals(0) else right
        if right.operation == "constant" and right.value < 0:
            opposite = "add" if node.operation == "subtract" else "subtract"
            return apply(opposite, left, constant(-right.value))
    return apply(node.operation, *arguments) if arguments else node


def _results(target: Output, titles: Titles, decoded: Decoded) -> Iterator[ProgramResult]:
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
