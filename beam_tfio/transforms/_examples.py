"""EncodeExamples and DecodeExamples."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_tfio._blocks import Block
from beam_tfio.examples._features import stored_fields
from beam_tfio.examples._rows import rows_to_records
from beam_tfio.examples._schema import SchemaLike, load_schema
from beam_tfio.storage._location import StorageOptions
from beam_tfio.transforms._gathering import Gathering, Stamp, stamped
from beam_tfio.transforms._reporting import count
from beam_tfio.transforms._tolerance import with_failures


class EncodeExamples(beam.PTransform[Any, Any]):
    """Turns dicts or schema rows into serialized Examples, a column at a time.

    Args:
        schema: The columns and their types. Without one they are taken from the rows.
        flatten: Stores nested lists as one flat feature, in place of a SequenceExample's list.
    """

    def __init__(
        self,
        schema: SchemaLike = None,
        *,
        flatten: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        super().__init__()
        self._schema = None if schema is None else load_schema(schema, storage_options)
        self._flatten = flatten
        if self._schema is not None and not flatten:
            stored_fields(self._schema)

    def expand(self, rows: Any) -> Any:
        return with_failures(rows, "Encode", _Encode(self._schema, self._flatten), None, bytes)


class _Encode(Gathering):
    def __init__(self, schema: pa.Schema | None, flatten: bool) -> None:
        self._schema = schema
        self._flatten = flatten

    def _process_block(self, block: Block, stamp: Stamp) -> Iterator[Any]:
        narrowed: Counter[str] = Counter()
        records = rows_to_records(block, self._schema, narrowed, flatten=self._flatten)
        for name, floats in (+narrowed).items():
            count(f"floats_narrowed/{name}", floats)
        yield stamped(records, stamp)
