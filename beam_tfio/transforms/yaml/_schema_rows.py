"""Our rows as Beam schema rows. They stay in columns until another package's step asks for them."""

import dataclasses
import functools
import itertools
import keyword
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.portability.api import schema_pb2
from apache_beam.pvalue import PCollection
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.typehints.schemas import typing_to_runner_api

from beam_tfio._blocks import Block
from beam_tfio._errors import DataError
from beam_tfio.columns._arrays import is_list
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import as_batch
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._schema import canonical, map_leaves
from beam_tfio.columns.conversion._to_python import to_python
from beam_tfio.steps._step import BlockStep, Description, TypesShownBy
from beam_tfio.transforms._transform import StepTransform

_PYTHON_TYPES = {pa.bool_(): bool, pa.binary(): bytes, pa.string(): str}
_ATOMIC_TYPES = {
    **dict.fromkeys(
        [schema_pb2.BYTE, schema_pb2.INT16, schema_pb2.INT32, schema_pb2.INT64], pa.int64()
    ),
    **dict.fromkeys([schema_pb2.FLOAT, schema_pb2.DOUBLE], pa.float64()),
    schema_pb2.STRING: pa.string(),
    schema_pb2.BOOLEAN: pa.bool_(),
    schema_pb2.BYTES: pa.binary(),
}
_LOG = logging.getLogger("beam_tfio")


def with_hints(rows: PCollection, hints: Mapping[str, Any]) -> PCollection:
    """The rows as Beam schema rows. `hints` has a Python type for each column."""
    return _schema_rows(rows, hints, {}, KnownTypes())


def with_schema(rows: PCollection, schema: pa.Schema, *, is_exact: bool = True) -> PCollection:
    """The rows as Beam schema rows.

    Times and decimals become text, which keeps every digit in any language's SDK.
    """
    # A field keeps its metadata, which says that it has exact floats, a shape or steps.
    plain = pa.schema(
        field.with_type(map_leaves(canonical(field.type), _plain_type)) for field in schema
    )
    casts = {f.name: f.type for f in plain if f.type != canonical(schema.field(f.name).type)}
    renamed = pa.schema([field.with_name(_field_name(field.name)) for field in plain])
    hints = {field.name: _hint(field.type) for field in plain}
    types = KnownTypes(renamed, is_known=True, has_open_columns=not is_exact)
    return _schema_rows(rows, hints, casts, types)


def _schema_rows(
    rows: PCollection, hints: Mapping[str, Any], casts: Mapping[str, pa.DataType], types: KnownTypes
) -> PCollection:
    names = {name: _field_name(name) for name in hints}
    for name, field in names.items():
        if name != field:
            if list(names.values()).count(field) > 1:
                raise DataError(
                    f"In a Beam schema the column {name!r} would be called {field!r}, as another "
                    "is. Leave one of them out."
                )
            _LOG.warning("In the Beam schema, the column %r is called %r.", name, field)
    row_type = RowTypeConstraint.from_fields([(names[name], hint) for name, hint in hints.items()])
    convert = functools.partial(_to_rows, names, casts)
    return converted(rows, "ToSchemaRows", convert, row_type, types)


def converted(
    elements: PCollection,
    label: str,
    convert: Callable[[Block, KnownTypes], Block],
    element_type: Any,
    types: KnownTypes | None = None,
) -> PCollection:
    """Applies `convert` to each block. `types` are those of its results, if they are known."""
    return elements | label >> _ApplyConversion(_Conversion(convert, element_type, types))


class _ApplyConversion(StepTransform):
    def __init__(self, step: "_Conversion") -> None:
        super().__init__()
        self.step = step


class _Conversion(BlockStep):
    verb = "convert"
    keeps_keys = False

    def __init__(
        self,
        convert: Callable[[Block, KnownTypes], Block],
        element_type: Any,
        types: KnownTypes | None,
    ) -> None:
        self._convert = convert
        self._element_type = element_type
        self._types = types or KnownTypes()

    @property
    def value_type(self) -> Any:
        return self._element_type

    def describe(self, given: Description, output: str) -> Description:
        return dataclasses.replace(
            given,
            types=self._types,
            is_typed=self._types.is_exact,
            awaits_survey=False,
            shown_by=TypesShownBy.NOTHING,
        )

    def apply(self, block: Block, types: KnownTypes) -> Block:
        return self._convert(block, types)


class _RowBlock(RowBatch):
    def __iter__(self) -> Iterator[Any]:
        columns = map(_python_values, self.columns.values())
        values_by_row = zip(*columns, strict=True)
        # For each row, this gives an iterator of (column name, value) pairs.
        pairs_by_row = map(zip, itertools.repeat(list(self.columns)), values_by_row)
        return (beam.pvalue.Row(**dict(pairs)) for pairs in pairs_by_row)


def _to_rows(
    names: Mapping[str, str], casts: Mapping[str, pa.DataType], block: Block, types: KnownTypes
) -> Block:
    rows = as_batch(block, types, keep_exact=True)
    columns = {**rows.columns, **{name: rows.columns[name].cast(to) for name, to in casts.items()}}
    renamed = {field: columns[name] for name, field in names.items()}
    schema = pa.schema(
        pa.field(field, columns[name].type, metadata=rows.schema.field(name).metadata)
        for name, field in names.items()
    )
    return _RowBlock.of(renamed, len(rows), rows.sources, schema)


def _python_values(column: pa.Array) -> list[Any]:
    values = to_python(column)
    is_nested = "struct<" in str(column.type)
    return list(map(_nested_rows, values)) if is_nested else values


def _nested_rows(value: Any) -> Any:
    if isinstance(value, dict):
        return beam.pvalue.Row(
            **{_field_name(name): _nested_rows(item) for name, item in value.items()}
        )
    return list(map(_nested_rows, value)) if isinstance(value, list) else value


def _field_name(name: str) -> str:
    """A name that is valid in a named tuple, which Beam makes of each schema."""
    field = re.sub(r"\W", "_", name)
    is_allowed = field[:1].isalpha() and field.isidentifier() and not keyword.iskeyword(field)
    return field if is_allowed else "field_" + re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_")


def _plain_type(data_type: pa.DataType) -> pa.DataType:
    is_text = pa.types.is_temporal(data_type) or pa.types.is_decimal(data_type)
    return pa.string() if is_text else data_type


def _hint(data_type: pa.DataType) -> Any:
    hint: Any
    if is_list(data_type):
        hint = Sequence[_hint(data_type.value_type)]  # type: ignore[misc]
    elif pa.types.is_struct(data_type):
        fields = [(_field_name(field.name), _hint(field.type)) for field in data_type]
        hint = RowTypeConstraint.from_fields(fields).user_type
    else:
        hint = python_type(data_type)
    return Any if hint is None else hint | None


def python_type(leaf: pa.DataType) -> type | None:
    """The Python type for an Arrow type in a Beam schema, or None if there is none.

    Beam's integers are signed, so there is none for uint64.
    """
    if pa.types.is_integer(leaf):
        return None if leaf == pa.uint64() else int
    return float if pa.types.is_floating(leaf) else _PYTHON_TYPES.get(leaf)


def arrow_type(hint: Any) -> pa.DataType:
    """The type of the values of a Beam schema's field. It is null where Beam does not know it."""
    return _from_field_type(typing_to_runner_api(hint))


def _from_field_type(field_type: schema_pb2.FieldType) -> pa.DataType:
    kind = field_type.WhichOneof("type_info")
    if kind == "atomic_type":
        return _ATOMIC_TYPES[field_type.atomic_type]
    if kind in ("array_type", "iterable_type"):
        return pa.list_(_from_field_type(getattr(field_type, kind).element_type))
    if kind == "row_type":
        fields = field_type.row_type.schema.fields
        return pa.struct([(field.name, _from_field_type(field.type)) for field in fields])
    return pa.null()
