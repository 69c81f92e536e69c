"""Trials: a set of hyperparameters, with the runs that hold its metrics.

Lightning and TensorBoard's hparams API put both in one run. PyTorch and tensorboardX put the
hyperparameters in a child of the run. Keras puts the metrics in `train` and `validation` below them.

A trial is named after a directory, which is called the *home* of its runs. `_homes` finds the home
of each run that holds hyperparameters. Any other run joins the nearest home at or above it. If
there is none, the run is a trial by itself, or joins its parent if it has a name such as `train`.

A run's *folder* is its path below its home. A metric is named by its tag, or by `FOLDER/TAG`.
"""

import collections
import logging
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from beam_tfio._errors import OptionError
from beam_tfio.events._discovery import ROOT_RUN
from beam_tfio.events._scalar_block import ScalarBlock
from beam_tfio.events._selection import HPARAMS_TAGS, NameFilter, no_match
from beam_tfio.events.analysis._store import Setting, StoredRun

_HELD_OUT = ("validation", "val", "valid", "eval", "test")
_PARTS = (*_HELD_OUT, "train", "training", "hparams", "hparam", "hp")
_CLOCK_TIME = re.compile(r"\d{9,}\.\d+")
_LIGHTNING_METRIC = "hp_metric"
_LIGHTNING_PLACEHOLDER = -1
_LOG = logging.getLogger("beam_tfio")

Metric = dict[str, ScalarBlock]
"""The points by trial."""


@dataclass
class Trial:
    name: str
    hparams: dict[str, Setting] | None = None
    runs: list[tuple[str, StoredRun]] = field(default_factory=list)
    """(folder, run) for each run. The folder is empty for the trial's own runs."""


def tags_to_read(names: Iterable[str] | None) -> list[str] | None:
    """Returns every tag that the metrics' names could mean, as a name is `TAG` or `FOLDER/TAG`."""
    return None if names is None else [tag for name in names for _, tag in _readings(name)]


class Trials:
    def __init__(self, runs: Mapping[str, StoredRun], restarts: str) -> None:
        self.runs = runs
        self._restarts = restarts
        settings = {name: found for name, run in runs.items() if (found := run.hparams) is not None}
        self.homes = _homes(runs, settings)
        """The trial of each run that holds hyperparameters."""
        trials = {home: Trial(home, settings[run]) for run, home in self.homes.items()}
        homes = set(trials)
        for name, run in runs.items():
            home = self.homes.get(name)
            if not home:
                home = next((above for above in _lineage(name) if above in homes), None)
            if not home:
                home = _parent(name) if posixpath.basename(name) in _PARTS else name
            is_own = name == home or (name in self.homes and not _is_phase(name))
            folder = "" if is_own else name.removeprefix(f"{home}/")
            trials.setdefault(home, Trial(home)).runs.append((folder, run))
        self.by_name = dict(sorted(trials.items()))

    def metrics(self, pattern: str) -> dict[str, Metric]:
        """Returns the metrics that match, by name.

        A tag that occurs in several folders gives a metric for each, named `FOLDER/TAG`.
        """
        found: dict[str, Metric] = collections.defaultdict(dict)
        for folders, tags in _readings(pattern) if self._has_folders() else [(None, pattern)]:
            curves = self._curves(NameFilter(tags, "tags"))
            for tag, by_folder in sorted(curves.items()):
                own = by_folder.pop("", {})
                if folders is not None:
                    for folder in filter(NameFilter(folders, "tags"), by_folder):
                        name = f"{folder}/{tag}"
                        found[name] = by_folder[folder] | found[name]
                    continue
                found[tag] |= own
                for folder, metric in sorted(by_folder.items()):
                    others = {trial: curve for trial, curve in metric.items() if trial not in own}
                    found[tag if len(by_folder) == 1 else f"{folder}/{tag}"] |= others
        return {name: metric for name, metric in found.items() if metric}

    def metric(self, name: str) -> Metric:
        """Returns one metric. If the tag is in several folders, a held-out one is preferred."""
        found = self.metrics(name)
        metric = found.pop(name, {})
        held_out = [other for folder in _HELD_OUT if (other := f"{folder}/{name}") in found]
        if held_out:
            _LOG.warning("%r stands in several folders of a trial. Took %r.", name, held_out[0])
            return found[held_out[0]] | metric
        if len(found) + bool(metric) > 1:
            choices = ", ".join(map(repr, sorted(found)[:8]))
            raise OptionError(f"{name!r} matches several metrics. Name one, such as {choices}.")
        return metric or next(iter(found.values()), {})

    def no_match(self, name: str) -> str:
        runs = [member for trial in self.by_name.values() for member in trial.runs]
        return no_match(name, {posixpath.join(at, tag) for at, run in runs for tag in _tags(run)})

    def _has_folders(self) -> bool:
        return any(folder for trial in self.by_name.values() for folder, _ in trial.runs)

    def _curves(self, wanted: NameFilter) -> dict[str, dict[str, Metric]]:
        """The metrics by tag, then by folder."""
        curves: dict[str, dict[str, Metric]] = collections.defaultdict(dict)
        for trial in self.by_name.values():
            # A child run with hyperparameters holds only a final value. The run at the trial's home
            # has the whole curve, so it is sorted last, and replaces the child's points.
            parts: dict[tuple[str, str], list[ScalarBlock]] = collections.defaultdict(list)
            for folder, run in sorted(trial.runs, key=lambda item: item[1].name == trial.name):
                for block in run.scalars(wanted, self._restarts):
                    for tag, indices in block.by_tag():
                        if run.name == trial.name:
                            parts[tag, folder].clear()
                        codes, *columns = block.take(indices).columns
                        # The new block has only one tag, so all of its codes are 0.
                        parts[tag, folder].append(
                            ScalarBlock(trial.name, [tag], 0 * codes, *columns)
                        )
            for (tag, folder), blocks in parts.items():
                curves[tag].setdefault(folder, {})[trial.name] = ScalarBlock.join(blocks)
        for metric in curves.get(_LIGHTNING_METRIC, {}).values():
            _drop_placeholders(metric)
        return curves


def _drop_placeholders(metric: Metric) -> None:
    """Leaves out the -1 that Lightning logs at step 0, each time that it logs the hyperparameters.

    A trial that stopped before its first real value is left with none, or it would rank as the lowest.
    """
    real = {
        trial: np.flatnonzero((curve.steps != 0) | (curve.values != _LIGHTNING_PLACEHOLDER))
        for trial, curve in metric.items()
    }
    if not any(map(len, real.values())):
        return
    for trial, indices in real.items():
        if len(indices):
            metric[trial] = metric[trial].take(indices)
        else:
            del metric[trial]


def _homes(
    runs: Mapping[str, StoredRun], settings: Mapping[str, dict[str, Setting]]
) -> dict[str, str]:
    """Maps each run that holds hyperparameters to its trial's name: its own, or its parent's."""
    # For each directory, the runs with hyperparameters at or below it.
    below: dict[str, list[str]] = collections.defaultdict(list)
    for name in settings:
        for ancestor in _lineage(name):
            below[ancestor].append(name)

    def belongs_to_parent(name: str) -> bool:
        parent = _parent(name)
        folder = posixpath.basename(name)
        family = below[parent]
        if name == ROOT_RUN or parent in settings:
            return False
        if len(family) == 1 and parent in runs and _tags(runs[parent]):
            return True
        # A script may log the same hyperparameters at each epoch, or in each phase.
        return _is_unnamed(folder) and all(
            settings[other] == settings[name]
            and _parent(other) == parent
            and _is_unnamed(posixpath.basename(other))
            for other in family
        )

    return {name: _parent(name) if belongs_to_parent(name) else name for name in settings}


def _is_unnamed(folder: str) -> bool:
    """Whether the folder has a generic name, such as `train` or a timestamp, and not a trial's."""
    return folder in _PARTS or _CLOCK_TIME.fullmatch(folder) is not None


def _is_phase(run: str) -> bool:
    return posixpath.basename(run) in (*_HELD_OUT, "train", "training")


def _tags(run: StoredRun) -> list[str]:
    return [tag for tag in run.tags if not tag.startswith(HPARAMS_TAGS[:-1])]


def _parent(run: str) -> str:
    return posixpath.dirname(run) or ROOT_RUN


def _lineage(run: str) -> Iterator[str]:
    """Yields the run, and then each directory above it, up to the root."""
    yield run
    while run != ROOT_RUN:
        yield (run := _parent(run))


def _readings(name: str) -> Iterator[tuple[str | None, str]]:
    """Yields each way to read a name as (folder, tag). The first has None for the folder."""
    yield None, name
    for slash in re.finditer("/", name):
        yield name[: slash.start()], name[slash.end() :]
