"""A `label/name.jpg` tree, in which each file is one row."""

import functools
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from beam_tfio._errors import DataError
from beam_tfio._extras import import_extra
from beam_tfio._grouping import in_groups
from beam_tfio._threads import map_concurrently
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import FILE_CONTENT
from beam_tfio.datasets._data_file import DataFile, Fragment, Item, Request
from beam_tfio.datasets._loaded_files import FILE_GROUP_BYTES, content_of
from beam_tfio.datasets._options import InputOptions
from beam_tfio.records._block import WHOLE_FILE, Failure, Source, SourceBlock
from beam_tfio.records._find import InputFile
from beam_tfio.records._spans import Span
from beam_tfio.storage._data_names import is_partition
from beam_tfio.storage._listing import stat
from beam_tfio.storage._location import Location
from beam_tfio.storage._reading import read_all
from beam_tfio.storage._writing import write_whole

_GROUP_FILES = 64


class LabelledFile(DataFile):
    states_types = True
    label_id: int | None = None

    @classmethod
    def of_all(cls, files: Sequence[InputFile], options: InputOptions) -> list[Self]:
        labelled = super().of_all(files, options)
        if options.vocabulary:
            labels = options.labels
            if labels is None:
                labels = read_vocabulary(options.vocabulary)
            if labels is None:
                labels = _new_vocabulary(options.vocabulary, {file.label for file in labelled})
            ids = {label: index for index, label in enumerate(labels)}
            for file in labelled:
                file.label_id = ids.get(file.label or "")
        return labelled

    @property
    def label(self) -> str | None:
        return _label_of(self.input.folder, self.options.partitioning)

    @property
    def schema(self) -> pa.Schema:
        return _schema(bool(self.options.vocabulary), self.options.image_sizes)

    def rows_in(self, span: Span) -> int:
        return 1

    def fetched(self) -> Self:
        return self  # `read` fetches the files itself, a group at a time.

    @classmethod
    def read(cls, fragments: Iterable[Fragment], request: Request) -> Iterator[Item]:
        groups = in_groups(fragments, lambda f: f.entry.size or 0, FILE_GROUP_BYTES, _GROUP_FILES)
        for group in groups:
            files = [fragment.file for fragment in group]
            # For a plain read of a local file, threads would only fight over the GIL.
            is_quick = group[0].entry.location.is_local and not request.options.image_sizes
            rows = list(map(_row_of, files)) if is_quick else map_concurrently(_row_of, files)
            if good := [index for index, row in enumerate(rows) if isinstance(row, dict)]:
                urls = np.array([group[index].file.input.url for index in good], object)
                try:
                    data = pa.RecordBatch.from_pylist([rows[i] for i in good], files[0].schema)
                except UnicodeEncodeError as error:
                    raise DataError(
                        f"The name {error.object!r} is not valid text. Rename that file or folder."
                    ) from None
                yield RowBatch(
                    data, SourceBlock(urls, np.zeros(len(good), np.int64), WHOLE_FILE)
                ).cast(request.schema)
            yield from (row for row in rows if isinstance(row, Failure))


@functools.lru_cache(1024)
def _label_of(folder: str, has_partitions: bool) -> str | None:
    names = folder.split("/")[:-1]
    return "/".join(name for name in names if not (has_partitions and is_partition(name))) or None


@functools.cache  # The schema is requested once for each file.
def _schema(has_ids: bool, has_sizes: bool) -> pa.Schema:
    numbers = []
    if has_ids:
        numbers.append("label_id")
    if has_sizes:
        numbers += ["height", "width"]
    return pa.schema(
        {FILE_CONTENT: pa.binary(), "label": pa.string(), "name": pa.string()}
        | dict.fromkeys(numbers, pa.int64())
    )


def _row_of(file: Any) -> dict[str, Any] | Failure:
    options = file.options
    entry = file.input.entry
    names = {"label": file.label, "name": entry.name}
    if options.vocabulary and file.label_id is None:
        return Failure(
            names,
            Source(file.input.url, 0),
            f"its label {file.label!r} is not in {options.vocabulary}",
        )
    row = {FILE_CONTENT: content_of(entry), "label_id": file.label_id, **names}
    if options.image_sizes:
        pillow = import_extra("PIL.Image", extra="images", purpose="image_sizes")
        try:
            with pillow.open(io.BytesIO(row[FILE_CONTENT])) as image:
                row["width"], row["height"] = image.size
                # Loading finds truncated pictures. In draft mode a JPEG is still read to its end,
                # but is decoded at an eighth of its size, which is faster.
                image.draft(None, (1, 1))
                image.load()
        except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError) as error:
            cause = (
                "of no known kind" if isinstance(error, pillow.UnidentifiedImageError) else error
            )
            return Failure(names, Source(file.input.url, 0), f"it is not a whole picture ({cause})")
    return row


def read_vocabulary(location: Location) -> tuple[str, ...] | None:
    """Returns the labels, or None if the file does not exist.

    An existing vocabulary is never rewritten, so that each label keeps its id.
    """
    entry = stat(location)
    try:
        return tuple(read_all(entry).decode("utf-8-sig").splitlines()) if entry else None
    except UnicodeDecodeError:
        raise DataError(f"{location} is not UTF-8 text. Save it as that.") from None


def _new_vocabulary(location: Location, labels: set[str | None]) -> tuple[str, ...]:
    lines = tuple(sorted(filter(None, labels)))
    write_whole(
        location, ["".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")]
    )
    return lines
