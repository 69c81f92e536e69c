"""Plans and commits one command's job on the synthetic store, and prints what each serial step took.

The launcher is the real command, which builds a Dataflow job offline. The two steps that run on one
worker, matching and committing, are then called directly. All that is spread over the workers is
left out: its shards are made up.
"""

import contextlib
import gc
import json
import pickle
import sys
import time
from pathlib import Path

import cloudpickle

from beam_tfio.cli import main
from beam_tfio.columns._schema_files import load_schema, pack_schema
from beam_tfio.datasets.ledger._inputs import listed_input
from beam_tfio.datasets.writing._planning import WrittenPart, plan_delivery
from beam_tfio.datasets.writing._publishing import commit_delivery
from beam_tfio.jobs.launch import _run
from beam_tfio.steps._checks import Findings
from beam_tfio.steps._tracing import lineage_of
from beam_tfio.steps.resuming._checkpoints import Checkpoint, Position
from beam_tfio.steps.resuming._resumable_job import DoneTask
from beam_tfio.storage.shards._shard_file import SEGMENT_BYTES, Segment, Shard
from beam_tfio.transforms.read._matching import FileListForWorkers, Match
from beam_tfio.transforms.resume._resumable import _tasks
from beam_tfio.transforms.runners._capabilities import parallelism
from benchmarks.scripts.network_jobs import peak_mib
from benchmarks.synthetic import RECORD, Bucket

SHARD_BYTES = 128 << 20
SHUFFLED_SHARD_BYTES = 64 << 20
PARTITIONS = 365
KEY_SCHEMA = pack_schema(load_schema({"day": "int64"}, None))
facts = {"element": 0}


@contextlib.contextmanager
def measuring(step):
    Bucket.requests.clear()
    Bucket.bytes_read = 0
    started = time.perf_counter()
    yield
    facts[step] = {
        "seconds": time.perf_counter() - started,
        "requests": Bucket.requests.total(),
        "bytes": Bucket.bytes_read,
        "peak": peak_mib(),
    }


def size_of(element):
    size = len(pickle.dumps(element))
    facts["element"] = max(facts["element"], size)
    return size


def launch(arguments, staging):
    """Gives the job, as the workers get it."""
    launched = []
    run_job = _run.run_job
    run_resumable = _run.run_resumable

    def noting_job(graph, job):
        launched.extend([graph.pipeline, cloudpickle.dumps(job.pending)])
        return run_job(graph, job)

    def noting_resumable(pipeline, resumable, *others):
        launched.extend([pipeline, cloudpickle.dumps(resumable)])
        return run_resumable(pipeline, resumable, *others)

    _run.run_job = noting_job
    _run.run_resumable = noting_resumable
    offline = [
        "--runner=DataflowRunner",
        "--project=some-project",
        "--region=europe-west1",
        "--no_auth",
        "--dataflow_endpoint=http://localhost:1",
        "--sdk_container_image=example.test/worker:1",
        "--experiments=disable_logging_submission_environment",
        "--max_num_workers=64",
    ]
    offline += [f"--temp_location={staging}", f"--template_location={staging}/job.json"]
    with measuring("launch"):
        assert main([*arguments, *offline]) == 0
    facts["graph"] = sum((staging / name).stat().st_size for name in ("job.json", "pipeline.pb"))
    return launched[0], pickle.loads(launched[1])


def made_up_shards(destination, fragments, number, shard_bytes):
    """The output is as large as the input. Each task's rows go to one partition."""
    names = destination.names()
    remaining = sum(fragment.entry.size for fragment in fragments)
    shards = []
    while remaining:
        size = min(remaining, shard_bytes)
        remaining -= size
        starts = range(0, size, SEGMENT_BYTES)
        segments = tuple(Segment(at // len(RECORD), at, at, 4_000_000_000 + at) for at in starts)
        place = {}
        if destination.partition_by:
            place = {"folder": f"day={number % PARTITIONS}/", "key_schema": KEY_SCHEMA}
        file = names.new_temporary()
        Bucket.add(file.path, size)
        shards.append(
            Shard(file.name, 1 + size // len(RECORD), size, "none", bytes(8), segments, **place)
        )
    return shards


def inputs_of(fragments):
    return [listed_input(one.file.input, is_tree=False, with_mark=True) for one in fragments]


def plain_job(pipeline, pending, shard_bytes):
    with measuring("match"):
        report, *tasks = Match(pending.scans[0], pipeline, parallelism(pipeline), True).process(b"")
        for element in report.value, *tasks:
            size_of(element)
    shards = []
    read = []
    shard_side = read_side = 0
    while tasks:
        fragments = tasks.pop().fragments
        written = made_up_shards(pending.destinations[0], fragments, len(tasks), shard_bytes)
        shard_side += sum(map(size_of, written))
        shards += written
        read.append(inputs_of(fragments))
        read_side += size_of(read[-1])
    facts["side input"] = max(shard_side, read_side)
    part = WrittenPart([shards], (file for some in read for file in some), lineage_of([], []))
    types = [pending.scans[0].types_for(None)]
    return lambda: plan_delivery(pending, [part], types, [report.value])


def resumable_job(pipeline, resumable):
    with measuring("match"):
        tasks = list(_tasks(b"", resumable, FileListForWorkers(resumable.scan, pipeline)))
        for task in tasks:
            size_of(task)
    done = []
    destinations = resumable.job.destinations
    findings = [Findings(good_rows=1) for _ in resumable.reporting_nodes]
    while tasks:
        task = tasks.pop()
        fragments = [fragment for group in task.groups for fragment in group]
        shards = [made_up_shards(destinations[0], fragments, len(tasks), SHARD_BYTES)]
        shards += [[] for _ in destinations[1:]]
        end = Position(len(task.groups))
        checkpoint = Checkpoint(Position(), end, shards, findings, lineage_of([], []))
        done.append(DoneTask(task.place, [checkpoint], inputs_of(fragments)))
    facts["side input"] = sum(map(size_of, done))
    return lambda: resumable.plan_commit(done)


def rehearse(files, file_bytes, scratch, arguments):
    """A job with `--sync` starts from the store as the last plain one left it."""
    scratch = Path(scratch)
    Bucket.install(files, file_bytes)
    if "--sync" in arguments:
        Bucket.folders.update(pickle.loads((scratch / "store").read_bytes()))
    places = ["--input=synthetic://in/*/*", "--output=synthetic://out/set/part"]
    pipeline, job = launch([*arguments, *places], scratch)
    # Workers are other processes, and have none of the launcher's memory.
    vars(pipeline).pop("_beam_tfio_graph", None)
    pipeline = type(pipeline)(pipeline.runner, pipeline.options)
    gc.collect()
    if "--resume" in arguments:
        plan = resumable_job(pipeline, job)
        pending = job.pending
    else:
        is_shuffled = "--shuffle" in arguments
        plan = plain_job(pipeline, job, SHUFFLED_SHARD_BYTES if is_shuffled else SHARD_BYTES)
        pending = job
    with measuring("commit"):
        delivery = plan()
        size_of(delivery)
        facts["shards"] = len(commit_delivery(pending, delivery))
    if not {"--resume", "--shuffle", "--sync", "--partition-by=day"} & set(arguments):
        (scratch / "store").write_bytes(pickle.dumps(dict(Bucket.folders)))


if __name__ == "__main__":
    rehearse(**json.loads(sys.argv[1]))
    print(json.dumps(facts))
