"""Where a job writes its rows, and the rows that failed."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from beam_tfio._errors import OptionError, OutputExistsError
from beam_tfio.datasets._registry import ARRAY_RECORD
from beam_tfio.datasets.ledger._entries import Ledger
from beam_tfio.datasets.ledger._opening import open_ledger
from beam_tfio.datasets.ledger._target import APPEND, FAIL, REPLACE, SYNC, Recipe, Target
from beam_tfio.datasets.writing._destination import (
    Destination,
    records_destination,
    table_destination,
)
from beam_tfio.records._find import FAILURES_PART, InputFile
from beam_tfio.records._manifest import manifest_of
from beam_tfio.records._writer import RECORD_FORMATS
from beam_tfio.storage._codecs import CODECS, Compression
from beam_tfio.storage._data_names import is_partition
from beam_tfio.storage._listing import Entry, Listings
from beam_tfio.storage._location import Location, StorageOptions
from beam_tfio.storage.shards._commit import recover_first, refuse_existing
from beam_tfio.storage.shards._shard_names import DEFAULT_TEMPLATE, ShardNames
from beam_tfio.tables._formats import TABLE_FORMATS, default_suffix

_LOG = logging.getLogger("beam_tfio")
RECORDS = "tfrecord"


@dataclass(frozen=True)
class OutputOptions:
    prefix: str
    format: str
    compression: str = "auto"
    if_exists: str = FAIL
    num_shards: int = 0
    shard_bytes: int | None = None
    raw_csv: bool = False
    storage_options: StorageOptions = None
    partition_by: tuple[str, ...] = ()
    checkpoint_interval: float | None = None
    """None unless the job can be resumed."""
    is_single_file: bool = False
    """Whether `prefix` is the whole name of the one file."""
    allow_new_model: bool = False
    allow_missing_inputs: bool = False
    parts: tuple[str, ...] = ("",)
    """What each set of shards adds to the prefix."""

    def __post_init__(self) -> None:
        if not (prefix := self._location("")).name:
            raise OptionError(
                f"--output is the start of the files' names, and {prefix} is a directory. Add a "
                f"name, as in {prefix.child('part')}."
            )

    def names(self, part: str = "") -> ShardNames:
        return ShardNames(self._location(part), self._template, self._suffix)

    @property
    def failure_names(self) -> ShardNames:
        return ShardNames(self._location(FAILURES_PART), suffix=".jsonl")

    @property
    def holds_records(self) -> bool:
        return self.format in RECORD_FORMATS

    @property
    def extras(self) -> list[str]:
        return [ARRAY_RECORD] if self.format == ARRAY_RECORD else []

    @property
    def follows_input(self) -> bool:
        return self.if_exists in (APPEND, SYNC)

    @property
    def location(self) -> Location:
        return self._location("")

    def target(self, recipe: Recipe | None = None) -> Target:
        return Target(
            self.location,
            self.if_exists,
            sets=tuple(self.names(part).set_name for part in self.parts),
            optional_sets=(self.failure_names.set_name,),
            owns_prefix=True,
            recipe=recipe or Recipe(),
            allow_new_model=self.allow_new_model,
            allow_missing_inputs=self.allow_missing_inputs,
        )

    def ledger(self) -> Ledger:
        return open_ledger(self.target(), Listings())

    def recover(self) -> None:
        """Finishes an interrupted commit. Call it before opening the input, which may be this output."""
        recover_first(self._location(""), replaces=self.if_exists == REPLACE)

    def check(self, inputs: Sequence[InputFile], *, keeps_rows: bool) -> None:
        """Refuses to write where that would lose or double rows. Writes nothing.

        `keeps_rows` says that the output holds the input's rows, and so may take its place.
        """
        listings = Listings()
        sets = list(map(self.names, self.parts))
        # A resumable job is exempt, because the existing output may be from its own earlier run.
        if self.if_exists == FAIL and not self.checkpoint_interval:
            refuse_existing([*sets, self.failure_names], listings)
        has_folders = any(map(is_partition, listings[sets[0].directory]))
        if (
            has_folders
            and not self.partition_by
            and any(getattr(manifest_of(names), "partitioning", None) for names in sets)
        ):
            raise OptionError(
                f"{self.prefix} is partitioned. Pass the same --partition-by, or write to another directory."
            )
        # The earlier files fall into two groups. Those `in_place` may be the job's input, provided
        # that the input has no other files. Those that are `removed` must not be in the input.
        in_place = [entry for names in sets for entry in names.existing(listings).values()]
        removed = list(self.failure_names.existing(listings).values())
        for file_format, names in self._other_endings():
            if not (shards := names.existing(listings)):
                continue
            is_ours = names.manifest and listings.get(names.manifest)
            if is_ours and self.follows_input:
                continue  # An append or a sync checks these shards against the ledger.
            if self.if_exists != REPLACE or not is_ours:
                _LOG.warning("%s stays beside the new shards.", names.glob(listings))
            elif file_format != self.format:
                raise OutputExistsError(
                    f"{names.glob(listings)} is an earlier output in another format, which "
                    "--overwrite does not replace. Remove it, or write to another prefix."
                )
            else:
                (in_place if keeps_rows else removed).extend(shards.values())
        if self.partition_by:
            top = sets[0].directory.as_directory.absolute_url
            in_folders = [file.entry for file in inputs if "=" in file.folder]
            below = [entry for entry in in_folders if entry.location.absolute_url.startswith(top)]
            in_place += [e for e in below if any(names.has_name(e.name) for names in sets)]
        if self.if_exists != FAIL:
            others, all_rows = self._shards_of_other_splits(listings)
            # The other splits may be the job's input only if it reads all of the earlier rows.
            # With only some of the splits as input, it would remove rows that it has not copied.
            is_whole = keeps_rows and len(_among(inputs, all_rows)) == len(all_rows)
            (in_place if is_whole else removed).extend(others)
        if self.follows_input:
            in_place, removed = [], [*in_place, *removed]
        rewritten = _among(inputs, in_place)
        own = _among(inputs, removed) or (rewritten if len(rewritten) < len(inputs) else [])
        if own:
            raise OptionError(
                f"The input includes {own[0].url}, which is this job's own earlier output, so rows "
                "would be doubled or lost. Narrow --input, or write to another prefix."
            )

    def destination(self, part: str = "") -> Destination:
        options = self._set_options | {
            "file_name_suffix": self._suffix,
            "shard_name_template": self._template,
            "num_shards": self.num_shards,
            "target_bytes_per_shard": self.shard_bytes,
            "compression_type": self.compression,
            "partition_by": self.partition_by,
        }
        url = self._location(part).url
        if self.holds_records:
            return records_destination(url, options, format_name=self.format)
        return table_destination(url, self.format, options, raw_csv=self.raw_csv)

    def failures_destination(self) -> Destination:
        return table_destination(self._location(FAILURES_PART).url, "jsonl", self._set_options)

    def replaced_sets(self) -> list[ShardNames]:
        """The sets of the same format under other codecs, which overwriting removes."""
        others = self._other_endings() if self.if_exists == REPLACE else []
        return [names for file_format, names in others if file_format == self.format]

    @property
    def _set_options(self) -> dict[str, Any]:
        return {
            "manifest": True,
            "if_exists": self.if_exists,
            "allow_new_model": self.allow_new_model,
            "allow_missing_inputs": self.allow_missing_inputs,
            "storage_options": self.storage_options,
        }

    def _shards_of_other_splits(self, listings: Listings) -> tuple[list[Entry], list[Entry]]:
        """Returns two lists of the earlier shards that hold rows.

        The first has the shards of the splits that this job does not write. The second has the
        shards of all splits, or is empty if the first is.
        """
        target = self.target()
        own = {name.prefix for name in target.sets}
        others = []
        all_rows = []
        for entry in target.entries_among(open_ledger(target, listings).entries):
            for shard in entry.shards:
                if shard.set_name in entry.layout and shard.records:
                    all_rows.append(Entry(target.directory.child(shard.path), shard.size))
                    if shard.set_name.prefix not in own:
                        others.append(all_rows[-1])
        return others, all_rows if others else []

    def _other_endings(self) -> list[tuple[str, ShardNames]]:
        """Returns (format, names) for this prefix's shards in every other format or codec."""
        if self.is_single_file:
            return []
        formats = {
            default_suffix(name, codec): name
            for name in (*RECORD_FORMATS, *TABLE_FORMATS)
            for codec in CODECS
        }
        return [
            (name, ShardNames(self._location(part), suffix=suffix))
            for suffix, name in formats.items()
            for part in self.parts
            if suffix != self._suffix
        ]

    @property
    def _template(self) -> str:
        return "" if self.is_single_file else DEFAULT_TEMPLATE

    @property
    def _suffix(self) -> str:
        if self.is_single_file:
            return ""
        return default_suffix(self.format, Compression.parse(self.compression).codec)

    def _location(self, part: str) -> Location:
        prefix = Location(self.prefix, self.storage_options)
        return prefix.with_text(prefix.text + part)


def rows_written(output: OutputOptions) -> Callable[[ShardNames], int]:
    """The rows that the last job wrote to each set, by the ledger.

    A runner's counters can be short: Prism drops some.
    """
    last = output.ledger().last
    return lambda names: last.rows.get(names.pattern, 0) if last else 0


def _among(inputs: Sequence[InputFile], files: Sequence[Entry]) -> list[InputFile]:
    """Returns the inputs that are among `files`, even under another path."""
    identities = {file.location.identity for file in files}
    # Resolving a million input paths would take long, so they are filtered by size first.
    sizes = {file.size for file in files}
    alike = (file for file in inputs if file.entry.size in sizes)
    return [file for file in alike if file.entry.location.identity in identities]
