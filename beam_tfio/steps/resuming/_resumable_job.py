"""What makes two runs the same job, and how its checkpoints become a commit."""

import dataclasses
import hashlib
import itertools
import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import NamedTuple

import orjson

from beam_tfio._errors import DataError, OptionError, OutputExistsError
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.datasets._scan import Scan, ScanReport
from beam_tfio.datasets.ledger._damage import damage_in
from beam_tfio.datasets.ledger._entries import named
from beam_tfio.datasets.ledger._inputs import ListedInput, listed_input
from beam_tfio.datasets.ledger._lineage import merged_lineages
from beam_tfio.datasets.ledger._opening import open_ledger
from beam_tfio.datasets.ledger._target import FAIL, REPLACE
from beam_tfio.datasets.writing._earlier import refuse_for_earlier_output
from beam_tfio.datasets.writing._planning import Delivery, PendingJob, WrittenPart, plan_delivery
from beam_tfio.steps._checks import Budget, Findings, combined, judge_names
from beam_tfio.steps._fingerprint import fingerprint
from beam_tfio.steps._graph import Node
from beam_tfio.steps._job import Job
from beam_tfio.steps._step import Step
from beam_tfio.steps.resuming._checkpoints import Checkpoint
from beam_tfio.storage._listing import Listings
from beam_tfio.storage.shards._commit import recover_first
from beam_tfio.storage.shards._job_records import JOB_SUFFIX, jobs_in, write_record
from beam_tfio.storage.shards._shard_names import new_run

_FILES_NAMED_IN_FACTS = 1000
_ALL_INPUTS = "the list of inputs"
_LOG = logging.getLogger("beam_tfio")


class DoneTask(NamedTuple):
    place: tuple[int, ...]
    """The task's position in the input. Tasks cut from one file have the same first number."""
    checkpoints: list[Checkpoint]
    read: list[ListedInput]


@dataclass(frozen=True)
class ResumableJob:
    job: Job
    """The job, set to name its temporary files after its first run, so later runs find them."""
    fingerprint: str
    inputs_fingerprint: str
    first_workers: int
    """The number of workers that the first run cut its tasks for."""
    report: ScanReport
    has_inferred_types: bool

    @property
    def pending(self) -> PendingJob:
        return dataclasses.replace(self.job.pending, fingerprint=self.fingerprint)

    @property
    def scan_node(self) -> Node:
        return _scan_node_of(self.job)

    @property
    def scan(self) -> Scan:
        scan = self.scan_node.operation
        assert isinstance(scan, Scan)
        return scan

    @property
    def reporting_nodes(self) -> list[Node]:
        return [node for node in self.job.nodes if node.duties.has_findings]

    def check_inputs(self, files: FileSet) -> None:
        """For a worker that has listed the input itself."""
        if _inputs_fingerprint(files) != self.inputs_fingerprint:
            raise DataError(
                f"The input {self.scan.patterns} has changed since the job was planned. Run it again."
            )

    def plan_commit(self, tasks: Iterable[DoneTask]) -> Delivery:
        """Judges every check, and turns the checkpoints into entries for the ledger."""
        in_order = sorted(tasks, key=lambda task: task.place)
        checkpoints = [checkpoint for task in in_order for checkpoint in task.checkpoints]
        findings = {
            node: combined(one.findings[index] for one in checkpoints)
            for index, node in enumerate(self.reporting_nodes)
        }
        by_budget: dict[Budget, list[Findings]] = defaultdict(list)
        for node, found in findings.items():
            judge_names(node.duties.watched_names, found)
            if node.duties.budget:
                by_budget[node.duties.budget].append(found)
        for budget, parts in by_budget.items():
            budget.judge(combined(parts))
        # Use the types that each write reported while it ran, or else those known beforehand.
        types = [
            findings.get(write.prepared.node, Findings()).types or write.rows.description.types
            for write in self.job.writes
        ]
        # Tasks cut from one file form a group, and any other task is a group by itself. Each group
        # has its own shards, so a sync can redo it alone. But if the types were inferred from all
        # of the files, each shard depends on every file, so all tasks form one group.
        groups = [list(some) for _, some in itertools.groupby(in_order, lambda task: task.place[0])]
        if self.has_inferred_types or not groups:
            groups = [in_order]
        pending = self.pending.with_engines(combined(findings.values()).engines)
        return plan_delivery(pending, list(map(self._part_of, groups)), types, [self.report])

    def _part_of(self, tasks: Sequence[DoneTask]) -> WrittenPart:
        checkpoints = [checkpoint for task in tasks for checkpoint in task.checkpoints]
        shards = [
            [shard for checkpoint in checkpoints for shard in checkpoint.shards[index]]
            for index in range(len(self.job.writes))
        ]
        read = [file for task in tasks for file in task.read]
        return WrittenPart(shards, read, merged_lineages([one.lineage for one in checkpoints]))


def prepare_to_resume(job: Job, workers: int) -> ResumableJob | None:
    """Finds the job's earlier runs, or records this as the first. None if it is complete already."""
    for node in job.nodes:
        if isinstance(node.operation, Step) and node.operation.needs_all_rows:
            raise cannot_resume(node.operation.name, "it needs all of the rows at once")
    scan = _scan_node_of(job).operation
    assert isinstance(scan, Scan)
    assert scan.files is not None
    files = scan.files
    facts = _facts(job, scan, files)
    job_id = fingerprint(facts)
    pending = job.pending
    recover_first(pending.commit_prefix(), replaces=pending.if_exists == REPLACE)
    listings = Listings()
    ledger = open_ledger(pending.target(), listings)
    if pending.if_exists == FAIL and ledger.last and ledger.last.job == job_id:
        own_entries = [entry for entry in ledger.entries if entry.id.startswith(ledger.last.id)]
        if damage := list(damage_in(own_entries, ledger.directory, listings)):
            raise OutputExistsError(
                f"This job has written {pending.commit_prefix()} before, but {named(damage)}. To "
                "mend that, run it with --sync or --overwrite."
            )
        _LOG.warning("%s is complete already, so nothing is left to do.", pending.commit_prefix())
        return None
    refuse_for_earlier_output(pending)
    run, workers = _first_run(job, facts, workers, ledger.last.run if ledger.last else None)
    report = ScanReport(files.changes, scan.schema, scan.found, files.tables)
    inputs = facts[_ALL_INPUTS]
    return ResumableJob(_named_for(job, run), job_id, inputs, workers, report, files.was_surveyed)


def cannot_resume(step: str, reason: str) -> OptionError:
    return OptionError(f"The step {step} cannot be resumed: {reason}. Move it to a job of its own.")


def _scan_node_of(job: Job) -> Node:
    scans = [node for node in job.nodes if isinstance(node.operation, Scan)]
    if len(scans) > 1:
        raise OptionError("Resumable takes one source. Give that a list of patterns.")
    return scans[0]


def _named_for(job: Job, run: str) -> Job:
    writes = []
    for write in job.writes:
        destination = dataclasses.replace(write.destination, run=run)
        pending = write.pending._replace(destination=destination)
        writes.append(dataclasses.replace(write, pending=pending))
    return dataclasses.replace(job, writes=tuple(writes), recipe=job.pending.recipe)


def _versions_in(files: FileSet) -> Iterator[tuple[str, int | None, str | None, str | None]]:
    listed = (listed_input(file, is_tree=False) for file in files.inputs)
    return ((one.url, one.size, one.version, one.place) for one in listed)


def _inputs_fingerprint(files: FileSet) -> str:
    """Hashes the files, their versions and their order, one by one: there may be a million."""
    digest = hashlib.sha256()
    for one in _versions_in(files):
        digest.update(orjson.dumps(one))
    return digest.hexdigest()


def _facts(job: Job, scan: Scan, files: FileSet) -> dict[str, str]:
    """Fingerprints of everything that affects the output.

    Each key is the phrase that a warning uses to say that this fact has changed.
    """
    first_files = itertools.islice(_versions_in(files), _FILES_NAMED_IN_FACTS)
    facts = {f"the input {one[0]}": fingerprint(one) for one in first_files}
    identities = defaultdict(list)
    numbers: dict[Node, int] = {}
    shape = []
    for node in job.nodes:
        if isinstance(step := node.operation, Step):
            if (identity := step.identity()) is None:
                continue
            identities[step.name].append(identity)
        numbers[node] = len(numbers)
        inputs = [(numbers[stream.node], stream.output) for stream in node.inputs]
        # The budget's limits are left out, so that a job can resume with a higher max_errors.
        shape.append((type(node.operation), inputs, node.duties.budget is not None))
    facts |= {f"the step {name}": fingerprint(parts) for name, parts in identities.items()}
    return facts | {
        "the order of the steps": fingerprint(shape),
        _ALL_INPUTS: _inputs_fingerprint(files),
        "the input's options or types": fingerprint(scan),
        "the version of beam-tfio": version("beam-tfio"),
    }


def _first_run(
    job: Job, facts: dict[str, str], workers: int, committed_run: str | None
) -> tuple[str, int]:
    """Returns the name and the worker count of the stopped run that has the same facts.

    If there is none, a new run is recorded and returned. `committed_run` is never resumed, even if
    its temporary files remain.
    """
    sets = [destination.names() for destination in job.destinations]
    directory = sets[0].temporary_directory
    stopped = [one for one in jobs_in(directory) if one.get("run", "") != committed_run]
    for earlier in stopped:
        if earlier["facts"] == facts:
            return earlier["run"], int(earlier["workers"])
    if stopped:
        old = stopped[0]["facts"]
        changed = [name for name in facts | old if facts.get(name) != old.get(name)]
        if any(name.startswith("the input ") for name in changed):
            changed.remove(_ALL_INPUTS)
        _LOG.warning(
            "Starting from nothing, as this has changed since the stopped run: %s.", named(changed)
        )
    run = new_run()
    document = {
        "run": run,
        "prefix": job.pending.commit_prefix().name,
        "directories": [one.temporary_directory.name for one in sets],
        "started": time.time(),
        "workers": workers,
        "facts": facts,
    }
    write_record(directory.child(run + JOB_SUFFIX), document)
    return run, workers
