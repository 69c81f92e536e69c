"""From arguments to a dataset. It is apart from `_reading`, as its imports take 0.4 s."""

import dataclasses
from argparse import Namespace
from typing import Any

from beam_tfio.cli._reading import patterns
from beam_tfio.cli._values import storage_options
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets._source_options import input_options
from beam_tfio.records._find import Finder
from beam_tfio.storage._location import StorageOptions


def reading_options(
    arguments: Namespace, storage: StorageOptions, file_format: str | None = None, **more: Any
) -> InputOptions:
    """Builds InputOptions from the flags of the same names. `more` overrides single fields."""
    given = vars(arguments) | {
        "storage_options": storage,
        "partitioning": not arguments.no_partitioning,
        "columns": None,  # A step may need columns that are not written.
    }
    return dataclasses.replace(input_options(file_format, given), **more)


def open_files(arguments: Namespace, **more: Any) -> FileSet:
    options = reading_options(arguments, storage_options(arguments), **more)
    files = FileSet.matching(patterns(arguments), options, Finder(options.records))
    files.warn_of_unused_options()
    return files
