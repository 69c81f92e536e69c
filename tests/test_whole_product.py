"""Random jobs through the commands, against DuckDB, TensorFlow and each format's own library.

`JOBS=500 SEED=1 make test-slow ARGS='-k whole_product'` runs a longer search.
"""

import collections
import csv
import functools
import gzip
import io
import json
import os
import random
import shutil
from pathlib import Path
from urllib.parse import unquote

import duckdb
import fastavro
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from tests.support.lakes import Delta, Iceberg
from tests.support.models import export, spec
from tests.support.oracles import example, json_lines, unframed, write
from tests.support.running import cli, cli_process

FIRST_SEED = 1000 * int(os.environ.get("SEED", "0"))
JOBS = int(os.environ.get("JOBS", "40"))
SCHEMA = pa.schema(
    {
        "id": "int64",
        "x": "float32",
        "n": "int64",
        "text": "string",
        "key": "int64",
        "tokens": pa.list_(pa.int64()),
    }
)
AVRO_TYPES = {"x": "float", "text": "string", "tokens": {"type": "array", "items": "long"}}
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
INPUTS = [
    "csv",
    "jsonl",
    "parquet",
    "arrow",
    "avro",
    "tfrecord",
    "array_record",
    "delta",
    "iceberg",
]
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
            "tokens": chance.sample(range(1 << 40), chance.randrange(4) if number else 2),
        }
        for number in range(chance.choice([1, 7, 300, 3000]))
    ]
    return pa.Table.from_pylist(rows, SCHEMA)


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
        fields = [
            {"name": name, "type": ["null", AVRO_TYPES.get(name, "long")]}
            for name in table.column_names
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


def write_input(table, kind, layout):
    shutil.rmtree("in", ignore_errors=True)
    keys = ["key"] if layout == "partitions" else None
    if kind == "delta":
        Delta("in", table, keys)
    elif kind == "iceberg":
        Path("in.db").unlink(missing_ok=True)
        Iceberg("in", table, keys)
    elif layout == "partitions":
        for key in range(min(3, len(table))):
            part = table.filter(pa.compute.field("key") == key).drop_columns("key")
            write_file(Path(f"in/key={key}/part.{kind}"), part)
    else:
        size = len(table) if layout == "one file" else 1 + len(table) // 4
        for start in range(0, len(table), size):
            write_file(Path(f"in/{start}.{kind}"), table.slice(start, size))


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
    return sorted(present, key=lambda row: (row["id"], row.get("tokens")))


@pytest.fixture(scope="module")
def models(doubler, tmp_path_factory):
    """Each rejects a negative x. All of their arithmetic is exact on the drawn values."""
    import tensorflow as tf

    def checked(x):
        with tf.control_dependencies([tf.debugging.assert_non_negative(x)]):
            return tf.identity(x)

    def named(x, text):
        return {"y": checked(x) + tf.cast(tf.strings.length(text), "float32")}

    def mixing(x):
        return {"y": checked(x) + tf.reduce_max(x)}

    directory = tmp_path_factory.mktemp("models")
    texts = spec([None], "string", "text")
    return {
        "parsing": doubler,
        "named": export(directory / "named", named, spec([None]), texts),
        "mixing": export(directory / "mixing", mixing, spec([None])),
    }


def answers_of(kind, model, rows):
    """TensorFlow's answer for each row alone."""
    import tensorflow as tf

    loaded = tf.saved_model.load(model)

    @functools.cache
    def answer(x, text):
        inputs = {"examples": [example(x=x)]} if kind == "parsing" else {"x": [x]}
        if kind == "named":
            inputs["text"] = [text]
        tensors = {name: tf.constant(values) for name, values in inputs.items()}
        return loaded.signatures["serving_default"](**tensors)["y"].numpy().item()

    return [answer(row["x"], row["text"]) for row in rows]


def drawn_steps(chance, table):
    """The flags of some row steps, and DuckDB's result for the same steps."""
    relation = duckdb.connect(config={"autoinstall_known_extensions": False}).from_arrow(table)
    flags = []
    if "tokens" in table.column_names:
        flags.append("--explode=tokens")
        relation = relation.project("* EXCLUDE (tokens), unnest(tokens) AS tokens")
    for _ in range(chance.randrange(3)):
        name = chance.choice(list(ADDITIONS))
        if chance.random() < 0.5 or name in relation.columns:
            condition = chance.choice(CONDITIONS)
            flags.append(f"--where={condition}")
            relation = relation.filter(condition)
        else:
            flags.append(f"--add={name}={ADDITIONS[name]}")
            relation = relation.project(f"*, {ADDITIONS[name]} AS {name}")
    if chance.random() < 0.35:
        flags.append("--exclude=n")
        relation = relation.project("* EXCLUDE (n)")
    return flags, pa.table(relation).to_pylist()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + JOBS))
def test_a_random_job_gives_what_the_libraries_give(seed, models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chance = random.Random(seed)

    def sometimes(share=0.35):
        return chance.random() < share

    kind = chance.choice(INPUTS)
    layout = chance.choice(["one file", "several files", "partitions"])
    unwanted = ["tokens"] if kind == "csv" or sometimes(0.6) else []
    table = drawn_rows(chance).drop_columns(unwanted)
    output = chance.choice(OUTPUTS)
    flags, expected = drawn_steps(chance, table)
    flags += ["--input=in", "--output=out/p", f"--format={output}"]
    if output in ("tfrecord", "array-record"):
        # Otherwise a float64 is stored as its bits, which TensorFlow would read as an integer.
        flags.append("--floats=narrow")
    if output in ("csv", "jsonl", "tfrecord") and sometimes():
        flags.append(f"--compression={chance.choice(['gzip', 'none'])}")
    flags += ["--partition-by=key"] if sometimes() else []
    way = chance.choice([None, None, "--resume", "--sync", "--sync", "--num-shards=3"])
    flags += [way] if way else []

    prefixes = ["p"]
    bad_rows = []
    budget = []
    must_fail = False
    if sometimes(0.5):
        command = "predict"
        model = chance.choice(list(models))
        flags += [f"--model={models[model]}", "--keep=*"]
        bad_rows = [row for row in expected if row["x"] < 0]
        expected = [row for row in expected if row["x"] >= 0]
        scored = zip(expected, answers_of(model, models[model], expected), strict=True)
        expected = [row | {"y": y} for row, y in scored]
        max_errors = max(0, len(bad_rows) + chance.choice([-1, 0, 0, 5]))
        budget = [f"--max-errors={max_errors}"]
        must_fail = len(bad_rows) > max_errors or bool(bad_rows and not expected)
        if sometimes():
            flags.append("--then-where=y > 6")
            expected = [row for row in expected if row["y"] > 6]
    else:
        command = "convert"
        flags += ["--shuffle"] if way != "--resume" and sometimes() else []
        if sometimes():
            prefixes = ["p-a", "p-b"]
            flags += ["--split=a=0.5,b=0.5", "--split-by=text"]

    if way == "--sync" and not must_fail and sometimes(0.7):
        # The night before had other rows. Nothing of them may remain.
        write_input(drawn_rows(chance).drop_columns(unwanted), kind, layout)
        before = cli(command, *flags, "--max-errors=10000")
        assert before.status == 0 or "failed" in before.err, before.err
    write_input(table, kind, layout)
    flags += budget
    has_two_workers = sometimes(0.1)
    ran = cli_process(command, *flags, "--workers=2") if has_two_workers else cli(command, *flags)

    job = f"{kind} in {layout}: {command} {flags}\n{ran.err}"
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
