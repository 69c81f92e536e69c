"""The scalars and hyperparameters of some runs, kept in memory and brought up to date."""

from collections.abc import Iterable, Iterator

import numpy as np

from beam_tfio.events._discovery import Run
from beam_tfio.events._rows import HParams
from beam_tfio.events._scalar_block import ScalarBlock
from beam_tfio.events._selection import HPARAMS_TAGS, EventFilter, NameFilter
from beam_tfio.events.reading._event_file import EventReadOptions, FileReplacedError
from beam_tfio.events.reading._logs import Logs
from beam_tfio.events.reading._run_reader import RunReader

Setting = float | bool | str


class StoredRun:
    def __init__(self, name: str, selection: EventFilter) -> None:
        self.name = name
        self._reader = RunReader(name, selection)
        # The rows are kept by file name. Even if two writers append at the same time, the rows then
        # come out in the order that a fresh read would give.
        self._scalars: dict[str, list[ScalarBlock]] = {}
        self._hparams: dict[str, list[HParams]] = {}

    @property
    def tags(self) -> set[str]:
        return self._reader.tags

    @property
    def hparams(self) -> dict[str, Setting] | None:
        rows = [row for file in sorted(self._hparams) for row in self._hparams[file]]
        return dict(item for row in rows for item in row.as_dict().items()) if rows else None

    def scalars(self, wanted: NameFilter, restarts: str) -> Iterator[ScalarBlock]:
        blocks = [block for file in sorted(self._scalars) for block in self._scalars[file]]
        if blocks:
            whole = ScalarBlock.join(blocks)
            is_wanted = np.array([wanted(tag) for tag in whole.tags])
            if not is_wanted.all():
                whole = whole.take(np.flatnonzero(is_wanted[whole.codes]))
            if len(whole):
                yield whole if restarts == "keep" else whole.without_superseded()

    def has_only_grown(self, run: Run) -> bool:
        """Whether each file read so far is unchanged or longer, so that reading can continue."""
        files = {entry.name: entry for entry in run.files}
        for name, cursor in self._reader.cursors.items():
            entry = files.get(name)
            if entry is None or cursor.finished is None:
                return False
            size, version = cursor.finished
            if version != entry.version and (entry.size or 0) <= (size or 0):
                return False
        return True

    def update(self, run: Run, reading: EventReadOptions) -> int:
        points = 0
        for entry in run.files:
            for scalars, hparams in self._reader.read(entry, reading):
                self._hparams.setdefault(entry.name, []).extend(hparams)
                if len(scalars):
                    self._scalars.setdefault(entry.name, []).append(scalars)
                    points += len(scalars)
        return points


class ScalarStore:
    """Caches the tags asked for so far. A request for a new tag reads all runs from their start."""

    def __init__(self) -> None:
        self.runs: dict[str, StoredRun] = {}
        self.patterns: set[str] = set()

    def update(self, logs: Logs, tags: Iterable[str] | None) -> int:
        """Reads what is new, and gives the number of points read."""
        asked = {"*"} if tags is None else {*tags, HPARAMS_TAGS}
        if "*" not in self.patterns and not asked <= self.patterns:
            self.runs = {}
            self.patterns = self.patterns | asked
        selection = EventFilter(kinds=["scalar", "hparams"], tags=self.patterns)
        # The cache is empty during the update, so that an error leaves no half-read run in it.
        before = self.runs
        self.runs = {}
        points = 0
        after = {}
        for run in logs.runs if before else logs.fetched_runs():
            stored = before.get(run.name)
            if stored is None or not stored.has_only_grown(run):
                stored = StoredRun(run.name, selection)
            try:
                points += stored.update(run, logs.reading)
            except FileReplacedError:
                stored = StoredRun(run.name, selection)
                points += stored.update(run, logs.reading)
            after[run.name] = stored
        self.runs = after
        return points
