"""A session's call, set up once for its inputs and outputs.

`Session.run` finds and checks each tensor by name in every call, and holds the GIL meanwhile. With
hundreds of inputs, that takes longer than the model.
"""

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from beam_tfio.model._signature import has_shape, shape_text
from beam_tfio.model.loading._packed_strings import PackedStrings

if TYPE_CHECKING:
    from tensorflow import Operation, Tensor
    from tensorflow.compat.v1 import Session


class SessionCall:
    def __init__(
        self,
        session: "Session",
        inputs: Iterable[str],
        outputs: Iterable[str],
        packed: "tuple[str, Operation] | None" = None,
        targets: Iterable[str] = (),
        scope: str = "",
    ) -> None:
        """`packed` names the input that is given as `PackedStrings`, and the op that cuts them.

        `targets` are ops that must run too. All names are looked up with `scope` before them.
        """

        def find(name: str) -> Any:
            return session.graph.as_graph_element(scope + name)

        protos = importlib.import_module("tensorflow.core.protobuf.config_pb2")
        options = protos.CallableOptions(target=[find(name).name for name in targets])
        self._inputs = {name: _Input(find(name)) for name in inputs}
        self._outputs: dict[str, str] = {name: find(name).name for name in outputs}
        if packed:
            name, cutter = packed
            cut = cutter.outputs[0].name
            target = find(name).name
            options.tensor_connection.add(from_tensor=cut, to_tensor=target)
            self._inputs[name] = _PackedInput(find(name), cutter)
            self._outputs |= {key: cut for key, found in self._outputs.items() if found == target}
        # TensorFlow refuses to feed or fetch a tensor twice, or to fetch one that is fed. So
        # duplicates are dropped, and `__call__` returns such an output straight from the inputs.
        options.feed[:] = dict.fromkeys(name for one in self._inputs.values() for name in one.fed)
        options.fetch[:] = self._fetched = sorted(set(self._outputs.values()) - set(options.feed))
        make_call = getattr(session, "_make_callable_from_options", None)
        self._call: Any
        if not self._fetched and not options.target:
            self._call = lambda *values: ()
        elif make_call:
            self._call = make_call(options)
        else:
            self._call = _call_by_run(session, options)

    def __del__(self) -> None:
        # Clearing the handle turns off TensorFlow's own clean-up, which prints a traceback when
        # Python exits. Nothing leaks for good, because the session frees the call when it closes.
        if hasattr(self, "_call"):
            self._call._handle = None  # noqa: SLF001

    def __call__(self, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
        tensors: dict[str, np.ndarray] = {}
        for name, one in self._inputs.items():
            tensors.update(zip(one.fed, one.arrays(values[name]), strict=True))
        tensors.update(zip(self._fetched, self._call(*tensors.values()), strict=True))
        return {name: tensors[tensor] for name, tensor in self._outputs.items()}


def _call_by_run(session: "Session", options: Any) -> Callable[..., Sequence[np.ndarray]]:
    """The same call through the public `Session.run`, for a TensorFlow that lacks the private one."""

    def call(*values: np.ndarray) -> Sequence[np.ndarray]:
        feed = dict(zip(options.feed, values, strict=True))
        for connection in options.tensor_connection:
            feed[connection.to_tensor] = session.run(connection.from_tensor, feed)
        results, _ = session.run((list(options.fetch), list(options.target)), feed)
        return [np.asarray(one, object if isinstance(one, bytes) else None) for one in results]

    return call


class _Input:
    def __init__(self, tensor: "Tensor") -> None:
        self._name: str = tensor.name
        self._dtype = tensor.dtype.as_numpy_dtype
        self._shape = None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
        self.fed = [self._name]

    def arrays(self, value: Any) -> Sequence[np.ndarray]:
        """A value for each tensor in `fed`."""
        array = np.asarray(value, self._dtype)
        self._check_shape(array.shape)
        return [array]

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        """The graph is optimized for its declared shapes, and may give wrong answers for others."""
        if self._shape is not None and not has_shape(shape, self._shape):
            raise ValueError(
                f"its tensor {self._name!r} has the shape {shape_text(self._shape)}, "
                f"and was given {shape_text(shape)}"
            )


class _PackedInput(_Input):
    def __init__(self, tensor: "Tensor", cutter: "Operation") -> None:
        super().__init__(tensor)
        self.fed = [part.name for part in cutter.inputs]

    def arrays(self, value: PackedStrings) -> Sequence[np.ndarray]:
        self._check_shape(value.starts.shape)
        return value
