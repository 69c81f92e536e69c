"""Hive partitions, against pyarrow, pandas and DuckDB."""

import datetime
import json
from pathlib import Path
from urllib.parse import unquote

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import beam_tfio as tfio
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._pruning import Bounds, may_match
from tests.support.oracles import example, json_lines, write
from tests.support.running import cli, collect, counter, pipeline, run, workers
from tests.support.tables import as_parquet

AWKWARD = ["a/b", "a b", "k=v", "..", "../../x", "", None, "NULL", "é%2F+", "*", "a\\b"]
TABLE = pa.table({"id": range(22), "key": AWKWARD * 2, "n": [1, -20] * 11})
# Spark cannot read a folder with an empty value, so we write none.
WRITABLE = TABLE.filter([key != "" for key in AWKWARD * 2])
# Older ones do not tell a null key from the text "NULL" or from Hive's name for it.
DUCKDB_KEEPS_NULL_KEYS = int(duckdb.__version__.split(".")[0]) >= 2


@pytest.fixture(autouse=True)
def _in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sql(query, **tables):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name, table in tables.items():
        connection.register(name, table)
    return (
        pa.table(connection.sql(query)) if query.startswith("SELECT") else connection.execute(query)
    )


def ordered(rows):
    return sorted(
        rows.to_pylist() if isinstance(rows, pa.Table) else rows, key=lambda row: row["id"]
    )


def convert(source, output, *flags):
    ran = cli("convert", "--input", source, "--output", output, *flags)
    assert ran.status == 0, ran.err
    return ran.out


WRITERS = {
    "pyarrow": lambda: pq.write_to_dataset(TABLE, "in", ["key", "n"]),
    "pyarrow, CSV": lambda: ds.write_dataset(
        TABLE, "in", format="csv", partitioning=["key", "n"], partitioning_flavor="hive"
    ),
    "pyarrow, Arrow": lambda: ds.write_dataset(
        TABLE, "in", format="ipc", partitioning=["key", "n"], partitioning_flavor="hive"
    ),
    "pandas": lambda: TABLE.to_pandas().to_parquet("in", partition_cols=["key", "n"]),
    "DuckDB": lambda: sql("COPY t TO 'in' (FORMAT parquet, PARTITION_BY (key, n))", t=TABLE),
}


@pytest.mark.parametrize("write_it", WRITERS.values(), ids=WRITERS)
def test_what_other_tools_write_comes_back_whole(write_it):
    if write_it is WRITERS["DuckDB"] and not DUCKDB_KEEPS_NULL_KEYS:
        pytest.skip("this DuckDB cannot write these keys")
    write_it()
    for pattern in ("in", "in/**", "in/*/*/*"):
        assert ordered(tfio.open_dataset(pattern)) == ordered(TABLE)
    assert ordered(collect(pipeline() | tfio.ReadFromTable("in"))) == ordered(TABLE)
    assert ordered(tfio.open_dataset("in", partitioning=False)) == ordered(TABLE.select(["id"]))


@pytest.mark.parametrize("file_format", ["parquet", "csv", "jsonl", "tfrecord"])
def test_what_we_write_reads_alike_everywhere_and_stays_inside(file_format):
    convert(
        as_parquet("a/in.parquet", WRITABLE),
        "a/b/out/p",
        "--partition-by",
        "key,n",
        "--format",
        file_format,
    )
    assert [p for p in Path().rglob("*") if p.is_file() and "a/b/out/" not in str(p)] == [
        Path("a/in.parquet")
    ]
    assert ordered(tfio.open_dataset("a/b/out")) == ordered(WRITABLE)
    # Spark turns each escape into one character.
    folders = [path.name.removeprefix("key=") for path in Path("a/b/out").glob("key=*")]
    in_spark = {unquote(name, "latin-1") for name in folders}
    assert in_spark == {key or "__HIVE_DEFAULT_PARTITION__" for key in AWKWARD}
    assert cli("verify", "a/b/out").out.startswith("OK: 20 sound records")
    if file_format == "parquet":
        assert ordered(ds.dataset("a/b/out", partitioning="hive").to_table()) == ordered(WRITABLE)
        if DUCKDB_KEEPS_NULL_KEYS:
            assert ordered(sql("SELECT * FROM 'a/b/out/*/*/*.parquet'")) == ordered(WRITABLE)
        frame = pd.read_parquet("a/b/out", partitioning=ds.partitioning(flavor="hive"))
        assert ordered(pa.table(frame)) == ordered(WRITABLE)


def test_keys_get_types_from_their_names_or_from_our_manifest():
    for folder in ("day=2026-01-02/month=01/code=1", "day=2026-01-03/month=12/code=01"):
        as_parquet(f"in/{folder}/p.parquet", x=[1])
    assert tfio.open_dataset("in").schema.types == [
        pa.int64(),
        pa.date32(),
        pa.int64(),
        pa.string(),
    ]
    as_parquet("zips/zip=01234/p.parquet", x=[1])
    assert tfio.open_dataset("zips")[0]["zip"] == "01234"
    assert tfio.open_dataset("in", schema={"month": "string"})[0]["month"] == "01"
    table = pa.table(
        {
            "id": [1],
            "zip": ["007"],
            "ok": [True],
            "at": [datetime.datetime(2026, 1, 2, 3)],
            "f": [0.5],
            "took": pa.array([1500], "duration[ms]"),
        }
    )
    convert(
        as_parquet("t.parquet", table),
        "out/p",
        "--partition-by",
        "zip,ok,at,f,took",
        "--format",
        "parquet",
    )
    assert pa.table(tfio.open_dataset("out")) == pa.table(tfio.open_dataset("out/**")) == table


def test_foreign_records_and_pictures_get_the_column_too(doubler):
    write("in/day=1/a.gz", [example(id=1, x=1.0)], "gzip")
    write("in/day=2/a.gz", [example(id=2, x=2.0)], "gzip")
    assert (
        cli(
            "predict", "--model", doubler, "--input", "in", "--output", "out/p", "--keep", "day"
        ).status
        == 0
    )
    assert json_lines(Path("out"), "p-*") == [{"day": 1, "y": 2}, {"day": 2, "y": 4}]
    convert("in", "copy/p")
    assert [row["day"] for row in tfio.open_dataset("copy")] == [1, 2]
    Path("pets/set=a/cat").mkdir(parents=True)
    Path("pets/set=a/cat/1.jpg").write_bytes(b"x")
    assert list(tfio.open_dataset("pets")) == [
        {"content_bytes": b"x", "label": "cat", "name": "1.jpg", "set": "a"}
    ]


@pytest.mark.parametrize("pattern", ["in", "in/**"])
@pytest.mark.parametrize(
    ("condition", "ids"),
    [("day = 2 AND id > 2", [3]), ("day + 1 IN (3, 9)", [2, 3]), ("day > 7", [])],
)
def test_a_condition_leaves_other_partitions_unread(pattern, condition, ids):
    as_parquet("in/day=1/p.parquet", id=[0, 1])
    as_parquet("in/day=2/p.parquet", id=[2, 3])
    damaged = Path(as_parquet("in/day=3/p.parquet", id=[4]))
    damaged.write_bytes(b"PAR1" + bytes(20) + damaged.read_bytes()[24:])
    convert(pattern, "out/p", "--where", condition, "--format", "jsonl")
    assert json_lines(Path("out"), "p-*") == [{"id": id, "day": 2} for id in ids]


def test_statistics_skip_row_groups_but_never_a_nan():
    table = pa.table(
        {"id": range(1000), "x": [float("nan") if i == 5 else float(i) for i in range(1000)]}
    )
    pq.write_table(table, "in.parquet", row_group_size=100)
    result, rows = run(
        pipeline()
        | tfio.ReadFromTable("in.parquet", prune="id BETWEEN 250 AND 310", with_source=True)
    )
    assert counter(result, "rows_read") == 200
    assert [(source.offset, row["id"]) for source, row in rows] == [
        (i + 1, i) for i in range(200, 400)
    ]
    assert [
        json.loads(line)["id"]
        for line in cli("cat", "in.parquet", "--where", "x > 998").out.splitlines()
    ] == [5, 999]


@pytest.mark.parametrize(
    "condition",
    [
        "s = 'b' COLLATE NOCASE",
        "s IN ('b' COLLATE NOCASE, 'c')",
        "s BETWEEN 'b' AND 'c' COLLATE NOCASE",
        "id >= 0 AND 'b' COLLATE NOCASE = s",
    ],
)
def test_statistics_skip_nothing_that_matches_in_another_order_of_text(condition):
    table = pa.table({"id": range(4), "s": ["B", "a", "x", "y"]})
    pq.write_table(table, "in.parquet", row_group_size=2)
    assert json.loads(cli("cat", "in.parquet", "--where", condition).out) == {"id": 0, "s": "B"}


def test_statistics_skip_no_time_of_day_for_its_nanoseconds():
    as_parquet("in.parquet", at=pa.array([1001, 1500], "time64[ns]"))
    condition = "\"at\" > '00:00:00.000001200'"
    rows = collect(pipeline() | tfio.ReadFromTable("in.parquet", prune=condition))
    assert [row["at"].nanosecond for row in rows] == [1, 500]


def test_a_condition_may_add_up_hundreds_of_columns():
    names = [f"f{index}" for index in range(700)]
    as_parquet("in.parquet", **dict.fromkeys(names, (0, 1)))
    ran = cli("cat", "in.parquet", "--where", f"{'+'.join(names)} = 700", "--columns", "f0")
    assert json.loads(ran.out) == {"f0": 1}


_NUMBERS = st.integers(0, 6)
_COLUMNS = st.sampled_from(["k", "x", "y"])
_OPERATORS = st.sampled_from(["<", "<=", "=", ">=", ">", "<>", "IS DISTINCT FROM"])
_CONDITIONS = st.recursive(
    st.builds("{} {} {}".format, _COLUMNS, _OPERATORS, _NUMBERS | _COLUMNS)
    | st.builds("{} {} {}".format, _NUMBERS, _OPERATORS, _COLUMNS)
    | st.builds(
        "{} {} IN ({}, {})".format, _COLUMNS, st.sampled_from(["", "NOT"]), _NUMBERS, _NUMBERS
    )
    | st.builds("{} BETWEEN {} AND {}".format, _COLUMNS, _NUMBERS, _NUMBERS)
    | st.builds("{} IS NULL".format, _COLUMNS),
    lambda inner: st.builds(
        "({}) {} ({})".format, inner, st.sampled_from(["AND", "OR", "AND NOT"]), inner
    ),
    max_leaves=3,
)


@given(_CONDITIONS, st.none() | _NUMBERS, st.lists(_NUMBERS, min_size=1, max_size=3))
def test_pruning_never_drops_a_row_that_matches(condition, key, values):
    def one(**columns):
        return RowBatch.of(
            {name: pa.array([value], pa.int64()) for name, value in columns.items()}, 1
        )

    rows = pa.table(
        {
            "k": pa.array([key] * (len(values) + 1), pa.int64()),
            "x": [*values, None],
            "y": [0, *values],
        }
    )
    (is_read,) = may_match(condition, Bounds(one(k=key), one(x=min(values)), one(x=max(values))))
    assert is_read or not len(tfio.Where(condition).apply_to(rows))


def test_overwriting_replaces_only_the_partitions_that_it_writes():
    flags = "--partition-by", "day", "--format", "parquet"
    convert(
        as_parquet("a.parquet", id=[1, 2, 3], day=[1, 2, 2]), "out/p", *flags, "--num-shards", 3
    )
    second = as_parquet("b.parquet", id=[4, 5], day=[2, 3])
    assert cli("convert", "--input", second, "--output", "out/p", *flags).status == 1
    assert "2 partitions written; the other 1 left as they were" in convert(
        second, "out/p", *flags, "--overwrite"
    )
    assert [row["id"] for row in tfio.open_dataset("out")] == [1, 4, 5]
    for other in ([], ["--partition-by", "id"]):
        ran = cli(
            "convert",
            "--input",
            second,
            "--output",
            "out/p",
            "--format",
            "parquet",
            "--overwrite",
            *other,
        )
        assert (ran.status, "is partitioned" in ran.err) == (2, True)


def test_a_partition_that_has_another_spelling_is_overwritten_too(monkeypatch):
    flags = "--partition-by=city", "--format=parquet", "--overwrite"
    with monkeypatch.context() as patch:
        patch.setattr(
            "beam_tfio.datasets._partition_writer.folder_of", lambda *_: "city=K%C3%B6ln/"
        )
        convert(as_parquet("a.parquet", id=[1], city=["Köln"]), "out/p", *flags)
    convert(as_parquet("b.parquet", id=[2], city=["Köln"]), "out/p", *flags)
    assert list(tfio.open_dataset("out")) == [{"id": 2, "city": "Köln"}]


def test_many_partitions_from_plain_dicts_and_two_workers_through_the_disk(monkeypatch):
    import apache_beam as beam

    monkeypatch.setattr("beam_tfio.datasets._partition_writer.HELD_BYTES", 1)
    rows = [{"id": i, "k": i % 50} for i in range(40_000)]
    source = tfio.ReadFromTable(
        as_parquet("in.parquet", pa.Table.from_pylist(rows)), redistribute=True
    )
    collect(
        pipeline(*workers(2))
        | source
        | beam.Map(dict)
        | tfio.WriteToTable("out/p", partition_by="k")
    )
    assert ordered(tfio.open_dataset("out")) == rows


def test_a_reader_of_one_partition_sees_that_the_commit_is_unfinished(monkeypatch):
    flags = "--partition-by", "day", "--overwrite"
    convert(as_parquet("a.parquet", id=[1], day=[1]), "out/p", *flags)
    with monkeypatch.context() as patch:
        patch.setattr("beam_tfio.storage.shards._commit._apply", lambda *_: 1 / 0)
        with pytest.raises(Exception, match="division by zero"):
            convert(as_parquet("b.parquet", id=[2], day=[1]), "out/p", *flags)
    for pattern in ("out", "out/day=1", "out/*/p-*", "out/**", next(Path("out").glob("*/p-*"))):
        with pytest.raises(tfio.UnfinishedCommitError):
            tfio.open_dataset(pattern)
    assert cli("recover", "out/p").status == 0
    assert list(tfio.open_dataset("out")) == [{"id": 2, "day": 1}]


@pytest.mark.parametrize(
    ("key", "message"),
    [(["x" * 300], "too long"), ([""], "as a null"), ([[1]], "cannot name a folder")],
)
def test_a_key_that_cannot_name_a_folder(key, message):
    ran = cli(
        "convert",
        "--input",
        as_parquet("in.parquet", id=[1], k=key),
        "--output",
        "out/p",
        "--partition-by",
        "k",
    )
    assert (ran.status, message in ran.err, list(Path().glob("out/*"))) == (1, True, [])


@pytest.mark.parametrize("most_spilled", [0, 1 << 30])
def test_records_with_no_manifest_are_partitioned_unchanged(monkeypatch, most_spilled):
    monkeypatch.setattr("beam_tfio.datasets._partition_writer.HELD_BYTES", 1)
    monkeypatch.setattr("beam_tfio.datasets._partition_writer._MOST_SPILLED_BYTES", most_spilled)
    keys = {"a": b"a", "é": "é".encode(), "__HIVE_DEFAULT_PARTITION__": None}
    records = {name: [example(id=n, k=key) for n in range(3)] for name, key in keys.items()}
    for index in range(3):
        write(Path(f"in-{index}"), [some[index] for some in records.values()])
    rows = pipeline() | tfio.ReadFromTFRecord("in-*")
    collect(rows | tfio.WriteToTFRecord("out/p", partition_by=["k"]))
    written = {
        folder.name.removeprefix("k="): sorted(tfio.read_records(f"{folder}/p-*"))
        for folder in Path("out").glob("k=*")
    }
    assert written == records
