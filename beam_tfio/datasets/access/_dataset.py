"""open_dataset, and what it gives."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Unpack

import pyarrow as pa

from beam_tfio._errors import OptionError, check_whole_number
from beam_tfio._options import column_names, with_defaults
from beam_tfio._threads import prefetched
from beam_tfio.columns.conversion._frames import BATCH_FORMATS
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.datasets._options import checked_table_format
from beam_tfio.datasets._registry import FOLDERS, RECORDS
from beam_tfio.datasets._source_options import DatasetOptions, input_options
from beam_tfio.datasets.access._batches import as_frames
from beam_tfio.datasets.access._feature_spec import feature_specs, tensorflow_features
from beam_tfio.datasets.access._rows import RowReader
from beam_tfio.datasets.access._statistics import compare, statistics_of
from beam_tfio.datasets.access._tf_data import tf_dataset
from beam_tfio.records._find import Patterns, locations_of

if TYPE_CHECKING:
    import tensorflow as tf

ColumnNames = Iterable[str] | None
IndexAndCount = tuple[int, int] | None


def open_dataset(
    pattern: Patterns, *, format: str | None = None, **options: Unpack[DatasetOptions]
) -> "Dataset":
    """Opens shards of Examples, tables or a tree of files, with neither Beam nor TensorFlow.

    The arguments are ReadFromTable's. `format` may also be `tfrecord` or `folders`.
    """
    given = with_defaults(DatasetOptions, options)
    file_format = format if format in (None, RECORDS, FOLDERS) else checked_table_format(format)
    locations = locations_of(pattern, given["storage_options"])
    files = FileSet.matching(locations, input_options(file_format, given))
    files.warn_of_unused_options()
    return Dataset(files)


class Dataset:
    """The rows of the files that were there when `open_dataset` made it. It can be pickled."""

    def __init__(self, files: FileSet) -> None:
        self._rows = RowReader(files)

    def __repr__(self) -> str:
        files = self._rows.files
        return f"<Dataset of {len(files.inputs):,} file(s): {', '.join(map(str, files.patterns))}>"

    @property
    def schema(self) -> pa.Schema:
        """The rows' schema. If no manifest or footer states it, all rows are read to find it, once."""
        return self._rows.schema

    def __len__(self) -> int:
        return self._rows.count

    def __getitem__(self, index: int) -> dict[str, Any]:
        position = operator.index(index)
        count = len(self)
        if not -count <= position < count:
            raise IndexError(f"The dataset has {count:,} rows, and so no row {position:,}.")
        return next(iter(self._rows.at(position % count)))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (row for batch in self._rows.all(None) for row in batch)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = (batch.data for batch in self._rows.all(None))
        reader = pa.RecordBatchReader.from_batches(self.schema, batches)
        return reader.__arrow_c_stream__(requested_schema)

    def batches(
        self,
        batch_size: int,
        *,
        columns: ColumnNames = None,
        batch_format: str = "arrow",
        shuffle: int | None = None,
        shard: IndexAndCount = None,
    ) -> Iterator[Any]:
        """Yields batches of `batch_size` rows, and a last one of the rest. They are read ahead.

        Args:
            batch_format: `arrow`, `pandas` or `numpy`, as in MapBatches.
            shuffle: A seed. Give each epoch another, and all workers the same.
            shard: `(index, count)`, for one worker's share of the rows.
        """
        _check(batch_size, shuffle, shard)
        if batch_format not in BATCH_FORMATS:
            raise OptionError(
                f"batch_format must be one of {', '.join(BATCH_FORMATS)}; got {batch_format!r}."
            )
        rows = self._rows.chosen(column_names(columns), shuffle, shard)
        frames = prefetched(as_frames(rows, batch_size, batch_format))
        return (frame for some in frames for frame in some)

    def feature_spec(self) -> Any:
        """The features for `tf.io.parse_example`; or for SequenceExamples, the context's and the steps'."""
        return tensorflow_features(feature_specs(self._rows.files))

    def to_tf_dataset(
        self,
        batch_size: int,
        *,
        columns: ColumnNames = None,
        label: str | None = None,
        fill: Mapping[str, Any] | None = None,
        shuffle: int | None = None,
        shard: IndexAndCount = None,
    ) -> "tf.data.Dataset":
        """A tf.data.Dataset of dicts of tensors. The columns are read once first, to find their shapes.

        Args:
            label: Gives `(features, label)` pairs, as `model.fit` takes them.
            fill: A value for each column's nulls. Without one, a column that has nulls is ragged.
            shuffle: A seed. Each epoch gets another order.
        """
        _check(batch_size, shuffle, shard)
        names = column_names(columns)
        names = names and tuple(dict.fromkeys([*names, *filter(None, [label])]))
        return tf_dataset(self._rows, batch_size, names, label, dict(fill or {}), shuffle, shard)

    def stats(self, *, columns: ColumnNames = None) -> dict[str, dict[str, Any]]:
        """Each column's figures, from one pass. Its `approximate` lists those that are not exact."""
        statistics = statistics_of(self._rows, column_names(columns))
        return {name: one.figures() for name, one in statistics.items()}

    def compare(self, other: "Dataset") -> dict[str, dict[str, Any]]:
        """For each column its `difference`, from 0 to 1, and both sets' figures. The largest come first."""
        return compare(*(statistics_of(one._rows, None) for one in (self, other)))  # noqa: SLF001


def _check(batch_size: int, shuffle: int | None, shard: IndexAndCount) -> None:
    check_whole_number("batch_size", batch_size, 1)
    if shuffle is not None and (type(shuffle) is not int or shuffle < 0):
        raise OptionError(
            f"shuffle is a seed, such as the epoch's number, or None; got {shuffle!r}."
        )
    if shard is not None and not (
        isinstance(shard, (tuple, list)) and len(shard) == 2 and 0 <= shard[0] < shard[1]
    ):
        raise OptionError(f"shard is (index, count), with the index from 0; got {shard!r}.")
