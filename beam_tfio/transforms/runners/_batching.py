"""Teaches Beam to pass our blocks between DoFns, and to open them for any other DoFn.

Beam flushes a step's outgoing batches before it calls `finish_bundle`, so elements emitted there
never reach a consumer that takes them as batches. Hence two rules in this package: a DoFn that
yields batches has no `finish_bundle`, and a DoFn that takes batches also takes single elements.
"""

import itertools
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.coders.typecoders import registry
from apache_beam.pvalue import PCollection
from apache_beam.typehints.batch import BatchConverter
from apache_beam.typehints.typehints import DictConstraint, normalize

from beam_tfio._blocks import Block, ListBlock
from beam_tfio.columns._elements import as_batch
from beam_tfio.columns.conversion._frames import from_frame, to_frame
from beam_tfio.transforms.runners import _internals
from beam_tfio.transforms.runners._capabilities import runner_name


class _BlockConverter(BatchConverter[Any, Any]):
    def produce_batch(self, elements: Iterable[Any]) -> Block:
        return ListBlock(list(elements))

    def explode_batch(self, batch: Block) -> Iterator[Any]:
        # Unlike `iter(batch)`, this converts the block only when its first element is requested.
        return itertools.chain.from_iterable([batch])

    def combine_batches(self, batches: Sequence[Block]) -> Block:
        return ListBlock([element for batch in batches for element in batch])

    def get_length(self, batch: Block) -> int:
        return len(batch)

    def estimate_byte_size(self, batch: Block) -> int:
        return batch.nbytes

    def __eq__(self, producer: object) -> bool:
        """Beam passes a batch on unconverted if the consumer's converter equals the producer's.

        Our DoFns accept a pyarrow.Table as well as a Block, so both converters count as equal.
        """
        return isinstance(producer, (_BlockConverter, _TableConverter))

    def __hash__(self) -> int:
        return hash(Block)


class _TableConverter(BatchConverter[Any, Any]):
    """Converts batches for a user's DoFn whose `process_batch` takes or gives a pyarrow.Table.

    Beam converts a batch by way of its elements, so the table's types come from their values.
    """

    def produce_batch(self, elements: Iterable[Any]) -> pa.Table:
        return to_frame(as_batch(ListBlock(list(elements))).typed(), "arrow")

    def explode_batch(self, batch: pa.Table) -> Iterator[Any]:
        return iter(from_frame(batch))

    def combine_batches(self, batches: Sequence[pa.Table]) -> pa.Table:
        return pa.concat_tables(batches, promote_options="permissive")

    def get_length(self, batch: pa.Table) -> int:
        return len(batch)

    def estimate_byte_size(self, batch: pa.Table) -> int:
        return int(batch.nbytes)

    def __eq__(self, producer: object) -> bool:
        return isinstance(producer, _TableConverter)

    def __hash__(self) -> int:
        return hash(pa.Table)


def _converter_for(element_type: Any, batch_type: Any) -> Any:
    if batch_type is Block:
        return _BlockConverter(batch_type, element_type)
    # Beam has a converter of its own for rows with a Beam schema.
    is_dict = isinstance(element_type, DictConstraint)
    if batch_type is pa.Table and (is_dict or element_type == beam.typehints.Any):
        return _TableConverter(batch_type, element_type)
    raise TypeError("the batch type must be beam_tfio's Block, or a pyarrow.Table of dicts")


class _BlockCoder(beam.coders.Coder):
    """Codes a block as one element. Beam samples sizes often, and its own coder would pickle each."""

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
BatchConverter.register(name="beam_tfio")(_converter_for)


def unpack(blocks: PCollection, element_type: Any, label: str = "Unpack") -> PCollection:
    """Turns blocks as elements, which can cross a shuffle, into Beam batches."""
    is_direct = runner_name(blocks.pipeline).endswith("DirectRunner")
    takes_batches = not is_direct or _internals.teach_bundle_based_runner(_explode)
    opening = _AsBatches(element_type) if takes_batches else _AsElements(element_type)
    return blocks | label >> beam.ParDo(opening)


def _explode(batch: Any) -> Iterator[Any]:
    if not isinstance(batch, (Block, pa.Table)):
        raise TypeError("BundleBasedDirectRunner does not support batched DoFns.")
    return iter(batch if isinstance(batch, Block) else from_frame(batch))


class _AsElements(beam.DoFn):
    def __init__(self, element_type: Any) -> None:
        self._element_type = normalize(element_type)

    def infer_output_type(self, input_type: Any) -> Any:
        return self._element_type

    def process(self, block: Any) -> Iterable[Any]:
        yield from block


class _AsBatches(_AsElements):
    def setup(self) -> None:
        _internals.hide_rebatching_warning(Block)

    def get_output_batch_type(self, input_element_type: Any) -> Any:
        return Block

    @beam.DoFn.yields_batches
    def process(self, block: Any) -> Iterator[Block]:
        if len(block):
            yield block
