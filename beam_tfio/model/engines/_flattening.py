"""Putting the bodies of a graph's functions in place of their calls, so that it can be cut anywhere."""

import importlib
import itertools
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from beam_tfio.model.loading._graph import split_tensor
from beam_tfio.model.loading._tensorflow import tensorflow

if TYPE_CHECKING:
    from tensorflow.compat.v1 import GraphDef

_LOWERING = "_lower_using_switch_merge"


def flattened(
    definition: "GraphDef", fed: Iterable[str], fetched: Collection[str]
) -> "tuple[GraphDef, dict[str, str]]":
    """Inlines function calls, and prunes the graph to what the fetched tensors need.

    Returns the new graph, and each fetched tensor's name in it. Loops and branches stay functions.
    """
    kept = [*fed, *fetched]
    v1 = tensorflow().compat.v1
    meta_graph = v1.MetaGraphDef(graph_def=definition)
    _set_lowering(meta_graph.graph_def, False)
    # This is the collection in which Grappler looks for the nodes that must stay.
    meta_graph.collection_def["train_op"].node_list.value[:] = {split_tensor(t)[0] for t in kept}
    config = v1.ConfigProto()
    rewriting = config.graph_options.rewrite_options
    rewriting.optimizers[:] = ["pruning", "function"]
    rewriting.meta_optimizer_iterations = rewriting.ONE
    rewriting.min_graph_nodes = -1
    # TensorFlow has no public call that inlines functions and leaves the variables out of the graph.
    grappler = importlib.import_module("tensorflow.python.grappler.tf_optimizer")
    flat = grappler.OptimizeGraph(config, meta_graph)
    _set_lowering(flat, True)
    # Grappler also rewrites the functions that stay, and a graph cannot hold two of one name.
    saved = {function.signature.name: function for function in definition.library.function}
    for function in flat.library.function:
        function.CopyFrom(saved.get(function.signature.name, function))
    return flat, {tensor: _own_node_for(tensor, flat) for tensor in fetched}


def _own_node_for(tensor: str, graph: "GraphDef") -> str:
    """The name under which to fetch `tensor`. It adds an Identity node for it if that is needed.

    Inlining turns a fetched call into one IdentityN op that holds all of the call's results.
    Fetching from that op would force those results into the same stage.
    """
    name, output = split_tensor(tensor)
    node = next(node for node in graph.node if node.name == name)
    if node.op != "IdentityN":
        return tensor
    waits_for = [edge for edge in node.input if edge.startswith("^")]
    own = graph.node.add(op="Identity", input=[node.input[output], *waits_for])
    own.name = f"beam_tfio_result_{len(graph.node)}"
    own.attr["T"].type = node.attr["T"].list.type[output]
    return f"{own.name}:0"


def _set_lowering(graph: "GraphDef", is_on: bool) -> None:
    """Sets whether TensorFlow lowers loops and branches to Switch and Merge ops.

    Lowering is off while functions are inlined, because the graph cannot be cut among those ops.
    It is on afterwards, because a lowered loop can run its iterations in parallel.
    """
    bodies = (function.node_def for function in graph.library.function)
    for node in itertools.chain(graph.node, *bodies):
        if _LOWERING in node.attr:
            node.attr[_LOWERING].b = is_on
