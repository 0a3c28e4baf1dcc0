"""Small ONNX files, in the forms that exporters emit."""

import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from diffpc_compiler import cli

PADS = {"pads": [1] * 4}
POOL = {"kernel_shape": [2, 2], "strides": [2, 2]}


class Graph:
    """`g.Op(…)` adds a node. A tuple stands for random weights of that shape."""

    def __init__(self):
        self.nodes, self.tensors, self.random = [], [], np.random.default_rng(1)

    def __getattr__(self, op):
        def add(*inputs, **attributes):
            inputs, name = list(map(self.value, inputs)), f"n{len(self.nodes)}"
            self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
            return name

        return add

    def value(self, given):
        if isinstance(given, str):
            return given
        array = self.random.normal(0, 0.5, given) if isinstance(given, tuple) else np.array(given)
        array = array.astype(object) if array.dtype.kind == "U" else array
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.tensors.append(numpy_helper.from_array(array, f"t{len(self.tensors)}"))
        return self.tensors[-1].name

    def conv(self, x="x", **attributes):
        return self.Conv(x, (2, 2, 3, 3), (2,), **attributes)

    def relu(self):
        return self.Relu(self.conv())

    def norm(self, x, count=2):
        gains = np.linspace(-1, 2, count)
        return self.BatchNormalization(x, gains, (count,), (count,), gains**2 + 0.1)

    def gate(self, x, root=2**0.5):
        return self.Add(self.Erf(self.Div(x, root)), 1.0)

    def half(self):
        return self.Constant(value=numpy_helper.from_array(np.array(0.5, np.float32)))

    def view(self, x):
        zero = self.Constant(value=numpy_helper.from_array(np.array(0)))
        batch = self.Unsqueeze(self.Gather(self.Shape(x), zero), [0])
        return self.Reshape(x, self.Concat(batch, [-1], axis=0))


def written(folder, build, batch="n", *, shape=(2, 6, 6), dtype=np.float32, opset=20, **saving):
    """A file of the graph. `build` returns the name of its output, or a list of them."""
    g = Graph()
    outputs, kind = np.ravel(build(g)).tolist(), helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x = helper.make_tensor_value_info("x", kind, [batch, *shape])
    ys = [helper.make_tensor_value_info(name, TensorProto.FLOAT, []) for name in outputs]
    opsets = [helper.make_opsetid("ai.onnx.ml", 1), helper.make_opsetid("", opset)]
    model = helper.make_model(
        helper.make_graph(g.nodes, "g", [x], ys, g.tensors), opset_imports=opsets
    )
    onnx.save(model, folder / "m.onnx", **saving)
    return folder / "m.onnx"


def evaluated(path, x, output=None):
    return ReferenceEvaluator(str(path)).run(output and [output], {"x": x})[0]


def diffpc(monkeypatch, line):
    """What the command exits with."""
    monkeypatch.setattr(sys, "argv", ["diffpc", *line.split()])
    with pytest.raises(SystemExit) as stop:
        cli.diffpc()
    return stop.value.code
