"""The Arrow type for each type of an Avro schema, by the Avro specification."""

from collections.abc import Mapping
from typing import Any

import fastavro
import pyarrow as pa

_PLAIN = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    **dict.fromkeys(["bytes", "fixed"], pa.binary()),
    **dict.fromkeys(["string", "enum"], pa.string()),
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
# A logical type on any other type than its own is ignored.
_TIMES = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{("long", f"timestamp-{name}"): pa.timestamp(unit, "UTC") for name, unit in _UNITS.items()},
    **{("long", f"local-timestamp-{name}"): pa.timestamp(unit) for name, unit in _UNITS.items()},
}
_INTEGERS = {pa.int32(), pa.int64()}
_NUMBERS = {*_INTEGERS, pa.float32(), pa.float64()}
_RECORDS = ("record", "error")
LONE_COLUMN = "value"
"""The column of a file that holds single values, and not records. Spark gives it the same name."""


class NoArrowType(Exception):
    """Its arguments are the column, and what is wrong with it."""


def holds_records(written: Any) -> bool:
    return isinstance(written, dict) and written["type"] in _RECORDS


def arrow_schema(written: Any) -> pa.Schema:
    named: dict[str, Any] = {}
    # This gives every named type, and every reference to one, its full name.
    parsed: Any = fastavro.parse_schema(written, named)
    fields = parsed["fields"] if holds_records(written) else [{"name": LONE_COLUMN, "type": parsed}]
    columns = []
    for field in fields:
        try:
            columns.append((field["name"], _arrow_type(field["type"], named, frozenset())))
        except NoArrowType as error:
            raise NoArrowType(field["name"], *error.args) from None
    return pa.schema(columns)


def without_logical_type(node: dict[str, Any]) -> dict[str, Any]:
    """An `object_hook` for `json.loads` that removes every logical type except decimal.

    fastavro then returns dates and times as plain integers, which is how Arrow stores them too.
    """
    keeps_it = _is_decimal(node)
    return {key: value for key, value in node.items() if key != "logicalType" or keeps_it}


def _arrow_type(written: Any, named: Mapping[str, Any], around: frozenset[str]) -> pa.DataType:
    """`around` names the records that enclose this type, so that a recursive type is detected."""
    if isinstance(written, list):
        return _union_type({_arrow_type(one, named, around) for one in written} - {pa.null()})
    if isinstance(written, str):
        if written in named:
            return _arrow_type(named[written], named, around)
        return _PLAIN[written]

    kind = written["type"]
    if kind in _RECORDS:
        if written["name"] in around:
            raise NoArrowType("holds itself")
        inside = around | {written["name"]}
        fields = written["fields"]
        return pa.struct((one["name"], _arrow_type(one["type"], named, inside)) for one in fields)
    if kind == "array":
        return pa.list_(_arrow_type(written["items"], named, around))
    if kind == "map":
        return pa.map_(pa.string(), _arrow_type(written["values"], named, around))
    if _is_decimal(written):
        precision = min(written["precision"], 76)  # BigQuery's BIGNUMERIC states 77.
        decimal = pa.decimal128 if precision <= 38 else pa.decimal256
        return decimal(precision, written.get("scale", 0))
    return _TIMES.get((kind, written.get("logicalType")), _PLAIN[kind])


def _is_decimal(node: dict[str, Any]) -> bool:
    is_binary = node.get("type") in ("bytes", "fixed")
    return is_binary and node.get("logicalType") == "decimal" and "precision" in node


def _union_type(types: set[pa.DataType]) -> pa.DataType:
    if len(types) <= 1:
        return types.pop() if types else pa.null()
    if types <= _NUMBERS:
        return pa.int64() if types <= _INTEGERS else pa.float64()
    raise NoArrowType("is a union of several types")
