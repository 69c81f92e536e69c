"""The formats that can be read. Imports nothing heavy, as the commands' help lists them."""

import importlib
import re
from typing import Any, NamedTuple


class Format(NamedTuple):
    reader: str
    """`module:Class`, in `formats/`."""
    extensions: tuple[str, ...] = ()
    magic: tuple[bytes, ...] = ()
    """What its files start with."""


RECORDS = "tfrecord"
ARRAY_RECORD = "array-record"
"""Once its files are marked as such, it is read as RECORDS."""
FOLDERS = "folders"
FIXED_LENGTH = "fixed-length"
TEXT = "text"
ANY_TABLE = "table"
IN_TABLE = "a Delta or Iceberg table"
TABLES = {
    "csv": Format("_text:TextTable", ("csv",)),
    "tsv": Format("_text:TextTable", ("tsv", "tab")),
    "jsonl": Format("_text:TextTable", ("jsonl", "ndjson", "json")),
    "parquet": Format("_parquet:ParquetFile", ("parquet", "pq"), (b"PAR1",)),
    "avro": Format("_avro:AvroFile", ("avro",), (b"Obj\x01",)),
    "arrow": Format(
        "_arrow:ArrowFile", ("arrow", "arrows", "feather", "ipc"), (b"ARROW1", b"\xff" * 4)
    ),
}
_OTHERS = {
    TEXT: Format("_text:TextTable"),
    IN_TABLE: Format("_in_table:FileInTable"),
    RECORDS: Format("_records:RecordFile"),
    FOLDERS: Format("_folders:LabelledFile"),
    FIXED_LENGTH: Format("_fixed_length:FixedLengthFile"),
}
_LINE_OF_TEXT = re.compile(rb"[^\x00-\x08\x0a-\x1f\xff]*[\r\n]")
_BY_EXTENSION = {extension: name for name, one in TABLES.items() for extension in one.extensions}


def reader_of(name: str) -> Any:
    """The format's subclass of DataFile."""
    module, _, reader = (TABLES | _OTHERS)[name].reader.partition(":")
    return getattr(importlib.import_module(f"{__package__}.formats.{module}"), reader)


def table_by_extension(extension: str) -> str | None:
    return _BY_EXTENSION.get(extension.lower())


def table_by_magic(head: bytes) -> str | None:
    if _LINE_OF_TEXT.match(head):  # A first column may well be called PAR1.
        return None
    return next((name for name, one in TABLES.items() if head.startswith(one.magic)), None)
