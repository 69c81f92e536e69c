"""Following the rows through a graph, from a signature's inputs to its outputs.

Each tensor gets a `Flow`, which a rule computes from those of its op's inputs. Functions, branches
and loops are followed into their bodies. The ranks and fixed sizes are those that TensorFlow's shape
inference recorded in the graph. They do not say which open axis is the batch, so the rules add that.

It reads only the saved graph. So the launcher and every worker come to the same answer, and the
types of a job's output are known before TensorFlow is imported.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from beam_tfio._protos import tensor_pb2
from beam_tfio._protos.saved_model_pb2 import Attribute, Node
from beam_tfio.model._signature import DENSE, RAGGED, Shape, Signature, TensorSpec, shape_from
from beam_tfio.model.engines._arithmetic import CONVOLUTIONS, HEAVY
from beam_tfio.model.loading._graph import WRITES_STATE, GraphIndex, split_tensor
from beam_tfio.model.tracing._flow import Flow, Mark, Size, computed_from, either
from beam_tfio.model.tracing._rules import RULES, Op, output_groups

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
_LOOPS = ("While", "StatelessWhile")
_DRAWS_AT_RANDOM = re.compile(
    r"Random|Multinomial|(Parameterized)?TruncatedNormal|Stateful(?!Part)"
)
_HALF_FLOATS = (tensor_pb2.DT_HALF, tensor_pb2.DT_BFLOAT16)
_CONSTANT_TYPES = {
    tensor_pb2.DT_INT32: ("int_val", np.int32),
    tensor_pb2.DT_INT64: ("int64_val", np.int64),
    tensor_pb2.DT_BOOL: ("bool_val", np.bool_),
}
# Axes, shapes and paddings are short. A longer constant is data.
_LONGEST_CONSTANT = 16
# Each pass carries a mark one loop variable further. Real loops settle in two or three.
_MOST_LOOP_PASSES = 4
_UNKNOWN_VARIABLE = ""


def trace(
    graph: GraphIndex, signature: Signature, constants: Mapping[str, np.ndarray]
) -> dict[str, Flow]:
    """The flow of each output. `constants` has the inputs that are the same for all rows."""
    given: dict[str, Flow] = {}
    for spec in signature.inputs:
        if spec.name in constants:
            given[spec.tensors[0]] = _flow_of_constant(constants[spec.name])
        elif not _keeps_its_default(spec, graph):
            given |= zip(spec.tensors, _flows_of_input(spec), strict=True)
    tracer = _Tracer(graph, changed=frozenset())
    outputs = tracer.outputs(signature, given)
    if tracer.written:
        # The first pass may have met a read of a variable before the write. The second pass knows
        # from the start which variables change.
        outputs = _Tracer(graph, frozenset(tracer.written)).outputs(signature, given)
    return outputs


def _keeps_its_default(spec: TensorSpec, graph: GraphIndex) -> bool:
    """Whether it is a setting such as `training`, or a tensor that the graph computes itself."""
    has_default = graph.node(spec.tensors[0]).op == "PlaceholderWithDefault"
    return spec.optional and (spec.shape == () or not has_default)


def _flow_of_constant(value: np.ndarray) -> Flow:
    is_small = value.dtype.kind in "biu" and value.size <= _LONGEST_CONSTANT
    return Flow(shape=value.shape, constant=tuple(map(int, value.flat)) if is_small else None)


def _flows_of_input(spec: TensorSpec) -> list[Flow]:
    """A flow for each of its components."""
    rows = Flow(marks=Mark.ROWS)
    if spec.layout == DENSE:
        first_axis = Size.UNKNOWN if spec.shape == () else Size.BATCH
        marks = Mark.ROWS | Mark.PADDING if spec.has_open_shape else Mark.ROWS
        return [Flow(first_axis, first_value=Size.SELECTED, shape=spec.shape, marks=marks)]
    listed = rows._replace(first_axis=Size.LISTED)
    if spec.layout == RAGGED:
        return [listed, *[rows] * spec.ragged_rank]
    # A sparse input has indices, values, and a dense shape whose first element is the batch size.
    return [listed, listed, rows._replace(first_value=Size.BATCH)][: len(spec.tensors)]


class _Tracer:
    def __init__(self, graph: GraphIndex, changed: frozenset[str]) -> None:
        self.graph = graph
        self.changed = changed
        """The variables that are known to be written."""
        self.written: set[str] = set()
        self._calling: list[str] = []

    def outputs(self, signature: Signature, given: Mapping[str, Flow]) -> dict[str, Flow]:
        scope = _Scope(self, self.graph.nodes, {split_tensor(t): f for t, f in given.items()})
        outputs = {}
        for spec in signature.outputs:
            scope.visit(spec.tensors)
            parts = [scope.flow(tensor) for tensor in spec.tensors]
            outputs[spec.name] = parts[0] if spec.layout == DENSE else computed_from(parts)
        return outputs

    def call(self, name: str, arguments: Sequence[Flow]) -> list[Flow]:
        function = self.graph.functions[name]
        results = function.signature.output_arg
        if name in self._calling:
            return [computed_from(arguments)] * len(results)
        parameters = [(parameter.name, 0) for parameter in function.signature.input_arg]
        nodes = {node.name: node for node in function.node_def}
        scope = _Scope(self, nodes, dict(zip(parameters, arguments, strict=False)))
        self._calling.append(name)
        scope.visit(nodes)  # A function also runs the ops that only change variables.
        self._calling.pop()
        return [scope.flow(function.ret[result.name]) for result in results]

    def results_of(self, node: Node, inputs: list[Flow]) -> list[Flow] | None:
        """The results of a node that runs functions. None for any other node."""
        if node.op in self.graph.functions:
            return self.call(node.op, inputs)
        if node.op in _CALLS:
            return self.call(node.attr["f"].func.name, inputs)
        if node.op in _BRANCHES:
            return self._branch(node, inputs[0], inputs[1:])
        if node.op in _LOOPS:
            return self._loop(node, inputs)
        if node.op == "IdentityN":
            return inputs
        return None

    def _branch(self, node: Node, choice: Flow, arguments: list[Flow]) -> list[Flow]:
        if node.op.endswith("If"):
            names = [node.attr["else_branch"].func.name, node.attr["then_branch"].func.name]
        else:
            names = [function.name for function in node.attr["branches"].list.func]
        if choice.constant and choice.constant[0] in range(len(names)):
            return self.call(names[choice.constant[0]], arguments)
        alternatives = zip(*(self.call(name, arguments) for name in names), strict=True)
        return [_decided_by(choice, either(list(results))) for results in alternatives]

    def _loop(self, node: Node, initial: list[Flow]) -> list[Flow]:
        # `either` drops known constant values, since a counter keeps its value for one step only.
        variables = [either([flow]) for flow in initial]
        for _ in range(_MOST_LOOP_PASSES):
            after = self.call(node.attr["body"].func.name, variables)
            settled = [either([old, new]) for old, new in zip(variables, after, strict=True)]
            if settled == variables:
                break
            variables = settled
        (condition,) = self.call(node.attr["cond"].func.name, variables)
        return [_decided_by(condition, flow) for flow in variables]


def _decided_by(condition: Flow, result: Flow) -> Flow:
    upstream = computed_from([result, condition])
    return result._replace(marks=upstream.marks, mixed_by=upstream.mixed_by)


class _Scope:
    """The main graph, or one call of a function."""

    def __init__(
        self, tracer: _Tracer, nodes: Mapping[str, Node], given: Mapping[tuple[str, int], Flow]
    ) -> None:
        self._tracer = tracer
        self._nodes = nodes
        self._flows = dict(given)
        self._inputs: dict[str, list[Flow]] = {}
        """The inputs of each node that has been visited."""
        self._results: dict[str, list[Flow]] = {}
        self._never_run: set[str] = set()

    def visit(self, tensors: Iterable[str]) -> None:
        """Visits the nodes that these need, each after its inputs. Graphs are too deep for recursion."""
        waiting = [(split_tensor(tensor)[0], False) for tensor in tensors]
        opened = set(self._inputs)
        while waiting:
            name, has_inputs = waiting.pop()
            if has_inputs:
                self._run(self._nodes[name])
            elif name in self._nodes and name not in opened:
                opened.add(name)
                waiting.append((name, True))
                waiting += [(split_tensor(t)[0], False) for t in self._nodes[name].input]

    def flow(self, tensor: str) -> Flow:
        name, output = split_tensor(tensor)
        node = self._nodes.get(name)
        is_position_known = True
        if node is not None and tensor.count(":") == 2:
            # In a function, the name is `node:group:index`, and the index counts within the group.
            group = tensor.split(":")[1]
            positions = output_groups(node).get(group)
            output += positions.start if positions else 0
            is_position_known = bool(positions) or group == "output"
        if (name, output) in self._flows:
            return self._flows[name, output]
        if node is None or name not in self._inputs:
            return Flow()  # The node has not been visited, as on the back edge of a TF1 loop.
        if name in self._results:
            flow = self._results[name][output]
        else:
            flow = self._apply_rule(node, output, is_position_known)
        self._flows[name, output] = flow
        return flow

    def _run(self, node: Node) -> None:
        inputs = [self.flow(tensor) for tensor in node.input if not tensor.startswith("^")]
        if node.op in ("Merge", "RefMerge"):
            inputs = [flow for flow in inputs if Mark.NEVER_RUNS not in flow.marks] or inputs
        self._inputs[node.name] = inputs
        waits_for = {tensor[1:] for tensor in node.input if tensor.startswith("^")}
        if waits_for & self._never_run or any(Mark.NEVER_RUNS in flow.marks for flow in inputs):
            self._never_run.add(node.name)
        elif (results := self._tracer.results_of(node, inputs)) is not None:
            self._results[node.name] = results
        elif WRITES_STATE.match(node.op):
            self._tracer.written.add(inputs[0].variable if inputs else _UNKNOWN_VARIABLE)

    def _apply_rule(self, node: Node, output: int, is_position_known: bool) -> Flow:
        if node.name in self._never_run:
            return Flow(marks=Mark.NEVER_RUNS)
        inputs = self._inputs[node.name]
        recorded = node.attr.get("_output_shapes", Attribute()).list.shape
        has_shape = len(recorded) == 1 or (is_position_known and output < len(recorded))
        shape = shape_from(recorded[min(output, len(recorded) - 1)]) if has_shape else None
        if not inputs:
            return self._source(node, shape)
        upstream = computed_from(inputs)
        marks = _marks_after(node, upstream.marks, shape)
        result = upstream._replace(shape=shape, marks=marks)
        if node.op in ("Switch", "RefSwitch", "Enter", "RefEnter", "Merge", "RefMerge"):
            result = _tf1_control_flow(node, inputs, output, result)
        elif rule := RULES.get(node.op):
            result = rule(Op(node, inputs, output, result))
        is_batch_lost = result.first_axis is not Size.BATCH and Mark.ROWS in result.marks
        return result._replace(marks=result.marks | Mark.LOST_BATCH) if is_batch_lost else result

    def _source(self, node: Node, shape: Shape) -> Flow:
        """A constant, or else a variable or a table."""
        if node.op == "Const":
            tensor = node.attr["value"].tensor
            return Flow(shape=shape_from(tensor.tensor_shape), constant=_small_integers(tensor))
        is_changed = self._tracer.changed & {node.name, _UNKNOWN_VARIABLE}
        return Flow(shape=shape, variable=node.name, marks=Mark.STATE if is_changed else Mark.NONE)


def _marks_after(node: Node, marks: Mark, shape: Shape) -> Mark:
    if Mark.ROWS in marks and (shape is None or None in shape[1:]):
        marks |= Mark.PADDING
    if node.op == "Cast" and node.attr["SrcT"].type in _HALF_FLOATS:
        marks |= Mark.HALF_FLOATS
    if node.op in HEAVY:
        marks |= Mark.PRODUCTS if node.op == "MatMul" else Mark.PRODUCTS | Mark.REUSED_WEIGHTS
    if node.op in CONVOLUTIONS:
        marks |= Mark.CONVOLUTIONS
    # Keras and tf.random.Generator keep their seeds in variables, and call the stateless ops.
    has_changing_seed = node.op.startswith("Stateless") and Mark.STATE in marks
    if has_changing_seed or _DRAWS_AT_RANDOM.match(node.op):
        marks = marks & ~Mark.STATE | Mark.RANDOMNESS
    return marks


def _tf1_control_flow(node: Node, inputs: list[Flow], output: int, result: Flow) -> Flow:
    value = inputs[0]
    if node.op.endswith("Switch") and (choice := inputs[1].constant):
        return value if choice[0] == output else Flow(marks=Mark.NEVER_RUNS)
    if node.op.endswith("Merge"):
        return result._replace(first_axis=either(inputs).first_axis) if output == 0 else result
    return result._replace(variable=value.variable)


def _small_integers(tensor: tensor_pb2.Tensor) -> tuple[int, ...] | None:
    count = math.prod(dim.size for dim in tensor.tensor_shape.dim)
    if tensor.dtype not in _CONSTANT_TYPES or count > _LONGEST_CONSTANT:
        return None
    field, dtype = _CONSTANT_TYPES[tensor.dtype]
    values = [*np.frombuffer(tensor.tensor_content, dtype), *getattr(tensor, field)] or [0]
    # TensorFlow leaves out the repeats of the last value.
    return tuple(int(values[min(index, len(values) - 1)]) for index in range(count))
