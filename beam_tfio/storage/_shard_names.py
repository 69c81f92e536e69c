"""The names of a set of shards, of its manifest and of its temporary files."""

import hashlib
import re
import uuid
from collections.abc import Mapping

from beam_tfio._errors import OptionError
from beam_tfio.storage._listing import Entry, list_directory
from beam_tfio.storage._location import Location

DEFAULT_TEMPLATE = "-SSSSS-of-NNNNN"
_MANIFEST_SUFFIX = ".manifest.json"


class ShardNames:
    """Beam's naming: prefix + template + suffix.

    In the template S is the shard's number, N the count, W and V the window, and U a random number.
    """

    def __init__(
        self, prefix: Location, template: str = DEFAULT_TEMPLATE, suffix: str = ""
    ) -> None:
        check_template(template)
        self.directory = prefix.parent
        # As in Beam, the first run of each letter sets the placeholder; other text is literal.
        runs = [run[0] for letter in "SNUWV" if (run := re.search(f"{letter}+", template))]
        self._parts = re.split(f"({'|'.join(runs)})", template) if runs else [template]
        self._parts[0] = prefix.name + self._parts[0]
        self._parts[-1] += suffix
        self._starts_with_number = template[:1] in ("S", "N")
        self.pattern = "".join(self._parts)

    def __str__(self) -> str:
        return str(self.directory.child(self.pattern))

    def name(self, shard: int, count: int, window: Mapping[str, str] | None = None) -> str:
        values = {"S": shard, "N": count, "U": uuid.uuid4().int, "W": None, "V": None}
        values_here = {**values, **(window or {})}
        return "".join(
            str(values_here[part[0]]).rjust(len(part), " " if part[0] in "WV" else "0")
            if i % 2
            else part
            for i, part in enumerate(self._parts)
        )

    @property
    def glob(self) -> str:
        """A glob for the whole set, to show to people."""
        return str(self.directory.child(self._parts[0] + "*" * (len(self._parts) > 1)))

    @property
    def temporary_directory(self) -> Location:
        # Hidden, and a directory, so that no glob for the output reaches into it. Its name is the
        # same in every run, so that a commit also sweeps up after runs that were killed.
        digest = hashlib.sha256(self.pattern.encode(errors="surrogateescape")).hexdigest()[:16]
        return self.directory.child(f".beam-tfio-{digest}")

    def new_temporary(self) -> Location:
        return self.temporary_directory.child(uuid.uuid4().hex)

    @property
    def manifest(self) -> Location | None:
        """None if the shards do not all lie in one directory."""
        if any("/" in literal for literal in self._parts[1:]):
            return None
        folder, slash, name = self.pattern.rpartition("/")
        return self.directory.child(folder + slash + manifest_name(name))

    def existing(self) -> dict[str, Entry]:
        """The shards of this very prefix, template and suffix that are there now, by name."""
        if any(part.startswith("U") for part in self._parts[1::2]):
            return {}  # Random names are asked for so that runs can share a prefix.
        expression = "".join(
            self._expression_for(part) if i % 2 else re.escape(part)
            for i, part in enumerate(self._parts)
        )
        *folders, last = expression.split("/")
        found = {"": self.directory}
        for folder in folders:
            found = {
                f"{relative}{entry.name}/": entry.location
                for relative, directory in found.items()
                for entry in list_directory(directory)
                if entry.is_directory and re.fullmatch(folder, entry.name)
            }
        return {
            relative + entry.name: entry
            for relative, directory in found.items()
            for entry in list_directory(directory)
            if not entry.is_directory and re.fullmatch(last, entry.name)
        }

    def _expression_for(self, placeholder: str) -> str:
        width = len(placeholder)
        if placeholder[0] in "WV":
            return "None".rjust(width)
        if self._starts_with_number:
            return f"[0-9]{{{width}}}"  # Longer numbers could be a neighbour's: `train1` + `00`.
        return f"(?:[0-9]{{{width}}}|[1-9][0-9]{{{width},}})"


def check_template(template: str) -> None:
    if template and "S" not in template:
        raise OptionError(
            f"shard_name_template {template!r} has no S for the shard number, so shards would "
            f"overwrite each other. Use one like {DEFAULT_TEMPLATE!r}, or '' for a single file."
        )


def manifest_name(pattern: str) -> str:
    # The leading underscore keeps it out of `PREFIX*`, and Hadoop-style readers pass over it.
    return f"_{pattern}{_MANIFEST_SUFFIX}"


def is_manifest_name(name: str) -> bool:
    return name.startswith("_") and name.endswith(_MANIFEST_SUFFIX)


def pattern_of(shard_name: str) -> str:
    """The pattern that a shard's name most likely came from."""
    if found := re.fullmatch(r"(.*?)(\d+)-of-(\d+)(.*)", shard_name, re.S):
        return f"{found[1]}{'S' * len(found[2])}-of-{'N' * len(found[3])}{found[4]}"
    if found := re.fullmatch(r"(.*[-_.])(\d+)((?:\.[a-z]\w*)*)", shard_name, re.S):
        return f"{found[1]}{'S' * len(found[2])}{found[3]}"
    return shard_name
