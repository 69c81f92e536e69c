"""A session's call, set up once for its inputs and outputs.

`Session.run` finds and checks each tensor by name in every call, and holds the GIL meanwhile. With
hundreds of inputs, that takes longer than the model.
"""

import importlib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from beam_tfio.model._signature import has_shape, shape_text

if TYPE_CHECKING:
    from tensorflow import Tensor
    from tensorflow.compat.v1 import Session


class SessionCall:
    def __init__(
        self,
        session: "Session",
        inputs: Iterable[str],
        outputs: Iterable[str],
        connections: Iterable[tuple[str, str]] = (),
    ) -> None:
        """In each of `connections`, the first tensor's value takes the place of the second's."""
        find = session.graph.as_graph_element
        sources = {find(target).name: source for source, target in connections}
        found = {name: find(name).name for name in outputs}
        self._outputs: dict[str, str] = {name: sources.get(t, t) for name, t in found.items()}
        self._inputs = {name: Input(find(name)) for name in inputs}
        # TensorFlow refuses a tensor that is named twice, as an input that is also an output is.
        fed = dict.fromkeys(one.name for one in self._inputs.values())
        self._fetched = sorted(set(self._outputs.values()) - fed.keys())
        protos = importlib.import_module("tensorflow.core.protobuf.config_pb2")
        options = protos.CallableOptions(feed=list(fed), fetch=self._fetched)
        for target, source in sources.items():
            options.tensor_connection.add(from_tensor=source, to_tensor=target)
        make = session._make_callable_from_options  # noqa: SLF001
        self._call = make(options) if self._fetched else lambda *values: ()

    def __call__(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        tensors = {one.name: one.checked(values[name]) for name, one in self._inputs.items()}
        tensors.update(zip(self._fetched, self._call(*tensors.values()), strict=True))
        return {name: tensors[tensor] for name, tensor in self._outputs.items()}


class Input:
    def __init__(self, tensor: "Tensor") -> None:
        self.name: str = tensor.name
        self._dtype = tensor.dtype.as_numpy_dtype
        self._shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())

    def checked(self, value: np.ndarray) -> np.ndarray:
        array = np.asarray(value, self._dtype)
        self.check_shape(array.shape)
        return array

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """The graph is optimized for its declared shapes, and may give wrong answers for others."""
        if self._shape is not None and not has_shape(shape, self._shape):
            raise ValueError(
                f"its tensor {self.name!r} has the shape {shape_text(self._shape)}, "
                f"and was given {shape_text(shape)}"
            )
