import contextlib
import errno
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import zlib

import apache_beam as beam
import pytest

import beam_tfio as tfio
from beam_tfio.records._framing import frame
from beam_tfio.records._writer import RecordFormat
from beam_tfio.storage._codecs import Compression
from beam_tfio.storage._commit import commit
from beam_tfio.storage._location import Location
from beam_tfio.storage._shard_names import ShardNames
from beam_tfio.storage._shard_writer import BackgroundWriter, ShardLimits
from beam_tfio.storage._writing import NewFile
from tests.support.faulty import Hook
from tests.support.oracles import DECOMPRESS, numbered, unframed
from tests.support.running import collect, pipeline
from tests.support.shards import stage, write_set

OLD = [[b"old 0"], [b"old 1"], [b"old 2"]]
MANIFEST = "_data-SSSSS-of-NNNNN.manifest.json"


def shards_in(directory):
    """Fails if any final name holds a partial shard."""
    return {
        p.name: unframed(DECOMPRESS["gzip"](p.read_bytes()))
        for p in sorted(directory.glob("data*"))
    }


def check_is_safe(directory, *sets):
    """Every shard is a whole one of some set, and a manifest vouches for exactly one set."""
    shards = shards_in(directory)
    assert all(any(records in whole for whole in sets) for records in shards.values())
    if (directory / MANIFEST).exists():
        listed = json.loads((directory / MANIFEST).read_text())["shards"]
        assert [shard["name"] for shard in listed] == list(shards)
        assert list(shards.values()) in sets
        for shard in listed:
            assert zlib.crc32((directory / shard["name"]).read_bytes()) == shard["segments"][0][3]


def check_is_exactly(directory, shards):
    assert list(shards_in(directory).values()) == shards
    assert sorted(os.listdir(directory)) == [MANIFEST, *shards_in(directory)]


def fail_at(number, moment, error, *, for_good):
    calls = itertools.count()
    fired = []

    def hook(call, path):
        index = next(calls)
        if index == number or (for_good and index > number):
            fired.append(call)
            raise error

    Hook.reset()
    setattr(Hook, moment, staticmethod(hook))
    return fired


@pytest.mark.parametrize("new", [[[b"new 0"], []], [[b"new 0"], [b"new 1"], [b"new 2"]]], ids=len)
@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("fault", ["passing", "refused", "outage"])
def test_a_fault_at_each_storage_call_in_turn(faulty, tmp_path, new, moment, fault):
    error = ConnectionResetError() if fault == "passing" else PermissionError()
    hit = set()
    for number in itertools.count():
        Hook.reset()
        write_set(faulty.url("data"), OLD, "gzip")
        fired = fail_at(number, moment, error, for_good=fault == "outage")
        staged = None
        with contextlib.suppress(tfio.StorageError):
            staged = stage(faulty.url("data"), new, "gzip")
            commit(*staged)
            assert list(shards_in(tmp_path).values()) == new, "success was reported too early"
        check_is_safe(tmp_path, OLD, new)

        Hook.reset()
        paths = commit(*(staged or stage(faulty.url("data"), new, "gzip")))
        check_is_exactly(tmp_path, new)
        assert paths == [faulty.url(name) for name in shards_in(tmp_path)]
        hit.update(fired)
        if not fired:
            break
    assert hit >= {"open", "upload", "ls", "copy", "remove"}


def test_a_fault_at_each_storage_call_of_a_pipeline_and_a_rerun(faulty, tmp_path):
    def write(records):
        sink = tfio.WriteToTFRecord(
            faulty.url("data"), compression_type="gzip", max_records_per_shard=1, manifest=True
        )
        return collect(pipeline() | beam.Create(records, reshuffle=False) | sink)

    new = [[b"new 0"], [b"new 1"]]
    for number in itertools.count():
        write_set(faulty.url("data"), OLD, "gzip")
        fired = fail_at(number, "before", PermissionError(), for_good=True)
        with contextlib.suppress(tfio.StorageError):
            write([b"new 0", b"new 1"])
        check_is_safe(tmp_path, OLD, new)
        Hook.reset()
        assert len(write([b"new 0", b"new 1"])) == 2
        check_is_exactly(tmp_path, new)
        if not fired:
            break
    assert number > 15


_WRITER = """
import itertools, sys
from tests.support.shards import write_set
print(flush=True)
for turn in itertools.count():
    count = 2 + turn % 2 * 3
    write_set(sys.argv[1], [[b"%d of %d" % (i, count)] * 5 for i in range(count)], "gzip")
"""


def test_a_process_killed_at_random_moments(tmp_path):
    sets = [[[b"%d of %d" % (i, count)] * 5 for i in range(count)] for count in (2, 5)]
    chance = random.Random(0)
    caught_in_the_act = 0
    for _ in range(25):
        with subprocess.Popen(
            [sys.executable, "-c", _WRITER, tmp_path / "data"], stdout=subprocess.PIPE
        ) as writer:
            writer.stdout.readline()
            time.sleep(chance.uniform(0, 0.08))
            writer.send_signal(signal.SIGKILL)
        assert writer.returncode == -signal.SIGKILL
        check_is_safe(tmp_path, OLD, *sets)
        caught_in_the_act += any(tmp_path.glob(".beam-tfio-*"))
        write_set(tmp_path / "data", OLD, "gzip")
        check_is_exactly(tmp_path, OLD)
    assert caught_in_the_act


def test_a_lost_temporary_file_is_not_mistaken_for_an_old_shard_of_the_same_size(tmp_path):
    write_set(tmp_path / "data", OLD, "gzip")
    staged = stage(tmp_path / "data", [[b"new 0"], [b"new 1"], [b"new 2"]], "gzip")
    os.remove(staged[0].temporary_directory.child(staged[1][1].shard.name).path)
    with pytest.raises(tfio.StorageError, match="data-00001-of-00003 is gone"):
        commit(*staged)
    shutil.rmtree(staged[0].temporary_directory.path)
    check_is_exactly(tmp_path, OLD)


@pytest.mark.parametrize(
    "options", [{}, {"num_shards": 3}, {"max_records_per_shard": 4}, {"if_exists": "fail"}], ids=str
)
def test_every_bundle_and_the_commit_running_twice(tmp_path, options):
    sink = tfio.WriteToTFRecord(
        tmp_path / "data", compression_type="gzip", manifest=True, **options
    )
    paths = collect(pipeline(bundle_repeat=1) | beam.Create(numbered(10)) | sink)
    assert sorted(set(paths)) == [str(tmp_path / name) for name in shards_in(tmp_path)]
    assert sorted(tfio.read_records(tmp_path)) == numbered(10)
    assert not list(tmp_path.glob(".*"))


def test_a_full_disk_says_so_and_leaves_the_earlier_output(faulty, tmp_path):
    write_set(faulty.url("data"), OLD, "gzip")
    fail_at(1, "before", OSError(errno.ENOSPC, "No space left on device"), for_good=False)
    with pytest.raises(tfio.StorageError, match="Free some space"):
        write_set(faulty.url("data"), [[b"new"]], "gzip")
    check_is_exactly(tmp_path, OLD)


def test_a_fault_in_a_background_write_is_raised_and_leaves_no_file(tmp_path, monkeypatch):
    def refuse(self, data):
        raise tfio.StorageError("refused")

    monkeypatch.setattr(NewFile, "write", refuse)
    writer = BackgroundWriter(
        ShardNames(Location(tmp_path / "out")), RecordFormat(Compression()), ShardLimits()
    )
    writer.write(frame([bytes(1 << 20)]))
    with pytest.raises(tfio.StorageError, match="refused"):
        writer.close()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
