"""Limit."""

from collections.abc import Iterable, Iterator

import apache_beam as beam
from apache_beam.pvalue import PCollection

from beam_tfio._blocks import Block
from beam_tfio._errors import OptionError, check_whole_number
from beam_tfio.columns._bad_rows import sources_of
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.transforms._gathering import DoFnOutput, GatheringForSink, Stamp, stamped
from beam_tfio.transforms._upstream import in_global_window, unpack, upstream_of


class Limit(beam.PTransform[PCollection, PCollection]):
    """Keeps `count` elements: the first by file name and place, where they still know those.

    After a Shuffle they are the first of its order. One worker holds them all.
    """

    def __init__(self, count: int) -> None:
        super().__init__()
        check_whole_number("A limit", count)
        self._count = count

    def expand(self, elements: PCollection) -> PCollection:
        if not elements.is_bounded:
            raise OptionError("Limit needs all of its input, so that must be bounded.")
        upstream = upstream_of(elements)
        of_bundle = beam.ParDo(_First(self._count)).with_output_types(tuple[int, Block])
        of_all = beam.FlatMap(lambda group, count: _first(group[1], count), self._count)
        blocks = (
            in_global_window(elements)
            | "FirstOfBundle" >> of_bundle
            | "Together" >> beam.GroupByKey()
            | "First" >> of_all.with_output_types(Block)
        )
        return unpack(blocks, elements.element_type, lambda: upstream)


class _First(GatheringForSink):
    def __init__(self, count: int) -> None:
        self._count = count

    def start_bundle(self) -> None:
        super().start_bundle()
        self._held: list[Block] = []

    def _process_block(self, block: Block, stamp: Stamp, types: KnownTypes) -> Iterable[DoFnOutput]:
        self._held.append(block)
        self._stamp = stamp
        if sum(map(len, self._held)) > 2 * self._count:
            self._held = list(_first(self._held, self._count))
        return ()

    def _finish(self) -> Iterable[DoFnOutput]:
        return [stamped((0, block), self._stamp) for block in _first(self._held, self._count)]


def _first(blocks: Iterable[Block], count: int) -> Iterator[Block]:
    for block in sorted(blocks, key=_place):
        if count <= 0:
            return
        head = block.slice(0, min(count, len(block)))
        head.rank = block.rank
        yield head
        count -= len(head)


def _place(block: Block) -> tuple[float, str, int]:
    sources = None if block.rank else sources_of(block.slice(0, 1))
    file, offset = next(iter(sources)) if sources else ("", 0)
    return block.rank.start if block.rank else 0, file, offset
