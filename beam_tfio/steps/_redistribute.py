"""Handing blocks out to all workers."""

from collections.abc import Iterator

from beam_tfio._blocks import Block
from beam_tfio.steps._step import Context, Result, RunningStep, Step

_FIRST_PIECE_ROWS = 16
_PIECES_OF_EACH_SIZE = 32
_MOST_PIECE_BYTES = 16 << 20


class Redistribute(Step):
    """Its running form cuts the blocks, and the runner then shuffles the pieces."""

    can_set_rows_aside = False
    keeps_elements = True
    needs_all_rows = True

    def start(self, *, is_tolerant: bool) -> RunningStep:
        return _Cutting()


class _Cutting(RunningStep):
    """Cuts blocks into pieces, whose size doubles at intervals.

    Small pieces at first let even a small input reach many workers. Larger pieces later keep the
    number of shuffled elements low for a large input.
    """

    def __init__(self) -> None:
        self._pieces = 0

    def process(self, block: Block, context: Context) -> Iterator[Result]:
        start = 0
        while start < len(block):
            doublings = min(self._pieces // _PIECES_OF_EACH_SIZE, 16)
            rows = _FIRST_PIECE_ROWS << doublings
            piece = block.slice(start, min(start + rows, len(block)))
            if piece.nbytes > _MOST_PIECE_BYTES:
                piece = piece.slice(0, max(1, piece.count_within(_MOST_PIECE_BYTES)))
            yield Result(context, [piece])
            start += len(piece)
            self._pieces += 1
