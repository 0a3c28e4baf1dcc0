"""Weights that one step for each tensor would ruin."""

from copy import copy

import numpy as np
import pytest
from onnx_graphs import PADS, POOL, evaluated, written
from safetensors.numpy import save_file
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import diffpc_compiler as dpc
from diffpc_compiler.formats.weights import measure, quantize
from diffpc_compiler.interop.onnx_import import import_onnx

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
PIXELS, LABELS = load_digits(return_X_y=True)
PIXELS = (PIXELS / 16).astype(np.float32)
IMAGES = PIXELS.reshape(-1, 1, 8, 8)
SIZES = np.geomspace(1 / 30, 30, 8)


def saved(folder, path, x):
    import_onnx(path, x=x, classifier=False).model.save(folder / "m.safetensors")
    return folder / "m.safetensors"


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean(axis=0))


def uneven(g, activation, depthwise=False):
    """A block whose channels batch norm has left 900 times apart, with a skip around it."""

    def conv(x, rows, columns, **options):
        weight = g.random.normal(0, 0.3, (len(rows), len(columns), 3, 3))
        weight *= np.outer(rows, 1 / columns)[..., None, None]
        return g.Conv(x, weight, rows * g.random.normal(0, 0.1, len(rows)), **PADS, **options)

    first = activation(conv("x", SIZES, np.ones(1)))
    if depthwise:
        inner = g.Conv(
            first,
            g.random.normal(0, 0.3, (8, 1, 3, 3)) / SIZES[:, None, None, None],
            group=8,
            **PADS,
        )
    else:
        inner = conv(first, np.ones(8), SIZES)
    last = g.Relu(g.Add(conv(g.Relu(inner), SIZES, np.ones(8)), first))
    columns = g.random.normal(0, 0.1, (128, 10)) / SIZES.repeat(16)[:, None]
    return g.MatMul(g.view(g.MaxPool(last, **POOL)), columns)


@pytest.mark.parametrize("x", [None, IMAGES[:300]], ids=["no data", "data"])
@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize("activation", ["Relu", "LeakyRelu", "Clip"])
def test_channels_of_unequal_size_survive(tmp_path, activation, depthwise, x):
    def build(g):
        bounds = [0.0, 60.0] * (activation == "Clip")  # which no scale can pass through
        return uneven(g, lambda h: getattr(g, activation)(h, *bounds), depthwise)

    path, test = written(tmp_path, build, shape=[1, 8, 8]), IMAGES[-100:]
    file, expected = saved(tmp_path, path, x), evaluated(path, test)
    spiking = dpc.load(file, "reference")
    assert error(dpc.load(file, "float").predict(test), expected) < 1e-4
    assert error(spiking.predict(test), expected) < (0.25 if activation == "Clip" else 0.05)
    assert {spiking.formats.weights[name].bits for name in spiking.network.weight_shapes()} == {8}
    assert len(spiking.network.weight_shapes()) == 4 or activation == "Clip"


@pytest.fixture(scope="module", params=["relu", "tanh"])
def trained(request):
    network = MLPClassifier((64,), request.param, max_iter=30, random_state=0).fit(PIXELS, LABELS)
    (w, v), (b, c) = network.coefs_, network.intercepts_
    weights = {"h.weight": w.T, "h.bias": b, "y.weight": v.T, "y.bias": c}
    return request.param, {
        name: np.array(each, np.float32, order="C") for name, each in weights.items()
    }


def with_stray(weights, name, column):
    stray = weights[name].copy()
    stray[3, column] = 40
    return weights | {name: stray}


@pytest.mark.parametrize("x", [None, PIXELS[:300]], ids=["no data", "data"])
@pytest.mark.parametrize("place", [("h.weight", 0), ("h.weight", 20), ("y.weight", 5)])
def test_an_import_keeps_a_stray_weight_and_the_rest(tmp_path, trained, place, x):
    activation, weights = trained[0].title(), with_stray(trained[1], *place)

    def build(g):
        hidden = getattr(g, activation)(
            g.Gemm("x", weights["h.weight"], weights["h.bias"], transB=1)
        )
        return g.Gemm(hidden, weights["y.weight"], weights["y.bias"], transB=1)

    path = written(tmp_path, build, shape=[64])
    found = dpc.load(saved(tmp_path, path, x), "reference").predict(PIXELS)
    assert np.mean(found.argmax(1) == evaluated(path, PIXELS).argmax(1)) > 0.98


def test_given_weights_lose_only_the_stray(tmp_path, trained):
    text = f"input x: 64\nlayer h = {trained[0]}(dense(x, 64))\noutput y = dense(h, 10)"
    clean, weights = dpc.compile(text, "reference"), with_stray(trained[1], "h.weight", 0)
    clean.set_weights(trained[1])
    save_file(weights, tmp_path / "state.safetensors")
    loaded, given = (
        dpc.compile(text, "reference", weights=tmp_path / "state.safetensors"),
        copy(clean),
    )
    given.set_weights(weights)
    for model in loaded, given:  # the first pixel is always 0
        np.testing.assert_array_equal(model.predict(PIXELS), clean.predict(PIXELS))


@pytest.mark.parametrize("rows", [1, 50])
def test_large_weights_that_every_neuron_needs_are_not_clipped(rows):
    values = np.random.default_rng(0).normal(0, 0.02, (rows, 2000)).astype(np.float32)
    values[:, 7] = 40
    format = measure(values, 8).format
    assert (quantize(values, format)[:, 7] * format.step == 40).all()


@pytest.fixture
def file(tmp_path):
    return saved(
        tmp_path, written(tmp_path, lambda g: uneven(g, g.Relu), shape=[1, 8, 8]), IMAGES[:300]
    )


def test_rounding_for_typical_inputs_beats_rounding_to_the_nearest(file):
    exact, test = dpc.load(file, "float"), IMAGES[-200:]
    nearest = dpc.load(file, "reference")
    nearest.set_weights(exact.weights)
    errors = []
    for model in dpc.load(file, "reference"), nearest:
        twin = copy(exact)
        twin.set_weights(model.weights)
        errors.append(error(twin.predict(test), exact.predict(test)))
    assert errors[0] < 0.7 * errors[1]


def test_fixed_point_targets_agree_on_an_import(file):
    first, second = (
        dpc.load(file, target).predict(IMAGES[:20]) for target in ("reference", "numba")
    )
    np.testing.assert_array_equal(first, second)


def test_other_bits_start_from_the_floats(file):
    exact, wide = dpc.load(file, "float"), dpc.load(file, "reference", set={"quantize.weights": 16})
    for name in exact.network.weight_shapes():
        assert (
            np.abs(wide.weights[name] - exact.weights[name]).max()
            <= wide.formats.weights[name].step
        )


@pytest.mark.parametrize("change", ["fit", "set_weights"])
def test_the_rounded_weights_go_once_the_floats_change(file, change):
    model = dpc.load(file, "float", set={"learn.lr": 0.002})
    if change == "fit":
        model.fit(IMAGES[:256], LABELS[:256], epochs=1, check=False)
    else:
        model.set_weights({name: -values for name, values in model.weights.items()})
    model.save(file)
    spiking = dpc.load(file, "reference")
    for name in model.network.weight_shapes():
        step = spiking.formats.weights[name].step
        assert np.abs(spiking.weights[name] - model.weights[name]).max() <= step / 2
