"""A base for DoFns that work on blocks, whether blocks or single elements arrive."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.utils.windowed_value import WindowedValue

from beam_tfio._blocks import Block, ElementBuffer

Stamp = tuple[Any, Any, Any]
"""An element's timestamp, window and pane."""


def stamped(value: Any, stamp: Stamp) -> WindowedValue:
    timestamp, window, pane = stamp
    return WindowedValue(value, timestamp, (window,), pane)


class Gathering(beam.DoFn):
    """Each result keeps the timestamp, window and pane of the element that it came from."""

    @abstractmethod
    def _process_block(self, block: Block, stamp: Stamp) -> Iterable[Any]:
        """Yields WindowedValues."""

    def _finish(self) -> Iterable[Any]:
        return ()

    def start_bundle(self) -> None:
        self._buffer = ElementBuffer()
        self._stamp: Stamp = (None, None, None)

    def process(
        self,
        element: Any,
        timestamp: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        pane: Any = beam.DoFn.PaneInfoParam,
    ) -> Iterator[Any]:
        stamp = (timestamp, window, pane)
        if self._buffer and stamp != self._stamp:
            yield from self._drain()
        self._stamp = stamp
        if self._buffer.add(element):
            yield from self._drain()

    @beam.DoFn.yields_elements
    def process_batch(
        self,
        block: Block,
        timestamp: Any = beam.DoFn.TimestampParam,
        window: Any = beam.DoFn.WindowParam,
        pane: Any = beam.DoFn.PaneInfoParam,
    ) -> Iterator[Any]:
        yield from self._drain()
        yield from self._process_block(block, (timestamp, window, pane))

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._drain()
        yield from self._finish()

    def _drain(self) -> Iterable[Any]:
        return self._process_block(self._buffer.take(), self._stamp) if self._buffer else ()


def map_blocks(elements: Any, label: str, function: Callable[[Block], Block]) -> Any:
    """Gives blocks as elements."""
    return elements | label >> beam.ParDo(_MapBlocks(function)).with_output_types(Block)


class _MapBlocks(Gathering):
    def __init__(self, function: Callable[[Block], Block]) -> None:
        self._function = function

    def _process_block(self, block: Block, stamp: Stamp) -> Iterator[Any]:
        yield stamped(self._function(block), stamp)
