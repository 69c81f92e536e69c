"""Reading a file's bytes, and picking up at the same offset when the connection drops."""

import contextlib
import io
import queue
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import IO, Any, TypeVar

from beam_tfio._blocks import BLOCK_BYTES
from beam_tfio._errors import StorageError
from beam_tfio.storage._listing import Entry, stat
from beam_tfio.storage._retry import Attempts

T = TypeVar("T")

# Stored bytes come in bigger pieces than inflated ones: large plain records gain from it.
_STORED_BLOCKS = 2
_REQUEST_BYTES = 8 << 20
_READAHEAD_BYTES = 256 << 10
_MAX_TRANSCODED_BYTES = 256 << 20


def read_chunks(
    file: Entry, start: int = 0, stop: int | None = None
) -> Generator[bytes, None, None]:
    """The bytes from `start` to `stop`. With no `stop`, all that is there, whatever was listed."""
    chunks = _read_with_retries(file, start, stop)
    if not file.location.is_local and (stop or file.size or 0) - start > _REQUEST_BYTES:
        return prefetched(chunks)
    return chunks


def read_in_blocks(file: Entry, start: int = 0) -> Iterator[bytes]:
    return in_blocks(read_chunks(file, start), _STORED_BLOCKS * BLOCK_BYTES)


def read_all(file: Entry) -> bytes:
    return b"".join(read_chunks(file))


def check_unchanged(file: Entry) -> None:
    """Reading one file in several goes is sound only while it stays the same file."""
    now = stat(file.location)
    if now is None or _differs(now.size, file.size) or _differs(now.version, file.version):
        raise StorageError(
            f"{file.location} was {'changed' if now else 'removed'} while it was being read. "
            "Run again when nothing is writing to it."
        )


def open_file(file: Entry) -> IO[bytes]:
    """The file as its filesystem opens it, for formats that need to seek."""
    location = file.location
    if file.content is not None:
        return io.BytesIO(file.content)
    if location.is_local:
        return open(location.path, "rb")
    stream: IO[bytes] = location.filesystem.open(location.path, "rb", block_size=_READAHEAD_BYTES)
    return stream


def in_blocks(chunks: Iterable[bytes], size: int | None = None) -> Iterator[bytes]:
    """Joins small chunks and cuts big ones. An error comes after the bytes that came before it."""
    size = size or BLOCK_BYTES
    pending: list[bytes] = []
    held = 0
    try:
        for chunk in chunks:
            for start in range(0, len(chunk), size):
                pending.append(chunk[start : start + size])
                held += len(pending[-1])
                if held * 2 >= size:
                    block, pending, held = b"".join(pending), [], 0
                    yield block
    except Exception:
        if pending:
            yield b"".join(pending)
        raise
    if pending:
        yield b"".join(pending)


def prefetched(items: Generator[T, None, None], depth: int = 2) -> Generator[T, None, None]:
    """Runs `items` in a thread, a little ahead. Reading and inflating both release the GIL."""
    ready: queue.Queue[tuple[bool, Any]] = queue.Queue(depth)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            with contextlib.closing(items):
                for item in items:
                    ready.put((True, item))
                    if abandoned.is_set():
                        return
            ready.put((False, None))
        except BaseException as error:
            ready.put((False, error))

    threading.Thread(target=produce, name="beam-tfio-prefetch", daemon=True).start()
    try:
        while (result := ready.get())[0]:
            yield result[1]
        if result[1] is not None:
            raise result[1]
    finally:
        abandoned.set()
        while not ready.empty():  # Unblocks the producer, which then sees the flag.
            ready.get_nowait()


def _differs(now: object, then: object) -> bool:
    return now is not None and then is not None and now != then


def _read_with_retries(file: Entry, start: int, stop: int | None) -> Generator[bytes, None, None]:
    attempts = Attempts("read", file.location)
    size = _STORED_BLOCKS * BLOCK_BYTES if file.location.is_local else _REQUEST_BYTES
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
            raise ConnectionError(f"the data stopped at byte {position:,} of {promised:,}")
        except Exception as error:
            attempts.wait_or_raise(error)
            if position > 0:
                check_unchanged(file)


def _open_at(file: Entry, position: int) -> IO[bytes]:
    if file.location.is_http:
        return _open_http_at(file, position)
    stream = io.BytesIO(_fetch_transcoded(file)) if file.transcoded else open_file(file)
    if position:
        stream.seek(position)
    return stream


def _fetch_transcoded(file: Entry) -> bytes:
    # The server ignores ranges on such an object, and fsspec would stop at the listed size.
    if (file.size or 0) > _MAX_TRANSCODED_BYTES:
        raise StorageError(
            f"{file.location} is stored with Content-Encoding: gzip, so it can only be fetched "
            f"whole, and it is over the limit of {_MAX_TRANSCODED_BYTES >> 20} MiB for that. "
            "Clear the object's content encoding; gzip is recognised from the content."
        )
    content: bytes = file.location.filesystem.cat_file(file.location.path)
    return content


def _open_http_at(file: Entry, position: int) -> IO[bytes]:
    location = file.location
    headers = dict(location.filesystem.kwargs.get("headers", {}))
    if position and file.size is not None:
        headers |= {"Range": f"bytes={position}-", "Accept-Encoding": "identity"}
    # One streamed request: unlike ranged reads, this works on every server.
    stream = location.filesystem.open(
        location.path, "rb", block_size=0, size=file.size, headers=headers
    )
    unwanted = 0 if stream.r.status == 206 else position
    while unwanted and (chunk := stream.read(min(unwanted, _REQUEST_BYTES))):
        unwanted -= len(chunk)
    opened: IO[bytes] = stream
    return opened


class ChunkStream(io.RawIOBase):
    """Chunks as a readable file, for libraries that want one."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        filled = 0
        while filled < len(target):
            if not self._rest:
                if (chunk := next(self._chunks, None)) is None:
                    break
                self._rest = memoryview(chunk)
            count = min(len(self._rest), len(target) - filled)
            target[filled : filled + count] = self._rest[:count]
            self._rest, filled = self._rest[count:], filled + count
        return filled


class RetryingFile(io.RawIOBase):
    """A seekable file whose every read is retried, for formats that jump about."""

    def __init__(self, file: Entry) -> None:
        self.failure: StorageError | None = None
        """Kept here, because a native library may report it as its own error."""
        self._file = file
        self._stream: IO[bytes] | None = None
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size or 0)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        attempts = Attempts("read", self._file.location)
        try:
            while True:
                try:
                    self._stream = self._stream or open_file(self._file)
                    self._stream.seek(self._position)
                    data = self._stream.read(size)
                    self._position += len(data)
                    return data
                except Exception as error:
                    self._stream = None
                    attempts.wait_or_raise(error)
                    check_unchanged(self._file)
        except StorageError as error:
            self.failure = error
            raise

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
        super().close()
