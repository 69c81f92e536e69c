"""Rows to events, in forms that both of TensorBoard's loaders show."""

import math
import operator
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from google.protobuf.message import DecodeError

from beam_tfio._errors import DataError
from beam_tfio._protos import tensor_pb2
from beam_tfio._protos.event_pb2 import Event, SummaryMetadata, SummaryValue
from beam_tfio._protos.hparams_pb2 import HParamsPluginData
from beam_tfio.events._rows import Audio, Histogram, HParams, Image, Row, Scalar, Tensor, Text

_HPARAMS_TAG = "_hparams_/session_start_info"
_AUDIO_IS_WAV = b"\x10\x0b"  # The audio plugin's metadata: field 2, the encoding, is 11.
_WRONG_VALUE = (TypeError, ValueError, OverflowError, AttributeError, DecodeError)


def version_event(wall_time: float | None = None) -> bytes:
    """A file's first event. Without it, TensorBoard discards points whenever a step goes back."""
    wall_time = time.time() if wall_time is None else wall_time
    return Event(wall_time=wall_time, file_version="brain.Event:2").SerializeToString()


def serialized(item: Any) -> bytes:
    """The bytes of an Event (ours, TensorFlow's or TensorBoard's), of its bytes, or of a row."""
    if getattr(getattr(item, "DESCRIPTOR", None), "name", None) == "Event":
        payload: bytes = item.SerializeToString()
        return payload
    if isinstance(item, bytes):
        try:
            Event.FromString(item)
        except DecodeError:
            raise DataError(f"These {len(item):,} bytes are not a serialized Event.") from None
        return item
    if is_row(item):
        return _event_of(item).SerializeToString()
    raise DataError(
        f"Expected an Event, or a row such as beam_tfio.Scalar, got {type(item).__name__}."
    )


def is_row(item: object) -> bool:
    # By fields, not by class: a runner may rebuild a row from its schema.
    return frozenset(getattr(item, "_fields", ())) in _FILLERS


def _event_of(row: Row) -> Event:
    try:
        event = Event(wall_time=row.wall_time, step=operator.index(row.step))
        _FILLERS[frozenset(row._fields)](event.summary.value.add(tag=row.tag), row)
    except _WRONG_VALUE as error:
        raise DataError(
            f"The {type(row).__name__} for tag {row.tag!r:.100} at step {row.step!r:.40} cannot be "
            f"written: {error!s:.100}. Check its fields."
        ) from None
    return event


def _set_plugin(value: SummaryValue, plugin: str, content: bytes = b"") -> None:
    value.metadata.plugin_data.plugin_name = plugin
    value.metadata.plugin_data.content = content


def _set_tensor(
    value: SummaryValue, dtype: tensor_pb2.DataType, shape: Iterable[int]
) -> tensor_pb2.Tensor:
    value.tensor.dtype = dtype
    value.tensor.tensor_shape.SetInParent()
    for size in shape:
        value.tensor.tensor_shape.dim.add(size=size)
    return value.tensor


def _items(values: Sequence[Any], name: str) -> list[Any]:
    if isinstance(values, (str, bytes)):
        raise TypeError(f"{name} must be a list")
    return list(values)


def _scalar(value: SummaryValue, row: Scalar) -> None:
    if isinstance(row.value, (str, bytes)):
        raise TypeError("the value must be a number")
    value.simple_value = float(row.value)


def _histogram(value: SummaryValue, row: Histogram) -> None:
    lefts = list(row.left_edges)
    rights = list(row.right_edges)
    counts = list(row.counts)
    if not len(lefts) == len(rights) == len(counts):
        raise ValueError("left_edges, right_edges and counts differ in length")
    # Only the older form holds the sums, but it allows no gap and no empty bucket at an end.
    fits_older_form = lefts[1:] == rights[:-1] and all(n > 0 for n in counts[:1] + counts[-1:])
    if row.sum is not None and row.sum_squares is not None and fits_older_form:
        histogram = value.histo
        histogram.num = sum(counts)
        histogram.sum = row.sum
        histogram.sum_squares = row.sum_squares
        if counts:
            histogram.min = lefts[0]
            histogram.max = rights[-1]
        histogram.bucket_limit.extend(rights)
        histogram.bucket.extend(counts)
        return
    _set_plugin(value, "histograms")
    tensor = _set_tensor(value, tensor_pb2.DT_DOUBLE, [len(counts), 3])
    tensor.double_val.extend(
        x for bucket in zip(lefts, rights, counts, strict=True) for x in bucket
    )


def _image(value: SummaryValue, row: Image) -> None:
    _set_plugin(value, "images")
    parts = [b"%d" % row.width, b"%d" % row.height, *_items(row.images, "images")]
    _set_tensor(value, tensor_pb2.DT_STRING, [len(parts)]).string_val.extend(parts)


def _audio(value: SummaryValue, row: Audio) -> None:
    _set_plugin(value, "audio", _AUDIO_IS_WAV)
    clips = _items(row.clips, "clips")
    labels = _items(row.labels, "labels") or [""] * len(clips)
    if len(labels) != len(clips):
        raise ValueError("clips and labels differ in length")
    tensor = _set_tensor(value, tensor_pb2.DT_STRING, [len(clips), 2])
    for clip, label in zip(clips, labels, strict=True):
        tensor.string_val.extend([clip, label.encode()])


def _text(value: SummaryValue, row: Text) -> None:
    _set_plugin(value, "text")
    texts = _items(row.texts, "texts")
    shape = list(row.shape) or ([] if len(texts) == 1 else [len(texts)])
    if math.prod(shape) != len(texts):
        raise ValueError(f"{len(texts)} texts do not fit the shape {shape}")
    _set_tensor(value, tensor_pb2.DT_STRING, shape).string_val.extend(t.encode() for t in texts)


def _tensor(value: SummaryValue, row: Tensor) -> None:
    if row.plugin:
        _set_plugin(value, row.plugin, row.plugin_content)
    value.tensor.CopyFrom(tensor_pb2.Tensor.FromString(row.proto))


def _hparams(value: SummaryValue, row: HParams) -> None:
    data = HParamsPluginData()
    start = data.session_start_info
    start.SetInParent()
    start.start_time_secs = row.wall_time
    for field, values in (("number", row.numbers), ("bool", row.flags), ("string", row.texts)):
        for name, setting in values.items():
            setattr(start.hparams[name], f"{field}_value", setting)
    value.tag = _HPARAMS_TAG  # The dashboard looks under no other.
    _set_plugin(value, "hparams", data.SerializeToString(deterministic=True))
    value.metadata.data_class = SummaryMetadata.DATA_CLASS_TENSOR
    _set_tensor(value, tensor_pb2.DT_FLOAT, []).float_val.append(0)


_FILLERS: dict[frozenset[str], Callable[[SummaryValue, Any], None]] = {
    frozenset(Scalar._fields): _scalar,
    frozenset(Histogram._fields): _histogram,
    frozenset(Image._fields): _image,
    frozenset(Audio._fields): _audio,
    frozenset(Text._fields): _text,
    frozenset(Tensor._fields): _tensor,
    frozenset(HParams._fields): _hparams,
}
