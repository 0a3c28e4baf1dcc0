"""Ranges, weights and thresholds far from 1, at which a width or a shift could go negative."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import diffpc_compiler as dpc
from diffpc_compiler.formats import Format
from diffpc_compiler.runtime import Batch, Binder

NETWORK = """
input  x: 4 in [0, {peak:.9f}]
layer  h = relu(dense(x, 4))
output y = dense(h, 2)
schedule cyclic(n={n}, cycles=2)
prime {prime}
learn sgd(lr=1e-6)
"""


def streamed(target, peak, n, prime, scale=1):
    model = dpc.compile(NETWORK.format(peak=peak, n=n, prime=prime), target)
    model.set_weights({"h.weight": scale * model.weights["h.weight"]})
    with model.stream(threshold=0) as stream:
        frames = np.random.default_rng(0).uniform(0, peak, (3, 4))
        return model, [stream.step(frame, 1) for frame in frames]


@pytest.mark.parametrize("prime", ["ternary", "graded"])
@pytest.mark.parametrize(("peak", "n"), [(0.01, 3), (0.03, 3), (1e-6, 8)])
def test_a_stream_takes_inputs_below_its_finest_threshold(peak, n, prime):
    model, outputs = streamed("reference", peak, n, prime)
    assert model.setup.parameters["y.bias"][1] > 0
    assert_array_equal(outputs, streamed("numba", peak, n, prime)[1])


def test_huge_weights_leave_a_bias_its_bits():
    model, _ = streamed("reference", 1e-9, 5, "ternary", scale=1e6)
    model.set_weights({"h.bias": np.full(4, 3.0)})
    assert_array_equal(model.weights["h.bias"], 3)


@pytest.mark.parametrize(
    ("format", "one"), [(Format(8, -1), 0), (Format(8, 0), 1), (Format(8, 6), 64)]
)
def test_a_class_is_clamped_in_any_format(format, one):
    binder, out = (
        dpc.compile(NETWORK.format(peak=1, n=3, prime="graded")).engine.binder,
        np.ones((1, 2), np.int32),
    )
    binder = Binder(binder.network, binder.bindings, {("y", "y"): format}, binder.sampler)
    binder.clamp(("y", "y"), Batch.of(np.zeros((1, 4)), np.array([1])), out)
    assert out.tolist() == [[0, one]]
