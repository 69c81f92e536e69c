"""The table formats, by name."""

from collections.abc import Callable

from beam_tfio._errors import OptionError
from beam_tfio._metrics import count
from beam_tfio.records._array_record import ARRAY_RECORD, SUFFIX
from beam_tfio.storage._codecs import EXTENSIONS, Compression
from beam_tfio.storage.shards._shard_writer import ShardFormat
from beam_tfio.tables._csv_writer import DELIMITERS, CsvFormat
from beam_tfio.tables._jsonl_writer import JsonlFormat
from beam_tfio.tables._parquet_writer import ParquetFormat

TABLE_FORMATS = ("jsonl", "csv", "tsv", "parquet")


def default_suffix(file_format: str, codec: str) -> str:
    # ArrayRecord and Parquet compress inside the file.
    if file_format == ARRAY_RECORD:
        return SUFFIX
    return f".{file_format}" + ("" if file_format == "parquet" else EXTENSIONS.get(codec, ""))


def _count_guarded(cells: int) -> None:
    count("csv_cells_guarded", cells)


def table_format(
    name: str,
    compression: Compression,
    *,
    raw_csv: bool,
    on_guarded: Callable[[int], None] = _count_guarded,
) -> ShardFormat:
    if name not in TABLE_FORMATS:
        raise OptionError(f"Unknown format {name!r}. Use one of: {', '.join(TABLE_FORMATS)}.")
    if name in DELIMITERS:
        return CsvFormat(name, compression, raw=raw_csv, on_guarded=on_guarded)
    return (ParquetFormat if name == "parquet" else JsonlFormat)(compression)
