"""Rewrites of an ONNX graph that keep its value, and bring it nearer to the language."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

MONOTONIC = ("Relu", "Clip", "LeakyRelu", "Tanh", "Sigmoid")


def varying_values(nodes: Sequence[NodeProto], sources: Iterable[str]) -> set[str]:
    """The values that depend on more of the inputs than their shapes."""
    varying = set(sources)
    for node in nodes:
        if node.op_type != "Shape" and not varying.isdisjoint(node.input):
            varying.update(filter(None, node.output))
    return varying


def activations_first(nodes: Sequence[NodeProto], uses: Counter[str]) -> list[NodeProto]:
    """relu(maxpool(x)) = maxpool(relu(x)), and the second takes one layer fewer."""
    ordered: list[NodeProto] = []
    pools = {node.output[0]: node for node in nodes if node.op_type == "MaxPool"}
    measured = {node.input[0] for node in nodes if node.op_type == "Shape"}
    for node in nodes:
        ordered.append(node)
        between = node.input[0] if node.op_type in MONOTONIC else ""
        if between in pools and uses[between] == 1 and between not in measured:
            pool = pools[between]
            ordered.remove(pool)
            ordered.append(pool)
            node.input[0], pool.input[0] = pool.input[0], between
            node.output[0], pool.output[0] = between, node.output[0]
    return ordered


def fuse_strided(
    nodes: Sequence[NodeProto], tensors: Mapping[str, Any], sources: Iterable[str]
) -> None:
    """Turn each `Gather` from a whole batch made flat into an `AsStrided`, which it stands for.

    PyTorch writes these after a pool if the example input has its channels last in memory.
    """
    flat = {
        node.output[0]: node.input[0]
        for node in nodes
        if node.op_type == "Reshape" and np.array_equal(tensors.get(node.input[-1], 0), [-1])
    }
    varying = varying_values(nodes, sources)
    for node in nodes:
        if node.op_type == "Gather" and flat.get(node.input[0]) in varying:
            node.op_type, node.input[0] = "AsStrided", flat[node.input[0]]


def fuse_gelus(nodes: Sequence[NodeProto], tensors: Mapping[str, Any]) -> None:
    """Turn each x · (1 + erf(x / √2)) / 2 into a `Gelu`, which opsets before 20 lack."""
    values = _Values(nodes, tensors)
    for node in nodes:
        factors, gain = values.product(node.output[0]) if node.op_type == "Mul" else ([], 1.0)
        if gain == 0.5 and len(factors) == 2:
            for x, gate in permutations(factors):
                if values.is_gate(gate, x):
                    node.CopyFrom(helper.make_node("Gelu", [x], node.output, node.name))


class _Values:
    """How each of a graph's values is computed."""

    def __init__(self, nodes: Sequence[NodeProto], tensors: Mapping[str, Any]) -> None:
        self._makers = {name: node for node in nodes for name in node.output}
        self._uses = Counter(name for node in nodes for name in node.input)
        constants = {
            node.output[0]: numpy_helper.to_array(attribute.t)
            for node in nodes
            for attribute in node.attribute
            if (node.op_type, attribute.name) == ("Constant", "value")
        }
        self._scalars = {n: a.item() for n, a in (constants | dict(tensors)).items() if a.size == 1}

    def product(self, name: str, depth: int = 2) -> tuple[list[str], float]:
        """The value's variable factors and its constant one, through `depth` operations."""
        if name in self._scalars:
            return [], self._scalars[name]
        if depth and (operands := self._operands(name, "Mul")):
            (a, p), (b, q) = (self.product(n, (depth - 1) * (self._uses[n] == 1)) for n in operands)
            return a + b, p * q
        if depth and (operands := self._operands(name, "Div")) and self._scalars.get(operands[1]):
            return [operands[0]], 1 / self._scalars[operands[1]]
        return [name], 1.0

    def is_gate(self, name: str, x: str) -> bool:
        """Whether the value is 1 + erf(x / √2)."""
        terms = self._operands(name, "Add")
        found = [self.product(inner) for term in terms for inner in self._operands(term, "Erf")]
        return 1 in map(self._scalars.get, terms) and any(
            factors == [x] and math.isclose(gain, 0.5**0.5, rel_tol=1e-6) for factors, gain in found
        )

    def _operands(self, name: str, op: str) -> Sequence[str]:
        node = self._makers.get(name)
        return node.input if node and node.op_type == op else ()
