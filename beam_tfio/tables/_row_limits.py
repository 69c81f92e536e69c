"""The largest and the deepest row of a text table.

The readers refuse a row beyond these limits. So the writers refuse it too, as a bad row.
"""

import re

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Indices, PackedBlock
from beam_tfio._errors import BadRowsError
from beam_tfio.columns._schema import for_each_schema
from beam_tfio.columns.conversion._objects import is_objects

# In a file from elsewhere, a longer row is nearly always a quote that is never closed.
MAX_ROW_BYTES = 64 << 20
# A manifest shows that we wrote the file, so its rows may be as long as a record.
MAX_LISTED_ROW_BYTES = 1 << 30
MAX_NESTING = 32

_STRINGS = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"')
_DEPTH_CHANGES = np.zeros(256, np.int8)
_DEPTH_CHANGES[list(b"[{")] = 1
_DEPTH_CHANGES[list(b"]}")] = -1


def max_row_bytes(*, has_manifest: bool) -> int:
    return MAX_LISTED_ROW_BYTES if has_manifest else MAX_ROW_BYTES


def refuse_long_rows(lengths: Indices, *, has_manifest: bool) -> None:
    limit = max_row_bytes(has_manifest=has_manifest)
    remedy = "Write Parquet" if has_manifest else "Pass manifest=True, or write Parquet"
    reason = f"As text the row is over the limit of {limit >> 20:,} MiB. {remedy}."
    if too_long := np.flatnonzero(lengths > limit).tolist():
        raise BadRowsError.of(dict.fromkeys(too_long, reason))


def refuse_deep_rows(lines: PackedBlock) -> None:
    if is_too_deep(lines.data):
        reason = f"The row is nested deeper than the limit of {MAX_NESTING} levels. Write Parquet."
        too_deep = [index for index, line in enumerate(lines) if is_too_deep(line)]
        raise BadRowsError.of(dict.fromkeys(too_deep, reason))


def is_too_deep(data: bytes) -> bool:
    """Whether JSON nests deeper than the limit. Any line but the first must start with a brace."""
    # First try a cheap upper bound on the depth: the number of opening brackets. A brace that ends
    # a line cannot be inside a string, so it cancels the brace that opens the next line.
    offset = data.count(b"}\n") or data.count(b"}\r\n")
    if data.count(b"[") + data.count(b"{") - offset < MAX_NESTING:
        return False
    changes = _DEPTH_CHANGES[np.frombuffer(_STRINGS.sub(b"", data), np.uint8)]
    return bool(np.cumsum(changes[changes != 0], dtype=np.int64).max(initial=0) > MAX_NESTING)


@for_each_schema
def may_be_too_deep(schema: pa.Schema) -> bool:
    """Whether the JSON of such rows must be checked. Most types show that it need not."""
    # JSON adds up to two levels: the row is an object, and bytes may be a base64 object.
    deepest = MAX_NESTING - 2
    return any(is_objects(column) or nesting_of(column) > deepest for column in schema.types)


def nesting_of(data_type: pa.DataType) -> int:
    """The most lists and structs that lie around a value of this type."""
    children = [data_type.field(index).type for index in range(data_type.num_fields)]
    return 1 + max(map(nesting_of, children)) if children else 0
