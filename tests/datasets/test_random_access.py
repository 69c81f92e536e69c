"""Rows by number from TFRecord and ArrayRecord shards, against ArrayRecord's own package and Grain."""

import json
import random
import subprocess
import sys
from pathlib import Path

import grain
import numpy as np
import pytest
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

import beam_tfio as tfio
from beam_tfio.datasets.access import _picking, _rows
from tests.datasets.test_dataset import LOADER
from tests.support.oracles import example, flipped, write
from tests.support.running import cli, collect, convert, counter, pipeline, rows_at, run, workers
from tests.support.tables import as_parquet

COUNT = 20_000
ROWS = [{"id": n, "key": n % 2, "tokens": list(range(n % 5))} for n in range(COUNT)]
FLAGS = {
    "plain": ["--compression=none"],
    "gzip": [],
    "array-record": ["--format=array-record"],
    "parquet": ["--format=parquet"],
}
pytestmark = pytest.mark.usefixtures("small_segments")


@pytest.fixture(autouse=True)
def _source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    as_parquet("in.parquet", **{name: [row[name] for row in ROWS] for name in ROWS[0]})


def converted(kind, *flags, prefix="out/p"):
    ran = convert("in.parquet", prefix, *FLAGS[kind], *flags)
    assert ran.status == 0, ran.err


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def write_array_record(path, records, options="group_size:1"):
    writer = ArrayRecordWriter(str(path), options)
    for record in records:
        writer.write(record)
    writer.close()
    return path


def forbid(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *_: pytest.fail(f"{name} was called"))


@pytest.mark.parametrize("kind", FLAGS)
@pytest.mark.parametrize("flags", [["--num-shards=2"], ["--partition-by=key"]], ids=str)
def test_many_rows_at_once_are_those_of_a_full_read(kind, flags, monkeypatch):
    converted(kind, *flags)
    data = tfio.open_dataset("out")
    everything = list(data)
    assert by_id(everything) == ROWS
    if kind in ("plain", "array-record"):
        forbid(monkeypatch, _rows.RowReader, "_cached")
    indices = [*random.Random(0).sample(range(COUNT), 300), 5, 5, -1, 0]
    assert data.__getitems__(indices) == [everything[index] for index in indices]
    (row,) = tfio.open_dataset("out", row_format="numpy").__getitems__(np.array([7]))
    assert (type(row["id"]), row["tokens"].tolist()) == (np.int64, everything[7]["tokens"])
    with pytest.raises(IndexError):
        data.__getitems__([0, COUNT])


def test_an_index_comes_and_goes_with_its_shard(store, monkeypatch):
    def indexed_shards():
        names = [name.removeprefix("out/") for name in store.names()]
        indexed = [name[1:-13] for name in names if name.endswith(".record-index")]
        assert set(indexed) <= set(names)
        return indexed

    flags = store.flags if store.options else []
    converted("plain", "--num-shards=2", *flags, prefix=store.url("out/p"))
    assert len(indexed_shards()) == 2
    converted("plain", "--overwrite", *flags, prefix=store.url("out/p"))
    assert indexed_shards() == ["p-00000-of-00001.tfrecord"]
    with monkeypatch.context() as patch:
        forbid(patch, _picking, "read_blocks")
        data = tfio.open_dataset(store.url("out"), storage_options=store.options)
        assert data.__getitems__([19_999, 3]) == [ROWS[19_999], ROWS[3]]
    converted("gzip", "--overwrite", *flags, prefix=store.url("out/p"))
    assert indexed_shards() == []


@pytest.mark.parametrize("how", ["index", "compact", "resume"])
def test_other_writers_of_shards_write_indexes_too(how, monkeypatch):
    monkeypatch.setattr("beam_tfio.records._index.SEGMENT_BYTES", 200)
    if how == "index":
        write("out/p", [example(id=n, text=b"x" * 300) for n in range(COUNT)])
        assert cli("index", "out").status == 0
    else:
        converted("plain", "--resume" if how == "resume" else "--num-shards=3")
        assert cli("compact", "out/p").status == 0
    data = tfio.open_dataset("out")
    expected = list(data)[12_345]
    forbid(monkeypatch, _picking, "read_blocks")
    assert data[12_345] == expected
    assert len(list(Path("out").glob("*.record-index"))) == 1


def test_a_stale_or_damaged_index_is_not_used_and_a_damaged_record_is_named():
    converted("plain", "--shuffle", prefix="other/p")
    converted("plain")
    (index,) = Path("out").glob("*.record-index")
    for content in flipped(index.read_bytes(), 100), Path("other", index.name).read_bytes(), b"":
        index.write_bytes(content)
        assert tfio.open_dataset("out").__getitems__([17, 9000]) == [ROWS[17], ROWS[9000]]
    converted("plain", "--overwrite")
    (shard,) = Path("out").glob("p-*")
    shard.write_bytes(flipped(shard.read_bytes(), 20))
    data = tfio.open_dataset("out")
    assert data[1] == ROWS[1]
    with pytest.raises(tfio.CorruptRecordError, match="record 1 at offset 0"):
        data[0]


@pytest.mark.parametrize("kind", ["plain", "array-record"])
def test_grain_reads_a_dataset_shuffled_and_resumes(kind):
    converted(kind, "--columns=id")

    def batches():
        data = tfio.open_dataset("out", row_format="numpy")
        return iter(grain.MapDataset.source(data).shuffle(seed=0).batch(2000).to_iter_dataset())

    first = batches()
    head = [next(first)["id"].tolist() for _ in range(3)]
    second = batches()
    second.set_state(first.get_state())
    rest = [batch["id"].tolist() for batch in second]
    assert head[0] != sorted(head[0])
    assert sorted(one for some in head + rest for one in some) == list(range(COUNT))


def test_grain_s_own_source_reads_our_array_record_shards():
    converted("array-record", "--num-shards=2")
    source = grain.sources.ArrayRecordDataSource(sorted(map(str, Path("out").glob("p-*"))))
    shuffled = grain.MapDataset.source(source).shuffle(seed=0).map(tfio.Example.FromString)
    found = [shuffled[index].features.feature["id"].int64_list.value[0] for index in range(COUNT)]
    assert sorted(found) == list(range(COUNT)) != found


@pytest.mark.parametrize(
    ("name", "options"), [("a.array_record", "group_size:1"), ("a.bin", "group_size:500,brotli:2")]
)
def test_files_from_array_record_s_writer_are_read_on_any_store_and_split(s3, name, options):
    records = [example(id=n, blob=random.Random(n).randbytes(1000)) for n in range(3000)]
    url = s3.put(f"in/{name}", write_array_record(Path(name), records, options).read_bytes())
    source = tfio.ReadFromArrayRecord(url, with_source=True, storage_options=s3.options)
    result, pairs = run(pipeline(*workers(2)) | source)
    assert sorted((one.offset, record) for one, record in pairs) == list(enumerate(records, 1))
    assert counter(result, "records_read") == 3000
    assert len(tfio.open_dataset(name)._rows.files.files[0].cut(1 << 20)) > 1
    assert convert(url, "out/p", "--format=jsonl", "--columns=id", *s3.flags).status == 0
    assert by_id(rows_at("out")) == [{"id": n} for n in range(3000)]
    assert json.loads(cli("inspect", name, "--json").out)["records"] == 3000


def test_array_record_shards_get_a_manifest_a_ledger_and_compaction(s3):
    Path("in").mkdir()
    job = "in", s3.url("out/p"), "--format=array-record", "--sync", "--floats=exact", *s3.flags
    for night in range(3):
        as_parquet(f"in/{night}.parquet", id=[night], x=[night / 10])
        assert convert(*job).status == 0
    Path("in/1.parquet").unlink()
    assert convert(*job).status == 0
    assert cli("compact", s3.url("out/p"), *s3.flags).status == 0
    (shard,) = [name for name in s3.names() if name.endswith(".array_record")]
    expected = [{"id": 0, "x": 0.0}, {"id": 2, "x": 0.2}]
    assert (
        by_id(collect(pipeline() | tfio.ReadExamples(s3.url("out"), storage_options=s3.options)))
        == expected
    )
    assert cli("verify", s3.url("out"), *s3.flags).out == "OK: 2 sound records in 1 file.\n"
    Path("copy").write_bytes(s3.get(shard))
    assert ArrayRecordReader("copy").num_records() == 2


def test_the_sink_writes_records_that_the_package_reads():
    records = [b"", b"a", b"b" * 100_000]
    rows = pipeline() | tfio.ReadFromTFRecord(write("in.tfrecord", records))
    paths = collect(rows | tfio.WriteToArrayRecord("out/p", num_shards=4, compression_type="none"))
    readers = [ArrayRecordReader(path) for path in paths]
    assert (
        sorted(one for reader in readers if reader.num_records() for one in reader.read_all())
        == records
    )
    assert sorted(tfio.read_records("out")) == records


def test_damage_in_an_array_record_file_is_an_error_or_is_counted(caplog):
    records = [random.Random(n).randbytes(1000) for n in range(300)]
    content = write_array_record(Path("whole.array_record"), records).read_bytes()
    Path("cut.array_record").write_bytes(content[:-70_000])
    with pytest.raises(tfio.TruncatedRecordError, match="cut short"):
        list(tfio.read_records("cut.array_record"))
    Path("flipped.array_record").write_bytes(flipped(content, content.index(records[50])))
    with pytest.raises(tfio.CorruptRecordError, match="record 51: "):
        list(tfio.read_records("flipped.array_record"))
    assert (
        list(tfio.read_records("flipped.array_record", on_corrupt="skip"))
        == records[:50] + records[51:]
    )
    assert cli("index", "whole.array_record").status == 0
    assert list(tfio.read_records("whole.array_record")) == records


@pytest.mark.slow
def test_forked_and_spawned_loaders_read_array_record():
    converted("array-record")
    Path("loader.py").write_text(LOADER.replace("    data[0]\n", ""))
    command = [sys.executable, "loader.py", "out", "{}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.stdout == "True\nTrue\nset()\n", done.stderr


def test_a_fork_after_array_record_was_used_is_an_error_and_no_crash(monkeypatch):
    converted("array-record")
    data = tfio.open_dataset("out")
    monkeypatch.setattr("os.getpid", lambda: 1)
    with pytest.raises(tfio.OptionError, match="'spawn'"):
        data[0]
