"""ReadFromFolders and ReadFromFixedLengthRecords."""

import contextlib
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from beam_tfio._errors import OptionError, StorageError
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets._registry import FIXED_LENGTH, FOLDERS
from beam_tfio.records._damage import ReadOptions
from beam_tfio.records._fixed_length import RecordLayout
from beam_tfio.storage._codecs import Compression, CompressionType
from beam_tfio.storage._location import StorageOptions, Url
from beam_tfio.transforms._error_budget import Tolerant
from beam_tfio.transforms._reporting import RuntimePatterns
from beam_tfio.transforms.read._inputs import Inputs, optional_location
from beam_tfio.transforms.read._reading import SourceSpec


class ReadFromFolders(Tolerant):
    """Reads a `label/name.jpg` tree, or the files of one that a glob selects.

    Each file gives a dict of `content_bytes`, `label` and `name`.

    Args:
        vocabulary: A file with a line for each label. Adds the line's index as `label_id`. If there
            is no such file, it is written, with the labels in order.
        image_sizes: Adds `height` and `width`. A file that is not a whole picture is a bad row.

    The other arguments are ReadFromTable's.
    """

    def __init__(
        self,
        root: RuntimePatterns,
        *,
        vocabulary: Url | None = None,
        image_sizes: bool = False,
        partitioning: bool = True,
        prune: str | None = None,
        unseen_by: Url | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        super().__init__()
        self._inputs = Inputs(root, storage_options)
        self._options = InputOptions(
            FOLDERS,
            partitioning=partitioning,
            prune=prune,
            unseen_by=optional_location(unseen_by, storage_options),
            vocabulary=optional_location(vocabulary, storage_options),
            image_sizes=image_sizes,
        )

    def expand(self, begin: PBegin) -> Any:
        schema = None
        with contextlib.suppress(StorageError, OptionError):  # Perhaps only the workers can see it.
            schema = self._inputs.open(self._options).schema()
        source = SourceSpec.of_rows(self._options).with_schema(schema)
        return source.from_inputs(begin, self._inputs, self._limits)

    def display_data(self) -> dict[str, object]:
        return self._inputs.display_data("root")


class ReadFromFixedLengthRecords(beam.PTransform[PBegin, PCollection]):
    """Reads files of records that all have one length, and gives their bytes.

    Args:
        file_pattern: A file, directory, glob, `name@N`, a list of these, or a ValueProvider.
        record_bytes: Each record's length.
        header_bytes: Passed over at the start of each file.
        footer_bytes: Passed over at its end.
        hop_bytes: From one record's start to the next. Less than `record_bytes` makes them overlap.
        compression_type: `auto` decides from each file's content.
        unseen_by: An output's prefix. Only the files that its manifest has not seen are read.
        storage_options: Passed to fsspec.
    """

    def __init__(
        self,
        file_pattern: RuntimePatterns,
        record_bytes: int,
        *,
        header_bytes: int = 0,
        footer_bytes: int = 0,
        hop_bytes: int | None = None,
        compression_type: CompressionType = "auto",
        unseen_by: Url | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        super().__init__()
        # As in TensorFlow, a hop of 0 means the record's length.
        layout = RecordLayout(record_bytes, header_bytes, footer_bytes, hop_bytes or record_bytes)
        records = ReadOptions(Compression.parse(compression_type).codec)
        earlier = optional_location(unseen_by, storage_options)
        options = InputOptions(FIXED_LENGTH, records=records, layout=layout, unseen_by=earlier)
        self._reading = SourceSpec(options, gives_rows=False)
        self._inputs = Inputs(file_pattern, storage_options)
        self._inputs.check_that_files_exist()

    def expand(self, begin: PBegin) -> PCollection:
        return self._reading.from_inputs(begin, self._inputs)

    def display_data(self) -> dict[str, object]:
        return self._inputs.display_data()
