import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.equivalence import tracing
from diffpc_compiler.runtime import batches as feeding

NETWORK = """
input  x: [1, 4, 4]
layer  c = relu(conv(x, 2, kernel=3))
layer  h = relu(dense(c, 6))
output y = dense(h, 3)
schedule cyclic(n=7, cycles=6, gamma=0.3)
"""
X, Y = np.random.default_rng(0).random((5, 1, 4, 4)), np.arange(5) % 3


@pytest.mark.parametrize(
    ("target", "prime"), [("numba", "graded"), ("reference", "graded"), ("reference", "ternary")]
)
def test_a_recording_ends_where_the_target_does(target, prime, monkeypatch):
    monkeypatch.setattr(feeding, "MOST_SAMPLES", 2)
    model = dpc.compile(f"{NETWORK}prime {prime}", target)
    trace, run = model.record(X, Y), model.relax(X, Y)
    for layer in ("c", "h", "y"):
        np.testing.assert_array_equal(trace[f"{layer}.x_T"][-1], run.states[layer])
        np.testing.assert_array_equal(trace[f"{layer}.e_T"][-1], run.errors[layer])
    relaxation = trace.during("relax")
    assert relaxation.ticks.tolist() == list(range(42))
    assert run.error_spikes["h"].any()
    np.testing.assert_array_equal(abs(relaxation["h.s_e"]).sum(axis=0), run.error_spikes["h"])
    assert relaxation["c.s_e"].any(), "an error unit that nothing hears is recorded too"


def test_spikes_times_their_worth_add_up_to_the_activity():
    model = dpc.compile(NETWORK, "reference")
    trace = model.record(X, Y, names=["h.s_A", "h.x_A"])
    primed, spikes = trace.during("prime")["h.s_A"].sum(axis=0), trace.during("relax")["h.s_A"]
    thresholds = np.array(model.network.thresholds())[:, None, None]
    assert spikes.any()
    activity = primed + (spikes * thresholds).cumsum(axis=0)
    np.testing.assert_array_equal(activity, trace.during("relax")["h.x_A"])


def test_without_targets_it_records_a_prediction():
    model = dpc.compile(NETWORK, "reference")
    trace = model.record(X, names="y")
    assert set(trace.phases) == {"reset", "prime", "settle"}
    np.testing.assert_array_equal(trace["y.y_P"][-1], model.predict(X))


def test_a_bare_register_is_taken_from_every_layer_that_has_it():
    assert list(dpc.compile(NETWORK, "reference").record(X, names="e_T")) == [
        f"{layer}.e_T" for layer in "chy"
    ]


def test_values_that_need_wider_formats_are_recorded():
    trace = dpc.compile(NETWORK, "reference").record(X, np.full((5, 3), 500.0), "y.x_T")
    assert (trace["y.x_T"][-1] == 500).all()


def test_mistakes_are_named(monkeypatch):
    model = dpc.compile(NETWORK, "reference")
    with pytest.raises(dpc.DataError, match=r"Did you mean 'h\.x_T'"):
        model.record(X, names="h.xT")
    with pytest.raises(dpc.CompileError, match="'float' has no registers"):
        dpc.compile(NETWORK, "float").record(X)
    monkeypatch.setattr(tracing, "MOST_BYTES", 1000)
    with pytest.raises(dpc.DataError, match="fewer samples or fewer names"):
        model.record(X)
