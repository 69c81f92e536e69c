"""Folding batch norms into the weights before them, so that TensorFlow fuses each layer into one op."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from beam_tfio.model.engines._cores import Core
from beam_tfio.model.engines._cutting import data_inputs
from beam_tfio.model.loading._graph import split_tensor

if TYPE_CHECKING:
    from tensorflow.compat.v1 import NodeDef

_RANKS = {"Conv2D": 4, "DepthwiseConv2dNative": 4, "MatMul": 2}
_DEFAULT_EPSILON = 1e-4


class _Affine(NamedTuple):
    """`x * scale + shift`, with a number or a value for each channel."""

    scale: np.ndarray | float = 1.0
    shift: np.ndarray | float = 0.0

    def then(self, other: "_Affine") -> "_Affine":
        return _Affine(self.scale * other.scale, self.shift * other.scale + other.shift)


def with_batch_norms_folded(core: Core) -> Core:
    constants = dict(core.constants)
    readers: dict[str, list[NodeDef | None]] = defaultdict(list)
    for node in core.nodes:
        for tensor in data_inputs(node):
            readers[split_tensor(tensor)[0]].append(node)
    for port in core.outputs:
        readers[split_tensor(port.tensor)[0]].append(None)
    nodes = []
    folded = set()
    for node in core.nodes:
        if node.name in folded:
            continue
        channels = _channels_of(node, constants)
        affine = _Affine()
        last = node
        while channels and len(following := readers[last.name]) == 1 and following[0]:
            step = _affine_of(following[0], f"{last.name}:0", constants)
            if step is None or not _fits(step, channels, _RANKS[node.op]):
                break
            affine = affine.then(_Affine(*map(np.ravel, step)))
            last = following[0]
            folded.add(last.name)
        nodes += [node] if last is node else _layer(node, last.name, affine, channels, constants)
    return core._replace(nodes=nodes, constants=constants)


def _has_channels_last(node: "NodeDef") -> bool:
    return "data_format" not in node.attr or node.attr["data_format"].s == b"NHWC"


def _channels_of(node: "NodeDef", constants: Mapping[str, np.ndarray]) -> int:
    """Zero for a node that has no weights to fold into."""
    weights = constants.get(data_inputs(node)[1]) if node.op in _RANKS else None
    is_transposed = "transpose_b" in node.attr and node.attr["transpose_b"].b
    if weights is None or is_transposed or not _has_channels_last(node):
        return 0
    return int(np.prod(weights.shape[-2 if node.op == "DepthwiseConv2dNative" else -1 :]))


def _affine_of(node: "NodeDef", source: str, constants: Mapping[str, np.ndarray]) -> _Affine | None:
    """What the node does to `source`, if that is only to scale and shift it."""
    inputs = data_inputs(node)
    others = [tensor for tensor in inputs if tensor != source]
    if len(others) == len(inputs) or not constants.keys() >= set(others):
        return None
    values = [constants[tensor].astype(np.float64) for tensor in others]
    is_first = inputs[0] == source and _has_channels_last(node)
    if node.op == "Identity":
        return _Affine()
    if node.op == "Mul":
        return _Affine(scale=values[0])
    if node.op in ("Add", "AddV2") or (node.op == "BiasAdd" and is_first):
        return _Affine(shift=values[0])
    if node.op == "Sub" and is_first:
        return _Affine(shift=-values[0])
    if node.op.startswith("FusedBatchNorm") and is_first:
        gamma, beta, mean, variance = values
        epsilon = node.attr["epsilon"].f if "epsilon" in node.attr else _DEFAULT_EPSILON
        scale = gamma / np.sqrt(variance + epsilon)
        return _Affine(scale, beta - mean * scale)
    return None


def _fits(affine: _Affine, channels: int, rank: int) -> bool:
    """Whether it leaves the shape as it is, and treats all places of a channel alike."""
    shapes = [np.shape(part) for part in affine]
    return all(
        len(shape) <= rank and set(shape[:-1]) <= {1} and shape[-1:] in ((), (1,), (channels,))
        for shape in shapes
    )


def _layer(
    node: "NodeDef", name: str, affine: _Affine, channels: int, constants: dict[str, np.ndarray]
) -> list["NodeDef"]:
    """The two nodes that replace a folded chain: `node` with scaled weights, and a BiasAdd.

    The BiasAdd is called `name`, as the chain's last node was, so that its readers need no change.
    The new weights and bias are added to `constants`.
    """
    source, saved_weights = data_inputs(node)
    weights = constants[saved_weights]
    scaled = weights.reshape(-1, channels) * np.asarray(affine.scale, np.float32)
    constants[f"{name}/folded_weights:0"] = scaled.reshape(weights.shape)
    constants[f"{name}/folded_bias:0"] = np.broadcast_to(affine.shift, channels).astype(np.float32)
    make = type(node)
    inputs = [source, f"{name}/folded_weights:0"]
    product = make(name=node.name, op=node.op, input=inputs, attr=node.attr)
    inputs = [node.name, f"{name}/folded_bias:0"]
    return [product, make(name=name, op="BiasAdd", input=inputs, attr={"T": node.attr["T"]})]
