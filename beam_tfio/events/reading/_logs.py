"""Runs with their read options. Each read streams through the files, and caches nothing."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from beam_tfio._blocks import Block
from beam_tfio.events._discovery import Run
from beam_tfio.events._rows import KIND_OF_ROW, Row
from beam_tfio.events._scalar_block import ScalarBlock
from beam_tfio.events._selection import (
    EventFilter,
    NamePatterns,
    check_restarts,
    refuse_unmatched,
    warn_of_unmatched,
)
from beam_tfio.events.reading._event_file import EventReadOptions
from beam_tfio.events.reading._run_reader import RunReader, scalars_in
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
    reading: EventReadOptions
    refuses_unknown_tags: bool = False
    """For a read whose result is stored. Otherwise a tag that matches nothing is a warning."""

    def fetched_runs(self) -> Iterator[Run]:
        return fetching_ahead(_with_first_files, self.runs, lambda run: run.files[0])

    def blocks(self, kinds: NamePatterns, tags: NamePatterns = None) -> Iterator[Block]:
        """The selected rows. At the end, it reports any of `tags` that matched nothing."""
        selection = EventFilter(kinds=kinds, tags=tags)
        found: set[str] = set()
        known: set[str] = set()
        for run in self.fetched_runs():
            reader = RunReader(run.name, selection)
            for entry in run.files:
                for scalars, others in reader.read(entry, self.reading):
                    found.update(scalars.tags, (row.tag for row in others))
                    yield from filter(len, (scalars, others))
            known |= reader.tags
        noun = f"{min(selection.kinds)} tag" if len(selection.kinds) == 1 else "tag"
        report = refuse_unmatched if self.refuses_unknown_tags else warn_of_unmatched
        report(selection.tag, found, known, noun)

    def rows(self, kinds: NamePatterns, tags: NamePatterns = None) -> Iterator[Row]:
        return itertools.chain.from_iterable(self.blocks(kinds, tags))

    def scalars(self, tags: NamePatterns = None, restarts: str = "keep") -> Iterator[ScalarBlock]:
        check_restarts(restarts)
        return scalars_in(self.blocks("scalar", tags), restarts)

    def series(self, kinds: NamePatterns = None, tags: NamePatterns = None) -> list[Series]:
        """Each series, by run and tag. First and last are in the order of writing."""
        found: dict[tuple[str, str, str], Series] = {}

        def add(first_step: int, last: Row, count: int) -> None:
            key = last.run, last.tag, KIND_OF_ROW[type(last)]
            if before := found.get(key):
                first_step = before.first_step
                count = before.count + count
            value = getattr(last, "value", None)
            found[key] = Series(*key, count, first_step, last.step, last.wall_time, value)

        for block in self.blocks(kinds, tags):
            if isinstance(block, ScalarBlock):
                for _, indices in block.by_tag():
                    first, last = block.take(indices[[0, -1]])
                    add(first.step, last, len(indices))
            else:
                for row in block:
                    add(row.step, row, 1)
        return [found[key] for key in sorted(found)]


def _with_first_files(run: Run) -> Run:
    first = run.files[:_FILES_AHEAD_IN_A_RUN]
    rest = run.files[_FILES_AHEAD_IN_A_RUN:]
    return replace(run, files=(*map(with_content, first), *rest))
