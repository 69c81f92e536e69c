"""What some files showed of their types, kept so that a later job can type new files with them.

One job over two nights' files would choose each column's type from all of their values. A job that
reads only the second night gets the same by merging its own survey with the first night's.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import orjson
import pyarrow as pa

from beam_tfio.columns._arrays import is_list
from beam_tfio.columns._schema_files import pack_schema, schema_from_json, unpack_schema
from beam_tfio.columns._widening import is_only_less_known
from beam_tfio.tables._guess import CellKind, ValueSummary
from beam_tfio.tables._json_values import is_readable_as_text

_KINDS_OF_TYPES = {
    pa.bool_(): {CellKind.BOOL},
    pa.int64(): {CellKind.INT, CellKind.BIG_INT},
    pa.float64(): {CellKind.FLOAT},
    pa.string(): {CellKind.TEXT},
    pa.binary(): {CellKind.BYTES},
}


@dataclass(frozen=True)
class FoundTypes:
    stated: pa.Schema = field(default_factory=lambda: pa.schema([]))
    """The types that files or manifests state, or that Examples show."""
    seen: dict[str, ValueSummary] = field(default_factory=dict)
    """The kinds of value in text. It names every column, even one that was not read."""

    @classmethod
    def of_schema(cls, schema: pa.Schema) -> Self:
        """Rebuilds the findings from a final schema, for files whose survey was not kept."""
        return cls(schema, {field.name: _seen_in(field.type) for field in schema})

    @classmethod
    def unpacked(cls, content: bytes) -> Self:
        document = orjson.loads(content)
        return cls(schema_from_json(document["stated"], "the ledger"), _parsed(document["seen"]))

    def packed(self) -> bytes:
        stated = orjson.loads(pack_input_schema(self.stated))
        return orjson.dumps({"stated": stated, "seen": _spelled(self.seen)})

    @property
    def small_integers(self) -> set[str]:
        """The columns of integers that a float64 holds exactly."""
        return {
            name
            for name, seen in self.seen.items()
            if isinstance(seen, frozenset) and CellKind.INT in seen and CellKind.BIG_INT not in seen
        }


def pack_input_schema(schema: pa.Schema) -> bytes:
    """Serializes a schema. A type that a schema file cannot express is stored as null (unknown)."""
    fields = (f if is_readable_as_text([f]) else pa.field(f.name, pa.null()) for f in schema)
    return pack_schema(pa.schema(fields))


def gives_same_rows(earlier: bytes | None, schema: pa.Schema) -> bool:
    """Whether files that were read with an earlier schema would give the same values with this one."""
    if earlier is None:
        return True
    now = unpack_schema(pack_input_schema(schema))
    return is_only_less_known(pa.struct(unpack_schema(earlier)), pa.struct(now))


def _seen_in(data_type: pa.DataType) -> ValueSummary:
    if is_list(data_type):
        return [_seen_in(data_type.value_type)]
    if pa.types.is_struct(data_type):
        return {field.name: _seen_in(field.type) for field in data_type}
    return frozenset(_KINDS_OF_TYPES.get(data_type, set()))


def _spelled(seen: ValueSummary) -> Any:
    if isinstance(seen, dict):
        return {name: _spelled(inner) for name, inner in seen.items()}
    if isinstance(seen, list):
        return list(map(_spelled, seen))
    return " ".join(sorted(kind.name.lower() for kind in seen if isinstance(kind, CellKind)))


def _parsed(document: Any) -> ValueSummary:
    if isinstance(document, dict):
        return {name: _parsed(inner) for name, inner in document.items()}
    if isinstance(document, list):
        return list(map(_parsed, document))
    return frozenset(CellKind[name.upper()] for name in document.split())
