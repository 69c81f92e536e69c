"""What a sample of records holds."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from beam_tfio.examples._messages import features_of, parse


@dataclass
class FeatureSummary:
    kinds: set[str] = field(default_factory=set)
    is_sequence: bool = False
    present: int = 0
    min_length: int | None = None
    max_length: int | None = None
    """In values; for a feature list, in steps."""


@dataclass
class SampleSummary:
    records: int = 0
    messages: Counter[str] = field(default_factory=Counter)
    features: dict[str, FeatureSummary] = field(default_factory=dict)


def summarise(records: Iterable[bytes]) -> SampleSummary:
    summary = SampleSummary()
    for record in records:
        summary.records += 1
        message = parse(record)
        if message is None:
            summary.messages["other"] += 1
            continue
        summary.messages["SequenceExample" if message.HasField("feature_lists") else "Example"] += 1
        for name, feature in features_of(message):
            seen = summary.features.setdefault(name, FeatureSummary())
            if feature.value is not None:
                length = len(feature.value)
                seen.kinds |= feature.kinds
                seen.is_sequence |= feature.is_sequence
                seen.present += 1
                seen.min_length = (
                    length if seen.min_length is None else min(seen.min_length, length)
                )
                seen.max_length = max(seen.max_length or 0, length)
    summary.features = dict(sorted(summary.features.items()))
    return summary
