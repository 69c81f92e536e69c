"""Finding an input's files, and checking them against the manifests that lie beside them.

`Finder.match` matches the patterns and reads the manifests. It reports shards that are missing or
have the wrong size. `Finder.with_tails_checked` then compares the last bytes of each shard that can
be split. If damage is skipped, a file that fails a check is read as if it had no manifest.
"""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from beam_tfio._errors import OptionError
from beam_tfio._threads import map_concurrently
from beam_tfio.records._block import Origin
from beam_tfio.records._damage import Losses, ReadOptions
from beam_tfio.records._decoder import Damage, Fault
from beam_tfio.records._manifest import Manifest, Share, read_manifest
from beam_tfio.storage._codecs import PLAIN
from beam_tfio.storage._listing import Entry, probe
from beam_tfio.storage._location import Location, StorageOptions, Url
from beam_tfio.storage._match import Matches, match_all, no_match
from beam_tfio.storage._prefetch import fetching_ahead, with_content
from beam_tfio.storage._reading import read_chunks
from beam_tfio.storage.shards._shard_file import Shard
from beam_tfio.storage.shards._shard_names import (
    DEFAULT_TEMPLATE,
    is_manifest_name,
    manifest_name,
    pattern_of,
)

Patterns = Url | Sequence[Url]

FAILURES_PART = ".failures"
"""What a command adds to its prefix for the files of the rows that it sets aside."""
_FAILURES_MANIFEST = manifest_name(f"{FAILURES_PART}{DEFAULT_TEMPLATE}.jsonl").removeprefix("_")


@dataclass(frozen=True, slots=True)
class InputFile:
    entry: Entry
    shard: Shard | None = None
    """The file's entry in its manifest. None if it has none, or is known to differ from it."""
    schema: bytes | None = None
    file_format: str | None = None
    shares: tuple[Share, ...] = ()
    made_by: bytes | None = None
    folder: str = ""
    """The path from the input's directory to the file's, with a closing slash."""
    facts: Any = None
    """What another tool's metadata says of it. `datasets/layouts/` has the kinds."""

    @property
    def url(self) -> str:
        return str(self.entry.location)


def fetched_ahead(files: Sequence[InputFile]) -> Iterator[InputFile]:
    def fetched(file: InputFile) -> InputFile:
        return dataclasses.replace(file, entry=with_content(file.entry))

    return fetching_ahead(fetched, files, lambda file: file.entry)


def locations_of(patterns: Patterns, storage_options: StorageOptions) -> list[Location]:
    urls = patterns if isinstance(patterns, (list, tuple)) else [patterns]
    if not urls:
        raise OptionError("The list of inputs is empty. Give at least one file or pattern.")
    return [Location(url, storage_options) for url in urls]  # type: ignore[arg-type]


class Finder:
    """Make one for each pass over the inputs: it remembers the manifests that it has read."""

    def __init__(
        self,
        options: ReadOptions | None = None,
        on_loss: Callable[[int], None] | None = None,
        *,
        quiet: bool = False,
        with_failures: bool = False,
    ) -> None:
        """`with_failures` keeps a job's failures files where a pattern selects its shards too."""
        self._quiet = quiet
        self._with_failures = with_failures
        self._options = options or ReadOptions()
        self._on_loss = on_loss
        self._probed: set[str] = set()
        self._manifests_of_splittable: dict[str, Location] = {}
        # For files that were named directly: the result of `_read_manifests`, by manifest URL.
        self._beside: dict[str, dict[str, tuple[Shard, Manifest, Entry]]] = {}

    def find(
        self, patterns: Iterable[Location], on_empty: Callable[[Location], None] | None = None
    ) -> list[InputFile]:
        """A file that several patterns match comes once. No match is an error without `on_empty`."""
        return self.with_tails_checked(self.match(patterns, on_empty))

    def match(
        self,
        patterns: Iterable[Location],
        on_empty: Callable[[Location], None] | None = None,
        match: Callable[[list[Location], set[str]], list[list[Matches]]] = match_all,
    ) -> list[InputFile]:
        """The first half of `find`, which opens no data file."""
        patterns = list(patterns)
        files: dict[str, InputFile] = {}
        for pattern, matches in zip(patterns, match(patterns, self._probed), strict=True):
            if not self._with_failures:
                matches = _without_failures(matches)
            map_groups = map if pattern.is_local else map_concurrently
            listed = map_groups(self._listed_shards, matches)
            found = [file for checked in map(self._check, matches, listed) for file in checked]
            if not found:
                if on_empty is None:
                    raise no_match(pattern)
                on_empty(pattern)
            if len(patterns) == 1:
                return found  # No file can come twice, and there may be a million.
            for file in found:
                files.setdefault(file.entry.location.absolute_url, file)
        return list(files.values())

    def with_tails_checked(self, files: Sequence[InputFile]) -> list[InputFile]:
        """A shard may be split at its manifest's offsets only if it ends as the manifest says."""
        checked = list(files)
        splittable = [i for i, f in enumerate(files) if f.shard and len(f.shard.segments) > 1]
        tails = map_concurrently(lambda index: _tail(files[index]), splittable)
        for index, tail in zip(splittable, tails, strict=True):
            file = files[index]
            if file.shard and tail not in (None, file.shard.tail):
                manifest = self._manifests_of_splittable[file.url]
                checked[index] = self._as_changed(file, manifest, "its last bytes differ")
        return checked

    def _check(
        self, group: Matches, listed: dict[str, tuple[Shard, Manifest, Entry]]
    ) -> list[InputFile]:
        present = {entry.name for entry in group.files}
        # Only a listing can show that a shard is missing.
        if group.listing is not None:
            for name in listed:
                if name not in present and group.selects(name):
                    shard, _, source = listed[name]
                    reason = f"is missing, and {source.location} lists it"
                    self._report(group.directory.child(name), reason, shard.size)

        files = [
            _listed_file(entry, group.folder, *listed[entry.name][:2])
            if entry.name in listed and not entry.transcoded
            else InputFile(entry, folder=group.folder)
            for entry in group.files
        ]
        for index, file in enumerate(files):
            if file.shard is None:
                continue
            shard, _, source = listed[file.entry.name]
            manifest = source.location
            if file.entry.size not in (None, shard.size):
                change = f"it has {file.entry.size:,} bytes, not {shard.size:,}"
                files[index] = self._as_changed(file, manifest, change)
            elif len(shard.segments) > 1:
                self._manifests_of_splittable[file.url] = manifest
        return files

    def _as_changed(self, file: InputFile, manifest: Location, change: str) -> InputFile:
        assert file.shard is not None
        lost = max(0, file.shard.size - (file.entry.size or 0))
        reason = f"has changed since {manifest} was written: {change}"
        self._report(file.entry.location, reason, lost)
        return dataclasses.replace(file, shard=None)

    def _report(self, location: Location, reason: str, lost: int) -> None:
        damage = Damage(Origin(str(location), 0, 0), Fault.CHANGED, reason, lost)
        Losses(self._options, self._on_loss, quiet=self._quiet).report(damage, PLAIN)

    def _listed_shards(self, group: Matches) -> dict[str, tuple[Shard, Manifest, Entry]]:
        if group.listing is not None:
            return _read_manifests(_candidates(group))
        # One file was named. Listing its directory for every such file would cost too much, so
        # only the likely name is tried.
        location = group.directory.child(manifest_name(pattern_of(group.files[0].name)))
        if location.absolute_url not in self._beside:
            entry = probe(location)
            self._beside[location.absolute_url] = _read_manifests([entry] if entry else [])
        return self._beside[location.absolute_url]


def _without_failures(groups: list[Matches]) -> list[Matches]:
    """Passes over the rows that our jobs set aside, unless the pattern selects nothing else."""

    def others_in(group: Matches) -> Matches:
        # A name alone does not show that a file holds our failures, so we require its manifest.
        manifests = {e.name for e in group.listing or () if e.name.endswith(_FAILURES_MANIFEST)}
        if not manifests:
            return group
        return group.without(lambda name: manifest_name(pattern_of(name)) in manifests)

    others = list(map(others_in, groups))
    return others if any(group.files for group in others) else groups


def _listed_file(entry: Entry, folder: str, shard: Shard, manifest: Manifest) -> InputFile:
    return InputFile(
        entry,
        shard,
        manifest.schema,
        manifest.file_format,
        manifest.shares,
        manifest.made_by,
        folder,
    )


def _candidates(group: Matches) -> list[Entry]:
    """The manifests that could list a selected name."""
    # A manifest is a candidate if its pattern starts like a selected name, up to the first digit.
    # It is also one if its first shard would be selected, since all of its shards may be missing.
    beginnings = tuple({re.split(r"\d", entry.name)[0] for entry in group.files})

    def concerns_us(pattern: str) -> bool:
        first_shard = re.sub("S{2,}|N{2,}", lambda run: "0" * len(run[0]), pattern)
        return pattern.startswith(beginnings) or group.selects(first_shard)

    return [
        entry
        for entry in group.listing or ()
        if is_manifest_name(entry.name) and concerns_us(entry.name[1:].rsplit(".", 2)[0])
    ]


def _read_manifests(entries: list[Entry]) -> dict[str, tuple[Shard, Manifest, Entry]]:
    manifests = map_concurrently(read_manifest, entries)
    return {
        shard.name: (shard, manifest, entry)
        for entry, manifest in zip(entries, manifests, strict=True)
        for shard in manifest.shards
    }


def _tail(file: InputFile) -> bytes | None:
    assert file.shard is not None
    size = file.shard.size
    if file.entry.size != size:
        return None
    return b"".join(read_chunks(file.entry, size - len(file.shard.tail), size))
