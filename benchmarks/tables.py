"""Tables into record shards, and back."""

import csv
import glob

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import tensorflow as tf

import beam_tfio
from benchmarks.harness import OURS, Workload, pipeline

INTEGERS, FLOATS, TEXTS = ["id", "i1", "i2"], ["f0", "f1", "f2", "f3", "f4"], ["t0", "t1"]
SCHEMA = pa.schema(
    [(n, pa.int64()) for n in INTEGERS]
    + [(n, pa.float64()) for n in FLOATS]
    + [(n, pa.string()) for n in TEXTS]
)


def make_table(rows):
    chance = np.random.default_rng(0)
    columns = [
        np.arange(rows),
        chance.integers(0, 100, rows),
        chance.integers(-(10**6), 10**6, rows),
    ]
    columns += [chance.normal(size=rows).round(6) for _ in FLOATS]
    columns += [
        np.char.add("word", chance.integers(0, most, rows).astype(str)) for most in (10, 10**6)
    ]
    return pa.table(columns, SCHEMA)


def to_example(row):
    example = tf.train.Example()
    features = example.features.feature
    for name in INTEGERS:
        features[name].int64_list.value.append(int(row[name]))
    for name in FLOATS:
        features[name].float_list.value.append(float(row[name]))
    for name in TEXTS:
        features[name].bytes_list.value.append(row[name].encode())
    return example.SerializeToString()


def to_row(record):
    features = tf.train.Example.FromString(record).features.feature
    return {
        **{name: features[name].int64_list.value[0] for name in INTEGERS},
        **{name: features[name].float_list.value[0] for name in FLOATS},
        **{name: features[name].bytes_list.value[0].decode() for name in TEXTS},
    }


def parse_line(line):
    return dict(zip(SCHEMA.names, next(csv.reader([line])), strict=True))


def encode_with_ours(source, directory):
    with pipeline() as p:
        records = p | beam_tfio.ReadFromTable(source) | beam_tfio.EncodeExamples()
        _ = records | beam_tfio.WriteToTFRecord(
            directory / "out", file_name_suffix=".gz", manifest=True
        )


def encode_with_beam(source, directory):
    with pipeline() as p:
        if source.endswith(".csv"):
            rows = p | beam.io.ReadFromText(source, skip_header_lines=1) | beam.Map(parse_line)
        else:
            rows = p | beam.io.ReadFromParquet(source)
        _ = (
            rows
            | beam.Map(to_example)
            | beam.io.WriteToTFRecord(f"{directory}/out", file_name_suffix=".gz")
        )


def decode_with_ours(shards, directory):
    with pipeline() as p:
        rows = p | beam_tfio.ReadFromTFRecord(shards) | beam_tfio.DecodeExamples()
        _ = rows | beam_tfio.WriteToTable(directory / "out", format="parquet")


def decode_with_beam(shards, directory):
    with pipeline() as p:
        rows = p | beam.io.ReadFromTFRecord(f"{shards}/out*") | beam.Map(to_row)
        _ = rows | beam.io.WriteToParquet(f"{directory}/out", SCHEMA, codec="snappy")


def table_in_shards(directory, _):
    types = {pa.int64(): tf.int64, pa.float64(): tf.float32, pa.string(): tf.string}
    features = {field.name: tf.io.FixedLenFeature([], types[field.type]) for field in SCHEMA}
    (records,) = tf.data.TFRecordDataset(glob.glob(f"{directory}/out*"), "GZIP").batch(1 << 24)
    return pa.table(
        {n: column.numpy() for n, column in tf.io.parse_example(records, features).items()}
    ).sort_by("id")


def table_in_parquet(directory, _):
    return pq.read_table(glob.glob(f"{directory}/out*")).sort_by("id")


def source_table(setting, name):
    write = pq.write_table if name.endswith(".parquet") else pyarrow.csv.write_csv
    return setting.made(name, lambda path: write(make_table(setting.rows(500_000)), path))


def _encoding(setting, name):
    source = source_table(setting, name)
    contenders = {
        OURS: lambda out: encode_with_ours(source, out),
        "Beam, row by row": lambda out: encode_with_beam(source, out),
    }
    return Workload(
        f"{setting.rows(500_000):,} rows of 10 columns in {name}, into gzip shards",
        contenders,
        table_in_shards,
    )


def to_parquet(setting):
    shards = setting.made(
        "table-shards", lambda path: encode_with_ours(source_table(setting, "table.parquet"), path)
    )
    contenders = {
        OURS: lambda out: decode_with_ours(shards, out),
        "Beam, row by row": lambda out: decode_with_beam(shards, out),
    }
    return Workload(
        f"{setting.rows(500_000):,} gzip Examples of 10 features, into Parquet",
        contenders,
        table_in_parquet,
    )


WORKLOADS = {
    "from-parquet": lambda setting: _encoding(setting, "table.parquet"),
    "from-csv": lambda setting: _encoding(setting, "table.csv"),
    "to-parquet": to_parquet,
}
