"""The sparse link against the reference, and the rule that chooses it."""

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.errors import Overflow
from diffpc_compiler.library import FeedbackAlignment, MagnitudePruning
from diffpc_compiler.testing import Case, cases, check_target, networks
from diffpc_compiler.testing.case import Inputs, Weights
from diffpc_numba.codegen import wiring
from diffpc_numba.runtime.dense import sparse_product
from diffpc_numba.runtime.dense.sparse_link import SparseLink

CHAIN = """
input  x: 150
layer  a = relu(dense(x, 67))
layer  b = relu(dense(a, 19))
output y = dense(b, 3)
"""
GRAPH = """
input  x: [3, 9, 8]
layer  a = relu(conv(x, 8, kernel=[3, 2], stride=2, padding=1))
layer  b = relu(concat(dense(a, 5), dense(avgpool(a, 2), 70)))
output y = dense(concat(b, flatten(maxpool(a, 3, stride=1, padding=1))), 3)
"""
RANDOM = np.random.default_rng(0)
X, LABELS = RANDOM.random((150, 150), np.float32), RANDOM.integers(3, size=150)
PRUNED = MagnitudePruning(keep=0.2, start=0, end=0)


@pytest.fixture
def always(monkeypatch):
    """Have every masked tile take the sparse product, and check that one did."""
    monkeypatch.setattr(wiring, "MOST_DENSITY", 1)
    for cost in ("ENTRY_COST", "NEURON_COST", "COPY_COST"):
        monkeypatch.setattr(sparse_product, cost, 0)
    links, build = [], SparseLink.__post_init__
    monkeypatch.setattr(SparseLink, "__post_init__", lambda link: links.append(link) or build(link))
    yield
    assert any(map(has_multiplied, links))


def has_multiplied(link):
    return "samples" in link._lists[False]._values and link._lists[False].get("samples").any()


def twins(text, passes=(PRUNED,)):
    return [dpc.compile(text, target, passes=passes) for target in ("numba", "reference")]


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("keep", [0, 0.05, 0.6])
def test_random_networks(keep):
    dense = cases(networks(features=[], activations=["relu"]))
    check_target("numba", dense, passes=[MagnitudePruning(keep=keep)], examples=4)


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize(
    "text",
    [
        GRAPH,
        CHAIN + "prime ternary",
        CHAIN + "quantize weights=16",
        CHAIN + "learn local",
        CHAIN + "learn sgd(lr=0.003, batch=20, clip=1)",
    ],
    ids=["pools and concat", "ternary", "16 bits", "local", "unfused step"],
)
def test_it_runs_and_trains_as_the_reference_does(text):
    check_target("numba", Case(text, Weights(scale=2), Inputs(count=37)), passes=[PRUNED])


@pytest.mark.usefixtures("always")
def test_a_synapse_with_its_own_weight_has_no_mask():
    check_target("numba", Case(CHAIN), passes=[PRUNED, FeedbackAlignment()])


@pytest.mark.usefixtures("always")
def test_the_lists_follow_the_weights_from_batch_to_batch():
    ours, reference = twins(CHAIN + "learn adamw(lr=1e-2, batch=2)")
    assert ours.fit(X, LABELS, epochs=1) == reference.fit(X, LABELS, epochs=1)
    np.testing.assert_equal(ours.weights, reference.weights)


@pytest.mark.usefixtures("always")
def test_the_lists_follow_a_stream():
    def streamed(model):
        with model.stream() as stream:
            stream.rate = 0.1
            return [stream.step(x, y) for x, y in zip(X[:6], LABELS, strict=False)], model.weights

    np.testing.assert_equal(*map(streamed, twins(CHAIN)))


@pytest.mark.usefixtures("always")
def test_values_too_wide_for_it_take_the_dense_product():
    ours, reference = twins("input x: 150 in [-2e5, 2e5]\noutput y = dense(x, 35)")
    for scale in (1e5, 1):
        np.testing.assert_array_equal(ours.predict(scale * X), reference.predict(scale * X))


@pytest.mark.usefixtures("always")
def test_an_overflow_is_detected():
    for model in twins("input x: 150\noutput y = dense(x, 3)\nquantize state=22"):
        model.set_weights({"y.weight": 40 + X[:3]})
        with pytest.raises(Overflow):
            model.predict(X)


def test_a_tile_takes_it_only_where_it_pays():
    text = "input x: 150\noutput y = dense(x, 400)"
    for passes in [], [MagnitudePruning(keep=0.8)]:
        (projection,) = dpc.compile(text, passes=passes).engine.machine.projections
        assert not isinstance(projection.link, SparseLink)
    ours, reference = twins(text, [MagnitudePruning(keep=0.05)])
    (projection,) = ours.engine.machine.projections
    for x, pays in (X[:1], False), (X * (X > 0.98), False), (X, True):
        np.testing.assert_array_equal(ours.predict(x), reference.predict(x))
        assert has_multiplied(projection.link) == pays
