"""Finds an input's files, and detects their format.

This takes two steps. Making an `InputListing` matches the patterns, infers the partition keys, and
prunes folders. Then `InputListing.opened` wraps the files that the caller has chosen in their
format's `DataFile`. Unless the user named a format, the name and first bytes of the first file that
is not empty decide it.

A "tree" is a directory such as `label/name.jpg`, in which each file is one row. A "note" is a file
such as a README, which lies beside the data. A "stand-in" is a placeholder that supplies the
columns of a Delta or Iceberg table that has no file to read.
"""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from beam_tfio._errors import DataError, NoMatchError, OptionError
from beam_tfio.columns._expressions import Expression
from beam_tfio.columns._schema import select
from beam_tfio.columns._schema_files import unpack_schema
from beam_tfio.datasets._data_file import DataFile
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets._partitions import key_schema, ruled_out
from beam_tfio.datasets._registry import (
    ANY_TABLE,
    FOLDERS,
    IN_TABLE,
    RECORDS,
    TABLES,
    TEXT,
    reader_of,
    table_by_extension,
    table_by_magic,
)
from beam_tfio.datasets.layouts._directories import Directories
from beam_tfio.datasets.ledger._inputs import stored_url
from beam_tfio.datasets.ledger._scope import InputScope
from beam_tfio.records._array_record import ARRAY_RECORD, MAGIC, is_array_record
from beam_tfio.records._find import Finder, InputFile
from beam_tfio.records._framing import starts_with_header
from beam_tfio.storage._codecs import without_codec_extension
from beam_tfio.storage._data_names import NOTES
from beam_tfio.storage._decompress import StreamError, sniffed
from beam_tfio.storage._listing import probe
from beam_tfio.storage._location import Location
from beam_tfio.storage._match import fixed_part, folder_below, has_wildcards, match, no_match
from beam_tfio.storage._prefetch import for_each_file, with_content
from beam_tfio.storage._reading import peek_chunks
from beam_tfio.tables._text import open_text

_PICTURES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp")
_TEXTS = (".txt", ".md")
_FIRST_FILES = 8


def format_by_name(name: str) -> str | None:
    return table_by_extension(without_codec_extension(name).rpartition(".")[2])


class OpenedFiles(NamedTuple):
    format: str
    to_read: list[DataFile]
    typed_by: list[DataFile]
    """The files that decide the columns and their types. Pruning must change neither."""
    has_pruned: bool


class InputListing:
    """The files that an input's patterns select. Making one opens them only in order to prune."""

    def __init__(
        self,
        patterns: Sequence[Location],
        options: InputOptions,
        finder: Finder | None = None,
        on_empty: Callable[[Location], None] | None = None,
        *,
        is_quiet: bool = True,
    ) -> None:
        """Without `on_empty`, a pattern that matches nothing is an error."""
        self.patterns = patterns
        self.options = options
        self.lost_bytes: list[int] = []
        """The bytes lost with each missing or changed shard, if the user chose to skip damage."""
        self._finder = finder or Finder(options.records, self.lost_bytes.append, quiet=is_quiet)
        directories = Directories(options)
        self.is_tree, found = _find_files(
            patterns, options.format, self._finder, directories, on_empty
        )
        self.tables = directories.tables
        if options.table_version is not None and not self.tables:
            raise OptionError(
                "table_version (--table-version) is for a Delta or Iceberg table, and the input is "
                "not one."
            )
        self._stand_ins = list(directories.stand_ins.values())
        self._notes = [] if self.is_tree else [file for file in found if _is_note(file)]
        self.files = [file for file in found if not _is_note(file)] if self._notes else found
        if not self.files:
            self.files = found
            self._notes = []

        folders = dict.fromkeys(file.folder for file in self.files if options.partitioning)
        given = {field.name: field for field in options.given}
        self.partition_schema = key_schema(folders, directories.own_keys | given)
        self._before_pruning: tuple[str, list[DataFile]] | None = None
        self._pruned_folders: set[str] = set()
        self._pruned_urls = directories.pruned_urls
        if options.prune and len(self.partition_schema):
            self._prune(options.prune, folders, directories.own_keys)
        self.scope = InputScope(
            patterns,
            self.is_tree,
            options.prune if options.partitioning else None,
            self.tables,
            self._pruned_urls,
        )

    @property
    def extras(self) -> set[str]:
        """The package's extras that a worker needs in order to list this input."""
        return {table.format for table in self.tables}

    def opened(self, chosen: Sequence[InputFile]) -> OpenedFiles:
        """Makes some of the files ready to be read."""
        if self._before_pruning:
            name, everything = self._before_pruning
            urls = {file.url for file in chosen}
            to_read = [file for file in everything if file.input.url in urls]
            typed_by = [
                file
                for file in everything
                if file.input.url in urls or file.input.folder in self._pruned_folders
            ]
            return OpenedFiles(name, to_read, typed_by, has_pruned=True)
        # With nothing to read, one file still shows the columns.
        any_file = [file for file in self.files if file.entry.size != 0][:1] or self.files[:1]
        name, files = self._data_files(chosen or any_file)
        if not self._stand_ins:
            return OpenedFiles(name, files if chosen else [], files, has_pruned=False)
        stand_ins = reader_of(name).of_all(self._stand_ins, self.options)
        return OpenedFiles(name, files if chosen else [], files + stand_ins, has_pruned=False)

    def _prune(self, condition: str, folders: Iterable[str], own_keys: Collection[str]) -> None:
        """Leaves out the folders that cannot have a matching row. They still count for the types."""
        keys = Expression(condition).mentions(self.partition_schema.names)
        if not keys:
            return
        name, files = self._data_files(self.files)
        if self.options.gives_rows:
            held = for_each_file(
                lambda file: _keys_it_may_hold(file, keys, own_keys),
                files,
                lambda file: file.input.entry,
            )
            keys = sorted(set(keys).difference(*held))
        self._pruned_folders = ruled_out(folders, condition, select(self.partition_schema, keys))
        if self._pruned_folders:
            self._before_pruning = name, files
            pruned = (file for file in self.files if file.folder in self._pruned_folders)
            self._pruned_urls.update(stored_url(file.entry.location) for file in pruned)
            self.files = [file for file in self.files if file.folder not in self._pruned_folders]

    def _data_files(self, files: Sequence[InputFile]) -> tuple[str, list[DataFile]]:
        name, checked = self._with_format(files)
        return name, reader_of(name).of_all(checked, self.options)

    def _with_format(self, files: Sequence[InputFile]) -> tuple[str, list[InputFile]]:
        if self.is_tree:
            return FOLDERS, list(files)
        asked = self.options.format
        if self.tables:
            if asked not in (None, ANY_TABLE, "parquet"):
                raise OptionError(
                    f"{self.tables[0].url} is {IN_TABLE}, and was to be read as {asked}. Read it "
                    "with ReadFromTable, and leave out the format."
                )
            return IN_TABLE, list(files)
        files = self._finder.with_tails_checked(files)
        if self.options.is_array_record:
            return RECORDS, _as_array_records(files)
        # Notes are kept among record files, so that the reader reports a file that is not records.
        if asked not in (None, ANY_TABLE, *TABLES) or not files:
            return (TEXT if asked == ANY_TABLE else asked) or RECORDS, files + self._notes
        # The checks below each read the first file's start, so fetch it once if it is small and
        # remote.
        index = next((index for index, file in enumerate(files) if file.entry.size != 0), 0)
        first = dataclasses.replace(files[index], entry=with_content(files[index].entry))
        files[index] = first
        if asked is None and (is_array_record(first) or _has_array_record_magic(first)):
            return RECORDS, (files if is_array_record(first) else _as_array_records(files))
        if asked is None and not _is_table(first):
            return RECORDS, files + self._notes
        return _table_format(files, first, asked if asked in TABLES else None), files


def _keys_it_may_hold(file: DataFile, keys: Sequence[str], own_keys: Collection[str]) -> set[str]:
    """The keys for which a file's rows may have other values than its folder says."""
    is_ours = file.input.shard is not None
    doubtful = {key for key in keys if not (is_ours and key in own_keys)}
    if not doubtful:
        return doubtful
    names = unpack_schema(file.input.schema).names if file.input.schema else file.names
    return doubtful if names is None else doubtful.intersection(names)


def _is_note(file: InputFile) -> bool:
    return bool(NOTES.fullmatch(file.entry.name))


def _find_files(
    patterns: Sequence[Location],
    asked: str | None,
    finder: Finder,
    directories: Directories,
    on_empty: Callable[[Location], None] | None,
) -> tuple[bool, list[InputFile]]:
    """Returns (True if the input is a tree in which each file is a row, the input's files)."""
    if asked == FOLDERS:
        return True, _trees(patterns)
    empty: list[Location] = []
    found = finder.match(patterns, empty.append, directories.match)
    if facts := directories.facts:
        found = [dataclasses.replace(one, facts=facts.get(one.entry.location.url)) for one in found]
    files = [file for file in found if not _is_note(file)]
    if asked is None and _are_trees(patterns, files, directories):
        return True, _trees(patterns)
    for pattern in empty:
        if pattern.url in directories.stand_ins:
            continue
        if on_empty is None:
            raise no_match(pattern)
        on_empty(pattern)
    return False, found


def _trees(roots: Sequence[Location]) -> list[InputFile]:
    """The files below all roots. A file that is below several roots is listed only once."""
    if len(roots) == 1:
        return _tree(roots[0])
    files: dict[str, InputFile] = {}
    for file in (file for root in roots for file in _tree(root)):
        files.setdefault(file.entry.location.absolute_url, file)
    return list(files.values())


def _tree(root: Location) -> list[InputFile]:
    """Every file below a directory, or those that a glob selects."""
    found = probe(root)
    is_directory = found.is_directory if found else not has_wildcards(root.text)
    if is_directory:
        top = root
    elif found:
        top = root.parent
    else:
        top = fixed_part(root)
    files = [
        InputFile(entry, folder=folder)
        for group in match(root.child("**") if is_directory else root)
        for folder in [folder_below(top, group.directory)]
        for entry in group.files
        if group.listing is None or not NOTES.fullmatch(entry.name)
    ]
    if not files:
        raise NoMatchError(
            f"There are no files below {root}. Give a directory of label/name files."
        )
    return files


def _are_trees(
    patterns: Sequence[Location], files: list[InputFile], directories: Directories
) -> bool:
    """Guesses whether an input with no stated format is a tree in which each file is a row.

    It is if most of the matched files are pictures. It also is if each pattern is a directory with
    plain subfolders, and either holds no files of its own or holds only text files beside folders
    of pictures.
    """
    if _are_pictures(files):
        return True
    are_texts = all(file.entry.name.endswith(_TEXTS) for file in files)
    if len(directories.with_plain_folders) < len(patterns) or not are_texts:
        return False
    for root in patterns:
        inside = [file for file in _tree(root) if file.folder]
        if files and not _are_pictures(inside):
            return False
        if any(format_by_name(f.entry.name) or _holds_records(f) for f in inside[:_FIRST_FILES]):
            raise NoMatchError(
                f"{root} holds only folders, with shards or tables in them. To read those, use "
                f"'{root.child('**')}'; to take each file as one row, --input-format folders."
            )
    return True


def _are_pictures(files: list[InputFile]) -> bool:
    """Whether more than half of the files have a picture's extension."""
    return 2 * sum(file.entry.name.lower().endswith(_PICTURES) for file in files) > len(files)


def _head(file: InputFile) -> bytes:
    try:
        return next(sniffed(peek_chunks(file.entry))[1], b"")
    except StreamError:
        return b""


def _has_array_record_magic(file: InputFile) -> bool:
    return not file.file_format and _head(file).startswith(MAGIC)


def _as_array_records(files: Sequence[InputFile]) -> list[InputFile]:
    return [dataclasses.replace(one, file_format=one.file_format or ARRAY_RECORD) for one in files]


def _holds_records(file: InputFile) -> bool:
    return starts_with_header(_head(file))


def _is_table(file: InputFile) -> bool:
    """Whether the file is a table. What is neither records nor text counts as damaged records."""
    if file.file_format:
        return file.file_format != RECORDS
    if _holds_records(file):
        return False
    if format_by_name(file.entry.name) or file.entry.name.lower().endswith((".xlsx", ".xls")):
        return True
    try:
        text, head = open_text(file.entry, None)
    except DataError:
        return False
    is_text = b"\0" not in head[:64] or text.encoding != "utf-8"
    return bool(head and (is_text or table_by_magic(head)))


def _table_format(files: list[InputFile], first: InputFile, asked: str | None) -> str:
    """Returns the files' format. CSV and JSON Lines may be mixed, but binary formats may not."""

    def binary(name: str | None) -> str | None:
        return name if name and TABLES[name].magic else None

    name = binary(asked or format_by_name(first.entry.name)) or table_by_magic(_head(first))
    if not name or asked:
        return name or TEXT
    for file in files:
        other = format_by_name(file.entry.name)
        if other not in (None, name) and table_by_magic(_head(file)) != name:
            raise DataError(
                f"The input mixes {str(name).title()} and "
                f"{(binary(other) or '').title() or 'text'} files, such as "
                f"{file.url}. Read them apart, or narrow the pattern."
            )
    return name or TEXT
