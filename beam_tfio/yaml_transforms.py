"""The transforms that `transforms/beam_tfio.yaml` offers to Beam YAML. All take and give schema rows.

Each passes its other options on to the transform of the same name in `beam_tfio`.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

import beam_tfio
from beam_tfio._errors import OptionError
from beam_tfio.columns._schema_files import SchemaLike, load_schema
from beam_tfio.events._rows import ROW_TYPES
from beam_tfio.model._options import Models
from beam_tfio.steps._step import Description
from beam_tfio.steps._user_functions import load_function
from beam_tfio.transforms._transform import TransformWithFailures
from beam_tfio.transforms.yaml import _rows
from beam_tfio.transforms.yaml._schema_rows import with_hints, with_schema


class _Step(beam.PTransform[Any, Any]):
    def __init__(self, path: Any, **options: Any) -> None:
        super().__init__()
        self._path = path
        self._options = options


class _Sink(_Step):
    def _write(self, rows: PCollection, writer: Callable[..., TransformWithFailures]) -> Any:
        options = dict(self._options)
        error_handling = options.pop("error_handling", None)
        sink = writer(self._path, **options)
        return _rows.apply_with_errors(rows, sink, error_handling, _rows.path_rows)


class _Source(_Step):
    _yaml_requires_inputs = False

    def _others(self, *used: str) -> dict[str, Any]:
        if self._options.get("with_source"):
            raise OptionError("with_source gives pairs, which are not schema rows. Leave it out.")
        return {name: value for name, value in self._options.items() if name not in used}

    def _read(self, begin: PBegin, reader: Callable[..., Any]) -> Any:
        """Beam needs the schema as the pipeline is built, so the input may be read for it now."""
        error_handling = self._options.get("error_handling")
        read = reader(self._path, **self._others("error_handling"))
        if error_handling:
            read.scan = read.scan.tolerant()
        read.settle_schema()
        finish = functools.partial(with_schema, schema=read.scan.types_for(read.scan.schema).schema)
        return _rows.apply_with_errors(begin, read, error_handling, finish)


class ReadFromTFRecord(_Source):
    """Gives rows of one field, `record`, with each record's bytes."""

    def expand(self, begin: PBegin) -> PCollection:
        return _rows.record_rows(begin | beam_tfio.ReadFromTFRecord(self._path, **self._others()))


class ReadFromFixedLengthRecords(_Source):
    """Gives rows of one field, `record`."""

    def expand(self, begin: PBegin) -> PCollection:
        read = beam_tfio.ReadFromFixedLengthRecords(self._path, **self._options)
        return _rows.record_rows(begin | read)


class ReadExamples(_Source):
    """Gives a row for each Example. The types are `schema`'s or the manifest's, or else inferred."""

    def expand(self, begin: PBegin) -> Any:
        return self._read(begin, beam_tfio.ReadExamples)


class ReadFromTable(_Source):
    """Gives the rows of CSV, TSV, JSON Lines, Parquet, Avro or Arrow files."""

    def expand(self, begin: PBegin) -> Any:
        return self._read(begin, beam_tfio.ReadFromTable)


class ReadFromFolders(_Source):
    """Gives `content_bytes`, `label` and `name` for each file of a tree."""

    def expand(self, begin: PBegin) -> Any:
        return self._read(begin, beam_tfio.ReadFromFolders)


class ReadScalars(_Source):
    """Gives `run`, `tag`, `step`, `wall_time` and `value` for each scalar of a logdir."""

    def expand(self, begin: PBegin) -> PCollection:
        return begin | beam_tfio.ReadScalars(self._path, **self._options)


class ReadSummaries(_Source):
    """Gives the summaries of one `kind`, such as `histogram` or `text`."""

    def __init__(self, path: str, kind: str, **options: Any) -> None:
        super().__init__(path, kinds=[kind], **options)

    def expand(self, begin: PBegin) -> PCollection:
        return begin | beam_tfio.ReadSummaries(self._path, **self._options)


class WriteToTFRecord(_Step):
    """Writes rows of one bytes field as records. Gives each file's `path`."""

    def expand(self, rows: PCollection) -> Any:
        fields = _rows.fields_of(rows)
        if len(fields) != 1:
            raise OptionError(
                f"WriteToTFRecord takes rows of one bytes field, and got: {', '.join(fields)}. To "
                "write each row as an Example, use TfioWriteExamples."
            )
        sink = beam_tfio.WriteToTFRecord(self._path, **self._options)
        return _rows.path_rows(_rows.records_of(rows) | sink)


class WriteExamples(_Sink):
    """Writes each row as an Example. It takes `schema` and `floats` too. Gives each file's `path`."""

    def expand(self, rows: PCollection) -> Any:
        return self._write(rows, beam_tfio.WriteToExamples)


class WriteToTable(_Sink):
    """Writes rows as JSON Lines, CSV, TSV or Parquet. Gives each file's `path`."""

    def expand(self, rows: PCollection) -> Any:
        return self._write(rows, beam_tfio.WriteToTable)


class WriteToEvents(_Step):
    """Writes rows with the fields of a scalar, or of another `kind`. Gives each file's `path`."""

    def __init__(self, path: str, kind: str = "scalar", **options: Any) -> None:
        super().__init__(path, **options)
        if kind not in ROW_TYPES:
            raise OptionError(f"Unknown kind {kind!r}. Use any of: {', '.join(ROW_TYPES)}.")
        self._kind = kind

    def expand(self, rows: PCollection) -> Any:
        row_type = ROW_TYPES[self._kind]
        given = set(_rows.fields_of(rows))
        allowed = set(row_type._fields)
        required = allowed - set(row_type._field_defaults)
        if not required <= given <= allowed:
            raise OptionError(
                f"A {self._kind} has the fields {', '.join(row_type._fields)}, and the rows have: "
                f"{', '.join(sorted(given))}. Use MapToFields first."
            )
        summaries = rows | beam.Map(lambda row: row_type(**row._asdict())).with_output_types(Any)
        return _rows.path_rows(summaries | beam_tfio.WriteToEvents(self._path, **self._options))


class Predict(beam.PTransform[Any, Any]):
    """Runs a model. Rows of the one field `record` are fed as serialized records."""

    def __init__(
        self, model: Models, error_handling: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        super().__init__()
        self._predict = beam_tfio.Predict(model, **options)
        self._error_handling = error_handling

    def expand(self, rows: PCollection) -> Any:
        scoring = self._predict.step.scoring
        fields = _rows.fields_of(rows)
        if list(fields) == [_rows.RECORD]:
            rows = _rows.records_of(rows)
            fields = {}
        as_rows = functools.partial(with_hints, hints=_rows.prediction_hints(scoring, fields))
        finish = _rows.record_rows if scoring.prediction_logs else as_rows
        return _rows.apply_with_errors(rows, self._predict, self._error_handling, finish)


class MapBatches(beam.PTransform[Any, Any]):
    """Calls `fn`, given as `module:function`, on batches. `schema` has the columns that it gives."""

    def __init__(
        self,
        fn: str,
        schema: SchemaLike,
        error_handling: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self._schema = load_schema(schema, options.get("storage_options"))
        self._map = beam_tfio.MapBatches(load_function(fn), schema=self._schema, **options)
        self._error_handling = error_handling

    def expand(self, rows: PCollection) -> Any:
        finish = functools.partial(with_schema, schema=self._schema)
        return _rows.apply_with_errors(rows, self._map, self._error_handling, finish)


class _OneStep(beam.PTransform[Any, Any]):
    """Applies one of our steps, and gives schema rows again if that has changed the columns."""

    _transform: Any

    def __init__(self, error_handling: Mapping[str, Any] | None = None, **options: Any) -> None:
        super().__init__()
        self._step = self._transform(**options)
        self._error_handling = error_handling

    def expand(self, rows: PCollection) -> Any:
        if self._step.step.keeps_elements:
            return _rows.apply_with_errors(
                rows, self._step, self._error_handling, lambda kept: kept
            )
        given = _rows.types_of(rows)
        types = self._step.step.fitted_to(Description(given)).output_types(given)
        finish = functools.partial(with_schema, schema=types.schema, is_exact=types.is_exact)
        return _rows.apply_with_errors(rows, self._step, self._error_handling, finish)


def _yaml_form(transform: Any) -> type[_OneStep]:
    members = {"_transform": transform, "__doc__": transform.__doc__, "__module__": __name__}
    return type(transform.__name__, (_OneStep,), members)


Explode = _yaml_form(beam_tfio.Explode)
Pack = _yaml_form(beam_tfio.Pack)
Sample = _yaml_form(beam_tfio.Sample)
Shuffle = _yaml_form(beam_tfio.Shuffle)
Split = _yaml_form(beam_tfio.Split)
