"""WriteToTFRecord, WriteToExamples and WriteToTable. Each is a constructor for a Destination."""

from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import apache_beam as beam
from apache_beam.pvalue import PCollection

from beam_tfio._errors import OptionError
from beam_tfio._options import with_defaults
from beam_tfio.columns._schema_files import SchemaLike, load_schema
from beam_tfio.datasets._registry import ARRAY_RECORD
from beam_tfio.datasets.writing._destination import (
    USUAL_SHARD_BYTES,
    Destination,
    SetOptions,
    ShardOptions,
    records_destination,
    table_destination,
)
from beam_tfio.records._writer import RecordFormat
from beam_tfio.steps._checks import Budget
from beam_tfio.steps._examples import EncodeExamples
from beam_tfio.steps._graph import Stream, failures_of
from beam_tfio.steps._job import Job, Write, write
from beam_tfio.storage._codecs import AUTO, Compression, CompressionType
from beam_tfio.storage._deferred import Deferred, RuntimeUrl
from beam_tfio.tables._formats import default_suffix
from beam_tfio.transforms._graph import graph_of
from beam_tfio.transforms._reporting import display_items
from beam_tfio.transforms._transform import RowsAndFailures, TransformWithFailures, each_of
from beam_tfio.transforms.write._committing import checked_after, run_job
from beam_tfio.transforms.write._windowed import in_windows, write_unbounded

_SIZE_OPTIONS = "num_shards", "max_records_per_shard", "max_bytes_per_shard"


class Committing(TransformWithFailures):
    """A transform that ends a job. With exception handling, it gives `(paths, failures)`."""

    after: list[PCollection]

    def _job_of(self, writes: Sequence[Write], **more: Any) -> Job | RowsAndFailures:
        if self._budget is None:
            return Job(tuple(writes), **more)
        failures = failures_of([one.encoded for one in writes])
        return RowsAndFailures(Job(tuple(writes), (failures,), **more), failures)

    def _commit(self, pipeline: beam.Pipeline, inputs: Any) -> Any:
        graph = graph_of(pipeline)
        result = self.add_to(each_of(inputs, beam.pvalue.PCollection, graph.stream_of))
        if isinstance(result, Job):
            return run_job(graph, result, self.after, expects_budgets=True)
        paths = run_job(graph, result.rows, self.after, expects_budgets=True)
        return RowsAndFailures(paths, graph.elements(result.failures))


class Sink(Committing):
    """A transform that writes one set."""

    encoder: EncodeExamples | None = None

    def __init__(
        self,
        destination: Destination,
        triggering_frequency: int | None,
        after: Sequence[PCollection],
    ) -> None:
        super().__init__()
        if triggering_frequency is not None and triggering_frequency < 0:
            raise OptionError(
                f"triggering_frequency must not be negative, got {triggering_frequency}."
            )
        self.destination = destination
        self.after = checked_after(after)
        self._triggering_frequency = triggering_frequency

    def add_to(self, rows: Stream) -> Job | RowsAndFailures:
        return self._job_of([self.write_of(rows, self._new_budget())])

    def write_of(
        self, rows: Stream, budget: Budget | None, label: str = "", *, is_optional: bool = False
    ) -> Write:
        return write(
            rows,
            self.destination,
            encoder=self.encoder,
            budget=budget,
            is_optional=is_optional,
            label=label,
        )

    def expand(self, elements: PCollection) -> Any:
        if elements.is_bounded:
            return self._commit(elements.pipeline, elements)
        if self.after:
            raise OptionError(
                "Unbounded output has no one commit that could wait. Leave out `after`."
            )
        windows = in_windows(elements, self._triggering_frequency)
        return write_unbounded(windows, self.destination, self.encoder, self._new_budget())

    @property
    def sets_rows_aside(self) -> bool:
        return self._budget is not None

    def display_data(self) -> dict[str, object]:
        return display_items(self.destination.shown())


class WriteToTFRecord(Sink):
    """Writes TFRecord shards, in place of Beam's transform of the same name. Gives their paths.

    Args:
        file_path_prefix: The start of every file's name, or a ValueProvider for it.
        coder: Encodes each element. The default takes bytes and protobuf messages.
        file_name_suffix: The end of every file's name.
        num_shards: Exactly this many files, at the cost of a shuffle. 0 leaves it to the runner.
        shard_name_template: Beam's template; `''` gives a single file.
        compression_type: `auto` follows the suffix. Takes TensorFlow's zlib options too.
        triggering_frequency: For unbounded input, the length of each window in seconds.
        compression_level: The codec's own level.
        max_records_per_shard: Starts a new shard at this count, with no shuffle.
        max_bytes_per_shard: Likewise for bytes, counted before compression.
        target_bytes_per_shard: Likewise, roughly, for bytes as they are stored.
        manifest: Also writes a manifest, with which readers check and split the shards. By default,
            only for records that store exact floats, which cannot be read without one.
        if_exists: `replace` an earlier output of the same names, `fail`, `append` to it, or `sync`
            it with the input. For the last two, give the reader this prefix as `unseen_by`.
        allow_new_model: Lets the new rows come from another model than the earlier ones.
        allow_missing_inputs: Keeps the rows of input files that are gone, and goes on.
        partition_by: Writes into a `key=value` folder for each value of these columns.
        after: Nothing is committed until these PCollections are complete.
        storage_options: Passed to fsspec.
    """

    def __init__(
        self,
        file_path_prefix: RuntimeUrl,
        coder: beam.coders.Coder = beam.coders.BytesCoder(),
        file_name_suffix: str | Deferred = "",
        num_shards: int = 0,
        shard_name_template: str | None = None,
        compression_type: CompressionType = "auto",
        triggering_frequency: int | None = None,
        *,
        after: Sequence[PCollection] = (),
        **options: Unpack[ShardOptions],
    ) -> None:
        given = with_defaults(ShardOptions, options) | {
            "file_name_suffix": file_name_suffix,
            "num_shards": num_shards,
            "shard_name_template": shard_name_template,
            "compression_type": compression_type,
        }
        encode = None if type(coder) is beam.coders.BytesCoder else coder.encode
        destination = records_destination(file_path_prefix, given, encode)
        super().__init__(destination, triggering_frequency, after)


class WriteToArrayRecord(Sink):
    """Writes ArrayRecord shards for random access, on any store. Gives their paths.

    It needs the extra `array-record`. For rows, put EncodeExamples before it. The names end in
    `.array_record`, and bounded input gets a manifest. `compression_type` is `auto`, which is zstd,
    or `none`. The other arguments are WriteToTFRecord's.
    """

    def __init__(
        self,
        file_path_prefix: RuntimeUrl,
        coder: beam.coders.Coder = beam.coders.BytesCoder(),
        *,
        triggering_frequency: int | None = None,
        after: Sequence[PCollection] = (),
        **options: Unpack[SetOptions],
    ) -> None:
        given = with_defaults(SetOptions, options)
        if given["file_name_suffix"] is None:
            given["file_name_suffix"] = default_suffix(ARRAY_RECORD, AUTO)
        if given["manifest"] is None and not triggering_frequency:
            given["manifest"] = True
        encode = None if type(coder) is beam.coders.BytesCoder else coder.encode
        destination = records_destination(file_path_prefix, given, encode, ARRAY_RECORD)
        super().__init__(destination, triggering_frequency, after)


class WriteToExamples(WriteToTFRecord):
    """Writes rows as Examples, in gzip shards of about 128 MiB with a manifest. Gives their paths.

    `schema`, `floats`, `flatten` and `sequences` are those of EncodeExamples. The other arguments are
    WriteToTFRecord's. Unbounded input needs `manifest=False`.
    """

    def __init__(
        self,
        file_path_prefix: RuntimeUrl,
        *,
        schema: SchemaLike = None,
        floats: str | None = None,
        flatten: bool = False,
        sequences: Iterable[str] = (),
        triggering_frequency: int | None = None,
        after: Sequence[PCollection] = (),
        **options: Unpack[SetOptions],
    ) -> None:
        if "coder" in options:
            raise OptionError("WriteToExamples encodes the rows itself. Leave out `coder`.")
        given = with_defaults(SetOptions, options)
        if given["manifest"] is None:
            given["manifest"] = True
        if given["file_name_suffix"] is None:
            codec = Compression.parse(given["compression_type"]).codec
            suffix = default_suffix(RecordFormat.name, "gzip" if codec == AUTO else codec)
            given["file_name_suffix"] = suffix
        is_one_file = given["shard_name_template"] == ""
        is_sized = triggering_frequency or is_one_file or any(map(given.get, _SIZE_OPTIONS))
        if given["manifest"] and not is_sized and "target_bytes_per_shard" not in options:
            given["target_bytes_per_shard"] = USUAL_SHARD_BYTES
        super().__init__(
            file_path_prefix, triggering_frequency=triggering_frequency, after=after, **given
        )
        self.encoder = EncodeExamples(
            schema,
            floats=floats,
            flatten=flatten,
            sequences=sequences,
            storage_options=given["storage_options"],
        )


class WriteToTable(Sink):
    """Writes rows, tables or DataFrames as JSONL, CSV, TSV or Parquet shards. Gives their paths.

    Args:
        format: `jsonl`, `csv`, `tsv` or `parquet`.
        schema: The types of some or all columns. The others are taken from the rows.
        file_name_suffix: By default the format's extension, and the codec's if there is one.
        raw_csv: Leaves text that a spreadsheet would run as a formula unguarded.
        manifest: By default, only for CSV and TSV, which cannot be read back exactly without one.

    The other arguments are WriteToTFRecord's.
    """

    def __init__(
        self,
        file_path_prefix: RuntimeUrl,
        *,
        format: str = "jsonl",
        schema: SchemaLike = None,
        raw_csv: bool = False,
        triggering_frequency: int | None = None,
        after: Sequence[PCollection] = (),
        **options: Unpack[SetOptions],
    ) -> None:
        given = with_defaults(SetOptions, options)
        stated = load_schema(schema, given["storage_options"])
        destination = table_destination(
            file_path_prefix, format, given, raw_csv=raw_csv, schema=stated
        )
        super().__init__(destination, triggering_frequency, after)
