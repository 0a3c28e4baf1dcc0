"""`learn local` over a frozen convolutional base, and in streams."""

import json

import numpy as np
import pytest

import diffpc_compiler as dpc

BASE = "input x: [1, 6, 6]\nlayer base = relu(conv(x, 3, kernel=3)), learn=false\n"
SHORT = "schedule cyclic(n=4, cycles=2)\nlearn local(lr=0.02, decay=none)\n"
EVERY_PATH = "dense(maxpool(base, 2), 3) + dense(avgpool(base, 2), 3) + dense(base, 3)"
HEAD = f"{BASE}output y = {EVERY_PATH}\n{SHORT}"
X, Y = np.random.default_rng(0).random((6, 1, 6, 6), np.float32), np.arange(6) % 3


def masters(model):
    model.engine.flush()
    return {name: values.copy() for name, values in model.setup.parameters.items()}


def stream_through(stream):
    return [(stream.step(x, y), stream.last.updates) for x, y in zip(X, Y, strict=True)]


def test_every_target_learns_the_same_bits_through_pools_and_channels_last():
    found = {}
    for target in ("reference", "numba", "loihi2"):
        with dpc.compile(HEAD, target) as model:
            before = model.weights
            model.fit(X, Y, epochs=1, check=False)
            fitted = masters(model)
            with model.stream(threshold=1e-3) as stream:
                found[target] = fitted, stream_through(stream), masters(model), model.weights
    for name, values in found["reference"][-1].items():
        assert np.array_equal(values, before[name]) == name.startswith("base."), name
    np.testing.assert_equal(found["numba"], found["reference"])
    np.testing.assert_equal(found["loihi2"], found["reference"])


def test_numba_s_optimiser_leaves_the_base_alone_too():
    models = [
        dpc.compile(HEAD, target, set={"learn": "adamw(batch=2, weight_decay=1)"})
        for target in ("reference", "numba")
    ]
    before = masters(models[1])
    for model in models:
        model.fit(X, Y, epochs=1, check=False)
    np.testing.assert_equal(masters(models[1]), masters(models[0]))
    np.testing.assert_array_equal(masters(models[1])["base.weight"], before["base.weight"])


@pytest.mark.parametrize("threshold", [0, 0.005])
def test_a_stream_s_step_is_that_of_float_pc(threshold):
    text = HEAD.replace("dense(base, 3)", "0.5 * dense(base, 3)") + "quantize weights=12"
    text, steps = text.replace("n=4", "n=9"), []
    for target in ("reference", "float"):
        model = dpc.compile(text, target)
        before = masters(model)
        model.stream(threshold=threshold).step(X[0], 1)
        after = masters(model)
        steps.append(np.concatenate([(after[name] - before[name]).ravel() for name in after]))
    ours, wanted = steps
    is_clear = (np.abs(np.abs(ours) - threshold) > 5e-4) | (ours == 0)
    is_clear &= (np.abs(np.abs(wanted) - threshold) > 5e-4) | (wanted == 0)
    assert (np.abs(wanted[is_clear]) > 0.006).sum() > 10
    np.testing.assert_allclose(ours[is_clear], wanted[is_clear], atol=3e-4)


def test_updates_counts_the_stored_integers_that_changed():
    model = dpc.compile(HEAD, "reference")
    stream = model.stream()
    stream.step(X[0], 0)
    before = masters(model)
    stream.step(X[1], 1)
    changed = sum(np.count_nonzero(values != before[n]) for n, values in masters(model).items())
    assert stream.last.updates == changed > 0
    for options in ({"threshold": 1e30}, {"tolerance": 100}):
        (stream := model.stream(**options)).step(X[2], 2)
        assert stream.last.updates == 0


@pytest.mark.parametrize(
    "text",
    [
        HEAD,
        "input x: [1, 6, 6]\nlayer h = relu(dense(x, 5) + dense(delay(h, 1), 5))\n"
        "output y = dense(h, 3)\ninfer carry=errors\nlearn local(lr=0.05)",
    ],
    ids=["pools", "delay"],
)
def test_a_stream_and_its_model_predict_from_what_was_learnt(text):
    model = dpc.compile(text, "reference")
    untrained = model.predict(X[[0]], sequence=[0])
    stream = model.stream()
    stream_through(stream)
    engine = stream._engine
    carried = stream.step(X[0])
    used = {name: values.astype(np.int64) for name, values in engine.integers.items()}
    np.testing.assert_equal(used, dict(model.engine.integers))
    stream.reset()
    fresh = stream.step(X[0])
    np.testing.assert_array_equal(model.predict(X[[0]], sequence=[0])[0], fresh)
    assert (fresh != untrained).any()
    assert np.array_equal(carried, fresh) == (not model.network.delays)


def test_a_stream_goes_on_from_what_partial_fit_left_in_the_synapses():
    model, twin = (dpc.compile(HEAD, "reference") for _ in range(2))
    for each in (model, twin):
        each.partial_fit(X, Y)
    np.testing.assert_array_equal(model.stream().step(X[0]), twin.predict(X[:1])[0])


def test_what_synapses_cannot_do_is_refused():
    with pytest.raises(dpc.CompileError, match=r"base\.learn=false"):
        dpc.compile(HEAD, "reference", set={"base.learn": True})
    stream = dpc.compile(HEAD, "reference").stream()
    stream.rate = 0.03
    with pytest.raises(dpc.DataError, match=r"raise learn\.lr"):
        stream.step(X[0], 0)


def test_the_commands_stream_and_explain_it(run, tmp_path):
    (tmp_path / "net.dpc").write_text(HEAD)
    np.savez(tmp_path / "frames.npz", x=X, y=Y)
    given = "--data", "frames.npz", "--target", "reference", "--json"
    status, out, _ = run("stream", "net.dpc", *given, "--epochs", 1, "-o", "out.safetensors")
    assert status == 0
    assert json.loads(out)["weight_updates_per_frame"] > 0
    status, out, _ = run("explain", "out.safetensors", *given)
    assert (status, out.count('"frozen"')) == (0, 2)
