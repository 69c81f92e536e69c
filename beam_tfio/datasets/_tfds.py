"""A directory that TensorFlow Datasets has prepared: its splits, and its tensors' shapes."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import orjson
import pyarrow as pa

from beam_tfio._errors import DataError
from beam_tfio.columns._schema import SIMPLE_TYPES, tensor_field
from beam_tfio.datasets._partitions import folder_of
from beam_tfio.storage._data_names import NOTES
from beam_tfio.storage._listing import Entry
from beam_tfio.storage._match import Matches
from beam_tfio.storage._reading import read_all

# Hugging Face's datasets library leaves a file of the same name beside its Arrow files.
INFO = "dataset_info.json"
DESCRIPTIONS = re.compile(
    rf"(dataset_info|features|metadata|state)\.json|.*\.(image\.json|subwords|tokens)|{NOTES.pattern}"
)
_SHARD = re.compile(r"[^-]+-(.+)\.tfrecord-\d+-of-\d+")


def by_split(group: Matches) -> list[Matches]:
    """Each split as if it lay in a folder `split=NAME`."""

    def split_of(name: str) -> str | None:
        found = _SHARD.fullmatch(name)
        return found and found[1]

    def only(split: str | None) -> Matches:
        return dataclasses.replace(
            group,
            files=[entry for entry in group.files if split_of(entry.name) == split],
            selects=lambda name: group.selects(name) and split_of(name) == split,
            folder=group.folder + (folder_of(("split",), (split,)) if split else ""),
        )

    return list(map(only, dict.fromkeys([None, *(split_of(entry.name) for entry in group.files)])))


def tensor_schema(features: Entry) -> pa.Schema:
    """The features that are stored as plain values. The others show their types in the records."""
    try:
        return pa.schema(_tensors(orjson.loads(read_all(features)), ""))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise DataError(
            f"{features.location} does not describe features. Name the shards with a glob."
        ) from None


def _tensors(feature: Any, path: str) -> Iterator[pa.Field]:
    """The fields of a TFDS feature's tensors.

    TFDS has written two forms: its proto as JSON, and before that, a `type` with its `content`.
    """
    old = {feature.get("type", "").rpartition(".")[2]: feature.get("content")}
    children = feature.get("featuresDict", {}).get("features") or old.get("FeaturesDict") or {}
    for name, child in sorted(children.items()):
        yield from _tensors(child, f"{path}/{name}" if path else name)
    tensor = feature.get("tensor") or old.get("Tensor")
    if not tensor or tensor.get("encoding", "none") != "none":
        return
    shape = tensor.get("shape") or ()
    dtype = tensor["dtype"]
    if dtype in SIMPLE_TYPES.keys() - {"string", "uint64"}:
        dimensions = shape.get("dimensions", ()) if isinstance(shape, dict) else shape
        sizes = [int(size or -1) for size in dimensions]
        if all(size > 0 for size in sizes[1:]):
            yield tensor_field(path, SIMPLE_TYPES[dtype], sizes)
