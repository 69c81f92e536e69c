"""Importing TensorFlow, and turning its errors into ours."""

import contextlib
import importlib
import importlib.util
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from beam_tfio._errors import BeamTfioError, DataError, ModelError
from beam_tfio._extras import import_extra, require_extra
from beam_tfio.model._signature import Signature, TensorSpec

if TYPE_CHECKING:
    from tensorflow import Tensor
    from tensorflow.compat.v1 import GraphDef

Tensors = Mapping[str, Sequence[np.ndarray]]
"""The components of each input or output, by name."""
GraphFeed = Mapping[str, Any]
"""An array, or `PackedStrings`, for each of a graph's tensors."""

_UNKNOWN_OP = re.compile(r"Op type not registered '(\w+)'|No op named (\w+)")
_PAYLOAD = re.compile(r"(?s)(, value: '|: '[^']{60}|Invalid \w+ in string: ).*")
_NOT_CAUSED_BY_A_ROW = re.compile(
    r"No OpKernel|must feed a value|Cannot assign a device|CUDA_ERROR|CU(DNN|BLAS)_STATUS|cu(DNN|BLAS) |"
    r"DNN (library|support)|convolution algorithm|JIT compilation failed|libdevice|ptxas|NCCL"
)
_ROW_FAULTS = ("InvalidArgumentError", "OutOfRangeError", "DataLossError", "UnknownError")


class RejectedError(DataError):
    """The model itself refused its input. The callers turn it into a plain DataError."""


class Runner(Protocol):
    """A loaded model. Safe to call from several threads."""

    def run(
        self, signature: Signature, feeds: Tensors, outputs: Sequence[TensorSpec]
    ) -> Tensors: ...


class GraphCopy(Protocol):
    """A changed copy of a model's graph, which shares the model's variables and tables."""

    def tensor(self, name: str) -> "Tensor": ...

    def call(
        self, feed: GraphFeed, outputs: tuple[str, ...], targets: tuple[str, ...] = ()
    ) -> dict[str, np.ndarray]:
        """Runs from any tensors to any others. `targets` are ops that must run too."""


class SavedGraph(NamedTuple):
    definition: "GraphDef"
    signature: Signature
    """With the names that its tensors have in `definition`."""
    adopt: Callable[["GraphDef"], GraphCopy]


class SavedRunner(Runner, Protocol):
    """It runs the graph as it was saved."""

    def graph_of(self, signature: Signature) -> SavedGraph: ...


def tensorflow() -> ModuleType:
    return import_extra("tensorflow", extra="tensorflow", purpose="Running a model")


def require_tensorflow() -> None:
    require_extra("tensorflow", extra="tensorflow", purpose="Running a model")


def configure_eager_runtime(threads: int | None) -> None:
    tf = tensorflow()
    # Both raise if the user's own code has already started the runtime; its settings then stand.
    with contextlib.suppress(RuntimeError):
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
    if threads:
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(threads)


def import_op_libraries(imports: Iterable[str]) -> None:
    for name in imports:
        tf = tensorflow()
        try:
            if name.endswith((".so", ".dylib", ".dll")):
                tf.load_op_library(name)
            else:
                importlib.import_module(name)
        except (ImportError, tf.errors.OpError) as error:
            raise ModelError(
                f"Cannot import {name!r}, which `imports` names ({error}). Install it on every worker."
            ) from None


@contextlib.contextmanager
def loading(model: object) -> Iterator[None]:
    try:
        yield
    except (BeamTfioError, MemoryError):
        raise
    except Exception as error:
        _raise_if_unknown_op(error)
        raise ModelError(
            f"Cannot load the model at {model}: {summary_of(error)}. Check that it is whole, and "
            "that this version of TensorFlow reads it."
        ) from error


@contextlib.contextmanager
def running() -> Iterator[None]:
    """Translates errors: DataError if a row is at fault, MemoryError, or else ModelError."""
    try:
        yield
    except (BeamTfioError, MemoryError):
        raise
    except Exception as error:
        _raise_if_unknown_op(error)
        kind = type(error).__name__
        summary = summary_of(error)
        if kind == "ResourceExhaustedError":
            raise MemoryError(summary) from None
        may_be_bad_row = kind in _ROW_FAULTS or isinstance(error, ValueError)
        if may_be_bad_row and not _NOT_CAUSED_BY_A_ROW.search(summary):
            raise RejectedError(f"the model rejected it: {summary}") from None
        raise ModelError(
            f"The model failed ({kind}: {summary}). No one row is the cause."
        ) from error


def summary_of(error: Exception) -> str:
    """The sentence that matters, without TensorFlow's stack traces or the record it quotes."""
    if isinstance(error, UnicodeDecodeError):  # TensorFlow could not decode its own message.
        text = error.object.decode(errors="backslashreplace")
    else:
        text = str(getattr(error, "message", error))
    text = re.split(
        r"\s*\[\[|\n\nOriginal stack trace|\nTraceback|\n=== Source", _PAYLOAD.sub("", text)
    )[0]
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if text.startswith("Graph execution error"):
        lines = lines[-1:]
    text = re.sub(r"\{\{function_node [^}]*\}\} ?|Name: <unknown>, ", "", " ".join(lines))
    return "".join(c if c.isprintable() else "?" for c in text[:400]).rstrip(". ")


def _raise_if_unknown_op(error: Exception) -> None:
    if found := _UNKNOWN_OP.search(str(error)):
        raise ModelError(
            f"The model uses the op {found[1] or found[2]}, which TensorFlow does not have. Name "
            "the module or .so file that provides it: imports=['tensorflow_text'], or --imports."
        ) from None
