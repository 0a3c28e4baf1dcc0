"""What each ONNX operator does to a `View`. A view's shape leaves out the batch axis."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from diffpc_compiler.data.samples import Array
from diffpc_compiler.interop import terms
from diffpc_compiler.interop.terms import Pads, Sizes, Unsupported
from diffpc_compiler.interop.views import Sliding, View
from diffpc_compiler.network import GELU, Activation, Clip, HardTanh, LeakyReLU, ReLU, Sigmoid, Tanh

LARGEST = float(np.finfo(np.float32).max)
"""What exporters write for no bound."""
SAME = (b"SAME_UPPER", b"SAME_LOWER")


@dataclass(frozen=True)
class Node:
    """A node that depends on the input. Each of its inputs is a view, a constant or None."""

    inputs: Sequence[View | Array | None]
    attributes: Mapping[str, Any]
    batch: int

    @property
    def x(self) -> View:
        if not isinstance(self.inputs[0], View):
            raise Unsupported("its first input is a constant, and must be the data")
        return self.inputs[0]

    def get(self, name: str, default: Any = None, *, at: int | None = None) -> Any:
        """An attribute or else the constant input `at`, which is where later opsets put it."""
        value = self.inputs[at] if at is not None and at < len(self.inputs) else None
        if isinstance(value, View):
            raise Unsupported(f"its {name} depends on the input, and must be a constant")
        return self.attributes.get(name, default if value is None else value)

    def floats(self, name: str, at: int, default: float = math.nan) -> Array:
        return np.asarray(self.get(name, default, at=at), np.float64)

    def axes(self, values: Any, added: int = 0) -> list[int]:
        return sorted(int(axis) % (len(self.x.shape) + 1 + added) for axis in np.ravel(values))


def _dense(x: View, weight: Array) -> View:
    """A matrix on the last axis. On a map's channels, that is a convolution with a kernel of 1."""
    if len(x.shape) > 1 and weight.shape[1:] == x.shape[-1:] and x.has_channels_along([-1]):
        ones = (1,) * (len(x.shape) - 1)
        sliding, kernel, stride, pads = _sliding(x.moved(-1, 0), ones, ones, ((0, 0),) * len(ones))
        weight, bias = weight.reshape(*weight.shape, *kernel), np.zeros(len(weight))
        return sliding.result(terms.conv(x.term, weight, bias, stride, pads, 1)).moved(0, -1)
    if weight.shape[1:] != x.shape:
        raise Unsupported(
            f"it applies a matrix of {list(weight.shape)} to {list(x.shape)}. "
            "Flatten each sample first"
        )
    columns = weight[:, np.argsort(x.index)]
    return View.of(terms.dense(terms.flatten(x.term), columns, np.zeros(len(weight))))


def _gemm(node: Node) -> View:
    if node.get("transA"):
        raise Unsupported("it transposes the batch")
    weight = node.floats("matrix", 1) * node.get("alpha", 1.0)
    product = _dense(node.x, np.atleast_2d(weight if node.get("transB") else weight.T))
    return product.affine(1.0, node.floats("bias", 2, 0) * node.get("beta", 1.0))


def _linear_regressor(node: Node) -> View:
    if node.get("post_transform", b"NONE") != b"NONE":
        raise Unsupported(f"its post_transform is {node.get('post_transform').decode()}")
    weight = np.reshape(node.get("coefficients"), (-1, node.x.term.size))
    return _dense(node.x, weight).affine(1.0, node.get("intercepts", 0.0))


def _added(views: Sequence[View]) -> View:
    first, parts = views[0], [view.term for view in views]
    if any(view.shape != first.shape for view in views):
        shapes = " and ".join(str(list(view.shape)) for view in views)
        raise Unsupported(f"its operands have the shapes {shapes}, and nothing is broadcast")
    if not all(np.array_equal(view.index, first.index) for view in views):
        raise Unsupported("its operands are transposed in different ways")
    if any(part.shape != first.term.shape for part in parts):
        parts = list(map(terms.flatten, parts))
    return first.holding(terms.join("+", parts))


def _sum(signs: tuple[int, int], node: Node) -> View:
    parts, constant = [], np.zeros(())
    for at, value in enumerate(node.inputs):
        if isinstance(value, View):
            parts.append(value.affine(signs[at > 0], 0.0))
        else:
            constant = constant + signs[at > 0] * node.floats("operand", at)
    return (_added(parts) if len(parts) > 1 else parts[0]).affine(1.0, constant)


def _mul(node: Node) -> View:
    at = int(isinstance(node.inputs[0], View))
    factor, view = node.floats("factor", at), node.inputs[1 - at]
    assert isinstance(view, View)
    return view.affine(factor, 0.0)


def _batch_norm(node: Node) -> View:
    if node.get("training_mode"):
        raise Unsupported("it uses each batch's statistics. Call model.eval() before exporting")
    shape = (-1, *[1] * (len(node.x.shape) - 1))
    gain, bias, mean, variance = (node.floats("statistic", at).reshape(shape) for at in range(1, 5))
    scale = gain / np.sqrt(variance + node.get("epsilon", 1e-5))
    return node.x.affine(scale, bias - mean * scale)


def _scaler(node: Node) -> View:
    scale = np.array(node.get("scale", 1.0))
    return node.x.affine(scale, -scale * node.get("offset", 0.0))


def _activate(activation: Activation, node: Node) -> View:
    return node.x.holding(terms.activate(node.x.term, activation))


def _clip(node: Node) -> View:
    low, high = node.floats("min", 1, -math.inf).item(), node.floats("max", 2, math.inf).item()
    if low == 0 and high >= LARGEST:
        return _activate(ReLU(), node)
    if not -LARGEST < low <= 0 < high < LARGEST:
        raise Unsupported(
            f"it clips to [{low:g}, {high:g}], and a clip must start at 0, or at a finite bound "
            "below 0 and end at one above"
        )
    return _activate(HardTanh(low, high) if low else Clip(high), node)


def _leaky_relu(node: Node) -> View:
    slope = float(str(np.float32(node.get("alpha", 0.01))))  # its shortest decimal
    if not 0 <= slope <= 1:
        raise Unsupported(f"its slope is {slope:g}, and must be from 0 to 1")
    return _activate(LeakyReLU(slope), node)


def _gelu(node: Node) -> View:
    if node.get("approximate", b"none") != b"none":
        raise Unsupported("it is approximated by tanh. Export it with approximate='none'")
    return _activate(GELU(), node)


def _stated_geometry(node: Node, axes: int) -> tuple[Sizes, Pads]:
    stride, pads = tuple(node.get("strides", [1] * axes)), node.get("pads", [0] * 2 * axes)
    if min(stride) < 1 or min(pads) < 0:
        raise Unsupported("its stride is below 1, or its padding below 0")
    return stride, tuple(zip(pads[:axes], pads[axes:], strict=True))


def _geometry(node: Node, kernel: Sizes) -> tuple[Sizes, Pads]:
    stride, pads = _stated_geometry(node, len(kernel))
    if (mode := node.get("auto_pad")) not in SAME:
        return stride, pads
    sizes = zip(node.x.shape[1:], kernel, stride, strict=True)
    totals = [max(0, (size - 1) // step * step + taps - size) for size, taps, step in sizes]
    before = [(total + (mode == b"SAME_LOWER")) // 2 for total in totals]
    return stride, tuple((a, total - a) for a, total in zip(before, totals, strict=True))


def _transposed_geometry(node: Node, kernel: Sizes) -> tuple[Sizes, Pads]:
    """Its pads are what comes off each end of the result, less any output padding."""
    (stride, pads), mode = _stated_geometry(node, len(kernel)), node.get("auto_pad")
    sizes, extra = np.array(node.x.shape[1:]), np.array(node.get("output_padding", 0))
    before, after = np.transpose(pads)
    if mode in SAME or node.get("output_shape"):
        total = (sizes - 1) * stride + kernel + extra - node.get("output_shape", sizes * stride)
        before = (total + (mode != b"SAME_UPPER")) // 2
        after = total - before
        if before.min() < 0:
            raise Unsupported("its output's shape needs padding below 0. Give it explicit pads")
    return stride, tuple(zip(before.tolist(), (after - extra).tolist(), strict=True))


def _sliding(
    x: View, kernel: Sizes, stride: Sizes, pads: Pads
) -> tuple[Sliding, Sizes, Sizes, Pads]:
    """The window's geometry along the axes of the view's term."""
    sliding = Sliding.over(x, [size > 1 or any(p) for size, p in zip(kernel, pads, strict=True)])
    return sliding, sliding.pick(kernel, 1), sliding.pick(stride, 1), sliding.pick(pads, (0, 0))


def _undilated(node: Node) -> Array:
    """A convolution's weight, with zeros in the gaps of its dilation."""
    weight = node.floats("weight", 1)
    gaps = node.get("dilations", [1] * (weight.ndim - 2))
    kernel = tuple((size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], gaps, strict=True))
    spread = np.zeros(weight.shape[:2] + kernel)
    spread[tuple(slice(None, None, gap) for gap in [1, 1, *gaps])] = weight
    return spread


def _conv(node: Node, *, transposed: bool = False) -> View:
    weight, groups = _undilated(node), node.get("group", 1)
    geometry, make, filters = (
        (_transposed_geometry, terms.conv_transpose, weight.shape[1] * groups)
        if transposed
        else (_geometry, terms.conv, len(weight))
    )
    bias, kernel = np.broadcast_to(node.floats("bias", 2, 0), filters), weight.shape[2:]
    sliding, kernel, stride, pads = _sliding(node.x, kernel, *geometry(node, kernel))
    weight = weight.reshape(*weight.shape[:2], *kernel)
    return sliding.result(make(node.x.term, weight, bias, stride, pads, groups))


def _pool(op: str, node: Node) -> View:
    kernel = tuple(node.get("kernel_shape"))
    stride, pads = _geometry(node, kernel)
    if max(node.get("dilations", [1])) > 1:
        raise Unsupported("a pool cannot be dilated")
    if op == "avgpool" and np.any(pads) and not node.get("count_include_pad"):
        raise Unsupported("it leaves padding out of the mean. Use count_include_pad=True")
    axes = zip(node.x.shape[1:], kernel, stride, pads, strict=True)
    if node.get("ceil_mode") and any((n + sum(p) - k) % s for n, k, s, p in axes):
        raise Unsupported("its last window hangs over the edge. Use ceil_mode=False")
    sliding, kernel, stride, pads = _sliding(node.x, kernel, stride, pads)
    return sliding.result(terms.pool(op, node.x.term, kernel, stride, pads))


def _pooled(op: str, x: View, axes: Sequence[int], *, keep: bool) -> View:
    """The mean or maximum over these axes of a sample, which must leave only its channels."""
    kept = [at for at in range(len(x.shape)) if at not in axes]
    if min(axes, default=-1) < 0 or not kept or not x.has_channels_along(kept):
        raise Unsupported("it must reduce every axis but the batch and the channels, and no other")
    kernel = x.term.shape[1:]
    pooled = terms.pool(op, x.term, kernel, kernel, ((0, 0),) * len(kernel)) if kernel else x.term
    shape = [size if at in kept else 1 for at, size in enumerate(x.shape) if keep or at in kept]
    return View.of(pooled, tuple(shape))


def _global_pool(op: str, node: Node) -> View:
    return _pooled(op, node.x, range(1, len(node.x.shape)), keep=True)


def _reduce(op: str, node: Node) -> View:
    axes = [axis - 1 for axis in node.axes(node.get("axes", [], at=1))]
    return _pooled(op, node.x, axes, keep=node.get("keepdims", 1))


def _pad(node: Node) -> View:
    rank, amounts = len(node.x.shape) + 1, np.reshape(node.get("pads", at=1), (2, -1))
    pads = np.zeros((rank, 2), np.int64)
    pads[list(node.get("axes", range(rank), at=3))] = amounts.T
    if not pads.any():
        return node.x
    channels = 0 if node.x.has_channels_along([0]) else rank - 2
    zeros = node.get("mode", b"constant") == b"constant" and not node.floats("value", 2, 0).any()
    if not zeros or pads[[0, 1 + channels]].any() or pads.min() < 0:
        raise Unsupported("padding must add zeros, and neither to the batch nor to the channels")
    ends = [(before, after) for before, after in np.delete(pads, [0, 1 + channels], 0).tolist()]
    sliding = Sliding.over(node.x.moved(channels, 0), list(map(any, ends)))
    return sliding.result(terms.pad(node.x.term, sliding.pick(ends, (0, 0)))).moved(0, channels)


def _concat(node: Node) -> View:
    views = [value for value in node.inputs if isinstance(value, View)]
    axis = node.axes(node.get("axis"))[0] - 1 if len(views) == len(node.inputs) else -1
    views = [v.holding(terms.flatten(v.term)) if len(v.shape) == 1 else v for v in views]
    if axis < 0 or not all(len(v.shape) == 1 or v.has_channels_along([axis]) for v in views):
        raise Unsupported("it must join layers along their channels, which is axis 1 in PyTorch")
    starts = np.cumsum([0, *(view.term.size for view in views[:-1])])
    joined = terms.join("concat", [view.term for view in views])
    indices = [view.index + start for view, start in zip(views, starts, strict=True)]
    return View(joined, np.concatenate(indices, axis))


def _transpose(node: Node) -> View:
    batch, *axes = node.get("perm", range(len(node.x.shape), -1, -1))
    if batch:
        raise Unsupported("it moves the batch axis")
    return node.x.rearranged(node.x.index.transpose([axis - 1 for axis in axes]))


def _as_strided(node: Node) -> View:
    index, places = node.x.index.ravel(), np.asarray(node.get("indices", at=1))
    own = places.reshape(node.batch, -1) - np.arange(node.batch)[:, None] * index.size
    if (
        len(places) != node.batch
        or (own != own[0]).any()
        or sorted(own[0]) != list(range(index.size))
    ):
        raise Unsupported("it must keep each of a sample's values once")
    return node.x.rearranged(index[places[0]])


def _reshaped(node: Node, sizes: Sequence[int]) -> View:
    index, shape = node.x.index, tuple(sizes[1:])
    if not shape and index.size == 1:  # a regression's squeezed output
        shape = (1,)
    if sizes[0] != node.batch or math.prod(shape) != index.size or min(shape) < 1:
        raise Unsupported("it moves values across the batch axis")
    return node.x.rearranged(index.reshape(shape))


def _reshape(node: Node) -> View:
    old = (node.batch, *node.x.shape)
    sizes = [int(size) or old[axis] for axis, size in enumerate(node.get("shape", at=1))]
    rest = math.prod(old) // abs(math.prod(sizes))
    return _reshaped(node, [rest if size == -1 else size for size in sizes])


def _flatten(node: Node) -> View:
    old, axis = (node.batch, *node.x.shape), node.get("axis", 1)
    return _reshaped(node, [math.prod(old[:axis]), math.prod(old[axis:])])


def _squeeze(node: Node) -> View:
    old = (node.batch, *node.x.shape)
    ones = [axis for axis, size in enumerate(old) if size == 1 and axis]
    axes = node.axes(node.get("axes", ones, at=1))
    return _reshaped(node, [size for axis, size in enumerate(old) if axis not in axes])


def _unsqueeze(node: Node) -> View:
    sizes, axes = [node.batch, *node.x.shape], np.ravel(node.get("axes", at=1))
    for axis in node.axes(axes, added=len(axes)):
        sizes.insert(axis, 1)
    return _reshaped(node, sizes)


def _cast(node: Node) -> View:
    if node.get("to") not in (1, 10, 11, 16):  # TensorProto's four kinds of float
        raise Unsupported("it casts to a type that is not a float")
    return node.x


def _shape(node: Node) -> Array:
    return np.array([node.batch, *node.x.shape][node.get("start") : node.get("end")], np.int64)


OPERATORS: dict[str, Callable[[Node], View | Array]] = {
    "Gemm": _gemm,
    "MatMul": _gemm,
    "Conv": _conv,
    "ConvTranspose": partial(_conv, transposed=True),
    "BatchNormalization": _batch_norm,
    "Add": partial(_sum, (1, 1)),
    "Sum": partial(_sum, (1, 1)),
    "Sub": partial(_sum, (1, -1)),
    "Mul": _mul,
    "Div": lambda node: node.x.affine(1 / node.floats("divisor", 1), 0.0),
    "Relu": partial(_activate, ReLU()),
    "Clip": _clip,
    "LeakyRelu": _leaky_relu,
    "Tanh": partial(_activate, Tanh()),
    "Sigmoid": partial(_activate, Sigmoid()),
    "Gelu": _gelu,
    "MaxPool": partial(_pool, "maxpool"),
    "AveragePool": partial(_pool, "avgpool"),
    "GlobalMaxPool": partial(_global_pool, "maxpool"),
    "GlobalAveragePool": partial(_global_pool, "avgpool"),
    "ReduceMax": partial(_reduce, "maxpool"),
    "ReduceMean": partial(_reduce, "avgpool"),
    "Pad": _pad,
    "Concat": _concat,
    "Transpose": _transpose,
    "AsStrided": _as_strided,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Identity": lambda node: node.x,
    "Dropout": lambda node: node.x,
    "Cast": _cast,
    "Shape": _shape,
}
ML_OPERATORS: dict[str, Callable[[Node], View | Array]] = {
    "Scaler": _scaler,
    "LinearRegressor": _linear_regressor,
}
"""Those of the domain `ai.onnx.ml`."""
