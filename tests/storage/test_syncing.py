"""A large local file is synced while it grows."""

import errno
import itertools
import os
import threading

import pytest

import beam_tfio as tfio
from beam_tfio.storage import _writing
from beam_tfio.storage._location import Location

CHUNKS = [bytes([index]) * 10_000 for index in range(20)]


@pytest.fixture(autouse=True)
def _small_steps(monkeypatch):
    monkeypatch.setattr(_writing, "_SYNC_STEP_BYTES", 25_000)


def test_it_is_synced_in_the_background_and_once_more_when_whole(tmp_path, monkeypatch):
    syncs, sync = [], os.fsync

    def noting(descriptor):
        syncs.append((threading.current_thread().name, os.fstat(descriptor).st_size))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", noting)
    _writing.write_whole(Location(tmp_path / "out"), CHUNKS)
    assert (tmp_path / "out").read_bytes() == b"".join(CHUNKS)
    assert syncs[0][0].startswith("beam-tfio-sync")
    assert (threading.current_thread().name, 200_000) in syncs


@pytest.mark.parametrize("count", [3, 20])
def test_a_fault_that_only_the_background_sync_sees_fails_the_write(tmp_path, monkeypatch, count):
    calls = itertools.count()

    def fail_once(_):
        if not next(calls):
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.raises(tfio.StorageError, match="Input/output error"):
        _writing.write_whole(Location(tmp_path / "out"), CHUNKS[:count])
    assert not list(tmp_path.iterdir())
