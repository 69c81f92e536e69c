"""Reading signatures out of a meta graph, with the gaps that old exports leave filled in."""

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping

import orjson

from beam_tfio._protos.saved_model_pb2 import (
    AssetFile,
    MetaGraph,
    SignatureDef,
    Structure,
    TensorInfo,
    TypeSpec,
    VariableDef,
)
from beam_tfio._protos.tensor_pb2 import DataType
from beam_tfio.model._signature import (
    DENSE,
    RAGGED,
    SPARSE,
    STRING,
    ExampleParsing,
    GraphInfo,
    Signature,
    TensorSpec,
    shape_from,
)
from beam_tfio.model.loading._graph import GraphIndex, reachable, split_tensor

DEFAULT_SIGNATURE = "serving_default"
_CLOUD_ML_RECORDS = "examples_bytes"
_REFERENCE_OFFSET = 100
_DTYPE_NAMES = {"float": "float32", "double": "float64", "half": "float16"}
_TRAINING_STATE = re.compile("optimizer|metrics|loss_tracker|seed_generator")
_VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")


def read_graph_info(meta_graph: MetaGraph, index: GraphIndex) -> GraphInfo:
    definitions = {
        name: definition
        for name, definition in sorted(meta_graph.signature_def.items())
        if not name.startswith("__saved_model_")
    }
    return GraphInfo(
        tags=tuple(sorted(meta_graph.meta_info_def.tags)),
        signatures={
            name: _signature(name, definition, meta_graph, index)
            for name, definition in (definitions or _cloud_ml_signature(meta_graph)).items()
        },
        written_by=f"TensorFlow {meta_graph.meta_info_def.tensorflow_version}".strip(),
        parameters=_count_parameters(meta_graph, index),
        has_object_graph=meta_graph.HasField("object_graph_def"),
        has_saver=meta_graph.HasField("saver_def"),
    )


def assets_of(meta_graph: MetaGraph) -> dict[str, str]:
    """The file name for each tensor that must be fed an asset's path."""
    packed = meta_graph.collection_def["saved_model_assets"].any_list.value
    assets = meta_graph.asset_file_def or [AssetFile.FromString(item.value) for item in packed]
    return {asset.tensor_info.name: asset.filename for asset in assets}


def has_variables(meta_graph: MetaGraph) -> bool:
    if meta_graph.HasField("object_graph_def"):
        return any(node.HasField("variable") for node in meta_graph.object_graph_def.nodes)
    return meta_graph.HasField("saver_def") and any(
        node.op in _VARIABLE_OPS for node in meta_graph.graph_def.node
    )


def _cloud_ml_signature(meta_graph: MetaGraph) -> dict[str, SignatureDef]:
    """Early Cloud ML exports name their tensors in two collections of JSON."""
    definition = SignatureDef()
    for name, tensors in (("inputs", definition.inputs), ("outputs", definition.outputs)):
        try:
            aliases = orjson.loads(meta_graph.collection_def[name].bytes_list.value[0])
            for alias, tensor in aliases.items():
                tensors[alias].name = tensor
        except (AttributeError, IndexError, TypeError, ValueError):
            return {}
    return {DEFAULT_SIGNATURE: definition}


def _signature(
    name: str, definition: SignatureDef, meta_graph: MetaGraph, index: GraphIndex
) -> Signature:
    inputs = [_spec(key, info, index) for key, info in sorted(definition.inputs.items())]
    inputs = [_with_parsing(spec, index) for spec in _regrouped(inputs, meta_graph, index)]
    outputs = tuple(_spec(key, info, index) for key, info in sorted(definition.outputs.items()))
    takes_records = any(spec.parsing for spec in inputs)

    def is_optional(spec: TensorSpec) -> bool:
        op = index.node(spec.tensors[0]).op
        # Evaluation signatures also list tensors that the graph computes from the records.
        computed = takes_records and not spec.parsing and not op.startswith("Placeholder")
        return computed or op == "PlaceholderWithDefault"

    return Signature(
        name,
        definition.method_name,
        tuple(
            dataclasses.replace(
                spec,
                optional=is_optional(spec),
                has_length_limit=spec.layout == SPARSE and index.limits_length(spec.tensors[0]),
            )
            for spec in inputs
        ),
        outputs,
        index.changes_state(tensor for spec in outputs for tensor in spec.tensors),
    )


def _with_parsing(spec: TensorSpec, index: GraphIndex) -> TensorSpec:
    if spec.dtype != STRING or spec.layout != DENSE:
        return spec
    parsing = index.parsing_of(spec.tensors[0])
    if parsing is None and spec.name == _CLOUD_ML_RECORDS:
        parsing = ExampleParsing(None, reads_sequences=True, is_certain=False)
    return dataclasses.replace(spec, parsing=parsing)


def dtype_name(code: int) -> str | None:
    # A TF1 reference type has the code of its base type plus this offset.
    code %= _REFERENCE_OFFSET
    if not code:
        return None
    name = DataType.Name(code)[3:].lower() if code in DataType.values() else f"type {code}"
    return _DTYPE_NAMES.get(name, name)


def _spec(name: str, info: TensorInfo, index: GraphIndex) -> TensorSpec:
    if info.HasField("composite_tensor"):
        tensors = tuple(component.name for component in info.composite_tensor.components)
        return _composite(name, info.composite_tensor.type_spec, tensors, ())
    shape = shape_from(info.tensor_shape) if info.HasField("tensor_shape") else None
    if info.HasField("coo_sparse"):
        coo = info.coo_sparse
        tensors = coo.indices_tensor_name, coo.values_tensor_name, coo.dense_shape_tensor_name
        return TensorSpec(name, dtype_name(info.dtype), shape, tensors, layout=SPARSE)
    node = index.node(info.name)
    output = split_tensor(info.name)[1]
    if not info.HasField("tensor_shape"):
        recorded = node.attr["_output_shapes"].list.shape
        # Before TensorFlow 1.2 an empty shape attribute also meant "unknown".
        declared = (
            shape_from(node.attr["shape"].shape) if node.op.startswith("Placeholder") else None
        )
        shape = shape_from(recorded[output]) if output < len(recorded) else declared or None
    tensor = info.name if ":" in info.name else f"{info.name}:0"
    dtype = dtype_name(info.dtype or node.attr["dtype"].type)
    return TensorSpec(name, dtype, shape, (tensor,), (name,))


def _composite(
    name: str, type_spec: TypeSpec, tensors: tuple[str, ...], keys: tuple[str, ...]
) -> TensorSpec:
    family = type_spec.type_spec_class_name
    state = type_spec.type_state.tuple_value.values
    if family not in ("RaggedTensorSpec", "SparseTensorSpec"):
        return TensorSpec(name, None, None, tensors, keys, layout=family)
    dtype = dtype_name(state[1].tensor_dtype_value)
    shape = shape_from(state[0].tensor_shape_value)
    if family == "SparseTensorSpec":
        return TensorSpec(name, dtype, shape, tensors, keys, SPARSE)
    splits_dtype = dtype_name(state[3].tensor_dtype_value) or "int64"
    return TensorSpec(name, dtype, shape, tensors, keys, RAGGED, state[2].int64_value, splits_dtype)


def _regrouped(
    inputs: list[TensorSpec], meta_graph: MetaGraph, index: GraphIndex
) -> list[TensorSpec]:
    """Joins the components (`x`, `x_1`, ...) into which a TF2 export splits a composite input.

    The signature's own function is a wrapper that sees only the components. It passes them to an
    inner function, whose recorded input signature says which components belong together.
    """
    callers = index.readers(inputs[0].tensors[0]) if inputs else []
    wrapper = next((index.functions[f] for node in callers for f in index.callees(node)), None)
    if wrapper is None or not meta_graph.HasField("object_graph_def"):
        return inputs
    by_node = {split_tensor(spec.tensors[0])[0]: spec for spec in inputs if spec.tensors}
    by_argument = {
        argument.name: by_node[tensor]
        for argument, tensor in zip(wrapper.signature.input_arg, callers[0].input, strict=False)
        if tensor in by_node
    }
    known = meta_graph.object_graph_def.concrete_functions
    for node in wrapper.node_def:
        for callee in set(index.callees(node)) & set(known):
            leaves = list(_leaves(known[callee].canonicalized_input_signature, None))
            components = [by_argument[name] for name in node.input if name in by_argument]
            counts = [type_spec.num_flat_components if type_spec else 1 for _, type_spec in leaves]
            if max(counts, default=1) > 1 and sum(counts) == len(components) == len(inputs):
                return _joined(leaves, counts, components)
    return inputs


def _joined(
    leaves: list[tuple[str | None, TypeSpec | None]],
    counts: list[int],
    components: list[TensorSpec],
) -> list[TensorSpec]:
    dict_keys = [key for key, _ in leaves if key]
    taken = {spec.name for spec in components}
    specs = []
    for (key, type_spec), count in zip(leaves, counts, strict=True):
        parts = components[:count]
        components = components[count:]
        # A dict's key says more than the numbered name that the export made up.
        name = key if key and dict_keys.count(key) == 1 and key not in taken else parts[0].name
        tensors = tuple(p.tensors[0] for p in parts)
        keys = tuple(p.name for p in parts)
        specs.append(
            _composite(name, type_spec, tensors, keys)
            if type_spec
            else dataclasses.replace(parts[0], name=name)
        )
    return sorted(specs, key=lambda spec: spec.name)


def _leaves(structure: Structure, key: str | None) -> Iterator[tuple[str | None, TypeSpec | None]]:
    """The tensors of a nested argument, in the order of `tf.nest.flatten`."""
    if structure.HasField("tensor_spec_value"):
        yield key, None
    elif structure.HasField("type_spec_value"):
        yield key, structure.type_spec_value
    for item in (*structure.list_value.values, *structure.tuple_value.values):
        yield from _leaves(item, None)
    fields: Mapping[str, Structure] = structure.dict_value.fields
    for name in sorted(fields):
        yield from _leaves(fields[name], name)
    for pair in structure.named_tuple_value.values:
        yield from _leaves(pair.value, pair.key)


def _count_parameters(meta_graph: MetaGraph, index: GraphIndex) -> int:
    """The values in the model's variables, without those of its optimizer and metrics."""
    if meta_graph.HasField("object_graph_def"):
        objects = meta_graph.object_graph_def.nodes

        def parts_of(parent: int) -> list[int]:
            children = objects[parent].children
            return [c.node_id for c in children if not _TRAINING_STATE.search(c.local_name)]

        parts = [objects[part] for part in reachable([0] if objects else [], parts_of)]
        shapes = [part.variable.shape for part in parts if part.HasField("variable")]
    else:
        listed = meta_graph.collection_def["trainable_variables"].bytes_list.value
        nodes = [index.node(VariableDef.FromString(item).variable_name) for item in listed]
        nodes = nodes or [node for node in meta_graph.graph_def.node if node.op in _VARIABLE_OPS]
        shapes = [node.attr["shape"].shape for node in nodes]
    return sum(math.prod(max(dim.size, 0) for dim in shape.dim) for shape in shapes)
