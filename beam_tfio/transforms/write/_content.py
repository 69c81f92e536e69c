"""What a sink's elements are: how they get their types, and what a manifest can say of them."""

import logging
from dataclasses import dataclass

import pyarrow as pa

from beam_tfio._blocks import Block
from beam_tfio._errors import DataError
from beam_tfio.columns._elements import as_batch, is_in_columns, typed_as_declared
from beam_tfio.columns._known_types import Certainty, KnownTypes, coded_fields
from beam_tfio.columns._schema import overlaid
from beam_tfio.examples._rows import with_stored_types
from beam_tfio.tables._json_values import is_readable_as_text, maps_as_lists
from beam_tfio.transforms._upstream import Upstream

_LOG = logging.getLogger("beam_tfio")


class Content:
    """What a sink writes. This base is for unknown elements, as those that a user's coder encodes."""

    def prepare(self, block: Block, types: KnownTypes) -> Block:
        return block

    def columns(self, types: KnownTypes) -> pa.Schema | None:
        """The columns of a file that has no rows."""
        return None

    def has_schema(self, upstream: Upstream) -> bool:
        """Whether a manifest should give the types. Raises if it could not give the right ones."""
        return False

    def schema(self, types: KnownTypes) -> pa.Schema | None:
        """The manifest's schema, from the types of what was written."""
        return None


@dataclass(frozen=True)
class RecordContent(Content):
    has_manifest: bool

    def prepare(self, block: Block, types: KnownTypes) -> Block:
        is_known = self.has_manifest and types.are_stored and types.is_exact
        return with_stored_types(block, types) if is_known else block

    def has_schema(self, upstream: Upstream) -> bool:
        if not upstream.seen:
            self.schema(upstream.types)
        return upstream.types.are_stored

    def schema(self, types: KnownTypes) -> pa.Schema | None:
        types = types.of_kind(are_stored=True)
        if types.conflict and types.is_exact:
            raise DataError(
                f"{types.conflict} One manifest cannot describe both. Copy them with ReadExamples "
                "and WriteToExamples, or pass manifest=False."
            )
        if types.certainty is not Certainty.GUESS:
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
    stated: pa.Schema | None
    needs_types: bool
    """False for a text format, which takes values of any types side by side."""

    def prepare(self, block: Block, types: KnownTypes) -> Block:
        if self.needs_types or self.stated is not None or types.of_kind(are_stored=False).is_exact:
            return typed_as_declared(block, types, self.stated)
        return as_batch(block) if is_in_columns(block) else block

    def columns(self, types: KnownTypes) -> pa.Schema | None:
        rows = types.of_kind(are_stored=False)
        if rows.certainty is Certainty.GUESS:
            return self.stated
        return rows.schema if self.stated is None else overlaid(rows.schema, self.stated)

    def has_schema(self, upstream: Upstream) -> bool:
        if self.stated is None and upstream.types.certainty is Certainty.GUESS:
            return bool(upstream.seen or upstream.found)
        return self.stated is not None or upstream.types.is_exact

    def schema(self, types: KnownTypes) -> pa.Schema | None:
        schema = self.columns(types)
        if schema is not None and not self.needs_types:
            schema = pa.schema(field.with_type(maps_as_lists(field.type)) for field in schema)
        return schema if schema is not None and is_readable_as_text(schema) else None
