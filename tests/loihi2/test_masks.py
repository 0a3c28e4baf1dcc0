"""Masked weights: what the mapper stores, and Lava's `Sparse` against the reference."""

import json
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.ir import Mask
from diffpc_compiler.library import FeedbackAlignment, MagnitudePruning
from diffpc_compiler.passes import Pass
from diffpc_compiler.testing import Case, check_target
from diffpc_compiler.testing.case import Inputs, Weights
from diffpc_loihi2.widths import masked_fan_in

SHORT = "schedule cyclic(m=0, n=3, cycles=3, gamma=0.5)\n"
CHAIN = "input x: 5\nlayer h = relu(dense(x, 7))\noutput y = dense(h, 3)\n"
GRAPH = """
input  x: [2, 4, 4]
layer  a = relu(conv(x, 4, kernel=2, groups=2))
layer  b = relu(concat(dense(maxpool(a, 2, stride=1), 3), dense(avgpool(a, 2), 2)))
layer  c = relu(conv(a, 4, kernel=2, groups=2))
output y = dense(concat(b, flatten(c)), 3)
"""


@dataclass(frozen=True)
class RandomMasks(Pass):
    name = "random-masks"
    keep: float

    def apply(self, graph):
        graph = graph.copy()
        graph.masks.append(Mask(tuple(graph.network.weight_shapes()), self.choose))
        return graph

    def choose(self, weights, progress):
        random = np.random.default_rng(99)  # not a seed of the weights, or only negative ones stay
        return {name: random.random(each.shape) < self.keep for name, each in weights.items()}


def cores(text, layer, passes=(), **options):
    model = dpc.compile(text, "loihi2", passes=passes, **options)
    return model, [core for core in model.target.core_map(model.graph) if core["layer"] == layer]


def test_a_core_pays_for_the_weights_that_remain_and_for_their_indices():
    text = "input x: 100\noutput y = dense(x, 64)"
    _, (dense,) = cores(text, "y")
    _, (sparse,) = cores(text, "y", [MagnitudePruning(keep=0.1)])
    indices = (640 * 6 + 100 * 10) // 8
    assert (sparse["synapses"], sparse["index_bytes"]) == (640, indices)
    assert dense["bytes"] - sparse["bytes"] == 6400 - 640 - indices
    assert cores(text, "y", [MagnitudePruning(keep=0.6)])[1] == [dense]


@pytest.mark.parametrize("size", [196_608, 900])
def test_each_weight_that_remains_is_on_one_core(size, tmp_path):
    (profile := tmp_path / "chip.json").write_text(json.dumps({"bytes_per_core": size}))
    text = "input x: 2000\nlayer h = relu(dense(x, 40))\noutput y = dense(h, 300)\n" + SHORT
    model, placed = cores(text, "h", [RandomMasks(0.05)], profile=profile)
    assert sum(core["synapses"] for core in placed) == sum(
        f.sum() for f in model.graph.factors.values()
    )
    assert max(core["bytes"] for core in placed) <= size


DECODER = """
input  x: [2, 3, 3]
layer  a = conv(x, 4, kernel=1)
output y = conv_transpose(a, 10, kernel=2, groups=2)
"""


@pytest.mark.parametrize("text", [GRAPH, DECODER], ids=["graph", "decoder"])
def test_the_masked_fan_in_bounds_what_reaches_each_neuron(text):
    graph = dpc.compile(text, "loihi2", passes=[RandomMasks(0.4)]).graph
    for synapse in graph.synapses():
        c, present = synapse.connection, graph.present(synapse)
        if c.has_winners or present is None:
            continue
        if synapse.transposed:
            reaching = c.operator.transpose(present * 1, np.ones((1, c.operator.outputs), int))
        else:
            reaching = c.forward(present * 1, np.ones((1, graph.network.layer(c.source).size), int))
        assert masked_fan_in(graph, synapse) == reaching.max()


@pytest.mark.parametrize(
    ("text", "passes", "train"),
    [
        (GRAPH, [RandomMasks(0.5)], False),
        (CHAIN, [RandomMasks(0)], False),
        (CHAIN + "learn local(lr=0.2)\n", [RandomMasks(0.5)], True),
        (CHAIN, [RandomMasks(0.5), FeedbackAlignment()], True),
    ],
    ids=["pools and concat", "nothing left", "local", "own weights"],
)
def test_it_agrees_with_the_reference(text, passes, train):
    case = Case(text + SHORT, Weights(scale=4), Inputs(count=2, target=3))
    check_target("loihi2", case, passes=passes, train=train)


def test_weights_that_were_zero_when_lava_started_can_be_reloaded():
    case, passes = Case(CHAIN + SHORT, Weights(scale=2), Inputs(count=2)), [RandomMasks(0.6)]
    with closing(case.engine("loihi2", passes)) as engine:
        engine.machine.load({**engine.loaded, "y.weight": np.zeros((3, 7), np.int16)})
        before = engine.predict(case.batch)
        engine.machine.load(engine.loaded)
        after = engine.predict(case.batch)
    np.testing.assert_array_equal(after, case.engine("reference", passes).predict(case.batch))
    assert (after != before).any()
