"""Keeping fewer of each tag's values."""

import array
import collections
import itertools
import pickle
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from beam_tfio._protos.event_pb2 import Event
from beam_tfio.columns._elements import gather
from beam_tfio.events._values import TagMetadata, kind_of, scalar_in, tag_of

MIN_POINTS = 4


def every_nth(events: Iterable[Event], every: int) -> Iterator[Event]:
    """Keeps each tag's first value, every Nth after it, and its last."""
    seen: collections.Counter[str] = collections.Counter()
    last_dropped: dict[str, Event] = {}
    for event in events:
        values = event.summary.value
        dropped = []
        for index, value in enumerate(values):
            tag = tag_of(value)
            last_dropped.pop(tag, None)
            if seen[tag] % every and kind_of(value.metadata) != "hparams":
                dropped.append(index)
                last_dropped[tag] = Event(wall_time=event.wall_time, step=event.step)
                last_dropped[tag].summary.value.append(value)
            seen[tag] += 1
        for index in reversed(dropped):
            del values[index]
        if values or not dropped:
            yield event
    yield from sorted(last_dropped.values(), key=lambda event: event.step)


def at_most(events: Iterable[Event], points: int, metadata: TagMetadata) -> Iterator[Event]:
    """Keeps at most `points` values of each tag, and all hyperparameters.

    The choice depends on all of a tag's values, so there are two passes. The first spills the
    events to disk, and holds only their numbers in memory. The second reads and filters them.
    """
    numbers: dict[str, array.array[float]] = collections.defaultdict(lambda: array.array("d"))

    def noted(event: Event) -> bytes:
        for value in event.summary.value:
            kind = kind_of(metadata.of(value))
            number = None
            if kind == "scalar":
                number = scalar_in(value.tensor) if value.HasField("tensor") else value.simple_value
            if kind != "hparams":
                numbers[tag_of(value)].append(np.nan if number is None else number)
        return event.SerializeToString()

    with tempfile.TemporaryFile() as spill:
        pages = 0
        for page in gather(map(noted, events)):
            pickle.dump(list(page), spill)
            pages += 1
        keeps = {tag: iter(_kept(np.asarray(values), points)) for tag, values in numbers.items()}
        spill.seek(0)
        for payload in itertools.chain.from_iterable(pickle.load(spill) for _ in range(pages)):
            event = Event.FromString(payload)
            values = event.summary.value
            kept = [tag_of(v) not in keeps or next(keeps[tag_of(v)], True) for v in values]
            for index in reversed(range(len(kept))):
                if not kept[index]:
                    del values[index]
            if values or not kept:
                yield event


def _kept(values: NDArray[np.float64], points: int) -> NDArray[np.bool_]:
    """Returns a mask of the values to keep.

    These are the first, the last, and the lowest and highest of each stretch between them. If all
    values are NaN, as for a tag that is no scalar, evenly spaced ones are kept.
    """
    keep = np.full(len(values), len(values) <= points)
    is_nan = np.isnan(values)
    if keep.all() or is_nan.all():
        keep[np.linspace(0, len(values) - 1, min(points, len(values))).round().astype(int)] = True
        return keep
    keep[[0, -1]] = True
    if is_nan.any() and points > MIN_POINTS:
        keep[is_nan.argmax()] = True  # Where the run diverged.
    stretches = (points - keep.sum()) // 2
    for indices in np.array_split(np.arange(1, len(values) - 1), stretches):
        if len(numbered := indices[~is_nan[indices]]):
            keep[numbered[[values[numbered].argmin(), values[numbered].argmax()]]] = True
    return keep
