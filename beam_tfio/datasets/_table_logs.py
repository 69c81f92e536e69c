"""Tables whose directory holds more files than rows: Delta Lake, Iceberg and Hudi."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import orjson
import pyarrow.parquet as pq

from beam_tfio._errors import DataError
from beam_tfio._threads import map_concurrently
from beam_tfio.storage._data_names import is_partition
from beam_tfio.storage._listing import Entry, list_directory
from beam_tfio.storage._reading import RetryingFile, read_all

_DELTA_FILE = re.compile(r"(\d{20})\.(json|checkpoint\.parquet)")


def live_files(listing: list[Entry]) -> set[str] | None:
    """The paths of a Delta table's present files. None if the directory is no table of these kinds."""
    folders = {entry.name: entry for entry in listing if entry.is_directory}
    if ".hoodie" in folders:
        raise _refusal(folders[".hoodie"], "a Hudi table")
    if {"metadata", "data"} <= folders.keys():
        metadata = list_directory(folders["metadata"].location)
        if any(".metadata.json" in entry.name for entry in metadata):
            raise _refusal(folders["metadata"], "an Iceberg table")
    if not (log := folders.get("_delta_log")):
        return None
    live: dict[str, Any] = {}
    is_mapped = False
    try:
        for action in _delta_actions(log):
            if add := action.get("add"):
                live[unquote(add["path"])] = add.get("deletionVector")
            elif remove := action.get("remove"):
                path = unquote(remove["path"])
                if live.get(path) == remove.get("deletionVector"):
                    live.pop(path, None)
            elif table := action.get("metaData"):
                settings = dict(table.get("configuration") or {})
                is_mapped = settings.get("delta.columnMapping.mode", "none") != "none"
    except (ValueError, TypeError, LookupError, AttributeError):
        raise _refusal(log, "a Delta table with a log that cannot be followed") from None
    # A directory's other folders are not read, so the rows in them would be missed.
    are_in_place = all(is_partition(name) for path in live for name in path.split("/")[:-1])
    if is_mapped or any(live.values()) or not are_in_place:
        raise _refusal(
            log,
            "a Delta table with deletion vectors, renamed columns or files outside its partitions",
        )
    return set(live)


def _delta_actions(log: Entry) -> Iterator[dict[str, Any]]:
    commits: dict[int, Entry] = {}
    checkpoints: dict[int, Entry] = {}
    for entry in list_directory(log.location):
        if found := _DELTA_FILE.fullmatch(entry.name):
            (commits if found[2] == "json" else checkpoints)[int(found[1])] = entry
    last = max(checkpoints, default=-1)
    if checkpoints:
        with RetryingFile(checkpoints[last]) as stream:
            yield from pq.ParquetFile(stream).read(["add", "metaData"]).to_pylist()
    versions = range(last + 1, max(commits) + 1)
    for content in map_concurrently(read_all, [commits[version] for version in versions]):
        yield from map(orjson.loads, filter(None, content.splitlines()))


def _refusal(marker: Entry, what: str) -> DataError:
    return DataError(
        f"{marker.location.parent} is {what}. Its files alone would give deleted or wrong rows. Export it to "
        "plain Parquet with its own library first."
    )
