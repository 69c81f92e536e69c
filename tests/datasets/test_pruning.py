"""Pruning changes neither the rows, nor the columns, nor their types."""

import datetime
import json
import math
import struct
import tempfile
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import beam_tfio as tfio
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.datasets._options import InputOptions
from beam_tfio.storage._location import Location
from tests.support.running import cli, collect, counter, pipeline, run, workers
from tests.support.tables import as_parquet

DAY = datetime.datetime(2024, 1, 1)
KEYS = {
    "int": [1, 2, 10, None],
    "float": [9.5, 10.5, -1.0],
    "digits": ["007", "123", "10", "9"],
    "text": ["a", "B", "é", None],
    "date": [DAY.date(), DAY.date() + datetime.timedelta(1)],
    "time": [DAY, DAY + datetime.timedelta(hours=15)],
    "bool": [True, False],
}


def with_duckdb(table, directory, *options):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.register("t", table)
    connection.execute(f"COPY t TO '{directory}' ({', '.join(['PARTITION_BY (k)', *options])})")


def with_pyarrow(table, directory, file_format):
    ds.write_dataset(
        table,
        directory,
        format=file_format,
        partitioning=["k"],
        partitioning_flavor="hive",
        max_rows_per_group=2,
    )


WRITERS = [
    lambda table, directory: with_pyarrow(table, directory, "parquet"),
    lambda table, directory: with_pyarrow(table, directory, "csv"),
    lambda table, directory: pl.from_arrow(table).write_parquet(directory, partition_by="k"),
    lambda table, directory: with_duckdb(table, directory, "FORMAT parquet"),
    lambda table, directory: with_duckdb(table, directory, "FORMAT csv", "WRITE_PARTITION_COLUMNS"),
]


@pytest.fixture(autouse=True)
def _in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@st.composite
def tables_and_conditions(draw):
    keys = KEYS[draw(st.sampled_from(sorted(KEYS)))]
    floats = st.sampled_from([0.5, 2.0, -0.0, math.nan, None])
    rows = draw(st.lists(st.tuples(st.sampled_from(keys), floats), min_size=2, max_size=8))
    table = pa.table(
        {
            "id": range(len(rows)),
            "k": pa.array([key for key, _ in rows], pa.array(keys).type),
            "x": pa.array([x for _, x in rows], pa.float64()),
        }
    )
    operators = st.sampled_from(["<", "<=", "=", ">=", ">", "<>"])
    literals = st.sampled_from([f"'{key}'" for key in keys if key is not None] + ["9", "10"])
    simple = (
        st.builds("k {} {}".format, operators, literals)
        | st.builds("x {} {}".format, operators, st.sampled_from(["0", "1", "'nan'"]))
        | st.builds("id {} {}".format, operators, st.integers(0, 8))
        | st.sampled_from(["k IS NULL", "late IS NULL", "k::VARCHAR LIKE '1%'"])
    )
    joined = st.builds("{} {} {}".format, simple, st.sampled_from(["AND", "OR", "AND NOT"]), simple)
    return table, draw(simple | joined)


def read(directory, condition, *, prune):
    files = FileSet.matching(
        [Location(directory)], InputOptions(prune=(prune and condition) or None)
    )
    schema = files.schema()
    rows = pa.Table.from_batches([block.data for block in files.blocks(schema)], schema)
    return schema, repr(tfio.Where(condition).apply_to(rows).to_pylist())


@settings(max_examples=120)
@given(tables_and_conditions(), st.sampled_from(WRITERS))
def test_the_result_is_the_same_with_pruning_and_without(drawn, write):
    table, condition = drawn
    with tempfile.TemporaryDirectory() as directory:
        write(table, f"{directory}/in")
        # One folder also has a later file, with a new column and a wider type.
        last = max(Path(directory).glob("in/*/*"))
        if last.suffix == ".csv":
            last.with_name("z.csv").write_text("id,late\n0.5,1\n")
        else:
            as_parquet(last.with_name("z.parquet"), id=[0.5], late=[1])
        try:
            expected = read(f"{directory}/in", condition, prune=False)
        except (tfio.DataError, tfio.OptionError):
            return  # The condition does not suit the key's type.
        assert read(f"{directory}/in", condition, prune=True) == expected


@pytest.mark.parametrize("count", [1, 2])
def test_workers_survey_the_pruned_files_and_read_only_the_others(count):
    for day, text in enumerate(["x\n1\n", "x,y\n2.5,a\n"]):
        Path(f"in/day={day}").mkdir(parents=True)
        Path(f"in/day={day}/p.csv").write_text(text)
    result, rows = run(pipeline(*workers(count)) | tfio.ReadFromTable("in", prune="day = 0"))
    assert repr(rows) == repr([{"x": 1.0, "y": None, "day": 0}])
    assert counter(result, "files_read") == 1


@pytest.mark.parametrize("file_format", ["parquet", "csv", "jsonl", "tfrecord"])
def test_our_own_partitions_are_pruned_in_every_format(file_format):
    source = as_parquet("in.parquet", id=[1, 2], day=[1, 2])
    flags = "--partition-by=day", "--format", file_format
    assert cli("convert", "--input", source, "--output", "out/p", *flags).status == 0
    reader = tfio.ReadExamples if file_format == "tfrecord" else tfio.ReadFromTable
    assert collect(pipeline() | reader("out", prune="day = 2")) == [{"id": 2, "day": 2}]


def test_rows_that_may_hold_the_key_are_read():
    Path("in/k=1").mkdir(parents=True)
    Path("in/k=1/p.jsonl").write_text('{"id": 1}\n{"id": 2, "k": 5}\n')
    as_parquet("other/k=1/p.parquet", id=[1, 2], k=[None, 5])
    for directory in "in", "other":
        for key, row_id in (1, 1), (5, 2):
            found = cli("cat", directory, "--where", f"k = {key}").out
            assert json.loads(found) == {"id": row_id, "k": key}


@pytest.mark.parametrize("stand_in", [7.25, 9.0])
def test_statistics_with_a_nan_at_either_end_are_ignored(stand_in):
    table = pa.table({"x": [7.25, 8.0, 9.0]})
    pq.write_table(table, "in.parquet", compression="none", use_dictionary=False)
    content = Path("in.parquet").read_bytes()
    nan = struct.pack("<d", math.nan)
    Path("in.parquet").write_bytes(content.replace(struct.pack("<d", stand_in), nan))
    assert json.loads(cli("cat", "in.parquet", "--where", "x = 8").out) == {"x": 8.0}


def test_a_struct_s_field_is_not_taken_for_a_column_of_that_name():
    as_parquet("in.parquet", **{"a.b": [1], "a": [{"b": 100}]})
    assert json.loads(cli("cat", "in.parquet", "--where", '"a.b" = 1').out)["a.b"] == 1
