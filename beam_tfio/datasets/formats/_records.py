"""TFRecord files: as serialized records, or as the rows that their Examples hold."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import BLOCK_BYTES, Block
from beam_tfio._kernels import expect_blocks
from beam_tfio.columns._bad_rows import bad_row, failure_of, reason_of
from beam_tfio.columns._batch import RowBatch
from beam_tfio.datasets._column_types import ExampleTypes
from beam_tfio.datasets._data_file import DataFile, Fragment, Item, Request
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets.layouts._tfds import check_count
from beam_tfio.datasets.layouts._tfds_features import Features, ShardFacts
from beam_tfio.examples._rows import records_to_rows
from beam_tfio.examples._summary import ExampleSummary, summarise
from beam_tfio.examples._threaded import ThreadedDecoder
from beam_tfio.records._array_record import count_of, is_array_record
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._damage import Losses
from beam_tfio.records._reader import read_blocks
from beam_tfio.records._spans import Span, split, whole_span
from beam_tfio.storage._reading import STORED_BLOCKS


class RecordFile(DataFile):
    holds_records = True
    column_types = ExampleTypes

    @property
    def _facts(self) -> ShardFacts | None:
        facts: ShardFacts | None = self.input.facts
        return facts

    @property
    def features(self) -> Features | None:
        """The features of the TFDS dataset that this file is a shard of, if it is one."""
        return self._facts.features if self._facts else None

    @property
    def schema(self) -> pa.Schema | None:
        return self.features.schema if self.features else None

    @property
    def takes_claims(self) -> bool:
        # A TFDS shard's record count is checked, so each span must know its first record's number.
        return self._facts is None and not is_array_record(self.input)

    def whole(self) -> Span:
        return whole_span(self.input)

    def cut(self, nbytes: int) -> list[Span]:
        return split(self.input, nbytes, self.options.records)

    def rows_in(self, span: Span) -> int | None:
        if is_array_record(self.input) and not self._facts:
            return len(range(count_of(self.input))[span.start : span.stop])
        if not (shard := self.input.shard):
            return self._facts.records if self._facts and span == self.whole() else None
        counts = [*(segment.record for segment in shard.segments), shard.records]
        first, stop = np.searchsorted([segment.stored for segment in shard.segments], span[:2])
        return int(counts[stop] - counts[first])

    @classmethod
    def read(cls, fragments: Iterable[Fragment], request: Request) -> Iterator[Item]:
        for features, some in itertools.groupby(fragments, features_of):
            blocks = (block for fragment in some for block in _blocks(fragment, request))
            yield from blocks if request.schema is None else decoded(blocks, request, features)

    @classmethod
    def survey(
        cls, fragments: Iterable[Fragment], options: InputOptions
    ) -> Iterator[ExampleSummary]:
        unlisted = (one for one in fragments if not (one.file.input.schema or one.file.schema))
        yield summarise(
            block for fragment in unlisted for block in _first_blocks(fragment, options)
        )


def features_of(fragment: Fragment) -> Features | None:
    assert isinstance(fragment.file, RecordFile)
    return fragment.file.features


def decode_block(block: RecordBlock, request: Request, features: Features | None) -> RowBatch:
    schema = request.schema
    assert schema is not None
    if features:
        return features.rows(block, schema)
    return records_to_rows(block, schema, request.options.columns)


def decoded(
    blocks: Iterable[RecordBlock], request: Request, features: Features | None
) -> Iterator[Item]:
    columns = len(request.schema or ())
    decoder = ThreadedDecoder(lambda block, _: decode_block(block, request, features), columns)
    results = itertools.chain.from_iterable(map(decoder.add, blocks))
    try:
        for _, result, record in itertools.chain(results, decoder.finish()):
            if isinstance(result, Block):
                yield result
                continue
            assert record is not None
            if not request.options.is_tolerant:
                raise bad_row("decode", record, reason_of(result))
            yield failure_of(record, reason_of(result))
    finally:
        decoder.stop()


def _blocks(fragment: Fragment, request: Request) -> Iterator[RecordBlock]:
    expect_blocks((fragment.entry.size or 0) // (STORED_BLOCKS * BLOCK_BYTES))
    options = request.options.records
    losses = Losses(options, request.on_loss, quiet=request.is_quiet)
    file = fragment.file.input
    records = fragment.span.anchor.record
    for block in read_blocks(file, options, losses, fragment.span, request.claim):
        if request.on_records:
            request.on_records(block)
        records += len(block)
        yield block
    if file.facts and fragment.span.stop == fragment.file.whole().stop:
        check_count(file, records, file.facts.records, losses)


def _first_blocks(fragment: Fragment, options: InputOptions) -> Iterator[RecordBlock]:
    rows = 0
    for block in _blocks(fragment, Request(None, options)):
        yield block
        if (rows := rows + len(block)) >= fragment.most_rows:
            return
