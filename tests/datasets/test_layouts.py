"""Directories and files as other tools leave them."""

import datetime
import decimal
import functools
import http.server
import json
import threading
import uuid
from pathlib import Path

import fastavro
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import beam_tfio as tfio
from beam_tfio.datasets._file_set import FileSet, cut
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets.formats import _text
from beam_tfio.storage._location import Location
from tests.support.models import picture
from tests.support.oracles import example, json_lines, write
from tests.support.running import cli, collect, pipeline, run, workers
from tests.support.tables import as_parquet


@pytest.fixture(autouse=True)
def _in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(**files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def read(pattern, **options):
    return list(tfio.open_dataset(pattern, **options))


@pytest.mark.parametrize("pattern", ["in", "in/**", "in/*/*"])
def test_what_lies_beside_the_data_is_never_rows(pattern):
    junk = [
        "_SUCCESS",
        "LICENSE.txt",
        "README.md",
        "_temporary/0/k=1/p.csv",
        "_temporary/p.csv",
        "__MACOSX/p.csv",
    ]
    junk += [
        "k=1/.p.csv.crc",
        "k=1/q.csv._COPYING_",
        "k=1/_temporary/p.csv",
        ".spark-staging-1/p.csv",
        "_logs/a",
    ]
    put(**{"in/k=1/p.csv": "x\n1\n"}, **{f"in/{name}": "x\n666\n" for name in junk})
    assert read(pattern) == [{"x": 1, "k": 1}]


def test_a_picture_that_two_patterns_match_comes_once():
    put(**{"pets/cat/1.jpg": "x", "pets/dog/2.jpg": "y"})
    rows = tfio.open_dataset(["pets", "pets/*/1.jpg"], format="folders")
    assert [(row["label"], row["name"]) for row in rows] == [("cat", "1.jpg"), ("dog", "2.jpg")]


def test_a_hudi_table_is_refused_by_name():
    as_parquet("in/data/p.parquet", x=[1])
    put(**{"in/.hoodie/hoodie.properties": "{}"})
    for pattern in ("in", "in/**/*.parquet", "in/data"):
        with pytest.raises(tfio.DataError, match="Hudi"):
            read(pattern)


def spark_batch(*numbers):
    paths = [f"s3a://old/place/k=a%2520b/{number}.parquet" for number in numbers]
    return "\n".join(["v1", *(json.dumps({"path": path, "action": "add"}) for path in paths)])


def test_spark_s_streaming_sink_gives_only_what_it_has_committed():
    for number in range(5):
        as_parquet(f"in/k=a%20b/{number}.parquet", x=[number])
    log = {
        "8": spark_batch(4),
        "9.compact": spark_batch(0, 1),
        "10": spark_batch(2),
        ".11.tmp": "x",
    }
    put(**{f"in/_spark_metadata/{name}": content for name, content in log.items()})
    for pattern in ("in", "in/**", "in/k=a%20b/*.parquet"):
        assert [row["x"] for row in read(pattern)] == [0, 1, 2]
    Path("in/k=a%20b/2.parquet").unlink()
    with pytest.raises(tfio.DataError, match=r"2\.parquet is missing"):
        read("in")
    put(**{"in/_spark_metadata/12": spark_batch(3)})
    with pytest.raises(tfio.DataError, match="not a log of Spark's streaming sink"):
        read("in")


def test_databricks_markers_hide_failed_and_replaced_files():
    names = [f"part-0-tid-{job}-a-{n}.parquet" for n, job in enumerate([1, 2, 3, 3, 4])]
    for number, name in enumerate(names):
        as_parquet(f"in/{name}", x=[number])
    commit = json.dumps({"added": [names[2]], "removed": [names[1]]})
    put(**{"in/_started_3": "", "in/_committed_3": commit, "in/_started_4": ""})
    assert read("in") == [{"x": 0}, {"x": 2}]


def test_hugging_face_s_saved_splits_give_only_the_files_that_they_list():
    put(**{"in/dataset_dict.json": '{"splits": ["train", "test"]}'})
    for split in "train", "test":
        state = {"_data_files": [{"filename": "data-0.arrow"}]}
        put(**{f"in/{split}/state.json": json.dumps(state), f"in/{split}/dataset_info.json": "{}"})
        for number, name in enumerate(["data-0", "data-1", "cache-0123456789abcdef"]):
            table = pa.table({"x": [number]})
            with pa.ipc.new_stream(f"in/{split}/{name}.arrow", table.schema) as writer:
                writer.write_table(table)
    assert read("in") == [{"x": 0, "split": "train"}, {"x": 0, "split": "test"}]
    assert read("in/test") == read("in/test/*.arrow") == [{"x": 0}]


@pytest.mark.parametrize(
    "column",
    [
        pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.nulls(2)]),
        pa.array([[1], []], pa.list_view(pa.int8())),
    ],
)
def test_an_arrow_type_that_is_not_read_is_refused_by_its_column(column):
    batch = pa.record_batch({"odd": column, "id": [1, 2]})
    with pa.ipc.new_file("in.arrow", batch.schema) as writer:
        writer.write_batch(batch.slice(0, 0))
        writer.write_batch(batch)
    with pytest.raises(tfio.DataError, match="column 'odd' holds"):
        read("in.arrow")
    assert read("in.arrow", columns=["id"]) == [{"id": 1}, {"id": 2}]


def test_an_interval_is_read_and_refused_by_an_output_that_cannot_hold_it():
    pyarrow.feather.write_feather(
        pa.table({"gap": pa.array([(1, 2, 3)], pa.month_day_nano_interval())}), "in.arrow"
    )
    assert cli("cat", "in.arrow").out == '{"gap":[1,2,3]}\n'
    for name in "parquet", "tfrecord":
        ran = cli("convert", "--input=in.arrow", "--output=out/p", f"--format={name}")
        assert "Column 'gap' is month_day_nano_interval" in ran.err


def test_an_arrow_stream_from_before_version_1():
    table = pa.table({"x": [1], "text": ["a"]})
    options = pa.ipc.IpcWriteOptions(use_legacy_format=True, metadata_version=pa.MetadataVersion.V4)
    with pa.ipc.new_stream("in.arrows", table.schema, options=options) as writer:
        writer.write_table(table)
    assert read("in.arrows") == table.to_pylist()


AVRO_FIELDS = {
    "id": "long",
    "name": ["null", "string"],
    "day": {"type": "int", "logicalType": "date"},
    "at": ["null", {"type": "long", "logicalType": "timestamp-micros"}],
    "price": {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 9},
    "tags": {
        "type": "array",
        "items": {"type": "record", "name": "Tag", "fields": [{"name": "w", "type": "float"}]},
    },
    "best": ["null", "Tag"],
}


def as_avro(path, fields, rows, **options):
    schema = {
        "type": "record",
        "name": "Root",
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }
    with open(path, "wb") as file:
        fastavro.writer(file, schema, rows, **options)


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "xz"])
def test_avro_as_bigquery_exports_it(codec):
    at = datetime.datetime(9999, 12, 31, 1, 2, 3, 4, datetime.UTC)
    row = {
        "name": "é",
        "day": at.date(),
        "at": at,
        "price": decimal.Decimal("1.25"),
        "tags": [{"w": 0.5}],
        "best": None,
    }
    rows = [
        {"id": i} | row | ({} if i % 3 else {"name": None, "at": None, "best": {"w": 1}})
        for i in range(50)
    ]
    as_avro("export-000", AVRO_FIELDS, rows, codec=codec, sync_interval=100)
    assert read("export-000") == rows
    assert cli("convert", "--input", "export-000", "--output", "out/p").status == 0
    assert read("out") == rows
    put(**{"cut.avro": Path("export-000").read_bytes()[:-20]})
    with pytest.raises(tfio.DataError, match=r"cut\.avro is damaged"):
        read("cut.avro")


@pytest.mark.parametrize("name", ["in.avro", "in.feather", "in.arrows"])
def test_large_files_are_shared_by_workers(name):
    table = pa.table({"id": range(30_000), "text": [f"{i:0100}" for i in range(30_000)]})
    if name == "in.avro":
        as_avro(name, {"id": "long", "text": "string"}, table.to_pylist())
    elif name == "in.feather":
        pyarrow.feather.write_feather(table, name, "uncompressed", chunksize=1000)
    else:
        with pa.ipc.new_stream(name, table.schema) as writer:
            writer.write_table(table, 1000)
    files = FileSet.matching([Location(name)], InputOptions())
    assert (len(cut(files.fragments()[0], files.part_bytes(2))) > 1) == (name != "in.arrows")
    rows = collect(
        pipeline(*workers(2)) | tfio.ReadFromTable(name, columns=["id"], with_source=True)
    )
    assert sorted((source.offset, row["id"]) for source, row in rows) == [
        (i + 1, i) for i in range(30_000)
    ]


def test_a_picture_tree_with_numbered_labels_and_sizes():
    put(
        **{
            "pets/LICENSE.txt": "a\nb\n",
            "pets/dog/1.jpg": picture(1, 5, 7),
            "pets/cat/2.jpg": picture(2, 9, 3),
            "pets/cat/cut.jpg": picture(3, 90, 90)[:-200],
        }
    )
    command = [
        "convert",
        "--input",
        "pets",
        "--output",
        "out/p",
        "--vocabulary",
        "labels.txt",
        "--image-sizes",
        "--overwrite",
    ]
    assert "cut.jpg, it is not a whole picture" in cli(*command).err
    assert cli(*command, "--max-errors", 1).status == 0
    columns = ["label", "label_id", "height", "width"]
    assert [list(row.values()) for row in read("out/p-*", columns=columns)] == [
        ["cat", 0, 9, 3],
        ["dog", 1, 5, 7],
    ]
    assert Path("labels.txt").read_text() == "cat\ndog\n"
    put(**{"pets/ant/3.jpg": picture(4, 2, 2)})
    assert cli(*command, "--max-errors", 2).status == 0
    assert (
        "its label 'ant' is not in labels.txt"
        in json_lines(Path("out"), "p.failures-*")[0]["reason"]
    )


def test_spark_s_times_keep_their_year_or_their_nanoseconds():
    far, near = (
        pa.array([datetime.datetime(9999, 12, 31)]),
        pa.array([1_000_000_001], pa.timestamp("ns")),
    )
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    Path("in").mkdir()
    first = pa.array([datetime.datetime(2000, 1, 1)])
    for name, times in (("a", first), ("b", far)):
        pq.write_table(
            pa.table({"far": times, "near": near, "all": [times.to_pylist()]}),
            f"in/{name}.parquet",
            **options,
        )
    collect(pipeline() | tfio.ReadFromTable("in") | tfio.WriteToTable("out/p", format="parquet"))
    for table in (pq.read_table("out"), pa.table(tfio.open_dataset("in"))):
        assert table["far"].to_pylist() == [*first.to_pylist(), *far.to_pylist()]
        assert table["all"][1].as_py() == far.to_pylist()
        assert table["near"].cast("int64").to_pylist() == [1_000_000_001] * 2
    with pytest.raises(tfio.DataError, match="'far' does not fit"):
        read("in", schema={"far": "timestamp[ns]"})


def test_pandas_and_arrow_types_that_are_more_than_their_storage():
    frame = pd.DataFrame(
        {"month": pd.period_range("2020-01", periods=2, freq="M")},
        pd.RangeIndex(10, 14, 2, name="id"),
    )
    frame.to_parquet("frame.parquet")
    from tests.support.running import cli_process

    assert (
        cli_process("cat", "frame.parquet").out
        == '{"month":"2020-01","id":10}\n{"month":"2020-02","id":12}\n'
    )
    key = uuid.uuid4()
    as_parquet("keys.parquet", key=pa.array([key.bytes, None], pa.uuid()))
    assert read("keys.parquet") == [{"key": str(key)}, {"key": None}]


WHOLE = "id;price\n" + "1;7\n" * 1100


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([WHOLE + "2;1,250\n"], None),
        ([WHOLE, WHOLE + "2;1,250\n"], None),
        (["id;price\n1;0.5\n", WHOLE + "2;1,250\n"], None),
        (["id;price\n1;0,5\n", WHOLE + "2;1,250\n"], 1.25),
        (["id;price\n1;0,5\n", "id;price\n2;1.25\n"], 1.25),
        (["id;price\n1;0.5\n", "price,id\n1.25,2\n"], 1.25),
    ],
)
def test_the_decimal_mark_wherever_it_shows(files, expected):
    put(**{f"in/{index}.csv": text for index, text in enumerate(files)})
    if expected is None:
        with pytest.raises(tfio.DataError, match=rf"{len(files) - 1}\.csv: '1,250'.*--decimal"):
            read("in")
    else:
        assert read("in")[-1] == {"id": 2, "price": expected}


def test_like_files_share_one_dialect_and_keep_their_own_lines(monkeypatch):
    sniffed, sniff = [], _text.sniff
    monkeypatch.setattr(
        _text, "sniff", lambda file, *rest: sniffed.append(file.entry.name) or sniff(file, *rest)
    )
    files = {f"in/{n:02}.csv": f'id,text\n{n},"a\nb"\n\n{n},c' + "\n" * (n % 2) for n in range(40)}
    put(
        **files
        | {
            "in/07.csv": 'id,text\n7,"open\n',
            "in/09.csv": "id,text\n9,a\n9\n",
            "in/11.csv": "id,text\n",
        }
    )
    source = tfio.ReadFromTable("in", with_source=True, validate=False).with_exception_handling()
    _, rows, failures = run(*pipeline() | source)
    assert sniffed == ["00.csv"]
    assert sorted(failure.source for failure in failures) == [("in/07.csv", 2), ("in/09.csv", 3)]
    expected = [
        (f"in/{n:02}.csv", line, n)
        for n in range(40)
        for line in {7: [], 9: [2], 11: []}.get(n, [2, 5])
    ]
    assert [(*source, row["id"]) for source, row in rows] == expected


def test_a_column_that_only_a_later_file_has_is_not_lost_to_a_schema():
    put(**{"in/a.csv": "x\n1\n", "in/b.csv": "x,y\n2,3\n"})
    assert read("in", schema={"x": "int8"}) == [{"x": 1, "y": None}, {"x": 2, "y": 3}]


@pytest.mark.parametrize(
    "content",
    [
        '{"id":"9007199254740993","at":"2020-01-01 00:00:01.5 UTC"}\n',
        "id,at\n9007199254740993,2020-01-01 00:00:01.5 UTC\n",
    ],
)
def test_bigquery_s_text_exports(content):
    put(export=content)
    at = datetime.datetime(2020, 1, 1, 0, 0, 1, 500_000, datetime.UTC)
    assert read("export", schema={"id": "int64", "at": "timestamp[us, UTC]"}) == [
        {"id": 9007199254740993, "at": at}
    ]


@pytest.mark.parametrize("copies", [1, 60_000])
def test_an_example_list_with_context_is_not_taken_for_an_example(copies):
    inner = example(query=b"q")
    write("in", [b"".join(bytes([tag, len(inner)]) + inner for tag in (0x0A, 0x12))] * copies)
    with pytest.raises(tfio.DataError, match="not Examples"):
        read("in")


@pytest.mark.parametrize("damage", [(b"t263", b"t\xff63"), (b"name_x", b"name\x80x")])
def test_parquet_that_is_not_utf_8(damage):
    pq.write_table(
        pa.table({"name_x": [f"t{i}" for i in range(300)]}),
        "p",
        compression="none",
        store_schema=False,
    )
    put(p=Path("p").read_bytes().replace(*damage))
    with pytest.raises(tfio.DataError, match="p is damaged"):
        read("p")


def test_parquet_from_a_server_that_takes_no_ranges(tmp_path):
    as_parquet("in.parquet", x=np.random.default_rng(0).random(100_000))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            table = pa.table(tfio.open_dataset(f"http://127.0.0.1:{server.server_port}/in.parquet"))
        finally:
            server.shutdown()
    assert table == pq.read_table("in.parquet")


def test_the_start_of_a_large_table_shows_at_once(monkeypatch):
    monkeypatch.setattr("beam_tfio.cli.inspecting._cat._QUICKLY_READ_BYTES", 1000)
    put(**{"in.csv": "x,y\n" + "1,2\n" * 1_000_000 + "reading this far is an error\n"})
    assert cli("cat", "in.csv", "-n", 1)[:] == (0, '{"x":1,"y":2}\n', "")
    assert (
        "note: Reading all 3.8 MiB once first"
        in cli("cat", "in.csv", "-n", 1, "--where", "x > 1").err
    )


def test_off_this_machine_the_workers_find_the_types(monkeypatch):
    monkeypatch.setattr("beam_tfio.jobs._convert.is_on_this_machine", lambda pipeline: False)
    monkeypatch.setattr(vars(FileSet)["_survey"], "_compute", lambda _: pytest.fail("all was read"))
    put(**{"in.jsonl": '{"x": 1, "y": 1}\n' * 200_000 + '{"x": 2.5, "late": "a"}\n'})
    assert (
        cli(
            "convert",
            "--input",
            "in.jsonl",
            "--output",
            "out/p",
            "--where",
            "x > 1",
            "--exclude",
            "y",
            "--format",
            "jsonl",
        ).status
        == 0
    )
    assert json_lines(Path("out"), "p-*") == [{"x": 2.5, "late": "a"}]


def test_avro_maps_keep_their_entries():
    counts = {"type": "map", "values": ["null", {"type": "array", "items": "long"}]}
    rows = [{"m": {"a": [1], "b": None}}, {"m": {}}, {"m": None}]
    as_avro("in.avro", {"m": ["null", counts]}, rows)
    assert (
        cli("convert", "--input", "in.avro", "--output", "out/p", "--format", "parquet").status == 0
    )
    for pattern in ("in.avro", "out"):
        assert [row["m"] and dict(row["m"]) for row in read(pattern)] == [rows[0]["m"], [], None]


def test_spark_s_far_times_inside_lists_and_structs():
    far, near = datetime.datetime(9999, 12, 31), datetime.datetime(2020, 1, 2, 3, 4, 5, 6)
    rows = [{"span": {"start": near, "ends": [near, far]}, "n": 1}]
    pq.write_table(
        pa.Table.from_pylist(rows),
        "in.parquet",
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )
    assert read("in.parquet") == rows
