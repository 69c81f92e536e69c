"""Handing blocks out to all workers."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_tfio._blocks import Block

_FIRST_PIECE_ROWS = 16
_PIECES_OF_EACH_SIZE = 32


class Redistribute(beam.PTransform[Any, Any]):
    """Takes and gives blocks as elements."""

    def expand(self, blocks: Any) -> Any:
        return (
            blocks
            | "Cut" >> beam.ParDo(_Cut()).with_output_types(Block)
            | beam.Reshuffle().with_output_types(Block)
        )


class _Cut(beam.DoFn):
    """Pieces start small and grow: a small input is still spread, and a big one costs little."""

    def start_bundle(self) -> None:
        self._pieces = 0

    def process(self, block: Any) -> Iterator[Any]:
        start = 0
        while start < len(block):
            rows = _FIRST_PIECE_ROWS << min(self._pieces // _PIECES_OF_EACH_SIZE, 16)
            yield block.slice(start, min(start + rows, len(block)))
            start += rows
            self._pieces += 1
