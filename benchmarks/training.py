"""Reading shards for training: batches of numpy arrays, and single rows."""

import functools
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
from array_record.python.array_record_data_source import ArrayRecordDataSource

import beam_tfio
from benchmarks import scale, shapes
from benchmarks.commands import COMMAND
from benchmarks.harness import OURS, Timed, Workload
from benchmarks.shaped import parquet_of

BATCH = 1024
TYPES = {"int64": tf.int64, "float": tf.float32, "bytes": tf.string}
DTYPES = {"int64_list": np.int64, "float_list": np.float32}
EPOCH = """
import sys, beam_tfio
for _ in beam_tfio.open_dataset(sys.argv[1]).batches(1024, batch_format="numpy", shuffle=0):
    pass
"""


def converted(setting, shape, copies=1):
    """Four shards of ours, with their manifest."""

    def make(directory):
        job = "--input", parquet_of(setting, shape), "--output", directory / "data"
        subprocess.run(
            [COMMAND, "convert", *job, "--num-shards=4"], check=True, capture_output=True
        )
        for copy in range(1, copies):
            (directory / f"copy{copy}").mkdir()
            for path in directory.glob("*data-*"):
                (directory / f"copy{copy}" / path.name).hardlink_to(path)

    return setting.made(f"ours-{shape}-{copies}", make) + "/**/data-*"


def with_tf_data(pattern, shape):
    def spec(kind, depth):
        if depth == 2:
            return tf.io.FixedLenSequenceFeature([2 if kind == "float" else 1], TYPES[kind])
        if depth == 1:
            return tf.io.RaggedFeature(TYPES[kind])
        return tf.io.FixedLenFeature([], TYPES[kind], "" if kind == "bytes" else 0)

    specs = {name: spec(*feature) for name, feature in shapes.FEATURES[shape].items()}

    def parse(records):
        if shape == "sequences":
            context, steps, _ = tf.io.parse_sequence_example(
                records, {"id": specs.pop("id")}, specs
            )
            return context | steps
        parsed = tf.io.parse_example(records, specs)
        return {
            n: t.to_tensor() if isinstance(t, tf.RaggedTensor) else t for n, t in parsed.items()
        }

    files = tf.io.gfile.glob(pattern.replace("**/", ""))
    records = tf.data.TFRecordDataset(files, "GZIP", 1 << 20, 2).batch(BATCH)
    parsed = records.map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    return [batch["id"] for batch in parsed.as_numpy_iterator()]


def batches(shape, setting):
    pattern = converted(setting, shape)

    def with_ours(_):
        data = beam_tfio.open_dataset(pattern)
        return [batch["id"] for batch in data.batches(BATCH, batch_format="numpy")]

    return Workload(
        f"{setting.rows(shapes.ROWS[shape]):,} {shape} records, gzip to numpy in batches of {BATCH}",
        {OURS: with_ours, "tf.data": lambda _: with_tf_data(pattern, shape)},
        lambda _, ids: np.sort(np.concatenate(ids)).tobytes(),
    )


def single_rows(setting):
    def pick(copies, _):
        data = beam_tfio.open_dataset(converted(setting, "clicks", copies))
        indices = np.random.default_rng(0).integers(len(data), size=100)
        started = time.perf_counter()
        assert all(data[index] for index in indices)
        return Timed(time.perf_counter() - started)

    contenders = {f"{copies}x the clicks": functools.partial(pick, copies) for copies in (1, 10)}
    return Workload("data[i] for 100 random i", contenders, None, least_seconds=0)


def for_random_access(setting, shape, file_format, copies=1):
    """Uncompressed shards, and the folder that has so many copies of them."""

    def tokens(path):
        count = setting.rows(40_000)
        values = np.random.default_rng(0).zipf(1.2, count * 1024) % 50_000
        lists = pa.FixedSizeListArray.from_arrays(values.astype(np.int32), 1024)
        pq.write_table(pa.table({"id": np.arange(count), "tokens": lists}), path)

    def make(directory):
        source = (
            setting.made("tokens.parquet", tokens)
            if shape == "tokens"
            else parquet_of(setting, shape)
        )
        job = "--input", source, "--output", directory / "copy0/data", "--format", file_format
        subprocess.run(
            [COMMAND, "convert", *job, "--compression=none"], check=True, capture_output=True
        )
        for copy in range(1, copies):
            shutil.copytree(directory / "copy0", directory / f"copy{copy}")

    return setting.made(f"random-{shape}-{file_format}-{copies}", make)


def _parsed_by_protobuf(record):
    row = {}
    for name, feature in tf.train.Example.FromString(record).features.feature.items():
        kind = feature.WhichOneof("kind")
        values = getattr(feature, kind).value
        row[name] = list(values) if kind == "bytes_list" else np.array(values, DTYPES[kind])
    return row


def random_rows(shape, setting):
    def ours(file_format, copies=1):
        directory = for_random_access(setting, shape, file_format, copies)
        return beam_tfio.open_dataset(f"{directory}/*/data-*", row_format="numpy")

    shards = sorted(Path(for_random_access(setting, shape, "array-record")).glob("*/data-*"))
    source = ArrayRecordDataSource(list(map(str, shards)))
    data = ours("tfrecord")
    larger = ours("tfrecord", scale.GROWTH)
    own_array_record = ours("array-record")

    def timed(read, count, _):
        batches = np.random.default_rng(0).integers(count, size=(100, 256)).tolist()
        return sum(len(read(indices)) for indices in batches)

    def with_array_record(indices):
        return list(map(_parsed_by_protobuf, source.__getitems__(indices)))

    contenders = {
        OURS: functools.partial(timed, data.__getitems__, len(data)),
        "ArrayRecord and protobuf": functools.partial(timed, with_array_record, len(source)),
        "ours, from ArrayRecord": functools.partial(
            timed, own_array_record.__getitems__, len(data)
        ),
        "ours, in ten times the set": functools.partial(timed, larger.__getitems__, len(larger)),
    }
    title = f"100 batches of 256 random {shape} rows, as numpy"
    return Workload(title, contenders, lambda _, count: count, least_seconds=5)


def resuming(setting):
    pattern = converted(setting, "clicks", scale.GROWTH)

    def first_batch(share, _):
        loader = beam_tfio.open_dataset(pattern).batches(BATCH, batch_format="numpy", shuffle=0)
        loader.load_state_dict(loader.state_dict() | {"batches": int(share * loader.batch_count)})
        next(loader)

    contenders = {"a fresh start": 0, "at 90% of the epoch": 0.9}
    contenders = {name: functools.partial(first_batch, share) for name, share in contenders.items()}
    return Workload(
        "the wait for a shuffled loader's first batch", contenders, None, least_seconds=0
    )


def memory(setting):
    print("\nepoch: peak memory of a shuffled pass, at 1x and 10x")
    for shape in ("clicks", "wide", "sequences"):
        peaks = []
        for copies in (1, scale.GROWTH):
            script = [sys.executable, "-c", EPOCH, converted(setting, shape, copies)]
            output = subprocess.check_output([sys.executable, "-c", scale.MEASURE, *script])
            peaks.append(int(output) / 1024)
        print(f"  {shape:<12}{peaks[0]:6.0f} MiB{peaks[1]:6.0f} MiB", flush=True)


WORKLOADS = {
    **{f"batches-{s}": functools.partial(batches, s) for s in ("clicks", "wide", "sequences")},
    "single-rows": single_rows,
    **{f"random-{s}": functools.partial(random_rows, s) for s in ("tokens", "clicks")},
    "loader-resume": resuming,
}
SURVEYS = {"epoch": memory}
