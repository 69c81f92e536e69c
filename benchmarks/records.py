"""Reading and copying records."""

import glob
import os
import zlib

import apache_beam as beam
import tensorflow as tf

import beam_tfio
from benchmarks import inputs
from benchmarks.harness import OURS, Workload, pipeline


def count_with(library, data, directory, *flags):
    with pipeline(*flags) as p:
        counted = p | library.ReadFromTFRecord(f"{data}/*") | beam.combiners.Count.Globally()
        _ = counted | beam.Map(lambda count: (directory / "count").write_text(str(count)))


def count_with_tf_data(data, directory):
    records = tf.data.TFRecordDataset(glob.glob(f"{data}/*"), buffer_size=8 << 20)
    # As in Beam, each record reaches Python.
    count = sum(
        len(batch) for batch in records.batch(64).prefetch(tf.data.AUTOTUNE).as_numpy_iterator()
    )
    (directory / "count").write_text(str(count))


def count_with_read_records(data, directory):
    (directory / "count").write_text(str(sum(1 for _ in beam_tfio.read_records(data))))


def copy_with(library, data, directory, **options):
    with pipeline() as p:
        sink = library.WriteToTFRecord(f"{directory}/out", file_name_suffix=".gz", **options)
        _ = p | library.ReadFromTFRecord(f"{data}/*") | sink


def the_count(directory, _):
    return int((directory / "count").read_text())


def the_records(directory, _):
    records = tf.data.TFRecordDataset(glob.glob(f"{directory}/out*"), "GZIP").batch(8192)
    return sorted(zlib.crc32(record) for batch in records.as_numpy_iterator() for record in batch)


def stored_size(directory):
    return f"{sum(map(os.path.getsize, directory.iterdir())):,} bytes"


def read(setting):
    data = inputs.small_examples(setting)
    contenders = {
        OURS: lambda out: count_with(beam_tfio, data, out),
        "Beam": lambda out: count_with(beam.io, data, out),
    }
    return Workload(
        f"{setting.rows(1_000_000):,} gzip Examples into an element-wise count",
        contenders,
        the_count,
    )


def read_large(setting):
    data = inputs.large_records(setting)
    contenders = {
        OURS: lambda out: count_with(beam_tfio, data, out),
        "Beam": lambda out: count_with(beam.io, data, out),
        "tf.data script": lambda out: count_with_tf_data(data, out),
        "read_records, no pipeline": lambda out: count_with_read_records(data, out),
    }
    return Workload(
        f"{setting.rows(10_000):,} plain records of 100 kB, counted",
        contenders,
        the_count,
        repeats=30,
    )


def copy(setting):
    data = inputs.small_examples(setting)
    contenders = {
        OURS: lambda out: copy_with(beam_tfio, data, out),
        "Beam": lambda out: copy_with(beam.io, data, out),
    }
    return Workload(
        f"{setting.rows(1_000_000):,} Examples from gzip to gzip",
        contenders,
        the_records,
        note=stored_size,
    )


def split_gzip(setting):
    source = inputs.small_examples(setting)
    data = setting.made("one-shard", lambda path: copy_with(beam_tfio, source, path, manifest=True))

    def count(directory, workers):
        flags = f"--direct_num_workers={workers}", "--direct_running_mode=multi_threading"
        with pipeline(*flags) as p:
            _ = (
                p
                | beam_tfio.ReadFromTFRecord(data)
                | beam_tfio.WriteToTFRecord(directory / "out", file_name_suffix=".gz")
            )

    def shares(directory):
        counts = [
            sum(1 for _ in beam_tfio.read_records(path)) for path in sorted(directory.iterdir())
        ]
        return f"records for each worker: {counts}"

    contenders = {
        "beam_tfio, two workers": lambda out: count(out, 2),
        "beam_tfio, one worker": lambda out: count(out, 1),
    }
    return Workload(
        "copying one gzip shard of ours, which has a manifest", contenders, the_records, note=shares
    )


WORKLOADS = {"read": read, "read-large": read_large, "copy": copy, "split-gzip": split_gzip}
