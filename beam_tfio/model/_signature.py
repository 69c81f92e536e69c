"""What a model takes and gives, in a form that needs no TensorFlow and can travel to workers."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from beam_tfio._errors import ModelError
from beam_tfio._protos.tensor_pb2 import TensorShape

Shape = tuple[int | None, ...] | None
DENSE = "dense"
SPARSE = "sparse"
RAGGED = "ragged"
STRING = "string"
_QUANTIZED = {
    "qint8": "int8",
    "quint8": "uint8",
    "qint16": "int16",
    "quint16": "uint16",
    "qint32": "int32",
}


class ParsedFeature(NamedTuple):
    kind: str
    is_sequence: bool
    has_length_limit: bool
    """Whether the model is known to refuse a longer list."""

    @property
    def dtype(self) -> str:
        return {"bytes": STRING, "float": "float32"}.get(self.kind, self.kind)


@dataclass(frozen=True)
class ExampleParsing:
    """How the graph parses a string input."""

    features: dict[str, ParsedFeature] | None
    """None if the graph computes the features' names."""
    reads_sequences: bool
    is_certain: bool = True
    """False if only the input's name says that it takes records."""


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str | None
    shape: Shape
    tensors: tuple[str, ...] = ()
    """Its components in the graph. Sparse: indices, values, shape. Ragged: values, row splits."""
    keys: tuple[str, ...] = ()
    """The signature's keys for those components, where a TF2 export has split it up."""
    layout: str = DENSE
    ragged_rank: int = 0
    splits_dtype: str = "int64"
    optional: bool = False
    parsing: ExampleParsing | None = None
    has_length_limit: bool = False
    """For a sparse input, whether the model is known to refuse a longer list."""

    def __str__(self) -> str:
        return f"{self.name!r} ({self.type_text})"

    @property
    def type_text(self) -> str:
        layout = "" if self.layout == DENSE else f"{self.layout} "
        return f"{layout}{self.dtype or 'any type'} {shape_text(self.shape)}"

    @property
    def has_open_shape(self) -> bool:
        """Whether the signature leaves open more than the size of its first axis."""
        return self.layout == DENSE and (self.shape is None or None in self.shape[1:])

    @property
    def is_float(self) -> bool:
        return "float" in (self.dtype or "")

    @property
    def numpy_dtype(self) -> np.dtype:
        if self.dtype == STRING:
            return np.dtype(object)
        if self.dtype == "bfloat16":
            import ml_dtypes  # Installed with TensorFlow.

            bfloat16: np.dtype = np.dtype(ml_dtypes.bfloat16)
            return bfloat16
        try:
            return np.dtype(_QUANTIZED.get(self.dtype or "", self.dtype or ""))
        except TypeError:
            raise ModelError(
                f"The model's tensor {self} has a type that rows cannot hold."
            ) from None


@dataclass(frozen=True)
class Signature:
    name: str
    method: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    changes_state: bool = False

    @property
    def names_taken(self) -> set[str] | None:
        """The names of its inputs and parsed features, or None if the graph computes the latter."""
        parsed = [spec.parsing.features for spec in self.inputs if spec.parsing]
        names = {spec.name for spec in self.inputs}.union(*(features or () for features in parsed))
        return None if None in parsed else names


@dataclass(frozen=True)
class GraphInfo:
    """One meta graph."""

    tags: tuple[str, ...]
    signatures: dict[str, Signature]
    written_by: str = ""
    parameters: int | None = None
    has_object_graph: bool = False
    has_saver: bool = True


def shape_from(shape: TensorShape) -> Shape:
    return None if shape.unknown_rank else tuple(d.size if d.size >= 0 else None for d in shape.dim)


def shape_text(shape: Shape) -> str:
    if shape is None:
        return "[any shape]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


@functools.lru_cache(256)  # This runs for every input of every call, mostly with the same shapes.
def has_shape(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    return len(shape) == len(wanted) and all(
        w in (None, s) for s, w in zip(shape, wanted, strict=True)
    )
