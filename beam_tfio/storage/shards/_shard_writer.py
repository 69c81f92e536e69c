"""What a file format provides to a sink, and the writer that cuts its output into shards."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

from beam_tfio._blocks import LARGE_BYTES, Block
from beam_tfio._errors import check_whole_number
from beam_tfio._threads import OrderedQueue, map_concurrently
from beam_tfio.storage._codecs import Compression
from beam_tfio.storage._prefetch import SMALL_FILE_BYTES
from beam_tfio.storage.shards._shard_file import Shard, ShardFile
from beam_tfio.storage.shards._shard_names import ShardNames

_WORTH_A_HANDOVER_BYTES = 128 << 10
# How many bytes may be queued for the background thread. A Parquet row group or a part of an upload
# is written in one burst, so those get a longer queue, which lets the caller go on meanwhile.
_WAITING_BYTES = 8 << 20
_WAITING_BYTES_FOR_BURSTS = 32 << 20
_UPLOADS_AT_ONCE = 8


class OpenShard(Protocol):
    @property
    def size(self) -> int:
        """The bytes stored so far."""

    def write(self, block: Any, /) -> None: ...

    def close(self) -> Shard: ...

    def abort(self) -> None: ...


class ShardFormat(ABC):
    name: str
    writes_in_bursts = False
    has_manifest = False
    """Whether a manifest will list the shards, and so can tell their reader more."""

    def __init__(self, compression: Compression) -> None:
        self.compression = compression

    @abstractmethod
    def encode(self, block: Block) -> Block:
        """Elements in the form that this format's open shards take."""

    def open(self, names: ShardNames) -> OpenShard:
        """A new shard, under a temporary name."""
        return ShardFile(names.new_temporary(), self.compression.for_name(names.pattern))

    def complete(
        self, shards: list[Shard], count: int, names: ShardNames, schema: object
    ) -> list[Shard]:
        """Returns the shards of a complete set, adding empty ones until there are `count`.

        A format whose shards must have the same columns also makes them agree here.

        `schema` is the Arrow schema of the rows, if that is known.
        """
        empty = map_concurrently(lambda _: closed(self.open(names)), range(count - len(shards)))
        return shards + empty


@dataclass(frozen=True)
class ShardLimits:
    max_records: int | None = None
    max_bytes: int | None = None
    """Before compression."""
    target_bytes: int | None = None
    """As stored, and roughly: a compressor holds some of its output back."""

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None:
                check_whole_number(f"{name}_per_shard", limit, 1)

    def __bool__(self) -> bool:
        return self != ShardLimits()


class RollingWriter:
    """Writes encoded blocks to temporary shards, starting a new one at each limit."""

    def __init__(self, names: ShardNames, file_format: ShardFormat, limits: ShardLimits) -> None:
        self._names = names
        self._format = file_format
        self._limits = limits
        self._finished: list[Shard] = []
        self._uploads: OrderedQueue[Shard] = OrderedQueue(_UPLOADS_AT_ONCE, "upload")
        self._shard: OpenShard | None = None
        self._records = 0
        self._nbytes = 0

    def write(self, block: Block) -> None:
        try:
            while len(block):
                count = self._room_for(block)
                if count == 0 and self._shard is not None:
                    self.end_shard()
                    continue
                count = max(count, 1)  # A record over the limit gets a shard to itself.
                head = block if count == len(block) else block.slice(0, count)
                block = block.slice(count, len(block))
                self._shard = self._shard or self._format.open(self._names)
                self._shard.write(head)
                self._records += count
                self._nbytes += head.nbytes
        except BaseException:
            self._abort_shard()
            raise

    @property
    def shards_ended(self) -> int:
        return len(self._finished) + len(self._uploads)

    def end_shard(self) -> None:
        """What comes next starts a new shard."""
        shard = self._shard
        self._shard = None
        self._records = self._nbytes = 0
        if shard is None:
            return
        # A small upload is mostly waiting for the answer, so several run at once.
        is_small_upload = shard.size <= SMALL_FILE_BYTES and not self._names.directory.is_local
        try:
            self._await_uploads(_UPLOADS_AT_ONCE - 1 if is_small_upload else 0)
        except BaseException:
            shard.abort()
            raise
        if is_small_upload:
            self._uploads.submit(closed, shard)
        else:
            self._finished.append(closed(shard))

    def close(self) -> list[Shard]:
        try:
            self.end_shard()
            self._await_uploads(0)
        except BaseException:
            self.abort()
            raise
        finished = self._finished
        self._finished = []
        return finished

    def abort(self) -> None:
        self._abort_shard()
        self._uploads.stop(cancel=False)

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
            if room <= 0:
                return 0
            # Writes are not cut below 1/32 of the target, so that they do not become tiny near it.
            step_bytes = max(room, target // 32)
            count = min(count, max(1, block.count_within(step_bytes)))
        return count

    def _await_uploads(self, left_running: int) -> None:
        for shard in self._uploads.results(leaving=left_running):
            self._finished.append(shard)


def closed(shard: OpenShard) -> Shard:
    try:
        return shard.close()
    except BaseException:
        shard.abort()
        raise


class BackgroundWriter(RollingWriter):
    """Compresses and stores each block while the caller makes the next. A fault shows in a later call."""

    def __init__(self, names: ShardNames, file_format: ShardFormat, limits: ShardLimits) -> None:
        super().__init__(names, file_format, limits)
        self._writes: OrderedQueue[None] = OrderedQueue(1, "write")
        has_bursts = file_format.writes_in_bursts or not names.prefix.is_local
        self._room = _WAITING_BYTES_FOR_BURSTS if has_bursts else _WAITING_BYTES

    def write(self, block: Block) -> None:
        nbytes = block.nbytes
        self._writes.wait(leaving=self._room - nbytes)
        # A small block is not worth passing to the thread, and a very large one is not queued, to
        # save memory. Both are written directly, unless earlier blocks are still queued.
        if not self._writes and not _WORTH_A_HANDOVER_BYTES <= nbytes < LARGE_BYTES:
            super().write(block)
        else:
            self._writes.submit(super().write, block, weight=max(nbytes, _WORTH_A_HANDOVER_BYTES))

    def end_run(self) -> None:
        """What comes next starts a new shard."""
        self._writes.wait()
        self.end_shard()

    def close(self) -> list[Shard]:
        self._writes.wait()
        return super().close()

    def abort(self) -> None:
        self._writes.stop()
        super().abort()
