"""Graphs in the forms that PyTorch's two exporters emit, against ONNX's own evaluator."""

import numpy as np
import pytest
from onnx_graphs import PADS, POOL, Graph, evaluated, written

from diffpc_compiler.errors import DataError
from diffpc_compiler.interop.onnx_import import import_onnx
from diffpc_compiler.interop.onnx_nodes import OPERATORS

X = np.random.default_rng(0).random((3, 2, 6, 6), np.float32)
HALVES = {"kernel_shape": [1, 3], "strides": [1, 3]}


def rows(g, maps):
    return g.Reshape(maps, [0, 2, -1])


def in_2d(g, pool):
    """A 1-D pool as PyTorch's default exporter writes it."""
    series = g.Relu(g.Conv(g.Reshape("x", [-1, 9, 8]), (4, 9, 3)))
    return g.Flatten(g.Squeeze(pool(g.Unsqueeze(series, [-2])), [-2]))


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
    "flatten(2).mean(2)": (1, lambda g: g.ReduceMean(rows(g, g.relu()), [2], keepdims=0)),
    "adaptive 1-D pool to 1": (1, lambda g: in_2d(g, lambda h: g.ReduceMean(h, [-1, -2]))),
    "adaptive 1-D pool to 2": (1, lambda g: in_2d(g, lambda h: g.AveragePool(h, **HALVES))),
    "1-D conv of a 2-D row": (
        1,
        lambda g: g.Conv(g.Squeeze(g.Relu(g.Conv("x", (3, 2, 6, 2))), [2]), (2, 3, 2)),
    ),
    "flat constants": (1, lambda g: g.MatMul(g.Mul(g.view(g.relu()), (32,)), (32, 3))),
    "silent layer": (2, lambda g: g.Conv(g.Relu(g.conv(g.relu())), np.zeros((2, 2, 1, 1)), (2,))),
    "flat sum": (1, lambda g: g.Add(g.view(g.relu()), g.MatMul(g.view("x"), (72, 32)))),
    "transposed for dense": (
        1,
        lambda g: g.MatMul(g.view(g.Transpose(g.relu(), perm=[0, 3, 1, 2])), (32, 3)),
    ),
    "shaped input": (0, lambda g: g.Conv(g.Reshape("x", [-1, 8, 9]), (2, 8, 3))),
}


@pytest.mark.parametrize("batch", ["n", 3])
@pytest.mark.parametrize("form", FORMS)
def test_the_import_computes_the_same(tmp_path, form, batch):
    hidden, build = FORMS[form]
    path = written(tmp_path, build, batch)
    model = import_onnx(path, classifier=False).model
    expected, found = evaluated(path, X), model.predict(X.reshape(3, -1))
    np.testing.assert_allclose(found.squeeze(), expected.squeeze(), atol=2e-5)
    assert len(model.network.layers) == hidden + 2


def test_a_gather_that_only_restates_strides_is_taken(tmp_path):
    def build(places):
        return lambda g: g.Gather(g.Reshape(g.GlobalAveragePool(g.relu()), [-1]), places)

    path = written(tmp_path, build(np.arange(6).reshape(3, 2, 1, 1)), 3)
    np.testing.assert_allclose(import_onnx(path).model.predict(X), evaluated(path, X), atol=1e-5)
    with pytest.raises(DataError, match="each of a sample's values once"):
        import_onnx(written(tmp_path, build(np.arange(6).reshape(2, 3).T), 3))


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
    expected = evaluated(path, X).reshape(3, -1)
    expected = (
        np.exp(expected) if imported.original.reading.results[0].last == "LogSoftmax" else expected
    )
    np.testing.assert_allclose(imported.model.predict(X), expected, atol=1e-5)


def test_logits_become_scores_in_the_same_order(tmp_path):
    path = written(tmp_path, logits)
    found = evaluated(path, X)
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
        (lambda g: g.Transpose(g.conv(), perm=[1, 0, 2, 3]), "batch axis"),
        (lambda g: g.conv(g.Transpose(g.relu(), perm=[0, 1, 3, 2])), "Conv node 'n3'.*own axes"),
        (lambda g: g.Flatten(g.Transpose(g.conv(), perm=[0, 2, 3, 1])), "output.*transposed"),
        (lambda g: g.Add(h := g.relu(), g.Transpose(h, perm=[0, 1, 3, 2])), "different ways"),
        (lambda g: g.ReduceMean(g.relu(), [2]), "every axis"),
        (lambda g: g.ReduceMean(g.Reshape(g.relu(), [0, 16, 2]), [1]), "every axis"),
        (lambda g: [g.conv(), g.half()], "output 'n1' does not depend"),
        (lambda g: g.Softmax(g.conv()), "vector of classes"),
        (lambda g: g.Div(g.conv(), 0.0), "NaN"),
        (lambda g: g.Relu("x"), "weight"),
    ],
)
def test_what_cannot_be_taken_is_named(tmp_path, build, message):
    with pytest.raises(DataError, match=message):
        import_onnx(written(tmp_path, build))


@pytest.mark.parametrize(
    ("op", "misread"),
    [
        ("Tanh", lambda node: node.x),
        ("Sub", OPERATORS["Add"]),
        ("AveragePool", OPERATORS["MaxPool"]),
        ("BatchNormalization", lambda node: node.x),
    ],
)
@pytest.mark.parametrize("classifier", [False, True])
def test_a_misread_node_fails_the_import(tmp_path, monkeypatch, op, misread, classifier):
    def build(g):
        pooled = g.AveragePool(g.Tanh(g.norm(g.conv(g.Sub("x", 0.5)))), **POOL)
        return g.MatMul(g.view(pooled), (8, 4))

    import_onnx(path := written(tmp_path, build), classifier=classifier)
    monkeypatch.setitem(OPERATORS, op, misread)
    with pytest.raises(DataError, match="computes something else"):
        import_onnx(path, classifier=classifier)


def test_batch_norm_of_an_old_opset_uses_its_stored_statistics(tmp_path):
    old = import_onnx(written(tmp_path, lambda g: g.norm(g.conv()), opset=13)).model
    new = written(tmp_path, lambda g: g.norm(g.conv()))
    np.testing.assert_allclose(old.predict(X), evaluated(new, X), atol=2e-5)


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
