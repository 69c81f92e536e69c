import threading
from collections import Counter

import pytest
import s3fs

import beam_tfio as tfio
from beam_tfio.storage._prefetch import looking_ahead
from tests.events import logs
from tests.support.oracles import COMPRESS, framed, numbered
from tests.support.running import cli, collect, pipeline, workers

FILES = 30


@pytest.fixture
def requests(monkeypatch):
    """Counts the calls of S3's API."""
    calls, call_s3 = Counter(), s3fs.S3FileSystem._call_s3

    async def counted(self, method, *arguments, **options):
        calls[method] += 1
        return await call_s3(self, method, *arguments, **options)

    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", counted)
    return calls


def put_records(store):
    records = numbered(3 * FILES)
    for index in range(FILES):
        store.put(f"in/{index:02d}", COMPRESS["gzip"](framed(records[3 * index : 3 * index + 3])))
    return records


@pytest.mark.parametrize("flags", [(), workers(2)])
def test_a_small_shard_costs_one_request(s3, requests, flags):
    records = put_records(s3)
    read = tfio.ReadFromTFRecord(s3.url("in"), storage_options=s3.options)
    assert sorted(collect(pipeline(*flags) | read)) == records
    assert requests["get_object"] == FILES
    assert requests["head_object"] < 5


def test_small_tables_and_logs_are_never_looked_up_one_by_one(s3, requests, tmp_path):
    for index in range(FILES):
        s3.put(f"in/{index}.csv", b"id\n%d\n" % index)
        s3.put(f"logs/{index}/{logs.NAME}", logs.framed([logs.point("loss", index, 1)]))
    converted = cli("convert", "--input", s3.url("in"), "--output", tmp_path / "c", *s3.flags)
    exported = cli("events", "export", s3.url("logs"), "--output", tmp_path / "e.csv", *s3.flags)
    assert f"rows out     {FILES}" in converted.out
    assert f"Wrote {FILES} rows" in exported.out
    assert requests["head_object"] < 10


def test_a_fetch_that_fails_is_left_to_the_read(s3, monkeypatch):
    records = put_records(s3)

    async def cut_short(*_, **__):
        return b"cut"

    monkeypatch.setattr(s3fs.S3FileSystem, "_cat_file", cut_short)
    s3fs.S3FileSystem.clear_instance_cache()
    assert list(tfio.read_records(s3.url("in"), storage_options=s3.options)) == records


def test_a_file_that_is_gone_since_the_listing_is_an_error(s3):
    put_records(s3)
    reading = tfio.read_records(s3.url("in"), storage_options=s3.options)
    s3.filesystem.rm_file(s3.path("in/20"))
    with pytest.raises(tfio.StorageError, match="in/20"):
        list(reading)


def test_calls_overlap_but_never_run_far_ahead():
    started, together = [], threading.Barrier(5, timeout=30)

    def call(item):
        started.append(item)
        if item < 5:
            together.wait()
        return item

    for index, item in enumerate(looking_ahead(call, range(100), 10)):
        assert index == item > len(started) - 13
