"""Running a graph between any of its tensors: in a session, or as a function in eager mode."""

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from beam_tfio.model._signature import Signature
from beam_tfio.model.loading._packed_strings import PackedStrings
from beam_tfio.model.loading._session_call import SessionCall
from beam_tfio.model.loading._tensorflow import GraphFeed, SavedGraph, tensorflow

if TYPE_CHECKING:
    from tensorflow import Operation, Tensor
    from tensorflow.compat.v1 import GraphDef, Session
    from tensorflow.types.experimental import ConcreteFunction

_NUMBERS = itertools.count()
_HOLD_NO_STATE = ("Const", "NoOp", "Placeholder", "PlaceholderV2")


class SessionGraph:
    """A session's graph, or the part of it whose names start with `scope`."""

    def __init__(self, session: "Session", cutter: "Operation", scope: str = "") -> None:
        self._session = session
        self._cutter = cutter
        self._scope = scope
        self._call_for = functools.cache(functools.partial(SessionCall, session, scope=scope))

    def tensor(self, name: str) -> "Tensor":
        return self._session.graph.get_tensor_by_name(self._scope + name)

    def call(
        self, feed: GraphFeed, outputs: tuple[str, ...], targets: tuple[str, ...] = ()
    ) -> dict[str, np.ndarray]:
        names = (name for name, value in feed.items() if isinstance(value, PackedStrings))
        packed = next(((name, self._cutter) for name in names), None)
        return self._call_for(tuple(feed), outputs, packed, targets)(feed)

    def adopt(self, definition: "GraphDef") -> "SessionGraph":
        """Imports a changed copy of the graph, which shares this session's variables and tables."""
        graph = self._session.graph
        own = {operation.name for operation in graph.get_operations()}
        # The variables and tables are the nodes that have no input.
        shared = {
            f"{node.name}:0": graph.get_tensor_by_name(f"{node.name}:0")
            for node in definition.node
            if not node.input and node.op not in _HOLD_NO_STATE and node.name in own
        }
        scope = f"beam_tfio_copy_{next(_NUMBERS)}"
        with graph.as_default():
            tensorflow().graph_util.import_graph_def(definition, shared, name=scope)
        return SessionGraph(self._session, self._cutter, f"{scope}/")


class _FunctionCopy:
    """A changed copy of a function's graph, which shares the function's variables."""

    def __init__(self, function: "ConcreteFunction", definition: "GraphDef") -> None:
        tf = tensorflow()
        used = {node.name for node in definition.node}

        def build() -> None:
            shared = {
                inside.name: tf.identity(outside)
                for outside, inside in function.graph.captures
                if inside.op.name in used
            }
            tf.graph_util.import_graph_def(definition, shared, name="copy")

        self._whole = tf.compat.v1.wrap_function(build, [])
        self._function_for = functools.cache(self._pruned)

    def tensor(self, name: str) -> "Tensor":
        return self._element(name)

    def call(
        self, feed: GraphFeed, outputs: tuple[str, ...], targets: tuple[str, ...] = ()
    ) -> dict[str, np.ndarray]:
        arguments = [
            as_tensors(value if isinstance(value, PackedStrings) else [value])[0]
            for value in feed.values()
        ]
        results = self._function_for(tuple(feed), (*outputs, *targets))(*arguments)
        return {name: as_array(result) for name, result in zip(outputs, results, strict=False)}

    def _element(self, name: str) -> Any:
        return self._whole.graph.as_graph_element(f"copy/{name}")

    def _pruned(self, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> "ConcreteFunction":
        return self._whole.prune(
            list(map(self._element, inputs)), list(map(self._element, outputs))
        )


def graph_of_function(function: "ConcreteFunction", signature: Signature) -> SavedGraph:
    definition = function.graph.as_graph_def(add_shapes=True)
    return SavedGraph(definition, signature, functools.partial(_FunctionCopy, function))


def as_tensors(components: Sequence[np.ndarray]) -> "list[Tensor]":
    tf = tensorflow()
    tensors = [tf.constant(one, tf.string if one.dtype == object else None) for one in components]
    return [tf.strings.substr(*tensors)] if isinstance(components, PackedStrings) else tensors


def as_array(tensor: "Tensor") -> np.ndarray:
    value = tensor.numpy()
    return np.asarray(value, object if isinstance(value, bytes) else None)


def components_of(tensor: object) -> list[np.ndarray]:
    return [part.numpy() for part in tensorflow().nest.flatten(tensor, expand_composites=True)]
