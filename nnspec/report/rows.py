"""Every row of a tiny table, with the model's answer."""

from collections.abc import Iterator

from nnspec.arrays import Floats
from nnspec.encoding import Output
from nnspec.graph import Graph
from nnspec.graph.builder import join
from nnspec.model import Answer, Model
from nnspec.model.answers import AnswerGraph
from nnspec.report.tables import Styled, TextTable, figure, label
from nnspec.table import Table

MOST_ROWS, MOST_COLUMNS, MOST_OUTPUTS = 16, 8, 4

HeadedCells = tuple[str, list[Styled]]


def every_row(model: Model, table: Table) -> TextTable | None:
    """None unless the table is tiny."""
    encoding = model.encoding
    width = len(encoding.fields) + len(encoding.targets)
    if len(table) > MOST_ROWS or width > MOST_COLUMNS or encoding.windows:
        return None
    graph = AnswerGraph(model.network, model.committee, encoding.targets, encoding.units)
    raw, committee = encoding.raw.read(table, None), model.committee
    outputs = Graph({"units": join("units", graph.units)})(
        raw, None, committee.weights, committee.votes
    )
    columns = [_as_written(table, field.name) for field in encoding.fields]
    actual = encoding.actual_values(table).T
    for each in zip(encoding.targets, model.answers(table), actual, strict=True):
        columns += _target_columns(table, outputs["units"].T, *each)
    headings, cells = zip(*columns, strict=True)
    return TextTable(headings, list(zip(*cells, strict=True)), left=0)


def _as_written(table: Table, name: str) -> HeadedCells:
    return label(name), [Styled(label(cell or "?")) for cell in table[name].texts()]


def _target_columns(
    table: Table, outputs: Floats, target: Output, answer: Answer, actual: Floats
) -> Iterator[HeadedCells]:
    def named(index: float) -> str:
        return label(target.classes[int(index)]) if index >= 0 else "ambiguous"

    if len(target.columns) == 1:
        yield _as_written(table, target.columns[0])
    else:
        yield label(target.name), [Styled(named(index)) for index in actual]
    if target.kind == "number":
        yield "predicted", [Styled(figure("value", value)) for value in answer.value]
        return
    pairs = zip(answer.value, actual, strict=True)
    yield (
        "predicted",
        [Styled(named(said), "green" if said == true else "red") for said, true in pairs],
    )
    if len(target.units) <= MOST_OUTPUTS:
        rows = (" ".join(f"{unit:z.4f}" for unit in row) for row in outputs[:, target.units])
        yield "outputs" if len(target.units) > 1 else "output", [Styled(row, "dim") for row in rows]
