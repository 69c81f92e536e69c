"""The loops that decode Examples: `scan` checks and counts, then `fill` copies out columns.

They take the encodings that protobuf's writers give, with lists packed or not. A record with
anything else is marked UNUSUAL, for protobuf's own parser to judge.

Keys come in any order, so the processor cannot predict a branch on a key's length or a value's
kind. The usual cases use arithmetic on whole words in place of such branches.
"""

import numpy as np

from beam_tfio._kernels._primitives import (
    WORD_BYTES,
    In,
    Out,
    copy,
    helper,
    kernel,
    peek,
    poke,
    prefetch,
)
from beam_tfio.examples._messages import FIELD_1, FIELD_2, FIELD_3

_LONE_VARINT = 0x08
_LONE_FLOAT = 0x0D
_HIGH_BITS = 0x80808080808080
_LOW_BITS = 0x01010101010101
_MIXER = 0x2545F4914F6CDD1D
NO_KIND = 0
BYTES_LIST = 1
FLOAT_LIST = 2
INT64_LIST = 4
HAS_FEATURES = 1
HAS_LISTS = 2
HAS_FEATURE_OF_NO_KIND = 4
UNUSUAL = 8
"""What `scan` finds in a record, as bits."""


def _integers(names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names.split()])


COLUMN = _integers(
    "key_head key_tail key_size rows_seen kinds next_cell lone_values nbytes "
    "key_start first_cell cells sequences min_length max_length steps values"
)
"""One feature's totals. A cell is a Feature that has a kind, or a FeatureList."""
CELL = np.dtype([("start", np.int64), ("size", np.int32), ("row", np.int32)])
"""A cell's span. For a lone value `~size` is the value's size, and `start` is a number's bytes or
where a string starts, so that `fill` need not parse it again."""
PAGE_CELLS = 32
"""A column's cells lie in pages. The `start` of a page's last cell says where the next page is."""
_CELLS_IN_A_CACHE_LINE = 4
LAYOUT = _integers(
    "first_cell cells kind depth row_bits step_bits content content_stop "
    "row_bounds step_bounds numbers numbers_stop"
)
"""Where each of a column's buffers starts, which is where the one before it stops."""
MAX_CELL_BYTES = (1 << 31) - 1


@helper
def _at(index: int) -> np.uintp:
    """An index for a hot loop. A signed one costs more, as it might count from the end."""
    return np.uintp(index)


@helper
def _without_high_bits(word: int) -> int:
    """The value of the varint that is all of `word`."""
    # Squeeze out each byte's continuation bit: join 7-bit groups into 14, then 28, then all.
    word = word & 0x7F007F007F007F | (word & 0x007F007F007F00) >> 1
    word = word & 0x3FFF00003FFF | (word & 0x7F00003FFF0000) >> 2
    return word & 0x0FFFFFFF | word >> 32 << 28


@helper
def _varint(data: In, position: int, end: int) -> tuple[int, int]:
    """The value and the position after it, which is -1 if it does not end in time."""
    value = shift = 0
    while position < end:
        byte = peek(data, position, 1)
        position += 1
        if shift == 63:
            return (value + (-1 << 63) * byte, position) if byte <= 1 else (0, -1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
    return 0, -1


@helper
def _packed_varint(data: In, position: int, end: int) -> tuple[int, int]:
    """As `_varint`, for values whose sizes vary."""
    word = peek(data, position, min(WORD_BYTES, end - position))
    # A varint ends at the first byte whose high bit is clear. `mask` covers the bytes up to that
    # one, and the multiplication counts them.
    last_bytes = ~word & _HIGH_BITS
    mask = last_bytes ^ last_bytes - 1
    after = position + ((mask & _LOW_BITS) * _LOW_BITS >> 48 & 0xFF)
    if not last_bytes or after > end:
        return _varint(data, position, end)
    return _without_high_bits(word & mask), after


@helper
def _field(data: In, position: int, end: int) -> tuple[int, int, int]:
    """The tag and span of a length-delimited field. The tag is 0 if none fits before `end`."""
    if position + 2 > end:
        return 0, end, end
    header = peek(data, position, 2)
    length = header >> 8
    start = position + 2
    if length >= 0x80:
        length, start = _varint(data, position + 1, min(end, position + 6))
    if start < 0 or length > min(end - start, MAX_CELL_BYTES):
        return 0, end, end
    return header & 0xFF, start, start + length


@helper
def _short_list(data: In, start: int, stop: int) -> tuple[int, int, int]:
    """The kind, size and first word of a Feature that is one string, some floats or one integer."""
    size = stop - start - 4
    if not 0 < size < 124:
        return NO_KIND, 0, 0
    # The first four bytes are the list's tag and length, and then its one field's tag and length.
    # Subtracting the expected values of the last three leaves just the list's tag, if they match.
    tag = peek(data, start, 4) - (size + 2 << 8 | FIELD_1 << 16 | size << 24)
    count = min(size, WORD_BYTES)
    word = peek(data, start + 4, count)
    is_one_varint = (~word & _HIGH_BITS & (1 << 8 * count) - 1) == 0x80 << 8 * (count - 1)
    kind = (
        BYTES_LIST * (tag == FIELD_1)
        | FLOAT_LIST * ((tag == FIELD_2) & (size & 3 == 0))
        | INT64_LIST * ((tag == FIELD_3) & is_one_varint & (size == count))
    )
    return kind, size, word


@helper
def _feature(
    data: In, start: int, end: int, count: int, nbytes: int, numbers: Out, content: Out, write: bool
) -> tuple[int, int, int]:
    """Walks one Feature. Returns its kind or UNUSUAL, and the counts of values and bytes after it.

    Floats and strings are written to `content`; integers, or where each string ends, to `numbers`.
    """
    kind, size, word = _short_list(data, start, end)
    if kind == INT64_LIST:
        if write:
            numbers[count] = _without_high_bits(word)
        return kind, count + 1, nbytes
    if kind == FLOAT_LIST:
        if write:
            copy(content, nbytes, data, end - size, end)
        return kind, count + (size >> 2), nbytes + size
    if start == end:
        return NO_KIND, count, nbytes
    tag, position, stop = _field(data, start, end)
    if stop != end or (tag != FIELD_1 and tag != FIELD_2 and tag != FIELD_3):
        return UNUSUAL, count, nbytes
    # The field numbers 1, 2 and 3 map to BYTES_LIST, FLOAT_LIST and INT64_LIST.
    kind = 1 << (tag >> 3) - 1
    while position < end:
        first = peek(data, position, 1)
        if first == _LONE_FLOAT and kind == FLOAT_LIST:
            tag = FIELD_1
            start = position + 1
            stop = position + 5
        elif first == _LONE_VARINT and kind == INT64_LIST:
            tag = FIELD_1
            start = position + 1
            stop = _varint(data, position + 1, end)[1]
        else:
            tag, start, stop = _field(data, position, end)
        if tag != FIELD_1 or not start <= stop <= end or (kind == FLOAT_LIST and stop - start & 3):
            return UNUSUAL, count, nbytes
        position = stop
        if kind == INT64_LIST:
            while start < stop:
                value, start = _packed_varint(data, start, stop)
                if start < 0:
                    return UNUSUAL, count, nbytes
                if write:
                    numbers[count] = value
                count += 1
            continue
        if write:
            copy(content, nbytes, data, start, stop)
        nbytes += stop - start
        count += 1 if kind == BYTES_LIST else stop - start >> 2
        if write and kind == BYTES_LIST:
            numbers[count] = nbytes
    return kind, count, nbytes


@helper
def _column_of(data: In, start: int, stop: int, slots: Out, columns: Out, width: int) -> int:
    """Looks a key up in the hash table. A new one becomes the column numbered `width`."""
    size = stop - start
    count = min(size, WORD_BYTES)
    head = peek(data, start, count)
    tail = peek(data, stop - count, count)
    code = (head * _MIXER + tail) * _MIXER
    middle = start + WORD_BYTES
    middle_stop = stop - WORD_BYTES
    position = middle
    while position < middle_stop:
        code = (code + peek(data, position, WORD_BYTES)) * _MIXER
        position += WORD_BYTES
    slot = (code ^ code >> 32) * _MIXER >> 36 & len(slots) - 1
    while slots[_at(slot)] >= 0:
        known = columns[_at(slots[_at(slot)])]
        difference = known["key_head"] ^ head | known["key_tail"] ^ tail | known["key_size"] ^ size
        position = middle
        while position < middle_stop and not difference:
            other = known["key_start"] + position - start
            difference = peek(data, position, WORD_BYTES) ^ peek(data, other, WORD_BYTES)
            position += WORD_BYTES
        if not difference:
            return int(slots[_at(slot)])
        slot = slot + 1 & len(slots) - 1
    slots[slot] = width
    new = columns[width]
    new["key_head"] = head
    new["key_tail"] = tail
    new["key_size"] = size
    new["key_start"] = start
    return width


@helper
def _count_cell(data: In, start: int, stop: int, is_sequence: bool, column: Out, none: Out) -> int:
    """Adds a cell to its column's totals, and returns its kinds. A Feature counts as one step."""
    kinds = steps = values = nbytes = 0
    position = start
    while position < stop:
        tag, step, position = (
            _field(data, position, stop) if is_sequence else (FIELD_1, start, stop)
        )
        kind, values, nbytes = _feature(data, step, position, values, nbytes, none, none, False)
        kinds |= kind if tag == FIELD_1 else UNUSUAL
        steps += 1
    if kinds or is_sequence:
        length = steps if is_sequence else values
        column["min_length"] = min(column["min_length"], length) if column["cells"] else length
        column["max_length"] = max(column["max_length"], length)
        column["cells"] += 1
        column["sequences"] += is_sequence
        column["steps"] += steps
        column["values"] += values
        column["nbytes"] += nbytes
    return kinds


@helper
def _count_lone_values(column: Out) -> None:
    """Adds the cells of one value to the totals. They are so usual that `scan` only counts them."""
    count = column["lone_values"]
    if count:
        column["min_length"] = min(column["min_length"], 1) if column["cells"] else 1
        column["max_length"] = max(column["max_length"], 1)
        column["cells"] += count
        column["values"] += count


@kernel(
    data=np.uint8,
    starts=np.int64,
    ends=np.int64,
    findings=np.uint8,
    slots=np.int32,
    columns=COLUMN,
    cells=CELL,
    used=np.int64,
)
def scan(
    data: In, starts: In, ends: In, findings: Out, slots: Out, columns: Out, cells: Out, used: Out
) -> None:
    """Leaves in `used` the numbers of columns and of cells. It stops if it needs more of either."""
    width = taken = 0
    for row in range(len(starts)):
        position = starts[row]
        end = ends[row]
        found = 0
        while position < end and found < UNUSUAL:
            part, inner, position = _field(data, position, end)
            found |= 0 if part == FIELD_1 else HAS_LISTS if part == FIELD_2 else UNUSUAL
            while inner < position and found < UNUSUAL:
                entry, key, inner = _field(data, inner, position)
                first, key, key_stop = _field(data, key, inner)
                second, start, stop = _field(data, key_stop, inner)
                if entry != FIELD_1 or first != FIELD_1 or second != FIELD_2 or stop != inner:
                    found |= UNUSUAL
                    break
                if width == len(columns) or taken + PAGE_CELLS > len(cells):
                    used[0] = width
                    used[1] = taken
                    return
                index = _column_of(data, key, key_stop, slots, columns, width)
                column = columns[_at(index)]
                if index == width:
                    column["first_cell"] = column["next_cell"] = taken
                    width = width + 1
                    taken = taken + PAGE_CELLS

                kinds, size, word = _short_list(data, start, stop)
                if (kinds != NO_KIND) & ((kinds != FLOAT_LIST) | (size == 4)) & (part == FIELD_1):
                    column["lone_values"] += 1
                    column["nbytes"] += size * (kinds != INT64_LIST)
                    # This is the lone value's form in CELL: a string's position, or a number's
                    # bytes.
                    start = word + (stop - size - word) * (kinds & BYTES_LIST)
                    size = ~size
                else:
                    kinds = _count_cell(data, start, stop, part == FIELD_2, column, findings)
                    size = stop - start
                is_repeat = column["rows_seen"] > row
                found |= HAS_FEATURES | UNUSUAL * is_repeat | kinds & UNUSUAL
                column["rows_seen"] = row + 1
                column["kinds"] |= kinds
                if not kinds and part == FIELD_1:
                    found |= HAS_FEATURE_OF_NO_KIND
                    continue

                place = column["next_cell"]
                cell = cells[_at(place)]
                cell["start"] = start
                cell["size"] = size
                cell["row"] = row
                place += 1
                if (place + 1) % PAGE_CELLS == 0:
                    cells[place]["start"] = taken
                    place = taken
                    taken = taken + PAGE_CELLS
                column["next_cell"] = place
                prefetch(cells, place)
        findings[row] = found
    used[0] = width
    used[1] = taken
    for index in range(width):
        _count_lone_values(columns[index])


@helper
def _carry_forward(bounds: Out) -> None:
    """Makes each row that has no cell end where the one before it does."""
    last = 0
    for index in range(len(bounds)):
        last = bounds[index] = max(last, bounds[index])


@helper
def _prefetch_page(data: In, cells: In, first: int, count: int, has_strings: bool) -> None:
    """Prefetches a page's values. They lie far apart, so each would wait for memory in turn."""
    if count >= PAGE_CELLS:
        for offset in range(0, PAGE_CELLS, _CELLS_IN_A_CACHE_LINE):
            prefetch(cells, cells[first + PAGE_CELLS - 1]["start"] + offset)
    for place in range(first, first + min(count, PAGE_CELLS - 1)):
        cell = cells[_at(place)]
        if has_strings or cell["size"] >= 0:
            prefetch(data, cell["start"])


@kernel(data=np.uint8, cells=CELL, layouts=LAYOUT, all_numbers=np.int64, all_bytes=np.uint8)
def fill(data: In, cells: In, layouts: In, all_numbers: Out, all_bytes: Out) -> None:
    """Fills the zeroed Arrow buffers of some columns. `depth` counts a column's levels of list."""
    for layout in layouts:
        row_bits = all_bytes[layout["row_bits"] : layout["step_bits"]]
        step_bits = all_bytes[layout["step_bits"] : layout["content"]]
        content = all_bytes[layout["content"] : layout["content_stop"]]
        row_bounds = all_numbers[layout["row_bounds"] : layout["step_bounds"]]
        step_bounds = all_numbers[layout["step_bounds"] : layout["numbers"]]
        numbers = all_numbers[layout["numbers"] : layout["numbers_stop"]]
        kind = layout["kind"]
        depth = layout["depth"]
        place = layout["first_cell"]
        steps = count = nbytes = 0
        for cells_left in range(layout["cells"], 0, -1):
            if (place + 1) % PAGE_CELLS == 0:
                place = cells[place]["start"]
            if place % PAGE_CELLS == 0:
                _prefetch_page(data, cells, place, cells_left, kind == BYTES_LIST)
            cell = cells[_at(place)]
            position = cell["start"]
            size = cell["size"]
            row = cell["row"]
            place += 1
            row_bits[_at(row >> 3)] |= 1 << (row & 7)
            # Without lists, a null row also has a slot in the values buffer.
            if depth == 0:
                count = row
                nbytes = 4 * row if kind == FLOAT_LIST else nbytes
            if size < 0:
                if kind == BYTES_LIST:
                    nbytes = copy(content, nbytes, data, position, position + ~size)
                    numbers[_at(count + 1)] = nbytes
                elif kind == INT64_LIST:
                    numbers[_at(count)] = _without_high_bits(position)
                else:
                    nbytes = poke(content, nbytes, position, 4)
                count += 1
            end = position + size
            while position < end:
                _, start, position = (
                    _field(data, position, end) if depth == 2 else (0, position, end)
                )
                _, count, nbytes = _feature(
                    data, start, position, count, nbytes, numbers, content, True
                )
                if depth == 2:
                    step_bits[steps >> 3] |= (start < position) << (steps & 7)
                    steps += 1
                    step_bounds[steps] = count
            if depth:
                row_bounds[_at(row + 1)] = steps if depth == 2 else count
        if depth or kind == BYTES_LIST:
            _carry_forward(row_bounds if depth else numbers)
