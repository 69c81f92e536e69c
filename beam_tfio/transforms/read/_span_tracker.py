"""Beam's view of a span of a record file, so that a runner can split it while it is read."""

from apache_beam.io.iobase import RestrictionProgress, RestrictionTracker

from beam_tfio.records._spans import Boundary, Span


class SpanTracker(RestrictionTracker):
    """Like Beam's offset tracker; but what is split off remembers a record boundary to walk from."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self._claimed: Boundary | None = None
        self._is_done = False

    def current_restriction(self) -> Span:
        return self._span

    def try_claim(self, position: Boundary) -> bool:
        if position.stored >= self._span.stop:
            self._is_done = True
            return False
        self._claimed = position
        return True

    def try_split(self, fraction_of_remainder: float) -> tuple[Span, Span] | None:
        span = self._span
        free = self._first_unclaimed()
        cut = free + int((span.stop - free) * fraction_of_remainder)
        if self._is_done or cut >= span.stop:
            return None
        self._span = span._replace(stop=cut)
        return self._span, Span(cut, span.stop, self._claimed or span.anchor)

    def current_progress(self) -> RestrictionProgress:
        reached = self._span.stop if self._is_done else self._first_unclaimed()
        return RestrictionProgress(
            completed=reached - self._span.start, remaining=self._span.stop - reached
        )

    def check_done(self) -> None:
        if not self._is_done and self._first_unclaimed() < self._span.stop:
            raise ValueError(f"The read stopped before the end of {self._span}.")

    def is_bounded(self) -> bool:
        return True

    def _first_unclaimed(self) -> int:
        return self._span.start if self._claimed is None else self._claimed.stored + 1
