"""What a file format provides to a sink, and the writer that cuts its output into shards."""

from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Protocol

from beam_tfio._blocks import Block
from beam_tfio._errors import OptionError
from beam_tfio.storage._codecs import Compression
from beam_tfio.storage._shard_file import Shard, ShardFile
from beam_tfio.storage._shard_names import ShardNames

_WORTH_A_HANDOVER_BYTES = 128 << 10


class OpenShard(Protocol):
    @property
    def size(self) -> int:
        """The bytes stored so far."""

    def write(self, block: Any, /) -> None: ...

    def close(self) -> Shard: ...

    def abort(self) -> None: ...


class ShardFormat(ABC):
    name: str

    def __init__(self, compression: Compression) -> None:
        self.compression = compression

    @abstractmethod
    def encode(self, block: Block) -> Block:
        """Elements in the form that this format's open shards take."""

    def open(self, names: ShardNames) -> OpenShard:
        """A new shard, under a temporary name."""
        return ShardFile(names.new_temporary(), self.compression.for_name(names.pattern))

    def reconcile(self, shards: list[Shard], names: ShardNames) -> list[Shard]:
        """Rewrites the shards that disagree with the rest of their set."""
        return shards


@dataclass(frozen=True)
class ShardLimits:
    max_records: int | None = None
    max_bytes: int | None = None
    """Before compression."""
    target_bytes: int | None = None
    """As stored, and roughly: a compressor holds some of its output back."""

    def __post_init__(self) -> None:
        limits = {
            "max_records_per_shard": self.max_records,
            "max_bytes_per_shard": self.max_bytes,
            "target_bytes_per_shard": self.target_bytes,
        }
        for name, limit in limits.items():
            if limit is not None and (not isinstance(limit, int) or limit < 1):
                raise OptionError(f"{name} must be a positive whole number, got {limit!r}.")

    def __bool__(self) -> bool:
        return self != ShardLimits()


class RollingWriter:
    """Writes encoded blocks to temporary shards, starting a new one at each limit."""

    def __init__(self, names: ShardNames, file_format: ShardFormat, limits: ShardLimits) -> None:
        self._names = names
        self._format = file_format
        self._limits = limits
        self._finished: list[Shard] = []
        self._shard: OpenShard | None = None
        self._records = 0
        self._nbytes = 0

    def write(self, block: Block) -> None:
        try:
            while len(block):
                count = self._room_for(block)
                if count == 0 and self._shard is not None:
                    self._finish_shard()
                    continue
                count = max(count, 1)  # A record over the limit gets a shard to itself.
                head, block = block.slice(0, count), block.slice(count, len(block))
                self._shard = self._shard or self._format.open(self._names)
                self._shard.write(head)
                self._records += count
                self._nbytes += head.nbytes
        except BaseException:
            self._abort_shard()
            raise

    def close(self, *, even_if_empty: bool = False) -> list[Shard]:
        try:
            if even_if_empty and not self._finished:
                self._shard = self._shard or self._format.open(self._names)
            self._finish_shard()
        except BaseException:
            self.abort()
            raise
        finished, self._finished = self._finished, []
        return finished

    def abort(self) -> None:
        self._abort_shard()

    def _abort_shard(self) -> None:
        if self._shard is not None:
            self._shard.abort()
            self._shard = None

    def _room_for(self, block: Block) -> int:
        count = len(block)
        if self._limits.max_records is not None:
            count = min(count, self._limits.max_records - self._records)
        if self._limits.max_bytes is not None:
            count = min(count, block.count_within(max(0, self._limits.max_bytes - self._nbytes)))
        if (target := self._limits.target_bytes) is not None:
            room = target - (self._shard.size if self._shard else 0)
            count = (
                min(count, max(1, block.count_within(max(room, target // 32)))) if room > 0 else 0
            )
        return count

    def _finish_shard(self) -> None:
        if self._shard is not None:
            self._finished.append(self._shard.close())
        self._shard, self._records, self._nbytes = None, 0, 0


class BackgroundWriter(RollingWriter):
    """Compresses and stores each block while the caller makes the next. A fault shows one call later."""

    def __init__(self, names: ShardNames, file_format: ShardFormat, limits: ShardLimits) -> None:
        super().__init__(names, file_format, limits)
        self._thread = ThreadPoolExecutor(1, "beam-tfio-write")
        self._writing: Future[None] | None = None

    def write(self, block: Block) -> None:
        self._catch_up()
        if block.nbytes < _WORTH_A_HANDOVER_BYTES:
            super().write(block)
        else:
            self._writing = self._thread.submit(super().write, block)

    def close(self, *, even_if_empty: bool = False) -> list[Shard]:
        self._catch_up()
        return super().close(even_if_empty=even_if_empty)

    def abort(self) -> None:
        if self._writing is not None:
            wait([self._writing])
        super().abort()

    def _catch_up(self) -> None:
        if self._writing is not None:
            self._writing.result()
