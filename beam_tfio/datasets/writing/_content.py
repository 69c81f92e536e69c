"""What a sink's elements are: how they get their types, and what a manifest can say of them."""

import logging
from dataclasses import dataclass

import pyarrow as pa

from beam_tfio._blocks import Block
from beam_tfio._errors import DataError
from beam_tfio.columns._elements import as_batch, is_in_columns, typed_as_declared
from beam_tfio.columns._known_types import KnownTypes, coded_fields
from beam_tfio.columns._schema import is_exact, overlaid
from beam_tfio.examples._rows import with_stored_types, with_types_found
from beam_tfio.records._block import RecordBlock
from beam_tfio.tables._csv_writer import DELIMITERS
from beam_tfio.tables._json_values import is_readable_as_text, maps_as_lists

_LOG = logging.getLogger("beam_tfio")


@dataclass(frozen=True)
class Content:
    """Describes a sink's elements. The base class is for opaque ones, as from a user's coder."""

    stated: pa.Schema | None = None
    """The types that the user has given."""

    def prepare(self, block: Block, types: KnownTypes, *, has_manifest: bool) -> Block:
        return block

    def needs_manifest(self, types: KnownTypes) -> bool:
        """Whether our readers would give other values if the set had no manifest."""
        return False

    def columns(self, types: KnownTypes) -> pa.Schema | None:
        """The columns of a file that has no rows."""
        return None

    def has_schema(self, types: KnownTypes, *, are_found_later: bool) -> bool:
        """Whether a manifest should give the types. Raises if it could not give the right ones.

        `are_found_later` says that the job will find the types that are not known yet.
        """
        return False

    def schema(self, types: KnownTypes) -> pa.Schema | None:
        """The manifest's schema, from the types of what was written."""
        return None


class RecordContent(Content):
    def prepare(self, block: Block, types: KnownTypes, *, has_manifest: bool) -> Block:
        if not has_manifest or not types.are_stored:
            return block
        if types.is_exact:
            return with_stored_types(block, types)
        if coded_fields(types.schema) and not isinstance(block, RecordBlock):
            return with_types_found(with_stored_types(block, types))
        return block

    def needs_manifest(self, types: KnownTypes) -> bool:
        """Without a manifest, a float that is stored bit for bit is read as an integer."""
        return types.are_stored and any(map(is_exact, coded_fields(types.schema).values()))

    def has_schema(self, types: KnownTypes, *, are_found_later: bool) -> bool:
        if not are_found_later:
            self.schema(types)  # This is called only for the errors and warnings that it gives.
        return types.are_stored

    def schema(self, types: KnownTypes) -> pa.Schema | None:
        types = types.of_kind(are_stored=True)
        if types.conflict and types.is_exact:
            raise DataError(
                f"{types.conflict} One manifest cannot describe both. Copy them with ReadExamples "
                "and WriteToExamples, or pass manifest=False."
            )
        if types.is_known:
            return types.schema
        if coded := coded_fields(types.schema):
            _LOG.warning(
                "The manifest cannot say how %s is stored, so readers will need a schema. To keep "
                "the types, use ReadExamples and WriteToExamples.",
                ", ".join(coded),
            )
        return None


@dataclass(frozen=True)
class TableContent(Content):
    file_format: str = "jsonl"

    @property
    def needs_types(self) -> bool:
        """False for a text format, which takes values of any types side by side."""
        return self.file_format == "parquet"

    def needs_manifest(self, types: KnownTypes) -> bool:
        """CSV readers need a manifest to tell a formula guard from an apostrophe in the text."""
        return self.file_format in DELIMITERS

    def prepare(self, block: Block, types: KnownTypes, *, has_manifest: bool) -> Block:
        if self.needs_types or self.stated is not None or types.of_kind(are_stored=False).is_exact:
            return typed_as_declared(block, types, self.stated)
        return as_batch(block) if is_in_columns(block) else block

    def columns(self, types: KnownTypes) -> pa.Schema | None:
        rows = types.of_kind(are_stored=False)
        if not rows.is_known:
            return self.stated
        return rows.schema if self.stated is None else overlaid(rows.schema, self.stated)

    def has_schema(self, types: KnownTypes, *, are_found_later: bool) -> bool:
        if self.stated is None and not types.is_known:
            return are_found_later
        return self.stated is not None or types.is_exact

    def schema(self, types: KnownTypes) -> pa.Schema | None:
        schema = self.columns(types)
        if schema is not None and not self.needs_types:
            schema = pa.schema(field.with_type(maps_as_lists(field.type)) for field in schema)
        return schema if schema is not None and is_readable_as_text(schema) else None
