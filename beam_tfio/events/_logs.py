"""Runs, with the way to read them: what `Summary` and the commands work on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from beam_tfio.events._discovery import Run
from beam_tfio.events._event_file import Reading
from beam_tfio.events._rows import KIND_OF_ROW, HParams, Row
from beam_tfio.events._run_reader import read_rows, read_scalars
from beam_tfio.events._scalar_block import ScalarBlock
from beam_tfio.events._selection import Names, Selection, check_restarts
from beam_tfio.storage._prefetch import fetching_ahead, with_content

_FILES_AHEAD_IN_A_RUN = 2


@dataclass
class Series:
    """What a run holds for one tag and kind."""

    run: str
    tag: str
    kind: str
    count: int
    first_step: int
    last_step: int
    last_wall_time: float
    last_value: float | None


@dataclass(frozen=True)
class Logs:
    runs: Sequence[Run]
    reading: Reading

    def fetched_runs(self) -> Iterator[Run]:
        return fetching_ahead(_with_first_files, self.runs, lambda run: run.files[0])

    def rows(self, kinds: Names, tags: Names = None) -> Iterator[Row]:
        selection = Selection(kinds=kinds, tags=tags)
        for run in self.fetched_runs():
            for block in read_rows(run, selection, self.reading):
                yield from block

    def scalars(self, tags: Names = None, restarts: str = "keep") -> Iterator[ScalarBlock]:
        check_restarts(restarts)
        selection = Selection(kinds="scalar", tags=tags)
        for run in self.fetched_runs():
            yield from read_scalars(run, selection, self.reading, restarts)

    def series(self, kinds: Names = None, tags: Names = None) -> list[Series]:
        """By run and tag. First and last are in the order of writing."""
        selection = Selection(kinds=kinds, tags=tags)
        found: dict[tuple[str, str, str], Series] = {}

        def add(first_step: int, last: Any, count: int) -> None:
            key = last.run, last.tag, KIND_OF_ROW[type(last)]
            if before := found.get(key):
                first_step, count = before.first_step, before.count + count
            value = getattr(last, "value", None)
            found[key] = Series(*key, count, first_step, last.step, last.wall_time, value)

        for run in self.fetched_runs():
            for block in read_rows(run, selection, self.reading):
                if isinstance(block, ScalarBlock):
                    for _, indices in block.by_tag():
                        first, last = block.take(indices[[0, -1]])
                        add(first.step, last, len(indices))
                else:
                    for row in block:
                        add(row.step, row, 1)
        return [found[key] for key in sorted(found)]

    def hparams(self) -> dict[str, list[Any]]:
        """Columns: `run`, then each hyperparameter, with None where a run lacks it."""
        by_run: dict[str, dict[str, Any]] = {}
        for row in self.rows("hparams"):
            assert isinstance(row, HParams)
            by_run.setdefault(row.run, {}).update(row.as_dict())
        names = sorted({name for values in by_run.values() for name in values})
        columns: dict[str, list[Any]] = {"run": list(by_run)}
        for name in names:
            column = [values.get(name) for values in by_run.values()]
            columns[free_name(name, ["run"], names, "hparams/")] = column
        return columns


def _with_first_files(run: Run) -> Run:
    first, rest = run.files[:_FILES_AHEAD_IN_A_RUN], run.files[_FILES_AHEAD_IN_A_RUN:]
    return replace(run, files=(*map(with_content, first), *rest))


def free_name(name: str, reserved: Sequence[str], others: Sequence[str], prefix: str) -> str:
    """A column name for a user's name, which must not displace one of ours."""
    if name in reserved:
        while name in reserved or name in others:
            name = prefix + name
    return name
