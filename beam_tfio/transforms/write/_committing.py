"""The end of every bounded write: fixing the final names, then the commit.

One step makes the plan. It takes the temporary shards, the types and the checks' verdicts as side
inputs, so it runs only when all of them are complete. The plan then crosses a GroupByKey, which
makes the runner store it, and a last step carries it out.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from beam_tfio._blocks import Block
from beam_tfio._errors import OptionError
from beam_tfio.columns._known_types import merged
from beam_tfio.datasets.ledger._target import SYNC
from beam_tfio.datasets.writing._earlier import (
    cannot_sync,
    refuse_for_earlier_output,
    target_to_follow,
)
from beam_tfio.datasets.writing._planning import Delivery, PendingJob, WrittenPart, plan_delivery
from beam_tfio.datasets.writing._publishing import commit_delivery
from beam_tfio.steps._graph import Stream
from beam_tfio.steps._job import Job
from beam_tfio.steps._step import Context, Description, Result, RunningStep, Step
from beam_tfio.steps._tracing import lineage_of
from beam_tfio.transforms._graph import BeamGraph
from beam_tfio.transforms._reporting import report_written
from beam_tfio.transforms._windows import in_global_window
from beam_tfio.transforms.read._expanding import TASKS
from beam_tfio.transforms.write._shards import write_shards


def checked_after(after: PCollection | Sequence[PCollection]) -> list[PCollection]:
    """A sink's argument `after`, as a list."""
    collections = list(after) if isinstance(after, (list, tuple)) else [after]
    for one in collections:
        if not isinstance(one, beam.pvalue.PCollection) or not one.is_bounded:
            raise OptionError(f"`after` takes a list of bounded PCollections, and got {one!r}.")
    return collections


def run_job(
    graph: BeamGraph, job: Job, after: Sequence[PCollection] = (), *, expects_budgets: bool = False
) -> PCollection:
    """Adds all of a job's Beam steps, up to its commit. Gives the paths that it writes."""
    pending = job.pending
    refuse_for_earlier_output(pending)
    encoded = [write.encoded for write in job.writes]
    graph.add([*encoded, *job.other_ends])
    _tell_readers(graph, job)
    side_inputs = _side_inputs_of(graph, job)
    plan = functools.partial(
        _plan, pending, [(name, len(some)) for name, some in side_inputs.items()]
    )
    views = [view for some in side_inputs.values() for view in some]
    waits = waits_for(graph, [*encoded, *job.other_ends], after, expects_budgets=expects_budgets)
    return plan_then_commit(graph.pipeline, plan, views, committer(pending), waits)


def waits_for(
    graph: BeamGraph,
    written: Sequence[Stream],
    after: Sequence[PCollection],
    *,
    expects_budgets: bool,
) -> list[PCollection]:
    """Empty PCollections, which are complete once `after` is and every check has passed."""
    others = list(map(graph.stream_of, after))
    waits = [graph.output(one.then(_Drop(), label=f"After{i}")) for i, one in enumerate(others)]
    fed_by = [*written, *others]
    return waits + graph.checks.before_commit(
        graph.pipeline, fed_by, expects_budgets=expects_budgets
    )


def plan_then_commit(
    pipeline: beam.Pipeline,
    plan: Callable[..., Any],
    side_inputs: Sequence[Any],
    carry_out: Callable[[Any], list[str]],
    waits: Sequence[PCollection] = (),
) -> PCollection:
    """Plans once the side inputs and `waits` are complete. Gives the paths from `carry_out`."""
    count = len(side_inputs)
    waiting = map(beam.pvalue.AsList, waits)
    planning = beam.Map(lambda _, *given: (0, plan(*given[:count])), *side_inputs, *waiting)
    committing = beam.FlatMapTuple(lambda _, plans: carry_out(next(iter(plans))))
    return (
        pipeline
        | "Once" >> beam.Impulse()
        | "Plan" >> planning.with_output_types(tuple[int, Any])
        # The shuffle stores the plan, so a retried commit sees the very same one. A Reshuffle would
        # do that too, but with four more steps.
        | "Checkpoint" >> beam.GroupByKey()
        | "Commit" >> committing.with_output_types(str)
    )


def committer(pending: PendingJob) -> Callable[[Delivery], list[str]]:
    return lambda delivery: report_written(commit_delivery(pending, delivery))


class _Drop(Step, RunningStep):
    ignores_time = True

    def describe(self, given: Description, output: str) -> Description:
        return Description()

    def start(self, *, is_tolerant: bool) -> RunningStep:
        return self

    def process(self, block: Block, context: Context) -> Iterable[Result]:
        return ()


def _tell_readers(graph: BeamGraph, job: Job) -> None:
    """Gives each reader that has `unseen_by` the full description of the output.

    The reader was given only a prefix. To choose its files, it also needs the job's recipe and
    `if_exists`, which only the sink knows.
    """
    for node, scan in zip(job.scan_nodes, job.pending.scans, strict=True):
        output = scan.options.unseen_by
        if output is None or output.sets:  # A command has told its reader all of that.
            continue
        target = target_to_follow(job.pending, output)
        if target and not graph.follow(node, target) and target.if_exists == SYNC:
            raise cannot_sync(output)


def _side_inputs_of(graph: BeamGraph, job: Job) -> dict[str, list[Any]]:
    """The plan's side inputs, by kind. Beam passes them as a flat list, which `_plan` regroups."""
    as_iter = beam.pvalue.AsIter
    as_list = beam.pvalue.AsList
    sides: dict[str, list[Any]] = defaultdict(list)
    for write in job.writes:
        rows = write.rows
        found = graph.types_found(rows)
        # Rows that come as plain dicts have lost the types that an earlier step's blocks showed.
        shown = None if rows.description.is_typed else graph.types_shown(rows)
        shown = shown or graph.types_shown(write.prepared)
        sides["shards"].append(as_iter(write_shards(graph, write)))
        sides["types_found"].append(as_list(found) if found else [rows.description.types])
        sides["types_shown"].append(as_list(shown) if shown else [])
    for index, node in enumerate(job.scan_nodes if job.pending.has_ledger else ()):
        listing = beam.Map(_inputs_of, job.pending.scans[index]).with_output_types(Any)
        read = graph.output(Stream(node, TASKS)) | f"FilesRead{index}" >> listing
        sides["read"].append(as_iter(in_global_window(read)))
        reports, survey = graph.reports_of(node)
        sides["reports"].append(as_iter(in_global_window(reports)))
        if survey:
            sides["surveys"].append(as_iter(survey))
    if any(write.pending.made_by for write in job.writes):
        sides["engines"] = list(
            map(as_iter, graph.engines_behind(write.rows for write in job.writes))
        )
    after_filters, at_sinks = job.traces
    sides["after_filters"] = [as_iter(graph.output(stream)) for stream in after_filters]
    sides["at_sinks"] = [as_iter(graph.output(stream)) for stream in at_sinks]
    return sides


def _inputs_of(task: Any, scan: Any) -> Any:
    return scan.inputs_of(task.fragments)


def _plan(pending: PendingJob, counts: Sequence[tuple[str, int]], *side_inputs: Any) -> Delivery:
    remaining = iter(side_inputs)
    sides = defaultdict(list, {name: list(islice(remaining, count)) for name, count in counts})
    shards = [
        [one.shard for one in sorted(written, key=lambda one: one.order)]
        for written in sides["shards"]
    ]
    pairs = zip(sides["types_shown"], sides["types_found"], strict=True)
    types = [merged(list(shown) or found) for shown, found in pairs]
    read = (file for tasks in sides["read"] for files in tasks for file in files)
    reports = [report for some in sides["reports"] for report in some]
    reports += [one.report for some in sides["surveys"] for one in some]
    lineage = lineage_of(sides["after_filters"], sides["at_sinks"])
    pending = pending.with_engines(sorted({name for names in sides["engines"] for name in names}))
    return plan_delivery(pending, [WrittenPart(shards, read, lineage)], types, reports)
