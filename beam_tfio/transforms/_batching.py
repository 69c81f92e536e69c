"""Teaches Beam to pass our blocks between DoFns, and to open them for any other DoFn.

Beam flushes a step's outgoing batches before it calls `finish_bundle`, so elements emitted there
never reach a consumer that takes them as batches. Hence two rules in this package: a DoFn that
yields batches has no `finish_bundle`, and a DoFn that takes batches also takes single elements.
"""

import pickle
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.coders.typecoders import registry
from apache_beam.typehints.batch import BatchConverter

from beam_tfio._blocks import Block, ListBlock


class _BlockConverter(BatchConverter[Block, Any]):
    def produce_batch(self, elements: Sequence[Any]) -> Block:
        return ListBlock(list(elements))

    def explode_batch(self, batch: Block) -> Iterator[Any]:
        return iter(batch)

    def combine_batches(self, batches: Sequence[Block]) -> Block:
        return ListBlock([element for batch in batches for element in batch])

    def get_length(self, batch: Block) -> int:
        return len(batch)

    def estimate_byte_size(self, batch: Block) -> int:
        return batch.nbytes


@BatchConverter.register(name="beam_tfio")
def _converter_for(element_type: Any, batch_type: Any) -> _BlockConverter:
    if batch_type is not Block:
        raise TypeError("the batch type must be beam_tfio's Block")
    return _BlockConverter(batch_type, element_type)


class _BlockCoder(beam.coders.Coder):
    """For a block as one element. Beam samples sizes often, and would pickle it each time."""

    def encode(self, value: Block) -> bytes:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def decode(self, encoded: bytes) -> Block:
        block: Block = pickle.loads(encoded)
        return block

    def estimate_size(self, value: Block) -> int:
        return value.nbytes

    def to_type_hint(self) -> type:
        return Block


registry.register_coder(Block, _BlockCoder)


class YieldsBlocks(beam.DoFn):
    """A base for DoFns that hand blocks on as batches of `element_type`."""

    def __init__(self, element_type: Any) -> None:
        self._element_type = element_type

    def infer_output_type(self, input_type: Any) -> Any:
        return self._element_type

    def get_output_batch_type(self, input_element_type: Any) -> Any:
        return Block


class Unpack(YieldsBlocks):
    """From blocks as elements, which can cross a shuffle, to blocks as batches."""

    @beam.DoFn.yields_batches
    def process(self, block: Any) -> Iterator[Block]:
        if len(block):
            yield block
