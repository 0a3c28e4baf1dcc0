"""Operators and connections against PyTorch's definitions, written as loops over integers."""

import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from diffpc_compiler.frontend import parse_network
from diffpc_compiler.network import Bias, Connection, Conv, Dense, Identity, Pool, Window

examples = settings(derandomize=True, deadline=None, max_examples=150)


def integers(*shape, seed=0):
    """Few enough values that ties are common."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape)


def slide(sizes, kernel, stride, padding):
    """The output's shape, and for each of its positions the (tap, pixel) pairs in the image."""
    starts = [
        range(-pad, size + pad - extent + 1, step)
        for size, extent, step, pad in zip(sizes, kernel, stride, padding, strict=True)
    ]
    views = []
    for corner in product(*starts):
        pairs = [(tap, tuple(np.add(corner, tap))) for tap in np.ndindex(*kernel)]
        views.append([(t, p) for t, p in pairs if min(p) >= 0 and all(np.less(p, sizes))])
    return tuple(map(len, starts)), views


def conv(x, weight, stride, padding, groups=1):
    filters, channels, *kernel = weight.shape
    grid, views = slide(x.shape[1:], kernel, stride, padding)
    y = np.zeros((filters, len(views)), x.dtype)
    for f, c, position in np.ndindex(filters, channels, len(views)):
        plane = x[f // (filters // groups) * channels + c]
        y[f, position] += sum(weight[f, c][tap] * plane[pixel] for tap, pixel in views[position])
    return y.reshape(filters, *grid)


def pool(reduce, x, kernel, stride, padding):
    grid, views = slide(x.shape[1:], kernel, stride, padding)
    pooled = [[reduce(plane[pixel] for _, pixel in view) for view in views] for plane in x]
    return np.reshape(pooled, (len(x), *grid))


@st.composite
def windows(draw, channels=None, pooling=False):
    axes = []
    for _ in range(draw(st.integers(1, 2))):
        kernel = draw(st.integers(1, 4))
        padding = draw(st.integers(0, kernel // 2 if pooling else 4))
        size = draw(st.integers(max(1, kernel - 2 * padding), 6))
        axes.append((size, kernel, draw(st.integers(1, 3)), padding))
    sizes, *geometry = zip(*axes, strict=True)
    return Window((channels or draw(st.integers(1, 3)), *sizes), *geometry)


@st.composite
def convs(draw):
    groups, channels, filters = (draw(st.integers(1, 3)) for _ in range(3))
    return Conv(draw(windows(groups * channels)), groups * filters, groups)


pools = st.builds(Pool, st.sampled_from(["max", "avg"]), windows(pooling=True))


@st.composite
def connections(draw):
    pool = draw(st.none() | pools)
    if pool:
        shape = (pool.window.channels, *pool.window.grid)
        ones = (1,) * len(pool.window.grid)
        convolution = Conv(Window(shape, tuple(2 * n for n in ones), ones, ones), 2)
    else:
        convolution = draw(convs())
    size = convolution.inputs
    operator = draw(st.sampled_from([convolution, Dense(size, 3), Identity(size)]))
    weight = None if isinstance(operator, Identity) else "w"
    first_input, offset = draw(st.integers(0, 2)), draw(st.integers(0, 3))
    return Connection("a", "b", operator, weight, pool, first_input, offset)


@examples
@given(convs())
def test_conv_is_a_cross_correlation(operator):
    window = operator.window
    x, weight = integers(2, *window.shape), integers(*operator.weight_shape, seed=1)
    expected = np.array(
        [conv(s, weight, window.stride, window.padding, operator.groups) for s in x]
    )
    assert expected.shape[2:] == window.grid
    assert_array_equal(operator.forward(weight, x.reshape(2, -1)), expected.reshape(2, -1))


@examples
@given(pools)
def test_a_pool_takes_the_maximum_or_the_sum(operator):
    window, reduce = operator.window, {"max": max, "avg": sum}[operator.kind]
    x = integers(2, *window.shape)
    expected = [pool(reduce, s, window.kernel, window.stride, window.padding).ravel() for s in x]
    flat = x.reshape(2, -1)
    assert_array_equal(operator.forward(flat, operator.choose(flat)), expected)
    assert operator.divisor == (math.prod(window.kernel) if operator.kind == "avg" else 1)


def inputs_of(c):
    return math.prod(c.pool.window.shape) if c.pool else c.operator.inputs


@examples
@given(connections())
def test_transpose_and_outer_are_exact_adjoints(c):
    x, e = integers(3, inputs_of(c)), integers(3, c.neurons.stop + 1, seed=1)
    # Winners come from other activity, as they do once relaxation has moved the states.
    winners, part = c.choose(integers(*x.shape, seed=2)), None
    if c.weight:
        outputs, inputs, *kernel = c.operator.weight_shape
        part = c.part({"w": integers(outputs, c.first_input + inputs + 1, *kernel, seed=3)})
    energy = (c.forward(part, x, winners) * e[:, c.neurons]).sum()
    assert (x * c.transpose(part, e, winners)).sum() == energy
    if c.weight:
        assert (part * c.outer(e, x, winners)).sum() == energy


@examples
@given(connections())
def test_fan_in_and_fan_out_are_upper_bounds(c):
    x, e = np.ones((1, inputs_of(c)), int), np.ones((1, c.neurons.stop), int)
    part = np.ones(c.operator.weight_shape, int) if c.weight else None
    winners = c.choose(integers(*x.shape))
    assert c.forward(part, x, winners).max() <= c.fan_in
    assert c.transpose(part, e, winners).max() <= c.fan_out


def test_a_bias_covers_whole_channels_and_collect_is_its_transpose():
    bias, total = Bias("b", channels=2, repeat=3, offset=1), np.zeros((2, 8), int)
    bias.add_to(total, np.array([5, 7]))
    assert total.tolist() == [[0, 5, 5, 5, 7, 7, 7, 0]] * 2
    assert bias.collect(np.arange(16).reshape(2, 8)).tolist() == [6 + 30, 15 + 39]


def test_the_first_of_equal_values_wins_and_padding_never_does():
    operator = Pool("max", Window((1, 2, 3), (2, 2), (2, 2), (0, 1)))
    x = np.array([[-3, -2, -1, -3, -1, -1]])
    winners = operator.choose(x)
    assert operator.forward(x, winners).tolist() == [[-3, -1]]
    assert operator.transpose(np.array([[10, 20]]), winners).tolist() == [[10, 0, 20, 0, 0, 0]]


def affine(w, x, name="y"):
    return w[f"{name}.weight"] @ x.ravel() + w[f"{name}.bias"]


def filtered(w, x, stride=(1, 1), padding=(0, 0), groups=1, name="y"):
    return (conv(x, w[f"{name}.weight"], stride, padding, groups).T + w[f"{name}.bias"]).T


def halved(reduce, x):
    return pool(reduce, x, (2, 2), (2, 2), (0, 0))


IMAGE = (4, 5, 8)
CASES = {
    "flattening": (IMAGE, "dense(x, 3)", affine),
    "remainder": (IMAGE, "conv(x, 3, 2, stride=4)", lambda w, x: filtered(w, x, (4, 4))),
    "oblong kernel": (IMAGE, "conv(x, 3, kernel=[2, 3])", filtered),
    "padding and stride": (
        IMAGE,
        "conv(x, 3, 3, stride=[2, 3], padding=[1, 2])",
        lambda w, x: filtered(w, x, (2, 3), (1, 2)),
    ),
    "groups": (IMAGE, "conv(x, 6, 3, groups=2)", lambda w, x: filtered(w, x, groups=2)),
    "1-D": ((2, 9), "conv(x, 3, 4, stride=2, padding=1)", lambda w, x: filtered(w, x, [2], [1])),
    "no bias": (
        IMAGE,
        "conv(x, 3, 2, bias=false)",
        lambda w, x: conv(x, w["y.weight"], (1, 1), (0, 0)),
    ),
    "residual": (
        IMAGE,
        "conv(x, 4, [3, 5], padding=same) + x",
        lambda w, x: filtered(w, x, padding=(1, 2)) + x,
    ),
    "conv of a concat": (
        IMAGE,
        "conv(concat(maxpool(x, 2), avgpool(x + x, 2)), 3, 2)",
        lambda w, x: filtered(w, np.concatenate([halved(max, x), halved(sum, x + x) / 4])),
    ),
    "dense of a concat": (
        IMAGE,
        "dense(concat(flatten(maxpool(x, 2)), flatten(x)), 3)",
        lambda w, x: affine(w, np.append(halved(max, x), x)),
    ),
    "concat of terms": (
        IMAGE,
        "concat(conv(x, 2, 1), x, conv(x, 3, 1))",
        lambda w, x: np.concatenate([filtered(w, x), x, filtered(w, x, name="y.2")]),
    ),
}


@pytest.mark.parametrize(("shape", "expression", "meaning"), CASES.values(), ids=CASES)
def test_connections_add_up_to_their_expression(shape, expression, meaning):
    network = parse_network(f"input x: {list(shape)}\noutput y = {expression}")
    weights = {name: integers(*shape) for name, shape in network.parameter_shapes().items()}
    x, total = integers(1, math.prod(shape)), np.zeros((1, network.output.size))
    for c in network.connections:
        total[:, c.neurons] += c.forward(c.part(weights), x, c.choose(x)) / c.divisor
    for bias in network.output.biases:
        bias.add_to(total, weights[bias.name])
    assert_array_equal(total.reshape(network.output.shape), meaning(weights, x.reshape(shape)))
