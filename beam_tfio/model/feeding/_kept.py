"""The input's fields that are copied to each row of predictions."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import pyarrow as pa

from beam_tfio._errors import DataError, OptionError
from beam_tfio.columns._batch import type_in
from beam_tfio.columns._known_types import KnownTypes, coded_fields
from beam_tfio.columns._schema import canonical, in_lists, leaf_type
from beam_tfio.columns._schema_files import unpack_schema
from beam_tfio.columns.conversion._from_python import unchanged
from beam_tfio.examples._decode import decode_examples, without_single_lists
from beam_tfio.examples._features import decoded_values, kind_for
from beam_tfio.examples._messages import VALUE_TYPES
from beam_tfio.examples._rows import payloads_to_rows
from beam_tfio.model._options import listed
from beam_tfio.model.feeding._instances import Instances, MixedElements, Records, Rows

_EVERYTHING = "*"
_ALWAYS_A_LIST = "[]"


@dataclass(frozen=True)
class Keep:
    asked: tuple[str, ...]

    def __bool__(self) -> bool:
        return bool(self.asked)

    @property
    def is_everything(self) -> bool:
        return _EVERYTHING in self.asked

    @property
    def names(self) -> list[str]:
        return [name.removesuffix(_ALWAYS_A_LIST) for name in self.asked if name != _EVERYTHING]

    def columns(self, instances: Instances) -> dict[str, pa.Array]:
        if isinstance(instances, MixedElements):
            instances = instances.sorted_out()
        if isinstance(instances, Records):
            return self._of_records(instances)
        if not isinstance(instances, Rows):
            raise instances.lacking(self.asked)
        kept = {}
        for name in self._names_to_keep(instances.field_names() if self.is_everything else ()):
            if not isinstance(name, str):
                raise DataError(f"a field's name must be text, and it has {name!r}")
            cells = instances.column(name, may_lack=True)
            cells = [None] * len(instances) if cells is None else cells
            kept[name] = unchanged(cells, name) if isinstance(cells, list) else cells
        return kept

    def fields(self, instances: KnownTypes) -> list[pa.Field]:
        if not self.is_everything:
            return [self._field(name, instances) for name in self.names]
        schema = instances.schema
        known = {field.name: field for field in schema}
        return [known.get(name, pa.field(name, pa.null())) for name in self._names_to_keep(known)]

    @staticmethod
    def refuse_clashes(kept: Iterable[str], outputs: Collection[str]) -> None:
        if clashes := set(kept) & set(outputs):
            raise OptionError(
                f"The kept field {listed(sorted(clashes))} has the name of one of the model's outputs. "
                "Do not keep it, or rename that output or leave it out with outputs (--outputs)."
            )

    def _names_to_keep(self, present: Iterable[str]) -> list[str]:
        """The names in `present`, and then those that were asked for, without duplicates."""
        return list(dict.fromkeys([*present, *self.names]))

    def _of_records(self, records: Records) -> dict[str, pa.Array]:
        if self.is_everything and (stored := records.schema):
            rows = payloads_to_rows(records.spans, stored, unpack_schema(stored))
            return self.columns(Rows(rows))
        features = decode_examples(records.spans, None if self.is_everything else self.names)
        kept = {}
        for name in self._names_to_keep(features if self.is_everything else ()):
            column = features[name] if name in features else pa.nulls(len(records))
            if name in records.coded:
                column = decoded_values(column, records.coded[name])
            is_always_a_list = name + _ALWAYS_A_LIST in self.asked
            kept[name] = column if is_always_a_list else without_single_lists(column)
        return kept

    def _field(self, name: str, instances: KnownTypes) -> pa.Field:
        is_certain = instances.is_known
        if not is_certain or type_in(instances.schema, name) == pa.null():
            return pa.field(name, pa.null())
        field = instances.schema.field(name)
        if not instances.are_stored:
            return field
        depth, leaf = leaf_type(field.type)
        kind = kind_for(leaf)
        is_always_a_list = name + _ALWAYS_A_LIST in self.asked
        if kind is None or (depth == 1 and not is_always_a_list):
            # The type depends on the data, because lists of one value are unwrapped.
            return pa.field(name, pa.null())
        kept = leaf if coded_fields(pa.schema([field])) else canonical(VALUE_TYPES[kind])
        return field.with_type(in_lists(kept, max(depth, is_always_a_list)))
