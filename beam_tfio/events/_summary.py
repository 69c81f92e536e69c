"""Event logs in a notebook."""

from typing import Any

from beam_tfio.events import _frames
from beam_tfio.events._discovery import find_runs
from beam_tfio.events._event_file import Reading
from beam_tfio.events._logs import Logs, free_name
from beam_tfio.events._plot import PlotStyle, curves_of, plot
from beam_tfio.events._selection import NameFilter, Names, check_restarts, listed
from beam_tfio.records._damage import ReadOptions
from beam_tfio.records._find import Patterns, locations_of
from beam_tfio.storage._location import StorageOptions


class Summary:
    """The curves under some logdirs, with nothing sampled or purged.

    Every call reads the files afresh, so it follows a live run.

    Args:
        paths: A logdir, an event file, a pattern with wildcards, or a list of these.
        runs: Only these runs. Here and in tags, `*` and `?` are wildcards.
        restarts: `keep` every point, or `resolve` to drop those that a restart superseded.
        on_corrupt: `fail`, or `skip` to log damage and read on.
        storage_options: Passed to fsspec.
    """

    def __init__(
        self,
        paths: Patterns,
        *,
        runs: Names = None,
        restarts: str = "keep",
        on_corrupt: str = "fail",
        storage_options: StorageOptions = None,
    ) -> None:
        check_restarts(restarts)
        self._logdirs = locations_of(paths, storage_options)
        self._wants_run = NameFilter(runs, "runs")
        self._restarts = restarts
        self._reading = Reading(ReadOptions(on_corrupt=on_corrupt))

    def __repr__(self) -> str:
        return f"Summary({list(map(str, self._logdirs))!r})"

    def list_events(self, kinds: Names = "scalar") -> dict[str, set[str]]:
        """The directories that hold each tag. `kinds=None` lists the tags of every kind."""
        logs = self._logs()
        directories = _directories(logs)
        found: dict[str, set[str]] = {}
        for series in logs.series(kinds):
            found.setdefault(series.tag, set()).add(directories[series.run])
        return dict(sorted(found.items()))

    def get_events(self, names: Names) -> list[dict[str, Any]]:
        """For each exact tag, `{directory: DataFrame(time, step, value)}`. Times are UTC."""
        _frames.pandas()
        logs, tags = self._logs(), listed(names, "names")
        directories, curves = _directories(logs), curves_of(logs, tags, self._restarts)
        return [
            {
                directories[run]: _frames.series_frame(points)
                for run, points in curves.get(tag, {}).items()
            }
            for tag in (curves if tags is None else tags)
        ]

    def scalars(self, tags: Names = None, *, wide: bool = False) -> Any:
        """A DataFrame of run, tag, step, wall_time (seconds since 1970, UTC) and value.

        With `wide`: run, step, and a column for each tag.
        """
        _frames.pandas()
        frame = _frames.long_frame(list(self._logs().scalars(tags, self._restarts)))
        return _frames.wide_frame(frame) if wide else frame

    def hparams(self, metrics: Names = None) -> Any:
        """A DataFrame with a row for each run that has hyperparameters.

        The scalar tags in `metrics` add columns that hold each run's last value.
        """
        _frames.pandas()
        logs = self._logs()
        columns = logs.hparams()
        if metrics is not None:
            last = {(s.run, s.tag): s.last_value for s in logs.series("scalar", metrics)}
            taken, tags = list(columns), sorted({tag for _, tag in last})
            for tag in tags:
                values = [last.get((run, tag)) for run in columns["run"]]
                columns[free_name(tag, taken, tags, "tag/")] = values
        return _frames.hparams_frame(columns)

    def plot(
        self,
        names: Names = None,
        x_axis: str = "step",
        *,
        smoothing: float = 0.0,
        log_y: bool = False,
        title: str | None = None,
    ) -> Any:
        """A matplotlib Figure with a panel for each tag and a line for each run.

        Args:
            names: The tags, or all of them.
            x_axis: `step`, `time` (UTC) or `relative` (seconds into each run).
            smoothing: From 0 to below 1, as on TensorBoard's slider. The raw curve stays, faint.
            log_y: A logarithmic scale for the values.
            title: Shown above the panels.
        """
        style = PlotStyle(x_axis, smoothing, log_y, title)
        return plot(self._logs(), names, style, self._restarts)

    def _logs(self) -> Logs:
        runs = [run for run in find_runs(self._logdirs) if self._wants_run(run.name)]
        return Logs(runs, self._reading)


def _directories(logs: Logs) -> dict[str, str]:
    return {run.name: str(run.directory) for run in logs.runs}
