"""Delta and Iceberg tables, against their own libraries and against what Spark read."""

import datetime
import decimal
import json
import os
import random
import shutil
import sys
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from pyiceberg import manifest
from pyiceberg.transforms import DayTransform
from pyiceberg.typedef import Record

import beam_tfio as tfio
from tests.support.lakes import Delta, Iceberg, by_id, delta_add, delta_commit, delta_start
from tests.support.running import cli, collect, convert, counter, pipeline, rows_at, run, workers
from tests.support.tables import as_parquet

pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")
both = pytest.mark.parametrize("kind", [Delta, Iceberg])
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "x": pa.int64(),
        "small": pa.int32(),
        "zip": pa.string(),
        "day": pa.date32(),
        "at": pa.timestamp("us", "UTC"),
        "text": pa.string(),
        "price": pa.decimal128(9, 2),
        "point": pa.struct({"a": pa.float64(), "tags": pa.list_(pa.string())}),
        "counts": pa.map_(pa.string(), pa.int64()),
    }
)
START = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
CONDITIONS = [
    "id BETWEEN 7 AND 12",
    "zip = '01234'",
    "zip IS NULL OR x > 20",
    "day = '2026-01-02' AND text IS NOT NULL",
    "\"at\" >= '2026-01-02 06:00:00.000010'",
    "price < 2.5",
]


@pytest.fixture(autouse=True)
def _in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(ids, schema=SCHEMA):
    rows = [
        {
            "id": n,
            "x": n,
            "small": n % 5,
            "zip": ["01234", "a b/é", None][n % 3],
            "day": (START + datetime.timedelta(n % 2)).date(),
            "at": START + datetime.timedelta(hours=3 * n, microseconds=n),
            "text": None if n % 4 == 0 else f"t{n}",
            "price": decimal.Decimal(n) / 4,
            "point": None if n % 7 == 0 else {"a": n / 2, "tags": ["p"] * (n % 3)},
            "counts": None if n % 6 == 0 else [("k", n)],
        }
        for n in ids
    ]
    return pa.Table.from_pylist(rows, schema)


def output():
    return by_id(rows_at("out/p-*"))


@both
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))]
)
def test_a_changing_table_reads_as_its_library_reads_it(kind, seed):
    chance = random.Random(seed)
    table = kind("t", rows_of(range(10)), [["zip"], None, ["day", "zip"], ["day"]][seed])
    changes = ["insert", "update", "delete", "compact", "schema", "insert", "schema", "schema"]
    chance.shuffle(changes)
    earlier = table.version
    for turn, change in enumerate(changes, 1):
        first = chance.randrange(10 * turn)
        if change == "insert":
            table.insert(rows_of(range(10 * turn, 10 * turn + 10), table.schema()))
        elif change == "compact":
            table.compact()
        elif change == "schema":
            table.change_schema(changes[:turn].count("schema"))
        else:
            getattr(table, change)(first, first + 4)
        expected = table.rows()
        assert by_id(rows_at("t")) == expected
        assert len(tfio.open_dataset("t")) == len(expected)
        assert convert("t", "out/p", "--sync", "--format=parquet").status == 0
        assert output() == expected
        condition = chance.choice(CONDITIONS)
        everything = pa.table(tfio.open_dataset("t"))
        matching = [row["id"] for row in by_id(tfio.Where(condition).apply_to(everything))]
        lines = cli("cat", "t", "--where", condition, "--columns=id").out.splitlines()
        assert sorted(json.loads(line)["id"] for line in lines) == matching
    assert by_id(rows_at("t", table_version=earlier)) == table.rows(earlier)


@pytest.mark.parametrize(
    "name",
    [
        "basic-decimal-table",
        "basic-with-inserts-deletes-checkpoint",
        "dv-partitioned-with-checkpoint",
        "kernel-timestamp-int96",
        "table-with-columnmapping-mode-name",
        "v2-checkpoint-parquet",
    ],
)
def test_delta_s_golden_tables_give_spark_s_rows(name, s3):
    if not (corpus := os.environ.get("BEAM_TFIO_CORPUS")):
        pytest.skip("BEAM_TFIO_CORPUS is not set")
    with (
        zstandard.open(Path(corpus, "delta", f"{name}.tar.zst"), "rb") as stream,
        tarfile.open(fileobj=stream, mode="r|") as archive,
    ):
        archive.extractall(filter="data")
    s3.upload(f"{name}/delta", "t")
    for found in rows_at(f"{name}/delta"), rows_at(s3.url("t"), storage_options=s3.options):
        schema = tfio.open_dataset(f"{name}/delta").schema
        expected = pq.read_table(f"{name}/expected", coerce_int96_timestamp_unit="us").cast(schema)
        assert sorted(map(repr, found)) == sorted(map(repr, expected.to_pylist()))


@both
def test_a_table_is_read_from_s3_by_several_workers(kind, s3):
    table = kind("t", rows_of(range(30)), ["zip"])
    table.delete(3, 9)
    expected = table.rows()
    s3.upload("t", "t")
    shutil.rmtree("t")
    source = tfio.ReadFromTable(s3.url("t"), storage_options=s3.options)
    assert by_id(collect(pipeline(*workers(2)) | source)) == expected


@both
def test_an_empty_table_has_its_columns(kind):
    kind("t", rows_of([]))
    assert tfio.open_dataset("t").schema == SCHEMA
    assert len(tfio.open_dataset("t")) == 0
    assert convert("t", "out/p", "--format=parquet").status == 0
    assert pa.table(tfio.open_dataset("out")) == rows_of([])


@both
def test_the_manifest_records_the_version_that_was_read(kind):
    table = kind("t", rows_of(range(3)))
    first = table.version
    table.insert(rows_of([3]))
    for flags, version, rows in ([], table.version, 4), ([f"--table-version={first}"], first, 3):
        assert convert("t", "out/p", "--sync", "--format=parquet", *flags).status == 0
        described = json.loads(cli("inspect", "out/p-*", "--json").out)
        assert described["rows"] == rows
        assert described["made_by"][0]["tables"][0]["version"] == version
    assert "has no " in convert("t", "other/p", "--table-version=99").err
    assert "is not one" in convert("out", "other/p", "--table-version=0").err


@both
def test_an_append_never_doubles_rows(kind):
    table = kind("t", rows_of(range(3)))

    def append(*flags):
        source = table.table.metadata_location if kind is Iceberg else "t"
        return convert(source, "out/p", "--append", "--format=parquet", *flags)

    assert append().status == 0
    table.insert(rows_of([3]))
    assert append().status == 0
    table.compact()
    assert "has left its table" in append().err
    assert "would come twice" in append("--allow-missing-inputs").err
    assert output() == table.rows()


@both
def test_files_that_cannot_match_are_not_opened(kind):
    table = kind("t", rows_of([0]), ["day"] if kind is Delta else None)
    if kind is Iceberg:
        table.table.update_spec().add_field("at", DayTransform()).commit()
    table.insert(rows_of([9]))
    for path in Path("t").rglob("*.parquet"):
        if pq.ParquetFile(path).read()["id"].to_pylist() == [0]:
            path.unlink()
    for condition in "day = '2026-01-02'", "\"at\" > '2026-01-02'", "id = 9":
        assert json.loads(cli("cat", "t", "--where", condition, "--columns=id").out) == {"id": 9}
    assert cli("cat", "t", "--where=id = 100")[:2] == (0, "")
    assert f"is missing from its {kind.__name__} table" in cli("cat", "t").err


def test_a_glob_or_a_folder_gives_only_live_rows():
    Delta("t", rows_of(range(6)), ["day"]).delete(0, 2)
    assert [row["id"] for row in by_id(rows_at("t/**"))] == [2, 3, 4, 5]
    for pattern in "t/day=2026-01-02", "t/day=2026-01-02/*.parquet":
        assert [row["id"] for row in by_id(rows_at(pattern))] == [3, 5]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_s_column_mapping_with_partitions_and_wider_types(mode):
    def field(name, kind, number):
        notes = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"c{number}"}
        return {"name": name, "type": kind, "metadata": notes}

    def stored(number):
        name = f"c{number}" if mode == "name" else f"other{number}"
        return pa.field(name, pa.int32(), metadata={"PARQUET:field_id": str(number)})

    as_parquet("t/Xq/p.parquet", pa.table([[1], [666]], pa.schema([stored(1), stored(2)])))
    fields = [field("id", "long", 1), field("c2", "long", 3), field("zip", "string", 4)]
    start = delta_start(fields, ["columnMapping"], ["zip"], **{"delta.columnMapping.mode": mode})
    delta_commit("t", 0, *start, delta_add("t", "Xq/p.parquet", partitionValues={"c4": "01234"}))
    assert rows_at("t") == [{"id": 1, "c2": None, "zip": "01234"}]


def delete_positions(table, path, positions):
    """Commits a file of deleted positions, as Spark does. pyiceberg reads those, and writes none."""
    name = f"{table.location()}/data/deletes-{len(table.snapshots())}.parquet"
    local = name.removeprefix("file://")
    as_parquet(local, file_path=[path] * len(positions), pos=positions)
    deletes = manifest.DataFile.from_args(
        content=manifest.DataFileContent.POSITION_DELETES,
        file_path=name,
        file_format=manifest.FileFormat.PARQUET,
        partition=Record(),
        record_count=len(positions),
        file_size_in_bytes=Path(local).stat().st_size,
    )
    deletes.spec_id = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            manifest.ManifestWriterV2, "content", lambda _: manifest.ManifestContent.DELETES
        )
        with table.transaction() as change, change.update_snapshot().fast_append() as append:
            append.append_data_file(deletes)


def test_deleted_positions_across_row_groups_are_followed_by_a_sync():
    table = Iceberg("t", rows_of([]).select(["id"]))
    table.table.transaction().set_properties(
        {"write.parquet.row-group-limit": 10}
    ).commit_transaction()
    table.insert(pa.table({"id": range(40)}))
    (task,) = table.table.scan().plan_files()
    assert convert("t", "out/p", "--sync").status == 0
    delete_positions(table.table, task.file.file_path, [0, 9, 10, 25, 39])
    expected = table.rows()
    assert len(expected) == 35
    data = tfio.open_dataset("t")
    assert [data[index] for index in range(len(data))] == expected
    result, rows = run(pipeline() | tfio.ReadFromTable("t", prune="id = 26", with_source=True))
    assert counter(result, "rows_read") == 9
    assert all(source.offset == row["id"] + 1 for source, row in rows)
    assert "has changed" in convert("t", "out/p", "--append").err
    assert convert("t", "out/p", "--sync").status == 0
    assert output() == expected


def test_files_that_were_added_to_iceberg_with_no_ids_follow_a_rename():
    table = Iceberg("t", rows_of([]).select(["id", "x"]))
    table.table.add_files([str(Path(as_parquet("old.parquet", id=[1], x=[2])).resolve())])
    table.table.update_schema().rename_column("x", "y").commit()
    assert rows_at("t") == table.rows() == [{"id": 1, "y": 2}]


def test_two_candidates_for_iceberg_s_current_state_are_refused():
    table = Iceberg("t", rows_of([1]))
    current = Path(table.table.metadata_location.removeprefix("file://"))
    shutil.copy(current, current.with_name(f"{current.name[:5]}-failed.metadata.json"))
    assert "Ask the catalog" in cli("cat", "t").err
    assert rows_at(current) == table.rows()


def test_a_column_that_is_renamed_after_the_job_was_built_is_an_error():
    table = Iceberg("t", rows_of([1]))
    rows = pipeline() | tfio.ReadFromTable("t")
    table.table.update_schema().rename_column("x", "y").commit()
    with pytest.raises(Exception, match="have changed since the job was built"):
        collect(rows)


@pytest.mark.parametrize(
    ("features", "path", "message"),
    [
        (["notInventedYet"], "p.parquet", "notInventedYet"),
        (["catalogManaged"], "p.parquet", "(?i)catalog"),
        ([], "s3://elsewhere/p.parquet", "another store"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused(features, path, message):
    as_parquet("t/p.parquet", id=[1])
    add = {"add": delta_add("t", "p.parquet")["add"] | {"path": path}}
    delta_commit("t", 0, *delta_start([{"name": "id", "type": "long"}], features), add)
    with pytest.raises(tfio.DataError, match=message):
        rows_at("t")


@pytest.mark.parametrize(("kind", "package"), [(Delta, "deltalake"), (Iceberg, "pyiceberg")])
def test_the_extra_is_named_and_shipped(kind, package, monkeypatch):
    from beam_tfio.transforms._graph import graph_of

    kind("t", rows_of([1]))
    rows = pipeline() | tfio.ReadFromTable("t")
    assert graph_of(rows.pipeline).extras == {kind.__name__.lower()}
    monkeypatch.setitem(sys.modules, package, None)
    assert f"pip install 'beam-tfio[{kind.__name__.lower()}]'" in cli("cat", "t").err
