"""The Numba target fails where the reference does, and for the same reason."""

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.errors import Overflow

FORK = """
input  x: 64 in [0, 8]
layer  a = dense(x, 1)
layer  b = dense(a, 1)
output y = dense(b, 1)
quantize state=20
"""


@pytest.mark.parametrize("count", [40, 2100])
@pytest.mark.parametrize("call", ["predict", "relax", "gradients"])
@pytest.mark.parametrize("target", ["numba", "reference"])
def test_the_earliest_overflow_is_the_one_reported(target, call, count):
    """One sample overflows b. One in a later tile of the same batch overflows a, a tick sooner."""
    model = dpc.compile(FORK, target)
    model.set_weights({"a.weight": [[60] * 64], "b.weight": [[60]], "y.weight": [[0.01]]})
    x = np.zeros((count, 64))
    x[-40, 0] = x[-1] = 8
    arguments = () if call == "predict" else (np.zeros((count, 1)),)
    with pytest.raises(Overflow, match="layer 'b'"):
        getattr(model, call)(x[:-1], *(y[:-1] for y in arguments))
    with pytest.raises(Overflow, match="layer 'a'"):
        getattr(model, call)(x, *arguments)


@pytest.mark.parametrize("channels", [1, 8])
@pytest.mark.parametrize("second", [-1, 1], ids=["cancel", "add"])
def test_overlapping_windows_overflow_only_if_their_total_does(channels, second):
    text = f"""
    input  x: [1, 3]
    layer  a = conv(x, {channels}, kernel=1)
    output y = dense(maxpool(a, 2, stride=1), 1)
    schedule cyclic(m=8, n=10, cycles=4)
    """
    weights = {"a.weight": np.ones((channels, 1, 1)), "y.weight": [[1, second] * channels]}
    models = [dpc.compile(text, target) for target in ("numba", "reference")]
    for model in models:
        model.set_weights(weights)
    before = models[1].formats.layers["a"].feedback
    runs = [vars(model.relax([[[0, 1, 0]]], [[900.0]])) for model in models]
    np.testing.assert_equal(*runs)
    assert models[0].formats == models[1].formats
    assert (models[1].formats.layers["a"].feedback == before) == (second < 0)
