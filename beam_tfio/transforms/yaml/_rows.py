"""Records, predictions, failures and paths as the schema rows that Beam YAML needs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import PBegin, PCollection
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.typehints.schemas import named_fields_from_element_type

from beam_tfio._blocks import Block, ListBlock
from beam_tfio._errors import OptionError
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import as_batch
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._schema import leaf_type
from beam_tfio.columns.conversion._to_python import to_python
from beam_tfio.model._scoring import Scoring
from beam_tfio.model.feeding._calls import output_fields
from beam_tfio.transforms._graph import graph_of
from beam_tfio.transforms._transform import TransformWithFailures
from beam_tfio.transforms.yaml._schema_rows import arrow_type, converted, python_type, with_hints

RECORD = "record"


def apply_with_errors(
    source: PBegin | PCollection,
    step: TransformWithFailures,
    error_handling: Mapping[str, Any] | None,
    finish: Callable[[PCollection], PCollection],
) -> PCollection | dict[str, PCollection]:
    if not error_handling:
        return finish(source | step)
    limits = dict(error_handling)
    output = limits.pop("output")
    rows, failures = source | step.with_exception_handling(**limits)
    # The first three are the fields of Beam YAML's own errors.
    hints: dict[str, Any] = {
        "element": Any,
        "msg": str,
        "stack": str,
        "source_file": str | None,
        "source_offset": int | None,
    }
    as_row = beam.Map(_failure_row).with_output_types(
        RowTypeConstraint.from_fields(list(hints.items()))
    )
    return {"good": finish(rows), output: failures | "FailureRows" >> as_row}


def _failure_row(failure: Any) -> Any:
    file, offset = failure.source or (None, None)
    return beam.pvalue.Row(
        element=failure.instance,
        msg=failure.reason,
        stack="",
        source_file=file,
        source_offset=offset,
    )


def fields_of(rows: PCollection) -> dict[str, Any]:
    try:
        return dict(named_fields_from_element_type(rows.element_type))
    except TypeError:
        raise OptionError("The input has no schema. Give it one with MapToFields.") from None


def types_of(rows: PCollection) -> KnownTypes:
    """Our own types if the rows still have them, and otherwise those of their Beam schema."""
    types = graph_of(rows.pipeline).stream_of(rows).description.types
    if types.is_exact:
        return types
    fields = [pa.field(name, arrow_type(hint)) for name, hint in fields_of(rows).items()]
    is_open = any(leaf_type(field.type)[1] == pa.null() for field in fields)
    return KnownTypes(pa.schema(fields), is_known=True, has_open_columns=is_open)


def prediction_hints(scoring: Scoring, fields: Mapping[str, Any]) -> dict[str, Any]:
    keep = scoring.keep
    if fields and (absent := [name for name in keep.names if name not in fields]):
        raise OptionError(
            f"keep names {', '.join(absent)}, and the rows have: {', '.join(fields)}."
        )
    if keep.is_everything and not fields:
        raise OptionError("Records have no schema to keep. Read them with TfioReadExamples.")
    kept = fields if keep.is_everything else {name: fields.get(name, Any) for name in keep.names}
    keep.refuse_clashes(kept, scoring.output_columns)
    outputs = {f.name: _output_hint(f.type) for plan in scoring.plans for f in output_fields(plan)}
    return {**kept, **outputs}


def _output_hint(data_type: pa.DataType) -> Any:
    depth, leaf = leaf_type(data_type)
    hint: Any = python_type(leaf)
    if hint is None:
        return Any
    for _ in range(depth):
        hint = Sequence[hint]
    return hint


def record_rows(records: PCollection) -> PCollection:
    return with_hints(converted(records, "Name", _named, Any), {RECORD: bytes})


def _named(records: Block, _: KnownTypes) -> Block:
    return RowBatch.of({RECORD: pa.array(list(records), pa.large_binary())}, len(records))


def records_of(rows: PCollection) -> PCollection:
    return converted(rows, "Records", _only_column, bytes)


def _only_column(rows: Block, _: KnownTypes) -> Block:
    (column,) = as_batch(rows, keep_exact=True).columns.values()
    return ListBlock(to_python(column))


def path_rows(paths: PCollection) -> PCollection:
    return paths | "Paths" >> beam.Map(lambda path: beam.pvalue.Row(path=str(path)))
