"""A logdir as an unbounded source.

`FollowLogdir` is a splittable DoFn whose restriction holds the state of each run's reader. Each
call of `process` polls the logdir once. It claims a reader's new state before it emits that
reader's rows, and at the end asks the runner to call it again after the poll interval.
"""

import pickle
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import apache_beam as beam
from apache_beam.io.iobase import RestrictionProgress, RestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Duration, Timestamp

from beam_tfio.columns._elements import in_batches
from beam_tfio.datasets._patterns import InputPatterns
from beam_tfio.events._selection import EventFilter
from beam_tfio.events.reading._event_file import EventReadOptions
from beam_tfio.events.reading._following import Polling, poll, warn_of_nothing


@dataclass
class _Progress:
    readers: dict[str, bytes] = field(default_factory=dict)
    """A pickled snapshot of each run's reader. A live reader could move past what was claimed."""
    last_data_at: float | None = None
    is_done: bool = False


class _Tracker(RestrictionTracker):
    """Tracks a followed logdir.

    A position is `(pickled readers by run, time of the last data)`. Claiming None ends the stream.
    """

    def __init__(self, progress: _Progress) -> None:
        self._progress = replace(progress, readers=dict(progress.readers))

    def current_restriction(self) -> _Progress:
        return self._progress

    def try_claim(self, position: tuple[dict[str, bytes], float] | None) -> bool:
        if position is None:
            self._progress.is_done = True
        elif not self._progress.is_done:
            self._progress.readers.update(position[0])
            self._progress.last_data_at = position[1]
        return not self._progress.is_done

    def try_split(self, fraction_of_remainder: float) -> tuple[_Progress, _Progress] | None:
        if fraction_of_remainder or self._progress.is_done:
            return None
        rest = self._progress
        self._progress = _Progress(is_done=True)
        return self._progress, rest

    def check_done(self) -> None:
        if not self._progress.is_done:
            raise ValueError("The logdir is still being followed.")

    def current_progress(self) -> RestrictionProgress:
        return RestrictionProgress(completed=1, remaining=int(not self._progress.is_done))

    def is_bounded(self) -> bool:
        return False


class _Restrictions(beam.RestrictionProvider):
    def initial_restriction(self, element: Any) -> _Progress:
        return _Progress()

    def create_tracker(self, restriction: _Progress) -> _Tracker:
        return _Tracker(restriction)

    def restriction_size(self, element: Any, restriction: _Progress) -> int:
        return int(not restriction.is_done)


_TRACKER = beam.DoFn.RestrictionParam(_Restrictions())
_WATERMARK = beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider())


class FollowLogdir(beam.DoFn):
    """Polls a logdir, and stamps the rows with the time at which they were read.

    With the events' own wall times as timestamps, Beam would treat an old run as late data.
    """

    def __init__(
        self,
        inputs: InputPatterns,
        selection: EventFilter,
        reading: EventReadOptions,
        polling: Polling,
    ) -> None:
        self._inputs = inputs
        self._selection = selection
        self._reading = reading
        self._polling = polling

    @beam.DoFn.unbounded_per_element()
    def process(
        self, _: bytes, tracker: Any = _TRACKER, watermark: Any = _WATERMARK
    ) -> Iterator[Any]:
        progress = tracker.current_restriction()
        logdirs = self._inputs.locations()
        readers = {run: pickle.loads(state) for run, state in progress.readers.items()}
        is_first = progress.last_data_at is None
        looked_at = time.time()
        last_data_at = progress.last_data_at or looked_at
        now = max(Timestamp.of(looked_at), watermark.current_watermark() or Timestamp(0))
        watermark.set_watermark(now)
        for run, blocks in poll(logdirs, self._selection, self._reading, readers):
            last_data_at = time.time()
            if not tracker.try_claim(({run: pickle.dumps(readers[run])}, last_data_at)):
                return
            for block in blocks:
                yield from (TimestampedValue(batch, now) for batch in in_batches(block))
        if is_first:
            warn_of_nothing(logdirs, self._selection, readers)
        if self._polling.has_timed_out(looked_at - last_data_at):
            tracker.try_claim(None)
        # A reader also moves with no rows, when it reaches the end of a file.
        elif tracker.try_claim(
            ({run: pickle.dumps(r) for run, r in readers.items()}, last_data_at)
        ):
            tracker.defer_remainder(Duration(self._polling.poll_interval))
