"""The keyword options of the readers. The readers' docstrings say what each one means."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypedDict

from beam_tfio._options import Default, column_names, defaults_of
from beam_tfio.columns._schema_files import SchemaLike, load_schema
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets._registry import ARRAY_RECORD, RECORDS
from beam_tfio.datasets.ledger._target import Target
from beam_tfio.records._damage import MAX_CORRUPT, ReadOptions
from beam_tfio.records._decoder import MAX_RECORD_BYTES
from beam_tfio.records._find import Patterns, locations_of
from beam_tfio.storage._codecs import Compression, CompressionType
from beam_tfio.storage._location import Location, StorageOptions, Url
from beam_tfio.tables._options import TableOptions


class _Storage(TypedDict, total=False):
    storage_options: Annotated[StorageOptions, Default(None)]


class _NewFiles(_Storage, total=False):
    unseen_by: Annotated[Url | None, Default(None)]


class _Pruning(_NewFiles, total=False):
    prune: Annotated[str | None, Default(None)]


class _Partitions(TypedDict, total=False):
    partitioning: Annotated[bool, Default(True)]


class _Columns(_Partitions, total=False):
    schema: Annotated[SchemaLike, Default(None)]
    columns: Annotated[Iterable[str] | None, Default(None)]


class _Codec(TypedDict, total=False):
    compression_type: Annotated[CompressionType, Default("auto")]


class _Elements(TypedDict, total=False):
    with_source: Annotated[bool, Default(False)]
    redistribute: Annotated[bool, Default(False)]


class AllRecordsOptions(_Storage, _Elements, total=False):
    on_corrupt: Annotated[str, Default("fail")]
    max_record_bytes: Annotated[int, Default(MAX_RECORD_BYTES)]
    max_corrupt: Annotated[int, Default(MAX_CORRUPT)]


class RecordsOptions(AllRecordsOptions, _Pruning, total=False):
    pass


class ExamplesOptions(RecordsOptions, _Columns, _Codec, total=False):
    pass


class FixedLengthOptions(_NewFiles, _Codec, total=False):
    pass


class DatasetOptions(_Storage, _Columns, total=False):
    encoding: Annotated[str | None, Default(None)]
    delimiter: Annotated[str | None, Default(None)]
    decimal: Annotated[str | None, Default(None)]
    header: Annotated[bool | None, Default(None)]
    skip_lines: Annotated[int | None, Default(None)]
    table_version: Annotated[int | None, Default(None)]


class TablesOptions(DatasetOptions, _Pruning, _Elements, total=False):
    load_files: Annotated[str | None, Default(None)]
    load_files_from: Annotated[Patterns | None, Default(None)]


class FoldersOptions(_Pruning, _Partitions, total=False):
    vocabulary: Annotated[Url | None, Default(None)]
    image_sizes: Annotated[bool, Default(False)]


class _AllOptions(ExamplesOptions, TablesOptions, FoldersOptions, total=False):
    pass


SOURCE_DEFAULTS = defaults_of(_AllOptions)


def input_options(file_format: str | None, given: Mapping[str, Any]) -> InputOptions:
    """Checks any of the options above, and loads the schema. Other names are passed over."""
    options = SOURCE_DEFAULTS | dict(given)
    storage = options["storage_options"]

    def location(name: str) -> Location | None:
        return Location(options[name], storage) if options[name] else None

    # Each table decides which of its storage options these roots get.
    roots = locations_of(options["load_files_from"], None) if options["load_files_from"] else []
    output = location("unseen_by")
    return InputOptions(
        format=RECORDS if file_format == ARRAY_RECORD else file_format,
        is_array_record=file_format == ARRAY_RECORD,
        schema=load_schema(options["schema"], storage),
        columns=column_names(options["columns"]),
        partitioning=options["partitioning"],
        prune=options["prune"],
        table_version=options["table_version"],
        unseen_by=Target(output) if output else None,
        records=ReadOptions(
            Compression.parse(options["compression_type"]).codec,
            options["on_corrupt"],
            options["max_record_bytes"],
            options["max_corrupt"],
        ),
        text=TableOptions(**{name: options[name] for name in TableOptions.__annotations__}),
        load_files=options["load_files"],
        load_files_from=tuple(roots),
        vocabulary=location("vocabulary"),
        image_sizes=options["image_sizes"],
    )
