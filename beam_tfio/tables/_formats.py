"""The table formats, by name."""

from collections.abc import Callable

import pyarrow as pa

from beam_tfio._errors import OptionError
from beam_tfio.storage._codecs import Compression
from beam_tfio.storage._shard_writer import ShardFormat
from beam_tfio.tables._csv_writer import DELIMITERS, CsvFormat
from beam_tfio.tables._jsonl_writer import JsonlFormat
from beam_tfio.tables._parquet_writer import ParquetFormat

TABLE_FORMATS = ("jsonl", "csv", "tsv", "parquet")


def check_format(name: str) -> None:
    if name not in TABLE_FORMATS:
        raise OptionError(f"Unknown format {name!r}. Use one of: {', '.join(TABLE_FORMATS)}.")


def table_format(
    name: str,
    compression: Compression,
    schema: pa.Schema | None,
    *,
    raw_csv: bool,
    on_guarded: Callable[[int], None],
) -> ShardFormat:
    check_format(name)
    if name in DELIMITERS:
        return CsvFormat(name, compression, schema, raw=raw_csv, on_guarded=on_guarded)
    return (ParquetFormat if name == "parquet" else JsonlFormat)(compression, schema)
