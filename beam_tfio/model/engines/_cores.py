"""A stage of float arithmetic as a graph of its own, with its weights as constants."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from beam_tfio.model._signature import Shape
from beam_tfio.model.engines._cutting import data_inputs
from beam_tfio.model.loading._graph import split_tensor
from beam_tfio.model.loading._tensorflow import tensorflow

if TYPE_CHECKING:
    from tensorflow.compat.v1 import GraphDef, NodeDef

CoreCall = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]
"""From a core's inputs to its outputs. Several threads may call it at once."""


class Declined(Exception):
    """This call is not one for an engine. The saved graph must answer it."""


class Port(NamedTuple):
    """An input or an output."""

    tensor: str
    """Its name in the model's graph."""
    name: str
    """The name of its node in the core's own graph."""
    dtype: np.dtype
    shape: Shape


class Core(NamedTuple):
    nodes: Sequence["NodeDef"]
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    constants: Mapping[str, np.ndarray]

    @property
    def input_tensors(self) -> list[str]:
        """Their names in `definition()`."""
        return [f"{port.name}:0" for port in self.inputs]

    @property
    def output_tensors(self) -> list[str]:
        return [f"{port.name}:0" for port in self.outputs]

    def definition(self) -> "GraphDef":
        tf = tensorflow()
        graph = tf.compat.v1.GraphDef()
        graph.versions.producer = tf.version.GRAPH_DEF_VERSION
        names = {port.tensor: port.name for port in self.inputs}
        for port in self.inputs:
            node = graph.node.add(name=port.name, op="Placeholder")
            node.attr["dtype"].type = tf.as_dtype(port.dtype).as_datatype_enum
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(port.shape).as_proto())
        nodes = self._needed_nodes()
        used = dict.fromkeys(tensor for node in nodes for tensor in data_inputs(node))
        for index, tensor in enumerate(filter(self.constants.__contains__, used)):
            names[tensor] = f"beam_tfio_constant_{index}"
            node = graph.node.add(name=names[tensor], op="Const")
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(self.constants[tensor]))
            node.attr["dtype"].type = node.attr["value"].tensor.dtype
        for saved in nodes:
            # Attributes with an underscore are notes on the saved graph, such as where a node runs.
            attributes = {key: one for key, one in saved.attr.items() if not key.startswith("_")}
            inputs = [names.get(tensor, tensor) for tensor in data_inputs(saved)]
            graph.node.add(name=saved.name, op=saved.op, input=inputs, attr=attributes)
        for port in self.outputs:
            node = graph.node.add(name=port.name, op="Identity", input=[port.tensor])
            node.attr["T"].type = tf.as_dtype(port.dtype).as_datatype_enum
        return graph

    def _needed_nodes(self) -> list["NodeDef"]:
        """The nodes that the outputs need. OpenVINO would treat an unused node as an output."""
        needed = {split_tensor(port.tensor)[0] for port in self.outputs}
        for node in reversed(self.nodes):
            if node.name in needed:
                needed.update(split_tensor(tensor)[0] for tensor in node.input)
        return [node for node in self.nodes if node.name in needed]
