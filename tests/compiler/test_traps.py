"""Four ways to get DiffPC quietly wrong. Each test also shows the fault without its remedy."""

from dataclasses import dataclass

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.ir import Op
from diffpc_compiler.passes import Pass

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.random((64, 40)), RANDOM.integers(10, size=64)


def float_twin(text, model):
    twin = dpc.compile(text, "float")
    twin.set_weights(model.weights)
    return twin


@dataclass(frozen=True)
class RoundHalvesUp(Pass):
    name = "round-halves-up"

    def apply(self, graph):
        def rule(expr):
            match expr:
                case Op("round_shift", (value, shift)):
                    return (value + ((1 + 0 * shift) << shift >> 1)) >> shift
            return expr

        return graph.rewrite(rule)


def test_rounding_has_no_bias_for_adam_to_amplify():
    text = """
        input x: 40 in [-1, 1]
        layer h = dense(x, 50, bias=false)
        output y = dense(h, 10, bias=false)
    """
    targets = RANDOM.normal(size=(64, 10))

    def drift(passes):
        """In an odd network, each sample's error should cancel that of its negation."""
        model = dpc.compile(text, "reference", passes=passes)
        plus, minus = model.gradients(X, targets), model.gradients(-X, -targets)
        return np.abs(plus["h.weight"] - minus["h.weight"]).max()

    assert drift(None) == 0
    assert drift([RoundHalvesUp()]) > 0


def test_each_error_unit_has_a_scale_so_that_early_layers_learn():
    text = """
        input x: 40
        layer a = relu(dense(x, 200))
        layer b = relu(dense(a, 400))
        output y = dense(b, 10)
        schedule cyclic(n=5, cycles=15, gamma=0.05)
    """

    def likeness(**options):
        model = dpc.compile(text, "reference", **options)
        ours, wanted = (m.gradients(X, Y)["a.weight"] for m in (model, float_twin(text, model)))
        return (ours * wanted).sum() / np.square(wanted).sum()

    assert likeness() > 0.7
    assert likeness(set={"schedule.error_scale": 1}) < 0.05


def test_priming_never_caps_an_activation_in_silence():
    text = "input x: 40\nlayer h = relu(dense(x, 20))\noutput y = dense(h, 10)\n"
    large = {"h.weight": np.full((20, 40), 0.5)}  # activations of about 10
    graded, short, long = (
        dpc.compile(text + prime, "reference")
        for prime in ("", "prime ternary(cycles=3)", "prime ternary(cycles=12)")
    )
    for model in (graded, short, long):
        model.set_weights(large)
    wanted = float_twin(text, graded).predict(X)
    np.testing.assert_allclose(graded.predict(X), wanted, atol=0.05)
    np.testing.assert_allclose(long.predict(X), wanted, rtol=0.2, atol=0.1)
    with pytest.raises(dpc.RunError, match=r"layer 'h'.*Raise prime\.cycles"):
        short.predict(X)


def test_distance_from_float_pc_is_measured_against_how_far_it_moved():
    text = "input x: 40\nlayer h = relu(dense(x, 200))\noutput y = dense(h, 10)\n"
    model = dpc.compile(text, "reference")
    oracle = float_twin(text, model).relax(X, Y)
    wanted, unrelaxed = oracle.states["h"], oracle.states["h"] - oracle.errors["h"]
    moved = np.abs(wanted - unrelaxed).mean()
    assert moved < 0.015  # so doing nothing at all would pass a fixed tolerance of that
    assert np.abs(model.relax(X, Y).states["h"] - wanted).mean() < 0.3 * moved
