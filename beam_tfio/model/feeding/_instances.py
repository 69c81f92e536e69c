"""The kinds of instance that a model can be given, a batch of one kind at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import pyarrow as pa

from beam_tfio._blocks import Block, Indices
from beam_tfio._errors import DataError
from beam_tfio._threads import lazy
from beam_tfio.columns._arrays import payloads_of
from beam_tfio.columns._bad_rows import Regroup
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._joining import concat_batches
from beam_tfio.columns._known_types import coded_in
from beam_tfio.columns.conversion._from_python import as_mapping, with_plain_nulls
from beam_tfio.columns.conversion._objects import is_objects
from beam_tfio.examples._messages import features_of, parse_or_raise
from beam_tfio.examples._payloads import Payloads
from beam_tfio.model.feeding._tensors import Cells
from beam_tfio.model.loading._packed_strings import PackedStrings
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._writer import as_payload, is_record

_MISSING = object()
_PATH_SEPARATORS = "/._"
# A longer list is data, not a list of inputs.
_MAX_NESTED_INPUTS = 16


class Records:
    """Serialized records, which may or may not be Examples.

    Several blocks are joined only when they are decoded or fed.
    """

    def __init__(self, parts: Sequence[RecordBlock | list[bytes]], schema: bytes | None) -> None:
        self._parts = parts
        self._length = sum(map(len, parts))
        self.schema = schema
        """As a `RecordBlock` has it."""

    def __len__(self) -> int:
        return self._length

    @lazy
    def coded(self) -> dict[str, pa.Field]:
        """The features whose integers stand for times or floats."""
        return coded_in(self.schema)

    @lazy
    def spans(self) -> Payloads:
        return Payloads.joined(self._spans_by_part)

    def take(self, indices: Indices) -> "Records":
        return Records([self.spans.take(indices)], self.schema)

    def field_names(self) -> list[str]:
        return sorted(dict(features_of(parse_or_raise(self._spans_by_part[0][0]))))

    def payloads(self) -> list[bytes]:
        payloads = []
        for part in self._parts:
            if isinstance(part, list):
                payloads += part
            else:  # Arrow makes the bytes objects in half the time that slicing takes.
                payloads += payloads_of(part).to_numpy(zero_copy_only=False).tolist()
        return payloads

    def packed(self) -> PackedStrings:
        return PackedStrings.of(self._spans_by_part)

    def with_more_than_features(self) -> Iterator[bytes]:
        for spans in self._spans_by_part:
            yield from spans.take(spans.more_than_features())

    @lazy
    def _spans_by_part(self) -> list[Payloads]:
        return list(map(Payloads.of, self._parts))


class Rows:
    """Instances with named fields."""

    def __init__(self, rows: RowBatch | list[Mapping[str, Any]]) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, indices: Indices) -> "Rows":
        rows = self._rows
        return Rows(rows.take(indices) if isinstance(rows, RowBatch) else _take(rows, indices))

    def field_names(self) -> list[str]:
        rows = self._rows
        if isinstance(rows, RowBatch):
            return list(rows.columns)
        return list(dict.fromkeys(name for row in rows for name in row))

    def without_any(self, fields: Sequence[str]) -> list[int]:
        """The positions of the rows that have none of these fields. A null counts as a field."""
        rows = self._rows
        if isinstance(rows, RowBatch) and not rows.columns.keys().isdisjoint(fields):
            return []
        return [
            position
            for position, row in enumerate(rows)
            if not any(field in row for field in fields)
            and all(_nested_field(row, field) is _MISSING for field in fields)
        ]

    def path_ending_in(self, name: str) -> str | None:
        """The path of a nested field of that name in the first row, for a hint."""
        row = next(iter(self._rows))
        return next((".".join(p) for p, _ in _nested_fields(row, ()) if p[-1] == name), None)

    def column(self, name: str, may_lack: bool) -> "Cells | None":
        """A field's values, or None if no row has it.

        If only some do, the rest are null if `may_lack`, and otherwise it raises Regroup.
        """
        rows = self._rows
        if isinstance(rows, RowBatch):
            if name in rows.columns or not any(map(_may_be_nested, rows.columns.values())):
                return rows.columns.get(name)
            rows = self._rows = list(rows)
        try:
            return with_plain_nulls([row[name] for row in rows])
        except KeyError:
            values = [row[name] if name in row else _nested_field(row, name) for row in rows]
        missing = [value is _MISSING for value in values]
        if all(missing):
            return None
        if any(missing) and not may_lack:
            raise Regroup(missing)
        return with_plain_nulls([None if value is _MISSING else value for value in values])


class Values:
    """Arrays, lists, numbers or text: each the whole value of a lone input."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values

    def __len__(self) -> int:
        return len(self.values)

    def take(self, indices: Indices) -> Self:
        return type(self)(_take(self.values, indices))

    def lacking(self, fields: Iterable[str]) -> DataError:
        """The error for when named fields are needed."""
        return DataError(
            f"it is a {type(self.values[0]).__name__}, which has no named fields. Give a dict or an "
            f"Example with: {', '.join(fields)}"
        )


class MixedElements(Values):
    """Elements whose kinds are not yet known."""

    def sorted_out(self) -> Records | Rows | Values:
        samples = {type(value): value for value in self.values}
        kinds = {element_type: _kind_of(value) for element_type, value in samples.items()}
        if len(set(kinds.values())) > 1:
            raise Regroup(kinds[type(value)] for value in self.values)
        kind = kinds[type(self.values[0])]
        if kind is Records:
            payloads = self.values if set(samples) == {bytes} else map(as_payload, self.values)
            return Records([list(payloads)], None)
        if kind is Rows:
            return Rows([as_mapping(value) or {} for value in self.values])
        return Values(self.values)


Instances = Records | Rows | Values


def instances_of(blocks: list[Block]) -> Instances:
    """The instances in blocks of one layout."""
    records = [block for block in blocks if isinstance(block, RecordBlock)]
    if len(records) == len(blocks):
        return Records(records, records[0].schema)
    columns = [block for block in blocks if isinstance(block, RowBatch)]
    if len(columns) == len(blocks):
        return Rows(concat_batches(columns))
    return MixedElements([element for block in blocks for element in block])


def is_bare_value(instance: object) -> bool:
    return _kind_of(instance) is Values


def _kind_of(value: object) -> type:
    if is_record(value):
        return Records
    return Values if as_mapping(value) is None else Rows


def _take(values: list[Any], indices: Indices) -> list[Any]:
    return [values[index] for index in indices.tolist()]


def _may_be_nested(column: pa.Array) -> bool:
    return isinstance(column, pa.StructArray) or is_objects(column.type)


def _nested_field(row: Mapping[str, Any], name: str) -> Any:
    """The field at the path `name`. A bare name never reaches down: `age` is not `pet.age`."""
    for path, value in _nested_fields(row, ()):
        # `x_1` is a likely name for a field of its own, so only `x/1` reaches into a list.
        separators = "/" if any(step.isdigit() for step in path) else _PATH_SEPARATORS
        if any(separator.join(path) == name for separator in separators):
            return value
    return _MISSING


def _nested_fields(
    row: Mapping[Any, Any], path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in row.items():
        here = (*path, str(key))
        yield here, value
        if isinstance(value, (list, tuple)) and len(value) <= _MAX_NESTED_INPUTS:
            value = dict(enumerate(value))
        if (inner := as_mapping(value)) is not None:
            yield from _nested_fields(inner, here)
