import base64
import csv
import datetime
import decimal
import errno
import gzip
import itertools
import json
import math
import tracemalloc
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import beam_tfio as tfio
from beam_tfio.columns._arrays import tensor_array
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns.conversion._json_text import json_line, json_objects
from beam_tfio.tables import _parquet_writer
from tests.support.faulty import FaultyFile
from tests.support.oracles import json_lines
from tests.support.running import counter, pipeline, run, workers


def write(tmp_path, rows, *flags, **options):
    sink = tfio.WriteToTable(tmp_path / "out", **options)
    result, paths = run(pipeline(*flags) | beam.Create(rows, reshuffle=bool(flags)) | sink)
    return result, sorted(paths)


def csv_rows(path, delimiter=","):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=delimiter))


def documented_form(value, name):
    if isinstance(value, list):
        return [documented_form(item, name) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, bytes):
        is_text = value.decode(errors="ignore").encode() == value and not name.endswith("_bytes")
        return value.decode() if is_text else {"b64": base64.b64encode(value).decode()}
    return value


def arrow_columns(values, data_type):
    nested = st.none() | values, st.none() | st.lists(st.none() | values, max_size=3)
    return st.one_of(
        st.lists(cell, min_size=3, max_size=3).map(
            lambda cells, t=t: pa.array([None, *cells], t)[1:]
        )
        for cell, t in zip(nested, (data_type, pa.list_(data_type)), strict=True)
    )


shapes = st.lists(st.integers(0, 3), max_size=2).map(lambda sizes: (3, *sizes))
any_column = st.one_of(
    arrays.arrays(
        st.sampled_from(["bool", "int8", "uint64", "int64", "float16", "float32", "float64"]),
        shapes,
    ),
    arrays.arrays(object, shapes, elements=st.binary(max_size=3)),
    arrow_columns(st.floats(width=32), pa.float32()),
    arrow_columns(st.integers(-(2**63), 2**63 - 1), pa.int64()),
    arrow_columns(st.booleans(), pa.bool_()),
    arrow_columns(st.text(max_size=4), pa.string()),
    arrow_columns(st.binary(max_size=4), pa.binary()),
)


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(["a", 'q"\n', "image_bytes", "é"]), any_column))
def test_columns_and_single_rows_give_the_same_json_in_the_documented_form(columns):
    columns = {n: c if isinstance(c, pa.Array) else tensor_array(c) for n, c in columns.items()}
    rows = list(RowBatch.of(columns, 3))
    lines = json_objects(columns, 3, b"\n").to_pylist()
    assert lines == list(map(json_line, rows))
    expected = [{name: documented_form(value, name) for name, value in row.items()} for row in rows]
    assert list(map(json.loads, lines)) == expected


class Point(NamedTuple):
    x: int
    label: str


def test_a_nan_among_many_floats_takes_little_memory_as_json():
    vectors = np.zeros((50, 1000), np.float32)
    vectors[0, 0] = np.nan
    tracemalloc.start()
    try:
        lines = json_objects({"vector": tensor_array(vectors)}, len(vectors))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert json.loads(lines[0].as_py())["vector"][:2] == ["NaN", 0]
    assert peak < 200 * vectors.size


def test_kinds_of_row_and_value(tmp_path):
    rows = [
        Point(1, "a"),
        beam.Row(x=np.float32(0.5), nested={"v": np.array([np.nan, 1])}),
        ("k", {"when": datetime.date(2020, 1, 2), "price": decimal.Decimal("1.10")}),
        (tfio.Source("file", 7), {"z": 1 + 2j}),
    ]
    _, paths = run(
        pipeline()
        | beam.Impulse()
        | beam.FlatMap(lambda _: rows)
        | tfio.WriteToTable(tmp_path / "out")
    )
    assert paths == [str(tmp_path / "out-00000-of-00001.jsonl")]
    assert json_lines(tmp_path, "out-*") == [
        {"x": 1, "label": "a"},
        {"x": 0.5, "nested": {"v": ["NaN", 1.0]}},
        {"key": "k", "when": "2020-01-02", "price": "1.10"},
        {"source_file": "file", "source_offset": 7, "z": {"real": 1.0, "imag": 2.0}},
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"bytes", "must be a dict"),
        ({"s": {1}}, "'s' holds a set"),
        (("k", {"key": 1}), "has already"),
        ({1: "x"}, "key must be str"),
    ],
)
def test_what_cannot_be_written_is_named(tmp_path, row, message):
    with pytest.raises(tfio.DataError, match=message):
        run(
            pipeline()
            | beam.Impulse()
            | beam.Map(lambda _: row)
            | tfio.WriteToTable(tmp_path / "out")
        )
    assert not list(tmp_path.glob("out*"))


def test_compression_shows_in_the_name(tmp_path):
    _, (path,) = write(tmp_path, [{"a": 1}], compression_type="gzip")
    assert path.endswith(".jsonl.gz")
    with gzip.open(path) as file:
        assert file.read() == b'{"a":1}\n'


@pytest.mark.parametrize(("name", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_csv_quoting_is_read_back_by_the_standard_library(tmp_path, name, delimiter):
    texts = [
        "plain",
        "a,b",
        "a\tb",
        'say "hi"',
        "two\nlines",
        "cr\rhere",
        "",
        " x ",
        "é",
        "back\\slash",
    ]
    rows = [
        {"text": text, "raw": text.encode(), "list": [text, 1.5], "none": None} for text in texts
    ]
    _, (path,) = write(tmp_path, rows, format=name)
    header, *lines = csv_rows(path, delimiter)
    assert header == ["text", "raw", "list", "none"]
    assert [[a, b, json.loads(c), d] for a, b, c, d in lines] == [
        [t, t, [t, 1.5], ""] for t in texts
    ]


@pytest.mark.parametrize("name", ["csv", "tsv"])
@pytest.mark.parametrize(
    "row", [{"PAR1": "a", "PAR2": "b"}, {"ARROW1": "a"}, {"x": "a\0" * 200}, {"x": "\ufeffa"}]
)
def test_text_that_starts_as_a_binary_file_does_is_read_back(tmp_path, name, row):
    write(tmp_path, [row], format=name, manifest=True)
    assert list(tfio.open_dataset(tmp_path / "out-*")) == [row]


@pytest.mark.parametrize("name", ["csv", "tsv"])
@pytest.mark.parametrize(
    "columns", [["@timestamp", "-x", "'y", "y"], [" a ", "a", "\tb", "c\nd"], [""], ["sep=;"]]
)
def test_columns_of_any_name_are_read_back_with_their_values(tmp_path, name, columns):
    table = pa.table({column: [index, 9] for index, column in enumerate(columns)})
    write(
        tmp_path, table.to_pylist(), format=name, schema=table.schema, manifest=True, num_shards=3
    )
    assert pa.table(tfio.open_dataset(tmp_path / "out-*")).sort_by(columns[-1]) == table


def map_table(key_type, item_type, *entries):
    maps = pa.array(
        [list(entries), [], None, [(entries[0][0], None)]], pa.map_(key_type, item_type)
    )
    inside = pa.StructArray.from_arrays([pa.ListArray.from_arrays(range(5), maps)], ["maps"])
    return pa.table({"id": range(4), "map": maps, "inside": inside})


MAPS_OF_PLAIN_VALUES = [
    map_table(pa.string(), pa.int64(), ("a", 1), ("b", 2**63 - 1), ("a", 3)),
    map_table(pa.string(), pa.float64(), ("a", 0.5), ("b", math.inf)),
    map_table(pa.int64(), pa.string(), (1, "a")),
    map_table(pa.binary(), pa.int64(), (b"\xff", 1)),
    map_table(pa.string(), pa.list_(pa.bool_()), ("a", [True, False]), ("b", [])),
    map_table(pa.string(), pa.struct({"x": pa.int64()}), ("a", {"x": 1})),
    map_table(pa.string(), pa.map_(pa.string(), pa.int64()), ("a", [("b", 1)])),
]
OTHER_MAPS = [
    map_table(pa.large_string(), pa.string(), ("a", "b")),
    map_table(pa.string(), pa.null(), ("a", None)),
    map_table(pa.binary(), pa.float32(), (b"\xff", 0.1)),
    map_table(pa.date32(), pa.decimal128(30, 2), (datetime.date.max, decimal.Decimal("1.10"))),
    map_table(pa.int8(), pa.timestamp("ns", "UTC"), (1, 1_000_000_001)),
    map_table(pa.int8(), pa.time64("ns"), (1, 1_000_000_001)),
    map_table(pa.int8(), pa.duration("ns"), (1, 2**62 + 1)),
]


def map_type_of(table):
    return str(table["map"].type)


@pytest.mark.parametrize("name", ["jsonl", "csv"])
@pytest.mark.parametrize("table", MAPS_OF_PLAIN_VALUES + OTHER_MAPS, ids=map_type_of)
def test_a_map_is_read_back_with_its_schema(tmp_path, name, table):
    run(
        pipeline()
        | beam.Impulse()
        | beam.Map(lambda _: table)
        | tfio.WriteToTable(tmp_path / "out", format=name)
    )
    assert pa.table(tfio.open_dataset(tmp_path / "out-*", schema=table.schema)) == table


@pytest.mark.parametrize("name", ["jsonl", "csv"])
@pytest.mark.parametrize("table", [MAPS_OF_PLAIN_VALUES[-1], *OTHER_MAPS], ids=map_type_of)
def test_a_manifest_keeps_the_types_in_and_beside_a_map(tmp_path, name, table):
    prices = pa.array([decimal.Decimal("12345678901234567.89")] * len(table))
    table = table.append_column("price", prices)
    pq.write_table(table, tmp_path / "in.parquet")
    run(
        pipeline()
        | tfio.ReadFromTable(tmp_path / "in.parquet")
        | tfio.WriteToTable(tmp_path / "out", format=name, manifest=True)
    )
    found = pa.table(tfio.open_dataset(tmp_path / "out-*"))
    assert found["price"].chunk(0) == prices
    keys = found["map"].chunk(0).flatten().field("key")
    assert keys.to_pylist() == table["map"].chunk(0).keys.to_pylist()
    if not pa.types.is_map(table["map"].type.item_type):
        assert found["map"] == table["map"].cast(found["map"].type)


@pytest.mark.parametrize("table", MAPS_OF_PLAIN_VALUES, ids=map_type_of)
def test_a_map_in_json_lines_needs_no_schema_however_its_rows_are_divided(tmp_path, table):
    lines = json_objects(RowBatch(table.to_batches()[0]).columns, len(table), b"\n").to_pylist()
    (tmp_path / "whole.jsonl").write_bytes(b"".join(lines))
    assert pa.table(tfio.open_dataset(tmp_path / "whole.jsonl")) == table
    for index, line in enumerate(lines):
        # Files with different codecs are surveyed apart.
        (tmp_path / f"part{index}.jsonl").write_bytes(gzip.compress(line) if index % 2 else line)
    assert pa.table(tfio.open_dataset(tmp_path / "part*")) == table


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ('[["a", 1], ["b", 2, 3]]', "mixes integers and text"),
        ('["a", 1]', "mixes integers and text"),
        ('[["a", 1], [null, 2]]', "line 1.*NULL valued keys"),
        ('[["a", 1], null]', "line 1.*NULL valued keys"),
    ],
)
def test_a_mixed_list_that_is_no_map_is_refused(tmp_path, cell, message):
    (tmp_path / "in.jsonl").write_text(f'{{"x": {cell}}}\n')
    with pytest.raises(tfio.DataError, match=message):
        list(tfio.open_dataset(tmp_path / "in.jsonl"))


def test_a_null_alone_on_its_line_is_still_a_row(tmp_path):
    _, (path,) = write(tmp_path, [{"a": 1}, {"a": None}], format="csv")
    assert csv_rows(path) == [["a"], ["1"], [""]]


@pytest.mark.parametrize("raw", [False, True])
def test_formulas_are_guarded_and_counted_and_numbers_are_not(tmp_path, raw):
    formulas, harmless = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", "-"], ["-5", "+1.5e3", "a=b"]
    rows = [{"=name": text, "n": -1.5, "f": -math.inf} for text in formulas + harmless]
    result, (path,) = write(tmp_path, rows, format="csv", raw_csv=raw)
    guard = "" if raw else "'"
    expected = [[guard + text, "-1.5", "-Infinity"] for text in formulas]
    assert csv_rows(path) == [
        [guard + "=name", "n", "f"],
        *expected,
        *([t, "-1.5", "-Infinity"] for t in harmless),
    ]
    assert counter(result, "csv_cells_guarded") == (0 if raw else 6)


@pytest.mark.parametrize(
    "options", [{}, {"num_shards": 3}, {"max_records_per_shard": 5000}], ids=str
)
def test_columns_that_appear_or_widen_late_end_up_alike_in_every_shard(tmp_path, options):
    rows = [{"id": i, "x": i, "text": ""} for i in range(9000)]
    rows += [{"late": "=a\nb", "id": 9000, "x": 0.5, "text": None}]
    _, paths = write(tmp_path, rows, format="parquet", **options)
    schema = pa.schema(
        {"id": pa.int64(), "x": pa.float64(), "text": pa.string(), "late": pa.string()}
    )
    assert all(pq.read_schema(path) == pq.read_schema(paths[0]) for path in paths)
    table = pq.read_table(paths).select(schema.names).sort_by("id")
    assert table == pa.Table.from_pylist(rows, schema)

    _, paths = write(tmp_path, rows, format="csv", **options)
    (header,) = {tuple(csv_rows(path)[0]) for path in paths}
    found = {
        line[header.index("id")]: dict(zip(header, line, strict=True))
        for p in paths
        for line in csv_rows(p)[1:]
    }
    assert len(found) == 9001
    assert found["7"] == {"id": "7", "x": "7", "text": "", "late": ""}
    assert found["9000"] == {"id": "9000", "x": "0.5", "text": "", "late": "'=a\nb"}
    assert not list(tmp_path.glob(".*"))


def test_types_that_cannot_be_joined_name_the_column(tmp_path):
    with pytest.raises(Exception, match="Column 'x' is"):
        write(tmp_path, [{"x": 1}, {"x": "a"}], *workers(2), format="parquet")


@pytest.mark.parametrize("schema", [None, {"a": "int32", "b": "list<string>"}])
def test_zero_rows_are_still_a_valid_file(tmp_path, schema):
    paths = {
        name: write(tmp_path, [], format=name, schema=schema)[1]
        for name in ("jsonl", "csv", "parquet")
    }
    assert json_lines(tmp_path, "out-00000-of-00001.jsonl") == []
    assert csv_rows(*paths["csv"]) == ([["a", "b"]] if schema else [])
    table = pq.read_table(*paths["parquet"])
    assert (table.num_rows, table.column_names) == (0, list(schema or ()))


def test_a_schema_sets_order_and_types_and_refuses_to_change_a_value(tmp_path):
    schema = {"b": "float32", "a": "int8"}
    _, (path,) = write(tmp_path, [{"a": 1, "b": 2}, {"a": None}], format="parquet", schema=schema)
    assert pq.read_table(path) == pa.table(
        {"b": pa.array([2, None], "float32"), "a": pa.array([1, None], "int8")}
    )
    with pytest.raises(tfio.DataError, match=r"'a' does not fit the type int8.*300"):
        write(tmp_path, [{"a": 300}], format="parquet", schema=schema)


def test_a_schema_may_give_only_some_columns(tmp_path):
    _, (path,) = write(tmp_path, [{"c": 1, "a": 2}], format="parquet", schema={"a": "int8"})
    assert pq.read_table(path) == pa.table({"c": [1], "a": pa.array([2], "int8")})


@pytest.mark.parametrize("failing", [0, 1, 2, 3, None])
def test_a_fault_in_storing_any_row_group_fails_the_job_and_leaves_no_shard(
    faulty, tmp_path, monkeypatch, failing
):
    monkeypatch.setattr(_parquet_writer, "_ROW_GROUP_BYTES", 1)
    writes, write_part = itertools.count(), FaultyFile.write

    def fill_the_disk_once(file, data):
        if next(writes) == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_part(file, data)

    monkeypatch.setattr(FaultyFile, "write", fill_the_disk_once)
    tables = [pa.table({"id": np.arange(start, start + 1000)}) for start in (0, 1000, 2000)]
    job = (
        pipeline()
        | beam.Create([0], reshuffle=False)
        | beam.FlatMap(lambda _: tables)
        | tfio.WriteToTable(faulty.url("out"), format="parquet")
    )
    if failing is None:
        run(job)
        (shard,) = map(pq.ParquetFile, tmp_path.glob("out-*"))
        assert shard.num_row_groups == 3
        assert shard.read()["id"].to_pylist() == list(range(3000))
    else:
        with pytest.raises(tfio.StorageError, match="No space left"):
            run(job)
        assert not [path for path in tmp_path.rglob("*") if path.is_file()]
