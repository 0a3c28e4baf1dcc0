"""Training through `Model`, and what it refuses."""

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.data import load

DIGITS = load("digits")
X, Y = DIGITS.train.x, DIGITS.train.y
NET = (
    "input image: [8, 8]\nlayer hidden = relu(dense(image, 64))\noutput label = dense(hidden, 10)\n"
)
TARGETS = ["numba", "reference", "float"]


@pytest.mark.parametrize(
    "text",
    [
        NET,
        NET.replace("relu", "relu6") + "prime ternary\nschedule cyclic_decay(m=1, n=6)",
        NET.replace("relu(dense(image, 64))", "dropout(clip(dense(image, 99), max=2), 0.2)"),
        NET + "schedule constant_decay(c=0.1)\nprepare standardize",
        NET + "learn sgd(lr=0.05, batch=7, clip=1, decay=linear)",
        NET + "learn local(lr=0.03)",
        NET + "learn adamw(lr=5e-3, warmup=0.3)",
        NET + "quantize weights=3",
        NET + "infer predictions=fixed",
    ],
)
def test_it_learns(text):
    model = dpc.compile(text)
    history = model.fit(X, Y, epochs=8, validation=0.2)
    assert history[-1].validation.accuracy > 0.88
    assert history[-1].train.samples + history[-1].validation.samples == len(X)
    assert history[-1].traffic.error_spikes["label"] > 0


@pytest.mark.parametrize("rule", ["lagged", "eq7", "backprop"])
def test_float_rules_learn(rule):
    model = dpc.compile(NET, "float", rule=rule)
    assert model.fit(X, Y, epochs=8, validation=0.2)[-1].validation.accuracy > 0.9


@pytest.mark.parametrize("size", [1, 300])
def test_it_learns_regression_targets_of_any_size(size):
    x = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
    y = size * x[:, 0] * x[:, 1]
    text = "input x: 2 in [-1, 1]\nlayer h = relu(dense(x, 64))\noutput y = dense(h, 1)\n"
    model = dpc.compile(text, set={"learn.lr": 0.01 * size**0.4, "schedule.gamma": 0.05 / size})
    model.fit(x, y, epochs=30)
    score = model.evaluate(x, y)
    assert score.accuracy is None
    assert 2 * score.loss < 0.05 * y.var()


@pytest.mark.parametrize("target", TARGETS)
def test_the_last_partial_batch_is_one_step_on_its_own_mean(target):
    text = NET + "learn sgd(lr=0.5, batch=64, momentum=0, decay=none)"
    model = dpc.compile(text, target)
    before, gradient = model.setup.parameters["label.weight"].copy(), model.gradients(X[:5], Y[:5])
    model.fit(X[:5], Y[:5], epochs=1)
    change = model.setup.parameters["label.weight"] - before
    np.testing.assert_allclose(change, -0.5 * gradient["label.weight"], atol=1e-7)


def test_a_seed_decides_everything():
    def trained(seed):
        model = dpc.compile(NET + "augment shift(1)", seed=seed, set={"hidden.dropout": 0.1})
        model.fit(X[:200], Y[:200], epochs=2)
        return model.weights["hidden.weight"]

    np.testing.assert_array_equal(trained(1), trained(1))
    assert (trained(1) != trained(2)).any()


@pytest.mark.parametrize("bits", [2, 4, 8, 16])
def test_weights_are_the_values_in_use_and_carry_over_exactly(bits):
    model, other = (
        dpc.compile(
            NET + "schedule cyclic(n=5, gamma=0.05)", t, seed=s, set={"quantize.weights": bits}
        )
        for t, s in (("numba", 1), ("reference", 2))
    )
    model.fit(X[:300], Y[:300], epochs=2)
    weights = model.weights
    assert len(np.unique(weights["hidden.weight"])) < 2**bits
    other.set_weights(weights)
    np.testing.assert_equal(other.weights, weights)
    np.testing.assert_equal(vars(other.relax(X[:9], Y[:9])), vars(model.relax(X[:9], Y[:9])))
    activity = (
        np.floor(
            16
            * np.maximum(
                X[:9].reshape(9, -1) @ weights["hidden.weight"].T.astype(float)
                + weights["hidden.bias"],
                0,
            )
            + 0.5
        )
        / 16
    )
    wanted = activity @ weights["label.weight"].T + weights["label.bias"]
    np.testing.assert_array_equal(model.predict(X[:9]), wanted)


def test_bytes_are_read_as_fractions_of_255():
    model, pixels = dpc.compile(NET), (X * 255).astype(np.uint8)
    np.testing.assert_array_equal(model.predict(pixels), model.predict(pixels / 255))


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X[:, :7], Y, r"takes \[N, 8, 8\]"),
        (changed(X, (3, 0, 0), np.nan), Y, "sample 3 holds nan"),
        (X * 255, Y, "divide by 255"),
        (X, changed(Y, 5, 10), "sample 5 has label 10"),
        (X, Y[1:], "one label for each"),
        (X, np.eye(10)[Y] / 100, "Scale the targets up"),
    ],
)
def test_bad_data_changes_nothing(x, y, message):
    model = dpc.compile(NET + "schedule cyclic(n=5, gamma=0.05)\nprepare none")
    before = model.weights
    with pytest.raises(dpc.DataError, match=message):
        model.fit(x, y)
    np.testing.assert_equal(model.weights, before)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"label.weight": np.zeros((64, 10))}, "transpose it"),
        ({"label.wieght": np.zeros((10, 64))}, "Did you mean 'label.weight'"),
        ({"label.bias": np.full(10, np.inf)}, "NaN"),
    ],
)
def test_bad_weights_change_nothing(weights, message):
    model = dpc.compile(NET)
    before = model.weights
    with pytest.raises(dpc.DataError, match=message):
        model.set_weights({"hidden.bias": np.ones(64), **weights})
    np.testing.assert_equal(model.weights, before)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("schedule cyclic(m=6, n=3)", "cannot resolve the activations of layer 'hidden'"),
        ("schedule cyclic(m=-12)", "too little to cover"),
        ("schedule cyclic(cycles=1)", "never reaches layer 'hidden'"),
        ("prime ternary(cycles=1)", "cannot cover all 2"),
        ("schedule cyclic(n=16)\nquantize state=24", "quantize.state is 24"),
    ],
)
def test_a_schedule_that_cannot_work_is_refused(settings, message):
    with pytest.raises(dpc.CompileError, match=rf"<text>:\d: .*{message}"):
        dpc.compile(NET + settings).fit(X, Y)


@pytest.mark.parametrize("target", TARGETS)
def test_a_divergence_stops_with_the_setting_to_change(target):
    model = dpc.compile(NET + "schedule cyclic(gamma=0.5)", target)
    model.set_weights(weights := {"label.weight": 20 * model.weights["label.weight"]})
    for attempt in (model.fit, model.relax):
        with pytest.raises(dpc.RunError, match=r"diverged.*set schedule\.gamma=auto"):
            attempt(X[:64], Y[:64])
    cured = dpc.compile(NET + "schedule cyclic(gamma=0.5)", target, set=["schedule.gamma=auto"])
    cured.set_weights(weights)
    assert cured.fit(X[:64], Y[:64], check=False)[-1].train.loss < cured.history[0].train.loss


@pytest.mark.parametrize("target", ["numba", "float"])
@pytest.mark.parametrize("learn", ["adamw(lr=1)", "sgd(lr=50)"])
def test_a_ruinous_rate_never_ends_as_a_quietly_bad_model(target, learn):
    with pytest.raises(dpc.RunError, match=r"learn\.lr"):
        dpc.compile(NET + f"learn {learn}", target).fit(X, Y)


def test_a_loss_that_runs_away_stops_the_training():
    with pytest.raises(dpc.RunError, match=r"the loss rose.*learn\.lr"):
        dpc.compile("input x: 64\noutput y = dense(x, 10)\nlearn sgd(lr=1)").fit(X, Y, epochs=2)


def test_overrides_reach_a_network_object_and_saved_standardising_is_kept(tmp_path):
    model = dpc.compile(dpc.compile(NET).network, set={"prepare.standardize": True})
    model.fit(X, Y, epochs=1, validation=DIGITS.test)
    model.save(tmp_path / "m.safetensors")
    same = dpc.compile(NET, weights=tmp_path / "m.safetensors")
    np.testing.assert_array_equal(same.predict(X), model.predict(X))


def test_ctrl_c_between_a_step_and_its_loading_leaves_one_consistent_model(monkeypatch):
    model = dpc.compile(NET, "reference")
    step = model.optimizer.step

    def interrupted(rate):
        step(rate)
        raise KeyboardInterrupt

    monkeypatch.setattr(model.optimizer, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y)
    twin = dpc.compile(NET)
    twin.set_weights(model.weights)
    np.testing.assert_array_equal(model.predict(X), twin.predict(X))


def test_a_layer_that_dies_stops_the_training():
    model = dpc.compile(NET)

    def kill(epoch):
        model.setup.parameters["hidden.bias"][:] = -20

    with pytest.raises(dpc.RunError, match="silenced a whole layer"):
        model.fit(X, Y, on_epoch=kill)


OVERFLOWING = {"hidden.weight": np.full((64, 64), 16.0), "label.weight": np.full((10, 64), 1 / 64)}


@pytest.mark.parametrize("target", ["numba", "reference"])
def test_a_format_widens_by_itself_and_nothing_wraps(target):
    model, white = dpc.compile(NET, target), np.ones((3, 8, 8))
    model.set_weights(OVERFLOWING)
    before = model.formats.layers["hidden"].state
    np.testing.assert_array_equal(model.predict(white), 1024)
    after = model.formats.layers["hidden"].state
    assert after.fraction == before.fraction
    assert after.bits > before.bits


@pytest.mark.parametrize("target", ["numba", "reference"])
def test_a_format_that_the_user_fixed_does_not(target):
    model = dpc.compile(NET + "quantize state=24", target)
    model.set_weights(OVERFLOWING)
    with pytest.raises(dpc.RunError, match=r"x_F of layer 'hidden' overflowed.*quantize\.state"):
        model.predict(np.ones((3, 8, 8)))
    np.testing.assert_array_equal(model.predict(np.zeros((3, 8, 8))), 0)


def test_spike_counts_survive_a_widening():
    def spikes(target):
        model = dpc.compile(NET + "learn adamw(batch=8, lr=1e-9)", target)
        y = np.zeros((32, 10))
        y[7] = 900
        return model.fit(X[:32], y, epochs=1)[0].traffic

    traffic = spikes("numba")
    assert traffic.samples == 32
    assert traffic == spikes("reference")


def test_few_bit_weights_keep_the_step_that_they_adapted_to():
    """A coarser step after the last batch would cost this network seven points."""
    history = dpc.compile(NET + "quantize weights=3").fit(X, Y, epochs=8, validation=0.2)
    assert history[-1].validation.accuracy > history[-2].validation.accuracy - 0.02
