"""Joining blocks end to end."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import (
    BLOCK_BYTES,
    BLOCK_ROWS,
    Block,
    Indices,
    KeyedBlock,
    ListBlock,
    PackedBlock,
    bounds_of,
)
from beam_tfio._grouping import Grouper
from beam_tfio.columns._batch import RowBatch, concat_columns
from beam_tfio.records._block import RecordBlock, SourceBlock

T = TypeVar("T")


def layout_of(block: Block) -> object:
    """A value that is equal for blocks that can be joined with no change of type."""
    if isinstance(block, KeyedBlock):
        return layout_of(block.values)
    return type(block), getattr(block, "schema", None)


def concat(blocks: Sequence[Block]) -> Block:
    """Joins blocks end to end.

    If the blocks are of different classes, or hold records with different schemas, the result is a
    ListBlock of their individual elements.
    """
    parts: Any = blocks
    first = blocks[0]
    if len(blocks) == 1:
        return first
    if all(isinstance(block, type(first)) for block in blocks):
        if isinstance(first, RowBatch):
            return concat_batches(parts)
        if isinstance(first, KeyedBlock):
            return KeyedBlock(concat([b.keys for b in parts]), concat([b.values for b in parts]))
        if isinstance(first, SourceBlock) and (sources := joined_sources(parts)):
            return sources
        if isinstance(first, RecordBlock) and len({block.schema for block in parts}) == 1:
            has_no_gap = all(follows(*pair) for pair in itertools.pairwise(parts))
            origin = first.origin if has_no_gap else None
            return RecordBlock(*_packed_together(parts), origin, first.schema)
        if type(first) is PackedBlock:
            return PackedBlock(*_packed_together(parts))
    return ListBlock(list(itertools.chain.from_iterable(blocks)))


def _packed_together(blocks: Sequence[PackedBlock]) -> tuple[bytes, Indices]:
    lengths = np.concatenate([np.diff(block.bounds) for block in blocks])
    return b"".join(block.contents() for block in blocks), bounds_of(lengths)


def follows(first: Block, second: Block) -> bool:
    """Whether they are records of one file, with none between them."""
    if isinstance(first, KeyedBlock) and isinstance(second, KeyedBlock):
        return follows(first.values, second.values)
    if not isinstance(first, RecordBlock) or not isinstance(second, RecordBlock):
        return False
    return first.origin is not None and first.origin_of(len(first)) == second.origin


def concat_batches(batches: Sequence[RowBatch]) -> RowBatch:
    if len(batches) == 1:
        return batches[0]
    schema = batches[0].schema
    sources = joined_sources([batch.sources for batch in batches])
    if len(schema) and all(batch.schema.equals(schema) for batch in batches):
        rows = pa.concat_arrays([batch.data.to_struct_array() for batch in batches])
        return type(batches[0])(pa.RecordBatch.from_struct_array(rows), sources)
    names = dict.fromkeys(name for batch in batches for name in batch.columns)
    columns = {
        name: concat_columns([b.columns.get(name, pa.nulls(len(b))) for b in batches], name)
        for name in names
    }
    return type(batches[0]).of(columns, sum(map(len, batches)), sources)


def small_batches_joined(items: Iterable[T]) -> Iterator[T | RowBatch]:
    """Joins small batches, since each has a fixed cost. Other items are passed on at once."""
    batches: Grouper[RowBatch] = Grouper(BLOCK_BYTES // 2, BLOCK_ROWS // 2)
    for item in items:
        if isinstance(item, RowBatch):
            yield from map(concat_batches, batches.add(item, item.nbytes, len(item)))
        else:
            yield item
    yield from map(concat_batches, batches.drain())


def joined_sources(all_blocks: Sequence[SourceBlock | None]) -> SourceBlock | None:
    """The blocks' sources end to end, or None unless all are known."""
    blocks = [block for block in all_blocks if block is not None]
    if len(blocks) < len(all_blocks):
        return None
    if len(blocks) == 1:
        return blocks[0]
    files = np.concatenate([block.files for block in blocks])
    return SourceBlock(files, np.concatenate([block.offsets for block in blocks]), blocks[0].unit)
