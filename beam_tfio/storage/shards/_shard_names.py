"""The names of a set of shards, of its manifest and of its temporary files."""

import copy
import hashlib
import re
import uuid
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from beam_tfio._errors import OptionError
from beam_tfio.storage._listing import Entry, Listings
from beam_tfio.storage._location import Location

DEFAULT_TEMPLATE = "-SSSSS-of-NNNNN"
_MANIFEST_SUFFIX = ".manifest.json"
_LEDGER_SUFFIX = ".ledger"
_INDEX_SUFFIX = ".record-index"


class SetName(NamedTuple):
    """Names a set of shards within its directory."""

    prefix: str
    template: str
    suffix: str

    @property
    def pattern(self) -> str:
        return self.prefix + self.template + self.suffix

    def in_directory(self, directory: Location, run: str | None = None) -> "ShardNames":
        return ShardNames(directory.child(self.prefix), self.template, self.suffix, run=run)


class ShardNames:
    """Beam's naming: prefix + template + suffix.

    In the template S is the shard's number, N the count, W and V the window, and U a random number.
    """

    def __init__(
        self,
        prefix: Location,
        template: str = DEFAULT_TEMPLATE,
        suffix: str = "",
        *,
        run: str | None = None,
        temporary_directory: Location | None = None,
    ) -> None:
        check_template(template)
        # As in Beam, the first run of each letter sets the placeholder; other text is literal.
        runs = [found[0] for letter in "SNUWV" if (found := re.search(f"{letter}+", template))]
        # `_parts` has literal text at its even indices, and placeholders at its odd ones.
        self._parts = re.split(f"({'|'.join(runs)})", template) if runs else [template]
        self._parts[0] = prefix.name + self._parts[0]
        self._parts[-1] += suffix
        self.suffix = suffix
        self.set_name = SetName(prefix.name, template, suffix)
        folder, slash, self._parts[0] = self._parts[0].rpartition("/")
        self.directory = prefix.parent.child(folder + slash) if slash else prefix.parent
        self._starts_with_number = template[:1] in ("S", "N")
        self.pattern = "".join(self._parts)
        self.run = run or new_run()
        """Starts the names of one job's temporary files, so that it can tell them from a rival's."""
        self.temporary_directory = temporary_directory or temporary_directory_for(
            self.directory, self.pattern
        )

    def __str__(self) -> str:
        return str(self.directory.child(self.pattern))

    def name(self, shard: int, count: int, window: Mapping[str, str] | None = None) -> str:
        values: dict[str, object] = {
            "S": shard,
            "N": count,
            "U": uuid.uuid4().int,
            "W": None,
            "V": None,
        }
        values |= window or {}
        return "".join(
            str(values[part[0]]).rjust(len(part), " " if part[0] in "WV" else "0")
            if i % 2
            else part
            for i, part in enumerate(self._parts)
        )

    @property
    def prefix(self) -> Location:
        """What all of the names start with."""
        return self.directory.child(self._parts[0].rstrip("-._") or self._parts[0])

    @property
    def are_random(self) -> bool:
        """Whether the names have a random part, which lets several runs share a prefix."""
        return any(part.startswith("U") for part in self._parts[1::2])

    def glob(self, listings: Listings) -> str:
        """A glob for the set, to show to people: a short one, unless that matches other files."""
        shards = self.existing(listings)
        start = self._parts[0]
        if all(name in shards for name in listings[self.directory] if name.startswith(start)):
            has_placeholders = len(self._parts) > 1
            return str(self.directory.child(start + "*" if has_placeholders else start))
        parts = ("[0-9]" * len(part) if i % 2 else part for i, part in enumerate(self._parts))
        return str(self.directory.child("".join(parts).replace("[0-9]" * 5, "[0-9]????")))

    def in_folder(self, folder: str) -> "ShardNames":
        """The same names in a partition, with the same temporary files."""
        other = copy.copy(self)
        other.directory = self.directory.child(folder) if folder else self.directory
        return other

    def new_temporary(self) -> Location:
        return self.temporary_directory.child(f"{self.run}-{uuid.uuid4().hex}")

    @property
    def manifest(self) -> Location | None:
        """None if the shards do not all lie in one directory."""
        return None if "/" in self.pattern else self.directory.child(manifest_name(self.pattern))

    def existing(self, listings: Listings) -> dict[str, Entry]:
        """The shards of this very prefix, template and suffix that are there, by name."""
        if self.are_random:
            return {}
        if len(self._parts) == 1:
            entry = listings[self.directory].get(self.pattern)
            return {self.pattern: entry} if entry and not entry.is_directory else {}
        *folders, last = self._expression().split("/")
        found = {"": self.directory}
        for folder in folders:
            found = {
                f"{relative}{name}/": entry.location
                for relative, directory in found.items()
                for name, entry in listings[directory].items()
                if entry.is_directory and re.fullmatch(folder, name)
            }
        return {
            relative + name: entry
            for relative, directory in found.items()
            for name, entry in listings[directory].items()
            if not entry.is_directory and re.fullmatch(last, name)
        }

    def has_name(self, name: str) -> bool:
        return bool(re.fullmatch(self._expression(), name))

    def next_number(self, names: Iterable[str]) -> int:
        """The number after the highest among these shards, which have the default template."""
        start = len(self.set_name.prefix) + 1
        numbers = (name[start:].partition("-")[0] for name in names)
        return max((int(number) + 1 for number in numbers if number.isdecimal()), default=0)

    def _expression(self) -> str:
        return "".join(
            self._expression_for(part) if i % 2 else re.escape(part)
            for i, part in enumerate(self._parts)
        )

    def _expression_for(self, placeholder: str) -> str:
        width = len(placeholder)
        if placeholder[0] in "WV":
            return "None".rjust(width)
        if self._starts_with_number:
            # A longer number could belong to another prefix: `train100` may be `train1` + `00`.
            return f"[0-9]{{{width}}}"
        return f"(?:[0-9]{{{width}}}|[1-9][0-9]{{{width},}})"


def new_run() -> str:
    return uuid.uuid4().hex[:12]


def run_of(temporary: Location) -> str:
    return temporary.name.partition("-")[0]


def temporary_directory_for(directory: Location, pattern: str) -> Location:
    # Hidden, and a directory, so that no glob for the output reaches into it. Its name is the
    # same in every run, so that a commit also sweeps up after runs that were killed.
    digest = hashlib.sha256(pattern.encode(errors="surrogateescape")).hexdigest()[:16]
    return directory.child(f".beam-tfio-{digest}")


def family_of(name: str) -> str:
    """The letters that a name starts with. The sets of one family share a lock and a plan's name.

    So a job's splits and failures are one family, as are any two sets that could share a file,
    and a reader can tell a shard's family from its name alone.
    """
    return re.split("[^a-z]", name[:32].lower())[0]


def check_template(template: str) -> None:
    if template and "S" not in template:
        raise OptionError(
            f"shard_name_template {template!r} has no S for the shard number, so shards would "
            f"overwrite each other. Use one like {DEFAULT_TEMPLATE!r}, or '' for a single file."
        )


def manifest_name(pattern: str) -> str:
    # The leading underscore keeps it out of `PREFIX*`, and Hadoop-style readers pass over it.
    return f"_{pattern}{_MANIFEST_SUFFIX}"


def index_name(shard_name: str) -> str:
    return f"_{shard_name}{_INDEX_SUFFIX}"


def is_index_name(name: str) -> bool:
    return name.startswith("_") and name.endswith(_INDEX_SUFFIX)


def is_manifest_name(name: str) -> bool:
    return name.startswith("_") and name.endswith(_MANIFEST_SUFFIX)


def set_of_manifest(name: str) -> SetName | None:
    """The set that a file is the manifest of, if that has the default template."""
    pattern = name.removeprefix("_").removesuffix(_MANIFEST_SUFFIX)
    parts = SetName(*pattern.rpartition(DEFAULT_TEMPLATE))
    return parts if is_manifest_name(name) and parts.template else None


def ledger_name(prefix: str) -> str:
    return f"_{prefix}{_LEDGER_SUFFIX}"


def prefix_of_ledger(name: str) -> str | None:
    """None for any other file."""
    is_ledger = name.startswith("_") and name.endswith(_LEDGER_SUFFIX)
    return name[1:].removesuffix(_LEDGER_SUFFIX) if is_ledger else None


def pattern_of(shard_name: str) -> str:
    """The pattern that a shard's name most likely came from."""
    if found := re.fullmatch(r"(.*?)(\d+)-of-(\d+)(.*)", shard_name, re.S):
        return f"{found[1]}{'S' * len(found[2])}-of-{'N' * len(found[3])}{found[4]}"
    if found := re.fullmatch(r"(.*[-_.])(\d+)((?:\.[a-z]\w*)*)", shard_name, re.S):
        return f"{found[1]}{'S' * len(found[2])}{found[3]}"
    return shard_name
