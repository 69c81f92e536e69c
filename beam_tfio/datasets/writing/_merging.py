"""Joining some of our shards into one. Records and text are copied byte for byte."""

import contextlib
import dataclasses
import functools
import io
from collections.abc import Iterator, Sequence

import pyarrow.parquet as pq

from beam_tfio.columns._schema import widest
from beam_tfio.columns._schema_files import load_schema
from beam_tfio.datasets._scanning import check_table_shard
from beam_tfio.records._array_record import is_array_record
from beam_tfio.records._damage import ReadOptions
from beam_tfio.records._find import InputFile
from beam_tfio.records._reader import read_blocks
from beam_tfio.records._writer import RECORD_FORMATS
from beam_tfio.storage._codecs import AUTO, PLAIN, Compression
from beam_tfio.storage._decompress import decompress
from beam_tfio.storage._reading import RetryingFile, read_chunks
from beam_tfio.storage.shards._shard_file import Shard, ShardFile
from beam_tfio.storage.shards._shard_names import ShardNames
from beam_tfio.storage.shards._shard_writer import OpenShard
from beam_tfio.tables._csv_writer import DELIMITERS
from beam_tfio.tables._parquet_writer import ParquetFormat
from beam_tfio.tables._widening import WideningShard

_PARQUET_CODECS = {"UNCOMPRESSED": PLAIN, "GZIP": "gzip", "ZSTD": "zstd"}
_ANY_LENGTH = ReadOptions(max_record_bytes=1 << 62)


def merged_shards(files: Sequence[InputFile], names: ShardNames) -> list[Shard]:
    """Merges the files, and checks each against its manifest.

    The result is one shard, except that CSV files give one for each distinct header and escaping.
    """
    files = [file for file in files if _shard_of(file).records] or files[:1]
    file_format = files[0].file_format
    if file_format in RECORD_FORMATS:
        return [_merged_records(files, names)]
    for file in files:
        check_table_shard(file)
    if file_format == ParquetFormat.name:
        return [_merged_parquet(files, names)]
    alike: dict[tuple[bytes, str | None], list[InputFile]] = {}
    for file in files:
        header = _header_of(file) if file_format in DELIMITERS else b""
        alike.setdefault((header, _shard_of(file).escapes), []).append(file)
    return [_merged_text(some, header, names) for (header, _), some in alike.items()]


def _shard_of(file: InputFile) -> Shard:
    assert file.shard is not None
    return file.shard


@contextlib.contextmanager
def _aborted_on_error(shard: OpenShard) -> Iterator[None]:
    try:
        yield
    except BaseException:
        shard.abort()
        raise


def _merged_records(files: Sequence[InputFile], names: ShardNames) -> Shard:
    # ArrayRecord compresses inside the file, so its manifest names no codec.
    codec = AUTO if is_array_record(files[0]) else _shard_of(files[0]).codec
    file_format = RECORD_FORMATS[str(files[0].file_format)](Compression(codec))
    file_format.has_manifest = True
    merged = file_format.open(names)
    with _aborted_on_error(merged):
        for file in files:
            for block in read_blocks(file, _ANY_LENGTH):
                merged.write(block)
        return merged.close()


def _merged_parquet(files: Sequence[InputFile], names: ShardNames) -> Shard:
    """The shard has the widest of the files' types, and all of their columns."""
    schemas = []
    for file in files:
        with RetryingFile(file.entry) as stream:
            schemas.append(load_schema(pq.read_schema(stream)))
    layout = functools.reduce(widest, schemas)
    file_format = ParquetFormat(Compression(_codec_of(files[-1])))
    merged = WideningShard(file_format, names, layout)
    with _aborted_on_error(merged):
        for file in files:
            for rows in file_format.read_back(file.entry, _shard_of(file), layout):
                merged.write(file_format.encode(rows.cast(layout)))
        return merged.close()


def _codec_of(file: InputFile) -> str:
    """The codec with which a Parquet shard was written.

    The default, AUTO, uses Snappy for some columns and no codec for others. So Snappy or a mixture
    means AUTO.
    """
    with RetryingFile(file.entry) as stream:
        metadata = pq.read_metadata(stream)
    if not metadata.num_row_groups:
        return AUTO
    group = metadata.row_group(0)
    codecs = {group.column(index).compression for index in range(group.num_columns)}
    return _PARQUET_CODECS.get(codecs.pop(), AUTO) if len(codecs) == 1 else AUTO


def _merged_text(files: Sequence[InputFile], header: bytes, names: ShardNames) -> Shard:
    first = _shard_of(files[0])
    merged = ShardFile(names.new_temporary(), Compression(first.codec))
    with _aborted_on_error(merged):
        merged.write_bytes(header)
        for file in files:
            to_skip = len(header)
            for chunk in _text_of(file):
                merged.write_bytes(chunk[to_skip:])
                to_skip = max(0, to_skip - len(chunk))
            merged.records += _shard_of(file).records
        return dataclasses.replace(merged.close(), escapes=first.escapes)


def _header_of(file: InputFile) -> bytes:
    """The first line. A column's name may hold a line break, inside quotes."""
    header = b""
    for chunk in _text_of(file):
        for line in io.BytesIO(chunk):
            header += line
            if line.endswith(b"\n") and header.count(b'"') % 2 == 0:
                return header
    return header


def _text_of(file: InputFile) -> Iterator[bytes]:
    return decompress(read_chunks(file.entry), _shard_of(file).codec)
