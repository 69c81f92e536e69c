"""The small JSON files in which a resumable job notes what it is, and what it has done."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import orjson

from beam_tfio._errors import StorageError, check_format_version
from beam_tfio.storage._listing import Entry, list_directory
from beam_tfio.storage._location import Location
from beam_tfio.storage._reading import read_all
from beam_tfio.storage._writing import put

FORMAT = "beam-tfio-resume"
VERSION = 2
JOB_SUFFIX = "-job.json"


def write_record(location: Location, document: dict[str, Any]) -> None:
    put(location, orjson.dumps({"format": FORMAT, "version": VERSION} | document))


def read_record(entry: Entry) -> dict[str, Any] | None:
    """Returns the document, or None if its writer was killed or a commit has just removed it."""
    with contextlib.suppress(orjson.JSONDecodeError, StorageError):
        document: dict[str, Any] = orjson.loads(read_all(entry))
        check_format_version(entry.location, document["version"], VERSION)
        return document
    return None


def jobs_in(temporary_directory: Location) -> list[dict[str, Any]]:
    """The records of the jobs in a temporary directory, the latest first."""
    entries = [
        entry for entry in list_directory(temporary_directory) if entry.name.endswith(JOB_SUFFIX)
    ]
    return sorted(filter(None, map(read_record, entries)), key=lambda job: -job["started"])


def stopped_jobs(directory: Location) -> Iterator[dict[str, Any]]:
    """The records of the jobs that can be resumed, or are still running."""
    for entry in list_directory(directory):
        if entry.is_directory and re.fullmatch(r"\.beam-tfio-[0-9a-f]{16}", entry.name):
            yield from jobs_in(entry.location)
