"""Files of records that all have one length."""

from collections.abc import Iterable, Iterator

from beam_tfio._errors import OptionError
from beam_tfio._threads import lazy
from beam_tfio.datasets._column_types import TableTypes
from beam_tfio.datasets._data_file import DataFile, Fragment, Item, Request, spans_from
from beam_tfio.records._fixed_length import RecordLayout, read_range, read_whole, seekable_count
from beam_tfio.records._spans import Boundary, Span


class _NoColumns(TableTypes):
    def __init__(self, *unused: object) -> None:
        raise OptionError(
            "Records of a fixed length have no columns. They can only be copied to shards."
        )


class FixedLengthFile(DataFile):
    """A file of records that all have one length. A span counts records."""

    holds_records = True
    column_types = _NoColumns

    @property
    def layout(self) -> RecordLayout:
        assert self.options.layout is not None
        return self.options.layout

    @lazy
    def count(self) -> int | None:
        return seekable_count(self.input.entry, self.layout, self.options.records.codec)

    def cut(self, nbytes: int) -> list[Span]:
        starts = range(0, self.count or 1, max(1, nbytes // self.layout.hop_bytes))
        return spans_from([Boundary(start, start) for start in starts])

    @classmethod
    def read(cls, fragments: Iterable[Fragment], request: Request) -> Iterator[Item]:
        for file, span, _ in fragments:
            assert isinstance(file, FixedLengthFile)
            if file.count is None:
                yield from read_whole(file.input.entry, file.layout, file.options.records.codec)
            elif records := range(span.start, min(span.stop, file.count)):
                yield from read_range(file.input.entry, file.layout, records)
