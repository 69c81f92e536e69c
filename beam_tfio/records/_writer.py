"""Writing record files."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from beam_tfio._blocks import Block, ElementBuffer, PackedBlock
from beam_tfio._errors import DataError, OptionError, StorageError
from beam_tfio.records._array_record import ARRAY_RECORD, ArrayRecordShard, writer_options
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._framing import frame
from beam_tfio.records._record_index import index_content, wants_index
from beam_tfio.storage._codecs import PLAIN, Compression, CompressionType, fast_zlib
from beam_tfio.storage._location import Location, StorageOptions, Url
from beam_tfio.storage._writing import hidden_sibling, put
from beam_tfio.storage.shards._shard_file import Shard, ShardFile, TemporaryIndex
from beam_tfio.storage.shards._shard_names import ShardNames
from beam_tfio.storage.shards._shard_writer import OpenShard, ShardFormat


def as_payload(record: object) -> bytes:
    if isinstance(record, (bytes, bytearray, memoryview)):
        return bytes(record)
    if hasattr(record, "SerializeToString"):
        serialized: bytes = record.SerializeToString()
        return serialized
    raise DataError(
        f"A record must be bytes or a protobuf message, got {type(record).__name__}. "
        "Encode it first, or give WriteToTFRecord a coder."
    )


def as_records(block: Block) -> RecordBlock:
    if isinstance(block, RecordBlock):
        return block
    records = list(block)
    all_bytes = set(map(type, records)) == {bytes}
    return frame(records if all_bytes else list(map(as_payload, records)))


def is_record(value: object) -> bool:
    return isinstance(value, (bytes, bytearray, memoryview)) or hasattr(value, "SerializeToString")


class RecordFormat(ShardFormat):
    name = "tfrecord"

    def __init__(self, compression: Compression, encode: Callable[[Any], bytes] | None = None):
        super().__init__(compression)
        self._encode = encode

    def encode(self, block: Block) -> RecordBlock:
        if self._encode is not None:
            return frame(list(map(self._encode, block)))
        return as_records(block)

    def open(self, names: ShardNames) -> OpenShard:
        compression = self.compression.for_name(names.pattern)
        if self.has_manifest and compression.codec == PLAIN:
            return IndexedShardFile(names)
        return super().open(names)


class IndexedShardFile(ShardFile):
    """An uncompressed shard, which gets an index of its records for random access."""

    def __init__(self, names: ShardNames) -> None:
        super().__init__(names.new_temporary(), Compression(PLAIN))
        self._index_location = names.new_temporary()
        self._lengths: list[np.ndarray] = []

    def write(self, block: PackedBlock) -> None:
        super().write(block)
        self._lengths.append(np.diff(block.bounds))

    def close(self) -> Shard:
        shard = super().close()
        if not wants_index(shard):
            return shard
        content = index_content(shard, np.concatenate(self._lengths))
        if not content:
            return shard
        put(self._index_location, content)
        index = TemporaryIndex(self._index_location.name, len(content), fast_zlib.crc32(content))
        return dataclasses.replace(shard, index=index)


class ArrayRecordFormat(RecordFormat):
    name = ARRAY_RECORD

    def __init__(self, compression: Compression, encode: Callable[[Any], bytes] | None = None):
        super().__init__(compression, encode)
        self._options = writer_options(compression)

    def open(self, names: ShardNames) -> OpenShard:
        return ArrayRecordShard(names.new_temporary(), self._options)


RECORD_FORMATS = {one.name: one for one in (RecordFormat, ArrayRecordFormat)}


class RecordWriter:
    """Writes one record file. It appears under its name, whole, at `close`.

    As a context manager it closes on success; on an exception it leaves `url` as it was.
    """

    def __init__(
        self,
        url: Url,
        *,
        compression_type: CompressionType = "auto",
        compression_level: int | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self._location = Location(url, storage_options)
        if not self._location.name:
            raise OptionError(f"{self._location} names a directory. Give a file name.")
        compression = Compression.parse(compression_type, compression_level)
        self._buffer = ElementBuffer()
        self._failed = False
        self._file: ShardFile | None = ShardFile(
            hidden_sibling(self._location), compression.for_name(self._location.name)
        )

    def write(self, record: object) -> None:
        """Takes bytes or a protobuf message."""
        if self._file is None:
            raise self._closed_error()
        if self._buffer.add(record if type(record) is bytes else as_payload(record)):
            self._drain_and(lambda file: None)

    def flush(self) -> None:
        """Hands buffered records to the filesystem, under the temporary name."""
        self._drain_and(ShardFile.flush)

    def close(self) -> None:
        if self._file is not None or self._failed:
            self._drain_and(lambda file: file.publish(self._location))
            self._file = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *exception: object) -> None:
        if error_type is None:
            self.close()
        else:
            self._abort()

    def _drain_and(self, step: Callable[[ShardFile], None]) -> None:
        if self._file is None:
            raise self._closed_error()
        try:
            if self._buffer:
                self._file.write(frame(self._buffer.take().elements))
            step(self._file)
        except BaseException:
            # Records were lost, so a later `close` must not publish the rest.
            self._failed = True
            self._abort()
            raise

    def _abort(self) -> None:
        if self._file is not None:
            self._file.abort()
            self._file = None

    def _closed_error(self) -> Exception:
        if self._failed:
            return StorageError(f"{self._location} was not written, after an earlier error.")
        return OptionError(f"The writer for {self._location} is closed. Open a new one.")
