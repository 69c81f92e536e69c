"""Running a job's pipeline: progress while it runs, one clear error or a report when it ends."""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.metrics.metric import MetricsFilter
from apache_beam.options.pipeline_options import GoogleCloudOptions, TestOptions
from apache_beam.runners.runner import PipelineState
from apache_beam.transforms.resources import parse_resource_hints

from beam_tfio import _errors
from beam_tfio.jobs.launch._channel import Channel
from beam_tfio.jobs.launch._failure import our_error_in, runner_error
from beam_tfio.jobs.launch._pipeline_options import make_pipeline
from beam_tfio.jobs.launch._supervisor import Supervisor
from beam_tfio.steps._job import Job
from beam_tfio.steps.resuming._resumable_job import prepare_to_resume
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._commit import abandon, recover, unfinished_note
from beam_tfio.transforms._graph import graph_of
from beam_tfio.transforms._reporting import NAMESPACE
from beam_tfio.transforms.resume._resumable import run_resumable
from beam_tfio.transforms.runners._capabilities import (
    is_dataflow,
    is_embedded,
    is_on_this_machine,
    parallelism,
    runner_name,
)
from beam_tfio.transforms.write._committing import run_job

_LOG = logging.getLogger("beam_tfio")
_CONSOLE = "https://console.cloud.google.com/dataflow/jobs"


@dataclass(frozen=True)
class Execution:
    """How to run a job."""

    flags: Sequence[str] = ()
    """Beam pipeline options."""
    workers: int | None = None
    on_progress: Callable[[int], None] | None = None
    """Told how many more rows are done."""
    on_submitted: Callable[[str], None] | None = None
    """Told where a job that runs elsewhere can be watched."""
    on_output: Callable[[str], None] | None = None
    """Told what the user's functions write to stderr in worker processes."""
    model_hints: Mapping[str, str] = field(default_factory=dict)
    """Beam's resource hints for the steps that run models."""


class Distribution(NamedTuple):
    """What is known of a distribution's values."""

    values: int = 0
    total: int = 0
    greatest: int = 0

    @property
    def mean(self) -> float:
        return self.total / self.values


@dataclass(frozen=True)
class JobResult:
    seconds: float
    counters: Counter[str] = field(default_factory=Counter)
    distributions: Mapping[str, Distribution] = field(default_factory=dict)
    is_finished: bool = True
    """False if the job was only described, as for a Dataflow template."""
    started: float = 0
    """When the pipeline began to run, by `time.perf_counter`."""


def describe_empty_job(execution: Execution) -> None:
    """Describes an empty pipeline, if a command that has nothing to do was run as a template.

    A Dataflow template's launcher fails unless the command describes some job.
    """
    if any(flag.partition("=")[0] == "--template_location" for flag in execution.flags):
        with Launch(execution) as launch:
            _ = launch.pipeline | "NothingToDo" >> beam.Create([])
            launch.pipeline.run()


def _parsed_hints(hints: Mapping[str, str]) -> dict[str, bytes]:
    try:
        return parse_resource_hints(dict(hints))
    except ValueError as error:
        raise _errors.OptionError(f"--model-resource-hint: {error}") from None


class Launch:
    """One run of a job. Use it as a context manager, and call `run` inside."""

    def __init__(
        self, execution: Execution, on_message: Callable[[str, Any], None] | None = None
    ) -> None:
        def listen(kind: str, value: Any) -> None:
            if kind == "rows" and execution.on_progress:
                execution.on_progress(value)
            if on_message:
                on_message(kind, value)

        self._is_followed = bool(execution.on_progress or on_message)
        self._on_submitted = execution.on_submitted
        self._result: Any = None
        self._is_resumable = False
        self._supervisor = Supervisor(listen, execution.on_output)
        self.pipeline = make_pipeline(
            execution.flags, execution.workers, self._supervisor.channel.path
        )
        graph_of(self.pipeline).model_hints = _parsed_hints(execution.model_hints)

    def __enter__(self) -> "Launch":
        return self

    def __exit__(self, *exception: object) -> None:
        self._supervisor.close()

    @property
    def channel(self) -> Channel | None:
        """For progress messages. None if nobody is listening, or the workers are elsewhere."""
        is_heard = self._is_followed and is_on_this_machine(self.pipeline)
        return self._supervisor.channel if is_heard else None

    def run(self, job: Job, prefix: Location, checkpoint_interval: float | None) -> JobResult:
        """Runs the job. If it fails before its commit, its temporary files are removed.

        With a `checkpoint_interval`, the job can be resumed, so its temporary files are kept.
        """
        self._is_resumable = checkpoint_interval is not None
        if checkpoint_interval is None:
            run_job(graph_of(self.pipeline), job)
        else:
            resumable = prepare_to_resume(job, parallelism(self.pipeline))
            hints = graph_of(self.pipeline).model_hints
            run_resumable(self.pipeline, resumable, checkpoint_interval, hints)
            job = resumable.job if resumable else job
        started = time.perf_counter()
        try:
            has_workers = is_embedded(self.pipeline) and parallelism(self.pipeline) > 1
            result = self._supervisor.run(self._run_to_the_end, in_background=has_workers)
        except BaseException as error:
            ours = our_error_in(error) or error
            if ours is error and isinstance(error, Exception) and not is_embedded(self.pipeline):
                ours = runner_error(error, runner_name(self.pipeline))
            unfinished = self._clear_up(job, prefix, isinstance(ours, KeyboardInterrupt))
            if unfinished and "beam-tfio recover" not in str(ours):
                _LOG.warning("%s", unfinished)
            if ours is error:
                raise
            raise ours from None
        if result is None:
            return JobResult(0, is_finished=False)
        seconds = time.perf_counter() - started
        metrics = result.metrics().query(MetricsFilter().with_namespace(NAMESPACE))
        counters: Counter[str] = Counter()
        for metric in metrics["counters"]:
            counters[metric.key.metric.name] += metric.result
        spreads: dict[str, Distribution] = {}
        for metric in metrics["distributions"]:
            name = metric.key.metric.name
            new = metric.result
            if new.count:
                values, total, greatest = spreads.get(name, Distribution())
                spreads[name] = Distribution(
                    values + new.count, total + new.sum, max(greatest, new.max)
                )
        return JobResult(seconds, counters, spreads, started=started)

    def _run_to_the_end(self) -> Any:
        result: Any = self.pipeline.run()
        self._result = result
        if is_dataflow(self.pipeline):
            if self.pipeline.options.view_as(TestOptions).dry_run or not result.has_job:
                return None
            if self._on_submitted:
                cloud = self.pipeline.options.view_as(GoogleCloudOptions)
                self._on_submitted(
                    f"{_CONSOLE}/{cloud.region}/{result.job_id()}?project={cloud.project}"
                )
        state = result.wait_until_finish()
        # Beam raises for a job that failed, but not always for one that somebody cancelled.
        if state not in (None, PipelineState.DONE):
            raise _errors.JobError(f"The job ended as {state}, and wrote no output. Run it again.")
        return result

    def _clear_up(self, job: Job, prefix: Location, is_interrupt: bool) -> str | None:
        """Clears up after a failure. Returns the remedy, if the commit is left unfinished."""
        if is_interrupt and not is_embedded(self.pipeline):
            with contextlib.suppress(_errors.StorageError):
                recover(prefix)  # Waits for a commit that is under way.
            with contextlib.suppress(Exception):  # It may have ended, or never have started.
                self._result.cancel()
        if not self._is_over():
            return None
        sets = [destination.names() for destination in job.destinations]
        with contextlib.suppress(_errors.StorageError):
            plan = abandon(sets, finish=is_interrupt, keeps_files=self._is_resumable)
            return unfinished_note(plan) if plan else None
        return None

    def _is_over(self) -> bool:
        """Whether the job has surely ended. A job of unknown state may still need its files."""
        if is_on_this_machine(self.pipeline):
            return True
        with contextlib.suppress(Exception):
            return bool(PipelineState.is_terminal(self._result.state))
        return False
