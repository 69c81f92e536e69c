"""Open files that raise an error if the file has changed since it was listed."""

import contextlib
import io
import os
from collections.abc import Iterator
from typing import Any

from beam_tfio._errors import StorageError
from beam_tfio.storage._clients import Loan
from beam_tfio.storage._listing import Entry, Listings, local_entry, look_up, stat

_READAHEAD_BYTES = 256 << 10


def check_unchanged(file: Entry) -> None:
    """Raises if the file has changed. Reading it in several goes is sound only while it has not."""
    _check(file, stat(file.location))


def open_file(file: Entry) -> io.RawIOBase:
    """Opens a file whose every read is checked against the listing. Nothing is retried."""
    if file.location.store.fetches_ranges and file.size is not None:
        return _RangedFile(file)
    return _StreamedFile(file)


class SeekableFile(io.RawIOBase):
    """A base class that keeps the position of a read-only file. Subclasses implement `read`."""

    def __init__(self, file: Entry) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = (0, self._position, self._file.size or 0)  # SEEK_SET, SEEK_CUR and SEEK_END.
        self._position = offset + origins[whence]
        return self._position


class _RangedFile(SeekableFile):
    """Reads by ranged requests. It trusts the listed size, so opening costs no request."""

    _held = b""
    _held_from = 0

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._file.size or 0
        stop = end if size < 0 else min(end, start + size)
        if stop <= start:
            return b""
        if not self._held_from <= start < stop <= self._held_from + len(self._held):
            self._held = self._fetch(start, min(end, max(stop, start + _READAHEAD_BYTES)))
            self._held_from = start
        data = self._held[start - self._held_from : stop - self._held_from]
        self._position += len(data)
        return data

    def _fetch(self, start: int, stop: int) -> bytes:
        file = self._file
        location = self._file.location
        with location.client() as client:
            data = location.store.fetch(client, location.path, start, stop, file.version)
        if not file.is_growing and not location.store.vouches_for(data, file.version):
            check_unchanged(file)
        if len(data) != stop - start:
            raise ConnectionError(f"{len(data):,} bytes came in place of {stop - start:,}")
        return data


class _StreamedFile(SeekableFile):
    """Reads through the filesystem's own file object."""

    _stream: Any = None
    _loan: Loan | None = None
    _stream_position = 0

    def __init__(self, file: Entry) -> None:
        super().__init__(file)
        location = file.location
        self._is_checked = file.size is not None and not file.is_growing
        self._loan = location.client()
        self._client = self._loan.client
        with self._closing_on_error():
            self._stream = location.store.open(
                self._client, location.path, "rb", block_size=_READAHEAD_BYTES
            )

    def read(self, size: int = -1) -> bytes:
        with self._closing_on_error():
            if self._position != self._stream_position:
                self._stream.seek(self._position)
            data: bytes = self._stream.read(size)
            self._stream_position = self._position = self._position + len(data)
            if self._is_checked and data:
                _check(self._file, self._now())
        return data

    def close(self) -> None:
        if self._stream is not None:
            with contextlib.suppress(Exception):  # Nothing is lost if a read does not close well.
                self._stream.close()
        if self._loan:
            self._loan.end()
        super().close()

    def _now(self) -> Entry:
        location = self._file.location
        if location.is_local:
            return local_entry(location, os.fstat(self._stream.fileno()))
        return look_up(location, self._client)

    @contextlib.contextmanager
    def _closing_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            assert self._loan is not None
            self._loan.note(error)
            self.close()
            raise


def _check(file: Entry, now: Entry | None) -> None:
    location = file.location
    if now and _differs(now, file) and not location.is_local and not location.is_http:
        # Some filesystems describe a file in one way when listed and another when looked up.
        with contextlib.suppress(StorageError):
            now = Listings().get(location) or now
    if now is None or _differs(now, file):
        raise StorageError(
            f"{location} was {'changed' if now else 'removed'} while it was being read. "
            "Run again when nothing is writing to it."
        )


def _differs(now: Entry, then: Entry) -> bool:
    """Whether the size or the version differs. A value that either entry lacks is not compared."""
    pairs = (now.size, then.size), (now.version, then.version)
    return any(None not in pair and pair[0] != pair[1] for pair in pairs)
