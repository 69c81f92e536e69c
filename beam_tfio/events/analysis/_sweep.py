"""What people ask of a sweep, answered as plain columns."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beam_tfio._blocks import Indices
from beam_tfio._errors import OptionError
from beam_tfio.events._scalar_block import ScalarBlock
from beam_tfio.events._selection import NameFilter, no_match
from beam_tfio.events.analysis._store import Setting
from beam_tfio.events.analysis._trials import Metric, Trials

STATISTICS = ("mean", "std", "min", "max", "count")
_LOG = logging.getLogger("beam_tfio")

Columns = dict[str, list[Any]]


@dataclass(frozen=True)
class Group:
    """Trials that are alike in some hyperparameters, and their statistics at each step."""

    hparams: dict[str, Setting | None]
    trials: int
    steps: Indices
    wall_times: NDArray[np.float64]
    statistics: dict[str, np.ndarray]

    @property
    def labels(self) -> list[str]:
        return [f"{name}={shown(value)}" for name, value in self.hparams.items()] or ["all"]


def shown(value: Setting | None) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value)


def free_name(name: str, reserved: Sequence[str], others: Iterable[str], prefix: str) -> str:
    """Returns a column name for a tag or hyperparameter.

    A name that is `reserved` gets `prefix`, repeatedly, until it is in neither collection.
    """
    if name in reserved:
        while name in reserved or name in others:
            name = prefix + name
    return name


def hparams_table(trials: Trials, patterns: Iterable[str]) -> Columns:
    """A row for each run that holds hyperparameters, with each metric's last value."""
    metrics: dict[str, Metric] = {}
    for pattern in patterns:
        if not (found := trials.metrics(pattern)):
            _LOG.warning("%s", trials.no_match(pattern))
        metrics |= found
    runs = [trials.runs[name] for name in trials.homes]
    columns = _with_hparams({"run": list(trials.homes)}, [run.hparams for run in runs])
    taken = list(columns)
    for name, metric in sorted(metrics.items()):
        values = []
        for run in runs:
            curve = metric.get(trials.homes[run.name])
            if trials.homes[run.name] != run.name:
                # PyTorch logs a trial's final values in a child run, with the hyperparameters.
                # They are preferred to the end of the trial's curve.
                curve = next(run.scalars(NameFilter(name, "metrics"), "keep"), curve)
            values.append(None if curve is None else float(curve.values[-1]))
        if any(value is not None for value in values):
            columns[free_name(name, taken, metrics, "tag/")] = values
        else:
            _LOG.warning("%r is only in runs that belong to no trial with hyperparameters.", name)
    return columns


def best_table(trials: Trials, metric: Metric, mode: str) -> Columns:
    sign = -1 if mode == "max" else 1
    ranked = []
    unranked = []
    for name, trial in trials.by_name.items():
        curve = metric.get(name)
        if curve is not None and not np.isnan(curve.values).all():
            ties = np.flatnonzero(sign * curve.values == np.nanmin(sign * curve.values))
            ranked.append((name, float(curve.values[ties[0]]), int(curve.steps[ties].min())))
        elif curve is not None or trial.hparams is not None:
            unranked.append((name, None, None))
    rows = [*sorted(ranked, key=lambda row: sign * row[1]), *unranked]
    columns = {name: [row[i] for row in rows] for i, name in enumerate(("run", "value", "step"))}
    return _with_hparams(columns, [trials.by_name[row[0]].hparams for row in rows])


def groups_of(trials: Trials, metric: Metric, by: Sequence[str], interpolate: bool) -> list[Group]:
    known = {name for trial in trials.by_name.values() for name in trial.hparams or ()}
    for name in by:
        if name not in known:
            raise OptionError(no_match(name, known, "hyperparameter"))
    members: dict[str, tuple[dict[str, Setting | None], list[ScalarBlock]]] = {}
    for name, curve in metric.items():
        hparams = {key: (trials.by_name[name].hparams or {}).get(key) for key in by}
        # The key is the repr, because as values True equals 1.0 and NaN does not equal itself.
        _, curves = members.setdefault(repr(hparams), (hparams, []))
        curves.append(curve.last_at_each_step())
    groups = [_group(hparams, curves, interpolate) for hparams, curves in members.values()]
    return sorted(groups, key=lambda group: [_rank(value) for value in group.hparams.values()])


def groups_table(groups: Sequence[Group], by: Sequence[str]) -> Columns:
    ours = ["step", *STATISTICS]
    columns: Columns = {free_name(name, ours, by, "hparams/"): [] for name in by}
    columns |= {name: [] for name in ours}
    for group in groups:
        keys = [[value] * len(group.steps) for value in group.hparams.values()]
        figures = [array.tolist() for array in (group.steps, *group.statistics.values())]
        for column, values in zip(columns.values(), [*keys, *figures], strict=True):
            column += values
    return columns


def _group(
    hparams: dict[str, Setting | None], curves: Sequence[ScalarBlock], interpolate: bool
) -> Group:
    steps = np.unique(np.concatenate([curve.steps for curve in curves]))
    count = np.zeros(len(steps), np.int64)
    total, squares, wall_times = np.zeros((3, len(steps)))
    low, high = np.full((2, len(steps)), np.nan)

    def placed(curve: ScalarBlock) -> tuple[Indices, NDArray[np.float64]]:
        """Returns the curve's values, without NaNs, as (indices in `steps`, values)."""
        at = np.searchsorted(steps, curve.steps)
        values = curve.values
        if interpolate:
            at = np.arange(at[0], at[-1] + 1)
            values = np.interp(steps[at], curve.steps, values)
        return at[~np.isnan(values)], values[~np.isnan(values)]

    with np.errstate(all="ignore"):
        for curve in curves:
            at, values = placed(curve)
            count[at] += 1
            total[at] += values
            low[at] = np.fmin(low[at], values)
            high[at] = np.fmax(high[at], values)
            np.fmax.at(wall_times, np.searchsorted(steps, curve.steps), curve.wall_times)
        mean = total / count
        for at, values in map(placed, curves):
            squares[at] += (values - mean[at]) ** 2
        std = np.where(count > 1, np.sqrt(squares / (count - 1)), np.nan)
    statistics = dict(zip(STATISTICS, (mean, std, low, high, count), strict=True))
    return Group(hparams, len(curves), steps, wall_times, statistics)


def _rank(value: Setting | None) -> tuple[bool, str, Any]:
    """A sort key for values of mixed types: by type, then by value, with None last."""
    return value is None, type(value).__name__, 0 if value is None else value


def _with_hparams(columns: Columns, rows: Sequence[dict[str, Setting] | None]) -> Columns:
    names = sorted({name for row in rows for name in row or ()})
    ours = list(columns)
    for name in names:
        column = [(row or {}).get(name) for row in rows]
        columns[free_name(name, ours, names, "hparams/")] = column
    return columns
