"""Handing blocks out to all workers."""

import random
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from beam_tfio._blocks import Block
from beam_tfio.transforms._spilling import spilled, values_in
from beam_tfio.transforms.runners._capabilities import shares_our_disk
from beam_tfio.transforms.runners._internals import reshuffle_per_key

_FIRST_PIECE_ROWS = 16
_PIECES_OF_EACH_SIZE = 32


class Redistribute(beam.PTransform[PCollection, PCollection]):
    """Spreads blocks over the workers. It takes and gives them as elements."""

    def expand(self, blocks: PCollection) -> PCollection:
        pieces = blocks | "Cut" >> beam.ParDo(_Cut()).with_output_types(Block)
        if not blocks.is_bounded or not shares_our_disk(blocks.pipeline):
            return pieces | ShuffleByKey(Block)
        parcels = spilled(pieces | beam.Map(_with_random_key), "Hold", int) | beam.Values()
        load = beam.FlatMap(lambda one: values_in([one])).with_output_types(Block)
        return parcels | ShuffleByKey() | "Load" >> load


class ShuffleByKey(beam.PTransform[PCollection, PCollection]):
    """A shuffle that always happens. In a batch job, Flink drops a Reshuffle that follows another."""

    def __init__(self, element_type: Any = Any) -> None:
        super().__init__()
        self._element_type = element_type

    def expand(self, elements: PCollection) -> PCollection:
        keyed = beam.typehints.Tuple[int, self._element_type]
        return (
            elements
            | beam.Map(_with_random_key).with_output_types(keyed)
            | reshuffle_per_key().with_output_types(keyed)
            | beam.Values().with_output_types(self._element_type)
        )


def _with_random_key(element: Any) -> Any:
    return random.getrandbits(31), element


class _Cut(beam.DoFn):
    """Cuts pieces that start small and grow, so a small input is spread and a big one is cheap."""

    def start_bundle(self) -> None:
        self._pieces = 0

    def process(self, block: Block) -> Iterator[Any]:
        start = 0
        while start < len(block):
            rows = _FIRST_PIECE_ROWS << min(self._pieces // _PIECES_OF_EACH_SIZE, 16)
            yield block.slice(start, min(start + rows, len(block)))
            start += rows
            self._pieces += 1
