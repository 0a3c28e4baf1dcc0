"""`Model.infer`, and networks with latents."""

import numpy as np
import pytest

import diffpc_compiler as dpc
from diffpc_compiler.data import load
from diffpc_compiler.frontend import format_network, parse_network
from diffpc_dsl import SourceError

DIGITS = load("digits")
X, Y, UNSEEN = DIGITS.train.x.reshape(-1, 64), DIGITS.train.y, DIGITS.test.x.reshape(-1, 64)[:100]
TOP = np.arange(64) < 32
GENERATIVE = """
latent code: [16]
layer  h = relu(dense(code, 48))
output image = dense(h, 64)
"""
CHAIN = """
input  x: [3] in [-4, 4]
layer  h = dense(x, 5)
output y = dense(h, 4)
prepare none
"""


@pytest.fixture(scope="module")
def generative():
    model = dpc.compile(GENERATIVE)
    assert not model.fit(None, X, epochs=20)[-1].problems
    return model


def twin(model, target, tmp_path):
    model.save(tmp_path / "m.safetensors")
    return dpc.load(tmp_path / "m.safetensors", target)


def linear(text, target):
    model, random = dpc.compile(text, target), np.random.default_rng(0)
    model.set_weights({n: random.integers(-8, 9, w.shape) / 8 for n, w in model.weights.items()})
    return model, model.weights


@pytest.mark.parametrize(("target", "tolerance"), [("float", 1e-4), ("reference", 0.03)])
def test_a_latent_settles_at_the_posterior_mean(target, tolerance):
    model, w = linear("latent z: 3\noutput y = dense(z, 6)", target)
    y, known = np.random.default_rng(1).normal(size=(2, 6)), np.arange(6) < 4
    run = model.infer({"y": y}, known={"y": known}, cycles=80)
    seen, bias = w["y.weight"][known], w["y.bias"]
    z = np.linalg.solve(np.eye(3) + seen.T @ seen, seen.T @ (y - bias)[:, known].T).T
    predicted = z @ w["y.weight"].T + bias
    np.testing.assert_allclose(run.states["z"], z, atol=tolerance)
    np.testing.assert_allclose(run.predictions["y"], predicted, atol=2 * tolerance)
    np.testing.assert_allclose(run.states["y"], np.where(known, y, predicted), atol=2 * tolerance)
    energy = (np.square(z).sum(axis=1) + np.square(y - predicted)[:, known].sum(axis=1)) / 2
    assert run.energy.shape == (80, 2)
    np.testing.assert_allclose(run.energy[-1], energy, atol=2 * tolerance)


@pytest.mark.parametrize(("target", "tolerance"), [("float", 1e-3), ("reference", 0.06)])
def test_an_input_is_inferred_with_no_prior_and_its_hidden_values_are_not_read(target, tolerance):
    (model, _), x = linear(CHAIN, target), np.array([[1, -2, 0.5], [-1, 1, 2]])
    known = np.array([[True, False, True], [False, True, True]])
    given = {"x": np.where(known, x, np.nan), "y": model.predict(x)}
    run = model.infer(given, known={"x": known}, cycles=150)
    np.testing.assert_allclose(run.states["x"], x, atol=tolerance)
    assert run.energy[-1].max() < 0.01 * run.energy[0].min()


def test_an_inferred_input_keeps_to_its_range():
    model, _ = linear(CHAIN.replace("-4, 4", "0, 1"), "reference")
    inferred = model.infer({"y": [[9, -9, 9, -9], [-9, 9, -9, 9]]}, cycles=30).states["x"]
    assert (inferred.min(), inferred.max()) == (0, 1)


@pytest.mark.parametrize("target", ["float", "reference"])
def test_a_hidden_layer_can_be_clamped_and_only_inputs_give_the_prediction(target):
    (model, w), x, h = linear(CHAIN, target), np.ones((1, 3)), np.full((1, 5), 0.5)
    np.testing.assert_allclose(model.infer(x, cycles=3).states["y"], model.predict(x), atol=0.01)
    run = model.infer({"x": x, "h": h}, cycles=3)
    assert np.array_equal(run.states["h"], h)
    np.testing.assert_allclose(run.states["y"], h @ w["y.weight"].T + w["y.bias"], atol=1e-6)
    gap = h - x @ w["h.weight"].T - w["h.bias"]
    np.testing.assert_allclose(run.energy[:, 0], np.square(gap).sum() / 2)


def test_a_generative_network_completes_and_denoises_unseen_images(generative):
    run = generative.infer({"image": UNSEEN}, known={"image": TOP})
    error, of_the_mean = (
        np.square(x - UNSEEN)[:, ~TOP].mean() for x in (run.states["image"], X.mean(0))
    )
    assert error < 0.85 * of_the_mean
    assert (run.energy[-1] < run.energy[0]).all()
    noisy = UNSEEN + np.random.default_rng(0).normal(0, 0.3, UNSEEN.shape)
    assert np.square(generative.infer(noisy).predictions["image"] - UNSEEN).mean() < 0.04
    assert (
        generative.evaluate(None, UNSEEN).loss
        < 0.3 * np.square(UNSEEN - X.mean(0)).sum(1).mean() / 2
    )


def test_targets_agree_on_inference_and_float_pc_is_near(generative, tmp_path):
    def run(model, rows=slice(3)):
        return model.infer({"image": UNSEEN[rows]}, known={"image": TOP}, cycles=60)

    ours, reference = run(generative), run(twin(generative, "reference", tmp_path))
    np.testing.assert_equal(vars(ours), vars(reference))
    assert np.array_equal(run(generative, slice(1, 2)).states["image"], ours.states["image"][1:2])
    exact = run(twin(generative, "float", tmp_path))
    np.testing.assert_allclose(ours.states["image"], exact.states["image"], atol=0.04)
    np.testing.assert_allclose(ours.energy, exact.energy, rtol=0.1)


def test_targets_agree_on_learning_with_no_input():
    models = [dpc.compile(GENERATIVE, target) for target in ("reference", "numba")]
    losses = [model.fit(None, X[:130], epochs=2)[-1].train.loss for model in models]
    np.testing.assert_equal(*(dict(model.weights) for model in models))
    assert losses[0] == losses[1]


def test_inference_changes_nothing_in_the_model(generative):
    before = dict(generative.weights), generative.formats
    generative.infer(30 * UNSEEN[:2], cycles=5)
    np.testing.assert_equal(dict(generative.weights), before[0])
    assert generative.formats == before[1]


def test_automatic_rates_keep_inference_stable_at_any_size_of_weight():
    model = dpc.compile(GENERATIVE, "float")
    for factor in (1, 30):
        model.set_weights({name: factor * w for name, w in model.weights.items()})
        energy = model.infer(UNSEEN[:4], cycles=100).energy
        assert (energy[-1] < energy[0]).all()
    hasty = dpc.compile(GENERATIVE, "float", set={"schedule.gamma": 0.9})
    hasty.set_weights(model.weights)
    with pytest.raises(dpc.RunError, match=r"inference diverged.*schedule\.gamma=auto"):
        hasty.infer(UNSEEN[:4])


def test_inputs_and_outputs_are_in_the_data_s_units():
    random = np.random.default_rng(0)
    x = random.normal([5000, 0], [300, 0.01], (300, 2))
    y = (x[:, :1] / 300 + x[:, 1:] * 100) * 1e4
    model = dpc.compile("input x: 2\noutput y = dense(x, 1)\nlearn adamw(lr=0.05)", "float")
    model.fit(x, y)
    run = model.infer({"x": x[:5], "y": y[:5]}, known={"x": [True, False]})
    np.testing.assert_allclose(run.states["x"], x[:5], atol=2e-3)
    np.testing.assert_allclose(run.states["y"], y[:5], rtol=1e-6)


def test_one_network_classifies_and_draws_with_named_outputs():
    model = dpc.compile(GENERATIVE + "output label = softmax(dense(h, 10))", "float")
    model.fit(None, {"image": X, "label": Y}, epochs=12)
    found = model.infer({"image": UNSEEN}, cycles=60).states["label"]
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert (found.argmax(axis=1) == DIGITS.test.y[:100]).mean() > 0.8
    run = model.infer({"label": np.arange(10)}, cycles=100)
    means = np.array([X[k == Y].mean(axis=0) for k in range(10)])
    nearest = np.square(run.states["image"][:, None] - means).sum(axis=2).argmin(axis=1)
    assert nearest.tolist() == list(range(10))
    assert np.array_equal(run.states["label"], np.eye(10))
    with pytest.raises(dpc.DataError, match="whole or not at all"):
        model.infer({"label": [3]}, known={"label": np.arange(10) < 5})


@pytest.mark.parametrize(
    ("clamped", "options", "message"),
    [
        ({"imag": X}, {}, "Did you mean 'image'"),
        ({}, {}, "name what is clamped"),
        ({"image": X[:, :60]}, {}, "output 'image' takes"),
        ({"image": X, "code": np.zeros((2, 16))}, {}, "a row for every sample"),
        ({"image": X}, {"known": {"h": True}}, "a mask but no values"),
        ({"image": X}, {"known": {"image": TOP[:5]}}, "the mask has shape"),
        ({"image": X}, {"known": {"image": TOP / 2}}, "only true"),
        ({"image": X * np.nan}, {}, "holds nan"),
        ({"image": X}, {"cycles": 0}, "cycles must be"),
    ],
)
def test_mistakes_are_named(clamped, options, message):
    with pytest.raises(dpc.DataError, match=message):
        dpc.compile(GENERATIVE, "float").infer(clamped, **options)


def test_a_network_with_no_input_says_how_to_use_it():
    model = dpc.compile(GENERATIVE, "float")
    for call in (lambda: model.predict(X), lambda: model.fit(X), lambda: model.fit(X, X)):
        with pytest.raises(dpc.DataError, match=r"fit\(None, x\)"):
            call()
    with pytest.raises(dpc.CompileError, match="backprop cannot infer"):
        dpc.compile(GENERATIVE, "float", rule="backprop")


def test_a_latent_reads_back_and_refuses_what_would_hold_it_still():
    network = parse_network(GENERATIVE, overrides={"code.shape": [2, 4], "code.gamma": 0.1})
    assert parse_network(format_network(network, defaults=False)) == network
    assert network.layer("code").shape == (2, 4)
    for setting in ("predictions=fixed", "precision=auto", "nudge=0.5"):
        with pytest.raises(SourceError, match="must move freely"):
            parse_network(f"{GENERATIVE}infer {setting}")
