"""Where a job writes its rows, and the rows that failed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from beam_tfio._errors import OptionError
from beam_tfio.examples._schema import SchemaLike
from beam_tfio.records._block import Failure
from beam_tfio.records._manifest import Manifest
from beam_tfio.storage._codecs import Compression
from beam_tfio.storage._commit import refuse_existing, remove_set
from beam_tfio.storage._listing import stat
from beam_tfio.storage._location import Location, StorageOptions
from beam_tfio.storage._reading import read_all
from beam_tfio.storage._shard_names import ShardNames
from beam_tfio.transforms._write import Sink, WriteToTable, WriteToTFRecord, default_suffix

RECORDS = "tfrecord"
_FAILURES = ".failures"


@dataclass(frozen=True)
class Output:
    prefix: str
    format: str
    compression: str = "auto"
    overwrite: bool = False
    num_shards: int = 0
    shard_bytes: int | None = None
    raw_csv: bool = False
    storage_options: StorageOptions = None

    def __post_init__(self) -> None:
        if not self._location("").name:
            raise OptionError(
                f"--output is the start of the files' names, and {self._location('')} is a "
                f"directory. Add a name, as in {self._location('').child('part')}."
            )

    def names(self, part: str = "") -> ShardNames:
        suffix = default_suffix(self.format, Compression.parse(self.compression).codec)
        return ShardNames(self._location(part), suffix=suffix)

    @property
    def failure_names(self) -> ShardNames:
        return ShardNames(self._location(_FAILURES), suffix=".jsonl")

    def check_is_free(self, parts: Iterable[str] = ("",)) -> None:
        if not self.overwrite:
            for names in [*map(self.names, parts), self.failure_names]:
                refuse_existing(names)

    def sink(self, part: str = "", schema: SchemaLike = None) -> Sink:
        options: dict[str, Any] = {
            "file_name_suffix": default_suffix(
                self.format, Compression.parse(self.compression).codec
            ),
            "num_shards": self.num_shards,
            "target_bytes_per_shard": self.shard_bytes,
            "compression_type": self.compression,
            "manifest": True,
            "if_exists": "replace" if self.overwrite else "fail",
            "storage_options": self.storage_options,
        }
        url = self._location(part).url
        if self.format == RECORDS:
            return WriteToTFRecord(url, **options)
        return WriteToTable(url, format=self.format, schema=schema, raw_csv=self.raw_csv, **options)

    def write_failures(self, failures: list[Any], checks: tuple[Any, ...]) -> None:
        sink = WriteToTable(
            self._location(_FAILURES).url, manifest=True, storage_options=self.storage_options
        )
        _ = (
            failures
            | "AllFailures" >> beam.Flatten()
            | "FailureRows" >> beam.Map(_failure_row)
            | "WriteFailures" >> sink._commit_after(*checks)
        )

    def tidy_failure_files(self, max_errors: int) -> None:
        """After a run with no failures, such files would be empty, or an earlier run's."""
        if not max_errors or not rows_in(self.failure_names):
            remove_set(self.failure_names)

    def _location(self, part: str) -> Location:
        prefix = Location(self.prefix, self.storage_options)
        return prefix.with_text(prefix.text + part)


def rows_in(names: ShardNames) -> int:
    """By the set's manifest. A runner's counters can be short: Prism drops some."""
    entry = names.manifest and stat(names.manifest)
    if not entry:
        return 0
    return sum(
        shard.records for shard in Manifest.from_json(read_all(entry), str(entry.location)).shards
    )


def _failure_row(failure: Any) -> Any:
    assert isinstance(failure, Failure)
    file, offset = failure.source or (None, None)
    # Under this name a record is always base64, and so is never mistaken for text.
    name = "instance_bytes" if isinstance(failure.instance, bytes) else "instance"
    return {
        "source_file": file,
        "source_offset": offset,
        "reason": failure.reason,
        name: failure.instance,
    }
