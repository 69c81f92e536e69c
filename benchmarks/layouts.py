"""Partitions, appending, resuming and shuffling, as whole commands."""

import datetime
import functools
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import inputs, scale
from benchmarks.commands import COMMAND
from benchmarks.harness import Timed, Workload
from tests.support.lakes import Delta, Iceberg

DAYS = [datetime.date(2025, 1, 1) + datetime.timedelta(day) for day in range(365)]


def rows_of(count, start=0):
    chance = np.random.default_rng(start)
    numbers = {f"x{index}": chance.normal(size=count).astype(np.float32) for index in range(8)}
    return pa.table({"id": np.arange(start, start + count), **numbers})


def convert(rows, directory, *arguments):
    return scale.measure(["convert", "--output", directory / "out", *arguments], rows)


def one_day(setting):
    rows = setting.rows(20_000)

    def make(directory):
        for index, day in enumerate(DAYS):
            (directory / f"day={day}").mkdir(parents=True)
            pq.write_table(rows_of(rows, index * rows), directory / f"day={day}/part-0.parquet")

    year = setting.made("year", make)
    jobs = {
        "--where, from 365 days": ["--input", year, "--where", f"day = '{DAYS[200]}'"],
        "that day's folder": ["--input", f"{year}/day={DAYS[200]}"],
    }
    contenders = {
        name: lambda out, job=job: Timed(convert(rows, out, *job).seconds)
        for name, job in jobs.items()
    }
    return Workload(f"one day of {rows:,} Parquet rows to shards", contenders, None)


def lake_table(kind, setting):
    """A table of 100 commits, against its own data files with no metadata beside them."""
    rows = setting.rows(80_000)
    commits = 100
    directory = setting.data / kind.__name__.lower()
    if not directory.exists():
        table = kind(directory, rows_of(rows))
        for index in range(1, commits):
            table.insert(rows_of(rows, index * rows))

    def link_files(plain):
        plain.mkdir()
        for path in directory.rglob("*.parquet"):
            if path.parent.name != "_delta_log":
                os.link(path, plain / path.name)

    sources = {
        f"the {kind.__name__} table": directory,
        "its Parquet files": setting.made(f"{directory.name}-files", link_files),
    }
    contenders = {
        name: lambda out, data=data: Timed(convert(commits * rows, out, "--input", data).seconds)
        for name, data in sources.items()
    }
    return Workload(f"{commits * rows:,} rows of {commits} commits to shards", contenders, None)


def append_one(setting):
    rows, files = 500, setting.rows(1000)

    def with_old_files(count, directory):
        def add(indices):
            for index in indices:
                pq.write_table(rows_of(rows, index * rows), directory / f"in/{index:05d}.parquet")
            return convert(len(indices) * rows, directory, "--input", directory / "in", "--append")

        (directory / "in").mkdir()
        if count:
            add(range(count))
        return Timed(add([count]).seconds)

    contenders = {
        f"added to {files:,} files": functools.partial(with_old_files, files),
        "alone": functools.partial(with_old_files, 0),
    }
    return Workload(f"--append of one file of {rows} rows", contenders, None, least_seconds=0)


def small_csv_files(setting):
    form = scale.csv_form(setting)
    files = setting.rows(10_000)
    layouts = {
        f"in {files:,} files": scale.laid_out(
            setting, form, "small-files", lambda: form.small_bodies(form.rows // files)
        ),
        "in one": scale.laid_out(setting, form, "once", lambda: form.bodies),
    }
    contenders = {
        name: lambda out, data=data: Timed(convert(form.rows, out, "--input", data).seconds)
        for name, data in layouts.items()
    }
    return Workload(f"{form.rows:,} CSV rows to shards", contenders, None)


def many_partitions(setting):
    rows, directory = setting.rows(4_000_000), setting.empty_directory()
    pq.write_table(rows_of(rows).append_column("key", [np.arange(rows) % 1000]), directory / "in")
    print(f"\npartitions: {rows:,} rows dealt in turn to 1,000 partitions")
    for name in ("tfrecord", "parquet"):
        job = "--input", directory / "in", "--format", name, "--partition-by", "key"
        cost = convert(rows, directory / name, *job)
        print(f"  {name:<12}{cost.seconds:6.1f} s{cost.mebibytes:6.0f} MiB", flush=True)


def shuffle(setting):
    """The records do not compress, so the spill is as large as the input."""
    content = b"".join(p.read_bytes() for p in sorted(Path(kilobytes(setting)).iterdir()))
    print("\nshuffle: records of 1 kB")
    for copies in (10, 100):
        directory = setting.empty_directory()
        (directory / "in").mkdir()
        (directory / "in/0.tfrecord").write_bytes(content)
        for index in range(1, copies):
            os.link(directory / "in/0.tfrecord", directory / f"in/{index}.tfrecord")
        job = "--input", directory / "in", "--shuffle", "--compression", "none"
        cost = convert(copies * setting.rows(100_000), directory, *job)
        size = copies * len(content) / 1e9
        print(f"  {size:5.1f} GB{cost.seconds:8.1f} s{cost.mebibytes:6.0f} MiB", flush=True)
    setting.empty_directory()


def kilobytes(setting):
    chance = np.random.default_rng(0)
    records = (chance.bytes(984) for _ in range(setting.rows(100_000)))
    return setting.made("kilobytes", lambda path: inputs.write_shards(path, records, ""))


def resume(setting):
    """The steady part of a clean run is some 20 seconds, with a checkpoint every second."""
    rows, directory = setting.rows(8_000), setting.empty_directory()
    job = ["predict", "--model", inputs.image_model(setting), "--input", inputs.images(setting)]
    resuming = [*job, "--resume", "--checkpoint-interval=1", "--output"]
    plain, clean = [], []
    for turn in range(min(setting.repeats, 2)):
        plain.append(scale.measure([*job, "--output", directory / f"plain{turn}"], rows).seconds)
        clean.append(scale.measure([*resuming, directory / f"clean{turn}"], rows).seconds)
    # The kill comes at a count of rows, which a step before the model keeps in a file.
    shutil.copy(Path(__file__).with_name("scripts") / "tally.py", directory)
    command = [COMMAND, *resuming, "killed", "--map=tally:rows"]
    tally = directory / "tally"
    tally.touch()
    with subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL) as process:
        while tally.stat().st_size < 0.8 * rows and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    before = tally.stat().st_size
    report = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True)
    assert re.search(rf"rows out +{rows:,}\b", report.stdout), report.stdout
    print(f"\nresume: {rows:,} JPEGs scored, with a checkpoint every second")
    print(
        f"  plain {min(plain):.1f} s, --resume {min(clean):.1f} s, {min(clean) / min(plain):.2f}x"
    )
    again = tally.stat().st_size - before
    print(f"  killed at {before / rows:.0%}; the rerun scored {again / rows:.0%}", flush=True)


WORKLOADS = {"one-day": one_day, "append": append_one, "small-csv": small_csv_files}
WORKLOADS |= {
    kind.__name__.lower(): functools.partial(lake_table, kind) for kind in (Delta, Iceberg)
}
SURVEYS = {"partitions": many_partitions, "shuffle": shuffle, "resume": resume}
