"""From the Examples of a TFDS dataset to the values that TFDS gives, by its `features.json`.

TFDS stores a column for each leaf of its nested features, under a path such as `steps/action`.

- A tensor's values are stored flat. With an encoding, they are one string of raw or zlib bytes.
- A tensor with several open axes is stored as `PATH/value`, with its sizes in `PATH/shape`.
- A sequence, or an episode's steps, puts its items end to end.
- Sequences inside sequences are stored as `PATH/ragged_flat_values`, with the lengths of each inner
  level in `PATH/ragged_row_lengths_N`.

Pictures and the frames of a video stay encoded.
"""

import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from beam_tfio._errors import DataError
from beam_tfio._threads import lazy
from beam_tfio.columns._arrays import list_array, list_parts, numpy_dtype
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._conform import conform_column
from beam_tfio.columns._pickling import HoldsSchemas
from beam_tfio.columns._schema import SIMPLE_TYPES, in_lists, tensor_field
from beam_tfio.datasets.layouts._file_lists import interpreting
from beam_tfio.examples._rows import records_to_rows
from beam_tfio.records._block import RecordBlock
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._reading import read_all

_OPEN = -1
"""The size of an open axis, which is one whose length varies."""
_TYPES = SIMPLE_TYPES | dict.fromkeys(["string", "str", "object"], pa.binary())
# Older releases of TFDS give a feature's class where newer ones give the kind of its content.
_KINDS_OF_CLASSES = {
    "FeaturesDict": "featuresDict",
    "Sequence": "sequence",
    "Dataset": "sequence",
    "Tensor": "tensor",
    "Scalar": "tensor",
    "Audio": "audio",
    "BBoxFeature": "boundingBox",
    "ClassLabel": "classLabel",
    "Image": "image",
    "LabeledImage": "image",
    "Video": "video",
    "Text": "text",
    "Translation": "translation",
    "TranslationVariableLanguages": "translation",
}


class _Leaf(NamedTuple):
    path: str
    sequences: tuple[int, ...]
    """The length of each sequence around it, from the outermost."""
    type: pa.DataType
    shape: tuple[int, ...] = ()
    encoding: str = "none"
    is_optional: bool = False

    @property
    def field(self) -> pa.Field:
        sizes = (*self.sequences, *self.shape)
        if all(size > 0 for size in sizes[1:]) and sizes[:1] != (0,):
            return tensor_field(self.path, self.type, sizes)
        return pa.field(self.path, in_lists(self.type, len(sizes)))

    @property
    def has_stored_shape(self) -> bool:
        return self.shape.count(_OPEN) > 1

    @property
    def values_path(self) -> str:
        return f"{self.path}/value" if self.has_stored_shape else self.path

    def flat_name(self, path: str) -> str:
        return f"{path}/ragged_flat_values" if len(self.sequences) > 1 else path

    @property
    def lengths_names(self) -> list[str]:
        levels = range(len(self.sequences) - 1)
        return [f"{self.values_path}/ragged_row_lengths_{level}" for level in levels]

    @property
    def stored_types(self) -> dict[str, pa.DataType]:
        """The Example's features that hold it."""
        values = pa.int64()
        if self.encoding != "none" or self.type == pa.binary():
            values = pa.binary()
        elif pa.types.is_floating(self.type):
            values = pa.float32()
        stored = {self.flat_name(self.values_path): values}
        stored |= dict.fromkeys(self.lengths_names, pa.int64())
        if self.has_stored_shape:
            stored[self.flat_name(f"{self.path}/shape")] = pa.int64()
        return stored


@dataclass(frozen=True, eq=False)
class Features(HoldsSchemas):
    leaves: tuple[_Leaf, ...]

    @lazy
    def schema(self) -> pa.Schema:
        return pa.schema(leaf.field for leaf in self.leaves)

    @property
    def plain_tensors(self) -> pa.Schema:
        """The columns whose values are one feature of an Example, just as they are."""
        plain = [leaf for leaf in self.leaves if leaf.encoding == "none" and not leaf.lengths_names]
        return pa.schema(leaf.field for leaf in plain)

    def rows(self, records: RecordBlock, schema: pa.Schema) -> RowBatch:
        wanted = set(schema.names)
        leaves = [leaf for leaf in self.leaves if leaf.path in wanted]
        types = {name: one for leaf in leaves for name, one in leaf.stored_types.items()}
        stored_schema = pa.schema((name, pa.list_(one)) for name, one in types.items())
        stored = records_to_rows(records, stored_schema, list(types))
        columns = {}
        for leaf in leaves:
            try:
                columns[leaf.path] = _column(leaf, stored.columns)
            except (ValueError, zlib.error) as error:
                raise DataError(f"{leaf.path!r} is not as features.json says: {error}.") from None
        return RowBatch.of(columns, len(stored), stored.sources).cast(schema)


class ShardFacts(NamedTuple):
    """What a TFDS dataset's metadata says of one of its shards."""

    records: int
    features: Features | None


def read_features(file: Entry) -> Features:
    with interpreting(file.location, "a description of TFDS features"):
        return Features(tuple(_leaves(orjson.loads(read_all(file)), "", ())))


def _kind_and_content(feature: Any) -> tuple[str, Any]:
    name = feature.get("type", feature.get("pythonClassName", "")).rpartition(".")[2]
    if "content" in feature:
        content = feature["content"]
        if name == "FeaturesDict" and "proto_cls" not in feature:
            content = {"features": content}
        return _KINDS_OF_CLASSES.get(name, name), content
    if "jsonFeature" in feature:
        return _KINDS_OF_CLASSES.get(name, name), orjson.loads(feature["jsonFeature"]["json"])
    kind = next((kind for kind in _KINDS_OF_CLASSES.values() if kind in feature), name)
    return kind, feature.get(kind)


def _leaves(feature: Any, path: str, sequences: tuple[int, ...]) -> Iterator[_Leaf]:
    def below(name: str) -> str:
        return f"{path}/{name}" if path else name

    kind, content = _kind_and_content(feature)
    if kind == "featuresDict":
        for name, child in sorted(content.get("features", {}).items()):
            yield from _leaves(child, below(name), sequences)
    elif kind == "sequence":
        yield from _leaves(content["feature"], path, (*sequences, _size(content.get("length"))))
    elif kind == "text" and content.get("use_encoder"):
        yield _Leaf(path, sequences, pa.int64(), (_OPEN,))
    elif kind in ("image", "text") or (kind == "audio" and content.get("lazyDecode")):
        yield _Leaf(path, sequences, pa.binary())
    elif kind == "video":
        yield _Leaf(path, (*sequences, _shape(content)[0]), pa.binary())
    elif kind == "classLabel":
        yield _Leaf(path, sequences, pa.int64())
    elif kind == "boundingBox":
        yield _Leaf(path, sequences, pa.float32(), (4,))
    elif kind == "translation":
        name = feature.get("type", "")
        if content.get("variableLanguagesPerExample") or name.endswith("VariableLanguages"):
            for part in ("language", "translation"):
                yield _Leaf(below(part), (*sequences, _OPEN), pa.binary())
        else:
            for language in sorted(content["languages"]):
                yield _Leaf(below(language), sequences, pa.binary())
    elif kind in ("tensor", "audio"):
        yield _tensor(content, path, sequences)
    else:
        raise ValueError(f"the feature {path!r} is of the unknown kind {kind}")


def _tensor(content: Any, path: str, sequences: tuple[int, ...]) -> _Leaf:
    encoding = (content.get("encoding") or "none").lower()
    shape = _shape(content)
    dtype = content.get("dtype", "int64")
    open_axes = shape.count(_OPEN)
    # Without an encoding, nothing in an Example says where such an item ends.
    is_ambiguous = encoding == "none" and (open_axes > 1 or (open_axes and sequences))
    if dtype not in _TYPES or encoding not in ("none", "bytes", "zlib") or is_ambiguous:
        raise ValueError(f"the feature {path!r} is {dtype}{list(shape)} in the encoding {encoding}")
    return _Leaf(path, sequences, _TYPES[dtype], shape, encoding, content.get("optional", False))


def _shape(content: Any) -> tuple[int, ...]:
    shape = content.get("shape") or ()
    return tuple(map(_size, shape.get("dimensions", ()) if isinstance(shape, dict) else shape))


def _size(written: str | int | None) -> int:
    return _OPEN if written is None else int(written)


def _column(leaf: _Leaf, stored: Mapping[str, pa.Array]) -> pa.Array:
    counts, values = list_parts(stored[leaf.flat_name(leaf.values_path)])
    # An item is one tensor: a row's, or that of one place in the row's sequences.
    if leaf.encoding != "none":
        items_by_row = counts
        item_sizes, values = _decoded(leaf, values)
    elif leaf.sequences:
        size = math.prod(leaf.shape)
        items_by_row = _exact_quotient(counts, size)
        item_sizes = np.full(items_by_row.sum(), size)
        values = _in_own_type(leaf, values)
    else:
        items_by_row = (counts > 0).astype(np.int64) if leaf.is_optional else np.ones_like(counts)
        item_sizes = counts[items_by_row > 0]
        values = _in_own_type(leaf, values)
    items = _nested(values, _item_shapes(leaf, item_sizes, stored))

    if not leaf.sequences:
        is_absent = items_by_row == 0
        if (items_by_row > 1).any() or (is_absent.any() and not leaf.is_optional):
            raise ValueError("a row must have one value")
        if not is_absent.any():
            return items
        return items.take(pa.array(np.cumsum(items_by_row) - 1, mask=is_absent))
    for name in reversed(leaf.lengths_names):
        lists_by_row, lengths = list_parts(stored[name])
        inner = np.asarray(lengths)
        # Each row's inner lengths must add up to the number of items in that row.
        item_bounds = np.append(0, np.cumsum(inner))
        row_bounds = np.append(0, np.cumsum(lists_by_row))
        sums = np.diff(item_bounds[row_bounds])
        if (inner < 0).any() or (sums != items_by_row).any():
            raise ValueError("its lengths do not add up")
        items = list_array(inner, items)
        items_by_row = lists_by_row
    return list_array(items_by_row, items)


def _decoded(leaf: _Leaf, strings: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The number of values in each string of bytes, and all of the values."""
    contents = strings.to_pylist()
    if leaf.encoding == "zlib":
        contents = list(map(zlib.decompress, contents))
    dtype = numpy_dtype(leaf.type)
    sizes = _exact_quotient(np.array(list(map(len, contents)), np.int64), dtype.itemsize)
    return sizes, pa.array(np.frombuffer(b"".join(contents), dtype))


def _in_own_type(leaf: _Leaf, values: pa.Array) -> pa.Array:
    if leaf.type == pa.uint64():
        return values.view(leaf.type)
    return conform_column(values, pa.field(leaf.path, leaf.type))


def _item_shapes(leaf: _Leaf, sizes: np.ndarray, stored: Mapping[str, pa.Array]) -> np.ndarray:
    """Returns each item's shape, as one row of a matrix. `sizes` counts each item's values."""
    if leaf.has_stored_shape:
        flat = stored[leaf.flat_name(f"{leaf.path}/shape")].flatten()
        shapes = np.asarray(flat).reshape(len(sizes), len(leaf.shape))
    else:
        shapes = np.tile(np.array(leaf.shape, np.int64), (len(sizes), 1))
        if _OPEN in leaf.shape:
            # The one open axis is -1, so negating the product gives the product of the other axes.
            others = -math.prod(leaf.shape)
            shapes[:, leaf.shape.index(_OPEN)] = _exact_quotient(sizes, others)
    if (shapes < 0).any() or (shapes.prod(axis=1) != sizes).any():
        raise ValueError(f"its values do not fill the shape {list(leaf.shape)}")
    return shapes


def _nested(values: pa.Array, shapes: np.ndarray) -> pa.Array:
    """Wraps flat values in one level of lists for each axis, starting with the innermost."""
    for axis in reversed(range(shapes.shape[1])):
        lists_by_item = shapes[:, :axis].prod(axis=1)
        values = list_array(np.repeat(shapes[:, axis], lists_by_item), values)
    return values


def _exact_quotient(counts: np.ndarray, size: int) -> np.ndarray:
    if not size or (counts % size).any():
        raise ValueError(f"its length is not a multiple of {size}")
    return np.asarray(counts // size)
