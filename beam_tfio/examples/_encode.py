"""Columns to serialized Examples, a column at a time."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Indices, bounds_of
from beam_tfio.examples._arrays import (
    binary_array,
    binary_parts,
    filled,
    is_list,
    joined,
    list_parts,
    nulls_of,
    with_nulls,
)
from beam_tfio.examples._wire import encode_varints

_FIELD_1, _FIELD_2, _FIELD_3 = b"\x0a", b"\x12", b"\x1a"


class _Pieces:
    """One message for each row, as columns of bytes that are joined once, at the end."""

    def __init__(self, parts: list[pa.Array | bytes], sizes: Indices) -> None:
        self.parts = parts
        self.sizes = sizes

    @classmethod
    def of(cls, data: np.ndarray, bounds: Indices) -> "_Pieces":
        return cls([binary_array(data, bounds)], np.diff(bounds))

    def as_field(self, tag: bytes) -> "_Pieces":
        if (self.sizes == self.sizes[0]).all():
            header = encode_varints(self.sizes[:1], tag)[0].tobytes()
            return self.after(header)
        headers = _Pieces.of(*encode_varints(self.sizes, tag))
        return _Pieces(headers.parts + self.parts, headers.sizes + self.sizes)

    def after(self, constant: bytes) -> "_Pieces":
        if isinstance(self.parts[0], bytes):
            return _Pieces([constant + self.parts[0], *self.parts[1:]], self.sizes + len(constant))
        return _Pieces([constant, *self.parts], self.sizes + len(constant))

    def join(self) -> pa.Array:
        return self.parts[0] if len(self.parts) == 1 else joined(*self.parts)

    def without(self, rows: np.ndarray | None) -> "_Pieces":
        """The same, with the given rows empty."""
        if rows is None or not rows.any():
            return self
        return _Pieces([filled(with_nulls(self.join(), rows), b"")], self.sizes * ~rows)

    def grouped(self, counts: Indices) -> "_Pieces":
        """Runs of `counts` rows, each run becoming one row."""
        data, bounds = binary_parts(self.join())
        return _Pieces.of(data, bounds[bounds_of(counts)])


def encode_examples(features: Mapping[str, pa.Array], length: int) -> pa.Array:
    """Takes columns of lists of int64, float32 or large_binary, and leaves nulls out.

    A column of lists of lists is a feature list, and makes every record a SequenceExample.
    """
    if not length:
        return pa.array([], pa.large_binary())
    context, sequences = [], []
    for name in sorted(features):
        column = features[name]
        if is_list(column.type.value_type):
            sequences.append(_entry(name, _feature_list(column), column))
        else:
            context.append(_entry(name, _feature(column), column))
    fields = [_concatenated(context, length).as_field(_FIELD_1)]
    if sequences:
        fields.append(_concatenated(sequences, length).as_field(_FIELD_2))
    return _concatenated(fields, length).join()


def _concatenated(messages: list[_Pieces], length: int) -> _Pieces:
    if not messages:
        return _Pieces.of(np.zeros(0, np.uint8), np.zeros(length + 1, np.int64))
    parts = [part for message in messages for part in message.parts]
    return _Pieces(parts, np.sum([message.sizes for message in messages], axis=0))


def _entry(name: str, value: _Pieces, column: pa.Array) -> _Pieces:
    key = name.encode()
    key_field = encode_varints(np.array([len(key)]), _FIELD_1)[0].tobytes() + key
    return value.as_field(_FIELD_2).after(key_field).as_field(_FIELD_1).without(nulls_of(column))


def _feature(column: pa.Array) -> _Pieces:
    counts, values = list_parts(column)
    if pa.types.is_large_binary(values.type):
        items = _Pieces.of(*binary_parts(values))
        if len(values) == 0:
            return items.grouped(counts).as_field(_FIELD_1)
        items = items.as_field(_FIELD_1)
        return (items if (counts == 1).all() else items.grouped(counts)).as_field(_FIELD_1)
    if pa.types.is_floating(values.type):
        data = values.to_numpy().astype("<f4", copy=False).view(np.uint8)
        run, tag = _Pieces.of(data, 4 * bounds_of(counts)), _FIELD_2
    else:
        data, bounds = encode_varints(values.to_numpy())
        run, tag = _Pieces.of(data, bounds[bounds_of(counts)]), _FIELD_3
    # Protobuf writes nothing for an empty packed field.
    return run.as_field(_FIELD_1).without(counts == 0).as_field(tag)


def _feature_list(column: pa.Array) -> _Pieces:
    counts, steps = list_parts(column)
    if len(steps) == 0:
        return _concatenated([], len(column))
    return _feature(steps).without(nulls_of(steps)).as_field(_FIELD_1).grouped(counts)
