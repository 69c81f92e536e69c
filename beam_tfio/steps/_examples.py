"""Steps between rows and records."""

import copy
import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from beam_tfio._blocks import Block, ListBlock
from beam_tfio._errors import BeamTfioError, ColumnError, DataError, OptionError
from beam_tfio._logs import IN_REPORT
from beam_tfio._metrics import count
from beam_tfio._options import column_names
from beam_tfio.columns._bad_rows import set_apart_or_refuse
from beam_tfio.columns._batch import RowBatch, has_objects
from beam_tfio.columns._elements import (
    as_batch,
    is_in_columns,
    keys_apart,
    on_values,
    typed_as_declared,
)
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._schema import leaf_type, select, with_steps
from beam_tfio.columns._schema_files import SchemaLike, load_schema
from beam_tfio.examples._features import Narrowed, as_one_type, stored_fields
from beam_tfio.examples._floats import FloatStorage
from beam_tfio.examples._nesting import flattened, with_tensor_shapes
from beam_tfio.examples._rows import records_to_rows, rows_to_records, with_stored_types
from beam_tfio.examples._threaded import DecodedBlock, ThreadedDecoder
from beam_tfio.steps._step import (
    Attempts,
    BlockStep,
    Context,
    Description,
    NamedColumns,
    Result,
    RunningStep,
    Step,
    TypesShownBy,
    result_of,
)
from beam_tfio.storage._location import StorageOptions

_LOG = logging.getLogger("beam_tfio")


class StoringStep(BlockStep):
    """A step that puts rows in the form in which they are stored. Keys become columns."""

    keeps_keys = False

    def attempts(self, function: Callable[[Block], Block], block: Block) -> Attempts:
        return set_apart_or_refuse(function, block)


class EncodeExamples(StoringStep):
    """Turns rows into serialized Examples, a column at a time.

    Args:
        schema: The types of some or all columns. Without one, those of our transform before this are
            used; or else they are inferred from all of the rows, which the runner must then hold.
        floats: `narrow` stores 64-bit floats in 32 bits; `exact` stores their bits in an int64
            feature. By default they are narrowed with a warning, unless a whole number would change.
        flatten: Stores nested lists as one flat feature, in place of a SequenceExample's list.
        sequences: Columns of lists whose items are to be the steps of a SequenceExample.
    """

    verb = "encode"

    def __init__(
        self,
        schema: SchemaLike = None,
        *,
        floats: str | FloatStorage | None = None,
        flatten: bool = False,
        sequences: Iterable[str] = (),
        storage_options: StorageOptions = None,
    ) -> None:
        self.stated = load_schema(schema, storage_options)
        self.floats = FloatStorage.of(floats)
        self.flatten = flatten
        self.sequences = column_names(sequences) or ()
        self.warned_of: set[str] = set()
        """The columns whose narrowing this copy has logged."""
        self.output_types(KnownTypes())  # Refuses a stated type that an Example cannot hold.

    @property
    def value_type(self) -> Any:
        return bytes

    def prelude(self, given: Description) -> Step | None:
        has_types = given.is_typed or given.types.is_exact or self.stated is not None
        can_see_all_rows = given.is_bounded and not given.is_windowed
        return InferTypes() if can_see_all_rows and not has_types else None

    def gives_typed_blocks(self, given: Description) -> bool:
        return True

    def named_columns(self) -> Sequence[NamedColumns]:
        return () if self.stated is None else [NamedColumns("schema", self.stated.names)]

    def output_types(self, types: KnownTypes) -> KnownTypes:
        rows = types.of_kind(are_stored=False)
        if not rows.is_exact:
            rows = KnownTypes(is_known=self.stated is not None, has_open_columns=True)
        schema = self._prepared(RowBatch.empty(rows.schema), rows).schema
        stored_fields(schema)  # Refuses a type that an Example cannot hold.
        # The schema was found from an empty batch. If that turned a typed column into the null
        # type, only real data can show the type in which the column is stored.
        has_lost_a_type = any(
            schema.field(field.name).type == pa.null() and field.type != pa.null()
            for field in rows.schema
        )
        if has_lost_a_type:
            rows = rows.with_open_columns()
        return KnownTypes(schema, rows.is_known, rows.has_open_columns, are_stored=True)

    def apply(self, block: Block, types: KnownTypes) -> Block:
        if types.conflict and not types.are_stored and self.stated is None:
            raise ColumnError(types.conflict)
        narrowed: Narrowed = {}
        records = rows_to_records(self._prepared(block, types), narrowed)
        self.floats.refuse_changed_whole_numbers(narrowed)
        for name, floats in narrowed.items():
            if len(floats):
                self._report_narrowing(name, len(floats))
        return records

    def _report_narrowing(self, name: str, floats: int) -> None:
        count(f"floats_narrowed/{name}", floats)
        if not self.floats.stated and name not in self.warned_of:
            self.warned_of.add(name)
            _LOG.warning(
                "Column %r loses digits in an Example's 32-bit floats. Pass floats='exact' to keep "
                "them, or floats='narrow' to accept that.",
                name,
                extra=IN_REPORT,
            )

    def _prepared(self, block: Block, types: KnownTypes) -> RowBatch:
        if is_in_columns(block):
            rows = as_batch(block)
            if has_objects(rows.schema):
                block = rows.with_columns({n: as_one_type(c, n) for n, c in rows.columns.items()})
        rows = typed_as_declared(block, types, self.stated)
        if self.flatten:
            rows = rows.with_columns({n: flattened(c) for n, c in rows.columns.items()}).typed()
        if self.sequences and (len(rows) or types.is_exact):
            rows = rows.cast(self._with_steps(rows.schema))
        rows = with_tensor_shapes(rows)
        return rows.cast(self.floats.marked(rows.schema))

    def _with_steps(self, schema: pa.Schema) -> pa.Schema:
        for field in select(schema, self.sequences):
            if field.type != pa.null() and not leaf_type(field.type)[0]:
                raise OptionError(
                    f"sequences (--sequences) names {field.name!r}, which holds no lists."
                )
        return pa.schema(with_steps(f) if f.name in self.sequences else f for f in schema)


class InferTypes(StoringStep):
    """Delays plain dicts until one schema has been inferred from all of them.

    Otherwise a feature could be stored as an integer in one block and as a float in the next.
    """

    verb = "encode"
    needs_all_rows = True

    def apply(self, block: Block, types: KnownTypes) -> Block:
        return as_batch(block, types).typed()

    def describe(self, given: Description, output: str) -> Description:
        return Description(
            awaits_survey=True, shown_by=TypesShownBy.OWN_BLOCKS, shares=given.shares
        )


class DecodeExamples(Step):
    """Turns serialized Examples and SequenceExamples into dicts, a column at a time.

    Args:
        schema: Restores these types. After ReadFromTFRecord, the manifest's is the default.
            With none, every feature is a list, and one that a record lacks is None or absent.
        columns: Decodes only these.
    """

    def __init__(
        self,
        schema: SchemaLike = None,
        *,
        columns: Iterable[str] | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self._stated = load_schema(schema, storage_options)
        self._columns = column_names(columns)
        self._schema: pa.Schema | None = None

    def named_columns(self) -> Sequence[NamedColumns]:
        stated = [] if self._stated is None else self._stated.names
        return [NamedColumns("schema or columns", [*stated, *(self._columns or ())])]

    def fitted_to(self, given: Description) -> Step:
        schema = self._stated
        stored = given.types.of_kind(are_stored=True)
        if schema is None and stored.is_known and len(stored.schema):
            schema = stored.schema
        if schema is not None:
            schema = select(schema, self._columns)
            stored_fields(schema)  # Refuses a type that an Example cannot hold.
        fitted = copy.copy(self)
        fitted._schema = schema  # noqa: SLF001
        return fitted

    def output_types(self, types: KnownTypes) -> KnownTypes:
        return KnownTypes.exact(self._schema)

    def gives_typed_blocks(self, given: Description) -> bool:
        return True

    def start(self, *, is_tolerant: bool) -> RunningStep:
        columns = 0 if self._schema is None else len(self._schema)
        return _Decoding(ThreadedDecoder(self._decode, columns), is_tolerant)

    def _decode(self, block: Block, context: Context) -> Block:
        def decode(records: Block) -> Block:
            stored = with_stored_types(records, context.types)
            return records_to_rows(stored, self._schema, self._columns)

        return on_values(block, decode)


class _Decoding(RunningStep):
    def __init__(self, decoder: ThreadedDecoder, is_tolerant: bool) -> None:
        self._decoder = decoder
        self._is_tolerant = is_tolerant

    def process(self, block: Block, context: Context) -> Iterator[Result]:
        for run in keys_apart(block):
            yield from map(self._result, self._decoder.add(run, context))

    def finish(self) -> Iterator[Result]:
        return map(self._result, self._decoder.finish())

    def stop(self) -> None:
        self._decoder.stop()

    def _result(self, one: DecodedBlock) -> Result:
        if isinstance(one.result, Block):
            return Result(one.stamp, [one.result], good_rows=len(one.result))
        assert one.bad_record is not None
        return result_of(
            one.bad_record, one.result, one.stamp, "decode", is_tolerant=self._is_tolerant
        )


class DecodeWithCoder(Step, RunningStep):
    """Turns each record into what a coder of the user's makes of it."""

    can_set_rows_aside = False

    def __init__(self, coder: Any) -> None:
        self._coder = coder

    def describe(self, given: Description, output: str) -> Description:
        types = given.types.as_hint()
        return dataclasses.replace(
            given, types=types, is_typed=False, shown_by=TypesShownBy.NOTHING
        )

    def start(self, *, is_tolerant: bool) -> RunningStep:
        return self

    def process(self, block: Block, context: Context) -> Iterable[Result]:
        return [Result(context, [on_values(block, self._decoded)], good_rows=len(block))]

    def _decoded(self, records: Any) -> Block:
        values = []
        try:
            for record in records:
                values.append(self._coder.decode(record))
        except BeamTfioError:
            raise
        except Exception as error:
            raise DataError(
                f"{records.origin_of(len(values))}: {type(self._coder).__name__} cannot decode it "
                f"({type(error).__name__}). Check that the coder matches the records."
            ) from error
        return ListBlock(values)
