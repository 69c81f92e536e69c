"""From the transforms that Resumable is given to a Job.

Beam turns each `collection | transform` into a call of the pipeline's `apply`. `_Recorder` is a
stand-in pipeline that overrides `apply`. It adds each transform to a graph of our own streams, and
returns placeholder PCollections that carry those streams. No Beam step is ever built.
"""

import copy
import dataclasses
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection
from apache_beam.transforms.resources import merge_resource_hints
from apache_beam.transforms.window import GlobalWindows

from beam_tfio._errors import OptionError
from beam_tfio.datasets._scan import Scan
from beam_tfio.datasets.ledger._target import Target
from beam_tfio.datasets.writing._earlier import target_to_follow
from beam_tfio.steps._graph import Stream, joined
from beam_tfio.steps._job import Job
from beam_tfio.steps.resuming._resumable_job import cannot_resume
from beam_tfio.transforms._transform import JobTransform, StepTransform, each_of
from beam_tfio.transforms.read._sources import SourceTransform
from beam_tfio.transforms.resume._user_dofn import step_for
from beam_tfio.transforms.runners._internals import has_several_outputs, without_label

_NEEDS_ALL = "it needs all of the rows at once, or a side input"
_WHAT_IT_TAKES = (
    "Resumable takes steps that start with one of our ReadFrom transforms or ReadExamples, "
    "and end with WriteToTFRecord, WriteToExamples, WriteToTable or WriteTogether."
)


def job_and_hints_of(steps: Any, pipeline: beam.Pipeline) -> tuple[Job, dict[str, bytes]]:
    """Takes a transform, or a function that applies transforms to the pipeline that it is given.

    One Beam step runs the whole job, so it gets the resource hints of all of the transforms.
    """
    recorder = _Recorder(pipeline.runner, pipeline.options)
    job = recorder.record(steps, None)
    scans = [node.operation for node in job.scan_nodes if isinstance(node.operation, Scan)]
    output = next((scan.options.unseen_by for scan in scans if scan.options.unseen_by), None)
    if output is None:
        return job, recorder.hints
    # Which files are read depends on the sink, and the steps' types on those files. So the steps are
    # applied once to learn the sink, and once more with their files.
    target = target_to_follow(job.pending, output) or output
    job = dataclasses.replace(recorder.record(steps, target), recipe=job.pending.recipe)
    return job, recorder.hints


class _Recorded(PCollection):  # type: ignore[misc]
    stream: Stream


class _Recorder(beam.Pipeline):
    def record(self, steps: Any, target: Target | None) -> Job:
        """`target` is for a reader that has `unseen_by`. Without it, such a reader is left unresolved."""
        self._target = target
        self.hints: dict[str, bytes] = {}
        self.jobs: list[Job] = []
        self.streams: list[Stream] = []
        if isinstance(steps, beam.PTransform):
            _ = self | steps
        else:
            steps(self)
        if not self.jobs:
            raise OptionError(_WHAT_IT_TAKES)
        if len(self.jobs) > 1:
            raise OptionError("Resumable takes one sink. Join several with WriteTogether.")
        return dataclasses.replace(self.jobs[0], other_ends=tuple(self.streams))

    def apply(self, transform: Any, pvalueish: Any = None, label: str | None = None) -> Any:
        transform = without_label(transform)
        self.hints = merge_resource_hints(self.hints, transform.get_resource_hints())
        given = PBegin(self) if pvalueish is None or pvalueish is self else pvalueish
        if isinstance(transform, (JobTransform, beam.ParDo, beam.Flatten)):
            streams = each_of(given, _Recorded, lambda one: one.stream)
            result = self._value_of(transform, streams)
            with_placeholders = each_of(result, Stream, self._recorded)
            return each_of(with_placeholders, Job, self._note_job)
        if has_several_outputs(transform):
            raise cannot_resume(transform.label, "it has several outputs; use Where or Split")
        result = transform.expand(given)  # A chain, or a composite of the user's.
        if isinstance(result, PCollection) and not isinstance(result, _Recorded):
            raise _refusal(transform, given)
        return result

    def _value_of(self, transform: Any, given: Any) -> Any:
        if isinstance(transform, SourceTransform):
            if not transform.scan.patterns:
                raise OptionError(_WHAT_IT_TAKES)
            source = copy.copy(transform)
            if self._target:
                source.scan = source.scan.following(self._target)
            if self._target or not source.scan.options.unseen_by:
                source.resolve()
            return source.add_to(None)
        if isinstance(given, PBegin):
            raise OptionError(_WHAT_IT_TAKES)
        if isinstance(transform, StepTransform) and transform.side_views:
            raise _refusal(transform, given)
        if isinstance(transform, JobTransform):
            return transform.add_to(given)
        if isinstance(transform, beam.Flatten):
            return joined(given)
        return given.then(step_for(transform))

    def _recorded(self, stream: Stream) -> _Recorded:
        self.streams.append(stream)
        recorded = _Recorded(self, windowing=beam.Windowing(GlobalWindows()))
        recorded.stream = stream
        return recorded

    def _note_job(self, job: Job) -> None:
        self.jobs.append(job)


def _refusal(transform: Any, given: object) -> OptionError:
    if isinstance(given, PBegin):
        return OptionError(_WHAT_IT_TAKES)
    return cannot_resume(transform.label, _NEEDS_ALL)
