"""A directory that TensorFlow Datasets has prepared: which shards it has, and how many records."""

import dataclasses
import re
from typing import NamedTuple

import orjson

from beam_tfio._errors import DataError
from beam_tfio.datasets.layouts._file_lists import interpreting, only_listed, split_folder
from beam_tfio.records._block import Origin
from beam_tfio.records._damage import Losses
from beam_tfio.records._decoder import Damage, Fault
from beam_tfio.records._find import InputFile
from beam_tfio.storage._codecs import PLAIN
from beam_tfio.storage._data_names import NOTES
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._location import Location
from beam_tfio.storage._match import Matches, match_all
from beam_tfio.storage._reading import read_all

# Hugging Face's datasets library leaves a file of the same name beside its Arrow files.
INFO = "dataset_info.json"
DESCRIPTIONS = re.compile(
    r"(dataset_info|dataset_dict|features|metadata|state)\.json|.*\.(image\.json|subwords|tokens)"
    rf"|{NOTES.pattern}"
)
_USUAL_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_FILE_FORMATS = ("tfrecord", "array_record")


class TfdsSplit(NamedTuple):
    shards: Matches
    records: dict[str, int]
    """By the name of the shard."""


def splits_in(group: Matches, info: Entry) -> list[TfdsSplit] | None:
    """Each split as if it lay in a folder `split=NAME`. None if the directory is not TFDS's."""
    with interpreting(info.location, "a description of a TFDS dataset"):
        document = orjson.loads(read_all(info))
        if not isinstance(document.get("splits"), list):
            return None
        file_format = document.get("fileFormat", "tfrecord")
        if file_format not in _FILE_FORMATS:
            raise DataError(
                f"{group.directory} is a TFDS dataset in the file format {file_format!r}, which is "
                f"not read. Prepare it as {' or '.join(_FILE_FORMATS)}."
            )
        splits = []
        for split in sorted(document["splits"], key=lambda split: split["name"]):
            lengths = split["shardLengths"]
            digits = max(5, len(str(len(lengths))))
            total = f"{len(lengths):0{digits}}"
            records = {}
            for index, length in enumerate(lengths):
                name = (split.get("filepathTemplate") or _USUAL_TEMPLATE).format(
                    DATASET=document["name"],
                    SPLIT=split["name"],
                    FILEFORMAT=file_format,
                    SHARD_INDEX=f"{index:0{digits}}",
                    NUM_SHARDS=total,
                    SHARD_X_OF_Y=f"{index:0{digits}}-of-{total}",
                )
                records[name] = int(length)
            shards = only_listed(group, set(records), INFO)
            folder = group.folder + split_folder(split["name"])
            splits.append(TfdsSplit(dataclasses.replace(shards, folder=folder), records))
        return splits


class ShardCounter:
    """Matches patterns for a Finder that reads only records, and notes the counts that TFDS lists."""

    def __init__(self) -> None:
        self.records: dict[str, int] = {}
        """By the shard's URL."""

    def match(self, patterns: list[Location], probed: set[str]) -> list[list[Matches]]:
        return [list(map(self._only_shards, groups)) for groups in match_all(patterns, probed)]

    def _only_shards(self, group: Matches) -> Matches:
        info = next((entry for entry in group.listing or () if entry.name == INFO), None)
        splits = splits_in(group, info) if info else None
        if splits is None:
            return group
        counts = {name: count for split in splits for name, count in split.records.items()}
        self.records |= {str(group.directory.child(name)): one for name, one in counts.items()}
        return group.without(lambda name: name not in counts)


def check_count(shard: InputFile, found: int, listed: int, losses: Losses) -> None:
    """Reports a wrong record count. No checksum reveals a shard truncated between two records."""
    if found != listed:
        reason = f"has {found:,} records, and {INFO} lists {listed:,}"
        losses.report(Damage(Origin(shard.url, 0, 0), Fault.CHANGED, reason, 0), PLAIN)
