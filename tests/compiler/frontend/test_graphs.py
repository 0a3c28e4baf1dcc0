"""How expressions are flattened into connections."""

import math

import pytest

from diffpc_compiler.frontend import parse_network
from diffpc_compiler.network import Bias, Connection, Conv, Dense, Identity, Pool, Window
from diffpc_dsl import SourceError


def output(expression):
    """A network whose output reads `a`, which is [2, 4, 6], and `b`, which is [3, 4, 6]."""
    return parse_network(f"input a: [2, 4, 6]\nlayer b = conv(a, 3, 1)\noutput y = {expression}")


def window(channels, kernel, stride, padding=0):
    return Window((channels, 4, 6), (kernel,) * 2, (stride,) * 2, (padding,) * 2)


def test_a_sum_shares_one_weight():
    network = output("dense(concat(a, b) + concat(b, a), 7)")
    assert [(c.source, c.operator, c.first_input, c.term) for c in network.into("y")] == [
        ("a", Dense(48, 7), 0, 0),
        ("b", Dense(72, 7), 48, 1),
        ("b", Dense(72, 7), 0, 2),
        ("a", Dense(48, 7), 72, 3),
    ]
    assert {c.weight for c in network.into("y")} == {"y.weight"}
    assert network.weight_shapes()["y.weight"] == (7, 120)


def test_a_conv_of_a_concat_takes_its_channels_in_parts():
    assert output("conv(concat(a, b), 4, 3, padding=same)").into("y") == [
        Connection("a", "y", Conv(window(2, 3, 1, 1), 4), "y.weight"),
        Connection("b", "y", Conv(window(3, 3, 1, 1), 4), "y.weight", first_input=2, term=1),
    ]


def test_a_pool_distributes_over_a_concat():
    network = output("maxpool(concat(a, b), 2)")
    assert network.output.shape == (5, 2, 3)
    assert network.into("y") == [
        Connection("a", "y", Identity(12), pool=Pool("max", window(2, 2, 2))),
        Connection("b", "y", Identity(18), pool=Pool("max", window(3, 2, 2)), offset=12, term=1),
    ]


def test_an_average_distributes_over_a_sum():
    assert output("avgpool(b + b, 2)") == output("avgpool(b, 2) + avgpool(b, 2)")


def test_weighted_terms_are_numbered_in_reading_order():
    network = output("concat(b, conv(a, 4, 1, bias=false), b + conv(b, 3, 1), conv(a, 5, 1))")
    assert [(c.weight, c.offset // 24) for c in network.into("y")] == [
        (None, 0),
        ("y.weight", 3),
        (None, 7),
        ("y.2.weight", 7),
        ("y.3.weight", 10),
    ]
    assert network.output.biases == (Bias("y.2.bias", 3, 24, 168), Bias("y.3.bias", 5, 24, 240))


def test_layers_keep_their_written_order_where_they_can():
    network = parse_network(
        """output y = dense(c + b, 2)
        layer a = dense(x, 4)
        layer b = a + x
        layer c = x
        input x: 4"""
    )
    assert [layer.name for layer in network.layers] == ["x", "a", "b", "c", "y"]


def test_a_shared_weight_counts_once_towards_the_limit():
    network = parse_network("input x: 20_000\noutput y = dense(x + x, 20_000, bias=false)")
    assert network.parameter_shapes() == {"y.weight": (20_000, 20_000)}


def test_a_network_of_95_million_weights_is_allowed():
    network = parse_network(
        """input frame: [1, 128, 128]
        layer edges = relu(conv(frame, 124, kernel=5))
        output y = dense(maxpool(edges, 2), 200)"""
    )
    assert math.prod(network.weight_shapes()["y.weight"]) == 200 * 124 * 62 * 62


@pytest.mark.parametrize(
    ("term", "layers", "message"),
    [("{}", 17, "at most 4,096 connections"), ("conv({},1,1)", 6, "with its defaults written out")],
)
def test_a_graph_that_is_too_large(term, layers, message):
    lines = [f"layer h{i + 1} = " + "+".join([term.format(f"h{i}")] * 256) for i in range(layers)]
    with pytest.raises(SourceError, match=message):
        parse_network("\n".join(["input h0: [1, 1]", *lines, f"output y = dense(h{layers}, 1)"]))
