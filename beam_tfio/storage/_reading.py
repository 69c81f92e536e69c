"""Reading a file's bytes, and picking up at the same offset when the connection drops."""

import contextlib
import dataclasses
import io
import tempfile
from collections.abc import Generator, Iterable, Iterator
from typing import IO, TYPE_CHECKING

from beam_tfio._blocks import BLOCK_BYTES
from beam_tfio._errors import AccessDeniedError, BeamTfioError, StorageError
from beam_tfio._threads import prefetched
from beam_tfio.storage._codecs import fast_zlib
from beam_tfio.storage._listed_file import SeekableFile, check_unchanged, open_file
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._retry import Attempts, retrying
from beam_tfio.storage.stores._faults import FaultKind, kind_of_fault

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# Stored bytes are read this many blocks at a time, which speeds up large uncompressed records.
STORED_BLOCKS = 4
_REQUEST_BYTES = 8 << 20
_MAX_TRANSCODED_BYTES = 256 << 20


def read_chunks(
    file: Entry, start: int = 0, stop: int | None = None
) -> Generator[bytes, None, None]:
    """The bytes from `start` to `stop`. They are of the version that was listed."""
    size = STORED_BLOCKS * BLOCK_BYTES if file.location.is_local else _REQUEST_BYTES
    chunks = _read_with_retries(file, start, stop, size)
    if not file.location.is_local and (stop or file.size or 0) - start > _REQUEST_BYTES:
        return prefetched(chunks)
    return chunks


def peek_chunks(file: Entry) -> Generator[bytes, None, None]:
    """Reads in small requests with no prefetching, for a caller that wants only the start."""
    return _read_with_retries(file, 0, None, BLOCK_BYTES)


def read_in_blocks(file: Entry, start: int = 0) -> Iterator[bytes]:
    return in_blocks(read_chunks(file, start), STORED_BLOCKS * BLOCK_BYTES)


def read_all(file: Entry) -> bytes:
    return b"".join(read_chunks(file))


def checksum_of(file: Entry, start: int, stop: int) -> int:
    crc = 0
    for chunk in read_chunks(file, start, stop) if stop > start else ():
        crc = fast_zlib.crc32(chunk, crc)
    return crc


def in_blocks(chunks: Iterable[bytes], size: int | None = None) -> Iterator[bytes]:
    """Joins small chunks and cuts big ones, to give blocks of roughly `size` bytes.

    If `chunks` raises, the bytes that are already buffered are yielded before the error is raised.
    """
    size = size or BLOCK_BYTES
    pending: list[bytes] = []
    held = 0
    try:
        for chunk in chunks:
            for start in range(0, len(chunk), size):
                pending.append(chunk[start : start + size])
                held += len(pending[-1])
                if held * 2 >= size:
                    block = b"".join(pending)
                    pending = []
                    held = 0
                    yield block
    except Exception:
        if pending:
            yield b"".join(pending)
        raise
    if pending:
        yield b"".join(pending)


def _read_with_retries(
    file: Entry, start: int, stop: int | None, size: int
) -> Generator[bytes, None, None]:
    if file.content is not None:
        content = file.content[start:stop]
        yield from (content[offset : offset + size] for offset in range(0, len(content), size))
        return
    attempts = Attempts("read", file.location)
    promised = 0 if file.transcoded else stop or file.size or 0
    position = start
    while True:
        try:
            with _open_at(file, position) as stream:
                while chunk := stream.read(size if stop is None else min(size, stop - position)):
                    position += len(chunk)
                    attempts.made_progress()
                    yield chunk
                    if position == stop:
                        return
            if position >= promised:
                return
            if not position:
                check_unchanged(file)  # It may have been emptied.
            raise ConnectionError(f"the data stopped at byte {position:,} of {promised:,}")
        except Exception as error:
            _wait_or_raise(attempts, error, file, has_begun=position > 0)


def _wait_or_raise(attempts: Attempts, error: Exception, file: Entry, *, has_begun: bool) -> None:
    if not isinstance(error, BeamTfioError) and kind_of_fault(error) is not FaultKind.TRANSIENT:
        # The real cause may be that the file was replaced. Stores report a missing version with
        # many different errors (HDFS even says "forbidden"), so we look at the file itself.
        with contextlib.suppress(AccessDeniedError):
            check_unchanged(file)
    attempts.wait_or_raise(error)
    if has_begun:
        check_unchanged(file)


def _open_at(file: Entry, position: int) -> IO[bytes] | io.RawIOBase:
    if file.location.is_http:
        return _open_http_at(file, position)
    stream = _open(file)
    stream.seek(position)
    return stream


def _open(file: Entry) -> IO[bytes] | io.RawIOBase:
    if file.content is not None:
        return io.BytesIO(file.content)
    return io.BytesIO(_fetch_transcoded(file)) if file.transcoded else open_file(file)


def _fetch_transcoded(file: Entry) -> bytes:
    # The server ignores ranges on such an object, and fsspec would stop at the listed size.
    if (file.size or 0) > _MAX_TRANSCODED_BYTES:
        raise StorageError(
            f"{file.location} is stored with Content-Encoding: gzip, so it can only be fetched "
            f"whole, and it is over the limit of {_MAX_TRANSCODED_BYTES >> 20} MiB for that. "
            "Clear the object's content encoding; gzip is recognised from the content."
        )
    with file.location.client() as client:
        content: bytes = client.cat_file(file.location.path)
    check_unchanged(file)
    return content


def _open_http_at(file: Entry, position: int) -> IO[bytes]:
    location = file.location
    with location.client() as client:
        headers = dict(client.kwargs.get("headers", {}))
        if position and file.size is not None:
            headers |= {"Range": f"bytes={position}-", "Accept-Encoding": "identity"}
        # One streamed request: unlike ranged reads, this works on every server.
        stream = client.open(location.path, "rb", block_size=0, size=file.size, headers=headers)
    # A server that ignores the range sends the whole file, so we discard the bytes before it.
    unwanted = 0 if stream.r.status == 206 else position
    while unwanted and (chunk := stream.read(min(unwanted, _REQUEST_BYTES))):
        unwanted -= len(chunk)
    opened: IO[bytes] = stream
    return opened


def _takes_ranges(file: Entry) -> bool:
    def ask() -> bool:
        with file.location.client() as client:
            headers = dict(client.kwargs.get("headers", {})) | {"Range": "bytes=0-0"}
            with client.open(
                file.location.path, "rb", block_size=0, size=file.size, headers=headers
            ) as stream:
                return bool(stream.r.status == 206)

    return file.size is not None and retrying("read", file.location, ask)


class ChunkStream(io.RawIOBase):
    """Chunks as a readable file, for libraries that want one."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target = memoryview(buffer).cast("B")
        filled = 0
        while filled < len(target):
            if not self._rest:
                if (chunk := next(self._chunks, None)) is None:
                    break
                self._rest = memoryview(chunk)
            count = min(len(self._rest), len(target) - filled)
            target[filled : filled + count] = self._rest[:count]
            self._rest = self._rest[count:]
            filled = filled + count
        return filled


class RetryingFile(SeekableFile):
    """A seekable file whose every read is retried, for formats that jump about."""

    def __init__(self, file: Entry) -> None:
        super().__init__(file)
        self.failure: StorageError | None = None
        """Kept here, because a native library may report it as its own error."""
        self._stream: IO[bytes] | io.RawIOBase | None = None
        if file.location.is_http and not _takes_ranges(file):
            self._stream = tempfile.TemporaryFile()  # noqa: SIM115
            self._stream.writelines(read_chunks(file))
            self._file = dataclasses.replace(file, size=self._stream.tell())

    def read(self, size: int = -1) -> bytes:
        attempts = Attempts("read", self._file.location)
        try:
            while True:
                try:
                    self._stream = self._stream or _open(self._file)
                    self._stream.seek(self._position)
                    data = self._stream.read(size) or b""
                    self._position += len(data)
                    return data
                except Exception as error:
                    self._stream = None
                    _wait_or_raise(attempts, error, self._file, has_begun=True)
        except StorageError as error:
            self.failure = error
            raise

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
        super().close()
