"""Scalars and hyperparameters as pandas DataFrames."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from beam_tfio._extras import import_extra
from beam_tfio.events._scalar_block import ScalarBlock
from beam_tfio.events.analysis._sweep import Columns, free_name

if TYPE_CHECKING:
    from pandas import DataFrame, DatetimeIndex, Series

# Nanosecond timestamps reach the year 2262.
_MAX_SECONDS = 9e9


def pandas() -> ModuleType:
    return import_extra("pandas", extra="plot", purpose="Making a DataFrame")


def long_frame(blocks: Sequence[ScalarBlock]) -> DataFrame:
    pd = pandas()
    codes: dict[str, int] = {}
    tag_codes = [
        np.array([codes.setdefault(tag, len(codes)) for tag in block.tags])[block.codes]
        for block in blocks
    ]
    run_codes = np.repeat(np.arange(len(blocks)), np.fromiter(map(len, blocks), np.int64))
    columns = {
        "run": pd.Index([block.run for block in blocks], dtype=str).take(run_codes),
        "tag": pd.Index(list(codes), dtype=str).take(_joined(tag_codes, np.int64)),
        "step": _joined([block.steps for block in blocks], np.int64),
        "wall_time": _joined([block.wall_times for block in blocks], np.float64),
        "value": _joined([block.values for block in blocks], np.float64),
    }
    return pd.DataFrame(columns, copy=False)


def wide_frame(long: DataFrame) -> DataFrame:
    """A column for each tag. The second visit to a step gets a second row, so no point is lost."""
    visit = long.groupby(["run", "tag", "step"], sort=False).cumcount()
    keyed = long.assign(visit=visit)
    wide = keyed.pivot(index=["run", "step", "visit"], columns="tag", values="value")
    tags = list(wide.columns)
    wide.columns = [free_name(tag, ["run", "step", "visit"], tags, "tag/") for tag in tags]
    return wide.reset_index().drop(columns="visit")


def series_frame(points: ScalarBlock) -> DataFrame:
    columns = {"time": utc_times(points.wall_times), "step": points.steps, "value": points.values}
    return pandas().DataFrame(columns)


def utc_times(seconds: np.ndarray) -> DatetimeIndex:
    """NaT for a wall time that is no date, such as one written in milliseconds."""
    is_date = np.abs(seconds) < _MAX_SECONDS
    micros = np.round(np.where(is_date, seconds, 0) * 1e6).astype("datetime64[us]")
    micros[~is_date] = np.datetime64("NaT", "us")
    return pandas().DatetimeIndex(micros, tz="UTC")


def typed_frame(columns: Columns) -> DataFrame:
    pd = pandas()

    def typed(values: list[Any]) -> Series:
        types = {type(value) for value in values if value is not None}
        if types == {int}:
            return pd.Series(values, dtype="Int64" if None in values else np.int64)
        if types == {bool}:
            return pd.Series(values, dtype="boolean" if None in values else bool)
        return pd.Series(values, dtype=object if len(types) > 1 else None)

    return pd.DataFrame({name: typed(values) for name, values in columns.items()})


def _joined(parts: Sequence[Any], dtype: type) -> np.ndarray:
    return np.concatenate(parts) if parts else np.empty(0, dtype)
