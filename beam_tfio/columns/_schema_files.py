"""Schemas as users give them, and as JSON in schema files and manifests."""

import functools
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeAlias

import orjson
import pyarrow as pa

from beam_tfio._errors import NoMatchError, OptionError, check_format_version
from beam_tfio.columns._fixed_sizes import sizes_in, sizes_of_shape, with_sizes
from beam_tfio.columns._schema import (
    SIMPLE_TYPES,
    canonical,
    canonical_field,
    exact,
    for_each_schema,
    has_steps,
    is_exact,
    shape_of,
    spell_field,
    tensor_field,
    with_steps,
)
from beam_tfio.records._manifest import FORMAT as MANIFEST_FORMAT
from beam_tfio.storage._listing import stat
from beam_tfio.storage._location import Location, StorageOptions, Url
from beam_tfio.storage._reading import read_all

SchemaLike: TypeAlias = "Mapping[str, Any] | pa.Schema | Url | None"
"""A mapping from column name to type name, an Arrow schema, or the URL of a schema file."""

VERSION = 2
_MAX_NESTING = 32
_KNOWN = (
    "bool, int8 to int64, uint8 to uint64, float16, float32, float64, string, bytes, date, "
    "time[us], timestamp[us], timestamp[us, UTC], duration[us], decimal(10, 2), list<int64>, "
    "sequence<int64>, float32[2, 3]"
)


def load_schema(schema: SchemaLike, storage_options: StorageOptions = None) -> pa.Schema | None:
    if schema is None:
        return None
    if isinstance(schema, pa.Schema):
        loaded = pa.schema(map(_as_stated, schema))
    elif isinstance(schema, (str, os.PathLike)):
        loaded = _read_schema_file(schema, storage_options)
    else:
        loaded = schema_from_json(schema, "the schema")
    # A shape that the user states fixes the lengths of its lists, in any format.
    return pa.schema(with_sizes(field, sizes_of_shape(shape_of(field) or ())) for field in loaded)


def _as_stated(field: pa.Field) -> pa.Field:
    return with_sizes(canonical_field(field), sizes_in(field.type))


@for_each_schema
def pack_schema(schema: pa.Schema) -> bytes:
    """The schema as JSON bytes, as a manifest and a block of records hold it."""
    return orjson.dumps(schema_to_json(schema))


@functools.lru_cache(64)
def unpack_schema(packed: bytes, origin: str = "the manifest") -> pa.Schema:
    return schema_from_json(orjson.loads(packed), origin)


def schema_to_json(schema: pa.Schema) -> dict[str, Any]:
    """The schema file's document, in the earliest version that can hold it."""
    is_plain = not any(shape_of(field) or has_steps(field) for field in schema)
    document = {
        "version": 1 if is_plain else 2,
        "columns": {f.name: spell_field(f) for f in schema},
    }
    exact_names = [field.name for field in schema if is_exact(field)]
    return document | {"exact_floats": exact_names} if exact_names else document


def schema_from_json(document: Any, origin: str) -> pa.Schema:
    exact_names: Any = ()
    if isinstance(document, Mapping) and type(document.get("version")) is int:
        check_format_version(origin, document["version"], VERSION)
        _refuse_unknown(document, ("version", "columns", "exact_floats"), f"{origin} has the key")
        exact_names = document.get("exact_floats") or ()
        document = document.get("columns")
    if not isinstance(document, Mapping):
        raise OptionError(
            f'Expected {origin} to map names to types, such as {{"fare": "float32"}}.'
        )
    if not isinstance(exact_names, (list, tuple)):
        raise OptionError(f'In {origin}, "exact_floats" must be a list of names, such as ["fare"].')
    _refuse_unknown(exact_names, document, f'in {origin}, "exact_floats" names')
    fields = []
    for name, spelling in document.items():
        try:
            field = _parse_field(name, spelling)
        except RecursionError:
            raise OptionError(
                f"In {origin}, column {name!r} is nested deeper than the limit of {_MAX_NESTING}."
            ) from None
        except (TypeError, ValueError, OverflowError):
            raise OptionError(
                f"In {origin}, column {name!r} has the unknown type {spelling!r}. "
                f"Types are: {_KNOWN}."
            ) from None
        fields.append(exact(field) if name in exact_names else field)
    return pa.schema(fields)


def _refuse_unknown(names: Iterable[object], known: Collection[str], place: str) -> None:
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise OptionError(
                f"{place[0].upper()}{place[1:]} {name!r}, which is none of: {', '.join(known)}."
            )


def _parse_field(name: str, spelling: object) -> pa.Field:
    if isinstance(spelling, pa.DataType):
        return _as_stated(pa.field(name, spelling))
    text = spelling if isinstance(spelling, str) else ""
    if found := re.fullmatch(r"([^<]+)\[((?:-1|[1-9]\d*)(?:, ?[1-9]\d*)*)\]", text):
        return tensor_field(name, _parse_type(found[1]), list(map(int, found[2].split(","))))
    if found := re.fullmatch(r"sequence<([^<]+)>", text):
        return with_steps(pa.field(name, pa.list_(_parse_type(found[1]))))
    return pa.field(name, _parse_type(spelling))


def _parse_type(spelling: Any, depth: int = 0) -> pa.DataType:
    if depth > _MAX_NESTING:
        raise RecursionError
    if isinstance(spelling, pa.DataType):
        return canonical(spelling)
    if isinstance(spelling, Mapping):
        return pa.struct(
            [(name, _parse_type(inner, depth + 1)) for name, inner in spelling.items()]
        )
    if isinstance(spelling, list):
        (inner,) = spelling
        return pa.list_(_parse_type(inner, depth + 1))
    if found := re.fullmatch(r"list<(.+)>", spelling):
        return pa.list_(_parse_type(found[1], depth + 1))
    if found := re.fullmatch(r"decimal\((\d+), ?(-?\d+)\)", spelling):
        decimal = pa.decimal128 if int(found[1]) <= 38 else pa.decimal256
        return decimal(int(found[1]), int(found[2]))
    if found := re.fullmatch(r"(timestamp|time|duration)(?:\[(\w+)(?:, ?(.+))?\])?", spelling):
        family = found[1]
        unit = found[2] or "us"
        if family == "timestamp":
            return pa.timestamp(unit, found[3])
        if family == "duration":
            return pa.duration(unit)
        return pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)
    if spelling == "float":  # As in tf.train.Feature's float_list.
        return pa.float32()
    if spelling in SIMPLE_TYPES:
        return SIMPLE_TYPES[spelling]
    raise ValueError(spelling)


def _read_schema_file(url: Url, storage_options: StorageOptions) -> pa.Schema:
    location = Location(url, storage_options)
    entry = stat(location)
    if entry is None or entry.is_directory:
        raise NoMatchError(f"There is no schema file at {location}. Check the path.")
    try:
        document = orjson.loads(read_all(entry).removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        raise OptionError(f"The schema file {location} is not valid JSON: {error}.") from None
    is_manifest = isinstance(document, dict) and document.get("format") == MANIFEST_FORMAT
    return schema_from_json(document.get("schema") if is_manifest else document, str(location))
