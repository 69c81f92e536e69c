"""Which ops an engine may be given: float32 arithmetic, and the integer arithmetic on shapes.

An integer that comes from a row never qualifies. OpenVINO computes with fewer bits than int64 has,
and XLA moves an index that is out of range into range. Both do so silently.
"""

import enum
from collections.abc import Sequence
from typing import TYPE_CHECKING

from beam_tfio._protos.tensor_pb2 import DT_BOOL, DT_FLOAT, DT_INT32, DT_INT64

if TYPE_CHECKING:
    from tensorflow.compat.v1 import NodeDef


class TensorKind(enum.Enum):
    """Where the values of a tensor come from."""

    CONSTANT = enum.auto()
    """They are the same in every call, as weights are."""
    SIZES = enum.auto()
    """Integers that follow from shapes and constants alone."""
    ROWS = enum.auto()


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


CONVOLUTIONS = _ops("Conv Conv2D Conv2DBackpropInput Conv3D DepthwiseConv2dNative")
BATCHED_PRODUCTS = _ops("BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum")
HEAVY = CONVOLUTIONS | BATCHED_PRODUCTS | {"MatMul"}
"""The ops in which a network spends its time."""

_ON_VALUES = HEAVY | _ops(
    """Abs Add AddN AddV2 AvgPool AvgPool3D BiasAdd ClipByValue Cos DepthToSpace Elu Erf Erfc Exp
    FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 Identity LeakyRelu Log Log1p LogSoftmax MaxPool
    MaxPool3D Maximum Minimum Mul Neg OnesLike Pack Pow RealDiv Reciprocal Relu Relu6 Rsqrt Selu
    Sigmoid Sin Snapshot Softmax Softplus Softsign SpaceToDepth Sqrt Square SquaredDifference Squeeze
    StopGradient Sub Tanh Unpack ZerosLike Select SelectV2 Greater GreaterEqual Less LessEqual"""
)
_ON_FIRST_INPUT = _ops(
    """BatchToSpaceND BroadcastTo EnsureShape ExpandDims Max Mean Min MirrorPad Pad Reshape
    ResizeBilinear ResizeNearestNeighbor ReverseV2 Slice SpaceToBatchND SplitV StridedSlice Sum Tile
    Transpose"""
)
"""Their other inputs are axes and sizes."""
_ON_LAST_INPUT = _ops("Fill Split")
_ON_MASKS = _ops("LogicalAnd LogicalNot LogicalOr")
_ON_SIZES = _ops(
    """Add AddV2 Cast ConcatV2 ExpandDims FloorDiv GatherV2 Identity Maximum Minimum Mul Pack Prod
    Range Reshape Slice Squeeze StridedSlice Sub Unpack"""
)
_GIVE_SIZES = _ops("Shape Size")
_READ_WEIGHTS = _ops("PlaceholderWithDefault ReadVariableOp ResourceGather")
_PURE = _ON_VALUES | _ON_FIRST_INPUT | _ON_LAST_INPUT | _ON_MASKS | _ON_SIZES | _GIVE_SIZES
_INTEGERS = (DT_INT32, DT_INT64)


def kind_of(node: "NodeDef", inputs: Sequence[TensorKind]) -> TensorKind:
    """Where the node's values come from, assuming that the model never changes its variables."""
    # An op that has no input, and is not fed, is a constant, a variable or a table.
    is_repeatable = not inputs or node.op in _PURE or node.op in _READ_WEIGHTS
    if is_repeatable and all(kind is TensorKind.CONSTANT for kind in inputs):
        return TensorKind.CONSTANT
    if node.op in _GIVE_SIZES:
        return TensorKind.SIZES
    if node.op in _ON_SIZES and TensorKind.ROWS not in inputs and _type_given(node) in _INTEGERS:
        return TensorKind.SIZES
    return TensorKind.ROWS


def suits_an_engine(node: "NodeDef", inputs: Sequence[TensorKind]) -> bool:
    if kind_of(node, inputs) is TensorKind.SIZES or node.op in _ON_MASKS:
        return node.op not in _GIVE_SIZES or _type_of(node, "T") in (DT_FLOAT, DT_BOOL)
    if _type_given(node) not in (DT_FLOAT, DT_BOOL):
        return False
    if node.op == "Cast":
        return _type_of(node, "SrcT") in (DT_FLOAT, DT_BOOL) or inputs[0] is TensorKind.SIZES
    if node.op.startswith("FusedBatchNorm"):
        return "is_training" in node.attr and not node.attr["is_training"].b
    if node.op in ("ConcatV2", "Conv2DBackpropInput"):
        return inputs[-1 if node.op == "ConcatV2" else 0] is not TensorKind.ROWS
    if node.op in _ON_FIRST_INPUT:
        return TensorKind.ROWS not in inputs[1:]
    if node.op in _ON_LAST_INPUT:
        return TensorKind.ROWS not in inputs[:-1]
    return node.op in _ON_VALUES


def _type_given(node: "NodeDef") -> int | None:
    """The type of the node's result. For a comparison, it is the type of the operands."""
    names = ("DstT", "T", "Tparams", "Ta", "Tidx")
    return next((_type_of(node, name) for name in names if name in node.attr), None)


def _type_of(node: "NodeDef", attribute: str) -> int:
    data_type: int = node.attr[attribute].type
    return data_type
