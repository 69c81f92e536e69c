"""ToBigQueryRows."""

import copy
from typing import Any

import pyarrow as pa

from beam_tfio._blocks import Block, ListBlock
from beam_tfio._errors import DataError, OptionError
from beam_tfio.columns._elements import as_batch
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._pickling import HoldsSchemas
from beam_tfio.columns._schema import map_leaves
from beam_tfio.columns._schema_files import SchemaLike, load_schema
from beam_tfio.columns.conversion._bigquery import record_type
from beam_tfio.steps._step import BlockStep, Description, Step
from beam_tfio.storage._location import StorageOptions


class ToBigQueryRows(HoldsSchemas, BlockStep):
    """Gives each row as Beam's WriteToBigQuery takes it. `bigquery_schema` gives the table's schema.

    Args:
        schema: The types that are not known before the job runs, such as those of the fields that
            Predict keeps from plain dicts. It can also make a model's bytes `string`.
        storage_options: Passed to fsspec, for a schema file.
    """

    verb = "convert"
    keeps_keys = False

    def __init__(
        self, schema: SchemaLike = None, *, storage_options: StorageOptions = None
    ) -> None:
        stated = load_schema(schema, storage_options)
        self._schema = pa.schema([]) if stated is None else stated

    @property
    def table_schema(self) -> dict[str, Any]:
        return {"fields": record_type(self._schema).description["fields"]}

    def fitted_to(self, given: Description) -> Step:
        known = given.types.of_kind(are_stored=False)
        fields = {field.name: field for field in (known.schema if known.is_known else ())}
        fields |= {field.name: field for field in self._schema}
        if not fields:
            raise OptionError(
                "These rows' columns are not known before the job runs. Pass a schema."
            )
        fitted = copy.copy(self)
        fitted._schema = pa.schema(  # noqa: SLF001
            field.with_type(map_leaves(field.type, _in_microseconds)) for field in fields.values()
        )
        _ = fitted.table_schema  # Refuses the types that BigQuery lacks.
        return fitted

    def output_types(self, types: KnownTypes) -> KnownTypes:
        return KnownTypes()

    def gives_typed_blocks(self, given: Description) -> bool:
        return False

    def apply(self, block: Block, types: KnownTypes) -> Block:
        rows = as_batch(block, types, keep_exact=True)
        if others := [name for name in rows.columns if name not in self._schema.names]:
            raise DataError(f"The column {others[0]!r} is not in the schema. State its type there.")
        convert = record_type(self._schema).convert
        return ListBlock(list(map(convert, rows.cast(self._schema))))


def _in_microseconds(data_type: pa.DataType) -> pa.DataType:
    """BigQuery has no finer unit. The cast then refuses a row that would lose digits."""
    if pa.types.is_timestamp(data_type):
        return pa.timestamp("us", data_type.tz)
    return pa.time64("us") if pa.types.is_time(data_type) else data_type
