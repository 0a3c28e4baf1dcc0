"""Reading an ONNX graph into a `Term` for each output."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, helper
from onnx.reference import ReferenceEvaluator

from diffpc_compiler.data.samples import Array
from diffpc_compiler.errors import DataError
from diffpc_compiler.interop import terms
from diffpc_compiler.interop.onnx_classifiers import ML, in_plain_operators
from diffpc_compiler.interop.onnx_file import (
    MOST_NAMED,
    OnnxFile,
    OnnxInput,
    blaming,
    is_standard,
    needed,
)
from diffpc_compiler.interop.onnx_nodes import ML_OPERATORS, OPERATORS, Node
from diffpc_compiler.interop.onnx_rewrites import (
    activations_first,
    fuse_gelus,
    fuse_strided,
    varying_values,
)
from diffpc_compiler.interop.terms import Sizes, Term, Unsupported
from diffpc_compiler.interop.views import View
from diffpc_compiler.network import Sigmoid

ANY_BATCH = 7
"""What stands for a dynamic batch size in the arithmetic that exporters do on shapes."""
FOLDED = {
    *("Add", "Cast", "CastLike", "Concat", "Constant", "ConstantOfShape", "Div", "Equal", "Expand"),
    *("Gather", "Identity", "Mul", "Neg", "Pow", "Reciprocal", "ReduceProd", "Reshape", "Shape"),
    *("Range", "Slice", "Sqrt", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where"),
}
"""The operators that are worked out when all their inputs are constants."""


@dataclass(frozen=True)
class Source:
    """How a graph reads one of its inputs."""

    view: View
    """How the file arranges it."""
    shape: Sizes
    """That in which the terms read it, which is after any reshaping."""
    scaling: Term | None
    """The `affine` with which the graph begins, if any."""


@dataclass(frozen=True)
class Result:
    """What a graph computes for one of its outputs."""

    term: Term
    """It stops before `last`."""
    last: str
    """The last operator, if that is a Softmax, a LogSoftmax or a Sigmoid."""
    view: View
    """How the file arranges it."""


@dataclass(frozen=True)
class Reading:
    """A graph's ends, in its order. Terms have their channels first, wherever the file has them."""

    sources: tuple[Source, ...]
    results: tuple[Result, ...]


def read_onnx(file: OnnxFile, units: Sequence[tuple[Any, Any]] = ()) -> Reading:
    """The graph as a function of each x, where the file is given x · scale + shift of `units`."""
    nodes, ends = deepcopy(list(file.model.graph.node)), []
    for output in file.outputs.values():
        nodes, result = in_plain_operators(nodes, output)
        ends.append(_without_softmax(needed(nodes, [result]), result))
    with blaming(file.path, "a constant"):
        fuse_gelus(nodes, file.constants)
        fuse_strided(nodes, file.constants, file.input_names)
    nodes = needed(nodes, names := [name for name, _ in ends])
    _check_operators(file, nodes)
    uses = Counter(name for node in nodes if node.op_type != "Shape" for name in node.input)
    uses.update(names)
    nodes = activations_first(nodes, uses)
    failures = []
    for channels in (0, -1):  # ONNX does not say where they are, but a window needs them first
        views = {each.name: _given(each, channels) for each in file.inputs}
        values: dict[str, Any] = {**file.constants, **views}
        values |= {
            n: view.affine(*unit) for (n, view), unit in zip(views.items(), units, strict=False)
        }
        try:
            _evaluate(file, nodes, values, uses)
        except DataError as error:
            failures.append((len(values), error))
        else:
            pairs = zip(file.outputs, ends, strict=True)
            results = tuple(_result(file, name, values[end], last) for name, (end, last) in pairs)
            sources = (_source(file, name, view, values, results) for name, view in views.items())
            return Reading(tuple(sources), results)
    raise max(failures, key=lambda failure: failure[0])[1]


def _given(end: OnnxInput, channels: int) -> View:
    """An input whose channels lie along this axis."""
    shape = np.moveaxis(np.empty(end.shape, bool), channels, 0).shape
    return View.of(terms.named_input(end.name, shape)).moved(0, channels)


def _evaluate(
    file: OnnxFile, nodes: Sequence[NodeProto], values: dict[str, Any], uses: Counter[str]
) -> None:
    """Add each node's view, or its constant, to `values`."""
    opset = max(
        (entry.version for entry in file.model.opset_import if is_standard(entry)), default=1
    )
    for node in nodes:
        with blaming(file.path, _described(node)):
            inputs = [values[name] if name else None for name in node.input]
            if any(isinstance(value, View) for value in inputs):
                attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
                operator = _operators(node)[node.op_type]
                value = operator(Node(inputs, attributes, file.batch or ANY_BATCH))
            else:
                value = _fold(node, {name: values[name] for name in node.input if name}, opset)
            if any(uses[name] for name in node.output[1:] if name):
                raise Unsupported("only its first output can be used")
            if isinstance(value, View) and uses[node.output[0]] > 1:
                value = value.holding(terms.shared(value.term))
        values[node.output[0]] = value


def _result(file: OnnxFile, name: str, view: View | Array, softmax: NodeProto | None) -> Result:
    if not isinstance(view, View):
        raise DataError(f"{file.path}: the output {name!r} does not depend on the input")
    output, last = view.term, softmax.op_type if softmax else ""
    with blaming(file.path, _described(softmax) if softmax else f"its output {name!r}"):
        if softmax and (len(view.shape) > 1 or any(a.i not in (1, -1) for a in softmax.attribute)):
            raise Unsupported("it must be over a vector of classes")
        if not (view.is_ordered or view.moved(-1, 0).is_ordered):
            raise Unsupported("its values are transposed, and only a dense layer can reorder them")
        inner = output.parts[0] if output.op == "flatten" else output
        if not softmax and inner.activation == Sigmoid():
            output, last = inner.parts[0], "Sigmoid"
        output = terms.flatten(output) if len(view.shape) == 1 else output
    return Result(output, last, view)


def _source(
    file: OnnxFile, name: str, view: View, values: Mapping[str, Any], results: Sequence[Result]
) -> Source:
    if not (read := terms.inputs_under((result.term for result in results), name)):
        raise DataError(f"{file.path}: no output depends on the input {name!r}. Export it without")
    found = (each.term for each in values.values() if isinstance(each, View))
    whole = (term for term in found if term.op == "affine" and term.size == view.term.size)
    scalings = [t for t in whole if not t.has("layer", "+") and terms.inputs_under([t], name)]
    return Source(view, read[0].shape, scalings[-1] if scalings else None)


def _without_softmax(nodes: list[NodeProto], result: str) -> tuple[str, NodeProto | None]:
    """The value before any last softmax, and that softmax. `nodes` are those that it needs."""
    while nodes and nodes[-1].op_type == "Identity":
        nodes, result = nodes[:-1], nodes[-1].input[0]
    if nodes and nodes[-1].op_type in ("Softmax", "LogSoftmax"):
        return nodes[-1].input[0], nodes[-1]
    return result, None


def _operators(node: NodeProto) -> Mapping[str, Callable[[Node], View | Array]]:
    return OPERATORS if is_standard(node) else ML_OPERATORS if node.domain == ML else {}


def _check_operators(file: OnnxFile, nodes: Sequence[NodeProto]) -> None:
    """Name all the foreign nodes at once, so that they need not be found one export at a time."""
    varying, foreign = varying_values(nodes, file.input_names), []
    for node in nodes:
        varies = not varying.isdisjoint(node.input)
        known = _operators(node) if varies else FOLDED if is_standard(node) else ()
        if node.op_type not in known:
            foreign.append(_described(node))
    if foreign:
        more = f" and {len(foreign) - MOST_NAMED} more" * (len(foreign) > MOST_NAMED)
        raise DataError(
            f"{file.path}: cannot import {', '.join(foreign[:MOST_NAMED])}{more}: the language has "
            "no such operation. It has linear, convolution, pooling, flatten, add, concat, batch "
            "norm, ReLU, leaky ReLU, clip, tanh, sigmoid and GELU"
        )


def _fold(node: NodeProto, feeds: dict[str, Any], opset: int) -> Any:
    """A constant node's value. It is put in a graph, as only there is the opset heeded."""
    graph = helper.make_graph([node], "", [], [helper.make_empty_tensor_value_info(node.output[0])])
    (value,) = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
    return value


def _described(node: NodeProto) -> str:
    return f"the {ascii(node.op_type)[1:-1]} node {node.name or next(iter(node.output), '')!r}"
