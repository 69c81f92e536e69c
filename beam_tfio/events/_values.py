"""Every encoding that a writer has used for a summary value, and the row that it stands for."""

import json
import math
from collections.abc import Callable

import numpy as np
from google.protobuf.json_format import MessageToDict

from beam_tfio._errors import DataError
from beam_tfio._protos import tensor_pb2
from beam_tfio._protos.event_pb2 import SummaryHistogram, SummaryMetadata, SummaryValue
from beam_tfio._protos.hparams_pb2 import HParamsPluginData
from beam_tfio.events._rows import Audio, Histogram, HParams, Image, Row, Scalar, Tensor, Text
from beam_tfio.events._tensors import to_array

RowStart = tuple[str, str, int, float]
"""The run, tag, step and wall time that every row starts with."""

SCALARS = "scalars"
HPARAMS = "hparams"
KIND_OF_PLUGIN = {
    SCALARS: "scalar",
    "histograms": "histogram",
    "images": "image",
    "audio": "audio",
    "text": "text",
    HPARAMS: "hparams",
}
_IMPLIED_BY_FIELD = {
    field: SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name=plugin))
    for field, plugin in {
        "simple_value": SCALARS,
        "histo": "histograms",
        "image": "images",
        "audio": "audio",
    }.items()
}
_NO_METADATA = SummaryMetadata()


def tag_of(value: SummaryValue) -> str:
    return value.tag or value.node_name


def own_metadata(value: SummaryValue) -> SummaryMetadata | None:
    """Returns the metadata that the value carries, or None if it names no plugin.

    The legacy fields, such as `simple_value`, each imply a plugin.
    """
    implied = _IMPLIED_BY_FIELD.get(value.WhichOneof("value") or "")
    if implied is not None:
        return implied
    return value.metadata if value.metadata.plugin_data.plugin_name else None


class TagMetadata:
    """Remembers each tag's first metadata.

    Some writers put the metadata on a tag's first event only, and do not repeat it in later files.
    """

    def __init__(self) -> None:
        self._first: dict[str, tuple[int, SummaryMetadata]] = {}

    def of(self, value: SummaryValue, position: int = 0) -> SummaryMetadata:
        """Returns the value's own metadata, or else the metadata remembered for its tag.

        `position` is the record's index in the run. A reader may decode records out of order, so
        metadata that was first seen after `position` does not apply.
        """
        tag = tag_of(value)
        own = own_metadata(value)
        if own is None:
            since, first = self._first.get(tag, (0, _NO_METADATA))
            return first if since <= position else _NO_METADATA
        if tag not in self._first:
            # Store a copy, because a reference to a submessage keeps its whole event in memory.
            self._first[tag] = position, SummaryMetadata.FromString(own.SerializeToString())
        return own


def kind_of(metadata: SummaryMetadata) -> str:
    return KIND_OF_PLUGIN.get(metadata.plugin_data.plugin_name, "tensor")


def row_of(start: RowStart, value: SummaryValue, metadata: SummaryMetadata) -> Row | None:
    """The row for a summary value, or None if it has no payload."""
    field = value.WhichOneof("value")
    plugin = metadata.plugin_data
    if field == "simple_value":
        return Scalar(*start, value.simple_value)
    if field == "histo":
        return _old_histogram(start, value.histo)
    if field == "image":
        image = value.image
        return Image(*start, image.width, image.height, [image.encoded_image_string])
    if field == "audio":
        return Audio(*start, [value.audio.encoded_audio_string], [""])
    if plugin.plugin_name == HPARAMS:
        return _hparams(start, plugin.content)
    if field is None:
        return None
    # A tensor that is not what its plugin expects is still data, so it comes as a Tensor.
    convert = _FROM_TENSOR.get(plugin.plugin_name)
    row = convert(start, value.tensor) if convert else None
    return row or Tensor(
        *start, value.tensor.SerializeToString(), plugin.plugin_name, plugin.content
    )


def scalar_in(tensor: tensor_pb2.Tensor) -> float | None:
    if math.prod(dim.size for dim in tensor.tensor_shape.dim) != 1:
        return None
    array = _array(tensor, "fiub")
    return None if array is None else float(array.item())


def _array(tensor: tensor_pb2.Tensor, kinds: str) -> np.ndarray | None:
    """Returns the tensor as an array, if it is valid and its numpy `dtype.kind` is in `kinds`."""
    try:
        array = to_array(tensor)
    except DataError:
        return None
    return array if array.dtype.kind in kinds else None


def _scalar(start: RowStart, tensor: tensor_pb2.Tensor) -> Row | None:
    number = scalar_in(tensor)
    return None if number is None else Scalar(*start, number)


def _histogram(start: RowStart, tensor: tensor_pb2.Tensor) -> Row | None:
    buckets = _array(tensor, "fiu")
    if buckets is None or buckets.shape[1:] != (3,):
        return None
    return Histogram(*start, *buckets.astype(float).T.tolist())


def _old_histogram(start: RowStart, histogram: SummaryHistogram) -> Histogram:
    """Reads it as TensorBoard does: no empty buckets at the ends, and the extremes as edges."""
    counts = list(histogram.bucket)
    limits = list(histogram.bucket_limit)
    totals = histogram.sum, histogram.sum_squares
    used = [index for index, count in enumerate(counts) if count > 0]
    if not used:
        return Histogram(*start, [], [], [], *totals)
    first = used[0]
    last = used[-1]
    if len(limits) < last:
        raise DataError("a histogram has more buckets than limits")
    inner = limits[first:last]
    edges = [histogram.min, *inner], [*inner, histogram.max]
    return Histogram(*start, *edges, counts[first : last + 1], *totals)


def _image(start: RowStart, tensor: tensor_pb2.Tensor) -> Row | None:
    parts = _array(tensor, "O")
    if parts is None or parts.ndim != 1 or len(parts) < 2:
        return None
    width, height, *images = parts.tolist()
    if not all(size.isdigit() and len(size) < 10 for size in (width, height)):
        return None
    return Image(*start, int(width), int(height), images)


def _audio(start: RowStart, tensor: tensor_pb2.Tensor) -> Row | None:
    parts = _array(tensor, "O")
    if parts is None or parts.shape[1:] != (2,):
        return None
    return Audio(*start, parts[:, 0].tolist(), list(map(_decoded, parts[:, 1])))


def _text(start: RowStart, tensor: tensor_pb2.Tensor) -> Row | None:
    parts = _array(tensor, "O")
    if parts is None:
        return None
    return Text(*start, list(map(_decoded, parts.flat)), list(parts.shape))


def _decoded(text: bytes) -> str:
    return text.decode(errors="backslashreplace")


def _hparams(start: RowStart, content: bytes) -> HParams | None:
    data = HParamsPluginData.FromString(content)
    if not data.HasField("session_start_info"):
        return None  # The experiment's description, or the end of the session.
    numbers = {}
    flags = {}
    texts = {}
    for name, value in sorted(data.session_start_info.hparams.items()):
        match value.WhichOneof("kind"):
            case "number_value":
                numbers[name] = value.number_value
            case "bool_value":
                flags[name] = value.bool_value
            case "string_value":
                texts[name] = value.string_value
            case "list_value" | "struct_value":
                texts[name] = json.dumps(MessageToDict(value), sort_keys=True)
    return HParams(*start, numbers, flags, texts)


_FROM_TENSOR: dict[str, Callable[[RowStart, tensor_pb2.Tensor], Row | None]] = {
    SCALARS: _scalar,
    "histograms": _histogram,
    "images": _image,
    "audio": _audio,
    "text": _text,
}
