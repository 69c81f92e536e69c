"""ArrayRecord files, read and written by the package `array-record`.

The package takes only local paths. So a remote file is copied to a temporary file before it is read,
and a shard is written to one before it is stored. Those files have no name, and so cannot outlive
their process. A span of such a file counts records.
"""

import contextlib
import functools
import os
import re
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import IO, Any

from beam_tfio._blocks import BLOCK_BYTES, BLOCK_ROWS
from beam_tfio._errors import CorruptRecordError, OptionError, StorageError
from beam_tfio._extras import import_extra
from beam_tfio.records._block import NO_OFFSET, Origin, RecordBlock
from beam_tfio.records._damage import Losses, ReadOptions
from beam_tfio.records._decoder import Damage, Fault
from beam_tfio.records._find import InputFile
from beam_tfio.records._framing import frame
from beam_tfio.storage._codecs import AUTO, PLAIN, Compression
from beam_tfio.storage._listed_file import check_unchanged
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._location import Location
from beam_tfio.storage._reading import read_chunks
from beam_tfio.storage.shards._shard_file import Shard, ShardFile

ARRAY_RECORD = "array-record"
MAGIC = bytes.fromhex("83af70d10d884a3f")
SUFFIX = ".array_record"

_NAME = re.compile(r"\.array_?record(-\d+-of-\d+)?$")
_FIRST_ROWS = 16
_MOST_OPEN = 256
_READER_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"


def is_array_record(file: InputFile) -> bool:
    if file.file_format:
        return file.file_format == ARRAY_RECORD
    return bool(_NAME.search(file.entry.name))


@functools.cache
def _first_user() -> int:
    """The id of the process that first used the package. A forked child inherits the cached id."""
    return os.getpid()


def _package() -> ModuleType:
    if _first_user() != os.getpid():
        # Its background threads hold locks that a fork copies, and the child would crash on them.
        raise OptionError(
            "The package array-record cannot be used in a process that was forked after it was "
            "used. Start the loader's processes with 'spawn', or read no row before the fork."
        )
    name = "array_record.python.array_record_module"
    return import_extra(name, extra=ARRAY_RECORD, purpose="ArrayRecord")


def _path_of(temporary: IO[bytes]) -> str:
    return f"/dev/fd/{temporary.fileno()}"


@contextlib.contextmanager
def _on_local_disk(location: Location) -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except (OSError, RuntimeError) as error:
        raise StorageError(
            f"Cannot keep a copy of {location} in {tempfile.gettempdir()} ({error}). Set TMPDIR to "
            "a disk with more room."
        ) from None


class _OpenFile:
    def __init__(self, entry: Entry) -> None:
        self.copied_bytes = 0
        path = entry.location.path
        if not entry.location.is_local:
            with _on_local_disk(entry.location):
                self._copy = tempfile.TemporaryFile()  # noqa: SIM115
                self._copy.writelines(read_chunks(entry))
                self._copy.flush()
            self.copied_bytes = self._copy.tell()
            path = _path_of(self._copy)
        self.reader = _package().ArrayRecordReader(path, _READER_OPTIONS)
        if entry.location.is_local:
            check_unchanged(entry)
        if not self.reader.ok():
            raise CorruptRecordError(
                f"{entry.location} is cut short, or is not an ArrayRecord file."
            )


_OPEN: OrderedDict[object, _OpenFile] = OrderedDict()
_OPEN_LOCK = threading.Lock()


def _opened(entry: Entry) -> _OpenFile:
    """The files that were used last stay open, since opening one reads its whole index."""
    _package()
    key = entry.location.absolute_url, entry.size, entry.version
    with _OPEN_LOCK:
        if key in _OPEN:
            _OPEN.move_to_end(key)
            return _OPEN[key]
    opened = _OpenFile(entry)
    # Other workers share the disk, so our copies take only a part of what is free.
    room = shutil.disk_usage(tempfile.gettempdir()).free // 4
    with _OPEN_LOCK:
        while len(_OPEN) >= _MOST_OPEN or sum(one.copied_bytes for one in _OPEN.values()) > room:
            _OPEN.popitem(last=False)
        if entry.version is not None:
            _OPEN[key] = opened
    return opened


def count_of(file: InputFile) -> int:
    return file.shard.records if file.shard else int(_opened(file.entry).reader.num_records())


def records_at(file: InputFile, numbers: Sequence[int]) -> list[bytes]:
    opened = _opened(file.entry)
    try:
        records: list[bytes] = opened.reader.read(numbers)
    except (RuntimeError, IndexError) as error:
        raise CorruptRecordError(f"{file.url} is damaged: {error}") from None
    return records


def read_array_record(
    file: InputFile, options: ReadOptions, losses: Losses, start: int, stop: int
) -> Iterator[RecordBlock]:
    def report(fault: Fault, record: int, reason: str) -> None:
        losses.report(Damage(Origin(file.url, record, NO_OFFSET), fault, reason, 0), PLAIN)

    try:
        opened = _opened(file.entry)
    except CorruptRecordError:
        report(Fault.TRUNCATED, start, "it is cut short, or is not an ArrayRecord file")
        return
    count = opened.reader.num_records()
    if file.shard and file.shard.records != count:
        report(
            Fault.CHANGED,
            0,
            f"has {count:,} records, and its manifest lists {file.shard.records:,}",
        )
    stop = min(stop, count)
    rows = _FIRST_ROWS
    while start < stop:
        end = min(start + rows, stop)
        try:
            records = opened.reader.read(start, end)
        except RuntimeError as error:
            # We halve the batch after each failure, until it holds only the damaged record.
            rows = max(1, (end - start) // 2)
            if end - start == 1:
                report(Fault.CORRUPT, start, str(error))
                start = end
            continue
        for number, record in enumerate(records, start):
            if len(record) > options.max_record_bytes:
                report(Fault.TOO_LARGE, number, f"it has {len(record):,} bytes")
        block = frame(records)
        yield RecordBlock(block.data, block.bounds, Origin(file.url, start, NO_OFFSET))
        rows = min(BLOCK_ROWS, 1 + BLOCK_BYTES * len(block) // block.nbytes)
        start = end


def writer_options(compression: Compression) -> str:
    """Each record is a group of its own, as random access needs."""
    if compression.codec == PLAIN:
        return "group_size:1,uncompressed"
    if compression.codec not in (AUTO, "zstd"):
        raise OptionError(
            f"ArrayRecord cannot be compressed with {compression.codec}. Use auto (zstd) or none."
        )
    return f"group_size:1,zstd:{compression.level or 3}"


class ArrayRecordShard:
    def __init__(self, location: Location, options: str) -> None:
        self._location = location
        self._local = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._writer: Any = _package().ArrayRecordWriter(_path_of(self._local), options)
        self._records = 0
        self._stored: ShardFile | None = None

    @property
    def size(self) -> int:
        return os.fstat(self._local.fileno()).st_size

    def write(self, block: RecordBlock) -> None:
        with _on_local_disk(self._location):
            for record in block:
                self._writer.write(record)
        self._records += len(block)

    def close(self) -> Shard:
        with _on_local_disk(self._location):
            self._writer.close()
        self._stored = ShardFile(self._location, Compression(PLAIN))
        self._stored.records = self._records
        with self._local as local:
            local.seek(0)
            while chunk := local.read(8 * BLOCK_BYTES):
                self._stored.write_bytes(chunk)
        return self._stored.close()

    def abort(self) -> None:
        with contextlib.suppress(RuntimeError):
            self._writer.close()
        self._local.close()
        if self._stored:
            self._stored.abort()
