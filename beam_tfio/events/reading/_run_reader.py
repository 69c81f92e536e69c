"""The rows of one run. A run is read whole and in order, since early events explain later ones.

A tag's metadata, which gives its kind, may be on its first event only.

A block of records is decoded in two ways. `_scalar_scan` finds the events that hold one scalar,
extracts their numbers with numpy, and groups them by template. Protobuf parses all other events,
and also the first event of each wanted template, so that metadata is seen in the order of the file.
The points from both are then merged by their index in the block.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from google.protobuf.message import DecodeError

from beam_tfio._blocks import Block, Indices, ListBlock
from beam_tfio._errors import DataError
from beam_tfio._protos.event_pb2 import Event, SummaryValue
from beam_tfio.events._discovery import Run
from beam_tfio.events._rows import KIND_OF_ROW, Row, Scalar
from beam_tfio.events._scalar_block import ScalarBlock
from beam_tfio.events._selection import EventFilter
from beam_tfio.events._values import TagMetadata, kind_of, row_of, tag_of
from beam_tfio.events.reading._cursor import Cursor
from beam_tfio.events.reading._event_file import EventFile, EventReadOptions
from beam_tfio.events.reading._scalar_scan import ScalarScan, Template, confirm, scan
from beam_tfio.records._block import RecordBlock
from beam_tfio.storage._listing import Entry

# A tag's code is its index in a ScalarBlock's `tags`. These two stand in for the code of a template
# whose events are skipped, and of one whose events protobuf must parse.
_UNWANTED = -1
_NOT_SCALAR = -2
_POINT = np.dtype(
    [("index", "i8"), ("code", "i8"), ("step", "i8"), ("wall_time", "f8"), ("value", "f8")]
)


def read_rows(run: Run, reader: "RunReader", reading: EventReadOptions) -> Iterator[Block]:
    """A run's rows: scalars as ScalarBlocks, the other kinds as lists. Each kind keeps its order."""
    for entry in run.files:
        for blocks in reader.read(entry, reading):
            yield from filter(len, blocks)


def scalars_in(blocks: Iterable[Block], restarts: str) -> Iterator[ScalarBlock]:
    """The scalar blocks, with `restarts` applied. Each run's blocks must come together."""
    scalars = (block for block in blocks if isinstance(block, ScalarBlock))
    if restarts == "keep":
        return scalars
    runs = itertools.groupby(scalars, lambda block: block.run)
    return (ScalarBlock.join(list(run)).without_superseded() for _, run in runs)


class RunReader:
    """Reads a run's files. Each `read` yields what a file has gained since the previous `read`.

    The reader can be pickled between two blocks.
    """

    def __init__(self, run: str, selection: EventFilter) -> None:
        self.cursors: dict[str, Cursor] = {}
        self.tags: set[str] = set()
        """The tags of every value so far, selected or not."""
        self._run = run
        self._selection = selection
        self._metadata = TagMetadata()
        self._codes: dict[str, int] = {}
        self._records_before = 0
        self._points: list[tuple[int, int, int, float, float]] = []
        self._others: list[tuple[int, Row]] = []

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_points": [], "_others": []}

    def read(
        self, entry: Entry, reading: EventReadOptions
    ) -> Iterator[tuple[ScalarBlock, ListBlock]]:
        file = EventFile(entry, reading, self.cursors.setdefault(entry.name, Cursor()))
        for block in file.blocks():
            yield self._decode(block, file)

    def _decode(self, block: RecordBlock, file: EventFile) -> tuple[ScalarBlock, ListBlock]:
        self._points = []
        self._others = []
        found = scan(block)
        if found is None:
            self._parse(block, np.arange(len(block)), file)
            columns = self._parsed_columns()
        else:
            columns = self._decode_scanned(block, found, file)
        self._records_before += len(block)
        self._others.sort(key=lambda item: item[0])
        return (
            ScalarBlock(self._run, list(self._codes), *columns[1:]),
            ListBlock([row for _, row in self._others]),
        )

    def _decode_scanned(
        self, block: RecordBlock, found: ScalarScan, file: EventFile
    ) -> list[np.ndarray]:
        """Returns the columns of `_POINT` for the block's scalars, both scanned and parsed."""
        # Templates are numbered in order of first use, so the running maximum rises at each one's
        # first event.
        is_first = np.diff(np.maximum.accumulate(found.template_codes), prepend=-1) > 0
        # Protobuf parses the first event of each wanted template together with the events that the
        # scan did not recognise, so that metadata is seen in the order of the file.
        unscanned = np.ones(len(block), bool)
        is_wanted = np.array([self._is_wanted(template) for template in found.templates], bool)
        is_wanted_first = is_first & is_wanted[found.template_codes]
        unscanned[found.indices[~is_wanted_first]] = False
        self._parse(block, np.flatnonzero(unscanned), file)

        # The metadata now tells which templates are scalars. The others' events are parsed as well.
        firsts = zip(found.templates, found.indices[is_first].tolist(), strict=True)
        codes = np.array([self._template_code(*first) for first in firsts])[found.template_codes]
        self._parse(block, found.indices[(codes == _NOT_SCALAR) & ~is_first], file)

        taken = (codes >= 0) & ~is_first
        scanned = found.indices, codes, found.steps, found.wall_times, found.values
        columns = [
            np.concatenate([parsed, column[taken]])
            for parsed, column in zip(self._parsed_columns(), scanned, strict=True)
        ]
        order = np.argsort(columns[0], kind="stable")
        return [column[order] for column in columns]

    def _parsed_columns(self) -> list[np.ndarray]:
        points = np.array(self._points, _POINT)
        return [np.ascontiguousarray(points[name]) for name in _POINT.names or ()]

    def _is_wanted(self, template: Template) -> bool:
        """Whether the template's tag is selected. An unconfirmed template may hold any tag."""
        if (value := confirm(template)) is None:
            return True
        self.tags.add(tag := tag_of(value))
        return self._selection.tag(tag)

    def _template_code(self, template: Template, index: int) -> int:
        value = confirm(template)
        if value is None:
            return _NOT_SCALAR
        if not self._selection.tag(tag_of(value)):
            return _UNWANTED
        if kind_of(self._metadata.of(value, self._records_before + index)) != "scalar":
            return _NOT_SCALAR
        return self._code(tag_of(value)) if "scalar" in self._selection.kinds else _UNWANTED

    def _code(self, tag: str) -> int:
        return self._codes.setdefault(tag, len(self._codes))

    def _parse(self, block: RecordBlock, indices: Indices, file: EventFile) -> None:
        spans = indices.tolist(), block.starts[indices].tolist(), block.ends[indices].tolist()
        for index, start, end in zip(*spans, strict=True):
            try:
                event = Event.FromString(block.data[start:end])
                for value in event.summary.value:
                    self._add(index, event, value)
            except DecodeError:
                file.reject(block, index, "the record is not an Event")
            except DataError as error:
                file.reject(block, index, str(error))

    def _add(self, index: int, event: Event, value: SummaryValue) -> None:
        tag = tag_of(value)
        kinds = self._selection.kinds
        self.tags.add(tag)
        if not self._selection.tag(tag):
            return
        metadata = self._metadata.of(value, self._records_before + index)
        # A value of any plugin may turn out to be only a tensor.
        if kind_of(metadata) not in kinds and "tensor" not in kinds:
            return
        row = row_of((self._run, tag, event.step, event.wall_time), value, metadata)
        if row is None or KIND_OF_ROW[type(row)] not in kinds:
            return
        if isinstance(row, Scalar):
            self._points.append((index, self._code(tag), row.step, row.wall_time, row.value))
        else:
            self._others.append((index, row))
