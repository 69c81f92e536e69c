"""The manifest of a set of shards, to and from JSON. docs/manifest.md describes the format."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from types import UnionType
from typing import Any, NamedTuple, TypeVar

import orjson

from beam_tfio._errors import ManifestError, check_format_version
from beam_tfio.storage._codecs import CODECS, DEFLATE_CODECS, PLAIN
from beam_tfio.storage._data_names import is_partition
from beam_tfio.storage._listing import Entry, stat
from beam_tfio.storage._reading import read_all
from beam_tfio.storage.shards._shard_file import TAIL_BYTES, Segment, Shard
from beam_tfio.storage.shards._shard_names import ShardNames

T = TypeVar("T")

FORMAT = "beam-tfio-manifest"
VERSION = 1


class Share(NamedTuple):
    """The part of a split that the rows are: those whose hash is between `start` and `stop`.

    Hashes are scaled to the range from 0 to 1.
    """

    by: tuple[str, ...]
    seed: int
    start: float
    stop: float


@dataclass(frozen=True)
class Partitioning:
    """The layout of a set that lies in `key=value` folders, each with a manifest of its own."""

    schema: dict[str, Any]
    records: dict[str, int]
    """The number of records in each folder."""
    written: tuple[str, ...]
    """The folders that the last job wrote."""


@dataclass(frozen=True)
class Manifest:
    file_format: str
    shards: tuple[Shard, ...]
    schema: bytes | None = None
    """The schema as JSON, which every block of records can carry cheaply."""
    shares: tuple[Share, ...] = ()
    made_by: bytes | None = None
    """The models and inputs that the rows came from, as JSON."""
    history: dict[str, Any] | None = None
    """The inputs, as version 0.1 listed them. Now the ledger does."""
    partitioning: Partitioning | None = None

    @property
    def records(self) -> int:
        """The number of records, with those of its partitions."""
        below = self.partitioning.records.values() if self.partitioning else ()
        return sum(shard.records for shard in self.shards) + sum(below)

    def to_json(self) -> bytes:
        document = {
            "format": FORMAT,
            "version": VERSION,
            "file_format": self.file_format,
            "records": sum(shard.records for shard in self.shards),
            "schema": self.schema and orjson.loads(self.schema),
            **({"shares": [share._asdict() for share in self.shares]} if self.shares else {}),
            **({"made_by": orjson.loads(self.made_by)} if self.made_by else {}),
            **({"history": self.history} if self.history else {}),
            **({"partitioning": self.partitioning} if self.partitioning else {}),
            "shards": [
                {
                    "name": shard.name,
                    "records": shard.records,
                    "size": shard.size,
                    "codec": shard.codec,
                    "tail": shard.tail.hex(),
                    "segments": [list(segment) for segment in shard.segments],
                    **({"escapes": shard.escapes} if shard.escapes else {}),
                }
                for shard in self.shards
            ],
        }
        return orjson.dumps(document, default=list, option=orjson.OPT_APPEND_NEWLINE)

    @classmethod
    def from_json(cls, content: bytes, url: str) -> "Manifest":
        try:
            document = orjson.loads(content)
            _require(_field(document, "format", str) == FORMAT, "it is some other JSON file")
            check_format_version(url, _field(document, "version", int), VERSION)
            shards = tuple(map(_parse_shard, _field(document, "shards", list)))
            _require(
                len({shard.name for shard in shards}) == len(shards), "a shard is listed twice"
            )
            total = sum(shard.records for shard in shards)
            _require(_field(document, "records", int) == total, "the record counts do not add up")
            schema = _field(document, "schema", dict | None)
            return cls(
                _field(document, "file_format", str),
                shards,
                None if schema is None else orjson.dumps(schema),
                tuple(map(parse_share, _optional(document, "shares", list, list) or ())),
                _optional(document, "made_by", dict, orjson.dumps),
                _optional(document, "history", dict, dict),
                _optional(document, "partitioning", dict, _parse_partitioning),
            )
        except (ValueError, orjson.JSONEncodeError) as error:
            raise ManifestError(
                f"{url} is not a usable manifest: {error}. Delete it, or write it anew with "
                "`beam-tfio index`."
            ) from None


def read_manifest(entry: Entry) -> Manifest:
    return Manifest.from_json(read_all(entry), str(entry.location))


def manifest_of(names: ShardNames) -> Manifest | None:
    entry = names.manifest and stat(names.manifest)
    return read_manifest(entry) if entry else None


def _parse_partitioning(entry: object) -> Partitioning:
    records = _field(entry, "records", dict)
    written = _field(entry, "written", list)
    _require(all(map(_is_count, records.values())), "a partition has no count")
    folders = (name for path in records for name in path.removesuffix("/").split("/"))
    _require(all(map(is_partition, folders)), "a partition's folder is not named key=value")
    return Partitioning(_field(entry, "schema", dict), records, tuple(written))


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 62


def _field(parent: object, name: str, kind: type | UnionType) -> Any:
    value = parent.get(name) if isinstance(parent, dict) else None
    fits = _is_count(value) if kind is int else isinstance(value, kind)
    _require(fits, f"{name!r} is missing or has the wrong type")
    return value


def _optional(document: Any, name: str, kind: type, parse: Callable[[Any], T]) -> T | None:
    return parse(_field(document, name, kind)) if name in document else None


def parse_share(entry: Any) -> Share:
    by = tuple(map(str, _field(entry, "by", list)))
    _require(type(entry.get("seed")) is int, "a share has no seed")
    return Share(by, entry["seed"], _field(entry, "start", float), _field(entry, "stop", float))


def _parse_shard(entry: object) -> Shard:
    name = _field(entry, "name", str)
    _require(name not in ("", ".", "..") and "/" not in name, "a shard's name is not a file name")
    rows = _field(entry, "segments", list)
    _require(
        all(isinstance(row, list) and len(row) == 4 and all(map(_is_count, row)) for row in rows),
        "a segment is not four whole numbers",
    )
    shard = Shard(
        name,
        _field(entry, "records", int),
        _field(entry, "size", int),
        _field(entry, "codec", str),
        bytes.fromhex(_field(entry, "tail", str)),
        tuple(Segment(*row) for row in rows),
        _field(entry, "escapes", str | None),
    )
    segments = shard.segments
    _require(shard.codec in CODECS, "a shard's codec is unknown")
    _require(len(shard.tail) == min(TAIL_BYTES, shard.size), "a shard's tail has the wrong length")
    _require(bool(segments) and segments[0][:3] == (0, 0, 0), "a shard has no first segment")
    if len(segments) > 1:
        _require(shard.codec in (PLAIN, *DEFLATE_CODECS), f"{shard.codec} cannot be split")
        for before, after in itertools.pairwise(segments):
            _require(
                before.record < after.record
                and before.offset < after.offset
                and before.stored < after.stored < shard.size,
                "a shard's segments are out of order",
            )
    return shard
