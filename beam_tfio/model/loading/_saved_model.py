"""The two ways to run a SavedModel. Neither changes the process's eager mode."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from beam_tfio._protos.saved_model_pb2 import MetaGraph
from beam_tfio.model._signature import Signature, TensorSpec
from beam_tfio.model.loading._copies import (
    SessionGraph,
    as_tensors,
    components_of,
    graph_of_function,
)
from beam_tfio.model.loading._locate import BUNDLE_GRAPH, ModelKind
from beam_tfio.model.loading._meta_graph import assets_of
from beam_tfio.model.loading._packed_strings import add_cutter, graph_feed
from beam_tfio.model.loading._tensorflow import (
    SavedGraph,
    Tensors,
    configure_eager_runtime,
    tensorflow,
)

if TYPE_CHECKING:
    from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


def _is_not_about_our_loader(record: logging.LogRecord) -> bool:
    """A log filter. TensorFlow would tell the user to replace a call that is ours."""
    return __file__ not in record.getMessage()


class SessionRunner:
    """Runs a model in a session, which takes every generation of export and enforces shapes."""

    def __init__(
        self, path: str, kind: ModelKind, tags: Sequence[str], threads: int | None
    ) -> None:
        tf = tensorflow()
        config = tf.compat.v1.ConfigProto(
            allow_soft_placement=True,
            intra_op_parallelism_threads=threads or 0,
            inter_op_parallelism_threads=threads or 0,
        )
        config.gpu_options.allow_growth = True
        graph = tf.Graph()
        self._session = tf.compat.v1.Session(graph=graph, config=config)
        with graph.as_default():
            # The op is added now, because TensorFlow sets a graph up again if it grows after a run.
            self._graph = SessionGraph(self._session, add_cutter())
            if kind is ModelKind.BUNDLE:
                meta_graph = self._restore_bundle(path)
            else:
                tf.get_logger().addFilter(_is_not_about_our_loader)
                meta_graph = tf.compat.v1.saved_model.load(
                    self._session, tags, path, clear_devices=True
                )
            self._initialize(path, meta_graph, kind)
        self._restore_op: str = meta_graph.saver_def.restore_op_name

    def run(self, signature: Signature, feeds: Tensors, outputs: Sequence[TensorSpec]) -> Tensors:
        wanted = tuple(tensor for spec in outputs for tensor in spec.tensors)
        fetched = self._graph.call(graph_feed(signature, feeds), wanted)
        return {spec.name: [fetched[tensor] for tensor in spec.tensors] for spec in outputs}

    def graph_of(self, signature: Signature) -> SavedGraph:
        return SavedGraph(self._session.graph.as_graph_def(), signature, self._graph.adopt)

    def has_all_variables(self) -> bool:
        """Whether every variable that the model uses has been restored.

        For a Keras 3 model, `tf.saved_model.save` writes a graph that restores only copies.
        """
        tf = tensorflow()
        graph = self._session.graph
        placeholders = [op for op in graph.get_operations() if op.type.startswith("Placeholder")]
        # The save and restore calls take every variable, used or not, so they are left out. They
        # are the calls that read the `saver_filename` placeholder.
        calls = {
            call
            for op in placeholders
            if not op.name.startswith("saver_filename")
            for call in op.outputs[0].consumers()
        }
        handles = {
            tensor for call in calls for tensor in call.inputs if tensor.op.type == "VarHandleOp"
        }
        # Running the session makes it set the whole graph up again. So only the variables that the
        # restore op does not take are checked.
        handles -= set(graph.get_operation_by_name(self._restore_op).inputs)
        with graph.as_default():
            checks = [tf.raw_ops.VarIsInitializedOp(resource=handle) for handle in handles]
        return not checks or all(self._session.run(checks))

    def _restore_bundle(self, path: str) -> "MetaGraphDef":
        v1 = tensorflow().compat.v1
        with open(os.path.join(path, BUNDLE_GRAPH), "rb") as file:
            meta_graph = v1.MetaGraphDef.FromString(file.read())
        if saver := v1.train.import_meta_graph(meta_graph, clear_devices=True):
            # The first checkpoint format has no index, and is named by a pattern of its shards.
            is_sharded = any(name.startswith("export-") for name in os.listdir(path))
            checkpoint = "export-?????-of-?????" if is_sharded else "export"
            saver.restore(self._session, os.path.join(path, checkpoint))
        return meta_graph

    def _initialize(self, path: str, meta_graph: "MetaGraphDef", kind: ModelKind) -> None:
        """Runs the set-up that TensorFlow's loader leaves to the caller when there is no init op."""
        graph = self._session.graph
        has_init_op = "__saved_model_init_op" in meta_graph.signature_def or any(
            map(graph.get_collection, _INIT_COLLECTIONS)
        )
        if has_init_op and kind is ModelKind.SAVED_MODEL:
            return
        steps = graph.get_collection("serving_init_op") or graph.get_collection("table_initializer")
        if steps:
            assets = assets_of(MetaGraph.FromString(meta_graph.SerializeToString()))
            paths = {tensor: os.path.join(path, "assets", name) for tensor, name in assets.items()}
            self._session.run(steps, paths)


class FunctionRunner:
    """Runs the TF2 exports whose variables only their object graph can restore."""

    def __init__(self, path: str, tags: Sequence[str], threads: int | None) -> None:
        configure_eager_runtime(threads)
        # The signatures do not keep the variables alive; the root does.
        self._root = tensorflow().saved_model.load(path, tags=list(tags))

    def run(self, signature: Signature, feeds: Tensors, outputs: Sequence[TensorSpec]) -> Tensors:
        arguments = {
            key: tensor
            for spec in signature.inputs
            if spec.name in feeds
            for key, tensor in zip(spec.keys, as_tensors(feeds[spec.name]), strict=True)
        }
        results = self._root.signatures[signature.name](**arguments)
        return {spec.name: components_of(results[spec.name]) for spec in outputs}

    def graph_of(self, signature: Signature) -> SavedGraph:
        """The function's graph, with a signature that uses the function's own names for tensors."""
        tf = tensorflow()
        function = self._root.signatures[signature.name]
        keywords = sorted(function.structured_input_signature[1])
        arguments = dict(zip(keywords, function.inputs, strict=False))
        inputs = [
            replace(spec, tensors=tuple(arguments[key].name for key in spec.keys))
            for spec in signature.inputs
        ]
        results = tf.nest.pack_sequence_as(
            function.structured_outputs, function.outputs, expand_composites=True
        )
        outputs = []
        for spec in signature.outputs:
            parts = tf.nest.flatten(results[spec.name], expand_composites=True)
            outputs.append(replace(spec, tensors=tuple(part.name for part in parts)))
        renamed = replace(signature, inputs=tuple(inputs), outputs=tuple(outputs))
        return graph_of_function(function, renamed)
