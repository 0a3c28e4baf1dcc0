"""Graphs in the forms that PyTorch's two exporters emit, against ONNX's own evaluator."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from diffpc_compiler.errors import DataError
from diffpc_compiler.interop.onnx_import import import_onnx

X = np.random.default_rng(0).random((3, 2, 6, 6), np.float32)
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


def written(folder, build, batch="n", **saving):
    g = Graph()
    ends = [("x", [batch, 2, 6, 6]), (build(g), [])]
    x, y = ([helper.make_tensor_value_info(n, TensorProto.FLOAT, shape)] for n, shape in ends)
    graph = helper.make_graph(g.nodes, "g", x, y, g.tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    onnx.save(model, folder / "m.onnx", **saving)
    return folder / "m.onnx"


FORMS = {
    "gemm": (0, lambda g: g.Gemm(g.Flatten("x"), (5, 72), (5,), transB=1, alpha=2.0, beta=0.5)),
    "matmul": (0, lambda g: g.Add((5,), g.MatMul(g.view("x"), g.Identity((72, 5))))),
    "relu6": (1, lambda g: g.Dropout(g.Clip(g.Mul(g.conv(), 9.0), 0.0, 6.0))),
    "hardtanh": (1, lambda g: g.Clip(g.conv(), -0.5, 1.0)),
    "leaky relu": (1, lambda g: g.LeakyRelu(g.MaxPool(g.conv(), **POOL, **PADS), alpha=0.2)),
    "tanh of sigmoid": (2, lambda g: g.Tanh(g.Sigmoid(g.conv()))),
    "gelu after pool": (2, lambda g: g.Gelu(g.MaxPool(g.conv(), **POOL))),
    "gelu, halved last": (1, lambda g: g.Mul(g.Mul(h := g.conv(), g.gate(h)), g.half())),
    "gelu, gate halved": (1, lambda g: g.Mul(h := g.conv(), g.Mul(0.5, g.gate(h)))),
    "gelu, halved first": (1, lambda g: g.Mul(g.gate(h := g.conv()), g.Mul(h, 0.5))),
    "relu after pool": (1, lambda g: g.Relu(g.MaxPool(g.conv(), **POOL))),
    "norm after conv": (0, lambda g: g.norm(g.conv())),
    "norm after sum": (0, lambda g: g.norm(g.Add(g.conv(), g.conv()))),
    "norm after concat": (0, lambda g: g.norm(g.Concat(g.conv(), g.conv(), axis=1), 4)),
    "norm before conv": (1, lambda g: g.Conv(g.norm(g.relu()), (4, 1, 3, 3), group=2)),
    "norm before dense": (1, lambda g: g.MatMul(g.view(g.norm(g.relu())), (32, 3))),
    "norm before padding": (2, lambda g: g.conv(g.norm(g.relu()), **PADS)),
    "norm before maxpool": (2, lambda g: g.MaxPool(g.norm(g.relu()), **POOL)),
    "normalised input": (0, lambda g: g.conv(g.Div(g.Sub("x", (2, 1, 1)), 0.3))),
    "skip": (1, lambda g: g.Add(g.conv(h := g.conv(), **PADS), h)),
    "gain on a branch": (1, lambda g: g.Add(g.Mul(g.conv(h := g.relu(), **PADS), 0.177), h)),
    "gain on a sum": (1, lambda g: g.Div(g.Div(g.Add(g.conv(h := g.relu(), **PADS), h), 3.0), 2.0)),
    "negated skip": (1, lambda g: g.Sub(g.conv(h := g.relu(), **PADS), h)),
    "global pool": (1, lambda g: g.Flatten(g.GlobalAveragePool(g.relu()))),
    "mean": (1, lambda g: g.ReduceMean(g.relu(), [-1, -2], keepdims=0)),
    "pad": (1, lambda g: g.AveragePool(g.Pad(g.relu(), [0, 0, 1, 1] * 2), **POOL)),
    "two pools": (2, lambda g: g.AveragePool(g.MaxPool(g.relu(), **POOL), **POOL)),
    "uneven": (0, lambda g: g.conv(pads=[0, 1, 2, 0], strides=[2, 1], dilations=[1, 2])),
    "same": (0, lambda g: g.Conv("x", (2, 2, 2, 2), auto_pad="SAME_UPPER")),
    "shaped input": (0, lambda g: g.Conv(g.Reshape("x", [-1, 8, 9]), (2, 8, 3))),
}


@pytest.mark.parametrize("batch", ["n", 3])
@pytest.mark.parametrize("form", FORMS)
def test_the_import_computes_the_same(tmp_path, form, batch):
    hidden, build = FORMS[form]
    path = written(tmp_path, build, batch)
    model = import_onnx(path, classifier=False).model
    expected = ReferenceEvaluator(str(path)).run(None, {"x": X})[0]
    np.testing.assert_allclose(model.predict(X.reshape(3, -1)), expected, atol=2e-5)
    assert len(model.network.layers) == hidden + 2


def test_a_scaled_skip_is_a_gain_with_no_weights(tmp_path):
    path = written(tmp_path, lambda g: g.Add(g.conv(h := g.relu(), **PADS), g.Mul(h, 0.3)))
    skip = import_onnx(path).model.network.into("y")[1]
    assert (skip.weight, skip.gain) == (None, 0.3)


def logits(g):
    return g.Gemm(g.view(g.relu()), (32, 5), (5,))


@pytest.mark.parametrize("classifier", [None, True, False])
@pytest.mark.parametrize(
    ("loss", "build"),
    [
        ("softmax", lambda g: g.Softmax(logits(g))),
        ("softmax", lambda g: g.LogSoftmax(logits(g))),
        ("sigmoid", lambda g: g.Identity(g.Sigmoid(logits(g)))),
        ("sigmoid", lambda g: g.Flatten(g.Sigmoid(g.conv(g.relu())))),
        ("sigmoid", lambda g: g.Squeeze(g.Sigmoid(g.MatMul(g.view(g.relu()), (32, 1))), [1])),
    ],
)
def test_a_last_softmax_or_sigmoid_is_the_output_s(tmp_path, loss, build, classifier):
    path = written(tmp_path, build)
    imported = import_onnx(path, classifier=classifier)
    network = imported.model.network
    assert (network.output.loss.name, len(network.hidden), imported.scale) == (loss, 1, None)
    expected = ReferenceEvaluator(str(path)).run(None, {"x": X})[0].reshape(3, -1)
    expected = np.exp(expected) if imported.last == "LogSoftmax" else expected
    np.testing.assert_allclose(imported.model.predict(X), expected, atol=1e-5)


def test_logits_become_scores_in_the_same_order(tmp_path):
    path = written(tmp_path, logits)
    found = ReferenceEvaluator(str(path)).run(None, {"x": X})[0]
    imported = import_onnx(path, x=X)
    centred = found - found.mean(axis=1, keepdims=True)
    assert 0 < imported.scale < 0.5
    np.testing.assert_allclose(imported.model.predict(X), imported.scale * centred + 0.2, atol=1e-5)


def test_large_weights_get_a_rate_at_which_relaxation_is_stable(tmp_path):
    path = written(tmp_path, lambda g: g.Mul(g.MatMul(g.view(g.relu()), (32, 5)), 10.0))
    assert import_onnx(path).scale < 0.1  # logits are known by their size, with no softmax
    model = import_onnx(path, classifier=False).model
    (top,), stiffness = model.network.hidden, np.linalg.norm(model.weights["y.weight"], 2) ** 2
    assert 0.2 < model.network.gamma(top) * stiffness * model.network.unweighted(top.name) < 0.8


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: g.Elu(g.Sin(g.conv())), "Sin node 'n1', the Elu node 'n2'"),
        (lambda g: g.Clip(g.conv(), 1.0, 2.0), r"Clip node 'n1'.*\[1, 2\]"),
        (lambda g: g.Clip(g.conv(), -1.0), r"Clip node 'n1'.*\[-1, inf\]"),
        (lambda g: g.LeakyRelu(g.conv(), alpha=-0.5), "slope is -0.5"),
        (lambda g: g.Gelu(g.conv(), approximate="tanh"), "approximate='none'"),
        (lambda g: g.Mul(g.Mul(h := g.conv(), g.gate(h, 2.0)), 0.5), "Erf node"),
        (lambda g: g.Mul(g.Mul(g.conv(), g.gate(g.conv())), 0.5), "Erf node"),
        (lambda g: g.Mul(g.conv(), g.conv()), "Mul node 'n2'.*constant"),
        (lambda g: g.AveragePool(g.conv(), **POOL, **PADS), "count_include_pad"),
        (lambda g: g.Concat(g.conv(), g.conv(), axis=2), "axis 1"),
        (lambda g: g.Reshape(g.conv(), [-1, 16]), "batch axis"),
        (lambda g: g.Softmax(g.conv()), "vector of classes"),
        (lambda g: g.Div(g.conv(), 0.0), "NaN"),
        (lambda g: g.Relu("x"), "weight"),
    ],
)
def test_what_cannot_be_taken_is_named(tmp_path, build, message):
    with pytest.raises(DataError, match=message):
        import_onnx(written(tmp_path, build))


def test_weights_in_another_file(tmp_path):
    path = written(tmp_path, Graph.conv)
    expected = import_onnx(path).model.weights
    written(tmp_path, Graph.conv, save_as_external_data=True, location="w", size_threshold=0)
    np.testing.assert_equal(import_onnx(path).model.weights, expected)
    (tmp_path / "w").unlink()
    with pytest.raises(DataError, match="another file"):
        import_onnx(path)


def test_cut_and_foreign_files_are_refused(tmp_path):
    path = written(tmp_path, Graph.relu)
    whole = path.read_bytes()
    for data in [b"input x: 3\n", b"PK\x03\x04", *(whole[:end] for end in range(len(whole)))]:
        path.write_bytes(data)
        with pytest.raises(DataError):
            import_onnx(path)
