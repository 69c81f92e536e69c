"""Finding an input's files, and telling their format."""

import dataclasses
from collections.abc import Callable, Sequence

import pyarrow as pa

from beam_tfio._errors import DataError, NoMatchError
from beam_tfio.datasets._directories import Directories
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets._registry import (
    ANY_TABLE,
    FOLDERS,
    RECORDS,
    TABLES,
    TEXT,
    table_by_extension,
    table_by_magic,
)
from beam_tfio.records._find import Finder, InputFile
from beam_tfio.records._framing import starts_with_header
from beam_tfio.storage._codecs import without_codec_extension
from beam_tfio.storage._data_names import NOTES
from beam_tfio.storage._decompress import StreamError, sniffed
from beam_tfio.storage._listing import probe
from beam_tfio.storage._location import Location
from beam_tfio.storage._match import fixed_part, folder_below, has_wildcards, match, no_match
from beam_tfio.storage._prefetch import with_content
from beam_tfio.storage._reading import peek_chunks
from beam_tfio.tables._text import open_text

_PICTURES = (".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp")
_TEXTS = (".txt", ".md")
_FIRST_FILES = 8


def format_by_name(name: str) -> str | None:
    return table_by_extension(without_codec_extension(name).rpartition(".")[2])


class InputListing:
    """The files that an input's patterns select. Making one opens none of them."""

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
        """For each shard that is missing or changed, where damage is to be skipped."""
        self._finder = finder or Finder(options.records, self.lost_bytes.append, quiet=is_quiet)
        directories = Directories(options)
        self.is_tree, found = _find_files(
            patterns, options.format, self._finder, directories, on_empty
        )
        self.assumed = directories.assumed
        self.partition_schema = pa.schema([])
        self._unpruned = found
        if options.partitioning:
            chosen = set(directories.partitions.chosen(file.folder for file in found))
            found = [file for file in found if file.folder in chosen]
            self.partition_schema = directories.partitions.schema()
        self._notes = [] if self.is_tree else [file for file in found if _is_note(file)]
        self.files = [file for file in found if not _is_note(file)] if self._notes else found
        if not self.files:
            self.files = found
            self._notes = []

    def opened(self, files: Sequence[InputFile]) -> tuple[str, list[InputFile]]:
        """The format of some of the files, and those files made ready to be read."""
        if self.is_tree:
            return FOLDERS, list(files)
        asked = self.options.format
        files = self._finder.with_tails_checked(files)
        # Among record files, a stray one is named when it is read.
        if asked not in (None, ANY_TABLE, *TABLES) or not files:
            return (TEXT if asked == ANY_TABLE else asked) or RECORDS, files + self._notes
        # Its start is looked at several times, so a small remote file is fetched once, and kept.
        index = next((index for index, file in enumerate(files) if file.entry.size != 0), 0)
        first = dataclasses.replace(files[index], entry=with_content(files[index].entry))
        files[index] = first
        if asked is None and not _is_table(first):
            return RECORDS, files + self._notes
        return _table_format(files, first, asked if asked in TABLES else None), files

    def any_file(self) -> list[InputFile]:
        """With nothing to read, one file still shows the columns."""
        files = self.files or [file for file in self._unpruned if not _is_note(file)]
        return [file for file in files if file.entry.size != 0][:1] or files[:1]


def _is_note(file: InputFile) -> bool:
    return bool(NOTES.fullmatch(file.entry.name))


def _find_files(
    patterns: Sequence[Location],
    asked: str | None,
    finder: Finder,
    directories: Directories,
    on_empty: Callable[[Location], None] | None,
) -> tuple[bool, list[InputFile]]:
    """Whether they are a tree in which each file is a row, and the files."""
    if asked == FOLDERS:
        return True, _trees(patterns)
    empty: list[Location] = []
    found = finder.match(patterns, empty.append, directories.match)
    files = [file for file in found if not _is_note(file)]
    if asked is None and _are_trees(patterns, files, directories):
        return True, _trees(patterns)
    for pattern in empty:
        if on_empty is None:
            raise no_match(pattern)
        on_empty(pattern)
    return False, found


def _trees(roots: Sequence[Location]) -> list[InputFile]:
    """A file that several roots hold comes once, as with records and tables."""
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
    top = root if is_directory else root.parent if found else fixed_part(root)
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
    return 2 * sum(file.entry.name.lower().endswith(_PICTURES) for file in files) > len(files)


def _head(file: InputFile) -> bytes:
    try:
        return next(sniffed(peek_chunks(file.entry))[1], b"")
    except StreamError:
        return b""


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
    """The files' format. Each text file may be CSV or JSON Lines; any other format is shared."""

    def binary(name: str | None) -> str | None:
        return name if name and TABLES[name].magic else None

    name = binary(asked or format_by_name(first.entry.name)) or table_by_magic(_head(first))
    for file in files if name and not asked else ():
        other = format_by_name(file.entry.name)
        if other not in (None, name) and table_by_magic(_head(file)) != name:
            raise DataError(
                f"The input mixes {str(name).title()} and "
                f"{(binary(other) or '').title() or 'text'} files, such as "
                f"{file.url}. Read them apart, or narrow the pattern."
            )
    return name or TEXT
