"""Finding the batch size at which a model runs fastest, from the calls that it is given anyway."""

import math

FIRST_ROWS = 32
# Below this, the cost for each call still counts, so a larger batch is sure to be better.
_SHORT_CALL_SECONDS = 0.02
_LEAST_SECONDS = _SHORT_CALL_SECONDS / 8
_LONG_CALL_SECONDS = 0.5
_CALLS_TO_JUDGE = 4
_LEAST_GAIN = 1.02


class BatchSize:
    """Raises the batch size for as long as that raises the throughput.

    While calls are short, the size grows after each one. After that it doubles, and each size is
    timed over several calls. If doubling gained too little, the size goes back and stays there:
    past some size a model slows down, because its tensors no longer fit the processor's cache.
    """

    def __init__(self, ceiling: int, *, unit: int = 1, is_fixed: bool = False) -> None:
        self.rows = ceiling if is_fixed else min(FIRST_ROWS * unit, max(ceiling, unit))
        self._ceiling = ceiling
        self._seconds: list[float] = []
        self._seconds_at_half: float | None = None

    def observe(self, rows: int, seconds: float) -> None:
        if rows != self.rows or (self.rows >= self._ceiling and self._seconds_at_half is None):
            return
        self._seconds.append(seconds)
        # The minimum is the best estimate, because other work on the machine only ever adds time.
        best = min(self._seconds)
        if best < _SHORT_CALL_SECONDS:
            # The factor is chosen so that the next call takes at most twice _SHORT_CALL_SECONDS,
            # even if the time is proportional to the rows.
            doublings = math.log2(2 * _SHORT_CALL_SECONDS / max(best, _LEAST_SECONDS))
            self._grow(1 << int(doublings), None)
        elif len(self._seconds) < _CALLS_TO_JUDGE:
            return
        elif self._seconds_at_half and best * _LEAST_GAIN > 2 * self._seconds_at_half:
            self.cap(self.rows // 2)
        elif 2 * best > _LONG_CALL_SECONDS or 2 * self.rows > self._ceiling:
            self.cap(self.rows)
        else:
            self._grow(2, best)

    def cap(self, rows: int) -> None:
        self.rows = self._ceiling = rows
        self._seconds = []
        self._seconds_at_half = None

    def hold_below(self, rows: int) -> None:
        if self.rows > rows:
            self.cap(rows)

    def _grow(self, factor: int, seconds: float | None) -> None:
        self.rows = min(factor * self.rows, self._ceiling)
        self._seconds = []
        self._seconds_at_half = seconds
