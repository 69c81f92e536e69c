"""Putting a run's events in step order, on disk when they do not fit in memory."""

import heapq
import math
import os
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

from beam_tfio._protos.event_pb2 import Event
from beam_tfio.columns._elements import gather
from beam_tfio.events._values import TagMetadata

MEMORY_BYTES = 64 << 20
_ENTRY_OVERHEAD_BYTES = 200
_PAGE_ENTRIES = 1024
_PAGE_BYTES = 128 << 10

_Entry = tuple[int, bool, float, int, bytes]
"""(step, whether it is a summary, wall time, index in the input, serialized event)."""


def in_step_order(events: Iterable[Event], metadata: TagMetadata) -> Iterator[Event]:
    """Sorts by step, then wall time. `metadata` sees every event before the first is yielded.

    It is a merge sort: whenever the memory limit is reached, a sorted stretch is spilled to disk.
    """
    with tempfile.TemporaryFile() as spill:
        stretches: list[tuple[int, int]] = []
        entries: list[_Entry] = []
        held = 0
        for arrival, event in enumerate(events):
            for value in event.summary.value:
                metadata.of(value)
            wall_time = 0.0 if math.isnan(event.wall_time) else event.wall_time
            payload = event.SerializeToString()
            # Summaries sort last within their step. When TensorBoard reads the start of a session,
            # it discards the summaries that it has already read for that step.
            entries.append((event.step, event.HasField("summary"), wall_time, arrival, payload))
            held += len(payload) + _ENTRY_OVERHEAD_BYTES
            if held >= MEMORY_BYTES:
                stretches.append(_store(sorted(entries), spill))
                entries = []
                held = 0
        entries.sort()
        for entry in heapq.merge(entries, *(_load(spill, *stretch) for stretch in stretches)):
            yield Event.FromString(entry[-1])


def _store(entries: list[_Entry], spill: IO[bytes]) -> tuple[int, int]:
    start = spill.seek(0, os.SEEK_END)
    for page in gather(entries, _PAGE_ENTRIES, _PAGE_BYTES):
        pickle.dump(list(page), spill, pickle.HIGHEST_PROTOCOL)
    return start, spill.tell()


def _load(spill: IO[bytes], position: int, stop: int) -> Iterator[_Entry]:
    while position < stop:
        spill.seek(position)
        page = pickle.load(spill)
        position = spill.tell()
        yield from page
