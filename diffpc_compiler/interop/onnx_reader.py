"""Reading an ONNX file into one `Term`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from diffpc_compiler.errors import DataError
from diffpc_compiler.interop.onnx_nodes import OPERATORS, Node
from diffpc_compiler.interop.onnx_rewrites import activations_first, fuse_gelus
from diffpc_compiler.interop.terms import Term, Unsupported, flatten, shared
from diffpc_compiler.network import Sigmoid

ANY_BATCH = 7
"""What stands for a dynamic batch size in the arithmetic that exporters do on shapes."""
MOST_NAMED = 10
FOLDED = {
    *("Add", "Cast", "CastLike", "Concat", "Constant", "ConstantOfShape", "Div", "Equal", "Expand"),
    *("Gather", "Identity", "Mul", "Neg", "Pow", "Reciprocal", "ReduceProd", "Reshape", "Shape"),
    *("Slice", "Sqrt", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where"),
}
"""The operators that are worked out when all their inputs are constants."""


def read_onnx(path: Path) -> tuple[Term, str]:
    """The graph's output before any last Softmax, LogSoftmax or Sigmoid, and that operator."""
    model = _load(path)
    graph = model.graph
    values: dict[str, Any] = {}
    for tensor in graph.initializer:
        with _blaming(path, f"the tensor {tensor.name!r}"):
            values[tensor.name] = numpy_helper.to_array(tensor)
    name, batch, shape = _input(path, graph, values)
    values[name] = Term("input", shape)
    with _blaming(path, "a constant"):
        fuse_gelus(graph.node, {tensor.name: values[tensor.name] for tensor in graph.initializer})
    nodes, result, softmax = _without_softmax(_needed(graph), graph.output[0].name)
    _check_operators(path, nodes, name)
    uses = Counter(name for node in nodes if node.op_type != "Shape" for name in node.input)
    opset = max(entry.version for entry in model.opset_import if _is_standard(entry))
    for node in activations_first(nodes, uses):
        with _blaming(path, _described(node)):
            inputs = [values[name] if name else None for name in node.input]
            if any(isinstance(value, Term) for value in inputs):
                attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
                value = OPERATORS[node.op_type](Node(inputs, attributes, batch))
            else:
                value = _fold(node, {name: values[name] for name in node.input if name}, opset)
            if any(uses[name] or name == result for name in node.output[1:] if name):
                raise Unsupported("only its first output can be used")
            if isinstance(value, Term) and uses[node.output[0]] > 1:
                value = shared(value)
        values[node.output[0]] = value
    output = values[result]
    if not isinstance(output, Term):
        raise DataError(f"{path}: the output does not depend on the input")
    if softmax:
        with _blaming(path, _described(softmax)):
            if len(output.shape) > 1 or any(a.i not in (1, -1) for a in softmax.attribute):
                raise Unsupported("it must be over a vector of classes")
        return output, softmax.op_type
    inner = output.parts[0] if output.op == "flatten" else output
    if inner.activation == Sigmoid():
        return inner.parts[0] if inner is output else flatten(inner.parts[0]), "Sigmoid"
    return output, ""


def _load(path: Path) -> ModelProto:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None
    try:
        model = onnx.load_model_from_string(data)
    except Exception:  # protobuf's error types differ between its back ends
        model = ModelProto()
    if not (model.graph.node and any(map(_is_standard, model.opset_import))):
        raise DataError(
            f"{path} is cut short, damaged, or not an ONNX model. "
            "From PyTorch, write one with torch.onnx.export"
        )
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise DataError(
            f"{path} keeps its weights in another file, which must lie whole beside it: {error}"
        ) from None
    try:
        onnx.checker.check_model(model)
    except (ValueError, onnx.checker.ValidationError) as error:
        raise DataError(f"{path} is not valid ONNX: {str(error).splitlines()[0]}") from None
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def _is_standard(entry: Any) -> bool:
    return entry.domain in ("", "ai.onnx")


def read_input_shape(path: Path) -> tuple[int, ...]:
    graph = _load(path).graph
    return _input(path, graph, {tensor.name for tensor in graph.initializer})[2]


def _input(path: Path, graph: GraphProto, constants: Any) -> tuple[str, int, tuple[int, ...]]:
    inputs = [value for value in graph.input if value.name not in constants]
    for kind, found in ("input", inputs), ("output", graph.output):
        if len(found) != 1:
            names = [value.name for value in found][:MOST_NAMED]
            raise DataError(f"{path} has the {kind}s {names}, and a network has exactly one")
    name, sizes = inputs[0].name, [d.dim_value for d in inputs[0].type.tensor_type.shape.dim]
    if len(sizes) < 2 or min(sizes[1:]) < 1:
        raise DataError(
            f"{path}: the input {name!r} has the shape {[size or '?' for size in sizes]}. "
            "Export it with a batch axis first, and with fixed sizes after that"
        )
    return name, sizes[0] if sizes[0] > 0 else ANY_BATCH, tuple(sizes[1:])


def _needed(graph: GraphProto) -> list[NodeProto]:
    wanted, nodes = {graph.output[0].name}, []
    for node in reversed(graph.node):
        if wanted.intersection(filter(None, node.output)):
            wanted.update(node.input)
            nodes.append(node)
    return nodes[::-1]


def _without_softmax(
    nodes: list[NodeProto], result: str
) -> tuple[list[NodeProto], str, NodeProto | None]:
    while nodes and nodes[-1].op_type == "Identity":
        nodes, result = nodes[:-1], nodes[-1].input[0]
    if nodes and nodes[-1].op_type in ("Softmax", "LogSoftmax"):
        return nodes[:-1], nodes[-1].input[0], nodes[-1]
    return nodes, result, None


def _check_operators(path: Path, nodes: Sequence[NodeProto], source: str) -> None:
    """Name all the foreign nodes at once, so that they need not be found one export at a time."""
    varying, foreign = {source}, []
    for node in nodes:
        varies = not varying.isdisjoint(node.input)
        if not _is_standard(node) or node.op_type not in (OPERATORS if varies else FOLDED):
            foreign.append(_described(node))
        if varies and node.op_type != "Shape":
            varying.update(filter(None, node.output))
    if foreign:
        more = f" and {len(foreign) - MOST_NAMED} more" * (len(foreign) > MOST_NAMED)
        raise DataError(
            f"{path}: cannot import {', '.join(foreign[:MOST_NAMED])}{more}: the language has no "
            "such operation. It has linear, convolution, pooling, flatten, add, concat, batch "
            "norm, ReLU, leaky ReLU, clip, tanh, sigmoid and GELU"
        )


def _fold(node: NodeProto, feeds: dict[str, Any], opset: int) -> Any:
    """A constant node's value. It is put in a graph, as only there is the opset heeded."""
    graph = helper.make_graph([node], "", [], [helper.make_empty_tensor_value_info(node.output[0])])
    (value,) = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
    return value


def _described(node: NodeProto) -> str:
    return f"the {ascii(node.op_type)[1:-1]} node {node.name or next(iter(node.output), '')!r}"


@contextmanager
def _blaming(path: Path, what: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # weights that are not finite are refused later, by name
            yield
    except Unsupported as error:
        raise DataError(f"{path}: cannot import {what}: {error}") from None
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(f"{path}: {what} is malformed: {error}") from None
