"""Records as JSON lines: a block at a time where possible, with the same text either way."""

from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from beam_tfio._errors import DataError
from beam_tfio.columns._arrays import as_tensor, filled, is_list, joined, packed
from beam_tfio.columns._bad_rows import set_apart
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._schema_files import unpack_schema
from beam_tfio.columns.conversion._json_text import (
    json_cells,
    json_objects,
    jsonable,
    list_cells,
    number_texts,
)
from beam_tfio.examples._decode_kernels import HAS_FEATURE_OF_NO_KIND
from beam_tfio.examples._messages import features_of, parse
from beam_tfio.examples._payloads import Payloads
from beam_tfio.examples._rows import records_to_rows
from beam_tfio.examples._scan import is_worth_scanning, scan_examples
from beam_tfio.records._block import RecordBlock


def lines_of_rows(rows: RowBatch) -> bytes:
    return _end_to_end(json_objects(rows.columns, len(rows), end=b"\n")) if len(rows) else b""


def lines_of_records(block: RecordBlock) -> bytes:
    """Returns a JSON line for each record, with the types that the manifest gives.

    If there is no manifest, or a record does not fit its types, each feature is shown as a list.
    """
    if block.schema is None:
        return _scanned_lines(Payloads.of(block)) or b"".join(map(_line_of, block))
    schema = unpack_schema(block.schema)
    lines = [b""] * len(block)
    for positions, part, rows in set_apart(lambda some: records_to_rows(some, schema), block):
        if isinstance(rows, Exception):
            found = list(map(_line_of, part))
        elif len(positions) == len(block):
            return lines_of_rows(rows)
        else:
            found = lines_of_rows(rows).splitlines(keepends=True)
        for position, line in zip(positions.tolist(), found, strict=True):
            lines[position] = line
    return b"".join(lines)


def _scanned_lines(payloads: Payloads) -> bytes | None:
    """Builds all of the lines at once, column by column.

    Returns None if a scan would not pay, or if some record cannot be represented in columns. The
    caller then converts the records one by one.
    """
    if not is_worth_scanning(payloads):
        return None
    try:
        scan = scan_examples(payloads)
    except DataError:
        return None
    features = scan.features
    has_nulls = (scan.findings & HAS_FEATURE_OF_NO_KIND).any()
    if not features or has_nulls or not all(one.has_one_type for one in features.values()):
        return None
    names = sorted(features, key=lambda name: (features[name].sequences > 0, name))
    members = [
        filled(joined(b"," + orjson.dumps(name) + b":", _feature_cells(column, name)), b"")
        for name, column in zip(names, scan.columns(names), strict=True)
    ]
    without_first_comma = pc.binary_replace_slice(joined(*members), 0, 1, b"")
    return _end_to_end(joined(b"{", without_first_comma, b"}\n"))


def _feature_cells(array: pa.Array, name: str) -> pa.Array:
    tensor = as_tensor(array) if array.type in (pa.float32(), pa.large_list(pa.float32())) else None
    if tensor is not None and tensor.size and np.isfinite(tensor).all():
        return number_texts(tensor)
    if is_list(array.type):
        return list_cells(array, lambda values: _feature_cells(values, name))
    if array.type == pa.float32() and len(array):
        return pa.array(map(orjson.dumps, _short_floats(array.to_pylist())), pa.large_binary())
    return json_cells(array, name)


def _end_to_end(lines: pa.Array) -> bytes:
    content: bytes = packed(lines).data
    return content


def _line_of(record: bytes) -> bytes:
    message = parse(record)
    if message is None:
        value = jsonable(record)
    else:
        value = {name: _shown(feature.value, name) for name, feature in features_of(message)}
    return orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)


def _shown(values: list[Any] | None, name: str) -> object:
    if not values or isinstance(values[0], int):
        return values
    if isinstance(values[0], bytes):
        return [jsonable(value, name) for value in values]
    if isinstance(values[0], float):
        return _short_floats(values)
    return [_shown(step, name) for step in values]


def _short_floats(values: list[float]) -> list[object]:
    """Returns JSON values that have only the digits needed to tell one float32 from the next."""
    text = orjson.dumps(np.array(values, np.float32), option=orjson.OPT_SERIALIZE_NUMPY)
    # orjson writes null for a float that is not finite.
    pairs = zip(text[1:-1].split(b","), values, strict=True)
    return [
        jsonable(value) if short == b"null" else orjson.Fragment(short) for short, value in pairs
    ]
