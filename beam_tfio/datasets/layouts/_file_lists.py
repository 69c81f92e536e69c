"""Directories in which a list says which files count: those of Spark, Databricks and Hugging Face.

Each of these tools leaves other files beside the listed ones, from failed attempts or from caches.
"""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from urllib.parse import quote, unquote

import orjson

from beam_tfio._errors import DataError
from beam_tfio._threads import map_concurrently
from beam_tfio.storage._data_names import is_partition
from beam_tfio.storage._listing import Entry, list_directory
from beam_tfio.storage._location import Location
from beam_tfio.storage._match import Matches, match
from beam_tfio.storage._reading import read_all

SPARK_LOG = "_spark_metadata"
_SPARK_BATCH = re.compile(r"(\d+)(\.compact)?")
_DATABRICKS_MARKER = re.compile(r"_(started|committed)_(\w+)")
_DATABRICKS_JOB = re.compile(r"-tid-(\d+)-")
_HUGGING_FACE_CACHE = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")


@contextlib.contextmanager
def interpreting(metadata: Location, what: str) -> Iterator[None]:
    """Turns an error from parsing another tool's metadata into a DataError that names the file."""
    try:
        yield
    except DataError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise DataError(
            f"{metadata} is not {what} that can be read ({error!r:.120}). Restore it, or name the "
            "data files themselves."
        ) from None


def committed_by_spark(log: Entry) -> set[str]:
    """The files that a streaming sink has committed, as paths below its directory."""
    batches = {}
    first = 0
    for entry in list_directory(log.location):
        if found := _SPARK_BATCH.fullmatch(entry.name):
            batches[int(found[1])] = entry
            if found[2]:
                # A compacted batch has the files of all batches before it.
                first = max(first, int(found[1]))
    paths = set()
    with interpreting(log.location, "a log of Spark's streaming sink"):
        needed = [batches[number] for number in range(first, max(batches, default=-1) + 1)]
        for content in map_concurrently(read_all, needed):
            version, *lines = content.splitlines()
            if version != b"v1":
                raise ValueError(f"it has the version {version!r}")
            for action in map(orjson.loads, lines):
                path = _below_output(unquote(action["path"]))
                if action["action"] == "add":
                    paths.add(path)
                else:
                    paths.discard(path)
    return paths


def _below_output(url: str) -> str:
    """Returns a URL's path within the output directory: its partition folders and its file name.

    The log's absolute URLs cannot be used, because the directory may have been copied since.
    """
    *folders, path = url.split("/")
    while folders and is_partition(folders[-1]):
        path = f"{folders.pop()}/{path}"
    return path


def only_committed(group: Matches, root: Location, paths: set[str]) -> Matches:
    """A folder's matches, less what Spark's log at `root` does not list."""
    directory = group.directory.as_directory.text
    if not directory.startswith(root.text):
        return group
    # `_below_output` expects a file's URL, so add a dummy name of one character and remove it
    # again.
    folder = _below_output(directory + "?")[:-1]
    below = [path.removeprefix(folder).partition("/") for path in paths if path.startswith(folder)]
    _refuse_missing(group, {name for name, slash, _ in below if slash}, SPARK_LOG)
    return only_listed(group, {name for name, slash, _ in below if not slash}, SPARK_LOG)


def only_listed(group: Matches, names: set[str], source: str) -> Matches:
    _refuse_missing(group, set(filter(group.selects, names)), source)
    return group.without(lambda name: name not in names)


def _refuse_missing(group: Matches, names: set[str], source: str) -> None:
    if missing := names - {entry.name for entry in group.listing or ()}:
        raise DataError(
            f"{group.directory.child(min(missing))} is missing, and {source} lists it. Restore it."
        )


def as_databricks_reads(group: Matches) -> Matches:
    """Leaves out the files of a job that never committed, and those that a later job replaced."""
    started = set()
    commits = {}
    for entry in group.listing or ():
        if marker := _DATABRICKS_MARKER.fullmatch(entry.name):
            if marker[1] == "started":
                started.add(marker[2])
            else:
                commits[marker[2]] = entry
    if not (started or commits) or not group.files:
        return group
    added = set()
    removed = set()
    contents = map_concurrently(read_all, list(commits.values()))
    for entry, content in zip(commits.values(), contents, strict=True):
        with interpreting(entry.location, "a Databricks commit"):
            commit = orjson.loads(content)
            added.update(commit["added"])
            removed.update(commit["removed"])

    def is_left_over(name: str) -> bool:
        job = _DATABRICKS_JOB.search(name)
        # Databricks removes the markers of old jobs, and their files still count.
        is_marked = job and (job[1] in started or job[1] in commits)
        return name in removed or bool(is_marked and name not in added)

    return group.without(is_left_over)


def as_hugging_face_reads(group: Matches) -> Matches:
    """For a directory with a `dataset_info.json` and Arrow files."""
    state = next((entry for entry in group.listing or () if entry.name == "state.json"), None)
    if state is None:
        # The library's own cache does not list its files, so drop the results of `map` and `filter`
        # by their names.
        return group.without(_HUGGING_FACE_CACHE.fullmatch)
    with interpreting(state.location, "a Hugging Face state"):
        document = orjson.loads(read_all(state))
        if document.get("_indices_data_files"):
            raise ValueError("it chooses rows by a file of indices, so save the dataset again")
        names = {file["filename"] for file in document["_data_files"]}
    return only_listed(group, names, "state.json")


def hugging_face_splits(listed: Entry) -> list[Matches]:
    """The splits that a `dataset_dict.json` names, each as if it lay in a folder `split=NAME`."""
    with interpreting(listed.location, "a Hugging Face list of splits"):
        names = list(map(str, orjson.loads(read_all(listed))["splits"]))
    folders = {entry.name: entry for entry in list_directory(listed.location.parent)}
    groups = []
    for name in names:
        if name not in folders:
            raise DataError(f"The split {name!r} is missing, and {listed.location} lists it.")
        group = match(folders[name].location)[0]
        groups.append(dataclasses.replace(group, folder=split_folder(name)))
    return groups


def split_folder(name: str) -> str:
    return f"split={quote(name, '')}/"
