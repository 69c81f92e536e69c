"""Parquet with columns that hold vectors of floats, such as embeddings.

pyarrow works out two levels for each value in a list, which takes several times as long as storing
it. In vectors of one length the levels are known, and the values can be stored as they lie. So
pyarrow writes each row group with a short stand-in for each vector, and the stand-ins' pages are
then replaced. The numbers of Thrift fields here are those of the format's `parquet.thrift`.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from thrift.Thrift import TType

from beam_tfio.columns._arrays import as_tensor, tensor_array
from beam_tfio.storage._codecs import fast_zlib
from beam_tfio.tables._thrift import Struct, Typed, parse, serialize, varint

Piece = bytes | memoryview

# Our levels take 4 bytes in each row, which would make a file of shorter vectors clearly larger.
_LEAST_LENGTH = 32
_PAGE_BYTES = 1 << 20
_MAGIC = b"PAR1"
_DATA_PAGE, _PLAIN, _RLE = 0, 0, 3

_FILE_ROWS, _ROW_GROUPS = 3, 4
_CHUNKS, _GROUP_BYTES, _GROUP_OFFSET, _GROUP_STORED_BYTES, _ORDINAL = 1, 2, 5, 6, 7
_CHUNK_METADATA = 3
_PATH, _VALUES, _BYTES, _STORED_BYTES, _DATA_OFFSET, _DICTIONARY_OFFSET = 3, 5, 6, 7, 9, 11
_PAGE_COUNTS, _LEVEL_COUNTS = 13, 16
_DATA_PAGE_HEADER = 5


def vectors_in(column: pa.ChunkedArray) -> list[np.ndarray] | None:
    """A matrix for each chunk, if every row is a long list of floats, of one length and no nulls."""
    if column.type not in (pa.list_(pa.float32()), pa.list_(pa.float64())):
        return None
    tensors = [as_tensor(chunk) for chunk in column.chunks if len(chunk)]
    matrices = [tensor for tensor in tensors if tensor is not None]
    lengths = {matrix.shape[1] for matrix in matrices}
    is_uniform = len(matrices) == len(tensors) and len(lengths) == 1
    return matrices if is_uniform and lengths.pop() >= _LEAST_LENGTH else None


class VectorWriter:
    """Like `pq.ParquetWriter`. `options` must give the columns in `names` plain, uncompressed pages."""

    def __init__(
        self, emit: Callable[[Piece], object], schema: pa.Schema, names: list[str], **options: Any
    ) -> None:
        self._emit, self._schema, self._names, self._options = emit, schema, names, options
        self._footer: Struct = {}
        self._groups: list[Struct] = []
        self._position = self._rows = 0
        self._write(_MAGIC)

    def write_table(self, table: pa.Table) -> None:
        vectors = {}
        for name in self._names:
            matrices = vectors_in(table[name])
            if matrices and (stand_in := _stand_in(matrices)) is not None:
                index = table.schema.get_field_index(name)
                table = table.set_column(index, table.field(index), stand_in.cast(table[name].type))
                vectors[name.encode()] = matrices
        sink = pa.BufferOutputStream()
        # A page index would hold offsets that the replacing makes wrong.
        with pq.ParquetWriter(
            sink, self._schema, write_page_index=False, **self._options
        ) as writer:
            writer.write_table(table, row_group_size=len(table))
        draft = sink.getvalue()
        metadata = pq.read_metadata(pa.BufferReader(draft))
        self._footer = parse(draft[-8 - metadata.serialized_size : -8].to_pybytes())
        (group,) = self._footer[_ROW_GROUPS].value.value
        start, content = self._position, memoryview(draft).cast("B")
        chunks = [chunk[_CHUNK_METADATA].value for chunk in group[_CHUNKS].value.value]
        for chunk, leaf in zip(chunks, metadata.schema, strict=True):
            if matrices := vectors.get(chunk[_PATH].value.value[0]):
                self._write_vectors(chunk, matrices, leaf.max_definition_level)
            else:
                self._copy(chunk, content)
        group[_GROUP_BYTES] = _long(sum(chunk[_BYTES].value for chunk in chunks))
        group[_GROUP_OFFSET] = _long(start)
        group[_GROUP_STORED_BYTES] = _long(self._position - start)
        group.pop(_ORDINAL, None)
        self._groups.append(group)
        self._rows += len(table)

    def close(self) -> None:
        """Call it after at least one table."""
        self._footer[_FILE_ROWS] = _long(self._rows)
        self._footer[_ROW_GROUPS] = Typed(TType.LIST, Typed(TType.STRUCT, self._groups))
        footer = serialize(self._footer)
        self._write(footer + len(footer).to_bytes(4, "little") + _MAGIC)

    def _copy(self, chunk: Struct, draft: memoryview) -> None:
        offsets = {n: chunk[n].value for n in (_DATA_OFFSET, _DICTIONARY_OFFSET) if n in chunk}
        start = min(offsets.values())
        chunk |= {n: _long(offset - start + self._position) for n, offset in offsets.items()}
        self._write(draft[start : start + chunk[_STORED_BYTES].value])

    def _write_vectors(self, chunk: Struct, matrices: list[np.ndarray], level: int) -> None:
        start = self._position
        for matrix in matrices:
            step = max(1, _PAGE_BYTES // matrix[0].nbytes)
            for first in range(0, len(matrix), step):
                for piece in _page(matrix[first : first + step], level):
                    self._write(piece)
        chunk[_VALUES] = _long(sum(matrix.size for matrix in matrices))
        chunk[_BYTES] = chunk[_STORED_BYTES] = _long(self._position - start)
        chunk[_DATA_OFFSET] = _long(start)
        for optional in (_PAGE_COUNTS, _LEVEL_COUNTS):  # They describe the stand-in.
            chunk.pop(optional, None)

    def _write(self, piece: Piece) -> None:
        self._emit(piece)
        self._position += len(piece)


def _stand_in(matrices: list[np.ndarray]) -> pa.Array | None:
    """Short lists with the same statistics. None if there is a NaN, as pyarrow may count those."""
    ends = np.array([(matrix.min(), matrix.max()) for matrix in matrices])
    # The two zeros compare equal, so either may be there.
    bounds = np.array([ends.min() or -0.0, ends.max() or 0.0], ends.dtype)
    rows = sum(map(len, matrices))
    return None if np.isnan(ends).any() else tensor_array(np.tile(bounds, (rows, 1)))


def _page(matrix: np.ndarray, definition_level: int) -> Iterator[Piece]:
    rows, length = matrix.shape
    repetitions = (_run(1, 0) + _run(length - 1, 1)) * rows
    definitions = _run(matrix.size, definition_level)
    levels = b"".join(len(runs).to_bytes(4, "little") + runs for runs in (repetitions, definitions))
    values = matrix.reshape(-1).view(np.uint8).data
    size, checksum = len(levels) + len(values), fast_zlib.crc32(values, fast_zlib.crc32(levels))
    signed_checksum = checksum - (checksum >> 31 << 32)
    data_header = Typed(TType.STRUCT, _integers(matrix.size, _PLAIN, _RLE, _RLE))
    header = _integers(_DATA_PAGE, size, size, signed_checksum) | {_DATA_PAGE_HEADER: data_header}
    yield serialize(header) + levels
    yield values


def _run(count: int, level: int) -> bytes:
    """A run of equal levels: twice the count as a varint, and then the level."""
    return varint(2 * count) + bytes([level])


def _integers(*values: int) -> Struct:
    return {number: Typed(TType.I32, value) for number, value in enumerate(values, 1)}


def _long(value: int) -> Typed:
    return Typed(TType.I64, value)
