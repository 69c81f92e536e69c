"""Batches of rows to blocks of Example records, and back."""

from collections.abc import Collection

import pyarrow as pa

from beam_tfio._blocks import Block, ListBlock
from beam_tfio._errors import DataError
from beam_tfio.columns._bad_rows import sources_of
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import as_batch
from beam_tfio.columns._known_types import KnownTypes, coded_fields, coded_in
from beam_tfio.columns._schema import (
    exact,
    for_each_schema,
    in_lists,
    inexact,
    is_exact,
    leaf_type,
    spread_fields,
)
from beam_tfio.columns._schema_files import pack_schema, unpack_schema
from beam_tfio.examples._decode import decode_examples, without_single_lists
from beam_tfio.examples._encode import encode_examples
from beam_tfio.examples._features import Narrowed, decoded_values, from_features, to_features
from beam_tfio.examples._payloads import Payloads
from beam_tfio.examples._summary import summarise
from beam_tfio.records._block import RecordBlock, SourceBlock
from beam_tfio.records._writer import as_records, is_record


def rows_to_records(rows: RowBatch, narrowed: Narrowed) -> RecordBlock:
    """Takes typed rows. Notes in `narrowed` the floats that lost digits."""
    records = encode_examples(to_features(rows, narrowed), len(rows))
    return records.with_schema(pack_schema(rows.schema))


def with_stored_types(block: Block, types: KnownTypes) -> RecordBlock:
    """Makes a RecordBlock of single records, and attaches the schema that their files had."""
    if isinstance(block, RecordBlock):
        return block
    types = types.of_kind(are_stored=True)
    if types.conflict:
        raise DataError(
            f"{types.conflict} After a step of your own, nothing tells which is which. Decode them "
            "before that step, with ReadExamples."
        )
    known = types.schema
    if not types.is_known:
        known = pa.schema(coded_fields(known).values())
    return as_records(block).with_schema(pack_schema(known) if len(known) else None)


def with_types_found(records: RecordBlock) -> RecordBlock:
    """Completes a schema that has only the times and exact floats, from the records themselves."""
    summary = summarise([records])
    if summary.messages["other"]:
        return records.with_schema(None)
    coded = coded_in(records.schema)
    fields = []
    for field in summary.schema(summary.features):
        depth, leaf = leaf_type(field.type)
        if field.name in coded and leaf == pa.int64():
            known = coded[field.name]
            field = field.with_type(in_lists(leaf_type(known.type)[1], depth))
            field = exact(field) if is_exact(known) else field
        fields.append(field)
    return records.with_schema(pack_schema(pa.schema(fields)))


def in_own_form(block: Block, types: KnownTypes) -> Block:
    """Turns single elements back into records or rows, if the elements or `types` show which."""
    if not isinstance(block, ListBlock):
        return block
    if is_record(block.elements[0]):
        return with_stored_types(block, types)
    return as_batch(block, types) if types.is_exact and not types.are_stored else block


def key_features(records: RecordBlock, names: Collection[str]) -> dict[str, pa.Array]:
    """The features in the form that a split hashes.

    Times are left as integers. Decoding them would change their hashes, and move rows between the
    sets of existing splits.
    """
    coded = coded_in(records.schema)
    times = [name for name, field in coded.items() if not is_exact(field)]
    features = _features_in(Payloads.of(records), records.schema, names, times)
    return {name: without_single_lists(feature) for name, feature in features.items()}


def _features_in(
    payloads: Payloads,
    stored: bytes | None,
    names: Collection[str] | None = None,
    as_integers: Collection[str] = (),
    as_values: Collection[str] = (),
) -> dict[str, pa.Array]:
    """Each feature as lists of its values. The stored schema says which are times or floats."""
    coded = coded_in(stored)
    features = decode_examples(payloads, names, set(as_values) - coded.keys())
    for name, field in coded.items():
        if name in features and name not in as_integers:
            features[name] = decoded_values(features[name], field)
    return features


def records_to_rows(
    records: RecordBlock, schema: pa.Schema | None, columns: Collection[str] | None = None
) -> RowBatch:
    """With no schema, every feature is a list. With `columns`, other features are passed over."""
    return payloads_to_rows(
        Payloads.of(records), records.schema, schema, columns, sources_of(records)
    )


def payloads_to_rows(
    payloads: Payloads,
    stored: bytes | None,
    schema: pa.Schema | None,
    columns: Collection[str] | None = None,
    sources: SourceBlock | None = None,
) -> RowBatch:
    """Like `records_to_rows`, for bare payloads. `stored` is their block's packed schema."""
    if schema is None:
        return RowBatch.of(_features_in(payloads, stored, columns), len(payloads), sources)
    names, integers, scalars = _feature_names(schema)
    features = _features_in(payloads, stored, None if columns is None else names, integers, scalars)
    restored = from_features(features, _as_stored(schema, stored), len(payloads))
    return RowBatch.of(restored, len(payloads), sources, schema)


@for_each_schema
def _feature_names(schema: pa.Schema) -> tuple[set[str], set[str], set[str]]:
    """The names of all features, of those of integers, and of those that are not lists."""
    leaves = {field.name: leaf_type(field.type) for field in spread_fields(schema)}
    integers = {name for name, (_, leaf) in leaves.items() if pa.types.is_integer(leaf)}
    return set(leaves), integers, {name for name, (depth, _) in leaves.items() if not depth}


def _as_stored(schema: pa.Schema, stored: bytes | None) -> pa.Schema:
    """Removes the exact-float mark from the columns that the records' own schema lists.

    That schema has already decided whether their integers are the bits of floats.
    """
    if stored is None or not coded_fields(schema):
        return schema
    own = set(unpack_schema(stored).names)
    return pa.schema(inexact(field) if field.name in own else field for field in schema)
