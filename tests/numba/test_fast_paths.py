"""The shortcuts that only larger networks and longer runs take, against the reference."""

import gc
import weakref
from dataclasses import dataclass, replace

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.backend import FixedPointEngine
from diffpc_compiler.ir import Assign, Ref
from diffpc_compiler.passes import Pass

CHAIN = """
input  x: 600
layer  a = dropout(relu(dense(x, 150)), 0.1)
layer  b = relu(dense(a, 70))
output y = dense(b, 5)
"""
RANDOM = np.random.default_rng(0)
DENSE, LABELS = RANDOM.random((150, 600), np.float32), RANDOM.integers(5, size=150)
SPARSE = DENSE * (DENSE > 0.8)


def twins(text, **options):
    return [dpc.compile(text, target, **options) for target in ("numba", "reference")]


def assert_learn_alike(ours, reference, x, y):
    assert ours.fit(x, y, epochs=2) == reference.fit(x, y, epochs=2)
    assert ours.formats == reference.formats
    np.testing.assert_equal(ours.weights, reference.weights)
    np.testing.assert_array_equal(ours.predict(x), reference.predict(x))


@pytest.mark.parametrize("x", [DENSE, SPARSE], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    "settings",
    [
        "learn adamw(lr=3e-4, batch=67)",
        "learn sgd(lr=0.003, batch=20, clip=1)",
        "learn adamw(lr=3e-4, batch=75)\nquantize weights=16\nschedule cyclic(n=17, cycles=6)",
    ],
)
def test_spans_of_batches_are_learnt_without_python(x, settings, monkeypatch):
    ours, reference = twins(CHAIN + settings)
    monkeypatch.setattr(ours.engine, "learn", None)
    assert_learn_alike(ours, reference, x, LABELS)


@pytest.mark.parametrize(("bits", "largest"), [(8, 1e5), (16, 2e4)])
def test_factors_of_any_size_are_summed_exactly(bits, largest):
    """Large samples take more planes than small ones, and must leave nothing behind in them."""
    text = "input x: 37 in [-2e5, 2e5]\noutput y = dense(x, 35)\nschedule cyclic(cycles=1)"
    ours, reference = twins(text, set={"quantize.weights": bits})
    for scale in (largest, 1, 300):
        x, y = scale * (DENSE[:40, :37] - 0.5), 20 * DENSE[:40, -35:] * scale**0.5
        np.testing.assert_equal(ours.gradients(x, y), reference.gradients(x, y))


def packings(model, layer):
    steps = model.engine.machine.layers[layer]._active_set.get("relax")
    return steps and np.count_nonzero(steps[0].arguments.get("neurons"))


@pytest.mark.parametrize("settings", ["", "quantize weights=16", "infer predictions=fixed"])
def test_the_active_set_changes_no_bit_and_no_spike(settings):
    ours, reference = twins(f"{CHAIN}schedule cyclic(n=4, cycles=40, gamma=0.1)\n{settings}")
    runs = [vars(model.relax(SPARSE[:30], LABELS[:30])) for model in (ours, reference)]
    np.testing.assert_equal(*runs)
    assert packings(ours, "a")
    assert packings(ours, "b")


@dataclass(frozen=True)
class Leak(Pass):
    name = "leak"

    def apply(self, graph):
        graph, e_B = graph.copy(), Ref("e_B")
        unit, *_ = graph.units("a")
        relax = unit.programs["relax"]
        relax = replace(relax, on_cycle=(*relax.on_cycle, Assign("e_B", e_B - (e_B >> 2))))
        graph.put(replace(unit, programs={**unit.programs, "relax": relax}))
        return graph


def test_a_layer_that_writes_its_own_accumulator_has_no_active_set():
    ours, reference = twins(CHAIN, passes=[Leak()])
    runs = [vars(model.relax(SPARSE[:30], LABELS[:30])) for model in (ours, reference)]
    np.testing.assert_equal(*runs)
    assert not packings(ours, "a")


@pytest.mark.parametrize("learn", ["sgd(lr=1e-9, batch=10)", "local(lr=1e-6)"])
def test_an_overflow_within_a_span_widens_and_goes_on(learn, monkeypatch):
    text = f"input x: 600\nlayer a = dense(x, 3)\noutput y = dense(a, 5)\nlearn {learn}"
    ours, reference = twins(text, set={"schedule.cycles": 2})
    x, widened = SPARSE[:40] / 8, []
    x[17] = 1
    for model in ours, reference:
        model.set_weights({"a.weight": np.full((3, 600), 0.4), "y.weight": np.zeros((5, 3))})
    widen = FixedPointEngine._widen
    monkeypatch.setattr(FixedPointEngine, "_widen", lambda *a: widened.append(a) or widen(*a))
    assert_learn_alike(ours, reference, x, LABELS[:40])
    assert widened


def test_a_prediction_that_overflows_widens_and_goes_on():
    ours, reference = twins("input x: 600\noutput y = dense(x, 3)")
    for model in ours, reference:
        model.set_weights({"y.weight": np.full((3, 600), 0.4)})
    x, before = np.concatenate([SPARSE / 8] * 15 + [np.ones((1, 600))]), ours.formats
    np.testing.assert_array_equal(ours.predict(x), reference.predict(x))
    assert ours.formats != before


def test_a_dropped_model_frees_its_memory_at_once():
    model = dpc.compile(CHAIN)
    model.fit(SPARSE[:20], LABELS[:20], epochs=1)
    model.predict(SPARSE)
    simulator = weakref.ref(model.engine.machine)
    gc.disable()
    try:
        del model
        assert simulator() is None
    finally:
        gc.enable()
