"""Running a task from its last checkpoint, and saving new checkpoints at intervals.

A checkpoint is valid only if every row read so far has reached a shard, on every branch. No runner
guarantees that across separate steps, so a task runs all of the job's steps in a plain loop.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple

from beam_tfio._blocks import Block
from beam_tfio._metrics import count
from beam_tfio.datasets._data_file import BlankRows, Fragment, Item
from beam_tfio.datasets._file_set import FileSet, cut
from beam_tfio.datasets._scanning import fetched
from beam_tfio.steps._checks import combined
from beam_tfio.steps._graph import Stream, nodes_behind
from beam_tfio.steps._loop import Loop
from beam_tfio.steps._running import FINDINGS, Reporter, scan_results
from beam_tfio.steps._step import Workers
from beam_tfio.steps._tracing import lineage_of
from beam_tfio.steps._writing import WriteShards
from beam_tfio.steps.resuming._checkpoints import Checkpoint, Checkpoints, Position
from beam_tfio.steps.resuming._resumable_job import ResumableJob

_LEAST_SLICE_ROWS = 32
_MOST_SLICE_ROWS = 1 << 30


class ResumableTask(NamedTuple):
    """A unit of work. The same input and first number of workers always give the same tasks."""

    place: tuple[int, ...]
    groups: list[list[Fragment]]
    part_bytes: int

    def cut(self) -> list["ResumableTask"]:
        """Splits a task of one file into tasks of about `part_bytes`. Other tasks stay whole."""
        if len(self.groups) > 1 or len(self.groups[0]) > 1:
            return [self]
        parts = enumerate(cut(self.groups[0][0], self.part_bytes))
        return [self._replace(place=(*self.place, i), groups=[[part]]) for i, part in parts]


def tasks_of(files: FileSet, workers: int) -> list[ResumableTask]:
    """Divides the input into a few tasks for each worker. More would mean more, smaller shards."""
    part_bytes = files.part_bytes(workers)
    tasks: list[ResumableTask] = []
    task_bytes = 0
    for group in files.groups(max(workers, 2)):
        nbytes = sum(fragment.entry.size or part_bytes for fragment in group)
        if not tasks or task_bytes + nbytes > part_bytes * 3 // 2:
            tasks.append(ResumableTask((len(tasks),), [], part_bytes))
            task_bytes = 0
        tasks[-1].groups.append(group)
        task_bytes += nbytes
    return tasks


class TaskRunner:
    """Runs tasks for one thread."""

    def __init__(self, resumable: ResumableJob, interval: float, workers: Workers) -> None:
        job = resumable.job
        self._scan = resumable.scan
        self._scan_node = resumable.scan_node
        self._checkpoints = Checkpoints([one.names() for one in job.destinations])
        self._interval = interval
        self._slice_rows = _LEAST_SLICE_ROWS
        self._shards = [write.encoded.then(WriteShards(write.destination)) for write in job.writes]
        self._findings = [Stream(node, FINDINGS) for node in resumable.reporting_nodes]
        self._traces = job.traces
        traces = [stream for some in self._traces for stream in some]
        nodes = nodes_behind([*self._shards, *job.other_ends, *traces])
        self._loop = Loop(nodes, [*self._shards, *self._findings, *traces], workers)

    def run(self, task: ResumableTask) -> list[Checkpoint]:
        """Does what earlier attempts have left, and gives all of the task's checkpoints."""
        name = ".".join(map(str, task.place))
        end = Position(len(task.groups))
        chain = self._checkpoints.chain(name)
        count("checkpoints_reused", len(chain))
        start = chain[-1].stop if chain else Position()
        items = self._items_from(start, task.groups)
        while start != end:
            stop = self._run_for_a_while(items) or end
            collected = self._loop.finish()
            shards = [[one.shard for one in collected[stream]] for stream in self._shards]
            findings = [combined(collected[stream]) for stream in self._findings]
            filter_traces, sink_traces = self._traces
            lineage = lineage_of(
                after_filters=[collected[stream] for stream in filter_traces],
                at_sinks=[collected[stream] for stream in sink_traces],
            )
            chain.append(Checkpoint(start, stop, shards, findings, lineage))
            self._checkpoints.save(name, chain[-1])
            start = stop
        return chain

    def stop(self) -> None:
        self._loop.stop()

    def _run_for_a_while(self, items: Iterator[tuple[Item, Position]]) -> Position | None:
        """Runs until a checkpoint is due. Gives the position then, or None if the items have run out."""
        deadline = time.monotonic() + self._interval
        reporter = Reporter(self._scan_node.duties)
        for item, position in items:
            started = time.monotonic()
            self._loop.pass_on(self._scan_node, reporter.outputs(scan_results(self._scan, [item])))
            # A slow model can take far longer over one block than the interval. So blocks are
            # sliced, and the slice size is tuned until one takes 1/32 to 1/8 of the interval.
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
        """Yields each item after `start`, together with the position that follows the item.

        The group that `start` lies in is read again from its beginning, and the rows and failures
        that an earlier attempt has done are skipped.
        """
        for index, group in enumerate(groups[start.group :], start.group):
            done = start if index == start.group else Position(index)
            rows = 0
            failures = 0
            for item in self._scan.read(fetched(group), self._scan.schema):
                if isinstance(item, Block):
                    # The block holds the group's rows from `first` up to `rows`. Those before
                    # `done.rows` have been yielded already, by this attempt or an earlier one.
                    first = rows
                    rows = rows + len(item)
                    while done.rows < rows:
                        stop = min(rows, done.rows + self._slice_rows)
                        is_whole = (done.rows, stop) == (first, rows)
                        part = item if is_whole else item.slice(done.rows - first, stop - first)
                        done = done._replace(rows=stop)
                        yield part, done
                elif isinstance(item, BlankRows):
                    count("blank_rows", item.rows)
                else:
                    failures += 1
                    if failures > done.failures:
                        done = done._replace(failures=failures)
                        yield item, done
