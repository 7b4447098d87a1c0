"""The checks by which an export tells that a row is unlike those of training."""

from collections.abc import Iterator

from nnspec.dataset import time_columns
from nnspec.dataset.learnt_codes import find_recodings
from nnspec.model.export.inputs import CellInputs
from nnspec.model.export.rarity import name_source
from nnspec.model.export.rounding import round_range
from nnspec.model.export.steps import ProgramCheck
from nnspec.model.parts import ModelParts


def list_checks(model: ModelParts, inputs: CellInputs) -> Iterator[ProgramCheck]:
    """Yields a check of each input's range and of its labels, unless any value is to be expected.

    That is so of pixels, of a series on its own scale, and of the time, which always moves on.
    """
    encoding, source, lineage = model.encoding, model.source, model.source.lineage
    times = set(lineage.origins(time_columns(source.data)[:1]))
    unbounded = encoding.own_scale_columns | {*(source.picture.names if source.picture else ())}
    open_ended = {*find_recodings(encoding, lineage), *encoding.selected_columns}
    for field in encoding.fields:
        name, columns = name_source(model, field.name), tuple(lineage.origins([field.name]))
        if field.kind == "number" and field.name not in unbounded and times.isdisjoint(columns):
            limits = round_range(field.low, field.high, field.style)
            yield ProgramCheck(
                field.name, name, columns, inputs.numbers([field.name]), "range", limits
            )
        is_coded = field.kind == "category" or bool(field.categories)
        if is_coded and (field.name not in open_ended or field.name in inputs.withheld):
            code, limits = inputs.codes([field.name]), (0, len(field.categories))
            yield ProgramCheck(field.name, name, columns, code, "unseen", limits)
