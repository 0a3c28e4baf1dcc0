"""What each ONNX operator does to a `Term`. A term's shape leaves out the batch axis."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.interop import terms
from diffpc_compiler.interop.terms import Pads, Sizes, Term, Unsupported
from diffpc_compiler.network import GELU, Clip, HardTanh, LeakyReLU, ReLU, Sigmoid, Tanh

LARGEST = float(np.finfo(np.float32).max)
"""What exporters write for no bound."""


@dataclass(frozen=True)
class Node:
    """A node that depends on the input. Each of its inputs is a term, a constant or None."""

    inputs: Sequence[Term | Array | None]
    attributes: Mapping[str, Any]
    batch: int

    @property
    def x(self) -> Term:
        if not isinstance(self.inputs[0], Term):
            raise Unsupported("its first input is a constant, and must be the data")
        return self.inputs[0]

    def get(self, name: str, default: Any = None, *, at: int | None = None) -> Any:
        """An attribute or else the constant input `at`, which is where later opsets put it."""
        value = self.inputs[at] if at is not None and at < len(self.inputs) else None
        if isinstance(value, Term):
            raise Unsupported(f"its {name} depends on the input, and must be a constant")
        return self.attributes.get(name, default if value is None else value)

    def floats(self, name: str, at: int, default: float = math.nan) -> Array:
        return np.asarray(self.get(name, default, at=at), np.float64)

    def axes(self, values: Any, added: int = 0) -> list[int]:
        return sorted(int(axis) % (len(self.x.shape) + 1 + added) for axis in np.ravel(values))


def _per_channel(values: Array, shape: Sizes) -> Array:
    if values.ndim > len(shape) + 1 or (values.ndim > len(shape) and len(values) > 1):
        raise Unsupported(f"its constant of {list(values.shape)} varies over the batch")
    runs = np.broadcast_to(values, (1, *shape)).reshape(shape[0], -1)
    if not np.array_equal(runs, runs[:, :1].repeat(runs.shape[1], axis=1), equal_nan=True):
        raise Unsupported("its constant varies within a channel")
    return runs[:, 0]


def _affine(term: Term, scale: Any, shift: Any) -> Term:
    return terms.affine(term, *(_per_channel(np.asarray(v), term.shape) for v in (scale, shift)))


def _gemm(node: Node) -> Term:
    if node.get("transA"):
        raise Unsupported("it transposes the batch")
    weight = node.floats("matrix", 1) * node.get("alpha", 1.0)
    weight = np.atleast_2d(weight if node.get("transB") else weight.T)
    product = terms.dense(node.x, weight, np.zeros(len(weight)))
    return _affine(product, 1.0, node.floats("bias", 2, 0) * node.get("beta", 1.0))


def _sum(signs: tuple[int, int], node: Node) -> Term:
    parts, constant = [], np.zeros(())
    for at, value in enumerate(node.inputs):
        if isinstance(value, Term):
            parts.append(_affine(value, signs[at > 0], 0.0))
        else:
            constant = constant + signs[at > 0] * node.floats("operand", at)
    return _affine(terms.join("+", parts) if len(parts) > 1 else parts[0], 1.0, constant)


def _mul(node: Node) -> Term:
    at = int(isinstance(node.inputs[0], Term))
    factor, term = node.floats("factor", at), node.inputs[1 - at]
    assert isinstance(term, Term)
    return _affine(term, factor, 0.0)


def _batch_norm(node: Node) -> Term:
    if node.get("training_mode"):
        raise Unsupported("it uses each batch's statistics. Call model.eval() before exporting")
    gain, bias, mean, variance = (node.floats("statistic", at) for at in range(1, 5))
    scale = gain / np.sqrt(variance + node.get("epsilon", 1e-5))
    return terms.affine(node.x, scale, bias - mean * scale)


def _clip(node: Node) -> Term:
    low, high = node.floats("min", 1, -math.inf).item(), node.floats("max", 2, math.inf).item()
    if low == 0 and high >= LARGEST:
        return terms.activate(node.x, ReLU())
    if not -LARGEST < low <= 0 < high < LARGEST:
        raise Unsupported(
            f"it clips to [{low:g}, {high:g}], and a clip must start at 0, or at a finite bound "
            "below 0 and end at one above"
        )
    return terms.activate(node.x, HardTanh(low, high) if low else Clip(high))


def _leaky_relu(node: Node) -> Term:
    slope = float(str(np.float32(node.get("alpha", 0.01))))  # its shortest decimal
    if not 0 <= slope <= 1:
        raise Unsupported(f"its slope is {slope:g}, and must be from 0 to 1")
    return terms.activate(node.x, LeakyReLU(slope))


def _gelu(node: Node) -> Term:
    if node.get("approximate", b"none") != b"none":
        raise Unsupported("it is approximated by tanh. Export it with approximate='none'")
    return terms.activate(node.x, GELU())


def _geometry(node: Node, kernel: Sizes) -> tuple[Sizes, Pads]:
    axes, mode = len(kernel), node.get("auto_pad", b"NOTSET")
    stride, pads = tuple(node.get("strides", [1] * axes)), node.get("pads", [0] * 2 * axes)
    if min(stride) < 1 or min(pads) < 0:
        raise Unsupported("its stride is below 1, or its padding below 0")
    if mode not in (b"SAME_UPPER", b"SAME_LOWER"):
        return stride, tuple(zip(pads[:axes], pads[axes:], strict=True))
    sizes = zip(node.x.shape[1:], kernel, stride, strict=True)
    totals = [max(0, (size - 1) // step * step + taps - size) for size, taps, step in sizes]
    before = [(total + (mode == b"SAME_LOWER")) // 2 for total in totals]
    return stride, tuple((a, total - a) for a, total in zip(before, totals, strict=True))


def _conv(node: Node) -> Term:
    weight = node.floats("weight", 1)
    gaps = node.get("dilations", [1] * (weight.ndim - 2))
    kernel = tuple((size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], gaps, strict=True))
    spread = np.zeros(weight.shape[:2] + kernel)
    spread[tuple(slice(None, None, gap) for gap in [1, 1, *gaps])] = weight
    bias = np.broadcast_to(node.floats("bias", 2, 0), len(weight))
    return terms.conv(node.x, spread, bias, *_geometry(node, kernel), node.get("group", 1))


def _pool(op: str, node: Node) -> Term:
    kernel = tuple(node.get("kernel_shape"))
    stride, pads = _geometry(node, kernel)
    if max(node.get("dilations", [1])) > 1:
        raise Unsupported("a pool cannot be dilated")
    if op == "avgpool" and np.any(pads) and not node.get("count_include_pad"):
        raise Unsupported("it leaves padding out of the mean. Use count_include_pad=True")
    axes = zip(node.x.shape[1:], kernel, stride, pads, strict=True)
    if node.get("ceil_mode") and any((n + sum(p) - k) % s for n, k, s, p in axes):
        raise Unsupported("its last window hangs over the edge. Use ceil_mode=False")
    return terms.pool(op, node.x, kernel, stride, pads)


def _global_pool(op: str, node: Node) -> Term:
    kernel = node.x.shape[1:]
    return terms.pool(op, node.x, kernel, kernel, ((0, 0),) * len(kernel))


def _reduce(op: str, node: Node) -> Term:
    axes = node.axes(node.get("axes", [], at=1))
    if not axes or axes != list(range(2, len(node.x.shape) + 1)):
        raise Unsupported("it must reduce every axis after the channels, and no other")
    pooled = _global_pool(op, node)
    return pooled if node.get("keepdims", 1) else terms.flatten(pooled)


def _pad(node: Node) -> Term:
    rank, amounts = len(node.x.shape) + 1, np.reshape(node.get("pads", at=1), (2, -1))
    pads = np.zeros((rank, 2), np.int64)
    pads[list(node.get("axes", range(rank), at=3))] = amounts.T
    zeros = node.get("mode", b"constant") == b"constant" and not node.floats("value", 2, 0).any()
    if pads.any() and (not zeros or pads[:2].any() or pads.min() < 0):
        raise Unsupported("padding must add zeros, on the axes after the channels")
    return terms.pad(node.x, tuple((before, after) for before, after in pads[2:].tolist()))


def _concat(node: Node) -> Term:
    parts = [value for value in node.inputs if isinstance(value, Term)]
    if len(parts) < len(node.inputs) or node.axes(node.get("axis")) != [1]:
        raise Unsupported("it must join layers along their channels, which is axis 1")
    return terms.join("concat", parts)


def _reshaped(node: Node, sizes: Sequence[int]) -> Term:
    x, shape = node.x, tuple(sizes[1:])
    if not shape and x.size == 1:  # a regression's squeezed output
        shape = (1,)
    if sizes[0] != node.batch or math.prod(shape) != x.size or min(shape) < 1:
        raise Unsupported("it moves values across the batch axis")
    if shape == x.shape:
        return x
    if len(shape) == 1:
        return terms.flatten(x)
    inner = x.parts[0] if x.op == "flatten" else x
    if inner.shape == shape:
        return inner
    if inner.op == "input":
        return Term("input", shape)
    raise Unsupported(f"it turns {list(x.shape)} into {list(shape)}; a layer can only be flattened")


def _reshape(node: Node) -> Term:
    old = (node.batch, *node.x.shape)
    sizes = [int(size) or old[axis] for axis, size in enumerate(node.get("shape", at=1))]
    rest = math.prod(old) // abs(math.prod(sizes))
    return _reshaped(node, [rest if size == -1 else size for size in sizes])


def _flatten(node: Node) -> Term:
    old, axis = (node.batch, *node.x.shape), node.get("axis", 1)
    return _reshaped(node, [math.prod(old[:axis]), math.prod(old[axis:])])


def _squeeze(node: Node) -> Term:
    old = (node.batch, *node.x.shape)
    ones = [axis for axis, size in enumerate(old) if size == 1 and axis]
    axes = node.axes(node.get("axes", ones, at=1))
    return _reshaped(node, [size for axis, size in enumerate(old) if axis not in axes])


def _unsqueeze(node: Node) -> Term:
    sizes, axes = [node.batch, *node.x.shape], np.ravel(node.get("axes", at=1))
    for axis in node.axes(axes, added=len(axes)):
        sizes.insert(axis, 1)
    return _reshaped(node, sizes)


def _cast(node: Node) -> Term:
    if node.get("to") not in (1, 10, 11, 16):  # TensorProto's four kinds of float
        raise Unsupported("it casts to a type that is not a float")
    return node.x


def _shape(node: Node) -> Array:
    return np.array([node.batch, *node.x.shape][node.get("start") : node.get("end")], np.int64)


OPERATORS: dict[str, Callable[[Node], Term | Array]] = {
    "Gemm": _gemm,
    "MatMul": _gemm,
    "Conv": _conv,
    "BatchNormalization": _batch_norm,
    "Add": partial(_sum, (1, 1)),
    "Sum": partial(_sum, (1, 1)),
    "Sub": partial(_sum, (1, -1)),
    "Mul": _mul,
    "Div": lambda node: _affine(node.x, 1 / node.floats("divisor", 1), 0.0),
    "Relu": lambda node: terms.activate(node.x, ReLU()),
    "Clip": _clip,
    "LeakyRelu": _leaky_relu,
    "Tanh": lambda node: terms.activate(node.x, Tanh()),
    "Sigmoid": lambda node: terms.activate(node.x, Sigmoid()),
    "Gelu": _gelu,
    "MaxPool": partial(_pool, "maxpool"),
    "AveragePool": partial(_pool, "avgpool"),
    "GlobalMaxPool": partial(_global_pool, "maxpool"),
    "GlobalAveragePool": partial(_global_pool, "avgpool"),
    "ReduceMax": partial(_reduce, "maxpool"),
    "ReduceMean": partial(_reduce, "avgpool"),
    "Pad": _pad,
    "Concat": _concat,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Identity": lambda node: node.x,
    "Dropout": lambda node: node.x,
    "Cast": _cast,
    "Shape": _shape,
}
