"""Reading from a graph what its signature does not say.

`GraphIndex` finds out whether a string input is parsed as Examples, which features are parsed, and
whether an output changes the model's state. To find a parser, it follows an input forwards through
the ops that only move values (`_CARRIERS`), and into and out of function calls.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, TypeVar

from beam_tfio._protos import tensor_pb2
from beam_tfio._protos.saved_model_pb2 import Graph, Node
from beam_tfio.examples._messages import BYTES, FLOAT, INT64
from beam_tfio.model._signature import ExampleParsing, ParsedFeature, shape_from

T = TypeVar("T")

_KINDS = {tensor_pb2.DT_STRING: BYTES, tensor_pb2.DT_FLOAT: FLOAT, tensor_pb2.DT_INT64: INT64}

# Ops that move values about and leave each as it is.
_CARRIERS = frozenset(
    """ConcatV2 EnsureShape Enter ExpandDims Gather GatherV2 Identity Merge Pack
    PlaceholderWithDefault PreventGradient Reshape Slice Snapshot Squeeze StopGradient StridedSlice
    Switch TensorArrayReadV3 TensorArrayScatterV3 TensorListFromTensor TensorListGetItem
    Unpack""".split()  # noqa: SIM905
)
# The first input of these ops picks the branch, so input N + 1 is the branch's argument N.
_BRANCHES = frozenset(["If", "StatelessIf", "Case", "StatelessCase"])
# The ops that change the variable, table or queue that is their first input. A test compares this
# with TensorFlow's definitions of its ops.
WRITES_STATE = re.compile(
    r"""Assign|(Resource)?(StridedSliceAssign|CountUpTo|(Sparse)?Apply)
    |(Resource)?Scatter(Nd)?(Add|Div|Max|Min|Mul|Sub|Update)
    |LookupTable(Insert|Remove)|Queue(En|De)queue|IteratorGetNext|Rng
    |Stateful(Random|StandardNormal|TruncatedNormal|Uniform)""",
    re.VERBOSE,
)


class _Group(NamedTuple):
    """One group of a parsing op's features: the names of its attributes for keys and for types."""

    keys: str
    types: str
    is_sequence: bool = False


_SPARSE = _Group("sparse_keys", "sparse_types")
_DENSE = _Group("dense_keys", "Tdense")
_CONTEXT = [
    _Group("context_sparse_keys", "context_sparse_types"),
    _Group("context_dense_keys", "Tcontext_dense"),
]
_LISTS = [
    _Group("feature_list_sparse_keys", "feature_list_sparse_types", True),
    _Group("feature_list_dense_keys", "feature_list_dense_types", True),
]
# Parsing ops hold their features' keys in one of three ways: in attributes, in one input for each
# key, or in one input for each group of keys.
_KEYS_IN_ATTRIBUTES = {
    "ParseSingleExample": [_SPARSE, _DENSE],
    "ParseSequenceExample": _CONTEXT + _LISTS,
}
_INPUT_FOR_EACH_KEY = {
    "ParseExample": [_SPARSE, _DENSE],
    "ParseSingleSequenceExample": _CONTEXT + _LISTS,
}
_INPUT_FOR_EACH_GROUP = {
    "ParseExampleV2": [_SPARSE, _DENSE, _Group("", "ragged_value_types")],
    "ParseSequenceExampleV2": [
        *_CONTEXT,
        _Group("", "context_ragged_value_types"),
        *_LISTS,
        _Group("", "feature_list_ragged_value_types", True),
    ],
}
_PARSERS = _KEYS_IN_ATTRIBUTES | _INPUT_FOR_EACH_KEY | _INPUT_FOR_EACH_GROUP


def split_tensor(tensor: str) -> tuple[str, int]:
    """The node and output of `node`, `node:1`, or, inside a function, `node:output:1`."""
    node, *rest = tensor.removeprefix("^").split(":")
    return node, int(rest[-1]) if rest and rest[-1].isdigit() else 0


def reachable(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> set[T]:
    """The starts, and all that they lead to. `neighbours` is called once for each."""
    seen = set(starts)
    waiting = list(seen)
    while waiting:
        fresh = set(neighbours(waiting.pop())) - seen
        seen |= fresh
        waiting += fresh
    return seen


class _Scope:
    """The main graph, or one function's body."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.readers: dict[str, list[tuple[Node, int, int]]] = defaultdict(list)
        for node in self.nodes.values():
            for position, tensor in enumerate(node.input):
                if not tensor.startswith("^"):
                    name, output = split_tensor(tensor)
                    self.readers[name].append((node, position, output))


_Output = tuple[str, int | None]
"""A node's name and one of its outputs. None stands for every output."""
_Takers = list[tuple[_Scope, Node]]
"""Nodes whose first input is a tensor that has been followed."""


class GraphIndex:
    def __init__(self, graph: Graph) -> None:
        self._main = _Scope(graph.node)
        self.nodes = self._main.nodes
        self.functions = {function.signature.name: function for function in graph.library.function}
        self._scopes: dict[str, _Scope] = {}

    def node(self, tensor: str) -> Node:
        return self._main.nodes.get(split_tensor(tensor)[0]) or Node()

    def readers(self, tensor: str) -> list[Node]:
        return [node for node, _, _ in self._main.readers[split_tensor(tensor)[0]]]

    def parsing_of(self, tensor: str) -> ExampleParsing | None:
        """How the strings fed to `tensor` are parsed as Examples, if they are."""
        parsers = self._takers(self._main, split_tensor(tensor), _PARSERS)
        if not parsers:
            return None
        found = [self._parsed_features(scope, node) for scope, node in parsers]
        features = {name: feature for some in found for name, feature in (some or {}).items()}
        reads_sequences = any("Sequence" in node.op for _, node in parsers)
        return ExampleParsing(None if None in found else features, reads_sequences)

    def limits_length(self, indices: str) -> bool:
        """Whether the sparse input with these indices is made dense with a set width."""
        return self._fills_fixed_width(self._main, split_tensor(indices))

    def changes_state(self, tensors: Iterable[str]) -> bool:
        """Whether computing `tensors` writes to a variable or a table."""
        starts = [self.node(tensor).name for tensor in tensors]
        needed = reachable(starts, lambda name: [self.node(t).name for t in self.node(name).input])
        nodes = list(map(self.node, needed))
        bodies = {name: function.node_def for name, function in self.functions.items()}
        called = reachable(self.callees(*nodes), lambda name: self.callees(*bodies[name]))
        nodes += [node for name in called for node in bodies[name]]
        return any(WRITES_STATE.match(node.op) for node in nodes)

    def callees(self, *nodes: Node) -> Iterator[str]:
        names = [node.op for node in nodes]
        for attribute in (attribute for node in nodes for attribute in node.attr.values()):
            names += [attribute.func.name, *(function.name for function in attribute.list.func)]
        return (name for name in names if name in self.functions)

    def _parsed_features(self, scope: _Scope, node: Node) -> dict[str, ParsedFeature] | None:
        features = {}
        key_inputs = list(node.input[2:])
        for group in _PARSERS[node.op]:
            types = node.attr[group.types].list.type
            keys = list(node.attr[group.keys].list.s) if node.op in _KEYS_IN_ATTRIBUTES else []
            if node.op not in _KEYS_IN_ATTRIBUTES:
                count = len(types) if node.op in _INPUT_FOR_EACH_KEY else 1
                for tensor in key_inputs[:count]:
                    source = scope.nodes.get(split_tensor(tensor)[0]) or Node()
                    keys += source.attr["value"].tensor.string_val
                del key_inputs[:count]
            if len(keys) != len(types):
                return None
            # Only a plain Example's dense features can demand a length.
            shapes = node.attr["dense_shapes"].list.shape if group is _DENSE else []
            for position, (key, dtype) in enumerate(zip(keys, types, strict=True)):
                is_fixed = position < len(shapes) and None not in (
                    shape_from(shapes[position]) or ()
                )
                # The indices of the sparse features are a parser's first outputs.
                is_limited = group is _SPARSE and self._fills_fixed_width(
                    scope, (node.name, position)
                )
                feature = ParsedFeature(_KINDS[dtype], group.is_sequence, is_fixed or is_limited)
                features[key.decode(errors="backslashreplace")] = feature
        return features

    def _fills_fixed_width(self, scope: _Scope, indices: _Output) -> bool:
        """Whether a sparse feature is made dense with a set width, as TFX pipelines fill gaps."""
        for _, node in self._takers(scope, indices, ["SparseToDense"]):
            for recorded in node.attr["_output_shapes"].list.shape:
                shape = shape_from(recorded)
                if shape is not None and None not in shape[1:]:
                    return True
        return False

    def _takers(self, scope: _Scope, start: _Output, ops: Collection[str]) -> _Takers:
        takers: _Takers = []
        self._follow(scope, start, takers, ())
        return [(inner, node) for inner, node in takers if node.op in ops]

    def _follow(
        self, scope: _Scope, start: _Output, takers: _Takers, stack: tuple[str, ...]
    ) -> set[_Output]:
        """The tensors of `scope` that carry the values of `start`.

        Each other node that takes one of them as its first input is appended to `takers`. `stack`
        names the functions that are being followed, so that recursion ends.
        """

        def carriers_after(tensor: _Output) -> Iterator[_Output]:
            name, wanted = tensor
            for node, position, output in scope.readers[name]:
                if wanted not in (None, output):
                    continue
                if node.op in _CARRIERS:
                    yield node.name, None
                elif node.op == "IdentityN":
                    yield node.name, position
                elif position == 0:
                    takers.append((scope, node))
                argument = position - 1 if node.op in _BRANCHES else position
                for callee in set(self.callees(node)) - set(stack):
                    for index in self._follow_call(callee, argument, takers, stack):
                        yield node.name, index

        return reachable([start], carriers_after)

    def _follow_call(
        self, name: str, argument: int, takers: _Takers, stack: tuple[str, ...]
    ) -> list[int]:
        """Follows an argument through a function. Returns the indices of results that carry it."""
        function = self.functions[name]
        if not 0 <= argument < len(function.signature.input_arg):
            return []
        if name not in self._scopes:
            self._scopes[name] = _Scope(function.node_def)
        start = (function.signature.input_arg[argument].name, None)
        carrying = self._follow(self._scopes[name], start, takers, (*stack, name))
        results = [split_tensor(function.ret[arg.name]) for arg in function.signature.output_arg]
        return [i for i, (node, k) in enumerate(results) if {(node, k), (node, None)} & carrying]
