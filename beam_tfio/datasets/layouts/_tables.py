"""Recognising Delta and Iceberg tables, and choosing the files of one that an input selects."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from beam_tfio._errors import AccessDeniedError, DataError
from beam_tfio._extras import import_extra
from beam_tfio.columns._batch import type_in
from beam_tfio.columns._expressions import Expression
from beam_tfio.columns._pruning import may_match
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets.layouts._delta import DeltaSnapshot
from beam_tfio.datasets.layouts._snapshots import FileFacts, Snapshot
from beam_tfio.datasets.ledger._inputs import stored_url
from beam_tfio.datasets.ledger._scope import InputScope
from beam_tfio.storage._data_names import DELTA_LOG, ICEBERG_METADATA
from beam_tfio.storage._listing import Entry, Listings, list_directory
from beam_tfio.storage._location import Location
from beam_tfio.storage._match import Matches, partition_root


class TableFiles(NamedTuple):
    """What an input takes from a table."""

    files: list[tuple[Entry, FileFacts]]
    pruned: list[str]
    """The URLs of the live files in which no row can meet the input's condition."""
    is_whole: bool


def table_of_metadata_file(file: Entry, version: int | None) -> Snapshot:
    return _iceberg(_above(file.location.parent), file, version)


def possible_roots(groups: list[Matches]) -> Iterator[tuple[Location, list[Entry]]]:
    """The directories that may hold the metadata for these matches, with their entries."""
    yield from ((group.directory.as_directory, group.listing or []) for group in groups)
    top = groups[0].directory.as_directory
    root = partition_root(top)
    roots = {root.text: root}
    # Iceberg keeps its files in `data`, beside `metadata`.
    has_parquet = any(entry.name.endswith(".parquet") for group in groups for entry in group.files)
    if has_parquet and f"/{root.text}".endswith("/data/"):
        roots[_above(root).text] = _above(root)
    roots.pop(top.text, None)
    for directory in roots.values():
        with contextlib.suppress(AccessDeniedError):
            yield directory, list_directory(directory)


def choose_files(snapshot: Snapshot, pattern: Location, options: InputOptions) -> TableFiles:
    is_root = pattern.as_directory.text == snapshot.root.text
    is_whole = is_root or pattern.name.endswith(ICEBERG_METADATA)
    indices = range(len(snapshot.files)) if is_whole else _selected(snapshot, pattern)
    is_needed = _may_have_rows(snapshot, options)
    needed = [index for index in indices if is_needed[index]]
    pruned = [stored_url(snapshot.files[index]) for index in indices if not is_needed[index]]
    entries = _entries_of([snapshot.files[index] for index in needed], snapshot)
    return TableFiles(list(zip(entries, snapshot.facts(needed), strict=True)), pruned, is_whole)


def _above(directory: Location) -> Location:
    """Returns the parent of a directory. The directory's text must end in a slash or be empty."""
    if not directory.text:
        return directory.with_text("../")
    return directory.with_text(directory.text[:-1]).parent


def table_at(root: Location, listing: list[Entry], version: int | None) -> Snapshot | None:
    folders = {entry.name: entry for entry in listing if entry.is_directory}
    if DELTA_LOG in folders:
        return DeltaSnapshot(root, version)
    if ".hoodie" in folders:
        raise DataError(
            f"{root} is a Hudi table. Its files alone would give deleted or wrong rows. Export it "
            "to plain Parquet with its own library first."
        )
    if "metadata" in folders:
        names = [entry.name for entry in list_directory(folders["metadata"].location)]
        if any(ICEBERG_METADATA in name for name in names):
            return _iceberg(root, None, version)
    return None


def _iceberg(root: Location, metadata_file: Entry | None, version: int | None) -> Snapshot:
    import_extra("pyiceberg", extra="iceberg", purpose=f"The Iceberg table {root}")
    from beam_tfio.datasets.layouts._iceberg import IcebergSnapshot

    return IcebergSnapshot(root, metadata_file, version)


def _selected(snapshot: Snapshot, pattern: Location) -> Sequence[int]:
    """The files that a glob or a folder inside the table selects."""
    urls = list(map(stored_url, snapshot.files))
    root = stored_url(snapshot.root).rstrip("/") + "/"
    if outside := next((url for url in urls if not url.startswith(root)), None):
        raise DataError(
            f"{pattern} selects some files of the table {snapshot.root}, which also has files "
            f"elsewhere, such as {outside}. Give the table's directory, and choose rows with --where."
        )
    scope = InputScope([pattern], is_tree=True)
    return [index for index, url in enumerate(urls) if scope.selects(url)]


def _may_have_rows(snapshot: Snapshot, options: InputOptions) -> Sequence[bool]:
    if options.prune is None or not snapshot.files:
        return [True] * len(snapshot.files)
    schema = snapshot.layout.schema
    # The bounds say nothing of a column that the user reads in another type.
    retyped = {field.name for field in options.given if field.type != type_in(schema, field.name)}
    names = [one for one in Expression(options.prune).mentions(schema.names) if one not in retyped]
    return list(may_match(options.prune, snapshot.bounds(names)))


def _entries_of(locations: Sequence[Location], snapshot: Snapshot) -> list[Entry]:
    listings = Listings()
    listings.fetch(location.parent for location in locations)
    entries = []
    for location in locations:
        entry = listings.get(location)
        if entry is None:
            raise DataError(
                f"{location} is missing from its {snapshot.layout.table.format.title()} table. "
                "Restore it. If old files were cleared away, read a newer version."
            )
        entries.append(entry)
    return entries
