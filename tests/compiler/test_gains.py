"""A constant gain on a term: its meaning, its gradient, and what it costs."""

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler import testing
from diffpc_compiler.equivalence.float_target import FloatTarget
from diffpc_compiler.frontend import format_network, parse_network
from diffpc_compiler.testing import Case, Inputs, Weights

LAYERS = """
input x: 6 in [-1, 1]
layer a = relu(dense(x, 6) * 1.7)
layer b = relu(0.177 * dense(a, 6) + 0.9 * (a + x))
output y = 3 * dense({}, 3)
"""
SHARED, PLAIN = LAYERS.format("0.3 * a + b"), LAYERS.format("0.3 * b")
FINE = "schedule cyclic(m=1, n=10, cycles=20, gamma=0.5)\ninfer predictions=fixed\n"


def case_of(text, count=4):
    return Case(text, inputs=Inputs(count=count))


def forward(w, x):
    def linear(name, value):
        return value @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    a = np.maximum(linear("a", x) * 1.7, 0)
    b = np.maximum(0.177 * linear("b", a) + 0.9 * (a + x), 0)
    return 3 * linear("y", 0.3 * a + b)


@pytest.mark.parametrize(("target", "tolerance"), [("float", 1e-6), ("reference", 0.02)])
def test_it_means_what_it_does_in_pytorch(target, tolerance):
    case = case_of(SHARED + FINE)
    model, given = case.model(target), case.weights.of(case.network)
    for name, values in model.weights.items():
        np.testing.assert_allclose(values, given[name], atol=0.004)
    np.testing.assert_allclose(
        model.predict(case.x), forward(model.weights, case.x), atol=tolerance
    )


@pytest.mark.parametrize("target", [FloatTarget("backprop"), "reference"])
def test_updates_are_the_true_gradient(target):
    case = case_of(SHARED + FINE)
    model = case.model(target)
    weights = {name: values.astype(np.float64) for name, values in model.weights.items()}
    for name, gradient in model.gradients(case.x, case.y).items():
        step = 1e-6 * gradient.astype(np.float64)
        up, down = (forward(weights | {name: weights[name] + s}, case.x) for s in (step, -step))
        change = (np.square(up - case.y) - np.square(down - case.y)).sum() / (4 * len(up))
        assert change == pytest.approx((gradient * step).sum(), rel=0.02), name


@pytest.mark.parametrize("way", ["local", "stream"])
def test_local_learning_and_streams_step_as_sgd_does(way):
    case = case_of(f"{PLAIN}{FINE}learn {'local' if way == 'local' else 'sgd'}(lr=0.05)", count=1)
    model = case.model("numba")
    before = {name: values.copy() for name, values in model.setup.parameters.items()}
    gradients = model.gradients(case.x, case.y)
    if way == "local":
        model.fit(case.x, case.y, epochs=1, check=False)
    else:
        with model.stream(threshold=0) as stream:
            stream.step(case.x[0], case.y[0])
            np.testing.assert_array_equal(stream.step(case.x[0]), model.predict(case.x)[0])
    for name, gradient in gradients.items():
        step = model.setup.parameters[name] - before[name]
        assert np.linalg.norm(step + 0.05 * gradient) < 0.1 * np.linalg.norm(step), name


@pytest.mark.parametrize("text", [SHARED, f"{SHARED}quantize weights=3", f"{PLAIN}learn local"])
def test_it_is_predictive_coding_on_every_target(text):
    case = case_of(f"{text}\nschedule cyclic(n=6, cycles=5, gamma=0.1)")
    assert testing.check_equivalence([], case) == testing.check_target("numba", case) == 1
    if "weights=3" not in text:
        pytest.importorskip("lava")
        assert testing.check_target("loihi2", case) == 1


@pytest.mark.parametrize("gain", [0.25, 0.177])
def test_it_costs_what_smaller_weights_would(gain):
    text = "input x: 8\nlayer h = relu({}dense(x, 8) + x)\noutput y = dense(h, 2)"
    case = Case(text.format(f"{gain} * "), Weights(step=0.01))
    scaled, plain = case.model(), Case(text.format(""), case.weights).model()
    plain.set_weights({n: gain * scaled.setup.parameters[n] for n in ("h.weight", "h.bias")})
    assert scaled.formats == plain.formats
    np.testing.assert_array_equal(scaled.predict(case.x), plain.predict(case.x))


def test_a_deep_residual_network_fits_the_chip():
    blocks = [f"layer h{k + 1} = relu(0.177 * dense(h{k}, 64) + h{k})" for k in range(8)]
    lines = ["input x: 64", "layer h0 = relu(dense(x, 64))", *blocks, "output y = dense(h8, 10)"]
    formats = dpc.compile("\n".join(lines), "loihi2").formats
    assert {each.state.bits for name, each in formats.layers.items() if name != "x"} == {24}


def test_initial_weights_do_not_undo_it():
    text = "input x: 8\noutput y = {}dense(x, 2)"
    scaled, plain = (dpc.compile(text.format(gain), "float").weights for gain in ("0.1 * ", ""))
    np.testing.assert_equal(scaled, plain)


def test_it_survives_printing_overrides_and_saving(tmp_path):
    case = case_of(SHARED)
    for defaults in (True, False):
        assert parse_network(format_network(case.network, defaults=defaults)) == case.network
    assert parse_network(SHARED, overrides={"y.units": 5}).output.size == 5
    (model := case.model()).save(tmp_path / "m.safetensors")
    with dpc.load(tmp_path / "m.safetensors", "reference") as loaded:
        loaded.set_weights(loaded.weights)
        np.testing.assert_array_equal(loaded.predict(case.x), model.predict(case.x))
