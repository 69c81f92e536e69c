"""Single Examples and SequenceExamples, through protobuf."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import pyarrow as pa
from google.protobuf.message import DecodeError

from beam_tfio._errors import DataError
from beam_tfio._protos.example_pb2 import Feature, SequenceExample

BYTES = "bytes"
FLOAT = "float"
INT64 = "int64"
VALUE_TYPES = {BYTES: pa.large_binary(), FLOAT: pa.float32(), INT64: pa.int64()}
FIELD_1 = 0x0A
FIELD_2 = 0x12
FIELD_3 = 0x1A
"""The tags of length-delimited fields. In a Feature they are the lists of bytes, floats and ints."""


class FeatureValue(NamedTuple):
    kinds: frozenset[str]
    value: list[Any] | None
    """None for a Feature with no kind; a list of steps for a feature list."""
    is_sequence: bool = False


def parse(payload: bytes) -> SequenceExample | None:
    """An Example is a SequenceExample with no feature lists. None if the payload is neither."""
    message = SequenceExample()
    try:
        message.ParseFromString(payload)
    except DecodeError:
        return None
    # Protobuf parses most messages as any other type, and keeps what does not fit as unknown
    # fields. If discarding those changes the size, the payload is some other message.
    size = message.ByteSize()
    message.DiscardUnknownFields()
    names = (*message.context.feature, *message.feature_lists.feature_list)
    return message if message.ByteSize() == size and not any(map(is_message, names)) else None


def is_message(name: str) -> bool:
    """Whether a feature's name is really a serialized map entry.

    That happens when a more deeply nested message, such as an ExampleListWithContext, is parsed as
    an Example.
    """
    return name.startswith("\n") and "\x12" in name


def parse_or_raise(payload: bytes) -> SequenceExample:
    message = parse(payload)
    if message is None:
        raise DataError(f"the record ({len(payload):,} bytes) is not an Example or SequenceExample")
    return message


def features_of(
    message: SequenceExample, names: Collection[str] | None = None
) -> Iterator[tuple[str, FeatureValue]]:
    context = message.context.feature
    lists = message.feature_lists.feature_list
    for name in sorted(context):
        if names is None or name in names:
            yield name, _feature_value(context[name])
    for name in sorted(lists):
        if name in context:
            raise DataError(f"the record has both a feature and a feature list named {name!r}")
        if names is not None and name not in names:
            continue
        steps = [_feature_value(feature) for feature in lists[name].feature]
        kinds = frozenset().union(*(step.kinds for step in steps))
        yield name, FeatureValue(kinds, [step.value for step in steps], is_sequence=True)


def _feature_value(feature: Feature) -> FeatureValue:
    field = feature.WhichOneof("kind")
    if field is None:
        return FeatureValue(frozenset(), None)
    return FeatureValue(
        frozenset([field.removesuffix("_list")]), list(getattr(feature, field).value)
    )
