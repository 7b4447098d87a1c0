"""Forecasting the next periods of each series, for which the data need have no rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from nnspec.dataset import Lineage, time_columns
from nnspec.dataset.derived import with_derived
from nnspec.dataset.forecasts import MOST_STEPS
from nnspec.dataset.future import add_future_rows, write_like
from nnspec.dataset.periods import infer_time_settings
from nnspec.diagnostics import error
from nnspec.encoding import Surprises
from nnspec.model.parts import ModelParts
from nnspec.model.predicting.predictions import Answered, Prediction
from nnspec.model.predicting.rows import RowPredictor
from nnspec.plan import Data, Time
from nnspec.table import Column, NumberColumn, Table

STEP_COLUMN = "step"  # which counts the periods ahead, where the rows have no time


def forecast_next_periods(
    model: ModelParts, table: Table, steps: int, surprises: Surprises
) -> Answered:
    """Answers the `steps` periods after each series' last known target.

    The answer's rows have the series, the time and the inputs that are known ahead.
    """
    _check_can_forecast(model, steps)
    table = model.source.laid_out(table)
    predictor, lineage = RowPredictor(model, table), model.source.lineage
    data = replace(model.source.data, where=None)
    if not data.time and data.dated_by and data.dated_by in table:
        data = replace(data, time=Time(data.dated_by, is_date=True))
    timed = lineage.origins(time_columns(data))
    targets = [name for name in model.target_columns if name in table]
    names = list(dict.fromkeys([*timed, *predictor.columns, *targets]))
    read = model.spelling.read(table.select(names), surprises)
    inputs = lineage.origins((field.name for field in model.encoding.fields), present=True)
    outputs = (name for target in model.encoding.targets for name in target.columns)
    sought = [x for x in lineage.origins(outputs, present=True) if x in read and x not in inputs]
    future = add_future_rows(read, _with_period(data, read), sought, inputs, steps)
    for note in future.notes:
        surprises.report(note)
    forward = model.predictor.service.begin_job(len(future.rows))
    answered = predictor.answer_some(future.table, future.rows, forward, surprises)
    clocks = lineage.origins(time_columns(data)[:1])
    given, columns = table.take(future.templates), []
    for name in sorted({*timed, *inputs}, key=lambda x: table.names.index(table[x].name)):
        column = given[name]
        if name in clocks:
            column = write_like(table[name], read[name], answered.chunk[name], future.templates)
        elif column.missing.any():  # it may have been carried on from another row
            column = answered.chunk[name]
        columns.append(replace(column, name=table[name].name))
    if not data.time and STEP_COLUMN not in Table(tuple(columns), given.places):
        columns.insert(0, NumberColumn(STEP_COLUMN, future.steps, given.places))
    return answered._replace(chunk=Table(tuple(columns), given.places, notes=table.notes))


def _check_can_forecast(model: ModelParts, steps: int) -> None:
    if not model.source.is_series or model.encoding.windows:
        message = "the model's rows do not follow each other in time, so it has no next periods"
        raise error("no-series", message, help="train it with `time COLUMN` and `forecast N`")
    if isinstance(steps, bool) or not isinstance(steps, int | np.integer):
        raise error("wrong-value", f"the number of periods must be a whole number, not {steps!r}")
    if not 1 <= steps <= MOST_STEPS:
        raise error("wrong-value", f"the number of periods must be from 1 to {MOST_STEPS:,}")


def _with_period(data: Data, table: Table) -> Data:
    """Returns the data with its period, which is found from the table if training needed none."""
    if data.time is None or data.time.step:
        return data
    timed = with_derived(table, Lineage(data.derived).of(time_columns(data)).derived, None)
    return replace(data, time=infer_time_settings(timed, data.time, ()))


def copy_as_output(column: Column) -> Prediction:
    """Returns a column of the data as one of a frame's: dates, numbers or labels, as it held."""
    is_typed = isinstance(column, NumberColumn) and column.offsets() is None
    if is_typed and (column.style.noun != "number" or (column.cells % 1).any()):
        return Prediction(column.name, column.numbers(), None, column.style)
    labels = column.labels()
    is_text = not isinstance(column, NumberColumn) and column.as_text().vocabulary.are_strings
    return Prediction(column.name, labels.indexes, labels.names, are_strings=is_text)


def restore_time_types(frame: Any, like: Any) -> Any:
    """Gives a pandas frame's times the zone or the period that they had in the frame `like`."""
    if not hasattr(frame, "iloc"):
        return frame
    import pandas

    levels = {name: like.index.get_level_values(name).dtype for name in like.index.names if name}
    for name, dtype in (levels | like.dtypes.to_dict()).items():
        if name in frame and isinstance(dtype, pandas.PeriodDtype):
            frame[name] = pandas.PeriodIndex(frame[name], dtype=dtype)
        elif name in frame and isinstance(dtype, pandas.DatetimeTZDtype):
            frame[name] = pandas.to_datetime(frame[name], utc=True).astype(dtype)
    return frame
