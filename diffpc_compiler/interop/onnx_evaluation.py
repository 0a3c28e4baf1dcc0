"""Running an ONNX file as it stands, to check an import against it.

It uses ONNX's reference evaluator, and nothing that the import is made with. Five operators are
replaced: its pools loop over windows in Python, its ConvTranspose does too and is wrong with
groups, its batch norm of opsets 9 to 13 mixes in the batch's own statistics, and its older releases
have no Gelu for a graph without types.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from diffpc_compiler.data.samples import Array
from diffpc_compiler.errors import DataError
from diffpc_compiler.interop.onnx_file import OnnxFile, is_standard, needed

MOST_VALUES = 1 << 17
"""In a batch of inputs, since the evaluator keeps every node's result."""


def run_onnx(file: OnnxFile, inputs: Sequence[Array]) -> list[Array]:
    """Each output, `[N, size]`, for inputs in the file's own order, shapes and units."""
    ends = [helper.make_empty_tensor_value_info(name) for name in file.outputs.values()]
    graph = helper.make_graph(needed(file.model.graph.node, file.outputs.values()), "", [], ends)
    opsets = {"" if is_standard(e) else e.domain: e.version for e in file.model.opset_import}
    count, width = len(inputs[0]), sum(x[0].size for x in inputs)
    size, batches = file.batch or min(count, max(1, MOST_VALUES // width)), []
    try:
        evaluator = ReferenceEvaluator(
            graph, opsets, new_ops=[MaxPool, AveragePool, ConvTranspose, BatchNormalization, Gelu]
        )
        for start in range(0, count, size):
            feeds = {
                end.name: x.take(range(start, start + size), axis=0, mode="wrap").astype(end.dtype)
                for end, x in zip(file.inputs, inputs, strict=True)
            }
            with np.errstate(all="ignore"):
                outputs = evaluator.run(None, {**file.constants, **feeds})
            batches.append([np.reshape(output, (size, -1)) for output in outputs])
    except Exception as error:  # an operator may raise anything on a graph that is malformed
        cause = str(error).partition("\n")[0]
        raise DataError(f"{file.path}: ONNX's own evaluator cannot run it: {cause}") from None
    return [np.concatenate(parts, dtype=np.float64)[:count] for parts in zip(*batches, strict=True)]


def _windows(x: Array, outside: float, options: dict[str, Any]) -> Array:
    """What each tap of a pool sees, `[taps, N, channels, *grid]`."""
    kernel = np.array(options["kernel_shape"])
    count, mode = len(kernel), options["auto_pad"]
    strides = np.array(options["strides"] or [1] * count)
    pads = np.reshape(options["pads"] or [0] * 2 * count, (2, count))
    if mode in ("SAME_UPPER", "SAME_LOWER"):
        total = ((-(-np.array(x.shape[2:]) // strides) - 1) * strides + kernel - x.shape[2:]).clip(
            0
        )
        pads = np.array([total // 2, total - total // 2])[:: 1 if mode == "SAME_UPPER" else -1]
    padded = np.pad(x, [(0, 0), (0, 0), *pads.T], constant_values=outside)
    windows = sliding_window_view(padded, tuple(kernel), tuple(range(2, x.ndim)))
    chosen = windows[(slice(None), slice(None), *(slice(None, None, step) for step in strides))]
    return np.stack([chosen[(..., *tap)] for tap in np.ndindex(*kernel)])


class MaxPool(OpRun):
    def _run(self, x: Array, **options: Any) -> tuple[Array]:
        return (_windows(x, -np.inf, options).max(axis=0),)


class AveragePool(OpRun):
    def _run(self, x: Array, **options: Any) -> tuple[Array]:
        counted = _windows(np.ones_like(x[:1, :1]), options.get("count_include_pad") or 0, options)
        return (_windows(x, 0, options).sum(axis=0) / counted.sum(axis=0),)


class ConvTranspose(OpRun):
    def _run(
        self, x: Array, weight: Array, bias: Array | None = None, **options: Any
    ) -> tuple[Array]:
        sizes, kernel, mode = np.array(x.shape[2:]), weight.shape[2:], options["auto_pad"]
        count, groups = len(kernel), options["group"]
        strides, gaps = (
            np.array(options[name] or [1] * count) for name in ("strides", "dilations")
        )
        reach = (sizes - 1) * strides + 1
        whole = reach + np.subtract(kernel, 1) * gaps + (options["output_padding"] or 0)
        first, last = np.reshape(options["pads"] or [0] * 2 * count, (2, count))
        shape = whole - first - last
        if options["output_shape"] or mode in ("SAME_UPPER", "SAME_LOWER"):
            shape = np.array(options["output_shape"] or sizes * strides)
            first = (whole - shape) // 2 if mode == "SAME_UPPER" else -((shape - whole) // 2)
        sides = np.maximum(whole, first + shape)
        y: Any = np.zeros((len(x), groups * weight.shape[1], *sides), x.dtype)
        maps = x.reshape(len(x), groups, -1, sizes.prod())
        for tap in np.ndindex(*kernel):
            matrices = weight[(..., *tap)].reshape(groups, -1, weight.shape[1]).swapaxes(1, 2)
            pixels = map(slice, gaps * tap, gaps * tap + reach, strides)
            y[(..., *pixels)] += (matrices @ maps).reshape(len(x), -1, *sizes)
        y = y[(..., *map(slice, first, first + shape))]
        return (y if bias is None else y + bias.reshape(-1, *[1] * count),)


class BatchNormalization(OpRun):
    def _run(self, x: Array, *statistics: Array, **options: Any) -> tuple[Array]:
        gain, bias, mean, variance = (each.reshape(-1, *[1] * (x.ndim - 2)) for each in statistics)
        return (
            ((x - mean) / np.sqrt(variance + options["epsilon"]) * gain + bias).astype(x.dtype),
        )


class Gelu(OpRun):
    def _run(self, x: Array, **options: Any) -> tuple[Array]:
        gate = np.vectorize(math.erf, [float])(x / math.sqrt(2))  # an import refuses the tanh form
        return ((x * (1 + gate) / 2).astype(x.dtype),)
