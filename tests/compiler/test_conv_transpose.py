"""`conv_transpose` against PyTorch's definition, as loops, and from text to a model file."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file

import diffpc_compiler as dpc
from diffpc_compiler.data import load
from diffpc_compiler.equivalence.float_pc import FloatNetwork
from diffpc_compiler.errors import CompileError
from diffpc_compiler.frontend import parse_network
from diffpc_compiler.learning.initialization import initial_parameters
from diffpc_dsl import SourceError


def integers(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape)


def conv_transpose(x, weight, stride, padding, output_padding, groups=1):
    """Each input adds its kernel to the result, and the padding then comes off both ends."""
    channels, filters, *kernel = weight.shape
    sides = (np.array(x.shape[1:]) - 1) * stride + kernel + output_padding
    y = np.zeros((groups * filters, *sides), np.result_type(x, weight))
    for channel, *position in np.ndindex(*x.shape):
        first, corner = channel // (channels // groups) * filters, np.multiply(position, stride)
        patch = (slice(first, first + filters), *map(slice, corner, corner + kernel))
        y[patch] += x[(channel, *position)] * weight[channel]
    return y[(slice(None), *map(slice, padding, sides - padding))]


@st.composite
def axes(draw):
    size, kernel, stride = (draw(st.integers(1, 4)) for _ in range(3))
    extra = draw(st.integers(0, stride - 1))
    padding = draw(st.integers(0, ((size - 1) * stride + kernel + extra - 1) // 2))
    return size, kernel, stride, padding, extra


@settings(max_examples=60)
@given(st.lists(axes(), min_size=1, max_size=2), *[st.integers(1, 3)] * 3)
def test_the_operator_is_pytorch_s_and_has_exact_adjoints(drawn, groups, channels, filters):
    sizes, kernel, *geometry = map(list, zip(*drawn, strict=True))
    arguments = ", ".join(map(str, [groups * filters, kernel, *geometry]))
    network = parse_network(
        f"input x: {[groups * channels, *sizes]}\n"
        f"output y = conv_transpose(x, {arguments}, groups={groups})"
    )
    (c,), x = network.connections, integers(2, *network.input.shape)
    weight = integers(groups * channels, filters, *kernel, seed=1)
    assert network.parameter_shapes() == {"y.weight": weight.shape, "y.bias": (groups * filters,)}
    expected = np.array([conv_transpose(sample, weight, *geometry, groups) for sample in x])
    assert network.output.shape == expected.shape[1:]

    x, e = x.reshape(2, -1), integers(2, network.output.size, seed=2)
    assert_array_equal(c.forward(weight, x), expected.reshape(2, -1))
    energy = (expected.reshape(2, -1) * e).sum()
    assert (x * c.transpose(weight, e)).sum() == (weight * c.outer(e, x)).sum() == energy
    ones, x, e = map(np.ones_like, (weight, x[:1], e[:1]))
    assert c.forward(ones, x).max() <= c.fan_in
    assert c.transpose(ones, e).max() <= c.fan_out
    assert c.outer(e, x).max() <= c.operator.reuse


def test_a_state_dict_has_pytorch_s_layout_across_a_concat_and_survives_a_save(tmp_path):
    text = """input x: [2, 3, 4]
        layer a = relu(conv_transpose(x, 3, 1, bias=false))
        output y = conv_transpose(concat(a, x), 4, [3, 2], 2, [1, 0], output_padding=[1, 0])"""
    shapes = {"0.weight": (2, 3, 1, 1), "2.weight": (5, 4, 3, 2), "2.bias": (4,)}
    state = {name: np.float32(integers(*shape) / 8) for name, shape in shapes.items()}
    save_file(state, tmp_path / "state.safetensors")
    dpc.compile(text, "float", weights=tmp_path / "state.safetensors").save(
        tmp_path / "m.safetensors"
    )

    x = np.abs(integers(2, 3, 4)) / 4
    a = conv_transpose(x, state["0.weight"], 1, [0, 0], 0).clip(0)
    y = conv_transpose(np.concatenate([a, x]), state["2.weight"], 2, [1, 0], [1, 0])
    for target, tolerance in (("float", 1e-6), ("reference", 0.05)):
        found = dpc.load(tmp_path / "m.safetensors", target).predict(x[None])[0]
        assert_allclose(found, y + state["2.bias"][:, None, None], atol=tolerance)


def test_initial_weights_keep_the_size_of_activity_at_any_stride():
    network = parse_network(
        """input x: [4, 6, 6]
        layer a = relu(conv(x, 32, 1))
        layer b = relu(conv_transpose(a, 8, 4, stride=2, padding=1))
        layer c = relu(conv_transpose(b, 24, 3, stride=3, groups=2))
        layer d = relu(conv(c, 8, 1))
        output y = conv(d, 1, 1)"""
    )
    x = np.random.default_rng(0).random((4, network.input.size), np.float32)
    states = FloatNetwork(network, initial_parameters(network, 0)).forward(x)
    for name in "bc":
        assert states[name].std() == pytest.approx(states["a"].std(), rel=0.25)
        channels = states[name].reshape(4, network.layer(name).shape[0], -1)
        assert_allclose(channels[:, ::2], -channels[:, 1::2], atol=1e-5)


def test_an_autoencoder_learns_the_digits():
    model = dpc.compile(
        """input x: [1, 8, 8]
        layer code = relu(conv(x, 8, kernel=4, stride=2, padding=1))
        output y = conv_transpose(code, 1, kernel=4, stride=2, padding=1)"""
    )
    digits = load("digits")
    train, test = digits.train.x[:, None], digits.test.x[:, None]
    model.fit(train, train)
    assert np.square(model.predict(test) - test).mean() < test.var(axis=0).mean() / 20


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("»conv_transpose(x, 2, 3, output_padding=1)", r"less than the stride.*\[1, 1\] and"),
        ("»conv_transpose(x, 2, 2, padding=2)", r"padding of \[2, 2\] leaves nothing of \[4, 5\]"),
        ("conv_transpose(x, 2, 3, padding=»same)", "padding must be"),
        ("»conv_transpose(x, 2, 3, 2, output_padding=[1])", r"output_padding=\[1\] is 1-D"),
        ("»conv_transpose(x, 3, 3, groups=2)", "must divide both"),
        ("»conv_transpose(flatten(x), 2, 3)", r"conv_transpose needs \[channels, length\]"),
        ("»conv_transpose(x, 2, 1, stride=9999, padding=9998)", "the limit is 67,108,864"),
        ("conv_transpose(»concat(x, x), 2, 3, groups=2)", "with groups cannot take a concat"),
        ("conv_transpose(»conv(x, 2, 1), 2, 3)", "cannot take a term that has weights"),
    ],
)
def test_bad_arguments_are_refused_with_their_place(term, message):
    line = f"output y = {term}"
    with pytest.raises(SourceError, match=message) as error:
        parse_network("input x: [2, 3, 4]\n" + line.replace("»", ""))
    assert f":2:{line.index('»') + 1}:" in str(error.value)


def test_local_learning_refuses_it():
    with pytest.raises(CompileError, match=r"learn local.*conv_transpose of 'y\.weight'"):
        dpc.compile("input x: [1, 3]\noutput y = conv_transpose(x, 1, 2)\nlearn local", "reference")
