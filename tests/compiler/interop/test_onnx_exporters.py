"""Inputs and ends as Keras, skl2onnx and byte-taking graphs have them."""

import re

import numpy as np
import pytest
from onnx import TensorProto
from onnx_graphs import PADS, POOL, diffpc, evaluated, written
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import diffpc_compiler as dpc
from diffpc_compiler.errors import DataError
from diffpc_compiler.interop.onnx_import import import_onnx

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ML = {"domain": "ai.onnx.ml"}
FIRST, LAST = {"perm": [0, 3, 1, 2]}, {"perm": [0, 2, 3, 1]}


def mlp(g, x, fitted):
    (w, v), (b, c) = fitted.coefs_, fitted.intercepts_
    return g.Add(g.MatMul(g.Relu(g.Add(g.MatMul(x, w), b)), v), c)


def at_8_bits(folder, model):
    model.save(folder / "m.safetensors")
    return dpc.load(folder / "m.safetensors", "reference")


@pytest.fixture(scope="module")
def digits():
    x, y = load_digits(return_X_y=True)
    x = np.rint(x * 255 / 16).astype(np.uint8)
    return x, y, MLPClassifier((32,), max_iter=60, random_state=0).fit(x / 255, y)


BYTES = {
    "divides": (np.uint8, lambda g: g.Div(g.Cast("x", to=TensorProto.FLOAT), 255.0), 1),
    "only casts": (np.uint8, lambda g: g.Cast("x", to=TensorProto.FLOAT), 255),
    "rescales floats": (np.float32, lambda g: g.Mul("x", 1 / 255), 1),
}


@pytest.mark.parametrize("data", ["", "bytes", "fractions", "numbers"])
@pytest.mark.parametrize("form", BYTES)
def test_bytes_are_divided_once(tmp_path, monkeypatch, capsys, digits, form, data):
    (x, y, fitted), (dtype, start, folded) = digits, BYTES[form]

    def build(g):
        first = g.Gemm(start(g), fitted.coefs_[0] / folded, fitted.intercepts_[0])
        return g.Gemm(g.Relu(first), fitted.coefs_[1], fitted.intercepts_[1])

    expected = evaluated(written(tmp_path, build, shape=[64], dtype=dtype), x.astype(dtype))
    given = {"fractions": x / 255, "numbers": x.astype(int)}.get(data, x)
    np.savez(
        tmp_path / "d.npz", x_train=given[:900], y_train=y[:900], x_test=given[900:], y_test=y[900:]
    )
    monkeypatch.chdir(tmp_path)
    assert not diffpc(monkeypatch, "import m.onnx" + " --data d.npz" * bool(data))
    found = dpc.load("m.safetensors", "reference").predict(given).argmax(1)
    same = found == expected.argmax(1)
    assert same.mean() > 0.99
    assert (found == y).mean() > 0.9
    printed = re.findall(r"agrees with m.onnx on (\S+) of 897", capsys.readouterr().out)
    assert printed == [f"{same[900:].mean():.1%}"] * bool(data)


def test_the_printed_agreement_is_that_of_the_bits_asked_for(tmp_path, monkeypatch, capsys, digits):
    x, y, fitted = digits
    x = (x[:600] / 255).astype(np.float32)
    expected = evaluated(written(tmp_path, lambda g: mlp(g, "x", fitted), shape=[64]), x).argmax(1)
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y[:600], x_test=x, y_test=y[:600])
    monkeypatch.chdir(tmp_path)
    assert not diffpc(monkeypatch, "import m.onnx --data d.npz --set quantize.weights=2")
    same = np.mean(dpc.load("m.safetensors", "reference").predict(x).argmax(1) == expected)
    assert same < 1
    assert f"at 2 bits it agrees with m.onnx on {same:.1%}" in capsys.readouterr().out


def features(g, x="x"):
    return g.Transpose(g.Relu(g.Conv(g.Transpose(x, **FIRST), (4, 3, 3, 3), (4,), **PADS)), **LAST)


def pooled(g, x):
    return g.Transpose(g.MaxPool(g.Transpose(x, **FIRST), **POOL), **LAST)


def series(g):
    row = g.Conv(g.Transpose(g.Unsqueeze("x", [-3]), **FIRST), (4, 3, 1, 2))
    return g.Flatten(g.Transpose(g.Relu(g.Squeeze(row, [2])), perm=[0, 2, 1]))


KERAS = {
    "flatten": ([4, 6, 3], 96, lambda g: g.view(features(g))),
    "normalised": ([4, 6, 3], 96, lambda g: g.view(features(g, g.Mul(g.Sub("x", (3,)), (3,))))),
    "norm and pool": ([4, 6, 3], 24, lambda g: g.view(pooled(g, g.Mul(features(g), (4,))))),
    "padding": ([4, 6, 3], 48, lambda g: g.view(pooled(g, g.Pad(features(g), [0, 1, 1, 0] * 2)))),
    "global pool": ([4, 6, 3], 4, lambda g: g.ReduceMean(features(g), [1, 2], keepdims=0)),
    "concat": ([4, 6, 3], 168, lambda g: g.view(g.Concat(features(g), "x", axis=3))),
    "skip": ([4, 6, 3], 72, lambda g: g.view(g.Relu(g.Add(g.MatMul(features(g), (4, 3)), "x")))),
    "series": ([5, 3], 16, series),
}


@pytest.mark.parametrize("form", KERAS)
def test_channels_last(tmp_path, form):
    shape, size, build = KERAS[form]
    path = written(tmp_path, lambda g: g.Softmax(g.MatMul(build(g), (size, 3))), shape=shape)
    x = np.random.default_rng(0).random((5, *shape), np.float32)
    for model in import_onnx(path).model, import_onnx(path, x=x).model:
        assert model.network.input.shape == (shape[-1], *shape[:-1])
        np.testing.assert_allclose(model.predict(x), evaluated(path, x), atol=1e-5)


def test_a_map_comes_out_with_its_channels_first(tmp_path):
    path, x = (
        written(tmp_path, lambda g: g.Sigmoid(g.MatMul(features(g), (4, 2))), shape=[4, 6, 3]),
        np.random.default_rng(0).random((5, 4, 6, 3), np.float32),
    )
    found = import_onnx(path).model.predict(x)
    np.testing.assert_allclose(np.moveaxis(found, 1, -1), evaluated(path, x), atol=1e-5)


@pytest.mark.parametrize("has_data", [False, True])
@pytest.mark.parametrize("names", [["barolo", "grignolino", "barbera"], [1, 2, 3], [4, 7, 7]])
def test_skl2onnx_s_pipeline_on_a_table(tmp_path, names, has_data):
    x, y = load_wine(return_X_y=True)
    mean, deviation, labels = x.mean(axis=0), x.std(axis=0), np.array(names)[y]
    fitted = MLPClassifier((16,), random_state=0).fit((x - mean) / deviation, labels)
    classes = fitted.classes_.tolist()

    def build(g):
        scaled = g.Scaler("x", offset=mean.tolist(), scale=(1 / deviation).tolist(), **ML)
        logits = mlp(g, g.Cast(scaled, to=TensorProto.FLOAT), fitted)
        if len(classes) > 2:
            scores = g.Softmax(logits)
        else:
            scores = g.Concat(g.Sub(1.0, second := g.Sigmoid(logits)), second, axis=1)
        label = g.ArrayFeatureExtractor(classes, g.ArgMax(scores, axis=1), **ML)
        kind = "strings" if isinstance(names[0], str) else "int64s"
        named = g.ZipMap(scores, **{f"classlabels_{kind}": classes}, **ML)
        return [g.Identity(g.Reshape(label, [-1])), named]

    model = import_onnx(written(tmp_path, build, shape=[13]), x=x[::2] if has_data else None).model
    expected = fitted.predict_proba((x - mean) / deviation)[:, -model.network.output.size :]
    np.testing.assert_allclose(model.predict(x), expected, atol=1e-4)
    spiking = at_8_bits(tmp_path, model)
    assert spiking.classes == tuple(map(str, classes))
    accuracy = fitted.score((x - mean) / deviation, labels)
    assert spiking.evaluate(x, labels).accuracy == pytest.approx(accuracy, abs=0.01)
    np.testing.assert_allclose(spiking.predict(x), expected, atol=0.03)


def test_skl2onnx_s_logistic_regression(tmp_path, digits):
    x, y = digits[0] / 255, digits[1]
    fitted = LogisticRegression(max_iter=20).fit(x, y + 1)

    def build(g):
        g.LinearClassifier(
            "x",
            classlabels_ints=fitted.classes_.tolist(),
            coefficients=fitted.coef_.ravel().tolist(),
            intercepts=fitted.intercept_.tolist(),
            post_transform="SOFTMAX",
            **ML,
        )
        g.nodes[0].output.append("scores")
        return [g.Cast("n0", to=TensorProto.INT64), g.Normalizer("scores", norm="L1", **ML)]

    model = import_onnx(written(tmp_path, build, shape=[64])).model
    np.testing.assert_allclose(model.predict(x), fitted.predict_proba(x), atol=1e-5)
    assert model.classes == tuple(map(str, range(1, 11)))


def test_a_label_from_other_scores_is_a_second_output(tmp_path):
    with pytest.raises(DataError, match="the ArgMax node"):
        import_onnx(written(tmp_path, lambda g: [g.ArgMax(g.conv(), axis=1), g.conv()]))


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((4, 5)), r"shape \[4, 5\]"),
        (np.zeros((0, 2, 6, 6)), "no samples"),
        (np.full((4, 2, 6, 6), np.nan), "sample 0 holds nan"),
        (np.float32(3), r"shape \[\]"),
    ],
)
def test_unfit_data_is_named(tmp_path, x, message):
    with pytest.raises(DataError, match=message):
        import_onnx(written(tmp_path, lambda g: g.conv()), x=x)
