"""Decoding events that hold one float32, a block at a time.

Such an event is a wall time, a step, and then a tail. All points of a tag have the same tail,
except for the four bytes of the value. With those four bytes zeroed, it is the tag's *template*.

`scan` uses numpy to guess where each record's value lies, and groups the records by template.
`confirm` checks the guess with protobuf, once for each template.
"""

import functools
import struct
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from beam_tfio._blocks import Indices, at_each_byte
from beam_tfio._protos.event_pb2 import Event, SummaryValue
from beam_tfio.columns._arrays import cut_out
from beam_tfio.events._values import scalar_in
from beam_tfio.records._block import RecordBlock

_FEW_RECORDS = 64
_MAX_EVENT_BYTES = 1024
# Other records give meaningless offsets. The padding keeps those inside the buffer.
_PADDING = 2 * _MAX_EVENT_BYTES
# The protobuf keys of four fields.
_WALL_TIME = 0x09
_STEP = 0x10
_SIMPLE_VALUE = 0x15
_TENSOR = 0x42
# The distances in bytes from the key that follows the tag to the float.
_TO_SIMPLE_VALUE = 1
_TO_TENSOR_VALUE = 8  # Key and length, dtype, empty shape, then the key and length of the content.
_PROBE = struct.pack("<f", -1234.567)


class Template(NamedTuple):
    content: bytes
    value_offset: int


class ScalarScan(NamedTuple):
    """The records that look like one-scalar events."""

    indices: Indices
    template_codes: Indices
    templates: list[Template]
    steps: Indices
    wall_times: NDArray[np.float64]
    values: NDArray[np.float64]


def scan(block: RecordBlock) -> ScalarScan | None:
    """Finds the likely one-scalar events. Gives None where protobuf alone is as quick."""
    starts = block.starts
    ends = block.ends
    indices = np.flatnonzero(ends - starts <= _MAX_EVENT_BYTES)
    if len(indices) < _FEW_RECORDS:
        return None
    starts = starts[indices]
    ends = ends[indices]
    data = np.zeros(len(block.data) + _PADDING, np.uint8)
    data[: len(block.data)] = np.frombuffer(block.data, np.uint8)

    # The wall time takes nine bytes with its key. The step follows, but is left out if it is 0.
    has_step = data[starts + 9] == _STEP
    steps, after_step, fits = _varints(data, starts + 10, has_step)
    tails = np.where(has_step, after_step, starts + 9)
    # The summary and its value each start with a key and a length; then comes the tag's key.
    tag_length_at = _past_length(data, _past_length(data, tails + 1) + 1) + 1
    low = data[tag_length_at].astype(np.int64)
    high = data[tag_length_at + 1].astype(np.int64)
    # The tag's length is a varint of one or two bytes. The mask on `high` keeps it below 1024.
    after_tag = tag_length_at + np.where(low < 0x80, low + 1, (low & 0x7F | (high & 7) << 7) + 2)
    key = data[after_tag]
    value_at = after_tag + np.where(key == _SIMPLE_VALUE, _TO_SIMPLE_VALUE, _TO_TENSOR_VALUE)
    fits &= (data[starts] == _WALL_TIME) & (value_at + 4 <= ends)
    fits &= (key == _SIMPLE_VALUE) | (key == _TENSOR)
    if not fits.all():
        indices, starts, ends, tails, value_at, steps = (
            column[fits] for column in (indices, starts, ends, tails, value_at, steps)
        )
    if len(indices) < _FEW_RECORDS:
        return None

    with np.errstate(invalid="ignore"):  # A signalling NaN.
        values = at_each_byte(data, "<f4")[value_at].astype(np.float64)
    at_each_byte(data, "<u4")[value_at] = 0
    encoded = cut_out(data, tails, ends).dictionary_encode()
    codes = np.frombuffer(encoded.indices.buffers()[1], np.int32, len(indices)).astype(np.int64)
    offsets = np.empty(len(encoded.dictionary), np.int64)
    offsets[codes] = value_at - tails
    templates = list(map(Template, encoded.dictionary.to_pylist(), offsets.tolist()))
    return ScalarScan(
        indices, codes, templates, steps, at_each_byte(data, "<f8")[starts + 1], values
    )


@functools.lru_cache(1 << 16)  # The runs of a sweep share their tags.
def confirm(template: Template) -> SummaryValue | None:
    """The template's one value, if the proposed four bytes really are its number."""
    content, offset = template
    # The template is parsed twice: with a known number in the four bytes, and with zeros. If the
    # guess is right, protobuf finds that number and then 0.
    probed = content[:offset] + _PROBE + content[offset + 4 :]
    found = None
    for payload, expected in ((probed, struct.unpack("<f", _PROBE)[0]), (content, 0.0)):
        # If the template has its own step or wall time, merging it overwrites these sentinels.
        event = Event(wall_time=expected + 1, step=int(expected) + 1)
        try:
            event.MergeFromString(payload)
        except DecodeError:
            return None
        untouched = (event.wall_time, event.step) == (expected + 1, int(expected) + 1)
        if not untouched or len(event.summary.value) != 1:
            return None
        found = event.summary.value[0]
        if _float32_in(found) != expected:
            return None
    return found


def _float32_in(value: SummaryValue) -> float | None:
    # No other type of tensor turns the probe's bytes into the probe's number.
    return value.simple_value if value.HasField("simple_value") else scalar_in(value.tensor)


def _past_length(data: NDArray[np.uint8], positions: Indices) -> Indices:
    """Returns the positions just after the varints, of one or two bytes, at `positions`."""
    past: Indices = positions + 1 + (data[positions] >> 7)
    return past


def _varints(
    data: NDArray[np.uint8], positions: Indices, present: NDArray[np.bool_]
) -> tuple[Indices, Indices, NDArray[np.bool_]]:
    """The values, where each ends, and which had at most nine bytes (a negative one has ten)."""
    values = np.zeros(len(positions), np.int64)
    positions = positions.copy()
    unfinished = present.copy()
    for shift in range(0, 63, 7):
        byte = data[positions] * unfinished
        values |= (byte & 0x7F).astype(np.int64) << shift
        positions += unfinished
        unfinished &= byte >= 0x80
        if not unfinished.any():
            break
    return values, positions, ~unfinished
