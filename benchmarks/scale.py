"""How the commands' time and memory grow with their input."""

import contextlib
import gzip
import itertools
import logging
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import apache_beam as beam
import tensorflow as tf

import beam_tfio
from beam_tfio.storage.shards import _commit
from benchmarks import events, inputs, shapes, tables
from benchmarks.commands import COMMAND
from benchmarks.harness import pipeline

GROWTH = 10
MOST_GROWTH = 1.15
ROWS_PER_SHARD = 10
LONG_SECONDS = 5
"""A run that is longer than this is not repeated."""
ROWS_OUT = r"^(?:rows out +|Wrote )([\d,]+)"
ROWS_VERIFIED = r"^OK: ([\d,]+)"
JSON_LINES = r"^\{()"
# A child inherits its parent's peak memory, so a small process stands between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Form(NamedTuple):
    """An input, as files of `header + body`. A body that is repeated is still valid."""

    name: str
    file_name: str
    rows: int
    header: bytes
    bodies: list[bytes]
    small_bodies: Callable[[int], Iterable[bytes]]
    """The first rows, in bodies of this many."""


class Job(NamedTuple):
    form: Form
    arguments: tuple[str, ...]
    counts: str | None = ROWS_OUT
    """Finds the numbers in its output that add up to the input's rows. An empty match is one row."""


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def in_runs(items, size):
    items = iter(items)
    while run := list(itertools.islice(items, size)):
        yield run


def record_runs(paths, compression, size):
    """The files' content, cut after every `size` records."""
    for path in paths:
        content = gzip.decompress(path.read_bytes()) if compression else path.read_bytes()
        records = tf.data.TFRecordDataset(str(path), compression)
        start = 0
        for batch in records.batch(size).map(tf.strings.length).as_numpy_iterator():
            start, previous = start + int(batch.sum()) + 16 * len(batch), start
            yield content[previous:start]


def record_form(setting, rows=1_000_000):
    paths = sorted(Path(inputs.small_examples(setting, rows)).iterdir())

    def small(size):
        return (gzip.compress(run, 1) for run in record_runs(paths, "GZIP", size))

    return Form(
        f"records-{rows}", "{}.gz", setting.rows(rows), b"", [p.read_bytes() for p in paths], small
    )


def csv_form(setting):
    header, *lines = Path(tables.source_table(setting, "table.csv")).read_bytes().splitlines(True)
    return Form(
        "csv",
        "{}.csv",
        len(lines),
        header,
        [b"".join(lines)],
        lambda size: map(b"".join, in_runs(lines, size)),
    )


def event_form(setting):
    (path,) = Path(events.scalar_log(setting, as_tensors=False)).iterdir()
    name = "run-{}/events.out.tfevents.1.host"
    return Form(
        "events",
        name,
        setting.rows(500_000),
        b"",
        [path.read_bytes()],
        lambda size: record_runs([path], "", size),
    )


def laid_out(setting, form, label, bodies):
    def make(directory):
        shutil.rmtree(directory, ignore_errors=True)
        for index, body in enumerate(bodies()):
            path = directory / form.file_name.format(f"{index:05d}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(form.header + body)

    return setting.made(f"{form.name}-{label}", make)


def measure(arguments, rows, counts=ROWS_OUT):
    command = [sys.executable, "-c", MEASURE, COMMAND, *map(str, arguments)]
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
        seconds = time.perf_counter() - started
        output.seek(0)
        report = output.read().decode(errors="replace")
    if done.returncode or (rows and rows != sum_of(counts, report)):
        raise SystemExit(f"Expected {rows} rows of {arguments}:\n{report[-2000:]}{done.stderr}")
    return Cost(seconds, int(report.rsplit(maxsplit=1)[-1]) / 1024)


def sum_of(counts, report):
    return sum(int(n.replace(",", "") or 1) for n in re.findall(counts, report, re.MULTILINE))


def costs(setting, job):
    """On a few rows, at the benchmark's size, at ten times that, and in many small files."""
    form = job.form
    per_file = max(1, form.rows // setting.rows(10_000))
    cases = {
        "tiny": (lambda: itertools.islice(form.small_bodies(10), 1), None),
        "once": (lambda: form.bodies, form.rows),
        "grown": (lambda: (body * GROWTH for body in form.bodies), form.rows * GROWTH),
        "small-files": (lambda: form.small_bodies(per_file), form.rows),
    }

    def run(data, rows):
        # `index` writes beside its input, so each run has links of its own to the files.
        directory = setting.empty_directory()
        shutil.copytree(data, directory / "in", copy_function=link_to)
        places = {"input": directory / "in", "output": directory / "out"}
        arguments = [str(argument).format(**places) for argument in job.arguments]
        return measure(arguments, rows if job.counts else None, job.counts)

    for label, (bodies, rows) in cases.items():
        data = laid_out(setting, form, label, bodies)
        first = run(data, rows)
        yield min(first, run(data, rows)) if first.seconds < LONG_SECONDS else first


def recovery_costs(setting):
    """The cases of `costs`, each run once. The larger input is also the one of many small files."""
    shards = setting.rows(1000)
    tiny, once, grown = (recovery_cost(setting, count) for count in (1, shards, shards * GROWTH))
    return tiny, once, grown, grown


def stop_in_commit(prefix, rows, shards):
    """Runs a job that stops when it is about to move its first shard into place."""
    stop = mock.patch.object(_commit, "move_all", side_effect=RuntimeError("stopped"))
    logging.disable(logging.ERROR)  # Or else Beam prints the stop as a failure.
    with stop, contextlib.suppress(RuntimeError), pipeline() as root:
        records = root | beam.Create(b"%d" % index for index in range(rows))
        records | beam_tfio.WriteToTFRecord(prefix, num_shards=shards)
    logging.disable(logging.NOTSET)


def recovery_cost(setting, shards):
    rows, prefix = shards * ROWS_PER_SHARD, setting.empty_directory() / "out"
    stop_in_commit(prefix, rows, shards)
    cost = measure(("recover", prefix), shards, r"([\d,]+) new files?")
    measure(("verify", prefix.parent), rows, ROWS_VERIFIED)
    return cost


def link_to(source, link):
    Path(link).symlink_to(Path(source).resolve())


def jobs_of_each_command(setting):
    records, logs = record_form(setting), event_form(setting)
    in_and_out = "--input", "{input}", "--output", "{output}"
    model = inputs.parsing_model(setting)

    def on_events(action, *flags, counts=None):
        return Job(logs, ("events", action, "{input}", *flags), counts)

    # best, aggregate and plot drop the repeated steps of the larger input, so they have no count.
    return {
        "predict": Job(records, ("predict", "--model", model, *in_and_out)),
        "convert CSV": Job(csv_form(setting), ("convert", *in_and_out)),
        "convert records": Job(records, ("convert", *in_and_out)),
        "inspect": Job(records, ("inspect", "{input}"), r"^records +([\d,]+)"),
        "inspect --stats": Job(records, ("inspect", "--stats", "{input}"), r"^([\d,]+) rows"),
        "cat": Job(record_form(setting, 100_000), ("cat", "{input}"), JSON_LINES),
        "verify": Job(records, ("verify", "{input}"), ROWS_VERIFIED),
        "index": Job(records, ("index", "{input}"), r"([\d,]+) records?$"),
        "events list": on_events("list", counts=r" scalar +([\d,]+)"),
        "events best": on_events("best", "--tag", events.TAGS[0], "--mode", "min"),
        "events aggregate": on_events("aggregate", "--output", "{output}.csv"),
        "events plot": on_events("plot", "--tag", events.TAGS[0], "--output", "{output}.png"),
        "events export": on_events("export", "--output", "{output}.csv", counts=ROWS_OUT),
        "events copy": on_events("copy", "--output", "{output}", counts=r"^Copied ([\d,]+)"),
        "events follow": on_events(
            "follow",
            "--json",
            "--idle-timeout",
            "0.01",
            "--poll-interval",
            "0.01",
            counts=JSON_LINES,
        ),
    }


def survey(setting):
    jobs = jobs_of_each_command(setting)
    print(
        f"\nscale: whole commands; the last column has the 1x rows in {setting.rows(10_000):,} files"
    )
    headings = (
        "10 rows",
        "1x",
        f"{GROWTH}x",
        "time growth",
        "memory growth",
        "small files",
    )
    print(" " * 20 + "".join(f"{heading:>18}" for heading in headings))
    for name, job in jobs.items():
        print_costs(name, *costs(setting, job))
    print_costs("recover", *recovery_costs(setting))


def print_costs(name, tiny, once, grown, small):
    cells = [
        f"{cost.seconds:.1f} s {cost.mebibytes:4.0f} MiB" for cost in (tiny, once, grown, small)
    ]
    ratios = (grown.seconds / once.seconds, grown.mebibytes / once.mebibytes)
    cells[3:3] = [f"{ratio:.2f}x" for ratio in ratios]
    print(f"  {name:<18}" + "".join(f"{cell:>18}" for cell in cells), flush=True)


def shaped_jobs(setting, shape, copies):
    """Yields each job's name and peak memory, on a shard's rows this many times over."""
    content = min(Path(shapes.shards(setting, shape)).iterdir()).read_bytes()
    directory = setting.empty_directory()
    with (directory / "in.gz").open("wb") as file:
        file.writelines([content] * copies)
    rows = setting.rows(shapes.ROWS[shape]) // inputs.SHARDS * copies
    to_parquet = "--input", directory / "in.gz", "--format", "parquet", "--output"
    jobs = {
        "to Parquet": ("convert", *to_parquet, directory / "table"),
        "from Parquet": (
            "convert",
            "--input",
            directory / "table-*",
            "--output",
            directory / "back",
        ),
    }
    if shape in ("taxi", "wide", "embeddings"):
        jobs["predict"] = (
            "predict",
            "--model",
            shapes.model(setting, shape),
            *to_parquet,
            directory / "scores",
        )
    for name, arguments in jobs.items():
        yield name, measure(arguments, rows).mebibytes


def shaped_survey(setting):
    print(f"\nscale-shapes: peak memory on half of each input, and on {GROWTH} times that")
    print(f"A job that grew runs on {GROWTH} times more again, to tell full buffers from a leak.")
    for shape in shapes.ROWS:
        once, grown = (dict(shaped_jobs(setting, shape, copies)) for copies in (2, 2 * GROWTH))
        largest = shaped_jobs(setting, shape, 2 * GROWTH**2)
        for name, small in once.items():
            peaks = [small, grown[name]]
            if grown[name] > MOST_GROWTH * small:
                peaks.append(next(peak for job, peak in largest if job == name))
            cells = (f"{b:6.0f} MiB{b / a:6.2f}x" for a, b in itertools.pairwise(peaks))
            print(f"  {shape:<12}{name:<14}{small:6.0f} MiB{''.join(cells)}", flush=True)
