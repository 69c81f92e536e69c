"""Resumable, and the Beam steps of a job that can be resumed."""

from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from beam_tfio._errors import OptionError
from beam_tfio.steps._step import Workers
from beam_tfio.steps.resuming._resumable_job import DoneTask, ResumableJob, prepare_to_resume
from beam_tfio.steps.resuming._tasks import ResumableTask, TaskRunner, tasks_of
from beam_tfio.transforms.read._expanding import spread
from beam_tfio.transforms.read._matching import FileListForWorkers, start_reading
from beam_tfio.transforms.resume._recording import job_and_hints_of
from beam_tfio.transforms.runners._capabilities import parallelism, workers_of
from beam_tfio.transforms.write._committing import committer, plan_then_commit


class Resumable(beam.PTransform[PBegin, PCollection]):
    """Runs one source, steps on rows and one sink, so that a second run does only what is left.

    Gives the paths that were written.

    Args:
        steps: `ReadFromTable(...) | Predict(...) | WriteToTable(...)`, or a function that applies such
            steps to the pipeline that it is given. Each must work on a row or a batch at a time.
        checkpoint_interval: The most seconds of a worker's work that a failure loses.
    """

    def __init__(self, steps: Any, *, checkpoint_interval: float = 60) -> None:
        super().__init__()
        if not isinstance(checkpoint_interval, (int, float)) or not checkpoint_interval > 0:
            raise OptionError(
                f"checkpoint_interval is a number of seconds above 0, got {checkpoint_interval!r}."
            )
        self._steps = steps
        self._interval = checkpoint_interval

    def expand(self, begin: PBegin) -> PCollection:
        pipeline = begin.pipeline
        job, hints = job_and_hints_of(self._steps, pipeline)
        resumable = prepare_to_resume(job, parallelism(pipeline))
        return run_resumable(pipeline, resumable, self._interval, hints)


def run_resumable(
    pipeline: beam.Pipeline,
    resumable: ResumableJob | None,
    interval: float,
    hints: Mapping[str, bytes],
) -> PCollection:
    """Gives the paths that were written. None stands for a job that is complete already."""
    if resumable is None:
        return pipeline | "Done" >> beam.Create([]).with_output_types(str)
    listing = FileListForWorkers(resumable.scan, pipeline)
    make_tasks = beam.FlatMap(_tasks, resumable, listing).with_output_types(Any)
    tasks = pipeline | beam.Impulse() | "Tasks" >> make_tasks
    workers = workers_of(pipeline)
    run = beam.ParDo(RunTask(resumable, interval, workers)).with_output_types(Any)
    run.get_resource_hints().update(hints)
    done = spread(tasks, ResumableTask.cut, workers.parallelism) | "Run" >> run
    side_inputs = [beam.pvalue.AsIter(done)]
    return plan_then_commit(
        pipeline, resumable.plan_commit, side_inputs, committer(resumable.pending)
    )


class RunTask(beam.DoFn):
    """Gives a DoneTask for each task. Of several attempts, the runner passes on only one."""

    def __init__(self, resumable: ResumableJob, interval: float, workers: Workers) -> None:
        self._resumable = resumable
        self._interval = interval
        self._workers = workers
        self._runner: TaskRunner | None = None

    def process(self, task: Any) -> Iterator[Any]:
        if self._runner is None:
            self._runner = TaskRunner(self._resumable, self._interval, self._workers)
        try:
            chain = self._runner.run(task)
        except BaseException:
            self.teardown()  # The rows that its steps hold must not join those of a retry.
            raise
        fragments = [fragment for group in task.groups for fragment in group]
        has_ledger = self._resumable.job.pending.has_ledger
        read = self._resumable.scan.inputs_of(fragments) if has_ledger else []
        yield DoneTask(task.place, chain, read)

    def teardown(self) -> None:
        runner = self._runner
        self._runner = None
        if runner:
            runner.stop()


def _tasks(_: bytes, resumable: Any, listing: Any) -> Iterator[Any]:
    files = listing.files(resumable.scan)
    if resumable.scan.schema is not None:
        files.grow_for(resumable.scan.schema)
    resumable.check_inputs(files)
    start_reading(resumable.scan, files)
    yield from tasks_of(files, resumable.first_workers)
