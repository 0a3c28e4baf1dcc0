"""The automatic rates, precisions and thresholds, and what they learn."""

import copy
from dataclasses import replace

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.data import load
from diffpc_compiler.equivalence.verification import verify_network
from diffpc_compiler.formats.curvature import curvature
from diffpc_compiler.learning.probes import PROBED
from diffpc_compiler.runtime import Batch

DIGITS = load("digits")
X, Y = DIGITS.train.x.reshape(-1, 64), DIGITS.train.y


def chain(*widths, activation="relu"):
    layers = [f"layer h{k + 1} = {activation}(dense(h{k}, {n}))" for k, n in enumerate(widths)]
    return "\n".join(["input h0: 64", *layers, f"output y = dense(h{len(widths)}, 10)", ""])


def trained(text, *target, **options):
    model = dpc.compile(text, *target, **options)
    assert not model.fit(X, Y)[-1].problems
    return model


def accuracy(model):
    return model.evaluate(DIGITS.test.x, DIGITS.test.y).accuracy


@pytest.mark.parametrize(
    "text",
    [chain(*[64] * 20), chain(256, 8, 256), chain(*[48] * 6, activation="tanh")],
    ids=["deep", "bottleneck", "tanh"],
)
def test_the_defaults_learn_as_backprop_does_by_predictive_coding(text):
    model = trained(text)
    assert accuracy(model) > max(0.9, accuracy(trained(text, "float", rule="backprop")) - 0.02)
    unseen = Batch.of(DIGITS.test.x.reshape(-1, 64)[:128], DIGITS.test.y[:128])
    found = verify_network(replace(model.setup, formats=model.formats), unseen)
    assert found.passed
    assert min(found.cosines[name] for name in model.network.weight_shapes()) > 0.95
    top = model.network.hidden[-1].name
    assert model.history[1].traffic.activity_spikes[top] > len(X), "it must really move"
    assert max(f.bits for e in model.formats.layers.values() for f in (e.state, e.error)) == 24


@pytest.mark.parametrize("scale", [0.1, 1, 30])
@pytest.mark.parametrize(
    "more", ["", "infer precision=1", "infer precision=auto\nschedule cyclic(gamma=1)"]
)
def test_relaxation_is_stable_whatever_the_weights(more, scale):
    model = dpc.compile(chain(32, 32, 32) + more, "float")
    model.set_weights({name: scale * values for name, values in model.weights.items()})
    network = model.network
    for layer, above in zip(network.hidden, network.predicted[1:], strict=True):
        stiffness = np.linalg.norm(model.weights[f"{above.name}.weight"], 2) ** 2
        share = network.unweighted(layer.name) / network.unweighted(above.name)
        assert network.gamma(layer) * stiffness * share < 0.7
    model.relax(X[:8], Y[:8])  # which raises if the energy grows


def test_curvature_is_the_greatest_eigenvalue_over_all_that_a_layer_feeds():
    text = "input x: 5\nlayer a = dense(x, 6)\nlayer b = 0.5 * dense(a, 6) + a\n"
    model = dpc.compile(text + "output y = dense(a, 3) + dense(b, 3)", "float")
    model.set_weights({"y.weight": np.outer([1, 2, 3], np.arange(6) - 2.0) / 4})
    to_b, to_y = 0.5 * model.weights["b.weight"] + np.eye(6), model.weights["y.weight"]
    network = model.network
    found = curvature(network, model.weights, network.layer("a"), {"b": 4, "y": 1})
    wanted = np.linalg.eigvalsh(4 * to_b.T @ to_b + to_y.T @ to_y).max()
    assert found == pytest.approx(wanted, rel=0.03)


def test_values_that_are_set_are_obeyed():
    text = chain(32, 32) + "schedule cyclic(n=6, cycles=9, gamma=0.1)"
    relaxation = trained(text, set=["h1.gamma=0.2"]).network.relaxation
    assert (relaxation.n, relaxation.cycles, relaxation.gammas) == (6, 9, {"h1": 0.2, "h2": 0.1})
    assert not any(relaxation.precisions.values())


def test_thresholds_follow_faint_activity():
    usual, faint = (dpc.compile(chain(32) + "learn sgd(lr=1e-9)") for _ in range(2))
    faint.set_weights({"h1.weight": usual.weights["h1.weight"] / 64})
    for model in usual, faint:
        model.fit(X, Y, epochs=1, check=False)
    assert faint.formats.layers["h1"].activity_grid >= usual.formats.layers["h1"].activity_grid + 4


@pytest.mark.parametrize("target", ["numba", "float"])
def test_the_choices_are_saved_copied_and_kept_under_other_settings(target, tmp_path):
    model = trained(chain(32, 32, 32), target)
    assert model.network.relaxation != dpc.compile(chain(32, 32, 32), target).network.relaxation
    model.save(path := tmp_path / "m.safetensors")
    expected = vars(model.relax(X[:9], Y[:9]))
    for other in (
        copy.copy(model),
        dpc.load(path, target),
        dpc.load(path, target, set=["learn.lr=1"]),
    ):
        np.testing.assert_equal(vars(other.relax(X[:9], Y[:9])), expected)


def test_a_smaller_rate_does_not_shrink_the_update():
    def beside_backprop(scale):
        model = dpc.compile(chain(32, 32) + "infer precision=1", "float")
        model.set_weights({"y.weight": scale * model.weights["y.weight"]})
        plain = dpc.compile(chain(32, 32), "float", rule="backprop")
        plain.set_weights(model.weights)
        ours, wanted = (np.linalg.norm(m.gradients(X, Y)["h1.weight"]) for m in (model, plain))
        return model.network.relaxation.gammas["h2"], ours / wanted

    (fast, before), (slow, after) = beside_backprop(16), beside_backprop(64)
    assert slow == fast / 16
    assert after == pytest.approx(before, rel=0.3)


@pytest.mark.parametrize("activation", ["relu", "gelu", "tanh"])
def test_a_new_deep_network_still_tells_its_inputs_apart(activation):
    model = dpc.compile(chain(*[16] * 32, activation=activation), "float", rule="backprop")
    states = model.relax(X, Y).states
    first, last = (np.linalg.svd(states[h] - states[h].mean(0))[1] for h in ("h1", "h31"))
    assert last[5] / last[0] > first[5] / first[0] / 2
    assert 0.05 < last[0] / first[0] < 20


def test_a_softmax_s_hidden_layers_do_not_run_away():
    """On wide, uncentred and nearly random inputs, its error spikes are biased in every batch."""
    random = np.random.default_rng(0)
    y = random.integers(10, size=4000)
    x = (random.random((4000, 1000)) + 0.02 * random.normal(size=(10, 1000))[y]).clip(0, 1)
    text = (
        chain(64, 32)
        .replace("h0: 64", "h0: 1000")
        .replace("dense(h2, 10)", "softmax(dense(h2, 10))")
    )
    peaks = []
    for model in dpc.compile(text), dpc.compile(text, "float", rule="backprop"):
        model.fit(x, y, epochs=20, check=False)
        peaks.append(model.relax(x[:64], y[:64]).states["h2"].max())
    assert peaks[0] < 3 * peaks[1]


def test_large_states_take_a_coarser_input_and_not_a_wider_word():
    model = dpc.compile(chain(32) + "learn sgd(lr=1e-9)")
    model.set_weights({"h1.bias": np.full(32, -100.0)})
    model.fit(X, Y, epochs=1, check=False)
    layers = model.formats.layers
    assert (layers["h1"].state.bits, layers["h0"].activity_grid) == (24, 6)


@pytest.mark.parametrize("output", ["softmax(dense(h, 2))", "dense(h, 2)", "dense(h, 1)"])
def test_rare_targets_are_learnt_though_the_probed_rows_have_none(output):
    x = np.random.default_rng(3).random((1024, 8))
    excess = x[:, :1] + x[:, 1:2] - 1.75
    assert (excess[np.linspace(0, 1023, PROBED, dtype=int)] < 0).all()
    y = 10 * excess.clip(0) if "1" in output else (excess[:, 0] > 0).astype(int)
    text = f"input x: 8\nlayer h = relu(dense(x, 16))\noutput y = {output}\n"
    text += "learn adamw(lr=0.01, epochs=60)"
    ours, theirs = (
        dpc.compile(text, **target).fit(x, y)[-1].train.loss
        for target in ({}, {"target": "float", "rule": "backprop"})
    )
    assert ours < 1.3 * theirs


def test_a_second_fit_follows_data_of_another_scale():
    x = np.random.default_rng(0).random((256, 2))
    model = dpc.compile(
        "input x: 2\nlayer h = tanh(dense(x, 16))\noutput y = dense(h, 1)\nlearn adamw(lr=0.03)",
        set={"prepare": "none"},
    )
    model.fit(x, 0.1 * x[:, :1], epochs=70)
    assert model.fit(x, 3 * np.cos(6 * x[:, 1:]), epochs=150)[-1].train.loss < 0.1


def test_inputs_that_are_all_alike_give_the_mean_target():
    x, y = np.full((640, 64), 0.5), np.random.default_rng(0).random((640, 10))
    model = dpc.compile(chain(16, 16) + "learn adamw(lr=0.01)")
    model.fit(x, y, epochs=30, check=False)
    np.testing.assert_allclose(model.predict(x[:1])[0], y.mean(axis=0), atol=0.03)
