"""Arrow's types as BigQuery's, and values as its JSON loads and inserts take them."""

import base64
import math
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import pyarrow as pa

from beam_tfio._errors import DataError, OptionError
from beam_tfio.columns._arrays import is_bytes, is_list, is_text

_NOT_FINITE = {math.inf: "Infinity", -math.inf: "-Infinity"}
_NUMERIC_DIGITS = {"NUMERIC": (29, 9), "BIGNUMERIC": (38, 38)}
"""The most digits that each type holds before and after the decimal point."""


class BigQueryType(NamedTuple):
    description: dict[str, Any]
    """Its part of a table's schema, without the name."""
    convert: Callable[[Any], Any]
    """Takes a Python value that is not None."""


def record_type(fields: Iterable[pa.Field], path: str = "") -> BigQueryType:
    """The BigQuery RECORD type for these fields.

    Names are rewritten to have only letters, digits and underscores, and not to start with a digit.
    BigQuery ignores case, so two names that then differ at most in case raise OptionError.
    """
    parts = {field.name: _type_of(field.type, path + field.name) for field in fields}
    names = {name: re.sub(r"^(?=\d)|\W", "_", name, flags=re.ASCII) for name in parts}
    owners: dict[str, str] = {}
    for name, new in names.items():
        if (other := owners.setdefault(new.lower(), name)) != name:
            raise OptionError(
                f"{path + other!r} and {path + name!r} would have one name in BigQuery. Rename one."
            )

    def convert(row: dict[str, Any]) -> dict[str, Any]:
        # BigQuery reads an absent key as a null, or as an empty list. It refuses a null list.
        return {names[n]: parts[n].convert(value) for n, value in row.items() if value is not None}

    described = [{"name": names[name]} | part.description for name, part in parts.items()]
    return BigQueryType({"type": "RECORD", "mode": "NULLABLE", "fields": described}, convert)


def _type_of(data_type: pa.DataType, path: str) -> BigQueryType:
    if pa.types.is_struct(data_type):
        return record_type(data_type, f"{path}.")
    if pa.types.is_map(data_type):
        entry = pa.struct({"key": data_type.key_type, "value": data_type.item_type})
        pair = record_type(entry, f"{path}.")
        return _repeated(pair, lambda one: {"key": one[0], "value": one[1]}, path)
    if is_list(data_type):
        item = data_type.value_type
        if is_list(item) or pa.types.is_map(item):
            # BigQuery has no lists of lists, so each inner one is the only field of a record.
            inner = record_type([pa.field("values", item)], f"{path}.")
            return _repeated(inner, lambda one: {"values": one}, path)
        return _repeated(_type_of(item, path), lambda one: one, path)
    name, convert = _scalar(data_type, path)
    return BigQueryType({"type": name, "mode": "NULLABLE"}, convert)


def _repeated(item: BigQueryType, as_item: Callable[[Any], Any], path: str) -> BigQueryType:
    def convert(values: list[Any]) -> list[Any]:
        if None in values:
            raise DataError(f"{path!r} has a null inside a list, which BigQuery cannot hold.")
        return [item.convert(as_item(value)) for value in values]

    return BigQueryType(item.description | {"mode": "REPEATED"}, convert)


def _scalar(data_type: pa.DataType, path: str) -> tuple[str, Callable[[Any], Any]]:
    types = pa.types
    if types.is_boolean(data_type):
        return "BOOLEAN", bool
    if data_type == pa.uint64():
        return "NUMERIC", str
    if types.is_integer(data_type):
        return "INTEGER", _integer
    if types.is_floating(data_type):
        return "FLOAT", _float
    if is_text(data_type):
        return "STRING", str
    if is_bytes(data_type):
        return "BYTES", lambda content: base64.b64encode(content).decode()
    if types.is_timestamp(data_type):
        return "TIMESTAMP" if data_type.tz else "DATETIME", lambda moment: moment.isoformat()
    if types.is_date(data_type) or types.is_time(data_type):
        return "DATE" if types.is_date(data_type) else "TIME", lambda moment: moment.isoformat()
    if types.is_decimal(data_type):
        for name, (whole, fraction) in _NUMERIC_DIGITS.items():
            if data_type.precision - data_type.scale <= whole and data_type.scale <= fraction:
                return name, "{:f}".format
    if types.is_null(data_type):
        raise OptionError(
            f"The type of {path!r} is not known before the job runs. State it in schema."
        )
    raise OptionError(
        f"{path!r} is {data_type}, which BigQuery cannot hold. Convert it, or leave it out."
    )


def _integer(number: int) -> int | str:
    """Sends a large integer as text, because a JSON parser may round a number to a float."""
    return number if abs(number) < 1 << 53 else str(number)


def _float(number: float) -> float | str:
    return float(number) if math.isfinite(number) else _NOT_FINITE.get(number, "NaN")
