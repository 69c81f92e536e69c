"""Loader: one epoch's batches for one host, with a position that can be saved."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

import pyarrow as pa

from beam_tfio._errors import OptionError, check_format_version, check_whole_number
from beam_tfio._threads import prefetched
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._joining import concat_batches
from beam_tfio.columns._schema import select
from beam_tfio.columns.conversion._frames import BATCH_FORMATS
from beam_tfio.datasets.access._batches import RowStream, as_frames, in_multiples
from beam_tfio.datasets.access._order import Order

STATE_FORMAT = "beam-tfio-loader"
# Any change to the order of the rows needs a new version, or a saved position would mean other rows.
STATE_VERSION = 1


class RowSource(Protocol):
    """A dataset or a mixture."""

    @property
    def schema(self) -> pa.Schema: ...

    @property
    def count(self) -> int:
        """The rows of an epoch, for all hosts together."""

    @property
    def fingerprint(self) -> str: ...

    def share_sizes(self, order: Order) -> tuple[int, int, int]:
        """The rows of this host, and the least and the most that any host has."""

    def rows(self, columns: tuple[str, ...] | None, order: Order, start: int) -> Iterator[RowBatch]:
        """A host's rows, from its row `start` on."""


@dataclass(frozen=True)
class Epoch:
    """Cuts a host's rows into as many batches as every other host has."""

    source: RowSource
    columns: tuple[str, ...] | None
    order: Order
    batch_size: int
    drop_remainder: bool

    @property
    def batch_count(self) -> int:
        _, least, most = self.source.share_sizes(self.order)
        return least // self.batch_size if self.drop_remainder else -(-most // self.batch_size)

    def blocks_from(self, batch: int) -> Iterator[RowBatch]:
        """Each block holds whole batches, or one short batch."""
        size = self.batch_size
        if self.order.hosts == 1 and batch == 0:
            # This needs no count of the rows, which could take a pass of its own.
            blocks = in_multiples(self.source.rows(self.columns, self.order, 0), size)
            yield from (rows for rows in blocks if len(rows) >= size or not self.drop_remainder)
            return
        batches = self.batch_count
        if batch >= batches:
            return
        own = min(self.source.share_sizes(self.order)[0], batches * size)
        # Every host must give the same number of batches, but shares can differ by one row. If this
        # host's rows would run out one batch early, it holds back its last row for the final batch.
        # If it has no row to spare, the final batch is empty.
        is_short = own <= (batches - 1) * size
        held_back = int(is_short and own > 0 and size > 1)
        start = min(batch * size, own - held_back)
        rows = RowStream(self.source.rows(self.columns, self.order, start))
        yield from in_multiples(rows.take(own - held_back - start), size)
        if is_short:
            no_rows = RowBatch.empty(select(self.source.schema, self.columns))
            yield concat_batches([no_rows, *rows.take(held_back)])
        if not self.drop_remainder:
            rows.finish()


def checked_order(
    batch_size: int, shuffle: int | None, shard: tuple[int, int] | None, epoch: int
) -> Order:
    check_whole_number("batch_size", batch_size, 1)
    check_whole_number("epoch", epoch, 0)
    if shuffle is not None and (type(shuffle) is not int or shuffle < 0):
        raise OptionError(f"shuffle is a seed, such as 0, or None; got {shuffle!r}.")
    if shard is not None and not (
        isinstance(shard, (tuple, list)) and len(shard) == 2 and 0 <= shard[0] < shard[1]
    ):
        raise OptionError(f"shard is (index, count), with the index from 0; got {shard!r}.")
    host, hosts = shard or (0, 1)
    return Order(shuffle, epoch, int(host), int(hosts))


class Loader:
    """An iterator over one epoch's batches, which `batches` gives. They are read ahead in a thread."""

    def __init__(self, epoch: Epoch, batch_format: str) -> None:
        if batch_format not in BATCH_FORMATS:
            raise OptionError(
                f"batch_format must be one of {', '.join(BATCH_FORMATS)}; got {batch_format!r}."
            )
        select(epoch.source.schema, epoch.columns)  # Refuses a name that the rows lack.
        self._epoch = epoch
        self._batch_format = batch_format
        self._position = 0
        self._batches: Iterator[Any] | None = None

    @property
    def batch_count(self) -> int:
        """The batches of the whole epoch. It is the same on every host."""
        return self._epoch.batch_count

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._batches is None:
            self._batches = _batches_from(self._position, self._epoch, self._batch_format)
        try:
            batch = next(self._batches)
        except StopIteration:
            raise
        except BaseException:
            # A generator that has raised is finished, which would look like the end of the epoch.
            # Drop it, so that the next call retries this batch.
            self._batches = None
            raise
        self._position += 1
        return batch

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches that have been taken, as small JSON. It serves every host."""
        epoch = self._epoch
        return {
            "format": STATE_FORMAT,
            "version": STATE_VERSION,
            "data": epoch.source.fingerprint,
            "shuffle": epoch.order.seed,
            "epoch": epoch.order.epoch,
            "hosts": epoch.order.hosts,
            "batch_size": epoch.batch_size,
            "drop_remainder": epoch.drop_remainder,
            "batches": self._position,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a saved position. The data and the loader's arguments must be the same."""
        if not isinstance(state, Mapping) or state.get("format") != STATE_FORMAT:
            raise OptionError("That is not a loader's state. Pass what state_dict gave.")
        check_format_version("The loader's state", state["version"], STATE_VERSION)
        own = self.state_dict()
        if state["data"] != own["data"]:
            raise OptionError(
                "The state was saved for other data, or the files have changed. Open the same "
                "files, or start the epoch again."
            )
        for name in ("shuffle", "epoch", "hosts", "batch_size", "drop_remainder"):
            if state[name] != own[name]:
                raise OptionError(
                    f"The state was saved with {name}={state[name]}, and this loader has "
                    f"{name}={own[name]}. Make the loader with the saved value."
                )
        check_whole_number("The state's batches", state["batches"], 0)
        self._position = state["batches"]
        self._batches = None


def _batches_from(position: int, epoch: Epoch, batch_format: str) -> Generator[Any, None, None]:
    for frames in prefetched(
        as_frames(epoch.blocks_from(position), epoch.batch_size, batch_format)
    ):
        yield from frames
