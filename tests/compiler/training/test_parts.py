"""A large batch runs in parts, to the same bits as if it had run whole."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import diffpc_compiler as dpc
from diffpc_compiler.backend import parts
from diffpc_compiler.backend.sums import ExactSums
from diffpc_compiler.errors import RunError

DENSE = """
input  x: [2, 4, 4]
layer  a = dropout(relu(dense(x, 40)), 0.2)
layer  b = relu(dense(a, 40) + a)
output y = softmax(dense(concat(a, b), 3))
schedule cyclic(cycles=4)
augment shift(1), flip
learn adamw(batch=70, epochs=3)
"""
CONV = """
input  x: [2, 4, 4]
layer  a = relu(conv(x, 5, kernel=3, padding=1))
layer  b = relu(conv(maxpool(a, 2), 4, kernel=1))
output y = dense(avgpool(b, 2), 3)
schedule cyclic(cycles=4)
quantize weights=16
learn sgd(lr=0.01, batch=70, epochs=3, clip=1)
"""
X = np.random.default_rng(0).random((150, 2, 4, 4), np.float32)
Y = np.arange(150) % 3


@pytest.fixture
def cut(monkeypatch):
    """Make the parts of the next models this small."""

    def cut(size):
        monkeypatch.setattr(parts, "PART_NEURONS", 0)
        monkeypatch.setattr(parts, "FEWEST_SAMPLES", size)

    return cut


def learnt(text, target, y=Y):
    model = dpc.compile(text, target)
    model.fit(X, y, check=False)
    return model, {"weights": dict(model.setup.parameters), "gradients": model.gradients(X, y)}


@pytest.mark.parametrize("text", [DENSE, CONV], ids=["dense", "conv"])
def test_the_bits_do_not_depend_on_the_size_of_a_part(text, cut):
    whole, wanted = learnt(text, "reference")
    for target, size in ("reference", 23), ("numba", 3), ("numba", 32), ("numba", 69):
        cut(size)
        model, found = learnt(text, target)
        assert_equal(found, wanted)
        assert (model.history, model.formats) == (whole.history, whole.formats)


def test_lava_runs_parts_too(cut):
    whole = dpc.compile(CONV, "reference", set={"quantize.weights": 8})
    cut(2)
    with dpc.compile(whole.network, "loihi2") as model:
        assert_equal(model.gradients(X[:5], Y[:5]), whole.gradients(X[:5], Y[:5]))


def test_a_late_part_may_widen_a_format(cut):
    text, y = (
        "input x: [2, 4, 4]\noutput y = dense(x, 3)\nlearn adamw(batch=150)",
        np.zeros((150, 3)),
    )
    y[-1] = 3000
    whole = dpc.compile(text)
    cut(16)
    model = dpc.compile(text)
    assert_equal(model.gradients(X, y), whole.gradients(X, y))
    assert model.engine.headroom == whole.engine.headroom != {}


@pytest.mark.parametrize("text", [DENSE, CONV], ids=["dense", "conv"])
def test_floats_in_parts_differ_only_by_rounding(text, cut):
    wanted = learnt(text, "float")[1]
    cut(23)
    for kind, tensors in learnt(text, "float")[1].items():
        for name, values in tensors.items():
            assert_allclose(values, wanted[kind][name], atol=1e-4 * np.abs(values).max())


@pytest.mark.parametrize("target", ["numba", "float"])
def test_a_divergence_is_judged_on_all_the_parts(target, cut):
    text = DENSE.replace("cycles=4", "cycles=8, gamma=0.9").replace("softmax", "")

    def message():
        model = dpc.compile(text, target)
        model.set_weights({"y.weight": 12 * model.weights["y.weight"]})
        with pytest.raises(RunError, match="raised the energy") as error:
            model.fit(X, Y)
        return str(error.value)

    whole = message()
    cut(23)
    assert message() == whole


def test_a_total_that_could_wrap_is_refused():
    model = dpc.compile(CONV)
    model.gradients(X, Y)
    engine, updates = model.engine, model.graph.bindings.updates
    ExactSums(model.network, updates, len(X)).add(engine.machine, engine.binder.formats)
    with pytest.raises(RunError, match="64 bits"):
        ExactSums(model.network, updates, 2**60).add(engine.machine, engine.binder.formats)


@pytest.mark.parametrize("target", ["numba", "reference", "float"])
def test_memory_follows_the_part_and_not_the_batch(target, cut):
    text = (
        "input x: 4\nlayer h = relu(dense(x, 500))\noutput y = dense(h, 3)\nlearn adamw(batch=8000)"
    )
    x, y = np.random.default_rng(0).random((8000, 4)), np.arange(8000) % 3
    cut(100)
    dpc.compile(text, target).fit(x[:200], y[:200], epochs=1, check=False)  # compiles the kernels
    model = dpc.compile(text, target)
    tracemalloc.start()
    try:
        model.fit(x, y, epochs=1, check=False)
        model.gradients(x, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * 8000 * 500
