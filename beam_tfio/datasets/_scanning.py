"""Reading and surveying fragments of any format."""

import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

from beam_tfio._errors import ManifestError
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._joining import small_batches_joined
from beam_tfio.datasets._column_types import ColumnTypes
from beam_tfio.datasets._data_file import Fragment, Item, Request, bad_row_error
from beam_tfio.datasets._loaded_files import with_file_contents
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets._partitions import partition_of, with_partition
from beam_tfio.records._block import Failure
from beam_tfio.records._find import InputFile
from beam_tfio.storage._prefetch import fetching_ahead
from beam_tfio.storage._reach import AllowedRoots


def fetched(fragments: Sequence[Fragment]) -> Iterator[Fragment]:
    return fetching_ahead(Fragment.fetched, fragments, lambda fragment: fragment.entry)


def read_fragments(fragments: Iterable[Fragment], request: Request) -> Generator[Item, None, None]:
    """Reads fragments of one input. The batches of small files are joined."""
    yield from small_batches_joined(_items(fragments, request))


def survey_fragments(
    fragments: Sequence[Fragment], types: ColumnTypes, options: InputOptions
) -> Any:
    if not fragments:
        return types.merge([])
    reader = type(fragments[0].file)
    return types.merge(
        reader.survey(fragments if reader.states_types else fetched(fragments), options)
    )


def check_table_shard(file: InputFile) -> None:
    """Checks a shard against its manifest. It reads it whole, as a line has no checksum."""
    if file.shard and not file.shard.is_content_of(file.entry):
        raise ManifestError(
            f"{file.url} differs from its manifest. Restore the file, or delete the manifest."
        )


def with_shard_checked(fragment: Fragment) -> Fragment:
    """The reader of a table shard's first fragment checks the shard. Records have their own checks."""
    file = fragment.file
    if file.input.shard and not file.holds_records and fragment.span.start == file.whole().start:
        check_table_shard(file.input)
    return fragment


def _items(fragments: Iterable[Fragment], request: Request) -> Iterator[Item]:
    options = request.options

    def folder_context(fragment: Fragment) -> tuple[str, str | None]:
        """What fragments must share to be read together.

        That is the folder that gives their partition keys, and for `load_files` the directory that
        their paths are relative to.
        """
        folder = fragment.file.input.folder
        has_keys = options.partitioning and partition_of(folder)
        directory = options.load_files and fragment.entry.location.parent.url
        return (folder if has_keys else ""), directory

    for (folder, _), group in itertools.groupby(fragments, folder_context):
        first = next(group)
        items = first.file.read(itertools.chain([first], group), request)  # noqa: B031
        for item in _completed(items, folder, first, options):
            if isinstance(item, Failure) and not options.is_tolerant:
                raise bad_row_error(item)
            yield item


def _completed(
    items: Iterable[Item], folder: str, first: Fragment, options: InputOptions
) -> Iterator[Item]:
    """Adds the folder's partition keys to each batch, and the files that `load_files` asks for."""
    reach = AllowedRoots(first.entry.location.parent, options.load_files_from)
    for item in items:
        if folder and isinstance(item, RowBatch):
            item = with_partition(item, folder)
        if options.load_files and isinstance(item, RowBatch):
            yield from with_file_contents(item, options.load_files, reach)
        else:
            yield item
