"""Cutting a flat graph into stages, which TensorFlow and an engine run in turns.

Stage 0 has all that comes before the first heavy op: parsing, decoding, tables and embeddings. Stage
1 is a core, which has the heavy ops and the float arithmetic after them. An op that no engine may
have starts stage 2, and so on. Most models end in stage 1.
"""

import graphlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from beam_tfio.model.engines._arithmetic import HEAVY, TensorKind, kind_of, suits_an_engine
from beam_tfio.model.loading._graph import reachable, split_tensor

if TYPE_CHECKING:
    from tensorflow.compat.v1 import GraphDef, NodeDef

# Each core costs two more calls for a batch. The rest of a graph with more stays in TensorFlow.
_MOST_CORES = 4
_TF1_CONTROL_FLOW = ("Switch", "Merge", "Enter", "Exit", "NextIteration", "LoopCond")


class Unsuited(Exception):
    """An engine cannot run this model. The message says why, as a clause."""


class Stage(NamedTuple):
    is_core: bool
    nodes: list["NodeDef"]
    """Each comes after those that feed it."""
    inputs: tuple[str, ...]
    """The tensors that it takes from the call and from earlier stages."""
    constants: tuple[str, ...]
    outputs: tuple[str, ...]
    checks: tuple[str, ...]
    """Ops that must run though nothing reads them, such as assertions."""


def tensor_name(name: str) -> str:
    """In the form `node:0`."""
    return "{}:{}".format(*split_tensor(name))


def data_inputs(node: "NodeDef") -> list[str]:
    return [tensor_name(name) for name in node.input if not name.startswith("^")]


def cut(graph: "GraphDef", fed: Collection[str], fetched: Collection[str]) -> list[Stage]:
    """Splits the nodes between the `fed` and `fetched` tensors into stages, in running order.

    It modifies `graph`, by removing the control edges that would tie the stages together.
    """
    nodes = _needed_in_order(graph, fed, fetched)
    kinds, numbers = _number_stages(nodes)
    if not any(number % 2 for number in numbers.values()):
        raise Unsuited("it has no float32 matrix products or convolutions")
    _untie(nodes, numbers)

    last_reader: dict[str, int] = defaultdict(int)
    members: dict[int, list[NodeDef]] = defaultdict(list)
    for node in nodes:
        if kinds[node.name] is not TensorKind.CONSTANT:
            members[numbers[node.name]].append(node)
            for tensor in data_inputs(node):
                last_reader[tensor] = max(last_reader[tensor], numbers[node.name])
    last_reader.update(dict.fromkeys(fetched, max(members) + 1))
    read = {split_tensor(tensor)[0] for tensor in last_reader}

    def is_constant(tensor: str) -> bool:
        return tensor not in fed and kinds[split_tensor(tensor)[0]] is TensorKind.CONSTANT

    def stage_of(tensor: str) -> int:
        return -1 if tensor in fed or is_constant(tensor) else numbers[split_tensor(tensor)[0]]

    stages = []
    for number, own in sorted(members.items()):
        taken = dict.fromkeys(t for node in own for t in data_inputs(node) if stage_of(t) < number)
        outputs = [t for t, last in last_reader.items() if stage_of(t) == number < last]
        is_core = bool(number % 2)
        unread = [node for node in own if node.name not in read and node.op != "NoOp"]
        checks = [] if is_core else [node.name for node in unread]
        if outputs or checks:
            inputs = tuple(tensor for tensor in taken if not is_constant(tensor))
            constants = tuple(filter(is_constant, taken))
            stages.append(Stage(is_core, own, inputs, constants, tuple(outputs), tuple(checks)))
    if constant_outputs := tuple(filter(is_constant, fetched)):
        stages.append(Stage(False, [], (), (), constant_outputs, ()))
    return stages


def _needed_in_order(
    graph: "GraphDef", fed: Collection[str], fetched: Iterable[str]
) -> list["NodeDef"]:
    nodes = {node.name: node for node in graph.node}
    fed_nodes = {split_tensor(tensor)[0] for tensor in fed}

    def before(name: str) -> list[str]:
        # The edge from NextIteration closes a TF1 loop.
        tensors = [] if nodes[name].op.endswith("NextIteration") else nodes[name].input
        return sorted({split_tensor(tensor)[0] for tensor in tensors} - fed_nodes)

    def all_before(name: str) -> set[str]:
        return {split_tensor(tensor)[0] for tensor in nodes[name].input} - fed_nodes

    needed = reachable({split_tensor(tensor)[0] for tensor in fetched} - fed_nodes, all_before)
    order = graphlib.TopologicalSorter({name: before(name) for name in sorted(needed)})
    return [nodes[name] for name in order.static_order()]


def _number_stages(nodes: Iterable["NodeDef"]) -> tuple[dict[str, TensorKind], dict[str, int]]:
    """Each node's kind and stage. The cores have the odd numbers."""
    # The nodes that are fed are not among them, and get these defaults.
    kinds: dict[str, TensorKind] = defaultdict(lambda: TensorKind.ROWS)
    numbers: dict[str, int] = defaultdict(int)
    for node in nodes:
        sources = [split_tensor(tensor)[0] for tensor in data_inputs(node)]
        inputs = [kinds[source] for source in sources]
        number = max((numbers[source] for source in sources), default=0)
        kinds[node.name] = kind_of(node, inputs)
        if kinds[node.name] is TensorKind.CONSTANT:
            number = 0
        elif not suits_an_engine(node, inputs):
            number += number % 2  # If its inputs end in a core, it goes to the next stage.
        elif node.op in HEAVY and number < 2 * _MOST_CORES:
            number |= 1  # If its inputs end in a TensorFlow stage, it goes to the next core.
        numbers[node.name] = number
    return kinds, numbers


def _untie(nodes: Collection["NodeDef"], numbers: Mapping[str, int]) -> None:
    """Removes control edges, so that each stage can run by itself.

    These edges mostly force assertions to run, and each stage runs its own (`Stage.checks`). TF1's
    loops and branches do need theirs, so a graph that has any keeps the edges within stage 0.
    """
    flow = [node for node in nodes if node.op.removeprefix("Ref") in _TF1_CONTROL_FLOW]
    by_name = {node.name: node for node in nodes}
    if any(numbers[split_tensor(name)[0]] for node in flow for name in (node.name, *node.input)):
        raise Unsuited("it has TF1 loops or branches among its arithmetic")

    def stays(edge: str, node: "NodeDef") -> bool:
        source = split_tensor(edge)[0]
        is_in_first_stage = source in by_name and not numbers[source] and not numbers[node.name]
        return not edge.startswith("^") or (bool(flow) and is_in_first_stage)

    for node in nodes:
        node.input[:] = [edge for edge in node.input if stays(edge, node)]
