"""Some runs, read only as far as each question needs. `Summary` and the commands share it."""

import logging
from collections.abc import Callable, Sequence

from beam_tfio._errors import DataError, OptionError
from beam_tfio.events._scalar_block import ScalarBlock
from beam_tfio.events._selection import (
    NameFilter,
    check_restarts,
    refuse_unmatched,
    warn_of_unmatched,
)
from beam_tfio.events.analysis._store import ScalarStore
from beam_tfio.events.analysis._sweep import Columns, Group, best_table, groups_of, hparams_table
from beam_tfio.events.analysis._trials import Metric, Trials, tags_to_read
from beam_tfio.events.reading._logs import Logs

_LOG = logging.getLogger("beam_tfio")

Curves = dict[str, dict[str, ScalarBlock]]
"""The points by tag, then by run."""


class Analysis:
    def __init__(self, find_logs: Callable[[], Logs], restarts: str) -> None:
        check_restarts(restarts)
        self.find_logs = find_logs
        self._restarts = restarts
        self._store = ScalarStore()

    def refresh(self) -> int:
        return self._store.update(self.find_logs(), self._store.patterns or None)

    def scalars(self, tags: list[str] | None, *, strict: bool = False) -> list[ScalarBlock]:
        """The tags' points. A name that matches nothing is a warning, or with `strict` an error."""
        self._store.update(self.find_logs(), tags)
        wanted = NameFilter(tags, "tags")
        runs = self._store.runs.values()
        blocks = [block for run in runs for block in run.scalars(wanted, self._restarts)]
        found = {tag for block in blocks for tag in block.tags}
        known = {tag for run in runs for tag in run.tags}
        if strict:
            refuse_unmatched(wanted, found, known)
        warn_of_unmatched(wanted, found, known)
        return blocks

    def curves(self, tags: list[str] | None, *, strict: bool = False) -> Curves:
        curves: Curves = {}
        for block in self.scalars(tags, strict=strict):
            for tag, indices in block.by_tag():
                curves.setdefault(tag, {})[block.run] = block.take(indices)
        return dict(sorted(curves.items()))

    def hparams(self, metrics: list[str] | None, *, strict: bool = False) -> Columns:
        patterns = metrics or []
        trials = self._trials(patterns)
        for pattern in patterns:
            if strict and not trials.metrics(pattern):
                raise DataError(trials.no_match(pattern))
        return hparams_table(trials, patterns)

    def best(self, tag: str, mode: str, *, strict: bool = False) -> Columns:
        if mode not in ("max", "min"):
            raise OptionError(f"mode must be 'max' or 'min', got {mode!r}.")
        return best_table(*self._one_metric(tag, strict), mode)

    def groups(self, tag: str, by: Sequence[str], interpolate: bool) -> list[Group]:
        return groups_of(*self._one_metric(tag, strict=False), by, interpolate)

    def groups_by_metric(
        self, patterns: list[str] | None, by: Sequence[str], interpolate: bool
    ) -> dict[str, list[Group]]:
        trials = self._trials(patterns)
        found: dict[str, list[Group]] = {}
        for pattern in ["*"] if patterns is None else patterns:
            if not (metrics := trials.metrics(pattern)):
                raise DataError(trials.no_match(pattern))
            found |= {name: groups_of(trials, m, by, interpolate) for name, m in metrics.items()}
        return found

    def _one_metric(self, tag: str, strict: bool) -> tuple[Trials, Metric]:
        if not isinstance(tag, str):
            raise OptionError(f"tag must be the name of one metric, got {tag!r}.")
        trials = self._trials([tag])
        if not (metric := trials.metric(tag)):
            if strict:
                raise DataError(trials.no_match(tag))
            _LOG.warning("%s", trials.no_match(tag))
        return trials, metric

    def _trials(self, names: list[str] | None) -> Trials:
        self._store.update(self.find_logs(), tags_to_read(names))
        return Trials(self._store.runs, self._restarts)
