"""Decides one schema for all of an input's files.

A column's type comes from the first of these that has one:

1. The schema that the user gave.
2. The types that the files state, in a footer, a header or a manifest.
3. A survey, which is a pass over the rows that notes what kinds of value each column holds.
4. For a partition key that the files do not hold, the type of the values in the folders' names.

A survey is slow, so callers first try `stated_schema`. Only if that returns None do they survey the
files, `merge` the results, and pass them to `schema`. A survey's result is a `ValueSummary` for tables, and
an `ExampleSummary` for records.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Protocol

import pyarrow as pa

from beam_tfio._errors import DataError
from beam_tfio.columns._known_types import manifest_schemas, with_lists_alike
from beam_tfio.columns._pickling import HoldsSchemas
from beam_tfio.columns._schema import map_leaves, no_such_column, select, widest_stated
from beam_tfio.datasets._found_types import FoundTypes
from beam_tfio.datasets._options import InputOptions
from beam_tfio.examples._features import stored_fields
from beam_tfio.examples._name_search import absent_from, paths_in
from beam_tfio.examples._summary import ExampleSummary, merge_summaries
from beam_tfio.records._find import InputFile
from beam_tfio.storage._prefetch import for_each_file
from beam_tfio.tables._guess import NOTHING, CellKind, ValueSummary, check_width, merge, resolve


class TypedFile(Protocol):
    """What a DataFile says of its columns."""

    states_types: ClassVar[bool]
    input: InputFile

    @property
    def schema(self) -> pa.Schema | None: ...

    @property
    def names(self) -> Sequence[str] | None: ...

    @property
    def unsettled(self) -> Sequence[str]: ...


class ColumnTypes(HoldsSchemas, ABC):
    """Settles an input's schema. It keeps no file, so that it can travel with each task."""

    def __init__(
        self,
        files: Sequence[TypedFile],
        options: InputOptions,
        outside: pa.Schema,
        earlier: Sequence[FoundTypes] = (),
    ) -> None:
        """The columns of `outside` come from the names of folders. They have those types unless the
        files hold them too.

        `earlier` stands for files of the same input that earlier jobs have read.
        """
        self._earlier_stated = [(one.stated, "files that were read earlier") for one in earlier]
        self._earlier_seen: dict[str, ValueSummary] = functools.reduce(
            merge, (one.seen for one in earlier), {}
        )
        self._given = options.given
        self._optional = outside.names
        self._outside = outside
        self._columns = options.columns
        self._is_tolerant = options.is_tolerant
        self._to_check = [] if options.has_checked_names else options.given.names
        """The names in the user's schema that we must find in the input, to catch misspellings."""
        self._note_stated(files)

    @abstractmethod
    def _note_stated(self, files: Sequence[TypedFile]) -> None:
        """Keeps the types that the files or their manifests state."""

    @abstractmethod
    def stated_schema(self, files: Sequence[TypedFile]) -> pa.Schema | None:
        """The schema, or None if it takes a survey."""

    @abstractmethod
    def stated_names(self, files: Sequence[TypedFile]) -> list[str] | None:
        """The names of all columns, or None if it takes a survey."""

    @abstractmethod
    def names(self, survey: Any) -> list[str]: ...

    @abstractmethod
    def names_shown(self, survey: Any) -> list[str]:
        """The names that the survey or the files' own schemas show, and not only the user's."""

    @abstractmethod
    def lists_all_names(self, files: Sequence[TypedFile]) -> bool:
        """Whether headers, footers or manifests show every name, with no survey."""

    def unconfirmed_names(self, survey: Any) -> list[str]:
        """The names in the user's schema that the input has not shown."""
        return absent_from(
            dict.fromkeys(self._with_optional(self.names_shown(survey))), self._to_check
        )

    def _refuse_unconfirmed_names(self, survey: Any) -> None:
        if absent := self.unconfirmed_names(survey):
            raise no_such_column(absent, self.names_shown(survey), "schema")

    @abstractmethod
    def schema(self, survey: Any, *, is_sample: bool = False) -> pa.Schema: ...

    @abstractmethod
    def merge(self, surveys: Iterable[Any]) -> Any: ...

    @abstractmethod
    def found(self, files: Sequence[TypedFile], survey: Any) -> FoundTypes:
        """What these files show by themselves. The survey is empty if none was needed."""

    def _with_optional(self, names: Iterable[str]) -> list[str]:
        """Adds the columns that these files may lack: those of earlier jobs, and partition keys."""
        return list(dict.fromkeys([*self._earlier_seen, *names, *self._optional]))


class TableTypes(ColumnTypes):
    def _note_stated(self, files: Sequence[TypedFile]) -> None:
        inputs = [file.input for file in files]
        self._unsettled: set[str] = set()
        if files and files[0].states_types:
            stated = for_each_file(
                lambda f: (f.schema, f.input.url), files, lambda f: f.input.entry
            )
            self._unsettled = {n for file in files for n in file.unsettled} - set(self._given.names)
        else:
            stated = manifest_schemas(inputs) if all(file.schema for file in inputs) else []
        self._is_stated = bool(stated)
        self._is_ours = all(file.shard for file in inputs)
        self._own_stated = widest_stated(stated, self._given, self._columns)
        self._stated = self._own_stated
        if stated and self._earlier_stated:
            self._stated = widest_stated(
                [*self._earlier_stated, *stated], self._given, self._columns
            )

    def stated_schema(self, files: Sequence[TypedFile]) -> pa.Schema | None:
        typed = {*self._stated.names, *self._given.names} - self._unsettled
        # The other headers are not worth fetching if the first one shows that a survey is needed.
        first = (files[0].names or ()) if files and not self._is_stated else ()
        keys_only_in_folders = set(self._outside.names) - set(first)
        if set(self._columns or first) - typed - keys_only_in_folders:
            return None
        names = self._listed_names(files) or list(self._columns or ())
        is_empty = not names and all(file.names == () for file in files)
        names_to_read = set(names) & set(self._columns or names)
        is_typed = names_to_read <= typed
        is_settled = is_typed and (names or is_empty)
        if not is_settled:
            return None
        # If the files list no names, `names` came from the user, and only the rows can confirm
        # them. `is_sample` makes `schema` accept such names for now.
        return self.schema(dict.fromkeys(names, NOTHING), is_sample=not self.lists_all_names(files))

    def lists_all_names(self, files: Sequence[TypedFile]) -> bool:
        return not files or files[0].names is not None

    def names_shown(self, survey: dict[str, ValueSummary]) -> list[str]:
        return list(dict.fromkeys([*self._stated.names, *survey]))

    def stated_names(self, files: Sequence[TypedFile]) -> list[str] | None:
        names = self._listed_names(files)
        return self._with_optional(names) if names else None

    def names(self, survey: dict[str, ValueSummary]) -> list[str]:
        return self._with_optional(_without_unnamed(survey))

    def schema(self, survey: dict[str, ValueSummary], *, is_sample: bool = False) -> pa.Schema:
        given = self._given
        columns = self._columns
        survey = merge(self._earlier_seen, survey)
        known = {field.name: field for field in self._outside if field.name not in survey}
        known |= {field.name: field for field in (*self._stated, *given)}
        present = self.names(survey) if survey else self._with_optional(known)
        if is_sample:
            present = list(dict.fromkeys([*present, *given.names, *(columns or ())]))
        elif survey:
            self._refuse_unconfirmed_names(survey)
            present = list(dict.fromkeys([*present, *given.names]))
        names = select(pa.schema([(name, pa.null()) for name in present]), columns).names
        seen: ValueSummary = {name: survey.get(name, NOTHING) for name in names}
        check_width({name: seen[name] for name in names if name not in known})
        # A timestamp column falls back to microseconds if it has a year that nanoseconds cannot
        # hold.
        for name in self._unsettled & seen.keys():
            if CellKind.FAR_TIME in seen[name]:
                known[name] = known[name].with_type(map_leaves(known[name].type, _in_microseconds))
        return pa.schema(
            known[n] if n in known else pa.field(n, resolve(seen[n], n, is_ours=self._is_ours))
            for n in names
        )

    def merge(self, surveys: Iterable[ValueSummary]) -> ValueSummary:
        return functools.reduce(merge, surveys, {})

    def found(self, files: Sequence[TypedFile], survey: dict[str, ValueSummary]) -> FoundTypes:
        names = self._own_stated.names or ([] if survey else self._listed_names(files))
        return FoundTypes(
            self._own_stated, dict.fromkeys(names, NOTHING) | _without_unnamed(survey)
        )

    def _listed_names(self, files: Sequence[TypedFile]) -> list[str]:
        """The column names from footers, headers or manifests. Empty if a file lists none."""
        if self._is_stated:
            if files[0].names is not None:
                return list(self._stated.names)
            return [*self._stated.names, *self._given.names]
        if not files or files[0].names is None:
            return []
        listed = for_each_file(lambda file: file.names, files, lambda file: file.input.entry)
        names = dict.fromkeys(name for some in listed for name in some or ())
        return [] if None in listed else list(names)


class ExampleTypes(ColumnTypes):
    def _note_stated(self, files: Sequence[TypedFile]) -> None:
        self._stated = manifest_schemas([file.input for file in files])
        # All shards of a TFDS dataset share one schema.
        described = {
            id(file.schema): (file.schema, file.input.url) for file in files if file.schema
        }
        self._stated += described.values()
        self._tfds_names = {name for schema, _ in described.values() for name in schema.names}
        self._are_listed = all(file.input.schema or file.schema for file in files)

    def stated_schema(self, files: Sequence[TypedFile]) -> pa.Schema | None:
        is_given = self._columns and set(self._columns) <= set(self._given.names)
        return self.schema(ExampleSummary()) if is_given or self._are_listed else None

    def stated_names(self, files: Sequence[TypedFile]) -> list[str] | None:
        return self.names(ExampleSummary()) if self._are_listed else None

    def names(self, survey: ExampleSummary) -> list[str]:
        listed = [name for schema, _ in self._stated for name in schema.names]
        given = [name for name in self._given.names if name not in self._outside.names]
        return self._with_optional([*listed, *survey.features, *given])

    def lists_all_names(self, files: Sequence[TypedFile]) -> bool:
        return self._are_listed

    def names_shown(self, survey: ExampleSummary) -> list[str]:
        schemas = [*self._earlier_stated, *self._stated]
        listed = [name for schema, _ in schemas for name in paths_in(schema)]
        return list(dict.fromkeys([*listed, *survey.features]))

    def schema(self, survey: ExampleSummary, *, is_sample: bool = False) -> pa.Schema:
        others = survey.messages["other"]
        given = self._given
        columns = self._columns
        if others and (not self._is_tolerant or others == survey.records):
            remedy = "They can only be copied to other shards"
            if others < survey.records:
                remedy = "Set them aside with with_exception_handling (--max-errors)"
            raise DataError(
                f"{others:,} of the {survey.records:,} records are not Examples, so they have no "
                f"columns. {remedy}."
            )
        has_all_names = survey.records or (self._are_listed and self.names_shown(survey))
        if has_all_names and not is_sample:
            self._refuse_unconfirmed_names(survey)
        found = self._surveyed(survey)
        schemas = [*self._earlier_stated, *self._stated, (found, "files with no manifest")]
        if self._earlier_stated:
            alike = with_lists_alike([schema for schema, _ in schemas])
            schemas = [(schema, place) for schema, (_, place) in zip(alike, schemas, strict=True)]
        stated = widest_stated(schemas, given, columns)
        fields = {field.name: field for field in (*self._outside, *stated, *given)}
        names = dict.fromkeys(self.names(survey))
        if is_sample and columns:
            # A chosen column may occur only in records outside the sample.
            names |= dict.fromkeys(columns)
        schema = select(pa.schema(fields.get(name, (name, pa.null())) for name in names), columns)
        # `stored_fields` raises for a type that cannot be read from an Example. TFDS's columns are
        # exempt, because they have a decoder of their own.
        tfds = self._tfds_names
        stored_fields(pa.schema(one for one in schema if one.name not in tfds) if tfds else schema)
        return schema

    def merge(self, surveys: Iterable[ExampleSummary]) -> ExampleSummary:
        return merge_summaries(surveys)

    def found(self, files: Sequence[TypedFile], survey: ExampleSummary) -> FoundTypes:
        schemas = [*self._stated, (self._surveyed(survey), "files with no manifest")]
        stated = widest_stated(schemas, self._given, self._columns)
        return FoundTypes(stated, dict.fromkeys([*stated.names, *survey.features], NOTHING))

    def _surveyed(self, survey: ExampleSummary) -> pa.Schema:
        wanted = set(self._columns or survey.features) - set(self._given.names)
        return survey.schema(name for name in survey.features if name in wanted)


def _without_unnamed(survey: dict[str, ValueSummary]) -> dict[str, ValueSummary]:
    """Drops CSV columns with no name and no values, which come from a trailing delimiter."""
    empty = {CellKind.FROM_CSV, CellKind.UNNAMED}
    return {name: seen for name, seen in survey.items() if seen != empty}


def _in_microseconds(data_type: pa.DataType) -> pa.DataType:
    return pa.timestamp("us") if data_type == pa.timestamp("ns") else data_type
