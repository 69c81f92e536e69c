"""Curves as a figure: a panel for each tag, a line for each run or group of trials."""

from __future__ import annotations

import datetime
import functools
import io
import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from beam_tfio._errors import DataError, OptionError
from beam_tfio._extras import import_extra
from beam_tfio.events._scalar_block import ScalarBlock
from beam_tfio.events._selection import NameFilter
from beam_tfio.events.analysis._analysis import Analysis
from beam_tfio.events.analysis._frames import pandas, utc_times
from beam_tfio.events.analysis._sweep import Group

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

X_LABELS = {"step": "step", "time": "time (UTC)", "relative": "seconds since the run's first point"}
_MAX_PANELS = 60
_MAX_LEGEND_ENTRIES = 40
_FEW_POINTS = 30
_POINTS_DRAWN_AT_ONCE = 2000
_PANEL_INCHES = (4.6, 3.2)
_INK, _FAINT, _GRID = "#222222", "#666666", "#e6e6e6"
_DASHES = ("-", "--", ":", "-.")
_BAND_NOTE = "line: the mean of n trials; band: their lowest to highest"

_Panels = dict[str, dict[str, ScalarBlock | Group]]
"""The lines by tag, then by label."""


@dataclass(frozen=True)
class PlotStyle:
    x_axis: str = "step"
    smoothing: float = 0.0
    log_y: bool = False
    title: str | None = None
    group_by: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.x_axis not in X_LABELS:
            raise OptionError(f"x_axis must be one of {', '.join(X_LABELS)}, got {self.x_axis!r}.")
        if not isinstance(self.smoothing, (int, float)) or not 0 <= self.smoothing < 1:
            raise OptionError(f"smoothing must be from 0 to below 1, got {self.smoothing!r}.")
        if self.group_by is not None and self.x_axis != "step":
            raise OptionError("Trials are grouped step by step, so the x axis must be step.")


def plot(analysis: Analysis, names: list[str] | None, style: PlotStyle) -> Figure:
    # Without pyplot: no window opens, and no global state holds on to the figure.
    figures = import_extra("matplotlib.figure", extra="plot", purpose="Plotting")
    if style.group_by is None:
        curves = _panels_of_runs(analysis, names)
    else:
        curves = _panels_of_groups(analysis, names, style.group_by)
    _check_panels(curves)
    starts: dict[str, float] = {}
    for by_run in curves.values():
        for run, line in by_run.items():
            starts[run] = min(starts.get(run, math.inf), line.wall_times.min())
    runs = sorted(starts) if style.group_by is None else list(starts)
    pens = {
        run: {"color": f"C{index % 10}", "linestyle": _DASHES[index // 10 % len(_DASHES)]}
        for index, run in enumerate(runs)
    }

    columns = 2 if len(curves) == 4 else min(len(curves), 3)
    rows = math.ceil(len(curves) / columns)
    width, height = np.multiply(_PANEL_INCHES, 1.4 if len(curves) == 1 else 1) * (columns, rows)
    labels = [_plain(run, 60) for run in runs[:_MAX_LEGEND_ENTRIES]] if runs != ["."] else []
    entry_inches = 0.7 + 0.075 * max(map(len, labels), default=0)
    across = max(1, min(len(labels), int(width / entry_inches)))
    note = None if style.group_by is None else _BAND_NOTE
    if len(runs) > len(labels) > 0:
        note = f"{len(labels)} of {len(runs):,} {'runs' if style.group_by is None else 'groups'}"
    height += 0.24 * (math.ceil(len(labels) / across) + bool(note)) + (0.35 if style.title else 0)

    figure: Figure = figures.Figure(figsize=(width, height), dpi=150, layout="constrained")
    handles = {}
    for index, (tag, by_run) in enumerate(curves.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        for run, line in by_run.items():
            if isinstance(line, Group):
                handles[run] = _draw_group(axes, line, style, pens[run])
            else:
                handles[run] = _draw_run(axes, line, starts[run], style, pens[run])
            handles[run].set_label(run)
        _style_axes(axes, tag, style)
    if labels:
        _add_legend(figure, [handles[run] for run in runs], labels, across, note)
    if style.title:
        figure.suptitle(_plain(style.title, 120), color=_INK, fontsize=13, parse_math=False)
    # Lets a notebook show the figure although pyplot was never imported.
    figure._repr_png_ = functools.partial(render, figure, "png")  # type: ignore[attr-defined]
    return figure


def render(figure: Figure, file_format: str) -> bytes:
    from matplotlib import rc_context

    content = io.BytesIO()
    # Drawn in one piece, a long noisy line takes gigabytes, or overflows the renderer.
    with rc_context({"agg.path.chunksize": _POINTS_DRAWN_AT_ONCE}):
        figure.savefig(content, format=file_format, facecolor="white")
    return content.getvalue()


def _panels_of_runs(analysis: Analysis, names: list[str] | None) -> _Panels:
    curves = analysis.curves(names, strict=True)
    tags = [tag for name in names or ["*"] for tag in filter(NameFilter(name, "names"), curves)]
    return {tag: dict(curves[tag]) for tag in tags}


def _panels_of_groups(analysis: Analysis, names: list[str] | None, by: Sequence[str]) -> _Panels:
    # A drawn line interpolates anyway. Without it, trials at different steps would make a zigzag.
    metrics = analysis.groups_by_metric(names, by, interpolate=True)
    sizes: dict[str, int] = {}
    for group in itertools.chain.from_iterable(metrics.values()):
        sizes[repr(group.hparams)] = max(sizes.get(repr(group.hparams), 0), group.trials)
    panels: _Panels = {}
    for tag, groups in metrics.items():
        lines = panels[tag] = {}
        for group in groups:
            label = f"{', '.join(group.labels)} (n={sizes[repr(group.hparams)]})"
            # Two groups can have the same label, as the text "1" and the number 1 do.
            if label in lines:
                label += " "
            lines[label] = group
    return panels


def _check_panels(panels: _Panels) -> None:
    if not panels:
        raise DataError(
            "There are no scalars to plot. `beam-tfio events list` shows what there is."
        )
    if len(panels) > _MAX_PANELS:
        raise OptionError(
            f"{len(panels):,} tags are too many for one figure. Name up to {_MAX_PANELS} (--tag)."
        )


def _draw_run(
    axes: Axes, points: ScalarBlock, start: float, style: PlotStyle, pen: Mapping[str, Any]
) -> Line2D:
    x: np.ndarray = points.steps
    if style.x_axis == "time":
        x = utc_times(points.wall_times).tz_localize(None).to_numpy()
    elif style.x_axis == "relative":
        x = points.wall_times - start
    y = _finite(points.values)
    # Where the step goes back, a NaN is inserted. It leaves a gap, not a stroke across the panel.
    restarts = np.flatnonzero(points.steps[1:] < points.steps[:-1]) + 1
    x = np.insert(x, restarts, x[restarts])
    if style.smoothing:
        axes.plot(x, np.insert(y, restarts, np.nan), alpha=0.2, linewidth=0.8, **pen)
        y = np.concatenate([_smoothed(part, style.smoothing) for part in np.split(y, restarts)])
    return _draw_line(axes, x, np.insert(y, restarts, np.nan), pen)


def _draw_group(axes: Axes, group: Group, style: PlotStyle, pen: Mapping[str, Any]) -> Line2D:
    curves = [_finite(group.statistics[name]) for name in ("min", "mean", "max")]
    low, mean, high = (_smoothed(y, style.smoothing) if style.smoothing else y for y in curves)
    axes.fill_between(group.steps, low, high, color=pen["color"], alpha=0.16, linewidth=0)
    return _draw_line(axes, group.steps, mean, pen)


def _draw_line(axes: Axes, x: np.ndarray, y: np.ndarray, pen: Mapping[str, Any]) -> Line2D:
    # A point between two gaps would be invisible, so it gets a marker. On a short curve, all do.
    gaps = np.isnan(np.pad(y, 1, constant_values=np.nan))
    is_isolated = gaps[:-2] & gaps[2:]
    marked = ~gaps[1:-1] & (is_isolated | (len(y) <= _FEW_POINTS))
    markers = {"marker": "o", "markersize": 3, "markevery": marked} if marked.any() else {}
    return axes.plot(x, y, linewidth=1.5, zorder=3, **markers, **pen)[0]


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def _smoothed(values: np.ndarray, weight: float) -> np.ndarray:
    """TensorBoard's smoothing: an exponential average, corrected for its start."""
    average = pandas().Series(values).ewm(alpha=1 - weight, ignore_na=True).mean()
    return np.where(np.isnan(values), np.nan, average.to_numpy())


def _style_axes(axes: Axes, tag: str, style: PlotStyle) -> None:
    from matplotlib import dates, ticker

    title = "\n".join(textwrap.wrap(_plain(tag, 130), 44))
    axes.set_title(title, loc="left", fontsize=11, color=_INK, weight="bold", parse_math=False)
    axes.set_xlabel(X_LABELS[style.x_axis], color=_FAINT, fontsize=9)
    axes.grid(color=_GRID, linewidth=0.7)
    axes.set_axisbelow(True)
    axes.tick_params(which="both", colors=_FAINT, labelsize=9, length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(_FAINT)
    axes.margins(x=0.02)
    if style.log_y:
        axes.set_yscale("log", nonpositive="mask")
    if style.x_axis == "time":
        locator = dates.AutoDateLocator(tz=datetime.UTC, minticks=3, maxticks=7)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=datetime.UTC))
    elif style.x_axis == "step":
        steps = ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        axes.xaxis.set_major_locator(steps)
        axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))


def _add_legend(
    figure: Figure, handles: Sequence[Line2D], labels: list[str], across: int, note: str | None
) -> None:
    legend = figure.legend(
        handles[: len(labels)],
        ["run"] * len(labels),  # Set below, since matplotlib hides a label that starts with `_`.
        loc="outside lower center",
        ncols=across,
        frameon=False,
        fontsize=9,
        title=note,
        title_fontsize=9,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, color=_INK)


def _plain(text: str, limit: int) -> str:
    """The text without control characters, which SVG cannot hold, and cut to `limit`.

    Long names differ most at their ends, so the middle goes.
    """
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return shown if len(shown) <= limit else f"{shown[: limit // 3]}…{shown[-limit * 2 // 3 :]}"
