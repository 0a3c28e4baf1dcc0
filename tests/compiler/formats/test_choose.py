"""Choosing formats."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import diffpc_compiler as dpc
from diffpc_compiler.formats import reciprocal
from diffpc_compiler.formats.weights import measure, quantize

NET = """
input  x: 784
layer  a = relu(dense(x, 1024))
layer  b = relu(dense(a, 512))
output y = dense(b, 10)
"""


def formats(**settings):
    return dpc.compile(
        NET, "reference", set={k.replace("__", "."): v for k, v in settings.items()}
    ).formats


def widest(chosen):
    return max(f.bits for layer in chosen.layers.values() for f in (layer.state, layer.feedback))


def test_the_default_schedule_fits_24_bits_and_finer_ones_widen():
    assert widest(formats()) == 24
    assert 24 < widest(formats(schedule__n=12)) < widest(formats(schedule__n=16))
    assert widest(formats(schedule__n=16, schedule__a=0.25)) >= widest(formats(schedule__n=16)) + 4


def test_error_scales_follow_the_size_of_the_errors():
    model = dpc.compile(NET, "reference")
    twin = dpc.compile(NET, "float")
    random = np.random.default_rng(0)
    errors = twin.relax(random.random((20, 784)), random.integers(10, size=20)).errors
    size = {name: np.sqrt(np.square(e).mean()) for name, e in errors.items()}
    for name in "ab":
        assert 1 / 3 < size[name] / size["y"] * 2 ** model.formats.layers[name].error_scale < 3


def test_a_layer_s_own_scale_beats_the_schedule_s():
    layers = formats(schedule__error_scale=1, b__error_scale=0.1).layers
    assert [layers[name].error_scale for name in "aby"] == [0, 3, 0]


def test_no_threshold_rounds_to_zero_or_far_from_its_value():
    model = dpc.compile(NET + "schedule cyclic_decay(n=7, a=0.01)", "reference")
    table = model.graph.core("b").tables["T_A"]
    wanted = model.network.thresholds()
    np.testing.assert_allclose(
        np.ldexp(table.values["relax"], -table.fraction), wanted, rtol=1 / 16
    )


@given(st.integers(2, 16), st.integers(-30, 10), st.integers(0, 99))
def test_quantising_twice_changes_nothing(bits, exponent, seed):
    values = np.ldexp(np.random.default_rng(seed).laplace(size=(9, 30)), exponent).astype(
        np.float32
    )

    def rounded(weights):
        format = measure(weights, bits).format
        return quantize(weights, format) * format.step

    np.testing.assert_array_equal(rounded(rounded(values)), rounded(values))


@pytest.mark.parametrize(("divisor", "wanted"), [(1, (1, 0)), (4, (1, 2)), (9, (57, 9))])
def test_an_average_divides_with_few_bits(divisor, wanted):
    assert reciprocal(divisor, 8) == wanted
