"""Resumable."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from beam_tfio._errors import OptionError
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.records._manifest import InputVersion, manifest_of
from beam_tfio.storage._listing import Listings
from beam_tfio.storage.shards._commit import NewSet, common_prefix, recover_first
from beam_tfio.storage.shards._job_records import JOB_SUFFIX, jobs_in, write_record
from beam_tfio.storage.shards._shard_file import Shard
from beam_tfio.storage.shards._shard_names import ShardNames
from beam_tfio.transforms._sketch import Sketch
from beam_tfio.transforms.read._matching import report_files
from beam_tfio.transforms.read._reading import SourceSpec, spread
from beam_tfio.transforms.resume._checkpoints import Checkpoints
from beam_tfio.transforms.resume._fingerprint import fingerprint
from beam_tfio.transforms.resume._fused import FusedSteps
from beam_tfio.transforms.resume._running import ResumableTask, RunTask, tasks_of
from beam_tfio.transforms.runners._capabilities import parallelism
from beam_tfio.transforms.runners._internals import primitives_of, producer_of
from beam_tfio.transforms.write._committing import committer, plan_sets, plan_then_commit
from beam_tfio.transforms.write._shards import StagedSet
from beam_tfio.transforms.write._sinks import refuse_earlier

_LOG = logging.getLogger("beam_tfio")
_MOST_NAMED = 3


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
        self._steps, self._interval = steps, checkpoint_interval

    def expand(self, begin: PBegin) -> PCollection:
        pipeline, sketch = begin.pipeline, Sketch(begin.pipeline)
        is_transform = isinstance(self._steps, beam.PTransform)
        _ = sketch | self._steps if is_transform else self._steps(sketch)
        if not sketch.source or not sketch.commit:
            raise OptionError(
                "Resumable takes steps that start with one of our ReadFrom transforms or ReadExamples, "
                "and end with WriteToTFRecord, WriteToExamples, WriteToTable or WriteTogether."
            )
        (source, files), (staged, removed) = sketch.source, sketch.commit
        sides = [side for one in staged for side in one.side_inputs]
        gathered = [side.pvalue for side in sides if isinstance(side, beam.pvalue.AsSideInput)]
        collected = list(map(producer_of, [*gathered, *(tallies for tallies, _ in sketch.checks)]))
        steps = FusedSteps(primitives_of(sketch), collected)
        job = fingerprint(facts := _facts(source, files, steps))
        destinations = [one.destination for one in staged]
        for destination in destinations:
            destination.run, destination.is_resumable = job[:12], True
        sets = [destination.names() for destination in destinations]
        recover_first(sets[0].prefix, replaces=destinations[0].if_exists == "replace")
        if _is_committed(sets[0], job):
            _LOG.warning("%s is complete already, so nothing is left to do.", common_prefix(sets))
            return pipeline | "Done" >> beam.Create([]).with_output_types(str)
        refuse_earlier(destinations, pipeline)
        report_files(files)
        workers = parallelism(pipeline)
        create = beam.Create(tasks_of(files, _first_workers(sets, facts, workers)), reshuffle=False)
        tasks = pipeline | "Tasks" >> create.with_output_types(Any)
        run = beam.ParDo(RunTask(source, steps, collected, Checkpoints(sets), self._interval))
        chains = spread(tasks, ResumableTask.cut, workers) | "Run" >> run.with_output_types(Any)
        bare = [one._replace(side_inputs=[], job=job) for one in staged]
        known = [... if isinstance(side, beam.pvalue.AsSideInput) else side for side in sides]
        plan = _Plan(bare, known, [check for _, check in sketch.checks])
        commit = committer(bare, removed)
        return plan_then_commit(pipeline, plan, [beam.pvalue.AsList(chains)], commit, ())


class _Plan:
    def __init__(
        self, sets: list[StagedSet], sides: list[Any], checks: list[Callable[[list[Any]], None]]
    ) -> None:
        """In `sides`, `...` stands for what the checkpoints hold."""
        self._sets, self._sides, self._checks = sets, sides, checks

    def __call__(self, chains: Iterable[Any]) -> list[NewSet]:
        found: list[list[Any]] = [[] for _ in range(self._sides.count(...) + len(self._checks))]
        for _, chain in sorted(chains, key=lambda pair: pair[0]):
            for checkpoint in chain:
                for values, more in zip(found, checkpoint.outputs, strict=True):
                    for value in more:
                        values.append((len(values), value) if isinstance(value, Shard) else value)
        sides = [found.pop(0) if side is ... else side for side in self._sides]
        for check, tallies in zip(self._checks, found, strict=True):
            check(tallies)
        return plan_sets(self._sets, *sides)


def _facts(source: SourceSpec, files: FileSet, steps: FusedSteps) -> dict[str, str]:
    """All that shapes the output, by the words in which a change is reported."""
    versions = (InputVersion.of(file.entry) for file in files.inputs)
    facts = {f"the input {one.url}": fingerprint(one) for one in versions}
    by_name = defaultdict(list)
    for step in steps.steps[1:]:
        if getattr(step.fn, "shapes_output", True):
            path = step.label.split("/")
            # The steps of a chain lie below one label that joins their names with bars.
            name = path[-2] if "|" in step.label and len(path) > 1 else path[0]
            by_name[name].append((step.fn, step.args, step.kwargs))
    facts |= {f"the step {name}": fingerprint(parts) for name, parts in by_name.items()}
    return facts | {
        "the order of the inputs": fingerprint([file.url for file in files.inputs]),
        "the input's options or types": fingerprint(source),
        "the version of beam-tfio": version("beam-tfio"),
    }


def _is_committed(names: ShardNames, job: str) -> bool:
    manifest = manifest_of(names)
    if not manifest or not manifest.history or manifest.history.job != job:
        return False
    written = manifest.partitioning.written if manifest.partitioning else ()
    paths = [*written, *(shard.name for shard in manifest.shards)]
    return {path.partition("/")[0] for path in paths} <= Listings()[names.directory].keys()


def _first_workers(sets: Sequence[ShardNames], facts: dict[str, str], workers: int) -> int:
    """Those of this job's first run. If this is the first, it is recorded."""
    names, earlier = sets[0], jobs_in(sets[0].temporary_directory)
    for job in earlier:
        if job["facts"] == facts:
            return int(job["workers"])
    if earlier:
        old = earlier[0]["facts"]
        changed = [name for name in facts | old if facts.get(name) != old.get(name)]
        more = f" and {len(changed) - _MOST_NAMED:,} more" if len(changed) > _MOST_NAMED else ""
        named = ", ".join(changed[:_MOST_NAMED]) + more
        _LOG.warning("Starting from nothing, as this has changed since the stopped run: %s.", named)
    document = {
        "prefix": common_prefix(sets).name,
        "directories": [one.temporary_directory.name for one in sets],
        "started": time.time(),
        "workers": workers,
        "facts": facts,
    }
    write_record(names.temporary_directory.child(names.run + JOB_SUFFIX), document)
    return workers
