"""Running a core in TensorFlow itself, with its weights frozen."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from beam_tfio.model.engines._arithmetic import CONVOLUTIONS
from beam_tfio.model.engines._cores import Core, CoreCall, Declined
from beam_tfio.model.engines._cutting import Unsuited
from beam_tfio.model.engines._folding import with_batch_norms_folded
from beam_tfio.model.loading._session_call import SessionCall
from beam_tfio.model.loading._tensorflow import tensorflow

if TYPE_CHECKING:
    from tensorflow import Tensor

_MOST_COMPILATIONS = 3


def frozen(core: Core, threads: int) -> CoreCall:
    tf = tensorflow()
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(with_batch_norms_folded(core).definition(), name="")
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=threads, inter_op_parallelism_threads=threads
    )
    # The constants are folded already, and each pass of the optimizer would copy them.
    rewriting = config.graph_options.rewrite_options
    rewriting.meta_optimizer_iterations = rewriting.ONE
    rewriting.constant_folding = rewriting.OFF
    inputs = core.input_tensors
    outputs = core.output_tensors
    call = SessionCall(tf.compat.v1.Session(graph=graph, config=config), inputs, outputs)
    return lambda arrays: list(call(dict(zip(inputs, arrays, strict=True))).values())


def compiled_by_xla(core: Core) -> CoreCall:
    """XLA compiles anew for each shape, so it takes only calls of the shapes that it meets first."""
    if any(node.op in CONVOLUTIONS for node in core.nodes):
        raise Unsuited("XLA's convolutions are several times slower on a CPU")
    if any(None in (port.shape or ())[1:] for port in core.inputs):
        raise Unsuited("the shapes of its rows vary")
    tf = tensorflow()
    definition = with_batch_norms_folded(core).definition()
    # The function's arguments replace the placeholders, which come first in the definition.
    # TensorFlow 2.20 would refuse to compile them even though nothing uses them.
    del definition.node[: len(core.inputs)]
    used = {tensor for node in definition.node for tensor in node.input}
    outputs = core.output_tensors
    compiled_for: set[Hashable] = set()

    def compute(*tensors: "Tensor") -> "Tensor":
        inputs = zip(core.inputs, core.input_tensors, tensors, strict=True)
        given = {name: tensor for port, name, tensor in inputs if port.name in used}
        return tf.graph_util.import_graph_def(definition, given, outputs)

    function = tf.function(compute, jit_compile=True, autograph=False)

    def call(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        # Integer inputs are sizes, and XLA compiles their values in. So they are part of the key.
        forms = tuple(tuple(one.flat) if one.dtype.kind == "i" else one.shape for one in arrays)
        if len(compiled_for) < _MOST_COMPILATIONS:
            compiled_for.add(forms)
        if forms not in compiled_for:
            raise Declined("it has other shapes")
        return [np.asarray(one) for one in function(*arrays)]

    return call
