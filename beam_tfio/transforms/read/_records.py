"""ReadFromTFRecord and ReadAllFromTFRecord."""

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection
from apache_beam.transforms.display import DisplayDataItem

from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets._registry import RECORDS
from beam_tfio.records._damage import MAX_CORRUPT, ReadOptions
from beam_tfio.records._decoder import MAX_RECORD_BYTES
from beam_tfio.storage._codecs import Compression, CompressionType
from beam_tfio.storage._location import StorageOptions, Url
from beam_tfio.transforms._reporting import RuntimePatterns
from beam_tfio.transforms.read._inputs import Inputs, optional_location
from beam_tfio.transforms.read._reading import SourceSpec


class ReadFromTFRecord(beam.PTransform[PBegin, PCollection]):
    """Reads TFRecord files, in place of Beam's transform of the same name.

    Args:
        file_pattern: A file, directory, glob, `name@N`, a list of these, or a ValueProvider.
        coder: Decodes each record.
        compression_type: `auto` decides from each file's content.
        validate: Checks, when the pipeline is built, that the pattern matches something. Without
            it, no match gives no records and a warning.
        on_corrupt: `fail`, or `skip` to log and count damage and read on.
        with_source: Gives `(Source(file, offset), record)` pairs.
        redistribute: Shuffles the records in small blocks, so that every worker has some even when
            there are few files and they cannot be split.
        max_record_bytes: A longer record is refused.
        max_corrupt: With `skip`, more damaged places than this in one file still fail the job.
        prune: An SQL condition. The `key=value` folders that cannot meet it are not read.
        unseen_by: An output's prefix. Only the files that its manifest has not seen are read.
        storage_options: Passed to fsspec.
    """

    def __init__(
        self,
        file_pattern: RuntimePatterns,
        coder: beam.coders.Coder = beam.coders.BytesCoder(),
        compression_type: CompressionType = "auto",
        validate: bool = True,
        *,
        on_corrupt: str = "fail",
        with_source: bool = False,
        redistribute: bool = False,
        max_record_bytes: int = MAX_RECORD_BYTES,
        max_corrupt: int = MAX_CORRUPT,
        prune: str | None = None,
        unseen_by: Url | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        super().__init__()
        records = ReadOptions(
            Compression.parse(compression_type).codec, on_corrupt, max_record_bytes, max_corrupt
        )
        options = InputOptions(
            RECORDS,
            records=records,
            prune=prune,
            unseen_by=optional_location(unseen_by, storage_options),
        )
        self._reading = _reading(options, coder, "source" if with_source else None, redistribute)
        self._inputs = Inputs(file_pattern, storage_options)
        self._validate = validate
        if validate:
            self._inputs.check_that_files_exist()

    def expand(self, begin: PBegin) -> PCollection:
        return self._reading.from_inputs(begin, self._inputs, may_be_empty=not self._validate)

    def display_data(self) -> dict[str, object]:
        return self._inputs.display_data() | shown_options(self._reading.options.records)


class ReadAllFromTFRecord(beam.PTransform[PCollection, PCollection]):
    """Reads a PCollection of patterns or FileMetadata. A pattern may match nothing, as in Beam.

    `with_filename` gives `(file, record)` pairs. The other arguments are ReadFromTFRecord's.
    """

    def __init__(
        self,
        coder: beam.coders.Coder = beam.coders.BytesCoder(),
        compression_type: CompressionType = "auto",
        with_filename: bool = False,
        *,
        on_corrupt: str = "fail",
        with_source: bool = False,
        redistribute: bool = False,
        max_record_bytes: int = MAX_RECORD_BYTES,
        max_corrupt: int = MAX_CORRUPT,
        storage_options: StorageOptions = None,
    ) -> None:
        super().__init__()
        records = ReadOptions(
            Compression.parse(compression_type).codec, on_corrupt, max_record_bytes, max_corrupt
        )
        key = "source" if with_source else "file" if with_filename else None
        self._reading = _reading(InputOptions(RECORDS, records=records), coder, key, redistribute)
        self._storage_options = storage_options

    def expand(self, patterns: PCollection) -> PCollection:
        return self._reading.from_elements(patterns, self._storage_options)

    def display_data(self) -> dict[str, object]:
        return shown_options(self._reading.options.records)


def shown_options(options: ReadOptions) -> dict[str, object]:
    return {
        "compression": DisplayDataItem(options.codec, label="Compression Type"),
        "on_corrupt": DisplayDataItem(options.on_corrupt, label="On Corrupt Records"),
    }


def _reading(
    options: InputOptions, coder: beam.coders.Coder, key: str | None, redistribute: bool
) -> SourceSpec:
    return SourceSpec(
        options, False, key, redistribute, None if type(coder) is beam.coders.BytesCoder else coder
    )
