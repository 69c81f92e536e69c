"""Gathering individual elements into blocks, and converting blocks into batches of rows."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from beam_tfio._blocks import (
    BLOCK_BYTES,
    BLOCK_ROWS,
    Block,
    ElementBuffer,
    KeyedBlock,
    ListBlock,
    block_bytes_for,
)
from beam_tfio._errors import DataError
from beam_tfio.columns._batch import RowBatch, type_in
from beam_tfio.columns._fixed_sizes import check_sizes
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._schema import overlaid
from beam_tfio.columns.conversion._frames import from_frame, is_frame
from beam_tfio.columns.conversion._from_python import as_mapping, from_python, unchanged
from beam_tfio.records._block import Source, SourceBlock

B = TypeVar("B", bound=Block)

KEY = "key"
FILE_CONTENT = "content_bytes"
SOURCE_FILE = "source_file"
SOURCE_OFFSET = "source_offset"
_UNKNOWN = KnownTypes()


class Gatherer:
    """Takes single elements, blocks, tables and DataFrames, and gives blocks in the same order."""

    def __init__(self, max_rows: int = BLOCK_ROWS, max_bytes: int = BLOCK_BYTES) -> None:
        self._buffer = ElementBuffer(max_rows, max_bytes)

    def add(self, element: object) -> Iterable[Block]:
        if type(element) is not dict and type(element) is not bytes:
            if isinstance(element, Block):
                return [*self.drain(), element]
            if is_frame(element):
                return [*self.drain(), *in_batches(from_frame(element))]
        return self.drain() if self._buffer.add(element) else ()

    def drain(self) -> Sequence[Block]:
        return [self._buffer.take()] if self._buffer else ()


def gather(
    elements: Iterable[Any], max_rows: int = BLOCK_ROWS, max_bytes: int = BLOCK_BYTES
) -> Iterator[Block]:
    gatherer = Gatherer(max_rows, max_bytes)
    for element in elements:
        yield from gatherer.add(element)
    yield from gatherer.drain()


def in_batches(block: B, max_rows: int = BLOCK_ROWS) -> Iterator[B]:
    for start in range(0, len(block), max_rows):
        yield block.slice(start, min(start + max_rows, len(block)))


def in_usual_sizes(block: Block) -> Iterator[Block]:
    """Splits a large batch, because converting rows to text takes many times their memory."""
    rows = values_of(block)
    count = len(block)
    if isinstance(rows, RowBatch):
        count = rows.count_within(2 * block_bytes_for(rows.data.num_columns))
    if count > 0 and count == len(block):
        return iter([block])
    return in_batches(block, max(count, 1))


def is_keyed(element: object) -> bool:
    return type(element) is tuple and len(element) == 2


def keys_apart(block: Block) -> Iterator[Block]:
    """Splits a block so that consecutive `(key, value)` pairs form KeyedBlocks of their own."""
    if not isinstance(block, ListBlock) or tuple not in set(map(type, block)):
        yield block
        return
    for keyed, run in itertools.groupby(block, is_keyed):
        if keyed:
            keys, values = zip(*run, strict=True)
            yield KeyedBlock(ListBlock(list(keys)), ListBlock(list(values)))
        else:
            yield ListBlock(list(run))


def as_row(element: Any) -> Mapping[str, Any]:
    """A table row. The key of a `(key, row)` pair becomes its first column."""
    if is_keyed(element):
        key, row = element
        is_source = isinstance(key, Source)
        leading = {SOURCE_FILE: key.file, SOURCE_OFFSET: key.offset} if is_source else {KEY: key}
        return _merged(leading, as_row(row))
    fields = as_mapping(element)
    if fields is None:
        remedy = (
            "If it is an Example, use DecodeExamples"
            if type(element) is bytes
            else "Map it to a dict"
        )
        raise DataError(
            f"A row must be a dict, a schema row or a (key, row) pair, got "
            f"{type(element).__name__}. {remedy} first."
        )
    return fields


def values_of(block: Block) -> Block:
    """The elements without their keys."""
    return block.values if isinstance(block, KeyedBlock) else block


def on_values(block: Block, change: Callable[[Block], Block]) -> Block:
    """Changes a block's values. Keys stay with their rows."""
    if isinstance(block, KeyedBlock):
        return KeyedBlock(block.keys, change(block.values))
    return change(block)


def is_in_columns(block: Block) -> bool:
    return isinstance(values_of(block), RowBatch)


def fields_of(elements: Block) -> dict[str, list[Any]]:
    """The values of each field of single rows. A field that a row lacks is None."""
    rows = [row if type(row) is dict else as_row(row) for row in elements]
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    for name in names:
        if not isinstance(name, str):
            raise DataError(f"A column's name must be text, got {name!r}.")
    return {name: [row.get(name) for row in rows] for name in names}


def as_batch(block: Block, types: KnownTypes = _UNKNOWN, *, keep_exact: bool = False) -> RowBatch:
    """The elements as rows, with any key as the first columns.

    With `keep_exact`, a column whose type is not known for certain is not converted to one type.
    Its values are kept exactly, as pickled objects if necessary.
    """
    if isinstance(block, RowBatch):
        return block
    if isinstance(block, KeyedBlock) and isinstance(rows := block.values, RowBatch):
        return rows.with_columns(_merged(_key_columns(block.keys), rows.columns))
    types = types.of_kind(are_stored=False)
    is_certain = types.is_known
    columns = {}
    fields = []
    for name, values in fields_of(block).items():
        like = type_in(types.schema, name)
        has_certain_type = is_certain and not pa.types.is_null(like)
        if keep_exact and not has_certain_type:
            columns[name] = unchanged(values, name)
        else:
            columns[name] = from_python(values, name, like, is_certain=is_certain)
        metadata = types.schema.field(name).metadata if has_certain_type else None
        fields.append(pa.field(name, columns[name].type, metadata=metadata))
        check_sizes(columns[name], fields[-1])
    return RowBatch.of(columns, len(block), None, pa.schema(fields))


def typed_as_declared(block: Block, types: KnownTypes, stated: pa.Schema | None) -> RowBatch:
    """The rows for a writer. A column whose type is stated, or is certain, gets that type."""
    types = types.of_kind(are_stored=False)
    declared = types.schema if types.is_exact else pa.schema([])
    if stated is not None:
        declared = overlaid(declared, stated)
        types = dataclasses.replace(types, schema=overlaid(types.schema, stated))
    return as_batch(block, types).typed(declared)


def _key_columns(keys: Block) -> dict[str, pa.Array]:
    if isinstance(keys, SourceBlock):
        return {
            SOURCE_FILE: pa.array(keys.files, pa.string()),
            SOURCE_OFFSET: pa.array(keys.offsets),
        }
    fields = fields_of(ListBlock([(key, {}) for key in keys]))
    return {name: unchanged(values, name) for name, values in fields.items()}


def _merged(leading: dict[str, Any], row: Mapping[str, Any]) -> dict[str, Any]:
    for name in leading:
        if name in row:
            raise DataError(
                f"The row's key is written as the column {name!r}, which the row has already. "
                "Rename that field, or drop the key."
            )
    return {**leading, **row}
