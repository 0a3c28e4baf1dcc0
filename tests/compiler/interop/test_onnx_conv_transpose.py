"""`ConvTranspose` into the language and out of it."""

import numpy as np
import onnx
import pytest
from onnx_graphs import PADS, evaluated, written

import diffpc_compiler as dpc
from diffpc_compiler.errors import CompileError, DataError
from diffpc_compiler.interop.nir_export import export_nir
from diffpc_compiler.interop.onnx_export import export_onnx
from diffpc_compiler.interop.onnx_import import import_onnx
from diffpc_compiler.interop.rounding import round_weights

X = np.random.default_rng(0).random((2, 2, 3, 4), np.float32)
TWICE = {"strides": [2, 2]}


def up(g, x="x", **attributes):
    return g.ConvTranspose(x, (2, 3, 3, 2), (3,), **attributes)


def hidden(g):
    return g.Relu(g.conv(**PADS))


FORMS = {
    "as PyTorch writes it": (0, lambda g: up(g, output_padding=[1, 0], **TWICE, **PADS)),
    "uneven": (0, lambda g: up(g, pads=[0, 3, 2, 0], strides=[3, 2], dilations=[1, 2])),
    "same, upper": (0, lambda g: up(g, auto_pad="SAME_UPPER", **TWICE)),
    "same, lower": (0, lambda g: up(g, auto_pad="SAME_LOWER", **TWICE)),
    "a given shape": (0, lambda g: up(g, auto_pad="SAME_LOWER", output_shape=[4, 3])),
    "1-D": (0, lambda g: g.ConvTranspose(g.Reshape("x", [-1, 4, 6]), (4, 2, 3), strides=[2])),
    "norm after": (0, lambda g: g.norm(up(g, **TWICE), 3)),
    "scale before": (1, lambda g: up(g, g.Mul(hidden(g), (2, 1, 1)), **TWICE)),
    "norm before": (2, lambda g: up(g, g.norm(hidden(g)), **TWICE)),
    "padding before": (1, lambda g: up(g, g.Pad(hidden(g), [0, 0, 1, 0, 0, 0, 0, 2]), **TWICE)),
    "of a concat": (1, lambda g: g.ConvTranspose(g.Concat(hidden(g), "x", axis=1), (4, 3, 2, 2))),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_import_computes_the_same(tmp_path, form):
    layers, build = FORMS[form]
    path = written(tmp_path, build, shape=X.shape[1:])
    model = import_onnx(path).model
    np.testing.assert_allclose(model.predict(X.reshape(2, -1)), evaluated(path, X), atol=2e-5)
    assert len(model.network.hidden) == layers


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: up(g, pads=[3, 0, 2, 0]), "leaves nothing"),
        (lambda g: up(g, auto_pad="SAME_UPPER", strides=[4, 4]), "padding below 0"),
        (lambda g: g.ConvTranspose("x", (3, 2, 1, 1)), r"\[3, 2, 1, 1\] does not suit"),
    ],
)
def test_what_cannot_be_taken_is_named(tmp_path, build, message):
    with pytest.raises(DataError, match=f"ConvTranspose node 'n0'.*{message}"):
        import_onnx(written(tmp_path, build, shape=X.shape[1:]))


def decoder(groups):
    model = dpc.compile(
        f"""input x: [2, 3, 4]
        layer a = relu(conv_transpose(x, 4, [1, 2]))
        layer b = relu(conv_transpose(a, 6, 3, [2, 1], 1, [1, 0], groups={groups}))
        output y = conv_transpose(concat(b, 0.5 * b), 2, 2, stride=2)""",
        "float",
    )
    random = np.random.default_rng(0)
    model.set_weights({k: w + random.normal(0, 0.1, w.shape) for k, w in model.weights.items()})
    return model


def test_the_export_computes_the_same(tmp_path):
    export_onnx(model := decoder(groups=1), path := tmp_path / "m.onnx")
    onnx.checker.check_model(path, full_check=True)
    np.testing.assert_allclose(evaluated(path, X), model.predict(X), atol=1e-5)


def test_groups_go_out_and_come_back(tmp_path):
    """ONNX's evaluator is wrong with groups, so the model itself is what they must match."""
    export_onnx(model := decoder(groups=2), path := tmp_path / "m.onnx")
    onnx.checker.check_model(path, full_check=True)
    np.testing.assert_allclose(import_onnx(path).model.predict(X), model.predict(X), atol=1e-5)


def test_rounding_makes_up_for_its_errors():
    text = "input x: [16, 4, 4]\noutput y = conv_transpose(x, 6, 4, 2, 1, groups=2)"
    network, random = dpc.compile(text, "float").network, np.random.default_rng(0)
    (c,), weight = network.connections, random.uniform(-0.99, 0.99, (16, 3, 4, 4))
    x = np.float32(1 + 0.1 * random.normal(size=(32, 256)))
    rounded = round_weights(network, {"y.weight": weight, "y.bias": np.zeros(6)}, x)["y.weight"]
    ours, nearest = (c.forward(w - weight, x).std() for w in (rounded, np.rint(weight * 128) / 128))
    assert ours < nearest / 2


def test_nir_refuses_it(tmp_path):
    with pytest.raises(CompileError, match=r"layer 'a'.*no form for conv_transpose"):
        export_nir(decoder(groups=1), tmp_path / "m.nir")
    assert not list(tmp_path.iterdir())
