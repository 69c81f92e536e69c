"""A large local file is synced while it grows."""

import errno
import itertools
import os
import stat
import tempfile
import threading
from pathlib import Path

import pytest

import beam_tfio as tfio
from beam_tfio.storage import _writing
from beam_tfio.storage._location import Location
from beam_tfio.storage.stores import _file_stores

CHUNKS = [bytes([index]) * 10_000 for index in range(20)]


@pytest.fixture(autouse=True)
def _small_steps(monkeypatch):
    monkeypatch.setattr(_writing, "_SYNC_STEP_BYTES", 25_000)


@pytest.fixture
def _on_a_disk(monkeypatch):
    monkeypatch.setattr(_file_stores, "_is_on_a_linux_disk", lambda _: True)


def syncs_in_writing(path, monkeypatch):
    """The thread of each sync of a file, and the file's size then."""
    syncs, sync = [], os.fsync

    def noting(descriptor):
        if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
            syncs.append((threading.current_thread().name, status.st_size))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", noting)
    _writing.write_whole(Location(path), CHUNKS)
    assert path.read_bytes() == b"".join(CHUNKS)
    return syncs


@pytest.mark.usefixtures("_on_a_disk")
def test_it_is_synced_in_the_background_and_once_more_when_whole(tmp_path, monkeypatch):
    syncs = syncs_in_writing(tmp_path / "out", monkeypatch)
    assert syncs[0][0].startswith("beam-tfio-sync")
    assert syncs[-1] == (threading.current_thread().name, 200_000)


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="It needs Linux's tmpfs.")
def test_a_mount_with_no_block_device_gets_one_sync(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        syncs = syncs_in_writing(Path(folder, "out"), monkeypatch)
    assert syncs == [(threading.current_thread().name, 200_000)]


@pytest.mark.usefixtures("_on_a_disk")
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
