"""What is known of some elements' types before they arrive."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from beam_tfio._errors import DataError
from beam_tfio.columns._pickling import HoldsSchemas
from beam_tfio.columns._schema import (
    for_each_schema,
    is_exact,
    leaf_type,
    shape_conflict,
    shape_of,
    spell_type,
    spread_fields,
    widest,
)
from beam_tfio.columns._schema_files import unpack_schema
from beam_tfio.records._find import InputFile


@dataclass(frozen=True, eq=False)
class KnownTypes(HoldsSchemas):
    schema: pa.Schema = dataclasses.field(default_factory=lambda: pa.schema([]))
    is_known: bool = False
    """If False, `schema` is only a hint: it was right before a step that may have changed it."""
    has_open_columns: bool = False
    """Whether only the data will show the final type of some column, such as a model's output."""
    are_stored: bool = False
    """The elements are serialized Examples, which store columns of these types."""
    conflict: str | None = None
    """How the files' schemas disagree, if they do. Each record then needs its own file's schema."""

    @classmethod
    def exact(cls, schema: pa.Schema | None, *, are_stored: bool = False) -> "KnownTypes":
        if schema is None:
            return cls(are_stored=are_stored)
        return cls(schema, is_known=True, are_stored=are_stored)

    @classmethod
    def of_records(cls, files: Sequence[InputFile]) -> "KnownTypes":
        distinct = {file.schema: file for file in files}.values()
        return merged(cls.exact(_schema_of(file), are_stored=True) for file in distinct)

    @property
    def is_exact(self) -> bool:
        return self.is_known and not self.has_open_columns

    def of_kind(self, *, are_stored: bool) -> "KnownTypes":
        """Returns these types if they describe the requested kind of element, records or rows.

        Otherwise a step has turned one kind into the other, and the result knows no columns.
        """
        return self if self.are_stored == are_stored else KnownTypes(are_stored=are_stored)

    def as_hint(self) -> "KnownTypes":
        return dataclasses.replace(self, is_known=False)

    def with_open_columns(self) -> "KnownTypes":
        return dataclasses.replace(self, has_open_columns=True)

    def after(self, change: Callable[[pa.Schema], pa.Schema]) -> "KnownTypes":
        """Applies `change` to the schema of the rows.

        If the schema is only a hint and `change` raises ValueError, the hint is kept as it was.
        """
        rows = self.of_kind(are_stored=False)
        try:
            return dataclasses.replace(rows, schema=change(rows.schema))
        except ValueError:
            if not rows.is_known:
                return rows
            raise


def merged(all_types: Iterable[KnownTypes]) -> KnownTypes:
    """The types of several collections' elements together."""
    all_types = list(all_types)
    return functools.reduce(_merge, all_types) if all_types else KnownTypes()


def manifest_schemas(files: Sequence[InputFile]) -> list[tuple[pa.Schema, str]]:
    """Each different schema that the files have, with one file's URL."""
    distinct = {file.schema: file for file in files if file.schema}
    return [(_schema_of(file), file.url) for file in distinct.values()]


@for_each_schema
def coded_fields(schema: pa.Schema) -> dict[str, pa.Field]:
    """The features that an Example encodes as integers: temporal values, and exact float64s."""
    return {field.name: field for field in spread_fields(schema) if _is_coded(field)}


def coded_in(stored: bytes | None) -> dict[str, pa.Field]:
    """`coded_fields` for the packed schema that a block of records carries, if it has one."""
    return coded_fields(unpack_schema(stored)) if stored else {}


def _is_coded(field: pa.Field) -> bool:
    _, leaf = leaf_type(field.type)
    return bool(pa.types.is_temporal(leaf) or (is_exact(field) and leaf == pa.float64()))


def _schema_of(file: InputFile) -> pa.Schema | None:
    return (
        None if file.schema is None else unpack_schema(file.schema, f"the manifest of {file.url}")
    )


def _merge(first: KnownTypes, second: KnownTypes) -> KnownTypes:
    are_stored = first.are_stored or second.are_stored
    first, second = (types.of_kind(are_stored=are_stored) for types in (first, second))
    conflict = first.conflict or second.conflict
    if are_stored:
        conflict = conflict or _conflict(first, second) or _conflict(second, first)
        tensors = {field.name: field for field in second.schema if shape_of(field)}
        for field in first.schema:
            if field.name not in tensors:
                continue
            if message := shape_conflict(field, tensors[field.name], ("some records", "others")):
                return dataclasses.replace(first, conflict=message)
    try:
        both = [first.schema, second.schema]
        schema = widest(*(with_lists_alike(both) if are_stored else both))
    except DataError as error:
        return KnownTypes(are_stored=are_stored, conflict=conflict or str(error))
    is_known = first.is_known and second.is_known
    has_open_columns = first.has_open_columns or second.has_open_columns
    return KnownTypes(schema, is_known, has_open_columns, are_stored, conflict)


def with_lists_alike(schemas: Sequence[pa.Schema]) -> list[pa.Schema]:
    """The schemas, with a list for each column that any of them has as a list.

    An Example stores a single value as a list of one, so such a column can always be read as a
    list.
    """
    lists = {f.name for schema in schemas for f in schema if leaf_type(f.type)[0] == 1}
    return [
        pa.schema(
            f.with_type(pa.list_(f.type)) if f.name in lists and not f.type.num_fields else f
            for f in schema
        )
        for schema in schemas
    ]


def _conflict(first: KnownTypes, second: KnownTypes) -> str | None:
    """A message if `first` has a coded feature that `second` stores, or may store, differently."""

    def stored_as(field: pa.Field) -> str:
        _, leaf = leaf_type(field.type)
        if _is_coded(field):
            return f"{'exact ' if is_exact(field) else ''}{spell_type(leaf)}"
        return "a plain feature"

    others = {f.name: stored_as(f) for f in spread_fields(second.schema) if f.type != pa.null()}
    # If `second` is only a hint, its records may still hold a feature that it does not list.
    unlisted = None if second.is_known else "an unknown type"
    for name, field in coded_fields(first.schema).items():
        other = others.get(name, unlisted)
        if other is not None and other != stored_as(field):
            return f"Some records store {name!r} as {stored_as(field)}, and others as {other}."
    return None
