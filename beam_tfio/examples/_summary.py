"""What records hold: the kinds of message, and each feature's type, lengths and presence."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import is_large_block
from beam_tfio._errors import DataError
from beam_tfio._grouping import in_groups
from beam_tfio._threads import map_ahead
from beam_tfio.columns._arrays import is_list, is_utf8
from beam_tfio.columns._schema import in_lists
from beam_tfio.examples._decode_kernels import BYTES_LIST, HAS_LISTS
from beam_tfio.examples._messages import BYTES, FLOAT, INT64, features_of, parse
from beam_tfio.examples._payloads import Payloads
from beam_tfio.examples._scan import KINDS, ScannedExamples, is_worth_scanning
from beam_tfio.records._block import RecordBlock

_THREADS = 2
_GROUP_BYTES = 8 << 20


@dataclass
class FeatureSummary:
    kinds: set[str] = field(default_factory=set)
    is_sequence: bool = False
    present: int = 0
    min_length: int | None = None
    max_length: int | None = None
    """The most values in a record; for a feature list, the most steps."""
    is_text: bool = True
    """Whether all of its bytes are UTF-8."""

    def add(self, other: "FeatureSummary") -> None:
        if not other.present:
            return
        self.kinds |= other.kinds
        self.is_sequence |= other.is_sequence
        lengths = self.min_length, self.max_length, other.min_length, other.max_length
        known = [length for length in lengths if length is not None]
        self.min_length = min(known)
        self.max_length = max(known)
        self.present += other.present
        self.is_text &= other.is_text


@dataclass
class ExampleSummary:
    records: int = 0
    messages: Counter[str] = field(default_factory=Counter)
    features: dict[str, FeatureSummary] = field(default_factory=dict)

    def schema(self, names: Iterable[str]) -> pa.Schema:
        """The plainest types that hold every record: a feature that never has two values is a value."""
        fields = []
        for name in names:
            feature = self.features[name]
            kind = self.only_kind(name)
            scalar = {INT64: pa.int64(), FLOAT: pa.float32(), None: pa.null()}.get(kind)
            scalar = (pa.string() if feature.is_text else pa.binary()) if scalar is None else scalar
            is_value = not feature.present or feature.min_length == feature.max_length == 1
            depth = 2 if feature.is_sequence else 0 if is_value else 1
            fields.append((name, in_lists(scalar, depth)))
        return pa.schema(fields)

    def only_kind(self, name: str) -> str | None:
        kinds = sorted(self.features[name].kinds)
        if len(kinds) > 1:
            raise DataError(
                f"Feature {name!r} is {' in some records and '.join(kinds)} in others. Leave it out, or "
                "give it a type that holds both in a schema (--schema)."
            )
        return kinds[0] if kinds else None


def merge_summaries(summaries: Iterable[ExampleSummary]) -> ExampleSummary:
    total = ExampleSummary()
    for summary in summaries:
        total.records += summary.records
        total.messages += summary.messages
        for name, feature in summary.features.items():
            total.features.setdefault(name, FeatureSummary()).add(feature)
    total.features = dict(sorted(total.features.items()))
    return total


def summarise(blocks: Iterable[RecordBlock]) -> ExampleSummary:
    # Several blocks share a scan, since each feature of a scan has a fixed cost.
    groups = in_groups(filter(len, blocks), lambda block: block.nbytes, _GROUP_BYTES)
    return merge_summaries(
        map_ahead(_summary_of, groups, _THREADS, lambda g: is_large_block(g[-1]))
    )


def _summary_of(group: list[RecordBlock]) -> ExampleSummary:
    return merge_summaries(_summaries(Payloads.joined(list(map(Payloads.of, group)))))


def _summaries(payloads: Payloads) -> Iterator[ExampleSummary]:
    if is_worth_scanning(payloads):
        scan = ScannedExamples(payloads)
        if unusual := scan.unusual:
            yield from map(_of_record, payloads.take(np.array(unusual)))
            payloads = Payloads.of(payloads.take(np.delete(np.arange(len(payloads)), unusual)))
            scan = ScannedExamples(payloads)
        if all(totals.has_one_type for totals in scan.features.values()):
            yield _of_scan(scan)
            return
    yield from map(_of_record, payloads)


def _of_scan(scan: ScannedExamples) -> ExampleSummary:
    records = len(scan.findings)
    sequences = int(np.count_nonzero(scan.findings & HAS_LISTS))
    strings = [name for name, totals in scan.features.items() if totals.kinds == BYTES_LIST]
    is_text = dict(zip(strings, map(_is_text, scan.columns(strings)), strict=True))
    features = {
        name: FeatureSummary(
            {KINDS[totals.kinds]} if totals.kinds else set(),
            totals.sequences > 0,
            totals.cells,
            totals.min_length,
            totals.max_length,
            is_text.get(name, True),
        )
        for name, totals in scan.features.items()
    }
    messages = Counter({"Example": records - sequences, "SequenceExample": sequences})
    return ExampleSummary(records, messages, features)


def _of_record(record: bytes) -> ExampleSummary:
    message = parse(record)
    try:
        found = {} if message is None else dict(features_of(message))
    except DataError:
        message = None
    if message is None:
        return ExampleSummary(1, Counter(other=1))
    features = {}
    for name, (kinds, value, is_sequence) in found.items():
        if value is None:
            features[name] = FeatureSummary()
            continue
        values = [item for step in value for item in step or ()] if is_sequence else value
        is_text = kinds != {BYTES} or all(map(is_utf8, values))
        features[name] = FeatureSummary(set(kinds), is_sequence, 1, len(value), len(value), is_text)
    kind = "SequenceExample" if message.HasField("feature_lists") else "Example"
    return ExampleSummary(1, Counter([kind]), features)


def _is_text(column: pa.Array) -> bool:
    while is_list(column.type):
        column = column.values
    try:
        column.cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True
