"""From arguments to the options and files of a read."""

from argparse import Namespace
from typing import Any, TypeVar

from beam_tfio.cli._values import storage_options
from beam_tfio.columns._schema_files import load_schema
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.datasets._options import InputOptions
from beam_tfio.records._damage import MAX_CORRUPT, ReadOptions
from beam_tfio.records._find import Finder, locations_of
from beam_tfio.storage._location import Location, StorageOptions
from beam_tfio.tables._options import TableOptions

T = TypeVar("T")

_MAX_SAMPLED_FILES = 32


def read_options(arguments: Namespace) -> ReadOptions:
    return ReadOptions(
        on_corrupt=getattr(arguments, "on_corrupt", "fail"),
        max_record_bytes=arguments.max_record_bytes,
        max_corrupt=getattr(arguments, "max_corrupt", MAX_CORRUPT),
    )


def input_options(arguments: Namespace, storage: StorageOptions, **more: Any) -> InputOptions:
    text = TableOptions(
        arguments.encoding,
        arguments.delimiter,
        arguments.decimal,
        arguments.header,
        arguments.skip_lines,
    )
    schema, partitioning = load_schema(arguments.schema, storage), not arguments.no_partitioning
    return InputOptions(
        schema=schema, partitioning=partitioning, records=read_options(arguments), text=text, **more
    )


def open_files(arguments: Namespace, **more: Any) -> FileSet:
    options = input_options(arguments, storage_options(arguments), **more)
    return FileSet(patterns(arguments), options, Finder(options.records))


def patterns(arguments: Namespace) -> list[Location]:
    return locations_of(arguments.patterns, storage_options(arguments))


def files_to_sample(files: list[T]) -> list[T]:
    """A few files, from across the input."""
    return files[:: -(-len(files) // _MAX_SAMPLED_FILES)]
