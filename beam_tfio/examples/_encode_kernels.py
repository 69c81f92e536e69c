"""The loops that encode Examples. Each is called twice: to measure, and then to write.

Every record has a position. A call adds one field to each record, and moves its position on. The
framing between records is written last, so a `poke` or a `copy` may run into it.

A `kind` here is the tag of a Feature's list: FIELD_1 for bytes, FIELD_2 for floats, and FIELD_3 for
integers.
"""

import numpy as np

from beam_tfio._kernels._primitives import WORD_BYTES, In, Out, copy, helper, kernel, poke, prefetch
from beam_tfio.examples._messages import FIELD_1, FIELD_2, FIELD_3

_LOW_15_BITS = (1 << 15) - 1
_LOW_49_BITS = (1 << 49) - 1
_HIGH_BITS = 0x80808080808080
_ROWS_AHEAD = 8
_USUAL_ENTRY_BYTES = 40


@helper
def _varint_size(value: int) -> int:
    """The bytes that a varint takes. It has no branch, as the processor could not predict one."""
    size = 1 + 9 * (value < 0)
    for bits in range(7, 63, 7):
        size += value >= 1 << bits
    return size


@helper
def _field_size(length: int) -> int:
    return length + 2 if length < 0x80 else 1 + _varint_size(length) + length


@helper
def _put_groups(out: Out, position: int, value: int, size: int, is_last: bool) -> int:
    """Up to 49 bits, seven to a byte. Each byte but a varint's last has its high bit set."""
    word = value & 0x0FFFFFFF | value >> 28 << 32
    word = word & 0x3FFF00003FFF | (word & 0x1FC0000FFFC000) << 2
    word = word & 0x7F007F007F007F | (word & 0x3F803F803F80) << 1
    return poke(out, position, word | _HIGH_BITS & (1 << 8 * (size - is_last)) - 1, size)


@helper
def _put_varint(out: Out, position: int, value: int) -> int:
    size = _varint_size(value)
    if size > WORD_BYTES:
        position = _put_groups(out, position, value & _LOW_49_BITS, WORD_BYTES, False)
        value = value >> 49 & _LOW_15_BITS
        size = size - WORD_BYTES
    return _put_groups(out, position, value, size, True)


@helper
def _put_header(out: Out, position: int, tag: int, length: int) -> int:
    if length < 0x80:
        return poke(out, position, tag | length << 8, 2)
    return _put_groups(out, poke(out, position, tag, 1), length, _varint_size(length), True)


@helper
def _list_sizes(kind: int, numbers: In, first: int, last: int) -> tuple[int, int]:
    """The size of the list's message, and of its packed values."""
    size = 4 * (last - first) if kind == FIELD_2 else 0
    if kind == FIELD_1:
        for index in range(first, last):
            size += _field_size(int(numbers[index + 1] - numbers[index]))
    elif kind == FIELD_3:
        for index in range(first, last):
            size += _varint_size(int(numbers[index]))
    # Protobuf writes nothing for an empty packed field.
    return size if kind == FIELD_1 or not size else _field_size(size), size


@helper
def _put_feature(
    out: Out, position: int, tag: int, kind: int, numbers: In, content: In, first: int, last: int
) -> int:
    size, packed_size = _list_sizes(kind, numbers, first, last)
    position = _put_header(out, position, tag, _field_size(size))
    position = _put_header(out, position, kind, size)
    if kind == FIELD_1:
        for index in range(first, last):
            start = int(numbers[index])
            stop = int(numbers[index + 1])
            position = _put_header(out, position, FIELD_1, stop - start)
            position = copy(out, position, content, start, stop)
    elif size:
        position = _put_header(out, position, FIELD_1, packed_size)
        if kind == FIELD_2:
            return copy(out, position, content, 4 * first, 4 * last)
        for index in range(first, last):
            position = _put_varint(out, position, int(numbers[index]))
    return position


@helper
def _lone_size(kind: int, numbers: In, index: int) -> int:
    if kind == FIELD_1:
        return int(numbers[index + 1] - numbers[index])
    return 4 if kind == FIELD_2 else _varint_size(int(numbers[index]))


@helper
def _put_short_entry(
    out: Out, position: int, key: In, kind: int, numbers: In, content: In, index: int, size: int
) -> None:
    """The usual entry: one value, and five headers whose lengths take a byte each."""
    headers = FIELD_1 | len(key) + size + 8 << 8 | FIELD_1 << 16 | len(key) << 24
    position = copy(out, poke(out, position, headers, 4), key, 0, len(key))
    headers = FIELD_2 | size + 4 << 8 | kind << 16 | size + 2 << 24 | FIELD_1 << 32 | size << 40
    position = poke(out, position, headers, 6)
    if kind == FIELD_3:
        _put_varint(out, position, int(numbers[index]))
    else:
        start = int(numbers[index]) if kind == FIELD_1 else 4 * index
        copy(out, position, content, start, start + size)


@kernel(
    key=np.uint8,
    row_nulls=np.bool_,
    row_bounds=np.int64,
    step_nulls=np.bool_,
    step_bounds=np.int64,
    numbers=np.int64,
    content=np.uint8,
    positions=np.int64,
    out=np.uint8,
)
def add_entries(
    key: In,
    kind: int,
    is_sequence: bool,
    row_nulls: In,
    row_bounds: In,
    step_nulls: In,
    step_bounds: In,
    numbers: In,
    content: In,
    positions: Out,
    out: Out,
) -> None:
    """Adds one column's map entries. With an empty `out`, it only measures them.

    Floats and strings are in `content`; integers, or the strings' bounds, in `numbers`.
    """
    for row in range(len(positions)):
        if len(out) and row + _ROWS_AHEAD < len(positions):
            # The records lie far apart, so without this each would wait for memory in turn.
            prefetch(out, positions[row + _ROWS_AHEAD] + _USUAL_ENTRY_BYTES)
        if row_nulls[row]:
            continue
        first = int(row_bounds[row])
        last = int(row_bounds[row + 1])
        position = int(positions[row])
        if last - first == 1 and not is_sequence:
            size = _lone_size(kind, numbers, first)
            if len(key) + size + 8 < 0x80:
                positions[row] += len(key) + size + 10
                if len(out):
                    _put_short_entry(out, position, key, kind, numbers, content, first, size)
                continue
        size = 0
        if not is_sequence:
            size = _field_size(_list_sizes(kind, numbers, first, last)[0])
        # This loop runs only for a feature list. Otherwise its range is empty.
        for step in range(first, last if is_sequence else first):
            values = _list_sizes(kind, numbers, int(step_bounds[step]), int(step_bounds[step + 1]))
            size += _field_size(0 if step_nulls[step] else _field_size(values[0]))
        entry_size = _field_size(len(key)) + _field_size(size)
        positions[row] += _field_size(entry_size)
        if not len(out):
            continue
        position = _put_header(out, position, FIELD_1, entry_size)
        position = copy(out, _put_header(out, position, FIELD_1, len(key)), key, 0, len(key))
        if not is_sequence:
            _put_feature(out, position, FIELD_2, kind, numbers, content, first, last)
            continue
        position = _put_header(out, position, FIELD_2, size)
        for step in range(first, last):
            start = int(step_bounds[step])
            stop = int(step_bounds[step + 1])
            if step_nulls[step]:
                position = _put_header(out, position, FIELD_1, 0)
            else:
                position = _put_feature(out, position, FIELD_1, kind, numbers, content, start, stop)


@kernel(lengths=np.int64, positions=np.int64, out=np.uint8)
def add_headers(tag: int, lengths: In, positions: Out, out: Out) -> None:
    """Adds the tag and length of a field, without its content."""
    for row in range(len(positions)):
        if len(out):
            _put_header(out, int(positions[row]), tag, int(lengths[row]))
        positions[row] += 1 + _varint_size(int(lengths[row]))
