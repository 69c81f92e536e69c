"""Applying a function to each block, with the rows that it fails on named or set aside."""

from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from beam_tfio._blocks import Block, KeyedBlock
from beam_tfio._errors import DataError
from beam_tfio.columns._bad_rows import failure_of, place_of, set_apart
from beam_tfio.columns._elements import keys_apart
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.transforms._error_budget import Limits, Outcomes
from beam_tfio.transforms._gathering import (
    DoFnOutput,
    Gathering,
    GatheringForSink,
    GatherStep,
    Stamp,
    stamped,
)
from beam_tfio.transforms._upstream import upstream_of

BlockFunction = Callable[[Block, KnownTypes], Block]


class BlockDoFn(Gathering):
    """Yields blocks as elements. With a `verb`, a DataError names the row: "Cannot VERB PLACE"."""

    def __init__(
        self, function: BlockFunction, limits: Limits | None = None, verb: str | None = None
    ) -> None:
        self._function, self._limits, self._verb = function, limits, verb

    def start_bundle(self) -> None:
        super().start_bundle()
        self._outcomes = Outcomes(self._limits)

    def _process_block(self, block: Block, stamp: Stamp, types: KnownTypes) -> Iterator[DoFnOutput]:
        if self._verb is None:
            yield stamped(self._function(block, types), stamp)
            return
        for run in keys_apart(block):
            for _, part, result in set_apart(lambda some: self._function(some, types), run):
                if isinstance(result, Block):
                    yield from self._outcomes.good(len(part), stamp)
                    yield stamped(result, stamp)
                elif self._limits:
                    yield self._outcomes.bad(failure_of(part, str(result).rstrip(".")), stamp)
                else:
                    place = place_of(part) or "an element"
                    raise DataError(f"Cannot {self._verb} {place}: {str(result).rstrip('.')}.")


class _SinkBlockDoFn(GatheringForSink, BlockDoFn):
    pass


def map_blocks(
    elements: PCollection, label: str, function: BlockFunction, *, for_sink: bool = False
) -> PCollection:
    """Gives blocks as elements. For a sink they have no timestamps."""
    step = (_SinkBlockDoFn if for_sink else BlockDoFn)(function)
    argument = upstream_of(elements).argument()
    return elements | label >> GatherStep(step, argument).with_output_types(Block)


def on_values(block: Block, change: Callable[[Block], Block]) -> Block:
    """Changes a block's values. Keys stay with their rows."""
    if isinstance(block, KeyedBlock):
        return KeyedBlock(block.keys, change(block.values))
    return change(block)


def row_type_for(elements: PCollection, value_type: Any = Any) -> Any:
    """The element type of rows that are made from these elements, with any keys."""
    pair: Any = getattr(elements.element_type, "tuple_types", ())
    return beam.typehints.Tuple[pair[0], value_type] if len(pair) == 2 else Any
