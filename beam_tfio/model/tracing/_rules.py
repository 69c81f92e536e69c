"""What each kind of op does to the first axis of its inputs.

A rule takes an `Op` and returns the `Flow` of that output. Besides `first_axis`, the rules track
`first_value`, because graphs compute shapes as tensors: the first element of `Shape(x)` is the size
of x's first axis, and a `Reshape` or `Fill` that takes this shape gets such an axis again.

A rule claims only what is certain. An op without a rule gives an unknown axis, which the checks on
real rows then judge.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from beam_tfio._protos import tensor_pb2
from beam_tfio._protos.saved_model_pb2 import Attribute, Node
from beam_tfio.model._signature import Shape
from beam_tfio.model.tracing._flow import Flow, Mark, Size

_INTEGERS = (tensor_pb2.DT_INT32, tensor_pb2.DT_INT64)


class Op(NamedTuple):
    """One output of a node, with what is known of the node's inputs."""

    node: Node
    inputs: Sequence[Flow]
    output: int
    result: Flow
    """The default flow for any op: the recorded shape, and the marks of the inputs."""

    def attribute(self, name: str) -> Attribute:
        # Indexing would add the attribute to the node.
        return self.node.attr.get(name) or Attribute()

    def giving(self, first_axis: Size) -> Flow:
        return self.result._replace(first_axis=first_axis)

    def giving_count(self, first_value: Size) -> Flow:
        return self.result._replace(first_value=first_value)

    def mixing(self, first_axis: Size) -> Flow:
        return self.result._replace(first_axis=first_axis, mixed_by=self.node.op)


Rule = Callable[[Op], Flow]
RULES: dict[str, Rule] = {}


def _rule_for(ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops.split(), rule))
        return rule

    return register


def _includes_first(axes: Sequence[int], rank: int | None) -> bool:
    return 0 in axes or (rank is not None and -rank in axes)


def _common_axis(operands: Sequence[Flow], rank: int | None) -> Size:
    """The first axis of operands that must agree on it, leaving out those that are broadcast."""
    aligned = [one for one in operands if rank is None or one.rank in (None, rank)]
    not_stretched = [one for one in aligned if not one.shape or one.shape[0] != 1]
    sizes = {one.first_axis for one in not_stretched or aligned} - {Size.UNKNOWN}
    if len(sizes) > 1:
        return Size.DOUBTFUL
    return sizes.pop() if sizes else Size.UNKNOWN


def _count_from(operands: Sequence[Flow]) -> Size:
    """The `first_value` of a computed number: SELECTED if any operand's is, and else UNKNOWN."""
    is_selected = any(one.first_value is Size.SELECTED for one in operands)
    return Size.SELECTED if is_selected else Size.UNKNOWN


@_rule_for("Identity Snapshot StopGradient PreventGradient EnsureShape PlaceholderWithDefault")
def _unchanged(op: Op) -> Flow:
    source = op.inputs[0]
    shape = source.shape if op.result.shape is None else op.result.shape
    return source._replace(shape=shape, marks=op.result.marks)


@_rule_for("Cast")
def _cast(op: Op) -> Flow:
    source = op.inputs[0]
    makes_integers = op.attribute("DstT").type in _INTEGERS
    first_value = source.first_value
    if makes_integers and op.attribute("SrcT").type not in _INTEGERS:
        first_value = Size.SELECTED if source.holds_rows else _count_from([source])
    return op.result._replace(
        first_axis=source.first_axis,
        first_value=first_value,
        constant=source.constant,
        is_ranked=source.is_ranked,
    )


@_rule_for(
    """Abs Add AddN AddV2 AsString Atan Atan2 BiasAdd Bucketize Ceil CheckNumerics ClipByValue Cos
    Div DivNoNan Elu Equal Erf Erfc Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual IsFinite
    IsInf IsNan LeakyRelu Less LessEqual Log Log1p LogicalAnd LogicalNot LogicalOr Maximum Minimum
    Mod Mul MulNoNan Neg NotEqual OnesLike Pow RealDiv Reciprocal Relu Relu6 Round Rsqrt Select
    SelectV2 Selu Sigmoid Sign Sin Softplus Softsign Sqrt Square SquaredDifference
    StaticRegexReplace StringJoin StringLength StringLower StringStrip StringToHashBucket
    StringToHashBucketFast StringToHashBucketStrong StringToNumber StringUpper Sub Tanh ZerosLike"""
)
def _element_by_element(op: Op) -> Flow:
    return op.result._replace(
        first_axis=_common_axis(op.inputs, op.result.rank),
        first_value=_count_from(op.inputs),
        is_ranked=any(one.is_ranked for one in op.inputs),
    )


@_rule_for(
    """AvgPool AvgPool3D Conv2D Conv3D DecodeRaw DepthToSpace DepthwiseConv2dNative LRN MaxPool
    MaxPool3D OneHot ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor
    ScaleAndTranslate SpaceToDepth TensorListSetItem TensorListStack"""
)
def _like_first_input(op: Op) -> Flow:
    return op.giving(op.inputs[0].first_axis)


@_rule_for("LookupTableFind LookupTableFindV2")
def _like_keys(op: Op) -> Flow:
    return op.giving(op.inputs[1].first_axis)


@_rule_for("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _batch_norm(op: Op) -> Flow:
    source = op.inputs[0]
    first_axis = source.first_axis if op.output == 0 else Size.UNKNOWN
    is_training = "is_training" not in op.node.attr or op.attribute("is_training").b
    return op.mixing(first_axis) if is_training and source.holds_rows else op.giving(first_axis)


@_rule_for("Softmax LogSoftmax")
def _along_last_axis(op: Op) -> Flow:
    source = op.inputs[0]
    if source.rank == 1 and source.holds_rows:
        return op.mixing(Size.BATCH)
    return op.giving(source.first_axis)._replace(is_ranked=source.is_ranked)


@_rule_for("TopKV2")
def _top_k(op: Op) -> Flow:
    source = op.inputs[0]
    if source.rank != 1:
        return op.giving(source.first_axis)._replace(is_ranked=True)
    if source.holds_rows:
        return op.mixing(Size.UNKNOWN)
    return op.giving(op.inputs[1].first_value)


@_rule_for("CombinedNonMaxSuppression")
def _best_boxes(op: Op) -> Flow:
    return op.giving(op.inputs[0].first_axis)._replace(is_ranked=True)


def _across_first_axis(op: Op, first_axis: Size) -> Flow:
    """The flow of an op that combines values along the first axis.

    That mixes rows, unless the values are integers. Integers are often lengths, whose sum or
    maximum only sets the layout of the rows. They get marks instead, which lead to trials.
    """
    if op.inputs[0].holds_rows and op.attribute("T").type not in _INTEGERS:
        return op.mixing(first_axis)
    marks = op.result.marks
    if Mark.ROWS in marks:
        marks |= Mark.LOST_BATCH | (Mark.PADDING if op.node.op == "Max" else Mark.NONE)
    return op.giving(first_axis)._replace(marks=marks)


@_rule_for("All Any ArgMax ArgMin EuclideanNorm Max Mean Min Prod Sum")
def _reduction(op: Op) -> Flow:
    source, axes = op.inputs
    if axes.constant is None:
        result = op.result
    elif _includes_first(axes.constant, source.rank):
        result = _across_first_axis(op, Size.DOUBTFUL if source.holds_rows else Size.UNKNOWN)
    else:
        result = op.giving(source.first_axis)
    return result._replace(
        first_value=Size.SELECTED if source.holds_rows else _count_from([source])
    )


@_rule_for("Cumprod Cumsum CumulativeLogsumexp ReverseV2 Roll")
def _along_an_axis(op: Op) -> Flow:
    source = op.inputs[0]
    axes = op.inputs[-1]
    if axes.constant is None:
        return op.result
    if _includes_first(axes.constant, source.rank):
        return _across_first_axis(op, source.first_axis)
    return op.giving(source.first_axis)


@_rule_for("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _product(op: Op) -> Flow:
    left, right = op.inputs
    if op.node.op != "MatMul" and op.result.rank != 2:
        return op.giving(_common_axis(op.inputs, op.result.rank))
    is_transposed = op.attribute("transpose_a").b or op.attribute("adj_x").b
    first_axis = Size.UNKNOWN if is_transposed else left.first_axis
    if right.holds_rows or (is_transposed and left.holds_rows):
        return op.mixing(first_axis)
    return op.giving(first_axis)


@_rule_for("Einsum")
def _einsum(op: Op) -> Flow:
    terms, _, result = op.attribute("equation").s.decode().partition("->")
    leading = []
    for term, operand in zip(terms.split(","), op.inputs, strict=True):
        if term[:1] == result[:1]:
            leading.append(operand)
        elif operand.holds_rows and not term.startswith("."):
            return op.result if term[0] in result else op.mixing(Size.UNKNOWN)
    return op.giving(_common_axis(leading, None))


@_rule_for("Shape ShapeN")
def _shape(op: Op) -> Flow:
    """A shape holds none of the tensor's values."""
    source = op.inputs[op.output]
    marks = op.result.marks & (Mark.PADDING | Mark.NEVER_RUNS)
    return Flow(first_value=source.first_axis, shape=op.result.shape, marks=marks)


@_rule_for("Size Rank")
def _size(op: Op) -> Flow:
    is_length = op.node.op == "Size" and op.inputs[0].rank == 1
    return _shape(op) if is_length else _shape(op)._replace(first_value=Size.UNKNOWN)


@_rule_for("Fill RandomStandardNormal RandomUniform RandomUniformInt TruncatedNormal")
def _shaped_by_first_input(op: Op) -> Flow:
    return op.giving(op.inputs[0].first_value)


@_rule_for("BroadcastTo SparseToDense TensorListReserve")
def _shaped_by_second_input(op: Op) -> Flow:
    return op.giving(op.inputs[1].first_value)


@_rule_for("Range")
def _range(op: Op) -> Flow:
    start, limit, _ = op.inputs
    return op.giving(limit.first_value if start.constant == (0,) else _count_from(op.inputs))


def _values_in_a_step(shape: Shape) -> int | None:
    """How many values each entry of the first axis holds, or None if that is unknown."""
    if shape is None or None in shape[1:]:
        return None
    return math.prod(size or 0 for size in shape[1:])


@_rule_for("Reshape")
def _reshape(op: Op) -> Flow:
    source, target = op.inputs
    result = op.result._replace(first_value=source.first_value)
    if target.first_value is not Size.UNKNOWN or not target.constant or target.constant[0] != -1:
        return result._replace(first_axis=target.first_value)
    before = _values_in_a_step(source.shape)
    after = math.prod(target.constant[1:])
    is_flattened = len(target.constant) == 1
    if source.first_axis is Size.LISTED and not is_flattened:
        # Lists that all have one length, such as the cells of CSV lines, fold back into rows.
        first_axis = Size.DOUBTFUL
    elif source.is_flat_list or before == after:
        first_axis = source.first_axis
    elif source.first_axis is Size.BATCH and (before or is_flattened):
        first_axis = Size.DOUBTFUL
    else:
        first_axis = Size.UNKNOWN
    return result._replace(first_axis=first_axis, is_ranked=source.is_ranked)


@_rule_for("ExpandDims")
def _new_axis(op: Op) -> Flow:
    source, axis = op.inputs
    if axis.constant is None or _includes_first(axis.constant, op.result.rank):
        return op.giving_count(source.first_value)
    return op.giving(source.first_axis)


@_rule_for("Squeeze")
def _squeeze(op: Op) -> Flow:
    source = op.inputs[0]
    result = op.result._replace(first_value=source.first_value, constant=source.constant)
    if _includes_first(op.attribute("squeeze_dims").list.i, source.rank):
        return result
    return result._replace(first_axis=source.first_axis, is_ranked=source.is_ranked)


@_rule_for("Transpose")
def _transpose(op: Op) -> Flow:
    source, order = op.inputs
    if order.constant and order.constant[0] == 0:
        return op.giving(source.first_axis)
    return op.giving(Size.DOUBTFUL) if order.constant and source.holds_rows else op.result


@_rule_for("Pack")
def _stack(op: Op) -> Flow:
    if _includes_first([op.attribute("axis").i], op.result.rank):
        return op.giving_count(op.inputs[0].first_value)
    return op.giving(_common_axis(op.inputs, None))


@_rule_for("ConcatV2")
def _concat(op: Op) -> Flow:
    *parts, axis = op.inputs
    if axis.constant is None:
        return op.result
    if not _includes_first(axis.constant, op.result.rank):
        return op.giving(_common_axis(parts, None))
    is_selected = any(part.first_axis is Size.SELECTED for part in parts)
    result = op.giving_count(parts[0].first_value)
    return result._replace(first_axis=Size.SELECTED if is_selected else Size.UNKNOWN)


@_rule_for("Split SplitV Unpack")
def _split(op: Op) -> Flow:
    if op.node.op == "Split":
        axis = op.inputs[0].constant
        source = op.inputs[1]
    elif op.node.op == "SplitV":
        axis = op.inputs[2].constant
        source = op.inputs[0]
    else:
        axis = (op.attribute("axis").i,)
        source = op.inputs[0]
    if axis is not None and not _includes_first(axis, source.rank):
        return op.giving(source.first_axis)
    return _element_of(op, source, op.output)


def _element_of(op: Op, vector: Flow, position: int | None) -> Flow:
    """The flow of elements taken from `vector`, from `position` on. The vector may be a shape."""
    if position == 0:
        return op.giving_count(vector.first_value)
    result = op.giving_count(_count_from([vector]) if vector.holds_rows else Size.UNKNOWN)
    # Unlike the result of `Shape`, a sparse tensor's dense shape has the mark ROWS. Its sizes after
    # the first are those of the longest row.
    is_sparse_shape = vector.first_value is Size.BATCH and Mark.ROWS in vector.marks
    return result._replace(marks=result.marks | Mark.PADDING) if is_sparse_shape else result


@_rule_for("StridedSlice")
def _strided_slice(op: Op) -> Flow:
    source, begin, end, strides = op.inputs

    def for_first_axis(mask: str) -> bool:
        return bool(op.attribute(f"{mask}_mask").i & 1)

    if for_first_axis("new_axis"):
        return op.giving_count(source.first_value)
    takes_all = for_first_axis("begin") and for_first_axis("end")
    is_in_order = bool(strides.constant) and (strides.constant or ())[0] == 1
    if for_first_axis("ellipsis") or (takes_all and is_in_order):
        return op.giving(source.first_axis)._replace(is_ranked=source.is_ranked)
    result = _element_of(op, source, begin.constant[0] if begin.constant else None)
    if source.holds_rows and begin.constant and end.constant:
        result = result._replace(mixed_by=op.node.op)
    is_selected = Size.SELECTED in (source.first_axis, end.first_value)
    if is_selected and not for_first_axis("shrink_axis"):
        result = result._replace(first_axis=Size.SELECTED)
    return result


@_rule_for("Slice")
def _slice(op: Op) -> Flow:
    source, begin, size = op.inputs
    position = begin.constant[0] if begin.constant else None
    if position == 0 and size.constant and size.constant[0] == -1:
        return op.giving(source.first_axis)
    return _element_of(op, source, position)._replace(first_axis=size.first_value)


@_rule_for("Gather GatherV2 GatherNd ResourceGather")
def _gather(op: Op) -> Flow:
    source, indices = op.inputs[:2]
    axis = op.inputs[2].constant if op.node.op == "GatherV2" else (0,)
    if op.attribute("batch_dims").i:
        return op.giving(source.first_axis)._replace(is_ranked=indices.is_ranked)
    if axis is None:
        return op.result
    if not _includes_first(axis, source.rank):
        return op.giving(source.first_axis)
    result = _element_of(op, source, indices.constant[0] if indices.constant else None)
    if source.holds_rows:  # It may take them in another order.
        result = result._replace(marks=result.marks | Mark.LOST_BATCH)
    least_rank = 2 if op.node.op == "GatherNd" else 1
    has_axis = indices.rank is None or indices.rank >= least_rank
    return result._replace(first_axis=indices.first_axis) if has_axis else result


@_rule_for("Pad PadV2 MirrorPad")
def _pad(op: Op) -> Flow:
    source, amounts = op.inputs[:2]
    leaves_first_axis = amounts.constant is not None and amounts.constant[:2] == (0, 0)
    return op.giving(source.first_axis) if leaves_first_axis else op.result


@_rule_for("Tile")
def _tile(op: Op) -> Flow:
    source, times = op.inputs
    if times.constant and times.constant[0] == 1:
        return op.giving(source.first_axis)
    has_one_step = bool(source.shape) and (source.shape or ())[0] == 1
    return op.giving(times.first_value) if has_one_step else op.result


@_rule_for(
    """DynamicPartition ListDiff NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3
    NonMaxSuppressionV4 NonMaxSuppressionV5 NonMaxSuppressionWithOverlaps Where"""
)
def _selection(op: Op) -> Flow:
    return op.giving(Size.SELECTED) if Mark.ROWS in op.result.marks else op.result


@_rule_for("Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2")
def _unique(op: Op) -> Flow:
    if op.output != 1:
        return _selection(op)
    # The position of each value among the distinct ones depends on the other rows.
    result = op.giving(op.inputs[0].first_axis)
    return result._replace(marks=result.marks | Mark.LOST_BATCH)


@_rule_for("StringSplit StringSplitV2")
def _words(op: Op) -> Flow:
    if op.output == 2:
        return op.giving_count(op.inputs[0].first_axis)
    return op.giving(Size.LISTED) if Mark.ROWS in op.result.marks else op.result


@_rule_for("RaggedRange UnicodeDecode")
def _lists(op: Op) -> Flow:
    has_values = op.output == 1 and Mark.ROWS in op.result.marks
    return op.giving(Size.LISTED) if has_values else op.result


@_rule_for("ParseExample ParseExampleV2")
def _parsed(op: Op) -> Flow:
    records = op.inputs[0]
    group = next(name for name, outputs in output_groups(op.node).items() if op.output in outputs)
    if group == "dense_values":
        return op.giving(records.first_axis)
    if group == "sparse_shapes":
        return op.giving_count(records.first_axis)
    return op.result if group == "ragged_row_splits" else op.giving(Size.LISTED)


_OUTPUT_NAMES = {
    "Unique": ("y", "idx", "count"),
    "StringSplit": ("indices", "values", "shape"),
    "TopK": ("values", "indices"),
    "RaggedRange": ("rt_nested_splits", "rt_dense_values"),
    "UnicodeDecode": ("row_splits", "char_values"),
    "Switch": ("output_false", "output_true"),
    "FusedBatchNorm": (
        "y",
        "batch_mean",
        "batch_variance",
        "reserve_space_1",
        "reserve_space_2",
        "reserve_space_3",
    ),
}


def output_groups(node: Node) -> dict[str, range]:
    """The positions of a node's outputs, by the names that a function's body has for them."""
    if node.op.startswith("ParseExample"):
        lists = ("sparse_types", "Tdense", "ragged_value_types")
        sparse, dense, ragged = (len(node.attr.get(name, Attribute()).list.type) for name in lists)
        counts = {
            "sparse_indices": sparse,
            "sparse_values": sparse,
            "sparse_shapes": sparse,
            "dense_values": dense,
            "ragged_values": ragged,
            "ragged_row_splits": ragged,
        }
    else:
        names = next((names for op, names in _OUTPUT_NAMES.items() if node.op.startswith(op)), ())
        counts = dict.fromkeys(names, 1)
    groups = {}
    start = 0
    for name, count in counts.items():
        groups[name] = range(start, start + count)
        start += count
    return groups
