"""Matching an input by the conventions of the tools that write directories of data."""

from collections.abc import Iterator

import pyarrow as pa

from beam_tfio.columns._schema_files import schema_from_json
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets.layouts import _file_lists, _tfds
from beam_tfio.datasets.layouts._snapshots import FileFacts, Snapshot, TableVersion
from beam_tfio.datasets.layouts._tables import (
    choose_files,
    possible_roots,
    table_at,
    table_of_metadata_file,
)
from beam_tfio.datasets.layouts._tfds_features import ShardFacts, read_features
from beam_tfio.records._find import InputFile
from beam_tfio.records._manifest import read_manifest
from beam_tfio.storage._data_names import ICEBERG_METADATA, is_data_folder, is_partition
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._location import Location
from beam_tfio.storage._match import Matches, match_all
from beam_tfio.storage.shards._shard_names import is_manifest_name


class Directories:
    """Matches patterns for a Finder, and notes what the directories say of their files."""

    def __init__(self, options: InputOptions) -> None:
        self._options = options
        self._manifests_read: set[str] = set()
        self.facts: dict[str, FileFacts | ShardFacts] = {}
        """What another tool's metadata says of a file, by the file's URL."""
        self.own_keys: dict[str, pa.Field] = {}
        """The keys by which our own jobs have partitioned these directories."""
        self.tables: list[TableVersion] = []
        self.pruned_urls: set[str] = set()
        """The live files of those tables that the condition rules out."""
        self.stand_ins: dict[str, InputFile] = {}
        """By pattern, a file that only shows the columns of a table with nothing to read."""
        self.with_plain_folders: list[Location] = []
        """The directories that were named, and that hold folders which are not partitions."""

    def match(self, patterns: list[Location], probed: set[str]) -> list[list[Matches]]:
        found = match_all(patterns, probed)
        return [self._arranged(*pair) for pair in zip(patterns, found, strict=True)]

    def _arranged(self, pattern: Location, groups: list[Matches]) -> list[Matches]:
        """Narrows one pattern's matches to the files that the directories' own metadata lists."""
        if not groups:
            return groups
        version = self._options.table_version
        top = groups[0].listing
        if top is None:
            if not pattern.name.endswith(ICEBERG_METADATA):
                return groups
            return [self._of_table(table_of_metadata_file(groups[0].files[0], version), pattern)]

        of_tables = []
        for root, listing in list(possible_roots(groups)):
            if table := table_at(root, listing, version):
                of_tables.append(self._of_table(table, pattern))
                groups = [one for one in groups if not _is_below(one, root)]
            elif log := _named(_file_lists.SPARK_LOG, listing):
                paths = _file_lists.committed_by_spark(log)
                groups = [_file_lists.only_committed(one, root, paths) for one in groups]
        if not groups:
            return of_tables

        is_directory = groups[0].directory.text.rstrip("/") == pattern.text.rstrip("/")
        if is_directory and (splits := _named("dataset_dict.json", top)):
            groups = _file_lists.hugging_face_splits(splits)
        elif is_directory and any(map(_is_plain_folder, top)):
            self.with_plain_folders.append(pattern)
        if any(is_partition(group.folder) for group in groups):
            self._note_own_keys(top)
        groups = list(map(_file_lists.as_databricks_reads, groups))
        plain = [one for group in groups for one in self._as_described(group, is_directory)]
        return plain + of_tables

    def _of_table(self, table: Snapshot, pattern: Location) -> Matches:
        chosen = choose_files(table, pattern, self._options)
        self.tables.append(table.layout.table._replace(is_whole=chosen.is_whole))
        self.pruned_urls.update(chosen.pruned)
        self.facts |= {entry.location.url: facts for entry, facts in chosen.files}
        if not chosen.files and (chosen.is_whole or chosen.pruned):
            facts = FileFacts(table.layout, exists=False)
            self.stand_ins[pattern.url] = InputFile(Entry(table.root, 0), facts=facts)
        return Matches(table.root, [entry for entry, _ in chosen.files], lambda name: False, [])

    def _as_described(self, group: Matches, is_directory: bool) -> Iterator[Matches]:
        """Applies the metadata of a TFDS or Hugging Face directory, if this is one.

        TFDS's splits and features apply only if the input names the directory. Shards that a glob
        selects are read as plain records.
        """
        info = _named(_tfds.INFO, group.listing)
        data = group.without(_tfds.DESCRIPTIONS.fullmatch) if info else group
        if not info or not (data.files or is_directory):
            yield group
        elif is_directory and (splits := _tfds.splits_in(data, info)) is not None:
            described = _named("features.json", group.listing)
            features = read_features(described) if described else None
            for shards, records in splits:
                for entry in shards.files:
                    self.facts[entry.location.url] = ShardFacts(records[entry.name], features)
                yield shards
        elif any(entry.name.endswith(".arrow") for entry in group.listing or ()):
            yield _file_lists.as_hugging_face_reads(data)
        else:
            yield data

    def _note_own_keys(self, top: list[Entry]) -> None:
        for entry in top:
            if is_manifest_name(entry.name) and entry.location.url not in self._manifests_read:
                self._manifests_read.add(entry.location.url)
                if partitioning := read_manifest(entry).partitioning:
                    schema = schema_from_json(partitioning.schema, str(entry.location))
                    self.own_keys |= {one.name: one for one in schema if one.type != pa.null()}


def _named(name: str, listing: list[Entry] | None) -> Entry | None:
    return next((entry for entry in listing or () if entry.name == name), None)


def _is_below(group: Matches, root: Location) -> bool:
    return group.directory.as_directory.text.startswith(root.text)


def _is_plain_folder(entry: Entry) -> bool:
    return entry.is_directory and is_data_folder(entry.name) and not is_partition(entry.name)
