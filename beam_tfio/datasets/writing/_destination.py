"""A job's output, as a value: where and how one set of shards is written."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Self, TypedDict

import pyarrow as pa

from beam_tfio._errors import OptionError, check_whole_number
from beam_tfio._options import Default, column_names, defaults_of
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.datasets._partition_writer import PartitionWriter
from beam_tfio.datasets.ledger._target import APPEND, SYNC
from beam_tfio.datasets.writing._content import Content, RecordContent, TableContent
from beam_tfio.records._writer import RECORD_FORMATS, RecordFormat
from beam_tfio.storage._codecs import Compression, CompressionType
from beam_tfio.storage._deferred import Deferred, RuntimeUrl, settled, shown
from beam_tfio.storage._location import Location, StorageOptions
from beam_tfio.storage.shards._commit import check_if_exists
from beam_tfio.storage.shards._shard_names import (
    DEFAULT_TEMPLATE,
    ShardNames,
    check_template,
    new_run,
)
from beam_tfio.storage.shards._shard_writer import BackgroundWriter, ShardFormat, ShardLimits
from beam_tfio.tables._formats import default_suffix, table_format

USUAL_SHARD_BYTES = 128 << 20


class ShardOptions(TypedDict, total=False):
    """The options that every sink takes by keyword. WriteToTFRecord says what each one means."""

    compression_level: Annotated[int | None, Default(None)]
    max_records_per_shard: Annotated[int | None, Default(None)]
    max_bytes_per_shard: Annotated[int | None, Default(None)]
    target_bytes_per_shard: Annotated[int | None, Default(None)]
    manifest: Annotated[bool | None, Default(None)]
    if_exists: Annotated[str, Default("replace")]
    allow_new_model: Annotated[bool, Default(False)]
    allow_missing_inputs: Annotated[bool, Default(False)]
    partition_by: Annotated[Iterable[str], Default(())]
    storage_options: Annotated[StorageOptions, Default(None)]


class SetOptions(ShardOptions, total=False):
    """ShardOptions, plus those that WriteToTFRecord also takes by position, as Beam's does."""

    file_name_suffix: Annotated[str | Deferred | None, Default(None)]
    num_shards: Annotated[int, Default(0)]
    shard_name_template: Annotated[str | None, Default(None)]
    compression_type: Annotated[CompressionType, Default("auto")]


@dataclass(frozen=True, eq=False)
class Destination:
    prefix: Location | Deferred
    suffix: str | Deferred
    template: str
    format: ShardFormat
    content: Content
    num_shards: int
    """0 leaves it to the runner."""
    limits: ShardLimits
    manifest: bool | None
    """None until `settled_for` has chosen."""
    if_exists: str
    partition_by: tuple[str, ...]
    storage_options: StorageOptions
    allow_new_model: bool = False
    allow_missing_inputs: bool = False
    run: str = field(default_factory=new_run)
    """It starts the names of this run's temporary files."""

    def __post_init__(self) -> None:
        check_template(self.template)
        check_if_exists(self.if_exists)
        if self.num_shards and self.limits:
            raise OptionError(
                "A fixed number of shards and a limit on their size contradict each other. Give "
                "one or the other."
            )
        if not isinstance(self.suffix, (str, Deferred)):
            raise OptionError(f"file_name_suffix must be text, got {self.suffix!r}.")
        if any(name.startswith(".") for name in self.partition_by):
            raise OptionError(
                "A folder whose name starts with a dot is hidden. Rename that column first."
            )
        if self.partition_by and ("/" in self.template or "U" in self.template):
            raise OptionError(
                "partition_by chooses the folders, so shard_name_template takes no / and no U."
            )
        follows_input = self.if_exists in (APPEND, SYNC)
        if follows_input and not (self.manifest and self.template == DEFAULT_TEMPLATE):
            raise OptionError(
                f"if_exists={self.if_exists!r} needs manifest=True, and the default "
                "shard_name_template."
            )
        if (self.allow_new_model or self.allow_missing_inputs) and not follows_input:
            raise OptionError(
                "allow_new_model and allow_missing_inputs need if_exists='append' or 'sync'."
            )
        if not self.is_deferred:
            self.format.compression.for_name(self.names().pattern)
            if self.manifest and self.names().manifest is None:
                raise OptionError(
                    f"A manifest needs all shards in one directory, and the template "
                    f"{self.template!r} spreads them over several. Change the template, or pass "
                    "manifest=False."
                )

    @property
    def is_deferred(self) -> bool:
        return isinstance(self.prefix, Deferred) or isinstance(self.suffix, Deferred)

    def settled_for(self, types: KnownTypes) -> Self:
        """Returns a copy in which `manifest` is True or False.

        Unless the user has chosen, a set gets a manifest if it would be read back differently
        without one.
        """
        manifest = self.manifest
        if manifest is None:
            is_in_one_directory = "/" not in self.template
            manifest = is_in_one_directory and self.content.needs_manifest(types)
        file_format = copy.copy(self.format)
        file_format.has_manifest = manifest
        return dataclasses.replace(self, manifest=manifest, format=file_format)

    def names(self) -> ShardNames:
        prefix = self.prefix
        if not isinstance(prefix, Location):
            prefix = Location(prefix.get(), self.storage_options)
        suffix = self.suffix if isinstance(self.suffix, str) else self.suffix.get()
        return ShardNames(prefix, self.template, suffix, run=self.run)

    def new_writer(self) -> BackgroundWriter:
        if self.partition_by:
            return PartitionWriter(self.names(), self.format, self.limits)
        return BackgroundWriter(self.names(), self.format, self.limits)

    def identity(self) -> object:
        """All that decides which files the rows become."""
        names = str(self.names())
        return names, self.format, self.content, self.limits, self.partition_by, self.manifest

    def shown(self) -> dict[str, object]:
        """What a runner's console shows of it."""
        suffix = self.suffix if isinstance(self.suffix, str) else shown(self.suffix)
        facts: dict[str, object] = {
            "file_pattern": shown(self.prefix) + self.template + suffix,
            "format": self.format.name,
            "compression": self.format.compression.codec,
        }
        return facts | ({"shards": self.num_shards} if self.num_shards else {})


def records_destination(
    prefix: RuntimeUrl,
    options: Mapping[str, Any],
    encode: Any = None,
    format_name: str = RecordFormat.name,
) -> Destination:
    """`options` are SetOptions. `encode` turns an element into a record, if it is not one."""
    if encode and options.get("partition_by"):
        raise OptionError("partition_by reads the features of Examples. Leave out `coder`.")
    file_format = RECORD_FORMATS[format_name](_compression_in(options), encode)
    return _destination(prefix, "", file_format, Content() if encode else RecordContent(), options)


def table_destination(
    prefix: RuntimeUrl,
    name: str,
    options: Mapping[str, Any],
    *,
    raw_csv: bool = False,
    schema: pa.Schema | None = None,
) -> Destination:
    compression = _compression_in(options)
    file_format = table_format(name, compression, raw_csv=raw_csv)
    suffix = default_suffix(name, compression.codec)
    return _destination(prefix, suffix, file_format, TableContent(schema, name), options)


def _compression_in(options: Mapping[str, Any]) -> Compression:
    given = defaults_of(SetOptions) | dict(options)
    return Compression.parse(given["compression_type"], given["compression_level"])


def _destination(
    prefix: RuntimeUrl,
    usual_suffix: str,
    file_format: ShardFormat,
    content: Content,
    options: Mapping[str, Any],
) -> Destination:
    given = defaults_of(SetOptions) | dict(options)
    check_whole_number("num_shards", given["num_shards"])
    url = settled(prefix)
    suffix = settled(given["file_name_suffix"])
    template = given["shard_name_template"]
    manifest = given["manifest"]
    if manifest is None and given["if_exists"] in (APPEND, SYNC):
        manifest = True
    return Destination(
        prefix=url if isinstance(url, Deferred) else Location(url, given["storage_options"]),
        suffix=usual_suffix if suffix is None else suffix,
        template=DEFAULT_TEMPLATE if template is None else template,
        format=file_format,
        content=content,
        num_shards=1 if template == "" else given["num_shards"],
        limits=ShardLimits(
            given["max_records_per_shard"],
            given["max_bytes_per_shard"],
            given["target_bytes_per_shard"],
        ),
        manifest=manifest,
        if_exists=given["if_exists"],
        partition_by=column_names(given["partition_by"]) or (),
        storage_options=given["storage_options"],
        allow_new_model=given["allow_new_model"],
        allow_missing_inputs=given["allow_missing_inputs"],
    )
