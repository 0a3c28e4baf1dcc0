"""Each activation's float form against its definition, and its IR form against its float form."""

import math
import zlib

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler import testing
from diffpc_compiler.data import load
from diffpc_compiler.frontend import format_network, parse_network
from diffpc_compiler.ir import Ref, evaluate
from diffpc_compiler.passes.terms import Terms, shifts
from diffpc_compiler.testing import Case, Inputs, Weights

DEFINITIONS = {
    "relu({})": lambda x: max(x, 0),
    "clip({}, max=0.7)": lambda x: min(max(x, 0), 0.7),
    "hardtanh({})": lambda x: min(max(x, -1), 1),
    "hardtanh({}, -0.3, 2)": lambda x: min(max(x, -0.3), 2),
    "leaky_relu({})": lambda x: max(x, 0.01 * x),
    "leaky_relu({}, slope=0.3)": lambda x: max(x, 0.3 * x),
    "tanh({})": math.tanh,
    "sigmoid({})": lambda x: 1 / (1 + math.exp(-x)),
    "gelu({})": lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
}
each = pytest.mark.parametrize("call", DEFINITIONS)


def text(call, inputs="6 in [-1, 1]", widths=(19, 7), outputs=3):
    a, b = (call.format(f"dense({s}, {n})") for s, n in zip("xa", widths, strict=True))
    return f"input x: {inputs}\nlayer a = {a}\nlayer b = {b}\noutput y = dense(b, {outputs})\n"


def activation(call):
    return parse_network(text(call)).layer("a").activation


@each
def test_the_float_form_is_the_definition(call):
    phi, exact = activation(call), np.vectorize(DEFINITIONS[call], [float])
    x = np.linspace(-20, 20, 4001) + 1e-3
    np.testing.assert_allclose(phi.value(x), exact(x), atol=1e-6)
    np.testing.assert_allclose(phi.slope(x), (exact(x + 1e-6) - exact(x - 1e-6)) / 2e-6, atol=1e-6)
    assert phi.bounds[0] <= exact(x).min() <= exact(x).max() <= phi.bounds[1]
    assert (np.abs(exact(x + 0.7) - exact(x)) <= phi.spread(x, np.full_like(x, 0.7)) + 1e-6).all()
    assert phi.value(x.astype(np.float32)).dtype == np.float32


@each
@pytest.mark.parametrize("fraction", [6, 13, 16, 30])
def test_the_ir_form_is_within_its_stated_tolerance(call, fraction):
    phi, step = activation(call), 2.0**-fraction
    x = np.unique(np.rint(np.linspace(-12, 12, 400_001) / step).astype(np.int64))
    terms, real = Terms(phi), x * step
    scope = {name: round(value / step) for name, value in phi.constants.items()}
    scope |= {"x": x, "e": np.full_like(x, -(1 << 20)), **shifts(fraction), **terms.lookups()}
    value = (evaluate(phi.ir_value(Ref("x"), terms), scope) * step).clip(*phi.bounds)
    slope = evaluate(phi.ir_backward(Ref("x"), Ref("e"), terms), scope) / -(1 << 20)
    assert (np.abs(value - phi.value(real)) <= phi.tolerance(np.abs(real)) + step / 2).all()
    assert np.abs(slope - phi.rounded(step).slope(real)).max() <= phi.slope_tolerance + 2.0**-21


@pytest.mark.parametrize(
    ("name", "crc"), [("tanh", 861647056), ("sigmoid", 506401831), ("gelu", 2803541967)]
)
def test_the_tables_are_the_same_on_every_machine(name, crc):
    """Saved models rest on them."""
    assert zlib.crc32(repr(Terms(activation(name + "({})")).lookups()).encode()) == crc


@each
def test_the_text_survives_printing(call):
    network = parse_network(text(call))
    for defaults in (True, False):
        assert parse_network(format_network(network, defaults=defaults)) == network


@pytest.mark.parametrize("call", [*list(DEFINITIONS)[3::2], "tanh({})", "gelu({})"])
@pytest.mark.parametrize("more", ["", "infer predictions=fixed", "prime ternary"])
def test_it_is_predictive_coding_on_every_target(call, more):
    pytest.importorskip("lava")
    source = (
        text(f"dropout({call}, 0.2)") + f"schedule cyclic(m=1, n=7, cycles=5, gamma=0.25)\n{more}"
    )
    case = Case(source, Weights(scale=2), Inputs(count=3))
    assert testing.check_equivalence([], case) == 1
    assert testing.check_target("numba", case) == testing.check_target("loihi2", case) == 1


@pytest.mark.parametrize("name", ["hardtanh", "leaky_relu", "tanh", "sigmoid", "gelu"])
def test_it_learns_digits_at_the_defaults_as_backprop_does(name):
    data, source = load("digits"), text(name + "({})", "[8, 8]", (128, 64), 10)
    scores = []
    for model in (dpc.compile(source), dpc.compile(source, "float", rule="backprop")):
        model.fit(data.train.x, data.train.y)
        scores.append(model.evaluate(data.test.x, data.test.y).accuracy)
    assert scores[0] > max(0.85, scores[1] - 0.025)


def test_a_sigmoid_gets_finer_spikes_unless_the_file_says_otherwise():
    def grid(call, more=""):
        model = dpc.compile(text(call) + more, "reference")
        return model.formats.layers[model.network.hidden[0].name].activity_grid

    assert grid("sigmoid({})") == grid("tanh({})") + 2
    assert grid("sigmoid({})", "schedule cyclic(n=5)") == 4


@each
def test_it_goes_to_onnx_and_comes_back(call, tmp_path):
    from onnx.reference import ReferenceEvaluator

    from diffpc_compiler.interop.onnx_export import export_onnx
    from diffpc_compiler.interop.onnx_import import import_onnx

    model, path = dpc.compile(text(call), "float"), tmp_path / "model.onnx"
    x = np.random.default_rng(0).uniform(-1, 1, (20, 6)).astype(np.float32)
    export_onnx(model, path)
    back = import_onnx(path, input_range=(-1, 1), classifier=False).model
    for y in ReferenceEvaluator(str(path)).run(None, {"x": x})[0], back.predict(x):
        np.testing.assert_allclose(y, model.predict(x), atol=1e-5)
    assert [layer.activation.name for layer in back.network.hidden] == [activation(call).name] * 2


def test_ternary_priming_climbs_to_a_sigmoid_s_value_at_0():
    source = "input x: 1\nlayer h = sigmoid(dense(x, 1))\noutput y = dense(h, 1)\n"
    source += "schedule cyclic(n=3, cycles=3, gamma=0.5)\nprime ternary(cycles=8)"
    case = Case(source, Weights(bias=0.5), Inputs(count=1, density=0))
    assert testing.check_equivalence([], case) == 1
