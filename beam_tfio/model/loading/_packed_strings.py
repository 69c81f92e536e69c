"""Many strings fed as one, which TensorFlow cuts apart itself.

Making a Python object of each record would add a tenth to a small model's job, and hold the GIL.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import Indices
from beam_tfio.columns._arrays import cut_out
from beam_tfio.examples._payloads import Payloads, end_to_end
from beam_tfio.model._signature import Signature
from beam_tfio.model.loading._tensorflow import Tensors, tensorflow

if TYPE_CHECKING:
    from tensorflow import Operation


class PackedStrings(NamedTuple):
    """A vector of strings, as the arguments of `tf.strings.substr`."""

    content: np.ndarray
    """A scalar that holds one bytes object."""
    starts: Indices
    lengths: Indices

    @classmethod
    def of(cls, parts: Sequence[Payloads]) -> Self:
        pieces, starts, ends = end_to_end(parts)
        content = b"".join(piece.data for piece in pieces)
        return cls(np.array(content, object), starts, ends - starts)

    def part(self, start: int, stop: int) -> "PackedStrings":
        starts = self.starts[start:stop]
        lengths = self.lengths[start:stop]
        first = starts.min()
        last = (starts + lengths).max()
        content = np.array(self.content.item()[first:last], object)
        return PackedStrings(content, starts - first, lengths)

    def twice(self) -> "PackedStrings":
        return PackedStrings(self.content, np.tile(self.starts, 2), np.tile(self.lengths, 2))

    def column(self) -> pa.Array:
        return cut_out(self.content.item(), self.starts, self.starts + self.lengths)


def add_cutter() -> "Operation":
    """Adds to the current graph an op whose inputs are the parts of `PackedStrings`."""
    tf = tensorflow()
    placeholder = tf.compat.v1.placeholder
    with tf.name_scope("beam_tfio_strings"), tf.device("/CPU:0"):
        spans = placeholder(tf.int64, [None]), placeholder(tf.int64, [None])
        return tf.strings.substr(placeholder(tf.string, []), *spans).op


def graph_feed(signature: Signature, feeds: Tensors) -> dict[str, Any]:
    """The inputs by the names of their tensors."""
    feed: dict[str, Any] = {}
    for spec in signature.inputs:
        if spec.name in feeds:
            parts = feeds[spec.name]
            values = [parts] if isinstance(parts, PackedStrings) else parts
            feed.update(zip(spec.tensors, values, strict=True))
    return feed
