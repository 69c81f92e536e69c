"""Building a command's job, with one budget for the rows that any of its steps sets aside."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from beam_tfio._blocks import Block, ListBlock
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.datasets._scan import Scan
from beam_tfio.datasets.ledger._target import Recipe
from beam_tfio.jobs._output import OutputOptions
from beam_tfio.jobs.launch._channel import Channel
from beam_tfio.jobs.launch._progress import ReportProgress
from beam_tfio.records._block import Failure
from beam_tfio.steps._checks import Budget
from beam_tfio.steps._columns import Select
from beam_tfio.steps._graph import Stream, failures_of, read, within_budget
from beam_tfio.steps._job import Job, write
from beam_tfio.steps._running import Duties
from beam_tfio.steps._step import BlockStep, Step

# The share of a step's rows that may fail. It is just below 1, so a step in which every row fails
# stops the job, even if the number of failures is within --max-errors.
_ALL_BUT_ONE = 1 - 1e-12


class JobBuilder:
    def __init__(self, output: OutputOptions, max_errors: int, channel: Channel | None) -> None:
        """`channel` is told of the job's progress."""
        self._output = output
        self._max_errors = max_errors
        self._channel = channel
        # A resumable job always has the steps that set bad rows aside. Its steps then stay the same
        # if the user resumes it with a higher --max-errors.
        self._is_tolerant = max_errors > 0 or output.checkpoint_interval is not None
        self._failures: list[Stream] = []
        self._progress: list[Stream] = []
        self._steps = 0

    def read(self, scan: Scan) -> Stream:
        rows = read(scan, self._new_budget() if scan.gives_rows else None)
        self._note_failures([rows], "Read")
        return rows

    def then(self, rows: Stream, steps: Iterable[Step]) -> Stream:
        for step in steps:
            (rows,) = self.outputs_of(rows, step)
        return rows

    def outputs_of(self, rows: Stream, step: Step) -> list[Stream]:
        self._steps += 1
        label = f"{self._steps}:{step.name}"
        # Select fails on a column and never on a row.
        is_tolerant = step.can_set_rows_aside and not isinstance(step, Select)
        node = rows.node_for(step, Duties(self._new_budget() if is_tolerant else None), label)
        outputs = [Stream(node, output) for output in step.outputs]
        self._note_failures(outputs, label)
        return outputs

    def show_progress_of(self, elements: Stream, kind: str = "rows") -> None:
        if self._channel:
            step = ReportProgress(self._channel, kind)
            self._progress.append(elements.then(step, label=f"Progress of {kind}"))

    def job(self, sets: Mapping[str, Stream], encoder: Step | None, recipe: Recipe) -> Job:
        """Writes each part's rows, and the failures, in one commit."""
        output = self._output
        budget = self._new_budget()
        writes = [
            write(
                rows,
                output.destination(part),
                encoder=encoder,
                budget=budget,
                label=f"Write{part}/",
            )
            for part, rows in sets.items()
        ]
        self._note_failures([one.encoded for one in writes], "Write")
        replaces = output.replaced_sets()
        if self._is_tolerant:
            failures = within_budget(self._failures, self._max_errors)
            self.show_progress_of(failures, "failures")
            rows = failures.then(_FailureRows())
            destination = output.failures_destination()
            writes.append(write(rows, destination, is_optional=True, label="WriteFailures/"))
        elif not output.follows_input:
            replaces.append(output.failure_names)
        return Job(tuple(writes), tuple(self._progress), tuple(replaces), output.location, recipe)

    def _new_budget(self) -> Budget | None:
        return Budget(_ALL_BUT_ONE, self._max_errors) if self._is_tolerant else None

    def _note_failures(self, streams: Sequence[Stream], label: str) -> None:
        if streams[0].node.duties.budget:
            self._failures.append(failures_of(streams, f"{label} failures"))


class _FailureRows(BlockStep):
    verb = "write"

    @property
    def name(self) -> str:
        return "FailureRows"

    def apply(self, block: Block, types: KnownTypes) -> Block:
        return ListBlock(list(map(_row_of, block)))


def _row_of(failure: Failure) -> dict[str, Any]:
    file, offset = failure.source or (None, None)
    # A field named `instance_bytes` is always written as base64, so it is never mistaken for text.
    name = "instance_bytes" if isinstance(failure.instance, bytes) else "instance"
    return {
        "source_file": file,
        "source_offset": offset,
        "reason": failure.reason,
        name: failure.instance,
    }
