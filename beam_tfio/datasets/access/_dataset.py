"""open_dataset, and what it gives."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pyarrow as pa

from beam_tfio._errors import OptionError
from beam_tfio._options import column_names, with_defaults
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns.conversion._frames import numpy_rows
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.datasets._options import checked_table_format
from beam_tfio.datasets._registry import ARRAY_RECORD, FOLDERS, RECORDS
from beam_tfio.datasets._source_options import DatasetOptions, input_options
from beam_tfio.datasets.access._feature_spec import feature_specs, tensorflow_features
from beam_tfio.datasets.access._loader import Epoch, Loader, RowSource, checked_order
from beam_tfio.datasets.access._rows import RowReader
from beam_tfio.datasets.access._statistics import compare, statistics_of
from beam_tfio.datasets.access._tf_data import tf_dataset
from beam_tfio.records._find import Patterns, locations_of

if TYPE_CHECKING:
    import tensorflow as tf

ColumnNames = Iterable[str] | None
IndexAndCount = tuple[int, int] | None


def open_dataset(
    pattern: Patterns,
    *,
    format: str | None = None,
    row_format: str = "python",
    **options: Unpack[DatasetOptions],
) -> "Dataset":
    """Opens shards of Examples, tables or a tree of files, with neither Beam nor TensorFlow.

    Args:
        format: As for ReadFromTable, or `tfrecord`, `array-record` or `folders`.
        row_format: `numpy` gives the numbers of single rows as numpy's scalars and arrays. That is
            much quicker for long lists than `python`.

    The other arguments are ReadFromTable's.
    """
    given = with_defaults(DatasetOptions, options)
    if row_format not in ("python", "numpy"):
        raise OptionError(f"row_format must be 'python' or 'numpy'; got {row_format!r}.")
    is_table = format not in (None, RECORDS, ARRAY_RECORD, FOLDERS)
    file_format = checked_table_format(format) if is_table else format
    locations = locations_of(pattern, given["storage_options"])
    files = FileSet.matching(locations, input_options(file_format, given))
    files.warn_of_unused_options()
    return Dataset(files, row_format)


class GivesBatches:
    """What a dataset and a mixture of datasets share."""

    def __init__(self, row_source: RowSource) -> None:
        self.row_source = row_source

    @property
    def schema(self) -> pa.Schema:
        """The rows' schema. If no manifest or footer states it, all rows are read to find it, once."""
        return self.row_source.schema

    def __len__(self) -> int:
        return self.row_source.count

    def batches(
        self,
        batch_size: int,
        *,
        columns: ColumnNames = None,
        batch_format: str = "arrow",
        shuffle: int | None = None,
        shard: IndexAndCount = None,
        epoch: int = 0,
        drop_remainder: bool = False,
    ) -> Loader:
        """One epoch's batches. They depend only on the data and these arguments.

        Args:
            batch_size: The rows of each batch but the last. With `shard`, the last two may be short.
            columns: Reads only these. The order of the rows stays the same.
            batch_format: `arrow`, `pandas` or `numpy`, as in MapBatches.
            shuffle: A seed, which all hosts must share.
            shard: `(index, count)`, for one host's share. All hosts get as many batches.
            epoch: With `shuffle`, each gives other shares and another order.
            drop_remainder: Gives only full batches, and leaves out the rest.
        """
        order = checked_order(batch_size, shuffle, shard, epoch)
        names = column_names(columns)
        return Loader(
            Epoch(self.row_source, names, order, batch_size, drop_remainder), batch_format
        )


class Dataset(GivesBatches):
    """The rows of the files that were there when `open_dataset` made it. It can be pickled.

    It is a source for Grain and for PyTorch's DataLoader as it is.
    """

    def __init__(self, files: FileSet, row_format: str = "python") -> None:
        self._rows = RowReader(files)
        self._row_format = row_format
        super().__init__(self._rows)

    def __repr__(self) -> str:
        files = self._rows.files
        return f"<Dataset of {len(files.inputs):,} file(s): {', '.join(map(str, files.patterns))}>"

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[dict[str, Any]]:
        """The rows with these numbers, in this order. That is much quicker than one at a time."""
        positions = list(map(operator.index, indices))
        if not positions:
            return []
        count = len(self)
        for position in min(positions), max(positions):
            if not -count <= position < count:
                raise IndexError(f"The dataset has {count:,} rows, and so no row {position:,}.")
        return list(self._single_rows(self._rows.at(np.array(positions, np.int64) % count)))

    # Grain looks for the same method under this name.
    _getitems = __getitems__

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (row for batch in self._rows.all(None) for row in self._single_rows(batch))

    def _single_rows(self, rows: RowBatch) -> Iterable[dict[str, Any]]:
        return numpy_rows(rows) if self._row_format == "numpy" else rows

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = (batch.data for batch in self._rows.all(None))
        reader = pa.RecordBatchReader.from_batches(self.schema, batches)
        return reader.__arrow_c_stream__(requested_schema)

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
        epoch: int | None = None,
        drop_remainder: bool = False,
    ) -> "tf.data.Dataset":
        """A tf.data.Dataset of dicts of tensors. The columns are read once first, to find their shapes.

        Args:
            label: Gives `(features, label)` pairs, as `model.fit` takes them.
            fill: A value for each column's nulls. Without one, a column that has nulls is ragged.
            epoch: Every pass gives this epoch's batches. Without it, each pass gives another order
                of the host's first share, so hosts never overlap however many passes each has made.

        The other arguments are those of `batches`.
        """
        order = checked_order(batch_size, shuffle, shard, epoch or 0)
        names = column_names(columns)
        names = names and tuple(dict.fromkeys([*names, *filter(None, [label])]))
        first = Epoch(self._rows, names, order, batch_size, drop_remainder)
        return tf_dataset(first, label, dict(fill or {}), reshuffles=epoch is None)

    def stats(self, *, columns: ColumnNames = None) -> dict[str, dict[str, Any]]:
        """Each column's figures, from one pass. Its `approximate` lists those that are not exact."""
        statistics = statistics_of(self._rows, column_names(columns))
        return {name: one.figures() for name, one in statistics.items()}

    def compare(self, other: "Dataset") -> dict[str, dict[str, Any]]:
        """For each column its `difference`, from 0 to 1, and both sets' figures. The largest come first."""
        return compare(*(statistics_of(one._rows, None) for one in (self, other)))  # noqa: SLF001
