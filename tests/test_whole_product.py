"""Random jobs through the commands, against DuckDB, TensorFlow and each format's own library.

`JOBS=500 SEED=1 make test-slow ARGS='-k whole_product'` runs a longer search.
"""

import collections
import csv
import gzip
import io
import json
import os
import random
from pathlib import Path
from urllib.parse import unquote

import deltalake
import duckdb
import fastavro
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from tests.support.oracles import example, json_lines, unframed, write
from tests.support.running import cli, cli_process

FIRST_SEED = 1000 * int(os.environ.get("SEED", "0"))
JOBS = int(os.environ.get("JOBS", "40"))
TYPES = {"id": "int64", "x": "float32", "n": "int64", "text": "string", "key": "int64"}
TEXTS = ["a", "Köln", "two words", 'a "quote", and a comma', "01234", "line\nbreak"]
CONDITIONS = [
    "x > 3",
    "key = 1",
    "key <> 0 AND id % 2 = 0",
    "n IS NULL OR n > 5",
    "text = 'Köln'",
    "id < 0",
]
ADDITIONS = {"twice": "n * 2", "size": "length(text)", "shifted": "key + id"}
INPUTS = ["csv", "jsonl", "parquet", "arrow", "avro", "tfrecord", "array_record", "delta"]
OUTPUTS = ["csv", "jsonl", "parquet", "tfrecord", "array-record"]
PARSERS = {"x": float, "y": float, "text": str}


def drawn_rows(chance):
    """The model rejects a negative x. The first row has every value, so that each type shows."""
    rows = [
        {
            "id": number,
            "x": chance.randrange(80) / 8 + 0.125
            if number == 0 or chance.random() > 0.03
            else -1.5,
            "n": chance.randrange(10) if number == 0 or chance.random() > 0.2 else None,
            "text": chance.choice(TEXTS) if number else "a",
            "key": number % 3,
        }
        for number in range(chance.choice([1, 7, 300, 3000]))
    ]
    return pa.Table.from_pylist(rows, pa.schema(TYPES))


def write_file(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = table.to_pylist()
    kind = path.suffix[1:]
    if kind in ("csv", "parquet", "arrow"):
        writers = {
            "csv": pa.csv.write_csv,
            "parquet": pq.write_table,
            "arrow": pa.feather.write_feather,
        }
        writers[kind](table, path)
    elif kind == "jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif kind == "avro":
        names = {"int64": "long", "float32": "float", "string": "string"}
        fields = [
            {"name": name, "type": ["null", names[TYPES[name]]]} for name in table.column_names
        ]
        with open(path, "wb") as file:
            fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, rows)
    else:
        records = [example(**row | {"text": row["text"].encode()}) for row in rows]
        if kind == "tfrecord":
            write(path, records, "gzip")
        else:
            writer = ArrayRecordWriter(str(path), "group_size:1")
            for record in records:
                writer.write(record)
            writer.close()


def write_input(chance, table):
    kind = chance.choice(INPUTS)
    layout = chance.choice(["one file", "several files", "partitions"])
    if kind == "delta":
        deltalake.write_deltalake(
            "in", table, partition_by=["key"] if layout == "partitions" else None
        )
    elif layout == "partitions":
        for key in range(min(3, len(table))):
            part = table.filter(pa.compute.field("key") == key).drop_columns("key")
            write_file(Path(f"in/key={key}/part.{kind}"), part)
    else:
        size = len(table) if layout == "one file" else 1 + len(table) // 4
        for start in range(0, len(table), size):
            write_file(Path(f"in/{start}.{kind}"), table.slice(start, size))
    return f"{kind} in {layout}"


def rows_in(path):
    if path.suffix == ".parquet":
        return pq.ParquetFile(path).read().to_pylist()
    if path.suffix == ".array_record":
        reader = ArrayRecordReader(str(path))
        return list(map(row_of_example, reader.read_all() if reader.num_records() else []))
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if ".tfrecord" in path.suffixes:
        return list(map(row_of_example, unframed(content)))
    if ".jsonl" in path.suffixes:
        return list(map(json.loads, content.splitlines()))
    return [
        {name: PARSERS.get(name, int)(cell) for name, cell in row.items() if cell}
        for row in csv.DictReader(io.StringIO(content.decode(), newline=""))
    ]


def row_of_example(record):
    from tensorflow.core.example.example_pb2 import Example

    row = {}
    for name, feature in Example.FromString(record).features.feature.items():
        if kind := feature.WhichOneof("kind"):
            (value,) = getattr(feature, kind).value
            row[name] = value.decode() if kind == "bytes_list" else value
    return row


def written(prefix):
    """A table's partition key is only in its folder's name."""
    rows = []
    for path in Path("out").rglob(f"{prefix}-0*"):
        keys = {"key": int(unquote(path.parent.name[4:]))} if path.parent.name != "out" else {}
        rows += [keys | row for row in rows_in(path)]
    return rows


def comparable(rows):
    present = ({name: value for name, value in row.items() if value is not None} for row in rows)
    return sorted(present, key=lambda row: row["id"])


def answers_of(model, rows):
    import tensorflow as tf

    loaded = tf.saved_model.load(model)
    records = tf.constant([example(x=row["x"]) for row in rows], tf.string)
    return loaded.signatures["serving_default"](records)["y"].numpy().tolist()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + JOBS))
def test_a_random_job_gives_what_the_libraries_give(seed, doubler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chance = random.Random(seed)

    def sometimes(share=0.35):
        return chance.random() < share

    table = drawn_rows(chance)
    described = write_input(chance, table)
    relation = duckdb.connect(config={"autoinstall_known_extensions": False}).from_arrow(table)
    output = chance.choice(OUTPUTS)
    flags = ["--input=in", "--output=out/p", f"--format={output}"]
    if output in ("tfrecord", "array-record"):
        # Otherwise a float64 is stored as bytes, which TensorFlow would not read as a number.
        flags.append("--floats=narrow")
    for _ in range(chance.randrange(3)):
        name = chance.choice(list(ADDITIONS))
        if sometimes(0.5) or name in relation.columns:
            condition = chance.choice(CONDITIONS)
            flags.append(f"--where={condition}")
            relation = relation.filter(condition)
        else:
            flags.append(f"--add={name}={ADDITIONS[name]}")
            relation = relation.project(f"*, {ADDITIONS[name]} AS {name}")
    if sometimes():
        flags.append("--exclude=n")
        relation = relation.project("* EXCLUDE (n)")
    expected = pa.table(relation).to_pylist()
    flags += ["--partition-by=key"] if sometimes() else []
    way = chance.choice([None, None, "--resume", "--sync", "--num-shards=3"])
    flags += [way] if way else []

    prefixes = ["p"]
    bad_rows = []
    if sometimes(0.5):
        command = "predict"
        bad_rows = [row for row in expected if row["x"] < 0]
        expected = [row for row in expected if row["x"] >= 0]
        scored = zip(expected, answers_of(doubler, expected), strict=True)
        expected = [row | {"y": y} for row, y in scored]
        budget = max(0, len(bad_rows) + chance.choice([-1, 0, 0, 5]))
        flags += [f"--model={doubler}", "--keep=*", f"--max-errors={budget}"]
        must_fail = len(bad_rows) > budget or bool(bad_rows and not expected)
    else:
        command = "convert"
        must_fail = False
        flags += ["--shuffle"] if way != "--resume" and sometimes() else []
        if sometimes():
            prefixes = ["p-a", "p-b"]
            flags += ["--split=a=0.5,b=0.5", "--split-by=text"]
    has_two_workers = sometimes(0.1)
    ran = cli_process(command, *flags, "--workers=2") if has_two_workers else cli(command, *flags)

    job = f"{described}: {command} {flags}\n{ran.err}"
    assert ran.status == must_fail, job
    sets = list(map(written, prefixes))
    if must_fail:
        assert sets == [[]], job
        return
    assert comparable(row for rows in sets for row in rows) == comparable(expected), job
    assert len(json_lines("out", "p.failures-*")) == len(bad_rows), job
    owners = collections.Counter(text for rows in sets for text in {row["text"] for row in rows})
    assert set(owners.values()) <= {1}, job
    assert cli("verify", "out").status == 0 or not expected, job
