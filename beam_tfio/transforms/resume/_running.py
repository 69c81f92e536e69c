"""Doing the rest of a task, with a checkpoint now and then."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam

from beam_tfio._blocks import Block
from beam_tfio.datasets._data_file import Fragment, Item
from beam_tfio.datasets._file_set import FileSet, cut
from beam_tfio.datasets._scanning import fetched
from beam_tfio.records._block import Failure
from beam_tfio.transforms._error_budget import Tally, total
from beam_tfio.transforms._reporting import count
from beam_tfio.transforms.read._reading import SourceSpec
from beam_tfio.transforms.resume._checkpoints import Checkpoint, Checkpoints, Position
from beam_tfio.transforms.resume._fused import FusedSteps, Producer

_MOST_TASK_BYTES = 1 << 30
_LEAST_SLICE_ROWS, _MOST_SLICE_ROWS = 32, 1 << 30


class ResumableTask(NamedTuple):
    """A unit of work. The same input and first number of workers always give the same tasks."""

    place: tuple[int, ...]
    groups: list[list[Fragment]]
    part_bytes: int

    def cut(self) -> list["ResumableTask"]:
        if len(self.groups) > 1 or len(self.groups[0]) > 1:
            return [self]
        parts = enumerate(cut(self.groups[0][0], self.part_bytes))
        return [self._replace(place=(*self.place, i), groups=[[part]]) for i, part in parts]


def tasks_of(files: FileSet, workers: int) -> list[ResumableTask]:
    """Divides the input. Each task ends a shard, so there are only a few for each worker."""
    part_bytes = min(files.part_bytes(workers), _MOST_TASK_BYTES)
    tasks: list[ResumableTask] = []
    held = 0
    for group in files.groups(max(workers, 2)):
        nbytes = sum(fragment.entry.size or part_bytes for fragment in group)
        if not tasks or held + nbytes > part_bytes * 3 // 2:
            tasks.append(ResumableTask((len(tasks),), [], part_bytes))
            held = 0
        tasks[-1].groups.append(group)
        held += nbytes
    return tasks


class RunTask(beam.DoFn):
    """Gives a task's place and its checkpoints. Of several attempts, the runner passes on only one."""

    def __init__(
        self,
        source: SourceSpec,
        steps: FusedSteps,
        collected: Sequence[Producer],
        checkpoints: Checkpoints,
        interval: float,
    ) -> None:
        self._source, self._steps, self._collected = source, steps, collected
        self._checkpoints, self._interval = checkpoints, interval
        self._slice_rows = _LEAST_SLICE_ROWS

    def setup(self) -> None:
        self._steps.call_all("setup")

    def teardown(self) -> None:
        self._steps.call_all("teardown")

    def process(self, task: Any) -> Iterator[Any]:
        name, end = ".".join(map(str, task.place)), Position(len(task.groups))
        chain = self._checkpoints.longest_chain(name)
        count("checkpoints_reused", len(chain))
        start = chain[-1].stop if chain else Position()
        items = self._items_from(start, task.groups)
        while start != end:
            stop = self._run_for_a_while(items) or end
            found = self._steps.finish_bundle()
            outputs = [_compact(found[producer]) for producer in self._collected]
            chain.append(Checkpoint(start, stop, outputs))
            self._checkpoints.save(name, chain[-1])
            start = stop
        yield [task.place, chain]

    def _run_for_a_while(self, items: Iterator[tuple[Item, Position]]) -> Position | None:
        """Runs until a checkpoint is due. Gives the position then, or None if the items have run out."""
        deadline = time.monotonic() + self._interval
        self._steps.call_all("start_bundle")
        for item, position in items:
            started = time.monotonic()
            self._steps.feed(item)
            # A slow model can take far longer over one block than the interval.
            share = (time.monotonic() - started) / self._interval
            if share < 1 / 32:
                self._slice_rows = min(self._slice_rows * 2, _MOST_SLICE_ROWS)
            elif share > 1 / 8:
                self._slice_rows = max(self._slice_rows // 2, _LEAST_SLICE_ROWS)
            if time.monotonic() >= deadline:
                return position
        return None

    def _items_from(
        self, start: Position, groups: list[list[Fragment]]
    ) -> Iterator[tuple[Item, Position]]:
        """Each item with the position after it. A compressed file is read again from its start."""
        for index, group in enumerate(groups[start.group :], start.group):
            done, rows, failures = start if index == start.group else Position(index), 0, 0
            for item in self._source.items(fetched(group), self._source.schema, None):
                if isinstance(item, Block):
                    first, rows = rows, rows + len(item)
                    while done.rows < rows:
                        stop = min(rows, done.rows + self._slice_rows)
                        is_whole = (done.rows, stop) == (first, rows)
                        part = item if is_whole else item.slice(done.rows - first, stop - first)
                        yield part, (done := done._replace(rows=stop))
                elif not isinstance(item, Failure):
                    count("blank_rows", item)
                elif (failures := failures + 1) > done.failures:
                    yield item, (done := done._replace(failures=failures))


def _compact(values: list[Any]) -> list[Any]:
    if values and isinstance(values[0], Tally):
        return [total(values)]
    # A shard comes with its place in the bundle, which is also its place in this list.
    return [value[1] if isinstance(value, tuple) else value for value in values]
