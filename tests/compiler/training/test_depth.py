"""Deep networks at the defaults."""

import pytest

import diffpc_compiler as dpc
from diffpc_compiler.data import load
from diffpc_compiler.frontend import format_network, parse_network


def chain(hidden):
    layers = [f"layer h{k + 1} = relu(dense(h{k}, 64))" for k in range(hidden)]
    return "\n".join(["input h0: 64", *layers, f"output y = dense(h{hidden}, 10)", ""])


@pytest.mark.parametrize(("hidden", "n"), [(1, 5), (8, 5), (9, 7), (20, 9), (32, 11), (100, 11)])
def test_cycles_gain_ticks_with_depth_unless_the_file_sets_them(hidden, n):
    for text, expected in (chain(hidden), n), (chain(hidden) + "schedule cyclic(n=5)", 5):
        network = parse_network(text)
        assert network.settings.schedule.n == expected
        assert parse_network(format_network(network, defaults=False)) == network


def test_twenty_plain_layers_learn_as_under_backprop():
    data, scores = load("digits"), []
    for model in dpc.compile(chain(20)), dpc.compile(chain(20), "float", rule="backprop"):
        model.fit(data.train.x, data.train.y)
        scores.append(model.evaluate(data.test.x, data.test.y).accuracy)
    assert scores[0] > max(0.85, scores[1] - 0.04)
